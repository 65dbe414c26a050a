"""Locate the header and the rows of a long delimited table, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gazewave.core.errors import GazewaveError
from gazewave.formats.gaze.limits import MAX_TEXT_BYTES, TRUNCATION_WARNING, check_file_size
from gazewave.formats.gaze.text_blocks import TextBlocks

_HEAD_BYTES = 65_536
_MAX_COLUMN_COUNT = 2_000
# The bytes that follow the first one of a UTF-8 character.
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_TOTALS_ROW = re.compile(rb'(?i)[\r\n]"?(total|sum|mean|average)"?[\t;,][^\r\n]*\s*\Z')
_TO_TAB_SEPARATED = str.maketrans('\0\t\r\n"', "\t   '")
# How many previous rows give the expected precision, and the expected width, of the last row.
_PRECISION_ROW_COUNT = 50
_WIDTH_ROW_COUNT = 5
_TEXT_DIGIT_COUNT = 99


class TableHeader(NamedTuple):
    """The header row of a table."""

    names: list[str]
    separator: str
    # The byte offset of the first data row.
    end: int


def read_table_bytes(path: Path, warnings: list[str], max_bytes: int | None = None) -> bytes:
    """Return the content of `path` as UTF-8, without a row of totals or a crash's trailing zeros.

    The size limit is `max_bytes`, or `MAX_TEXT_BYTES`. A truncated gzip stream or last character
    is reported in `warnings`.
    """
    blocks = TextBlocks(path, max_bytes or MAX_TEXT_BYTES)
    content = io.BytesIO()
    try:
        content.writelines(blocks)
    except MemoryError:
        raise GazewaveError(f"{path} does not fit in memory. Export it in parts.") from None
    if blocks.is_truncated:
        warnings.append(TRUNCATION_WARNING)
    data = content.getvalue().rstrip(b"\0")
    totals = _TOTALS_ROW.search(data, max(0, len(data) - _HEAD_BYTES))
    return data[: totals.start() + 1] if totals else data


def find_header(data: bytes, is_header: Callable[[list[str]], bool]) -> TableHeader | None:
    """Return the first row of `data` whose cells satisfy `is_header`, skipping any title rows."""
    end = 0
    lines = data[:_HEAD_BYTES].splitlines(keepends=True)
    if len(data) > _HEAD_BYTES:
        # The slice can end inside a character.
        lines.pop()
    for line in lines:
        end += len(line)
        text = line.decode().lstrip("# ").rstrip("\r\n")
        separators = sorted("\t;,|", key=text.count, reverse=True)
        # Beside another separator, spaces belong to the column names.
        if not any(separator in text.strip() for separator in separators):
            separators.append(" ")
        for separator in separators:
            names = [name.strip() for name in split_cells(text, separator)]
            if 1 < len(names) <= _MAX_COLUMN_COUNT and is_header(names):
                return TableHeader(names, separator, end)
    return None


def split_cells(line: str, separator: str) -> list[str]:
    """Return the cells of `line`, delimited by `separator`, or none if it is not valid CSV."""
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return []


@contextmanager
def open_row_reader(
    path: Path, data: bytes, header: TableHeader, end: int
) -> Iterator[Iterator[list[str]]]:
    """Yield a CSV reader over `data` from `header` to the offset `end`, for rows of varying length.

    A `csv.Error` inside the context becomes a `GazewaveError` that names `path` and the line.
    """
    text = io.TextIOWrapper(io.BytesIO(data[header.end : end]), "utf-8")
    rows = csv.reader(text, delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        yield rows
    except csv.Error as error:
        line = len(data[: header.end].splitlines()) + rows.line_num
        raise GazewaveError(
            f"{path} cannot be read as a table at line {line:,}: {error}. "
            "Check its separators and quotation marks."
        ) from None


def find_end_of_complete_rows(data: bytes, header: TableHeader) -> int:
    """Return the offset in `data` at which the rows after `header` end, excluding a truncated one.

    Some programs do not terminate their last line, so it is compared with the previous rows.
    """
    tail = data[max(header.end, len(data) - _HEAD_BYTES) :]
    if tail.endswith((b"\n", b"\r")) or not tail.strip():
        return len(data)
    # The slice can start inside a character.
    lines = tail.lstrip(_CONTINUATION_BYTES).splitlines()[-_PRECISION_ROW_COUNT - 1 :]
    *previous_rows, last_row = (split_cells(line.decode(), header.separator) for line in lines)
    previous_rows = [row for row in previous_rows if any(row)]
    width = min(map(len, previous_rows[-_WIDTH_ROW_COUNT:]), default=len(header.names))
    min_precision = min(
        (_count_digits(row[-1]) for row in previous_rows if row[-1]), default=(0, 0)
    )
    last_row_start = len(data) - len(lines[-1])
    has_open_quote = lines[-1].count(b'"') % 2
    if not last_row or len(last_row) < width or has_open_quote:
        return last_row_start
    # A short last cell is truncated, unless empty cells explain it in this row or the previous one.
    is_lost_sample = not any(last_row[-2:]) and len(last_row) > 2
    follows_empty_cell = bool(previous_rows) and not previous_rows[-1][-1]
    if _count_digits(last_row[-1]) < min_precision and not (is_lost_sample or follows_empty_cell):
        return last_row_start
    return len(data)


def _count_digits(cell: str) -> tuple[int, int]:
    """Return a sort key for `cell`: its number of decimals or, for an integer, of digits.

    Text sorts after every integer, because it may have any length.
    """
    if not (number := re.fullmatch(r"[-+]?(\d*)(?:[.,](\d*))?", cell.strip())):
        return (0, _TEXT_DIGIT_COUNT)
    return (len(number[2]), 0) if number[2] else (0, len(number[1]))


def pad_rows(path: Path, data: bytes, header: TableHeader, end: int) -> bytes:
    """Return the rows of `data` up to `end`, tab-separated and padded to the width of `header`.

    `path` names the file in errors.
    """
    width = len(header.names)
    named_width = max(index for index, name in enumerate(header.names) if name) + 1
    output = io.BytesIO()
    with open_row_reader(path, data, header, end) as rows:
        for row in rows:
            if len(row) > width and any(map(str.strip, row[named_width:])):
                raise csv.Error("it has more cells than the header has columns")
            # NUL separates the cells until the tabs inside them have been replaced.
            line = "\0".join(row[:width]).translate(_TO_TAB_SEPARATED)
            line += "\t" * (width - max(1, len(row)))
            if line.count("\t") != width - 1 or len(line) > _HEAD_BYTES:
                raise csv.Error("it is damaged")
            output.write(line.encode() + b"\n")
            check_file_size(path, output.tell(), MAX_TEXT_BYTES)
    return output.getvalue()
