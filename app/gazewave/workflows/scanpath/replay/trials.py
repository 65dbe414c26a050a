"""Pair human trials with the scanpaths that a model sampled for them."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from gazewave.core.errors import GazewaveError
from gazewave.core.grouping import group_by
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import parse_prediction, read_entries
from gazewave.models.run_directory import RunState, ScanpathRun
from gazewave.study.layout import Study
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows.runs import find_run, list_run_directories
from gazewave.workflows.scanpath.datasets import datasets, select_scanpath_dataset
from gazewave.workflows.study.lifecycle import open_study


@dataclass(frozen=True)
class ReplayTrial:
    """A human scanpath, and a model's samples for the same trial."""

    human: Scanpath
    samples: tuple[Scanpath, ...] = ()
    # The Sequence Score of each sample against `human`.
    sequence_scores: tuple[float, ...] = ()
    # Whether this participant or this stimulus was held out of training.
    left_out: bool = False


def load_replay(
    study: PathOrStudy, run: PathOrStudy | None = None, data: str | None = None
) -> list[ReplayTrial]:
    """Load human trials, each with the scanpaths that a finished run sampled for it.

    Parameters
    ----------
    study : str, Path or Study
        The study.
    run : str or Path, optional
        A run directory, or its name in the study's `training` directory. Without a run, the
        trials have no samples.
    data : str, optional
        The name of the dataset to load if `run` is None. Required if there are several.

    Returns
    -------
    list of ReplayTrial
        Held-out trials first. Each has `human` and `samples` (scanpaths with `x_px`, `y_px` and
        `duration_ms`), one of `sequence_scores` per sample, and `left_out`.

    Raises
    ------
    GazewaveError
        If the dataset is unknown, or the run is unfinished, damaged or trained on trials that
        the study no longer has.
    """
    all_datasets = datasets(study)
    if run is None:
        return [
            ReplayTrial(trial)
            for trial in all_datasets[select_scanpath_dataset(all_datasets, data, study)]
        ]
    return load_run_trials(study, all_datasets, find_run(open_study(study), run))


def load_run_trials(
    study: PathOrStudy,
    all_datasets: dict[str, list[Scanpath]],
    run: ScanpathRun,
    trial_keys: Collection[str] = (),
) -> list[ReplayTrial]:
    """Return the trials of `run` with its samples: those in `trial_keys`, or all if it is empty."""
    run_directory = run.directory
    record = run.record
    if run.state is not RunState.FINISHED:
        raise GazewaveError(f"{run_directory} has not finished, so it has no predictions yet.")
    human_trials = {trial.key: trial for trial in all_datasets.get(record.data, ())}
    keys = [
        key for key in (*record.left_out_trials, *record.training_trials) if key in human_trials
    ]
    if not keys:
        raise GazewaveError(
            f"The trials that {run_directory} was trained on have changed or are missing in "
            f"{resolve_path(study)}. Preprocess with the settings that were used then, or train "
            "again."
        )
    held_out_keys = set(record.left_out_trials)
    try:
        entries = group_by(read_entries(run.predictions_file), lambda entry: entry["trial_key"])
        scores = run.read_scores()["sequence_score_by_trial"]
        return [
            ReplayTrial(
                human_trials[key],
                tuple(parse_prediction(human_trials[key], entry) for entry in entries[key]),
                tuple(scores[key]),
                key in held_out_keys,
            )
            for key in keys
            if not trial_keys or key in trial_keys
        ]
    except KeyError, TypeError, ValueError:
        raise GazewaveError(f"The predictions or scores in {run_directory} are damaged.") from None


def find_finished_scanpath_runs(study: Study) -> list[ScanpathRun]:
    """Return the finished scanpath runs of `study`, newest first."""
    runs = []
    for run in map(ScanpathRun, list_run_directories(study)):
        with suppress(GazewaveError, OSError):
            if run.state is RunState.FINISHED and not run.is_atari:
                runs.append((run.predictions_file.stat().st_mtime, run))
    return [run for _, run in sorted(runs, key=lambda pair: -pair[0])]
