"""Predict gaze or actions for recorded Atari frames, and run rollouts of a policy."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from gazewave.core.atari import ACTIONS, OBSERVATION_SIZE_PX
from gazewave.core.errors import GazewaveError
from gazewave.core.files import open_atomic_file
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.models.atari.run import AtariRun
from gazewave.models.atari.settings import MAX_EPISODE_COUNT
from gazewave.study.layout import Study
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows._output_paths import validate_output_file
from gazewave.workflows.atari.datasets import (
    get_atari_participant_keys,
    list_atari_trials,
    open_external_trial,
)
from gazewave.workflows.study.provenance import record_prediction
from gazewave.workflows.training import validate_seed

if TYPE_CHECKING:
    from gazewave.analysis.atari.frame_cache import PlayArrays


class RolloutResult(TypedDict):
    """The result of `rollout`. `low` and `high` are None if there are too few games."""

    scores: list[float]
    mean: float
    low: float | None
    high: float | None
    cut_off: int
    random_scores: list[float]
    random_mean: float
    random_low: float | None
    random_high: float | None
    random_cut_off: int
    seed: int
    most_frames: int
    game: str
    simulated: bool


def predict_frames(
    run: PathOrStudy,
    trial: PathOrStudy,
    out: PathOrStudy,
    progress: Progress = ignore_progress,
    overwrite: bool = False,
) -> NDArray[np.float32]:
    """Predict gaze or actions for each frame of an Atari-HEAD trial.

    Each prediction uses only the frames up to and including its own.

    Parameters
    ----------
    run : path
        The directory of a finished run of an Atari model.
    trial : path
        The trial's `.txt` file, or its archive or directory of frames.
    out : path
        The `.npy` file to write.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.
    overwrite : bool
        Whether to replace an existing `out`.

    Returns
    -------
    ndarray of float32
        `out`, memory-mapped. For a gaze model, maps of shape (frames, 84, 84) that each sum to 1.
        For a policy, action probabilities of shape (frames, 18).

    Raises
    ------
    GazewaveError
        If the run has not finished, the trial is of another game, or `out` cannot be replaced.
    """
    atari_run = _open_finished_run(run)
    source = resolve_path(trial)
    out = resolve_path(out)
    record = atari_run.record
    validate_output_file(out, overwrite, [source, atari_run.directory])
    if out.exists() and out.suffix.lower() != ".npy":
        raise GazewaveError(f"{out} is not a .npy file, and would be lost. Choose another name.")
    with open_external_trial(source, progress) as arrays:
        if arrays.play.game not in ("", record.game):
            raise GazewaveError(
                f"{source} is a trial of {arrays.play.game}, and {run} was trained on "
                f"{record.game}."
            )
        # The copy's memory maps are released when the call returns. Windows cannot delete their
        # files before that.
        _write_frame_predictions(atari_run, replace(arrays), out, progress)
    record_prediction(
        atari_run.directory, source, out, lambda study: _find_trial_participants(study, source)
    )
    return np.asarray(np.load(out, mmap_mode="r"))


def rollout(
    run: PathOrStudy, episodes: int = 30, seed: int = 0, progress: Progress = ignore_progress
) -> RolloutResult:
    """Run a policy for complete games, with the action set and frame format that it was trained on.

    Parameters
    ----------
    run : path
        The directory of a finished run of an Atari policy.
    episodes : int
        The number of games, from 1 to 10,000.
    seed : int
        The seed of the emulator and of action sampling.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    RolloutResult
        `scores`: each game's score, in game points. `mean`, and its 95% confidence interval from
        `low` to `high`. `cut_off`: the number of games truncated at `most_frames`. The same for a
        random policy, as `random_mean` and so on. `game`, and whether the run's data is
        `simulated`.

    Raises
    ------
    GazewaveError
        If the run is not a finished policy, or `episodes` or `seed` is out of range.
    """
    validate_seed(seed)
    atari_run = _open_finished_run(run)
    record = atari_run.record
    atari_run.get_policy_settings()  # Raises unless the run is a policy.
    if not 0 < episodes <= MAX_EPISODE_COUNT:
        raise GazewaveError(f"Asked for {episodes} episodes. Ask for 1 to {MAX_EPISODE_COUNT:,}.")
    from gazewave.models.atari.rollouts import score_rollouts

    scores = score_rollouts(atari_run, episodes, seed, progress)
    return cast(RolloutResult, scores | {"game": record.game, "simulated": record.simulated})


def _write_frame_predictions(
    atari_run: AtariRun, arrays: PlayArrays, output_path: Path, progress: Progress
) -> None:
    from gazewave.models.atari.dataset import FrameDataset, iter_batches
    from gazewave.models.atari.loading import load_network

    network = load_network(atari_run)
    dataset = FrameDataset.from_trial(arrays)
    shape: tuple[int, ...]
    if atari_run.record.is_policy:
        shape = (len(dataset), len(ACTIONS))
    else:
        shape = (len(dataset), OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX)
    # Write the .npy file batch by batch, since a long trial's maps may not fit in memory.
    with open_atomic_file(output_path) as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for frame_indices in iter_batches(np.arange(len(dataset))):
            progress(Step(int(frame_indices[0]), len(dataset), "Predicting"))
            file.write(
                network.predict_probabilities(dataset.get_observations(frame_indices))
                .astype("<f4")
                .tobytes()
            )


def _find_trial_participants(study: Study, trial_path: Path) -> set[str]:
    parent_directories = trial_path.resolve().parents
    return get_atari_participant_keys(
        trial
        for trial in list_atari_trials(study)
        if study.sourcedata / trial.name in parent_directories
    )


def _open_finished_run(run: PathOrStudy) -> AtariRun:
    atari_run = AtariRun(resolve_path(run))
    atari_run.require_finished(atari_run.record.settings.total_epoch_count)
    return atari_run
