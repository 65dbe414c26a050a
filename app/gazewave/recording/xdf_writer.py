"""An incremental XDF 1.0 writer (pyxdf only reads). A truncated file still opens."""

import errno
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.stream import StreamHeader
from gazewave.formats.xdf import chunks

_MAX_PENDING_BYTES = 4_000_000
# Each XDF sample starts with the size of its timestamp, a float64.
_TIMESTAMP_BYTES = 8


@dataclass
class _WrittenStream:
    """The totals of one stream, for its footer."""

    header: StreamHeader
    sample_count: int = 0
    first_s: float = 0.0
    last_s: float = 0.0
    # Each clock offset as (sender_time_s, offset_s).
    offsets: list[tuple[float, float]] = field(default_factory=list)


class XdfWriter:
    """A context manager that appends chunks to a new XDF file and writes its footers on exit."""

    def __init__(self, path: Path, reserve_path: Path | None = None) -> None:
        """Create `path`. If the disk fills, `reserve_path` is deleted to make space."""
        # Mode "x" fails if the file exists: a recording is never overwritten.
        self._file = path.open("xb", buffering=0)
        self._streams: dict[int, _WrittenStream] = {}
        self._pending = bytearray(chunks.MAGIC)
        self._reserve_path = reserve_path
        # Whether the disk has filled and the reserve file was deleted.
        self.is_full = False
        self._append_chunk(
            chunks.FILE_HEADER, b'<?xml version="1.0"?><info><version>1.0</version></info>'
        )

    def add_stream(self, xml: str) -> int:
        """Write the stream header `xml` and return the new stream's ID."""
        stream_id = len(self._streams) + 1
        self._streams[stream_id] = _WrittenStream(StreamHeader.from_xml(xml))
        self._append_chunk(chunks.STREAM_HEADER, struct.pack("<I", stream_id) + xml.encode())
        return stream_id

    def write(self, stream_id: int, values: Array | Sequence[Sequence[str]], time_s: Array) -> None:
        """Append `values` (sample_count, channel_count) and their timestamps `time_s`."""
        if not len(time_s):
            return
        stream = self._streams[stream_id]
        if stream.header.format == "string":
            body = b"".join(map(_encode_text_sample, values, time_s, strict=True))
        else:
            rows = np.empty(len(time_s), stream.header.xdf_sample_dtype)
            rows["size"] = _TIMESTAMP_BYTES
            rows["time"] = time_s
            rows["values"] = values
            body = rows.tobytes()
        self._append_chunk(
            chunks.SAMPLES, struct.pack("<I", stream_id) + chunks.encode_varint(len(time_s)) + body
        )
        if not stream.sample_count:
            stream.first_s = float(time_s[0])
        stream.sample_count += len(time_s)
        stream.last_s = float(time_s[-1])

    def get_sample_count(self, stream_id: int) -> int:
        """Return the number of samples written to `stream_id`."""
        return self._streams[stream_id].sample_count

    def write_clock_offset(self, stream_id: int, sender_time_s: float, offset_s: float) -> None:
        """Append the clock offset `offset_s` that was measured at `sender_time_s`."""
        self._streams[stream_id].offsets.append((sender_time_s, offset_s))
        self._append_chunk(
            chunks.CLOCK_OFFSET, struct.pack("<Idd", stream_id, sender_time_s, offset_s)
        )

    def write_boundary(self) -> None:
        """Append a boundary chunk, at which a reader can resynchronize after corruption."""
        self._append_chunk(chunks.BOUNDARY, chunks.BOUNDARY_BYTES)

    def flush(self, fsync: bool = False) -> None:
        """Write the pending chunks, to survive a crash or, with `fsync`, a power failure."""
        try:
            self._write_pending()
        except OSError as error:
            if self._reserve_path is None or not is_disk_full_error(error):
                raise
            self.is_full = True
            self._reserve_path.unlink(missing_ok=True)
            self._write_pending()
        if fsync:
            os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._file:
            for stream_id, stream in self._streams.items():
                self._append_chunk(
                    chunks.FOOTER, struct.pack("<I", stream_id) + _format_footer(stream).encode()
                )
            self.flush(fsync=True)

    def _append_chunk(self, tag: int, content: bytes) -> None:
        self._pending += chunks.encode_chunk(tag, content)
        if len(self._pending) > _MAX_PENDING_BYTES:
            self.flush()

    def _write_pending(self) -> None:
        """Write all pending chunks or none, so that the file never ends in a partial chunk."""
        start = self._file.tell()
        written_bytes = 0
        try:
            while written_bytes < len(self._pending):
                written_bytes += self._file.write(self._pending[written_bytes:])
        except OSError:
            self._file.truncate(self._file.seek(start))
            raise
        self._pending.clear()


def is_disk_full_error(error: OSError) -> bool:
    """Return whether `error` means that the disk or the user's quota is full."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def _encode_text_sample(texts: Sequence[str], time_s: float) -> bytes:
    encoded = (text.encode(errors="surrogateescape") for text in texts)
    return struct.pack("<Bd", _TIMESTAMP_BYTES, time_s) + b"".join(
        chunks.encode_varint(len(text)) + text for text in encoded
    )


def _format_footer(stream: _WrittenStream) -> str:
    offsets = "".join(
        f"<offset><time>{time_s}</time><value>{offset_s}</value></offset>"
        for time_s, offset_s in stream.offsets
    )
    return (
        f'<?xml version="1.0"?><info><first_timestamp>{stream.first_s}</first_timestamp>'
        f"<last_timestamp>{stream.last_s}</last_timestamp>"
        f"<sample_count>{stream.sample_count}</sample_count>"
        f"<clock_offsets>{offsets}</clock_offsets></info>"
    )
