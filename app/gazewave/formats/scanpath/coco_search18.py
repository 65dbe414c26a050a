"""Read and write scanpath files in COCO-Search18's JSON format, with stimuli in `images/`.

A slide is a stimulus: its name, size, areas of interest and, if it is available, its image.
"""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from unicodedata import normalize

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json, write_atomically
from gazewave.core.formatting import format_count
from gazewave.core.geometry import FRAME_PX, Box
from gazewave.core.scanpath import Region, Scanpath, Slide
from gazewave.core.settings import Settings
from gazewave.protocols.image_file import open_image
from gazewave.protocols.stroop.gaze import infer_thesis_regions

MAX_FILE_MB = 500
MAX_FIXATION_COUNT = 10_000
_MAX_SUBJECT_LENGTH = 200
_MAX_OUTSIDE_FRACTION = 0.25


def _validate_box(bbox: tuple[float, float, float, float]) -> Box:
    if min(bbox[2:]) <= 0:
        raise ValueError("a box is x, y, width, height, and the last two must be above 0")
    return Box(*bbox)


def _parse_subject(value: Any) -> int | str:
    # Programs that store every number as a float write subject 3 as 3.0.
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and 0 < len(value.strip()) <= _MAX_SUBJECT_LENGTH:
        return normalize("NFKC", value).strip()
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    raise ValueError("a subject is an integer or a short string")


def _discard_incomplete_features(values: Any) -> Any:
    """Return None if any of the EEG feature `values` is missing, and otherwise `values`."""
    # Only NaN differs from itself. `math.isnan` would raise for a value that is not a number.
    has_missing = isinstance(values, list) and any(
        value is None or value != value for value in values
    )
    return None if has_missing else values


_Number = Annotated[float, Field(ge=-1e9, le=1e9)]
_Box = Annotated[tuple[_Number, _Number, _Number, _Number], AfterValidator(_validate_box)]
_Numbers = Annotated[list[_Number], Field(min_length=1, max_length=MAX_FIXATION_COUNT)]
_Text = Annotated[str, Field(min_length=1, max_length=255)]


class _RegionEntry(Settings):
    """A labelled area of interest in a trial's entry."""

    model_config = ConfigDict(extra="ignore")

    label: _Text
    bbox: _Box


class _TrialEntry(Settings):
    """One trial of a scanpath file. The field names are the file's keys."""

    model_config = ConfigDict(extra="ignore", str_strip_whitespace=True, coerce_numbers_to_str=True)

    name: _Text
    subject: Annotated[int | str, BeforeValidator(_parse_subject)]
    task: _Text
    bbox: _Box | None = None
    # Each fixation's position in pixels, and its duration in milliseconds.
    X: _Numbers
    Y: _Numbers
    T: _Numbers
    eeg_data: Annotated[
        tuple[_Number, ...] | None, BeforeValidator(_discard_incomplete_features)
    ] = None
    eeg_scale: str | None = None
    simulated: bool = False
    regions: tuple[_RegionEntry, ...] | None = None


_FIELD_NAMES = {name.lower(): name for name in _TrialEntry.model_fields}


def read_entries(path: Path) -> list[Any]:
    """Return the unvalidated JSON entries of the scanpath file at `path`."""
    if path.stat().st_size > MAX_FILE_MB * 1e6:
        raise GazewaveError(f"{path} is over {MAX_FILE_MB} MB. Split it into several files.")
    entries = read_json(path)
    if not isinstance(entries, list):
        raise GazewaveError(
            f"{path} is not a scanpath file: that is a list of trials, each with name, subject, "
            "task, bbox, X, Y and T."
        )
    return entries


def count_predicted(entries: Iterable[Mapping[str, Any]]) -> int:
    """Return how many of `entries` a model predicted."""
    return sum("predicted_by" in entry for entry in entries)


def read_scanpaths(path: Path) -> list[Scanpath]:
    """Return the validated trials of the scanpath file at `path`."""
    return parse_scanpaths(read_entries(path), path)


def parse_scanpaths(
    entries: list[Any],
    path: Path,
    reference_trials: Iterable[Scanpath] = (),
    warnings: list[str] | None = None,
) -> list[Scanpath]:
    """Validate the `entries` of the file at `path`, and return them as trials.

    A slide of `reference_trials` is reused, so that predictions need no images next to them.
    Any correction to the trials is reported in `warnings`.
    """
    truncated_count = 0
    slides: dict[tuple[Any, ...], Slide] = {}
    reference_slides = {(trial.slide.name, trial.task): trial.slide for trial in reference_trials}
    scanpaths = []
    for number, values in enumerate(entries, 1):
        entry = _validate_entry(values, f"{path}, trial {number}")
        truncated_count += len(entry.T) > len(entry.X)
        task = normalize("NFKC", entry.task).lower()
        target = Box(*entry.bbox) if entry.bbox else None
        identity = (entry.name, task, target, entry.regions)
        if identity not in slides:
            slides[identity] = reference_slides.get((entry.name, task)) or _make_slide(
                entry, task, target, path.parent / "images"
            )
        scanpaths.append(
            Scanpath(
                slide=slides[identity],
                subject=entry.subject,
                task=task,
                target=target,
                x_px=np.array(entry.X),
                y_px=np.array(entry.Y),
                duration_ms=np.array(entry.T[: len(entry.X)]),
                eeg=entry.eeg_data or None,
                eeg_scale=entry.eeg_scale,
                simulated=entry.simulated,
            )
        )
    if truncated_count and warnings is not None:
        warnings.append(
            "T has more durations than X has fixations in "
            f"{format_count(truncated_count, 'trial')}. It is truncated to the length of X."
        )
    if not reference_slides:
        _check_image_bounds(scanpaths, path)
    return scanpaths


