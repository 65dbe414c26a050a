"""Parse the chunks of a possibly corrupt or truncated XDF file, and decode samples in bulk.

A chunk is its length as a variable-length integer, a tag, and its content. A samples chunk
contains a stream ID, the sample count, and the samples. Each sample starts with one byte, the size
of its timestamp, which is 0 if the timestamp is omitted.
"""

import io
import struct
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.stream import StreamHeader
from gazewave.core.text import decode_text

MAGIC = b"XDF:"
# Chunk tags.
FILE_HEADER, STREAM_HEADER, SAMPLES, CLOCK_OFFSET, BOUNDARY, FOOTER = range(1, 7)
BOUNDARY_BYTES = bytes.fromhex("43A546DCCBF5410FB30ED5467383CBE4")
_MAX_CHUNK_BYTES = 1 << 31
_TIMESTAMP = struct.Struct("<d")
STREAM_ID_BYTES = 4
_TAG_BYTES = 2
# The possible values of a variable-length integer's first byte: the size of the value after it.
_VARINT_SIZES = (1, 4, 8)
_SEARCH_BLOCK_BYTES = 1 << 16


class CorruptChunkError(Exception):
    """A chunk contradicts its own length or its stream's header."""


def encode_varint(number: int) -> bytes:
    """Return `number` as XDF's variable-length integer: its size in bytes, then its value."""
    size = next(size for size in _VARINT_SIZES if number < 256**size)
    return bytes([size]) + number.to_bytes(size, "little")


def encode_chunk(tag: int, content: bytes) -> bytes:
    """Return the bytes of a chunk with `tag` and `content`."""
    return encode_varint(len(content) + _TAG_BYTES) + struct.pack("<H", tag) + content


def decode_field(content: bytes) -> tuple[str, bool]:
    """Return the text of one marker or header field, and whether `content` is valid text.

    Invalid text is returned with its non-ASCII bytes as escapes, so distinct markers stay distinct.
    `decode_recorded_text` would instead show Latin-1 letters, and could not report the problem.
    """
    try:
        return decode_text(content, "A field"), True
    except GazewaveError:
        # Without the b and the quotes of the literal.
        return repr(content)[2:-1], False


def scan_chunks(
    file: io.BufferedIOBase,
    on_chunk: Callable[[int, bytes], None],
    on_truncated_chunk: Callable[[bytes], None] | None = None,
) -> int:
    """Call `on_chunk` for each complete chunk in `file`. Return the number of unreadable bytes.

    After a corrupt chunk, parsing resumes at the next boundary chunk. If the file ends inside a
    samples chunk, `on_truncated_chunk` receives the part that exists.
    """
    end = file.seek(0, io.SEEK_END)
    file.seek(0)
    if file.read(len(MAGIC)) != MAGIC:
        raise ValueError("it does not begin with XDF:")
    start = file.tell()
    unreadable_bytes = 0
    while first_byte := file.read(1):
        length_bytes = first_byte[0]
        # The length includes the tag. It stays 0, which is invalid, if its own size is invalid.
        length = 0
        if length_bytes in _VARINT_SIZES:
            length = int.from_bytes(file.read(length_bytes), "little")
        tag_offset = start + 1 + length_bytes
        tag = int.from_bytes(file.read(_TAG_BYTES), "little")
        next_start = tag_offset + length
        try:
            if not _TAG_BYTES <= length <= _MAX_CHUNK_BYTES or next_start > end:
                raise CorruptChunkError
            on_chunk(tag, file.read(length - _TAG_BYTES))
        except CorruptChunkError:
            boundary_end = _seek_boundary(file, start)
            if (
                on_truncated_chunk
                and tag == SAMPLES
                and length
                and next_start > boundary_end == end
            ):
                file.seek(tag_offset + _TAG_BYTES)
                on_truncated_chunk(file.read())
            next_start = boundary_end
            unreadable_bytes += boundary_end - start
        start = next_start
    return unreadable_bytes


def _seek_boundary(file: io.BufferedIOBase, start: int) -> int:
    """Move `file` past the next boundary chunk after `start`, or to its end. Return the offset."""
    file.seek(start)
    window = b""
    while block := file.read(_SEARCH_BLOCK_BYTES):
        window = window[-len(BOUNDARY_BYTES) :] + block
        if (index := window.find(BOUNDARY_BYTES)) >= 0:
            return file.seek(file.tell() - len(window) + index + len(BOUNDARY_BYTES))
    return file.tell()


