"""An imported recording: its unchanged files, and the metadata that they lack."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from gazewave.core.files import read_json
from gazewave.core.geometry import Screen
from gazewave.core.settings import Settings
from gazewave.study.participants.provenance import make_file_key
from gazewave.study.participants.table import parse_participant_id
from gazewave.study.settings.identity import IdentitySettings
from gazewave.study.sourcedata.import_directory import ImportDirectory

IMPORTED_SESSION = "ses-imported"
RECORD_FILE = "import.json"


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if len(dimensions := re.split(r"\s*[x×*]\s*", value.strip().lower().replace(",", "."))) != 2:
        raise ValueError("write it as width x height, such as 1920x1080")
    return dimensions


def _validate_relative_path(name: str) -> str:
    parts = name.split("/")
    if "\\" in name or {"", ".", ".."} & set(parts) or (len(parts) > 1 and ":" in name):
        raise ValueError("it must be a relative path inside the recording's directory")
    return name


_Pixels = Annotated[int, Field(ge=16, le=32_768)]
_Centimetres = Annotated[float, Field(ge=3, le=2000)]
_FileName = Annotated[str, AfterValidator(_validate_relative_path)]
ParticipantIdInput = Annotated[str, BeforeValidator(lambda text: parse_participant_id(str(text)))]
BidsLabel = Annotated[str, Field(pattern=r"^[A-Za-z0-9]{1,32}$")]


class ImportMetadata(Settings):
    """Recording parameters that a file may not state. They can be changed after the import."""

    screen_px: Annotated[tuple[_Pixels, _Pixels] | None, BeforeValidator(_parse_size)] = None
    screen_cm: Annotated[tuple[_Centimetres, _Centimetres] | None, BeforeValidator(_parse_size)] = (
        None
    )
    distance_cm: float | None = Field(None, ge=10, le=2000)
    align: Literal["auto", "triggers", "start-times", "signals"] = "auto"
    trial_markers: tuple[str, ...] = ()
    trial_s: float | None = Field(None, ge=0.05, le=36_000)
    eeg_stream: str = ""
    gaze_stream: str = ""
    eeg_channels: tuple[str, ...] = ()
    # The tracked eye, where the gaze file does not state it.
    eye: Literal["left", "right", "both"] | None = None
    # Each is STREAM:SECONDS, added to the timestamps of a stream that has its own clock.
    clock_offsets: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _validate_geometry(self) -> Self:
        if (self.screen_cm is None) != (self.distance_cm is None):
            raise ValueError("degrees need both screen_cm and distance_cm")
        return self

    def make_screen(self, screen_px: tuple[int, int] | None) -> Screen | None:
        """Return the screen geometry at resolution `screen_px`, or None if it is incomplete."""
        if not (screen_px and self.screen_cm and self.distance_cm):
            return None
        return Screen(*screen_px, *self.screen_cm, self.distance_cm)


class ImportSettings(ImportMetadata, IdentitySettings):
    """The settings of one import of recordings."""

    participant: ParticipantIdInput = ""
    task: str = Field("", pattern=r"^[A-Za-z0-9]{0,32}$")
    session: str = Field("", pattern=r"^[A-Za-z0-9]{0,32}$")

    @field_validator("task", "session", mode="before")
    @classmethod
    def _normalize_label(cls, text: object) -> str:
        return re.sub(r"[\s_-]+", "", str(text))

    def apply_to(self, import_metadata: ImportMetadata) -> ImportMetadata:
        """Return `import_metadata` updated with the fields that were set explicitly."""
        explicit_fields = self.model_fields_set & set(ImportMetadata.model_fields)
        return import_metadata.copy_with(self.model_dump(include=explicit_fields), "Import")


class ImportedFile(Settings):
    """The name and the digests of one imported file."""

    # Relative to its `file-N` directory. Inherited BIDS sidecars keep their directory levels.
    name: _FileName
    # Of the file and its companion files, such as a BrainVision header's two, by name.
    sha256: dict[_FileName, str]
    # The SHA-256 of the largest data file, which identifies the file under any name.
    identity: str


class ImportRecord(Settings):
    """The content of an imported recording's `import.json`."""

    participant: BidsLabel
    simulated: bool
    task: BidsLabel
    session: BidsLabel | Literal[""] = ""
    run: int
    files: tuple[ImportedFile, ...] = Field(min_length=1)
    circumstances: ImportMetadata
    # One line of description per signal that was read.
    holds: tuple[str, ...]
    imported: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def file_digests(self) -> set[str]:
        """The SHA-256 of every file of the recording."""
        return {sha256 for file in self.files for sha256 in file.sha256.values()}

    @property
    def signals(self) -> set[str]:
        """The subset of `EEG` and `Gaze` that the recording contains."""
        return {line.partition(":")[0] for line in self.holds} & {"EEG", "Gaze"}


@dataclass(frozen=True)
class ImportedRecording(ImportDirectory):
    """The directory of an imported recording in `sourcedata`."""

    glob_pattern = f"sub-*/{IMPORTED_SESSION}*/task-*_run-*"

    @cached_property
    def record(self) -> ImportRecord:
        """The content of `import.json`."""
        path = self.directory / RECORD_FILE
        return ImportRecord.validate_values(read_json(path), path)

    @property
    def files(self) -> list[Path]:
        """The main files. Each has a directory, since EEG and gaze may both be named 01.edf."""
        return [
            self.directory / f"file-{number}" / file.name
            for number, file in enumerate(self.record.files, 1)
        ]

    @property
    def parts(self) -> list[Path]:
        """All files, including companion files."""
        files = enumerate(self.record.files, 1)
        return [
            self.directory / f"file-{number}" / name
            for number, file in files
            for name in file.sha256
        ]

    def read_file_digests(self) -> set[str]:
        """Return the SHA-256 of each file, including companion files."""
        return self.record.file_digests

    def read_provenance_keys(self) -> set[str]:
        """Return the key of each main file."""
        return {make_file_key(file.identity) for file in self.record.files}


def find_imported_recordings(sourcedata: Path) -> list[ImportedRecording]:
    """Return the imported recordings in `sourcedata`, sorted by path."""
    return ImportedRecording.find_all(sourcedata)
