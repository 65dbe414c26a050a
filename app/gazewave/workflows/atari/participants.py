"""Assign participant ids to imported Atari trials."""

import re
from collections.abc import Iterator
from pathlib import Path

from gazewave.study.atari.imported import AtariImportRecord
from gazewave.study.participants.table import Participant
from gazewave.workflows.importing.participants import ParticipantResolver


class AtariParticipantResolver(ParticipantResolver[AtariImportRecord]):
    """Resolves the participant ids of the Atari trials in one import."""

    def _is_reserved_without_data(self, participant: Participant) -> bool:
        # A trial is corrected by deleting and reimporting it, which leaves a row without data.
        # Only participants who were added for a session have a counterbalancing group.
        return participant.group in ("A", "B")

    def _list_candidates(
        self, source: Path, record: AtariImportRecord
    ) -> Iterator[tuple[Path, str]]:
        for directory in (source, *source.glob("*/")):
            yield directory / record.rows_file, record.sha256[record.rows_file]


def find_dataset_directory(rows_path: Path, game: str) -> Path:
    """Return the directory within which the subject id of `rows_path` is unique.

    Atari-HEAD has one subdirectory per `game`.
    """
    parent = rows_path.absolute().parent
    return parent.parent if _normalize_name(parent.name) == _normalize_name(game) else parent


def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
