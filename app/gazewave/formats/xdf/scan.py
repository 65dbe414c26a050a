"""Scan a session's XDF files in one fast pass, with little memory.

This relies on gazewave's recorder: every sample has a timestamp, on this computer's clock.
"""

import bisect
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gazewave.core.electrodes import find_scalp_columns
from gazewave.core.geometry import Array
from gazewave.core.stream import StreamHeader
from gazewave.formats.xdf import chunks as xdf_chunks
from gazewave.formats.xdf.chunks import STREAM_ID_BYTES


class _ChunkLocation(NamedTuple):
    """Where the samples from index `start` to before `end` are stored."""

    path: Path
    byte_offset: int
    start: int
    end: int


class ScannedStream:
    """One stream's summary in memory. `read_rows` loads the other values from disk."""

    def __init__(self, header: StreamHeader) -> None:
        self.header = header
        # The timestamp and text of each marker.
        self.markers: list[tuple[float, str]] = []
        self._scalp_columns = list(find_scalp_columns(header)) if header.type == "EEG" else []
        self._summary_columns = [header.counter_column or 0]
        if not self._scalp_columns:
            self._summary_columns += [0, 1]
        self._layout = None if header.format == "string" else header.xdf_sample_dtype
        self._chunks: list[_ChunkLocation] = []
        # For each chunk, the three arrays that `get_summary` returns.
        self._summaries: list[tuple[Array, ...]] = []

    def __len__(self) -> int:
        return self._chunks[-1].end if self._chunks else 0

    def get_summary(self) -> tuple[Array, Array, Array]:
        """Return the timestamps, the summary columns, and whether no electrode has a value.

        The summary columns are the counter (or else the first channel) and, except for EEG, the
        first two channels.
        """
        time_s, values, is_blank = (
            np.concatenate(part) for part in zip(*self._summaries, strict=True)
        )
        return time_s, values, is_blank

    def read_rows(self, start: int, end: int) -> Array:
        """Return all channels of the samples from index `start` to before `end`."""
        low = bisect.bisect(self._chunks, start, key=lambda chunk: chunk.end)
        high = bisect.bisect_left(self._chunks, end, key=lambda chunk: chunk.start)
        chunks = self._chunks[low:high]
        layout = self.header.xdf_sample_dtype
        blocks = [
            np.fromfile(chunk.path, layout, chunk.end - chunk.start, offset=chunk.byte_offset)
            for chunk in chunks
        ]
        values = np.concatenate([rows["values"] for rows in blocks])
        return values[start - chunks[0].start : end - chunks[0].start]

    def add_chunk(self, content: bytes, path: Path, end_byte: int) -> None:
        """Add the samples chunk `content`, which ends at `end_byte` in the file `path`."""
        if (layout := self._layout) is None:
            samples = xdf_chunks.SampleBuffer(self.header, slice(None))
            samples.add_chunk(content)
            rows, time_s = samples.to_arrays()
            self.markers += zip(time_s.tolist(), (row[0] for row in rows), strict=True)
            return
        # The samples follow the stream ID and the sample count, whose first byte is its size.
        count_bytes = 1 + content[STREAM_ID_BYTES]
        body = memoryview(content)[STREAM_ID_BYTES + count_bytes :]
        if len(body) % layout.itemsize or not (rows := np.frombuffer(body, layout))["size"].all():
            raise xdf_chunks.CorruptChunkError
        values = rows["values"]
        is_blank = np.zeros(len(rows), bool)
        if self._scalp_columns and np.isnan(values[:, self._scalp_columns[0]]).any():
            is_blank = np.isnan(values[:, self._scalp_columns]).all(axis=1)
        self._summaries.append((rows["time"].copy(), values[:, self._summary_columns], is_blank))
        self._chunks.append(
            _ChunkLocation(path, end_byte - len(body), len(self), len(self) + len(rows))
        )


class SessionScan(NamedTuple):
    """The result of `scan_parts`."""

    # By stream type in lower case, with all files concatenated.
    streams: dict[str, ScannedStream]
    # The files that were never closed, or are partly unreadable.
    incomplete_parts: list[Path]


def scan_parts(parts: Sequence[Path]) -> SessionScan:
    """Scan `parts`, the XDF files of one session in recording order."""
    streams: dict[str, ScannedStream] = {}
    return SessionScan(streams, [path for path in parts if not _scan_file(path, streams)])


def _scan_file(path: Path, streams: dict[str, ScannedStream]) -> bool:
    """Add the samples of `path` to `streams`, and return whether the file is complete."""
    by_id: dict[bytes, ScannedStream] = {}
    has_footer = False

    def add_chunk(tag: int, content: bytes) -> None:
        nonlocal has_footer
        stream_id = content[:STREAM_ID_BYTES]
        has_footer = tag == xdf_chunks.FOOTER
        if tag == xdf_chunks.STREAM_HEADER:
            header = StreamHeader.from_xml(content[STREAM_ID_BYTES:].decode())
            by_id[stream_id] = streams.setdefault(header.type.lower(), ScannedStream(header))
        elif tag == xdf_chunks.SAMPLES and stream_id in by_id:
            by_id[stream_id].add_chunk(content, path, file.tell())

    with path.open("rb") as file, contextlib.suppress(ValueError, SyntaxError):
        return not xdf_chunks.scan_chunks(file, add_chunk) and has_footer
    return False
