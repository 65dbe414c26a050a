"""MultiMatch scanpath similarity (Jarodzka et al. 2010), without scanpath simplification.

This module exists beside the multimatch-gaze library because that compares one pair at a time, and
an evaluation compares every sampled scanpath with up to 50 human ones. This implementation is
vectorized over pairs. The tests check that both give the same values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.grouping import group_by
from gazewave.core.scanpath import Scanpath

MULTIMATCH_DIMENSIONS = ("shape", "direction", "length", "position", "duration")
_MIN_FIXATION_COUNT = 3
_MAX_FIXATION_COUNT = 2000
_CHUNK_CELL_COUNT = 1 << 20


class _Saccades(NamedTuple):
    """One side of a batch of pairs. Shapes are (pairs, saccades), and positions are x + iy."""

    vector_px: Array
    # The position and duration of the fixation before each saccade.
    start_px: Array
    duration_ms: Array

    @classmethod
    def from_fixations(cls, positions_px: Array, durations_ms: Array) -> _Saccades:
        return cls(np.diff(positions_px), positions_px[:, :-1], durations_ms[:, :-1])

    def select(self, indices: Array) -> _Saccades:
        return _Saccades(*(np.take_along_axis(values, indices, axis=1) for values in self))


def compute_multimatch(scanpaths: Sequence[Scanpath], pairs: Array) -> Array:
    """Return the similarity from 0 to 1 of each pair in `MULTIMATCH_DIMENSIONS`, as (pairs, 5).

    `pairs` has shape (pairs, 2), with indices into `scanpaths`. A row is NaN if either scanpath has
    fewer than 3 or more than 2,000 fixations.
    """
    similarities = np.full((len(pairs), len(MULTIMATCH_DIMENSIONS)), np.nan)
    lengths = np.array([len(scanpath) for scanpath in scanpaths], int)
    starts = np.cumsum(lengths) - lengths
    positions_px = np.concatenate([scanpath.x_px + 1j * scanpath.y_px for scanpath in scanpaths])
    durations_ms = np.concatenate([scanpath.duration_ms for scanpath in scanpaths])
    diagonals_px = np.array([np.hypot(*scanpath.slide.size_px) for scanpath in scanpaths])
    pair_lengths = lengths[pairs]
    valid_pairs = np.flatnonzero(
        ((pair_lengths >= _MIN_FIXATION_COUNT) & (pair_lengths <= _MAX_FIXATION_COUNT)).all(axis=1)
    )
    # Pairs with the same two lengths are compared together, in chunks that bound memory use.
    groups = group_by(valid_pairs, lambda pair_index: tuple(pair_lengths[pair_index].tolist()))
    for (first_length, second_length), pair_indices in groups.items():
        cell_count = len(pair_indices) * first_length * second_length
        chunk_count = min(len(pair_indices), 1 + cell_count // _CHUNK_CELL_COUNT)
        for chunk in np.array_split(pair_indices, chunk_count):
            first_indices = starts[pairs[chunk, 0], None] + np.arange(first_length)
            second_indices = starts[pairs[chunk, 1], None] + np.arange(second_length)
            similarities[chunk] = _compare_batch(
                _Saccades.from_fixations(positions_px[first_indices], durations_ms[first_indices]),
                _Saccades.from_fixations(
                    positions_px[second_indices], durations_ms[second_indices]
                ),
                diagonals_px[pairs[chunk, 0], None],
            )
    return similarities


def _compare_batch(first: _Saccades, second: _Saccades, diagonal_px: Array) -> Array:
    """Return (pairs, 5) similarities: 1 minus the median difference along each alignment.

    `diagonal_px` has shape (pairs, 1), and normalizes the distances.
    """
    cost = np.abs(first.vector_px[:, :, None] - second.vector_px[:, None])
    first_indices, second_indices, is_on_path = _find_minimum_cost_path(cost)
    first = first.select(first_indices)
    second = second.select(second_indices)
    angle_difference = np.abs(np.angle(first.vector_px) - np.angle(second.vector_px))
    max_duration_ms = np.maximum(np.maximum(first.duration_ms, second.duration_ms), 1e-9)
    differences = (
        np.abs(first.vector_px - second.vector_px) / (2 * diagonal_px),
        np.minimum(angle_difference, 2 * np.pi - angle_difference) / np.pi,
        np.abs(np.abs(first.vector_px) - np.abs(second.vector_px)) / diagonal_px,
        np.abs(first.start_px - second.start_px) / diagonal_px,
        np.abs(first.duration_ms - second.duration_ms) / max_duration_ms,
    )
    # The paths differ in length, so their padding is sorted last and the median is indexed.
    sorted_differences = np.sort(np.where(is_on_path, differences, np.inf), axis=2)
    path_lengths = is_on_path.sum(axis=1)
    pair_indices = np.arange(len(path_lengths))
    lower_medians = sorted_differences[:, pair_indices, (path_lengths - 1) // 2]
    upper_medians = sorted_differences[:, pair_indices, path_lengths // 2]
    return 1 - (lower_medians + upper_medians).T / 2


def _find_minimum_cost_path(cost: Array) -> tuple[Array, Array, Array]:
    """Return the path through each matrix of `cost`, (pairs, rows, columns), last cell first.

    The results are row indices, column indices and a mask that excludes padding, each (pairs,
    steps).
    """
    pair_count, row_count, column_count = cost.shape
    cumulative_cost = np.full((pair_count, row_count + 1, column_count + 1), np.inf)
    cumulative_cost[:, 0, 0] = 0
    for row in range(row_count):
        # A path enters the row from above or diagonally, and then moves right. Subtracting the
        # row's cumulative sum turns that recurrence into a running minimum.
        row_cumsum = np.cumsum(cost[:, row], axis=1)
        entry_cost = (
            np.minimum(cumulative_cost[:, row, 1:], cumulative_cost[:, row, :-1])
            + cost[:, row]
            - row_cumsum
        )
        cumulative_cost[:, row + 1, 1:] = row_cumsum + np.minimum.accumulate(entry_cost, axis=1)
    pair_indices = np.arange(pair_count)
    is_on_path = np.ones(pair_count, bool)
    steps = []
    row_index = np.full(pair_count, row_count - 1)
    column_index = np.full(pair_count, column_count - 1)
    while is_on_path.any():
        steps.append((row_index, column_index, is_on_path))
        # The cheapest predecessor: 0 is diagonal, 1 is above and 2 is to the left.
        move = np.argmin(
            (
                cumulative_cost[pair_indices, row_index, column_index],
                cumulative_cost[pair_indices, row_index, column_index + 1],
                cumulative_cost[pair_indices, row_index + 1, column_index],
            ),
            axis=0,
        )
        is_on_path = is_on_path & (row_index + column_index > 0)
        row_index = row_index - (is_on_path & (move != 2))
        column_index = column_index - (is_on_path & (move != 1))
    path_rows, path_columns, path_mask = (
        np.column_stack(part) for part in zip(*steps, strict=True)
    )
    return path_rows, path_columns, path_mask
