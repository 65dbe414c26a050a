"""Rasterize many stacked traces into one image.

Qt needs 20 ms to stroke 64 curves of 1,000 points. Filling each pixel column between a trace's
minimum and maximum looks the same and takes a fraction of that time.
"""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor, QImage, QPainter

from gazewave.core.geometry import Array
from gazewave.gui.theme import get_foreground_colour

_BACKGROUND_TRACE_COLOUR = "#c77a45"
# Exceeds the summed weight (1 each) of all background traces.
_FOREGROUND_WEIGHT = 128


class TraceStack(pg.GraphicsObject):
    """A plot item that draws one trace per channel, stacked vertically."""

    def __init__(self, plot: pg.PlotWidget) -> None:
        super().__init__()
        self._view = plot.getViewBox()
        # A direct child of the view box is drawn in pixel coordinates.
        self.setParentItem(self._view)
        self._view.sigResized.connect(self._on_view_resized)
        self.clear()

    def clear(self) -> None:
        """Remove all traces."""
        self.draw(np.empty(0), np.empty((0, 0)), np.empty(0, bool))

    def draw(self, time_s: Array, heights: Array, is_background: Array) -> None:
        """Show `heights`, of shape (samples, traces) in trace spacings, at the times `time_s`.

        Trace i is centred on y = −i. Those marked in `is_background` are drawn behind the others.
        """
        self.time_s = time_s
        self.heights = heights
        self.is_background = is_background
        self.update()

    def boundingRect(self) -> QRectF:
        """Return the whole view box."""
        return QRectF(self._view.rect())

    def paint(self, painter: QPainter, *_: object) -> None:
        """Draw the traces as an indexed image at the device's resolution."""
        area = self.boundingRect()
        pixel_ratio = painter.device().devicePixelRatio()
        width_px = round(pixel_ratio * area.width())
        height_px = round(pixel_ratio * area.height())
        if len(self.time_s) < 2 or min(width_px, height_px) < 1:
            return
        colour_indices = self._render_colour_indices(width_px, height_px)
        image = QImage(
            colour_indices.data, width_px, height_px, width_px, QImage.Format.Format_Indexed8
        )
        image.setColorTable(
            [0, QColor(_BACKGROUND_TRACE_COLOUR).rgba(), QColor(get_foreground_colour()).rgba()]
        )
        painter.drawImage(area, image)

    def _render_colour_indices(self, width_px: int, height_px: int) -> Array:
        """Return each pixel's colour index: 0 empty, 1 background trace, 2 foreground trace."""
        (start_s, end_s), (bottom, top) = self._view.viewRange()
        y_px = (top + np.arange(len(self.is_background)) - self.heights) * (
            height_px / (top - bottom)
        )
        minima, maxima = _compute_column_extrema(
            self.time_s, y_px, np.linspace(start_s, end_s, width_px + 1)
        )
        is_finite = np.isfinite(minima)
        weights = (
            (is_finite * np.where(self.is_background, 1, _FOREGROUND_WEIGHT))
            .astype(np.int16)
            .ravel()
        )
        increments = np.zeros((height_px + 1) * width_px, np.int16)
        for edge_px, step in ((minima, weights), (maxima + 1, -weights)):
            rows = np.where(is_finite, edge_px, 0).clip(0, height_px).astype(int)
            np.add.at(increments, (rows * width_px + np.arange(width_px)[:, None]).ravel(), step)
        coverage = increments.reshape(-1, width_px).cumsum(axis=0, dtype=np.int16)
        return np.add(coverage > 0, coverage >= _FOREGROUND_WEIGHT, dtype=np.uint8)

    def _on_view_resized(self) -> None:
        self.prepareGeometryChange()


def _compute_column_extrema(time_s: Array, values: Array, edges_s: Array) -> tuple[Array, Array]:
    """Return the minimum and maximum of the interpolated `values` between consecutive `edges_s`.

    Both are NaN if any part of the interval is missing.
    """
    sample_count = len(time_s)
    fractional_index = np.interp(
        edges_s, np.maximum.accumulate(time_s), np.arange(sample_count), np.nan, np.nan
    )
    left_index = np.nan_to_num(fractional_index).astype(int).clip(max=sample_count - 2)
    at_edges = values[left_index] + (fractional_index - left_index)[:, None] * (
        values[left_index + 1] - values[left_index]
    )
    minima = np.minimum(at_edges[:-1], at_edges[1:])
    maxima = np.maximum(at_edges[:-1], at_edges[1:])
    inner_counts = np.where(np.isnan(np.diff(fractional_index)), 0, np.diff(left_index))
    for offset in range(1, inner_counts.max() + 1):
        columns = np.flatnonzero(inner_counts >= offset)
        points = values[left_index[columns] + offset]
        minima[columns] = np.minimum(minima[columns], points)
        maxima[columns] = np.maximum(maxima[columns], points)
    return minima, maxima
