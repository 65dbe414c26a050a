"""The session's event markers, drawn as labelled lines on a time axis that ends at the present."""

from collections import deque
from typing import NamedTuple

import pyqtgraph as pg
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QFont, QFontMetrics, QPainter

from gazewave.core.marker import Marker
from gazewave.gui.theme import MODEL_COLOUR, get_background_colour, get_foreground_colour

SPAN_S = 10.0
TIME_AXIS_LABEL = "Time from now (s)"
# Markers come in bursts, so their labels use several lanes. Lane 0 is reserved for trials.
_LANE_COUNT = 4
_LANE_HEIGHT_PX = 12
_MAX_LABEL_LENGTH = 60
_MAX_MARKER_COUNT = 60
LABEL_AREA_HEIGHT_PX = _LANE_COUNT * _LANE_HEIGHT_PX


class MarkerLabel(NamedTuple):
    """A marker's time, its text and the lane in which that is drawn."""

    time_s: float
    text: str
    lane: int


class MarkerLines(pg.GraphicsObject):
    """A plot item with a vertical line and a label for each recent marker."""

    def __init__(self, plot: pg.PlotWidget) -> None:
        super().__init__()
        self.labels: deque[MarkerLabel] = deque(maxlen=_MAX_MARKER_COUNT)
        self.shows_labels = True
        self._now_s = 0.0
        self._lane_free_from_s = [0.0] * _LANE_COUNT
        self._font = QFont()
        self._font.setPixelSize(11)
        self._view = plot.getViewBox()
        # A direct child of the view box is drawn in pixel coordinates.
        self.setParentItem(self._view)
        self.setZValue(-1)
        self._view.sigResized.connect(self._on_view_resized)
        plot.setXRange(-SPAN_S, 0, padding=0)
        plot.getAxis("bottom").setTicks([[(-s, f"{-s}") for s in range(0, int(SPAN_S) + 1, 2)]])

    def add_marker(self, marker: Marker) -> None:
        """Add `marker`, with its label in the lane that is free first."""
        text = marker.event.replace("_", " ")
        lanes = range(1, _LANE_COUNT)
        if marker.event == "slide_on" and {"trial", "condition"} <= marker.details.keys():
            text = "trial {trial}, {condition}".format_map(marker.details)
            lanes = range(1)
        text = text[:_MAX_LABEL_LENGTH]
        free_from_s = self._lane_free_from_s
        lane = min(lanes, key=lambda lane: max(free_from_s[lane], marker.time_s))
        width_px = QFontMetrics(self._font).horizontalAdvance(text) + 6
        free_from_s[lane] = marker.time_s + SPAN_S * width_px / max(1, self._view.width())
        self.labels.append(MarkerLabel(marker.time_s, text, lane))

    def draw(self, now_s: float) -> None:
        """Discard the markers that have scrolled out of view by `now_s`, and schedule a repaint."""
        self._now_s = now_s
        while self.labels and self.labels[0].time_s < now_s - SPAN_S:
            self.labels.popleft()
        self.update()

    def boundingRect(self) -> QRectF:
        """Return the whole view box."""
        return QRectF(self._view.rect())

    def paint(self, painter: QPainter, *_: object) -> None:
        """Draw the lines, and elide each label at the next marker in its lane."""
        area = self.boundingRect()
        metrics = QFontMetrics(self._font)
        positioned_labels = [
            (round(area.width() * (1 + (label.time_s - self._now_s) / SPAN_S)), label)
            for label in self.labels
        ]
        # The suffix is the opacity, in hexadecimal.
        painter.setPen(pg.mkPen(MODEL_COLOUR + ("d0" if self.shows_labels else "60"), width=0))
        for x_px, label in positioned_labels:
            top_px = label.lane * _LANE_HEIGHT_PX if self.shows_labels else 0
            painter.drawLine(QLineF(x_px, top_px, x_px, area.height()))
        painter.setFont(self._font)
        painter.setPen(get_foreground_colour())
        if not self.shows_labels:
            return
        # The last label of each lane is never elided.
        ends_px = [10_000] * _LANE_COUNT
        for x_px, label in reversed(positioned_labels):
            available_px = ends_px[label.lane] - x_px - 5
            ends_px[label.lane] = x_px
            text = metrics.elidedText(label.text, Qt.TextElideMode.ElideRight, available_px)
            box = QRectF(
                x_px + 2,
                label.lane * _LANE_HEIGHT_PX,
                metrics.horizontalAdvance(text),
                _LANE_HEIGHT_PX,
            )
            painter.fillRect(box, get_background_colour())
            painter.drawText(x_px + 2, int(box.bottom()) - 2, text)

    def _on_view_resized(self) -> None:
        self.prepareGeometryChange()
