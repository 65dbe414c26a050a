"""Factories for pyqtgraph plots in the system theme's colours."""

from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import Qt

from gazewave.gui.theme import get_background_colour, get_foreground_colour


def make_plot(x_label: str = "", y_label: str = "") -> pg.PlotWidget:
    """Return a non-interactive plot with the axis titles `x_label` and `y_label`."""
    widget = pg.PlotWidget(background=get_background_colour())
    widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    widget.viewport().setFocusPolicy(Qt.FocusPolicy.NoFocus)
    widget.setMouseEnabled(x=False, y=False)
    widget.setMenuEnabled(False)
    widget.hideButtons()
    widget.plotItem.setContentsMargins(4, 10, 12, 4)
    for axis_name, text in (("bottom", x_label), ("left", y_label)):
        axis = widget.getAxis(axis_name)
        axis.setPen(get_foreground_colour())
        axis.setTextPen(get_foreground_colour())
        axis.enableAutoSIPrefix(False)
        axis.setStyle(maxTickLevel=1)
        if text:
            axis.setLabel(text, color=get_foreground_colour())
    return widget


def make_live_plot(x_label: str, y_label: str) -> pg.PlotWidget:
    """Return a plot without auto-ranging, for frequent redraws, titled `x_label` and `y_label`."""
    widget = make_plot(x_label, y_label)
    widget.disableAutoRange()
    widget.plotItem.setContentsMargins(2, 6, 8, 2)
    for axis_name in ("bottom", "left"):
        axis = widget.getAxis(axis_name)
        axis.setStyle(maxTickLevel=0, tickLength=4, hideOverlappingLabels=axis_name == "left")
        # Without caching, laying out the axis text costs as much per frame as the curves.
        axis.setCacheMode(axis.CacheMode.DeviceCoordinateCache)
        axis.label.setCacheMode(axis.CacheMode.DeviceCoordinateCache)
    return widget


def add_fast_curve(plot: pg.PlotWidget, colour: object) -> pg.PlotCurveItem:
    """Add a curve in `colour` to `plot`, with gaps at NaN. A one-pixel pen draws fastest."""
    curve = pg.PlotCurveItem(pen=pg.mkPen(colour, width=0), connect="finite")
    plot.addItem(curve, ignoreBounds=True)
    return curve


def add_line(
    plot: pg.PlotWidget, colour: str, name: str = "", dashed: bool = False, **plot_options: Any
) -> Any:
    """Add an antialiased line in `colour` to `plot`; `name` is its legend entry."""
    style = Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine
    pen = pg.mkPen(colour, width=1.6, style=style)
    return plot.plot(pen=pen, name=name or None, antialias=True, connect="finite", **plot_options)
