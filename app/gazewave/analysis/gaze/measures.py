"""Gaze measures of one trial: fixations, dwell on regions, and pupil size.

Positions and regions are in the same pixel coordinates. Events are in order of time, as
`detect_eye_events` returns them.
"""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gazewave.core.geometry import FRAME_PX, GRID_COLUMNS, GRID_ROWS
from gazewave.core.ranges import find_runs
from gazewave.core.scanpath import Region
from gazewave.core.signals import EyeEvent, GazeSignal

# The eyelid covers part of the pupil before the tracker loses it, and for longer afterwards.
_BEFORE_LOSS_S = 0.05
_AFTER_LOSS_S = 0.15
_MIN_LOSS_S = 0.025
_MIN_VALID_FRACTION = 0.5
_TIME_TOLERANCE_S = 1e-6


class RegionMeasures(NamedTuple):
    """Dwell measures of one region, named as table columns. A visit is a run of fixations in it."""

    dwell_s: float
    fixations: int
    visits: int
    # From trial onset; 0 if gaze was already in the region. None if it was never fixated.
    first_look_latency_s: float | None
    # The total fixation duration of the first visit.
    first_look_s: float | None


class PupilMeasures(NamedTuple):
    """Pupil size in the gaze's `pupil_unit`. None if under half of the samples are valid."""

    mean: float | None
    change: float | None


def clip_fixations(events: Sequence[EyeEvent], onset_s: float, offset_s: float) -> list[EyeEvent]:
    """Return the fixations in `events` that overlap `onset_s` to `offset_s`, clipped to it."""
    fixations = []
    for event in _find_events_near(events, onset_s, offset_s):
        start_s = max(event.onset_s, onset_s)
        end_s = min(_get_end_s(event), offset_s)
        if event.kind == "fixation" and end_s - start_s > _TIME_TOLERANCE_S:
            fixations.append(event._replace(onset_s=start_s, duration_s=end_s - start_s))
    return fixations


def measure_region(region: Region, fixations: Sequence[EyeEvent], onset_s: float) -> RegionMeasures:
    """Return the dwell measures of `region` from the `fixations` of a trial at `onset_s`."""
    _, onsets_s, durations_s, x_px, y_px, _ = np.array(fixations, object).reshape(-1, 6).T
    is_inside = region.box.contains(x_px.astype(float), y_px.astype(float))
    if not is_inside.any():
        return RegionMeasures(0.0, 0, 0, None, None)
    visit_numbers = np.cumsum(np.diff(is_inside, prepend=False) & is_inside) * is_inside
    return RegionMeasures(
        float(durations_s[is_inside].sum()),
        int(is_inside.sum()),
        int(visit_numbers.max()),
        onsets_s[is_inside.argmax()] - onset_s,
        float(durations_s[visit_numbers == 1].sum()),
    )


def measure_pupil(
    gaze: GazeSignal, events: Sequence[EyeEvent], onset_s: float, offset_s: float, baseline_s: float
) -> PupilMeasures:
    """Return the mean pupil size of `gaze` from `onset_s` to `offset_s`, and its change.

    The change is relative to the mean of the `baseline_s` before onset. Samples near tracking
    losses and the blinks in `events` are excluded.
    """
    mean = _compute_mean_pupil(gaze, events, onset_s, offset_s)
    baseline = _compute_mean_pupil(gaze, events, onset_s - baseline_s, onset_s)
    return PupilMeasures(mean, None if mean is None or baseline is None else mean - baseline)


def get_patch_index(x_px: float, y_px: float, frame_px: tuple[int, int] = FRAME_PX) -> int | None:
    """Return the row-major index of (`x_px`, `y_px`) in the 32×20 grid over `frame_px`.

    The origin is the top left. None if the position is outside the frame.
    """
    width_px, height_px = frame_px
    if not (0 <= x_px < width_px and 0 <= y_px < height_px):
        return None
    return int(y_px * GRID_ROWS // height_px * GRID_COLUMNS + x_px * GRID_COLUMNS // width_px)


def _get_end_s(event: EyeEvent) -> float:
    return event.onset_s + event.duration_s


def _find_events_near(
    events: Sequence[EyeEvent], start_s: float, end_s: float
) -> Sequence[EyeEvent]:
    """Return all `events` that overlap `start_s` to `end_s`, and a few that end before it."""
    first, end = (
        bisect_left(events, time_s, key=attrgetter("onset_s")) for time_s in (start_s, end_s)
    )
    # A tracker's events can be nested, but none spans an entire fixation.
    while first and not (
        events[first - 1].kind == "fixation" and _get_end_s(events[first - 1]) < start_s
    ):
        first -= 1
    return events[first:end]


def _compute_mean_pupil(
    gaze: GazeSignal, events: Sequence[EyeEvent], start_s: float, end_s: float
) -> float | None:
    if gaze.pupil is None:
        return None
    from_s = start_s - _AFTER_LOSS_S - _MIN_LOSS_S
    to_s = end_s + _BEFORE_LOSS_S + _MIN_LOSS_S
    window = slice(*np.searchsorted(gaze.time_s, (from_s, to_s)))
    time_s = gaze.time_s[window]
    pupil = gaze.pupil[window]
    is_lost = ~(pupil > 0) | np.isnan(gaze.x[window])
    closures_s = [
        (event.onset_s, _get_end_s(event))
        for event in _find_events_near(events, from_s, to_s)
        if event.kind == "blink"
    ]
    for first, end in zip(*find_runs(is_lost), strict=True):
        if end - first >= _MIN_LOSS_S * gaze.rate_hz:
            closures_s.append((time_s[first], time_s[end - 1] + 1 / gaze.rate_hz))
    is_valid = ~is_lost & (start_s <= time_s) & (time_s < end_s)
    for close_s, open_s in closures_s:
        is_valid &= (time_s < close_s - _BEFORE_LOSS_S) | (time_s >= open_s + _AFTER_LOSS_S)
    if (
        not is_valid.any()
        or is_valid.sum() < _MIN_VALID_FRACTION * (end_s - start_s) * gaze.rate_hz
    ):
        return None
    return float(pupil[is_valid].mean())
