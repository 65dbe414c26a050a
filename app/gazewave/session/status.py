"""The messages between a session and its clients: request, commands and status."""

import math
import time
from enum import StrEnum
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from gazewave.core.geometry import Screen
from gazewave.core.health import StreamHealth
from gazewave.study.sourcedata.session_record import SessionCheck, Verdict

# A simulated participant needs no full screen, and a small window leaves the GUI visible.
SIMULATED_WINDOW_PX = (576, 324)
STREAM_NAMES = {"eeg": "EEG", "gaze": "gaze"}
MAX_TEXT_LENGTH = 2000


class SessionState(StrEnum):
    """The states of a session."""

    CONNECTING = "connecting"
    CHECKING = "checking"
    # Any procedure, such as validation, before the recording or during a pause.
    CALIBRATING = "calibrating"
    RUNNING = "running"
    PAUSED = "paused"
    SAVING = "saving"
    DONE = "done"
    ABORTED = "aborted"
    FAILED = "failed"

    @property
    def is_final(self) -> bool:
        """Whether the session has ended."""
        return self in (SessionState.DONE, SessionState.ABORTED, SessionState.FAILED)


class SessionEnded(Exception):
    """Raised anywhere in the supervisor to shut the session down cleanly, ending in `state`."""

    def __init__(self, state: SessionState, message: str) -> None:
        self.state = state
        self.message = message


class SessionRequest(BaseModel):
    """The parameters with which a supervisor is started."""

    study: Path
    participant: str
    simulated: bool
    protocol: str
    settings: dict[str, Any] = {}
    # For a rerun: the recording directory and the numbers of the trials to repeat.
    rerun: tuple[Path, list[int]] | None = None


class SessionCommand(BaseModel):
    """A client's command. Its `id` is the key of the reply in `SessionStatus.replies`."""

    id: str
    kind: str
    text: str = ""


class Countdown(BaseModel):
    """A labelled timer that clients display without further status updates."""

    text: str
    # Unix time, which every client shares.
    end_s: float

    @classmethod
    def from_remaining(cls, text: str, remaining_s: float) -> Countdown:
        """Create a countdown labelled `text` that ends in `remaining_s`."""
        return cls(text=text, end_s=time.time() + remaining_s)

    def __str__(self) -> str:
        minutes, seconds = divmod(max(0, math.ceil(self.end_s - time.time())), 60)
        return f"{self.text}, {minutes}:{seconds:02d} left"


class SessionStatus(BaseModel):
    """A snapshot of everything that a client displays about a session."""

    participant: str
    simulated: bool
    protocol: str
    version: str = ""
    # The number of trials, without practice.
    trials: int = 0
    state: SessionState = SessionState.CONNECTING
    # For "eeg" and "gaze": the device's description once it is connected, and its health.
    devices: dict[str, str | None] = {}
    health: dict[str, StreamHealth] = {}
    restarts: dict[str, int] = {}
    electrodes: list[str] = []
    # For "eeg", "gaze" and "markers": the stream's LSL address and its recorded sample count.
    addresses: dict[str, str] = {}
    samples: dict[str, int] = {}
    screen: Screen | None = None

    checks: list[SessionCheck] = []
    # The procedures that this rig supports, and the running one.
    procedures: list[str] = []
    procedure: str = ""
    validation_picture: Path | None = None
    impedances_kohm: dict[str, float | None] = {}

    recording: Path | None = None
    # The image on the participant's screen.
    picture: Path | None = None
    # The byte range of the current Atari frame in that file.
    picture_bytes: tuple[int, int] | None = None
    # Whether the instructions wait for the space bar.
    waits_for_space: bool = False
    countdown: Countdown | None = None
    # Such as "practice 2" or "trial 7": the trials to which `skip` and `repeat` apply.
    trial: str = ""
    last_shown: str = ""
    trials_done: int = 0
    # Whether the researcher has requested a pause, which begins when the stimulus ends.
    held: bool = False
    # The faulty components, of "eeg", "gaze", "stimulus" and "recorder".
    at_fault: list[str] = []
    # The streams without which the protocol can continue.
    optional_streams: list[str] = []
    alarm: str = ""
    notes: list[str] = []

    # The result of the latest procedure or, in a final state, how the session ended.
    message: str = ""
    # The quality report, once the recording has been saved.
    verdict: Verdict | None = None
    # For the latest commands by ID: "" on success, otherwise the error message.
    replies: dict[str, str] = {}

    @property
    def activity_text(self) -> str:
        """The current activity, in a few words."""
        if self.state is SessionState.CALIBRATING:
            return _PROCEDURE_LABELS[self.procedure]
        if self.state is not SessionState.RUNNING:
            return _STATE_LABELS[self.state]
        if self.waits_for_space:
            return "Waiting for Space"
        return str(self.countdown or "") or self.trial.capitalize() or "Recording"

    @property
    def blocking_faults(self) -> list[str]:
        """The entries of `at_fault` that the session cannot continue without."""
        return [name for name in self.at_fault if name not in self.optional_streams]

    @property
    def failed_checks(self) -> list[SessionCheck]:
        """The checks that failed or have no result yet."""
        return [check for check in self.checks if not check.passed]

    @property
    def count_texts(self) -> list[str]:
        """The trial, sample and marker counts, formatted for display."""
        names = {"eeg": "EEG samples", "gaze": "gaze samples", "markers": "markers"}
        sample_texts = [
            f"{self.samples[role]:,} {names[role]}" for role in names if role in self.samples
        ]
        kind = "simulated trials" if self.simulated else "trials"
        trial_text = f"{self.trials_done} of {self.trials} {kind}"
        return [trial_text, *sample_texts]


_STATE_LABELS = {
    SessionState.CONNECTING: "Connecting the devices",
    SessionState.CHECKING: "Checks",
    SessionState.PAUSED: "Paused",
    SessionState.SAVING: "Saving",
    SessionState.DONE: "Complete",
    SessionState.ABORTED: "Stopped",
    SessionState.FAILED: "Failed",
}
_PROCEDURE_LABELS = {
    "calibrate": "Calibrating",
    "validate": "Validating",
    "drift": "Checking drift",
    "impedances": "Measuring impedances",
    "timing": "Measuring display latency",
}
