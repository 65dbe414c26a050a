"""Detect blinks and other tracking losses, including the eyelid artifacts at their edges."""

from typing import NamedTuple

import numpy as np

from gazewave.analysis.gaze.saccades import SaccadeRanges
from gazewave.analysis.gaze.thresholds import DetectionThresholds
from gazewave.analysis.gaze.trace import GazeTrace
from gazewave.core.geometry import Array
from gazewave.core.ranges import find_runs

# A tracker often detects the pupil briefly while the eyelid moves.
_MERGE_GAP_S = 0.04
_MIN_LOSS_S = 0.02
_MIN_BLINK_S = 0.045
_MAX_CLOSING_S = 0.15
_MAX_OPENING_S = 0.3
_STABLE_WINDOW_S = 0.025
_STABLE_NOISE_FACTOR = 4.0
_PARTIAL_BLINK_DEG = 2.0
_PARTIAL_BLINK_NET_FRACTION = 0.45


class TrackingLosses(NamedTuple):
    """Arrays of shape (losses,). The sample range `start:end` is a loss with its edge artifacts."""

    start: Array
    end: Array
    is_blink: Array


def find_losses(
    trace: GazeTrace, max_blink_s: float, thresholds: DetectionThresholds
) -> TrackingLosses:
    """Return the tracking losses in `trace`, ignoring isolated lost samples.

    A loss is a blink if it lasts at most `max_blink_s`. One that a recording pause interrupts has
    an unknown duration, so it is not. `thresholds` determines where the edge artifacts end.
    """
    first, last = find_runs(trace.lost_mask)
    # Runs that are separated by only a brief detection form one loss.
    group_starts = np.flatnonzero(
        np.append(True, first[1:] - last[:-1] > trace.count_samples(_MERGE_GAP_S))
    )
    max_run_lengths = np.maximum.reduceat(last - first, group_starts)
    first = first[group_starts]
    last = np.maximum.reduceat(last, group_starts)
    pause_indices = trace.pause_indices
    is_uninterrupted = np.searchsorted(pause_indices, first) == np.searchsorted(pause_indices, last)
    # Some files omit the rows where gaze was lost, so a pause can also have eyelid artifacts.
    is_at_pause = ~is_uninterrupted & (last < len(trace.lost_mask))
    is_retained = is_at_pause | (max_run_lengths >= max(2, trace.count_samples(_MIN_LOSS_S)))
    first = first[is_retained]
    last = last[is_retained]
    is_uninterrupted = is_uninterrupted[is_retained]

    start = _find_stable_indices(trace, first - 1, -1, thresholds) + 1
    end = _find_stable_indices(trace, last, 1, thresholds)
    # The edges of neighbouring losses must not overlap.
    end = np.minimum(end, np.append(first, len(trace.lost_mask))[1:])
    start = np.maximum(start, np.append(0, end)[:-1])
    is_blink = (
        (first > 0)
        & is_uninterrupted
        & (last - first <= trace.count_samples(max_blink_s))
        & (end - start >= trace.count_samples(_MIN_BLINK_S))
    )
    return TrackingLosses(start, end, is_blink)


def find_partial_blinks(
    trace: GazeTrace, saccades: SaccadeRanges, thresholds: DetectionThresholds
) -> TrackingLosses:
    """Return those `saccades` in `trace` that are artifacts of a partly covered pupil.

    The eyelid deflects gaze vertically, and gaze returns before it is stable by `thresholds`.
    """
    displacement_deg = trace.compute_displacement_deg(saccades.start, saccades.end)
    vertical_deg = np.abs(displacement_deg.imag)
    is_vertical = vertical_deg > np.maximum(_PARTIAL_BLINK_DEG, np.abs(displacement_deg.real))
    start = saccades.start[is_vertical]
    end = _find_stable_indices(trace, saccades.end[is_vertical], 1, thresholds)
    net_deg = np.abs(trace.compute_displacement_deg(start, end).imag)
    has_returned = net_deg < _PARTIAL_BLINK_NET_FRACTION * vertical_deg[is_vertical]
    return TrackingLosses(
        start[has_returned], end[has_returned], np.zeros(has_returned.sum(), bool)
    )


def _find_stable_indices(
    trace: GazeTrace, start: Array, direction: int, thresholds: DetectionThresholds
) -> Array:
    """Return the first index from each `start`, in `direction` (±1), at which gaze is stable."""
    window_length = max(2, trace.count_samples(_STABLE_WINDOW_S))
    # Three evenly spaced samples represent the window.
    offsets = direction * np.linspace(0, window_length, 4).round().astype(int)[1:]
    limit_deg = max(thresholds.lid_deg, _STABLE_NOISE_FACTOR * np.median(trace.noise_shift_deg))

    def is_moving(_: Array, index: Array) -> Array:
        displacement_deg = trace.compute_displacement_deg(index[:, None], index[:, None] + offsets)
        return np.abs(displacement_deg).max(axis=1) > limit_deg

    return trace.scan_while(
        start, direction, _MAX_OPENING_S if direction > 0 else _MAX_CLOSING_S, is_moving
    )
