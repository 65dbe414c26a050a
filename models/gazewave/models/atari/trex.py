"""T-REX (Brown et al. 2019): learn a reward that ranks snippets by episode score, then run PPO."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor, nn
from torch.nn import functional

from gazewave.analysis.atari.episodes import ScoredGame, find_games
from gazewave.core.errors import GazewaveError
from gazewave.models.atari.dataset import (
    FrameDataset,
    FrameIndices,
    iter_batches,
    select_evenly,
)
from gazewave.models.atari.policy import PolicyTrainer
from gazewave.models.atari.ppo import PpoTrainer
from gazewave.models.atari.run import AtariRecord
from gazewave.models.atari.settings import TrexSettings
from gazewave.models.atari.trainer import StepMetrics
from gazewave.models.atari.trex_network import FRAME_SKIP, TrexPolicy

_MIN_DISTINCT_SCORE_COUNT = 3
_REWARD_SCALING_FRAME_COUNT = 2000


def _find_episodes(dataset: FrameDataset) -> list[ScoredGame]:
    """Return the episodes in `dataset`, with their frames as indices into it."""
    return [
        ScoredGame(range(frames.start + shift, frames.stop + shift), score)
        for (arrays, frame_range), start in zip(
            dataset.segments, dataset.segment_starts.tolist(), strict=False
        )
        for shift in [start - frame_range.start]
        for frames, score in find_games(arrays.steps, frame_range)
    ]


class TrexTrainer(PolicyTrainer):
    """A trainer that fits the reward network to ranked snippet pairs, and then runs PPO."""

    def __init__(self, record: AtariRecord, policy: TrexPolicy, dataset: FrameDataset) -> None:
        super().__init__(record, policy, dataset, nn.ModuleList((policy.tower, policy.worth)))
        assert isinstance(record.settings, TrexSettings)
        self._settings = record.settings
        self._trex = policy
        self._snippet_frame_count = self._settings.snippet * FRAME_SKIP
        episodes = [
            episode
            for episode in _find_episodes(dataset)
            if len(episode.frames) >= self._snippet_frame_count
        ]
        self._episodes = [episode for episode in episodes if math.isfinite(episode.score)]
        scores = {episode.score for episode in self._episodes}
        rank_by = self._settings.rank_by
        self._ranks_episodes = rank_by == "games" or (
            rank_by == "auto" and len(scores) >= _MIN_DISTINCT_SCORE_COUNT
        )
        self._snippet_starts = np.array(
            [
                frame_index
                for episode in episodes
                for frame_index in episode.frames[: 1 - self._snippet_frame_count]
            ],
            int,
        )
        cumulative_reward = np.concatenate(([0], np.nancumsum(dataset.get_column("reward"))))
        self._snippet_returns = (
            cumulative_reward[self._snippet_starts + self._snippet_frame_count]
            - cumulative_reward[self._snippet_starts]
        )
        if len(scores if self._ranks_episodes else np.unique(self._snippet_returns)) < 2:
            ranked_unit = self.describe_training()["ranked"]
            raise GazewaveError(
                f"T-REX ranks demonstrations by score, and {record.data} has no two {ranked_unit} "
                f"of {self._snippet_frame_count} frames or more in its training data whose scores "
                "are known and differ."
            )
        self._ppo = PpoTrainer(policy, self._settings)
        self.parts |= self._ppo.parts

    def describe_training(self) -> dict[str, str]:
        """Return whether snippets were ranked by their game's score or by their own return."""
        return {"ranked": "games" if self._ranks_episodes else "snippets"}

    def sample_batches(self, generator: torch.Generator) -> list[FrameIndices]:
        """Return each batch's frame indices: snippet pairs, the lower-ranked snippet first."""
        rng = np.random.default_rng(generator.initial_seed())
        batch_size = self._settings.batch
        batch_count = math.ceil(self._settings.pairs / batch_size)
        sample_pair = (
            self._sample_pair_by_episode if self._ranks_episodes else self._sample_pair_by_return
        )
        pair_starts = np.array([sample_pair(rng) for _ in range(batch_count * batch_size)])
        offsets = np.arange(FRAME_SKIP - 1, self._snippet_frame_count, FRAME_SKIP)
        return list((pair_starts[..., None] + offsets).reshape(batch_count, -1))

    def _sample_pair_by_episode(self, rng: np.random.Generator) -> tuple[int, int]:
        first_episode = self._episodes[rng.integers(len(self._episodes))]
        candidates = [episode for episode in self._episodes if episode.score != first_episode.score]
        pair = sorted(
            (first_episode, candidates[rng.integers(len(candidates))]),
            key=lambda episode: episode.score,
        )
        worse_start_count, better_start_count = (
            len(episode.frames) - self._snippet_frame_count + 1 for episode in pair
        )
        # As in Brown et al., the better snippet starts no earlier in its episode than the worse
        # one.
        worse_start = int(rng.integers(min(worse_start_count, better_start_count)))
        better_start = rng.integers(worse_start, better_start_count)
        return pair[0].frames[worse_start], pair[1].frames[better_start]

    def _sample_pair_by_return(self, rng: np.random.Generator) -> tuple[int, int]:
        first_index = rng.integers(len(self._snippet_starts))
        candidates = np.flatnonzero(self._snippet_returns != self._snippet_returns[first_index])
        pair = sorted((first_index, rng.choice(candidates)), key=self._snippet_returns.item)
        return self._snippet_starts[pair[0]], self._snippet_starts[pair[1]]

    def compute_task_loss(self, output: Tensor, frame_indices: FrameIndices) -> Tensor:
        """Return the ranking loss of the rewards `output` (Saran et al., equation 7)."""
        worse, better = output.view(-1, 2, self._settings.snippet).sum(2).unbind(1)
        return functional.softplus(worse - better).mean()

    def epoch(self, epoch: int, generator: torch.Generator) -> Iterator[StepMetrics]:
        """Train the reward network or, after its epochs, PPO, and yield each step's losses."""
        if epoch < self._settings.epochs:
            yield from super().epoch(epoch, generator)
            return
        reference_rewards = self._predict_rewards(
            self.dataset, select_evenly(self._snippet_starts, _REWARD_SCALING_FRAME_COUNT)
        )
        self.iterations = self._ppo.update_count
        yield from self._ppo.train_epoch(
            epoch - self._settings.epochs, generator.initial_seed(), reference_rewards
        )

    @torch.no_grad()
    def _predict_rewards(self, dataset: FrameDataset, frame_indices: FrameIndices) -> Tensor:
        return torch.cat(
            [
                self._trex.forward_supervised(dataset.get_observations(batch))
                for batch in iter_batches(frame_indices)
            ]
        )

    def compute_metrics(
        self, dataset: FrameDataset, epoch: int, max_frame_count: int | None
    ) -> dict[str, float]:
        """Return the activation metrics, and the rank correlation of reward with episode score."""
        if self._settings.epochs <= epoch < self._settings.total_epoch_count:
            return {}
        _, metrics = self.score_activations(
            dataset, select_evenly(np.arange(len(dataset)), max_frame_count)
        )
        episodes = _find_episodes(dataset)
        episodes = [
            episode
            for episode in episodes
            if len(episode.frames) >= FRAME_SKIP and math.isfinite(episode.score)
        ]
        scores = [episode.score for episode in episodes]
        lengths = [len(episode.frames) for episode in episodes]
        if len(set(scores)) < _MIN_DISTINCT_SCORE_COUNT:
            return metrics
        frames_per_episode = max_frame_count and max(16, max_frame_count // len(episodes))
        episode_indices = (
            select_evenly(
                np.array(episode.frames[FRAME_SKIP - 1 :: FRAME_SKIP]), frames_per_episode
            )
            for episode in episodes
        )
        mean_rewards = np.array(
            [
                self._predict_rewards(dataset, frame_indices).mean().item()
                for frame_indices in episode_indices
            ]
        )
        # High-scoring episodes are long, so the sum of any positive reward would rank them
        # correctly.
        rankings = {
            "rank": mean_rewards * lengths,
            "mean_rank": mean_rewards,
            "length_rank": lengths,
        }
        return (
            metrics
            | {"games": len(episodes)}
            | {
                f"{name}_correlation": float(spearmanr(values, scores).statistic)
                for name, values in rankings.items()
                if np.ptp(values)
            }
        )
