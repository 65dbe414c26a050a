"""Read a BrainVision recording, given its header, marker or data file.

MNE reads the samples through a normalized copy of the header. The header and markers are parsed
here because MNE rejects a resaved or renamed header, follows file names into any directory, and
loses both the pauses between segments and the markers beyond a truncation.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_temporary_directory
from gazewave.core.formatting import format_count
from gazewave.core.geometry import Array
from gazewave.core.signals import Event
from gazewave.core.stream import Channel
from gazewave.formats.eeg.base import (
    EegReader,
    EegSource,
    find_companion_file,
    format_truncation_warning,
    read_mne_block,
    validate_dimensions,
)
from gazewave.formats.eeg.brainvision_header import (
    MARKER_SUFFIXES,
    find_header_file,
    has_value,
    iterate_entries,
    read_header,
    read_title,
)
from gazewave.formats.eeg.channels import normalize_unit
from gazewave.formats.eeg.epochs import MAX_SINGLE_EPOCH_S, find_conditions, make_epoch_trials
from gazewave.formats.eeg.markers import is_time_zero
from gazewave.formats.eeg.segments import (
    EPOCH_TIMES_WARNING,
    ContiguousSegment,
    convert_indices_to_seconds,
    split_into_segments,
)
from gazewave.formats.numbers import parse_decimal

_SAMPLE_BYTES = {"INT_16": 2, "INT_32": 4, "IEEE_FLOAT_32": 4}
# A marker has a type, a description, a position and a size. A channel and a date are optional.
_MIN_MARKER_FIELD_COUNT = 4
_MAX_SIZE_DIGITS = 15


class _MarkerEntry(NamedTuple):
    """One entry of a marker file."""

    label: str
    # The sample index, from 0.
    position: int
    # The duration in samples.
    size: int
    # Whether it is a `New Segment` marker.
    is_new_segment: bool
    date: datetime | None
    # The channel index, from 0; None if the marker applies to all channels.
    column: int | None


class _SegmentTimeline(NamedTuple):
    """The timing of a recording, from its `New Segment` and `Time 0` markers."""

    segments: list[ContiguousSegment]
    # The date and time of the first sample, if it is known.
    zero_at: datetime | None
    # For an epoched file: the window around time zero, and each epoch's time zero.
    epoch_window_s: tuple[float, float] | None = None
    zeros_s: Sequence[float] = ()


@contextmanager
def _open_source(path: Path) -> Iterator[EegSource]:
    header_path = find_header_file(path)
    header = read_header(header_path)
    if not {"datafile", "numberofchannels", "samplinginterval"} <= header.keys():
        raise ValueError(f"{header_path.name} does not give a data file, its channels and its rate")
    channel_count = int(header["numberofchannels"])
    # The interval is in microseconds.
    rate_hz = 1e6 / parse_decimal(header["samplinginterval"])
    validate_dimensions(channel_count, rate_hz)
    channels, resolutions = _parse_channels(header, channel_count)
    data_path = find_companion_file(header_path, header["datafile"])
    if data_path is None or data_path == header_path:
        raise GazewaveError(
            f"{header_path} needs its data file, {header['datafile']}. Put it in the same "
            "directory."
        )
    warnings: list[str] = []
    stored_count = channel_count + _count_unlisted_channels(
        header_path, header, data_path, channel_count
    )
    complete_channel_count, sample_count, is_truncated = _measure_data_file(
        header, data_path, stored_count
    )
    marker_path = _find_marker_file(header_path, header, warnings)
    markers = _read_markers(marker_path, warnings) if marker_path else []
    if complete_channel_count < channel_count:
        channels = channels[:complete_channel_count]
        warnings.append(
            f"The data file is truncated: {complete_channel_count} of its {channel_count} channels "
            "are complete."
        )
    elif is_truncated or any(marker.position > sample_count for marker in markers):
        warnings.append(format_truncation_warning(sample_count, int(header.get("datapoints") or 0)))

    timeline = _make_timeline(header, markers, sample_count, rate_hz, warnings)
    markers = [marker for marker in markers if not marker.is_new_segment]
    events = _make_events(markers, timeline.segments, rate_hz)
    trials = []
    if timeline.epoch_window_s:
        conditions = find_conditions(timeline.zeros_s, events, rate_hz)
        trials = make_epoch_trials(timeline.zeros_s, conditions, timeline.epoch_window_s, rate_hz)
    columns = [
        marker.column if marker.column in range(len(channels)) else None for marker in markers
    ]
    column_events = list(zip(columns, events, strict=True))
    with create_temporary_directory() as temporary_directory:

        @cache
        def open_raw() -> Any:
            return _open_mne_raw(
                temporary_directory,
                header,
                data_path,
                complete_channel_count,
                sample_count if complete_channel_count < stored_count else None,
            )

        def read_values(columns: list[int], start: int, end: int) -> Array:
            block = read_mne_block(open_raw(), columns, start, end)
            for row, column in zip(block, columns, strict=True):
                row *= resolutions[column]
            return block

        yield EegSource(
            "brainvision",
            channels,
            rate_hz,
            timeline.segments,
            read_values,
            [event for column, event in column_events if column is None],
            timeline.zero_at,
            warnings,
            [header_path, data_path, *filter(None, [marker_path])],
            simulated=("comment", "simulated", "true") in iterate_entries(header_path),
            trials=trials,
            channel_events=[
                (column, event) for column, event in column_events if column is not None
            ],
            epoch_window_s=timeline.epoch_window_s,
        )


def _find_marker_file(
    header_path: Path, header: dict[str, str], warnings: list[str]
) -> Path | None:
    declared_name = header.get("markerfile")
    default_name = header_path.stem + MARKER_SUFFIXES.get(header_path.suffix.lower(), ".vmrk")
    marker_path = find_companion_file(header_path, declared_name or default_name)
    if declared_name and not marker_path:
        warnings.append(f"The marker file {declared_name} is missing, so there are no events.")
    return marker_path


def _make_timeline(
    header: dict[str, str],
    markers: list[_MarkerEntry],
    sample_count: int,
    rate_hz: float,
    warnings: list[str],
) -> _SegmentTimeline:
    """Split `sample_count` samples into segments, and determine whether those are epochs."""
    segment_markers = sorted(
        (marker for marker in markers if marker.is_new_segment), key=lambda marker: marker.position
    )
    zero_at = None
    if segment_markers and segment_markers[0].position <= 0:
        zero_at = segment_markers[0].date
    pauses_s = _compute_pauses_s(segment_markers, rate_hz)
    if (segment_length := int(header.get("segmentdatapoints") or 0)) > 0:
        pauses_s = dict.fromkeys(range(segment_length, sample_count, segment_length)) | pauses_s
    # Pauses of unknown length are worth a warning only in continuous data.
    pause_warnings: list[str] = []
    segments = split_into_segments(pauses_s, sample_count, rate_hz, pause_warnings)

    zero_positions = {marker.position for marker in markers if is_time_zero(marker.label)}
    zero_indices = sorted(index for index in zero_positions if 0 <= index < sample_count)
    window_s = _find_epoch_window(header, segments, zero_indices, rate_hz)
    if not window_s:
        warnings += pause_warnings
        return _SegmentTimeline(segments, zero_at)
    if not all(pauses_s.values()):
        # The segments are undated, or they overlap in time.
        warnings.append(EPOCH_TIMES_WARNING)
        zero_at = None
    zeros_s = convert_indices_to_seconds(zero_indices, segments, rate_hz)
    return _SegmentTimeline(segments, zero_at, window_s, zeros_s)


def _count_unlisted_channels(
    header_path: Path, header: dict[str, str], data_path: Path, channel_count: int
) -> int:
    """Return 1 if `data_path` is a V-Amp's, which stores one channel more than `channel_count`."""
    sample_bytes = _SAMPLE_BYTES.get(header.get("binaryformat", "").upper())
    if not sample_bytes or has_value(header, "dataformat", "ascii"):
        return 0
    if header_path.suffix.lower() == ".ahdr":
        return 1
    # A renamed V-Amp header keeps its title, but so does one whose data were converted.
    value_count = data_path.stat().st_size // sample_bytes
    if sample_count := int(header.get("datapoints") or 0):
        is_converted = value_count == sample_count * channel_count
    else:
        is_converted = value_count % channel_count == 0 and value_count % (channel_count + 1) != 0
    return int(b"v-amp data header" in read_title(header_path) and not is_converted)


