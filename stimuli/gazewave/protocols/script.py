"""Present the pages and trials of any slide-based protocol on a stage."""

from collections import deque

import numpy as np

from gazewave.core.errors import Cancelled
from gazewave.core.geometry import NO_GAZE, Box, Gaze
from gazewave.core.marker import Marker
from gazewave.protocols.dwell import find_first_dwell
from gazewave.protocols.protocol import Protocol
from gazewave.protocols.scene import CENTRE_PX
from gazewave.protocols.sequence import SequenceStep
from gazewave.protocols.stage import Stage, iterate_frames_until, present_scene, wait_until_time
from gazewave.protocols.trial import KeyPress, Outcome, Shown, Trial

_FEEDBACK_PAGES = {
    Outcome.CORRECT: "right",
    Outcome.ERROR: "mistaken",
    Outcome.UNANSWERED: "unanswered",
    Outcome.LOST: "unanswered",
}
_FEEDBACK_S = 1.5
_THANKS_S = 1.0
_TYPING_WINDOW_S = 2.0
_MIN_TYPING_KEY_COUNT = 3


def wait_for_fixation(stage: Stage, protocol: Protocol, onset_s: float) -> tuple[bool, Gaze]:
    """Wait on `stage` for a dwell on the cross shown at `onset_s`, until the timeout of `protocol`.

    Returns whether there was one, and the gaze up to then.
    """
    centre = Box(*CENTRE_PX, 0, 0).expand(protocol.cross_margin_deg * stage.screen.slide_px_per_deg)
    gaze = NO_GAZE
    end_s = onset_s + protocol.cross_timeout_s
    for _ in iterate_frames_until(stage, end_s):
        gaze = gaze.concatenate(stage.read_gaze()).crop(onset_s, end_s)
        if find_first_dwell(gaze, {"cross": centre}, protocol.cross_dwell_s):
            return True, gaze
    return False, gaze


class TrialScript:
    """Presents the steps of a protocol on a stage."""

    def __init__(self, stage: Stage, protocol: Protocol) -> None:
        self._stage, self._protocol = stage, protocol
        self._blank = protocol.scene("blank")
        self._cross = protocol.scene("cross", cross=True)
        # A trial returns when its inter-trial interval starts, so the next is rendered during it.
        self._gap_end_s = 0.0
        self._recent_keys: deque[KeyPress] = deque(maxlen=50)

    def run_step(self, step: SequenceStep) -> None:
        """Present the page or trial of `step`. If it is cancelled, the screen is blanked."""
        if step.page:
            self._present_page(step.page, step.trial)
            return
        try:
            self._present_trial(step.trial)
        except Cancelled:
            blank_s = present_scene(self._stage, self._blank, "interrupted")
            self._gap_end_s = max(self._gap_end_s, blank_s + min(1.0, step.trial.gap_s))
            raise

    def _present_page(self, name: str, trial: Trial) -> None:
        """Present a page. `pause` returns at once, `thanks` after a moment, others at Space."""
        stage = self._stage
        scene = self._protocol.make_page(name, trial)
        if name == "pause":
            present_scene(stage, scene, "pause")
            return
        stage.prepare_scene(scene)
        wait_until_time(stage, self._gap_end_s)
        if name == "thanks":
            wait_until_time(stage, present_scene(stage, scene, "end") + _THANKS_S)
            return
        shown_s = present_scene(stage, scene, "instructions")
        while not self._find_key_press(("space",), shown_s):
            stage.wait_for_frame()
        self._gap_end_s = present_scene(stage, self._blank, "gap") + min(1.0, trial.gap_s)

    def _present_trial(self, trial: Trial) -> None:
        stage, protocol = self._stage, self._protocol
        slide = protocol.slide(trial)
        cue = protocol.make_cue(trial)
        for scene in (self._blank, self._cross, *([cue[0]] if cue else []), slide):
            stage.prepare_scene(scene)
        wait_until_time(stage, self._gap_end_s)
        if cue:
            wait_until_time(
                stage, present_scene(stage, cue[0], "cue_on", **trial.marker_details) + cue[1]
            )
        cross_confirmed = self._present_cross(trial)
        onset_s = present_scene(
            stage, slide, "slide_on", **trial.marker_details, cross_confirmed=cross_confirmed
        )
        flips_s = [onset_s]
        gaze = NO_GAZE
        key = None
        for flip_s in iterate_frames_until(stage, onset_s + protocol.slide_s):
            flips_s.append(flip_s)
            if trial.practice:
                gaze = gaze.concatenate(stage.read_gaze())
            if key := self._find_key_press(trial.keys, onset_s):
                break
        offset_s = stage.show_scene(self._blank)
        if key := key or self._find_key_press(trial.keys, onset_s, offset_s):
            stage.send_marker(
                Marker(key.time_s, "response", {**trial.marker_details, "key": key.name})
            )
        frame_counts = np.round(np.diff([*flips_s, offset_s]) / stage.frame_s).clip(1).astype(int)
        counts = {
            "frames": int(frame_counts.sum()),
            "dropped_frames": int((frame_counts - 1).sum()),
        }
        details = {**trial.marker_details, **counts, "picture": self._blank.file_name}
        if trial.keys and self._detect_typing(trial, onset_s):
            details["typing"] = True
        stage.send_marker(Marker(offset_s, "slide_off", details))
        self._gap_end_s = offset_s + trial.gap_s
        if trial.practice:
            answer = protocol.judge(Shown(trial, onset_s, offset_s, key), gaze, stage.screen)
            if answer.outcome in _FEEDBACK_PAGES and (stage.has_gaze or not protocol.needs_gaze):
                self._give_feedback(_FEEDBACK_PAGES[answer.outcome], trial)

    def _present_cross(self, trial: Trial) -> bool | None:
        """Return whether the gaze dwelt on the cross, or None if that was not checked."""
        stage, protocol = self._stage, self._protocol
        if protocol.cross_kind == "none":
            return None
        onset_s = present_scene(stage, self._cross, "cross_on", **trial.marker_details)
        if protocol.cross_kind == "timed" or not stage.has_gaze:
            wait_until_time(stage, onset_s + protocol.cross_dwell_s)
            return None
        return wait_for_fixation(stage, protocol, onset_s)[0]

    def _find_key_press(
        self, names: tuple[str, ...], start_s: float, end_s: float = np.inf
    ) -> KeyPress | None:
        self._recent_keys += (keys := self._stage.read_keys())
        return next(
            (key for key in keys if key.name in names and start_s <= key.time_s <= end_s), None
        )

    def _detect_typing(self, trial: Trial, onset_s: float) -> bool:
        """Return whether unrelated keys were pressed. Typing can look like a response."""
        names = {key.name for key in self._recent_keys if key.time_s > onset_s - _TYPING_WINDOW_S}
        return len(names - {*trial.keys, "space"}) >= _MIN_TYPING_KEY_COUNT

    def _give_feedback(self, name: str, trial: Trial) -> None:
        stage = self._stage
        scene = self._protocol.make_page(name, trial)
        wait_until_time(
            stage, present_scene(stage, scene, "feedback", **trial.marker_details) + _FEEDBACK_S
        )
        blank_s = present_scene(stage, self._blank, "gap", **trial.marker_details)
        self._gap_end_s = max(self._gap_end_s, blank_s + min(0.5, trial.gap_s))
