"""Atari environments that run in lockstep and are observed in the same way as recorded trials."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gazewave.analysis.atari.frame_cache import IncrementalDownscaler
from gazewave.analysis.atari.gaze_maps import Floats
from gazewave.core.atari import ACTIONS, OBSERVATION_SIZE_PX, FrameArray
from gazewave.core.progress import Progress, Step
from gazewave.models.atari.dataset import ObservationBatch
from gazewave.protocols.atari.emulator import Emulator

_NOOP = ACTIONS.index("NOOP")
_FIRE = ACTIONS.index("FIRE")
# The emulator is deterministic, so episodes start with a random number of no-op frames.
_MAX_NOOP_START_FRAMES = 30
# More than the longest lag that a model observes, which is 33 frames for `gaze-map`.
_FRAME_BUFFER_LENGTH = 40
_PROGRESS_INTERVAL_FRAMES = 100
# Independent of the CPU count, so that a policy gets the same scores on any machine.
EPISODE_BATCH_SIZE = 15


class EnvironmentConfig(NamedTuple):
    """The configuration of a policy's environment, which matches its training data."""

    game: str
    averaged: bool
    # Frames for which an action is repeated. The last two of them are observed.
    action_repeat: int = 1
    # Whether only the game's minimal action set is used, with FIRE pressed after each lost life.
    uses_minimal_actions: bool = False


class AtariEnvironment:
    """An emulator with a ring buffer of its recent downsampled frames, and the episode's score."""

    def __init__(
        self, config: EnvironmentConfig, rng: np.random.Generator, skip_observations: bool = False
    ) -> None:
        self.emulator = Emulator(config.game, int(rng.integers(2**31)), config.averaged)
        self.rng = rng
        self._config = config
        self._skip_observations = skip_observations
        self._frame_buffer = np.empty(
            (_FRAME_BUFFER_LENGTH, OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX, 3), np.uint8
        )
        self._downsample = IncrementalDownscaler()
        self._fires_on_reset = (
            config.uses_minimal_actions and _FIRE in self.emulator.minimal_actions
        )
        self.reset()

    def reset(self) -> None:
        """Start a new episode after a random number of no-op frames."""
        self.emulator.reset_game()
        for _ in range(self.rng.integers(_MAX_NOOP_START_FRAMES + 1)):
            self.emulator.step(_NOOP)
        self.frame_count = self.score = 0
        self._press_fire()
        self._frame_buffer[:] = self._downsample(self.emulator.get_frame())

    def step(self, action: int) -> bool:
        """Apply `action`, and return whether a life was lost or the episode ended."""
        lives, action_repeat = self.emulator.lives, self._config.action_repeat
        for repeat_index in range(action_repeat):
            self.score += self.emulator.step(action)
            self.frame_count += 1
            if repeat_index >= action_repeat - 2 and not self._skip_observations:
                image = self._downsample(self.emulator.get_frame())
                self._frame_buffer[self.frame_count % _FRAME_BUFFER_LENGTH] = image
        if has_lost_life := self.emulator.lives < lives:
            self._press_fire()
        return has_lost_life or self.emulator.is_game_over

    def get_frame(self, lag: int) -> FrameArray:
        """Return the RGB frame from `lag` frames ago."""
        return self._frame_buffer[(self.frame_count - lag) % _FRAME_BUFFER_LENGTH]

    def _press_fire(self) -> None:
        if self._fires_on_reset:
            for action in (_NOOP, _FIRE, _FIRE):
                self.score += self.emulator.step(action)


def collect_observations(environments: Sequence[AtariEnvironment]) -> ObservationBatch:
    """Return the current observation of each of `environments`."""

    def get_rgb(lags: Sequence[int]) -> Tensor:
        return torch.from_numpy(
            np.array([[environment.get_frame(lag) for lag in lags] for environment in environments])
        )

    return ObservationBatch(get_rgb)


class EpisodeResult(NamedTuple):
    """The score and length of an episode."""

    score: int
    frame_count: int
    # False if the episode was truncated at the frame limit.
    is_over: bool


def run_episodes(
    config: EnvironmentConfig,
    predict_probabilities: Callable[[ObservationBatch], Floats] | None,
    episodes: range,
    seed: int,
    max_frame_count: int,
    progress: Progress,
    on_action: Callable[[AtariEnvironment, int], None] = lambda environment, action: None,
) -> list[EpisodeResult]:
    """Play `episodes`, sampling actions from `predict_probabilities`, or uniformly if it is None.

    An episode's random stream depends only on `seed` and its index, not on the other episodes. It
    is truncated at `max_frame_count`. `on_action` is called before each step.
    """
    results: list[EpisodeResult] = []
    label = "Playing at random" if predict_probabilities is None else "Playing"
    for start in range(0, len(episodes), EPISODE_BATCH_SIZE):
        episode_indices = episodes[start : start + EPISODE_BATCH_SIZE]
        environments = [
            AtariEnvironment(
                config,
                np.random.default_rng((seed, episode_index)),
                skip_observations=predict_probabilities is None,
            )
            for episode_index in episode_indices
        ]
        allowed_actions = (
            environments[0].emulator.minimal_actions
            if config.uses_minimal_actions
            else range(len(ACTIONS))
        )
        uniform = np.isin(range(len(ACTIONS)), allowed_actions) / len(allowed_actions)
        while active := [
            environment
            for environment in environments
            if environment.frame_count < max_frame_count and not environment.emulator.is_game_over
        ]:
            if active[0].frame_count % _PROGRESS_INTERVAL_FRAMES == 0:
                completed = (
                    start
                    + len(environments)
                    - len(active) * (1 - active[0].frame_count / max_frame_count)
                )
                progress(
                    Step(completed, len(episodes), f"{label}: {completed / len(episodes):.0%}")
                )
            probabilities = (
                np.tile(uniform, (len(active), 1))
                if predict_probabilities is None
                else predict_probabilities(collect_observations(active))
            )
            for environment, cdf in zip(
                active, probabilities.cumsum(axis=1, dtype=float), strict=True
            ):
                action = int(cdf.searchsorted(environment.rng.random() * cdf[-1], "right"))
                on_action(environment, action)
                environment.step(action)
        results += [
            EpisodeResult(
                environment.score, environment.frame_count, environment.emulator.is_game_over
            )
            for environment in environments
        ]
    return results
