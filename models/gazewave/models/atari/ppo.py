"""Stable-Baselines3's PPO on T-REX's learned reward. The game score is only reported."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from gazewave.core.atari import OBSERVATION_SIZE_PX, FrameArray
from gazewave.models.atari.environments import AtariEnvironment, collect_observations
from gazewave.models.atari.settings import TrexSettings
from gazewave.models.atari.trainer import StepMetrics
from gazewave.models.atari.trex_network import TrexPolicy
from gazewave.models.checkpoint import Parts
from gazewave.models.device import get_module_device

# OpenAI Baselines' settings for Atari.
_ENVIRONMENT_COUNT = 8
_ROLLOUT_STEP_COUNT = 128
_UPDATE_EPOCH_COUNT = 4
_MINIBATCH_COUNT = 4
_CLIP_RANGE = 0.1
_ENTROPY_WEIGHT = 0.01
_DISCOUNT = 0.99
# Keeps the return of a long life near 0.5 × 0.1 / (1 - 0.99) = 5, where the critic learns about as
# fast as the actor.
_REWARD_SCALE = 0.1
# The number of images that `TrexPolicy.stack_frames` returns.
_STACKED_FRAME_COUNT = 4


class _LearnedRewardVecEnv(VecEnv):
    """Atari environments that return T-REX's reward. Each life is an episode."""

    render_mode = None

    def __init__(self, trex: TrexPolicy) -> None:
        self._trex = trex
        self._environments: list[AtariEnvironment] = []
        self.scores: list[int] = []
        shape = (_STACKED_FRAME_COUNT, OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX)
        observation_space = Box(0, 255, shape, np.uint8)
        super().__init__(_ENVIRONMENT_COUNT, observation_space, Discrete(len(trex.actions)))

    def start_environments(self, seed: int, reference_rewards: Tensor) -> None:
        """Create environments from `seed`, and standardize rewards by `reference_rewards`."""
        rngs = np.random.default_rng(seed).spawn(_ENVIRONMENT_COUNT)
        self._environments = [AtariEnvironment(self._trex.environment_config, rng) for rng in rngs]
        self._reward_mean = reference_rewards.mean()
        self._reward_std = reference_rewards.std(correction=0).clamp(min=1e-6)

    def reset(self) -> FrameArray:
        """Return the first observations. `start_environments` has already reset the games."""
        return self._get_frame_stacks()

    def _get_frame_stacks(self) -> FrameArray:
        return self._trex.stack_frames(collect_observations(self._environments)).numpy()

    def step_async(self, actions: Any) -> None:
        self._actions = [self._trex.actions[action] for action in actions]

    @torch.no_grad()
    def step_wait(self) -> Any:
        dones = np.array(
            [
                environment.step(action)
                for environment, action in zip(self._environments, self._actions, strict=True)
            ]
        )
        for index, environment in enumerate(self._environments):
            # The setting `rollout_frames` is the frame limit of a game, not PPO's rollout length.
            if (
                environment.emulator.is_game_over
                or environment.frame_count >= self._trex.settings.rollout_frames
            ):
                self.scores.append(environment.score)
                dones[index] = True
                environment.reset()
        stacks = self._get_frame_stacks()
        # A ranking determines neither the reward's offset nor its scale. Brown et al. apply a
        # sigmoid.
        raw_rewards = self._trex.predict_reward(torch.from_numpy(stacks))
        rewards = ((raw_rewards - self._reward_mean) / self._reward_std).sigmoid()
        return (
            stacks,
            rewards.cpu().numpy() * _REWARD_SCALE,
            dones,
            [{} for _ in self._environments],
        )

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name)] * _ENVIRONMENT_COUNT

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * _ENVIRONMENT_COUNT

    def close(self, *_: Any, **__: Any) -> Any:
        """Do nothing: there is no resource to close, attribute to set or method to call."""

    # `VecEnv` requires these, but PPO never calls them.
    set_attr = env_method = close


class _TrexFeatureExtractor(BaseFeaturesExtractor):
    """An adapter that makes T-REX's agent the feature extractor of a Stable-Baselines3 policy."""

    def __init__(self, observation_space: Box, trex: TrexPolicy) -> None:
        super().__init__(observation_space, trex.head.in_features)
        self.agent = trex.agent
        self._standardize = trex.standardize

    def forward(self, stacks: Tensor) -> Tensor:
        channels_last = stacks.contiguous(memory_format=torch.channels_last)
        return torch.as_tensor(self.agent(self._standardize(channels_last)))


class PpoTrainer:
    """A trainer of the agent and action head of a T-REX network."""

    def __init__(self, trex: TrexPolicy, settings: TrexSettings) -> None:
        self._settings = settings
        self._vec_env = _LearnedRewardVecEnv(trex)
        step_count = min(_ROLLOUT_STEP_COUNT, settings.ppo_steps // _ENVIRONMENT_COUNT)
        self.update_count = math.ceil(settings.ppo_steps / step_count / _ENVIRONMENT_COUNT)
        # Stable-Baselines3 can initialize weights only in the contiguous memory format.
        # `Any`, because torch's type hints for `to` omit `memory_format`.
        convert_agent: Any = trex.agent.to
        convert_agent(memory_format=torch.contiguous_format)
        self._ppo = PPO(
            "CnnPolicy",
            self._vec_env,
            n_steps=step_count,
            batch_size=step_count * _ENVIRONMENT_COUNT // _MINIBATCH_COUNT,
            n_epochs=_UPDATE_EPOCH_COUNT,
            gamma=_DISCOUNT,
            clip_range=_CLIP_RANGE,
            ent_coef=_ENTROPY_WEIGHT,
            policy_kwargs={
                "net_arch": [],
                "features_extractor_class": _TrexFeatureExtractor,
                "features_extractor_kwargs": {"trex": trex},
                "optimizer_kwargs": {"eps": 1e-5, "fused": True},
            },
            device=get_module_device(trex),
        )
        convert_agent(memory_format=torch.channels_last)
        self._ppo.set_logger(Logger(folder=None, output_formats=[]))
        # T-REX takes over the action head, so that the run is saved and played from tensors alone:
        # Stable-Baselines3's own files are pickles.
        policy = self._ppo.policy
        assert isinstance(policy.action_net, torch.nn.Linear)
        trex.head = policy.action_net
        self.parts: Parts = {"critic": policy.value_net, "ppo_adam": policy.optimizer}

    def train_epoch(
        self, epoch: int, seed: int, reference_rewards: Tensor
    ) -> Iterator[StepMetrics]:
        """Train for the zero-based PPO `epoch` from `seed`, and yield each update's metrics.

        `reference_rewards` are the learned rewards of a sample of the training frames.
        """
        self._vec_env.start_environments(seed, reference_rewards)
        self._ppo.set_random_seed(seed % 2**32)
        for update in range(self.update_count):
            completed_fraction = (epoch + update / self.update_count) / self._settings.ppo_epochs
            self._ppo.lr_schedule = ConstantSchedule(
                self._settings.ppo_rate * (1 - completed_fraction)
            )
            # One timestep is rounded up to one rollout, which is followed by one update.
            self._ppo.learn(total_timesteps=1, reset_num_timesteps=update == 0)
            metrics = {
                "learnt_reward": float(self._ppo.rollout_buffer.rewards.mean() / _REWARD_SCALE)
            }
            if update == self.update_count - 1 and self._vec_env.scores:
                metrics["score"] = float(np.mean(self._vec_env.scores))
                self._vec_env.scores.clear()
            yield metrics
