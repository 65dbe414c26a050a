"""Marks: the drawing primitives of a replay, which the GUI and the exporters each render."""

from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from gazewave.core.geometry import Array, Box

# A placeholder for the text colour, which the GUI takes from the theme.
TEXT_COLOUR = "ink"
# An upper bound of character width divided by font size, for common fonts.
CHARACTER_WIDTH_RATIO = 0.6
# The colour map's evenly spaced stops, from transparent at 0 to pale yellow at 1.
_HEATMAP_RGBA = np.array(
    [(60, 20, 120, 0), (140, 40, 190, 140), (220, 50, 120, 170), (255, 240, 170, 205)]
)


class ImageMark(NamedTuple):
    """An image scaled to `box`, with interpolation if `smooth` is set."""

    box: Box
    image: Image.Image
    smooth: bool = True


class ShapeMark(NamedTuple):
    """A rectangle that fills `box`, or an ellipse if `oval` is set."""

    box: Box
    fill: str | None
    edge: str | None = None
    edge_px: float = 1.0
    opacity: float = 1.0
    oval: bool = False


class LineMark(NamedTuple):
    """A polyline through `points`, in pixels."""

    points: list[tuple[float, float]]
    colour: str
    width_px: float = 1.0
    opacity: float = 1.0
    dashed: bool = False


class TextMark(NamedTuple):
    """One line of text, vertically centred on `y_px`."""

    x_px: float
    y_px: float
    text: str
    size_px: float = 12
    align: Literal["left", "center", "right"] = "left"
    colour: str = TEXT_COLOUR
    bold: bool = False
    opacity: float = 1.0


Mark = ImageMark | ShapeMark | LineMark | TextMark


class Drawing(NamedTuple):
    """The marks of one moment, in two layers."""

    # Separate, because the background is slow to render and is equal for many frames.
    background: list[Mark]
    foreground: list[Mark]


def make_badge_marks(box: Box, text: str) -> list[Mark]:
    """Return a warning label to draw on the image itself, so that every copy shows it."""
    return [
        ShapeMark(box, "#f0e442"),
        TextMark(*box.centre_px, text, 9, "center", "#101010", bold=True),
    ]


def apply_colormap(fractions: Array) -> Image.Image:
    """Convert `fractions`, shape (height, width) in [0, 1], to an RGBA heatmap image."""
    stops = np.linspace(0, 1, len(_HEATMAP_RGBA))
    channels = [np.interp(fractions, stops, channel) for channel in _HEATMAP_RGBA.T]
    return Image.fromarray(np.dstack(channels).astype(np.uint8))
