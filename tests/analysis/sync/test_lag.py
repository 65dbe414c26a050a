from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from external_data import get_external_data
from gazewave.analysis.sync.lag import measure_lag
from gazewave.core.lag import Lag
from gazewave.core.signals import Eeg, GazeSignal
from synthetic_ocular_eeg import (
    START_S,
    OcularScenario,
    make_random_scenario,
    read_real_eeg,
    simulate_eeg,
    simulate_eeg_and_gaze,
    simulate_eyes,
    simulate_tracker,
)

BASE_SCENARIO = OcularScenario(lag_ms=-137.3, drift_ppm=80, channel_count=8, eye_uv_per_deg=8)


@pytest.fixture(scope="module")
def base_recording():
    return simulate_eeg_and_gaze(BASE_SCENARIO)


@pytest.mark.parametrize(
    "changes",
    [
        {"lag_ms": 900, "drift_ppm": -100},
        {"task": "stroop", "unit": "fraction", "gaze_hz": 61.03, "jitter_ms": 3},
        {"task": "reading", "noise_deg": 0.5, "lost_fraction": 0.05, "gap_count": 3},
        {"high_pass": (1.0, 1), "mains_uv": 300, "offset_uv": 150_000},
        {"channel_count": 19, "has_labels": False, "reference": "average", "bad_channel_count": 2},
        {"eeg_hz": 128, "blinks_per_s": 0.8, "blink_uv": 400},
        {"eeg_hz": 1024, "gaze_hz": 1000, "noise_deg": 0.02},
    ],
    ids=str,
)
def test_measure_lag_recovers_simulated_lag_and_drift(changes):
    scenario = replace(BASE_SCENARIO, **changes)
    lag = measure_lag(*simulate_eeg_and_gaze(scenario))
    assert lag.lag_ms == pytest.approx(scenario.lag_ms, abs=2)
    assert abs(lag.drift_ppm - scenario.drift_ppm) < 1.5 * lag.drift_uncertainty_ppm < 50
    assert lag.at_s == pytest.approx(START_S + 120, abs=1)


def test_lag_correction_moves_gaze_to_eeg_clock(base_recording):
    eeg, gaze = base_recording
    lag = Lag.model_validate_json(measure_lag(eeg, gaze).model_dump_json())
    expected = simulate_tracker(
        replace(BASE_SCENARIO, lag_ms=0, drift_ppm=0), simulate_eyes(BASE_SCENARIO)
    )
    assert np.abs(gaze.apply_correction(lag.correction).time_s - expected.time_s).max() < 0.002
    assert "ms earlier than EEG, with a drift of +" in lag.text
    assert lag.stretches[-1].lag_ms - lag.stretches[0].lag_ms == pytest.approx(18, abs=4)


def test_measure_lag_includes_tracker_smoothing_delay():
    lag = measure_lag(*simulate_eeg_and_gaze(replace(BASE_SCENARIO, averaging_length=3)))
    assert lag.lag_ms == pytest.approx(BASE_SCENARIO.lag_ms + 1000 / 60, abs=2)


def test_measure_lag_zeros_for_lost_gaze_are_not_saccades(base_recording):
    eeg, gaze = base_recording
    lag = measure_lag(eeg, replace(gaze, x=np.nan_to_num(gaze.x), y=np.nan_to_num(gaze.y)))
    assert lag.lag_ms == pytest.approx(BASE_SCENARIO.lag_ms, abs=2)


@pytest.mark.parametrize("noise", [0, 1])
def test_measure_lag_instantaneous_saccades_give_the_lag(noise):
    rng = np.random.default_rng(0)
    onsets_s, positions = np.cumsum(rng.uniform(0.2, 0.8, 600)), rng.uniform(0, 1000, (2, 601))
    eeg_s, gaze_s = np.arange(60_000) / 250, np.arange(14_400) / 60
    values_uv = 0.2 * positions[:, np.searchsorted(onsets_s, eeg_s)]
    values_uv += rng.normal(0, 10, values_uv.shape)
    x, y = positions[:, np.searchsorted(onsets_s, gaze_s)] + noise * rng.normal(0, 9, (2, 14_400))
    eeg = Eeg("", ("HEOG", "VEOG"), ("eog", "eog"), 250, eeg_s, values_uv)
    lag = measure_lag(eeg, GazeSignal("", 60, gaze_s + 0.0413, x, y, "px"))
    assert lag.lag_ms == pytest.approx(41.3, abs=1)


