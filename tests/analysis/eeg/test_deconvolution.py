"""Overlap correction against MNE's regression, and on ill-conditioned designs."""

import mne
import numpy as np
import pytest
from scipy import signal

from gazewave.analysis.eeg.deconvolution import deconvolve_responses
from gazewave.core.errors import GazewaveError
from gazewave.study.settings.eeg import EegSettings
from ground_truth_eeg import make_eeg, run_cleaning

RATE_HZ, SETTINGS = 128, EegSettings()
TRIAL_ONSETS_S = np.arange(5, 115, 5.0)


@pytest.fixture(scope="module")
def background():
    """Autocorrelated EEG of about 10 µV with no response."""
    noise = np.random.default_rng(0).normal(0, 5, (3, 120 * RATE_HZ))
    values_uv = signal.lfilter([1], [1, -0.9], noise)
    return run_cleaning(make_eeg(dict(zip(("Fz", "Cz", "Oz"), values_uv, strict=True)), RATE_HZ))


def test_overlap_correction_with_irregular_timing_equals_mne(background):
    fixations_s = 3 + np.cumsum(0.1 + np.random.default_rng(1).gamma(2, 0.1, 350))
    fixations_s = np.setdiff1d(np.round(fixations_s * RATE_HZ), TRIAL_ONSETS_S * RATE_HZ) / RATE_HZ
    potentials = deconvolve_responses(background, fixations_s, {"trial": TRIAL_ONSETS_S}, SETTINGS)
    events = sorted(
        (round(onset_s * RATE_HZ), 0, code)
        for code, onsets_s in enumerate((fixations_s, TRIAL_ONSETS_S), 1)
        for onset_s in onsets_s
    )
    window = {"tmin": -26 / RATE_HZ, "tmax": 102 / RATE_HZ}
    expected = mne.stats.linear_regression_raw(
        background.raw, np.array(events), {"fixation": 1, "trial": 2}, **window
    )
    for name, evoked in expected.items():
        evoked.apply_baseline((None, 0), verbose="ERROR")
        np.testing.assert_allclose(potentials[name].corrected.data, evoked.data, atol=1e-11)
    assert 1e6 * np.abs(potentials["fixation"].corrected.data).max() < 3


@pytest.mark.parametrize("interval_s", [0.25, 0.3, 0.333, 0.5])
@pytest.mark.parametrize(("fixation_count", "jitter_s"), [(25, 0), (90, 0), (220, 0), (220, 0.008)])
def test_overlap_correction_with_fixed_intervals_is_refused(
    background, interval_s, fixation_count, jitter_s
):
    fixations_s = 3 + interval_s * np.arange(fixation_count)
    fixations_s += np.random.default_rng(0).normal(0, jitter_s, fixation_count)
    with pytest.raises(GazewaveError, match="ill-conditioned"):
        deconvolve_responses(background, fixations_s, {}, SETTINGS)


def test_overlap_correction_with_fixed_intervals_in_each_trial_is_refused(background):
    fixations_s = (TRIAL_ONSETS_S[:, None] + 0.3 * np.arange(1, 10)).ravel()
    with pytest.raises(GazewaveError, match="ill-conditioned"):
        deconvolve_responses(background, fixations_s, {"trial": TRIAL_ONSETS_S}, SETTINGS)


def test_overlap_correction_with_fixed_intervals_and_no_overlap_equals_the_average(background):
    potential = deconvolve_responses(background, np.arange(3, 110, 1.5), {}, SETTINGS)["fixation"]
    np.testing.assert_allclose(potential.corrected.data, potential.uncorrected.data, atol=1e-12)
