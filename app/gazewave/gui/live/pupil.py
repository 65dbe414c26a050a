"""The live plot of pupil size."""

import html

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from gazewave.core.geometry import Array
from gazewave.core.stream import StreamHeader
from gazewave.gui.layouts import make_row
from gazewave.gui.live.marker_lines import SPAN_S, TIME_AXIS_LABEL, MarkerLines
from gazewave.gui.plots import add_fast_curve, make_live_plot
from gazewave.gui.theme import get_foreground_colour
from gazewave.streams.live import MinMaxEnvelope

# The Okabe-Ito blue, lightened for contrast in a dark theme.
_SECOND_EYE_COLOUR = "#2a8fd0"
# For a stream that declares no rate.
_DEFAULT_RATE_HZ = 250


def find_pupil_columns(header: StreamHeader) -> list[int]:
    """Return the indices of up to two pupil channels in `header`.

    Only channels in the same unit as the first are returned, because they use one axis.
    """
    pupil_channels = {
        column: channel
        for column, channel in enumerate(header.channels)
        if channel.label.lower().endswith("pupil") or channel.type.lower() in ("diameter", "area")
    }
    units = [channel.unit for channel in pupil_channels.values()]
    return [column for column, channel in pupil_channels.items() if channel.unit == units[0]][:2]


class LivePupil(QWidget):
    """The pupil size of each eye over the last `SPAN_S` seconds."""

    def __init__(self) -> None:
        super().__init__(minimumHeight=130)
        self.plot = make_live_plot(TIME_AXIS_LABEL, "Pupil")
        self.plot.getAxis("left").setWidth(62)
        self.curves = [
            add_fast_curve(self.plot, colour)
            for colour in (get_foreground_colour(), _SECOND_EYE_COLOUR)
        ]
        self.markers = MarkerLines(self.plot)
        self._legend = pg.TextItem(anchor=(0, 1))
        self._legend.setParentItem(self.plot.getViewBox())
        self.plot.getViewBox().sigResized.connect(self._move_legend)
        self.setLayout(make_row(self.plot))
        self.set_stream(None)

    def set_stream(self, header: StreamHeader | None) -> None:
        """Reset the curves, the legend and the axis for the stream with `header`."""
        self.columns = find_pupil_columns(header) if header else []
        rate_hz = header.rate_hz if header and header.rate_hz else _DEFAULT_RATE_HZ
        self._envelope = MinMaxEnvelope(SPAN_S, rate_hz, len(self.columns), bin_count=300)
        self._y_range = (0.0, 0.0)
        for curve in self.curves:
            curve.setData([], [])
        title = "Pupil"
        names = []
        if header and self.columns:
            channels = [header.channels[column] for column in self.columns]
            title += f" ({html.escape(channels[0].unit or 'tracker units')})"
            names = [html.escape(channel.label.replace("_", " ")) for channel in channels]
        legend_parts = [
            f'<span style="color: {colour}">— {name}</span>'
            for name, colour in zip(
                names, (get_foreground_colour(), _SECOND_EYE_COLOUR), strict=False
            )
        ]
        if header and header.simulated:
            legend_parts.append(
                f'<span style="color: {get_foreground_colour()}">(simulated)</span>'
            )
        self._legend.setHtml("&nbsp; ".join(legend_parts))
        axis = self.plot.getAxis("left")
        axis.setLabel(title, color=get_foreground_colour())
        axis.setTicks([[]])

    def append_samples(self, time_s: Array, values: Array) -> None:
        """Buffer the pupil columns of the gaze samples `values`, with the timestamps `time_s`."""
        sizes = values[:, self.columns]
        # Trackers report a size of zero when they do not detect the pupil.
        self._envelope.extend(time_s, np.where(sizes > 0, sizes, np.nan))

    def draw(self, now_s: float) -> None:
        """Redraw the curves and markers, with `now_s` at the right edge."""
        self.markers.draw(now_s)
        time_s, sizes = self._envelope.get_points(now_s - SPAN_S)
        for curve, size in zip(self.curves, sizes.T, strict=False):
            curve.setData(time_s - now_s, size)
        if np.isfinite(sizes).any():
            self._update_y_range(np.nanmin(sizes), np.nanmax(sizes))

    def _update_y_range(self, min_size: float, max_size: float) -> None:
        """Rescale the y axis only when necessary, since a constantly moving axis is unreadable."""
        low, high = self._y_range
        extent = max(max_size - min_size, max_size / 10)
        # The bottom eighth is kept free for the legend.
        if min_size < low + (high - low) / 8 or max_size > high or high - low > 4 * extent:
            self._y_range = (min_size - 0.6 * extent, max_size + 0.6 * extent)
            self.plot.setYRange(*self._y_range, padding=0)
            self.plot.getAxis("left").setTicks(None)

    def _move_legend(self) -> None:
        self._legend.setPos(0, self.plot.getViewBox().height())
