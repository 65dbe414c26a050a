"""The lag from one minute of large, slow saccades in one noisy EOG channel."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from scipy import ndimage, signal

from external_data import get_external_data
from gazewave.analysis.sync.lag import measure_lag
from gazewave.core.signals import Eeg, GazeSignal
from gazewave.formats.registry import read_signals
from synthetic_ocular_eeg import OcularScenario, simulate_eeg, simulate_eyes, simulate_tracker

RATE_HZ, LAG_S, MINUTE_COUNT = 83.0, 0.031, 11


def simulate_recording(seed, duration_s=60):
    """Return simulated EOG, and quantized gaze that is `LAG_S` late, with a saccade a second."""
    rng = np.random.default_rng(seed)
    time_s = np.arange(duration_s * RATE_HZ) / RATE_HZ
    onsets_s = np.cumsum(rng.uniform(0.9, 1.4, duration_s))
    positions_deg = rng.uniform(-30, 30, duration_s + 1)
    knots_s = np.c_[onsets_s, onsets_s + 0.05 + 0.003 * np.abs(np.diff(positions_deg))].ravel()
    knots_deg = positions_deg.repeat(2)[1:-1]
    eog_uv = 2 * np.interp(time_s, knots_s, knots_deg) + rng.normal(0, 10, len(time_s))
    eog_uv += rng.normal(0, 1, len(time_s)).cumsum() - 20 * time_s
    x_deg = np.interp(time_s - LAG_S, knots_s, knots_deg) + rng.normal(0, 0.3, len(time_s))
    eog = Eeg("simulated EOG", ("HEOG",), ("eog",), RATE_HZ, time_s, eog_uv[None])
    x_px = 960 + 4 * np.round(5 * x_deg)
    return eog, GazeSignal(
        "simulated gaze", RATE_HZ, time_s, x_px, np.full(len(time_s), 540.0), "px"
    )


@pytest.mark.parametrize("search_all_offsets", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_measure_lag_slow_saccades_give_the_lag(seed, search_all_offsets):
    eog, gaze = simulate_recording(seed)
    assert measure_lag(eog, gaze, search_all_offsets).lag_ms == pytest.approx(1000 * LAG_S, abs=6)
    assert measure_lag(eog, simulate_recording(seed + 10)[1], search_all_offsets).lag_ms is None


def test_measure_lag_gaze_outliers_are_not_saccades():
    eog, gaze = simulate_recording(0)
    rng = np.random.default_rng(0)
    outliers_px = rng.normal(0, 400, len(gaze.x)) * (rng.random(len(gaze.x)) < 0.01)
    lag = measure_lag(eog, replace(gaze, x=gaze.x + outliers_px))
    assert lag.lag_ms == pytest.approx(1000 * LAG_S, abs=6)


def test_measure_lag_jump_among_slow_saccades_gives_no_lag():
    eog, gaze = simulate_recording(0, 180)
    lag = measure_lag(eog, replace(gaze, time_s=gaze.time_s + 0.3 * (gaze.time_s > 135)))
    assert lag.lag_ms is None and "not steady" in lag.reason


@pytest.mark.parametrize("seed", range(3))
def test_measure_lag_other_participant_following_the_same_target_gives_no_lag(seed):
    scenario = OcularScenario(
        seed, duration_s=120, task="cued", channel_count=8, high_pass=(1.0, 1)
    )
    other_scenario = replace(scenario, participant=1)
    assert (
        measure_lag(
            simulate_eeg(scenario, simulate_eyes(scenario)),
            simulate_tracker(other_scenario, simulate_eyes(other_scenario)),
        ).lag_ms
        is None
    )


@pytest.fixture(scope="module")
def minutes():
    """Each minute of the real recording, with timestamps from 0."""
    signals = read_signals(get_external_data("eog-gaze/hladek_first_half.xdf"))
    (eog,), (gaze,) = signals.eeg, signals.gaze
    np.testing.assert_allclose(eog.time_s, gaze.time_s, atol=1e-6, rtol=0)
    excerpts = []
    for rows in np.array_split(np.arange(len(eog.time_s)), MINUTE_COUNT):
        time_s = eog.time_s[rows] - eog.time_s[rows[0]]
        eog_excerpt = replace(eog, time_s=time_s, values_uv=eog.values_uv[:, rows])
        excerpts.append((eog_excerpt, replace(gaze, time_s=time_s, x=gaze.x[rows], y=gaze.y[rows])))
    return excerpts


def compute_cross_correlation_lag_ms(eog, gaze):
    """Return the lag at which the two smoothed velocities correlate best, to 1 ms."""
    grid_s, is_valid = np.arange(0, 60, 0.001), np.isfinite(gaze.x)
    eog_velocity, gaze_velocity = (
        np.diff(ndimage.gaussian_filter1d(np.interp(grid_s, time_s, values), 24))
        for time_s, values in (
            (eog.time_s, eog.values_uv[0]),
            (gaze.time_s[is_valid], gaze.x[is_valid]),
        )
    )
    correlation = signal.correlate(gaze_velocity, eog_velocity - eog_velocity.mean())
    return int(np.abs(correlation).argmax()) - len(eog_velocity) + 1


def test_measure_lag_real_minutes_agree_with_cross_correlation(minutes):
    for eog, gaze in minutes:
        assert measure_lag(eog, gaze).lag_ms == pytest.approx(
            compute_cross_correlation_lag_ms(eog, gaze), abs=12
        )


def test_measure_lag_mismatched_real_minutes_give_no_lag(minutes):
    lags_ms = [measure_lag(eog, gaze).lag_ms for (eog, _), (_, gaze) in permutations(minutes, 2)]
    assert lags_ms == [None] * 110
