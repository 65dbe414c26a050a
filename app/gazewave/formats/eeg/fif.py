"""Read MNE's FIF files, raw or epoched, including split and gzipped ones.

MNE reads the data. The tags are scanned here first, because MNE fails on a truncated file, loops
on circular tag pointers, and follows file names into any directory. It is given a repaired copy
of such a file.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, NamedTuple

import mne
import numpy as np

from gazewave.core.files import create_temporary_directory
from gazewave.core.geometry import Array
from gazewave.core.signals import Event
from gazewave.core.stream import Channel
from gazewave.core.text import decode_recorded_text
from gazewave.formats.compression import decompress_if_gzip
from gazewave.formats.eeg.base import (
    EegReader,
    EegSource,
    find_file_ignoring_case,
    format_truncation_warning,
    read_mne_block,
)
from gazewave.formats.eeg.epochs import make_epoch_trials
from gazewave.formats.eeg.markers import is_marked_bad
from gazewave.formats.eeg.segments import (
    ContiguousSegment,
    make_epoch_segments,
    split_into_segments,
)

# The kind, data type and size of a tag, and the offset of the next: 0 if that follows directly,
# and negative after the last tag.
_TAG_HEADER = struct.Struct(">iiii")
# Tag kinds.
_DIRECTORY_POINTER = 101
_BLOCK_START = 104
_BLOCK_END = 105
_CHANNEL_COUNT = 200
_DATA_BUFFER = 300
# The tag of epoched samples, and the blocks that can contain epochs (the second before MNE 0.11).
_EPOCH_SAMPLES = 302
_EPOCH_BLOCKS = (373, 122)
# Tags that refer to another file of the same recording.
_REFERENCE_ROLE = 115
_REFERENCE_NUMBER = 117
_REFERENCE_NAME = 118
_ROLE_NEXT_FILE = 2
_STRING_TYPE = 10
# By FIF data type: short, packed 16-bit, int, float and double.
_SAMPLE_BYTES = {2: 2, 16: 2, 3: 4, 4: 4, 5: 8}
_BOUNDARY_LABELS = ("BAD boundary", "EDGE boundary", "boundary", "New Segment/")
_SKIP_LABEL = "BAD_ACQ_SKIP"
_INT32_BYTES = 4
_MAX_REFERENCE_BYTES = 4096


class _Tag(NamedTuple):
    """The header of one FIF tag, and the file offset of its data."""

    kind: int
    type: int
    size: int
    data_offset: int


class _SplitFile(NamedTuple):
    """One file of a recording that may be split over several."""

    path: Path
    # A decompressed copy, or `path` itself.
    uncompressed_path: Path
    tags: list[_Tag]
    is_truncated: bool


@contextmanager
def _open_source(path: Path) -> Iterator[EegSource]:
    with create_temporary_directory() as temporary_directory:
        warnings: list[str] = []
        parts, is_intact = _scan_split_files(path, temporary_directory, warnings)
        readable_path = path if is_intact else _write_repaired_copy(parts, temporary_directory)
        is_truncated = parts[-1].is_truncated
        if not _contains_epochs(parts[0]):
            recording = mne.io.read_raw_fif(
                readable_path, allow_maxshield="yes", verbose="CRITICAL"
            )
            source = _make_raw_source(recording, warnings)
        elif is_truncated:
            raise ValueError("it is a truncated file of epochs. Save it again from MNE")
        else:
            recording = mne.read_epochs(readable_path, verbose="CRITICAL")
            source = _make_epochs_source(recording, warnings)
        if is_truncated:
            warnings.append(format_truncation_warning(source.sample_count))
        source.companions = [part.path for part in parts]
        source.simulated = recording.info["description"] == "Simulated data"
        source.bad_columns = [recording.ch_names.index(name) for name in recording.info["bads"]]
        yield source


def _contains_epochs(part: _SplitFile) -> bool:
    with part.uncompressed_path.open("rb") as file:
        for tag in part.tags:
            if tag.kind == _BLOCK_START:
                file.seek(tag.data_offset)
                if int.from_bytes(file.read(_INT32_BYTES), "big") in _EPOCH_BLOCKS:
                    return True
    return False


def _get_channels(recording: Any) -> list[Channel]:
    names_and_types = zip(recording.ch_names, recording.get_channel_types(), strict=True)
    return [Channel(name, channel_type, "V") for name, channel_type in names_and_types]


def _make_raw_source(raw: Any, warnings: list[str]) -> EegSource:
    rate_hz = float(raw.info["sfreq"])
    annotations = raw.annotations
    onsets_s = (annotations.onset - raw.first_time).tolist()
    labels = annotations.description.tolist()
    durations_s = annotations.duration.tolist()
    events = list(map(Event, onsets_s, labels, durations_s, strict=True))
    boundaries = {
        round(event.onset_s * rate_hz): None for event in events if event.label in _BOUNDARY_LABELS
    }
    segments = split_into_segments(dict(boundaries), int(raw.n_times), rate_hz, warnings)
    for skip in (event for event in events if event.label == _SKIP_LABEL):
        segments = _remove_skip(segments, skip, rate_hz)
    events_and_channels = [
        (event, names)
        for event, names in zip(events, annotations.ch_names, strict=True)
        if event.label not in (*_BOUNDARY_LABELS, _SKIP_LABEL)
    ]
    date = raw.info["meas_date"]
    return EegSource(
        "fif",
        _get_channels(raw),
        rate_hz,
        segments,
        partial(read_mne_block, raw),
        [event for event, names in events_and_channels if not names],
        date and date + timedelta(seconds=raw.first_time),
        warnings,
        channel_events=[
            (raw.ch_names.index(name), event)
            for event, names in events_and_channels
            for name in names
        ],
    )


def _make_epochs_source(epochs: Any, warnings: list[str]) -> EegSource:
    data = epochs.get_data(copy=False)
    if np.iscomplexobj(data):
        raise ValueError("its samples are complex numbers")
    rate_hz = float(epochs.info["sfreq"])
    epoch_count, _, epoch_length = data.shape
    sample_count = epoch_count * epoch_length
    segments = make_epoch_segments(
        range(0, sample_count, epoch_length), sample_count, rate_hz, warnings
    )
    window_s = (float(epochs.tmin), float(epochs.tmax))
    zeros_s = [segment.start_s - window_s[0] for segment in segments[:epoch_count]]
    names = {code: name for name, code in epochs.event_id.items()}
    # The columns of MNE's events are the sample, the previous value and the code.
    conditions = [names.get(code, str(code)) for code in epochs.events[:, 2]]
    events = list(map(Event, zeros_s, conditions, strict=True))
    if epochs.annotations is not None:
        events += list(_align_annotations(epochs, events))

    def read_values(columns: list[int], start: int, end: int) -> Array:
        end_epoch = (end + epoch_length - 1) // epoch_length
        block = data[start // epoch_length : end_epoch, columns]
        return np.hstack(block)[:, start % epoch_length :][:, : end - start]

    return EegSource(
        "fif",
        _get_channels(epochs),
        rate_hz,
        segments,
        read_values,
        events,
        warnings=warnings,
        trials=make_epoch_trials(zeros_s, conditions, window_s, rate_hz),
        epoch_window_s=window_s,
    )


def _align_annotations(epochs: Any, trials: list[Event]) -> Iterator[Event]:
    """Yield the annotations of `epochs` on the clock of `trials`, their time-locking events.

    Bad segments are clipped to each epoch. MNE's `get_annotations_per_epoch` takes quadratic time.
    """
    annotations = epochs.annotations
    period_s = 1 / epochs.info["sfreq"]
    labels = annotations.description.tolist()
    is_bad = np.array(list(map(is_marked_bad, labels, annotations.duration, strict=True)), bool)
    # From an annotation's first sample to its last. Other events count by their onset alone.
    extents_s = np.where(is_bad, np.maximum(annotations.duration - period_s, 0), 0)
    for trial, sample in zip(trials, epochs.events[:, 0], strict=True):
        # Event samples count at the rate before any decimation, which has no public accessor.
        onsets_s = annotations.onset - sample / np.ravel(epochs._raw_sfreq)[0]
        starts_before_end = onsets_s < epochs.tmax + period_s / 2
        ends_after_start = onsets_s + extents_s > epochs.tmin - period_s / 2
        for index in np.flatnonzero(starts_before_end & ends_after_start):
            if labels[index] == trial.label and abs(onsets_s[index]) < period_s:
                continue
            start_s = max(onsets_s[index], epochs.tmin)
            end_s = onsets_s[index] + annotations.duration[index]
            if is_bad[index]:
                end_s = min(end_s, epochs.tmax + period_s)
            duration_s = max(0.0, float(end_s - start_s))
            yield Event(trial.onset_s + float(start_s), labels[index], duration_s)


def _remove_skip(
    segments: list[ContiguousSegment], skip: Event, rate_hz: float
) -> list[ContiguousSegment]:
    """Return `segments` without the samples of `skip`, a pause that MNE fills with zeros."""
    skip_start, skip_end = (
        round(time_s * rate_hz) for time_s in (skip.onset_s, skip.onset_s + skip.duration_s)
    )
    ranges = []
    for start, end, _ in segments:
        if skip_start < skip_end:
            ranges += [(start, min(end, skip_start)), (max(start, skip_end), end)]
        else:
            ranges.append((start, end))
    return [ContiguousSegment(start, end, start / rate_hz) for start, end in ranges if start < end]


def _scan_split_files(
    path: Path, temporary_directory: Path, warnings: list[str]
) -> tuple[list[_SplitFile], bool]:
    """Return the files of the recording at `path`, and whether MNE can read them without repair."""
    parts: list[_SplitFile] = []
    is_intact = True
    while True:
        uncompressed_path = decompress_if_gzip(
            path, temporary_directory / f"decompressed-{len(parts)}"
        )
        with uncompressed_path.open("rb") as file:
            tags, is_truncated = _scan_tags(file, uncompressed_path.stat().st_size)
            next_name = _find_next_file_name(file, tags, path)
        parts.append(_SplitFile(path, uncompressed_path, tags, is_truncated))
        is_intact &= uncompressed_path == path and path.suffix == ".fif" and not is_truncated
        if not next_name:
            return parts, is_intact
        next_path = find_file_ignoring_case(path.parent, PureWindowsPath(next_name).name)
        if is_truncated or next_path is None or next_path in (part.path for part in parts):
            warnings.append(
                f"The recording is truncated: its next file, {next_name}, was not read."
            )
            return parts, False
        is_intact &= next_path.name == next_name
        path = next_path


def _scan_tags(file: BinaryIO, file_bytes: int) -> tuple[list[_Tag], bool]:
    """Return the complete tags of `file`, and whether it is truncated.

    A truncated data buffer is shortened to its complete samples.
    """
    tags: list[_Tag] = []
    offset = 0
    channel_count = 0
    depth = 0
    while 0 <= offset <= file_bytes - _TAG_HEADER.size:
        file.seek(offset)
        kind, data_type, length, next_offset = _TAG_HEADER.unpack(file.read(_TAG_HEADER.size))
        data_offset = offset + _TAG_HEADER.size
        remaining_bytes = file_bytes - data_offset
        if not 0 <= length <= remaining_bytes:
            sample_bytes = channel_count * _SAMPLE_BYTES.get(data_type, 0)
            if kind == _DATA_BUFFER and 0 < sample_bytes <= remaining_bytes:
                complete_bytes = remaining_bytes // sample_bytes * sample_bytes
                tags.append(_Tag(kind, data_type, complete_bytes, data_offset))
            break
        tags.append(_Tag(kind, data_type, length, data_offset))
        if kind == _BLOCK_START:
            depth += 1
        elif kind == _BLOCK_END:
            depth -= 1
        elif kind == _CHANNEL_COUNT:
            channel_count = int.from_bytes(file.read(_INT32_BYTES), "big")
        if next_offset < 0 or (not next_offset and data_offset + length == file_bytes):
            return tags, depth > 0
        if not next_offset:
            offset = data_offset + length
        elif next_offset > offset:
            offset = next_offset
        else:
            # A backward pointer could cause an infinite loop.
            break
    return tags, True


def _find_next_file_name(file: BinaryIO, tags: list[_Tag], path: Path) -> str:
    """Return the name of the file that continues `path`, or "" if its `tags` refer to none."""
    name = ""
    number = None
    is_next = True
    for tag in tags:
        if tag.kind in (_REFERENCE_ROLE, _REFERENCE_NAME, _REFERENCE_NUMBER):
            file.seek(tag.data_offset)
            content = file.read(min(tag.size, _MAX_REFERENCE_BYTES))
            if tag.kind == _REFERENCE_ROLE:
                is_next = int.from_bytes(content, "big") == _ROLE_NEXT_FILE
            elif is_next and tag.kind == _REFERENCE_NAME:
                name = name or decode_recorded_text(content)
            elif is_next:
                number = int.from_bytes(content[:_INT32_BYTES], "big")
    if name or number is None:
        return name
    # Old recorders give only the number.
    return re.sub(r"(-\d+)?(\.fif.*)?$", rf"-{number}\2", path.name, count=1)


def _write_repaired_copy(parts: list[_SplitFile], temporary_directory: Path) -> Path:
    """Copy the complete tags of `parts` into `temporary_directory`, and return the first file."""
    for index, part in enumerate(parts):
        has_later_samples = any(
            tag.kind in (_DATA_BUFFER, _EPOCH_SAMPLES)
            for later_part in parts[index + 1 :]
            for tag in later_part.tags
        )
        with (
            part.uncompressed_path.open("rb") as file,
            (temporary_directory / f"{index}.fif").open("wb") as output,
        ):
            for tag in part.tags:
                file.seek(tag.data_offset)
                # A directory pointer of -1 makes MNE scan the tags itself.
                content = (
                    b"\xff" * _INT32_BYTES
                    if tag.kind == _DIRECTORY_POINTER
                    else file.read(tag.size)
                )
                if tag.kind not in (_REFERENCE_NAME, _REFERENCE_NUMBER):
                    output.write(_encode_tag(tag.kind, tag.type, content))
                is_role = tag.kind == _REFERENCE_ROLE
                if is_role and has_later_samples and int.from_bytes(content) == _ROLE_NEXT_FILE:
                    next_name = f"{index + 1}.fif".encode()
                    output.write(_encode_tag(_REFERENCE_NAME, _STRING_TYPE, next_name))
    return temporary_directory / "0.fif"


def _encode_tag(kind: int, data_type: int, content: bytes) -> bytes:
    return _TAG_HEADER.pack(kind, data_type, len(content), 0) + content


READER = EegReader("FIF", _open_source)
