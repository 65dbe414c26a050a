"""The signal quality and impedance of each electrode, on a top view of the head."""

import html
import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, QSize, Qt
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontMetricsF,
    QHelpEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QPolygonF,
    QTransform,
)
from PySide6.QtWidgets import QToolTip, QWidget

from gazewave.core.health import SignalQuality
from gazewave.gui.session.head_layout import NOSE_LENGTH, HeadLayout, compute_head_layout

_LEGEND_LINE_HEIGHT_PX = 18
_MIN_FONT_SIZE_PX = 7
_HIGH_IMPEDANCE_COLOUR = "#b3261e"
_CENTRED = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextDontClip


class SignalStyle(NamedTuple):
    """The legend entry, fill colour and tooltip of one signal quality."""

    name: str
    colour: str
    tooltip: str


# Okabe-Ito hues, lightened for black text. Each quality also has a distinct shape.
_SIGNAL_STYLES = {
    SignalQuality.GOOD: SignalStyle("good", "#9fdcc6", "The signal is good."),
    SignalQuality.FLAT: SignalStyle("flat", "#7cc4f0", "The signal is flat. Check the lead."),
    SignalQuality.RAILED: SignalStyle(
        "railed", "#ff9159", "The signal is railed. Check the contact."
    ),
    SignalQuality.MAINS: SignalStyle("mains", "#f0e442", "Mains (line) noise is high. Add gel."),
    SignalQuality.NOISY: SignalStyle(
        "noisy", "#eba5cc", "The signal is noisy. Check for tension or movement."
    ),
    None: SignalStyle("unknown", "", "The signal quality is not yet known."),
}


class ElectrodeStatus(NamedTuple):
    """One electrode's signal quality and impedance; None where they are unknown."""

    label: str
    signal: SignalQuality | None
    impedance_kohm: float | None
    is_over_limit: bool


@cache
def _make_outline(signal: SignalQuality | None) -> QPolygonF:
    """Return the polygon for the quality `signal`, sized for a unit square around the origin."""
    if signal == SignalQuality.RAILED:
        return QPolygonF(QRectF(-0.45, -0.45, 0.9, 0.9))
    if signal == SignalQuality.FLAT:
        corners = ((-0.32, -0.42), (0.32, -0.42), (0.54, 0.42), (-0.54, 0.42))
        return QPolygonF([QPointF(*corner) for corner in corners])
    # A diamond for mains noise, an eight-pointed star for a noisy signal, and otherwise a circle.
    radii = [0.58] * 4 if signal == SignalQuality.MAINS else [0.5] * 32
    if signal == SignalQuality.NOISY:
        radii = [0.6, 0.43] * 8
    angle_step = 2 * math.pi / len(radii)
    return QPolygonF(
        [
            QPointF(radius * math.sin(index * angle_step), radius * math.cos(index * angle_step))
            for index, radius in enumerate(radii)
        ]
    )


