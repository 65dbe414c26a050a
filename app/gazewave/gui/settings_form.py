"""A form generated from a `Settings` class, so that bounds and units are declared once."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFileDialog, QLineEdit, QSizePolicy, QToolButton, QWidget

from gazewave.core.settings import Settings
from gazewave.gui.file_dialogs import get_documents_directory
from gazewave.gui.layouts import make_column, make_panel, make_row
from gazewave.gui.setting_fields import (
    DirectoryField,
    MultilineField,
    SettingField,
    create_field,
    split_unit,
)
from gazewave.gui.widgets import make_label, set_properties

_LABEL_WIDTH_PX = 124
_SPELLINGS = {"eeg": "EEG", "lsl": "LSL", "gp3": "GP3", "eyelink": "EyeLink"}


class SettingsForm(QWidget):
    """An input widget for each setting in `names`, initialized with the defaults.

    Without `names`, it has every setting except the nested groups.
    """

    # Not emitted by `show_values`.
    edited = Signal()

    def __init__(
        self,
        settings_type: type[Settings],
        names: Sequence[str] | None = None,
        titles: Mapping[str, str] = {},
    ) -> None:
        super().__init__()
        self.fields: dict[str, Any] = {}
        self._rows: dict[str, QWidget] = {}
        defaults = {}
        for name in settings_type.model_fields if names is None else names:
            field_info = settings_type.model_fields[name]
            field = create_field(name, field_info)
            if field is None and names is None:
                continue
            if field is None:
                raise TypeError(f"No widget supports the type of {settings_type.__name__}.{name}")
            self.fields[name] = field
            self._rows[name] = self._make_field_row(
                titles.get(name) or field_info.title or _format_title(name), field
            )
            self._rows[name].setToolTip(field_info.description or "")
            field.value_edited.connect(self._on_field_edited)
            is_required = field_info.is_required()
            defaults[name] = (
                None if is_required else field_info.get_default(call_default_factory=True)
            )
        layout = make_column(*self._rows.values())
        layout.setSpacing(5)
        self.setLayout(layout)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self._set_values(defaults)

    def show_values(self, instance: Settings) -> None:
        """Show the values of `instance`, and make them the baseline for `get_changes`."""
        self._set_values({name: getattr(instance, name) for name in self.fields})

    def get_changes(self) -> dict[str, Any]:
        """Return the values that the user has edited, including those in hidden rows."""
        values = {name: field.get_value() for name, field in self.fields.items()}
        return {
            name: value for name, value in values.items() if value != self._initial_values[name]
        }

    def set_visible_rows(self, names: Iterable[str]) -> None:
        """Show the rows of the settings in `names`, and hide all others."""
        visible_names = set(names)
        for name, widget in self._rows.items():
            widget.setVisible(name in visible_names)

    def _set_values(self, values: Mapping[str, Any]) -> None:
        self.blockSignals(True)
        for name, value in values.items():
            self.fields[name].set_value(value)
        self.blockSignals(False)
        # Read back from the widgets, so that their rounding does not count as a change.
        self._initial_values = {name: field.get_value() for name, field in self.fields.items()}

    def _on_field_edited(self, *_: object) -> None:
        self.edited.emit()

    def _make_field_row(self, title: str, field: SettingField) -> QWidget:
        caption = make_label(title)
        field.setAccessibleName(title)
        field.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        if isinstance(field, MultilineField):
            layout = make_column(caption, field)
        else:
            caption.setFixedWidth(_LABEL_WIDTH_PX)
            layout = make_row(caption)
            layout.addWidget(field, 1)
        if isinstance(field, DirectoryField):
            browse_button = set_properties(
                QToolButton(), text="…", toolTip="Browse", accessibleName="Browse"
            )
            browse_button.clicked.connect(lambda: _browse_for_directory(field, title))
            layout.addWidget(browse_button)
        layout.setSpacing(4)
        return make_panel(layout)


def _format_title(name: str) -> str:
    stem, _ = split_unit(name)
    text = " ".join(_SPELLINGS.get(word, word) for word in stem.split("_"))
    return text[0].upper() + text[1:]


def _browse_for_directory(line_edit: QLineEdit, title: str) -> None:
    dialog = QFileDialog(line_edit, title, line_edit.text() or str(get_documents_directory()))
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    dialog.setOption(QFileDialog.Option.ShowDirsOnly)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.fileSelected.connect(line_edit.setText)
    dialog.open()
