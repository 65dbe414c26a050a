"""Partial scanpaths and their trials, as tensors. Positions are in patches of a 32 × 20 grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS, Array
from gazewave.core.progress import Progress, ignore_progress
from gazewave.core.scanpath import Scanpath
from gazewave.models.recipe import Recipe
from gazewave.models.scanpath.beliefs import compute_box_coverage
from gazewave.models.scanpath.image_features import get_image_features

GRID = torch.tensor((GRID_COLUMNS, GRID_ROWS))
PATCH_COUNT = GRID_ROWS * GRID_COLUMNS
# Older fixations are dropped, which keeps the cost linear in a scanpath's length.
HISTORY_LENGTH = 12


class Histories(NamedTuple):
    """A batch of partial scanpaths, each of which ends at its latest fixation.

    Attributes
    ----------
    trial : Tensor, shape (histories,)
        The index of each history's trial in `Scenes.trials`.
    recent : Tensor, shape (histories, HISTORY_LENGTH, 3)
        x and y in patches and duration in seconds, latest first, padded with the first fixation.
    fixation_count : Tensor, shape (histories,)
        The number of fixations so far.
    elapsed_s : Tensor, shape (histories,)
        The sum of their durations in seconds.
    hit_count : Tensor, shape (histories,)
        How many of them were on the target.
    eeg : Tensor, shape (histories, features)
        Standardized EEG features. A model without EEG has 0 features.
    """

    trial: Tensor
    recent: Tensor
    fixation_count: Tensor
    elapsed_s: Tensor
    hit_count: Tensor
    eeg: Tensor

    def select(self, index: Tensor) -> Histories:
        """Return the histories at `index`."""
        return Histories(*(field[index.to(field.device)] for field in self))

    def to(self, device: torch.device) -> Histories:
        """Return the histories on `device`."""
        return Histories(*(field.to(device) for field in self))

    def append_fixation(self, fixation: Tensor, hit: Tensor) -> Histories:
        """Return the histories extended by `fixation` (x, y, seconds). `hit` marks target hits."""
        recent = torch.cat((fixation[:, None], self.recent[:, :-1]), dim=1)
        elapsed_s = self.elapsed_s + fixation[:, 2]
        return Histories(
            self.trial, recent, self.fixation_count + 1, elapsed_s, self.hit_count + hit, self.eeg
        )


class Examples(NamedTuple):
    """Training examples: the history at each fixation, and what followed it.

    Attributes
    ----------
    histories : Histories
        The scanpath up to and including each fixation.
    stops : Tensor, shape (examples,)
        Whether the scanpath ended there.
    following : Tensor, shape (examples, 3)
        The next fixation's x and y in patches and duration in seconds. Undefined where `stops`.
    lands : Tensor, shape (examples,)
        Whether there is a next fixation and it is on the slide.
    """

    histories: Histories
    stops: Tensor
    following: Tensor
    lands: Tensor

    def select(self, index: Tensor) -> Examples:
        """Return the examples at `index`."""
        return Examples(
            self.histories.select(index), *(field[index.to(field.device)] for field in self[1:])
        )


class Scenes:
    """The slides, tasks and targets of a list of trials, as tensors on one device.

    Attributes
    ----------
    slide, task : Tensor, shape (trials,)
        The index of each trial's slide, and of its task in the vocabulary.
    target : Tensor, shape (trials, 2, 2)
        The target's corner and size in patches. The size is 0 without a target.
    regions : Tensor, shape (slides, 20, 32)
        The fraction of each patch that regions cover.
    features : Tensor, shape (slides, 640, 768), or None
        DINOv2 features, if the model uses images.
    """

    def __init__(
        self,
        trials: Sequence[Scanpath],
        recipe: Recipe,
        device: torch.device,
        progress: Progress = ignore_progress,
    ) -> None:
        self.trials = trials
        self._vocabulary = recipe.vocabulary
        self.device = device
        slides = {
            slide: index
            for index, slide in enumerate(dict.fromkeys(trial.slide for trial in trials))
        }
        self.slide = torch.tensor([slides[trial.slide] for trial in trials], device=device)
        tasks = [recipe.vocabulary.tasks.index(trial.task) for trial in trials]
        self.task = torch.tensor(tasks, device=device)
        self.px_per_patch = np.array([trial.slide.size_px for trial in trials]) / GRID.numpy()
        boxes_px = np.array([trial.target or (0, 0, 0, 0) for trial in trials]).reshape(-1, 2, 2)
        # Converted to float32 first, since MPS has no float64.
        self.target = torch.tensor(boxes_px / self.px_per_patch[:, None]).float().to(device)
        blank = np.zeros((GRID_ROWS, GRID_COLUMNS))
        coverage = [
            sum(
                (compute_box_coverage(region.box, slide.size_px) for region in slide.regions), blank
            )
            for slide in slides
        ]
        self.regions = torch.tensor(np.array(coverage)).float().clamp(max=1).to(device)
        self.features = None
        if recipe.uses_images:
            self.features = get_image_features(list(slides), progress).to(device)

    def is_on_target(self, trial: Tensor, position: Tensor) -> Tensor:
        """Return whether each `position`, in patches, is inside the target of its `trial`."""
        corner, size = self.target[trial].unbind(1)
        return ((position > corner) & (position < corner + size)).all(dim=1)

    def examples(self) -> Examples:
        """Return one example for each fixation of each trial, in order."""
        lengths = torch.tensor([len(trial) for trial in self.trials])
        trial = torch.arange(len(lengths)).repeat_interleave(lengths)
        rows = [
            np.column_stack((scanpath.x_px, scanpath.y_px, scanpath.duration_ms / 1000))
            for scanpath in self.trials
        ]
        fixations_float64 = torch.from_numpy(np.concatenate(rows))
        fixations_float64[:, :2] /= torch.from_numpy(self.px_per_patch)[trial]
        index = torch.arange(len(trial))
        first_index = (lengths.cumsum(0) - lengths)[trial]
        hits = (
            self.is_on_target(
                trial.to(self.device), fixations_float64[:, :2].float().to(self.device)
            )
            .cpu()
            .double()
        )

        def accumulate_within_trial(values: Tensor) -> Tensor:
            total = values.cumsum(0)
            return (total - total[first_index] + values[first_index]).float()

        eeg = torch.zeros(len(trial), 0)
        if scale := self._vocabulary.eeg:
            eeg = torch.from_numpy(scale.standardize_by_fixation(self.trials)).float()
        fixations = fixations_float64.float()
        fixation_count = index - first_index + 1
        recent = fixations[
            (index[:, None] - torch.arange(HISTORY_LENGTH)).maximum(first_index[:, None])
        ]
        histories = Histories(
            trial,
            recent,
            fixation_count,
            accumulate_within_trial(fixations_float64[:, 2]),
            accumulate_within_trial(hits),
            eeg,
        )
        stops = fixation_count == lengths[trial]
        following = fixations.roll(-1, 0)
        lands = ~stops & ((following[:, :2] >= 0) & (following[:, :2] <= GRID)).all(dim=1)
        outcomes = (field.to(self.device) for field in (stops, following, lands))
        return Examples(histories.to(self.device), *outcomes)


def split_by_trial(maps: Tensor, trials: Sequence[Scanpath]) -> list[Array]:
    """Split `maps`, which has a row for each fixation of `trials`, into an array per trial."""
    return [trial_maps.numpy() for trial_maps in maps.cpu().split([len(trial) for trial in trials])]


def to_patch_index(position: Tensor) -> Tensor:
    """Return the row-major index of the patch at each `position`, clamped to the grid."""
    column = position[..., 0].long().clamp(0, GRID_COLUMNS - 1)
    return position[..., 1].long().clamp(0, GRID_ROWS - 1) * GRID_COLUMNS + column


def make_blur_matrix(size: int, sd_patches: float) -> Tensor:
    """Return a (size, size) Gaussian blur of `sd_patches`, whose rows each sum to 1."""
    offsets = torch.arange(size)[:, None] - torch.arange(size)
    return (-0.5 * (offsets / sd_patches) ** 2).softmax(dim=1)


def blur_maps(maps: Tensor, sd_patches: float) -> Tensor:
    """Blur `maps` of shape (..., 20, 32) by a Gaussian of `sd_patches`, preserving their sums."""
    row_blur, column_blur = (
        make_blur_matrix(size, sd_patches).to(maps.device) for size in (GRID_ROWS, GRID_COLUMNS)
    )
    return row_blur.T @ maps @ column_blur
