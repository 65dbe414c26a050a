"""Read Gazepoint's all-gaze and fixation exports, and other programs' logs of its records.

Columns are accessed by Gazepoint's names in lower case. BPOG, LPOG, RPOG and FPOG are the best,
left, right and fixation point of gaze. Their suffixes are X and Y, V for the validity flag, and S,
D and ID for a fixation's start, duration and number. CNT counts samples, BKID numbers blinks, and
USER contains markers. A part is the rows between two restarts of TIME.
"""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.geometry import Array
from gazewave.core.signals import Event, EyeEvent, GazeSignal, Signals
from gazewave.formats.gaze.binocular import (
    RecordedEye,
    average_eyes,
    detect_recorded_eye,
    get_eye_label,
)
from gazewave.formats.gaze.columns import TableColumns
from gazewave.formats.gaze.gazepoint.clock import (
    compute_part_offsets_s,
    find_part_starts,
    read_local_time_s,
)
from gazewave.formats.gaze.rows import TableHeader, find_header, read_table_bytes
from gazewave.formats.gaze.timestamps import estimate_rate_hz, spread_duplicate_timestamps

_MEASURES = r"[fblr]pog[xyv]|fpog(s|d|id)|[lr]p(d|v|mmv?|upil[dv])|timetick"
_COLUMN_KEY = re.compile(rf"{_MEASURES}|time|cnt|user|bkid|media(id|name)")
# The size column, its validity flag, its unit and the scale to that unit, in order of preference.
_PUPIL_COLUMNS = (("pmm", "pmmv", "mm", 1), ("pupild", "pupilv", "mm", 1000), ("pd", "pv", "px", 1))
# No Gazepoint samples this slowly, and almost no fixation is this short.
_MAX_FIXATION_RATE_HZ = 15
_UNTIMED_WARNING = (
    "The fixations are counted, but have no onset times. Export them with FPOGS and FPOGD."
)
# From one sample of a fixation to the next, its ID, start or duration grows by less than this.
_MAX_STEP_WITHIN_FIXATION = 0.02
_MAX_QUOTED_USER_LENGTH = 60
_MAX_QUOTED_TIME_LENGTH = 40


def read_signals(path: Path) -> Signals:
    """Read the gaze, eye events, user events and trials of the Gazepoint export at `path`."""
    warnings: list[str] = []
    data = read_table_bytes(path, warnings)
    header = find_header(data, _is_header)
    if header is None:
        raise GazewaveError(
            f"{path} has no header row with Gazepoint's columns, such as TIME, BPOGX and BPOGY."
        )
    columns = read_gazepoint_columns(path, data, header)
    columns.warnings += warnings
    return make_gazepoint_signals(columns)


def parse_column_key(name: str) -> str | None:
    """Return the key of the column `name`, or None if it is not read.

    `TIME_TICK` and `TIMETICK(f=10000000)` are both `timetick`.
    """
    key = re.sub(r"\(.*|[\s_-]", "", name.lower())
    return key if _COLUMN_KEY.fullmatch(key) else None


def _is_header(names: list[str]) -> bool:
    keys = [key for key in map(parse_column_key, names) if key]
    return len(keys) > 1 and any(re.fullmatch(_MEASURES, key) for key in keys)


def read_gazepoint_columns(path: Path, data: bytes, header: TableHeader) -> TableColumns:
    """Return the Gazepoint columns of `data`, the content of `path`, which has `header`."""
    indices: dict[str, int] = {}
    for index, name in enumerate(header.names):
        if (key := parse_column_key(name)) and indices.setdefault(key, index) != index:
            raise GazewaveError(f"{path} has two columns named {key.upper()}. Rename one.")
    return TableColumns(path, data, header, indices)


