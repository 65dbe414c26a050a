"""The canvas on which an Atari replay is rendered for export."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from PIL import Image

from gazewave.core.atari import FrameArray
from gazewave.reports.atari.replay_scene import (
    FRAME_MS,
    AtariScene,
    compute_panel_boxes,
    draw_atari_panels,
)
from gazewave.reports.replay.primitives import Drawing, ImageMark, Mark, TextMark
from gazewave.reports.replay.writers import CONTENT_BOUNDS, ReplayCanvas

_TEXT_CACHE_SIZE = 256
# Includes the antialiased edges of the glyphs.
_TEXT_PADDING_PX = 2


class AtariCanvas(ReplayCanvas):
    """The image of an exported replay, with a grid of Atari panels."""

    mp4_frame_ms = FRAME_MS
    gif_frame_ms = 2 * FRAME_MS

    def __init__(self, scene: AtariScene, speed: float, span_ms: tuple[float, float]) -> None:
        self._scene = scene
        last_box = compute_panel_boxes(
            len(scene.get_panels(scene.get_frame_index(span_ms[0]))), CONTENT_BOUNDS
        )[-1]
        super().__init__(scene, last_box.y_px + last_box.height_px, speed, span_ms)
        self._text_renderer = RendererAgg(
            *self.agg_canvas.get_width_height(), self.agg_canvas.figure.dpi
        )
        self._get_text_bitmap = lru_cache(maxsize=_TEXT_CACHE_SIZE)(self._rasterize_text)

    def draw_content(self, time_ms: float) -> list[Drawing]:
        """Return the panels at `time_ms`, all in the foreground."""
        scene = self._scene
        return [
            Drawing(
                [],
                draw_atari_panels(
                    scene.get_panels(scene.get_frame_index(time_ms)), scene.badge, CONTENT_BOUNDS
                ),
            )
        ]

    def get_palette_times_ms(self) -> list[float]:
        """Return four times over the clip, whose frames are sampled for a GIF's palette."""
        return np.linspace(*self.span_ms, 4).tolist()

    def render_marks(self, page_marks: Iterable[Mark]) -> None:
        """Render images and text directly: matplotlib is too slow to do so for every frame."""
        renderer = self.agg_canvas.get_renderer()
        for mark in page_marks:
            match mark:
                case ImageMark(box, image):
                    x_px, y_px, width_px, height_px = map(int, box)
                    scaled_image = image.resize((width_px, height_px), Image.Resampling.NEAREST)
                    buffer = np.asarray(renderer.buffer_rgba())
                    buffer[y_px : y_px + height_px, x_px : x_px + width_px] = scaled_image
                case TextMark():
                    x_px, y_px, pixels = self._get_text_bitmap(mark)
                    bottom_px = self.height_px - y_px - len(pixels)
                    renderer.draw_image(renderer.new_gc(), x_px, bottom_px, pixels[::-1])
                case _:
                    super().render_marks([mark])

    def _rasterize_text(self, text: TextMark) -> tuple[int, int, FrameArray]:
        """Return the left and top position of `text`, and its RGBA pixels."""
        artist = self.add_artist(text)
        box = artist.get_window_extent(self._text_renderer).padded(_TEXT_PADDING_PX)
        left_px = max(0, int(box.x0))
        top_px = max(0, self.height_px - int(box.y1))
        # A view of the renderer's buffer, which `artist.draw` fills.
        pixels = np.asarray(self._text_renderer.buffer_rgba())[
            top_px : self.height_px - int(box.y0), left_px : int(box.x1)
        ]
        pixels[:] = 0
        artist.draw(self._text_renderer)
        artist.remove()
        return left_px, top_px, pixels.copy()