def _check_image_bounds(scanpaths: list[Scanpath], path: Path) -> None:
    """Raise if many fixations exceed the default 512×320, which shows that images are missing."""
    imageless_trials = [trial for trial in scanpaths if trial.slide.image_path is None]
    outside_count = sum(
        int(((trial.x_px > FRAME_PX[0]) | (trial.y_px > FRAME_PX[1])).sum())
        for trial in imageless_trials
    )
    if outside_count > sum(map(len, imageless_trials)) * _MAX_OUTSIDE_FRACTION:
        raise GazewaveError(
            f"{path}: {outside_count} fixations lie outside 512×320, the default size for a trial "
            f"that has no image. Put the images, such as {imageless_trials[0].slide.name}, in "
            "images/ next to the file."
        )


def _validate_entry(values: Any, source: str) -> _TrialEntry:
    if not isinstance(values, dict):
        raise GazewaveError(f"{source} is not an object with name, subject, task, X, Y and T.")
    normalized = {
        _FIELD_NAMES.get(key.strip().lower(), key): value for key, value in values.items()
    }
    # An exact key takes precedence over one that differs in case, such as another program's `t`.
    entry = _TrialEntry.validate_values(normalized | values, source)
    # Some of COCO-Search18's own trials have extra durations.
    if not len(entry.X) == len(entry.Y) <= len(entry.T):
        raise GazewaveError(
            f"{source}: X, Y and T have {len(entry.X)}, {len(entry.Y)} and {len(entry.T)} values. "
            "Each fixation needs all three."
        )
    if min(entry.T) < 0:
        raise GazewaveError(f"{source}: T contains {min(entry.T):g}. Durations cannot be negative.")
    return entry


def _make_slide(entry: _TrialEntry, task: str, target: Box | None, image_directory: Path) -> Slide:
    image_path = _find_image(image_directory, entry.name, entry.task)
    size_px = FRAME_PX
    if image_path:
        with open_image(image_path) as image:
            size_px = image.size
    if entry.regions is not None:
        regions = tuple(Region(region.label, Box(*region.bbox)) for region in entry.regions)
    # If the trial has an image, only the target's position can identify the Stroop study's layout.
    elif (target or not image_path) and (regions := infer_thesis_regions(task, target, size_px)):
        return Slide(entry.name, regions, size_px, image_path, stand_in=image_path is None)
    else:
        regions = (Region("target", target),) if target else ()
    return Slide(entry.name, regions, size_px, image_path)


def to_image_path(name: str) -> Path:
    """Return the image `name` as a path relative to `images/`, accepting Windows backslashes."""
    return Path(name.replace("\\", "/"))


def _find_image(image_directory: Path, name: str, task: str) -> Path | None:
    # COCO-Search18 itself has a directory for each task.
    for relative in (to_image_path(name), task / to_image_path(name)):
        # The name comes from the file, and must not escape `image_directory`.
        is_inside = not relative.anchor and ".." not in relative.parts
        if is_inside and os.path.isfile(image_directory / relative):  # noqa: PTH113
            return image_directory / relative
    return None


def to_entry(scanpath: Scanpath, extra: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the JSON entry of `scanpath`, with the additional keys in `extra`."""
    entry: dict[str, Any] = {
        "name": scanpath.slide.name,
        "subject": scanpath.subject,
        "task": scanpath.task,
        "bbox": scanpath.target,
        "X": scanpath.x_px.tolist(),
        "Y": scanpath.y_px.tolist(),
        "T": scanpath.duration_ms.tolist(),
        "length": len(scanpath),
    }
    if scanpath.simulated:
        entry["simulated"] = True
    if scanpath.eeg is not None:
        entry |= {"eeg_data": scanpath.eeg, "eeg_scale": scanpath.eeg_scale}
    return entry | dict(extra or {})


def write_entries(path: Path, entries: Iterable[Mapping[str, Any]]) -> None:
    """Write `entries` to `path` atomically, one trial per line so that it can be diffed."""
    lines = ",\n".join(json.dumps(entry, allow_nan=False) for entry in entries)
    write_atomically(path, f"[\n{lines}\n]\n")


def parse_prediction(trial: Scanpath, entry: Mapping[str, Any]) -> Scanpath:
    """Return a copy of `trial` with the predicted fixations in `entry`, and no EEG."""
    x_px, y_px, duration_ms = np.array([entry["X"], entry["Y"], entry["T"]], dtype=float)
    return replace(trial, x_px=x_px, y_px=y_px, duration_ms=duration_ms, eeg=None)
