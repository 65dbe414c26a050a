"""Read and write the frame images of an Atari-HEAD trial, as a .tar.bz2 archive or a directory.

No archive entry is ever extracted to a path derived from its name.
"""

import bz2
import io
import re
import struct
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gazewave.core.atari import ATARI_FRAME_HEIGHT_PX, ATARI_FRAME_WIDTH_PX
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.formats.atari.labels import MAX_FRAME_COUNT, TrialLabels
from gazewave.protocols.image_metadata import iterate_png_chunks, strip_png

ARCHIVE_SUFFIX = ".tar.bz2"
# The groups are the trial's prefix and the frame number, as in RZ_5037271_1.png.
FRAME_FILE_NAME = re.compile(r"(?!\.)(?:(.+)_)?([0-9]{1,9})\.png", re.IGNORECASE)
# An uncompressed frame is 0.1 MB, and a typical one 0.002 MB.
_MAX_FRAME_BYTES = 300_000
_MAX_ENTRY_BYTES = 4 * 10**6
# Atari-HEAD's archives decompress to three times their size.
_MAX_COMPRESSION_RATIO = 100
_ALWAYS_ALLOWED_BYTES = 200 * 10**6
# The signature, followed by the length and type of the first chunk.
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
# The width and height, which follow it.
_IHDR_SIZE = struct.Struct(">II")
# The fields of a PNG chunk. Its CRC covers the type and the data.
_CHUNK_TYPE_FIELD = slice(4, 8)
_CHUNK_TYPE_AND_DATA_FIELDS = slice(4, -4)
_CHUNK_CRC_FIELD = slice(-4, None)
_BLOCK_BYTES = 1 << 16


class TrialFrameReader:
    """An iterable of the PNG of each row of a label file, in row order, however it is stored."""

    def __init__(self, path: Path, labels: TrialLabels) -> None:
        self.path = path
        self.labels = labels
        # The names of the frames yielded so far, and the number of frames that have no row.
        self.file_names: list[str] = []
        self.unused_count = 0

    def __iter__(self) -> Iterator[bytes]:
        expected_numbers = self.labels.frame_numbers
        # The name, spool offset and size of each frame that is stored out of order.
        spooled: dict[int, tuple[str, int, int]] = {}
        seen_numbers: set[int] = set()
        self.file_names = []
        self.unused_count = 0
        with tempfile.TemporaryFile() as spool:
            for name, png in iterate_frame_files(self.path):
                if (number := self._parse_frame_number(name)) in seen_numbers:
                    raise GazewaveError(f"{self.path} has two images of frame {number:,}.")
                seen_numbers.add(number)
                if number not in expected_numbers:
                    self.unused_count += 1
                    continue
                validate_frame_png(png, self.path, name)
                if number != expected_numbers.start + len(self.file_names):
                    spooled[number] = (name, spool.seek(0, io.SEEK_END), spool.write(png))
                    continue
                self.file_names.append(name)
                yield png
                while entry := spooled.pop(expected_numbers.start + len(self.file_names), None):
                    spooled_name, offset, size_bytes = entry
                    self.file_names.append(spooled_name)
                    spool.seek(offset)
                    yield spool.read(size_bytes)
        if missing := [number for number in expected_numbers if number not in seen_numbers]:
            available = (
                f"it contains frames {min(seen_numbers):,} to {max(seen_numbers):,}"
                if seen_numbers
                else "it contains no frame image"
            )
            raise GazewaveError(
                f"{self.path} is missing {format_count(len(missing), 'frame image')} of "
                f"{self.labels.path.name}, starting at frame {missing[0]:,}; {available}."
            )

    def _parse_frame_number(self, name: str) -> int:
        match = FRAME_FILE_NAME.fullmatch(name)
        assert match
        if match[1] and self.labels.prefix and match[1].lower() != self.labels.prefix.lower():
            raise GazewaveError(
                f"{self.path} contains {name!r:.80}, which is a frame of another trial than "
                f"{self.labels.path.name}, whose frames are named {self.labels.prefix}."
            )
        return int(match[2])


