"""The signal viewer: EEG, one ICA component, gaze and markers on a common time axis."""

import bisect
from collections.abc import Collection

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QObject, QRectF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QCheckBox, QGraphicsItem, QGraphicsRectItem, QScrollBar, QWidget

from gazewave.core.geometry import Array
from gazewave.gui.layouts import STRETCH, make_column, make_grid, make_row
from gazewave.gui.plots import add_fast_curve, make_live_plot
from gazewave.gui.theme import BAD_COLOUR, HUMAN_COLOUR, MODEL_COLOUR, get_foreground_colour
from gazewave.gui.widgets import Notice, make_combo_box, make_label, set_properties
from gazewave.study.derivatives.summary import ReviewData
from gazewave.study.derivatives.timeline import EYE_EVENT_KINDS, Timeline

_VISIBLE_CHANNEL_COUNT = 16
_AXIS_WIDTH_PX = 62
_SCROLL_STEPS_PER_S = 10
# Qt's scroll bars use signed 32-bit integers.
_MAX_SCROLL_STEP = 2**30
_MAX_LABEL_COUNT = 14
_MAX_POINT_COUNT = 4000
_MAX_CHANNEL_LABEL_LENGTH = 7
_MAX_MARKER_LABEL_LENGTH = 80
# A sample interval that exceeds the median by this factor is drawn as a gap.
_GAP_INTERVAL_RATIO = 2.5
# In trace spacings.
_CLIP_LIMIT = 3
# Qt's wheel delta for one notch, in eighths of a degree.
_WHEEL_NOTCH_DELTA = 120


