"""Decide which presentation of a trial is used when a rerun has repeated it."""

import contextlib

from gazewave.core.errors import GazewaveError
from gazewave.study.layout import Study
from gazewave.study.sourcedata.recordings import Recording, find_participant_runs

NOT_SHOWN = "not shown"


def find_replaced_trials(study: Study, recording: Recording) -> dict[int, int]:
    """Return the run that replaces each replaced trial of `recording`, by trial number.

    The last presentation that passed the quality check is used; if none passed, the last one is.
    """
    recording_record = recording.record
    # A rerun of a continuous task adds trials, and replaces none.
    if recording_record.settings.is_continuous:
        return {}
    # By trial number: the highest (rank, run number). See `_rank_trials`.
    best_presentations: dict[int, tuple[int, int]] = {}
    runs = find_participant_runs(
        study.sourcedata, recording_record.participant, recording_record.protocol
    )
    if len(runs) < 2:
        return {}
    for other_run in runs:
        # Another run's damaged directory must not prevent this run's results.
        with contextlib.suppress(GazewaveError, OSError):
            record = other_run.record
            is_related = (record.rerun_of or record.run) == (
                recording_record.rerun_of or recording_record.run
            )
            if is_related and not study.get_decision_log(other_run).read().is_excluded:
                for number, rank in _rank_trials(other_run).items():
                    best_presentations[number] = max(
                        best_presentations.get(number, (0, 0)), (rank, record.run)
                    )
    planned_numbers = (
        {trial.number for trial in recording.trials if not trial.practice}
        if best_presentations
        else ()
    )
    return {
        number: run
        for number, (rank, run) in best_presentations.items()
        if number in planned_numbers and rank and run != recording_record.run
    }


def _rank_trials(recording: Recording) -> dict[int, int]:
    """Rank each trial: 0 if not shown, 1 if unchecked, 2 if it has faults, and 3 if it is good."""
    numbers = [trial.number for trial in recording.trials if not trial.practice]
    if (verdict := recording.read_verdict()) is None:
        return dict.fromkeys(numbers, 1)
    faults = {number: verdict.bad_trials.get(number, ()) for number in numbers}
    return {
        number: 0 if NOT_SHOWN in trial_faults else 2 if trial_faults else 3
        for number, trial_faults in faults.items()
    }
