"""Render a replay as MP4, GIF, PNG or SVG, without a display."""

import io
import math
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, zip_longest
from typing import Protocol

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse, Rectangle
from matplotlib.text import Text as TextArtist
from PIL import Image

from gazewave.core.formatting import sanitize_for_terminal
from gazewave.core.geometry import Array, Box
from gazewave.core.progress import Progress, Step
from gazewave.reports.fonts import FONT_FAMILIES
from gazewave.reports.replay.primitives import (
    TEXT_COLOUR,
    Drawing,
    ImageMark,
    LineMark,
    Mark,
    ShapeMark,
    TextMark,
)
from gazewave.reports.scanpath import replay_marks as marks
from gazewave.reports.scanpath.replay_scene import ScanpathScene

_WIDTH_PX = 1280
_MARGIN_PX = 16
_TITLE_HEIGHT_PX = 44
_NOTE_HEIGHT_PX = 17
# The largest area that the panels may fill.
CONTENT_BOUNDS = Box(_MARGIN_PX, _TITLE_HEIGHT_PX, _WIDTH_PX - 2 * _MARGIN_PX, 720)
# At 72 dpi, one point is one pixel.
_DPI = 72
_MAX_TITLE_LENGTH = 80
_NOTE_LINE_LENGTH = 180
# The last frame is repeated, so that it can be read before the video loops.
_LAST_FRAME_DURATION_MS = 1000


class ReplayScene(Protocol):
    """The attributes that a canvas needs from a scene."""

    @property
    def title(self) -> str:
        """The heading above the panels."""

    @property
    def notes(self) -> list[str]:
        """The sentences below the panels."""

    @property
    def length_ms(self) -> float:
        """The duration of the whole replay."""


