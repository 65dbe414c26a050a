"""Load fonts, measure and wrap text, and check that a font can render it."""

import importlib.util
import io
import textwrap
import unicodedata
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, features

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import FRAME_PX, Box

WORD_SIZE_PX = 36
MESSAGE_SIZE_PX = 12
# Text is measured at a typical screen scale, since small glyphs are snapped to whole pixels.
_MEASUREMENT_ZOOM = 4
_MAX_LINE_WIDTH_PX = 470
_MAX_LINE_LENGTH = 64
_UNASSIGNED_CHARACTER = "\U0010fffe"


@cache
def load_font(font: str, size_px: float, bold: bool = True) -> ImageFont.FreeTypeFont:
    """Load `font`, a path or the file name of an installed font, at `size_px`.

    An empty `font` selects DejaVu Sans, in its `bold` or regular weight.
    """
    if not font:
        # matplotlib ships DejaVu, so every computer has this font. Importing it is slow.
        spec = importlib.util.find_spec("matplotlib")
        assert spec is not None and spec.origin is not None
        name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
        return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf" / name, size_px)
    try:
        # FreeType keeps a font file open, which on Windows would prevent moving the study.
        path = Path(font)
        return ImageFont.truetype(
            io.BytesIO(path.read_bytes()) if path.is_file() else font, size_px
        )
    except OSError:
        raise GazewaveError(
            f"The font {font} cannot be read. Put a .ttf or .otf file in the study directory, and "
            "set font to its name."
        ) from None


@cache
def compute_word_box(word: str, font: str) -> Box:
    """Return the tight bounding box of the centred `word` in `font`, without the side bearings."""
    zoom = _MEASUREMENT_ZOOM
    mask = Image.new("L", (FRAME_PX[0] * zoom, FRAME_PX[1] * zoom))
    centre = (mask.width / 2, mask.height / 2)
    ImageDraw.Draw(mask).text(centre, word, 255, load_font(font, WORD_SIZE_PX * zoom), "mm")
    left, top, right, bottom = (edge / zoom for edge in mask.getbbox() or (0, 0, 0, 0))
    return Box(left, top, right - left, bottom - top)


def measure_text_width_px(text: str, font: str, size_px: float, bold: bool = True) -> float:
    """Return the advance width of `text` in `font` at `size_px`, `bold` or regular."""
    return load_font(font, size_px * _MEASUREMENT_ZOOM, bold).getlength(text) / _MEASUREMENT_ZOOM


def wrap_text(message: str, font: str) -> list[str]:
    """Return `message` split into lines that fit on the slide in `font`."""
    lines: list[str] = []
    for paragraph in message.split("\n"):
        # Glyphs can be twice as wide in one script as in another.
        for line_length in range(_MAX_LINE_LENGTH, 0, -4):
            paragraph_lines = textwrap.wrap(paragraph, line_length) or [""]
            if all(
                measure_text_width_px(line, font, MESSAGE_SIZE_PX, bold=False) <= _MAX_LINE_WIDTH_PX
                for line in paragraph_lines
            ):
                break
        lines += paragraph_lines
    return lines


def validate_glyphs(text: str, font: str, bold: bool) -> None:
    """Raise `GazewaveError` unless `font`, in the `bold` or regular weight, can render `text`.

    A font silently draws an empty box for a character that it does not have.
    """
    face = load_font(font, WORD_SIZE_PX, bold)
    missing_glyph = bytes(face.getmask(_UNASSIGNED_CHARACTER))
    for character in dict.fromkeys(text):
        if (
            unicodedata.category(character)[0] not in "ZC"
            and bytes(face.getmask(character)) == missing_glyph
        ):
            raise GazewaveError(
                f"The font {font or 'DejaVu Sans'} has no {character}, which {text!r:.40} needs. "
                "Put a font that has it in the study directory, and set font to its file name."
            )
        needs_shaping = (
            unicodedata.bidirectional(character) in ("R", "AL")
            or unicodedata.category(character)[0] == "M"
        )
        if needs_shaping and not features.check("raqm"):
            raise GazewaveError(
                f"{text!r:.40} would be drawn with its letters in the wrong order or form. "
                "Install the FriBiDi library (libfribidi0, or fribidi.dll on the PATH)."
            )
