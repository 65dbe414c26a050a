"""The order of pages and trials in a session, as trials are finished, repeated and skipped."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from gazewave.protocols.trial import Trial


class SequenceStep(NamedTuple):
    """An instruction page that precedes `trial` or, if `page` is empty, the trial itself."""

    trial: Trial
    page: str = ""


class TrialSequence:
    """The queue of a session's remaining steps."""

    def __init__(self, trials: Sequence[Trial], break_every: int) -> None:
        self._pending_trials = deque(trials)
        self._break_every = break_every
        self._last_planned_trial = trials[-1]
        self._pending_pages = deque(["instructions"])
        self._trials_since_break = 0
        self._has_shown_thanks = False
        self.completed_numbers: set[int] = set()

    @property
    def current_step(self) -> SequenceStep | None:
        """The step to run next, or None when the sequence is complete."""
        trial = self._pending_trials[0] if self._pending_trials else self._last_planned_trial
        if self._pending_trials:
            return SequenceStep(trial, self._pending_pages[0] if self._pending_pages else "")
        return None if self._has_shown_thanks else SequenceStep(trial, "thanks")

    def finish_step(self, step: SequenceStep) -> None:
        """Advance past `step`, and schedule a break if one is due."""
        if step.page == "thanks":
            self._has_shown_thanks = True
        elif step.page:
            self._pending_pages.popleft()
        else:
            self.skip_trial(step.trial)
            if not step.trial.practice:
                self.completed_numbers.add(step.trial.number)
                self._trials_since_break += 1
                if self._trials_since_break == self._break_every and len(self._pending_trials) > 1:
                    self._pending_pages.append("break")
                    self._trials_since_break = 0

    def skip_trial(self, trial: Trial) -> None:
        """Remove `trial` from the queue. The last practice trial is followed by `ready`."""
        if trial in self._pending_trials:
            self._pending_trials.remove(trial)
            if trial.practice and not any(
                pending_trial.practice for pending_trial in self._pending_trials
            ):
                self._pending_pages.append("ready")

    def accept_trial(self, trial: Trial) -> None:
        """Count `trial` as completed by its earlier presentation, and do not repeat it."""
        self.skip_trial(trial)
        self.completed_numbers.add(trial.number)

    def repeat_trial(self, trial: Trial) -> None:
        """Queue `trial` again: last, so that it is not remembered, or first if it is practice."""
        if trial.practice:
            if trial not in self._pending_trials and not self.completed_numbers:
                self._pending_trials.appendleft(trial)
                self._pending_pages = deque(page for page in self._pending_pages if page != "ready")
        else:
            self.skip_trial(trial)
            self._pending_trials.append(trial)
            self.completed_numbers.discard(trial.number)
            self._has_shown_thanks = False

    def schedule_resume_page(self) -> None:
        """Make the participant confirm that they are ready before the next trial starts."""
        if not self._pending_pages:
            self._pending_pages.append("resume")
