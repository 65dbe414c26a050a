"""Compute belief maps from images: install detectron2, write annotations and train detectors.

A slide is a stimulus image. Its belief maps show where each class of object is detected in it.
"""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, cast

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.files import (
    compute_sha256,
    create_atomic_directory,
    is_missing_or_empty,
    write_atomically,
)
from gazewave.core.formatting import format_count, format_number
from gazewave.core.progress import Progress, ignore_progress
from gazewave.core.scanpath import Slide
from gazewave.models.panoptic import environment
from gazewave.models.panoptic.detector import Detector, DetectorRecord, DetectorSettings
from gazewave.study.layout import refuse_source_data
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows._output_paths import validate_output_file
from gazewave.workflows.preprocessing.batch import preprocess_and_list_errors
from gazewave.workflows.scanpath.datasets import datasets, select_scanpath_dataset
from gazewave.workflows.study.lifecycle import open_study
from gazewave.workflows.training import validate_seed

if TYPE_CHECKING:
    from gazewave.models.panoptic.coco import AnnotatedImage

SCORE_COLUMNS = ("Slides", "View", "Kind", "Regions", "IoU", "Class accuracy", "False detections")
_INITIAL_WEIGHTS_TEXT = {
    "coco": "the model zoo's COCO weights",
    "backbone": "an ImageNet ResNet-50 backbone",
    "random": "random weights",
}


class SlideExportResult(TypedDict):
    """The result of `write_panoptic` and `write_beliefs`."""

    data: str
    pictures: int
    classes: list[str]
    notes: list[str]


class DetectorResult(TypedDict):
    """The result of `train_detector`: the fields of `DetectorRecord` as JSON values, and notes."""

    format_version: int
    classes: list[str]
    settings: dict[str, Any]
    start: str
    seed: int
    data: str
    simulated: bool
    versions: dict[str, str]
    created: str
    training_slides: list[str]
    held_out_slides: list[str]
    scores: dict[str, Any]
    losses: list[float]
    notes: list[str]


class _DatasetSlides(NamedTuple):
    dataset_name: str
    simulated: bool
    slides: list[Slide]
    notes: list[str]


def set_up_detectron2(progress: Progress = ignore_progress) -> str:
    """Create detectron2's environment with micromamba, unless it exists.

    Parameters
    ----------
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    str
        The environment's directory.

    Raises
    ------
    GazewaveError
        If micromamba is missing, the platform has no detectron2 build, or installation fails.
    """
    return str(environment.install_environment(progress))


def write_panoptic(
    study: PathOrStudy,
    out: PathOrStudy,
    data: str | None = None,
    progress: Progress = ignore_progress,
) -> SlideExportResult:
    """Write the study's slides and their regions as COCO panoptic annotations.

    Parameters
    ----------
    study : path or Study
        The study. It is preprocessed first if necessary.
    out : path
        A new or empty directory.
    data : str, optional
        The name of one of the study's `datasets`. Needed if there are several real ones.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    SlideExportResult
        `data`: the dataset's name. `pictures`: the number of images. `classes`: the region labels.
        `notes`: the recordings that could not be used.

    Raises
    ------
    GazewaveError
        If `out` is not empty, `data` is unknown or ambiguous, or a slide has no image.
    """
    from gazewave.models.panoptic import coco

    _require_empty_directory(resolve_path(out))
    data, _, slides, notes = _load_slides(study, data, progress)
    images = _annotate_slides(slides)
    with create_atomic_directory(resolve_path(out).absolute()) as temporary_directory:
        coco.write_annotations(images, temporary_directory, progress)
    classes = list(coco.collect_classes(images))
    return {"data": data, "pictures": len(images), "classes": classes, "notes": notes}


def train_detector(
    study: PathOrStudy,
    out: PathOrStudy,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    annotations: PathOrStudy | None = None,
    progress: Progress = ignore_progress,
) -> DetectorResult:
    """Train detectron2's `panoptic_fpn_R_50_3x`, and score it on held-out slides.

    The network is the Panoptic FPN of Kirillov et al. (2019).

    Parameters
    ----------
    study : path or Study
        The study whose slides and regions are the training data.
    out : path
        A new or empty directory for the detector.
    seed : int
        The random seed, from 0 to 2**31 - 1.
    settings : mapping, optional
        The fields of `DetectorSettings`, and `data`, the name of one of the study's `datasets`.
    annotations : path, optional
        A COCO JSON file to train on instead of the study's slides.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    DetectorResult
        The contents of `detector.json`, and `notes`.

    Raises
    ------
    GazewaveError
        If detectron2 is not installed, `out` is not empty, a setting is invalid, or more than one
        of `data`, `annotations` and `classes=coco` is given.
    """
    from gazewave.models.panoptic.coco_import import read_annotations
    from gazewave.models.panoptic.training import build_detector

    values = dict(settings or {})
    data = values.pop("data", None)
    detector_settings = DetectorSettings.validate_values(values, "Detector")
    validate_seed(seed)
    open_study(study)  # Raises unless it is a study.
    _require_empty_directory(resolve_path(out))
    if sum(map(bool, (data, annotations, detector_settings.classes == "coco"))) > 1:
        raise GazewaveError("Give only one of data, annotations and classes=coco.")
    environment.get_python_executable()  # Raises unless detectron2 is installed.

    images: list[AnnotatedImage] = []
    notes: list[str] = []
    dataset_name = "COCO"
    simulated = False
    if annotations:
        dataset_name = resolve_path(annotations).name
        images = read_annotations(resolve_path(annotations))
    elif detector_settings.classes == "slides":
        dataset_name, simulated, slides, notes = _load_slides(study, data, progress)
        images = _annotate_slides(slides)
    notes += build_detector(
        resolve_path(out), images, detector_settings, seed, dataset_name, simulated, progress
    )
    record_values = Detector(resolve_path(out)).record.model_dump(mode="json")
    return cast(DetectorResult, record_values | {"notes": notes})


