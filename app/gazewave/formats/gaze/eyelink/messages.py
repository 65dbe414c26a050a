"""Parse an EyeLink recording's non-sample lines, in ASC syntax: blocks, events and messages."""

import math
import re
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median

from gazewave.core.signals import Event, EyeEvent, EyeEventKind
from gazewave.formats.numbers import parse_decimal

_EYE_EVENT_KINDS: dict[str, EyeEventKind] = {
    "EFIX": "fixation",
    "ESACC": "saccade",
    "EBLINK": "blink",
}
_MESSAGE = re.compile(r"\S+\s+(\S+)\s*(.*)", re.DOTALL)
# Data Viewer's time offset before a message's text. Numbers alone are a trigger code instead.
_OFFSET = re.compile(r"([-+]?\d{1,6})\s+(?![-+.\d\s]+$)(.*)", re.DOTALL)
_COORDS = re.compile(r"(GAZE|DISPLAY)_COORDS[\s=]+(.*)")
# A larger number is corrupt.
MAX_VALUE = 1e12
# Lost gaze is a dot in ASC, -32768 on the link and 1e8 in EDF.
MIN_LOST_COORDINATE = 32_768
_MAX_AMPLITUDE_DEG = 180
# Places a blink that starts together with a saccade inside it.
_BLINK_MARGIN_S = 1e-6


@dataclass
class RecordingBlock:
    """The part of a recording between a START and an END line."""

    start_s: float
    # The initials of the recorded eyes.
    eyes: str
    rate_hz: float = 0.0
    # False for HREF coordinates, and for raw pupil positions in the camera image.
    samples_on_screen: bool = True
    events_on_screen: bool = True
    # The file contains the coordinates multiplied by this.
    prescaler: float = 1.0
    has_ended: bool = False
    px_per_deg: float | None = None
    events: dict[str, list[EyeEvent]] = field(default_factory=lambda: {"L": [], "R": []})


