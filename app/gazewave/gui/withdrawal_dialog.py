"""Ask for confirmation before a participant's data is permanently deleted."""

from typing import Literal

from PySide6.QtCore import QEventLoop, Qt
from PySide6.QtWidgets import QApplication, QMessageBox

from gazewave import api
from gazewave.core.progress import Step
from gazewave.gui.page import Workspace
from gazewave.gui.widgets import Notice


def withdraw_if_confirmed(
    workspace: Workspace,
    notice: Notice,
    participant_id: str,
    source: Literal["recorded", "imported"],
) -> bool:
    """Show what withdrawing `participant_id` from `source` deletes, and do it if confirmed.

    Return whether the participant was withdrawn. Progress and errors are shown in `notice`.
    """

    def show_step(step: Step) -> None:
        notice.show_message(step.text)
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)

    with notice.show_errors():
        plan = api.plan_withdrawal(workspace.study.root, participant_id, source)
        message_box = QMessageBox(notice.window(), textFormat=Qt.TextFormat.PlainText)
        message_box.setWindowTitle(f"Withdraw {plan.label}")
        message_box.setText(plan.text)
        remove_button = message_box.addButton(
            "Remove permanently", QMessageBox.ButtonRole.DestructiveRole
        )
        message_box.setDefaultButton(message_box.addButton(QMessageBox.StandardButton.Cancel))
        message_box.exec()
        if message_box.clickedButton() is remove_button:
            result = api.withdraw(workspace.study.root, participant_id, source, show_step)
            # `left` lists what could not be removed.
            notice.show_message(result.text, is_error=bool(result.left))
            workspace.show_command("withdraw", participant_id, f"--{source}")
            return True
    return False
