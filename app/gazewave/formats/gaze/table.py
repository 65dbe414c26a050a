"""Read generic gaze tables with one row per sample."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.gaze_channels import EYELINK_MISSING_VALUE
from gazewave.core.geometry import Array
from gazewave.core.signals import Event, GazeSignal, Signals
from gazewave.core.tables import parse_boolean
from gazewave.formats.gaze.binocular import average_eyes, detect_recorded_eye, get_eye_label
from gazewave.formats.gaze.columns import TableColumns
from gazewave.formats.gaze.event_rows import find_event_columns, remove_event_rows
from gazewave.formats.gaze.rows import TableHeader, find_header, read_table_bytes
from gazewave.formats.gaze.timestamps import estimate_rate_hz, spread_duplicate_timestamps

_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "µs": "[uµμ]s|usecs?|microseconds?",
    "ns": "ns|nanoseconds?",
    "px": "px|pix|pixels?",
    "fraction": "norm|normali[sz]ed|fraction",
    "degrees": "deg|degrees?|dva|°",
    "mm": "mm",
    "cm": "cm",
}
_UNITS_PER_S = {"s": 1.0, "ms": 1e3, "µs": 1e6, "ns": 1e9}
_UNIT_PREFERENCE = (*_UNITS_PER_S, "px", "fraction", "", "mm", "cm", "degrees")
# Words that may surround the eye and the quantity in a column name.
_FILLER = "(?:(?:gaze|eye|screen|position|pos|point|coordinate|coord|por|size|diameter|diam)_?)*"
_EYE = "(?:(left|right|l|r)_?)?"
_MEASURE = re.compile(f"{_FILLER}{_EYE}{_FILLER}(x|y|pupil|valid)_?{_FILLER}{_EYE}{_FILLER}")
_TIME = re.compile("(?:(?:recording|gaze|sample)_?)?(?:time_?stamps?|times?|ts?)|")
# Written for lost gaze by trackers that cannot write NaN.
_LOST_CODES = (0, -1)
_MIN_RATE_HZ = 1.0
_MAX_RATE_HZ = 20_000.0
# Tobii's names for screen pixels. Its MCS is relative to the stimulus, and is not read.
_TOBII_SCREEN_PX = re.compile(r"(?:dacs|adcs)[ _]?px")
# Without a declared unit of time, the unit that gives a rate in this range is used.
_MIN_INFERRED_RATE_HZ = 10
_MAX_INFERRED_RATE_HZ = 5_000
# Without a declared unit of gaze, an upper quartile between these two suggests degrees.
_MAX_QUARTILE_FRACTION = 1.5
_MIN_QUARTILE_PX = 50
_MAX_COLUMN_NAME_LENGTH = 80


class _ColumnMeaning(NamedTuple):
    """What a column contains, as parsed from its name."""

    # `time`, or an eye's initial, if any, and `x`, `y`, `pupil` or `valid`.
    key: str
    unit: str


def read_signals(
    path: Path, column_names: list[str] | None = None, has_centered_origin: bool = False
) -> Signals:
    """Read the table at `path`, using `column_names` if it has no header row.

    With `has_centered_origin`, (0, 0) and (-1, -1) are positions and not codes for lost gaze.
    """
    warnings: list[str] = []
    data = read_table_bytes(path, warnings)
    header = find_header(data, _has_gaze_columns)
    if header is None and column_names:
        header = TableHeader(column_names, "\t", end=0)
    if header is None or not _has_gaze_columns(header.names):
        raise GazewaveError(
            f"{path} has no header row that names the time and the position of gaze. Name the "
            "columns time_s, x_px and y_px, with gaze on the screen from its top left."
        )
    indices, units = _select_columns(path, header.names)
    # A side is the prefix of an eye's keys: "l", "r", or "" for a combined position.
    if {"x", "y"} <= set(indices):
        sides = [""]
    else:
        sides = [side for side in "lr" if {f"{side}x", f"{side}y"} <= set(indices)]
    columns = TableColumns(path, data, header, indices | find_event_columns(header.names))
    del data
    columns.drop_rows_without_number("time")
    event_rows = remove_event_rows(columns, [f"{side}x" for side in sides])
    if not len(columns):
        raise GazewaveError(f"{path} has a header, but no samples.")

    warnings += columns.warnings
    time_unit = _infer_time_unit(columns, units["time"], warnings)
    time_s = columns.get_numbers("time") / _UNITS_PER_S[time_unit]
    rate_hz = estimate_rate_hz(time_s)
    time_s = spread_duplicate_timestamps(path, time_s, rate_hz)
    if rate_hz and not _MIN_RATE_HZ <= rate_hz <= _MAX_RATE_HZ:
        raise GazewaveError(
            f"{path} has a sampling rate of {rate_hz:g} Hz if {columns.names['time']} is in "
            f"{time_unit}, which no eye tracker has. Correct the unit in that column's name."
        )
    lost_codes = () if has_centered_origin else _LOST_CODES
    positions = [_read_position(columns, side, lost_codes, warnings) for side in sides]
    eye = get_eye_label("l" in sides, "r" in sides)
    if eye == "both":
        eye = detect_recorded_eye(positions[0][0], positions[1][0])
    x, y = (_merge_eyes(time_s, list(axis)) for axis in zip(*positions, strict=True))
    unit = _infer_position_unit(
        path, {units[side + axis] for side in sides for axis in "xy"}, x, y, warnings
    )
    pupil, pupil_unit = _read_pupil(columns, units, time_s)
    gaze = GazeSignal(
        "gaze",
        rate_hz,
        time_s,
        x,
        y,
        unit,
        pupil=pupil,
        pupil_unit=pupil_unit,
        eye=eye,
    )
    events = sorted(Event(time / _UNITS_PER_S[time_unit], label) for time, label in event_rows)
    return Signals("gaze-table", gaze=(gaze,), events=tuple(events), warnings=tuple(warnings))


def _parse_column_name(name: str) -> _ColumnMeaning | None:
    words = re.findall(
        r"[^\W_]+|°", _TOBII_SCREEN_PX.sub("px", name[:_MAX_COLUMN_NAME_LENGTH].lower())
    )
    unit = next(
        (
            candidate
            for candidate, pattern in _UNITS.items()
            if words and re.fullmatch(pattern, words[-1])
        ),
        "",
    )
    quantity = "_".join(words[:-1] if unit else words).removesuffix("_in")
    if _TIME.fullmatch(quantity) and (unit in _UNITS_PER_S or (quantity and not unit)):
        return _ColumnMeaning("time", unit)
    if measure := _MEASURE.fullmatch(quantity):
        eye_before, measured_quantity, eye_after = measure.groups("")
        return _ColumnMeaning((eye_before or eye_after)[:1] + measured_quantity, unit)
    return None


def _has_gaze_columns(names: list[str]) -> bool:
    keys = {meaning.key for meaning in map(_parse_column_name, names) if meaning}
    return any({"time", f"{side}x", f"{side}y"} <= keys for side in ("", "l", "r"))


def _select_columns(path: Path, names: list[str]) -> tuple[dict[str, int], dict[str, str]]:
    """Return the index and unit for each key. Of duplicates, the preferred unit is used."""
    candidates_by_key: dict[str, list[tuple[int, str]]] = {}
    for index, meaning in enumerate(map(_parse_column_name, names)):
        if meaning:
            candidates_by_key.setdefault(meaning.key, []).append((index, meaning.unit))
    indices = {}
    units = {}
    for key, candidates in candidates_by_key.items():
        units[key] = min((unit for _, unit in candidates), key=_UNIT_PREFERENCE.index)
        indices[key], *duplicates = (index for index, unit in candidates if unit == units[key])
        if duplicates:
            raise GazewaveError(
                f"{path} has both {names[indices[key]]} and {names[duplicates[0]]}, and only one "
                "can be read. Rename the other."
            )
    return indices, units


def _infer_time_unit(columns: TableColumns, declared_unit: str, warnings: list[str]) -> str:
    """Return `declared_unit`, or else the only unit that gives a plausible sampling rate."""
    if declared_unit:
        return declared_unit
    name = columns.names["time"]
    samples_per_unit = estimate_rate_hz(columns.get_numbers("time"))
    for unit, units_per_s in _UNITS_PER_S.items():
        if _MIN_INFERRED_RATE_HZ <= samples_per_unit * units_per_s <= _MAX_INFERRED_RATE_HZ:
            warnings.append(
                f"{name} declares no unit. It was read as {unit}, inferred from its intervals."
            )
            return unit
    raise GazewaveError(f"{columns.path} gives {name} no unit. Name it time_s or time_ms.")


def _read_position(
    columns: TableColumns, side: str, lost_codes: tuple[int, ...], warnings: list[str]
) -> tuple[Array, Array]:
    x, y = columns.get_numbers(f"{side}x"), columns.get_numbers(f"{side}y")
    is_lost = (
        np.isnan(x) | np.isnan(y) | (x == EYELINK_MISSING_VALUE) | (y == EYELINK_MISSING_VALUE)
    )
    for key in filter(columns.has_values, {"valid", f"{side}valid"}):
        flags = columns.get_texts(key)
        is_lost |= np.isin(flags, [cell for cell in set(flags) if parse_boolean(cell) is False])
    for code in lost_codes:
        has_code = ~is_lost & (x == code) & (y == code)
        if coded_count := int(has_code.sum()):
            warnings.append(
                f"Read as lost: {format_count(coded_count, 'sample')} at exactly {code}, {code}."
            )
            is_lost |= has_code
    return np.where(is_lost, np.nan, x), np.where(is_lost, np.nan, y)


def _read_pupil(
    columns: TableColumns, units: dict[str, str], time_s: Array
) -> tuple[Array | None, str]:
    """Return the pupil size and its unit, from a combined column or else from each eye's."""
    keys = ["pupil"] if columns.has_values("pupil") else ["lpupil", "rpupil"]
    keys = list(filter(columns.has_values, keys))
    if not keys:
        return None, ""
    sizes = [np.where(values > 0, values, np.nan) for values in map(columns.get_numbers, keys)]
    return _merge_eyes(time_s, sizes), units[keys[0]]