class HeadMap(QWidget):
    """A head diagram whose electrodes show their signal quality by colour and shape."""

    def __init__(self) -> None:
        super().__init__(minimumWidth=280, minimumHeight=280)
        self.setAccessibleName("Electrodes")
        self.electrodes: list[ElectrodeStatus] = []
        self._limit_kohm = 0.0
        # The arguments and the result of the last call of `compute_head_layout`.
        self._layout_cache: tuple[object, HeadLayout] | None = None

    def show_electrodes(
        self,
        labels: Sequence[str],
        signals: dict[str, SignalQuality],
        impedances_kohm: dict[str, float | None],
        limit_kohm: float,
    ) -> None:
        """Show the electrodes `labels` with their `signals` and `impedances_kohm`.

        An impedance above `limit_kohm` is highlighted.
        """
        measured_kohm = {
            name: value_kohm
            for name, value_kohm in impedances_kohm.items()
            if value_kohm is not None and not math.isnan(value_kohm)
        }
        electrodes = [
            ElectrodeStatus(
                name,
                signals.get(name),
                measured_kohm.get(name),
                measured_kohm.get(name, 0) > limit_kohm,
            )
            for name in labels
        ]
        if (electrodes, limit_kohm) != (self.electrodes, self._limit_kohm):
            self.electrodes = electrodes
            self._limit_kohm = limit_kohm
            self.setAccessibleDescription(", ".join(text for _, text in self._build_legend()))
            self.update()

    def get_electrode_centre(self, label: str) -> QPointF:
        """Return the position of the electrode `label` in widget coordinates."""
        labels = [electrode.label for electrode in self.electrodes]
        return QPointF(*self._get_layout().centres_px[labels.index(label)])

    def get_tooltip_text(self, point: QPointF) -> str:
        """Return the description of the electrode at `point`, or "" if there is none."""
        if not self.electrodes:
            return ""
        layout = self._get_layout()
        distances_px = np.linalg.norm(layout.centres_px - (point.x(), point.y()), axis=1)
        nearest_index = int(distances_px.argmin())
        if distances_px[nearest_index] > 0.7 * layout.sizes_px[nearest_index] + 2:
            return ""
        label, signal, impedance_kohm, is_over_limit = self.electrodes[nearest_index]
        impedance = "The impedance is not known."
        if impedance_kohm is not None:
            value_text = (
                f"{impedance_kohm:.1f} kΩ"
                if math.isfinite(impedance_kohm)
                else "too high to measure"
            )
            limit_text = f", over the limit of {self._limit_kohm:g} kΩ" if is_over_limit else ""
            impedance = f"The impedance is {value_text}{limit_text}."
        return f"{label}\n{_SIGNAL_STYLES[signal].tooltip}\n{impedance}"

    def sizeHint(self) -> QSize:
        """Return a size at which 64 labels are legible."""
        return QSize(400, 400)

    def event(self, event: QEvent) -> bool:
        """Show the tooltip of the electrode under the cursor."""
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            # Qt auto-detects rich text in tooltips, so the text is escaped and sent as HTML.
            tooltip = html.escape(self.get_tooltip_text(QPointF(event.pos())))
            tooltip = tooltip and f'<p style="white-space: pre">{tooltip}</p>'
            QToolTip.showText(event.globalPos(), tooltip, self)
            return True
        return super().event(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the head, the electrodes and the legend."""
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if not self.electrodes:
                painter.drawText(self.rect(), _CENTRED, "Electrodes appear once EEG is connected")
                return
            layout = self._get_layout()
            if layout.head_radius_px:
                self._draw_head(painter, QPointF(*layout.head_centre_px), layout.head_radius_px)
            for electrode, centre_px, size_px in zip(
                self.electrodes, layout.centres_px.tolist(), layout.sizes_px.tolist(), strict=True
            ):
                self._draw_electrode(painter, electrode, QPointF(*centre_px), size_px)
            self._draw_legend(painter)

    def _get_layout(self) -> HeadLayout:
        labels = [electrode.label for electrode in self.electrodes]
        # Reserve space for the longest legend, so that the head does not move as counts change.
        legend_line_count = 2 if self.width() >= 380 else 3
        layout_key = (
            labels,
            self.width(),
            max(50, self.height() - legend_line_count * _LEGEND_LINE_HEIGHT_PX - 2),
        )
        if self._layout_cache is None or self._layout_cache[0] != layout_key:
            self._layout_cache = layout_key, compute_head_layout(*layout_key)
        _, layout = self._layout_cache
        return layout

    def _draw_head(self, painter: QPainter, centre: QPointF, radius_px: float) -> None:
        painter.setPen(QPen(self.palette().placeholderText(), 1.5))
        painter.setBrush(self.palette().base())
        nose = ((-0.2, -0.97), (0, -1 - NOSE_LENGTH), (0.2, -0.97))
        painter.drawPolygon([centre + QPointF(*corner) * radius_px for corner in nose])
        painter.drawEllipse(centre, radius_px, radius_px)
        painter.setPen(self.palette().text().color())
        for side, text in ((-1, "Left"), (1, "Right")):
            corner = centre + QPointF(side * (radius_px - 4), 0)
            corner.setY(10)
            painter.drawText(QRectF(corner, corner), _CENTRED, text)

    def _draw_electrode(
        self, painter: QPainter, electrode: ElectrodeStatus, centre: QPointF, size_px: float
    ) -> None:
        label, signal, impedance_kohm, is_over_limit = electrode
        text_colour = "black" if signal else self.palette().text().color().name()
        if signal:
            painter.setPen(QColor("#4d8f78" if signal == SignalQuality.GOOD else "#303030"))
            painter.setBrush(QColor(_SIGNAL_STYLES[signal].colour))
        else:
            painter.setPen(QPen(QColor(text_colour), 1, Qt.PenStyle.DashLine))
            painter.setBrush(self.palette().base())
        transform = QTransform(size_px, 0, 0, size_px, centre.x(), centre.y())
        painter.drawPolygon(transform.map(_make_outline(signal)))
        text_px = min(12, int(size_px / 2.7))
        has_two_lines = impedance_kohm is not None and size_px >= 21
        if text_px >= _MIN_FONT_SIZE_PX - 1:
            label_offset = QPointF(0, -0.5 * text_px if has_two_lines else 0)
            _draw_fitted_text(painter, label, centre + label_offset, text_px, size_px, text_colour)
        if is_over_limit:
            # A dark bar marks a high impedance even if the colour or the number is not discernible.
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(_HIGH_IMPEDANCE_COLOUR))
            top = 0.03 if has_two_lines else 0.2
            painter.drawRect(transform.mapRect(QRectF(-0.44, top, 0.88, 0.44 - top)))
        if has_two_lines and impedance_kohm is not None:
            text = f"{impedance_kohm:.0f}" if impedance_kohm < 999.5 else ">999"
            impedance_position = centre + QPointF(0, 0.23 * size_px)
            _draw_fitted_text(
                painter,
                text,
                impedance_position,
                text_px,
                size_px,
                "white" if is_over_limit else text_colour,
            )

    def _build_legend(self) -> list[tuple[ElectrodeStatus, str]]:
        counts = Counter(electrode.signal for electrode in self.electrodes)
        entries = [
            (
                ElectrodeStatus("", signal, impedance_kohm=None, is_over_limit=False),
                f"{counts[signal]} {style.name}",
            )
            for signal, style in _SIGNAL_STYLES.items()
        ]
        if any(electrode.impedance_kohm is not None for electrode in self.electrodes):
            over_limit_count = sum(electrode.is_over_limit for electrode in self.electrodes)
            text = f"{over_limit_count} over {self._limit_kohm:g} kΩ (numbers are kΩ)"
            entries.append(
                (
                    ElectrodeStatus(
                        "", SignalQuality.GOOD, impedance_kohm=None, is_over_limit=True
                    ),
                    text,
                )
            )
        return entries

    def _draw_legend(self, painter: QPainter) -> None:
        font = QFont(self.font())
        font.setPixelSize(11)
        metrics = QFontMetricsF(font)
        positioned_entries = []
        x_px = 2.0
        last_line = 0
        for sample, text in self._build_legend():
            width_px = 18 + metrics.horizontalAdvance(text)
            if x_px + width_px > self.width():
                x_px = 2
                last_line += 1
            positioned_entries.append((sample, text, x_px, last_line))
            x_px += width_px + 9
        painter.setFont(font)
        for sample, text, x_px, entry_line in positioned_entries:
            y_px = self.height() - (last_line - entry_line + 0.5) * _LEGEND_LINE_HEIGHT_PX
            self._draw_electrode(painter, sample, QPointF(x_px + 7, y_px), size_px=13)
            painter.setPen(self.palette().text().color())
            painter.drawText(QPointF(x_px + 18, y_px + 4), text)


def _draw_fitted_text(
    painter: QPainter, text: str, centre: QPointF, size_px: int, max_width_px: float, colour: str
) -> None:
    """Draw `text`, shrunk to fit `max_width_px` and then elided on the left.

    Channel labels usually differ in their last characters.
    """
    font = painter.font()
    for font_size_px in range(max(size_px, _MIN_FONT_SIZE_PX), _MIN_FONT_SIZE_PX - 1, -1):
        font.setPixelSize(font_size_px)
        metrics = QFontMetricsF(font)
        if metrics.horizontalAdvance(text) <= max_width_px - 1:
            break
    painter.setFont(font)
    painter.setPen(QColor(colour))
    text = metrics.elidedText(text, Qt.TextElideMode.ElideLeft, max_width_px + 2)
    painter.drawText(QRectF(centre, centre), _CENTRED | Qt.TextFlag.TextSingleLine, text)
