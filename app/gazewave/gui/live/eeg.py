"""The scrolling EEG view, with its display controls and its spectrum."""

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QFont
from PySide6.QtWidgets import QLayout, QScrollBar, QWidget

from gazewave.core.electrodes import find_scalp_columns
from gazewave.core.geometry import Array
from gazewave.core.health import SIGNAL_WINDOW_S
from gazewave.core.stream import StreamHeader
from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.live.display_filter import DisplayFilter
from gazewave.gui.live.marker_lines import (
    LABEL_AREA_HEIGHT_PX,
    SPAN_S,
    TIME_AXIS_LABEL,
    MarkerLines,
)
from gazewave.gui.live.spectrum import LiveSpectrum
from gazewave.gui.live.stepper import Stepper
from gazewave.gui.live.trace_stack import TraceStack
from gazewave.gui.plots import make_live_plot
from gazewave.gui.theme import get_foreground_colour
from gazewave.gui.widgets import make_label, set_properties
from gazewave.streams.live import GapFiller, MinMaxEnvelope, RingBuffer

_TRACE_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_SPACINGS_UV = (10, 20, 50, 100, 200, 500, 1000, 5000)
_SPECTRUM_INTERVAL_S = 0.5
# In trace spacings. Without clipping, one loose electrode would cover all other traces.
_CLIP_LIMIT = 2
# A trace that is clipped at more than this fraction of its points is drawn behind the others.
_SATURATED_FRACTION = 0.25
_FILTER_CHUNK_SIZE = 1024
_FILTER_HINT = "Filters are for display only: the recording is unfiltered."


def _make_filter_stepper(
    name: str, choices_hz: tuple[float | None, ...], default_hz: float | None
) -> Stepper:
    texts = {hz: f"{name} {hz:g} Hz" if hz else f"{name} off" for hz in choices_hz}
    return Stepper(name, texts, default_hz)


