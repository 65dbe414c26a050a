"""Gaze heatmaps on an Atari frame, and saliency metrics for a predicted map."""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from gazewave.core.atari import ATARI_FRAME_HEIGHT_PX, ATARI_FRAME_WIDTH_PX

Floats = NDArray[np.float32]
# The edges of a map's cells, as fractions of the frame from 0 to 1. Both axes use the same.
CellEdges = tuple[float, ...]
_SIZE_PX = np.array([ATARI_FRAME_WIDTH_PX, ATARI_FRAME_HEIGHT_PX], np.float32)
# Gaze is quantized to one screen pixel of Atari-HEAD, or finer.
_SUBPIXEL_COUNT = 8
# The value that the MIT saliency benchmark uses.
_EPSILON = 2.2204e-16


def select_on_frame(gaze_px: Floats) -> Floats:
    """Return the rows of `gaze_px`, (samples, 2), that are inside the frame."""
    return gaze_px[_is_on_frame(gaze_px)]


def _is_on_frame(gaze_px: Floats) -> NDArray[np.bool_]:
    x, y = gaze_px.T
    return np.asarray(
        (x >= 0) & (x < ATARI_FRAME_WIDTH_PX) & (y >= 0) & (y < ATARI_FRAME_HEIGHT_PX)
    )


@cache
def make_uniform_edges(cell_count: int) -> CellEdges:
    """Return the edges of `cell_count` cells of equal size."""
    return tuple(np.linspace(0, 1, cell_count + 1).tolist())


def compute_heatmap(gaze_px: Floats, sigma_px: tuple[float, float], cell_count: int) -> Floats:
    """Return a heatmap of `gaze_px` with `cell_count` cells a side and `sigma_px` (x, y)."""
    return np.asarray(compute_heatmaps([gaze_px], sigma_px, make_uniform_edges(cell_count))[0])


def compute_heatmaps(
    gaze_by_frame: Sequence[Floats], sigma_px: tuple[float, float], edges: CellEdges
) -> Floats:
    """Return (frames, cells, cells) heatmaps for `gaze_by_frame`, each (samples, 2) in pixels.

    Each sample adds a Gaussian of `sigma_px` (x, y), integrated over the cells between `edges`.
    That equals blurring at full resolution and downsampling. A map sums to 1, or is all 0 if no
    sample is inside the frame.
    """
    gaze_px = np.concatenate(gaze_by_frame)
    valid_indices = np.flatnonzero(_is_on_frame(gaze_px))
    x, y = (gaze_px[valid_indices] * _SUBPIXEL_COUNT).astype(int).T
    vertical_masses = _compute_cell_masses(ATARI_FRAME_HEIGHT_PX, sigma_px[1], edges)[y].T
    horizontal_masses = _compute_cell_masses(ATARI_FRAME_WIDTH_PX, sigma_px[0], edges)[x]
    bounds = valid_indices.searchsorted(np.cumsum([0, *map(len, gaze_by_frame)])).tolist()
    heatmaps = np.empty(
        (len(gaze_by_frame), len(vertical_masses), len(vertical_masses)), np.float32
    )
    for heatmap, (first, end) in zip(heatmaps, pairwise(bounds), strict=True):
        np.dot(vertical_masses[:, first:end], horizontal_masses[first:end], out=heatmap)
    heatmaps /= heatmaps.sum(axis=(1, 2), keepdims=True).clip(min=_EPSILON)
    return heatmaps


@lru_cache(maxsize=64)
def _compute_cell_masses(size_px: int, sigma_px: float, edges: CellEdges) -> Floats:
    """Return the mass in each cell of a Gaussian at each subpixel position: (positions, cells)."""
    positions_px = (np.arange(size_px * _SUBPIXEL_COUNT)[:, None] + 0.5) / _SUBPIXEL_COUNT
    masses = np.diff(ndtr((np.array(edges) * size_px - positions_px) / sigma_px))
    # Products of the far tails would be denormal numbers, which are slow on a CPU.
    return np.where(masses < 1e-12, 0, masses).astype(np.float32)


def compute_location_scores(predicted: Floats, gaze_px: Floats) -> dict[str, float]:
    """Return NSS and AUC of the square map `predicted` for `gaze_px`, (samples, 2).

    AUC is the probability that a sample's cell outranks a random cell, with ties counting half. The
    result is empty if no sample is inside the frame.
    """
    if not len(valid_px := select_on_frame(gaze_px)):
        return {}
    cell_count = len(predicted)
    sorted_values = np.sort(predicted, axis=None)
    x, y = np.minimum((valid_px / _SIZE_PX * cell_count).astype(int), cell_count - 1).T
    gaze_values = predicted[y, x]
    ranks = sorted_values.searchsorted(gaze_values) + sorted_values.searchsorted(
        gaze_values, "right"
    )
    values = sorted_values.astype(float)
    sd = values.std() if values[0] < values[-1] else np.inf
    return {
        "nss": float((gaze_values.mean(dtype=float) - values.mean()) / sd),
        "auc": float(ranks.mean() / 2 / sorted_values.size),
    }


def compute_saliency_scores(
    predicted: Floats, gaze_px: Floats, degree_px: tuple[float, float]
) -> dict[str, float]:
    """Return NSS, AUC, KL and CC of the square map `predicted` (Bylinskii et al. 2018).

    `gaze_px` has shape (samples, 2), and is blurred by `degree_px`, the (x, y) size of one visual
    degree. The result is empty if no sample is inside the frame.
    """
    if not (location_scores := compute_location_scores(predicted, gaze_px)):
        return {}
    predicted_map = predicted.astype(float)
    gaze_map = compute_heatmap(gaze_px, degree_px, len(predicted)).astype(float)
    predicted_density = predicted_map / (predicted_map.sum() + _EPSILON)
    return location_scores | {
        "kl": float(
            (gaze_map * np.log(_EPSILON + gaze_map / (predicted_density + _EPSILON))).sum()
        ),
        "cc": float((_standardize_map(predicted_map) * _standardize_map(gaze_map)).mean()),
    }


def _standardize_map(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the z-scores of `values`, or zeros for a constant map."""
    return (values - values.mean()) / values.std() if np.ptp(values) else np.zeros_like(values)
