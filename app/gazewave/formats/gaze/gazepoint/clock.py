"""Build one continuous clock for a Gazepoint file.

TIME restarts at each stimulus and each calibration. The rows between restarts are a part.
TIMETICK is the computer's tick count, and CNT is the sample counter.
"""

import re

import numpy as np

from gazewave.core.geometry import Array
from gazewave.formats.gaze.columns import TableColumns

# Long enough that the jump from one part to the next is not detected as an eye movement.
_UNKNOWN_PAUSE_S = 1.0
# A smaller backward step is jitter, not a restart.
_JITTER_S = 0.1
_TICK_TOLERANCE_S = 0.02
# The allowed difference between TIMETICK and TIME grows by this fraction of a part's duration.
_TICK_DRIFT_TOLERANCE = 1e-4
# With fewer distinct values, TIMETICK was rounded.
_MIN_DISTINCT_TICK_FRACTION = 0.9


def read_local_time_s(columns: TableColumns) -> Array | None:
    """Return TIME of `columns`, or an estimate from TIMETICK or the fixations, or None."""
    if columns.has_values("time"):
        return columns.get_numbers("time")
    if columns.has_values("timetick") and (ticks_per_s := _parse_tick_rate_hz(columns)):
        ticks = columns.get_numbers("timetick")
        if (np.diff(ticks) > 0).all() and not np.isnan(ticks[0]):
            return (ticks - ticks[0]) / ticks_per_s
    if columns.has_values("fpogs", "fpogd"):
        # While a fixation lasts, its end is the time of the current row.
        end_s = columns.get_numbers("fpogs") + columns.get_numbers("fpogd")
        timed_rows = np.flatnonzero(np.diff(end_s, prepend=-1) > 0)
        if len(timed_rows) == len(end_s) or (len(timed_rows) > 1 and (np.diff(end_s) >= 0).all()):
            return _interpolate_times(timed_rows, end_s[timed_rows], len(end_s))
        if not np.isnan(end_s).any() and (np.diff(end_s) != 0).all():
            return end_s
    return None


def _interpolate_times(rows: Array, time_s: Array, row_count: int) -> Array:
    """Return a time for each of `row_count` rows, linearly from the `time_s` of `rows`."""
    all_rows = np.arange(row_count)
    step_s = (time_s[-1] - time_s[0]) / max(1, rows[-1] - rows[0])
    return np.interp(all_rows, rows, time_s) + step_s * (
        all_rows - np.clip(all_rows, rows[0], rows[-1])
    )


def find_part_starts(columns: TableColumns, local_s: Array) -> Array:
    """Return whether each row of `columns` starts a stimulus, or follows a restart of `local_s`."""
    is_start = np.r_[
        True, local_s[1:] < local_s[:-1] - np.minimum(_JITTER_S, np.abs(local_s[:-1]) / 2)
    ]
    for key in filter(columns.has_values, ("mediaid", "medianame")):
        media = columns.get_texts(key)
        is_start[1:] |= media[1:] != media[:-1]
    return is_start


def compute_part_offsets_s(
    columns: TableColumns, local_s: Array, is_part_start: Array, is_fixation_list: bool
) -> Array:
    """Return the offset to add to `local_s` in each part of `columns`. The earliest part's is 0.

    `is_part_start` marks each part's first row. `is_fixation_list` means one row per fixation.
    """
    first_rows = np.flatnonzero(is_part_start)
    last_rows = np.r_[first_rows[1:], len(local_s)] - 1
    if len(first_rows) == 1:
        return np.zeros(1)
    if (
        tick_offsets_s := _compute_offsets_from_ticks(columns, local_s, first_rows, last_rows)
    ) is not None:
        return tick_offsets_s
    end_s = local_s[last_rows[:-1]]
    is_restart = local_s[first_rows[1:]] <= end_s
    if columns.has_values("cnt"):
        is_restart |= np.diff(columns.get_numbers("cnt"))[last_rows[:-1]] < 0
    if is_fixation_list:
        # A row is timestamped at its fixation's end, which can be after the previous part's end.
        is_restart[:] = is_restart.any() or _has_fixation_restart(columns, first_rows[1:], end_s)
    if is_restart.any():
        columns.warnings.append(
            "TIME restarts, and no unrounded TIMETICK gives the length of the pauses. The parts "
            f"were placed {_UNKNOWN_PAUSE_S:g} s apart, so times are valid only within each."
        )
    return np.r_[0, np.cumsum(np.where(is_restart, end_s + _UNKNOWN_PAUSE_S, 0))]


def _has_fixation_restart(columns: TableColumns, first_rows: Array, previous_end_s: Array) -> bool:
    """Return whether the fixation in any of `first_rows` cannot follow the one in the row above."""
    if (
        columns.has_values("fpogid")
        and (np.diff(columns.get_numbers("fpogid"))[first_rows - 1] <= 0).any()
    ):
        return True
    if columns.has_values("fpogs"):
        start_s = columns.get_numbers("fpogs")
    elif columns.has_values("time", "fpogd"):
        start_s = columns.get_numbers("time") - columns.get_numbers("fpogd")
    else:
        return False
    return bool((start_s[first_rows] < previous_end_s - _JITTER_S).any())


def _compute_offsets_from_ticks(
    columns: TableColumns, local_s: Array, first_rows: Array, last_rows: Array
) -> Array | None:
    """Return the offsets from TIMETICK, which never restarts, or None if it is unusable.

    A spreadsheet rounds it to six digits.
    """
    if not columns.has_values("timetick"):
        return None
    ticks = columns.get_numbers("timetick")
    spans = ticks[last_rows] - ticks[first_rows]
    spans_s = local_s[last_rows] - local_s[first_rows]
    ticks_per_s = _parse_tick_rate_hz(columns) or spans.sum() / max(spans_s.sum(), 1e-9)
    if not ticks_per_s > 0 or len(np.unique(ticks)) < _MIN_DISTINCT_TICK_FRACTION * len(ticks):
        return None
    order = np.argsort(ticks[first_rows])
    first_ticks = ticks[first_rows]
    offsets_s = (first_ticks - first_ticks[order[0]]) / ticks_per_s - local_s[first_rows]
    offsets_s -= offsets_s[order[0]]
    starts_s = local_s[first_rows] + offsets_s
    ends_s = local_s[last_rows] + offsets_s
    is_disjoint = starts_s[order[1:]] > ends_s[order[:-1]]
    is_consistent = (
        np.abs(spans / ticks_per_s - spans_s) < _TICK_TOLERANCE_S + _TICK_DRIFT_TOLERANCE * spans_s
    )
    return offsets_s if is_disjoint.all() and is_consistent.all() else None


def _parse_tick_rate_hz(columns: TableColumns) -> float:
    """Return the rate in a column name such as `TIMETICK(f=10000000)`, or 0."""
    match = re.search(r"(?i)f *= *(\d{1,12})", columns.names["timetick"])
    return float(match[1]) if match else 0.0
