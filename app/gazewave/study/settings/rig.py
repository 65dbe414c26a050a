"""The `[screen]` and `[rig]` settings of `study.toml`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from gazewave.core.geometry import Screen
from gazewave.core.settings import Settings
from gazewave.study.settings.devices import NO_DEVICE, DeviceSettings, DeviceSpec, find_device


class ScreenSettings(Settings):
    """The participant's monitor and viewing distance."""

    number: int = Field(1, ge=1, le=16, title="Participant's screen")
    width_cm: float = Field(53.1, ge=10, le=500, title="Screen width")
    height_cm: float = Field(29.9, ge=5, le=500, title="Screen height")
    distance_cm: float = Field(65.0, ge=20, le=500, title="Viewing distance")
    # False while the lengths above are only the defaults.
    measured: bool = Field(False, title="These are measured")

    def to_screen(self, width_px: int, height_px: int) -> Screen:
        """Return the geometry of this monitor at the resolution of the window that was opened."""
        return Screen(width_px, height_px, self.width_cm, self.height_cm, self.distance_cm)


class RigSettings(DeviceSettings):
    """The lab's EEG amplifier, eye tracker, photodiode and backup directory."""

    other_computers: bool = Field(False, title="Look on other computers")
    photodiode_patch: Literal["off", "top-left", "top-right", "bottom-left", "bottom-right"] = "off"
    photodiode_channel: str = "digital"
    # The delay from a marker to the change on the monitor. The timing test measures it.
    light_delay_ms: float = Field(0.0, ge=-100, le=500, title="Display latency")
    backup_folder: str = Field(
        "", title="Backup directory", json_schema_extra={"format": "directory-path"}
    )

    @model_validator(mode="after")
    def _require_device(self) -> Self:
        if self.gaze == self.eeg == NO_DEVICE:
            raise ValueError("gaze and eeg cannot both be none")
        return self

    @property
    def selected_devices(self) -> dict[str, DeviceSpec]:
        """The device of each role that has one."""
        names = {"eeg": self.eeg, "gaze": self.gaze}
        return {role: find_device(role, name) for role, name in names.items() if name != NO_DEVICE}
