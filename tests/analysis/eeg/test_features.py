from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import find_peaks

from gazewave.analysis.eeg import features
from gazewave.core.eeg_findings import Overrides
from gazewave.core.signals import EyeEvent
from gazewave.study.settings.eeg import EegSettings
from ground_truth_eeg import make_eeg, run_cleaning, simulate_resting_recording

TIME_S = np.arange(40 * 250) / 250


def make_sine(hz):
    return np.sin(2 * np.pi * hz * TIME_S)


def compute_causal(eeg, start_s, end_s):
    return features.compute_causal_features(eeg, EegSettings(), start_s, end_s, Overrides())


@pytest.fixture(scope="module")
def resting_recording():
    return simulate_resting_recording("features", 60)


@pytest.fixture(scope="module")
def rhythms():
    alpha_uv, theta_uv = 10 * make_sine(10.5), 6 * make_sine(6)
    channels = {"O1": alpha_uv, "PO8": -alpha_uv, "Fz": theta_uv, "AF3": -theta_uv}
    return run_cleaning(make_eeg(channels, lost_indices=[7500]))


def test_compute_eeg_features_equals_analytic_values():
    window_uv = np.array([3 + 4 * make_sine(2) + 0.05 * make_sine(30), -3 + 8 * make_sine(6)])[
        :, :1250
    ]
    assert features.compute_eeg_features(window_uv) == pytest.approx(
        (3, 6 / np.sqrt(2), 20), abs=0.01
    )


def test_scale_name_depends_on_all_settings_except_epoching():
    changes = {
        "highpass_hz": 0.2000001,
        "lowpass_hz": 30,
        "task_margin_s": 4,
        "bad_channel_db": 9,
        "artefacts": "none",
    }
    assert set(EegSettings.model_fields) - set(changes) == {
        "epoch_start_s",
        "epoch_end_s",
        "reject_uv",
    }
    names = {features.format_scale_name(EegSettings(**{name: changes[name]})) for name in changes}
    assert len(names | {features.format_scale_name(EegSettings())}) == len(changes) + 1


def test_band_power_of_sine_is_half_squared_amplitude_in_its_band_and_region(rhythms):
    powers = features.compute_band_powers(rhythms, 10, 15)
    strong = {name: power for name, power in powers.items() if power and power > 0.1}
    assert strong == pytest.approx({"alpha_occipital_uv2": 50, "theta_frontal_uv2": 18}, rel=0.02)
    assert powers["alpha_central_uv2"] is None
    short = features.compute_band_powers(rhythms, 10, 11)
    assert short["delta_frontal_uv2"] is None and short["theta_frontal_uv2"] > 17
    assert set(features.compute_band_powers(rhythms, 28, 33).values()) == {None}


def test_fixation_powers_match_rhythms_and_are_nan_for_lost_eeg(rhythms):
    table = features.compute_fixation_features(rhythms, np.array([10, 29.9, 50]), np.full(3, 1 / 3))
    assert table["alpha_occipital_uv2"][0] == pytest.approx(50, rel=0.05)
    assert table["theta_frontal_uv2"][0] == pytest.approx(18, rel=0.05)
    assert np.isnan([column[1:] for column in table.values()]).all()


def test_vectorized_fixation_features_equal_the_definition(resting_recording):
    clean, rng = run_cleaning(resting_recording[1], artefacts="none"), np.random.default_rng(0)
    onsets_s, durations_s = rng.uniform(1, 58, 20), rng.uniform(0.02, 0.6, 20)
    table = features.compute_fixation_features(clean, onsets_s, durations_s)
    for index, onset_s in enumerate(onsets_s):
        window_uv = clean.get_window_uv(onset_s, onset_s + durations_s[index])
        channel_features = [
            (abs(row.mean()), row.std(), len(find_peaks(row, prominence=row.std())[0]))
            for row in window_uv
        ]
        actual = [table[name][index] for name in features.EegFeatures._fields]
        assert actual == pytest.approx(np.mean(channel_features, axis=0))


def test_ocular_features_increase_during_blink(resting_recording):
    wired, eeg, gaze = resting_recording
    clean = run_cleaning(eeg, gaze)
    blink = next(blink for blink in wired.participant.blinks if blink.start_s > 5)
    blinking = features.compute_ocular_features(clean, blink.start_s, blink.end_s)
    before = features.compute_ocular_features(clean, blink.start_s - 0.2, blink.start_s - 0.05)
    assert blinking.eeg_sd_uv > 3 * before.eeg_sd_uv
    assert features.compute_ocular_features(run_cleaning(eeg, artefacts="none"), 5, 10) is None


def test_causal_features_ignore_later_samples(resting_recording):
    eeg, later = resting_recording[1], resting_recording[1].time_s >= 30.3
    values_uv = eeg.values_uv.copy()
    values_uv[:, later] += np.random.default_rng(0).normal(0, 80, (64, later.sum()))
    values_uv[3, later], values_uv[9, later] = np.nan, 187_500
    changed = replace(eeg, values_uv=values_uv)
    assert compute_causal(changed, 30, 30.3) == compute_causal(eeg, 30, 30.3) is not None
    assert compute_causal(changed, 30, 30.302) != compute_causal(eeg, 30, 30.302)


def test_causal_features_are_band_limited_and_need_history():
    eeg = make_eeg(
        {"O1": 90_000 + 10 * make_sine(10) + 20 * make_sine(60), "O2": -10 * make_sine(10)},
        lost_indices=[7500],
    )
    assert compute_causal(eeg, 20, 21)[:2] == pytest.approx((0, 10 / np.sqrt(2)), abs=0.1)
    assert [compute_causal(eeg, s, s + 0.5) for s in (-5, 0.5, 29.8, 30.5, 39.8)] == [None] * 5


def test_presaccadic_window_ends_before_first_saccade():
    events = [EyeEvent("saccade", s, 0.04) for s in (0.5, 1.4, 2)] + [
        EyeEvent("fixation", 1.1, 0.3)
    ]
    assert features.find_presaccadic_end_s(1, 6, events) == pytest.approx(1.365)
    assert features.find_presaccadic_end_s(1.41, 6, events) == 1.41
    assert features.find_presaccadic_end_s(3, 6, events) == 6
