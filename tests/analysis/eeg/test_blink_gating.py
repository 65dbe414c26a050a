"""Blink removal must not move other activity to the occipital channels."""

import mne
import numpy as np
import pytest

from ground_truth_eeg import make_eeg, measure_alpha_ratio, measure_blink_reduction, run_cleaning

RATE_HZ = 100
# Each channel's weight for the blink, and for a frontal rhythm that is absent at the occiput.
WEIGHTS = {
    **dict.fromkeys(("Fp1", "Fp2"), (1.0, 1.0)),
    **dict.fromkeys(("F3", "Fz", "F4"), (0.4, 0.0)),
    **dict.fromkeys(("C3", "Cz", "C4", "Pz"), (0.1, -0.5)),
    **dict.fromkeys(("O1", "Oz", "O2"), (0.0, 0.0)),
}


def test_blink_removal_with_frontal_alpha_leaves_occipital_alpha_unchanged():
    rng, time_s = np.random.default_rng(0), np.arange(80 * RATE_HZ) / RATE_HZ

    def make_noise_uv(row_count, low_hz, high_hz, sd_uv):
        noise = rng.normal(size=(row_count, len(time_s)))
        noise = mne.filter.filter_data(noise, RATE_HZ, low_hz, high_hz, verbose="ERROR")
        return sd_uv * noise / noise.std()

    blink_times_s = np.arange(3, 78, 6.0) + rng.uniform(-1, 1, 13)
    blink_uv = 400 * np.exp(-0.5 * ((time_s - blink_times_s[:, None]) / 0.08) ** 2).sum(axis=0)
    sources_uv = np.vstack((blink_uv, make_noise_uv(1, 8, 13, 8)))
    values_uv = np.array(list(WEIGHTS.values())) @ sources_uv
    values_uv += make_noise_uv(len(WEIGHTS), 1, 3, 15) + make_noise_uv(len(WEIGHTS), 8, 13, 3)

    clean = run_cleaning(make_eeg(dict(zip(WEIGHTS, values_uv, strict=True)), RATE_HZ))
    assert measure_blink_reduction(clean) > 0.9
    assert measure_alpha_ratio(clean, blink_free=True) == pytest.approx(1, abs=0.05)
    assert measure_alpha_ratio(clean) == pytest.approx(1, abs=0.1)
