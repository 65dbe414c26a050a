"""The uniform time axis of an output file, on which dropped samples keep their positions."""

from typing import NamedTuple

import numpy as np

from gazewave.core.geometry import Array

# The total duration of gaps that an output file fills with zeros.
MAX_FILLED_S = 4 * 3600


class SampleGrid(NamedTuple):
    """Maps the timestamps `time_s` of the recorded samples to their `indices` in the file."""

    time_s: Array
    indices: Array
    rate_hz: float

    @property
    def sample_count(self) -> int:
        """The length of the file in samples, including the filled gaps."""
        return int(self.indices[-1]) + 1

    def convert_times(self, time_s: Array) -> Array:
        """Convert `time_s` from the recording's clock to seconds since the file's first sample."""
        clipped_s = time_s.clip(self.time_s[0], self.time_s[-1])
        return np.interp(clipped_s, self.time_s, self.indices) / self.rate_hz + (time_s - clipped_s)


def make_sample_grid(
    time_s: Array, gaps: Array, rate_hz: float, origin_s: float | None = None
) -> SampleGrid:
    """Return the grid of a file with the nominal rate `rate_hz` for samples at `time_s`.

    `gaps` are the indices of the first sample after each gap. Index 0 is at `origin_s`, which
    defaults to the first sample. Gaps are counted in measured sample periods, so clock drift does
    not accumulate.
    """
    steps_s = np.diff(time_s)
    is_gap = np.isin(np.arange(1, len(time_s)), gaps)
    measured_hz = rate_hz if is_gap.all() else 1 / steps_s[~is_gap].mean()
    steps = np.where(is_gap, np.maximum(1, np.round(steps_s * measured_hz)), 1).astype(int)
    first_index = 0 if origin_s is None else round((time_s[0] - origin_s) * measured_hz)
    return SampleGrid(time_s, first_index + np.concatenate(([0], np.cumsum(steps))), rate_hz)
