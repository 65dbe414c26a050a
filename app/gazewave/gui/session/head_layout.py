"""Compute the position and size of each electrode in a top view of the head."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.montage import project_electrode

_MAX_ELECTRODE_SIZE_PX = 40.0
# In head radii.
NOSE_LENGTH = 0.17


class HeadLayout(NamedTuple):
    """The electrodes' centres, of shape (electrodes, 2), their diameters, and the head outline."""

    centres_px: Array
    sizes_px: Array
    head_centre_px: tuple[float, float]
    # Zero if no label has a standard scalp position.
    head_radius_px: float


def compute_head_layout(labels: Sequence[str], width_px: float, height_px: float) -> HeadLayout:
    """Lay out the electrodes `labels` in an area of `width_px` by `height_px`.

    A label with no standard position, or whose position is taken, goes in a grid below the head.
    """
    index_by_position: dict[tuple[float, float], int] = {}
    for index, label in enumerate(labels):
        if position := project_electrode(label):
            index_by_position.setdefault(position, index)
    scalp_indices = list(index_by_position.values())
    grid_indices = sorted(set(range(len(labels))) - set(scalp_indices))
    centres_px = np.zeros((len(labels), 2))
    sizes_px = np.zeros(len(labels))
    # The grid's fraction of the height grows with its fraction of the electrodes.
    grid_fraction = (
        min(0.6, max(0.1, 0.8 * len(grid_indices) / len(labels))) if scalp_indices else 1
    )
    if grid_indices:
        cells_px, cell_px = _compute_grid(len(grid_indices), width_px, height_px * grid_fraction)
        height_px = height_px - cells_px[-1, 1] - cell_px / 2 if scalp_indices else 0
        centres_px[grid_indices] = cells_px + np.array([0, height_px])
        sizes_px[grid_indices] = cell_px - 1
    if not scalp_indices:
        return HeadLayout(centres_px, sizes_px, head_centre_px=(0, 0), head_radius_px=0)
    positions = np.array(list(index_by_position))
    # In head radii. The identity matrix keeps an electrode from being its own nearest neighbour.
    distances = np.linalg.norm(positions[:, None] - positions, axis=2) + np.eye(len(positions))
    # Local crowding shrinks only the electrodes that are close together.
    nearest_distances = distances.min(axis=1)
    sizes = np.minimum(nearest_distances, min(0.25, np.median(nearest_distances)))
    lower_corner = np.minimum(
        (positions - sizes[:, None] / 2).min(axis=0), (-1.02, -1.02 - NOSE_LENGTH)
    )
    upper_corner = np.maximum((positions + sizes[:, None] / 2).max(axis=0), 1.02)
    available_px = np.array([width_px, height_px])
    radius_px = max(1, ((available_px - 4) / (upper_corner - lower_corner)).min())
    centre_px = available_px / 2 - radius_px * (lower_corner + upper_corner) / 2
    centres_px[scalp_indices] = centre_px + positions * radius_px
    sizes_px[scalp_indices] = (sizes * radius_px - 1).clip(2, _MAX_ELECTRODE_SIZE_PX)
    return HeadLayout(centres_px, sizes_px, (centre_px[0], centre_px[1]), radius_px)


def _compute_grid(count: int, width_px: float, height_px: float) -> tuple[Array, float]:
    """Return the centres and the size of the largest `count` square cells that fit the area."""
    cell_px = max(
        min(
            _MAX_ELECTRODE_SIZE_PX,
            width_px / column_count,
            height_px / math.ceil(count / column_count),
        )
        for column_count in range(1, count + 1)
    )
    column_count = min(count, int(width_px / cell_px + 1e-6))
    column_count = math.ceil(count / math.ceil(count / column_count))
    rows, columns = np.divmod(np.arange(count), column_count)
    left_px = (width_px - column_count * cell_px) / 2
    return np.column_stack((left_px + (columns + 0.5) * cell_px, (rows + 0.5) * cell_px)), cell_px
