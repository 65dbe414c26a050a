"""The registry of eye trackers and EEG amplifiers, with their keys of `[rig]`.

A device is one entry of `DEVICES` and one bridge module, which runs its driver in a child process.
The module is named by a string, so that listing devices loads neither LSL nor a vendor's SDK.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, Literal

from pydantic import Field, create_model

from gazewave.core.settings import Settings

NO_DEVICE = "none"
# Dry electrodes have offsets of 180 mV and more, which saturate the narrowest range.
DEFAULT_NAUTILUS_RANGE_UV: Final = 750_000


@dataclass(frozen=True)
class DeviceSpec:
    """The registration of one device.

    Attributes
    ----------
    name : str
        The value of the `[rig]` key `role` that selects the device.
    role : {"gaze", "eeg"}
        Whether the device is an eye tracker or an EEG amplifier.
    title : str
        The device's name in the GUI and in `doctor`.
    module : str
        The bridge, which a session runs with `python -m`.
    settings_type : type of Settings
        The device's own keys of `[rig]`. Each needs a default and a unique name.
    simulator : str
        The bridge of a simulated session, which `simulation/rig.py` must drive. Without one, a
        simulated session substitutes a built-in device.
    sdk : str
        The name of the vendor's SDK, if one is needed. `module` then defines `check_sdk()`, which
        returns why the SDK is unusable, or "".
    preparation : str
        A sentence in `doctor` on what to do before a session, for a device without an SDK.
    uses_lab_network : bool
        Whether the bridge joins the lab's LSL network instead of a private one.
    """

    name: str
    role: Literal["gaze", "eeg"]
    title: str
    module: str
    settings_type: type[Settings]
    simulator: str = ""
    sdk: str = ""
    preparation: str = ""
    uses_lab_network: bool = False

    @property
    def needs_screen_size(self) -> bool:
        """Whether the bridge must wait for the geometry of the participant's window."""
        return self.role == "gaze"


class Gp3Settings(Settings):
    """The address of Gazepoint Control."""

    gp3_host: str = Field("127.0.0.1", min_length=1, title="Host")
    gp3_port: int = Field(4242, ge=1, le=65535, title="Port")


class EyeLinkSettings(Settings):
    """The address of the EyeLink's Host PC, and the sampling rate."""

    eyelink_host: str = Field("100.1.1.1", min_length=1, title="Host")
    eyelink_rate_hz: Literal[250, 500, 1000, 2000] = Field(1000, title="Rate")


class LslGazeSettings(Settings):
    """Another program's gaze stream, and how to interpret its channels."""

    gaze_stream: str = Field("", title="Stream name")
    gaze_channels: tuple[str, ...] = Field((), title="Channel names")
    gaze_unit: Literal["stated", "fraction", "pixels"] = Field("stated", title="Unit")
    gaze_origin: Literal["top-left", "bottom-left", "centre"] = Field("top-left", title="Origin")


class LslEegSettings(Settings):
    """Another program's EEG stream, and its channel labels."""

    eeg_stream: str = Field("", title="Stream name")
    eeg_channels: tuple[str, ...] = Field((), title="Channel names")


class NautilusSettings(Settings):
    """The g.Nautilus headset, its acquisition parameters and its electrode labels."""

    nautilus_serial: str = Field("", title="Serial number")
    nautilus_rate_hz: Literal[250, 500] = Field(250, title="Rate")
    nautilus_range_uv: Literal[187_500, 375_000, 562_500, 750_000, 1_125_000, 2_250_000] = Field(
        DEFAULT_NAUTILUS_RANGE_UV,
        title="Input range",
        description="A narrower range has less noise, and saturates at a smaller electrode offset.",
    )
    nautilus_montage: Literal["device", "standard-32", "standard-64"] = Field(
        "device",
        title="Montage",
        description="Choose the cap if the headset's own channel names are only numbers.",
    )
    nautilus_channels: tuple[str, ...] = Field(
        (),
        title="Channel names",
        description="A name for every electrode, in channel order. They replace the montage's.",
    )


# The first device of each role is its default.
DEVICES = (
    DeviceSpec(
        "gp3",
        "gaze",
        "Gazepoint GP3",
        "gazewave.devices.gp3",
        Gp3Settings,
        # The simulated rig serves the Open Gaze API, so the real bridge connects to it.
        simulator="gazewave.devices.gp3",
        preparation="Start Gazepoint Control before a session.",
    ),
    DeviceSpec(
        "eyelink",
        "gaze",
        "EyeLink 1000",
        "gazewave.devices.eyelink.device",
        EyeLinkSettings,
        simulator="gazewave.simulation.eyelink",
        sdk="SR Research's pylink",
    ),
    DeviceSpec(
        "lsl",
        "gaze",
        "An LSL stream",
        "gazewave.devices.lsl_relay",
        LslGazeSettings,
        uses_lab_network=True,
    ),
    DeviceSpec(
        "lsl",
        "eeg",
        "An LSL stream",
        "gazewave.devices.lsl_relay",
        LslEegSettings,
        uses_lab_network=True,
    ),
    DeviceSpec(
        "nautilus",
        "eeg",
        "g.Nautilus",
        "gazewave.devices.nautilus",
        NautilusSettings,
        simulator="gazewave.simulation.nautilus",
        sdk="g.tec's pygds",
    ),
)


def list_devices(role: str) -> list[DeviceSpec]:
    """Return the devices of `role`, "gaze" or "eeg", with its default first."""
    return [spec for spec in DEVICES if spec.role == role]


def find_device(role: str, name: str) -> DeviceSpec:
    """Return the device that the validated `[rig]` key `role` selects with the value `name`."""
    return {spec.name: spec for spec in list_devices(role)}[name]


def _create_device_settings() -> type[Settings]:
    """Return a model with the key of each role, followed by the keys of that role's devices."""
    mixins: list[type[Settings]] = []
    for role, title in (("gaze", "Eye tracker"), ("eeg", "EEG")):
        specs = list_devices(role)
        choices = (*(spec.name for spec in specs), NO_DEVICE)
        fields: dict[str, Any] = {role: (Literal[choices], Field(choices[0], title=title))}
        mixins.append(create_model(f"{role.capitalize()}Choice", __base__=Settings, **fields))
        mixins += [spec.settings_type for spec in specs]
    # pydantic lists the fields of the last base first.
    return create_model("DeviceSettings", __base__=tuple(reversed(mixins)))


if TYPE_CHECKING:

    class DeviceSettings(
        Gp3Settings, EyeLinkSettings, LslGazeSettings, LslEegSettings, NautilusSettings
    ):
        """The keys that typed code reads by attribute. A new device need not be listed here."""

        gaze: str = ""
        eeg: str = ""

else:
    DeviceSettings = _create_device_settings()
