"""The base class of autoregressive scanpath models, which samples scanpaths from their steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS, Array
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.core.scanpath import Scanpath
from gazewave.models.checkpoint import Parts
from gazewave.models.recipe import Recipe
from gazewave.models.rng import sample_from_cdf
from gazewave.models.scanpath.histories import GRID, Examples, Histories, Scenes, split_by_trial

_BATCH_SIZE = 256
_BINS_PER_PATCH = 16
_GRID_LINE_COUNT = GRID_COLUMNS + GRID_ROWS


class Stepwise(nn.Module):
    """The base class of models that predict a scanpath one fixation at a time.

    A subclass implements `log_maps` and `stop_chance`, and must be constructible from `recipe`
    alone. Its trainer must call `count` before the model is sampled.

    Parameters
    ----------
    recipe : Recipe
        The model's configuration.

    Attributes
    ----------
    within : Tensor, shape (104, 16)
        Histograms of fixation positions within each grid column and row, before and after a hit.
    longest : Tensor, shape ()
        The number of fixations in the longest training scanpath.
    """

    within: Tensor
    longest: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        # Positions within a patch are not uniform: a button's edge can cross a patch, and some
        # files accumulate fixations on the frame's edge.
        self.register_buffer("within", torch.ones(2 * _GRID_LINE_COUNT, _BINS_PER_PATCH))
        self.register_buffer("longest", torch.tensor(1))

    @property
    def checkpoint_parts(self) -> Parts:
        """What to load for inference. The trainer's `parts` must have the model under this key."""
        return {"model": self}

    def log_maps(self, scenes: Scenes, histories: Histories) -> Tensor:
        """Return each patch's log probability of being fixated next, if the scanpath continues.

        Parameters
        ----------
        scenes : Scenes
            The trials that `histories` index.
        histories : Histories
            The partial scanpaths to continue.

        Returns
        -------
        Tensor, shape (histories, 640)
            Natural log probabilities over the 20 × 32 patches, in row-major order.
        """
        raise NotImplementedError

    def stop_chance(self, scenes: Scenes, histories: Histories) -> Tensor:
        """Return the probability that each scanpath ends at its latest fixation.

        Parameters
        ----------
        scenes : Scenes
            The trials that `histories` index.
        histories : Histories
            The partial scanpaths.

        Returns
        -------
        Tensor, shape (histories,)
            Probabilities in [0, 1].
        """
        raise NotImplementedError

    def predict_duration_s(
        self, scenes: Scenes, histories: Histories, position: Tensor, z: Tensor
    ) -> Tensor:
        """Return the duration of each next fixation. The default is the training median.

        Parameters
        ----------
        scenes : Scenes
            The trials that `histories` index.
        histories : Histories
            The partial scanpaths before the fixation.
        position : Tensor, shape (histories, 2)
            The fixation's x and y in patches.
        z : Tensor, shape (histories,)
            Standard normal draws, for a model with a duration distribution.

        Returns
        -------
        Tensor, shape (histories,)
            Durations in seconds.
        """
        return torch.full_like(z, self.recipe.vocabulary.median_duration_ms / 1000)

    def count(self, examples: Examples) -> None:
        """Fit the within-patch position histograms and the maximum scanpath length.

        Parameters
        ----------
        examples : Examples
            All training examples.
        """
        position = examples.following[examples.lands, :2].cpu()
        bins = (position * _BINS_PER_PATCH).long().minimum(GRID * _BINS_PER_PATCH - 1)
        bins[:, 1] += GRID_COLUMNS * _BINS_PER_PATCH
        bins += (
            _GRID_LINE_COUNT
            * _BINS_PER_PATCH
            * (examples.histories.hit_count[examples.lands, None] > 0).cpu()
        )
        counts = bins.flatten().bincount(minlength=self.within.numel())
        # A pseudocount of 0.25 keeps every bin possible.
        self.within.copy_(0.25 + counts.view_as(self.within))
        self.longest.copy_(examples.histories.fixation_count.max())

    def scenes(self, trials: Sequence[Scanpath], progress: Progress = ignore_progress) -> Scenes:
        """Convert trials to tensors on the model's device.

        Parameters
        ----------
        trials : sequence of Scanpath
            Trials whose tasks are in the model's vocabulary.
        progress : Progress
            Called while image features are extracted.

        Returns
        -------
        Scenes
            The trials' slides, tasks and targets.
        """
        return Scenes(trials, self.recipe, self.within.device, progress)

    @torch.no_grad()
    def predict_next_maps(self, trials: Sequence[Scanpath]) -> list[Array]:
        """Return the probabilities of the next fixation after each recorded fixation.

        Parameters
        ----------
        trials : sequence of Scanpath
            Trials whose tasks are in the model's vocabulary.

        Returns
        -------
        list of ndarray, each of shape (fixations, 20, 32)
            One array for each trial. Row i is the distribution of fixation i + 1.
        """
        scenes = self.scenes(trials)
        maps = self.predict_probabilities(scenes, scenes.examples().histories)
        return split_by_trial(maps.view(-1, GRID_ROWS, GRID_COLUMNS), trials)

    @torch.no_grad()
    def predict_probabilities(self, scenes: Scenes, histories: Histories) -> Tensor:
        """Return the exponential of `log_maps`, computed in batches.

        Parameters
        ----------
        scenes : Scenes
            The trials that `histories` index.
        histories : Histories
            The partial scanpaths to continue.

        Returns
        -------
        Tensor, shape (histories, 640)
            The probability of each next patch, on the CPU.
        """
        # Batches are sorted by slide, since all trials of an image share its feature maps.
        order = scenes.slide[histories.trial].argsort(stable=True).cpu()
        maps = torch.empty(len(order), GRID_ROWS * GRID_COLUMNS)
        for chunk in order.split(_BATCH_SIZE):
            maps[chunk] = self.log_maps(scenes, histories.select(chunk)).exp().cpu()
        return maps

    @torch.no_grad()
    def sample(
        self,
        trials: Sequence[Scanpath],
        trial_indices: Tensor,
        generator: torch.Generator,
        progress: Progress = ignore_progress,
    ) -> list[Scanpath]:
        """Sample scanpaths, each from its trial's first fixation alone.

        Parameters
        ----------
        trials : sequence of Scanpath
            Trials whose tasks are in the model's vocabulary.
        trial_indices : Tensor, shape (samples,)
            The index in `trials` of each sample. An index may be repeated.
        generator : torch.Generator
            The CPU generator of all random draws.
        progress : Progress
            Called before each batch of samples.

        Returns
        -------
        list of Scanpath
            One for each index, with positions in pixels and durations in milliseconds.
        """
        scenes = self.scenes([trial.truncate(1) for trial in trials])
        samples: list[Scanpath] = []
        starts = scenes.examples().histories
        for chunk in trial_indices.split(32 * _BATCH_SIZE):
            progress(Step(len(samples), len(trial_indices), "Sampling scanpaths"))
            continuations = self._sample_continuations(scenes, starts.select(chunk), generator)
            for index, fixations in zip(chunk.tolist(), continuations, strict=True):
                trial = trials[index]
                scale = (*scenes.px_per_patch[index], 1000)
                first = trial.x_px[0], trial.y_px[0], trial.duration_ms[0]
                x_px, y_px, duration_ms = np.vstack((first, (fixations * scale).round(2))).T
                samples.append(replace(trial, x_px=x_px, y_px=y_px, duration_ms=duration_ms))
        return samples

    def _sample_continuations(
        self, scenes: Scenes, histories: Histories, generator: torch.Generator
    ) -> list[Array]:
        """Return the fixations after the first, up to twice the longest training length."""
        scanpath_count = len(histories.trial)
        device = scenes.device
        position_cdf = self.within.cumsum(dim=1).cpu()
        active_indices = torch.arange(scanpath_count)
        step_indices = [torch.arange(0)]
        steps = [torch.empty(0, 3)]
        for _ in range(2 * int(self.longest) - 1):
            uniform = torch.rand(len(active_indices), generator=generator)
            continuing = (uniform >= self.stop_chance(scenes, histories).cpu()).nonzero().squeeze(1)
            if not len(continuing):
                break
            active_indices = active_indices[continuing]
            histories = histories.select(continuing)
            patch = sample_from_cdf(
                self.predict_probabilities(scenes, histories).cumsum(dim=1), generator
            )
            cell = torch.stack((patch % GRID_COLUMNS, patch // GRID_COLUMNS), dim=1)
            lines = (
                cell
                + torch.tensor((0, GRID_COLUMNS))
                + _GRID_LINE_COUNT * (histories.hit_count[:, None] > 0).cpu()
            )
            bins = sample_from_cdf(position_cdf[lines.flatten()], generator)
            bin_position = bins.view(-1, 2) + torch.rand(len(cell), 2, generator=generator)
            position = (cell + bin_position / _BINS_PER_PATCH).to(device)
            z = torch.randn(len(cell), generator=generator).to(device)
            fixation = torch.column_stack(
                (position, self.predict_duration_s(scenes, histories, position, z))
            )
            histories = histories.append_fixation(
                fixation, scenes.is_on_target(histories.trial, position)
            )
            step_indices.append(active_indices)
            steps.append(fixation.cpu())
        scanpath_indices = torch.cat(step_indices)
        sorted_steps = torch.cat(steps)[scanpath_indices.argsort(stable=True)].double()
        return [
            fixations.numpy()
            for fixations in sorted_steps.split(
                scanpath_indices.bincount(minlength=scanpath_count).tolist()
            )
        ]
