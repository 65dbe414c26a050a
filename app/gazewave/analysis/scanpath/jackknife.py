"""Means over participants or pairs of them, with jackknife intervals over the participants."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from gazewave.core.geometry import Array
from gazewave.core.scanpath import Scanpath

# The index of a subject that is not a participant, such as a model. It is never left out.
_NO_PARTICIPANT = 0


def compute_margin(replicates: Array, participant_count: int) -> Array:
    """Return the half-width of the 95% interval of each estimate in `replicates[..., 0]`.

    The rest of the last axis has its leave-one-participant-out values. The result is Student's t
    for `participant_count` times the jackknife standard error. The usual factor (n - 1) / n is
    omitted, since skewed scores and unequal trial counts otherwise make the interval too narrow in
    small samples.
    """
    standard_error = np.linalg.norm(replicates[..., 1:] - replicates[..., :1], axis=-1)
    # The 97.5th percentile of t bounds a two-sided 95% interval.
    return np.asarray(stdtrit(participant_count - 1, 0.975) * standard_error)


class ParticipantJackknife:
    """Stores the values of named metrics, and computes their leave-one-participant-out means.

    Each value has a key of three indices: its task, its participant and, for a pair, the partner.
    """

    def __init__(self, human_scanpaths: Sequence[Scanpath]) -> None:
        names = dict.fromkeys(trial.participant for trial in human_scanpaths)
        self._participant_indices = {name: index for index, name in enumerate(names, 1)}
        self.task_indices = {
            task: index
            for index, task in enumerate(sorted({trial.task for trial in human_scanpaths}))
        }
        self._entries: dict[str, tuple[Array, Array]] = {}

    def make_keys(self, scanpaths: Iterable[Scanpath]) -> Array:
        """Return the (scanpaths, 3) keys of `scanpaths`: task, participant and no partner."""
        rows = [
            (
                self.task_indices[scanpath.task],
                self._participant_indices.get(scanpath.participant, _NO_PARTICIPANT),
                _NO_PARTICIPANT,
            )
            for scanpath in scanpaths
        ]
        return np.array(rows, int).reshape(-1, 3)

    @staticmethod
    def make_pair_keys(keys: Array, partner_keys: Array) -> Array:
        """Return `keys` with the participants of `partner_keys`. Omitting either omits the pair."""
        partners = np.where(partner_keys[:, 1] == keys[:, 1], _NO_PARTICIPANT, partner_keys[:, 1])
        return np.column_stack((keys[:, :2], partners))

    def add(self, name: str, keys: Array, values: Any) -> None:
        """Store the finite `values` of the metric `name`, with their `keys`."""
        values = np.asarray(values, float)
        is_finite = np.isfinite(values)
        self._entries[name] = keys[is_finite], values[is_finite]

    def count_values(self, name: str, tasks: Sequence[int]) -> int:
        """Return the number of values of the metric `name` in `tasks`."""
        return len(self._select_entries(name, tasks)[1])

    def count_participants(self, name: str, tasks: Sequence[int]) -> int:
        """Return the number of participants who contribute to the metric `name` in `tasks`."""
        return int(np.count_nonzero(np.unique(self._select_entries(name, tasks)[0][:, 1:])))

    def compute_means(self, name: str, tasks: Sequence[int]) -> Array:
        """Return the mean of `name` over `tasks`, then the mean without each participant."""
        keys, values = self._select_entries(name, tasks)

        def sum_without_each(weights: Array) -> Array:
            size = len(self._participant_indices) + 1
            removed = np.bincount(keys[:, 1:].ravel(), weights.repeat(2), size)
            removed[_NO_PARTICIPANT] = 0
            return np.asarray(weights.sum() - removed)

        count = sum_without_each(np.ones(len(values)))
        total = np.where(count > 0, sum_without_each(values), np.nan)
        with np.errstate(invalid="ignore"):
            return np.asarray(total / count)

    def compute_task_average(self, name: str, tasks: Sequence[int]) -> Array:
        """Return `compute_means` of the metric `name`, with equal weight for each of `tasks`."""
        task_means = np.array([self.compute_means(name, [task]) for task in tasks])
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(task_means, axis=0) / np.isfinite(task_means).sum(axis=0))

    def _select_entries(self, name: str, tasks: Sequence[int]) -> tuple[Array, Array]:
        keys, values = self._entries.get(name, (np.empty((0, 3), int), np.empty(0)))
        is_selected = np.isin(keys[:, 0], tasks)
        return keys[is_selected], values[is_selected]
