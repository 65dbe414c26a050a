"""A table of a recording's channels, ICA components or trials, with the review decisions.

Each row is a `ReviewItem`. Its finding is what preprocessing measured or detected in it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from gazewave.gui.layouts import make_column, make_row
from gazewave.gui.review.topography import TopographyView
from gazewave.gui.widgets import ReadOnlyTable, make_button, make_label, set_properties
from gazewave.workflows.preprocessing.review import ReviewItem

MAX_REASON_LENGTH = 2000
_MAX_DISPLAYED_REASON_LENGTH = 200
_MAX_FINDING_CELL_LENGTH = 26


class _KindLabels(NamedTuple):
    """The wording of the table and the buttons for one kind of item."""

    column_title: str
    retained_status: str
    rejected_status: str
    keep_button: str
    reject_button: str


_LABELS = {
    "channel": _KindLabels("Channel", "good", "bad", "Mark as good", "Mark as bad"),
    "component": _KindLabels("No.", "kept", "removed", "Keep", "Remove"),
    "trial": _KindLabels("Trial", "used", "excluded", "Use", "Exclude"),
}


class FindingsPanel(QWidget):
    """List the items of one `kind`, and let the user accept or override the automatic decision."""

    item_selected = Signal(object)

    def __init__(
        self, kind: str, save_decision: Callable[[str, list[ReviewItem], str], bool]
    ) -> None:
        super().__init__()
        self._save_decision = save_decision
        self._labels = _LABELS[kind]
        self.items: list[ReviewItem] = []
        self.table = ReadOnlyTable(self._labels.column_title, "Finding", "Decision")
        self.table.setAccessibleName(f"{kind.capitalize()}s")
        self.table.itemSelectionChanged.connect(self._show_selected_item)
        self.topography = TopographyView()
        self.finding_label = make_label()
        self.finding_label.setMinimumHeight(64 if kind == "trial" else self.topography.height())
        self.topography.hide()
        self.reason_edit = set_properties(
            QLineEdit(maxLength=MAX_REASON_LENGTH), accessibleName="Reason"
        )
        self.reason_edit.setPlaceholderText("Reason (saved with the decision)")
        self.buttons = {
            "keep": make_button(self._labels.keep_button, lambda: self._submit_decision("keep")),
            "reject": make_button(
                self._labels.reject_button, lambda: self._submit_decision("reject")
            ),
            "accept": make_button("Accept", lambda: self._submit_decision("accept")),
            "auto": make_button("Undo", lambda: self._submit_decision("auto")),
        }
        self.buttons["accept"].setToolTip("Keep this status even if the settings change")
        self.buttons["auto"].setToolTip("Revert to the automatic decision")
        details_row = make_row(self.topography, self.finding_label)
        details_row.setStretch(1, 1)
        layout = make_column(
            self.table, details_row, self.reason_edit, make_row(*self.buttons.values())
        )
        layout.setContentsMargins(6, 6, 6, 6)
        layout.setStretch(0, 1)
        self.setLayout(layout)

    @property
    def selected_item(self) -> ReviewItem | None:
        """The item in the selected row, or None."""
        rows = self.table.selectionModel().selectedRows()
        return self.items[rows[0].row()] if rows and rows[0].row() < len(self.items) else None

    def show_items(self, items: Sequence[ReviewItem], is_new_recording: bool) -> None:
        """List `items`. If `is_new_recording`, select the first rejected one."""
        self.items = list(items)
        self.table.set_rows(
            [
                (item.name, item.about[:_MAX_FINDING_CELL_LENGTH], self._format_status(item))
                for item in items
            ]
        )
        if is_new_recording and items:
            rejected_indices = (index for index, item in enumerate(items) if item.will_be_rejected)
            self.table.selectRow(next(rejected_indices, 0))
        self._show_selected_item()

    def _format_status(self, item: ReviewItem) -> str:
        status = (
            f"✗ {self._labels.rejected_status}"
            if item.will_be_rejected
            else self._labels.retained_status
        )
        if item.will_be_rejected != item.rejected:
            return f"{status}, not yet applied"
        if item.epoch_dropped and not item.rejected:
            status += ", no epoch"
        if item.decision is None:
            return status
        return f"{status}, {'accepted' if item.rejected == item.rejected_by_rule else 'overridden'}"

    def _show_selected_item(self) -> None:
        item = self.selected_item
        for widget in (self.reason_edit, *self.buttons.values()):
            widget.setEnabled(item is not None)
        if item is None:
            self.finding_label.setText("")
            return
        self.buttons["auto"].setEnabled(item.decision is not None)
        self.buttons["reject"].setVisible(not item.will_be_rejected)
        # Keeping a trial that is already used also restores an epoch rejected for its amplitude.
        self.buttons["keep"].setVisible(item.will_be_rejected or "epoch" in item.finding)
        text = item.finding or "No problem was detected."
        if item.decision:
            text += f"\nReview reason: {item.decision.reason[:_MAX_DISPLAYED_REASON_LENGTH]}"
        self.finding_label.setText(text)
        self.item_selected.emit(item)

    def _submit_decision(self, decision: str) -> None:
        if (item := self.selected_item) and self._save_decision(
            decision, [item], self.reason_edit.text()
        ):
            self.reason_edit.clear()
        else:
            self.reason_edit.setFocus()
