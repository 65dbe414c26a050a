"""Read XDF, and convert every stream that has LSL timestamps to the recorder's clock.

pyxdf applies the clock offsets. The chunks are parsed here, because pyxdf decodes sample by
sample, loads every channel into memory, and fails on some truncated files.
"""

import contextlib
import io
import logging
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyxdf

from gazewave.core.files import create_temporary_directory
from gazewave.core.formatting import format_count
from gazewave.core.geometry import Array
from gazewave.core.signals import Correction
from gazewave.core.stream import Channel, StreamHeader
from gazewave.formats.compression import decompress_if_gzip
from gazewave.formats.eeg.base import wrap_read_errors
from gazewave.formats.eeg.channels import MAX_CHANNEL_COUNT
from gazewave.formats.xdf import chunks
from gazewave.formats.xdf.chunks import STREAM_ID_BYTES
from gazewave.formats.xdf.clocks import ClockOffset, ForeignClock, StreamTiming, assign_clocks

# Timestamps that were assigned block by block step back by less than this.
MAX_BACKWARD_STEP_S = 1.0
# Three centuries. A larger timestamp is corrupt.
MAX_TIMESTAMP_S = 1e10
_MAX_STREAM_COUNT = 1000
# The stream ID, the collection time and the offset.
_CLOCK_OFFSET_BYTES = 20
# All that pyxdf needs of a stream to correct its clock.
_MINIMAL_HEADER = StreamHeader(
    "stream", "", (Channel("1"),), rate_hz=0, format="float32"
).xml.encode()


class XdfStream(NamedTuple):
    """One stream of an XDF file."""

    header: StreamHeader
    time_s: Array
    values: Any
    # False where the recorder never wrote the footer, as after a crash.
    has_footer: bool
    # The conversions to the recorder's clock: one for each interval between sender clock resets.
    corrections: tuple[Correction, ...] = ()
    # Set if the timestamps are not LSL's. They are then uncorrected.
    clock: ForeignClock | None = None
    invalid_text_count: int = 0


class XdfContents(NamedTuple):
    """The streams of an XDF file, and what could not be read."""

    streams: list[XdfStream]
    # For each stream, the sample count in its footer.
    declared_sample_counts: list[int | None]
    unreadable_bytes: int
    # When the recorder started, if the file header declares it.
    started_at: datetime | None = None
    unread_stream_count: int = 0


def read_contents(path: Path, select_columns: Callable[[StreamHeader], slice]) -> XdfContents:
    """Read every complete sample of `path`, in the channels that `select_columns` returns."""
    logging.getLogger("pyxdf").setLevel(logging.CRITICAL)
    reader = _ChunkCollector(select_columns)
    with wrap_read_errors(path, "XDF"), create_temporary_directory() as temporary_directory:
        with decompress_if_gzip(path, Path(temporary_directory, "decompressed")).open("rb") as file:
            unreadable_bytes = chunks.scan_chunks(
                file, reader.add_chunk, reader.add_truncated_chunk
            )
        loaded = reader.synchronize_streams()
    declared_counts = [
        reader.declared_sample_counts.get(stream["info"]["stream_id"]) for stream in loaded
    ]
    streams = [
        XdfStream(
            reader.headers[stream["info"]["stream_id"]],
            stream["time_stamps"],
            stream["time_series"],
            has_footer=stream["info"]["stream_id"] in reader.declared_sample_counts,
            corrections=stream["corrections"],
            clock=stream["clock"],
            invalid_text_count=stream["invalid_text_count"],
        )
        for stream in loaded
    ]
    return XdfContents(
        streams, declared_counts, unreadable_bytes, reader.started_at, len(reader.unread_stream_ids)
    )


def list_file_warnings(contents: XdfContents) -> Iterator[str]:
    """Yield a warning for each truncation, missing footer or undecodable text in `contents`."""
    if contents.unreadable_bytes:
        byte_count = format_count(contents.unreadable_bytes, "byte")
        yield f"The file is truncated or damaged: {byte_count} could not be read."
    if contents.unread_stream_count:
        yield (
            f"{format_count(contents.unread_stream_count, 'stream')} could not be read: a header "
            f"is damaged, or there are more than {MAX_CHANNEL_COUNT:,} channels or "
            f"{_MAX_STREAM_COUNT:,} streams."
        )
    for stream, declared_count in zip(
        contents.streams, contents.declared_sample_counts, strict=True
    ):
        name = stream.header.name
        sample_count = len(stream.time_s)
        if not stream.has_footer:
            yield f"{name} has no footer, so its recording was truncated or not closed properly."
        # LabRecorder's footers often count one sample too few, which is harmless.
        if declared_count and declared_count > sample_count:
            expected = format_count(declared_count, "sample")
            yield f"{name} should have {expected}, but only {sample_count:,} could be read."
        if stream.invalid_text_count:
            yield (
                f"{name} has {format_count(stream.invalid_text_count, 'marker')} in an unknown "
                "text encoding. Their non-ASCII bytes are shown as escapes, such as \\x81."
            )