class ReplayCanvas:
    """A page, which is one video frame or image, with a title, a clock and notes.

    A subclass draws the content between the title and `bottom_px`.
    """

    mp4_frame_ms, gif_frame_ms = 40, 80

    def __init__(
        self, scene: ReplayScene, bottom_px: float, speed: float, span_ms: tuple[float, float]
    ) -> None:
        self._length_ms = scene.length_ms
        self._speed = speed
        self.span_ms = span_ms
        top_px = bottom_px + _NOTE_HEIGHT_PX
        lines = textwrap.wrap(" ".join(scene.notes), _NOTE_LINE_LENGTH)
        self._static_marks: list[Mark] = [
            TextMark(
                _MARGIN_PX, _TITLE_HEIGHT_PX / 2, scene.title[:_MAX_TITLE_LENGTH], 18, bold=True
            ),
            *(
                TextMark(_MARGIN_PX, top_px + _NOTE_HEIGHT_PX * n, line)
                for n, line in enumerate(lines)
            ),
        ]
        # H.264 requires even dimensions.
        self.height_px = 2 * math.ceil((top_px + _NOTE_HEIGHT_PX * len(lines)) / 2)
        size = np.array((_WIDTH_PX, self.height_px)) / _DPI + 1e-9
        self._figure = Figure(tuple(size), _DPI, facecolor="white")
        self.agg_canvas = FigureCanvasAgg(self._figure)
        self._axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set(xlim=(0, _WIDTH_PX), ylim=(self.height_px, 0), autoscale_on=False)
        self._axes.set_axis_off()
        self.agg_canvas.draw()
        self._background_buffer = self.agg_canvas.copy_from_bbox(self._figure.bbox)
        self._backgrounds: tuple[list[Mark], ...] = ()

    def draw_content(self, time_ms: float) -> list[Drawing]:
        """Return the drawings of the content at `time_ms`."""
        raise NotImplementedError

    def get_palette_times_ms(self) -> list[float]:
        """Return the times of the frames from which a GIF's palette is computed."""
        return [self.span_ms[1]]

    def _draw_page(self, time_ms: float) -> list[Drawing]:
        clock_text = f"{time_ms / 1000:.2f} of {self._length_ms / 1000:.2f} s"
        if self._speed != 1:
            clock_text += f", at {self._speed:.3g}× speed"
        return [
            *self.draw_content(time_ms),
            Drawing(
                self._static_marks,
                [TextMark(_WIDTH_PX - _MARGIN_PX, _TITLE_HEIGHT_PX / 2, clock_text, 14, "right")],
            ),
        ]

    def render_image(self, time_ms: float, file_format: str) -> bytes:
        """Return the page at `time_ms` as the content of a `png` or `svg` file."""
        (backgrounds, foregrounds) = zip(*self._draw_page(time_ms), strict=True)
        content = io.BytesIO()
        for order, mark in enumerate(chain(*backgrounds, *foregrounds)):
            self.add_artist(mark).set_zorder(order)
        with matplotlib.rc_context({"svg.fonttype": "none", "image.composite_image": False}):
            metadata = {"Date": None} if file_format == "svg" else {}
            self._figure.savefig(content, format=file_format, dpi=2 * _DPI, metadata=metadata)
        return content.getvalue()

    def render_frames(self, frame_ms: float, progress: Progress) -> Iterator[Array]:
        """Yield one RGBA frame per `frame_ms` of video time."""
        times_ms = [*np.arange(*self.span_ms, frame_ms * self._speed), self.span_ms[1]]
        for index, time_ms in enumerate(times_ms):
            progress(Step(index, len(times_ms), "Drawing frames"))
            yield self.render_frame(time_ms)

    def render_frame(self, time_ms: float) -> Array:
        """Return the RGBA frame at `time_ms`. Unchanged backgrounds are reused."""
        backgrounds, foregrounds = zip(*self._draw_page(time_ms), strict=True)
        self.agg_canvas.restore_region(self._background_buffer)
        if backgrounds != self._backgrounds:
            changed_backgrounds = (
                new for new, old in zip_longest(backgrounds, self._backgrounds) if new != old
            )
            self.render_marks(chain(*changed_backgrounds))
            self._backgrounds = backgrounds
            self._background_buffer = self.agg_canvas.copy_from_bbox(self._figure.bbox)
        self.render_marks(chain(*foregrounds))
        return np.array(self.agg_canvas.buffer_rgba())

    def render_marks(self, page_marks: Iterable[Mark]) -> None:
        """Render `page_marks` into the pixel buffer, in order."""
        for artist in map(self.add_artist, page_marks):
            self._axes.draw_artist(artist)
            artist.remove()

    def add_artist(self, mark: Mark) -> Artist:
        """Add a matplotlib artist for `mark` to the axes, and return it."""
        artist: Artist
        match mark:
            case ImageMark((x, y, width, height), image, smooth):
                artist = AxesImage(
                    self._axes,
                    interpolation="bilinear" if smooth else "nearest",
                    origin="upper",
                    extent=(x, x + width, y + height, y),
                )
                if smooth and self._figure.dpi == _DPI:
                    # Downsampling in matplotlib is many times slower.
                    size = math.ceil(2 * width), math.ceil(2 * height)
                    image = image.resize(size) if size < image.size else image
                artist.set_data(np.asarray(image))
            case ShapeMark(box, fill, edge, edge_px, opacity, oval):
                size_px = box.width_px, box.height_px
                artist = Ellipse(box.centre_px, *size_px) if oval else Rectangle(box[:2], *size_px)
                artist.set(fc=fill or "none", ec=edge or "none", lw=edge_px, alpha=opacity)
            case LineMark(points, colour, width_px, opacity, dashed):
                x_px, y_px = np.transpose(points)
                artist = Line2D(x_px, y_px, linewidth=width_px, linestyle="--" if dashed else "-")
                artist.set(color=_resolve_colour(colour), alpha=opacity)
            case TextMark(x, y, text, size_px, align, colour, bold, opacity):
                artist = TextArtist(
                    x,
                    y,
                    sanitize_for_terminal(text),
                    color=_resolve_colour(colour),
                    parse_math=False,
                )
                artist.set(size=size_px, ha=align, va="center_baseline", alpha=opacity)
                artist.set_fontfamily(FONT_FAMILIES)
                artist.set_fontweight("bold" if bold else "normal")
        return self._axes.add_artist(artist)


