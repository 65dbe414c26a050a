"""Find the games (episodes) within an Atari trial, and their scores."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazewave.core.atari import UNKNOWN_VALUE, AtariSteps, TrialMetadata

# In Atari-HEAD, these games end on a timer, after this many frames.
_TIMED_GAME_FRAME_COUNTS = {"freeway": 8192}


class ScoredGame(NamedTuple):
    """The frame range and final score of one game."""

    frames: range
    # NaN if the points of each frame are known, but the game's total is not.
    score: float


def find_games(steps: AtariSteps, frames: range) -> list[ScoredGame]:
    """Return the games in `frames` of `steps` that have scores or rewards, with their last scores.

    The last score is not always the highest: in Pong it falls. A trial ends in the middle of a
    game, so the last game counts only if there is no other.
    """
    frame_slice = slice(frames.start, frames.stop)
    scores = steps.score[frame_slice]
    rewards = steps.reward[frame_slice]
    starts = _find_game_starts(steps.episode[frame_slice], scores, rewards)
    games = []
    for first, end in itertools.pairwise([0, *(starts or [len(frames)])]):
        totals = scores[first:end][np.isfinite(scores[first:end])]
        if len(totals) or np.isfinite(rewards[first:end]).any():
            score = totals[-1] if len(totals) else np.nan
            games.append(ScoredGame(frames[first:end], float(score)))
    return games


def _find_game_starts(
    episodes: NDArray[np.int32], scores: NDArray[np.float64], rewards: NDArray[np.float64]
) -> list[int]:
    """Return the index of each game's first row, except the first game's."""
    if len(numbered_rows := np.flatnonzero(episodes != UNKNOWN_VALUE)):
        return list(numbered_rows[1:][np.diff(episodes[numbered_rows]) != 0].tolist())
    # Without episode ids, a game starts where the score before the action returns to 0.
    rows = np.flatnonzero(np.isfinite(scores))
    is_reset = (scores - np.nan_to_num(rewards))[rows[1:]] == 0
    previous_scores = np.abs(scores[rows[:-1]])
    # Pong's score passes through 0 within a game, which only the reward tells from a reset.
    has_reward = np.isfinite(rewards[rows[1:]]) & (np.diff(rows) == 1)
    return list(rows[1:][is_reset & (previous_scores > np.where(has_reward, 0, 1))].tolist())


def infer_games(
    steps: AtariSteps,
    game: str,
    metadata: TrialMetadata,
    find_initial_frames: Callable[[], list[int]],
) -> AtariSteps:
    """Return `steps` of `game` with scores and episode ids inferred, if it has only rewards.

    `find_initial_frames` returns the rows at which the trial's first frame reappears. A score that
    cannot be inferred, or that contradicts `metadata`, stays NaN.
    """
    if np.isfinite(steps.score).any() or not np.isfinite(steps.reward).any():
        return steps
    has_episode_ids = bool((steps.episode != UNKNOWN_VALUE).any())
    if has_episode_ids:
        starts = _find_game_starts(steps.episode, steps.score, steps.reward)
    else:
        inferred_starts = _infer_game_starts(steps, game, metadata, find_initial_frames)
        if inferred_starts is None:
            return steps
        starts = inferred_starts
    scores = np.concatenate([np.nancumsum(part) for part in np.split(steps.reward, starts)])
    if not metadata.starts_new_game:
        if not starts and metadata.highest_score is not None:
            scores += metadata.highest_score - scores.max()
        else:
            scores[: starts[0] if starts else None] = np.nan
    elif metadata.highest_score not in (None, scores.max()):
        return steps
    if has_episode_ids:
        return replace(steps, score=scores)
    episodes = np.searchsorted(starts, np.arange(len(steps)), "right").astype(np.int32)
    return replace(steps, episode=episodes, score=scores)


def _infer_game_starts(
    steps: AtariSteps,
    game: str,
    metadata: TrialMetadata,
    find_initial_frames: Callable[[], list[int]],
) -> list[int] | None:
    """Return the index of each later game's first row, or None if they cannot be determined."""
    if metadata.game_count == 1:
        return []
    starts: list[int] = []
    if metadata.starts_new_game:
        # Every game starts with the same frame. It can also recur before the first point.
        reward_counts = np.r_[0, np.cumsum(np.nan_to_num(steps.reward) != 0)]
        for row in find_initial_frames():
            if reward_counts[row] > reward_counts[starts[-1] if starts else 0]:
                starts.append(row)
    frame_count = _TIMED_GAME_FRAME_COUNTS.get(game)
    if frame_count and not starts and not metadata.is_continued:
        first_start = frame_count - max(metadata.first_frame - 1, 0) % frame_count
        starts = list(range(first_start, len(steps), frame_count))
    elif not metadata.starts_new_game:
        return None
    return starts if metadata.game_count in (None, len(starts) + 1) else None


def format_inferred_games(steps: AtariSteps) -> str:
    """Return a sentence on the games in `steps`, whose rows had rewards but no scores."""
    starts = _find_game_starts(steps.episode, steps.score, steps.reward)
    scores = [part[-1] for part in np.split(steps.score, starts)]
    if np.isnan(scores).all():
        return (
            "The rows have no scores, and they could not be inferred: the trial continues an "
            "earlier game, or its games do not match total_episode and highest_score in "
            "meta_data.csv. Its games are not ranked."
        )
    points = "; ".join("unknown" if np.isnan(score) else f"{score:,.0f}" for score in scores)
    if not starts:
        return f"The rows have no scores. Inferred from the rewards: 1 game with {points} points."
    return (
        f"The rows have no scores. Inferred from the rewards: {len(scores)} games with "
        f"{points} points. The last is treated as unfinished."
    )
