"""Inference for replays: a model's maps on human trials, and the frames of its own episode."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from gazewave.analysis.atari.frame_cache import PlayArrays
from gazewave.core.atari import UNKNOWN_VALUE, FrameArray
from gazewave.core.progress import Progress
from gazewave.models.atari.dataset import FrameDataset, iter_batches
from gazewave.models.atari.environments import AtariEnvironment, EpisodeResult, run_episodes
from gazewave.models.atari.network import AtariNetwork
from gazewave.models.atari.policy import AtariPolicy
from gazewave.protocols.atari.emulator import Emulator

# Called with a frame, the action that follows it, and the score that it shows.
FrameCallback = Callable[[FrameArray, int, int], None]


def compute_replay_maps(
    network: AtariNetwork, arrays: PlayArrays, frame_range: range
) -> FrameArray:
    """Return uint8 maps (frames, 84, 84) with a peak of 255, for `frame_range` of `arrays`.

    They are the activations of `network` if it is a policy, and otherwise its predicted gaze.
    """
    dataset = FrameDataset.from_trial(arrays)
    compute_maps = (
        network.compute_activation_maps
        if isinstance(network, AtariPolicy)
        else network.predict_probabilities
    )
    maps = np.concatenate(
        [
            compute_maps(dataset.get_observations(batch))
            for batch in iter_batches(np.array(frame_range))
        ]
    )
    peaks = maps.max(axis=(1, 2), keepdims=True).clip(min=1e-12)
    return np.asarray((maps / peaks * 255).round(), np.uint8)


class _RecordingEmulator:
    """An emulator proxy that reports every frame, including those that a policy skips."""

    def __init__(self, emulator: Emulator, score: int, on_frame: FrameCallback) -> None:
        self._emulator = emulator
        self.score = score
        self._on_frame = on_frame

    def __getattr__(self, name: str) -> Any:
        return getattr(self._emulator, name)

    def step(self, action: int) -> int:
        self._on_frame(self._emulator.get_frame(), action, self.score)
        reward = self._emulator.step(action)
        self.score += reward
        return reward


def record_episode(
    policy: AtariPolicy,
    episode: int,
    max_frame_count: int,
    on_frame: FrameCallback,
    progress: Progress,
) -> EpisodeResult:
    """Replay the zero-based evaluation `episode` of `policy`, calling `on_frame` per frame."""
    environments: list[AtariEnvironment] = []

    def attach_recorder(environment: AtariEnvironment, action: int) -> None:
        if not environments:
            environments.append(environment)
            environment.emulator = cast(
                Emulator, _RecordingEmulator(environment.emulator, environment.score, on_frame)
            )

    episodes = range(episode, episode + 1)
    (result,) = run_episodes(
        policy.environment_config,
        policy.predict_action_probabilities,
        episodes,
        0,
        max_frame_count,
        progress,
        attach_recorder,
    )
    on_frame(environments[0].emulator.get_frame(), UNKNOWN_VALUE, result.score)
    return result
