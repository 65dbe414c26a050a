"""The stored records of a session: its design, its preflight checks and its quality report."""

from datetime import UTC, datetime
from importlib import metadata
from typing import Any, Literal

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from gazewave.core.geometry import Screen
from gazewave.core.health import Limits, SignalQuality
from gazewave.core.lag import Lag
from gazewave.core.settings import Settings
from gazewave.protocols.protocol import DEMONSTRATIONS_VERSION, Protocol
from gazewave.protocols.registry import PROTOCOLS
from gazewave.protocols.validation import Validation

# The name of the check that lists the images that no trial shows.
IMAGES_CHECK = "Images"


def to_task_label(protocol: str) -> str:
    """Return the BIDS task label of `protocol`, which may not contain a hyphen."""
    return protocol.replace("-", "")


class SessionCheck(Settings):
    """The result of one preflight or quality check."""

    name: str
    # None while it is being measured, or if it cannot be measured.
    passed: bool | None
    text: str


class SessionDesign(Settings):
    """The participant, protocol and stimuli of one run."""

    participant: str
    simulated: bool
    group: Literal["A", "B"]
    protocol: str
    version: str
    settings: SerializeAsAny[Protocol]
    materials: dict[str, str] = Field(default_factory=dict)
    run: int
    # The run whose bad trials this one repeats, and the total number of trials in that run.
    rerun_of: int | None = None
    of_trials: int = Field(ge=1)

    @property
    def task(self) -> str:
        """The BIDS task label."""
        return to_task_label(self.protocol)

    @property
    def is_demonstration(self) -> bool:
        """Whether a script generated the run faster than real time, without a session."""
        return self.version == DEMONSTRATIONS_VERSION

    @field_validator("settings", mode="before")
    @classmethod
    def _parse_protocol_settings(cls, values: Any, info: ValidationInfo) -> Protocol:
        if info.data.get("protocol") not in PROTOCOLS:
            raise ValueError("they are those of a protocol that this gazewave does not know")
        return PROTOCOLS[info.data["protocol"]].model_validate(values)


class SessionRecord(SessionDesign):
    """The content of `session.json`: the design, and the measured state of the rig."""

    screen: Screen
    refresh_hz: float | None = None
    # The display latency. Markers are stored uncorrected, and analysis adds this to visual ones
    # once.
    light_delay_ms: float = 0.0
    devices: dict[str, str] = Field(default_factory=dict)
    limits: Limits = Limits()
    checks: tuple[SessionCheck, ...] = ()
    # The operator's reason for starting although a check had failed.
    reason: str = ""
    validation: Validation | None = None
    impedances_kohm: dict[str, float | None] = Field(default_factory=dict)
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    gazewave: str = Field(default_factory=lambda: metadata.version("gazewave"))


class Verdict(Settings):
    """The quality report in `verdict.json`. Trial counts exclude practice."""

    usable: bool
    simulated: bool
    trials: int
    # The faults of each trial that should be repeated.
    bad_trials: dict[int, tuple[str, ...]]
    bad_channels: dict[str, SignalQuality]
    lost_samples: dict[str, int]
    gaze_lost_share: float | None
    dropped_frames: int
    # None unless both EEG and gaze were recorded.
    lag: Lag | None = None
    # One sentence per measure. The first explains the value of `usable`.
    findings: tuple[SessionCheck, ...]

    @property
    def reasons(self) -> list[str]:
        """The text of each finding."""
        return [finding.text for finding in self.findings]

    @property
    def label(self) -> str:
        """`Usable` or `Repeat`."""
        return "Usable" if self.usable else "Repeat"
