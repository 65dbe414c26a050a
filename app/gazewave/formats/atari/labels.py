"""Read and write an Atari-HEAD trial's label file (.txt): action and gaze for each frame."""

import csv
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gazewave.core.atari import ACTIONS, UNKNOWN_VALUE, AtariSteps
from gazewave.core.errors import GazewaveError
from gazewave.core.tables import normalize_column_name
from gazewave.formats.gaze.rows import (
    TableHeader,
    find_header,
    open_row_reader,
    read_table_bytes,
    split_cells,
)
from gazewave.formats.numbers import parse_decimal

COLUMNS = (
    "frame_id",
    "episode_id",
    "score",
    "duration(ms)",
    "unclipped_reward",
    "action",
    "gaze_positions",
)
# The columns that have one number for each frame.
_STEP_COLUMNS = COLUMNS[1:-1]
# Seven hours at 20 Hz, whose rows take 0.4 GB.
MAX_FRAME_COUNT = 500_000
_MAX_FILE_BYTES = 10**9
_REQUIRED_COLUMNS = ("frame_id", "duration(ms)", "action", "gaze_positions")
_NULLS = ("", "null", "na", "n/a", "none")
_FRAME_ID = re.compile(r"\s*(?:(\S{1,100})_)?([0-9]{1,9})\s*")
_ACTION = re.compile(r"(?i)\s*(null|-?\d[\d.,e+]*)\s*")
_GROUPED_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?:[.,'\s]\d{3})+(?:[.,]\d*)?")
# The file's other numbers show whether the point in 1.234 is a decimal or a thousands separator.
_DECIMAL_POINT = re.compile(rb"\d\.(?:\d\d?|\d{4,})(?!\d)")
_DECIMAL_COMMA = re.compile(rb'[\t;|"]-?\d+,(?:\d\d?|\d{4,})[\t;|"\r\n]')
_MAX_VALUE = 1e12
# Episodes are stored as int32.
_EPISODE_LIMIT = 2**31


@dataclass(frozen=True)
class TrialLabels:
    """The parsed label file of one trial."""

    path: Path
    steps: AtariSteps
    # The parts of the first frame ID, such as `RZ_5037271` and 1 in `RZ_5037271_1`.
    prefix: str
    first_frame: int
    is_truncated: bool
    # Rows that are not frames, such as notes.
    skipped_row_count: int
    # Why the frames are not one consecutive sequence of one trial. Empty if they are.
    sequence_error: str

    @property
    def frame_numbers(self) -> range:
        """The frame number of each step."""
        return range(self.first_frame, self.first_frame + len(self.steps))


def read_labels(path: Path) -> TrialLabels:
    """Read the label file at `path` for training, which requires a complete, consecutive trial."""
    labels = parse_labels(path)
    if labels.is_truncated:
        raise GazewaveError(
            f"{path} is truncated in the row after frame {labels.frame_numbers[-1]:,}. Copy it "
            "again, or delete that last row."
        )
    if labels.sequence_error:
        raise GazewaveError(f"{path}: {labels.sequence_error}")
    return labels


def parse_labels(path: Path) -> TrialLabels:
    """Parse the label file at `path`. Truncation and frame gaps are reported in the result."""
    truncation_warnings: list[str] = []
    data = read_table_bytes(path, truncation_warnings, _MAX_FILE_BYTES)
    header = find_header(data, lambda names: set(_REQUIRED_COLUMNS) <= set(_parse_header(names)))
    if header is None:
        raise GazewaveError(f"{path} has no header row with {', '.join(_REQUIRED_COLUMNS)}.")
    keys = _parse_header(header.names)
    id_index, duration_index, action_index, gaze_index = map(keys.index, _REQUIRED_COLUMNS)
    if any(key in COLUMNS for key in keys[gaze_index + 1 :]):
        raise GazewaveError(f"{path}: gaze_positions must be its last column.")
    column_indices = [keys.index(name) if name in keys else None for name in _STEP_COLUMNS]
    end = _find_end_of_rows(data, header, duration_index, gaze_index)
    thousands_separator = _detect_thousands_separator(data, header)

    frame_ids: list[str] = []
    values = array("d")
    gaze = array("d")
    # The index of each frame's first gaze sample, followed by the total count.
    gaze_starts = [0]
    skipped_row_count = 0
    with open_row_reader(path, data, header, end) as rows:
        for row in rows:
            # A title or a note has neither an action nor a frame ID.
            if len(row) < gaze_index or not (
                _ACTION.fullmatch(row[action_index]) or "_" in _parse_prefix(row[id_index])
            ):
                if any(map(str.strip, row)) and row != header.names:
                    skipped_row_count += 1
                continue
            if len(frame_ids) == MAX_FRAME_COUNT:
                raise GazewaveError(
                    f"{path} has over {MAX_FRAME_COUNT:,} frames. Split it in parts."
                )
            frame_ids.append(row[id_index])
            values.extend(
                _parse_step_values(
                    [row[index] if index is not None else "" for index in column_indices],
                    thousands_separator,
                )
            )
            gaze.extend(_parse_gaze_positions(row[gaze_index:]))
            gaze_starts.append(len(gaze) // 2)
    if not frame_ids:
        raise GazewaveError(f"{path} has a header, but no frames.")

    prefix, frame_numbers, sequence_error = _parse_frame_ids(frame_ids)
    steps = _make_steps(
        np.reshape(values, (-1, len(_STEP_COLUMNS))),
        np.reshape(gaze, (-1, 2)),
        np.array(gaze_starts),
        frame_numbers,
    )
    is_truncated = end < len(data) or bool(truncation_warnings)
    return TrialLabels(
        path,
        steps,
        prefix,
        int(frame_numbers.min()),
        is_truncated,
        skipped_row_count,
        sequence_error,
    )


def format_label_lines(steps: AtariSteps, prefix: str, first_frame: int) -> Iterator[str]:
    """Yield the lines of a label file for `steps`, with IDs from `prefix` and `first_frame`.

    Each number has enough digits to be read back exactly.
    """
    yield ",".join(COLUMNS) + "\n"
    episode, action = (
        np.where(column == UNKNOWN_VALUE, np.nan, column)
        for column in (steps.episode, steps.action)
    )
    columns = np.column_stack((episode, steps.score, steps.duration_ms, steps.reward, action))
    for frame, row in enumerate(columns.tolist()):
        gaze = ",".join(steps.get_frame_gaze(frame).ravel().astype(str).tolist()) or "null"
        yield f"{prefix}_{first_frame + frame},{','.join(map(_format_value, row))},{gaze}\n"


def _format_value(number: float) -> str:
    return "null" if math.isnan(number) else repr(number).removesuffix(".0")


def _parse_header(names: Sequence[str]) -> list[str]:
    """Return the column keys of `names`. An unknown first column is taken as `frame_id`.

    Atari-HEAD's trial 55 spells it `qframe_id`. Its cells are validated, unlike other columns'.
    """
    keys = [_parse_column_key(name) for name in names]
    if "frame_id" not in keys and keys[0] not in COLUMNS:
        keys[0] = "frame_id"
    return keys


def _find_end_of_rows(
    data: bytes, header: TableHeader, duration_index: int, gaze_index: int
) -> int:
    """Return the offset in `data` at which the rows end, excluding a truncated last row."""
    last_line_start = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    cells = split_cells(data[max(last_line_start, header.end) :].decode(), header.separator)
    if not any(cells):
        return len(data)
    if len(cells) > gaze_index and _is_last_row_complete(cells[duration_index], cells[gaze_index:]):
        return len(data)
    return last_line_start


def _detect_thousands_separator(data: bytes, header: TableHeader) -> str:
    """Return a regular expression for the characters that may group thousands in `data`."""
    has_decimal_commas = not _DECIMAL_POINT.search(data, header.end) and (
        header.separator == ";" or _DECIMAL_COMMA.search(data, header.end)
    )
    return r"[.'\s]" if has_decimal_commas else r"[,'\s]"


def _parse_column_key(name: str) -> str:
    return re.sub(r"duration_?\(?ms\)?", "duration(ms)", normalize_column_name(name))


def _parse_prefix(frame_id: str) -> str:
    match = _FRAME_ID.fullmatch(frame_id)
    return (match[1] or "") if match else ""


def _parse_step_values(cells: Sequence[str], thousands_separator: str) -> list[float]:
    """Return the episode, score, duration, reward and action in `cells`, with NaN for null."""
    numbers = [_parse_cell(cell, thousands_separator) for cell in cells]
    episode, _, duration_ms, _, action = numbers
    if not math.isnan(action) and action not in range(len(ACTIONS)):
        raise csv.Error(f"its action is {action:g}, and actions are 0 to {len(ACTIONS) - 1}")
    if any(abs(number) > _MAX_VALUE for number in numbers) or episode >= _EPISODE_LIMIT:
        raise csv.Error("it has a number that is far too large")
    if episode < 0 or episode % 1 > 0 or duration_ms < 0:
        raise csv.Error("its episode or its duration is not a count")
    return numbers


def _parse_cell(cell: str, thousands_separator: str) -> float:
    # Nearly every cell is one of the first two cases, which avoid the regular expression.
    if cell == "null":
        return math.nan
    if cell.isdecimal():
        return float(cell)
    if _GROUPED_NUMBER.fullmatch(cell.strip()):
        cell = re.sub(thousands_separator, "", cell)
    return _parse_number(cell)


def _parse_number(cell: str) -> float:
    try:
        return math.nan if cell.strip().lower() in _NULLS else parse_decimal(cell)
    except ValueError:
        raise csv.Error("it has a word where a number or null is expected") from None


def _parse_gaze_positions(cells: list[str]) -> list[float]:
    try:
        numbers = list(map(float, cells))
    except ValueError:
        while cells and not cells[-1].strip():
            cells.pop()
        numbers = list(map(_parse_number, cells))
    if len(numbers) % 2 and not math.isnan(numbers.pop()):
        raise csv.Error("it is not a frame with pairs of x and y")
    return numbers


def _parse_frame_ids(frame_ids: Sequence[str]) -> tuple[str, NDArray[np.int64], str]:
    """Return the prefix and numbers of `frame_ids`, and an error message if they have a gap."""
    matches = [_FRAME_ID.fullmatch(frame_id) for frame_id in frame_ids]
    if None in matches:
        invalid_id = frame_ids[matches.index(None)]
        return (
            "",
            np.arange(len(frame_ids)) + 1,
            f"The frame ID {invalid_id!r:.60} does not end in a number.",
        )
    prefix, *other_prefixes = dict.fromkeys(match[1] or "" for match in matches if match)
    numbers = np.array([int(match[2]) for match in matches if match])
    sorted_numbers = np.sort(numbers)
    error = ""
    if other_prefixes:
        error = (
            f"It mixes frames of {prefix} and {other_prefixes[0]}. Keep each trial in a file of "
            "its own."
        )
    elif len(gap_indices := np.flatnonzero(np.diff(sorted_numbers) != 1)):
        before, after = sorted_numbers[gap_indices[0] : gap_indices[0] + 2]
        if before == after:
            error = f"It has two rows for frame {before:,}."
        else:
            error = f"It has no row for frame {before + 1:,}, or that row's action is empty."
    return prefix, numbers, error


def _make_steps(
    values: NDArray[np.float64],
    gaze_px: NDArray[np.float64],
    gaze_starts: NDArray[np.int64],
    frame_numbers: NDArray[np.int64],
) -> AtariSteps:
    """Return the steps sorted by `frame_numbers`, without gaze samples that have no position."""
    order = np.argsort(frame_numbers, kind="stable")
    frame_indices = np.repeat(np.argsort(order), np.diff(gaze_starts))
    is_valid = (np.abs(gaze_px) < _MAX_VALUE).all(axis=1)
    frame_indices = frame_indices[is_valid]
    valid_px = gaze_px[is_valid].astype(np.float32)
    episode, score, duration_ms, reward, action = values[order].T.copy()
    return AtariSteps(
        episode=np.nan_to_num(episode, nan=UNKNOWN_VALUE).astype(np.int32),
        action=np.nan_to_num(action, nan=UNKNOWN_VALUE).astype(np.int8),
        score=score,
        reward=reward,
        duration_ms=duration_ms,
        gaze_px=valid_px[np.argsort(frame_indices, kind="stable")],
        gaze_starts=np.append(0, np.cumsum(np.bincount(frame_indices, minlength=len(order)))),
    )


def _is_last_row_complete(duration_ms: str, gaze: list[str]) -> bool:
    """Return whether an unterminated last row has all `gaze` cells that `duration_ms` implies."""
    gaze = list(filter(None, gaze))
    if len(gaze) % 2 or not gaze:
        return gaze == ["null"]
    x_decimals, y_decimals = (cell.replace(",", ".").partition(".")[2] for cell in gaze[-2:])
    if not duration_ms.isdecimal():
        return len(y_decimals) >= len(x_decimals)
    # At 1,000 Hz, there is one pair of cells for each millisecond.
    return len(gaze) / 2 >= float(duration_ms) - 1 and bool(y_decimals or not x_decimals)
