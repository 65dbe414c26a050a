"""Read and append to `uses.jsonl`, the provenance log from which a withdrawal lists outputs.

A study's log lists its runs, exports and backups. A run's log lists its predictions and replays.
"""

import contextlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gazewave.study.lock import lock_for_update

PROVENANCE_FILE = "uses.jsonl"
# The values of `kind`, as they are stored.
RUN = "training run"
PREDICTION = "prediction"
BACKUP = "second copy"  # The value that is stored in `uses.jsonl`.
WITHDRAWAL = "withdrawal"
EXPORT = "export"
# Its process was killed before it recorded the participants, so it may contain any of them.
INTERRUPTED_EXPORT = "interrupted export"
# Its `participant_keys` are trial keys, by which a repeated withdrawal finds what it could not
# reach before.
WITHDRAWN_TRIALS = "withdrawn trials"


class ProvenanceRecord(NamedTuple):
    """One line of `uses.jsonl`."""

    kind: str
    path: Path
    # From `make_participant_key`. Stored as `people`.
    participant_keys: tuple[str, ...]
    # For a run, the SHA-256 of its run.json. For withdrawn trials, the participant's key.
    identifier: str = ""


def make_participant_key(participant_id: str, imported: bool) -> str:
    """Return a key that distinguishes subject 3 of an imported file from the study's sub-3."""
    return f"{'imported' if imported else 'recorded'}:{participant_id.lower()}"


def make_file_key(sha256: str) -> str:
    """Return a key that identifies an imported file under any participant id."""
    return f"file:{sha256}"


@dataclass(frozen=True)
class ProvenanceLog:
    """The `uses.jsonl` of the study or run in `directory`."""

    directory: Path

    def append(
        self, kind: str, path: Path, participant_keys: Iterable[str] = (), identifier: str = ""
    ) -> None:
        """Record the output `path` of `kind`, unless its latest record is identical."""
        record = ProvenanceRecord(kind, path.resolve(), tuple(sorted(participant_keys)), identifier)
        root = self.directory.resolve()
        if record == next(
            (previous for previous in reversed(self.read_all()) if previous.path == record.path),
            None,
        ):
            return
        # A path inside the directory is stored as relative, so that the directory can be moved.
        stored_path = (
            record.path.relative_to(root) if record.path.is_relative_to(root) else record.path
        )
        entry = {"kind": kind, "path": stored_path.as_posix(), "people": record.participant_keys}
        if identifier:
            entry["identifier"] = identifier
        line = json.dumps(entry)
        log_file = self.directory / PROVENANCE_FILE
        with lock_for_update(log_file), log_file.open("a", encoding="utf-8") as file:
            # The newline comes first, so that a line truncated by a crash does not corrupt the
            # next.
            file.write(f"\n{line}" if file.tell() else line)
            file.flush()
            os.fsync(file.fileno())

    def read_withdrawn_keys(self) -> set[str]:
        """Return the keys of withdrawn participants, of their files, and of their trials."""
        prefixes = {WITHDRAWAL: "", WITHDRAWN_TRIALS: "trial:"}
        withdrawals = (record for record in self.read_all() if record.kind in prefixes)
        return {
            prefixes[record.kind] + key for record in withdrawals for key in record.participant_keys
        }

    def read_all(self) -> list[ProvenanceRecord]:
        """Return all records, oldest first. Damaged lines are skipped."""
        path = self.directory / PROVENANCE_FILE
        root = self.directory.resolve()
        records = []
        if not path.is_file():
            return []
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                participant_keys = tuple(entry["people"])
                identifier = entry.get("identifier", "")
                records.append(
                    ProvenanceRecord(
                        entry["kind"], root / entry["path"], participant_keys, identifier
                    )
                )
        return records