def has_valid_timestamps(time_s: Array) -> bool:
    """Return whether `time_s` is finite, in range, and without a large backward step."""
    return bool(
        (np.abs(time_s) < MAX_TIMESTAMP_S).all() and (np.diff(time_s) > -MAX_BACKWARD_STEP_S).all()
    )


class _ChunkCollector:
    """Collects the chunks of a file, and has pyxdf synchronize the streams' clocks.

    pyxdf is given the file without its samples, and then each stream's timestamps as one array.
    """

    def __init__(self, select_columns: Callable[[StreamHeader], slice]) -> None:
        self.headers: dict[int, StreamHeader] = {}
        # For each stream that has a footer.
        self.declared_sample_counts: dict[int, int | None] = {}
        self.started_at: datetime | None = None
        # The streams whose headers are damaged or exceed the limits.
        self.unread_stream_ids: set[int] = set()
        self._select_columns = select_columns
        self._samples: dict[int, chunks.SampleBuffer] = {}
        self._metadata_chunks = [chunks.MAGIC]
        self._hostnames: dict[int, str] = {}
        self._offsets = defaultdict[int, list[ClockOffset]](list)

    def add_chunk(self, tag: int, content: bytes) -> None:
        """Store the chunk with `tag` and `content`, or raise `CorruptChunkError`."""
        stream_id = int.from_bytes(content[:STREAM_ID_BYTES], "little")
        if tag == chunks.STREAM_HEADER:
            self._add_header(stream_id, content)
        elif stream_id in self.unread_stream_ids and stream_id not in self.headers:
            return
        elif tag in (chunks.SAMPLES, chunks.CLOCK_OFFSET, chunks.FOOTER):
            if stream_id not in self._samples:
                raise chunks.CorruptChunkError
            if tag == chunks.SAMPLES:
                self._samples[stream_id].add_chunk(content)
            elif tag == chunks.FOOTER:
                self._add_footer(stream_id, content)
            elif len(content) != _CLOCK_OFFSET_BYTES:
                raise chunks.CorruptChunkError
            else:
                self._add_offset(stream_id, content)
        elif tag == chunks.BOUNDARY and content != chunks.BOUNDARY_BYTES:
            raise chunks.CorruptChunkError
        elif tag == chunks.FILE_HEADER and (match := re.search(rb"<datetime>([^<]+)", content)):
            with contextlib.suppress(ValueError):
                self.started_at = datetime.fromisoformat(match[1].decode())

    def add_truncated_chunk(self, content: bytes) -> None:
        """Store the complete samples in `content`, the start of a samples chunk."""
        if (
            samples := self._samples.get(int.from_bytes(content[:STREAM_ID_BYTES], "little"))
        ) is not None:
            samples.add_truncated_chunk(content)

    def synchronize_streams(self) -> list[dict[str, Any]]:
        """Return pyxdf's stream dictionaries, with the values, corrections and clock added."""
        arrays_by_id = {key: samples.to_arrays() for key, samples in self._samples.items()}
        # An empty chunk makes pyxdf call `on_chunk`, which then supplies the timestamps.
        empty_chunks = [
            chunks.encode_chunk(
                chunks.SAMPLES, key.to_bytes(STREAM_ID_BYTES, "little") + chunks.encode_varint(0)
            )
            for key, (_, time_s) in arrays_by_id.items()
            if len(time_s)
        ]
        # pyxdf's dejittering would smear a tracker's lost samples over the entire recording.
        streams, _ = pyxdf.load_xdf(
            io.BytesIO(b"".join(self._metadata_chunks + empty_chunks)),
            on_chunk=lambda no_values, _, header, key: (no_values, arrays_by_id[key][1], header),
            synchronize_clocks=True,
            dejitter_timestamps=False,
        )
        timings = []
        for stream in streams:
            stream_id = stream["info"]["stream_id"]
            values, raw_time_s = arrays_by_id[stream_id]
            header = self.headers[stream_id]
            stream["corrections"] = tuple(_list_clock_corrections(stream, raw_time_s))
            stream["invalid_text_count"] = self._samples[stream_id].invalid_text_count
            # pyxdf drops the stray samples that liblsl may send as an outlet closes.
            sample_count = len(stream["time_stamps"])
            stream["time_series"] = values[:sample_count]
            timings.append(
                StreamTiming(
                    header.name,
                    self._hostnames[stream_id],
                    header.rate_hz,
                    raw_time_s[:sample_count],
                    stream["time_stamps"],
                    self._offsets[stream_id],
                )
            )
        for stream, timing, clock in zip(streams, timings, assign_clocks(timings), strict=True):
            stream["clock"] = clock
            if clock:
                # The drift of the offsets, extrapolated to Unix time, is an error of minutes.
                stream["time_stamps"] = timing.raw_time_s
                stream["corrections"] = ()
        return list(streams)

    def _add_offset(self, stream_id: int, content: bytes) -> None:
        time_s, offset_s = struct.unpack("<dd", content[STREAM_ID_BYTES:])
        if abs(time_s) < MAX_TIMESTAMP_S and abs(offset_s) < MAX_TIMESTAMP_S:
            self._metadata_chunks.append(chunks.encode_chunk(chunks.CLOCK_OFFSET, content))
            sample_count = len(self._samples[stream_id])
            self._offsets[stream_id].append(ClockOffset(time_s, offset_s, sample_count))

    def _add_header(self, stream_id: int, content: bytes) -> None:
        # liblsl copies each field's bytes as it receives them, so their encodings can differ.
        fields = re.split(rb"(?=<)", content[STREAM_ID_BYTES:])
        decoded = {field: chunks.decode_field(field)[0] for field in set(fields)}
        xml = "".join(decoded[field] for field in fields)
        try:
            info = ElementTree.fromstring(xml)
            channel_count = int(info.findtext("channel_count", "0"))
            if channel_count > MAX_CHANNEL_COUNT or len(self.headers) >= _MAX_STREAM_COUNT:
                raise chunks.CorruptChunkError
            header = StreamHeader.from_xml(xml)
            if channel_count < 1 or stream_id in self.headers or not 0 <= header.rate_hz < np.inf:
                raise chunks.CorruptChunkError
            self._samples[stream_id] = chunks.SampleBuffer(header, self._select_columns(header))
        except SyntaxError, ValueError, KeyError, chunks.CorruptChunkError:
            # The chunk's length was valid, so the other streams are unaffected.
            self.unread_stream_ids.add(stream_id)
            return
        self.headers[stream_id] = header
        self._hostnames[stream_id] = info.findtext("hostname", "")
        self._metadata_chunks.append(
            chunks.encode_chunk(chunks.STREAM_HEADER, content[:STREAM_ID_BYTES] + _MINIMAL_HEADER)
        )

    def _add_footer(self, stream_id: int, content: bytes) -> None:
        match = re.search(rb"<sample_count>(\d{1,15})</sample_count>", content)
        self.declared_sample_counts[stream_id] = int(match[1]) if match else None
        if match:
            footer = b"<info>%b</info>" % match[0]
            self._metadata_chunks.append(
                chunks.encode_chunk(chunks.FOOTER, content[:STREAM_ID_BYTES] + footer)
            )


def _list_clock_corrections(stream: dict[str, Any], raw_time_s: Array) -> Iterator[Correction]:
    for segment_index, (first, last) in enumerate(stream["info"]["clock_segments"]):
        at_s, end_s = raw_time_s[[first, last]].tolist()
        corrected_start_s, corrected_end_s = stream["time_stamps"][[first, last]].tolist()
        offset_s = corrected_start_s - at_s
        span_s = end_s - at_s
        drift_ppm = 1e6 * (corrected_end_s - end_s - offset_s) / span_s if span_s else 0.0
        if np.isfinite([offset_s, drift_ppm]).all():
            yield Correction(
                method="clock offsets",
                text=("After a reset, the" if segment_index else "The")
                + f" sender's clock was moved by {offset_s:+.4f} s and {drift_ppm:+.1f} ppm to the "
                "recorder's, by the offsets that LSL measured.",
                offset_s=offset_s,
                drift_ppm=drift_ppm,
                at_s=at_s,
            )
