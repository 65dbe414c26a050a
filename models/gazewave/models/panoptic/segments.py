"""Segment the sharp and the blurred version of images with a detector."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from safetensors.numpy import load_file

from gazewave.core.geometry import FRAME_PX, Array
from gazewave.core.progress import Progress
from gazewave.models.panoptic.detector import Detector
from gazewave.models.panoptic.worker_client import call_worker

VIEWS = ("sharp", "blurred")


class Segmentation(NamedTuple):
    """The panoptic segmentation of one image."""

    # The segment id of each pixel, with shape (320, 512) whatever the image's size.
    ids: Array
    # The class of each id, or -1 for the background.
    classes: Array


def segment_images(
    detector: Detector, image_paths: Sequence[Path], progress: Progress
) -> Iterator[tuple[Segmentation, ...]]:
    """Yield the segmentations by `detector` of each of `image_paths`, one for each of `VIEWS`."""
    with tempfile.TemporaryDirectory(prefix="gazewave-") as directory_name:
        output_paths = [
            Path(directory_name, f"{index}.safetensors") for index in range(len(image_paths))
        ]
        job = detector.network_config | {
            "kind": "segment",
            "weights": str(detector.weights_file),
            "frame_px": FRAME_PX,
            "pictures": [
                (str(source.absolute()), str(output))
                for source, output in zip(image_paths, output_paths, strict=True)
            ],
        }
        call_worker(job, "Segmenting images", progress)
        for arrays in map(load_file, output_paths):
            yield tuple(
                Segmentation(arrays[f"{view}_ids"], arrays[f"{view}_classes"]) for view in VIEWS
            )
