"""The controls during a recording: progress, stream health, trial controls and notes.

To waive a fault is to continue the session without the faulty stream.
"""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QLineEdit, QProgressBar, QWidget

from gazewave.core.formatting import format_count, format_list
from gazewave.core.health import SignalQuality
from gazewave.gui.layouts import make_column, make_grid, make_panel, make_row
from gazewave.gui.widgets import StatusList, make_button, make_label, set_properties
from gazewave.session.status import MAX_TEXT_LENGTH, STREAM_NAMES, SessionState, SessionStatus

_MAX_DISPLAYED_NOTE_LENGTH = 120
_NOTE_COLUMN_COUNT = 3
# Typed keys would reach the participant's task, so these notes need only a click.
_QUICK_NOTES = ("Moved", "Spoke", "Coughed", "Drowsy", "Noise", "Other")
_DEVICE_LABELS = {"eeg": "EEG", "gaze": "tracker"}


class RunPanel(QWidget):
    """The sidebar of a session that is recording."""

    def __init__(self, send_command: Callable[[str, str], object]) -> None:
        super().__init__()
        self._send_command = send_command
        self._pause_command = "pause"
        self.health_list = StatusList()
        self._progress_label = make_label()
        self._progress_bar = set_properties(QProgressBar(textVisible=False), maximumHeight=10)
        self.pause_button = make_button("Pause", lambda: send_command(self._pause_command, ""))
        self.space_button = make_button("Press Space", lambda: send_command("space", ""))
        self.space_button.setToolTip("Continue from the instructions on the participant's behalf")
        self.repeat_button = make_button("Repeat", lambda: send_command("repeat", ""))
        self.waive_button = make_button("", lambda: send_command("waive", ""))
        self.skip_button = make_button("Skip", lambda: send_command("skip", ""))
        self.quick_note_buttons = {
            text: make_button(text, partial(send_command, "note", text)) for text in _QUICK_NOTES
        }
        notes_grid = make_grid()
        for index, widget in enumerate(self.quick_note_buttons.values()):
            notes_grid.addWidget(widget, *divmod(index, _NOTE_COLUMN_COUNT))
        self.note_edit = set_properties(QLineEdit(maxLength=MAX_TEXT_LENGTH), accessibleName="Note")
        self.note_edit.returnPressed.connect(self._send_note)
        self.last_note_label = make_label()
        self._unplugged_roles: list[str] = []
        self.plug_buttons = {
            role: make_button("", partial(self._toggle_unplugged, role)) for role in _DEVICE_LABELS
        }
        self._fault_panel = make_panel(
            make_column(
                make_label("Simulate a fault", "heading"), make_row(*self.plug_buttons.values())
            )
        )
        self.space_button.setEnabled(False)
        self.note_edit.setEnabled(False)
        self.setLayout(
            make_column(
                self._progress_bar,
                self._progress_label,
                make_row(self.pause_button, self.space_button),
                make_row(self.repeat_button, self.skip_button),
                make_label("Timestamped notes", "heading"),
                notes_grid,
                self.note_edit,
                self._fault_panel,
                # Widgets of variable height come last, so that the buttons never move.
                make_label("Streams", "heading"),
                self.health_list,
                self.waive_button,
                self.last_note_label,
            )
        )

    def show_status(self, status: SessionStatus) -> None:
        """Update the progress, the stream health and the buttons from `status`."""
        self._progress_bar.setRange(0, status.trials)
        self._progress_bar.setValue(status.trials_done)
        self._progress_label.setText(f"{status.count_texts[0]} done")
        self.health_list.set_entries(
            [_format_health_entry(status, role) for role in status.devices]
        )
        is_paused = status.state is SessionState.PAUSED
        is_active = status.state in (SessionState.RUNNING, SessionState.PAUSED)
        faulty_streams = [STREAM_NAMES[role] for role in status.at_fault if role in STREAM_NAMES]
        self.waive_button.setText(f"Continue without {format_list(faulty_streams)}")
        self.waive_button.setVisible(
            is_paused and bool(faulty_streams) and not status.blocking_faults
        )
        # `held` is true from the researcher's request for a pause until Resume.
        self._pause_command = "resume" if status.held else "pause"
        resume_text = "Resume" if is_paused else "Cancel the pause"
        self.pause_button.setText(resume_text if status.held else "Pause")
        self.pause_button.setEnabled(is_active)
        self.space_button.setEnabled(status.waits_for_space)
        # Only a game has `picture_bytes`. It is ended early rather than skipped.
        for widget, verb, trial in (
            (self.repeat_button, "Repeat", status.last_shown),
            (self.skip_button, "End" if status.picture_bytes else "Skip", status.trial),
        ):
            widget.setText(f"{verb} {trial}".strip())
            widget.setEnabled(is_active and bool(trial))
        self._fault_panel.setVisible(status.simulated)
        self._unplugged_roles = status.at_fault
        for role, plug_button in self.plug_buttons.items():
            plug_button.setText(
                f"{'Plug in' if role in status.at_fault else 'Unplug'} {_DEVICE_LABELS[role]}"
            )
            plug_button.setEnabled(is_active and role in status.devices)
        can_type = status.simulated or (is_paused and status.held)
        self.note_edit.setEnabled(can_type)
        self.note_edit.setPlaceholderText(
            "Type, then Enter" if can_type else "Pause to type a note"
        )
        last_note = status.notes[-1][:_MAX_DISPLAYED_NOTE_LENGTH] if status.notes else ""
        self.last_note_label.setText(f"Noted at {last_note}" if status.notes else "")

    def _toggle_unplugged(self, role: str) -> None:
        self._send_command(
            "fault", f"{role} {'none' if role in self._unplugged_roles else 'unplug'}"
        )

    def _send_note(self) -> None:
        if self.note_edit.text().strip():
            self._send_command("note", self.note_edit.text())
            self.note_edit.clear()


def _format_health_entry(status: SessionStatus, role: str) -> tuple[bool | None, str, str]:
    """Return the `StatusList` entry for the stream `role`."""
    name = status.devices[role] or ""
    health = status.health.get(role)
    if health is None:
        return None, name, ""
    details = [f"{health.lost:,} samples lost since connecting"]
    if role in status.at_fault:
        details.insert(0, "Fault")
    elif health.rate_hz:
        details.insert(0, f"{health.rate_hz:.1f} Hz")
    if restart_count := status.restarts.get(role):
        details.append(f"and more in {format_count(restart_count, 'restart')}")
    if health.signals:
        bad_count = sum(signal is not SignalQuality.GOOD for signal in health.signals.values())
        details.append(format_count(bad_count, "bad channel"))
    if health.seen_share is not None:
        details.append(f"{health.seen_share:.0%} valid gaze")
    details += [
        f"{reading.removesuffix('_percent')} {percent:.0f}%"
        for reading, percent in health.readings.items()
    ]
    return role not in status.at_fault, name.partition(",")[0], ", ".join(details) + "."
