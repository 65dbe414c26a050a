"""Predict scanpaths and next fixations with a trained model."""

import io
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically
from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS, Array
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import read_scanpaths, write_entries
from gazewave.models.run_directory import ScanpathRun
from gazewave.study.layout import find_study_root
from gazewave.study.operations import track_operation
from gazewave.study.participants.provenance import PREDICTION
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows._output_paths import validate_output_file
from gazewave.workflows.scanpath.digests import validate_detector
from gazewave.workflows.scanpath.provenance import get_participant_keys
from gazewave.workflows.study.provenance import record_prediction
from gazewave.workflows.training import validate_seed

MAX_SCANPATH_COUNT = 1_000_000
_TRIAL_BATCH_SIZE = 2000


def predict(
    run: PathOrStudy,
    trials: PathOrStudy,
    samples: int,
    out: PathOrStudy | None = None,
    seed: int = 0,
    progress: Progress = ignore_progress,
    overwrite: bool = False,
) -> list[Scanpath]:
    """Sample scanpaths for each trial of a scanpath file, conditioned on its first fixation only.

    Parameters
    ----------
    run : path
        The directory of a finished run of a scanpath model.
    trials : path
        A scanpath JSON file.
    samples : int
        The number of scanpaths per trial. The total may not exceed 1,000,000.
    out : path, optional
        A JSON file to write the scanpaths to.
    seed : int
        The random seed, from 0 to 2**31 - 1.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.
    overwrite : bool
        Whether to replace an existing `out`.

    Returns
    -------
    list of Scanpath
        `samples` scanpaths for each trial, in trial order, with `x_px`, `y_px` and `duration_ms`.

    Raises
    ------
    GazewaveError
        If the run has not finished, the trials lack an input that the model needs, `samples` is out
        of range, or `out` exists without `overwrite`.
    """
    validate_seed(seed)
    # Samples contain a participant's real first fixation, so a withdrawal must know of this call.
    study_root = find_study_root(resolve_path(trials))
    with track_operation(study_root, PREDICTION) if study_root else nullcontext():
        scanpath_run, input_trials = _load_inputs(run, trials, out, overwrite)
        if not 0 < samples * len(input_trials) <= MAX_SCANPATH_COUNT:
            raise GazewaveError(
                f"Asked for {samples} samples of each of {len(input_trials)} trials. Ask for at "
                f"least one each, and at most {MAX_SCANPATH_COUNT:,} in all."
            )
        from gazewave.models.scanpath.loading import iter_prediction_entries, load_model

        samples_by_trial = load_model(scanpath_run).sample(input_trials, samples, seed, progress)
        if out is not None:
            write_entries(
                resolve_path(out),
                iter_prediction_entries(scanpath_run.record, input_trials, samples_by_trial),
            )
            record_prediction(
                scanpath_run.directory,
                resolve_path(trials),
                resolve_path(out),
                lambda study: get_participant_keys(study, input_trials),
            )
    scanpaths = (scanpath for trial_samples in samples_by_trial for scanpath in trial_samples)
    return [
        replace(scanpath, simulated=True) if scanpath_run.record.simulated else scanpath
        for scanpath in scanpaths
    ]


def predict_next(
    run: PathOrStudy,
    trials: PathOrStudy,
    out: PathOrStudy | None = None,
    progress: Progress = ignore_progress,
    overwrite: bool = False,
) -> Array:
    """Predict the location of the fixation that follows the last one of each trial.

    Parameters
    ----------
    run : path
        The directory of a finished run of a scanpath model.
    trials : path
        A scanpath JSON file.
    out : path, optional
        A `.npy` file to write the maps to.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.
    overwrite : bool
        Whether to replace an existing `out`.

    Returns
    -------
    ndarray of shape (trials, 20, 32)
        The probability of each patch of the slide, by row and column. Each map sums to 1.

    Raises
    ------
    GazewaveError
        If the run has not finished, the trials lack an input that the model needs, or `out` exists
        without `overwrite`.
    """
    scanpath_run, input_trials = _load_inputs(run, trials, out, overwrite)
    from gazewave.models.scanpath.loading import load_model

    model = load_model(scanpath_run)
    maps = np.empty((len(input_trials), GRID_ROWS, GRID_COLUMNS))
    for batch_start in range(0, len(input_trials), _TRIAL_BATCH_SIZE):
        progress(Step(batch_start, len(input_trials), "Predicting the next fixations"))
        batch = slice(batch_start, batch_start + _TRIAL_BATCH_SIZE)
        maps[batch] = [
            trial_maps[-1] for trial_maps in model.predict_next_maps(input_trials[batch])
        ]
    maps /= maps.sum(axis=(1, 2), keepdims=True)
    if out is not None:
        buffer = io.BytesIO()
        np.save(buffer, maps)
        write_atomically(resolve_path(out), buffer.getvalue())
        record_prediction(
            scanpath_run.directory,
            resolve_path(trials),
            resolve_path(out),
            lambda study: get_participant_keys(study, input_trials),
        )
    return maps


def _load_inputs(
    run: PathOrStudy, trials: PathOrStudy, out: PathOrStudy | None, overwrite: bool
) -> tuple[ScanpathRun, list[Scanpath]]:
    scanpath_run = ScanpathRun(resolve_path(run))
    source = resolve_path(trials)
    record = scanpath_run.record
    scanpath_run.require_finished(record.settings.epochs)
    if not (input_trials := read_scanpaths(source)):
        raise GazewaveError(f"{source} contains no trials.")
    try:
        record.validate_trials(input_trials)
    except GazewaveError as error:
        raise GazewaveError(f"{source}: {error}") from None
    validate_detector(scanpath_run)
    if out is not None:
        images = {trial.slide.image_path for trial in input_trials if trial.slide.image_path}
        validate_output_file(
            resolve_path(out), overwrite, [source, scanpath_run.directory, *images]
        )
    return scanpath_run, input_trials
