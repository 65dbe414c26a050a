"""Convert one frame of an Atari replay to drawing primitives."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gazewave.core.atari import ATARI_FRAME_HEIGHT_PX, ATARI_FRAME_WIDTH_PX, FrameArray
from gazewave.core.geometry import Box
from gazewave.reports.replay.primitives import (
    CHARACTER_WIDTH_RATIO,
    ImageMark,
    Mark,
    ShapeMark,
    TextMark,
    apply_colormap,
    make_badge_marks,
)

# The protocol's frame period while a key is held. A replay omits the player's pauses.
FRAME_MS = 50
# The aspect ratio on the player's screen, at which a degree of gaze is equally wide and high.
_ASPECT_RATIO = 1280 / 840
_CAPTION_HEIGHT_PX = 20
_GAP_PX = 18
# Captions are mostly lower case, which is narrower than the general bound.
_CAPTION_WIDTH_RATIO = 0.92 * CHARACTER_WIDTH_RATIO
_MAX_PANEL_WIDTH_PX = 840
_GAZE_COLOUR = "#56b4e9"
_HEATMAP_RGBA = np.asarray(apply_colormap(np.linspace(0, 1, 256)[None]))[0]


class AtariPanel(NamedTuple):
    """One game frame with its caption and overlays."""

    caption: str
    image: Image.Image
    # Drawn to the right of the caption.
    status: str = ""
    # (84, 84), with a peak of 255.
    heatmap: FrameArray | None = None
    # In pixels of `image`.
    gaze_px: NDArray[np.float32] | None = None
    # Drawn across the middle of the image.
    message: str = ""


class AtariScene(NamedTuple):
    """An Atari replay. `get_panels` takes a frame index."""

    title: str
    frame_count: int
    get_panels: Callable[[int], list[AtariPanel]]
    # Drawn on each image if the play or the training data is simulated.
    badge: str
    # Sentences that are shown below the panels.
    notes: list[str]

    @property
    def length_ms(self) -> int:
        """The time of the last frame."""
        return (self.frame_count - 1) * FRAME_MS

    def get_frame_index(self, time_ms: float) -> int:
        """Return the index of the frame that is visible at `time_ms`."""
        return min(int(time_ms // FRAME_MS), self.frame_count - 1)


def compute_panel_boxes(panel_count: int, bounds: Box) -> list[Box]:
    """Lay out `panel_count` images from the top of `bounds`, as large as possible."""

    def compute_width_px(column_count: int) -> int:
        available_width_px = (bounds.width_px + _GAP_PX) / column_count - _GAP_PX
        available_height_px = (
            bounds.height_px / math.ceil(panel_count / column_count) - _CAPTION_HEIGHT_PX
        )
        return int(
            max(
                8, min(available_width_px, available_height_px * _ASPECT_RATIO, _MAX_PANEL_WIDTH_PX)
            )
        )

    column_count = max(range(panel_count, 0, -1), key=compute_width_px)
    panel_width_px = compute_width_px(column_count)
    panel_height_px = int(panel_width_px / _ASPECT_RATIO)
    left_px = (
        bounds.x_px + (bounds.width_px + _GAP_PX - column_count * (panel_width_px + _GAP_PX)) // 2
    )
    return [
        Box(
            left_px + column * (panel_width_px + _GAP_PX),
            bounds.y_px + _CAPTION_HEIGHT_PX + row * (panel_height_px + _CAPTION_HEIGHT_PX),
            panel_width_px,
            panel_height_px,
        )
        for row, column in (divmod(index, column_count) for index in range(panel_count))
    ]


def draw_atari_panels(panels: Sequence[AtariPanel], badge: str, bounds: Box) -> list[Mark]:
    """Return the marks of `panels` in a grid inside `bounds`, each labelled with `badge`."""
    boxes = compute_panel_boxes(len(panels), bounds)
    return [
        mark
        for panel_and_box in zip(panels, boxes, strict=True)
        for mark in _build_panel_marks(*panel_and_box, badge)
    ]


def _overlay_heatmap(panel: AtariPanel) -> Image.Image:
    """Blend the heatmap into the image. Enlarging one image is much faster than enlarging two."""
    if panel.heatmap is None:
        return panel.image
    # Atari pixels are displayed about twice as wide as they are high.
    size_px = 2 * panel.image.width, panel.image.height
    heatmap = Image.fromarray(panel.heatmap).resize(size_px, Image.Resampling.BILINEAR)
    heatmap.putpalette(_HEATMAP_RGBA.tobytes(), "RGBA")
    widened_image = panel.image.resize(size_px, Image.Resampling.NEAREST)
    return Image.alpha_composite(widened_image, heatmap.convert("RGBA"))


def _build_panel_marks(panel: AtariPanel, box: Box, badge: str) -> list[Mark]:
    left_px, top_px, width_px, height_px = box
    # Reserve the longest status, so that the font size does not change with the status.
    character_count = len(panel.caption) + max(len(panel.status), 12) + 1
    size_px = max(9, min(13, width_px / (_CAPTION_WIDTH_RATIO * character_count)))
    y_px = top_px - 0.45 * _CAPTION_HEIGHT_PX
    max_caption_length = max(
        3, int(width_px / (_CAPTION_WIDTH_RATIO * size_px)) - len(panel.status) - 1
    )
    caption = (
        panel.caption[: max_caption_length - 1] + "…"
        if len(panel.caption) > max_caption_length
        else panel.caption
    )
    marks: list[Mark] = [
        TextMark(left_px, y_px, caption, size_px),
        TextMark(left_px + width_px, y_px, panel.status, size_px, "right", bold=True),
        ImageMark(box, _overlay_heatmap(panel), smooth=False),
    ]
    if panel.gaze_px is not None:
        x_px, y_px = (
            panel.gaze_px / (ATARI_FRAME_WIDTH_PX, ATARI_FRAME_HEIGHT_PX) * box[2:] + box[:2]
        )
        radius_px = max(6, width_px / 36)
        ring = Box(x_px - radius_px, y_px - radius_px, 2 * radius_px, 2 * radius_px)
        marks += [ShapeMark(ring, fill=None, edge="#101010", edge_px=4, oval=True)]
        marks += [ShapeMark(ring, fill=None, edge=_GAZE_COLOUR, edge_px=2, oval=True)]
    if badge:
        marks += make_badge_marks(
            Box(left_px, top_px + height_px - 13, 7 * len(badge) + 6, 13), badge
        )
    if panel.message:
        strip = Box(left_px, top_px + height_px / 2 - 12, width_px, 24)
        marks += [ShapeMark(strip, "#000000", opacity=0.7)]
        marks += [TextMark(*strip.centre_px, panel.message, 12, "center", "#ffffff")]
    return marks
