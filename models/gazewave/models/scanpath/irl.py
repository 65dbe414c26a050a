"""Inverse reinforcement learning of scanpaths by GAIL and PPO (Abbasi §3.7.3; Yang et al. 2020).

An iteration rolls out the policy, trains the discriminator to separate generated from human
saccades, and updates the policy with the discriminator's output as its reward.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from gazewave.analysis.scanpath.metrics import get_slide_key
from gazewave.core.errors import GazewaveError
from gazewave.core.grouping import group_by
from gazewave.models.device import select_device
from gazewave.models.rng import sample_cyclically, seed_weight_initialization
from gazewave.models.scanpath.environment import (
    PADDING_PATCH,
    ScanpathEnvironment,
    StateActions,
    to_state_actions,
)
from gazewave.models.scanpath.networks import ActorCritic, Discriminator, extract_windows
from gazewave.models.scanpath.rollout import evaluate_policy, sample_rollouts
from gazewave.models.training_loop import step_optimizer

# With `schedule=milestone`, the discriminator's learning rate drops tenfold at this epoch.
_MILESTONE_EPOCH = 5
_WINDOW_BATCH_SIZE = 256


class GailTrainer:
    """A policy and a discriminator, trained adversarially on the trials of an environment."""

    def __init__(self, environment: ScanpathEnvironment, seed: int) -> None:
        self.environment = environment
        self.settings = environment.settings
        with seed_weight_initialization(seed):
            self.policy = ActorCritic(environment.vocabulary, self.settings).to(select_device())
            self.discriminator = Discriminator(environment.vocabulary, self.settings).to(
                select_device()
            )
        self.policy_optimizer, self.discriminator_optimizer = (
            torch.optim.Adam(
                network.parameters(), betas=(self.settings.momentum, 0.999), fused=True
            )
            for network in (self.policy, self.discriminator)
        )

        self.human_pairs = to_state_actions(environment.create_human_paths())
        trials_with_saccades = self.human_pairs.states.trial.unique().tolist()
        if not any(len(environment.trials[trial]) > 1 for trial in trials_with_saccades):
            raise GazewaveError("No trial has a saccade before its target, so IRL has no example.")
        by_slide = group_by(
            trials_with_saccades, lambda trial: get_slide_key(environment.trials[trial])
        )
        self.trials_by_slide = [torch.tensor(trials) for trials in by_slide.values()]

    @property
    def iterations(self) -> int:
        """The number of iterations in an epoch."""
        return math.ceil(len(self.trials_by_slide) / self.settings.slides_per_iteration)

    def epoch(self, number: int, generator: torch.Generator) -> Iterator[dict[str, float]]:
        """Pass over the slides in zero-based epoch `number`, yielding each iteration's losses."""
        self._set_learning_rates(number)
        order = torch.randperm(len(self.trials_by_slide), generator=generator)
        for slides in order.tensor_split(self.iterations):
            # Each rollout takes the start and EEG of one of its slide's trials, so that all are
            # used.
            trials = [
                sample_cyclically(
                    self.trials_by_slide[slide], self.settings.scanpaths_per_slide, generator
                )
                for slide in slides
            ]
            yield self._train_iteration(torch.cat(trials), generator)

    def _train_iteration(self, trials: Tensor, generator: torch.Generator) -> dict[str, float]:
        settings = self.settings
        environment = self.environment
        starts = environment.create_initial_states(trials, at_centre=settings.start == "centre")
        rollout = sample_rollouts(self.policy, environment, starts, generator, with_value=True)
        generated = to_state_actions(rollout.paths)
        is_valid_step = rollout.paths.path[:, 1:] != PADDING_PATCH
        pair_count = len(generated.action)
        if not pair_count:
            return {}
        human = self.human_pairs.select(
            sample_cyclically(torch.arange(len(self.human_pairs.action)), pair_count, generator)
        )

        fake = self._make_discriminator_inputs(generated)
        real = self._make_discriminator_inputs(human)
        discriminator_losses = [
            step_optimizer(
                self.discriminator_optimizer,
                self.compute_discriminator_loss(
                    [part[batch] for part in real], [part[batch] for part in fake]
                ),
            )
            for batch in _make_shuffled_batches(pair_count, settings.discriminator_batch, generator)
        ]

        with torch.no_grad():
            reward = F.logsigmoid(self.discriminator(*fake))
        # log σ(D) is always negative, which rewards the policy for ending early (Kostrikov et al.
        # 2019). Once centred, an average saccade has the same reward as having stopped.
        step_rewards = reward - reward.mean() if settings.centred_reward else reward
        rewards = torch.zeros_like(rollout.value).masked_scatter(is_valid_step, step_rewards)
        advantage = compute_advantages(
            rewards, rollout.value, settings.discount, settings.gae_lambda
        )[is_valid_step]
        returns = advantage + rollout.value[is_valid_step]
        advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)

        old_log_probability = rollout.log_probability[is_valid_step]
        policy_losses = [
            step_optimizer(
                self.policy_optimizer,
                self.compute_policy_loss(
                    generated.select(batch),
                    old_log_probability[batch],
                    advantage[batch],
                    returns[batch],
                ),
            )
            for batch in _make_shuffled_batches(pair_count, settings.policy_batch, generator)
        ]
        return {
            "discriminator_loss": float(np.mean(discriminator_losses)),
            "policy_loss": float(np.mean(policy_losses)),
            "reward": reward.mean().item(),
        }

    def compute_discriminator_loss(self, real: list[Tensor], fake: list[Tensor]) -> Tensor:
        """Return the cross-entropy on `real` and `fake`, plus a gradient penalty at `real`."""
        window = real[0].requires_grad_()
        human_logit, generated_logit = self.discriminator(*real), self.discriminator(*fake)
        (gradient,) = torch.autograd.grad(human_logit.sum(), window, create_graph=True)
        penalty = gradient.square().sum(dim=(1, 2, 3)).mean()
        cross_entropy = F.softplus(-human_logit).mean() + F.softplus(generated_logit).mean()
        return cross_entropy + self.settings.gradient_penalty * penalty

    def compute_policy_loss(
        self, pairs: StateActions, old_log_probability: Tensor, advantage: Tensor, returns: Tensor
    ) -> Tensor:
        """Return PPO's clipped loss (Schulman et al. 2017), after inhibition of return."""
        settings = self.settings
        log_probabilities, value = evaluate_policy(
            self.policy, self.environment, pairs.states, with_value=True
        )
        ratio = (
            log_probabilities.gather(1, pairs.action[:, None]).squeeze(1) - old_log_probability
        ).exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        entropy = -(log_probabilities.exp() * log_probabilities).sum(dim=1).mean()
        return (
            -torch.minimum(ratio * advantage, clipped * advantage).mean()
            + settings.value_weight * F.smooth_l1_loss(value, returns)
            - settings.entropy_weight * entropy
        )

    def _make_discriminator_inputs(self, pairs: StateActions) -> list[Tensor]:
        parts = [
            extract_windows(
                self.environment.compute_planes(pairs.states.select(chunk)), pairs.action[chunk]
            )
            for chunk in torch.arange(len(pairs.action)).split(_WINDOW_BATCH_SIZE)
        ]
        return [
            *map(torch.cat, zip(*parts, strict=True)),
            self.environment.task[pairs.states.trial],
        ]

    def _set_learning_rates(self, epoch: int) -> None:
        settings = self.settings
        if settings.schedule == "linear":
            # Adversarial training oscillates indefinitely unless the learning rates decay.
            policy_factor = discriminator_factor = 1 - epoch / settings.epochs
        else:
            policy_factor = 1.0
            discriminator_factor = 0.1 if epoch >= _MILESTONE_EPOCH else 1.0
        self.policy_optimizer.param_groups[0]["lr"] = settings.policy_rate * policy_factor
        self.discriminator_optimizer.param_groups[0]["lr"] = (
            settings.discriminator_rate * discriminator_factor
        )


def compute_advantages(reward: Tensor, value: Tensor, discount: float, gae_lambda: float) -> Tensor:
    """Return generalized advantage estimates from `reward` and `value`, each (scanpaths, steps).

    Both are 0 after a scanpath's end, so no value is bootstrapped there.
    """
    advantage = reward + discount * F.pad(value[:, 1:], (0, 1)) - value
    for step in reversed(range(reward.shape[1] - 1)):
        advantage[:, step] += discount * gae_lambda * advantage[:, step + 1]
    return advantage


def _make_shuffled_batches(
    item_count: int, batch_size: int, generator: torch.Generator
) -> tuple[Tensor, ...]:
    return torch.randperm(item_count, generator=generator).tensor_split(
        math.ceil(item_count / batch_size)
    )
