"""Store the samples for the Review page, and read them in chunks without keeping files open."""

from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.signals import EyeEventKind

EYE_EVENT_KINDS = get_args(EyeEventKind)


class TimelineChunk(NamedTuple):
    """Consecutive samples of one signal."""

    time_s: Array
    # (rows, samples)
    values: Array


class Timeline:
    """The signals in the `timeline` directory of one recording's derivatives."""

    def __init__(self, derivatives_directory: Path) -> None:
        self._directory = derivatives_directory / "timeline"

    def save_signal(self, name: str, time_s: Array, values: Array) -> None:
        """Store the signal `name`, with `values` of shape (rows, samples) at `time_s`."""
        self._directory.mkdir(exist_ok=True)
        np.save(self._directory / f"{name}_time_s.npy", time_s, allow_pickle=False)
        np.save(self._directory / f"{name}.npy", values, allow_pickle=False)

    def has_signal(self, name: str) -> bool:
        """Return whether the signal `name` is stored."""
        return (self._directory / f"{name}.npy").exists()

    def read_time_range_s(self, name: str) -> tuple[float, float]:
        """Return the first and the last timestamp of the signal `name`."""
        time_s = self._load_memory_mapped(f"{name}_time_s")
        return float(time_s[0]), float(time_s[-1])

    def read_chunk(self, name: str, start_s: float, end_s: float) -> TimelineChunk:
        """Read `name` from `start_s` to `end_s`, plus one sample on each side."""
        time_s = self._load_memory_mapped(f"{name}_time_s")
        start_index, end_index = np.searchsorted(time_s, (start_s, end_s))
        sample_slice = slice(max(0, start_index - 1), end_index + 1)
        return TimelineChunk(
            np.array(time_s[sample_slice]),
            np.array(self._load_memory_mapped(name)[:, sample_slice], float),
        )

    def _load_memory_mapped(self, name: str) -> Array:
        path = self._directory / f"{name}.npy"
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False)
        except ValueError, EOFError:
            raise GazewaveError(f"{path} is damaged. Delete {self._directory.parent}.") from None
