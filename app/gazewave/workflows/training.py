"""Train a model of any family on a study, or resume a run that was stopped."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

from gazewave.core.errors import GazewaveError
from gazewave.core.progress import Progress, ignore_progress
from gazewave.models.run_directory import RunState, TrainingRunDirectory
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows._operations import register_operation
from gazewave.workflows.families import find_model_family, get_family, read_run_family_name
from gazewave.workflows.runs import find_run
from gazewave.workflows.study.lifecycle import open_study

MAX_SEED = 2**31 - 1


class TrainingResult(TypedDict):
    """The result of `train` and `resume`."""

    simulated: bool
    # The metrics by name, on the training data and on any held-out data.
    training: dict[str, Any]
    left_out: NotRequired[dict[str, Any]]
    notes: list[str]
    # Scanpath models only.
    left_out_participants: NotRequired[list[str]]
    left_out_slides: NotRequired[int]
    # Atari models only.
    game: NotRequired[str]
    method: NotRequired[str]
    ranked: NotRequired[str]
    rollouts: NotRequired[dict[str, Any]]


@register_operation("training")
def train(
    study: PathOrStudy,
    model: str,
    out: PathOrStudy,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = ignore_progress,
) -> TrainingResult:
    """Train a model on one of the study's datasets, and score it.

    Parameters
    ----------
    study : path or Study
        The study. For a scanpath model, it is preprocessed first if necessary.
    model : str
        The name of a scanpath model, such as "scanpath", or of an Atari model, such as "bc".
    out : path
        A new or empty directory for the run.
    seed : int
        The random seed, from 0 to 2**31 - 1.
    settings : mapping, optional
        The model's settings, and those of the split. `data` is the name of one of the study's
        `datasets`, or of its `plays` for an Atari model. `leave_out` lists participants who are
        scored but not trained on; for an Atari model it may also list trials. `leave_out_slides`
        is a number of slides to hold out from a scanpath model, the last by name; all layouts of
        one Stroop word and ink count as one slide. `game` selects an Atari game.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`, which leaves a run that can be resumed.

    Returns
    -------
    TrainingResult
        The metrics on the `training` data and on any `left_out` data, such as `gain_bits` in bits
        per fixation; the `rollouts` of an Atari policy; whether the data is `simulated`; and
        `notes` on data that could not be used.

    Raises
    ------
    GazewaveError
        If `model` or a setting is invalid, `out` is not empty, the dataset is missing or
        ambiguous, or training diverges.
    """
    validate_seed(seed)
    model = model.strip().lower()
    run_directory = resolve_path(out)
    TrainingRunDirectory.require_empty_directory(run_directory)
    family = find_model_family(model)(study, progress)
    plan = family.plan_run(model, seed, settings or {})
    with family.create_run(plan, run_directory):
        scores = family.continue_training(run_directory)
    return cast(TrainingResult, scores | {"notes": plan.notes})


@register_operation("training")
def resume(
    study: PathOrStudy, run: PathOrStudy, progress: Progress = ignore_progress
) -> TrainingResult:
    """Continue a stopped run from its last epoch, to the result of an uninterrupted run.

    Parameters
    ----------
    study : path or Study
        The study that the run was started on.
    run : path
        The run's directory, or its name in the study's `training` directory.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    TrainingResult
        As from `train`, with empty `notes`.

    Raises
    ------
    GazewaveError
        If the run has finished, another process is training it, or its data has changed.
    """
    stopped_run = find_run(open_study(study), run)
    if stopped_run.state is RunState.FINISHED:
        raise GazewaveError(f"{run} has finished, so there is nothing to resume.")
    family = get_family(read_run_family_name(stopped_run.directory))(study, progress)
    return cast(TrainingResult, family.continue_training(stopped_run.directory) | {"notes": []})


def validate_seed(seed: int) -> None:
    """Raise `GazewaveError` unless `seed` is from 0 to `MAX_SEED`."""
    if not 0 <= seed <= MAX_SEED:
        raise GazewaveError(f"The seed is {seed}. Give one from 0 to {MAX_SEED}.")
