"""Describe the content of the participant's screen, and render it to an image.

One renderer produces the screen, the saved stimulus images and the placeholders, so regions of
interest always match the drawn pixels.
"""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageColor, ImageDraw, ImageOps

from gazewave.core.files import write_atomically
from gazewave.core.geometry import FRAME_PX, Box
from gazewave.core.scanpath import Slide
from gazewave.protocols.fonts import MESSAGE_SIZE_PX, WORD_SIZE_PX, load_font, wrap_text
from gazewave.protocols.image_file import convert_image, open_image

DEFAULT_BACKGROUND = "#404040"
CENTRE_PX = (FRAME_PX[0] / 2, FRAME_PX[1] / 2)
BUTTON_SIZE_PX = 16


class Button(NamedTuple):
    """A labelled rectangle in slide pixels."""

    box: Box
    text: str
    fill: str = "#d9d9d9"


@dataclass(frozen=True)
class Scene:
    """The content of one screen.

    Attributes
    ----------
    name : str
        The stem of the file in which the rendered image is saved.
    buttons : tuple of Button
        Labelled rectangles.
    word, ink : str
        Large centred text, and its colour.
    message : str
        Small centred text, which is wrapped to fit.
    cross : bool
        Whether to draw a fixation cross.
    image_path : Path or None
        An image that is centred and scaled to fit.
    font, background : str
        The font file (empty for DejaVu Sans) and the background colour.
    """

    name: str
    buttons: tuple[Button, ...] = ()
    word: str = ""
    ink: str = ""
    message: str = ""
    cross: bool = False
    image_path: Path | None = None
    font: str = ""
    background: str = DEFAULT_BACKGROUND

    @property
    def file_name(self) -> str:
        """The name of the file in which the rendered image is saved."""
        return f"{self.name}.png"


def render_scene(scene: Scene, zoom: float = 1.0) -> Image.Image:
    """Render `scene` with `zoom` image pixels per slide pixel."""
    size_px = (round(FRAME_PX[0] * zoom), round(FRAME_PX[1] * zoom))
    image = Image.new("RGB", size_px, scene.background)
    if scene.image_path:
        _paste_image(scene.image_path, image, zoom)
    draw = ImageDraw.Draw(image)
    ink = get_contrasting_colour(scene.background)
    x, y = image.width / 2, image.height / 2
    for box, text, fill in scene.buttons:
        draw.rounded_rectangle(_compute_corners(box, zoom), 4 * zoom, fill=fill)
        centre = (box.centre_px[0] * zoom, box.centre_px[1] * zoom)
        draw.text(
            centre,
            text,
            get_contrasting_colour(fill),
            load_font(scene.font, BUTTON_SIZE_PX * zoom),
            "mm",
        )
    if scene.word:
        draw.text((x, y), scene.word, scene.ink, load_font(scene.font, WORD_SIZE_PX * zoom), "mm")
    if scene.message:
        font = load_font(scene.font, MESSAGE_SIZE_PX * zoom, bold=False)
        text = "\n".join(wrap_text(scene.message, scene.font))
        draw.multiline_text((x, y), text, ink, font, "mm", 4 * zoom, "center")
    if scene.cross:
        arm_length = 8 * zoom
        width = max(1, round(1.5 * zoom))
        draw.line((x - arm_length, y, x + arm_length, y), ink, width)
        draw.line((x, y - arm_length, x, y + arm_length), ink, width)
    return image


def render_placeholder(slide: Slide, zoom: float = 1.0) -> Image.Image:
    """Render a labelled placeholder at `zoom` for `slide`, of which only the geometry is known."""
    buttons = tuple(
        Button(region.box, region.label.removeprefix("button-").upper())
        for region in slide.regions
        if region.kind == "button"
    )
    image = render_scene(Scene(slide.name, buttons), zoom)
    draw = ImageDraw.Draw(image)
    font = load_font("", 9 * zoom, bold=False)
    for region in slide.regions:
        if region.kind == "word":
            left, top, right, bottom = _compute_corners(region.box, zoom)
            draw.rectangle((left, top, right, bottom), outline="#8c8c8c", width=round(zoom))
            draw.text((left - 5 * zoom, (top + bottom) / 2), "word unknown", "#b3b3b3", font, "rm")
    note = "Placeholder: the stimulus\nwas not published"
    draw.multiline_text((8 * zoom, image.height - 8 * zoom), note, "#b3b3b3", font, "ld")
    return image


def save_png(image: Image.Image, path: Path) -> None:
    """Write `image` atomically to `path` as PNG."""
    content = io.BytesIO()
    # It is saved between trials, so speed matters more than file size.
    image.save(content, "PNG", compress_level=1)
    write_atomically(path, content.getvalue())


def fit_image_to_slide(width_px: int, height_px: int) -> Box:
    """Return the box of a `width_px` × `height_px` image, centred and scaled to fit."""
    scale = min(FRAME_PX[0] / width_px, FRAME_PX[1] / height_px)
    scaled_width_px, scaled_height_px = scale * width_px, scale * height_px
    return Box(
        CENTRE_PX[0] - scaled_width_px / 2,
        CENTRE_PX[1] - scaled_height_px / 2,
        scaled_width_px,
        scaled_height_px,
    )


def get_contrasting_colour(colour: str) -> str:
    """Return a dark or light colour that is legible on `colour`."""
    red, green, blue = ImageColor.getrgb(colour)[:3]
    # Luma with the rounded weights of ITU-R BT.601, on a scale of 0 to 255.
    return "#202020" if 0.3 * red + 0.59 * green + 0.11 * blue > 110 else "#f2f2f2"


def _paste_image(path: Path, canvas: Image.Image, zoom: float) -> None:
    with open_image(path) as source:
        image = convert_image(ImageOps.exif_transpose(source), "RGBA")
    left, top, width, height = (round(value * zoom) for value in fit_image_to_slide(*image.size))
    image = image.resize((max(1, width), max(1, height)), Image.Resampling.LANCZOS)
    canvas.paste(image, (left, top), image)


def _compute_corners(box: Box, zoom: float) -> tuple[float, float, float, float]:
    x_px, y_px, width_px, height_px = (value * zoom for value in box)
    return x_px, y_px, x_px + width_px - 1, y_px + height_px - 1
