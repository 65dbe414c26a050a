"""Cleaning EEG that a lab has already marked or cut into epochs."""

from dataclasses import replace

import numpy as np
import pytest

from gazewave.analysis.eeg import features
from gazewave.analysis.eeg.deconvolution import deconvolve_responses
from gazewave.analysis.eeg.epochs import average_by_condition, extract_epochs
from gazewave.core.eeg_findings import Overrides
from gazewave.core.errors import GazewaveError
from gazewave.core.signals import Event
from gazewave.study.settings.eeg import EegSettings
from ground_truth_eeg import make_eeg, run_cleaning, simulate_resting_recording
from synthetic_erp import LABELS, RATE_HZ, make_erp_uv, make_noise_uv

SETTINGS = EegSettings()


def test_artifact_in_a_bad_segment_changes_no_result():
    eeg = replace(
        simulate_resting_recording("marked", 40)[1], bad_segments=(Event(10, "BAD_movement", 12),)
    )
    corrupted_uv = eeg.values_uv.copy()
    corrupted_uv[:20, 2500:5500] += np.random.default_rng(0).normal(700, 300, (20, 3000))
    fixations_s = np.cumsum(np.random.default_rng(0).gamma(3, 0.1, 125))

    def compute_results(eeg):
        clean = run_cleaning(eeg)
        assert clean.raw.info["bads"] == []
        assert clean.get_window_uv(21, 23) is None
        assert clean.get_ocular_window_uv(9, 11) is None
        assert features.compute_causal_features(eeg, SETTINGS, 21.8, 22.3, Overrides()) is None
        fixation_features = features.compute_fixation_features(clean, fixations_s, 0.1)
        is_marked = (fixations_s > 9.9) & (fixations_s < 22)
        assert np.isnan(fixation_features["eeg_sd_uv"]).tolist() == is_marked.tolist()
        potential = deconvolve_responses(clean, fixations_s, {}, SETTINGS)["fixation"]
        return (
            clean.get_window_uv(22, 30),
            [list(component.weights.values()) for component in clean.components],
            1e6 * potential.corrected.data,
            list(fixation_features.values()),
            features.compute_causal_features(eeg, SETTINGS, 25, 25.5, Overrides()),
        )

    results = compute_results(replace(eeg, values_uv=corrupted_uv))
    for actual, expected in zip(results, compute_results(eeg), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0.01, atol=0.05)


def make_noise_eeg(sample_count):
    return make_eeg(dict(zip(LABELS, make_noise_uv(sample_count), strict=True)), RATE_HZ)


def test_bad_segment_without_duration_drops_only_the_epoch_that_contains_it():
    clean = run_cleaning(replace(make_noise_eeg(2000), bad_segments=(Event(5.5, "BAD boundary"),)))
    assert extract_epochs(clean, [4, 5, 6], "aaa", SETTINGS).drop_reasons == (
        None,
        "marked bad",
        None,
    )


def test_eeg_that_is_entirely_marked_bad_is_refused():
    with pytest.raises(GazewaveError, match="segment marked as bad"):
        run_cleaning(replace(make_noise_eeg(2000), bad_segments=(Event(0, "BAD", 10),)))


def test_marked_channel_kept_in_review_is_used():
    eeg = replace(make_noise_eeg(2000), bad_channel_indices=(4, 5))
    assert run_cleaning(eeg, overrides=Overrides(channels={"C3": False})).raw.info["bads"] == ["C4"]


@pytest.mark.parametrize(
    ("start_s", "end_s"), [(-1, 2), (-0.1, 0.5), (-0.05, 0.25), (0, 0.6), (0.1, 0.5)]
)
def test_epoched_eeg_of_any_window_gives_the_undistorted_erp(start_s, end_s):
    epoch_count = 30
    lags = np.arange(round(start_s * RATE_HZ), round(end_s * RATE_HZ) + 1)

    def make_waveform_uv(time_s):
        # The slow wave is what a high-pass or detrending would distort.
        return make_erp_uv(time_s + 0.15) + 20 * time_s.clip(0, 0.8)

    eeg = make_noise_eeg(epoch_count * len(lags))
    eeg.values_uv[2] += np.tile(make_waveform_uv(lags / RATE_HZ), epoch_count)
    if start_s < 0:
        offsets_uv = np.random.default_rng(1).normal(0, 3000, (len(LABELS), epoch_count))
        eeg.values_uv[:] += np.repeat(offsets_uv, len(lags), axis=1)
    first_indices = len(lags) * np.arange(epoch_count)
    eeg = replace(eeg, gaps=first_indices[1:], epoch_window_s=(start_s, end_s))
    onsets_s = (first_indices - lags[0]) / RATE_HZ

    clean = run_cleaning(eeg, task_s=(onsets_s[0], onsets_s[-1]), task_margin_s=0)
    erp = average_by_condition(extract_epochs(clean, onsets_s, ["go"] * epoch_count, SETTINGS))[
        "go"
    ]
    assert erp.nave == epoch_count
    assert (erp.tmin, erp.tmax) == pytest.approx((max(start_s, -0.2), min(end_s, 0.8)))
    expected_uv = make_waveform_uv(erp.times) * 5 / 6
    # The low-pass rounds a slope at the edge of the stored window.
    errors_uv = np.abs(1e6 * erp.get_data("Pz")[0] - expected_uv)
    assert errors_uv[3:-3].max() < 0.3
    assert errors_uv.max() < 1
    assert clean.raw.info["highpass"] == 0
