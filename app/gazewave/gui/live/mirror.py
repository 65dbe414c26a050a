"""A mirror of the participant's screen, with the gaze position overlaid."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QImage, QImageReader, QPixmap
from PySide6.QtWidgets import QGraphicsPixmapItem, QGraphicsRectItem

from gazewave.core.geometry import FRAME_PX, Array, Screen
from gazewave.core.stream import StreamHeader
from gazewave.gui.theme import HUMAN_COLOUR
from gazewave.protocols.scene import DEFAULT_BACKGROUND
from gazewave.streams.live import RingBuffer

_TRAIL_S = 0.5
_TRAIL_POINT_COUNT = 40
# Sizes the buffer for a stream that declares no rate.
_MAX_GAZE_RATE_HZ = 2000
# An older sample no longer indicates the current gaze position.
_MAX_GAZE_AGE_S = 0.25


class _PendingLoad(NamedTuple):
    """An image that is being read in the background."""

    path: Path
    future: Future[QImage]


def _read_scaled_image(path: Path, size: QSize) -> QImage:
    """Read the image at `path`, scaled to fit `size`. `QImageReader` releases the GIL meanwhile."""
    reader = QImageReader(str(path))
    reader.setScaledSize(reader.size().scaled(size, Qt.AspectRatioMode.KeepAspectRatio))
    return reader.read()


def _read_frame(path: Path, start_offset: int, end_offset: int) -> QImage:
    """Read the game frame between two byte offsets of `path`, scaled to the stimulus area."""
    try:
        with path.open("rb") as frames_file:
            frames_file.seek(start_offset)
            return QImage.fromData(frames_file.read(end_offset - start_offset)).scaled(*FRAME_PX)
    except OSError:
        return QImage()


class ScreenMirror(pg.GraphicsView):
    """The participant's screen with a gaze point and trail.

    `image_path` is the displayed image. It changes once the requested image has been loaded.
    """

    def __init__(self) -> None:
        super().__init__(background=None)
        self.setMinimumHeight(150)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.viewport().setFocusPolicy(Qt.FocusPolicy.NoFocus)
        # Partial viewport updates leave artefacts at the edge of the gaze point.
        self.setViewportUpdateMode(self.ViewportUpdateMode.FullViewportUpdate)
        self._view = pg.ViewBox(lockAspect=True, invertY=True, enableMouse=False, enableMenu=False)
        self.setCentralItem(self._view)
        self._outline = QGraphicsRectItem()
        self.image_item = QGraphicsPixmapItem()
        self._outline.setBrush(pg.mkBrush(DEFAULT_BACKGROUND))
        self._outline.setPen(pg.mkPen(None))
        self.image_item.setTransformationMode(Qt.TransformationMode.SmoothTransformation)
        self.image_item.setShapeMode(QGraphicsPixmapItem.ShapeMode.BoundingRectShape)
        self.image_item.setCacheMode(QGraphicsPixmapItem.CacheMode.DeviceCoordinateCache)
        self.trail = pg.PlotCurveItem(
            pen=pg.mkPen(HUMAN_COLOUR, width=2), antialias=True, connect="finite"
        )
        self.gaze_point = pg.ScatterPlotItem(
            size=18, pen=pg.mkPen("w", width=2), brush=HUMAN_COLOUR + "b0"
        )
        self.status_text = pg.TextItem(color="#e0e0e0", fill=DEFAULT_BACKGROUND)
        for item in (self._outline, self.image_item, self.trail, self.gaze_point, self.status_text):
            self._view.addItem(item, ignoreBounds=True)
        self.image_path: Path | None = None
        self._screen: Screen | None = None
        # A dedicated thread, so that an image never waits behind an unresponsive stream.
        self.image_loader = ThreadPoolExecutor(max_workers=1, thread_name_prefix="mirror")
        self._pending_load: _PendingLoad | None = None
        self._loaded_size = QSize()
        self._loaded_byte_range: tuple[int, int] | None = None
        self._is_unreadable = False
        self.set_stream(None)

    def show_screen(
        self,
        screen: Screen,
        image_path: Path | None,
        byte_range: tuple[int, int] | None = None,
    ) -> None:
        """Show `image_path` on `screen`. Call this on every tick, since it also polls the loader.

        For a game, `byte_range` is the position of the current frame in that file.
        """
        if screen != self._screen:
            self._screen = screen
            self._loaded_size = QSize()
            self._outline.setRect(QRectF(*screen.bounds))
            self._view.setRange(QRectF(*screen.bounds), padding=0.005)
            self.status_text.setPos(screen.bounds.x_px + 4, screen.bounds.y_px + 4)
        if image_path is None:
            self._pending_load = None
            if self.image_path:
                self._show_image(None, QImage())
        elif self._pending_load and self._pending_load.future.done():
            self._show_image(self._pending_load.path, self._pending_load.future.result())
            self._pending_load = None
        size = self.size() * self.devicePixelRatioF()
        is_outdated = image_path != self.image_path or size != self._loaded_size
        if (
            image_path
            and (is_outdated or byte_range != self._loaded_byte_range)
            and not self._pending_load
        ):
            self._loaded_size = size
            self._loaded_byte_range = byte_range
            if byte_range:
                # A game frame is small enough to load synchronously, well within one tick.
                self._show_image(image_path, _read_frame(image_path, *byte_range))
            else:
                self._pending_load = _PendingLoad(
                    image_path,
                    self.image_loader.submit(_read_scaled_image, image_path, size),
                )

    def set_stream(self, header: StreamHeader | None) -> None:
        """Reset the gaze trail for the stream with `header`."""
        self._header = header
        rate_hz = header.rate_hz if header and header.rate_hz else _MAX_GAZE_RATE_HZ
        # The columns are the time in seconds, and x and y as fractions of the screen.
        self._gaze = RingBuffer(int(_TRAIL_S * rate_hz) + 2, 3)
        self.trail.setData([], [])
        self.gaze_point.clear()

    def append_samples(self, time_s: Array, values: Array) -> None:
        """Buffer gaze `values` (x and y in the first two columns) with the timestamps `time_s`."""
        self._gaze.extend(np.column_stack((time_s, values[:, :2])))

    def draw(self, now_s: float) -> None:
        """Draw the gaze trail up to `now_s`, or state why there is no gaze point."""
        if self._screen is None or self._header is None:
            return self.show_message("")
        rows = self._gaze.rows
        rows = rows[rows[:, 0] > now_s - _TRAIL_S]
        x_px, y_px = self._screen.to_slide_px(rows[:, 1], rows[:, 2])
        self.trail.setData(_downsample_trail(x_px), _downsample_trail(y_px))
        if not len(rows) or rows[-1, 0] < now_s - _MAX_GAZE_AGE_S:
            self.gaze_point.clear()
            return self.show_message("No gaze data")
        if np.isnan(rows[-1]).any():
            self.gaze_point.clear()
            return self.show_message("Eyes not detected")
        self.gaze_point.setData(x_px[-1:], y_px[-1:])
        is_on_screen = self._screen.bounds.contains(x_px, y_px)[-1]
        return self.show_message("" if is_on_screen else "Gaze is off the screen")

    def show_message(self, text: str) -> None:
        """Show `text` in the corner, after any notes on simulation or an unreadable image."""
        lines = (
            "Simulated gaze" if self._header and self._header.simulated else "",
            "The image cannot be shown here" if self._is_unreadable else "",
            text,
        )
        text = "\n".join(line for line in lines if line)
        self.status_text.setText(text)
        self.status_text.setVisible(bool(text))

    def _show_image(self, path: Path | None, image: QImage) -> None:
        """Centre `image` and scale it to fit, which suits a stimulus and a full-screen image."""
        self.image_path = path
        self._is_unreadable = path is not None and image.isNull()
        self.image_item.setPixmap(QPixmap.fromImage(image))
        if not image.isNull():
            outline = self._outline.rect()
            scale = min(outline.width() / image.width(), outline.height() / image.height())
            self.image_item.setScale(scale)
            self.image_item.setOffset(-image.width() / 2, -image.height() / 2)
            self.image_item.setPos(outline.center())


def _downsample_trail(values: Array) -> Array:
    """Return the means of consecutive bins of `values`; NaN where a bin has a missing sample."""
    bin_size = max(1, len(values) // _TRAIL_POINT_COUNT)
    return values[len(values) % bin_size :].reshape(-1, bin_size).mean(axis=1)
