"""Format-independent containers for EEG, gaze and events.

Times are in seconds on the clock of the source file, until a `Correction` is applied.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array, Gaze, Screen
from gazewave.core.settings import Settings

EyeEventKind = Literal["fixation", "saccade", "pso", "pursuit", "blink"]
# For each position of the origin: its distance from the left or top edge as a fraction of the
# screen, and the axis direction. With a centred origin, y increases upwards, as in PsychoPy.
X_AXES = {"left": (0.0, 1), "center": (0.5, 1), "right": (1.0, -1)}
Y_AXES = {"top": (0.0, 1), "center": (0.5, -1), "bottom": (1.0, -1)}
TOP_LEFT = ("top", "left")


class Event(NamedTuple):
    """A marker, trigger, annotation or message."""

    onset_s: float
    label: str
    duration_s: float = 0.0


class EyeEvent(NamedTuple):
    """An eye movement event, which lasts from its first sample to the sample after its last."""

    kind: EyeEventKind
    onset_s: float
    duration_s: float
    # In the gaze's unit: the mean position or, for a saccade, the landing position.
    x: float = np.nan
    y: float = np.nan
    amplitude_deg: float = np.nan


class Correction(Settings):
    """A linear timestamp correction: `offset_s` at the time `at_s`, plus `drift_ppm` from there."""

    method: str
    # The method and its goodness of fit, as a sentence.
    text: str
    offset_s: float = 0.0
    drift_ppm: float = 0.0
    at_s: float = 0.0

    def apply(self, time_s: Array) -> Array:
        """Return the corrected timestamps for `time_s`."""
        return time_s + self.offset_s + 1e-6 * self.drift_ppm * (time_s - self.at_s)


@dataclass(frozen=True, eq=False)
class Eeg:
    """A continuous EEG signal. Counters, battery levels and triggers are not among its channels."""

    name: str
    labels: tuple[str, ...]
    kinds: tuple[Literal["eeg", "eog", "ecg", "misc"], ...]
    # The nominal sampling rate. The timestamps give the actual rate.
    rate_hz: float
    # Evenly spaced between gaps. Lost samples are absent.
    time_s: Array
    # (channels, samples)
    values_uv: Array
    # The index of the first sample after each gap.
    gaps: Array = field(default_factory=lambda: np.empty(0, int))
    # The corrections that have been applied to `time_s`.
    corrections: tuple[Correction, ...] = ()
    # The rows of `values_uv`, and the time segments, that the file marks as bad.
    bad_channel_indices: tuple[int, ...] = ()
    bad_segments: tuple[Event, ...] = ()
    # For an epoched file, the first and last sample's time relative to each epoch's time zero.
    epoch_window_s: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class GazeSignal:
    """One position from the screen's top left, for both eyes together where there are two.

    Lost gaze is NaN, and gaze off the screen keeps its true position. A file that lists only
    fixations has `events` and no samples.
    """

    name: str
    rate_hz: float
    # Strictly increasing. Pauses between recording blocks have no samples.
    time_s: Array
    x: Array
    y: Array
    unit: Literal["px", "fraction"]
    pupil: Array | None = None
    # `mm`, `px`, or an EyeLink's arbitrary `area` or `diameter`.
    pupil_unit: str = ""
    eye: Literal["left", "right", "both", ""] = ""
    # `screen_px` and `px_per_deg` are None unless the file specifies them.
    screen_px: tuple[int, int] | None = None
    # In screen pixels.
    px_per_deg: float | None = None
    # The tracker's events for one eye, in chronological order.
    events: tuple[EyeEvent, ...] = ()
    corrections: tuple[Correction, ...] = ()
    # The number of fixations in the file, for all eyes. None if it has no event list.
    source_fixation_count: int | None = None
    # The complete geometry, where the file states it.
    screen: Screen | None = None
    # Differs from the top left only until `to_screen` gets a resolution that the file omits.
    origin: tuple[str, str] = TOP_LEFT

    @property
    def samples(self) -> Gaze:
        """The timestamps and positions, in `unit`."""
        return Gaze(self.time_s, self.x, self.y)

    def apply_correction(self, correction: Correction) -> Self:
        """Return a copy with `correction` applied to the timestamps and the event onsets."""
        onsets_s = correction.apply(np.array([event.onset_s for event in self.events])).tolist()
        return replace(
            self,
            time_s=correction.apply(self.time_s),
            events=tuple(e._replace(onset_s=s) for e, s in zip(self.events, onsets_s, strict=True)),
            corrections=(*self.corrections, correction),
        )

    def to_pixels(self, screen_px: tuple[int, int]) -> Self:
        """Return a copy in pixels of a screen with the resolution `screen_px`."""
        width, height = screen_px if self.unit == "fraction" else (1, 1)
        events = tuple(e._replace(x=e.x * width, y=e.y * height) for e in self.events)
        x_px, y_px = self.x * width, self.y * height
        return replace(self, x=x_px, y=y_px, unit="px", screen_px=screen_px, events=events)

    def to_screen(self, screen_px: tuple[int, int] | None) -> Self:
        """Return the gaze relative to the top left, and in pixels if `screen_px` is given.

        Raises `GazewaveError` if moving the origin requires the unknown `screen_px`.
        """
        gaze = self.to_pixels(screen_px) if screen_px else self
        if self.origin == TOP_LEFT:
            return gaze
        if not screen_px and self.unit == "px":
            raise GazewaveError(
                f"ScreenOrigin is {' '.join(self.origin)}, and the file has no ScreenResolution. "
                "Set screen_px."
            )
        width, height = screen_px or (1, 1)
        y_fraction, y_sign = Y_AXES[self.origin[0]]
        x_fraction, x_sign = X_AXES[self.origin[1]]
        x = x_fraction * width + x_sign * gaze.x
        y = y_fraction * height + y_sign * gaze.y
        return replace(gaze, x=x, y=y, origin=TOP_LEFT)


class TrialAttributes(NamedTuple):
    """What gazewave's BIDS export states about a trial, besides its time and condition."""

    number: int
    is_practice: bool
    # Whether a later presentation of the same trial replaces this one.
    is_superseded: bool
    exclusion_reason: str
    # Start and end of each pause, relative to the trial's onset.
    pauses_s: tuple[tuple[float, float], ...] = ()


