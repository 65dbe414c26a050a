"""Create and open a study directory, and locate its contents."""

import os
import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from gazewave.core.errors import GazewaveError
from gazewave.core.files import is_missing_or_empty, read_text, write_atomically
from gazewave.core.formatting import format_list
from gazewave.study.decisions import DecisionLog
from gazewave.study.lock import lock_for_update
from gazewave.study.participants.provenance import PROVENANCE_FILE
from gazewave.study.participants.subject_consent import SUBJECT_CONSENT_FILE
from gazewave.study.participants.table import ParticipantTable
from gazewave.study.settings.study import FORMAT_VERSION, StudySettings
from gazewave.study.sourcedata.imported import ImportedRecording, find_imported_recordings
from gazewave.study.sourcedata.recordings import Recording, find_recordings, split_entities

SETTINGS_FILE = "study.toml"
# A source is a recording in `sourcedata`: made with gazewave, or imported.
RecordingSource = Recording | ImportedRecording


@dataclass(frozen=True)
class Study:
    """A study directory and the settings that were read from its `study.toml`."""

    root: Path
    settings: StudySettings

    @classmethod
    def create(cls, root: Path) -> Study:
        """Create a study with default settings in `root`, which must be missing or empty."""
        if (root / SETTINGS_FILE).exists():
            raise GazewaveError(f"{root} is already a study. Open it, or choose another directory.")
        if not is_missing_or_empty(root):
            raise GazewaveError(f"{root} is not an empty directory. Choose a new or empty one.")
        study = cls(root.absolute(), StudySettings(id=secrets.token_hex(4)))
        write_atomically(
            root / SETTINGS_FILE, tomlkit.dumps(_to_toml_sections(study.settings.model_dump()))
        )
        study.participants.create()
        for name in ("sourcedata", "decisions", "derivatives", "training"):
            (root / name).mkdir()
        return study

    @classmethod
    def open(cls, root: Path) -> Study:
        """Open the study in `root`. Raise `GazewaveError` if it is invalid or in a newer format."""
        path = root / SETTINGS_FILE
        if not path.is_file():
            raise GazewaveError(
                f"{root} is not a study: it has no {SETTINGS_FILE}. Choose the directory that "
                "contains that file, or create a new study."
            )
        values = _read_toml(path).unwrap()
        version = values.get("format_version")
        if not isinstance(version, int):
            raise GazewaveError(f"{path} does not give format_version as a whole number.")
        if version > FORMAT_VERSION:
            raise GazewaveError(
                f"{path} is in format {version}, and this gazewave reads up to "
                f"{FORMAT_VERSION}. Update gazewave; the study has not been changed."
            )
        return cls(root.absolute(), StudySettings.validate_values(values, path))

    def update_settings(self, section: str, changes: Mapping[str, Any]) -> Study:
        """Save `changes` to `section`, such as `protocols.stroop`, and return the updated study.

        The user's comments in `study.toml` are preserved.
        """
        path = self.root / SETTINGS_FILE
        changes = {name: _validate_text(name, value) for name, value in changes.items()}
        with lock_for_update(path):
            document = _read_toml(path)
            values = document.unwrap()
            _get_table(values, section).update(changes)
            # A value that was entered as text is stored as the number or list that it was parsed
            # to.
            parsed_values = _get_table(
                StudySettings.validate_values(values, path).model_dump(mode="json"), section
            )
            table = _get_table(document, section)
            for name in changes:
                if parsed_values[name] is None:
                    table.pop(name, None)
                else:
                    table[name] = _to_toml_value(parsed_values[name])
            # A file that does not validate would make the study impossible to open.
            settings = StudySettings.validate_values(document.unwrap(), path)
            write_atomically(path, tomlkit.dumps(document))
        return Study(self.root, settings)

    @property
    def participants(self) -> ParticipantTable:
        """The table `participants.tsv`."""
        return ParticipantTable(self.root / "participants.tsv")

    @property
    def sourcedata(self) -> Path:
        """The directory of the original recordings and imports."""
        return self.root / "sourcedata"

    @property
    def imported_directory(self) -> Path:
        """The directory of the imported scanpath files."""
        return self.sourcedata / "imported"

    @property
    def training_directory(self) -> Path:
        """The default parent directory of training runs."""
        return self.root / "training"

    @property
    def sweeps_directory(self) -> Path:
        """The directory of the sweep grids."""
        return self.root / "sweeps"

    @property
    def detectors_directory(self) -> Path:
        """The directory of the trained object detectors."""
        return self.root / "detectors"

    def list_recordings(self) -> list[Recording]:
        """Return the recordings that were made with gazewave."""
        return find_recordings(self.sourcedata)

    def list_sources(self) -> list[RecordingSource]:
        """Return all recordings: those made with gazewave, then the imported ones."""
        return [*self.list_recordings(), *find_imported_recordings(self.sourcedata)]

    def find_source(self, name: str) -> RecordingSource:
        """Return the recording identified by `name` or by a unique part of it, such as `sub-01`."""
        parts = split_entities(name)
        matches = [source for source in self.list_sources() if parts <= split_entities(source.name)]
        if len(matches) != 1:
            names = (
                format_list([source.name for source in matches or self.list_sources()], max_count=4)
                or "none"
            )
            problem = "several recordings" if matches else "no recording"
            raise GazewaveError(f"{name!r} names {problem} of {self.root}. Choose from {names}.")
        return matches[0]

    def get_decision_log(self, recording: RecordingSource) -> DecisionLog:
        """Return the log of review decisions on `recording`."""
        return DecisionLog(self.root / "decisions" / recording.name)

    def get_derivatives_directory(self, recording: RecordingSource) -> Path:
        """Return the directory of the preprocessing results of `recording`."""
        return self.root / "derivatives" / recording.name

    def get_log_path(self, name: str) -> Path:
        """Return the path of the log file of the process or job `name`."""
        return self.root / "derivatives" / "logs" / f"{name}.log"


