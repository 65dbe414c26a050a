"""Parse the columns of a long delimited table in bulk, with decimal points or decimal commas."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.geometry import Array
from gazewave.formats.gaze.limits import TRUNCATION_WARNING
from gazewave.formats.gaze.rows import TableHeader, find_end_of_complete_rows, pad_rows

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$"
# Matches a number with the thousands separator {0}.
_GROUPED_NUMBER = r"^[-+]?[1-9]\d{{0,2}}([{0}]\d{{3}})+([^{0}\d]\d*)?$"
_MISSING_VALUE = r"(?i)^([-+]?(nan|inf|infinity)|#?n/?a|null|none|[.,-]|)$"
# Matches where the mark {0} cannot be a thousands separator.
_DECIMAL_MARK = (
    r"^[-+]?0?{0}|\d{{4}}{0}|{0}(\d{{1,2}}|\d{{4,}})$|{0}\d+[eE]|\d[.,]\d{{3}}{0}\d{{1,2}}$"
)
# A larger number is corrupt, and is read as missing.
_MAX_VALUE = 1e20
_DECIMAL_MARK_ROW_COUNT = 20_000
_MAX_QUOTED_LENGTH = 40


class TableColumns:
    """The columns of a table that `indices` selects, by key and without empty rows."""

    def __init__(
        self, path: Path, data: bytes, header: TableHeader, indices: dict[str, int]
    ) -> None:
        self.path = path
        self.names = {key: header.names[index] for key, index in indices.items()}
        end = find_end_of_complete_rows(data, header)
        self.warnings = [TRUNCATION_WARNING] if end < len(data) else []
        try:
            table = _read_csv(memoryview(data)[header.end : end], header, indices)
        except pa.ArrowInvalid:
            padded = pad_rows(path, data, header, end)
            table = _read_csv(memoryview(padded), header._replace(separator="\t"), indices)
        self._cells = {key: table[str(index)] for key, index in indices.items()}
        self._numbers: dict[str, Array] = {}
        is_filled = np.zeros(len(table), bool)
        for cells in self._cells.values():
            is_filled |= _to_numpy(pc.is_valid(cells)) > 0
        self._row_indices = np.flatnonzero(is_filled)

    def __len__(self) -> int:
        return len(self._row_indices)

    def has_values(self, *keys: str) -> bool:
        """Return whether the column of each of `keys` exists and is not empty."""
        return all(
            key in self._cells and self._cells[key].null_count < len(self._cells[key])
            for key in keys
        )

    def drop_rows_without_number(self, key: str) -> None:
        """Drop the rows with no number under `key`, such as a repeated header or a note."""
        values, is_text = self._parse_column(key)
        has_number = ~np.isnan(values[self._row_indices])
        if len(self) and not has_number.any():
            self._raise_not_a_number(key, self._row_indices[0])
        if not has_number.all():
            dropped_rows = self._row_indices[~has_number]
            self._row_indices = self._row_indices[has_number]
            # A repeated header and a row of whitespace are dropped without a warning.
            is_header = self._decode_cells(key, dropped_rows) == self.names[key]
            is_whitespace = ~is_text[dropped_rows]
            for column_key in self._cells:
                is_whitespace &= self._decode_cells(column_key, dropped_rows) == ""
            if dropped_count := int((~is_header & ~is_whitespace).sum()):
                self.warnings.append(
                    f"Skipped {format_count(dropped_count, 'row')} with no {self.names[key]}."
                )
        self._numbers = {key: values[self._row_indices]}

    def remove_rows(self, mask: Array) -> None:
        """Remove the rows at which `mask` is true."""
        self._row_indices = self._row_indices[~mask]
        self._numbers = {key: values[~mask] for key, values in self._numbers.items()}

    def find_numbers(self, key: str) -> Array:
        """Return whether each row has a number under `key`, without raising for other text."""
        return ~np.isnan(self._parse_column(key)[0][self._row_indices])

    def get_numbers(self, key: str) -> Array:
        """Return the column `key` as floats, with NaN if missing. Other text is an error."""
        if key not in self._numbers:
            values, is_text = self._parse_column(key)
            if len(invalid_rows := self._row_indices[is_text[self._row_indices]]):
                self._raise_not_a_number(key, invalid_rows[0])
            self._numbers[key] = values[self._row_indices]
        return self._numbers[key]

    def get_texts(self, key: str) -> Array:
        """Return the column `key` as an array of stripped strings."""
        return self._decode_cells(key, self._row_indices)

    def _decode_cells(self, key: str, rows: Array) -> Array:
        encoded = self._cells[key].cast(pa.binary()).combine_chunks().dictionary_encode("encode")
        texts = [(value or b"").decode().strip() for value in encoded.dictionary.to_pylist()]
        return np.array(texts, object)[_to_numpy(encoded.indices)[rows].astype(int)]

    def _parse_column(self, key: str) -> tuple[Array, Array]:
        """Return the numbers in the column `key`, and a mask of the rows with other text."""
        cells = self._cells[key]
        try:
            values = _to_numpy(cells)
            is_text = np.zeros(len(cells), bool)
        except pa.ArrowInvalid:
            cells = pc.ascii_trim(cells, " \t'")
            cells = _remove_grouping_spaces(cells)
            if pc.any(pc.match_substring_regex(cells, r",|\d\.\d{3}\.\d{3}")).as_py():
                if separator := self._thousands_separator:
                    is_grouped = pc.match_substring_regex(cells, _GROUPED_NUMBER.format(separator))
                    cells = pc.if_else(
                        is_grouped, pc.replace_substring(cells, separator, ""), cells
                    )
                cells = pc.replace_substring(cells, ",", ".")
            is_numeric = pc.match_substring_regex(cells, _NUMBER)
            values = np.full(len(cells), np.nan)
            values[_to_numpy(is_numeric) == 1] = _to_numpy(cells.filter(is_numeric))
            is_text = np.isnan(values) & (
                _to_numpy(pc.match_substring_regex(cells, _MISSING_VALUE)) == 0
            )
        values[np.abs(values) > _MAX_VALUE] = np.nan
        return values, is_text

    @cached_property
    def _thousands_separator(self) -> str:
        """Whichever of `,` and `.` is not the decimal mark, or "" if both are."""
        numeric = r"^ *[-+]?[\d.,]+([eE][-+]?\d+)? *$"
        cells = pa.chunked_array(
            [
                chunk
                for column in self._cells.values()
                for chunk in column[:_DECIMAL_MARK_ROW_COUNT].chunks
            ]
        )
        cells = _remove_grouping_spaces(cells)
        cells = pc.ascii_trim_whitespace(cells.filter(pc.match_substring_regex(cells, numeric)))
        has_decimal_comma, has_decimal_point = (
            pc.any(pc.match_substring_regex(cells, _DECIMAL_MARK.format(mark))).as_py()
            for mark in (r",", r"\.")
        )
        if not has_decimal_comma and not has_decimal_point:
            raise GazewaveError(
                f"{self.path} has numbers like 1,234, whose comma may mark decimals or thousands. "
                "Save it with decimal points and no grouping."
            )
        if has_decimal_comma and has_decimal_point:
            return ""
        return "." if has_decimal_comma else ","

    def _raise_not_a_number(self, key: str, row: int) -> None:
        cell = self._decode_cells(key, np.array([row]))[0]
        raise GazewaveError(
            f"{self.path} has {cell[:_MAX_QUOTED_LENGTH]!r} under {self.names[key]} in row "
            f"{row + 1:,} below its header, where a number is expected."
        )


def _remove_grouping_spaces(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove the non-breaking spaces that group thousands in French."""
    return pc.replace_substring(pc.replace_substring(cells, "\xa0", ""), "\u202f", "")


