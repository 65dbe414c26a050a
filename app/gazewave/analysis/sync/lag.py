"""Measure the lag between EEG and gaze from the eye movements that both signals contain.

A tick is one step of the common 4 ms time grid that `velocities.py` defines.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from gazewave.analysis.sync import search
from gazewave.analysis.sync.fit import (
    LONG_SACCADES,
    MIN_PEAK_Z,
    SHORT_SACCADES,
    CorrelationCurves,
    LagLine,
    compute_curves,
    fit_line,
)
from gazewave.analysis.sync.velocities import (
    TICK_S,
    EegVelocity,
    EyeMovements,
    compute_eeg_velocity,
    detect_eye_movements,
    smooth_velocity,
)
from gazewave.core.formatting import format_count
from gazewave.core.lag import BLINK_UNCERTAINTY_MS, Lag, LagWindow
from gazewave.core.signals import Eeg, GazeSignal

_MIN_DURATION_S = 5.0
_MAX_DURATION_S = 12 * 3600.0
# Required z-scores: for one search within a second, for many over a recording, and for blinks.
_MIN_LOCAL_Z = 5.0
_MIN_GLOBAL_Z = 6.0
_MIN_BLINK_Z = 4.5
_MIN_SACCADE_COUNT = 30
_MIN_BLINK_COUNT = 20
# With fewer, even a good recording may not reach those z-scores.
_SUFFICIENT_SACCADE_COUNT = 100
# Limits on the shape of the correlation peak, which `CorrelationCurves` defines.
_MAX_BROADENING = 0.3
_MIN_STEP_RATIO = 0.5
# Two participants who follow one target, each with a latency SD of 25 ms, give about 23 ms.
_MAX_SCATTER_S = 0.018
# Clocks seldom drift by more, so a wider confidence interval is uninformative.
_TYPICAL_DRIFT = 100e-6
# The systematic error of the ocular model, which averaging does not reduce.
_MODEL_ERROR_S = 0.0005
_WINDOW_SACCADE_COUNT = 40
_MAX_WINDOW_COUNT = 24
_JUMP_MS = 10.0
# The z-score of a peak is about the square root of this at most.
_WINDOW_EFFECTIVE_SACCADE_COUNT = 25
_MIN_SAMPLE_COUNT = 100
# The z-score that a window's peak needs if it is near the fitted line.
_MIN_NEAR_PEAK_Z = 2


def measure_lag(eeg: Eeg, gaze: GazeSignal, search_all_offsets: bool = False) -> Lag:
    """Return the lag of `gaze` behind the unfiltered `eeg`, or the reason that it is unknown.

    The search covers ±1 s, or the entire recording if `search_all_offsets`.
    """
    for name, time_s in (("EEG", eeg.time_s), ("gaze", gaze.time_s)):
        if len(time_s) < _MIN_SAMPLE_COUNT or not time_s[-1] - time_s[0] >= _MIN_DURATION_S:
            return Lag(reason=f"there are too few {name} samples.")
        if np.ptp(time_s) > _MAX_DURATION_S:
            return Lag(reason=f"the {name} timestamps span more than 12 hours.")
    if not search_all_offsets and np.diff(_find_overlap_s(eeg, gaze, 0)) < _MIN_DURATION_S:
        return Lag(reason="their timestamps do not cover the same time.")
    if (eeg_velocity := compute_eeg_velocity(eeg)) is None:
        return Lag(reason="every EEG channel is flat or missing.")
    movements = detect_eye_movements(gaze)
    if search_all_offsets and len(movements.ticks) < _MIN_SACCADE_COUNT:
        return _report_too_few_saccades(movements)
    min_z = _MIN_GLOBAL_Z if search_all_offsets else _MIN_LOCAL_Z
    failure = None
    for search_velocity in _generate_search_velocities(eeg_velocity):
        candidates: Iterable[int] = (0,)
        if search_all_offsets:
            candidates = search.generate_candidate_lags(search_velocity, movements)
        for centre_ticks in candidates:
            span_s = _find_overlap_s(eeg, gaze, centre_ticks * TICK_S)
            lag = _fit_lag_near(
                eeg_velocity, search_velocity, movements, centre_ticks, span_s, min_z
            )
            if lag and (lag.lag_ms is not None or lag.stretches):
                return lag
            failure = failure or lag
    if search_all_offsets:
        return Lag(reason="the EEG does not show the tracker's saccades at any offset.")
    saccade_count = int(eeg_velocity.has_data(movements.ticks).sum())
    hint = ", perhaps because they are so few" if saccade_count < _SUFFICIENT_SACCADE_COUNT else ""
    reason = (
        f"the EEG does not show the tracker's {format_count(saccade_count, 'saccade')} within "
        f"{search.SEARCH_RADIUS_S:g} s of their timestamps{hint}."
    )
    return _estimate_lag_from_blinks(eeg_velocity, movements, failure or Lag(reason=reason))


def _generate_search_velocities(eeg_velocity: EegVelocity) -> Iterator[EegVelocity]:
    """Yield `eeg_velocity` at the time scale of small saccades, then at that of large ones."""
    yield eeg_velocity
    if smoothed_velocity := smooth_velocity(eeg_velocity):
        yield smoothed_velocity


def _find_overlap_s(eeg: Eeg, gaze: GazeSignal, lag_s: float) -> tuple[float, float]:
    first_s, last_s = gaze.time_s[[0, -1]] - lag_s
    return float(max(eeg.time_s[0], first_s)), float(min(eeg.time_s[-1], last_s))


def _fit_lag_near(
    eeg_velocity: EegVelocity,
    search_velocity: EegVelocity,
    movements: EyeMovements,
    centre_ticks: int,
    span_s: tuple[float, float],
    min_z: float,
) -> Lag | None:
    """Detect the saccades in `search_velocity`, then fit their lag in unsmoothed `eeg_velocity`.

    Return None if their z-score is below `min_z`, or their correlation has no peak.
    """
    movements = movements.select(eeg_velocity.has_data(movements.ticks - centre_ticks))
    middle_s = sum(span_s) / 2
    if len(movements.ticks) < _MIN_SACCADE_COUNT:
        return _report_too_few_saccades(movements)
    lag_s, drift = search.search_lag_and_drift(search_velocity, movements, centre_ticks, middle_s)
    scale = LONG_SACCADES if search_velocity.is_smoothed else SHORT_SACCADES
    for is_refinement in (False, True):
        lags = np.round((lag_s + drift * (movements.ticks * TICK_S - lag_s - middle_s)) / TICK_S)
        ticks = movements.ticks - lags.astype(int)
        has_eeg = (
            eeg_velocity.has_data(ticks - search.FLANK_TICKS)
            & eeg_velocity.has_data(ticks)
            & eeg_velocity.has_data(ticks + search.FLANK_TICKS)
        )
        if has_eeg.sum() < _MIN_SACCADE_COUNT:
            return _report_too_few_saccades(movements.select(has_eeg))
        if (
            not is_refinement
            and search.compute_match_z(search_velocity, ticks, movements.steps) < min_z
        ):
            return None
        curves = compute_curves(
            eeg_velocity, movements.select(has_eeg), lags[has_eeg].astype(int), middle_s, scale
        )
        if (line := fit_line(curves, lag_s, drift)) is None:
            return None
        lag_s = line.lag_s
        drift = line.drift
    assert line is not None
    if curves.step_ratio < _MIN_STEP_RATIO or curves.peak_broadening < -_MAX_BROADENING:
        return Lag(
            reason="the EEG does not show the steps that saccades make, but only spikes. A strong "
            "high-pass or cleaning does that, so use the raw EEG."
        )
    # Evidence from the smoothed velocity does not show that single saccades coincide.
    is_scattered = search_velocity.is_smoothed and curves.compute_scatter_s() > _MAX_SCATTER_S
    if curves.peak_broadening > _MAX_BROADENING or is_scattered:
        return Lag(
            reason=(
                "the EEG follows the tracker's saccades only loosely, as it would if they were "
                "another person's in the same task, their timestamps were uneven, or either "
                "signal were very noisy."
            )
        )
    return _make_lag_result(curves, line, middle_s).model_copy(update={"start_s": span_s[0]})


def _make_lag_result(curves: CorrelationCurves, line: LagLine, middle_s: float) -> Lag:
    """Return `line` as a `Lag` with 95% uncertainties, unless the lag jumps between windows."""
    window_count = min(_MAX_WINDOW_COUNT, len(curves.lag_s) // _WINDOW_SACCADE_COUNT)
    windows = _measure_window_lags(curves, line, middle_s, window_count)
    if jump := _detect_jump(windows, line, middle_s):
        return jump
    # If most saccades are small, only longer windows can show a peak far from the line.
    long_window_count = int(curves.compute_effective_count() / _WINDOW_EFFECTIVE_SACCADE_COUNT)
    if long_window_count < window_count:
        long_windows = _measure_window_lags(curves, line, middle_s, long_window_count)
        if jump := _detect_jump(long_windows, line, middle_s):
            return jump
    (lag_variance, covariance), (_, drift_variance) = line.covariance
    lag_s = line.lag_s
    drift_ppm: float | None = None
    drift_uncertainty_ppm: int | None = None
    # Each uncertainty is two standard errors, about a 95% interval.
    if 2 * math.sqrt(drift_variance) <= _TYPICAL_DRIFT:
        drift_ppm = round(1e6 * line.drift, 1)
        drift_uncertainty_ppm = math.ceil(2e6 * math.sqrt(drift_variance))
        reason = ""
    else:
        reason = "the recording is too short or too noisy to show a drift."
        # Shrink the drift towards zero, with the typical drift of clocks as the prior.
        shrinkage = covariance / (drift_variance + _TYPICAL_DRIFT**2)
        lag_s -= shrinkage * line.drift
        lag_variance -= shrinkage * covariance
    return Lag(
        lag_ms=round(1000 * lag_s, 2),
        drift_ppm=drift_ppm,
        reason=reason,
        at_s=middle_s,
        lag_uncertainty_ms=round(2000 * math.sqrt(lag_variance + _MODEL_ERROR_S**2), 2),
        drift_uncertainty_ppm=drift_uncertainty_ppm,
        saccades=len(curves.lag_s),
        stretches=windows,
    )


def _detect_jump(windows: tuple[LagWindow, ...], line: LagLine, middle_s: float) -> Lag | None:
    """Return a null lag with its reason if one of `windows` clearly deviates from `line`."""
    time_s, lag_ms, uncertainty_ms = np.reshape(
        [(window.time_s, window.lag_ms, window.uncertainty_ms) for window in windows], (-1, 3)
    ).T
    residual_ms = np.abs(lag_ms - 1000 * (line.lag_s + line.drift * (time_s - middle_s)))
    if not (residual_ms > _JUMP_MS + 2 * uncertainty_ms).any():
        return None
    reason = f"it is not steady, but moves between {lag_ms.min():.0f} and {lag_ms.max():.0f} ms."
    return Lag(reason=reason, stretches=windows)


def _measure_window_lags(
    curves: CorrelationCurves, line: LagLine, middle_s: float, window_count: int
) -> tuple[LagWindow, ...]:
    """Search each window independently, so that a jump shows. Those without a peak are omitted."""
    windows = []
    for indices in np.array_split(np.arange(len(curves.lag_s)), max(1, window_count)):
        window_curves = curves.select(indices)
        shift_s, z = window_curves.find_best_shift()
        is_near_line = abs(shift_s) <= 2 * TICK_S
        if z < (_MIN_NEAR_PEAK_Z if is_near_line else MIN_PEAK_Z):
            continue
        if fit := fit_line(window_curves, line.lag_s + shift_s, line.drift, with_drift=False):
            relative_time_s = window_curves.relative_time_s.mean()
            window = LagWindow(
                time_s=round(middle_s + relative_time_s, 3),
                lag_ms=round(1000 * (fit.lag_s + fit.drift * relative_time_s), 2),
                uncertainty_ms=round(2000 * math.sqrt(fit.covariance[0, 0]), 2),
            )
            windows.append(window)
    return tuple(windows)


def _estimate_lag_from_blinks(eeg_velocity: EegVelocity, movements: EyeMovements, lag: Lag) -> Lag:
    """Return the failed `lag` with an approximate value from blinks, if there are enough."""
    movements = movements._replace(
        blink_ticks=movements.blink_ticks[eeg_velocity.has_data(movements.blink_ticks)]
    )
    if len(movements.blink_ticks) < _MIN_BLINK_COUNT:
        return lag
    lag_s, z = search.estimate_blink_lag(eeg_velocity, movements, 0)
    if z < _MIN_BLINK_Z:
        return lag
    # Rounded to 10 ms.
    approximate_ms = 10 * round(100 * lag_s)
    reason = (
        f"{lag.reason[:-1]}; blinks put it roughly at {approximate_ms} ± {BLINK_UNCERTAINTY_MS} ms."
    )
    return Lag(reason=reason, blink_lag_ms=approximate_ms)


def _report_too_few_saccades(movements: EyeMovements) -> Lag:
    return Lag(
        reason=(
            f"the tracker shows {format_count(len(movements.ticks), 'clear saccade')} where there "
            f"is EEG, and at least {_MIN_SACCADE_COUNT} are required."
        )
    )
