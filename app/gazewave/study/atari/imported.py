"""An imported Atari trial: its unchanged files, and its metadata."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from pydantic import Field

from gazewave.core.atari import ATARI_HEAD_DEGREE_PX, AtariTrial
from gazewave.core.files import read_json
from gazewave.core.settings import Settings
from gazewave.study.participants.provenance import make_file_key
from gazewave.study.settings.identity import IdentitySettings
from gazewave.study.sourcedata.imported import IMPORTED_SESSION, BidsLabel, ParticipantIdInput
from gazewave.study.sourcedata.imported_trial import ImportedTrialDirectory

RECORD_FILE = "play.json"
CHECKSUMS_FILE = "checksums.npy"
FILES_DIRECTORY = "files"


class AtariImportSettings(IdentitySettings):
    """The metadata that the files of an Atari trial may not state."""

    game: str = ""
    averaged: bool | None = None
    participant: ParticipantIdInput = ""


class AtariImportRecord(Settings):
    """The content of an imported trial's `play.json`."""

    participant: BidsLabel
    simulated: bool
    game: str = Field(pattern=r"^[a-z0-9_]*$")
    averaged: bool
    degree_px: tuple[float, float] = ATARI_HEAD_DEGREE_PX
    # A digest of the row values and the frames, which identifies the trial in any file format.
    identity: str = Field(pattern=r"^[0-9a-f]{64}$")
    # Atari-HEAD's trial_id, and the parts of the first frame's id.
    trial: int | None
    prefix: str
    first_frame: int
    frames: int
    frames_with_gaze: int
    # Names in `files`: the table of rows, and the archive or directory of frames.
    rows_file: str = Field(pattern=r"^[^/\\]*[^/\\.]$")
    pictures_file: str = Field(pattern=r"^[^/\\]*[^/\\.]$")
    sha256: dict[str, str]
    # Its row of meta_data.csv.
    listing: dict[str, str] = Field(default_factory=dict)
    # The identities of earlier imports of the same frames, which this one supersedes.
    replaces: tuple[str, ...] = ()
    imported: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def frame_numbers(self) -> range:
        """The frame numbers in the original files."""
        return range(self.first_frame, self.first_frame + self.frames)

    @property
    def provenance_keys(self) -> set[str]:
        """The keys that identify this trial after a withdrawal."""
        return make_provenance_keys(self.prefix, self.sha256)

    @property
    def name(self) -> str:
        """The trial's directory, relative to `sourcedata`."""
        trial = "" if self.trial is None else f"_trial-{self.trial}"
        return (
            f"sub-{self.participant}/{IMPORTED_SESSION}/play-{self.game}{trial}_{self.identity[:8]}"
        )


def make_provenance_keys(prefix: str, sha256: Mapping[str, str]) -> set[str]:
    """Return the keys that identify a withdrawn trial, or a part of it, under any id."""
    prefix_digests = [hashlib.sha256(prefix.lower().encode()).hexdigest()] if "_" in prefix else []
    return set(map(make_file_key, (*prefix_digests, *sha256.values())))


@dataclass(frozen=True)
class ImportedAtariTrial(ImportedTrialDirectory):
    """The directory of an imported Atari trial in `sourcedata`."""

    glob_pattern = f"sub-*/{IMPORTED_SESSION}/play-*"
    description = "an imported Atari trial"
    content_label = "Atari play"

    @cached_property
    def record(self) -> AtariImportRecord:
        """The content of `play.json`."""
        path = self.directory / RECORD_FILE
        return AtariImportRecord.validate_values(read_json(path), path)

    @property
    def trial(self) -> AtariTrial:
        """The trial's entry in a dataset."""
        shared_fields = self.record.model_dump(include=set(AtariTrial.model_fields))
        return AtariTrial(name=self.name, origin="imported", **shared_fields)

    @property
    def rows_file(self) -> Path:
        """The table with one row per frame."""
        return self.directory / FILES_DIRECTORY / self.record.rows_file

    @property
    def frames_path(self) -> Path:
        """The archive or directory of frames."""
        return self.directory / FILES_DIRECTORY / self.record.pictures_file

    def read_file_digests(self) -> set[str]:
        """Return the SHA-256 of the table of rows and of the frames."""
        return set(self.record.sha256.values())

    def read_provenance_keys(self) -> set[str]:
        """Return the keys of the files and of the frame id prefix."""
        return self.record.provenance_keys


def find_imported_atari_trials(sourcedata: Path) -> list[ImportedAtariTrial]:
    """Return the imported Atari trials in `sourcedata`, sorted by path."""
    return ImportedAtariTrial.find_all(sourcedata)
