"""Remove the metadata of an image file, which can identify a person, a location or a date.

PNG and JPEG are filtered by an allowlist without decoding, because saving a JPEG again changes its
pixels. Other formats are encoded again, losslessly, from their first frame.
"""

import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from PIL import ExifTags, Image

from gazewave.protocols.image_file import open_image

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"IDAT", b"IEND")
# Excludes the stuffed zero, fill bytes and restart markers, which occur in entropy-coded data.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_APP0, _APP1, _APP14 = 0xE0, 0xE1, 0xEE
_START_OF_IMAGE, _END_OF_IMAGE, _START_OF_SCAN = 0xD8, 0xD9, 0xDA
_LOSSLESS_OPTIONS: dict[str, dict[str, object]] = {
    "BMP": {},
    "GIF": {},
    "PNG": {},
    "TIFF": {"compression": "tiff_adobe_deflate"},
    "WEBP": {"lossless": True, "exact": True},
}


def read_without_metadata(path: Path) -> bytes:
    """Return the image file at `path` with identical pixels and no metadata but its orientation.

    The format is preserved, except that PNG replaces one that Pillow cannot write losslessly.
    """
    with open_image(path) as image:
        if image.format == "PNG":
            return strip_png(path.read_bytes(), _encode_orientation(image))
        if image.format in ("JPEG", "MPO"):
            return _strip_jpeg(path.read_bytes(), _encode_orientation(image))
        # Loading a TIFF applies its orientation and deletes the tag, so the copy comes first.
        pixels = image.copy()
        pixels.info = {key: value for key, value in image.info.items() if key == "transparency"}
        image_format = str(image.format)
        if image_format == "AVIF" or (image_format, image.mode) == ("BMP", "RGBA"):
            image_format = "PNG"
        content = io.BytesIO()
        options = _LOSSLESS_OPTIONS[image_format]
        pixels.save(content, image_format, exif=_encode_orientation(image), **options)
        return content.getvalue()


def iterate_png_chunks(png: bytes) -> Iterator[bytes]:
    """Yield each complete chunk of `png`, including its length, type and checksum."""
    start = len(PNG_SIGNATURE)
    # A chunk has 4 bytes each of length, type and checksum, besides its data.
    while (end := start + 12 + int.from_bytes(png[start : start + 4])) <= len(png):
        yield png[start:end]
        start = end


def strip_png(png: bytes, exif: bytes = b"") -> bytes:
    """Return `png` with only the chunks that define its pixels, and `exif` if it is not empty."""
    chunks = []
    for chunk in iterate_png_chunks(png):
        if chunk[4:8] in _PNG_PIXEL_CHUNKS:
            chunks.append(chunk)
        if chunk[4:8] == b"IEND":
            break
    if exif:
        body = b"eXIf" + exif.removeprefix(b"Exif\0\0")
        chunks.insert(1, (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4))
    return PNG_SIGNATURE + b"".join(chunks)


def _encode_orientation(image: Image.Image) -> bytes:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    # EXIF orientation 1 is upright, and 2 to 8 are the rotations and reflections.
    if orientation not in range(2, 9):
        return b""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = int(orientation)
    return exif.tobytes()


def _strip_jpeg(jpeg: bytes, exif: bytes) -> bytes:
    segments = []
    position = 2
    while (match := _JPEG_MARKER.search(jpeg, position)) and match[0][1] != _END_OF_IMAGE:
        marker = match[0][1]
        position = match.end() + int.from_bytes(jpeg[match.end() : match.end() + 2])
        payload = jpeg[match.end() + 2 : position]
        if marker == _START_OF_SCAN:
            next_match = _JPEG_MARKER.search(jpeg, position)
            position = next_match.start() if next_match else len(jpeg)
        if marker < _APP0:
            segments.append(jpeg[match.start() : position])
        # These two headers determine the colour space. The zeros remove JFIF's thumbnail.
        elif marker == _APP0 and payload.startswith(b"JFIF\0"):
            segments.append(_encode_segment(marker, payload[:12] + b"\0\0"))
        elif marker == _APP14 and payload.startswith(b"Adobe"):
            segments.append(_encode_segment(marker, payload[:12]))
    if exif:
        # JFIF must be the first segment.
        segments.insert(int(segments[0][1] == _APP0), _encode_segment(_APP1, exif))
    return bytes((0xFF, _START_OF_IMAGE)) + b"".join(segments) + bytes((0xFF, _END_OF_IMAGE))


def _encode_segment(marker: int, payload: bytes) -> bytes:
    return bytes((0xFF, marker)) + (len(payload) + 2).to_bytes(2) + payload
