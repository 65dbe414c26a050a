"""Run Atari trials: rest, offer to resume a game, drift check, play and validation.

A segment is the part of a trial that is played without a pause.
"""

import contextlib
import math
from typing import Any

import numpy as np

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.formatting import format_count
from gazewave.core.marker import Marker
from gazewave.jobs.process import Message
from gazewave.protocols.atari.game import SavedGame
from gazewave.protocols.atari.protocol import FRAME_S, Atari
from gazewave.protocols.atari.segment import find_segments, sum_durations_s
from gazewave.protocols.atari.sequence import PLAY_STEP, AtariSequence
from gazewave.protocols.sequence import SequenceStep
from gazewave.session.procedures import Procedures
from gazewave.session.rig import Rig
from gazewave.session.status import Countdown
from gazewave.session.trial_runner import TrialRunner
from gazewave.streams import lsl
from gazewave.study.atari.history import AtariHistory
from gazewave.study.layout import Study
from gazewave.study.sourcedata.planning import SessionPlan
from gazewave.study.sourcedata.session_record import SessionCheck

# The space to allow for one frame as PNG.
_FRAME_BYTES = 5000


class AtariTrialRunner(TrialRunner):
    """A trial runner that resumes an interrupted game, and never repeats a trial."""

    extra_bytes_per_s = _FRAME_BYTES / FRAME_S
    _sequence: AtariSequence

    def __init__(self, rig: Rig, procedures: Procedures, plan: SessionPlan, study: Study) -> None:
        super().__init__(rig, procedures, plan, study)
        design = plan.design
        assert isinstance(design.settings, Atari) and rig.event_log.recording
        self._atari = design.settings
        self._sequence = AtariSequence(plan.trials)
        self._recording_directory = rig.event_log.recording.directory
        self._seed_name = self._atari.make_seed(design.participant, design.run)
        self._history = AtariHistory(study.sourcedata, design.participant)
        self._new_game = SavedGame(game=self._atari.game, seed=self._atari.seed)
        # The game to play next, and the one that the participant may choose to resume.
        self._next_game = self._new_game
        self._offered_game = self._new_game
        # Whether the participant has just pressed Space on the instructions.
        self._has_confirmed_instructions = False
        # Whether the last drift check paused the session.
        self._was_warned = False
        self._needs_rest = False
        self._rest_end_s = -math.inf
        # The pre-recording checks have already reported a damaged run.
        with contextlib.suppress(GazewaveError, OSError):
            remaining_s = self._atari.rest_s - max(0.0, self._history.compute_rest_duration_s())
            self._rest_end_s = lsl.now_s() + remaining_s

    @classmethod
    def check_protocol(cls, study: Study, plan: SessionPlan) -> list[SessionCheck]:
        """Check that the game that the participant is to resume exists and can be read."""
        atari = plan.design.settings
        assert isinstance(atari, Atari)
        history = AtariHistory(study.sourcedata, plan.design.participant)
        practice_text = ", after practice" if plan.trials[0].practice else ""
        passed = True
        text = f"A new game of {atari.game}{practice_text}."
        try:
            if atari.start == "saved":
                saved_game = history.find_saved_game(atari.game)
            else:
                saved_game = history.find_unfinished_game(atari.game)
        except (GazewaveError, OSError) as error:
            passed = False
            text = f"{format_error(error)} {text}"
        else:
            if saved_game and atari.start != "anew":
                verb = "can be resumed" if atari.start == "ask" else "resumes"
                score_text = format_count(saved_game.score, "point")
                text = f"Their game of {atari.game} {verb} from {score_text}."
            elif atari.start == "saved":
                passed = False
                text = f"They have saved no game with F1. {text}"
        text += f" Trials last {atari.play_s:g} s, with rests of {atari.rest_s:g} s."
        return [SessionCheck(name="Game", passed=passed, text=text)]

    def _run_step(self, step: SequenceStep) -> None:
        had_confirmed, self._has_confirmed_instructions = self._has_confirmed_instructions, False
        if step.page == "rest" and self._needs_rest:
            self._needs_rest = False
            self._rest_end_s = lsl.now_s() + self._atari.rest_s
        if step.page == "offer":
            self._next_game = self._new_game
            self._offered_game = self._find_resumable_game(step)
        has_nothing_to_offer = had_confirmed and not (
            self._offered_game.actions or step.trial.practice
        )
        is_skippable = {"rest": lsl.now_s() >= self._rest_end_s, "offer": has_nothing_to_offer}
        if step.page == "validate":
            self._run_validation(step)
        elif is_skippable.get(step.page):
            self._has_confirmed_instructions = had_confirmed
            self._sequence.finish_step(step)
        else:
            super()._run_step(step)
        self._publisher.update(countdown=None)
        if step.page == PLAY_STEP:
            segments = find_segments(self._recording_directory, step.trial)
            if segments:
                self._next_game = segments[-1].compute_final_state()

    def _create_request(self, step: SequenceStep) -> Message:
        arguments: Message
        match step.page:
            case "rest":
                self._publisher.update(
                    countdown=Countdown.from_remaining("Rest", self._rest_end_s - lsl.now_s())
                )
                arguments = {"until_s": self._rest_end_s}
            case "offer":
                arguments = {
                    "score": self._offered_game.score if self._offered_game.actions else None
                }
            case "drift":
                arguments = {"saved": self._next_game.model_dump()}
            case "":  # `PLAY_STEP`
                segments = find_segments(self._recording_directory, step.trial)
                arguments = {
                    "saved": self._next_game.model_dump(),
                    "recording": str(self._recording_directory),
                    "for_s": self._atari.play_s - sum_durations_s(segments),
                    "name": f"{self._seed_name}/{step.trial.title}/{len(segments)}",
                }
            case _:
                return super()._create_request(step)
        return {
            "task": step.page or "play",
            "trial": step.trial.model_dump(mode="json"),
            **arguments,
        }

    def _finish_step(self, step: SequenceStep, result: Any) -> None:
        if step.page == "drift" and (warning := self._check_drift_result(result)):
            self._publisher.update(held=True, message=warning)
            return
        self._has_confirmed_instructions = step.page == "instructions"
        if step.page == "offer" and result:
            self._next_game = self._offered_game
        self._sequence.finish_step(step)

    def _check_drift_result(self, drift: Message) -> str:
        """Return the warning that pauses the session after the drift check `drift`, or ""."""
        if "unrestorable" in drift:
            self._next_game = self._new_game
            self._rig.event_log.write_entry("game not restored", text=drift["unrestorable"])
            return f"{drift['unrestorable']} Resume to begin a new game."
        # A second failure does not pause, because the researcher has seen the first.
        should_warn = not (drift["passed"] or self._was_warned or self._publisher.status.simulated)
        self._was_warned = should_warn
        error_deg = drift["error_deg"]
        if not should_warn:
            return ""
        reason = "the eyes were not seen" if error_deg is None else f"gaze is {error_deg:.1f}° off"
        return f"The drift check failed: {reason}. Calibrate and resume, or resume to play anyway."

    def _find_resumable_game(self, step: SequenceStep) -> SavedGame:
        atari = self._atari
        saved_game = None
        try:
            if (
                atari.start == "saved"
                and not self._sequence.completed_numbers
                and not step.trial.practice
            ):
                saved_game = self._history.find_saved_game(atari.game)
            elif atari.start != "anew" and not step.trial.practice:
                saved_game = self._history.find_unfinished_game(atari.game)
        except (GazewaveError, OSError) as error:
            self._publisher.update(message=f"{format_error(error)} A new game is begun.")
        return saved_game or self._new_game

    def _run_validation(self, step: SequenceStep) -> None:
        try:
            validation = self._procedures.validate_between_trials()
        except GazewaveError as error:
            self._publisher.update(message=f"The trial was not validated. {error}")
        else:
            if not self._poll_faults():
                errors_deg = validation.list_values("accuracy_deg")
                error_deg = float(np.mean(errors_deg)) if errors_deg else None
                limit_deg = self._study.settings.limits.accuracy_deg
                passed = error_deg is not None and error_deg <= limit_deg
                result = {"error_deg": error_deg, "passed": passed}
                self._rig.event_log.write_event("validated", **step.trial.marker_details, **result)
        # A validation that a fault interrupted is repeated; a cancelled one is not.
        if not self._poll_faults():
            self._sequence.finish_step(step)

    def _on_marker(self, marker: Marker) -> None:
        if marker.event == "slide_on":
            self._needs_rest = True
            self._sequence.started_trials.append(self._step.trial)
            self._publisher.update(message="")

    def _repeat_trial(self, _: str) -> None:
        raise GazewaveError(
            "Play is never repeated: a trial that is paused resumes where it stopped."
        )