def _find_epoch_window(
    header: dict[str, str],
    segments: list[ContiguousSegment],
    zero_indices: list[int],
    rate_hz: float,
) -> tuple[float, float] | None:
    """Return the window that all `segments` cover around `zero_indices`, or None if not epoched.

    Analyzer also writes Time 0 at the start of a continuous export and of fixed-time segments.
    """
    # A truncated file may end before its last segment's time zero.
    epochs = list(zip(segments, zero_indices, strict=False))
    if not epochs or len(segments) - len(zero_indices) not in (0, 1):
        return None
    if has_value(header, "segmentationtype", "fixtime", "manual"):
        return None
    if not all(segment.start <= zero < segment.end for segment, zero in epochs):
        return None
    if len(epochs) == 1:
        is_time_locked = zero_indices[0] > 0 or has_value(header, "segmentationtype", "markerbased")
        if not is_time_locked or segments[-1].end / rate_hz > MAX_SINGLE_EPOCH_S:
            return None
    start = max(segment.start - zero for segment, zero in epochs)
    # The last epoch may be truncated.
    end = min(segment.end - 1 - zero for segment, zero in epochs[:-1] or epochs)
    return start / rate_hz, end / rate_hz


def _make_events(
    markers: list[_MarkerEntry], segments: list[ContiguousSegment], rate_hz: float
) -> list[Event]:
    """Return an event for each of `markers`. Its duration includes any pause between `segments`."""
    onsets_s = convert_indices_to_seconds(
        [marker.position for marker in markers], segments, rate_hz
    )
    lasts_s = convert_indices_to_seconds(
        [marker.position + marker.size - 1 for marker in markers], segments, rate_hz
    )
    return [
        Event(onset_s, marker.label, last_s - onset_s + 1 / rate_hz if marker.size > 1 else 0.0)
        for marker, onset_s, last_s in zip(markers, onsets_s, lasts_s, strict=True)
    ]


