"""Decompress gzip files, within a size limit and up to any truncation."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from gazewave.core.errors import GazewaveError

# Recordings compress to between a half and a tenth of their size.
_TYPICAL_COMPRESSION_RATIO = 10
_MAX_COMPRESSION_RATIO = 200
_ALWAYS_ALLOWED_BYTES = 64 << 20
_BLOCK_BYTES = 1 << 20
GZIP_SIGNATURE = b"\x1f\x8b"


def compute_max_decompressed_bytes(compressed_bytes: int) -> int:
    """Return the size limit for the content of a file of `compressed_bytes`."""
    return _ALWAYS_ALLOWED_BYTES + _MAX_COMPRESSION_RATIO * compressed_bytes


def check_decompressed_size(path: Path, size_bytes: int, max_bytes: int) -> None:
    """Raise `GazewaveError` if `size_bytes`, decompressed from `path`, exceeds `max_bytes`."""
    if size_bytes > max_bytes:
        raise GazewaveError(
            f"{path} expands to more than {_MAX_COMPRESSION_RATIO} times its size, the limit for "
            "a compressed file. If it is a recording, save it without compression."
        )


def is_gzip(path: Path) -> bool:
    """Return whether the file at `path` starts with the gzip signature."""
    with path.open("rb") as file:
        return file.read(len(GZIP_SIGNATURE)) == GZIP_SIGNATURE


def read_gzip_blocks(
    path: Path, on_error: Callable[[Exception], None] | None = None
) -> Iterator[bytes]:
    """Yield the decompressed content of every member of `path`, up to any truncation.

    `on_error` is called if the stream ends early (`EOFError`) or is undecodable (`zlib.error`).
    Raises `GazewaveError` if the content exceeds the size limit or fails its checksum.
    """
    precheck_bytes = _ALWAYS_ALLOWED_BYTES + _TYPICAL_COMPRESSION_RATIO * path.stat().st_size
    size_bytes = 0
    for block in _decompress_blocks(path, on_error):
        if size_bytes <= precheck_bytes < size_bytes + len(block):
            # Reach the limit, if the file does, before the caller stores and parses that much.
            for _ in _decompress_blocks(path, None):
                pass
        size_bytes += len(block)
        yield block


def _decompress_blocks(path: Path, on_error: Callable[[Exception], None] | None) -> Iterator[bytes]:
    max_bytes = compute_max_decompressed_bytes(path.stat().st_size)
    size_bytes = 0
    with gzip.open(path) as file:
        try:
            while block := file.read1(_BLOCK_BYTES):
                size_bytes += len(block)
                check_decompressed_size(path, size_bytes, max_bytes)
                yield block
        except (EOFError, zlib.error) as error:
            if on_error:
                on_error(error)
        except gzip.BadGzipFile as error:
            # The other cause is harmless: bytes after the last member.
            if "CRC" in str(error):
                raise GazewaveError(
                    f"{path} is corrupt: its gzip checksum does not match. Copy it again."
                ) from None


def decompress_if_gzip(path: Path, output_path: Path) -> Path:
    """Return `output_path`, decompressed from `path`, or `path` itself if it is not a gzip file."""
    if not is_gzip(path):
        return path
    with output_path.open("wb") as output:
        output.writelines(read_gzip_blocks(path))
    return output_path
