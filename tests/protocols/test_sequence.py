from hypothesis import given
from hypothesis import strategies as st

from gazewave.protocols.sequence import TrialSequence
from gazewave.protocols.stroop.gaze import Stroop

TRIALS = Stroop(trials=5, practice_trials=2).plan_trials("01", "A", 1)


def test_sequence_inserts_pages_after_practice_between_blocks_and_at_end():
    sequence = TrialSequence(TRIALS, break_every=2)
    steps = []
    while step := sequence.current_step:
        steps.append(step.page or step.trial.title.replace("trial ", ""))
        sequence.finish_step(step)
    assert ", ".join(steps) == (
        "instructions, practice 1, practice 2, ready, 1, 2, break, 3, 4, 5, thanks"
    )


@given(st.lists(st.sampled_from(["finish", "finish", "repeat", "skip", "wait"]), max_size=40))
def test_sequence_with_any_commands_completes_or_skips_each_trial(actions):
    sequence = TrialSequence(TRIALS, break_every=2)
    last_trial = None
    skipped = set()
    for action in [*actions, *["finish"] * 30]:
        if (step := sequence.current_step) is None:
            break
        if action == "finish":
            sequence.finish_step(step)
            last_trial = last_trial if step.page else step.trial
        elif action == "repeat" and last_trial:
            sequence.repeat_trial(last_trial)
        elif action == "skip" and step.page != "thanks":
            sequence.skip_trial(step.trial)
            skipped |= set() if step.trial.practice else {step.trial.number}
        elif action == "wait":
            sequence.schedule_resume_page()
    assert sequence.current_step is None
    assert sequence.completed_numbers | skipped == {1, 2, 3, 4, 5}
