"""Group the streams of a recording's files by sender, and put each sender's samples in sequence."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.geometry import Array
from gazewave.core.signals import Correction
from gazewave.formats.xdf.reader import MAX_BACKWARD_STEP_S, MAX_TIMESTAMP_S, XdfStream
from gazewave.formats.xdf.stream_types import classify_stream

# With more backward jumps, the timestamps are corrupt.
_MAX_JUMP_COUNT = 100
# Each file has its own clock offsets, so the two timestamps of a duplicated sample differ slightly.
_DUPLICATE_TOLERANCE_S = 0.005


def group_by_sender(parts: Sequence[list[XdfStream]]) -> list[list[XdfStream]]:
    """Return the streams of each sender in `parts`, the files of one recording.

    A restarted recorder begins a new file, and a restarted sender a new stream.
    """
    senders_by_key: dict[object, list[list[XdfStream]]] = {}
    for file_streams in parts:
        nonempty_streams = [stream for stream in file_streams if len(stream.time_s)]
        for stream in sorted(nonempty_streams, key=lambda stream: stream.time_s[0]):
            header = stream.header
            key = (header.name, header.channels, header.rate_hz, classify_stream(header))
            senders = senders_by_key.setdefault(key, [])
            for sender_streams in senders:
                previous = sender_streams[-1]
                is_same_file = any(previous is candidate for candidate in file_streams)
                if not (is_same_file and _are_concurrent(previous, stream)):
                    sender_streams.append(stream)
                    break
            else:
                senders.append([stream])
    return [sender_streams for senders in senders_by_key.values() for sender_streams in senders]


def _are_concurrent(earlier: XdfStream, later: XdfStream) -> bool:
    """Return whether two streams overlap in time, and so are two devices with the same name."""
    overlap_s = earlier.time_s[-1] - later.time_s[0]
    return classify_stream(later.header) != "markers" and bool(overlap_s > MAX_BACKWARD_STEP_S)


def concatenate_streams(streams: list[XdfStream], warnings: list[str]) -> list[XdfStream]:
    """Return the samples of one sender's `streams` as consecutive segments, without duplicates.

    Repaired timestamps and clock resets are reported in `warnings`.
    """
    segments: list[XdfStream] = []
    for stream in streams:
        repaired_stream = _repair_timestamps(stream, warnings)
        for index, segment in enumerate(_split_at_clock_resets(repaired_stream)):
            start_s = segment.time_s[0]
            last_s = segments[-1].time_s[-1] if segments else -np.inf
            follows_clock_reset = index > 0 or (
                bool(segments) and start_s < segments[0].time_s[0] - MAX_BACKWARD_STEP_S
            )
            if follows_clock_reset:
                if start_s <= last_s:
                    segment = _shift_after(segment, last_s, warnings)
            elif start_s < last_s + _DUPLICATE_TOLERANCE_S:
                duplicate_count = _count_duplicate_samples(segment, segments[-1])
                segment = segment._replace(
                    time_s=segment.time_s[duplicate_count:], values=segment.values[duplicate_count:]
                )
            if len(segment.time_s):
                segments.append(segment)
    return segments


def _count_duplicate_samples(segment: XdfStream, previous: XdfStream) -> int:
    """Return how many of the first samples of `segment` are also in `previous`."""
    distances_s = np.abs(segment.time_s - previous.time_s[-1])
    nearby_indices = np.flatnonzero(distances_s < _DUPLICATE_TOLERANCE_S)
    matches = [
        index
        for index in nearby_indices
        if np.array_equal(segment.values[index], previous.values[-1], equal_nan=True)
    ]
    if matches:
        return 1 + min(matches, key=lambda index: distances_s[index])
    return len(segment.time_s) if segment.time_s[-1] < previous.time_s[-1] else 0


def _repair_timestamps(stream: XdfStream, warnings: list[str]) -> XdfStream:
    """Interpolate each timestamp of `stream` that is not finite, or is far from both neighbours."""
    time_s = stream.time_s
    valid_indices = np.flatnonzero(np.abs(time_s) < MAX_TIMESTAMP_S)
    steps_s = np.diff(time_s[valid_indices])
    is_outlier = (np.minimum(steps_s[:-1], steps_s[1:]) < -MAX_BACKWARD_STEP_S) & (
        np.maximum(steps_s[:-1], steps_s[1:]) > MAX_BACKWARD_STEP_S
    )
    valid_indices = np.delete(valid_indices, np.flatnonzero(is_outlier) + 1)
    if len(valid_indices) == len(time_s):
        return stream
    if not len(valid_indices):
        raise GazewaveError("its timestamps are invalid")
    warnings.append(
        f"{stream.header.name} has "
        f"{format_count(len(time_s) - len(valid_indices), 'corrupt timestamp')}, interpolated "
        "from those on either side."
    )
    return stream._replace(
        time_s=np.interp(np.arange(len(time_s)), valid_indices, time_s[valid_indices])
    )


def _split_at_clock_resets(stream: XdfStream) -> Iterator[XdfStream]:
    jumps: Array = np.flatnonzero(np.diff(stream.time_s) < -MAX_BACKWARD_STEP_S) + 1
    if len(jumps) > _MAX_JUMP_COUNT:
        raise GazewaveError("its timestamps are invalid")
    for start, end in pairwise((0, *jumps, len(stream.time_s))):
        yield stream._replace(
            time_s=stream.time_s[start:end],
            values=stream.values[start:end],
            corrections=() if start else stream.corrections,
        )


def _shift_after(segment: XdfStream, last_s: float, warnings: list[str]) -> XdfStream:
    """Return `segment`, moved to start one second after `last_s`, and add a warning."""
    text = (
        f"The clock of {segment.header.name} jumps back at {last_s:.1f} s, and the file does not "
        "record by how much. The following samples were placed a second later, and are not "
        "synchronized with other streams."
    )
    at_s = float(segment.time_s[0])
    correction = Correction(method="clock reset", text=text, offset_s=last_s + 1 - at_s, at_s=at_s)
    warnings.append(text)
    return segment._replace(
        time_s=correction.apply(segment.time_s), corrections=(*segment.corrections, correction)
    )
