"""Read a verbatim log of what a Gazepoint tracker sent over the Open Gaze API."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gazewave.core.formatting import format_count
from gazewave.core.signals import Signals
from gazewave.formats.gaze.gazepoint.export import (
    make_gazepoint_signals,
    parse_column_key,
    read_gazepoint_columns,
)
from gazewave.formats.gaze.gazepoint.open_gaze import OpenGazeDecoder, OpenGazeElement
from gazewave.formats.gaze.limits import MAX_TEXT_BYTES, TRUNCATION_WARNING
from gazewave.formats.gaze.rows import TableHeader
from gazewave.formats.gaze.text_blocks import TextBlocks

_FORMAT = "gazepoint-api"


def read_signals(path: Path) -> Signals:
    """Read the gaze records of the Open Gaze API log at `path`."""
    warnings: list[str] = []
    # A client can enable more fields at any time, so later rows may be longer.
    names: list[str] = []
    seen_fields: set[str] = set()
    table = io.StringIO()
    calibration_count = 0
    writer = csv.writer(table, delimiter="\t")
    for element in _iterate_elements(path, warnings):
        if element.tag == "REC":
            if not element.fields.keys() <= seen_fields:
                names += filter(parse_column_key, sorted(element.fields.keys() - seen_fields))
                seen_fields.update(element.fields)
            writer.writerow(map(element.fields.get, names))
        elif element.fields.get("ID") == "CALIB_RESULT":
            calibration_count += 1
            warnings.extend(_list_calibration_warnings(calibration_count, element.fields))
    if not names:
        return Signals(_FORMAT, warnings=("The file contains no samples of gaze.", *warnings))
    signals = make_gazepoint_signals(
        read_gazepoint_columns(path, table.getvalue().encode(), TableHeader(names, "\t", end=0))
    )
    return replace(signals, format=_FORMAT, warnings=(*warnings, *signals.warnings))


def _iterate_elements(path: Path, warnings: list[str]) -> Iterator[OpenGazeElement]:
    decoder = OpenGazeDecoder()
    damaged_count = 0
    is_incomplete = False
    blocks = TextBlocks(path, MAX_TEXT_BYTES)
    for block in blocks:
        for line in block.splitlines():
            elements = decoder.feed(line.strip() + b"\n")
            # An incomplete line is a truncation only if it is the last one.
            if is_incomplete:
                damaged_count += 1
            is_incomplete = not elements and line.startswith(b"<")
            yield from elements
    if damaged_count:
        warnings.append(f"Skipped {format_count(damaged_count, 'damaged line')}.")
    if is_incomplete or blocks.is_truncated:
        warnings.append(TRUNCATION_WARNING)


def _list_calibration_warnings(calibration_number: int, fields: dict[str, str]) -> Iterator[str]:
    for eye in ("left", "right"):
        # LV1, RV1, LV2 and so on are 1 if that eye's calibration at that point is valid.
        flags = [flag for name, flag in fields.items() if name.startswith(f"{eye[0].upper()}V")]
        if missed_count := flags.count("0"):
            yield (
                f"Calibration {calibration_number} missed the {eye} eye at {missed_count} of "
                f"{len(flags)} points."
            )
