"""Qt views that paint scanpaths on the stimulus, and the EEG trace below them.

The geometry comes from `gazewave.reports`, so the GUI and the exports look the same. A mark is
one of its drawing primitives: an image, a shape, a line or a text.
"""

from PIL import Image
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QImage, QPainter, QPaintEvent, QPen, QPixmap, QResizeEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from gazewave.core.geometry import Box
from gazewave.gui.layouts import make_grid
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
from gazewave.reports.scanpath.replay_scene import ScanpathLayer, ScanpathPanel, ScanpathScene

_Align = Qt.AlignmentFlag
# The Qt alignment, and the fraction of the text box that is left of the anchor point.
_TEXT_ALIGNMENTS = {
    "left": (_Align.AlignLeft, 0.0),
    "center": (_Align.AlignHCenter, 0.5),
    "right": (_Align.AlignRight, 1.0),
}
_TEXT_BOX_WIDTH_PX = 4000


class DrawingView(QWidget):
    """Base class of the views that paint a `Drawing`. The static backdrop is cached as a pixmap."""

    def __init__(self) -> None:
        super().__init__()
        self.time_ms = 0
        self._backdrop_key: object = None
        self._backdrop = QPixmap()

    def seek(self, time_ms: int) -> None:
        """Repaint for the playback position `time_ms`."""
        self.time_ms = time_ms
        self.update()

    def build_drawing(self, area: Box) -> Drawing | None:
        """Return the primitives to paint in `area`, or None if there are none."""
        raise NotImplementedError

    def paintEvent(self, event: QPaintEvent) -> None:
        """Paint the cached backdrop, and then the time-dependent primitives."""
        if (drawing := self.build_drawing(Box(0, 0, self.width(), self.height()))) is None:
            return
        pixel_ratio = self.devicePixelRatio()
        backdrop_key = (
            self.size(),
            pixel_ratio,
            self.palette().windowText().color(),
            drawing.background,
        )
        if backdrop_key != self._backdrop_key:
            self._backdrop_key = backdrop_key
            self._backdrop = QPixmap(self.size() * pixel_ratio)
            self._backdrop.setDevicePixelRatio(pixel_ratio)
            self._backdrop.fill(Qt.GlobalColor.transparent)
            with QPainter(self._backdrop) as painter:
                self._paint_primitives(painter, drawing.background)
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._backdrop)
            self._paint_primitives(painter, drawing.foreground)

    def _paint_primitives(self, painter: QPainter, primitives: list[Mark]) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for primitive in primitives:
            painter.setOpacity(getattr(primitive, "opacity", 1.0))
            match primitive:
                case ImageMark(box, image, smooth):
                    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, smooth)
                    painter.drawImage(QRectF(*box), _to_qimage(image))
                case ShapeMark(box, fill, edge, edge_px, _, oval):
                    painter.setPen(QPen(QColor(edge), edge_px) if edge else Qt.PenStyle.NoPen)
                    painter.setBrush(QColor(fill) if fill else Qt.BrushStyle.NoBrush)
                    if oval:
                        painter.drawEllipse(QRectF(*box))
                    else:
                        painter.drawRect(QRectF(*box))
                case LineMark(points, colour, width_px, _, dashed):
                    style = Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine
                    painter.setPen(QPen(self._resolve_colour(colour), width_px, style))
                    painter.drawPolyline([QPointF(*point) for point in points])
                case TextMark(x_px, y_px, text, size_px, align, colour, bold, _):
                    font = QFont(self.font())
                    alignment, left_fraction = _TEXT_ALIGNMENTS[align]
                    font.setPixelSize(max(1, int(size_px)))
                    font.setBold(bold)
                    painter.setFont(font)
                    painter.setPen(self._resolve_colour(colour))
                    text_box = QRectF(
                        x_px - left_fraction * _TEXT_BOX_WIDTH_PX, y_px - 20, _TEXT_BOX_WIDTH_PX, 40
                    )
                    painter.drawText(text_box, alignment | _Align.AlignVCenter, text)

    def _resolve_colour(self, name: str) -> QColor:
        return self.palette().windowText().color() if name == TEXT_COLOUR else QColor(name)


def _to_qimage(image: Image.Image) -> QImage:
    image_format = QImage.Format.Format_RGBA8888
    return QImage(image.tobytes(), *image.size, 4 * image.width, image_format).copy()


class ScanpathView(DrawingView):
    """One panel: a stimulus with one or more scanpaths."""

    def __init__(self) -> None:
        super().__init__()
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.panel = ScanpathPanel([])

    @property
    def layers(self) -> list[ScanpathLayer]:
        """The scanpath layers of the panel."""
        return self.panel.layers

    @property
    def caption(self) -> str:
        """The panel's legend as text."""
        return "  ".join(f"{symbol} {name}" for symbol, _, name in self.panel.legend_entries)

    def show_panel(self, panel: ScanpathPanel) -> None:
        """Show `panel`, and use its legend as the accessible name."""
        self.panel = panel
        self.setAccessibleName(self.caption)
        self.update()

    def build_drawing(self, area: Box) -> Drawing | None:
        """Return the panel at the playback position, fitted to `area`."""
        return marks.draw_panel(self.panel, area, self.time_ms) if self.layers else None


class TraceView(DrawingView):
    """The trial's EEG trace, with a cursor at the playback position."""

    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(marks.TRACE_HEIGHT_PX)
        self.scene: ScanpathScene | None = None

    def show_scene(self, scene: ScanpathScene) -> None:
        """Show the EEG trace of `scene`, or hide the view if it has none."""
        self.scene = scene
        self.setAccessibleName(scene.trace.title if scene.trace else "")
        self.setVisible(scene.trace is not None)
        self.update()

    def build_drawing(self, area: Box) -> Drawing | None:
        """Return the trace at the playback position, fitted to `area`."""
        if not (self.scene and (trace := self.scene.trace)):
            return None
        return marks.draw_trace(
            trace, self.scene.human_layer, area, self.time_ms, self.scene.length_ms
        )


class PanelGrid(QWidget):
    """A grid of scanpath views, with the column count that makes the stimuli largest."""

    def __init__(self) -> None:
        super().__init__(minimumWidth=300, minimumHeight=150)
        self.views: list[ScanpathView] = []
        self._panels: list[ScanpathPanel] = []
        self._time_ms = 0
        self._grid = make_grid()
        self.setLayout(self._grid)

    def show_panels(self, panels: list[ScanpathPanel]) -> None:
        """Show one view for each of `panels`."""
        self._panels = panels
        self.views += [ScanpathView() for _ in panels[len(self.views) :]]
        for view, panel in zip(self.views, panels, strict=False):
            view.show_panel(panel)
        self.seek(self._time_ms)
        self._arrange_views()

    def seek(self, time_ms: int) -> None:
        """Set the playback position of every view to `time_ms`."""
        self._time_ms = time_ms
        for view in self.views:
            view.seek(time_ms)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Recompute the column count."""
        if self._panels:
            self._arrange_views()

    def _arrange_views(self) -> None:
        column_count = marks.choose_column_count(self._panels, self.width(), self.height())
        for index, view in enumerate(self.views):
            self._grid.removeWidget(view)
            if index < len(self._panels):
                self._grid.addWidget(view, *divmod(index, column_count))
            view.setVisible(index < len(self._panels))
