"""Edit the study's settings for the rig: the participant's screen and the recording devices."""

from collections.abc import Callable
from typing import Any

from PySide6.QtWidgets import QWidget

from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.page import Workspace
from gazewave.gui.session.monitors import list_screens
from gazewave.gui.settings_form import SettingsForm
from gazewave.gui.widgets import Notice, make_button, make_label
from gazewave.study.settings.devices import DEVICES, NO_DEVICE, list_devices
from gazewave.study.settings.rig import RigSettings, ScreenSettings

_SCREEN_DIMENSIONS = {"width_cm", "height_cm", "distance_cm"}
_DEVICE_ROLES = ("gaze", "eeg")
_MONTAGE_TITLES = {
    "device": "Labels from the device",
    "standard-32": "Standard 32-channel cap",
    "standard-64": "Standard 64-channel cap",
}


class RigPanel(QWidget):
    """The Rig column of the session setup. It shows only the settings of the selected devices."""

    def __init__(self, workspace: Workspace, notice: Notice) -> None:
        super().__init__()
        self._workspace = workspace
        self._notice = notice
        self._displayed_settings: tuple[ScreenSettings, RigSettings] | None = None
        self.screen_form = SettingsForm(ScreenSettings)
        self.device_form = SettingsForm(RigSettings)
        self.screen_form.edited.connect(self._mark_measured)
        self.device_form.edited.connect(self._update_visible_rows)
        self._screens_label = make_label()
        self.save_button = make_button("Save the rig", self._on_save_clicked)
        for form in (self.screen_form, self.device_form):
            form.edited.connect(self._update_save_button)
        for role in _DEVICE_ROLES:
            titles = {NO_DEVICE: "None"} | {spec.name: spec.title for spec in list_devices(role)}
            self._set_choice_titles(role, titles.__getitem__)
        self._set_choice_titles("nautilus_montage", _MONTAGE_TITLES.__getitem__)
        self._set_choice_titles("nautilus_range_uv", lambda range_uv: f"±{range_uv / 1000:g} mV")
        self.device_form.fields["nautilus_channels"].setPlaceholderText("Optional: Cz, Fp1, Fp2, …")
        self.setLayout(
            make_column(
                self.screen_form,
                self._screens_label,
                self.device_form,
                make_row(STRETCH, self.save_button),
            )
        )

    def refresh(self) -> None:
        """Show the saved settings if they have changed, and list the connected screens."""
        # Unsaved edits must survive when a different settings section is saved.
        settings = self._workspace.study.settings
        if (settings.screen, settings.rig) != self._displayed_settings:
            self.screen_form.show_values(settings.screen)
            self.device_form.show_values(settings.rig)
            self._displayed_settings = settings.screen, settings.rig
        self._update_visible_rows()
        self._update_save_button()
        sizes = (screen.size() * screen.devicePixelRatio() for screen in list_screens())
        self._screens_label.setText(
            "Screens from the left: "
            + "; ".join(
                f"{number} is {size.width()} × {size.height()}"
                for number, size in enumerate(sizes, 1)
            )
        )

    @property
    def has_changes(self) -> bool:
        """Whether either form has unsaved edits."""
        return bool(self.screen_form.get_changes() or self.device_form.get_changes())

    def save_settings(self) -> None:
        """Write the edited screen and device settings to the study."""
        for section, form in (("screen", self.screen_form), ("rig", self.device_form)):
            if changes := form.get_changes():
                self._workspace.save_settings(section, changes)
        self.refresh()

    def _set_choice_titles(self, name: str, format_title: Callable[[Any], str]) -> None:
        combo_box = self.device_form.fields[name]
        for index in range(combo_box.count()):
            combo_box.setItemText(index, format_title(combo_box.itemData(index)))

    def _on_save_clicked(self) -> None:
        with self._notice.show_errors():
            self.save_settings()
            self._notice.show_message("")

    def _update_save_button(self) -> None:
        self.save_button.setVisible(self.has_changes)

    def _mark_measured(self) -> None:
        """Check `measured` when the edited settings are exactly the three screen dimensions."""
        if self.screen_form.get_changes().keys() == _SCREEN_DIMENSIONS:
            self.screen_form.fields["measured"].set_value(True)

    def _update_visible_rows(self) -> None:
        fields = self.device_form.fields
        visible_names = set(fields) - {"other_computers"}
        visible_names -= {name for spec in DEVICES for name in spec.settings_type.model_fields}
        for spec in DEVICES:
            if fields[spec.role].get_value() == spec.name:
                visible_names.update(spec.settings_type.model_fields)
                if spec.uses_lab_network:
                    visible_names.add("other_computers")
        if fields["photodiode_patch"].get_value() == "off":
            visible_names.remove("photodiode_channel")
        self.device_form.set_visible_rows(visible_names)
