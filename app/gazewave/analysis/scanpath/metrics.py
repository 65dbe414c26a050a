"""Scanpath metrics, after Yang et al. 2020. Step 0 is the first fixation."""

from collections.abc import Iterable, Sequence

import numpy as np

from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS, Array
from gazewave.core.grouping import group_by
from gazewave.core.scanpath import Scanpath

STEP_COUNT = 7
_MAX_SEED_COUNT = 1000
# Near the smallest normal float32. It keeps the logarithm finite.
_MIN_PROBABILITY = 1e-38
# The stopping rule of scikit-learn's mean shift.
_MAX_ITERATION_COUNT = 301
_CONVERGENCE_FRACTION = 1e-3


def compute_optional_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the `values` that are not None, or None if all are."""
    present_values = [value for value in values if value is not None]
    return float(np.mean(present_values)) if present_values else None


def get_patch_indices(scanpath: Scanpath) -> Array:
    """Return the row-major grid index of each fixation of `scanpath`, from the top left.

    A fixation outside the slide gets the nearest patch.
    """
    width_px, height_px = scanpath.slide.size_px
    column = (scanpath.x_px * GRID_COLUMNS // width_px).clip(0, GRID_COLUMNS - 1)
    row = (scanpath.y_px * GRID_ROWS // height_px).clip(0, GRID_ROWS - 1)
    return (row * GRID_COLUMNS + column).astype(int)


def compute_information_gains(scanpath: Scanpath, probability_maps: Array) -> Array:
    """Return the gain in bits over a uniform map for each fixation of `scanpath` but the first.

    `probability_maps[i]` has the probability of each patch after fixation i. The gain is NaN for a
    fixation outside the slide.
    """
    width_px, height_px = scanpath.slide.size_px
    on_slide = (
        (scanpath.x_px >= 0)
        & (scanpath.x_px <= width_px)
        & (scanpath.y_px >= 0)
        & (scanpath.y_px <= height_px)
    )
    probabilities = probability_maps.reshape(len(probability_maps), -1)[
        np.arange(len(scanpath) - 1), get_patch_indices(scanpath)[1:]
    ]
    gains = np.log2(
        np.maximum(probabilities.astype(float), _MIN_PROBABILITY) * GRID_ROWS * GRID_COLUMNS
    )
    return np.where(on_slide[1:], gains, np.nan)


def compute_target_fixation_probability(scanpaths: Sequence[Scanpath]) -> Array | None:
    """Return the fraction of `scanpaths` that have fixated the target by each of steps 0 to 6.

    It is computed per task and then averaged over tasks. None if no scanpath has a target.
    """
    by_task = group_by(
        (scanpath for scanpath in scanpaths if scanpath.target), lambda scanpath: scanpath.task
    )
    if not by_task:
        return None
    probabilities = []
    for task_scanpaths in by_task.values():
        hit_steps = np.array(
            [
                STEP_COUNT if scanpath.first_hit_index is None else scanpath.first_hit_index
                for scanpath in task_scanpaths
            ]
        )
        probabilities.append((hit_steps[:, None] <= np.arange(STEP_COUNT)).mean(axis=0))
    return np.mean(probabilities, axis=0)


def compute_probability_mismatch(
    predicted: Sequence[Scanpath], human: Sequence[Scanpath]
) -> float | None:
    """Return the L1 distance between the `predicted` and `human` target fixation curves."""
    predicted_curve = compute_target_fixation_probability(predicted)
    human_curve = compute_target_fixation_probability(human)
    return (
        None
        if predicted_curve is None or human_curve is None
        else float(np.abs(predicted_curve - human_curve).sum())
    )


def compute_scanpath_ratio(scanpath: Scanpath) -> float | None:
    """Return the direct distance to the target's centre over the length of `scanpath`, at most 1.

    The length is measured up to the first fixation on the target. None if the scanpath never
    reaches the target or starts on it.
    """
    if not scanpath.first_hit_index or scanpath.target is None:
        return None
    points_px = _get_points_until_hit_px(scanpath)
    direct_px = np.hypot(*(points_px[0] - scanpath.target.centre_px))
    return min(1.0, float(direct_px / np.hypot(*np.diff(points_px, axis=0).T).sum()))


class SequenceScorer:
    """Compares scanpaths on one slide as sequences of clusters of human fixations.

    The clusters come from mean shift, with a bandwidth of an eighth of the frame's width.
    """

    def __init__(self, human_scanpaths: Sequence[Scanpath]) -> None:
        points_px = np.concatenate(
            [_get_points_until_hit_px(scanpath) for scanpath in human_scanpaths]
        )
        bandwidth_px = human_scanpaths[0].slide.size_px[0] / 8
        self._centres_px = find_mean_shift_centres(points_px, bandwidth_px)
        self._sequences: dict[Scanpath, tuple[int, ...]] = {}

    def score(self, scanpath: Scanpath, reference: Scanpath) -> float:
        """Return the longest common subsequence of `scanpath` and `reference`, scaled to 0–1.

        Its length is divided by that of the longer sequence.
        """
        sequence = self._get_sequence(scanpath)
        reference_sequence = self._get_sequence(reference)
        return _compute_lcs_length(sequence, reference_sequence) / max(
            len(sequence), len(reference_sequence)
        )

    def _get_sequence(self, scanpath: Scanpath) -> tuple[int, ...]:
        if scanpath not in self._sequences:
            offsets_px = _get_points_until_hit_px(scanpath)[:, None] - self._centres_px
            self._sequences[scanpath] = tuple((offsets_px**2).sum(axis=2).argmin(axis=1).tolist())
        return self._sequences[scanpath]


def find_mean_shift_centres(points: Array, bandwidth: float) -> Array:
    """Return the mean-shift centres of `points`, (points, 2), for a flat kernel of `bandwidth`.

    They equal scikit-learn's, which shifts one seed at a time and takes 100 times as long.
    """
    from scipy.spatial.distance import cdist

    # More seeds find no further modes, and the time would grow quadratically.
    modes = points[:: 1 + (len(points) - 1) // _MAX_SEED_COUNT].astype(float)
    neighbour_counts = np.zeros(len(modes))
    # Seeds are shifted in chunks, which bounds the size of the distance matrix.
    for active in np.array_split(np.arange(len(modes)), min(len(modes), 1 + len(points) // 1000)):
        for _ in range(_MAX_ITERATION_COUNT):
            is_neighbour = cdist(modes[active], points) <= bandwidth
            previous = modes[active]
            neighbour_counts[active] = is_neighbour.sum(axis=1)
            modes[active] = is_neighbour @ points / neighbour_counts[active, None]
            active = active[
                np.hypot(*(modes[active] - previous).T) > _CONVERGENCE_FRACTION * bandwidth
            ]
            if not len(active):
                break
    # In order of density, keep each mode that is not within `bandwidth` of a denser one.
    remaining = modes[np.lexsort((*modes.T[::-1], neighbour_counts))[::-1]]
    centres = []
    while len(remaining):
        centres.append(remaining[0])
        remaining = remaining[np.hypot(*(remaining - remaining[0]).T) > bandwidth]
    return np.array(centres)


def make_sequence_scorers(human: Sequence[Scanpath]) -> dict[tuple[str, str], SequenceScorer]:
    """Return a scorer for each slide and task of the `human` scanpaths."""
    return {
        slide: SequenceScorer(scanpaths)
        for slide, scanpaths in group_by(human, get_slide_key).items()
    }


def get_slide_key(scanpath: Scanpath) -> tuple[str, str]:
    """Return the slide name and task of `scanpath`. An image with two targets is two slides."""
    return scanpath.slide.name, scanpath.task


def _get_points_until_hit_px(scanpath: Scanpath) -> Array:
    end = None if scanpath.first_hit_index is None else scanpath.first_hit_index + 1
    return np.column_stack((scanpath.x_px, scanpath.y_px))[:end]


def _compute_lcs_length(first: tuple[int, ...], second: tuple[int, ...]) -> int:
    """Return the length of the longest common subsequence, bit-parallel (Hyyrö 2004)."""
    position_bits = dict.fromkeys(second, 0)
    for index, symbol in enumerate(first):
        position_bits[symbol] = position_bits.get(symbol, 0) | 1 << index
    row = all_bits = (1 << len(first)) - 1
    for symbol in second:
        matches = row & position_bits[symbol]
        row = (row + matches | row - matches) & all_bits
    return len(first) - row.bit_count()
