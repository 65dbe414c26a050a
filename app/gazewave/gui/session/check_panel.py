"""The pre-recording checks, and the Start button."""

from collections.abc import Callable

from PySide6.QtWidgets import QLineEdit, QWidget

from gazewave.gui.layouts import make_column
from gazewave.gui.widgets import StatusList, make_button, set_properties
from gazewave.session.status import MAX_TEXT_LENGTH, SessionState, SessionStatus

# The `prepare` command resolves these check results.
_PENDING_CHECK_TEXTS = {"Gaze accuracy": "Not validated yet.", "Impedances": "Not measured yet."}


class CheckPanel(QWidget):
    """List the checks. A real session can start despite a failed check only with a reason."""

    def __init__(self, send_command: Callable[[str, str], object]) -> None:
        super().__init__()
        self.check_list = StatusList()
        self.prepare_button = make_button("", lambda: send_command("prepare", ""), primary=True)
        self.reason_edit = set_properties(
            QLineEdit(maxLength=MAX_TEXT_LENGTH), accessibleName="Reason"
        )
        self.reason_edit.setPlaceholderText("Reason to start anyway (saved)")
        self.start_button = make_button(
            "Start", lambda: send_command("start", self.reason_edit.text()), primary=True
        )
        self.reason_edit.textChanged.connect(self._update_start_button)
        self._status: SessionStatus | None = None
        self.setLayout(
            make_column(self.check_list, self.prepare_button, self.reason_edit, self.start_button)
        )

    def show_status(self, status: SessionStatus) -> None:
        """Show the connection state or the checks of `status`."""
        self._status = status
        if status.state is SessionState.CONNECTING:
            self.reason_edit.clear()
            names = {"eeg": "EEG", "gaze": "Gaze"}
            # A device has no name until it is connected. None shows its entry as pending.
            self.check_list.set_entries(
                [
                    (True if device_name else None, names[role], device_name or "Connecting.")
                    for role, device_name in status.devices.items()
                ]
            )
        else:
            self.check_list.set_entries(
                [(check.passed, check.name, check.text) for check in status.checks]
            )
        needs_preparation = any(
            _PENDING_CHECK_TEXTS.get(check.name) == check.text for check in status.checks
        )
        if "validate" not in status.procedures:
            verb = "Measure"
        elif "calibrate" in status.procedures:
            verb = "Calibrate"
        else:
            verb = "Validate"
        self.prepare_button.setText(f"{verb} and check")
        self.prepare_button.setVisible(needs_preparation and status.state is SessionState.CHECKING)
        self._update_start_button()

    def _update_start_button(self) -> None:
        if (status := self._status) is None:
            return
        has_failed_check = any(check.passed is False for check in status.checks)
        needs_reason = has_failed_check and not status.simulated
        self.reason_edit.setVisible(needs_reason and status.state is SessionState.CHECKING)
        self.start_button.setText("Start anyway" if has_failed_check else "Start")
        self.start_button.setEnabled(
            status.state is SessionState.CHECKING
            and (not needs_reason or bool(self.reason_edit.text().strip()))
        )
        is_primary = not has_failed_check
        if self.start_button.property("primary") != is_primary:
            self.start_button.setProperty("primary", is_primary)
            self.start_button.style().polish(self.start_button)
