"""Train an Atari run to completion, and write its final scores."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

from gazewave.analysis.atari.frame_cache import PlayArrays
from gazewave.core.files import write_json
from gazewave.core.progress import Progress, Step
from gazewave.models.atari.dataset import FrameDataset
from gazewave.models.atari.loading import create_network
from gazewave.models.atari.policy import AtariPolicy
from gazewave.models.atari.rollouts import score_rollouts
from gazewave.models.atari.run import AtariRun
from gazewave.models.atari.settings import ATARI_MODELS, PolicySettings
from gazewave.models.atari.split import PlaySegment
from gazewave.models.atari.trainer import AtariTrainer
from gazewave.models.device import get_module_device
from gazewave.models.rng import seed_weight_initialization
from gazewave.models.run_directory import RunState
from gazewave.models.training_loop import train_with_checkpoints

# Frames evaluated for each point of a learning curve, and for the final training-set metrics.
_CURVE_FRAME_COUNT = 200
_FINAL_TRAINING_FRAME_COUNT = 2000
# Every run plays the same evaluation episodes, whatever its training seed.
_ROLLOUT_SEED = 0


def train_run(run: AtariRun, arrays: Mapping[str, PlayArrays], progress: Progress) -> None:
    """Train `run`, from its checkpoint if it has one. `arrays` is keyed by trial identity."""
    record = run.record
    if record.has_predictor and run.predictor.state is not RunState.FINISHED:
        _train_predictor(run, arrays, progress)
    training = _create_dataset(record.training, arrays)
    held_out = _create_dataset(record.left_out, arrays)
    trainer_type = pkgutil.resolve_name(ATARI_MODELS[record.model].trainer_import_path)
    with seed_weight_initialization(record.seed):
        network = create_network(run)
        trainer: AtariTrainer = trainer_type(record, network, training)
    for dataset in (training, held_out):
        dataset.cache_auxiliary_inputs(network.compute_auxiliary_inputs, run.directory, progress)
    training.cache_on_device(get_module_device(network))

    def evaluate_epoch(epoch: int) -> dict[str, float]:
        return {
            f"{split_name}_{name}": value
            for split_name, dataset in (("training", training), ("left_out", held_out))
            if dataset
            for name, value in trainer.compute_metrics(dataset, epoch, _CURVE_FRAME_COUNT).items()
        }

    train_with_checkpoints(run, trainer, evaluate_epoch, progress)

    epoch_count = record.settings.total_epoch_count
    progress(Step(epoch_count, epoch_count, "Scoring"))
    scores: dict[str, Any] = {"simulated": record.simulated, "game": record.game}
    scores["method"] = record.method
    training_metrics = trainer.compute_metrics(training, epoch_count, _FINAL_TRAINING_FRAME_COUNT)
    scores["training"] = {"frames": len(training)} | training_metrics
    if held_out:
        held_out_metrics = trainer.compute_metrics(held_out, epoch_count, None)
        scores["left_out"] = {"frames": len(held_out)} | held_out_metrics
    scores |= trainer.describe_training()
    if isinstance(network, AtariPolicy) and (episode_count := network.settings.rollouts):
        scores["rollouts"] = score_rollouts(run, episode_count, _ROLLOUT_SEED, progress)
    run.finish(scores)


def _train_predictor(run: AtariRun, arrays: Mapping[str, PlayArrays], progress: Progress) -> None:
    """Train the gaze predictor on the policy's split, so that it never sees the held-out frames."""
    record = run.record
    settings = run.record.settings
    assert isinstance(settings, PolicySettings)
    changes = {"model": settings.predictor, "settings": settings.predictor_settings}
    values = record.copy_with(changes, run.directory).model_dump(mode="json")
    write_json(run.predictor.record_file, values)
    train_run(
        run.predictor,
        arrays,
        lambda step: progress(step._replace(label=f"The gaze predictor. {step.label}")),
    )


def _create_dataset(
    segments: Sequence[PlaySegment], arrays: Mapping[str, PlayArrays]
) -> FrameDataset:
    return FrameDataset(
        [(arrays[segment.play.identity], range(segment.first, segment.end)) for segment in segments]
    )
