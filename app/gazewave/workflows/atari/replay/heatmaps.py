"""Compute the heatmaps of Atari runs in chunks of frames, and cache them in `derivatives`."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gazewave.analysis.atari.frame_cache import PlayArrays
from gazewave.core.atari import OBSERVATION_SIZE_PX, FrameArray
from gazewave.core.errors import GazewaveError
from gazewave.core.files import open_atomic_file
from gazewave.core.progress import Progress, Step
from gazewave.models.atari.run import AtariRun
from gazewave.workflows._operations import register_operation
from gazewave.workflows.atari.datasets import arrays_of, list_atari_trials
from gazewave.workflows.atari.replay.scene import HeatmapGetter
from gazewave.workflows.study.lifecycle import open_study

# A chunk is 5 s of play, and 0.7 MB.
CHUNK_FRAME_COUNT = 100
_MAX_CACHED_CHUNK_COUNT = 600


def _get_chunk_frames(arrays: PlayArrays, chunk_index: int) -> range:
    return range(arrays.play.frames)[
        chunk_index * CHUNK_FRAME_COUNT : (chunk_index + 1) * CHUNK_FRAME_COUNT
    ]


class HeatmapCache:
    """The heatmaps of one trial. They are stored with its arrays, so a withdrawal removes them."""

    def __init__(self, arrays: PlayArrays, runs: Sequence[AtariRun]) -> None:
        self._arrays = arrays
        self._run_digests = {run: _compute_run_digest(run) for run in runs}
        self._loaded_chunks: dict[AtariRun, tuple[int, FrameArray]] = {}

    def get_chunk_path(self, run: AtariRun, chunk_index: int) -> Path:
        """Return the file that stores chunk `chunk_index` of `run`."""
        return self._arrays.directory / "maps" / f"{self._run_digests[run]}-{chunk_index}.npy"

    def get_heatmap(self, run: AtariRun, frame_index: int) -> FrameArray | None:
        """Return the heatmap of `run` for a frame, shape (84, 84), or None if it is not cached."""
        chunk_index, offset = divmod(frame_index, CHUNK_FRAME_COUNT)
        if run not in self._loaded_chunks or self._loaded_chunks[run][0] != chunk_index:
            if (maps := self.read_chunk(run, chunk_index)) is None:
                return None
            self._loaded_chunks[run] = chunk_index, maps
        return np.asarray(self._loaded_chunks[run][1][offset])

    def read_chunk(self, run: AtariRun, chunk_index: int) -> FrameArray | None:
        """Return a cached chunk, shape (frames, 84, 84), or None if it is missing or damaged."""
        path = self.get_chunk_path(run, chunk_index)
        shape = (
            len(_get_chunk_frames(self._arrays, chunk_index)),
            OBSERVATION_SIZE_PX,
            OBSERVATION_SIZE_PX,
        )
        with suppress(OSError):
            with suppress(ValueError, EOFError):
                if (maps := np.load(path)).shape == shape and maps.dtype == np.uint8:
                    return np.asarray(maps)
            # Delete the damaged file, so that it is computed again.
            path.unlink()
        return None

    def find_missing_chunks(self, chunk_indices: range) -> list[int]:
        """Return those of `chunk_indices` that are not cached for every run."""
        valid_indices = (index for index in chunk_indices if _get_chunk_frames(self._arrays, index))
        return [
            index
            for index in valid_indices
            if not all(self.get_chunk_path(run, index).exists() for run in self._run_digests)
        ]


def _compute_run_digest(run: AtariRun) -> str:
    """Return a digest that changes when `run` is retrained, and not when it is moved."""
    content = run.record_file.read_bytes() + run.scores_file.read_bytes()
    return hashlib.sha256(content).hexdigest()[:16]


@register_operation("heatmap computation")
def cache_heatmaps(
    study: str, identity: str, runs: list[str], chunk_indices: list[int], progress: Progress
) -> None:
    """Decode the trial `identity` if necessary, and cache the missing chunks of each run."""
    opened_study = open_study(study)
    matches = [trial for trial in list_atari_trials(opened_study) if trial.identity == identity]
    if not matches:
        raise GazewaveError(f"{opened_study.root} no longer contains that trial.")
    arrays = arrays_of(opened_study, matches[0], progress)
    atari_runs = [AtariRun(Path(run)) for run in runs]
    heatmap_cache = HeatmapCache(arrays, atari_runs)
    compute_chunk = _make_chunk_computer(arrays)
    cached_files = list((opened_study.root / "derivatives").glob("sub-*/play/*/maps/*.npy"))
    # Another job may have removed a file, and Windows cannot delete one that is being read.
    with suppress(OSError):
        for path in sorted(cached_files, key=lambda path: -path.stat().st_mtime)[
            _MAX_CACHED_CHUNK_COUNT:
        ]:
            path.unlink()
    for position, chunk_index in enumerate(chunk_indices):
        for run in (
            run for run in atari_runs if not heatmap_cache.get_chunk_path(run, chunk_index).exists()
        ):
            progress(Step(position, len(chunk_indices), "Computing heatmaps"))
            maps = compute_chunk(run, chunk_index)
            if not arrays.directory.exists():
                raise GazewaveError(f"{opened_study.root} no longer contains {arrays.play.name}.")
            with open_atomic_file(heatmap_cache.get_chunk_path(run, chunk_index)) as file:
                np.save(file, maps)


def make_heatmap_getter(arrays: PlayArrays, runs: Sequence[AtariRun]) -> HeatmapGetter:
    """Return a getter that reads the cache, and computes missing heatmaps without storing them.

    The getter imports torch, so the GUI process must not call it.
    """
    heatmap_cache = HeatmapCache(arrays, runs)
    compute_chunk = lru_cache(len(runs))(_make_chunk_computer(arrays))

    def get_heatmap(run: AtariRun, frame_index: int) -> FrameArray:
        chunk_index, offset = divmod(frame_index, CHUNK_FRAME_COUNT)
        cached_heatmap = heatmap_cache.get_heatmap(run, frame_index)
        return compute_chunk(run, chunk_index)[offset] if cached_heatmap is None else cached_heatmap

    return get_heatmap


def _make_chunk_computer(arrays: PlayArrays) -> Callable[[AtariRun, int], FrameArray]:
    @cache
    def load_cached_network(run: AtariRun) -> Any:
        from gazewave.models.atari.loading import load_network

        return load_network(run)

    def compute_chunk(run: AtariRun, chunk_index: int) -> FrameArray:
        from gazewave.models.atari.inference import compute_replay_maps

        return compute_replay_maps(
            load_cached_network(run), arrays, _get_chunk_frames(arrays, chunk_index)
        )

    return compute_chunk
