"""The IRL environment, which applies the same rules to human scanpaths and to the policy.

A state is a trial and the patches fixated so far. Belief maps are computed from it on demand, so
memory grows with the number of slides and not with the number of fixations.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gazewave.analysis.scanpath.metrics import get_patch_indices
from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS, Array, Box, compute_patch_centres_px
from gazewave.core.scanpath import Scanpath
from gazewave.models.device import select_device
from gazewave.models.registry import IrlSettings
from gazewave.models.scanpath.beliefs import compute_image_beliefs, compute_region_beliefs
from gazewave.models.scanpath.histories import PATCH_COUNT
from gazewave.models.scanpath.vocabulary import Vocabulary

# Fills the unused steps of a path. It is one more than the last patch index.
PADDING_PATCH = PATCH_COUNT
CENTRE_PATCH = GRID_ROWS // 2 * GRID_COLUMNS + GRID_COLUMNS // 2
HISTORY_PLANE_COUNT = 6
_MAX_HISTORY_LENGTH = 24
# Small enough for a layer's output to stay in the CPU cache.
_STATE_BATCH_SIZE = 64

_ROW = torch.arange(PATCH_COUNT) // GRID_COLUMNS
_COLUMN = torch.arange(PATCH_COUNT) % GRID_COLUMNS


class States(NamedTuple):
    """A batch of states: each has a trial index and the patches fixated so far."""

    trial: Tensor
    # (states, steps + 1): the patches fixated so far, then PADDING_PATCH.
    path: Tensor

    def select(self, index: Tensor) -> States:
        """Return the states at `index`."""
        return States(self.trial[index], self.path[index])

    def split_batches(self) -> list[States]:
        """Split the states into batches of at most `_STATE_BATCH_SIZE`."""
        return [
            self.select(chunk) for chunk in torch.arange(len(self.trial)).split(_STATE_BATCH_SIZE)
        ]

    @property
    def step(self) -> Tensor:
        """The number of saccades made so far in each state."""
        return (self.path != PADDING_PATCH).sum(dim=1) - 1


class StateActions(NamedTuple):
    """A batch of state-action pairs, in order within each scanpath."""

    states: States
    action: Tensor

    def select(self, index: Tensor) -> StateActions:
        """Return the pairs at `index`."""
        return StateActions(self.states.select(index), self.action[index])


def to_state_actions(paths: States) -> StateActions:
    """Split complete `paths` into the state before each saccade and the patch that it landed on."""
    row, step = (paths.path[:, 1:] != PADDING_PATCH).nonzero(as_tuple=True)
    is_future = torch.arange(paths.path.shape[1]) > step[:, None]
    prefixes = paths.path[row].masked_fill(is_future, PADDING_PATCH)
    return StateActions(States(paths.trial[row], prefixes), paths.path[row, step + 1])


class ScanpathEnvironment:
    """The belief maps, targets and eye movement constraints of a list of trials."""

    def __init__(
        self, trials: Sequence[Scanpath], vocabulary: Vocabulary, settings: IrlSettings
    ) -> None:
        self.trials = trials
        self.vocabulary = vocabulary
        self.settings = settings
        # Slides with identical model inputs share one entry, whatever their names.
        by_regions = settings.beliefs == "regions"
        slide_keys = [
            (trial.slide.regions, trial.slide.size_px) if by_regions else trial.slide.image_path
            for trial in trials
        ]
        slides = {key: trial.slide for key, trial in zip(slide_keys, trials, strict=True)}
        slide_indices = {key: index for index, key in enumerate(slides)}
        self.slide = torch.tensor([slide_indices[key] for key in slide_keys])
        if by_regions:
            maps = np.array(
                [compute_region_beliefs(slide, vocabulary.classes) for slide in slides.values()]
            )
        else:
            maps = compute_image_beliefs(settings.beliefs, list(slides.values()))[1]
        # (slides, patches, classes): channels last, which is twice as fast in a CPU convolution.
        self._sharp, self._blurred = (
            torch.from_numpy(maps).flatten(3).permute(1, 0, 3, 2).contiguous().to(select_device())
        )
        self.task = torch.tensor([vocabulary.tasks.index(trial.task) for trial in trials])
        self.eeg = None
        if vocabulary.eeg:
            self.eeg = torch.tensor(vocabulary.eeg.standardize(trials), dtype=torch.float32)
        self.on_target = torch.from_numpy(
            np.array([_compute_target_mask(trial) for trial in trials])
        )

        rows, columns = (_ROW[:, None] - _ROW).abs(), (_COLUMN[:, None] - _COLUMN).abs()
        # Row p of each mask is patch p's neighbourhood. The last row, for PADDING_PATCH, is empty.
        padding_row = torch.zeros(1, PATCH_COUNT, dtype=torch.bool)
        self._fovea = torch.cat((rows**2 + columns**2 <= settings.fovea_patches**2, padding_row))
        self._inhibited = torch.cat(
            (rows.maximum(columns) <= settings.inhibition_patches, padding_row)
        )
        self.first_patch = torch.tensor(
            [
                self._find_nearest_patch(index, fixation=0, is_inhibited=padding_row[0].numpy())
                for index in range(len(trials))
            ]
        )

    def compute_planes(self, states: States) -> Tensor:
        """Return the input planes of `states`, shape (states, channels, 20, 32).

        Beliefs are sharp where the fovea has been, and blurred elsewhere.
        """
        device = self._sharp.device
        slide = self.slide[states.trial].to(device)
        is_foveated = _compute_union_mask(self._fovea, states).to(device)
        planes = torch.where(is_foveated[..., None], self._sharp[slide], self._blurred[slide])
        if self.settings.history:
            planes = torch.cat((planes, self._compute_history_planes(states).to(device)), dim=2)
        return planes.unflatten(1, (GRID_ROWS, GRID_COLUMNS)).permute(0, 3, 1, 2)

    def _compute_history_planes(self, states: States) -> Tensor:
        """Return planes that encode each patch's position, the current fixation and the step.

        Beliefs alone do not convey these on a slide that is mostly blank.
        """
        current_patch = states.path.gather(1, states.step[:, None])
        # Human scanpaths can be longer than any that the policy was trained on.
        step = states.step.clamp(max=self.settings.steps - 1)
        column_offsets, row_offsets = _COLUMN - _COLUMN[current_patch], _ROW - _ROW[current_patch]
        # The divisors and offsets only bring each plane to a magnitude near 1.
        planes = (
            (_COLUMN - (GRID_COLUMNS - 1) / 2).abs() / 8 - 1,
            (_ROW - (GRID_ROWS - 1) / 2) / 5,
            column_offsets.abs() / 8 - 1,
            row_offsets / 5,
            2 * torch.exp(-(column_offsets**2 + row_offsets**2) / 8),
            step[:, None] / 2 - 1,
        )
        return torch.stack(torch.broadcast_tensors(*planes), dim=2)

    def compute_inhibition_mask(self, states: States) -> Tensor:
        """Return (states, patches), true where inhibition of return forbids the next fixation."""
        return _compute_union_mask(self._inhibited, states)

    def create_initial_states(self, trial: Tensor, at_centre: bool = False) -> States:
        """Return a state for each index in `trial`, at its first fixation or `at_centre`."""
        path = torch.full((len(trial), self.settings.steps + 1), PADDING_PATCH)
        path[:, 0] = CENTRE_PATCH if at_centre else self.first_patch[trial]
        return States(trial, path)

    def create_history_states(self) -> States:
        """Return a state for each recorded fixation. Long paths keep their latest patches."""
        paths = []
        trial_indices = []
        for index, trial in enumerate(self.trials):
            patches = get_patch_indices(trial)
            width = min(len(trial), _MAX_HISTORY_LENGTH)
            for end in range(1, len(trial) + 1):
                recent_patches = patches[max(0, end - width) : end]
                paths.append(
                    np.pad(
                        recent_patches,
                        (0, _MAX_HISTORY_LENGTH - len(recent_patches)),
                        constant_values=PADDING_PATCH,
                    )
                )
            trial_indices += [index] * len(trial)
        return States(torch.tensor(trial_indices), torch.from_numpy(np.array(paths)))

    def create_human_paths(self) -> States:
        """Return the human scanpaths, constrained to what the policy could have produced.

        Each ends at its first target hit. Each fixation moves to the nearest patch that is not
        inhibited and that agrees on whether the target was hit: dropping such fixations would make
        participants seem faster than they are. So would ending early without a hit, which the
        policy cannot do, so such a scanpath is extended around its last fixation.
        """
        paths = self.create_initial_states(
            torch.arange(len(self.trials)), at_centre=self.settings.start == "centre"
        )
        patches, inhibited = paths.path.numpy(), self._inhibited.numpy()
        for index, trial in enumerate(self.trials):
            last = len(trial) - 1 if trial.first_hit_index is None else trial.first_hit_index
            # Gaze outside the slide does not count as a fixation on its edge.
            frame = Box(0, 0, *trial.slide.size_px).expand(1e-6)
            on_slide = frame.contains(trial.x_px, trial.y_px)
            fixations = [fixation for fixation in range(1, last + 1) if on_slide[fixation]]
            if trial.target and trial.first_hit_index is None:
                final_fixation = fixations[-1] if fixations else 0
                fixations += [final_fixation] * self.settings.steps
            for step, fixation in enumerate(fixations[: self.settings.steps], 1):
                patches[index, step] = self._find_nearest_patch(
                    index, fixation, inhibited[patches[index]].any(0)
                )
        return paths

    def _find_nearest_patch(self, index: int, fixation: int, is_inhibited: Array) -> int:
        trial = self.trials[index]
        x_px, y_px = compute_patch_centres_px(*trial.slide.size_px)
        distance_px = np.hypot(x_px - trial.x_px[fixation], y_px - trial.y_px[fixation])
        disagrees = self.on_target[index].numpy() != (fixation == trial.first_hit_index)
        # The last key has priority: not inhibited, then agreeing on the hit, then nearest.
        return int(np.lexsort((distance_px, disagrees, is_inhibited))[0])

    def to_scanpaths(self, paths: States) -> list[Scanpath]:
        """Convert `paths` to pixels: the recorded first fixation, then patch centres."""
        samples = []
        for index, path in zip(paths.trial.tolist(), paths.path.numpy(), strict=True):
            trial = self.trials[index]
            patches = path[path != PADDING_PATCH]
            x_px, y_px = (
                centres[patches] for centres in compute_patch_centres_px(*trial.slide.size_px)
            )
            duration_ms = np.full(len(patches), self.vocabulary.median_duration_ms)
            target = trial.target
            if (
                target
                and self.on_target[index, patches[-1]]
                and not target.contains(x_px, y_px)[-1]
            ):
                x_px[-1], y_px[-1] = target.centre_px  # The target is smaller than its patch.
            x_px[0], y_px[0], duration_ms[0] = trial.x_px[0], trial.y_px[0], trial.duration_ms[0]
            samples.append(replace(trial, x_px=x_px, y_px=y_px, duration_ms=duration_ms, eeg=None))
        return samples


def _compute_union_mask(neighbourhoods: Tensor, states: States) -> Tensor:
    """Return (states, patches), true in the neighbourhood of any fixation so far."""
    return neighbourhoods[states.path].view(torch.uint8).amax(dim=1).view(torch.bool)


def _compute_target_mask(trial: Scanpath) -> Array:
    x_px, y_px = compute_patch_centres_px(*trial.slide.size_px)
    if trial.target is None:
        return np.zeros(PATCH_COUNT, bool)
    inside = trial.target.contains(x_px, y_px)
    centre_x_px, centre_y_px = trial.target.centre_px
    inside[np.hypot(x_px - centre_x_px, y_px - centre_y_px).argmin()] = True
    return inside