class SampleBuffer:
    """The decoded samples of one stream. Only `columns` are stored."""

    def __init__(self, header: StreamHeader, columns: slice) -> None:
        self._step_s = 1 / header.rate_hz if header.rate_hz > 0 else 0.0
        self._channel_count = len(header.channels)
        self._columns = columns
        self._timestamps = array("d")
        self._numbers = bytearray()
        self._texts: list[list[str]] = []
        self._decode_field = cache(decode_field)
        self.invalid_text_count = 0
        # None for a stream of text.
        self._dtype = None
        if header.format != "string":
            self._row_dtype = header.xdf_sample_dtype
            self._dtype = self._row_dtype["values"].base

    def __len__(self) -> int:
        return len(self._timestamps)

    def add_chunk(self, content: bytes) -> None:
        """Append all samples in the chunk `content`, or none and raise `CorruptChunkError`."""
        try:
            sample_count, start = _decode_varint(content, STREAM_ID_BYTES)
            if self._dtype is None:
                self._add_texts(content, start, sample_count)
            elif len(content) - start == sample_count * self._row_dtype.itemsize:
                rows = np.frombuffer(content, self._row_dtype, offset=start)
                # At this length, every sample must have a timestamp.
                if 0 in content[start :: self._row_dtype.itemsize]:
                    raise CorruptChunkError
                self._timestamps.frombytes(rows["time"].tobytes())
                self._numbers += rows["values"][:, self._columns].tobytes()
            else:
                self._add_partly_timestamped(content, start, sample_count, self._dtype)
        except IndexError, struct.error:
            raise CorruptChunkError from None

    def add_truncated_chunk(self, content: bytes) -> None:
        """Append the complete samples in `content`, the start of a chunk."""
        sample_count = 0
        with suppress(IndexError, CorruptChunkError):
            declared_count, start = _decode_varint(content, STREAM_ID_BYTES)
            end = offset = start
            while sample_count < declared_count and content[offset] in (0, _TIMESTAMP.size):
                offset += 1 + content[offset]
                if self._dtype is None:
                    for _ in range(self._channel_count):
                        text_bytes, text_offset = _decode_varint(content, offset)
                        offset = text_offset + text_bytes
                else:
                    offset += self._channel_count * self._dtype.itemsize
                # After a power failure, a file may end in zeros that were never samples.
                if offset > len(content) or not any(content[end:offset]):
                    break
                sample_count += 1
                end = offset
        if sample_count:
            self.add_chunk(
                content[:STREAM_ID_BYTES] + encode_varint(sample_count) + content[start:end]
            )

    def to_arrays(self) -> tuple[Any, Any]:
        """Return the values and their timestamps."""
        time_s = np.frombuffer(self._timestamps)
        if self._dtype is None:
            return self._texts, time_s
        column_count = len(range(self._channel_count)[self._columns])
        return np.frombuffer(self._numbers, self._dtype).reshape(len(time_s), column_count), time_s

    def _add_partly_timestamped(
        self, content: bytes, offset: int, sample_count: int, dtype: np.dtype
    ) -> None:
        row_bytes = self._channel_count * dtype.itemsize
        timestamps = []
        rows = []
        time_s = self._get_last_timestamp_s()
        step_s = self._step_s
        for _ in range(sample_count):
            if content[offset]:
                (time_s,) = _TIMESTAMP.unpack_from(content, offset + 1)
                offset += 1 + _TIMESTAMP.size + row_bytes
            else:
                time_s += step_s
                offset += 1 + row_bytes
            timestamps.append(time_s)
            rows.append(content[offset - row_bytes : offset])
        if offset != len(content):
            raise CorruptChunkError
        values = np.frombuffer(b"".join(rows), dtype).reshape(sample_count, self._channel_count)
        self._timestamps.extend(timestamps)
        self._numbers += values[:, self._columns].tobytes()

    def _add_texts(self, content: bytes, offset: int, sample_count: int) -> None:
        time_s = self._get_last_timestamp_s()
        timestamps = []
        rows = []
        for _ in range(sample_count):
            if content[offset]:
                (time_s,) = _TIMESTAMP.unpack_from(content, offset + 1)
                offset += 1 + _TIMESTAMP.size
            else:
                time_s += self._step_s
                offset += 1
            row = []
            for _ in range(self._channel_count):
                length, offset = _decode_varint(content, offset)
                row.append(content[offset : offset + length])
                offset += length
            timestamps.append(time_s)
            rows.append([self._decode_field(field) for field in row[self._columns]])
        if offset != len(content):
            raise CorruptChunkError
        self._timestamps.extend(timestamps)
        self._texts += ([text for text, _ in fields] for fields in rows)
        self.invalid_text_count += sum(not is_valid for fields in rows for _, is_valid in fields)

    def _get_last_timestamp_s(self) -> float:
        return self._timestamps[-1] if self._timestamps else 0.0


def _decode_varint(content: bytes, offset: int) -> tuple[int, int]:
    """Return the variable-length integer at `offset` in `content`, and the next offset."""
    if content[offset] not in _VARINT_SIZES:
        raise CorruptChunkError
    end = offset + 1 + content[offset]
    return int.from_bytes(content[offset + 1 : end], "little"), end
