"""The quality report (`Verdict` in the code) after a recording, with the next actions."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from gazewave.core.formatting import format_count
from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.widgets import StatusList, make_button, make_label
from gazewave.session.status import SessionStatus


class VerdictPanel(QWidget):
    """Show whether the recording is usable, and the findings behind that result."""

    def __init__(
        self,
        on_rerun: Callable[[], None],
        on_preprocess: Callable[[], None],
        on_next_session: Callable[[], None],
    ) -> None:
        super().__init__()
        self.result_label = make_label(role="verdict")
        self.finding_list = StatusList()
        self.finding_list.setStyleSheet("font-size: 15px")
        self.rerun_button = make_button("", on_rerun, primary=True)
        self.preprocess_button = make_button("Preprocess", on_preprocess)
        self.next_session_button = make_button("Next session", on_next_session)
        actions = make_row(
            self.rerun_button, self.next_session_button, self.preprocess_button, STRETCH
        )
        layout = make_column(self.result_label, self.finding_list, actions, STRETCH)
        layout.setSpacing(16)
        self.setLayout(layout)

    def show_status(self, status: SessionStatus) -> None:
        """Show the quality report in `status`. The buttons work once the session has ended."""
        verdict = status.verdict
        if verdict is None:
            self.result_label.setText("No quality report yet")
            hint = (
                "Create the quality report on the Review page. The remaining trials can be run "
                "from the session setup."
            )
            self.finding_list.set_entries([(None, "Next", hint)])
        else:
            self.result_label.setText(f"{'✓' if verdict.usable else '✗'}  {verdict.label}")
            self.finding_list.set_entries(
                [(finding.passed, finding.name, finding.text) for finding in verdict.findings]
            )
        bad_trial_count = len(verdict.bad_trials) if verdict else 0
        self.rerun_button.setText(f"Rerun {format_count(bad_trial_count, 'bad trial')}")
        self.rerun_button.setVisible(bool(bad_trial_count))
        self.preprocess_button.setVisible(bool(status.trials_done))
        for widget in (self.rerun_button, self.preprocess_button, self.next_session_button):
            widget.setEnabled(status.state.is_final)
