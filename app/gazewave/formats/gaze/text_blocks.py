"""Stream a gaze text file as UTF-8, in any encoding, gzipped or not."""

import codecs
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.text import decode_recorded_text, detect_encoding
from gazewave.formats.compression import GZIP_SIGNATURE, is_gzip, read_gzip_blocks
from gazewave.formats.gaze.limits import check_file_size

_BLOCK_BYTES = 1 << 20
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MAX_LINE_BYTES = 8 * _BLOCK_BYTES
_MAX_HEAD_BYTES = 1 << 16
# The value of zlib's `wbits` that selects the gzip container.
_GZIP_WBITS = 31


class TextBlocks:
    """An iterable over `path` in blocks of complete lines, each transcoded to UTF-8.

    Each block is decoded separately, so memory is bounded and ASCII blocks cost nothing.
    `max_bytes` limits the decompressed size. Matches of `ignored_lines` are removed from
    non-ASCII blocks before decoding.
    """

    def __init__(
        self, path: Path, max_bytes: int, ignored_lines: re.Pattern[bytes] | None = None
    ) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._ignored_lines = ignored_lines
        # Set by iteration. The incomplete last line of a truncated file is not yielded.
        self.is_truncated = False

    def __iter__(self) -> Iterator[bytes]:
        remainder = b""
        for chunk in self._transcode_utf16(self._read_chunks()):
            block = remainder + chunk
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
            if not end and len(block) > _MAX_LINE_BYTES:
                # Zeros from a crash, or no text at all: do not buffer without bound.
                end = len(block)
            remainder = block[end:]
            if end:
                yield self._transcode(block[:end])
        if not self.is_truncated:
            try:
                detect_encoding(remainder, self._path)
            except GazewaveError:
                # The file ends inside a multibyte character.
                self.is_truncated = True
            else:
                yield self._transcode(remainder)

    def _transcode(self, block: bytes) -> bytes:
        if block.isascii():
            return block
        if self._ignored_lines:
            block = self._ignored_lines.sub(b"", block)
        # macOS stores "ö" as two code points, which would make it a different condition.
        return unicodedata.normalize("NFC", decode_recorded_text(block)).encode()

    def _transcode_utf16(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Convert UTF-16 first: its line breaks are two bytes, and only its start has the mark."""
        first_chunk = next(chunks, b"")
        if not first_chunk.startswith(_UTF16_MARKS):
            yield from chain([first_chunk], chunks)
            return
        decoder = codecs.getincrementaldecoder("utf-16")()
        try:
            for chunk in chain([first_chunk], chunks):
                yield decoder.decode(chunk).encode()
        except UnicodeError:
            raise GazewaveError(f"{self._path} is damaged: it is not valid UTF-16.") from None
        # Bytes that the decoder still buffers are an incomplete character.
        if decoder.getstate()[0].strip(b"\0"):
            self.is_truncated = True

    def _read_chunks(self) -> Iterator[bytes]:
        check_file_size(self._path, self._path.stat().st_size, self._max_bytes)
        if not is_gzip(self._path):
            with self._path.open("rb") as file:
                yield from iter(lambda: file.read(_BLOCK_BYTES), b"")
            return
        size_bytes = 0
        for chunk in read_gzip_blocks(self._path, self._handle_gzip_error):
            size_bytes += len(chunk)
            check_file_size(self._path, size_bytes, self._max_bytes)
            yield chunk

    def _handle_gzip_error(self, error: Exception) -> None:
        # Corruption is noticed late, so the rows before it can already have wrong digits.
        if not isinstance(error, EOFError):
            raise GazewaveError(f"{self._path} is corrupt: {error}. Copy it again.") from None
        self.is_truncated = True


def normalize_head(head: bytes) -> bytes:
    """Return the first bytes of a file, `head`, in a form that ASCII patterns can search."""
    if head.startswith(GZIP_SIGNATURE):
        with suppress(zlib.error):
            head = zlib.decompressobj(wbits=_GZIP_WBITS).decompress(head, _MAX_HEAD_BYTES)
    if head.startswith(_UTF16_MARKS):
        return head[len(codecs.BOM_UTF16) :].replace(b"\0", b"")
    return head
