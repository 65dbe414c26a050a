"""Read EDF, EDF+ and BDF (Kemp and Olivan 2003).

MNE reads the samples. The header and the annotations are also parsed here, because MNE closes the
gaps of EDF+D, treats an unknown unit as volts, and resamples slower channels. Trigger channels
are decoded here, because their codes may be either the digital or the physical values.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gazewave.core.electrodes import classify_channel, get_microvolts_per_unit
from gazewave.core.formatting import format_list
from gazewave.core.geometry import Array
from gazewave.core.signals import Event
from gazewave.core.stream import Channel
from gazewave.core.text import decode_recorded_text
from gazewave.formats.description import StreamDescription
from gazewave.formats.eeg.base import (
    EegReader,
    EegSource,
    TriggerChannel,
    format_truncation_warning,
    read_mne_block,
    validate_dimensions,
)
from gazewave.formats.eeg.channels import normalize_unit
from gazewave.formats.eeg.segments import ContiguousSegment

_ANNOTATION_LABELS = ("EDF Annotations", "BDF Annotations")
# A time-stamped annotation list: an onset, an optional duration, and texts.
_ANNOTATION = re.compile(rb"([+-]\d{1,12}(?:\.\d*)?)(?:\x15(\d{1,12}(?:\.\d*)?))?\x14([^\0]*)")
# MNE converts exactly these to volts, and not the same units padded with NUL.
_UNITS_PER_VOLT = {b"\xb5V": 1e6, b"\x83\xcaV": 1e6, b"uV": 1e6, b"mV": 1e3}
# The higher bits of a BioSemi Status channel report the state of its battery and sensors.
_TRIGGER_BITS = 0xFFFF
# With a coarser gain, the bits of a Status channel can give integers by chance.
_MAX_STATUS_GAIN = 0.01
# Trigger codes are scaled only if each is within this many digital steps of an integer.
_INTEGER_TOLERANCE_STEPS = 1.01
_EDF_SAMPLE_BYTES = 2
_BDF_SAMPLE_BYTES = 3
_INT32_BYTES = 4

# The fields of the file header. The start date and time are "dd.mm.yyhh.mm.ss".
_FILE_HEADER_BYTES = 256
_START_TIME_OFFSETS = (168, 171, 174, 176, 179, 182)
_HEADER_SIZE_FIELD = slice(184, 192)
# The reserved field starts with "EDF+C" if the records are contiguous, or else with "EDF+D".
_CONTINUITY_FIELD = slice(195, 197)
_RECORD_COUNT_FIELD = slice(236, 244)
_RECORD_DURATION_FIELD = slice(244, 252)
_SIGNAL_COUNT_FIELD = slice(252, 256)
# The two-digit years are 1985 to 2084.
_FIRST_YEAR = 85

# The fields of a signal header.
_SIGNAL_HEADER_BYTES = 256
_LABEL_FIELD = slice(0, 16)
_PHYSICAL_DIMENSION_FIELD = slice(96, 104)
# Physical minimum and maximum, then digital minimum and maximum.
_RANGE_FIELDS = (slice(104, 112), slice(112, 120), slice(120, 128), slice(128, 136))
_SAMPLES_PER_RECORD_FIELD = slice(216, 224)


class _SignalHeader(NamedTuple):
    """The header fields of one signal."""

    label: str
    unit: str
    samples_per_record: int
    # The index of its first sample within a data record.
    record_offset: int
    # The header's fields as MNE compares them: with any NUL padding.
    label_bytes: bytes
    unit_bytes: bytes
    # Physical minimum and maximum, then digital minimum and maximum.
    range_fields: tuple[bytes, ...]


@contextmanager
def _open_source(path: Path) -> Iterator[EegSource]:
    with path.open("rb") as file:
        head = file.read(_FILE_HEADER_BYTES)
        is_bdf = head.startswith(b"\xff")
        sample_bytes = _BDF_SAMPLE_BYTES if is_bdf else _EDF_SAMPLE_BYTES
        signals = _read_signal_headers(file, head)
        data_offset = file.tell()
        record_bytes = sample_bytes * sum(signal.samples_per_record for signal in signals)
        record_count, remainder_bytes = divmod(path.stat().st_size - file.tell(), record_bytes)
        starts_s, annotations = _read_annotations(
            file, signals, sample_bytes, record_count, record_bytes
        )
    # The count is -1 until the recorder closes the file.
    declared_record_count = int(_strip_field(head[_RECORD_COUNT_FIELD]) or -1)
    record_s = float(_strip_field(head[_RECORD_DURATION_FIELD]))
    signals = [signal for signal in signals if signal.label not in _ANNOTATION_LABELS]
    if not signals or not record_s > 0:
        raise ValueError("it contains no signal")
    samples_per_record = _find_main_samples_per_record(signals)
    rate_hz = samples_per_record / record_s
    main_signals = [signal for signal in signals if signal.samples_per_record == samples_per_record]
    validate_dimensions(len(main_signals), rate_hz)

    warnings = []
    if remainder_bytes > 0 or declared_record_count > record_count:
        warnings.append(
            format_truncation_warning(
                record_count * samples_per_record, declared_record_count * samples_per_record
            )
        )
    elif declared_record_count < 0:
        warnings.append("The recording was truncated or not closed. All complete data was read.")
    other_rate_signals = [
        signal for signal in signals if signal.samples_per_record != samples_per_record
    ]
    other_triggers = [
        signal for signal in other_rate_signals if classify_channel(signal.label) == "trigger"
    ]
    if unread_labels := [
        signal.label for signal in other_rate_signals if signal not in other_triggers
    ]:
        label_list = format_list(unread_labels, max_count=None)
        warnings.append(f"Sampled at another rate than the EEG, and not read: {label_list}.")

    @cache
    def open_raw() -> Any:
        from mne.io.edf.edf import RawBDF, RawEDF

        # Unlike `read_raw_edf`, these classes ignore the file's suffix.
        return (RawBDF if is_bdf else RawEDF)(
            path,
            stim_channel=None,
            # Latin-1 passes any bytes through. The text that MNE decodes is not used.
            exclude=[signal.label_bytes.decode("latin-1") for signal in other_rate_signals],
            encoding="latin-1",
            verbose="CRITICAL",
        )

    def read_values(columns: list[int], start: int, end: int) -> Array:
        if len(open_raw().ch_names) != len(main_signals):
            raise ValueError("two of its channels have one name and different rates")
        block = read_mne_block(open_raw(), columns, start, end)
        for row, column in zip(block, columns, strict=True):
            row *= _UNITS_PER_VOLT.get(main_signals[column].unit_bytes, 1)
        return block

    def read_triggers(columns: list[int]) -> Iterator[TriggerChannel]:
        for signal in (*(main_signals[column] for column in columns), *other_triggers):
            content = bytearray()
            with path.open("rb", buffering=0) as file:
                for record in range(record_count):
                    file.seek(
                        data_offset + record * record_bytes + signal.record_offset * sample_bytes
                    )
                    content += file.read(signal.samples_per_record * sample_bytes)
            offsets_s = np.arange(signal.samples_per_record) * record_s / signal.samples_per_record
            time_s = np.add.outer(starts_s, offsets_s).ravel()
            yield TriggerChannel(signal.label, time_s, _decode_codes(content, signal, sample_bytes))

    # Only EDF+D may have gaps. Any EDF+ file may start a fraction of a second after its date.
    if head[_CONTINUITY_FIELD] != b"+D" or len(starts_s) != record_count:
        starts_s = (starts_s[0] if starts_s else 0) + np.arange(record_count) * record_s
    events, channel_events = _split_channel_annotations(annotations, main_signals)
    yield EegSource(
        "bdf" if is_bdf else "edf",
        [Channel(signal.label, unit=normalize_unit(signal.unit)) for signal in main_signals],
        rate_hz,
        _find_segments(np.array(starts_s), samples_per_record, rate_hz),
        read_values,
        events,
        _parse_start_time(head),
        warnings,
        other_streams=[
            StreamDescription(
                signal.label,
                "other",
                channels=1,
                samples=signal.samples_per_record * record_count,
                rate_hz=signal.samples_per_record / record_s,
                duration_s=record_count * record_s,
            )
            for signal in other_rate_signals
        ],
        channel_events=channel_events,
        read_triggers=read_triggers,
    )


def _find_main_samples_per_record(signals: list[_SignalHeader]) -> int:
    """Return the most common record length among the EEG `signals`, or else among all."""
    eeg_signals = [
        signal
        for signal in signals
        if classify_channel(signal.label) == "eeg" and get_microvolts_per_unit(signal.unit)
    ]
    counts = Counter(signal.samples_per_record for signal in eeg_signals or signals)
    return counts.most_common(1)[0][0]


def _decode_codes(content: bytearray, signal: _SignalHeader, sample_bytes: int) -> Array:
    """Return the trigger codes in `content`, the samples of `signal` with `sample_bytes` each.

    Exporters scale codes as they do any channel. Amplifiers store the port's bits unscaled, and
    some declare a calibration for them anyway, which turns the codes into fractions.
    """
    # Each sample fills the high bytes of an int32, so that the shift extends its sign.
    padded = np.zeros((len(content) // sample_bytes, _INT32_BYTES), np.uint8)
    padded[:, _INT32_BYTES - sample_bytes :] = np.frombuffer(content, np.uint8).reshape(
        -1, sample_bytes
    )
    digital = padded.view("<i4").ravel() >> 8 * (_INT32_BYTES - sample_bytes)
    physical_min, physical_max, digital_min, digital_max = (
        float(_strip_field(field).replace(b",", b".")) for field in signal.range_fields
    )
    gain = ((physical_max - physical_min) or 1) / ((digital_max - digital_min) or 1)
    offset = physical_min - gain * digital_min
    levels = gain * np.unique(digital) + offset
    are_integers = (np.abs(levels - levels.round()) <= _INTEGER_TOLERANCE_STEPS * abs(gain)).all()
    is_scaled = are_integers and len(np.unique(levels.round())) == len(levels)
    # In EDF, an unscaled Status is a bit pattern too: with its highest bit set, it is negative.
    is_unscaled = gain == 1 and offset == 0
    is_status = signal.label.lower() == "status" and (
        sample_bytes == _BDF_SAMPLE_BYTES or is_unscaled
    )
    if is_scaled and (abs(gain) < _MAX_STATUS_GAIN or not is_status):
        return gain * digital + offset
    return digital & _TRIGGER_BITS if is_status or sample_bytes == _EDF_SAMPLE_BYTES else digital


def _split_channel_annotations(
    annotations: list[Event], signals: list[_SignalHeader]
) -> tuple[list[Event], list[tuple[int, Event]]]:
    """Separate the `annotations` that MNE wrote for one of `signals`, as `TEXT@@CHANNEL`."""
    columns = {signal.label: column for column, signal in enumerate(signals)}
    events = []
    channel_events = []
    for event in annotations:
        text, separator, label = event.label.partition("@@")
        if separator and label in columns:
            channel_events.append((columns[label], event._replace(label=text)))
        else:
            events.append(event)
    return events, channel_events


def _strip_field(content: bytes) -> bytes:
    return content.partition(b"\0")[0].strip()


def _read_signal_headers(file: BinaryIO, head: bytes) -> list[_SignalHeader]:
    """Read the signal headers, which follow the 256-byte file header `head` in `file`.

    Each field is stored for all signals in turn. Its offset is therefore multiplied by their count.
    """
    signal_count = int(_strip_field(head[_SIGNAL_COUNT_FIELD]) or 1)
    validate_dimensions(signal_count, rate_hz=1)
    text = file.read(_SIGNAL_HEADER_BYTES * signal_count)
    if len(text) < _SIGNAL_HEADER_BYTES * signal_count:
        raise ValueError("it is truncated within its header")

    def split_fields(field: slice) -> list[bytes]:
        width = field.stop - field.start
        offsets = range(field.start * signal_count, field.stop * signal_count, width)
        return [text[offset : offset + width].strip() for offset in offsets]

    sizes = [int(_strip_field(size)) for size in split_fields(_SAMPLES_PER_RECORD_FIELD)]
    if min(sizes) < 1 or int(_strip_field(head[_HEADER_SIZE_FIELD])) != file.tell():
        raise ValueError("its header does not agree with itself")
    starts = np.cumsum([0, *sizes[:-1]]).tolist()
    ranges = zip(*map(split_fields, _RANGE_FIELDS), strict=True)
    labels = split_fields(_LABEL_FIELD)
    units = split_fields(_PHYSICAL_DIMENSION_FIELD)
    columns = zip(labels, units, sizes, starts, ranges, strict=True)
    return [
        _SignalHeader(
            decode_recorded_text(_strip_field(label)),
            decode_recorded_text(_strip_field(unit)),
            size,
            start,
            label,
            unit,
            range_fields,
        )
        for label, unit, size, start, range_fields in columns
    ]


def _read_annotations(
    file: BinaryIO,
    signals: list[_SignalHeader],
    sample_bytes: int,
    record_count: int,
    record_bytes: int,
) -> tuple[Any, list[Event]]:
    """Return the start time of each data record, and the annotations."""
    starts_s = []
    events: list[Event] = []
    data_offset = file.tell()
    for signal_index, signal in enumerate(s for s in signals if s.label in _ANNOTATION_LABELS):
        for record in range(record_count):
            file.seek(data_offset + record * record_bytes + signal.record_offset * sample_bytes)
            annotations = _ANNOTATION.findall(file.read(signal.samples_per_record * sample_bytes))
            # The first onset in the first annotation signal is the record's start time.
            if annotations and not signal_index:
                starts_s.append(float(annotations[0][0]))
            events += (
                Event(float(onset), decode_recorded_text(text), float(duration or 0))
                for onset, duration, texts in annotations
                for text in texts.split(b"\x14")
                if text
            )
    return starts_s, events


def _find_segments(
    starts_s: Array, samples_per_record: int, rate_hz: float
) -> list[ContiguousSegment]:
    """Return the runs of data records, which start at `starts_s`, that have no gap."""
    gap_samples = np.diff(starts_s) * rate_hz - samples_per_record
    if (gap_samples < -0.5).any():
        raise ValueError("its records overlap in time")
    start_records = [0, *(np.flatnonzero(gap_samples > 0.5) + 1).tolist()][: len(starts_s)]
    end_records = [*start_records[1:], len(starts_s)]
    return [
        ContiguousSegment(
            start * samples_per_record, end * samples_per_record, float(starts_s[start])
        )
        for start, end in zip(start_records, end_records, strict=False)
    ]


def _parse_start_time(head: bytes) -> datetime | None:
    with suppress(ValueError):
        day, month, year, hour, minute, second = (
            int(head[offset : offset + 2]) for offset in _START_TIME_OFFSETS
        )
        # An anonymized date is written as the earliest that the format allows.
        if (day, month, year) != (1, 1, _FIRST_YEAR):
            century = 1900 if year >= _FIRST_YEAR else 2000
            return datetime(century + year, month, day, hour, minute, second)
    return None


READER = EegReader("EDF or BDF", _open_source)