def make_gazepoint_signals(columns: TableColumns) -> Signals:
    """Convert the Gazepoint `columns` to signals on one continuous clock."""
    if time_key := next(filter(columns.has_values, ("time", "timetick", "fpogs")), None):
        columns.drop_rows_without_number(time_key)
    if not len(columns):
        raise GazewaveError(f"{columns.path} has a header, but no samples or fixations.")
    if (local_s := read_local_time_s(columns)) is None:
        return _make_untimed_fixations(columns)
    is_part_start = find_part_starts(columns, local_s)
    rate_hz = estimate_rate_hz(local_s)
    fixation_ends = _find_fixation_ends(columns, is_part_start, rate_hz)
    is_fixation_list = (
        fixation_ends is not None
        and rate_hz < _MAX_FIXATION_RATE_HZ
        and 2 * len(fixation_ends) > len(local_s)
    )
    part_offsets_s = compute_part_offsets_s(columns, local_s, is_part_start, is_fixation_list)
    shift_s = part_offsets_s[np.cumsum(is_part_start) - 1]
    time_s = local_s + shift_s
    events = (
        [] if fixation_ends is None else _read_fixations(columns, fixation_ends, local_s, shift_s)
    )

    if is_fixation_list:
        rate_hz = 0.0
        samples_s = x = y = np.empty(0)
        pupil = None
        pupil_unit = ""
        eye: RecordedEye = "both"
    else:
        # An export follows the stimulus list, which may differ from the presentation order.
        order = np.argsort(time_s, kind="stable")
        samples_s = spread_duplicate_timestamps(columns.path, time_s[order], rate_hz)
        x, y, eye = _read_position(columns, samples_s, order)
        pupil, pupil_unit = _read_pupil(columns, samples_s, order)
        events += _read_blinks(columns, time_s, is_part_start, rate_hz)
        if columns.has_values("cnt"):
            skipped = (np.diff(columns.get_numbers("cnt")) - 1)[~is_part_start[1:]]
            if skipped_count := int(skipped[skipped > 0].sum()):
                columns.warnings.append(f"CNT skips {format_count(skipped_count, 'sample')}.")
    gaze = GazeSignal(
        "Gazepoint",
        rate_hz,
        samples_s,
        x,
        y,
        "fraction",
        pupil,
        pupil_unit,
        eye,
        events=tuple(sorted(events, key=lambda event: event.onset_s)),
        source_fixation_count=None if fixation_ends is None else len(fixation_ends),
    )
    return Signals(
        "gazepoint-fixations" if is_fixation_list else "gazepoint",
        gaze=(gaze,),
        events=_read_user_events(columns, time_s),
        trials=_read_trials(columns, time_s, shift_s, is_part_start, rate_hz),
        zero_at=_parse_start_time(columns),
        warnings=tuple(columns.warnings),
    )


def _make_untimed_fixations(columns: TableColumns) -> Signals:
    """Return the fixation count of `columns`, which have no time. Raise if they are samples.

    In an all-gaze export, a fixation's ID repeats and its duration grows from row to row.
    """
    key = next(filter(columns.has_values, ("fpogid", "fpogs", "fpogd")), None)
    steps = np.diff(columns.get_numbers(key)) if key else np.zeros(1)
    is_same_fixation = (steps >= 0) & (steps < _MAX_STEP_WITHIN_FIXATION)
    is_mostly_same_fixation = 2 * is_same_fixation.sum() > len(is_same_fixation)
    if not _get_validity(columns, "fpogv").all() or is_mostly_same_fixation:
        raise GazewaveError(
            f"{columns.path} has no column that gives the time of its samples. Export it again "
            "with TIME."
        )
    empty = np.empty(0)
    gaze = GazeSignal(
        "Gazepoint",
        rate_hz=0.0,
        time_s=empty,
        x=empty,
        y=empty,
        unit="fraction",
        source_fixation_count=len(columns),
    )
    return Signals(
        "gazepoint-fixations", gaze=(gaze,), warnings=(*columns.warnings, _UNTIMED_WARNING)
    )


def _get_validity(columns: TableColumns, flag_key: str) -> Array:
    """Return whether the flag `flag_key` is set in each row, or all True if it is absent."""
    return (
        columns.get_numbers(flag_key) > 0
        if columns.has_values(flag_key)
        else np.ones(len(columns), bool)
    )


