"""A simulated participant's saccades, blinks and key presses.

It is driven by markers and reads no clock, so it can run in real time or faster.
Positions are in pixels of the slide, the fixed-size canvas on which stimuli are drawn.
"""

import bisect
import itertools
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gazewave.core.geometry import Array, Box, Screen
from gazewave.core.marker import Marker
from gazewave.protocols.scene import CENTRE_PX
from gazewave.protocols.trial import KeyPress, Trial
from gazewave.simulation.feed import DISPLAY_LATENCY_S

# A change of the display cannot affect a saccade sooner than this.
_MIN_SACCADE_LATENCY_S = 0.12
_READING_DURATION_S = 1.5
# Like humans, it suppresses blinks while deciding.
_BLINK_SUPPRESSION_S = 2.0
_MIN_BLINK_INTERVAL_S = 0.5
_WORD_FIXATION_S = 0.3
_UNDERSHOOT_PROBABILITY = 0.35
# After answering, the probability that a saccade returns to the word.
_WORD_REFIXATION_PROBABILITY = 0.25


@dataclass(frozen=True)
class ParticipantTraits:
    """The behavioural parameters of a simulated participant."""

    decision_s: float = 0.62
    stroop_cost_s: float = 0.16
    error_probability: float = 0.03
    incongruent_error_probability: float = 0.10
    blinks_per_s: float = 0.25


class SimulatedSaccade(NamedTuple):
    """A saccade to (`x_px`, `y_px`) on the slide. Its fields are keys of `truth.json`."""

    start_s: float
    end_s: float
    x_px: float
    y_px: float


class SimulatedBlink(NamedTuple):
    """A blink. Its fields are keys of `truth.json`."""

    start_s: float
    end_s: float


class DisplayChange(NamedTuple):
    """A change of the display, which evokes an ERP."""

    time_s: float
    # "incongruent" for an incongruent stimulus, "slide" for any other stimulus, otherwise "".
    kind: str


class _PlannedSaccade(NamedTuple):
    """A saccade to (`x_px`, `y_px`) that starts `delay_s` after the previous one ends."""

    delay_s: float
    x_px: float
    y_px: float
    # Called with the time at which the saccade ends.
    on_landing: Callable[[float], None] | None = None


def compute_seed(name: str) -> int:
    """Return a seed that depends only on `name`."""
    return zlib.crc32(name.encode())


