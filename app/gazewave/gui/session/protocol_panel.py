"""Select a protocol and edit its settings."""

from pkgutil import resolve_name
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QWidget

from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.page import Workspace
from gazewave.gui.registry import PROTOCOL_TOOLS
from gazewave.gui.session.protocol_tool import ProtocolTool
from gazewave.gui.settings_form import SettingsForm
from gazewave.gui.widgets import Notice, make_button, make_combo_box, make_label, set_properties
from gazewave.protocols.protocol import Protocol
from gazewave.protocols.registry import PROTOCOLS

_BASIC_SETTING_NAMES = (
    "folder",
    "task",
    "game",
    "trials",
    "practice_trials",
    "play_s",
    "rest_s",
    "start",
    "slide_s",
    "gap_s",
    "keys",
    "version",
)


class ProtocolPanel(QWidget):
    """The Protocol column of the session setup."""

    changed = Signal()
    # Forwarded from the protocol tools.
    data_created = Signal()

    def __init__(self, workspace: Workspace, notice: Notice) -> None:
        super().__init__()
        self._workspace = workspace
        self._notice = notice
        self.protocol_combo = set_properties(make_combo_box(*PROTOCOLS), accessibleName="Protocol")
        self._description_label = make_label()
        self.protocol_combo.currentTextChanged.connect(self._show_protocol)
        self.show_all_checkbox = QCheckBox("All settings")
        self.show_all_checkbox.toggled.connect(self._show_protocol)
        self.save_button = make_button("Save to the study", self._save_settings)
        self._unsaved_hint = make_label(
            "These changes apply only to this session unless you save them."
        )
        # Created on first selection. Each form is stored with the saved settings that it shows.
        self._forms: dict[str, tuple[SettingsForm, Protocol]] = {}
        self._layout = make_column(self.protocol_combo, self._description_label, self._unsaved_hint)
        self._layout.addLayout(make_row(self.show_all_checkbox, STRETCH, self.save_button))
        self.tools: dict[str, ProtocolTool] = {}
        self.setLayout(self._layout)

    @property
    def protocol_name(self) -> str:
        """The name of the selected protocol."""
        return self.protocol_combo.currentText()

    @property
    def form(self) -> SettingsForm:
        """The settings form of the selected protocol."""
        form, _ = self._forms[self.protocol_name]
        return form

    def get_changes(self) -> dict[str, Any]:
        """Return the settings that differ from those saved in the study."""
        return self.form.get_changes()

    def refresh(self) -> None:
        """Show the saved settings. At the first call, select the latest recording's protocol."""
        if not self._forms and (recordings := self._workspace.study.list_recordings()):
            with self._notice.show_errors():
                self.protocol_combo.setCurrentText(recordings[-1].record.protocol)
        self._show_protocol()

    def shut_down(self) -> None:
        """Cancel the jobs of the protocol tools."""
        for tool in self.tools.values():
            tool.job_bar.shut_down()

    def _show_protocol(self) -> None:
        saved_settings = self._workspace.study.settings.protocols.get_protocol(self.protocol_name)
        displayed_settings: Protocol | None = None
        if self.protocol_name in self._forms:
            form, displayed_settings = self._forms[self.protocol_name]
        else:
            form = self._create_form(type(saved_settings))
        if saved_settings != displayed_settings:
            form.show_values(saved_settings)
        self._forms[self.protocol_name] = form, saved_settings
        for protocol_form, _ in self._forms.values():
            protocol_form.setVisible(protocol_form is form)
        form.set_visible_rows(
            form.fields if self.show_all_checkbox.isChecked() else _BASIC_SETTING_NAMES
        )
        for name, tool in self.tools.items():
            tool.setVisible(name == self.protocol_name)
        self._description_label.setText(" ".join((saved_settings.__doc__ or "").split()))
        self._update_save_button()
        self.changed.emit()

    def _create_form(self, protocol_type: type[Protocol]) -> SettingsForm:
        specific_names = [
            name for name in protocol_type.model_fields if name not in Protocol.model_fields
        ]
        order = (*_BASIC_SETTING_NAMES, *specific_names, *protocol_type.model_fields)
        form = SettingsForm(
            protocol_type,
            [name for name in dict.fromkeys(order) if name in protocol_type.model_fields],
        )
        form.edited.connect(self._update_save_button)
        self._layout.insertWidget(self._layout.indexOf(self._description_label) + 1, form)
        if import_path := PROTOCOL_TOOLS.get(self.protocol_name):
            tool = resolve_name(import_path)(self._workspace, self._notice, form)
            tool.data_created.connect(self.data_created)
            self._layout.addWidget(tool)
            self.tools[self.protocol_name] = tool
        return form

    def _update_save_button(self) -> None:
        for widget in (self._unsaved_hint, self.save_button):
            widget.setVisible(bool(self.get_changes()))

    def _save_settings(self) -> None:
        with self._notice.show_errors():
            self._workspace.save_settings(self.protocol_name, self.get_changes())
            self._notice.show_message("")
            self._show_protocol()
