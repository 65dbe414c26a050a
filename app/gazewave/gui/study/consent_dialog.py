"""The dialog in which consent to share is recorded for data that is already in the study."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QAbstractItemView, QDialog

from gazewave import api
from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.page import Page
from gazewave.gui.widgets import Notice, ReadOnlyTable, make_button, make_label
from gazewave.study.participants.sharing import ANSWER_LABELS

if TYPE_CHECKING:
    from gazewave.workflows.study.consent import Consent


class ConsentDialog(QDialog):
    """A table of participants, with buttons that set their consent to share."""

    def __init__(self, page: Page) -> None:
        super().__init__(page)
        self.setWindowTitle("Consent to share")
        self._workspace = page.workspace
        self._entries: Sequence[Consent] = ()
        self.table = ReadOnlyTable("Participant", "Consent to share", "In shared exports")
        self.table.setAccessibleName("Participants")
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.notice = Notice()
        self.answer_buttons = {
            answer: make_button(f"Set to {answer}", partial(self._save_answer, answer))
            for answer in ANSWER_LABELS.values()
        }
        # Enter must not record consent.
        for answer_button in self.answer_buttons.values():
            answer_button.setAutoDefault(False)
        hint = make_label(
            "Select participants, then set their answer. Unknown counts as not shared, except for "
            "simulated participants."
        )
        buttons = make_row(
            *self.answer_buttons.values(), STRETCH, make_button("Close", self.accept)
        )
        layout = make_column(hint, self.table, self.notice, buttons)
        layout.setContentsMargins(12, 12, 12, 12)
        self.setLayout(layout)
        self.resize(640, 440)

    def open_table(self) -> None:
        """Reload the participants and show the dialog."""
        self._reload_entries()
        self.table.clearSelection()
        self.notice.show_message("")
        # Not modal, because a session may be running.
        self.show()

    def _reload_entries(self) -> None:
        self._entries = api.list_consent(self._workspace.study.root)
        self.table.set_rows([entry.format_cells() for entry in self._entries])

    def _save_answer(self, answer: str) -> None:
        selected = [
            self._entries[index.row()] for index in self.table.selectionModel().selectedRows()
        ]
        self.notice.show_message(
            "" if selected else "Select at least one participant.", is_error=True
        )
        with self.notice.show_errors():
            for source in dict.fromkeys(entry.source for entry in selected):
                ids = [entry.id for entry in selected if entry.source == source]
                api.set_consent(self._workspace.study.root, ids, answer, source)
                self._workspace.show_command("consent", *ids, "--share", answer, f"--{source}")
            self._reload_entries()