class LiveEeg(QWidget):
    """The live EEG. All channels are buffered unfiltered; only the visible ones are filtered."""

    def __init__(self) -> None:
        super().__init__(minimumHeight=240)
        self._header: StreamHeader | None = None
        self._plot = make_live_plot(TIME_AXIS_LABEL, "EEG")
        self._plot.getAxis("left").setStyle(hideOverlappingLabels=False, textFillLimits=[(0, 9)])
        self._plot.getAxis("left").setWidth(62)
        self.traces = TraceStack(self._plot)
        self.markers = MarkerLines(self._plot)
        self.spectrum = LiveSpectrum()
        self.caption = set_properties(make_label(), wordWrap=False, minimumWidth=1)
        self.channel_scrollbar = set_properties(QScrollBar(Qt.Orientation.Vertical), maximum=0)
        self.channel_scrollbar.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.channel_scrollbar.setAccessibleName("EEG channels")
        count_texts: dict[float | None, str] = {
            n: "1 trace" if n == 1 else f"{n} traces" for n in _TRACE_COUNTS
        }
        self.count_stepper = Stepper("Traces", count_texts, value=16)
        self.spacing_stepper = Stepper("Scale", {uv: f"{uv} µV" for uv in _SPACINGS_UV}, value=100)
        self.highpass_stepper = _make_filter_stepper(
            "High-pass", (None, 0.1, 0.5, 1, 5), default_hz=0.5
        )
        self.lowpass_stepper = _make_filter_stepper(
            "Low-pass", (15, 30, 40, 70, 100, None), default_hz=None
        )
        self.notch_stepper = _make_filter_stepper("Notch", (None, 50, 60), default_hz=None)
        self._filter_steppers = (self.highpass_stepper, self.lowpass_stepper, self.notch_stepper)
        for stepper in (self.count_stepper, *self._filter_steppers):
            stepper.changed.connect(self._on_controls_changed)
        self.channel_scrollbar.valueChanged.connect(self._on_controls_changed)
        self.spacing_stepper.changed.connect(self._update_axis)
        self._plot.getViewBox().sigResized.connect(self._update_axis)
        self.setLayout(self._build_layout())

        self.visible_labels: list[str] = []
        self._labels: list[str] = []
        self._pipeline: tuple[DisplayFilter, MinMaxEnvelope] | None = None
        self._last_spectrum_s = 0.0
        self._on_controls_changed()

    def set_stream(self, header: StreamHeader | None) -> None:
        """Reset the view for the stream with `header`. If that raises, the view is left empty."""
        self._header = None
        self._labels = []
        try:
            if header:
                self._allocate_buffers(header)
        finally:
            self._on_controls_changed()

    def set_keyboard_enabled(self, is_enabled: bool) -> None:
        """Let Tab reach the controls if `is_enabled`, which is false during a task."""
        policy = Qt.FocusPolicy.TabFocus if is_enabled else Qt.FocusPolicy.NoFocus
        self.channel_scrollbar.setFocusPolicy(policy)
        for stepper in (self.count_stepper, self.spacing_stepper, *self._filter_steppers):
            stepper.decrease_button.setFocusPolicy(policy)
            stepper.increase_button.setFocusPolicy(policy)

    def append_samples(self, time_s: Array, values: Array) -> None:
        """Buffer `values`, of shape (samples, stream channels), with the timestamps `time_s`."""
        if self._header is None:
            return
        time_s, values_uv = self._gap_filler.fill_gaps(
            time_s, values[:, self._columns] * self._uv_factors
        )
        self._times.extend(time_s[:, None])
        self._raw_uv.extend(values_uv)
        if self._pipeline:
            display_filter, envelope = self._pipeline
            envelope.extend(time_s, display_filter.apply(values_uv[:, self._visible_slice]))

    def draw(self, now_s: float) -> None:
        """Redraw the traces and markers, with `now_s` at the right edge."""
        self.markers.draw(now_s)
        if self._pipeline is None:
            return
        _, envelope = self._pipeline
        time_s, traces_uv = envelope.get_points(now_s - SPAN_S)
        if self.highpass_stepper.value is None:
            # An amplifier's DC offsets are far larger than the signal.
            finite_counts = np.isfinite(traces_uv).sum(axis=0).clip(1)
            traces_uv = traces_uv - np.nansum(traces_uv, axis=0) / finite_counts
        heights = (traces_uv / self.spacing_stepper.value).clip(-_CLIP_LIMIT, _CLIP_LIMIT)
        clipped_counts = (np.abs(heights) == _CLIP_LIMIT).sum(axis=0)
        is_saturated = clipped_counts > _SATURATED_FRACTION * len(time_s)
        self.traces.draw(time_s - now_s, heights, is_saturated)

    def refilter_if_needed(self) -> bool:
        """Filter the buffer again if a control has changed, and return whether it had.

        This is deferred from the control's signal, because dragging emits many of them.
        """
        if self._header is None or self._pipeline:
            return False
        self._pipeline = self._build_pipeline(self._header.rate_hz)
        return True

    def draw_spectrum(self, now_s: float) -> None:
        """Redraw the spectrum, if `_SPECTRUM_INTERVAL_S` has elapsed by `now_s`."""
        is_due = now_s - self._last_spectrum_s >= _SPECTRUM_INTERVAL_S
        if is_due and self._header and len(self._times.rows):
            rate_hz = self._header.rate_hz
            self._last_spectrum_s = now_s
            window = slice(-round(SIGNAL_WINDOW_S * rate_hz), None)
            if now_s - self._times.rows[-1, 0] > SIGNAL_WINDOW_S / 2:
                self.spectrum.clear("No EEG data")
            else:
                self.spectrum.draw(
                    self._raw_uv.rows[window, self._visible_slice].astype(float), rate_hz
                )

    def _allocate_buffers(self, header: StreamHeader) -> None:
        columns = find_scalp_columns(header)
        self._header = header
        self._labels = [header.labels[column] for column in columns]
        self._columns = np.array(list(columns))
        self._uv_factors = np.array(list(columns.values()), np.float32)
        capacity = int(1.05 * SPAN_S * header.rate_hz) + 1
        self._times = RingBuffer(capacity, 1)
        self._raw_uv = RingBuffer(capacity, len(columns), np.float32)
        self._gap_filler = GapFiller(header)
        for stepper in self._filter_steppers:
            stepper.limit_options(header.rate_hz / 2)

    def _build_pipeline(self, rate_hz: float) -> tuple[DisplayFilter, MinMaxEnvelope]:
        channel_count = len(self.visible_labels)
        display_filter = DisplayFilter(
            rate_hz, channel_count, *(stepper.value for stepper in self._filter_steppers)
        )
        envelope = MinMaxEnvelope(SPAN_S, rate_hz, channel_count)
        time_s = self._times.rows[:, 0]
        raw_uv = self._raw_uv.rows[:, self._visible_slice]
        # In chunks that fit the CPU cache.
        for chunk_start in range(0, len(time_s), _FILTER_CHUNK_SIZE):
            chunk = slice(chunk_start, chunk_start + _FILTER_CHUNK_SIZE)
            envelope.extend(time_s[chunk], display_filter.apply(raw_uv[chunk]))
        return display_filter, envelope

    def _on_controls_changed(self) -> None:
        trace_count = int(self.count_stepper.value or 1)
        self.channel_scrollbar.setPageStep(trace_count)
        self.channel_scrollbar.setMaximum(max(0, len(self._labels) - trace_count))
        self._visible_slice = slice(
            self.channel_scrollbar.value(), self.channel_scrollbar.value() + trace_count
        )
        self.visible_labels = self._labels[self._visible_slice]
        self._pipeline = None
        self._last_spectrum_s = 0.0
        self.spectrum.clear()
        self.traces.clear()
        self._update_axis()

    def _update_axis(self) -> None:
        axis = self._plot.getAxis("left")
        # In trace spacings. Trace i is at y = −i, with a margin of 0.7 above and below the stack.
        row_count = max(1, len(self.visible_labels)) + 0.4
        trace_px = max(1, (self._plot.getViewBox().height() - LABEL_AREA_HEIGHT_PX) / row_count)
        top = 0.7 + LABEL_AREA_HEIGHT_PX / trace_px
        self._plot.setYRange(0.7 - row_count, top, padding=0)
        font = QFont()
        font.setPixelSize(int(min(12, max(8, trace_px))))
        axis.setTickFont(font)
        # A label needs 8 px, so some are omitted if the traces are closer than that.
        label_step = int(np.ceil(8 / trace_px))
        names = [name if len(name) < 7 else f"…{name[-5:]}" for name in self.visible_labels]
        ticks = [(-float(index), name) for index, name in enumerate(names)][::label_step]
        text = f"EEG, {self.spacing_stepper.value} µV between traces"
        if len(names) == 1:
            text = "EEG (µV)"
            half_uv = (self.spacing_stepper.value or 0) / 2
            ticks += [(0.5, f"+{half_uv:g}"), (-0.5, f"−{half_uv:g}")]
        axis.setTicks([ticks])
        axis.setLabel(text, color=get_foreground_colour())
        simulated_prefix = "Simulated EEG. " if self._header and self._header.simulated else ""
        clipping_hint = (
            f"Traces are clipped at ±{_CLIP_LIMIT * (self.spacing_stepper.value or 0):g} µV."
        )
        self.caption.setText(f"{simulated_prefix}{_FILTER_HINT} {clipping_hint}")

    def _build_layout(self) -> QLayout:
        controls = make_row(self.count_stepper, STRETCH, self.spacing_stepper)
        for stepper in self._filter_steppers:
            controls.addStretch(1)
            controls.addWidget(stepper)
        traces = make_row(self._plot, self.channel_scrollbar)
        traces.setSpacing(0)
        plots = make_row()
        plots.addLayout(traces, 3)
        plots.addWidget(self.spectrum, 1)
        layout = make_column(controls)
        layout.addLayout(plots, 1)
        layout.addWidget(self.caption)
        layout.setSpacing(4)
        return layout
