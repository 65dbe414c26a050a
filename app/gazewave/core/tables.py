"""Read and edit tables that users saved: any common separator, title lines and empty rows."""

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically
from gazewave.core.text import decode_text

MISSING_CELL = "n/a"
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
# A spreadsheet saves TRUE and FALSE in the language of its user interface.
_TRUE_WORDS = (
    "true t yes y 1 wahr vrai verdadero vero verdadeiro waar sant sand sann tosi prawda pravda "
    "igaz doğru истина"
)
_FALSE_WORDS = (
    "false f no n 0 falsch faux falso onwaar falskt falsk usann epätosi fałsz nepravda hamis "
    "yanliş ложь"
)
_BOOLEANS = dict.fromkeys(_TRUE_WORDS.split(), True) | dict.fromkeys(_FALSE_WORDS.split(), False)


def parse_boolean(cell: str) -> bool | None:
    """Return the truth value that `cell` spells, such as `TRUE`, `0.0` or `WAHR`, else None."""
    return _BOOLEANS.get(re.sub(r"[.,]0+$", "", cell.strip().lower()))


def normalize_column_name(name: str) -> str:
    """Return `name` in lower snake case: `Participant ID` becomes `participant_id`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def read_table(
    path: Path, required_column: str, allow_literal_quotes: bool = False
) -> list[dict[str, str]]:
    """Return the rows of `path` below the header, which is the first row with `required_column`.

    Each row maps every normalized column name to its stripped cell. With `allow_literal_quotes`, a
    quotation mark that does not enclose a complete cell is text.
    """
    return list(
        EditableTable.read(path, required_column, allow_literal_quotes).to_records().values()
    )


@dataclass
class EditableTable:
    """A table that can be edited and saved with its title, separator and other cells preserved."""

    path: Path
    title: str
    separator: str
    header: list[str]
    rows: list[list[str]]
    # Excel decodes UTF-8 as Windows-1252 unless the file starts with a byte order mark.
    needs_byte_order_mark: bool = False

    @classmethod
    def read(
        cls, path: Path, required_column: str, allow_literal_quotes: bool = False
    ) -> EditableTable:
        """Read `path`. `required_column` and `allow_literal_quotes` are as for `read_table`."""
        content = path.read_bytes()
        text = decode_text(content, path)
        lines = io.StringIO(text, newline=None).readlines()
        start, separator = _find_header(path, lines, required_column)
        if allow_literal_quotes:
            lines[start:] = _escape_literal_quotes(lines[start:], separator)
        reader = csv.reader(lines[start:], delimiter=separator, strict=True)
        try:
            header = next(reader)
            rows = []
            for row in reader:
                if any(cell.strip() for cell in row[len(header) :]):
                    raise csv.Error("it has more cells than the header has columns")
                rows.append((row + [""] * len(header))[: len(header)])
        except csv.Error as error:
            raise GazewaveError(
                f"{path} cannot be read as a table at line {start + reader.line_num}: {error}. "
                "Check its separators and quotation marks."
            ) from None
        table = cls(path, "".join(lines[:start]), separator, header, rows)
        table.needs_byte_order_mark = text.encode() != content
        seen_columns: set[str] = set()
        for column in filter(None, table.columns):
            if column in seen_columns:
                raise GazewaveError(f"{path} has two columns named {column}. Rename one.")
            seen_columns.add(column)
        return table

    @property
    def columns(self) -> list[str]:
        """The normalized column names."""
        return [normalize_column_name(name) for name in self.header]

    def to_records(self) -> dict[int, dict[str, str]]:
        """Return the rows that contain data, by their index in `rows`."""
        columns = self.columns
        return {
            index: {key: cell.strip() for key, cell in zip(columns, row, strict=True) if key}
            for index, row in enumerate(self.rows)
            if any(cell.strip() for cell in row) and row != self.header
        }

    def make_blank_row(self) -> list[str]:
        """Return a row with `n/a` in every named column."""
        return [MISSING_CELL if column else "" for column in self.columns]

    def set_cells(self, index: int, cells: Mapping[str, str]) -> None:
        """Set `cells` in the row `index`. A value of `n/a` does not add a new column."""
        for column, cell in cells.items():
            if column not in self.columns:
                if cell == MISSING_CELL:
                    continue
                for row in self.rows:
                    row.append(MISSING_CELL if any(map(str.strip, row)) else "")
                self.header.append(column)
            self.rows[index][self.columns.index(column)] = cell

    def save(self) -> None:
        """Write the table atomically to `path` as UTF-8."""
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.separator, lineterminator="\n")
        writer.writerows([self.header, *self.rows])
        encoding = "utf-8-sig" if self.needs_byte_order_mark else "utf-8"
        write_atomically(self.path, (self.title + text.getvalue()).encode(encoding))


def _escape_literal_quotes(lines: list[str], separator: str) -> list[str]:
    """Return `lines` with CSV quoting for each cell that only starts with a quotation mark.

    If the lines differ in cell count, a quoted cell may span separators, and they are unchanged.
    """
    if len({line.count(separator) for line in lines if line.strip()}) > 1:
        return lines

    def escape_cell(cell: str) -> str:
        if not cell.startswith('"') or _QUOTED_CELL.fullmatch(cell):
            return cell
        return '"' + cell.replace('"', '""') + '"'

    return [
        separator.join(map(escape_cell, line.removesuffix("\n").split(separator))) + "\n"
        for line in lines
    ]


def _find_header(path: Path, lines: list[str], required_column: str) -> tuple[int, str]:
    required_key = normalize_column_name(required_column)
    single_column_header = None
    for index, line in enumerate(lines):
        if required_key not in normalize_column_name(line):
            continue
        for separator in sorted("\t;,", key=line.count, reverse=True):
            keys = [
                normalize_column_name(cell.strip().strip('"')) for cell in line.split(separator)
            ]
            if required_key in keys and sum(map(bool, keys)) > 1:
                return index, separator
            if required_key in keys:
                # A line with only this word may be the table's title.
                single_column_header = single_column_header or (index, separator)
    if single_column_header is None:
        raise GazewaveError(
            f"{path} has no header row with {required_column}. "
            "Separate the columns with tabs, commas or semicolons."
        )
    return single_column_header
