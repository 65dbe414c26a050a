"""A detector directory. It contains JSON, images and safetensors, and nothing in it is executed."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256, read_json
from gazewave.core.settings import Settings

MAX_CLASS_COUNT = 256
MAX_STEP_COUNT = 1_000_000
RECORD_FILE = "detector.json"
InitialWeights = Literal["coco", "backbone", "random"]


class DetectorSettings(Settings):
    """Settings of a detector's training and inference."""

    start: Literal["auto", "coco", "backbone", "random"] = "auto"
    classes: Literal["slides", "coco"] = "slides"
    steps: int = Field(1000, ge=1, le=MAX_STEP_COUNT)
    batch: int = Field(2, title="Batch size", ge=1, le=64)
    size_px: int = Field(192, ge=64, le=1600)
    learning_rate: float = Field(1e-3, gt=0, le=0.1)
    frozen_stages: int = Field(5, ge=0, le=5)
    held_out: float = Field(0.3, title="Held-out fraction", ge=0, le=0.9)
    blur_px: float = Field(2.0, gt=0, le=50)

    @model_validator(mode="before")
    @classmethod
    def _apply_coco_defaults(cls, values: Any) -> Any:
        """With COCO's classes, default to its weights and the size that photographs need."""
        is_coco = isinstance(values, dict) and str(values.get("classes")).strip().lower() == "coco"
        return {"size_px": 800, "start": "coco", **values} if is_coco else values

    @model_validator(mode="after")
    def _validate_coco_start(self) -> Self:
        if self.classes == "coco" and self.start != "coco":
            raise ValueError("classes=coco needs start=coco")
        return self


class DetectionScore(Settings):
    """Detection metrics over the ground-truth regions of one kind, or of `all`."""

    regions: int
    iou: float
    class_accuracy: float
    false_detections: int


class DetectorRecord(Settings):
    """The contents of `detector.json`."""

    format_version: Literal[1] = 1
    classes: tuple[str, ...] = Field(min_length=1, max_length=MAX_CLASS_COUNT)
    settings: DetectorSettings
    start: InitialWeights
    seed: int
    # The name of one of the study's datasets, or of an annotation file.
    data: str
    simulated: bool
    versions: dict[str, str]
    created: datetime
    training_slides: tuple[str, ...] = ()
    held_out_slides: tuple[str, ...] = ()
    # Keyed by `held_out` or `training`, then `sharp` or `blurred`, then region kind.
    scores: dict[str, dict[str, dict[str, DetectionScore]]] = Field(default_factory=dict)
    losses: tuple[float, ...] = ()


@dataclass(frozen=True)
class Detector:
    """The directory of a trained detector."""

    directory: Path

    @cached_property
    def record(self) -> DetectorRecord:
        """The validated contents of `detector.json`."""
        path = self.directory / RECORD_FILE
        if not (path.is_file() and self.weights_file.is_file()):
            raise GazewaveError(
                f"{self.directory} is not a detector: it needs {RECORD_FILE} and "
                f"{self.weights_file.name}. Train one first (`gazewave beliefs train`)."
            )
        return DetectorRecord.validate_values(read_json(path), path)

    @property
    def weights_file(self) -> Path:
        """The absolute path of the weights."""
        return self.directory.absolute() / "weights.safetensors"

    @property
    def network_config(self) -> dict[str, Any]:
        """Everything besides the weights that determines the worker's output."""
        return self.record.model_dump(mode="json", include={"classes", "settings", "start"})

    @cached_property
    def digest(self) -> str:
        """The SHA-256 digest of the network's configuration and weights."""
        description = json.dumps(
            [self.network_config, compute_sha256(self.weights_file)], sort_keys=True
        )
        return hashlib.sha256(description.encode()).hexdigest()


def find_detectors(directory: Path) -> list[Detector]:
    """Return the detectors in `directory`, newest first."""
    record_files = sorted(
        directory.glob(f"[!.]*/{RECORD_FILE}"), key=lambda path: -path.stat().st_mtime
    )
    return [Detector(path.parent) for path in record_files]
