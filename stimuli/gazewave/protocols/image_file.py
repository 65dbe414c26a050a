"""Open image files that users supply."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from gazewave.core.errors import GazewaveError

# Pillow detects the format from the content, and would pass PostScript to Ghostscript.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF")


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Yield the image at `path`. Decoding errors within the block become a `GazewaveError` too."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise GazewaveError(f"{path} cannot be read as an image: {reason}.") from None


def convert_image(image: Image.Image, mode: str) -> Image.Image:
    """Convert `image` to `mode`, scaling 16-bit greyscale, which Pillow would clip to white."""
    if image.mode.startswith("I;16"):
        # 65535 / 257 = 255.
        image = image.point(lambda value: value / 257)
    return image.convert(mode)
