"""Select or add a participant, and edit their consent and screening answers."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QLineEdit, QWidget

from gazewave import api
from gazewave.core.tables import MISSING_CELL
from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.page import Workspace
from gazewave.gui.settings_form import SettingsForm
from gazewave.gui.widgets import (
    Notice,
    make_button,
    make_combo_box,
    make_label,
    set_combo_items,
    set_properties,
)
from gazewave.gui.withdrawal_dialog import withdraw_if_confirmed
from gazewave.study.participants.screening import Screening
from gazewave.study.participants.table import Participant


class ParticipantPanel(QWidget):
    """The Participant column of the session setup."""

    changed = Signal()

    def __init__(self, workspace: Workspace, notice: Notice) -> None:
        super().__init__()
        self._workspace = workspace
        self._notice = notice
        self._participant: Participant | None = None
        self.participant_combo = set_properties(make_combo_box(), accessibleName="Participant")
        self.participant_combo.setPlaceholderText("No participants yet")
        self.participant_combo.activated.connect(self._on_selection_changed)
        self.new_id_edit = set_properties(
            QLineEdit(maxLength=36), accessibleName="New participant ID"
        )
        self.new_id_edit.returnPressed.connect(self._add_participant)
        self.simulated_checkbox = QCheckBox("Simulated")
        self.simulated_checkbox.toggled.connect(self._suggest_id)
        self.add_button = make_button("Add", self._add_participant)
        self.withdraw_button = make_button("Withdraw…", self._withdraw_participant)
        self.screening_form = SettingsForm(Screening)
        self._hint_label = make_label()
        self.setLayout(
            make_column(
                make_row(
                    make_label("New ID"), self.new_id_edit, self.simulated_checkbox, self.add_button
                ),
                self.participant_combo,
                self._hint_label,
                self.screening_form,
                make_row(self.withdraw_button, STRETCH),
            )
        )

    def refresh(self, preferred_id: str | None = None) -> None:
        """Save pending answers, reload the participants, and select `preferred_id` if given."""
        self.save_screening()
        participants = [
            candidate
            for candidate in self._workspace.study.participants.read_all()
            if not candidate.withdrawn
        ]
        # Imported participants have no group, and must not be preselected for a recording.
        recorded_participants = [
            participant for participant in participants if participant.group != MISSING_CELL
        ]
        if not self.participant_combo.count() and recorded_participants:
            self.simulated_checkbox.setChecked(recorded_participants[-1].simulated)
            preferred_id = preferred_id or recorded_participants[-1].id
        entries = [
            (_describe_participant(participant), participant.id)
            for participant in reversed(participants)
        ]
        set_combo_items(self.participant_combo, entries, preferred_id)
        self._participant = participant = next(
            (
                candidate
                for candidate in participants
                if candidate.id == self.participant_combo.currentData()
            ),
            None,
        )
        self.screening_form.show_values(participant.screening if participant else Screening())
        self.screening_form.setVisible(bool(participant and not participant.simulated))
        self.withdraw_button.setVisible(participant is not None)
        if participant is None:
            self._hint_label.setText(
                "Add a participant. Select Simulated to try it without devices."
            )
        elif participant.simulated:
            self._hint_label.setText(
                "A simulated participant needs no devices, consent or screening."
            )
        self._hint_label.setVisible(participant is None or participant.simulated)
        self._suggest_id()
        self.changed.emit()

    @property
    def selected_participant(self) -> Participant | None:
        """The selected participant, or None if the study has none."""
        return self._participant

    def save_screening(self) -> None:
        """Save the edited screening answers of the selected participant."""
        if self._participant and (answers := self.screening_form.get_changes()):
            self._participant = api.set_screening(
                self._workspace.study.root, self._participant.id, **answers
            )
            self.screening_form.show_values(self._participant.screening)
            self._workspace.show_command("participant", self._participant.id, settings=answers)

    def _on_selection_changed(self) -> None:
        with self._notice.show_errors():
            self.refresh()

    def _suggest_id(self) -> None:
        with self._notice.show_errors():
            participants = self._workspace.study.participants
            self.new_id_edit.setPlaceholderText(
                participants.suggest_id(self.simulated_checkbox.isChecked())
            )

    def _add_participant(self) -> None:
        participant_id = self.new_id_edit.text() or self.new_id_edit.placeholderText()
        simulated = self.simulated_checkbox.isChecked()
        with self._notice.show_errors():
            participant = api.add_participant(self._workspace.study.root, participant_id, simulated)
            self._notice.show_message("")
            self.new_id_edit.clear()
            self.refresh(participant.id)
            options = ["--simulate"] if simulated else []
            self._workspace.show_command("participant", participant.id, *options)

    def _withdraw_participant(self) -> None:
        assert self._participant is not None
        if withdraw_if_confirmed(
            self._workspace, self._notice, self._participant.id, source="recorded"
        ):
            self._participant = None
            self._on_selection_changed()


def _describe_participant(participant: Participant) -> str:
    group = f", group {participant.group}" if participant.group != MISSING_CELL else ""
    return f"sub-{participant.id}, {'simulated' if participant.simulated else 'real'}{group}"