class EyeLinkLog:
    """The state built from a recording's non-sample lines. Unknown lines are skipped."""

    def __init__(self) -> None:
        # The first block is a placeholder for the lines before any START.
        self.blocks = [RecordingBlock(start_s=-math.inf, eyes="", has_ended=True)]
        self.events: list[Event] = []
        self.pupil_unit = ""
        self.damaged_line_count = 0
        # The last value of the tracker's input port.
        self.input_value = "0"
        self._coords: dict[str, list[tuple[float, ...]]] = {"GAZE": [], "DISPLAY": []}

    def add_line(self, line: str) -> None:
        """Parse `line`, or count it as damaged."""
        try:
            self._parse_line(line, line.upper().split(), self.blocks[-1])
        except ValueError, IndexError, KeyError:
            self.damaged_line_count += 1

    def _parse_line(self, line: str, words: list[str], block: RecordingBlock) -> None:
        match words[:1]:
            case ["MSG"]:
                self._parse_message(line)
            case [word] if word in _EYE_EVENT_KINDS:
                block.events[words[1]].append(
                    _parse_eye_event(_EYE_EVENT_KINDS[word], words[2:], block)
                )
            case ["START"]:
                eyes = _parse_eyes(words)
                self.blocks.append(RecordingBlock(_parse_time_s(words[1]), eyes))
            case ["END"]:
                block.has_ended = True
                if "RES" in words:
                    x, y = map(_parse_number, words[words.index("RES") + 1 :][:2])
                    block.px_per_deg = (x + y) / 2 if x > 0 and y > 0 else None
            case ["SAMPLES" | "EVENTS" as word] if "RATE" in words:
                rate_hz = _parse_number(words[words.index("RATE") + 1])
                block.rate_hz = rate_hz if rate_hz >= 1 else 0.0
                if word == "EVENTS":
                    block.events_on_screen = words[1] == "GAZE"
                else:
                    block.samples_on_screen = words[1] == "GAZE"
                    block.eyes = _parse_eyes(words)
            case ["PRESCALER"]:
                block.prescaler = max(1.0, _parse_number(words[1]))
            case ["PUPIL"] if words[1] in ("AREA", "DIAMETER"):
                self.pupil_unit = words[1].lower()
            case ["INPUT"]:
                # The port's state is also written at each start and end, changed or not.
                time_s = _parse_time_s(words[1])
                value = str(int(words[2]))
                if value not in ("0", self.input_value):
                    self.events.append(Event(time_s, f"INPUT {value}"))
                self.input_value = value
            # The fields are the time, the button's number, and 1 for a press.
            case ["BUTTON"] if words[3] == "1":
                self.events.append(Event(_parse_time_s(words[1]), f"BUTTON {words[2]}"))

    def _parse_message(self, line: str) -> None:
        if not (match := _MESSAGE.match(line.strip())):
            raise ValueError(line)
        time_s = _parse_time_s(match[1])
        text = match[2]
        if offset_match := _OFFSET.fullmatch(text):
            time_s = time_s - int(offset_match[1]) / 1000
            text = offset_match[2]
        self.events.append(Event(time_s, text))
        if coords := _COORDS.match(text):
            with suppress(ValueError):
                left, top, right, bottom = map(_parse_number, coords[2].replace(", ", " ").split())
                if right - left > 1 and abs(bottom - top) > 1:
                    self._coords[coords[1]].append((left, top, right, bottom))

    @property
    def screen_bounds(self) -> list[tuple[float, ...]]:
        """Each declared left, top, right and bottom of the gaze coordinates."""
        return self._coords["GAZE"] or self._coords["DISPLAY"]

    @property
    def px_per_deg(self) -> float | None:
        """The median resolution that the END lines declare, or None."""
        resolutions = [block.px_per_deg for block in self.blocks if block.px_per_deg]
        return median(resolutions) if resolutions else None

    @property
    def fixation_count(self) -> int | None:
        """The number of fixations of both eyes, or None if the file has no eye events."""
        events = [event for block in self.blocks for eye in block.events.values() for event in eye]
        return sum(event.kind == "fixation" for event in events) if events else None

    def select_eye_events(self) -> list[EyeEvent]:
        """Return the events of the eye with more fixation time.

        In a block without events of that eye, the other eye's are used.
        """
        fixated_s = {
            eye: sum(
                event.duration_s
                for block in self.blocks
                for event in block.events[eye]
                if event.kind == "fixation"
            )
            for eye in "LR"
        }
        preferred_eye, fallback_eye = "LR" if fixated_s["L"] >= fixated_s["R"] else "RL"
        events = [
            event
            for block in self.blocks
            for event in block.events[preferred_eye] or block.events[fallback_eye]
        ]
        events.sort(key=lambda event: event.onset_s)
        # The tracker wraps each blink in a saccade, which is the eyelid's movement and not the
        # eye's.
        blinks_s = [event.onset_s + _BLINK_MARGIN_S for event in events if event.kind == "blink"]
        return [
            event
            for event in events
            if event.kind != "saccade"
            or bisect_right(blinks_s, event.onset_s)
            == bisect_right(blinks_s, event.onset_s + event.duration_s)
        ]

    def find_trials(self, end_s: float) -> list[Event]:
        """Return a trial from each TRIALID to its TRIAL_RESULT, the next trial, or `end_s`."""
        trials = []
        open_trial = None
        for event in [*self.events, Event(end_s, "TRIAL_RESULT")]:
            word, _, name = event.label.replace("\t", " ").partition(" ")
            if word.upper() in ("TRIALID", "TRIAL_RESULT"):
                if open_trial:
                    duration_s = max(0.0, event.onset_s - open_trial.onset_s)
                    trials.append(open_trial._replace(duration_s=duration_s))
                open_trial = (
                    Event(event.onset_s, name.strip()) if word.upper() == "TRIALID" else None
                )
        return trials


def _parse_eyes(words: list[str]) -> str:
    return "".join(eye[0] for eye in ("LEFT", "RIGHT") if eye in words)


def _parse_number(word: str) -> float:
    value = math.nan if word == "." else parse_decimal(word)
    return value if abs(value) < MAX_VALUE else math.nan


def _parse_time_s(word: str) -> float:
    if not (time_ms := _parse_number(word)) >= 0:
        raise ValueError(word)
    return time_ms / 1000


def _parse_eye_event(kind: EyeEventKind, words: list[str], block: RecordingBlock) -> EyeEvent:
    """Parse `words`, the fields after the eye: start, end and duration in ms, then positions.

    A fixation has its mean x and y. A saccade has x and y at its start, x and y at its end, and its
    amplitude in degrees.
    """
    onset_s = _parse_time_s(words[0])
    duration_s = _parse_time_s(words[2])
    if kind == "blink" or not block.events_on_screen:
        return EyeEvent(kind, onset_s, duration_s)
    x, y = map(_parse_number, words[3:5] if kind == "fixation" else words[5:7])
    amplitude_deg = _parse_number(words[7]) if kind == "saccade" else math.nan
    if not (abs(x) < MIN_LOST_COORDINATE and abs(y) < MIN_LOST_COORDINATE):
        x = y = amplitude_deg = math.nan
    if not amplitude_deg < _MAX_AMPLITUDE_DEG:
        amplitude_deg = math.nan
    return EyeEvent(
        kind, onset_s, duration_s, x / block.prescaler, y / block.prescaler, amplitude_deg
    )
