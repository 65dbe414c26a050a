"""Baseline models: a fixation density for each task, and a kernel Markov chain on top of it."""

from collections.abc import Iterator, Sequence
from itertools import product

import torch
from torch import Tensor

from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS
from gazewave.core.progress import Progress
from gazewave.core.scanpath import Scanpath
from gazewave.models.checkpoint import Parts
from gazewave.models.recipe import Recipe
from gazewave.models.scanpath.histories import (
    PATCH_COUNT,
    Histories,
    Scenes,
    blur_maps,
    to_patch_index,
)
from gazewave.models.scanpath.stepwise import Stepwise

# Candidate smoothing parameters, selected by cross-validation over the training participants.
_LANDING_SD_PATCHES = (0.3, 0.5, 0.8, 1.3, 2)
_START_SD_PATCHES = (1, 2, 4)
# How many saccades of the task's density the Markov chain adds to each start patch.
_DENSITY_PSEUDOCOUNTS = (2, 20)
_FOLD_COUNT = 3
_UNIFORM_PSEUDOCOUNT = 20.0
_MAX_SCANPATH_LENGTH = 200


class BaselineModel(Stepwise):
    """The `density` and `markov` models.

    The buffer names are checkpoint keys. `chances` has the next patch's probabilities, with shape
    (tasks, start patches, 640), and `stopping` the stop probability at each scanpath length.
    """

    chances: Tensor
    stopping: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        start_count = PATCH_COUNT if recipe.model == "markov" else 1
        self.register_buffer(
            "chances", torch.ones(len(recipe.vocabulary.tasks), start_count, PATCH_COUNT)
        )
        self.register_buffer("stopping", torch.ones(_MAX_SCANPATH_LENGTH))

    def log_maps(self, scenes: Scenes, histories: Histories) -> Tensor:
        """Return each next patch's log probability after `histories`, (histories, 640)."""
        trial = histories.trial[:, None]
        start = (
            _flip_by_target(scenes, trial, to_patch_index(histories.recent[:, :1]))
            % self.chances.shape[1]
        )
        return self.chances[
            scenes.task[trial], start, _flip_by_target(scenes, trial, torch.arange(PATCH_COUNT))
        ].log()

    def stop_chance(self, scenes: Scenes, histories: Histories) -> Tensor:
        """Return the training stop frequency at the length of each of `histories`."""
        return self.stopping[histories.fixation_count.clamp(max=_MAX_SCANPATH_LENGTH - 1)]


class BaselineTrainer:
    """A trainer that fits a baseline by counting and smoothing, in one epoch."""

    iterations = 1

    def __init__(self, recipe: Recipe, trials: Sequence[Scanpath], progress: Progress) -> None:
        self.model = BaselineModel(recipe)
        self._trials = trials
        self.parts: Parts = {"model": self.model}

    def epoch(self, number: int, generator: torch.Generator) -> Iterator[dict[str, float]]:
        """Fit the model, and yield once, with no losses."""
        model = self.model
        scenes = self.model.scenes(self._trials)
        examples = scenes.examples()
        model.count(examples)
        lengths = examples.histories.fixation_count.clamp(max=_MAX_SCANPATH_LENGTH - 1)
        reached_counts, stopped_counts = (
            values.bincount(minlength=_MAX_SCANPATH_LENGTH)
            for values in (lengths, lengths[examples.stops])
        )
        model.stopping.copy_((stopped_counts / reached_counts).nan_to_num(1.0))

        saccades = examples.select(examples.lands.nonzero().squeeze(1))
        trial = saccades.histories.trial
        task = scenes.task[trial]
        end = _flip_by_target(scenes, trial, to_patch_index(saccades.following))
        start = (
            _flip_by_target(scenes, trial, to_patch_index(saccades.histories.recent[:, 0]))
            % model.chances.shape[1]
        )
        fold = _assign_folds(self._trials)[trial]

        def estimate_probabilities(is_included: Tensor, smoothing: tuple[float, ...]) -> Tensor:
            counts = torch.zeros_like(model.chances)
            counts.index_put_(
                (task[is_included], start[is_included], end[is_included]),
                torch.tensor(1.0),
                accumulate=True,
            )
            return _smooth_counts(counts, *smoothing)

        def score_smoothing(smoothing: tuple[float, ...]) -> float:
            held_out_probabilities = []
            for fold_index in range(_FOLD_COUNT):
                probabilities = estimate_probabilities(fold != fold_index, smoothing)
                held_out_probabilities.append(probabilities[task, start, end][fold == fold_index])
            return float(torch.cat(held_out_probabilities).log().sum())

        markov_grids = (
            (_START_SD_PATCHES, _DENSITY_PSEUDOCOUNTS) if model.chances.shape[1] > 1 else ()
        )
        best_smoothing = max(product(_LANDING_SD_PATCHES, *markov_grids), key=score_smoothing)
        model.chances.copy_(estimate_probabilities(fold >= 0, best_smoothing))
        yield {}


def _assign_folds(trials: Sequence[Scanpath]) -> Tensor:
    """Return the fold of each of `trials`: by participant, or by trial with one participant."""
    participants = sorted({trial.participant for trial in trials})
    if len(participants) == 1:
        return torch.arange(len(trials)) % _FOLD_COUNT
    indices = {participant: index for index, participant in enumerate(participants)}
    return torch.tensor([indices[trial.participant] for trial in trials]) % _FOLD_COUNT


def _flip_by_target(scenes: Scenes, trial: Tensor, patch: Tensor) -> Tensor:
    """Mirror `patch` vertically if the target is in the lower half (counterbalancing)."""
    corner, size = scenes.target[trial, :, 1].unbind(-1)
    mirrored = (GRID_ROWS - 1 - patch // GRID_COLUMNS) * GRID_COLUMNS + patch % GRID_COLUMNS
    return torch.where(corner + size / 2 > GRID_ROWS / 2, mirrored, patch)


def _smooth_counts(
    counts: Tensor, end_sd: float, start_sd: float = 0, density_pseudocount: float = 0
) -> Tensor:
    grid = (GRID_ROWS, GRID_COLUMNS)
    counts = blur_maps(counts.unflatten(2, grid), end_sd).flatten(2)
    density = counts.sum(dim=1, keepdim=True) + _UNIFORM_PSEUDOCOUNT / PATCH_COUNT
    density /= density.sum(dim=2, keepdim=True)
    if not start_sd:
        return density
    # 2πσ² scales the start kernel to a peak of 1, so that its sums are comparable with counts.
    transitions = (
        blur_maps(counts.mT.unflatten(2, grid), start_sd).flatten(2).mT * 6.283 * start_sd**2
    )
    transitions = transitions + density_pseudocount * density
    return transitions / transitions.sum(dim=2, keepdim=True)
