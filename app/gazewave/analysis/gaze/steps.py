"""Detect saccades as lasting position steps, where a slow tracker's noise masks their velocity."""

import numpy as np

from gazewave.analysis.gaze.trace import GazeTrace
from gazewave.core.geometry import Array

_HALF_WINDOW_S = 0.2
_MIN_STEP_DEG = 1.0
# In standard deviations of the gaze on either side. A constant-velocity drift scores 3.5, and is
# rejected by the comparison with a linear fit.
_MIN_STEP_SD = 3.0


def find_position_steps(trace: GazeTrace, fixation_mask: Array) -> Array:
    """Return the index of the sample before each position step of `trace` within `fixation_mask`.

    The horizontal and vertical axes are tested separately, because their noise differs.
    """
    half_length = trace.count_samples(_HALF_WINDOW_S)
    if not trace.is_slow or len(fixation_mask) < 2 * half_length:
        return np.empty(0, int)
    window_length = 2 * half_length
    offsets = np.arange(2 * half_length) - half_length + 0.5

    def compute_moving_mean(values: Array, weights: Array) -> Array:
        return np.correlate(values, weights / window_length, "valid")

    scores = np.zeros(len(fixation_mask) - window_length + 1)
    for values in (trace.position.real, trace.position.imag):
        position_deg = values.astype(float) / trace.units_per_deg
        variance = (
            compute_moving_mean(position_deg**2, np.ones(window_length))
            - compute_moving_mean(position_deg, np.ones(window_length)) ** 2
        )
        # Regression coefficients of two regressors with unit variance: a step and a ramp.
        step_fit = compute_moving_mean(position_deg, np.sign(offsets))
        line_fit = compute_moving_mean(position_deg, offsets / offsets.std())
        size_sd = 2 * np.abs(step_fit) / np.sqrt((variance - step_fit**2).clip(1e-9))
        is_step = (np.abs(step_fit) > np.abs(line_fit)) & (2 * np.abs(step_fit) >= _MIN_STEP_DEG)
        scores = np.maximum(scores, size_sd * is_step)
    scores[compute_moving_mean(~fixation_mask, np.ones(window_length)) > 0] = 0
    neighbourhoods = np.lib.stride_tricks.sliding_window_view(
        np.pad(scores, half_length // 2), half_length | 1
    )
    is_peak = neighbourhoods.argmax(axis=1) == half_length // 2
    return np.flatnonzero(is_peak & (scores >= _MIN_STEP_SD)) + half_length - 1