class ScanpathCanvas(ReplayCanvas):
    """A page with a grid of scanpath panels, and an EEG trace below it."""

    def __init__(self, scene: ScanpathScene, speed: float = 1.0) -> None:
        self._scene = scene
        panels = scene.panels
        column_count = marks.choose_column_count(panels, *CONTENT_BOUNDS[2:])
        row_count = math.ceil(len(panels) / column_count)
        panel_width_px = CONTENT_BOUNDS.width_px / column_count
        panel_height_px = min(
            CONTENT_BOUNDS.height_px / row_count,
            marks.compute_panel_height_px(panels[0], panel_width_px - 8),
        )
        grid_positions = (divmod(index, column_count) for index in range(len(panels)))
        self._panel_bounds = [
            Box(
                _MARGIN_PX + 4 + column * panel_width_px,
                _TITLE_HEIGHT_PX + row * panel_height_px,
                panel_width_px - 8,
                panel_height_px,
            )
            for row, column in grid_positions
        ]
        trace_height_px = marks.TRACE_HEIGHT_PX if scene.trace else 0
        self._trace_bounds = Box(
            _MARGIN_PX,
            _TITLE_HEIGHT_PX + row_count * panel_height_px,
            CONTENT_BOUNDS.width_px,
            trace_height_px,
        )
        super().__init__(
            scene, self._trace_bounds.y_px + trace_height_px, speed, (0, scene.length_ms)
        )

    def draw_content(self, time_ms: float) -> list[Drawing]:
        """Return the drawings. Each background clears its bounds, so it can be rendered alone."""
        scene = self._scene
        drawings = {
            bounds: marks.draw_panel(panel, bounds, time_ms)
            for panel, bounds in zip(scene.panels, self._panel_bounds, strict=True)
        }
        if trace := scene.trace:
            bounds = self._trace_bounds
            drawings[bounds] = marks.draw_trace(
                trace, scene.human_layer, bounds, time_ms, scene.length_ms
            )
        return [
            Drawing([ShapeMark(bounds, "white"), *drawing.background], drawing.foreground)
            for bounds, drawing in drawings.items()
        ]


def _resolve_colour(colour: str) -> str:
    return "#1a1a1a" if colour == TEXT_COLOUR else colour


def encode_mp4(canvas: ReplayCanvas, progress: Progress) -> bytes:
    """Return the replay on `canvas` as the content of an H.264 MP4 file."""
    import av

    content = io.BytesIO()
    rate_hz = 1000 // canvas.mp4_frame_ms
    with av.open(content, "w", format="mp4") as video, ThreadPoolExecutor(1) as pool:
        stream = video.add_stream("libx264", rate_hz, {"crf": "18", "preset": "veryfast"})
        codec = stream.cctx
        codec.width = _WIDTH_PX
        codec.height = canvas.height_px
        codec.pix_fmt = "yuv420p"

        def encode_frame(pixels: Array) -> Array:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgba")))
            return pixels

        # One frame is encoded while the next are drawn.
        frames = canvas.render_frames(canvas.mp4_frame_ms, progress)
        (last_frame,) = deque(pool.map(encode_frame, frames, buffersize=16), maxlen=1)
        for _ in range(_LAST_FRAME_DURATION_MS * rate_hz // 1000):
            encode_frame(last_frame)
        video.mux(stream.encode())
    return content.getvalue()


def encode_gif(canvas: ReplayCanvas, progress: Progress) -> bytes:
    """Return the replay on `canvas` as the content of a looping GIF file."""
    # One palette for all frames prevents flicker.
    palette_frames = np.vstack(
        [canvas.render_frame(time_ms) for time_ms in canvas.get_palette_times_ms()]
    )
    palette = (
        Image.fromarray(palette_frames).convert("RGB").quantize(method=Image.Quantize.MEDIANCUT)
    )
    frames = [
        Image.fromarray(pixels).convert("RGB").quantize(palette=palette, dither=Image.Dither.NONE)
        for pixels in canvas.render_frames(canvas.gif_frame_ms, progress)
    ]
    content = io.BytesIO()
    durations_ms = [canvas.gif_frame_ms] * (len(frames) - 1) + [_LAST_FRAME_DURATION_MS]
    frames[0].save(
        content, "GIF", save_all=True, append_images=frames[1:], duration=durations_ms, loop=0
    )
    return content.getvalue()


VIDEO_ENCODERS = {"mp4": encode_mp4, "gif": encode_gif}