class BidsClock(NamedTuple):
    """The time base of a BIDS run, on which the onsets in its events.tsv are measured."""

    # Equal for the files that share this time base.
    run_key: str
    # To add to the file's timestamps to reach it.
    offset_s: float


class ClockDomain(NamedTuple):
    """The streams of a file that use one clock, for a file with several clocks."""

    # Such as "Unix time".
    name: str
    stream_names: tuple[str, ...]
    signals: Signals
    # To add to reach the recorder's clock, within a few seconds. None if the file has no estimate.
    approximate_offset_s: float | None


@dataclass(frozen=True, eq=False)
class Signals:
    """The EEG, gaze and events of one file."""

    format: str
    eeg: tuple[Eeg, ...] = ()
    gaze: tuple[GazeSignal, ...] = ()
    events: tuple[Event, ...] = ()
    # The trials that the file marks. The label is the name of the trial or of its image.
    trials: tuple[Event, ...] = ()
    # The wall-clock time at 0 s, if the file has it. Without a time zone, it is local time.
    zero_at: datetime | None = None
    simulated: bool = False
    # Complete sentences.
    warnings: tuple[str, ...] = ()
    # The other files that were read, such as the data and marker files of a BrainVision header.
    companions: tuple[Path, ...] = ()
    # The corrections applied to events that came in separate streams.
    event_corrections: tuple[Correction, ...] = ()
    # Empty unless the streams are on different clocks, which `unify_clocks` must then align.
    clocks: tuple[ClockDomain, ...] = ()
    # Empty, or one for each of `trials`.
    trial_attributes: tuple[TrialAttributes, ...] = ()
    bids_clock: BidsClock | None = None
    # The BIDS metadata files that it was read from, which other recordings may share.
    sidecars: tuple[Path, ...] = ()
    # Labels of events from status streams, which begin trials only if `trial_markers` names them.
    status_labels: frozenset[str] = frozenset()

    def move_markers(self, correction: Correction) -> Self:
        """Return a copy with `correction` applied to the onsets of `events` and `trials`."""
        if not (self.events or self.trials):
            return self

        def correct_onsets(events: tuple[Event, ...]) -> tuple[Event, ...]:
            onsets_s = correction.apply(np.array([event.onset_s for event in events])).tolist()
            return tuple(e._replace(onset_s=s) for e, s in zip(events, onsets_s, strict=True))

        return replace(
            self,
            events=correct_onsets(self.events),
            trials=correct_onsets(self.trials),
            event_corrections=(*self.event_corrections, correction),
        )

    @property
    def trial_count(self) -> int:
        """The number of distinct `trials`, without practice and superseded presentations."""
        uncounted = sum(trial.is_practice or trial.is_superseded for trial in self.trial_attributes)
        return len(set(self.trials)) - uncounted
