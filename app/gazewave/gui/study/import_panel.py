"""The import preview, which shows how files are interpreted before any of them is copied."""

from collections.abc import Callable
from typing import Any

from PySide6.QtWidgets import QGroupBox, QLineEdit, QPlainTextEdit, QRadioButton

from gazewave.gui.layouts import (
    STRETCH,
    make_column,
    make_form,
    make_panel,
    make_row,
    make_scroll_area,
)
from gazewave.gui.widgets import make_button, make_label, set_properties

# For each import setting: the label and the placeholder text.
_FIELDS = {
    "participant": ("Participant", "from the file name, or a new ID"),
    "participant_prefix": ("ID prefix", "for another lab's IDs, such as labB"),
    "same_participants": ("Same participants", "yes, if already in this study"),
    "task": ("Task", "imported"),
    "session": ("Session", "from the file name"),
    "game": ("Atari game", "from meta_data.csv or the path"),
    "averaged": ("Colour averaging", "yes or no; default: detected"),
    "screen_px": ("Screen (px)", "such as 1920x1080"),
    "screen_cm": ("Screen (cm)", "such as 53x30"),
    "distance_cm": ("Distance (cm)", "such as 65"),
    "trial_markers": ("Trial markers", "markers or patterns with *"),
    "trial_s": ("Trial duration (s)", "until the next trial"),
    "align": ("Align by", "auto, triggers, start-times or signals"),
    "eeg_channels": ("EEG channels", "new labels, comma-separated"),
    "eeg_stream": ("EEG stream", "the longest"),
    "gaze_stream": ("Gaze stream", "the longest"),
    "eye": ("Tracked eye", "left, right or both; default: detected"),
    "clock_offsets": ("Clock offsets", "STREAM:SECONDS, comma-separated"),
}
_IDENTITY_FIELDS = ("participant_prefix", "same_participants")
_GAMEPLAY_FIELDS = ("participant", *_IDENTITY_FIELDS, "game", "averaged")
_RECORDING_FIELDS = tuple(name for name in _FIELDS if name not in ("game", "averaged"))
_CONSENT_LABELS = {"yes": "Yes", "no": "No", "": "Unknown"}


class ImportPanel(QGroupBox):
    """The preview text and the import settings. Changed settings must be previewed again."""

    def __init__(
        self,
        on_preview: Callable[[], None],
        on_import: Callable[[], None],
        on_cancel: Callable[[], None],
    ) -> None:
        super().__init__("Import preview (nothing has been copied yet)")
        self.files: list[str] = []
        self._on_preview = on_preview
        self._on_import = on_import
        self._previewed_settings: dict[str, str] | None = None
        self.preview_text = set_properties(
            QPlainTextEdit(readOnly=True, tabChangesFocus=True),
            accessibleName="Import preview",
        )
        self.fields = {name: QLineEdit(placeholderText=hint) for name, (_, hint) in _FIELDS.items()}
        for field in self.fields.values():
            field.textChanged.connect(self._update_submit_button)
            field.returnPressed.connect(on_preview)
        self.submit_button = make_button("", self._submit, primary=True)
        self.cancel_button = make_button("Cancel", on_cancel)
        self._form = make_form(
            *((title, self.fields[name]) for name, (title, _) in _FIELDS.items())
        )
        self.consent_buttons = {
            answer: QRadioButton(text) for answer, text in _CONSENT_LABELS.items()
        }
        self.consent_buttons[""].setChecked(True)
        consent_column = make_column(
            make_label("Have these participants consented to sharing their data?", "heading"),
            make_row(*self.consent_buttons.values(), STRETCH),
            make_label(
                "Exports exclude participants without a Yes. You can also record consent later."
            ),
        )
        buttons = make_row(STRETCH, self.cancel_button, self.submit_button)
        sidebar = make_panel(
            make_column(make_scroll_area(make_panel(self._form)), consent_column, buttons),
            width_px=380,
        )
        layout = make_row(self.preview_text, sidebar)
        layout.setContentsMargins(8, 8, 8, 8)
        self.setLayout(layout)

    @property
    def settings(self) -> dict[str, str]:
        """The import settings that the user has entered, including the consent answer."""
        answer = next(
            answer for answer, option in self.consent_buttons.items() if option.isChecked()
        )
        return self._read_fields() | ({"consent_to_share": answer} if answer else {})

    def _read_fields(self) -> dict[str, str]:
        """Return the settings that need another preview when they change."""
        return {name: text for name, field in self.fields.items() if (text := field.text().strip())}

    def set_files(self, files: list[str]) -> None:
        """Start a new import of `files`, and reset the participant-specific fields."""
        self.files = files
        # The next files are probably from the same rig, but of another participant and game.
        for name in _GAMEPLAY_FIELDS:
            self.fields[name].clear()
        self.consent_buttons[""].setChecked(True)

    def show_results(self, results: list[dict[str, Any]] | None) -> None:
        """Show the preview `results` and the fields that apply. None means the preview failed."""
        has_changes = any(result["is_new"] for result in results or ())
        self._previewed_settings = self._read_fields() if has_changes else None
        self.preview_text.setPlainText("\n\n".join(result["text"] for result in results or ()))
        # The result for a file that cannot be imported has the key `left_out`.
        importable = [result for result in results or () if "left_out" not in result]
        visible_names = (
            {name for result in importable for name in _get_applicable_fields(result)}
            if importable
            else _FIELDS
        )
        for name, field in self.fields.items():
            self._form.setRowVisible(field, name in visible_names or bool(field.text()))
        self._update_submit_button()

    def _update_submit_button(self) -> None:
        self.submit_button.setText(
            "Import" if self._previewed_settings == self._read_fields() else "Preview again"
        )

    def _submit(self) -> None:
        if self._previewed_settings == self._read_fields():
            self._on_import()
        else:
            self._on_preview()


def _get_applicable_fields(result: dict[str, Any]) -> tuple[str, ...]:
    """Return the fields that apply to `result`. Only a scanpath file's result has `new_trials`."""
    if "new_trials" in result:
        return _IDENTITY_FIELDS
    return _GAMEPLAY_FIELDS if "game" in result else _RECORDING_FIELDS
