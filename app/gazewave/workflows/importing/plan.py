"""The interface between the import pipeline and the importer of each kind of data."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, Protocol, TypedDict

from gazewave.core.progress import Progress
from gazewave.study.layout import Study


class ImportResult(TypedDict):
    """The result for one recording, scanpath file or Atari trial, or for a skipped file."""

    file: str
    # The directory relative to the study. None if nothing was copied.
    folder: str | None
    is_new: bool
    text: str

    # Only for a skipped file: the reason.
    left_out: NotRequired[str]

    # For all but skipped files.
    notes: NotRequired[list[str]]
    needs_consent: NotRequired[bool]
    keeps_refusal: NotRequired[bool]
    # For a scanpath file, the number of simulated trials.
    simulated: NotRequired[bool | int]

    # For recordings and Atari trials.
    participant: NotRequired[str]

    # For recordings. `holds` describes the signals and trials in sentences.
    session: NotRequired[str]
    task: NotRequired[str]
    run: NotRequired[int]
    holds: NotRequired[tuple[str, ...]]

    # For Atari trials.
    game: NotRequired[str]
    averaged: NotRequired[bool]
    frames: NotRequired[int]

    # Counts, for scanpath files. `stand_ins` counts the stimuli without an image.
    trials: NotRequired[int]
    new_trials: NotRequired[int]
    participants: NotRequired[int]
    slides: NotRequired[int]
    fixations: NotRequired[int]
    stand_ins: NotRequired[int]


class ImportPlan(Protocol):
    """A checked import that has not changed the study yet."""

    def make_result(self) -> ImportResult:
        """Return the result that `execute` would give, with `folder` None."""

    def execute(self, study: Study) -> ImportResult:
        """Copy the data into `study`, and return the result."""


@dataclass(frozen=True)
class ImportRequest:
    """The arguments of one import that all importers receive."""

    root: Path
    # None if the study at `root` does not exist yet.
    study: Study | None
    # The paths that the user named. An unusable one is an error, and any other file is skipped.
    explicit_paths: Collection[Path]
    progress: Progress
    is_preview: bool = False
    # Whether a preview caches its decoded data in the study, for the import that follows.
    keeps_cache: bool = False
