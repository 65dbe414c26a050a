"""Read EyeLink ASC files: one line per sample, interleaved with event and message lines.

MNE's `read_raw_eyelink` is not used: it rejects gzipped files, and those that were converted with
only samples or only events. This reader also streams the text, and parses sample lines in bulk.
"""

import re
from pathlib import Path

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.signals import Signals
from gazewave.formats.gaze.eyelink.messages import MAX_VALUE, EyeLinkLog
from gazewave.formats.gaze.eyelink.signals import make_eyelink_signals
from gazewave.formats.gaze.limits import MAX_TEXT_BYTES
from gazewave.formats.gaze.rows import split_cells
from gazewave.formats.gaze.text_blocks import TextBlocks

_MAX_LINE_LENGTH = 1_000_000
# edf2asc writes the file's path there in the computer's code page, whatever the messages use.
_PREAMBLE_LINE = re.compile(rb"(?m)^\*\*[^\r\n]*")
_OTHER_LINE = re.compile(r"\n([^0-9\n][^\n]*)")
# Outside a block, a calibration's table can also begin a line with a digit.
_SAMPLE = re.compile(r"\s*\d+(?:[.,]\d+)?(?:\t|(?: +[-.\d]+){3,} +[.ICR]{3})")
_SEPARATOR = re.compile(r'(?mi)^"?(?:MSG|START|\d{3,}(?:\.\d)?)"?([\t;,])')
_MISSING_VALUE = re.compile(r"(?<=\s)\.(?=\s)")
_FLAGS = re.compile(r"[.A-Z]{3}|[.A-Z]{5}")
# A sample line has the time, and then x, y and pupil size for each eye.
_COLUMNS_PER_EYE = 3
_BINOCULAR_COLUMN_COUNT = 1 + 2 * _COLUMNS_PER_EYE
_BINOCULAR_FLAG_COUNT = 5


def read_signals(path: Path) -> Signals:
    """Read the gaze, eye events and messages of the ASC file at `path`."""
    log = EyeLinkLog()
    samples = _SampleParser(path, log)
    blocks = TextBlocks(path, MAX_TEXT_BYTES, _PREAMBLE_LINE)
    is_truncated = False
    partial_line = ""
    separator = ""
    for block in blocks:
        text = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n").decode()
        lines, _, partial_line = (partial_line[-_MAX_LINE_LENGTH:] + text).rpartition("\n")
        if not separator:
            match = _SEPARATOR.search(text)
            separator = match[1] if match else "\t"
        _parse_lines(_restore_tabs(lines, separator), log, samples)
    if partial_line := _restore_tabs(partial_line, separator or "\t").strip("\0 \t"):
        is_truncated = not _is_line_complete(partial_line, log, samples.last_line)
        if not is_truncated:
            _parse_lines(partial_line, log, samples)
    return make_eyelink_signals(
        path, "eyelink-asc", log, *samples.concatenate(), is_truncated or blocks.is_truncated
    )


def _parse_lines(lines: str, log: EyeLinkLog, samples: _SampleParser) -> None:
    # Groups of sample lines alternate with single other lines.
    parts = _OTHER_LINE.split("\n" + lines)
    for sample_lines, line in zip(parts[::2], [*parts[1::2], ""], strict=True):
        if sample_lines and (not log.blocks[-1].has_ended or _SAMPLE.match(sample_lines)):
            samples.add_lines(sample_lines)
        if not log.blocks[-1].has_ended and _SAMPLE.match(line):
            samples.add_lines(line)
        else:
            log.add_line(line)
    samples.parse_pending()


def _restore_tabs(lines: str, separator: str) -> str:
    """Return `lines` with tabs in place of the `separator` and quotes that a spreadsheet wrote."""
    if '"' not in lines:
        return lines.replace(separator, "\t")
    return "\n".join("\t".join(split_cells(line, separator)) for line in lines.split("\n"))


def _is_line_complete(line: str, log: EyeLinkLog, last_sample: str) -> bool:
    """Return whether `line`, the last one of a file and unterminated, is complete."""
    words = line.split() or [""]
    previous_words = last_sample.split()
    if line[0].isdigit():
        return len(words) == len(previous_words) and len(words[-1]) == len(previous_words[-1])
    if words[0] == "END":
        return bool(re.search(r"(EVENTS|RES\s+\S+\s+\d+\.\d\d)$", line))
    if words[0] == "INPUT":
        return len(words) == 3 and words[2] in ("0", log.input_value)
    return words[0] == "MSG" and len(words) > 2 and log.blocks[-1].has_ended


