"""Merge the signals of the left and right eyes into one."""

from typing import Literal

import numpy as np

from gazewave.core.geometry import Array

RecordedEye = Literal["left", "right", "both", ""]
# Slow enough that an offset of several degrees decays far below saccade velocity.
_SETTLE_S = 0.5


def get_eye_label(has_left: bool, has_right: bool) -> RecordedEye:
    """Return the value of `GazeSignal.eye` for a recording that `has_left` or `has_right`."""
    if has_left and has_right:
        return "both"
    if has_left:
        return "left"
    return "right" if has_right else ""


def detect_recorded_eye(left_x: Array, right_x: Array) -> RecordedEye:
    """Return which eyes have a position, or `both` if `left_x` and `right_x` are all NaN."""
    return get_eye_label(not np.isnan(left_x).all(), not np.isnan(right_x).all()) or "both"


def average_eyes(time_s: Array, left: Array, right: Array) -> Array:
    """Return the mean of `left` and `right` at `time_s`, with no step where one eye is lost.

    The values are positions or pupil sizes. While only one eye is tracked, its offset from the mean
    is interpolated from just before and after. A closing eyelid distorts that offset, so during a
    long loss it settles to the recording's median.
    """
    merged = (left + right) / 2
    is_binocular = ~np.isnan(merged)
    if not is_binocular.any():
        return np.where(np.isnan(left), right, left)
    monocular_indices = np.flatnonzero(np.isnan(left) != np.isnan(right))
    if not len(monocular_indices):
        return merged
    knots_s = time_s[is_binocular]
    half_difference = (left[is_binocular] - right[is_binocular]) / 2
    # In each long gap, add a knot at the median `_SETTLE_S` after its start and before its end.
    # The first and last gaps are unbounded, so their outer knots are dropped.
    edges_s = np.r_[-np.inf, knots_s, np.inf]
    long_gaps = np.flatnonzero(np.diff(edges_s) > 2 * _SETTLE_S)
    settled_s = np.column_stack(
        (edges_s[long_gaps] + _SETTLE_S, edges_s[long_gaps + 1] - _SETTLE_S)
    ).ravel()
    insert_indices = np.repeat(long_gaps, 2)[1:-1]
    knots_s = np.insert(knots_s, insert_indices, settled_s[1:-1])
    half_difference = np.insert(half_difference, insert_indices, np.median(half_difference))
    shift = np.interp(time_s[monocular_indices], knots_s, half_difference)
    merged[monocular_indices] = np.where(
        np.isnan(left[monocular_indices]),
        right[monocular_indices] + shift,
        left[monocular_indices] - shift,
    )
    return merged