def iterate_frame_files(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each frame image in `path`, in storage order.

    `path` is an archive or a directory. Files that are not named like a frame are skipped.
    """
    if not path.is_dir():
        yield from _iterate_archive(path)
        return
    for file in sorted(path.iterdir(), key=lambda file: (len(file.name), file.name)):
        if FRAME_FILE_NAME.fullmatch(file.name) and file.is_file():
            _check_frame_size(file.stat().st_size, path, file.name)
            yield file.name, file.read_bytes()


def validate_frame_png(png: bytes, source: Path, name: str) -> None:
    """Raise `GazewaveError` unless `png`, the file `name` in `source`, is an intact frame image.

    Call this before decoding, which could use unbounded memory or ignore corruption.
    """
    if len(png) < len(_PNG_SIGNATURE) + _IHDR_SIZE.size or not png.startswith(_PNG_SIGNATURE):
        raise GazewaveError(f"{source}: {name!r:.80} is not a PNG image.")
    size = _IHDR_SIZE.unpack_from(png, len(_PNG_SIGNATURE))
    if size != (ATARI_FRAME_WIDTH_PX, ATARI_FRAME_HEIGHT_PX):
        raise GazewaveError(
            f"{source}: {name!r:.80} is {size[0]}×{size[1]} pixels, and the emulator's frames "
            f"are {ATARI_FRAME_WIDTH_PX}×{ATARI_FRAME_HEIGHT_PX}."
        )
    for chunk in iterate_png_chunks(png):
        if zlib.crc32(chunk[_CHUNK_TYPE_AND_DATA_FIELDS]) != int.from_bytes(
            chunk[_CHUNK_CRC_FIELD]
        ):
            break
        if chunk[_CHUNK_TYPE_FIELD] == b"IEND":
            return
    raise GazewaveError(f"{source}: {name!r:.80} is corrupt or truncated.")


def write_frame_archive(path: Path, prefix: str, first_frame: int, pngs: Iterable[bytes]) -> None:
    """Write `pngs` to the archive `path`, named with `prefix` and numbered from `first_frame`."""
    directory_name = path.name.removesuffix(ARCHIVE_SUFFIX)
    with tarfile.open(path, "w:bz2", format=tarfile.GNU_FORMAT) as archive:
        for number, png in enumerate(pngs, first_frame):
            png = strip_png(png)
            entry = tarfile.TarInfo(f"{directory_name}/{prefix}_{number}.png")
            entry.size = len(png)
            archive.addfile(entry, io.BytesIO(png))


def _check_frame_size(size_bytes: int, source: Path, name: str) -> None:
    if size_bytes > _MAX_FRAME_BYTES:
        raise GazewaveError(
            f"{source}: {name!r:.80} is {size_bytes:,} bytes, and the limit for a frame is "
            f"{_MAX_FRAME_BYTES:,}."
        )


class _SizeLimitedStream:
    """A stream that limits decompressed size, including the headers that `tarfile` reads itself."""

    def __init__(self, file: bz2.BZ2File, path: Path) -> None:
        self._file = file
        self._path = path
        self.entry_bytes = 0
        self._remaining_bytes = _ALWAYS_ALLOWED_BYTES + _MAX_COMPRESSION_RATIO * path.stat().st_size

    def read(self, size: int) -> bytes:
        block = self._file.read(size)
        self.entry_bytes += len(block)
        self._remaining_bytes -= len(block)
        if self.entry_bytes > _MAX_ENTRY_BYTES or self._remaining_bytes < 0:
            raise GazewaveError(
                f"{self._path} decompresses to more than the size limit for a frame archive."
            )
        return block


def _iterate_archive(path: Path) -> Iterator[tuple[str, bytes]]:
    with bz2.BZ2File(path) as file:
        stream: Any = _SizeLimitedStream(file, path)
        try:
            # With `stream=True`, tarfile does not cache the entries.
            with tarfile.open(fileobj=stream, mode="r|", stream=True) as archive:  # type: ignore[call-overload]
                for entry_index, entry in enumerate(iter(archive.next, None)):
                    # macOS adds a hidden file for each archived file.
                    if entry_index > 2 * MAX_FRAME_COUNT:
                        raise GazewaveError(
                            f"{path} contains over {MAX_FRAME_COUNT:,} frame images."
                        )
                    name = re.split(r"[/\\]", entry.name)[-1]
                    stream.entry_bytes = 0
                    if entry.isfile() and FRAME_FILE_NAME.fullmatch(name):
                        _check_frame_size(entry.size, path, name)
                        content = archive.extractfile(entry)
                        assert content
                        yield name, content.read()
            # The last checksum comes after the last entry.
            while stream.read(_BLOCK_BYTES):
                pass
        except EOFError:
            raise GazewaveError(f"{path} is truncated. Copy or download it again.") from None
        except (tarfile.TarError, OSError, ValueError, RecursionError) as error:
            raise GazewaveError(
                f"{path} is damaged, or is not a {ARCHIVE_SUFFIX} file: {error}."
            ) from None
