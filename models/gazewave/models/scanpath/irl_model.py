"""Sample scanpaths and predict next fixations with a trained IRL policy."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS, Array
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.core.scanpath import Scanpath
from gazewave.models.checkpoint import Parts
from gazewave.models.device import select_device
from gazewave.models.recipe import Recipe
from gazewave.models.registry import IrlSettings
from gazewave.models.scanpath.environment import ScanpathEnvironment
from gazewave.models.scanpath.histories import PATCH_COUNT, split_by_trial
from gazewave.models.scanpath.irl import GailTrainer
from gazewave.models.scanpath.networks import ActorCritic
from gazewave.models.scanpath.rollout import evaluate_policy, sample_rollouts

_SAMPLING_BATCH_SIZE = 4096
# Participants do return to inhibited patches, which would otherwise have a log likelihood of -inf.
UNIFORM_FRACTION = 0.05


class IrlModel:
    """An IRL policy with its configuration."""

    def __init__(self, recipe: Recipe, policy: ActorCritic) -> None:
        self.recipe = recipe
        self.policy = policy

    @property
    def checkpoint_parts(self) -> Parts:
        """What to load for inference, which does not need the discriminator."""
        return {"policy": self.policy}

    def create_environment(self, trials: Sequence[Scanpath]) -> ScanpathEnvironment:
        """Create the model's environment for `trials`."""
        return _create_environment(self.recipe, trials)

    @torch.no_grad()
    def predict_next_maps(self, trials: Sequence[Scanpath]) -> list[Array]:
        """Return next-fixation probabilities (fixations, 20, 32) for each of `trials`."""
        environment = self.create_environment(trials)
        chunks = environment.create_history_states().split_batches()
        maps = torch.cat(
            [
                evaluate_policy(self.policy, environment, states, with_value=False)[0]
                for states in chunks
            ]
        )
        maps = (1 - UNIFORM_FRACTION) * maps.exp() + UNIFORM_FRACTION / PATCH_COUNT
        return split_by_trial(maps.view(-1, GRID_ROWS, GRID_COLUMNS), trials)

    def sample(
        self,
        trials: Sequence[Scanpath],
        trial_indices: Tensor,
        generator: torch.Generator,
        progress: Progress = ignore_progress,
    ) -> list[Scanpath]:
        """Sample a scanpath for each of `trial_indices`, from that trial's first fixation."""
        environment = self.create_environment(trials)
        samples: list[Scanpath] = []
        for chunk in trial_indices.split(_SAMPLING_BATCH_SIZE):
            progress(Step(len(samples), len(trial_indices), "Sampling scanpaths"))
            paths = sample_rollouts(
                self.policy, environment, environment.create_initial_states(chunk), generator
            ).paths
            samples += environment.to_scanpaths(paths)
        return samples


def create_irl_model(recipe: Recipe) -> IrlModel:
    """Create the model of `recipe` with an untrained policy, on the selected device."""
    assert isinstance(recipe.settings, IrlSettings)
    return IrlModel(recipe, ActorCritic(recipe.vocabulary, recipe.settings).to(select_device()))


class IrlTrainer(GailTrainer):
    """The trainer of `irl-eeg` and `irl-image`."""

    def __init__(self, recipe: Recipe, trials: Sequence[Scanpath], progress: Progress) -> None:
        super().__init__(_create_environment(recipe, trials), recipe.seed)
        self.model = IrlModel(recipe, self.policy)
        self.parts: Parts = {
            "policy": self.policy,
            "discriminator": self.discriminator,
            "policy_optimiser": self.policy_optimizer,
            "discriminator_optimiser": self.discriminator_optimizer,
        }


def _create_environment(recipe: Recipe, trials: Sequence[Scanpath]) -> ScanpathEnvironment:
    assert isinstance(recipe.settings, IrlSettings)
    return ScanpathEnvironment(trials, recipe.vocabulary, recipe.settings)
