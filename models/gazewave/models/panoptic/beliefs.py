"""Belief maps from a detector: the fraction of each patch that each detected class covers."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256, write_atomically
from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS, Array
from gazewave.core.progress import Progress, ignore_progress
from gazewave.core.scanpath import Slide
from gazewave.models.panoptic.detector import Detector
from gazewave.models.panoptic.segments import VIEWS, Segmentation, segment_images

_logger = logging.getLogger(__name__)


def compute_detector_digest(detector: Path) -> str:
    """Return a digest of the `detector` directory that changes whenever its belief maps could."""
    return Detector(Path(detector)).digest


def detect_beliefs(
    detector: Path, slides: Sequence[Slide], progress: Progress = ignore_progress
) -> tuple[tuple[str, ...], Array]:
    """Return the classes, and float32 maps (slides, 2, classes, 20, 32), sharp then blurred.

    The maps of `slides` are cached in the `detector` directory. Cached maps need no detectron2.
    """
    loaded_detector = Detector(Path(detector))
    classes = loaded_detector.record.classes
    shape = (len(VIEWS), len(classes), GRID_ROWS, GRID_COLUMNS)
    image_paths = [get_image_path(slide) for slide in slides]
    cache_directory = loaded_detector.directory / "beliefs" / loaded_detector.digest[:16]
    cache_files = {
        path: cache_directory / f"{compute_sha256(path)[:32]}.safetensors"
        for path in set(image_paths)
    }
    maps = {file: _read_cached_maps(file, shape) for file in set(cache_files.values())}
    if uncached := {file: path for path, file in cache_files.items() if maps[file] is None}:
        segmentations = segment_images(loaded_detector, list(uncached.values()), progress)
        for file, views in zip(uncached, segmentations, strict=True):
            maps[file] = beliefs = np.stack(
                [compute_class_coverage(view, len(classes)) for view in views]
            )
            try:
                write_atomically(file, save({"beliefs": beliefs}))
            except OSError:
                # A detector directory that a lab shares may be read-only.
                _logger.info("Could not cache belief maps", exc_info=True)
    return classes, np.array([maps[cache_files[path]] for path in image_paths], np.float32).reshape(
        -1, *shape
    )


def get_image_path(slide: Slide) -> Path:
    """Return the path of the image of `slide`, or raise `GazewaveError` if it has none."""
    if slide.image_path is None:
        raise GazewaveError(
            f"{slide.name} has no image for the detector. Use beliefs from regions, "
            "or import the trials with their images in images/ beside the file."
        )
    return slide.image_path


def compute_class_coverage(segments: Segmentation, class_count: int) -> Array:
    """Return the fraction of each patch that each class of `segments` covers, (classes, 20, 32)."""
    height_px, width_px = segments.ids.shape
    patches = segments.classes[segments.ids].reshape(
        GRID_ROWS, height_px // GRID_ROWS, GRID_COLUMNS, width_px // GRID_COLUMNS
    )
    maps = np.zeros((class_count, GRID_ROWS, GRID_COLUMNS), np.float32)
    for index in set(segments.classes.tolist()) - {-1}:
        maps[index] = (patches == index).mean(axis=(1, 3))
    return maps


def _read_cached_maps(file: Path, shape: tuple[int, ...]) -> Array | None:
    try:
        maps = load_file(file)["beliefs"]
    except OSError, SafetensorError, KeyError:
        return None
    return maps if maps.shape == shape else None