class _SampleParser:
    """A buffer of sample lines that parses many at once."""

    def __init__(self, path: Path, log: EyeLinkLog) -> None:
        self._path = path
        self._log = log
        self._pending: list[str] = []
        self._eyes: tuple[str, ...] = ()
        # The eyes and the rows of each batch of lines.
        self._parsed: list[tuple[tuple[str, ...], Array]] = []
        self.last_line = ""

    def add_lines(self, lines: str) -> None:
        """Buffer the consecutive sample `lines`."""
        if not (lines := lines.strip()):
            return
        eyes = tuple(self._log.blocks[-1].eyes) or self._eyes or self._infer_eyes(lines)
        if eyes != self._eyes:
            self.parse_pending()
        self._eyes = eyes
        self.last_line = lines.rpartition("\n")[2]
        self._pending.append(lines)

    def _infer_eyes(self, lines: str) -> tuple[str, ...]:
        """Infer the eyes of `lines` from their flags: three for one eye, and five for two."""
        words = lines.partition("\n")[0].split()
        flags = next(filter(_FLAGS.fullmatch, words), "")
        if len(flags) == _BINOCULAR_FLAG_COUNT or (
            not flags and len(words) == _BINOCULAR_COLUMN_COUNT
        ):
            return ("L", "R")
        if flags or len(words) < _BINOCULAR_COLUMN_COUNT:
            # One eye, of an unknown side.
            return ("",)
        raise GazewaveError(
            f"{self._path} has neither a header nor flags that show whether it has one eye or two. "
            "Import the EDF, or convert it again with its events."
        )

    def parse_pending(self) -> None:
        """Parse the buffered lines, counting invalid ones in the log."""
        if self._pending:
            text = ("\n".join(self._pending) + "\n").replace(",", ".")
            self._pending = []
            rows = self._parse_rows(text.replace(" .\t", " nan\t").split("\n")[:-1])
            has_valid_time = (rows[:, 0] >= 0) & (rows[:, 0] < MAX_VALUE)
            self._log.damaged_line_count += int((~has_valid_time).sum())
            self._parsed.append((self._eyes, rows[has_valid_time]))

    def _parse_rows(self, lines: list[str]) -> Array:
        column_count = 1 + _COLUMNS_PER_EYE * len(self._eyes)
        try:
            return np.loadtxt(lines, comments=None, usecols=range(column_count), ndmin=2)
        except ValueError:
            rows = []
            for line in filter(str.strip, lines):
                words = _MISSING_VALUE.sub("nan", line + " ").split()[:column_count]
                try:
                    rows.append([float(words[column]) for column in range(column_count)])
                except ValueError, IndexError:
                    self._log.damaged_line_count += 1
            return np.array(rows).reshape(-1, column_count)

    def concatenate(self) -> tuple[Array, dict[str, Array]]:
        """Return the timestamps in ms, and for each eye an array whose rows are x, y and pupil."""
        sample_count = sum(len(rows) for _, rows in self._parsed)
        time_ms = np.empty(sample_count)
        start = 0
        all_eyes = {eye for eyes, _ in self._parsed for eye in eyes}
        # Samples before the first START line belong to the same eye as the later ones.
        default_eye = min(all_eyes - {""}, default="")
        values = {
            eye or default_eye: np.empty((_COLUMNS_PER_EYE, sample_count)) for eye in all_eyes
        }
        # Popping frees each block as soon as it is copied.
        self._parsed.reverse()
        while self._parsed:
            eyes, rows = self._parsed.pop()
            span = slice(start, start + len(rows))
            start = span.stop
            time_ms[span] = rows[:, 0]
            values_by_eye = {
                eye or default_eye: rows[
                    :, 1 + _COLUMNS_PER_EYE * index : 1 + _COLUMNS_PER_EYE * (index + 1)
                ].T
                for index, eye in enumerate(eyes)
            }
            for eye, array in values.items():
                array[:, span] = values_by_eye.get(eye, np.nan)
        return time_ms, values