def _read_point_of_gaze(columns: TableColumns, prefix: str) -> tuple[Array, Array]:
    """Return x and y of the point of gaze with `prefix`: best, left, right or fixation.

    An invalid row repeats the last position, which identifies it if the flag is missing.
    """
    x, y = columns.get_numbers(f"{prefix}pogx"), columns.get_numbers(f"{prefix}pogy")
    is_valid = _get_validity(columns, f"{prefix}pogv") & ~np.isnan(x + y)
    if not columns.has_values(f"{prefix}pogv"):
        columns.warnings.append(
            f"There is no {prefix.upper()}POGV, so a position that repeats was read as lost."
        )
        is_valid &= (x != 0) | (y != 0)
        is_valid[1:] &= (x[1:] != x[:-1]) | (y[1:] != y[:-1])
    return np.where(is_valid, x, np.nan), np.where(is_valid, y, np.nan)


def _read_position(
    columns: TableColumns, time_s: Array, order: Array
) -> tuple[Array, Array, RecordedEye]:
    """Return x and y, with the rows in `order`, and which eyes they are from."""
    prefixes = [prefix for prefix in "blrf" if columns.has_values(f"{prefix}pogx", f"{prefix}pogy")]
    if "l" in prefixes and "r" in prefixes:
        # BPOG is also their mean, but jumps when one eye is lost.
        pairs = list(
            zip(_read_point_of_gaze(columns, "l"), _read_point_of_gaze(columns, "r"), strict=True)
        )
        x, y = (average_eyes(time_s, left[order], right[order]) for left, right in pairs)
        return x, y, detect_recorded_eye(*pairs[0])
    if not prefixes:
        columns.warnings.append("The file contains no gaze position. Export it again with BPOG.")
        return np.full(len(order), np.nan), np.full(len(order), np.nan), ""
    if prefixes == ["f"]:
        columns.warnings.append(
            "The only gaze position is FPOG, which is smoothed and omits saccades. Use the "
            "tracker's own fixations, or export it again with BPOG."
        )
    x, y = _read_point_of_gaze(columns, prefixes[0])
    return (
        x[order],
        y[order],
        get_eye_label(has_left=prefixes[0] != "r", has_right=prefixes[0] != "l"),
    )


def _read_pupil(columns: TableColumns, time_s: Array, order: Array) -> tuple[Array | None, str]:
    for size_key, flag_key, unit, scale in _PUPIL_COLUMNS:
        eyes = np.full((2, len(order)), np.nan)
        for eye, side in zip(eyes, "lr", strict=True):
            if columns.has_values(side + size_key):
                values = columns.get_numbers(side + size_key)
                is_valid = (
                    _get_validity(columns, side + flag_key)
                    & _get_validity(columns, f"{side}pv")
                    & (values > 0)
                )
                eye[:] = np.where(is_valid, scale * values, np.nan)[order]
        if not np.isnan(eyes).all():
            return average_eyes(time_s, eyes[0], eyes[1]), unit
    return None, ""


def _find_fixation_ends(
    columns: TableColumns, is_part_start: Array, rate_hz: float
) -> Array | None:
    """Return the last valid row of each fixation, which has its final position and duration."""
    key = next(filter(columns.has_values, ("fpogid", "fpogs")), None)
    is_valid = _get_validity(columns, "fpogv")
    if not columns.has_values("fpogv") and columns.has_values("fpogd"):
        is_valid = columns.get_numbers("fpogd") > 0
    if key:
        is_valid &= ~np.isnan(columns.get_numbers(key))
        fixation_ids = np.nan_to_num(columns.get_numbers(key), nan=-1)
    elif rate_hz < _MAX_FIXATION_RATE_HZ and any(map(columns.has_values, ("fpogx", "fpogd"))):
        fixation_ids = np.arange(len(columns))
    elif columns.has_values("fpogv"):
        fixation_ids = np.cumsum(~is_valid)
    else:
        return None
    rows = np.flatnonzero(is_valid)
    part_numbers = np.cumsum(is_part_start)[rows]
    return rows[
        (np.diff(fixation_ids[rows], append=np.inf) != 0) | (np.diff(part_numbers, append=-1) != 0)
    ]