def _merge_eyes(time_s: Array, eyes: list[Array]) -> Array:
    return average_eyes(time_s, eyes[0], eyes[1]) if len(eyes) == 2 else eyes[0]


def _infer_position_unit(
    path: Path, declared_units: set[str], x: Array, y: Array, warnings: list[str]
) -> Literal["px", "fraction"]:
    units = declared_units - {""}
    is_valid = ~np.isnan(x)
    if not units and is_valid.any():
        low, high = np.percentile(np.r_[x[is_valid], y[is_valid]], (25, 75))
        # Negative values suggest a centred origin.
        if low >= 0 and not _MAX_QUARTILE_FRACTION < high < _MIN_QUARTILE_PX:
            units = {"px" if high > _MAX_QUARTILE_FRACTION else "fraction"}
            unit_name = "pixels" if high > _MAX_QUARTILE_FRACTION else "fractions of the screen"
            warnings.append(
                f"Gaze declares no unit. It was read as {unit_name}, inferred from its range."
            )
    if units not in ({"px"}, {"fraction"}):
        raise GazewaveError(
            f"{path} gives gaze in {' and '.join(sorted(units)) or 'an unknown unit'}. It is "
            "needed from the screen's top left, as x_px and y_px or as fractions, x_norm and "
            "y_norm."
        )
    return "px" if units == {"px"} else "fraction"
