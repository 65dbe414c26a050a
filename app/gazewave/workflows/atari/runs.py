"""Find a study's finished runs of Atari models."""

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.formatting import format_count
from gazewave.core.progress import Progress
from gazewave.models.atari.run import AtariRun
from gazewave.models.run_directory import RunState
from gazewave.study.layout import Study
from gazewave.workflows._arguments import resolve_path
from gazewave.workflows.atari.datasets import list_atari_trials
from gazewave.workflows.runs import list_run_directories


def list_finished_atari_runs(study: Study) -> tuple[list[AtariRun], list[str]]:
    """Return the finished Atari runs of `study`, newest first, and a note on each skipped run."""
    dated_runs = []
    notes = []
    for run in map(AtariRun, list_run_directories(study)):
        try:
            if not (run.record_file.exists() and run.read_record_values() and run.is_atari):
                continue
            if run.state is RunState.FINISHED:
                dated_runs.append((run.record.created, run))
            else:
                notes.append(f"{run.directory.name} is skipped: it has not finished.")
        except (GazewaveError, OSError) as error:
            notes.append(f"{run.directory.name} is skipped: {format_error(error)}")
    return [run for _, run in sorted(dated_runs, key=lambda pair: pair[0], reverse=True)], notes


def list_current_atari_runs(study: Study) -> tuple[list[AtariRun], list[str]]:
    """Return the finished runs whose trials are all still in `study`, and a note on each other run.

    A trial leaves the study when its participant withdraws, for example.
    """
    identities = {trial.identity for trial in list_atari_trials(study)}
    current_runs = []
    runs, notes = list_finished_atari_runs(study)
    for run in runs:
        if all(trial.identity in identities for trial in run.trials):
            current_runs.append(run)
        else:
            notes.append(
                f"{run.directory.name} is skipped: a trial that it used is no longer in the study."
            )
    return current_runs, notes


def write_predictions(
    run: str, trial: str, out: str, progress: Progress, overwrite: bool = False
) -> str:
    """Call `predict_frames`, and return a one-line summary instead of the array."""
    from gazewave.workflows.atari.prediction import predict_frames

    frame_count = len(predict_frames(run, trial, out, progress, overwrite))
    record = AtariRun(resolve_path(run)).record
    content = "action probabilities" if record.is_policy else "gaze maps"
    qualifier = ", from a model of simulated data," if record.simulated else ""
    return f"Wrote {content} for {format_count(frame_count, 'frame')}{qualifier} to {out}"
