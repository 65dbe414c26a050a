"""Convert a boolean mask to index ranges, and index ranges to indices."""

import numpy as np

from gazewave.core.geometry import Array


def find_runs(mask: Array) -> tuple[Array, Array]:
    """Return the start and the exclusive end index of each run of True in the 1-D `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def expand_ranges(start: Array, end: Array) -> Array:
    """Return the concatenated indices of all ranges from `start` up to `end`."""
    counts = end - start
    return np.arange(counts.sum()) + np.repeat(end - np.cumsum(counts), counts)