class SimulatedParticipant:
    """Generates eye movements and responses to the events of a protocol."""

    def __init__(
        self, seed: int, screen: Screen, start_s: float, traits: ParticipantTraits
    ) -> None:
        self.screen = screen
        self.traits = traits
        self._rng, self._blink_rng = np.random.default_rng(seed).spawn(2)
        self._slowness_factor = self._rng.lognormal(0, 0.1)
        # This first entry only sets the initial gaze position, and is not in the ground truth.
        self.saccades = [SimulatedSaccade(start_s - 1, start_s - 0.9, *CENTRE_PX)]
        self.blinks: list[SimulatedBlink] = []
        self.display_changes: list[DisplayChange] = []
        self.trials: list[dict[str, Any]] = []
        self._keys: list[KeyPress] = []
        self._tracked_target_px: tuple[float, float] | None = None
        self._now_s = self._no_blinks_before_s = start_s
        self._next_blink_s = start_s + self._blink_rng.exponential(1 / traits.blinks_per_s)
        self._schedule_next_saccade(self._plan_idle_gaze(), start_s)

    def handle_marker(self, marker: Marker, trial: Trial | None) -> None:
        """React to the display change of `marker`. `trial` is the current trial."""
        onset_s = marker.time_s + DISPLAY_LATENCY_S
        event = marker.event
        slide = trial if event == "slide_on" else None
        kind = ""
        if slide:
            kind = "incongruent" if slide.condition == "incongruent" else "slide"
        self.display_changes.append(DisplayChange(onset_s, kind))
        self._keys = (
            [KeyPress("space", onset_s + _READING_DURATION_S)] if event == "instructions" else []
        )
        if slide or event == "target":
            self._no_blinks_before_s = onset_s + _BLINK_SUPPRESSION_S
        self.advance_to(onset_s + _MIN_SACCADE_LATENCY_S)
        self._tracked_target_px = None
        if slide:
            plan = self._respond(slide, onset_s)
        elif event == "target":
            position = np.array([marker.details["x"], marker.details["y"]])
            plan = self._plan_fixation(self.screen.to_slide_px(*position))
        elif event == "cross_on":
            plan = self._plan_fixation(CENTRE_PX)
        elif event in ("instructions", "cue_on", "feedback", "end"):
            plan = self._plan_reading()
        else:
            plan = self._plan_idle_gaze()
        self._schedule_next_saccade(plan, self._now_s)

    def track_target(self, time_s: float, x_px: float, y_px: float) -> None:
        """Follow a game object at (`x_px`, `y_px`) at `time_s`, with catch-up saccades."""
        self.advance_to(time_s + DISPLAY_LATENCY_S)
        is_new = self._tracked_target_px is None
        self._tracked_target_px = (x_px, y_px)
        if is_new:
            self._schedule_next_saccade(self._plan_tracking(), self._now_s)

    def read_keys_until(self, time_s: float) -> list[KeyPress]:
        """Return the key presses up to `time_s` that have not been read yet."""
        self.advance_to(time_s)
        pressed_keys = [key for key in self._keys if key.time_s <= time_s]
        self._keys = self._keys[len(pressed_keys) :]
        return pressed_keys

    def advance_to(self, time_s: float) -> None:
        """Generate the saccades and blinks that start up to `time_s`."""
        self._now_s = max(self._now_s, time_s)
        while self._next_saccade_s <= time_s:
            self._make_saccade()
        while self._next_blink_s <= time_s:
            start_s = self._next_blink_s
            if start_s >= self._no_blinks_before_s:
                self.blinks.append(
                    SimulatedBlink(start_s, start_s + self._blink_rng.uniform(0.12, 0.25))
                )
            self._next_blink_s += _MIN_BLINK_INTERVAL_S + self._blink_rng.exponential(
                1 / self.traits.blinks_per_s
            )

    def compute_gaze_px(self, time_s: Array) -> tuple[Array, Array]:
        """Return the true gaze x and y at the increasing times `time_s`."""
        self.advance_to(time_s[-1])
        # Start one saccade before the current one, whose end position is its origin.
        first_index = max(
            0, bisect.bisect(self.saccades, time_s[0], key=lambda saccade: saccade.start_s) - 2
        )
        start_s, end_s, x_px, y_px = np.array(self.saccades[first_index:]).T
        indices = (np.searchsorted(start_s, time_s, "right") - 1).clip(0)
        previous_indices = (indices - 1).clip(0)
        elapsed = ((time_s - start_s[indices]) / (end_s - start_s)[indices]).clip(0, 1)
        amplitude_fraction = (1 - np.cos(np.pi * elapsed)) / 2
        return (
            x_px[previous_indices] + amplitude_fraction * (x_px[indices] - x_px[previous_indices]),
            y_px[previous_indices] + amplitude_fraction * (y_px[indices] - y_px[previous_indices]),
        )

    def compute_lid_closure(self, time_s: Array) -> Array:
        """Return the eyelid closure, from 0 (open) to 1 (closed), at the increasing `time_s`."""
        self.advance_to(time_s[-1])
        closure = np.zeros(len(time_s))
        first_index = bisect.bisect(self.blinks, time_s[0], key=lambda blink: blink.end_s)
        for start_s, end_s in self.blinks[first_index:]:
            closure += np.sin(np.pi * ((time_s - start_s) / (end_s - start_s)).clip(0, 1)) ** 2
        return closure

    def get_ground_truth(self) -> dict[str, Any]:
        """Return the true responses, saccades and blinks, for `truth.json`."""
        return {
            "simulated": True,
            "stroop_cost_s": self.traits.stroop_cost_s,
            "trials": self.trials,
            "saccades": [saccade._asdict() for saccade in self.saccades[1:]],
            "blinks": [blink._asdict() for blink in self.blinks],
        }

    def _schedule_next_saccade(self, plan: Iterator[_PlannedSaccade], from_s: float) -> None:
        self._saccade_plan = plan
        self._next_saccade = next(plan)
        self._next_saccade_s = max(from_s, self.saccades[-1].end_s) + self._next_saccade.delay_s

    def _make_saccade(self) -> None:
        planned = self._next_saccade
        previous = self.saccades[-1]
        amplitude_deg = (
            math.hypot(planned.x_px - previous.x_px, planned.y_px - previous.y_px)
            / self.screen.slide_px_per_deg
        )
        # The main sequence: 21 ms, and 2.2 ms more for each degree.
        end_s = self._next_saccade_s + 0.021 + 0.0022 * amplitude_deg
        self.saccades.append(
            SimulatedSaccade(self._next_saccade_s, end_s, planned.x_px, planned.y_px)
        )
        if planned.on_landing:
            planned.on_landing(end_s)
        self._schedule_next_saccade(self._saccade_plan, end_s)

    def _respond(self, trial: Trial, onset_s: float) -> Iterator[_PlannedSaccade]:
        rng = self._rng
        traits = self.traits
        is_incongruent = trial.condition == "incongruent"
        truth = {**trial.marker_details, "onset_s": onset_s, "answer": None, "latency_s": None}
        self.trials.append(truth)
        if "ink" not in trial.facts:  # Not a Stroop trial.
            return self._plan_visual_search(trial, truth)
        is_error = rng.random() < (
            traits.incongruent_error_probability if is_incongruent else traits.error_probability
        )
        decision_s = self._slowness_factor * traits.decision_s * rng.lognormal(0, 0.12)
        if is_incongruent:
            decision_s += traits.stroop_cost_s
        if not trial.keys:
            return self._plan_button_response(
                trial, truth, is_error, decision_s - _MIN_SACCADE_LATENCY_S
            )
        keys = [key for key in trial.keys if (key != trial.facts["right_key"]) == is_error]
        self._press_key(str(rng.choice(keys)), onset_s + decision_s, truth)
        return self._plan_fixation(CENTRE_PX)

    def _press_key(self, name: str, time_s: float, truth: dict[str, Any]) -> None:
        self._keys.append(KeyPress(name, time_s))
        truth.update(answer=name, latency_s=time_s - truth["onset_s"])

    def _plan_visual_search(self, trial: Trial, truth: dict[str, Any]) -> Iterator[_PlannedSaccade]:
        """Fixate random regions. Any target is found after at most three other fixations."""
        rng = self._rng
        target = trial.target
        boxes = [region.box for region in trial.regions if region.box != target]
        boxes.append(Box(*CENTRE_PX, 0, 0).expand(130))
        # Without a target, the search continues until the display changes.
        distractor_fixations = range(rng.integers(0, 4)) if target else itertools.count()
        for _ in distractor_fixations:
            yield _PlannedSaccade(
                rng.uniform(0.18, 0.35), *self._sample_point(boxes[rng.integers(len(boxes))])
            )
        assert target is not None
        yield _PlannedSaccade(
            rng.uniform(0.18, 0.3),
            *self._sample_point(target),
            lambda landed_s: self._press_key("space", landed_s + rng.uniform(0.3, 0.45), truth),
        )
        yield from self._plan_fixation(target.centre_px)

    def _plan_button_response(
        self, trial: Trial, truth: dict[str, Any], is_error: bool, decision_s: float
    ) -> Iterator[_PlannedSaccade]:
        rng = self._rng
        *buttons, (_, word) = trial.regions
        boxes = {label.removeprefix("button-"): box for label, box in buttons}
        truth["answer"] = answer = next(
            label for label in boxes if (label != trial.right_answer) == is_error
        )
        word_fixation_count = max(1, round(decision_s / _WORD_FIXATION_S))
        pause_s = decision_s / (word_fixation_count + 1)
        for index in range(word_fixation_count):
            fraction = 0.25 + 0.55 * (index % 2) + rng.normal(0, 0.05)
            yield _PlannedSaccade(
                pause_s, word.x_px + fraction * word.width_px, CENTRE_PX[1] + rng.normal(0, 3)
            )
        x_px, y_px = self._sample_point(boxes[answer])
        if rng.random() < _UNDERSHOOT_PROBABILITY:  # Long saccades often undershoot.
            yield _PlannedSaccade(
                pause_s, x_px, CENTRE_PX[1] + rng.uniform(0.55, 0.7) * (y_px - CENTRE_PX[1])
            )
            pause_s = rng.uniform(0.12, 0.18)
        yield _PlannedSaccade(
            pause_s,
            x_px,
            y_px,
            lambda landing_s: truth.update(latency_s=landing_s - truth["onset_s"]),
        )
        while True:
            box = word if rng.random() < _WORD_REFIXATION_PROBABILITY else boxes[answer]
            yield _PlannedSaccade(rng.uniform(0.45, 0.9), *self._sample_point(box))

    def _sample_point(self, box: Box) -> tuple[float, float]:
        x_px, y_px = box.centre_px
        x_offset, y_offset = self._rng.uniform(-1, 1, 2)
        return x_px + 0.3 * x_offset * box.width_px, y_px + 0.2 * y_offset * box.height_px

    def _plan_fixation(self, position_px: tuple[Any, Any]) -> Iterator[_PlannedSaccade]:
        delay_s = self._rng.uniform(0.06, 0.15)
        while True:
            yield _PlannedSaccade(delay_s, *self._rng.normal(position_px, 2.0))
            delay_s = self._rng.uniform(1.0, 2.0)

    def _plan_tracking(self) -> Iterator[_PlannedSaccade]:
        while True:
            position_px = self._rng.normal(
                self._tracked_target_px or CENTRE_PX, 0.3 * self.screen.slide_px_per_deg
            )
            yield _PlannedSaccade(self._rng.uniform(0.1, 0.2), *position_px)

    def _plan_reading(self) -> Iterator[_PlannedSaccade]:
        while True:
            for y_px in (120, 150, 180):
                for x_px in range(110, 420, 60):
                    yield _PlannedSaccade(
                        self._rng.uniform(0.16, 0.26), x_px + self._rng.normal(0, 6), y_px
                    )

    def _plan_idle_gaze(self) -> Iterator[_PlannedSaccade]:
        while True:
            yield _PlannedSaccade(
                self._rng.uniform(0.3, 1.0), *self._rng.normal(CENTRE_PX, (45, 30))
            )