def iterate_study_roots(path: Path) -> Iterator[Path]:
    """Yield each study directory that is `path` or contains it, innermost first."""
    path = path.resolve()
    return (root for root in (path, *path.parents) if (root / SETTINGS_FILE).is_file())


def find_study_root(path: Path) -> Path | None:
    """Return the directory of the study that contains `path`, if there is one."""
    return next(iterate_study_roots(path.resolve().parent), None)


def refuse_source_data(path: Path) -> None:
    """Raise `GazewaveError` if an output at `path` could replace or be mistaken for study data."""
    path = path.resolve()
    for root in path.parents:
        relative_path = path.relative_to(root).as_posix()
        protected_prefixes = (
            "sourcedata/",
            "decisions/",
            "derivatives/sub-",
            f"{SETTINGS_FILE}/",
            "participants.tsv/",
            f"{PROVENANCE_FILE}/",
            f"{SUBJECT_CONSENT_FILE}/",
        )
        if f"{relative_path}/".startswith(protected_prefixes) and (root / SETTINGS_FILE).exists():
            raise GazewaveError(f"{path} is among a study's own data. Write it elsewhere.")


def _get_table(document: Any, section: str) -> Any:
    """Return the table at the dotted path `section`, adding it if it is missing."""
    table = document
    for name in section.split("."):
        # `stroop-keys` may also be written `stroop_keys`.
        other_spelling = name.replace("-", "_")
        table = table.setdefault(other_spelling if other_spelling in table else name, {})
    return table


def _validate_text(name: str, value: Any) -> Any:
    """Return `value`, a path as text. Refuse characters that no file or path can store."""
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
        raise GazewaveError(f"{name} is {value!a:.60}, which has a null or undecodable character.")
    return value


def _to_toml_sections(values: dict[str, Any]) -> dict[str, Any]:
    protocols = {
        name: {key: _to_toml_value(value) for key, value in settings.items()}
        for name, settings in values["protocols"].items()
    }
    return values | {"protocols": protocols}


def _to_toml_value(value: Any) -> Any:
    """Return `value`, or an inline table if it is a dict, so that it stays on one line."""
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table


def _read_toml(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(read_text(path))
    except TOMLKitError as error:
        raise GazewaveError(f"{path} is not valid TOML: {error}.") from None
