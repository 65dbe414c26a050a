"""The trials and quality checks of an Atari recording, which is timed by its frame log."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import override

import numpy as np

from gazewave.analysis.protocol_analysis import ProtocolAnalysis
from gazewave.core.formatting import format_count, format_list
from gazewave.core.geometry import Array
from gazewave.protocols.atari.protocol import FRAME_S
from gazewave.protocols.atari.segment import RecordedSegment, find_segments
from gazewave.protocols.trial import Shown, Trial
from gazewave.study.sourcedata.session_record import SessionCheck

# A frame is late if it was displayed for longer than this while a key was held.
_LATE_FRAME_S = 1.5 * FRAME_S


class AtariAnalysis(ProtocolAnalysis):
    """Each trial is one presentation, which pauses divide into segments."""

    missing_trial_fault = "nothing was played"

    @override
    def find_presentations(self) -> list[Shown]:
        """Return a presentation for each trial with a frame, corrected for display latency."""
        return [
            self._make_presentation(trial, segments)
            for trial in self.recording.trials
            if (segments := find_segments(self.recording.directory, trial))
        ]

    @override
    def find_faults(self, presentation: Shown) -> list[str]:
        """Return whether `presentation` ended early or failed its final validation, as faults."""
        faults = []
        if "ended" not in self._find_last_details("slide_off", presentation):
            faults.append("cut short")
        validation = self._find_last_details("validated", presentation)
        if validation and not validation["passed"]:
            faults.append("gaze was inaccurate afterwards")
        return faults

    @override
    def make_checks(self, presentations: Sequence[Shown]) -> list[SessionCheck]:
        """Return the checks of gameplay, frame rate and gaze accuracy in `presentations`."""
        if not presentations:
            return []
        segments = [
            segment
            for presentation in presentations
            for segment in find_segments(self.recording.directory, presentation.trial)
        ]
        checks = [_summarize_gameplay(presentations, segments)]
        if self.recording.record.is_demonstration:
            return checks
        frame_durations_s = _compute_frame_durations_s(segments)
        if len(frame_durations_s):
            checks.append(self._check_frame_rate(frame_durations_s))
        checks.append(self._check_gaze_error(presentations, "Drift", "drift", "before"))
        checks.append(self._check_gaze_error(presentations, "Accuracy", "validated", "after"))
        return checks

    def _make_presentation(self, trial: Trial, segments: Sequence[RecordedSegment]) -> Shown:
        display_latency_s = self.recording.record.light_delay_ms / 1000
        spans_s = [
            (start_s + display_latency_s, end_s + display_latency_s)
            for start_s, end_s in (segment.span_s for segment in segments)
        ]
        rows = np.concatenate([segment.rows for segment in segments])
        facts = {
            "game_frames": len(rows),
            "points": int(rows["reward"].sum()),
            "highest_score": int(rows["score"].max()),
        }
        frame_durations_s = _compute_frame_durations_s(segments)
        return Shown(
            trial.model_copy(update={"facts": trial.facts | facts}),
            spans_s[0][0],
            spans_s[-1][1],
            frame_count=len(frame_durations_s),
            dropped_frame_count=int((frame_durations_s > _LATE_FRAME_S).sum()),
            pauses_s=tuple((earlier[1], later[0]) for earlier, later in pairwise(spans_s)),
        )

    def _check_frame_rate(self, frame_durations_s: Array) -> SessionCheck:
        frame_count = len(frame_durations_s)
        late_count = int((frame_durations_s > _LATE_FRAME_S).sum())
        text = (
            f"While a key was held the game ran at {1 / frame_durations_s.mean():.1f} Hz; "
            f"{late_count:,} of {format_count(frame_count, 'frame')} were displayed for over "
            f"{1000 * _LATE_FRAME_S:.0f} ms."
        )
        passed = self.recording.record.limits.allows_dropped_frames(late_count, frame_count)
        return SessionCheck(name="Frames", passed=passed, text=text)

    def _check_gaze_error(
        self, presentations: Sequence[Shown], name: str, event: str, timing: str
    ) -> SessionCheck:
        """Return the check `name` of the `event` measurement, made `timing` each trial."""
        passed = True
        descriptions = []
        for presentation in presentations:
            details = self._find_last_details(event, presentation)
            error_deg = details.get("error_deg")
            error_text = "not measured" if error_deg is None else f"{error_deg:.2f}°"
            descriptions.append(f"{error_text} {timing} trial {presentation.trial.number}")
            passed = passed and bool(details.get("passed"))
        text = f"The gaze's error was {format_list(descriptions)}."
        return SessionCheck(name=name, passed=passed, text=text)

    def _find_last_details(self, event: str, presentation: Shown) -> Mapping[str, object]:
        """Return the details of the last `event` marker of `presentation`, or an empty dict."""
        key = (event, presentation.trial.number, presentation.trial.practice)
        for marker in reversed(self.markers):
            if (marker.event, marker.details.get("trial"), marker.details.get("practice")) == key:
                return marker.details
        return {}


def _compute_frame_durations_s(segments: Sequence[RecordedSegment]) -> Array:
    """Return the display duration of each frame in `segments` during which a key was held.

    Frames that end a game are excluded, since loading a new game takes longer.
    """
    rows = np.concatenate([segment.rows for segment in segments])
    return (rows["end_s"] - rows["flip_s"])[(rows["waited"] | rows["game_over"]) == 0]


def _summarize_gameplay(
    presentations: Sequence[Shown], segments: Sequence[RecordedSegment]
) -> SessionCheck:
    frames_text = format_count(sum(len(segment.rows) for segment in segments), "frame")
    duration_s = sum(presentation.duration_s for presentation in presentations)
    minutes, seconds = divmod(round(duration_s), 60)
    highest_score = max(int(segment.rows["score"].max()) for segment in segments)
    text = (
        f"{frames_text} of {presentations[0].trial.condition} in {minutes} min {seconds} s. "
        f"The highest score was {highest_score:,}."
    )
    return SessionCheck(name="Play", passed=True, text=text)
