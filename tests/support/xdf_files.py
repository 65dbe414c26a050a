"""Write XDF files as LabRecorder does, and read any XDF file's raw streams."""

from typing import NamedTuple
from unittest import mock

import numpy as np

from gazewave.core.stream import Channel, StreamHeader
from gazewave.formats.xdf.chunks import SampleBuffer
from gazewave.formats.xdf.reader import has_valid_timestamps, read_contents
from gazewave.recording.xdf_writer import XdfWriter


class SentStream(NamedTuple):
    """A stream as its sender publishes it."""

    header: StreamHeader
    values: object
    # On the recorder's clock.
    time_s: np.ndarray
    # What the sender adds to its timestamps by using a clock other than LSL's.
    clock_error_s: float = 0.0
    hostname: str = "pc"


def make_stream(name, stream_type, channels, values, time_s, rate_hz=0, **options):
    """Return a stream. Each of `channels` is a label, or the arguments of a `Channel`."""
    channels = tuple(
        Channel(channel) if isinstance(channel, str) else Channel(*channel) for channel in channels
    )
    is_text = len(values) and isinstance(values[0][0], str)
    header = StreamHeader(name, stream_type, channels, rate_hz, "string" if is_text else "double64")
    return SentStream(header, values, np.asarray(time_s, float), **options)


def write_streams(path, *streams, has_offsets=True):
    """Write samples every 0.5 s, and a noisy clock offset every 5 s starting after 5 s."""
    rng = np.random.default_rng(0)
    time_s = np.concatenate([stream.time_s for stream in streams])
    write_times_s = np.arange(time_s.min(), time_s.max() + 1, 0.5)
    with XdfWriter(path) as writer:
        stream_ids = [
            writer.add_stream(
                stream.header.xml.replace("<desc>", f"<hostname>{stream.hostname}</hostname><desc>")
            )
            for stream in streams
        ]
        for index, write_time_s in enumerate(write_times_s[1:], 1):
            for stream_id, stream in zip(stream_ids, streams, strict=True):
                rows = slice(*np.searchsorted(stream.time_s, write_times_s[index - 1 : index + 1]))
                writer.write(
                    stream_id, stream.values[rows], stream.time_s[rows] + stream.clock_error_s
                )
                if has_offsets and index % 10 == 0:
                    writer.write_clock_offset(stream_id, write_time_s + 0.2, rng.normal(0, 2e-5))
    return path


def read_xdf(path):
    """Return the streams in the complete chunks of `path`, without a truncated chunk's samples."""
    with mock.patch.object(SampleBuffer, "add_truncated_chunk"):
        return read_contents(path, lambda header: slice(None)).streams


def has_damaged_stream(path):
    """Return whether a stream of `path` has invalid timestamps or fewer samples than declared."""
    contents = read_contents(path, lambda header: slice(0))
    # LabRecorder's footers often count one sample too few, which is harmless.
    return any(
        (declared_count or 0) > len(stream.time_s) or not has_valid_timestamps(stream.time_s)
        for stream, declared_count in zip(
            contents.streams, contents.declared_sample_counts, strict=True
        )
    )
