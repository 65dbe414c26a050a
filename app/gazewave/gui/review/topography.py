"""A scalp topography: one value per electrode, interpolated over a top view of the head."""

from collections.abc import Mapping

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QImage, QPainter, QPainterPath, QPaintEvent, QPen, QPolygonF
from PySide6.QtWidgets import QWidget

from gazewave.core.montage import project_electrode

_SIZE_PX = 128
_GRID_SIZE = 48
# In head radii.
_MAP_RADIUS = 1.15
_NEGATIVE_RGB = np.array((0, 114, 178))
_POSITIVE_RGB = np.array((213, 94, 0))


class TopographyView(QWidget):
    """A topographic map, interpolated by inverse distance weighting."""

    def __init__(self) -> None:
        super().__init__()
        self.setFixedSize(_SIZE_PX, _SIZE_PX)
        self.setAccessibleName("Topography")
        self.positions: dict[str, tuple[float, float]] = {}
        self._image = QImage()
        self._highlighted_label = ""

    def show_values(self, values: Mapping[str, float], highlighted_label: str = "") -> None:
        """Show `values` by channel, from −1 (blue) to 1 (red), and circle `highlighted_label`."""
        self.positions = {
            name: position for name in values if (position := project_electrode(name))
        }
        self._highlighted_label = highlighted_label
        self.setVisible(len(self.positions) > 2)
        if self.positions:
            axis = np.linspace(-_MAP_RADIUS, _MAP_RADIUS, _GRID_SIZE)
            # Points are complex numbers, x + iy.
            grid_points = axis + 1j * axis[:, None]
            distances = np.abs(
                grid_points[..., None]
                - [complex(*position) for position in self.positions.values()]
            )
            weights = 1 / (distances**2 + 0.01) ** 2
            channel_values = [values[name] for name in self.positions]
            interpolated = (weights * channel_values).sum(axis=-1) / weights.sum(axis=-1)
            tint = np.where(interpolated[..., None] < 0, _NEGATIVE_RGB, _POSITIVE_RGB)
            saturation = np.abs(interpolated[..., None]).clip(0, 1)
            colours = (255 + saturation * (tint - 255)).astype(np.uint8)
            bytes_per_row = 3 * _GRID_SIZE
            self._image = QImage(
                colours.tobytes(),
                _GRID_SIZE,
                _GRID_SIZE,
                bytes_per_row,
                QImage.Format.Format_RGB888,
            ).copy()
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the map, the head outline and the electrodes."""
        with QPainter(self) as painter:
            painter.setRenderHints(
                QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform
            )
            painter.translate(_SIZE_PX / 2, _SIZE_PX / 2)
            painter.scale(0.4 * _SIZE_PX, 0.4 * _SIZE_PX)
            bounds = QRectF(-_MAP_RADIUS, -_MAP_RADIUS, 2 * _MAP_RADIUS, 2 * _MAP_RADIUS)
            disc = QPainterPath()
            disc.addEllipse(bounds)
            painter.setClipPath(disc)
            painter.drawImage(bounds, self._image)
            painter.setPen(QPen(Qt.GlobalColor.black, 0.02))
            painter.drawEllipse(QPointF(), 1, 1)
            nose = (QPointF(-0.12, -1), QPointF(0, -_MAP_RADIUS), QPointF(0.12, -1))
            painter.drawPolyline(QPolygonF(nose))
            for name, position in self.positions.items():
                radius = 0.11 if name == self._highlighted_label else 0.01
                painter.drawEllipse(QPointF(*position), radius, radius)