class TimelineView(QWidget):
    """A scrollable view of a preprocessed recording, which reads only the visible time window."""

    def __init__(self, notice: Notice) -> None:
        super().__init__()
        self._notice = notice
        self._timeline: Timeline | None = None
        self._review: ReviewData | None = None
        self._origin_s = 0.0
        # Counted from 1. Zero if no component is shown.
        self._component_number = 0
        self._bad_channels: Collection[str] = ()
        self._overlay_items: list[tuple[pg.PlotWidget, QGraphicsItem]] = []
        self.span_combo = make_combo_box("5 s", "10 s", "30 s", "60 s")
        self.scale_combo = make_combo_box()
        self.scale_combo.addItems([f"{uv} µV" for uv in (20, 50, 100, 200, 500)])
        self.span_combo.setCurrentText("10 s")
        self.scale_combo.setCurrentText("100 µV")
        self.uncleaned_checkbox = set_properties(QCheckBox("Show EEG before ICA"), checked=True)
        self.time_scrollbar = QScrollBar(Qt.Orientation.Horizontal)
        self.channel_scrollbar = QScrollBar()
        self.plots = {
            "markers": make_live_plot("", ""),
            "eeg": make_live_plot("", ""),
            "components": make_live_plot("", "µV"),
            "gaze": make_live_plot("", "Gaze"),
        }
        self.curves = {
            "before": add_fast_curve(self.plots["eeg"], MODEL_COLOUR),
            "eeg": add_fast_curve(self.plots["eeg"], get_foreground_colour()),
            "bad": add_fast_curve(self.plots["eeg"], BAD_COLOUR),
            "component": add_fast_curve(self.plots["components"], MODEL_COLOUR),
            "x": add_fast_curve(self.plots["gaze"], HUMAN_COLOUR),
            "y": add_fast_curve(self.plots["gaze"], get_foreground_colour()),
        }
        self._build_layout()
        for signal in (
            self.time_scrollbar.valueChanged,
            self.channel_scrollbar.valueChanged,
            self.uncleaned_checkbox.toggled,
        ):
            signal.connect(self.draw)
        self.scale_combo.currentIndexChanged.connect(self.draw)
        self.span_combo.currentIndexChanged.connect(self._update_time_range)

    def show_recording(self, timeline: Timeline, review: ReviewData, origin_s: float) -> None:
        """Show `timeline`, annotated from `review`. Time 0 on the axis is `origin_s`."""
        self._timeline = timeline
        self._review = review
        self._origin_s = origin_s
        self._component_number = 0
        self._bad_channels = {channel.label for channel in review.channels if channel.bad}
        self.channel_scrollbar.setRange(0, max(0, len(review.labels) - _VISIBLE_CHANNEL_COUNT))
        for widget in (
            self.plots["eeg"],
            self.channel_scrollbar,
            self.scale_combo,
            self._scale_label,
            self.uncleaned_checkbox,
        ):
            widget.setVisible(bool(review.labels))
        self.plots["gaze"].setVisible(bool(review.gaze_unit))
        unit = "px" if review.gaze_unit == "px" else "0–1"
        axis_label = f'<span style="color:{HUMAN_COLOUR}">x</span>, y ({unit})'
        self.plots["gaze"].setLabel("left", axis_label, color=get_foreground_colour())
        self._update_time_range()

    def release_recording(self) -> None:
        """Drop the references to the recording's files."""
        self._timeline = self._review = None

    def scroll_to_time(self, time_s: float) -> None:
        """Scroll so that the view starts one second before `time_s`."""
        self.time_scrollbar.setValue(round((time_s - self._origin_s - 1) * _SCROLL_STEPS_PER_S))

    def show_channel(self, name: str) -> None:
        """Scroll the channel `name` into view."""
        channel_index = self._review.labels.index(name) if self._review else 0
        if not 0 <= channel_index - self.channel_scrollbar.value() < _VISIBLE_CHANNEL_COUNT:
            self.channel_scrollbar.setValue(channel_index - _VISIBLE_CHANNEL_COUNT // 2)

    def show_component(self, number: int) -> None:
        """Show the time course of ICA component `number`, counting from 1."""
        self._component_number = number
        self.draw()

    def hide_component(self) -> None:
        """Hide the plot of the ICA component."""
        self._component_number = 0
        self.draw()

    def draw(self) -> None:
        """Read the visible time window, and redraw all plots."""
        if not (self._timeline and self._review):
            return
        start_s = self.time_scrollbar.value() / _SCROLL_STEPS_PER_S
        span_s = self._origin_s + start_s, self._origin_s + start_s + self._span_s
        for plot, item in self._overlay_items:
            plot.removeItem(item)
        self._overlay_items.clear()
        self.plots["components"].setVisible(bool(self._component_number))
        bottom_plot = [plot for plot in self.plots.values() if not plot.isHidden()][-1]
        for plot in self.plots.values():
            plot.setXRange(start_s, start_s + self._span_s, padding=0)
            plot.showAxis("bottom", plot is bottom_plot)
        self._draw_markers(self._review, *span_s)
        with self._notice.show_errors():
            if self._review.labels:
                self._draw_eeg(self._timeline, self._review, *span_s)
            if self._review.gaze_unit:
                self._draw_gaze(self._timeline, self._review, *span_s)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Scroll in time when the mouse wheel is turned over a plot."""
        if isinstance(event, QWheelEvent):
            wheel_delta = event.angleDelta()
            self.time_scrollbar.setValue(
                self.time_scrollbar.value()
                - self.time_scrollbar.singleStep()
                * (wheel_delta.x() + wheel_delta.y())
                // _WHEEL_NOTCH_DELTA
            )
        return isinstance(event, QWheelEvent)

    @property
    def _span_s(self) -> float:
        return float(self.span_combo.currentText().split()[0])

    def _build_layout(self) -> None:
        self._scale_label = make_label("Trace spacing", word_wrap=False)
        self.channel_scrollbar.setPageStep(_VISIBLE_CHANNEL_COUNT)
        self.time_scrollbar.setAccessibleName("Time")
        self.channel_scrollbar.setAccessibleName("Channels")
        for scrollbar in (self.time_scrollbar, self.channel_scrollbar):
            scrollbar.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        for combo_box, name in ((self.span_combo, "Span"), (self.scale_combo, "Trace spacing")):
            set_properties(combo_box, accessibleName=name, minimumContentsLength=5)
        layout = make_grid()
        layout.setSpacing(0)
        for row_index, (plot, row_weight) in enumerate(
            zip(self.plots.values(), (0, 6, 0, 2), strict=True)
        ):
            plot.getAxis("left").setWidth(_AXIS_WIDTH_PX)
            plot.setLabel("bottom", "Time in the recording (s)", color=get_foreground_colour())
            plot.viewport().installEventFilter(self)
            layout.addWidget(plot, row_index, 0)
            layout.setRowStretch(row_index, row_weight)
        markers = self.plots["markers"]
        markers.setFixedHeight(56)
        # Three rows of height 1: the top one for the trials, and two for the markers.
        markers.setYRange(0, 3, padding=0)
        markers.getAxis("left").setTicks([[(2.4, "Trials"), (1, "Markers")]])
        self.plots["components"].setFixedHeight(96)
        self.plots["gaze"].invertY()
        layout.addWidget(self.channel_scrollbar, 1, 1)
        layout.addWidget(self.time_scrollbar, len(self.plots), 0)
        toolbar = make_row(
            make_label("Span"),
            self.span_combo,
            self._scale_label,
            self.scale_combo,
            self.uncleaned_checkbox,
            STRETCH,
        )
        self.setLayout(make_column(toolbar, layout))

    def _update_time_range(self) -> None:
        if not (timeline := self._timeline):
            return
        spans_s = [
            timeline.read_time_range_s(stream)
            for stream in ("eeg", "gaze", "eye_events")
            if timeline.has_signal(stream)
        ]
        start_s, end_s = (
            np.subtract((np.min(spans_s), np.max(spans_s)), self._origin_s) if spans_s else (0, 0)
        )
        min_step = int(start_s * _SCROLL_STEPS_PER_S)
        page_step = round(self._span_s * _SCROLL_STEPS_PER_S)
        self.time_scrollbar.setRange(
            min_step,
            max(min_step, min(_MAX_SCROLL_STEP, int(end_s * _SCROLL_STEPS_PER_S) - page_step + 1)),
        )
        self.time_scrollbar.setPageStep(page_step)
        self.time_scrollbar.setSingleStep(page_step // 10)
        self.draw()

    def _draw_markers(self, review: ReviewData, start_s: float, end_s: float) -> None:
        trials = [
            trial
            for trial in review.trials
            if trial.onset_s < end_s and trial.onset_s + trial.duration_s > start_s
        ]
        for trial in trials[: 10 * _MAX_LABEL_COUNT]:
            # The suffix is the opacity, in hexadecimal.
            colour = (BAD_COLOUR if trial.excluded else HUMAN_COLOUR) + "24"
            for plot in self.plots.values():
                self._shade_interval(plot, trial.onset_s, trial.duration_s, colour)
            if len(trials) <= _MAX_LABEL_COUNT:
                text = f"{trial.number} {trial.condition}"
                if trial.excluded:
                    text += ", excluded"
                self._add_label(
                    text, max(trial.onset_s, start_s), top=3, available_s=self._span_s / len(trials)
                )
        start_index, end_index = (
            bisect.bisect(review.markers, (bound_s,)) for bound_s in (start_s, end_s)
        )
        markers = review.markers[start_index:end_index]
        onsets_s = np.repeat([marker.onset_s - self._origin_s for marker in markers], 2)
        ticks = pg.PlotCurveItem(
            onsets_s, np.resize((0, 2), len(onsets_s)), connect="pairs", pen=MODEL_COLOUR
        )
        self._add_overlay(self.plots["markers"], ticks)
        if len(markers) > 2 * _MAX_LABEL_COUNT:
            return
        # The labels alternate between two rows, so each can extend to the marker after next.
        for index, marker in enumerate(markers):
            label_end_s = markers[index + 2].onset_s if index + 2 < len(markers) else end_s
            self._add_label(
                marker.label,
                marker.onset_s,
                top=2 - index % 2,
                available_s=label_end_s - marker.onset_s,
            )

    def _draw_eeg(
        self, timeline: Timeline, review: ReviewData, start_s: float, end_s: float
    ) -> None:
        rows = slice(
            self.channel_scrollbar.value(), self.channel_scrollbar.value() + _VISIBLE_CHANNEL_COUNT
        )
        labels = review.labels[rows]
        spacing_uv = float(self.scale_combo.currentText().split()[0])
        time_s, values_uv = timeline.read_chunk("eeg", start_s, end_s)
        values_uv = values_uv[rows]
        removed_uv = np.zeros_like(values_uv)
        if review.components:
            sources_uv = timeline.read_chunk("components", start_s, end_s).values
            # The removed components' projection onto each visible channel.
            removed_mixing = [
                [
                    component.weights.get(name, 0) if component.removed else 0.0
                    for component in review.components
                ]
                for name in labels
            ]
            removed_uv = np.einsum("rc,ct->rt", removed_mixing, sources_uv)
            if self._component_number:
                source_uv = sources_uv[self._component_number - 1]
                self._set_curve_data("component", time_s, source_uv[None])
                limit_uv = max(10, np.abs(source_uv).max(initial=0))
                self.plots["components"].setYRange(-limit_uv, limit_uv)
        baselines = -np.arange(len(labels))[:, None]
        is_bad = np.isin(labels, list(self._bad_channels))
        stacked = baselines + (values_uv / spacing_uv).clip(-_CLIP_LIMIT, _CLIP_LIMIT)
        is_changed = ~is_bad & removed_uv.any(axis=1) & self.uncleaned_checkbox.isChecked()
        self._set_curve_data("before", time_s, (stacked + removed_uv / spacing_uv)[is_changed])
        self._set_curve_data("eeg", time_s, stacked[~is_bad])
        self._set_curve_data("bad", time_s, stacked[is_bad])
        self.plots["eeg"].setYRange(-len(labels), 1, padding=0)
        ticks = [
            (
                -index,
                f"{name[:_MAX_CHANNEL_LABEL_LENGTH]} ✗"
                if name in self._bad_channels
                else name[:_MAX_CHANNEL_LABEL_LENGTH],
            )
            for index, name in enumerate(labels)
        ]
        self.plots["eeg"].getAxis("left").setTicks([ticks])

    def _draw_gaze(
        self, timeline: Timeline, review: ReviewData, start_s: float, end_s: float
    ) -> None:
        plot = self.plots["gaze"]
        gaze_xy = np.empty((2, 0))
        if timeline.has_signal("gaze"):
            time_s, gaze_xy = timeline.read_chunk("gaze", start_s, end_s)
            step = 1 + len(time_s) // _MAX_POINT_COUNT
            for name, values in zip("xy", gaze_xy, strict=True):
                self._set_curve_data(name, time_s[::step], values[None, ::step])
        if timeline.has_signal("eye_events"):
            onsets_s, (kinds, durations_s, *positions) = timeline.read_chunk(
                "eye_events", start_s, end_s
            )
            is_blink = kinds == EYE_EVENT_KINDS.index("blink")
            for onset_s, duration_s in zip(onsets_s[is_blink], durations_s[is_blink], strict=True):
                self._shade_interval(plot, onset_s, duration_s, "#80808050")
            is_fixation = kinds == EYE_EVENT_KINDS.index("fixation")
            ends_s = np.column_stack((onsets_s, onsets_s + durations_s))[is_fixation].ravel()
            for values, colour in zip(
                positions, (HUMAN_COLOUR, get_foreground_colour()), strict=True
            ):
                pen = pg.mkPen(colour + "60", width=4, cosmetic=True)
                bars = ends_s - self._origin_s, np.repeat(np.nan_to_num(values[is_fixation]), 2)
                self._add_overlay(plot, pg.PlotCurveItem(*bars, connect="pairs", pen=pen))
            gaze_xy = np.hstack((gaze_xy, np.array(positions)[:, is_fixation]))
        finite_values = gaze_xy[np.isfinite(gaze_xy)]
        plot.setYRange(0, max(review.frame) if review.frame else finite_values.max(initial=1))

    def _set_curve_data(self, name: str, time_s: Array, rows: Array) -> None:
        """Plot `rows` as the single curve `name`, with gaps between rows and at missing samples."""
        intervals_s = np.diff(time_s)
        gaps = (
            np.flatnonzero(intervals_s > _GAP_INTERVAL_RATIO * np.median(intervals_s)) + 1
            if len(intervals_s)
            else ()
        )
        breaks = [*gaps, len(time_s)]
        x_s = np.insert(time_s - self._origin_s, breaks, np.nan)
        self.curves[name].setData(
            np.tile(x_s, len(rows)), np.insert(rows, breaks, np.nan, axis=1).ravel()
        )

    def _shade_interval(
        self, plot: pg.PlotWidget, onset_s: float, duration_s: float, colour: str
    ) -> None:
        # The box is taller than any plot's y range.
        box = QGraphicsRectItem(QRectF(onset_s - self._origin_s, -1e4, duration_s, 2e4))
        box.setPen(pg.mkPen(None))
        box.setBrush(pg.mkBrush(colour))
        box.setZValue(-1)
        self._add_overlay(plot, box)

    def _add_label(self, text: str, time_s: float, top: float, available_s: float) -> None:
        plot = self.plots["markers"]
        available_px = round(available_s / self._span_s * (plot.width() - _AXIS_WIDTH_PX))
        item = pg.TextItem(color=get_foreground_colour())
        font = item.textItem.font()
        font.setPixelSize(11)
        item.setFont(font)
        item.textItem.document().setDocumentMargin(1)
        item.setText(
            self.fontMetrics().elidedText(
                text[:_MAX_MARKER_LABEL_LENGTH], Qt.TextElideMode.ElideRight, available_px
            )
        )
        item.setPos(time_s - self._origin_s, top)
        self._add_overlay(plot, item)

    def _add_overlay(self, plot: pg.PlotWidget, item: QGraphicsItem) -> None:
        plot.addItem(item, ignoreBounds=True)
        self._overlay_items.append((plot, item))
