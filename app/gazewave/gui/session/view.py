"""The view of a connected session: the checks or the controls, next to the live views."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from PySide6.QtWidgets import QTabWidget, QWidget

from gazewave.gui.layouts import make_column, make_grid, make_panel, make_row, make_scroll_area
from gazewave.gui.live.views import LiveViews
from gazewave.gui.session.check_panel import CheckPanel
from gazewave.gui.session.quality_views import QualityViews
from gazewave.gui.session.run_panel import RunPanel
from gazewave.gui.widgets import Notice, make_button
from gazewave.session.status import SessionState, SessionStatus

_STOP_CONFIRMATION_TIMEOUT_S = 4.0
_BUTTON_COLUMN_COUNT = 3
_STATE_HINTS = {
    SessionState.CONNECTING: "Nothing is being recorded yet.",
    SessionState.CHECKING: "Nothing is being recorded yet. Start when every check has passed.",
    SessionState.CALIBRATING: (
        "The participant should sit still and follow the dot when it appears."
    ),
    SessionState.RUNNING: "Recording. The session continues if this window is closed.",
    SessionState.PAUSED: "The trials are paused, and the streams are still being recorded.",
    SessionState.SAVING: "Closing and verifying the recording.",
}
_PROCEDURE_LABELS = {
    "calibrate": "Calibrate",
    "validate": "Validate",
    "drift": "Drift check",
    "impedances": "Impedances",
    "timing": "Timing test",
}


class SessionView(QWidget):
    """The sidebar, the message banner and the tabs of a connected session."""

    def __init__(
        self, send_command: Callable[[str, str], object], executor: ThreadPoolExecutor
    ) -> None:
        super().__init__()
        self._send_command = send_command
        self._confirmation_deadline_s = 0.0
        self._status: SessionStatus | None = None
        self.check_panel = CheckPanel(send_command)
        self.run_panel = RunPanel(send_command)
        self.live = LiveViews(executor)
        self.quality = QualityViews()
        self.procedure_buttons = {
            name: make_button(text, partial(send_command, name, ""))
            for name, text in _PROCEDURE_LABELS.items()
        }
        self.cancel_button = make_button("Cancel", partial(send_command, "cancel", ""))
        self.stop_button = make_button("", self._on_stop_clicked)
        self._grid = make_grid()
        self._available_procedures: list[str] = []
        self.tabs = QTabWidget()
        self.tabs.addTab(self.live, "Live")
        self.tabs.addTab(self.quality, "Electrodes and validation")
        sidebar = make_column(
            make_scroll_area(make_panel(make_column(self.check_panel, self.run_panel))), self._grid
        )
        sidebar.addLayout(make_row(self.cancel_button, self.stop_button))
        self.controls = make_panel(sidebar, width_px=300)
        # Next to the controls and not above them, so that an alarm does not move a button.
        self.notice = Notice()
        # Always two lines high, because resizing the plots stalls the GUI.
        self.notice.setMinimumHeight(2 * self.fontMetrics().lineSpacing() + 20)
        self.notice.show_message(_STATE_HINTS[SessionState.CONNECTING])
        views = make_column(self.notice)
        views.addWidget(self.tabs, 1)
        layout = make_row(self.controls, views)
        layout.setSpacing(12)
        self.setLayout(layout)

    def show_status(self, status: SessionStatus, limit_kohm: float) -> None:
        """Update all panels from `status`; `limit_kohm` is the impedance limit."""
        previous_status = self._status
        self._status = status
        is_recording = status.recording is not None
        self.check_panel.setVisible(not is_recording)
        self.run_panel.setVisible(is_recording)
        visible_panel = self.run_panel if is_recording else self.check_panel
        visible_panel.show_status(status)
        self.quality.show_status(status, limit_kohm)
        self._update_procedure_buttons(status)
        self.cancel_button.setVisible(status.state is SessionState.CALIBRATING)
        self.stop_button.setEnabled(status.state is not SessionState.SAVING)
        is_confirming = time.monotonic() < self._confirmation_deadline_s
        if is_confirming:
            self.stop_button.setText("Really stop?")
        else:
            self.stop_button.setText("Stop" if is_recording else "Disconnect")
        if previous_status is None or previous_status.state is not status.state:
            was_calibrating = (
                previous_status is not None and previous_status.state is SessionState.CALIBRATING
            )
            if was_calibrating or status.state is not SessionState.PAUSED:
                self.tabs.setCurrentWidget(self.quality if was_calibrating else self.live)
        # Only a game has `picture_bytes`, so this is the start of one.
        if status.picture_bytes and not (previous_status and previous_status.picture_bytes):
            self.tabs.setCurrentWidget(self.live)

    def show_message(self, status: SessionStatus, message: str, error_text: str) -> None:
        """Show `error_text`, or else `message`, or else the hint for the state in `status`."""
        self.notice.show_message(
            error_text or message or _STATE_HINTS[status.state], is_error=bool(error_text)
        )

    def _update_procedure_buttons(self, status: SessionStatus) -> None:
        available = [
            name for name in status.procedures if name != "timing" or status.recording is None
        ]
        if available != self._available_procedures:
            self._available_procedures = available
            for widget in self.procedure_buttons.values():
                self._grid.removeWidget(widget)
                widget.hide()
            for index, name in enumerate(available):
                self._grid.addWidget(
                    self.procedure_buttons[name], *divmod(index, _BUTTON_COLUMN_COUNT)
                )
                self.procedure_buttons[name].show()
        for widget in self.procedure_buttons.values():
            widget.setEnabled(
                status.state in (SessionState.CHECKING, SessionState.RUNNING, SessionState.PAUSED)
            )

    def _on_stop_clicked(self) -> None:
        is_recording = self._status is not None and self._status.recording is not None
        if is_recording and time.monotonic() > self._confirmation_deadline_s:
            self._confirmation_deadline_s = time.monotonic() + _STOP_CONFIRMATION_TIMEOUT_S
            self.stop_button.setText("Really stop?")
        else:
            self._confirmation_deadline_s = 0.0
            self._send_command("stop", "")
