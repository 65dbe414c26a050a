"""The Recording tab: quality report, EEG-gaze lag, preprocessing steps and exclusion."""

from collections.abc import Callable

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QLineEdit, QWidget

from gazewave.gui.layouts import make_column, make_panel, make_scroll_area
from gazewave.gui.plots import make_plot
from gazewave.gui.review.findings_panel import MAX_REASON_LENGTH
from gazewave.gui.theme import HUMAN_COLOUR, MODEL_COLOUR
from gazewave.gui.widgets import StatusList, make_button, make_label, set_properties
from gazewave.study.derivatives.summary import PreprocessingSummary
from gazewave.study.sourcedata.session_record import Verdict


class RecordingPanel(QWidget):
    """Show the results for a whole recording, and let the user exclude or include it."""

    def __init__(
        self, save_decision: Callable[[str, str], bool], create_report: Callable[[], None]
    ) -> None:
        super().__init__()
        self._save_decision = save_decision
        self._is_excluded = False
        self.lag_label = make_label()
        self.lag_plot = make_plot("Time in the recording (min)", "Gaze lag (ms)")
        self.lag_plot.setFixedHeight(170)
        self.notes_label = make_label(role="notice")
        self.steps_label = make_label()
        self.reason_edit = set_properties(
            QLineEdit(maxLength=MAX_REASON_LENGTH), accessibleName="Reason"
        )
        self.reason_edit.setPlaceholderText("Reason (saved with the decision)")
        self.exclude_button = make_button("", self._toggle_exclusion)
        self.verdict_label = make_label(role="heading")
        self.finding_list = StatusList()
        self.report_button = make_button("Create quality report", create_report)
        self._steps_heading = make_label("Preprocessing steps", "heading")
        details = make_column(
            self.notes_label,
            self.verdict_label,
            self.finding_list,
            self.report_button,
            self.lag_label,
            self.lag_plot,
            self._steps_heading,
            self.steps_label,
        )
        layout = make_column(
            make_scroll_area(make_panel(details), is_focusable=True),
            self.reason_edit,
            self.exclude_button,
        )
        layout.setContentsMargins(6, 6, 6, 6)
        self.setLayout(layout)

    def show_verdict(self, verdict: Verdict | None, was_recorded: bool) -> None:
        """Show the quality report `verdict` if `was_recorded`. A crashed session has none."""
        self.verdict_label.setText(f"Quality report: {verdict.label if verdict else 'none yet'}")
        self.verdict_label.setVisible(was_recorded)
        findings = verdict.findings if verdict else ()
        self.finding_list.set_entries(
            [(finding.passed, finding.name, finding.text) for finding in findings]
        )
        self.report_button.setVisible(was_recorded and verdict is None)

    def show_summary(self, summary: PreprocessingSummary | None, is_excluded: bool) -> None:
        """Show the notes, lag and steps of `summary`. `is_excluded` sets the button's label."""
        self._is_excluded = is_excluded
        lag = summary.lag if summary else None
        self.exclude_button.setText(
            "Include this recording" if is_excluded else "Exclude this recording"
        )
        self.notes_label.setText(" ".join(summary.notes) if summary else "")
        self.notes_label.setVisible(bool(self.notes_label.text()))
        self.lag_label.setText(f"Measured during preprocessing: {lag.text}" if lag else "")
        self.lag_label.setVisible(lag is not None)
        corrections_by_stream = summary.corrections.items() if summary else ()
        names = {"eeg": "EEG", "gaze": "Gaze", "markers": "Markers"}
        steps = [
            f"{names[stream]}: {correction.text}"
            for stream, corrections in corrections_by_stream
            for correction in corrections
        ]
        if summary and summary.eeg:
            steps += summary.eeg.steps
        self.steps_label.setText("\n\n".join(steps))
        self._steps_heading.setVisible(bool(steps))
        self.lag_plot.clear()
        self.lag_plot.setVisible(bool(lag and lag.stretches))
        if lag and lag.stretches:
            time_s, lag_ms, margin_ms = np.array(
                [(window.time_s, window.lag_ms, window.uncertainty_ms) for window in lag.stretches]
            ).T
            minutes = (time_s - lag.start_s) / 60
            error_bars = pg.ErrorBarItem(
                x=minutes, y=lag_ms, height=2 * margin_ms, pen=HUMAN_COLOUR
            )
            self.lag_plot.addItem(error_bars)
            self.lag_plot.plot(minutes, lag_ms, pen=None, symbolBrush=HUMAN_COLOUR, symbolSize=7)
            if lag.lag_ms is not None and lag.at_s is not None:
                fitted_ms = lag.lag_ms + lag.compute_drift_ms(time_s - lag.at_s)
                self.lag_plot.plot(minutes, fitted_ms, pen=MODEL_COLOUR)
            self.lag_plot.setYRange((lag_ms - margin_ms).min() - 3, (lag_ms + margin_ms).max() + 3)

    def _toggle_exclusion(self) -> None:
        if self._save_decision("auto" if self._is_excluded else "reject", self.reason_edit.text()):
            self.reason_edit.clear()
        else:
            self.reason_edit.setFocus()
