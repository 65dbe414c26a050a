"""Create, load and query any scanpath model through one interface."""

import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from gazewave.core.geometry import Array
from gazewave.core.progress import Progress, ignore_progress
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import to_entry
from gazewave.models.checkpoint import load_checkpoint
from gazewave.models.recipe import Recipe, mask_task_information
from gazewave.models.registry import MODELS
from gazewave.models.rng import make_generator
from gazewave.models.run_directory import RunRecord, ScanpathRun
from gazewave.models.scanpath.environment import ScanpathEnvironment
from gazewave.models.scanpath.irl_model import IrlModel
from gazewave.models.scanpath.stepwise import Stepwise
from gazewave.models.training_loop import Trainer


class ScanpathModelTrainer(Trainer, Protocol):
    """The interface of the trainer of any scanpath model."""

    @property
    def model(self) -> IrlModel | Stepwise:
        """The model that is being trained."""


@dataclass(frozen=True)
class ScanpathPredictor:
    """A scanpath model that applies the `blind` setting to the trials that it is given."""

    model: IrlModel | Stepwise

    def predict_next_maps(self, trials: Sequence[Scanpath]) -> list[Array]:
        """Return (fixations, 20, 32) for each of `trials`: row i predicts fixation i + 1."""
        return self.model.predict_next_maps(self._mask_trials(trials))

    def create_environment(self, trials: Sequence[Scanpath]) -> ScanpathEnvironment:
        """Create the environment of an IRL model for `trials`."""
        assert isinstance(self.model, IrlModel)
        return self.model.create_environment(self._mask_trials(trials))

    def sample_by_index(
        self,
        trials: Sequence[Scanpath],
        trial_indices: Tensor,
        generator: torch.Generator,
        progress: Progress = ignore_progress,
    ) -> list[Scanpath]:
        """Sample a scanpath for each of `trial_indices`, from that trial's first fixation."""
        paths = self.model.sample(self._mask_trials(trials), trial_indices, generator, progress)
        return [
            replace(
                trials[index],
                x_px=path.x_px,
                y_px=path.y_px,
                duration_ms=path.duration_ms,
                eeg=None,
            )
            for index, path in zip(trial_indices.tolist(), paths, strict=True)
        ]

    def sample(
        self,
        trials: Sequence[Scanpath],
        sample_count: int,
        seed: int,
        progress: Progress = ignore_progress,
    ) -> list[list[Scanpath]]:
        """Return `sample_count` scanpaths for each of `trials`, sampled from `seed`."""
        trial_indices = torch.arange(len(trials)).repeat_interleave(sample_count)
        samples = self.sample_by_index(trials, trial_indices, make_generator(seed), progress)
        return [
            samples[start : start + sample_count] for start in range(0, len(samples), sample_count)
        ]

    def _mask_trials(self, trials: Sequence[Scanpath]) -> Sequence[Scanpath]:
        return mask_task_information(trials, self.model.recipe.settings)


def create_trainer(
    recipe: Recipe, trials: Sequence[Scanpath], progress: Progress
) -> ScanpathModelTrainer:
    """Create the trainer registered for `recipe.model`, to be fitted on `trials`."""
    trainer_type = pkgutil.resolve_name(MODELS[recipe.model].trainer_import_path)
    inputs = mask_task_information(trials, recipe.settings)
    trainer: ScanpathModelTrainer = trainer_type(recipe, inputs, progress)
    return trainer


def load_model(run: ScanpathRun) -> ScanpathPredictor:
    """Load the model of `run` from its checkpoint."""
    create_model = pkgutil.resolve_name(MODELS[run.record.model].network_import_path)
    model: IrlModel | Stepwise = create_model(run.record)
    load_checkpoint(run.checkpoint_file, model.checkpoint_parts)
    return ScanpathPredictor(model)


def iter_prediction_entries(
    record: RunRecord, trials: Sequence[Scanpath], samples: Sequence[Sequence[Scanpath]]
) -> Iterator[dict[str, Any]]:
    """Yield the `samples` of `trials` as file entries, marked as predictions of `record`."""
    annotations: dict[str, Any] = {"predicted_by": record.model}
    if not record.predicts_durations:
        annotations["durations"] = "not predicted"
    if record.simulated:
        annotations["simulated"] = True
    for trial, trial_samples in zip(trials, samples, strict=True):
        extra = annotations | {"trial_key": trial.key}
        if record.vocabulary.eeg and trial.eeg is None:
            extra["eeg"] = "not given; the training mean was used"
        for path in trial_samples:
            yield to_entry(path, extra)