def _parse_channels(
    header: dict[str, str], channel_count: int
) -> tuple[list[Channel], list[float]]:
    """Return the channels in `header`, and the size of one stored step in each one's unit."""
    channels = []
    resolutions = []
    for number in range(1, channel_count + 1):
        if f"ch{number}" not in header:
            raise ValueError(
                f"its header is truncated or is missing channel {number} of {channel_count}"
            )
        # The name, reference, resolution and unit may be omitted. \1 stands for a comma.
        label, _, resolution, unit, *_ = map(str.strip, f"{header[f'ch{number}']},,,".split(","))
        channels.append(Channel(label.replace(r"\1", ","), unit=normalize_unit(unit) or "uV"))
        resolutions.append(float(resolution or 1))
    return channels, resolutions


def _measure_data_file(
    header: dict[str, str], data_path: Path, channel_count: int
) -> tuple[int, int, bool]:
    """Return the number of complete channels, their sample count, and whether data is truncated."""
    declared_count = int(header.get("datapoints") or 0)
    is_vectorized = has_value(header, "dataorientation", "vectorized")
    if has_value(header, "datatype", "frequencydomain", "frequencydomain_complex"):
        raise ValueError("it contains spectra, and not a recording")
    if has_value(header, "dataformat", "ascii"):
        if is_vectorized or int(header.get("skipcolumns") or 0):
            raise ValueError(
                "it is text with a row for each channel, or extra columns. Export it as binary"
            )
        with data_path.open("rb") as file:
            is_complete_line = [bool(line.strip()) and line.endswith(b"\n") for line in file]
        sample_count = sum(is_complete_line[int(header.get("skiplines") or 0) :])
        if sample_count + 1 == declared_count and not is_complete_line[-1]:
            # The last line has no line break.
            sample_count += 1
        return channel_count, sample_count, declared_count > sample_count
    sample_bytes = _SAMPLE_BYTES.get(header.get("binaryformat", "").upper())
    if not sample_bytes or has_value(header, "usebigendianorder", "yes"):
        raise ValueError(
            f"its numbers are not little-endian {', '.join(_SAMPLE_BYTES)}. Export it again"
        )
    size_bytes = data_path.stat().st_size
    sample_count, remainder_bytes = divmod(size_bytes, channel_count * sample_bytes)
    if is_vectorized and declared_count > sample_count:
        if size_bytes < declared_count * sample_bytes:
            raise ValueError(f"{data_path.name} is truncated within its first channel")
        return size_bytes // (declared_count * sample_bytes), declared_count, True
    if is_vectorized and remainder_bytes:
        raise ValueError(
            f"{data_path.name} is truncated, and without DataPoints the start of each channel is "
            "unknown"
        )
    return channel_count, sample_count, remainder_bytes > 0 or declared_count > sample_count


