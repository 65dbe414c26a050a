"""The `pictures` protocol: free viewing of, or visual search in, the lab's own images."""

import random
import re
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256
from gazewave.core.geometry import Gaze, Screen
from gazewave.core.scanpath import Region
from gazewave.protocols.dwell import find_first_dwell, has_tracking_gap
from gazewave.protocols.images.directory import (
    REGIONS_FILE,
    StimulusImage,
    find_image_files,
    read_stimulus_images,
)
from gazewave.protocols.protocol import Protocol, Text
from gazewave.protocols.scene import Scene
from gazewave.protocols.trial import Answer, Outcome, Shown, Trial

_PRACTICE_DIRECTORY = "practice"
_DIGEST_LENGTH = 6
_INSTRUCTIONS = {
    "free": "You will see some pictures.\n\n"
    "Look at the cross when it appears, and then at each picture as you like.\n\n"
    "Press Space to begin.",
    "search": "Before each picture you will be told what to find in it.\n\n"
    "Look at the cross when it appears, and then search.\n"
    "As soon as you see it, keep your eyes on it and press Space.\n\n"
    "Press Space to begin.",
}


class ImageViewing(Protocol):
    """Free viewing of, or visual search in, your own images from a directory in the study."""

    name: ClassVar[str] = "pictures"

    folder: str = Field(
        "pictures",
        min_length=1,
        title="Image directory",
        json_schema_extra={"format": "directory-path"},
    )
    task: Literal["free", "search"] = "free"
    # With 0, all images or targets are shown.
    trials: int = Field(0, ge=0, le=5000, title="Trials (0 for all)")
    order: Literal["shuffled", "by-name"] = "shuffled"
    cue_s: float = Field(1.5, ge=0.1, le=60)
    cue_text: Text = "Find: {target}"
    answer_dwell_s: float = Field(0.1, ge=0.02, le=5)
    answer_margin_deg: float = Field(1.0, ge=0, le=3)

    def resolve_paths(self, study_root: Path) -> Self:
        """Return a copy with `font` and `folder` resolved against `study_root`."""
        return (
            super()
            .resolve_paths(study_root)
            .model_copy(update={"folder": str(study_root / self.folder)})
        )

    def describe_materials(self) -> dict[str, str]:
        """Return the digest, regions and targets of each practice and task image."""
        return {
            self._get_relative_path(image): image.sha256
            + "".join(_describe_region(region, region in image.targets) for region in image.regions)
            for practice in (True, False)
            for image in self._read_images(practice)
        }

    def find_unused_files(self) -> dict[str, list[str]]:
        """Return the image files that no trial shows, grouped by the reason."""
        directory = Path(self.folder)
        images = {p.path: p for practice in (True, False) for p in self._read_images(practice)}
        unused: dict[str, list[str]] = {}
        for path in find_image_files(directory):
            if path.parent not in (directory, directory / _PRACTICE_DIRECTORY):
                reason = "in a subdirectory"
            elif path not in images:
                reason = "in an unsupported format"
            elif self.task == "search" and not images[path].targets:
                reason = f"without a target in {REGIONS_FILE}"
            else:
                continue
            unused.setdefault(reason, []).append(path.relative_to(directory).as_posix())
        return unused

    def draw_trials(self, rng: random.Random, group: str, practice: bool) -> list[dict[str, Any]]:
        """Return a `practice` or task trial per image or target, shuffled by `rng` if so set.

        `group` has no effect.
        """
        trials = [
            self._make_trial_fields(image, target)
            for image in self._read_images(practice)
            for target in (image.targets if self.task == "search" else [None])
        ]
        if self.order == "shuffled":
            rng.shuffle(trials)
        if practice:
            return trials[: self.practice_trials]
        if not trials:
            raise GazewaveError(
                f"There is nothing to search for. List regions in {Path(self.folder, REGIONS_FILE)}"
                ", with yes under target."
            )
        if self.trials > len(trials):
            raise GazewaveError(f"trials is {self.trials}, and {self.folder} gives {len(trials)}.")
        return trials[: self.trials or None]

    def slide(self, trial: Trial) -> Scene:
        """Return the image of `trial`, or raise `GazewaveError` if its file has changed."""
        path = Path(self.folder, str(trial.facts["file"]))
        if not (path.is_file() and trial.slide.endswith(compute_sha256(path)[:_DIGEST_LENGTH])):
            raise GazewaveError(
                f"{path} has been changed or deleted since the session began. Restore it and "
                f"resume, or skip {trial.title}."
            )
        return self.scene(trial.slide, image_path=path)

    def make_page(self, name: str, trial: Trial) -> Scene:
        """Return the page `name` for `trial`. The default instructions depend on `task`."""
        if name == "instructions" and not self.instructions:
            return self.scene(name, message=_INSTRUCTIONS[self.task])
        return super().make_page(name, trial)

    def make_cue(self, trial: Trial) -> tuple[Scene, float] | None:
        """Return the page that names the search target of `trial`, and its duration."""
        if self.task == "free":
            return None
        text = self.cue_text.replace("{target}", trial.condition)
        return self.scene(f"cue_{_escape_file_name(trial.condition)}", message=text), self.cue_s

    def judge(self, shown: Shown, gaze: Gaze, screen: Screen) -> Answer:
        """Score a search as correct if the gaze dwelt on the target before the key was pressed."""
        gaze = gaze.crop(shown.onset_s, shown.offset_s)
        if shown.trial.target is None:
            is_mostly_lost = gaze.compute_lost_fraction(shown.onset_s, shown.offset_s) > 0.5
            return Answer(Outcome.LOST if is_mostly_lost else Outcome.VIEWED)
        target = shown.trial.target.expand(self.answer_margin_deg * screen.slide_px_per_deg)
        dwell = find_first_dwell(gaze, {"found": target}, self.answer_dwell_s)
        if has_tracking_gap(gaze, shown.onset_s, dwell.entered_s if dwell else shown.offset_s):
            return Answer(Outcome.LOST)
        if shown.key is None:
            return Answer(Outcome.UNANSWERED)
        return Answer.given(shown, "found" if dwell else "elsewhere", shown.key.time_s)

    def _read_images(self, practice: bool) -> list[StimulusImage]:
        """Read the task's images, or the `practice` ones, which differ to keep the others novel."""
        images = read_stimulus_images(Path(self.folder, _PRACTICE_DIRECTORY if practice else ""))
        if not images and not practice:
            raise GazewaveError(f"{self.folder} has no images. Put them there, or set folder.")
        return images

    def _get_relative_path(self, image: StimulusImage) -> str:
        return image.path.relative_to(self.folder).as_posix()

    def _make_trial_fields(self, image: StimulusImage, target: Region | None) -> dict[str, Any]:
        fields = {
            "condition": "free",
            "facts": {"file": self._get_relative_path(image)},
            "slide": f"{_escape_file_name(image.path.stem)}_{image.sha256[:_DIGEST_LENGTH]}",
            "regions": image.regions,
        }
        if target is None:
            return fields
        search_fields = {"condition": target.label, "target": target.box, "right_answer": "found"}
        return fields | search_fields | {"keys": ("space",)}


def _escape_file_name(text: str) -> str:
    return re.sub(r"[^\w-]", lambda match: f"%{ord(match[0]):x}", text)[:60]


def _describe_region(region: Region, is_target: bool) -> str:
    coordinates = " ".join(f"{value:.1f}" for value in region.box)
    return f", {'target ' if is_target else ''}{region.label} at {coordinates}"
