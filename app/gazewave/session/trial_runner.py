"""Run the trials of a session, and handle pauses, faults and the researcher's commands.

A slide is a trial's stimulus. A step is a trial or a page of text; the page "thanks" is the last.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.marker import Marker
from gazewave.jobs.process import Message
from gazewave.protocols.sequence import SequenceStep, TrialSequence
from gazewave.protocols.trial import Trial
from gazewave.session.procedures import Procedures
from gazewave.session.rig import Rig
from gazewave.session.status import SessionEnded, SessionState
from gazewave.streams import lsl
from gazewave.study.layout import Study
from gazewave.study.sourcedata.planning import SessionPlan
from gazewave.study.sourcedata.session_record import SessionCheck

# After a fault, the rig must be fault-free for this long before the trials resume.
_RECOVERY_DELAY_S = 1.0
# A stream's last valid sample can be slightly earlier than the reported start of its fault.
_FAULT_MARGIN_S = 0.3
# The streams are recorded for this long before the first step.
_LEAD_IN_S = 0.3


class TrialRunner:
    """Presents the trials of a plan, and repeats those that a fault affected.

    A protocol with other steps registers a subclass in `session/registry.py`.
    """

    # The rate at which a trial writes files other than the XDF file, for the disk space check.
    extra_bytes_per_s: ClassVar[float] = 0.0

    def __init__(self, rig: Rig, procedures: Procedures, plan: SessionPlan, study: Study) -> None:
        self._study = study
        self._rig = rig
        self._publisher = rig.publisher
        self._procedures = procedures
        self._protocol = plan.design.settings
        self._sequence = TrialSequence(plan.trials, self._protocol.break_every)
        self._step = SequenceStep(plan.trials[0])
        # The latest of this step's `slide_on` and `slide_off` events.
        self._last_slide_event = ""
        self._last_shown: Trial | None = None
        # Completed trials with their offset times, kept until they are compared with a fault's
        # start.
        self._completed_trials: list[tuple[Trial, float]] = []
        self._to_repeat: list[Trial] = []
        self._to_skip: list[Trial] = []
        # Completed trials that are queued for repetition because of the current fault.
        self._affected_trials: list[Trial] = []
        self._pending_procedures: list[str] = []
        # Faulty devices that the researcher has chosen to continue without.
        self._waived_faults: set[str] = set()
        # The start of the earliest fault that is not yet applied to the trials, or infinity.
        self._fault_since_s = math.inf
        self._was_escape_pressed = False
        self._handlers: dict[str, Callable[[str], object]] = {
            "pause": lambda _: self._publisher.update(held=True),
            "resume": lambda _: self._publisher.update(held=False),
            "waive": self._waive_faults,
            "repeat": self._repeat_trial,
            "skip": self._skip_trial,
            "space": self._press_space,
        }
        rig.on_marker = self._on_marker
        self._publisher.update(
            optional_streams=["eeg"] if self._protocol.needs_gaze else ["eeg", "gaze"]
        )

    @classmethod
    def check_protocol(cls, study: Study, plan: SessionPlan) -> list[SessionCheck]:
        """Return the pre-recording checks that are specific to the protocol of `plan`."""
        return []

    def run(self) -> None:
        """Present every step of the sequence, pausing on request and during faults."""
        self._wait(_LEAD_IN_S)
        while step := self._update_sequence():
            if step.page != "thanks" and (self._poll_faults() or self._publisher.status.held):
                self._run_pause()
            else:
                self._run_step(step)

    def _update_sequence(self) -> SequenceStep | None:
        """Apply pending faults, repeats and skips to the sequence, and return its next step."""
        sequence = self._sequence
        event_log = self._rig.event_log
        self._poll_faults()
        if self._fault_since_s < math.inf:
            for trial, offset_s in self._completed_trials:
                if offset_s > self._fault_since_s - _FAULT_MARGIN_S and not trial.practice:
                    sequence.repeat_trial(trial)
                    self._affected_trials.append(trial)
            self._completed_trials.clear()
            self._fault_since_s = math.inf
        for trial in self._to_repeat:
            event_log.write_event("discard", **trial.marker_details)
            sequence.repeat_trial(trial)
        for trial in self._to_skip:
            event_log.write_event("skip", **trial.marker_details)
            sequence.skip_trial(trial)
        self._to_repeat = []
        self._to_skip = []
        self._step = (step := sequence.current_step) or self._step
        title = step.trial.title if step and step.page != "thanks" else ""
        self._publisher.update(trials_done=len(sequence.completed_numbers), trial=title)
        return step

    def _run_step(self, step: SequenceStep) -> None:
        def should_cancel() -> bool:
            # A fault that is detected during the final page may still have affected the last trial.
            has_fault = self._poll_faults() and step.page != "thanks"
            is_pausing = (
                self._publisher.status.held and not self._last_slide_event and step.page != "thanks"
            )
            return bool(has_fault or is_pausing or self._to_repeat or self._to_skip)

        deferred_handlers = {
            name: partial(self._queue_procedure, name) for name in self._procedures.handlers
        }
        self._last_slide_event = ""
        trial = step.trial.model_dump(mode="json")
        self._rig.processes.send_message("simulated rig", "trial", trial=trial)
        reply = self._rig.run_task(
            "stimulus",
            self._create_request(step),
            self._handlers | deferred_handlers,
            should_cancel,
        )
        if "result" in reply or self._last_slide_event == "slide_off" or step.page == "thanks":
            self._finish_step(step, reply.get("result"))
        elif self._last_slide_event:
            self._sequence.repeat_trial(step.trial)
        # Esc in two consecutive steps stops the session.
        was_escape_pressed = self._was_escape_pressed
        self._was_escape_pressed = reply.get("cancelled") == "escape"
        if self._was_escape_pressed and was_escape_pressed:
            raise SessionEnded(SessionState.ABORTED, "The session was stopped with Esc.")
        if self._was_escape_pressed:
            self._sequence.schedule_resume_page()
        if "error" in reply and not self._poll_faults() and step.page != "thanks":
            self._publisher.update(held=True, message=reply["error"])

    def _create_request(self, step: SequenceStep) -> Message:
        return {"task": "turn", "trial": step.trial.model_dump(mode="json"), "page": step.page}

    def _finish_step(self, step: SequenceStep, result: Any) -> None:
        self._sequence.finish_step(step)

    def _run_pause(self) -> None:
        publisher = self._publisher
        processes = self._rig.processes
        publisher.update(state=SessionState.PAUSED, waits_for_space=False)
        last_fault_s = -math.inf
        # The pause page is shown once, and again after each restart of the stimulus process.
        notified_start_count = 0
        while (
            publisher.status.held
            or self._poll_faults()
            or lsl.now_s() - last_fault_s < _RECOVERY_DELAY_S
        ):
            if (
                processes.is_ready("stimulus")
                and notified_start_count != processes.by_name["stimulus"].start_count
            ):
                notified_start_count = processes.by_name["stimulus"].start_count
                request = self._create_request(SequenceStep(self._step.trial, "pause"))
                self._rig.run_task("stimulus", request)
                processes.send_message("stimulus", "aside")
            self._run_pending_procedures()
            immediate_handlers = {
                name: partial(self._run_procedure, name) for name in self._procedures.handlers
            }
            self._rig.process_events(self._handlers | immediate_handlers)
            if self._poll_faults():
                last_fault_s = lsl.now_s()
            self._update_sequence()
        self._affected_trials.clear()
        self._sequence.schedule_resume_page()
        publisher.update(state=SessionState.RUNNING, message="")

    def _run_pending_procedures(self) -> None:
        while self._pending_procedures:
            try:
                self._run_procedure(self._pending_procedures.pop(0))
            except GazewaveError as error:
                self._publisher.update(message=str(error))

    def _queue_procedure(self, procedure: str, _: str) -> None:
        self._procedures.require_available(procedure)
        self._pending_procedures.append(procedure)
        self._publisher.update(held=True)

    def _run_procedure(self, procedure: str, _: str = "") -> None:
        # Stay paused, so that the researcher sees the result before the trials resume.
        self._publisher.update(held=True)
        self._procedures.handlers[procedure]("")

    def _wait(self, duration_s: float) -> None:
        deadline_s = lsl.now_s() + duration_s
        while lsl.now_s() < deadline_s:
            self._rig.process_events()

    def _poll_faults(self) -> bool:
        """Return whether there is a fault that is not waived, and store its start time."""
        self._waived_faults &= set(self._rig.faults)
        fault_starts_s = [
            fault.since_s
            for name, fault in self._rig.faults.items()
            if name not in self._waived_faults
        ]
        self._fault_since_s = min([self._fault_since_s, *fault_starts_s])
        return bool(fault_starts_s)

    def _on_marker(self, marker: Marker) -> None:
        if marker.event == "slide_on":
            self._last_slide_event = marker.event
            self._last_shown = self._step.trial
            self._publisher.update(last_shown=self._step.trial.title)
        elif marker.event == "slide_off":
            self._last_slide_event = marker.event
            self._completed_trials.append((self._step.trial, marker.time_s))

    def _waive_faults(self, _: str) -> None:
        """Continue without the faulty devices until they recover."""
        if not self._rig.faults:
            raise GazewaveError("No device is at fault. To end a pause, use resume.")
        if blocking_faults := self._publisher.status.blocking_faults:
            raise GazewaveError(
                f"The session cannot continue without the {format_list(blocking_faults)}."
            )
        for name in self._rig.faults.keys() - self._waived_faults:
            self._rig.event_log.write_entry("went on without", part=name)
        self._waived_faults = set(self._rig.faults)
        # Repeating these without the device would replace them with less complete data.
        for trial in self._affected_trials:
            self._sequence.accept_trial(trial)
        self._affected_trials.clear()
        self._publisher.update(held=False)

    def _repeat_trial(self, _: str) -> None:
        if self._last_shown is None:
            raise GazewaveError("No trial has been shown yet.")
        self._to_repeat.append(self._last_shown)

    def _skip_trial(self, _: str) -> None:
        if self._step.page == "thanks":
            raise GazewaveError("No trial is left to skip.")
        self._to_skip.append(self._step.trial)

    def _press_space(self, _: str) -> None:
        # During a stimulus it would be recorded as the participant's response.
        if not self._publisher.status.waits_for_space:
            raise GazewaveError("The participant's screen is not waiting for Space.")
        self._rig.processes.send_message("stimulus", "key", key="space", time_s=lsl.now_s())
