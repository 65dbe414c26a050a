"""The background jobs of an Atari replay. They keep torch out of the GUI process.

A job's key identifies what it computes, so that a repeated request does not start it again.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PySide6.QtCore import Signal

from gazewave.core.atari import AtariTrial
from gazewave.gui.job_bar import JobBar
from gazewave.jobs.job import Job, JobState
from gazewave.models.atari.run import AtariRun
from gazewave.study.layout import Study
from gazewave.workflows.atari.replay.agent import AgentEpisode, record_agent_episode
from gazewave.workflows.atari.replay.heatmaps import CHUNK_FRAME_COUNT, HeatmapCache, cache_heatmaps

# A chunk is five seconds of play. Starting a job takes as long as computing several chunks.
_REQUIRED_CHUNKS_AHEAD = 8
_PREFETCH_CHUNKS_AHEAD = 24
_PREFETCH_CHUNKS_BEHIND = 2


class _AgentCache(NamedTuple):
    """The agent's last game, and the temporary directory that contains its frames."""

    # None if the game is incomplete and must be played again.
    job_key: object
    directory: tempfile.TemporaryDirectory[str]
    episode: AgentEpisode


class AtariReplayJobs(JobBar):
    """Run one job at a time. An obsolete job is cancelled, and `job_finished` follows."""

    # The argument is the error message, or "" if there was none.
    job_finished = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._job_key: object = None
        self._chunk_indices: list[int] = []
        self._is_abandoned = False
        # The key of a failed or user-cancelled job. It is not retried until `clear_failure`.
        self._failed_key: object = None
        self._agent_cache: _AgentCache | None = None
        policy = self.sizePolicy()
        # Otherwise the frames would shift each time a prefetch job shows the bar.
        policy.setRetainSizeWhenHidden(True)
        self.setSizePolicy(policy)

    def build_frame_cache(self, study: Study, trial: AtariTrial) -> None:
        """Start decoding the frames of `trial` into the cache of `study`."""
        if self._try_claim(trial):
            # Without runs, `cache_heatmaps` only decodes the frames.
            arguments = {"identity": trial.identity, "runs": [], "chunk_indices": []}
            self._start_keyed_job(study, trial, cache_heatmaps, study=str(study.root), **arguments)

    def prefetch_maps(
        self,
        study: Study,
        trial: AtariTrial,
        runs: Sequence[AtariRun],
        map_cache: HeatmapCache,
        frame_index: int,
    ) -> None:
        """Start computing the heatmaps of `runs` for `trial`, around `frame_index`.

        Chunks that `map_cache` already contains are skipped.
        """
        current_chunk = frame_index // CHUNK_FRAME_COUNT
        job_key = (trial, tuple(runs))
        missing_chunks = map_cache.find_missing_chunks(
            range(current_chunk, current_chunk + _REQUIRED_CHUNKS_AHEAD)
        )
        if not missing_chunks:
            return
        if (
            self.job
            and missing_chunks[0] == current_chunk
            and current_chunk not in self._chunk_indices
        ):
            self.abandon_job()
        if self._try_claim(job_key):
            self._chunk_indices = map_cache.find_missing_chunks(
                range(current_chunk, current_chunk + _PREFETCH_CHUNKS_AHEAD)
            )
            self._chunk_indices += map_cache.find_missing_chunks(
                range(max(0, current_chunk - _PREFETCH_CHUNKS_BEHIND), current_chunk)
            )
            run_directories = [str(run.directory) for run in runs]
            arguments = {
                "identity": trial.identity,
                "runs": run_directories,
                "chunk_indices": self._chunk_indices,
            }
            self._start_keyed_job(
                study, job_key, cache_heatmaps, study=str(study.root), **arguments
            )

    def request_agent_game(
        self, study: Study, run: AtariRun, game_number: int
    ) -> AgentEpisode | None:
        """Return game `game_number` of the policy `run`, and start its rollout if necessary.

        The game grows while the job runs. Return None if the job cannot start now.
        """
        job_key = run, run.record.created, game_number
        if self._agent_cache and self._agent_cache.job_key == job_key:
            return self._agent_cache.episode
        if not self._try_claim(job_key):
            return None
        self._delete_agent_game()
        directory = tempfile.TemporaryDirectory(
            prefix="gazewave-agent-", ignore_cleanup_errors=True
        )
        episode = AgentEpisode(run, game_number, Path(directory.name))
        self._agent_cache = _AgentCache(job_key, directory, episode)
        arguments = {
            "run": str(run.directory),
            "episode_number": game_number,
            "directory": directory.name,
        }
        self._start_keyed_job(study, job_key, record_agent_episode, **arguments)
        return self._agent_cache.episode

    def abandon_job(self) -> None:
        """Cancel the running job without reporting an error."""
        if self.job and not self._is_abandoned:
            self._is_abandoned = True
            self.job.cancel()
            self._invalidate_agent_game(self._job_key)

    def clear_failure(self) -> None:
        """Allow the last failed or cancelled job to be started again."""
        self._invalidate_agent_game(self._failed_key)
        self._failed_key = None

    def _invalidate_agent_game(self, job_key: object) -> None:
        """Mark the cached game as incomplete if it belongs to `job_key`, so it is played again."""
        if self._agent_cache and self._agent_cache.job_key == job_key:
            self._agent_cache = self._agent_cache._replace(job_key=None)

    def shut_down(self) -> None:
        """Cancel the job, and delete the temporary files of the agent's game."""
        super().shut_down()
        self._delete_agent_game()

    def _delete_agent_game(self) -> None:
        if self._agent_cache:
            self._agent_cache.directory.cleanup()
        self._agent_cache = None

    def _try_claim(self, job_key: object) -> bool:
        """Cancel a job with another key, and return whether one for `job_key` can start now."""
        if job_key != self._job_key:
            self.abandon_job()
        return self.job is None and job_key != self._failed_key

    def _start_keyed_job(
        self, open_study: Study, job_key: object, function: Callable[..., Any], **arguments: Any
    ) -> None:
        self._job_key = job_key
        self._is_abandoned = False
        self.start_job(
            function, open_study.get_log_path("jobs"), self._on_job_finished, **arguments
        )

    def _on_job_finished(self, job: Job) -> None:
        if job.state is JobState.DONE or self._is_abandoned:
            self.job_finished.emit("")
            return
        self._failed_key = self._job_key
        self.job_finished.emit(
            job.error if job.state is JobState.FAILED else "The job was cancelled."
        )