def _open_mne_raw(
    temporary_directory: Path,
    header: dict[str, str],
    data_path: Path,
    channel_count: int,
    sample_limit: int | None,
) -> Any:
    """Open `data_path` with MNE, without scaling.

    With `sample_limit`, MNE reads a copy of the first `channel_count` vectorized channels.
    """
    import mne

    number_format = header.get("binaryformat", "").upper()
    if sample_limit:
        channel_bytes = sample_limit * _SAMPLE_BYTES[number_format]
        copy_path = temporary_directory / "complete.eeg"
        with data_path.open("rb") as file, copy_path.open("wb") as output:
            output.writelines(file.read(channel_bytes) for _ in range(channel_count))
        data_path = copy_path
    lines = (
        "Brain Vision Data Exchange Header File Version 1.0",
        "[Common Infos]\nDataFile=\nSamplingInterval=1000",
        f"NumberOfChannels={channel_count}",
        f"DataFormat={'ASCII' if has_value(header, 'dataformat', 'ascii') else 'BINARY'}",
        f"DataOrientation={header.get('dataorientation', 'multiplexed').upper()}",
        f"[Binary Infos]\nBinaryFormat={number_format}",
        f"[ASCII Infos]\nSkipLines={int(header.get('skiplines') or 0)}",
        f"DecimalSymbol={',' if header.get('decimalsymbol') == ',' else '.'}",
        "[Channel Infos]",
        *(f"Ch{number}={number},,1,V" for number in range(1, channel_count + 1)),
    )
    header_path = temporary_directory / "normalized.vhdr"
    header_path.write_text("\n".join(lines), "utf-8")
    overrides = {"data_fname": data_path.absolute()}
    return mne.io.read_raw_brainvision(header_path, overrides=overrides, verbose="CRITICAL")


def _read_markers(path: Path, warnings: list[str]) -> list[_MarkerEntry]:
    markers = []
    invalid_count = 0
    entries = list(iterate_entries(path))
    if not entries:
        warnings.append(f"{path.name} is empty or not a marker file, so there are no events.")
    for section, key, value in entries:
        if section != "marker infos" or not key.startswith("mk"):
            continue
        fields = [field.replace(r"\1", ",") for field in value.split(",")]
        # Without the following field, the position itself may be truncated.
        if len(fields) < _MIN_MARKER_FIELD_COUNT or not re.fullmatch(
            r"-?\d{1,15}", fields[2].strip()
        ):
            invalid_count += 1
            continue
        # The empty strings are the defaults of the optional fields.
        marker_type, text, position, size, channel_text, date_text, *_ = *fields, "", ""
        date = None
        with suppress(ValueError):
            date = datetime.strptime(date_text.strip(), "%Y%m%d%H%M%S%f")
        sample_count = (
            int(size) if size.strip().isdecimal() and len(size) <= _MAX_SIZE_DIGITS else 0
        )
        is_new_segment = marker_type.strip().lower() == "new segment"
        is_for_channel = re.fullmatch(r"[1-9]\d{0,5}", channel_text.strip())
        column = int(channel_text) - 1 if is_for_channel else None
        markers.append(
            _MarkerEntry(
                f"{marker_type}/{text}",
                int(position) - 1,
                sample_count,
                is_new_segment,
                date,
                column,
            )
        )
    if invalid_count:
        warnings.append(
            f"{path.name} is truncated or damaged: {format_count(invalid_count, 'marker')} not "
            "read."
        )
    return markers


def _compute_pauses_s(
    segment_markers: list[_MarkerEntry], rate_hz: float
) -> dict[int, float | None]:
    """Return the pause before each of `segment_markers` by sample index, or None where undated."""
    pauses_s: dict[int, float | None] = {}
    previous = None
    for marker in segment_markers:
        if marker.position > 0:
            pauses_s[marker.position] = None
            if previous and previous.date and marker.date and marker.date > previous.date:
                recorded_s = (marker.position - max(previous.position, 0)) / rate_hz
                pauses_s[marker.position] = max(
                    0, (marker.date - previous.date).total_seconds() - recorded_s
                )
        previous = marker
    return pauses_s


READER = EegReader("BrainVision", _open_source)