def _read_fixations(
    columns: TableColumns, fixation_ends: Array, local_s: Array, shift_s: Array
) -> list[EyeEvent]:
    def get_final_values(key: str) -> Array:
        return (
            columns.get_numbers(key)[fixation_ends]
            if columns.has_values(key)
            else np.full(len(fixation_ends), np.nan)
        )

    start_s = get_final_values("fpogs")
    duration_s = get_final_values("fpogd")
    start_s = np.where(np.isnan(start_s), local_s[fixation_ends] - duration_s, start_s)
    duration_s = np.where(np.isnan(duration_s), local_s[fixation_ends] - start_s, duration_s)
    is_timed = duration_s >= 0
    if not is_timed.all():
        columns.warnings.append(_UNTIMED_WARNING)
    rows = np.column_stack(
        (
            start_s + shift_s[fixation_ends],
            duration_s,
            get_final_values("fpogx"),
            get_final_values("fpogy"),
        )
    )
    return [EyeEvent("fixation", *row) for row in rows[is_timed].tolist()]


def _find_row_groups(is_start: Array, time_s: Array, rate_hz: float) -> list[tuple[int, float]]:
    """Return the first row and the duration of each group of rows that `is_start` delimits."""
    first_rows = np.flatnonzero(is_start)
    spans_s = np.maximum.reduceat(time_s, first_rows) - time_s[first_rows]
    if rate_hz:
        spans_s += 1 / rate_hz
    return list(zip(first_rows.tolist(), spans_s.tolist(), strict=True))


def _read_blinks(
    columns: TableColumns, time_s: Array, is_part_start: Array, rate_hz: float
) -> list[EyeEvent]:
    if not columns.has_values("bkid"):
        return []
    blink_ids = np.nan_to_num(columns.get_numbers("bkid"))
    groups = _find_row_groups(is_part_start | (np.diff(blink_ids, prepend=0) != 0), time_s, rate_hz)
    return [
        EyeEvent("blink", float(time_s[row]), span_s) for row, span_s in groups if blink_ids[row]
    ]


def _read_user_events(columns: TableColumns, time_s: Array) -> tuple[Event, ...]:
    """Return an event for each change of USER, which persists until replaced or cleared with 0."""
    if not columns.has_values("user"):
        return ()
    user = columns.get_texts("user")
    # An API log begins with the value that an earlier client set.
    has_media = "mediaid" in columns.names or "medianame" in columns.names
    is_export = has_media or "(" in columns.names.get("time", "")
    may_be_stale = not is_export and time_s[0] > 0
    is_change = np.r_[not may_be_stale, user[1:] != user[:-1]] & (user != "") & (user != "0")
    if may_be_stale and user[0] not in ("", "0"):
        columns.warnings.append(
            f"USER was already {user[0][:_MAX_QUOTED_USER_LENGTH]!r} when the log began, so that "
            "is not an event."
        )
    return tuple(sorted(Event(float(time_s[row]), user[row]) for row in np.flatnonzero(is_change)))


def _read_trials(
    columns: TableColumns, time_s: Array, shift_s: Array, is_part_start: Array, rate_hz: float
) -> tuple[Event, ...]:
    key = next(filter(columns.has_values, ("medianame", "mediaid")), None)
    if key is None:
        return ()
    names = columns.get_texts(key)
    trials = []
    end_s = -np.inf
    for row, span_s in sorted(
        _find_row_groups(is_part_start, time_s, rate_hz), key=lambda group: time_s[group[0]]
    ):
        onset_s = float(time_s[row])
        if not rate_hz:
            # A fixation's row is timestamped at its end, so the stimulus began when TIME was 0.
            onset_s = float(min(time_s[row], max(shift_s[row], end_s)))
        end_s = float(time_s[row]) + span_s
        trials.append(Event(onset_s, names[row], end_s - onset_s))
    return tuple(trials)


def _parse_start_time(columns: TableColumns) -> datetime | None:
    """Return the date in the TIME column's name, or None if it is absent or ambiguous."""
    match = re.search(r"\((.*\d:\d.*)\)", columns.names.get("time", ""))
    if not match:
        return None
    from dateutil.parser import parse

    with suppress(ValueError, OverflowError):
        year_first = bool(re.match(r"\s*\d{4}", match[1]))
        day_first = not year_first
        candidates = {
            parse(match[1], dayfirst=is_day_first, ignoretz=True)
            for is_day_first in (False, day_first)
        }
        if len(candidates) == 1:
            return candidates.pop()
    columns.warnings.append(
        f"The start time {match[1][:_MAX_QUOTED_TIME_LENGTH]!r} was not used, since it is "
        "unclear. Gazepoint writes year/month/day."
    )
    return None