def write_beliefs(
    study: PathOrStudy,
    detector: PathOrStudy,
    out: PathOrStudy,
    data: str | None = None,
    progress: Progress = ignore_progress,
    overwrite: bool = False,
) -> SlideExportResult:
    """Write the belief maps of the study's slides to a NumPy `.npz` file.

    The file contains `slides` and `classes`, which are names, and `beliefs`, of shape (slides, 2,
    classes, 20, 32). Its second axis is the sharp view, then the blurred view.

    Parameters
    ----------
    study : path or Study
        The study. It is preprocessed first if necessary.
    detector : path
        The directory of a trained detector.
    out : path
        The `.npz` file to write.
    data : str, optional
        The name of one of the study's `datasets`. Needed if there are several real ones.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.
    overwrite : bool
        Whether to replace an existing `out`.

    Returns
    -------
    SlideExportResult
        `data`: the dataset's name. `pictures`: the number of images. `classes`: the detector's
        classes. `notes`: the recordings that could not be used.

    Raises
    ------
    GazewaveError
        If `out` exists without `overwrite`, `data` is unknown or ambiguous, or detection fails.
    """
    from gazewave.models.panoptic.beliefs import detect_beliefs

    validate_output_file(
        resolve_path(out), overwrite, [resolve_path(study), *resolve_path(detector).glob("*")]
    )
    data, _, slides, notes = _load_slides(study, data, progress)
    classes, maps = detect_beliefs(resolve_path(detector), slides, progress)
    buffer = io.BytesIO()
    np.savez_compressed(
        buffer, slides=[slide.name for slide in slides], classes=classes, beliefs=maps
    )
    write_atomically(resolve_path(out), buffer.getvalue())
    return {"data": data, "pictures": len(slides), "classes": list(classes), "notes": notes}


def describe_detector(record: DetectorRecord) -> str:
    """Return a summary of the classes, training data and initial weights in `record`."""
    if record.settings.classes == "coco":
        return f"The model zoo's detector of COCO's {len(record.classes)} classes, as published."
    dataset_name = record.data
    if record.simulated and "simulated" not in record.data:
        dataset_name += " (simulated)"
    training_count = len(record.training_slides)
    held_out_count = len(record.held_out_slides)
    return (
        f"{len(record.classes)} classes, trained on {format_count(training_count, 'slide')} of "
        f"the data {dataset_name!r} in {format_count(record.settings.steps, 'step')}, starting "
        f"from {_INITIAL_WEIGHTS_TEXT[record.start]}. "
    ) + (
        f"{format_count(held_out_count, 'slide')} held out."
        if held_out_count
        else "No slide was held out, so its scores say nothing of unseen slides."
    )


def format_score_rows(record: DetectorRecord) -> list[tuple[str, ...]]:
    """Return the rows under `SCORE_COLUMNS`: held-out scores by kind, and training totals."""
    return [
        (
            title,
            view,
            kind,
            str(score.regions),
            format_number(score.iou),
            format_number(score.class_accuracy),
            str(score.false_detections),
        )
        for split, title in (("held_out", "held out"), ("training", "trained on"))
        for view, scores_by_kind in record.scores.get(split, {}).items()
        for kind, score in scores_by_kind.items()
        if split == "held_out" or kind == "all"
    ]


def _require_empty_directory(directory: Path) -> None:
    refuse_source_data(directory)
    if not is_missing_or_empty(directory):
        raise GazewaveError(f"{directory} is not an empty directory. Choose a new one.")


def _load_slides(study: PathOrStudy, data: str | None, progress: Progress) -> _DatasetSlides:
    """Preprocess `study`, and return the distinct slides of the dataset named `data`."""
    from gazewave.models.panoptic.beliefs import get_image_path

    notes = preprocess_and_list_errors(study, progress)
    study_datasets = datasets(study)
    data = select_scanpath_dataset(study_datasets, data, study)
    # Each recording keeps its own copy of the slides.
    slide_copies = dict.fromkeys(trial.slide for trial in study_datasets[data])
    slides = {
        (slide.name, compute_sha256(get_image_path(slide)), slide.regions): slide
        for slide in slide_copies
    }
    sorted_slides = [slides[key] for key in sorted(slides)]
    return _DatasetSlides(data, study_datasets[data][0].simulated, sorted_slides, notes)


def _annotate_slides(slides: list[Slide]) -> list[AnnotatedImage]:
    from gazewave.models.panoptic.coco import from_slide

    return [from_slide(slide) for slide in slides]
