"""Stimuli (slides), their regions of interest, and scanpaths on them."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gazewave.core.geometry import FRAME_PX, Array, Box


class Region(NamedTuple):
    """A labelled part of a slide. A label starts with its kind: `word-red-in-blue`."""

    label: str
    box: Box

    @property
    def kind(self) -> str:
        """The first part of the label, such as `word` or `button`."""
        return get_region_kind(self.label)

    @property
    def json_entry(self) -> dict[str, Any]:
        """The region as it is stored in JSON files."""
        return {"label": self.label, "bbox": self.box}


def get_region_kind(label: str) -> str:
    """Return the part of a region's `label` before the first hyphen, such as `word`."""
    return label.partition("-")[0]


@dataclass(frozen=True)
class Slide:
    """A stimulus: its name, regions of interest, size and image file."""

    name: str
    regions: tuple[Region, ...] = ()
    size_px: tuple[int, int] = FRAME_PX
    image_path: Path | None = None
    # True if the image was never published and only its geometry is known.
    stand_in: bool = False


@dataclass(frozen=True, eq=False)
class Scanpath:
    """The fixations of one human trial or one model sample. Step 0 is the first fixation."""

    slide: Slide
    subject: int | str
    task: str
    target: Box | None
    x_px: Array
    y_px: Array
    duration_ms: Array
    eeg: tuple[float, ...] | None = None
    # Features on different scales must never be pooled. None is an undeclared scale.
    eeg_scale: str | None = None
    simulated: bool = False
    # (fixations, features), each from before that fixation's onset. Never stored in files.
    eeg_by_fixation: Array | None = None
    # The subject in the imported file, if the study gave them another id. `key` is based on it.
    source_subject: str | None = None

    def __len__(self) -> int:
        return len(self.x_px)

    def truncate(self, fixation_count: int) -> Scanpath:
        """Return a copy with only the first `fixation_count` fixations."""
        x_px = self.x_px[:fixation_count]
        y_px = self.y_px[:fixation_count]
        duration_ms = self.duration_ms[:fixation_count]
        return replace(self, x_px=x_px, y_px=y_px, duration_ms=duration_ms)

    @property
    def participant(self) -> str:
        """`subject` as text."""
        return str(self.subject)

    @cached_property
    def first_hit_index(self) -> int | None:
        """The index of the first fixation that is strictly inside the target."""
        if self.target is None:
            return None
        hit_indices = np.flatnonzero(self.target.contains(self.x_px, self.y_px))
        return int(hit_indices[0]) if len(hit_indices) else None

    @property
    def context(self) -> tuple[object, ...]:
        """The model inputs of this trial that `key` does not depend on."""
        slide = self.slide
        return self.target, self.eeg, self.eeg_scale, self.simulated, slide.regions, slide.size_px

    @cached_property
    def key(self) -> str:
        """A digest of the trial's content, which identifies it in any file."""
        names = repr((self.source_subject or self.participant, self.slide.name, self.task)).encode()
        numbers = np.concatenate((self.x_px, self.y_px, self.duration_ms)).astype("<f8")
        return hashlib.sha256(names + numbers.tobytes()).hexdigest()[:16]
