"""Score a policy in the emulator, next to a random agent in the same environment."""

import itertools
import logging
import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import torch

from gazewave.analysis.statistics.confidence_interval import estimate_mean
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.jobs.pool import map_in_processes
from gazewave.models.atari.environments import EPISODE_BATCH_SIZE, EpisodeResult, run_episodes
from gazewave.models.atari.loading import load_policy
from gazewave.models.atari.run import AtariRun
from gazewave.models.device import use_single_thread

_logger = logging.getLogger(__name__)

# Each process loads its own copy of torch.
_MAX_PROCESS_COUNT = 8

AgentName = Literal["policy", "random"]


def score_rollouts(
    run: AtariRun, episode_count: int, seed: int, progress: Progress
) -> dict[str, Any]:
    """Return the scores of `run`'s policy and a random agent over `episode_count` episodes."""
    summary: dict[str, Any] = {}
    results_by_agent = run_rollouts(run, ("policy", "random"), episode_count, seed, progress)
    for prefix, results in (
        ("", results_by_agent["policy"]),
        ("random_", results_by_agent["random"]),
    ):
        scores = [float(result.score) for result in results]
        mean, low, high, _ = estimate_mean(scores)
        statistics = {"scores": scores, "mean": mean, "low": low, "high": high}
        statistics["cut_off"] = sum(not result.is_over for result in results)
        summary |= {prefix + name: value for name, value in statistics.items()}
    return summary | {"seed": seed, "most_frames": run.get_policy_settings().rollout_frames}


def run_rollouts(
    run: AtariRun, agents: Sequence[AgentName], episode_count: int, seed: int, progress: Progress
) -> dict[AgentName, list[EpisodeResult]]:
    """Play `episode_count` episodes from `seed` with each of `agents`, and return their results.

    Episodes are divided among this process and workers, since the emulator holds the GIL.
    """
    batch_count = math.ceil(episode_count / EPISODE_BATCH_SIZE)
    worker_count = min(batch_count, torch.get_num_threads(), _MAX_PROCESS_COUNT)
    boundaries = [
        min(episode_count, EPISODE_BATCH_SIZE * (worker_index * batch_count // worker_count))
        for worker_index in range(worker_count + 1)
    ]
    common_arguments = {"run": str(run.directory), "agents": agents, "seed": seed}
    calls: list[dict[str, Any]] = [
        common_arguments | {"first": start, "end": end}
        for start, end in itertools.pairwise(boundaries)
    ]
    local_call, *worker_calls = calls
    if not worker_calls:
        return run_episode_range(**local_call, progress=progress)
    with (
        # On Windows, a killed process may keep the log file open for a moment.
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory,
        closing(
            map_in_processes(
                run_episode_range, worker_calls, len(worker_calls), Path(temporary_directory, "log")
            )
        ) as completions,
        use_single_thread(),
    ):
        # The workers start when the first completion is requested.
        first_completion = next(completions)
        results = run_episode_range(**local_call, progress=progress)
        worker_results: dict[int, Any] = {}
        for completion in itertools.chain([first_completion], completions):
            progress(Step(episode_count, episode_count, "Playing the last games"))
            worker_results.update([completion] if completion else [])
    for call_index, call in enumerate(worker_calls):
        worker_result = worker_results[call_index]
        if not worker_result:
            # The worker died. Running its episodes here raises the error, if it recurs.
            _logger.info("Rollout worker %d failed; rerunning its episodes", call_index)
            worker_result = run_episode_range(**call, progress=progress)
        for agent in agents:
            results[agent] += map(EpisodeResult._make, worker_result[agent])
    return results


def run_episode_range(
    run: str,
    agents: Sequence[AgentName],
    first: int,
    end: int,
    seed: int,
    progress: Progress = ignore_progress,
) -> dict[AgentName, list[EpisodeResult]]:
    """Play the episodes from `first` up to `end` with each of `agents`. `run` is a directory."""
    policy = load_policy(AtariRun(Path(run)))
    episodes = range(first, end)
    action_samplers = {"policy": policy.predict_action_probabilities, "random": None}
    max_frame_count = policy.settings.rollout_frames
    return {
        agent: run_episodes(
            policy.environment_config,
            action_samplers[agent],
            episodes,
            seed,
            max_frame_count,
            progress,
        )
        for agent in agents
    }
