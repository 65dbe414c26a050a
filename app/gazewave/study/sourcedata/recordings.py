"""The directory of one recording in `sourcedata`. Its files are append-only."""

import contextlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_atomic_directory, read_json, write_atomically, write_json
from gazewave.protocols.trial import Trial
from gazewave.study.sourcedata.session_record import SessionRecord, Verdict, to_task_label


@dataclass(frozen=True)
class RecordingDirectory:
    """A directory at `sourcedata/sub-*/ses-*/*`."""

    directory: Path

    @property
    def name(self) -> str:
        """The path relative to `sourcedata`."""
        return "/".join(self.directory.parts[-3:])

    @property
    def session(self) -> str:
        """The BIDS session label."""
        return self.directory.parent.name.removeprefix("ses-")


@dataclass(frozen=True)
class Recording(RecordingDirectory):
    """A recording that was made with gazewave."""

    @classmethod
    def create(
        cls,
        sourcedata: Path,
        record: SessionRecord,
        trials: Sequence[Trial],
        files: Mapping[str, bytes] = {},
    ) -> Recording:
        """Create the directory of a new run atomically. An existing one is never reused.

        `files` contains the content of additional files, by relative path.
        """
        name = f"{_format_task_entity(record.protocol)}_run-{record.run:02d}"
        recording = cls(_get_session_directory(sourcedata, record.participant) / name)
        regions = {
            trial.file_name: [region.json_entry for region in trial.regions] for trial in trials
        }
        with create_atomic_directory(recording.directory) as temporary_directory:
            write_json(temporary_directory / "session.json", record.model_dump(mode="json"))
            write_json(
                temporary_directory / "trials.json",
                [t.model_dump(mode="json") for t in trials],
                None,
            )
            write_json(temporary_directory / "slides" / "regions.json", regions)
            for file_name, content in files.items():
                write_atomically(temporary_directory / file_name, content)
        return recording

    @cached_property
    def record(self) -> SessionRecord:
        """The content of `session.json`."""
        return SessionRecord.from_file(self.directory / "session.json")

    @cached_property
    def trials(self) -> list[Trial]:
        """The planned trials, including any that were not presented."""
        path = self.directory / "trials.json"
        if not isinstance(entries := read_json(path), list):
            raise GazewaveError(f"{path} is not a list of trials.")
        return [Trial.validate_values(entry, path) for entry in entries]

    @property
    def parts(self) -> list[Path]:
        """The XDF files in order. A restarted recorder starts a new one."""
        return sorted(
            self.directory.glob("recording_part-*.xdf"), key=lambda path: (len(path.name), path)
        )

    @property
    def next_part_path(self) -> Path:
        """The path for the next XDF file."""
        return self.directory / f"recording_part-{_get_next_number(self.parts):02d}.xdf"

    @property
    def slides_directory(self) -> Path:
        """The directory of the stimulus images and their regions."""
        return self.directory / "slides"

    @property
    def ground_truth_file(self) -> Path:
        """The ground truth of a simulated participant."""
        return self.directory / "truth.json"

    @property
    def journal_file(self) -> Path:
        """The session's event log."""
        return self.directory / "journal.jsonl"

    @property
    def verdict_file(self) -> Path:
        """The session's quality report."""
        return self.directory / "verdict.json"

    def read_verdict(self) -> Verdict | None:
        """Read the quality report. Return None if the session ended before writing it."""
        path = self.verdict_file
        return Verdict.from_file(path) if path.exists() else None

    def append_journal_entry(self, entry: str, /, **details: Any) -> None:
        """Append `entry` with `details` and the current time to the journal, and flush it."""
        line = {"at": datetime.now(UTC).isoformat(timespec="milliseconds"), "entry": entry}
        with self.journal_file.open("ab", buffering=0) as file:
            start_offset = file.tell()
            content = json.dumps(line | details).encode() + b"\n"
            try:
                while content:
                    content = content[file.write(content) :]
                os.fsync(file.fileno())
            except OSError:
                # A partial line would also corrupt the next entry.
                file.truncate(start_offset)
                raise

    def read_final_state(self) -> str | None:
        """Return `done`, `aborted` or `failed`; None if the session is running or was killed."""
        with contextlib.suppress(OSError, ValueError, IndexError):
            last_entry = json.loads(self.journal_file.read_bytes().splitlines()[-1])
            if last_entry["entry"] == "ended":
                return str(last_entry["state"])
        return None


def split_entities(name: str) -> set[str]:
    """Return the BIDS entities in `name`, such as `sub-01` and `run-02`, in lower case."""
    return set(re.split(r"[/\\_ ]+", name.strip("/\\ ").lower()))


def _get_session_directory(sourcedata: Path, participant: str) -> Path:
    return sourcedata / f"sub-{participant}" / "ses-01"


def _format_task_entity(protocol: str) -> str:
    return f"task-{to_task_label(protocol)}"


def _get_next_number(paths: Sequence[Path]) -> int:
    numbers = [path.stem.rpartition("-")[2] for path in paths]
    return max((int(number) for number in numbers if number.isdecimal()), default=0) + 1


def find_participant_runs(sourcedata: Path, participant: str, protocol: str) -> list[Recording]:
    """Return the recordings of `participant` with `protocol`, in run order."""
    directories = _get_session_directory(sourcedata, participant).glob(
        f"{_format_task_entity(protocol)}_run-*"
    )
    return [
        Recording(directory)
        for directory in sorted(directories, key=lambda path: (len(path.name), path))
    ]


def get_next_run_number(sourcedata: Path, participant: str, protocol: str) -> int:
    """Return one more than the highest run number of `participant` with `protocol`."""
    return _get_next_number(
        [run.directory for run in find_participant_runs(sourcedata, participant, protocol)]
    )


def find_recordings(sourcedata: Path) -> list[Recording]:
    """Return the recordings in `sourcedata` that were made with gazewave, sorted by path."""
    directories = sorted(sourcedata.glob("sub-*/ses-[0-9]*/task-*_run-*"))
    return [Recording(directory) for directory in directories if directory.is_dir()]