def _read_csv(rows: memoryview, header: TableHeader, indices: dict[str, int]) -> pa.Table:
    column_names = sorted({str(index) for index in indices.values()})
    return pyarrow.csv.read_csv(
        pa.py_buffer(rows if len(rows) else b"\n"),
        pyarrow.csv.ReadOptions(
            use_threads=False, column_names=[str(index) for index in range(len(header.names))]
        ),
        pyarrow.csv.ParseOptions(delimiter=header.separator),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(column_names, pa.string()),
            include_columns=column_names,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _to_numpy(cells: pa.ChunkedArray | pa.Array) -> Array:
    """Return `cells` as floats, with NaN for null. Arrow's `to_numpy` imports pandas (0.5 s)."""
    floats = cells.cast(pa.float64())
    parts = [np.empty(0)]
    for part in floats.chunks if isinstance(floats, pa.ChunkedArray) else [floats]:
        if len(part):
            span = slice(part.offset, part.offset + len(part))
            validity_bitmap, values = part.buffers()
            parts.append(np.frombuffer(values, float, span.stop)[span])
            if part.null_count:
                is_valid = np.unpackbits(
                    np.frombuffer(validity_bitmap, np.uint8), bitorder="little"
                )[span]
                parts[-1] = np.where(is_valid, parts[-1], np.nan)
    return np.concatenate(parts)
