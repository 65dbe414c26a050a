"""The dialog for a study's quality thresholds and preprocessing settings."""

from PySide6.QtWidgets import QDialog, QWidget

from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.page import MARGINS_PX, Workspace
from gazewave.gui.settings_form import SettingsForm
from gazewave.gui.widgets import Notice, make_button, make_label

_SECTION_HEADINGS = {"limits": "Quality thresholds", "analysis": "Preprocessing"}
_FIELD_TITLES = {
    "accuracy_deg": "Gaze accuracy",
    "precision_deg": "Gaze precision",
    "events": "Eye event detection",
}
_HINT = "After a preprocessing setting changes, every recording must be preprocessed again."


class SettingsDialog(QDialog):
    """A modal dialog that edits the `limits` and `analysis` sections of `study.toml`."""

    def __init__(self, workspace: Workspace, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Study settings")
        self._workspace = workspace
        self.notice = Notice()
        self.forms: dict[str, SettingsForm] = {}
        sections = make_row()
        settings = workspace.reload_study().settings
        for section, heading in _SECTION_HEADINGS.items():
            saved_settings = getattr(settings, section)
            form = self.forms[section] = SettingsForm(type(saved_settings), titles=_FIELD_TITLES)
            form.show_values(saved_settings)
            form.setMinimumWidth(280)
            sections.addLayout(make_column(make_label(heading, "heading"), form, STRETCH))
        sections.setSpacing(24)
        self.save_button = make_button("Save", self._save_changes, primary=True)
        actions = make_row(STRETCH, make_button("Cancel", self.reject), self.save_button)
        layout = make_column(sections, make_label(_HINT), self.notice, actions)
        layout.setContentsMargins(*MARGINS_PX)
        self.setLayout(layout)
        self.save_button.setDefault(True)

    def _save_changes(self) -> None:
        with self.notice.show_errors():
            changes = {section: form.get_changes() for section, form in self.forms.items()}
            # Save the preprocessing settings first: if they are inconsistent, nothing is saved.
            for section in reversed(changes):
                if changes[section]:
                    self._workspace.save_settings(section, changes[section])
            self.accept()
