"""A planned trial, its presentation and its response."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import Field

from gazewave.core.geometry import Box
from gazewave.core.scanpath import Region
from gazewave.core.settings import Settings


class Trial(Settings):
    """A planned trial.

    Attributes
    ----------
    number : int
        One-based, counted separately for practice trials and task trials.
    practice : bool
        Whether it is a practice trial.
    condition : str
        The experimental condition.
    facts : dict
        Other variables of the trial, such as its word and ink. They are added to its markers.
    slide : str
        The name of its stimulus, and the stem of the saved image file.
    regions : tuple of Region
        Regions of interest, in slide pixels.
    target : Box or None
        The search target, in slide pixels.
    keys : tuple of str
        The response keys. Pressing one ends the stimulus.
    right_answer : str or None
        The expected response.
    gap_s : float
        The inter-trial interval that follows it.
    """

    number: int
    practice: bool
    condition: str
    facts: dict[str, bool | str]
    slide: str = Field(pattern=r"^[^/\\:]+$")
    regions: tuple[Region, ...] = ()
    target: Box | None = None
    keys: tuple[str, ...] = ()
    right_answer: str | None = None
    gap_s: float = 0.0

    @property
    def file_name(self) -> str:
        """The name of the saved stimulus image."""
        return f"{self.slide}.png"

    @property
    def title(self) -> str:
        """The name in messages, such as `trial 3` or `practice 1`."""
        return f"{'practice' if self.practice else 'trial'} {self.number}"

    @property
    def marker_details(self) -> dict[str, Any]:
        """The values that each of this trial's markers carries."""
        identity = {"trial": self.number, "practice": self.practice, "condition": self.condition}
        return identity | self.facts


class KeyPress(NamedTuple):
    """A key's name and the time at which it was pressed."""

    name: str
    time_s: float


class Shown(NamedTuple):
    """One complete presentation of a trial's stimulus.

    Attributes
    ----------
    trial : Trial
        The planned trial.
    onset_s, offset_s : float
        The timestamps of the flips that showed and removed the stimulus.
    key : KeyPress or None
        The response key, with its `name` and `time_s`.
    cross_confirmed : bool or None
        Whether the gaze dwelt on the fixation cross. None if that was not checked.
    frame_count, dropped_frame_count : int
        The number of screen refreshes, and how many of them were missed.
    is_counted : bool
        False if the trial was presented again later, or the researcher requested that.
    has_typing : bool
        Whether unrelated keys were pressed, so that the response may not be the participant's.
    pauses_s : tuple of (float, float)
        The intervals in which a game was off the screen. An interrupted slide is repeated instead.
    """

    trial: Trial
    onset_s: float
    offset_s: float
    key: KeyPress | None = None
    cross_confirmed: bool | None = None
    frame_count: int = 0
    dropped_frame_count: int = 0
    is_counted: bool = True
    has_typing: bool = False
    pauses_s: tuple[tuple[float, float], ...] = ()

    @property
    def spans_s(self) -> list[tuple[float, float]]:
        """The start and end of each interval in which the stimulus was on the screen."""
        edges_s = [self.onset_s, *(s for pause_s in self.pauses_s for s in pause_s), self.offset_s]
        return list(zip(edges_s[::2], edges_s[1::2], strict=True))

    @property
    def duration_s(self) -> float:
        """The time on the screen, without pauses."""
        return sum(end_s - start_s for start_s, end_s in self.spans_s)

    def compute_time_average(self, measure: Callable[[float, float], float]) -> float:
        """Return the mean of `measure(start_s, end_s)` over `spans_s`, weighted by duration."""
        if not self.pauses_s:
            return measure(self.onset_s, self.offset_s)
        return sum(measure(*span) * (span[1] - span[0]) for span in self.spans_s) / self.duration_s


class Outcome(StrEnum):
    """The result of a trial. `VIEWED` has no response to score, and `LOST` has too little gaze."""

    CORRECT = "correct"
    ERROR = "error"
    UNANSWERED = "unanswered"
    VIEWED = "viewed"
    LOST = "lost"


class Answer(NamedTuple):
    """A scored response.

    Attributes
    ----------
    outcome : Outcome
        The result of the trial.
    answer : str or None
        The response, if there was one.
    latency_s : float or None
        The response time from stimulus onset.
    """

    outcome: Outcome
    answer: str | None = None
    latency_s: float | None = None

    @classmethod
    def given(cls, shown: Shown, answer: str, time_s: float) -> Answer:
        """Score a response against the trial's `right_answer`.

        Parameters
        ----------
        shown : Shown
            The presentation that was responded to.
        answer : str
            The response.
        time_s : float
            The timestamp of the response, on the clock of `shown.onset_s`.

        Returns
        -------
        Answer
            A correct or erroneous response, with its latency in seconds.
        """
        outcome = Outcome.CORRECT if answer == shown.trial.right_answer else Outcome.ERROR
        return cls(outcome, answer, time_s - shown.onset_s)
