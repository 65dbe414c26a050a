"""Contextual beliefs: the fraction of each patch that each class covers (Abbasi §3.6.3)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS, Array, Box
from gazewave.core.scanpath import Slide, get_region_kind

_BLUR_PATCHES = 1.0
_FEATURE_CLASS_COUNT = 16


def compute_region_beliefs(slide: Slide, classes: Sequence[str]) -> tuple[Array, Array]:
    """Return sharp and blurred maps, each (classes, 20, 32), from the known regions of `slide`.

    A region whose label is not in `classes` is divided among the classes of its kind, so an unknown
    word is believed to be any word.
    """
    sharp = np.zeros((len(classes), GRID_ROWS, GRID_COLUMNS), np.float32)
    for label, box in slide.regions:
        class_indices = [index for index, name in enumerate(classes) if name == label] or [
            index
            for index, name in enumerate(classes)
            if get_region_kind(name) == get_region_kind(label)
        ]
        for class_index in class_indices:
            sharp[class_index] += compute_box_coverage(box, slide.size_px) / len(class_indices)
    sharp = sharp.clip(0, 1)
    return sharp, gaussian_filter(sharp, _BLUR_PATCHES, mode="constant", axes=(1, 2))


def compute_box_coverage(box: Box, size_px: tuple[int, int]) -> Array:
    """Return the fraction of each patch inside `box`, shape (20, 32), on a slide of `size_px`."""
    column_coverage = _compute_axis_coverage(box.x_px, box.width_px, size_px[0], GRID_COLUMNS)
    return np.outer(
        _compute_axis_coverage(box.y_px, box.height_px, size_px[1], GRID_ROWS), column_coverage
    )


def _compute_axis_coverage(
    start_px: float, length_px: float, frame_px: int, patch_count: int
) -> Array:
    edges_px = np.linspace(0, frame_px, patch_count + 1)
    return np.diff(edges_px.clip(start_px, start_px + length_px)) * patch_count / frame_px


def compute_image_beliefs(source: str, slides: Sequence[Slide]) -> tuple[tuple[str, ...], Array]:
    """Return the classes, and maps (slides, 2, classes, 20, 32), from the images of `slides`.

    `source` is `dinov2` or a detector directory.
    """
    if slide_without_image := next((slide for slide in slides if not slide.image_path), None):
        raise GazewaveError(
            f"Beliefs from {source} need images, and {slide_without_image.name} has none."
        )
    if source != "dinov2":
        from gazewave.models.panoptic.beliefs import detect_beliefs

        return detect_beliefs(Path(source), slides)
    from gazewave.models.scanpath.image_features import get_image_features

    # A fixed random projection preserves the similarity of patches, and needs no fitting.
    features = get_image_features(slides)
    projection = (
        np.random.RandomState(0).normal(size=(features.shape[2], _FEATURE_CLASS_COUNT)).astype("f4")
    )
    maps = (
        np.stack([slide_features.float().numpy() @ projection for slide_features in features])
        / features.shape[2] ** 0.5
    )
    sharp = maps.transpose(0, 2, 1).reshape(len(slides), -1, GRID_ROWS, GRID_COLUMNS)
    blurred = gaussian_filter(sharp, _BLUR_PATCHES, axes=(2, 3))
    names = tuple(f"feature-{number}" for number in range(1, _FEATURE_CLASS_COUNT + 1))
    return names, np.stack((sharp, blurred), axis=1)
