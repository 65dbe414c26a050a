"""Read EEGLAB datasets, with the samples in the .set file or in an .fdt file.

MNE's reader is not used: it follows file names into any directory, recovers nothing from a
truncated file, and discards the time that was removed at a boundary.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gazewave.core.electrodes import match_kind
from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.signals import Event
from gazewave.core.stream import Channel
from gazewave.formats.eeg.base import (
    EegReader,
    EegSource,
    find_companion_file,
    find_file_ignoring_case,
    format_truncation_warning,
    validate_dimensions,
)
from gazewave.formats.eeg.channels import format_code
from gazewave.formats.eeg.epochs import MAX_SINGLE_EPOCH_S, find_conditions, make_epoch_trials
from gazewave.formats.eeg.matlab import EeglabFields, open_eeglab_fields
from gazewave.formats.eeg.segments import (
    ContiguousSegment,
    convert_indices_to_seconds,
    make_epoch_segments,
    split_into_segments,
)

# An .fdt file stores little-endian float32, sample by sample.
_FDT_VALUE_BYTES = 4
# ERPLAB marks a boundary with the code -99.
_BOUNDARIES = ("boundary", "-99")
# Channel types that are not EEG, besides those that a channel's name can indicate too.
_OTHER_TYPES = frozenset(
    ("meg", "mag", "grad", "ref_meg", "seeg", "ecog", "dbs", "bio", "fnirs", "eye", "fid", "other")
)
# EEGLAB's BrainVision importer moves these marker types to the field `code`.
_MARKER_TYPES = ("Bad Interval", "SyncStatus", "Time 0")
# A larger number is corrupt.
_MAX_NUMBER = 1e12


class _Timeline(NamedTuple):
    """The segments and events of a dataset and, if it is epoched, its trials."""

    segments: list[ContiguousSegment]
    events: list[Event]
    trials: Sequence[Event] = ()
    epoch_window_s: tuple[float, float] | None = None


@contextmanager
def _open_source(input_path: Path) -> Iterator[EegSource]:
    path = _find_set_file(input_path)
    with open_eeglab_fields(path) as fields:
        settings = fields.settings
        if fields.data is None or None in (settings["nbchan"], settings["pnts"], settings["srate"]):
            problem = "it is truncated before" if fields.is_truncated else "it is missing"
            raise ValueError(f"{problem} its samples, their number or their rate")
        channel_count = int(settings["nbchan"])
        rate_hz = float(settings["srate"])
        declared_count = int(settings["pnts"]) * int(settings["trials"] or 1)
        validate_dimensions(channel_count, rate_hz)
        if isinstance(fields.data, str):
            fdt_path = _find_fdt_file(path, fields.data)
            available_count = fdt_path.stat().st_size // (_FDT_VALUE_BYTES * channel_count)
        elif fields.data.shape[1] == channel_count:
            fdt_path = None
            available_count = fields.sample_count
        else:
            raise ValueError(
                f"it declares {channel_count} channels, and contains {fields.data.shape[1]}"
            )

        def read_values(columns: list[int], start: int, end: int) -> Array:
            if fdt_path is None:
                return fields.data[start:end].T[columns]
            offset = _FDT_VALUE_BYTES * start * channel_count
            values = np.fromfile(fdt_path, "<f4", (end - start) * channel_count, offset=offset)
            return values.reshape(-1, channel_count).T[columns]

        sample_count = max(0, min(available_count, declared_count))
        warnings = []
        if fields.is_truncated or sample_count < declared_count:
            warnings.append(format_truncation_warning(sample_count, declared_count))
        if fields.is_truncated:
            warnings.append("The names of its channels and its events may be missing.")
        timeline = _make_timeline(fields, sample_count, rate_hz, warnings)
        channel_rows = fields.tables["chanlocs"]
        if len(channel_rows) != channel_count:
            channel_rows = [{}] * channel_count
        yield EegSource(
            "eeglab",
            [
                Channel(_to_text(row.get("labels")), _parse_channel_type(row.get("type")))
                for row in channel_rows
            ],
            rate_hz,
            timeline.segments,
            read_values,
            timeline.events,
            warnings=warnings,
            companions=[path, fdt_path] if fdt_path else [path],
            trials=timeline.trials,
            bad_columns=[
                column
                for column, row in enumerate(channel_rows)
                if _to_text(row.get("status")).lower() == "bad" or row.get("badchan") == 1
            ],
            epoch_window_s=timeline.epoch_window_s,
        )


def _find_set_file(path: Path) -> Path:
    if path.suffix.lower() != ".fdt":
        return path
    if set_path := find_file_ignoring_case(path.parent, path.stem + ".set"):
        return set_path
    raise GazewaveError(f"{path} needs {path.stem}.set. Put it in the same directory.")


def _find_fdt_file(set_path: Path, declared_name: str) -> Path:
    is_fdt = declared_name.lower().endswith(".fdt")
    if is_fdt and (fdt_path := find_companion_file(set_path, declared_name)):
        return fdt_path
    raise GazewaveError(
        f"{set_path} needs its samples, {declared_name}, as an .fdt file. Put it in the same "
        "directory."
    )


def _make_timeline(
    fields: EeglabFields, sample_count: int, rate_hz: float, warnings: list[str]
) -> _Timeline:
    """Split `sample_count` samples into epochs or, for continuous data, at its boundaries."""
    event_rows = [row for row in fields.tables["event"] if _is_number(row["latency"])]
    epoch_length = int(fields.settings["pnts"])
    epoch_count = int(fields.settings["trials"] or 1)
    start_s = fields.settings["xmin"] if _is_number(fields.settings["xmin"]) else 0
    is_single_epoch = start_s < 0 and epoch_length / rate_hz <= MAX_SINGLE_EPOCH_S
    if epoch_count <= 1 and not is_single_epoch:
        pauses_s = _find_pauses_s(event_rows, rate_hz)
        segments = split_into_segments(pauses_s, sample_count, rate_hz, warnings)
        event_rows = [row for row in event_rows if _to_text(row["type"]) not in _BOUNDARIES]
        return _Timeline(segments, _make_events(event_rows, segments, rate_hz))

    starts = range(0, sample_count, max(1, epoch_length))
    segments = make_epoch_segments(starts, sample_count, rate_hz, warnings)
    events = _make_events(event_rows, segments, rate_hz)
    start = round(start_s * rate_hz)
    window_s = (start / rate_hz, (start + epoch_length - 1) / rate_hz)
    # The time of each epoch's time-locking event, its "time zero".
    zeros_s = [segment.start_s - window_s[0] for segment in segments]
    conditions = find_conditions(zeros_s, events, rate_hz)
    trials = make_epoch_trials(zeros_s, conditions, window_s, rate_hz)
    events += _make_rejected_segments(fields.rejected_epochs, segments, rate_hz)
    return _Timeline(segments, events, trials, window_s)


def _find_pauses_s(rows: list[dict[str, Any]], rate_hz: float) -> dict[int, float | None]:
    """Return the seconds removed before the sample that follows each boundary in `rows`."""
    pauses_s: dict[int, float | None] = {}
    for row in rows:
        if _to_text(row["type"]) in _BOUNDARIES:
            # Its latency is half a sample before that sample.
            has_duration = _is_number(row["duration"]) and row["duration"] > 0
            pauses_s[math.ceil(row["latency"] - 1)] = (
                row["duration"] / rate_hz if has_duration else None
            )
    return pauses_s


def _make_events(
    rows: list[dict[str, Any]], segments: list[ContiguousSegment], rate_hz: float
) -> list[Event]:
    # Latencies are sample numbers, from 1.
    onsets_s = convert_indices_to_seconds([row["latency"] - 1 for row in rows], segments, rate_hz)
    events = []
    for onset_s, row in zip(onsets_s, rows, strict=True):
        label = _to_text(row["type"])
        if label in _BOUNDARIES:
            label = "boundary"
        elif row["code"] in _MARKER_TYPES:
            label = f"{row['code']}/{label}"
        duration_s = row["duration"] / rate_hz if _is_number(row["duration"]) else 0.0
        events.append(Event(onset_s, label, duration_s))
    return events


def _make_rejected_segments(
    rejected_epochs: dict[str, list[int]], segments: list[ContiguousSegment], rate_hz: float
) -> list[Event]:
    """Return a bad segment over each of `segments` in `rejected_epochs`, named after the field."""
    fields = {index: name for name in reversed(rejected_epochs) for index in rejected_epochs[name]}
    return [
        Event(segment.start_s, f"BAD_{fields[index]}", (segment.end - segment.start) / rate_hz)
        for index, segment in enumerate(segments)
        if index in fields
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < _MAX_NUMBER


def _to_text(value: Any) -> str:
    return format_code(value) if _is_number(value) else str(value or "").strip()


def _parse_channel_type(declared_type: Any) -> str:
    """Return `declared_type`, or "" for free text or a number, which MNE also reads as EEG."""
    text = _to_text(declared_type)
    return text if match_kind(text) or text.lower() in _OTHER_TYPES else ""


READER = EegReader("EEGLAB", _open_source)
