"""Train a detector on some slides, and score it on the held-out ones."""

import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from gazewave.core.files import compute_sha256, create_atomic_directory, write_json
from gazewave.core.geometry import FRAME_PX
from gazewave.core.progress import Progress
from gazewave.models.panoptic.coco import AnnotatedImage, collect_classes, write_annotations
from gazewave.models.panoptic.detector import (
    RECORD_FILE,
    DetectionScore,
    Detector,
    DetectorRecord,
    DetectorSettings,
)
from gazewave.models.panoptic.scores import SegmentationScorer
from gazewave.models.panoptic.segments import VIEWS, segment_images
from gazewave.models.panoptic.weights import get_initial_weights
from gazewave.models.panoptic.worker_client import call_worker

# Pretrained heads would lose what they learned at the rate that suits new heads.
_FINE_TUNING_LEARNING_RATE = 2e-4


def build_detector(
    output_directory: Path,
    images: Sequence[AnnotatedImage],
    settings: DetectorSettings,
    seed: int,
    dataset_name: str,
    simulated: bool,
    progress: Progress,
) -> list[str]:
    """Create a detector for `images` atomically in `output_directory`, and return notes.

    `output_directory` must be missing or empty. `dataset_name` and `simulated` are recorded with
    it.
    """
    needs_training = settings.classes == "slides"
    classes = collect_classes(images) if needs_training else ()
    held_out_names = select_held_out_slides(images, settings.held_out, seed)
    start, weights, notes = get_initial_weights(settings.start, progress)
    if start == "coco" and "learning_rate" not in settings.model_fields_set:
        settings = settings.model_copy(update={"learning_rate": _FINE_TUNING_LEARNING_RATE})
    with (
        create_atomic_directory(output_directory.absolute()) as temporary_directory,
        tempfile.TemporaryDirectory() as annotation_directory,
    ):
        if needs_training:
            write_annotations(images, Path(annotation_directory), progress)
        job = {
            "kind": "train" if needs_training else "adopt",
            "classes": classes,
            "settings": settings.model_dump(),
            "start": start,
            "seed": seed,
            "weights": weights and str(weights.absolute()),
            "annotations": annotation_directory,
            "images": [
                image_id
                for image_id, image in enumerate(images)
                if image.name not in held_out_names
            ],
            "out": str(Detector(temporary_directory).weights_file),
        }
        result = call_worker(job, "Training the detector", progress)
        record = DetectorRecord(
            classes=result["classes"],
            settings=settings,
            start=start,
            seed=seed,
            data=dataset_name,
            simulated=simulated,
            versions={"gazewave": version("gazewave"), **result["versions"]},
            created=datetime.now(UTC),
            training_slides=tuple(sorted({image.name for image in images} - held_out_names)),
            held_out_slides=tuple(sorted(held_out_names)),
            losses=result["losses"],
        )
        write_json(temporary_directory / RECORD_FILE, record.model_dump(mode="json"))
        if needs_training:
            scores = _score_detector(
                Detector(temporary_directory), images, held_out_names, progress
            )
            scored_record = record.model_copy(update={"scores": scores})
            write_json(temporary_directory / RECORD_FILE, scored_record.model_dump(mode="json"))
    return notes


def select_held_out_slides(
    images: Sequence[AnnotatedImage], held_out_fraction: float, seed: int
) -> set[str]:
    """Return the names of up to `held_out_fraction` of `images`, leaving every class in training.

    Images with the same name stay together. An image that has two names is never held out.
    """
    labels: defaultdict[str, set[str]] = defaultdict(set)
    names_by_content: defaultdict[str, set[str]] = defaultdict(set)
    for image in images:
        labels[image.name].update(image.labels)
        names_by_content[compute_sha256(image.image_path)].add(image.name)
    duplicates = {name for names in names_by_content.values() if len(names) > 1 for name in names}
    training_label_counts = Counter(
        label for slide_labels in labels.values() for label in slide_labels
    )
    names = sorted(labels.keys() - duplicates)
    held_out_names = set[str]()
    random.Random(seed).shuffle(names)
    for name in names:
        if len(held_out_names) < round(held_out_fraction * len(labels)) and all(
            training_label_counts[label] > 1 for label in labels[name]
        ):
            held_out_names.add(name)
            training_label_counts.subtract(labels[name])
    return held_out_names


def _score_detector(
    detector: Detector,
    images: Sequence[AnnotatedImage],
    held_out_names: set[str],
    progress: Progress,
) -> dict[str, dict[str, dict[str, DetectionScore]]]:
    scorers_by_split: dict[str, dict[str, SegmentationScorer]] = {}
    segmentations = segment_images(detector, [image.image_path for image in images], progress)
    for image, views in zip(images, segmentations, strict=True):
        split_name = "held_out" if image.name in held_out_names else "training"
        ids = image.render_ids(FRAME_PX)
        scorers = scorers_by_split.setdefault(
            split_name, {view: SegmentationScorer(detector.record.classes) for view in VIEWS}
        )
        for view, predicted in zip(VIEWS, views, strict=True):
            scorers[view].add_image(ids, image.labels, predicted)
    return {
        split_name: {view: scorers[view].compute_scores() for view in VIEWS}
        for split_name, scorers in scorers_by_split.items()
    }