def test_measure_lag_short_recording_gives_lag_but_no_drift():
    lag = measure_lag(
        *simulate_eeg_and_gaze(replace(BASE_SCENARIO, duration_s=25, noise_deg=0.1, jitter_ms=3))
    )
    assert abs(lag.lag_ms - BASE_SCENARIO.lag_ms) < lag.lag_uncertainty_ms
    assert (lag.drift_ppm, lag.correction.drift_ppm) == (None, 0)
    assert "too short" in lag.reason


@pytest.mark.parametrize(("jump_s", "after_s"), [(0.03, 120), (0.1, 120), (0.3, 190)])
def test_measure_lag_jump_gives_no_lag(base_recording, jump_s, after_s):
    eeg, gaze = base_recording
    time_s = gaze.time_s + jump_s * (gaze.time_s > START_S + after_s)
    lag = measure_lag(eeg, replace(gaze, time_s=time_s))
    assert (lag.lag_ms, lag.correction) == (None, None)
    assert "not steady" in lag.reason


def test_measure_lag_blinks_alone_give_approximate_lag():
    lag = measure_lag(*simulate_eeg_and_gaze(replace(BASE_SCENARIO, task="stare", lag_ms=400)))
    assert (lag.lag_ms, lag.correction) == (None, None)
    assert lag.blink_lag_ms == pytest.approx(400, abs=100)
    assert "blinks put it roughly" in lag.text


@pytest.mark.parametrize("seed", range(3))
def test_measure_lag_only_spike_potentials_and_responses_give_no_lag(seed):
    lag = measure_lag(
        *simulate_eeg_and_gaze(
            make_random_scenario(seed, channel_count=8, eye_uv_per_deg=0, blink_uv=0)
        )
    )
    assert (lag.lag_ms, lag.drift_ppm, lag.blink_lag_ms) == (None, None, None)
    assert "does not show" in lag.reason


@pytest.mark.parametrize(("task", "duration_s"), [("stroop", 240), ("cued", 1200)])
def test_measure_lag_other_participant_in_same_trials_gives_no_lag(task, duration_s):
    scenario = replace(BASE_SCENARIO, task=task, duration_s=duration_s)
    other_scenario = replace(scenario, participant=1)
    assert (
        measure_lag(
            simulate_eeg(scenario, simulate_eyes(scenario)),
            simulate_tracker(other_scenario, simulate_eyes(other_scenario)),
        ).lag_ms
        is None
    )


def test_measure_lag_real_eeg_gives_lag_only_with_added_eye_signals():
    real_eeg = read_real_eeg(get_external_data("eeg/eeglab_tutorial_32ch_raw.fif"))
    eeg, gaze = simulate_eeg_and_gaze(replace(BASE_SCENARIO, duration_s=238), real_eeg)
    assert measure_lag(eeg, gaze).lag_ms == pytest.approx(BASE_SCENARIO.lag_ms, abs=2)
    assert measure_lag(replace(real_eeg, time_s=real_eeg.time_s + START_S), gaze).lag_ms is None


@settings(max_examples=25)
@given(data=st.data(), search_all_offsets=st.booleans())
def test_measure_lag_corrupted_signals_give_true_lag_or_reason(
    base_recording, data, search_all_offsets
):
    eeg, gaze = base_recording
    fill = st.sampled_from([0, np.nan, np.inf, 1e30])
    values_uv = eeg.values_uv[:, : data.draw(st.sampled_from([0, 1, 2000, 12_000]))].copy()
    values_uv[data.draw(st.slices(8)), data.draw(st.slices(12_000))] = data.draw(fill)
    eeg = replace(eeg, time_s=eeg.time_s[: values_uv.shape[1]], values_uv=values_uv)
    selection = slice(*data.draw(st.sampled_from([(0, 0), (0, 400), (0, 3000), (9000, 12_000)])))
    x, y = gaze.x[selection].copy(), gaze.y[selection].copy()
    x[data.draw(st.slices(3000))] = data.draw(fill)
    lag = measure_lag(
        eeg, replace(gaze, time_s=gaze.time_s[selection], x=x, y=y), search_all_offsets
    )
    if lag.lag_ms is None:
        assert lag.reason.endswith(".")
    else:
        true_ms = BASE_SCENARIO.lag_ms + BASE_SCENARIO.drift_ppm * (lag.at_s - START_S - 120) / 1000
        assert abs(lag.lag_ms - true_ms) < 2 * lag.lag_uncertainty_ms
