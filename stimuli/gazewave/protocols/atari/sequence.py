"""The order of the steps before, during and after each Atari trial."""

from collections.abc import Sequence

from gazewave.protocols.sequence import SequenceStep, TrialSequence
from gazewave.protocols.trial import Trial

PLAY_STEP = ""


class AtariSequence(TrialSequence):
    """A sequence in which an interrupted trial resumes from its game state, and is not repeated."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        super().__init__(trials, break_every=0)
        self._steps = [SequenceStep(trials[0], "instructions")]
        for trial in trials:
            pages = ["rest", "offer", "drift", PLAY_STEP]
            if not trial.practice:
                pages.append("validate")
            self._steps += [SequenceStep(trial, page) for page in pages]
        self._steps.append(SequenceStep(trials[-1], "thanks"))
        self.started_trials: list[Trial] = []

    @property
    def current_step(self) -> SequenceStep | None:
        """The step to run next, or None when the sequence is complete."""
        return next(iter(self._steps), None)

    def finish_step(self, step: SequenceStep) -> None:
        """Remove `step`. A task trial is complete once its play step is."""
        self._steps.remove(step)
        if step.page == PLAY_STEP and not step.trial.practice:
            self.completed_numbers.add(step.trial.number)

    def skip_trial(self, trial: Trial) -> None:
        """Remove the steps of `trial`, except its gaze validation if it was partly played."""
        needs_validation = (
            trial in self.started_trials and SequenceStep(trial, PLAY_STEP) in self._steps
        )
        retained_pages = ["instructions", "thanks"]
        if needs_validation:
            retained_pages.append("validate")
        self._steps = [
            step for step in self._steps if step.trial != trial or step.page in retained_pages
        ]

    def schedule_resume_page(self) -> None:
        """Insert the `resume` page, and repeat the drift check, since the head may have moved."""
        trial, page = self._steps[0]
        preceding_pages = {
            PLAY_STEP: ("resume", "drift"),
            "drift": ("resume",),
            "validate": ("resume",),
        }
        self._steps[:0] = [SequenceStep(trial, name) for name in preceding_pages.get(page, ())]
