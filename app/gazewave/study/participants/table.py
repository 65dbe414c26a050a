"""Read and edit `participants.tsv`: pseudonymous ids, consent and screening, never names."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically
from gazewave.core.tables import MISSING_CELL, EditableTable, parse_boolean
from gazewave.study.lock import lock_for_update
from gazewave.study.participants.screening import Screening

_COLUMNS = ("participant_id", "simulated", "group")


class Participant(NamedTuple):
    """One row of `participants.tsv`."""

    id: str
    simulated: bool
    # Counterbalancing: B has the buttons swapped, or the keys reversed. Imports have none.
    group: str
    screening: Screening = Screening()
    withdrawn: bool = False

    @property
    def is_excluded(self) -> bool:
        """Whether the participant withdrew or refused consent, which excludes their data."""
        return self.withdrawn or self.screening.consent is False


def parse_participant_id(text: str) -> str:
    """Return the id in `text` without `sub-`. It must be a BIDS label, and so a safe file name."""
    match = re.fullmatch(r"(?:sub-)?([a-z0-9]{1,32})", text.strip(), re.IGNORECASE | re.ASCII)
    if not match:
        raise GazewaveError(
            f"{text!r} cannot be a participant id. Use up to 32 letters and digits, such as 01."
        )
    return match[1]


@dataclass(frozen=True)
class ParticipantTable:
    """The file `participants.tsv`. Every edit preserves the lab's own title, columns and rows."""

    path: Path

    def create(self) -> None:
        """Write a table that has only its header."""
        write_atomically(self.path, "\t".join((*_COLUMNS, *Screening.model_fields)) + "\n")

    def read_all(self) -> list[Participant]:
        """Return all participants, including those who withdrew."""
        return list(dict.fromkeys(self._parse_rows(self._read_table()).values()))

    def find(self, participant_id: str) -> Participant | None:
        """Return the participant with `participant_id` in any letter case, or None."""
        # P1 and p1 would share one directory on Windows and macOS.
        lowercase_id = parse_participant_id(participant_id).lower()
        return next(
            (
                participant
                for participant in self.read_all()
                if participant.id.lower() == lowercase_id
            ),
            None,
        )

    def suggest_id(self, simulated: bool, prefix: str = "sim") -> str:
        """Return the lowest unused id. If `simulated` is set, it starts with `prefix`."""
        used_ids = {
            participant.id.lower() for participant in self.read_all()
        } | self._list_recorded_ids()
        # A spreadsheet saves a bare 01 as 1.
        used_ids |= {name.zfill(2) for name in used_ids}
        candidate_ids = (
            f"{prefix if simulated else ''}{number:02d}" for number in range(1, len(used_ids) + 2)
        )
        return next(name for name in candidate_ids if name not in used_ids)

    def refuse_unlisted(self, participant_id: str) -> None:
        """Raise `GazewaveError` if `participant_id` has recordings but its row was deleted."""
        if (
            name := parse_participant_id(participant_id)
        ).lower() in self._list_recorded_ids() and not self.find(name):
            raise GazewaveError(
                f"sub-{name} has recordings, but {self.path} does not list them. Put their row "
                "back, or choose another id."
            )

    def assign_group(self, participant_id: str) -> Participant:
        """Assign a counterbalancing group to an imported participant before their first session."""
        with self._edit_table() as table:
            participant, row_indices = self._find_rows(table, participant_id)
            participant = participant._replace(group=self.choose_group(participant.simulated))
            for index in row_indices:
                table.set_cells(index, _format_identity_cells(participant))
        return participant

    def choose_group(self, simulated: bool) -> str:
        """Return the smaller counterbalancing group of the real or `simulated` participants."""
        groups = [
            participant.group
            for participant in self.read_all()
            if participant.simulated == simulated and not participant.withdrawn
        ]
        return min("AB", key=groups.count)

    def add(
        self,
        participant_id: str,
        simulated: bool,
        screening: Screening | None = None,
        needs_group: bool = True,
    ) -> Participant:
        """Append a participant and return them. Raise `GazewaveError` if the id is in use."""
        with self._edit_table() as table:
            if existing := self.find(participant_id):
                refuse_withdrawn(existing)
                raise GazewaveError(f"{self.path} already lists sub-{existing.id}.")
            group = self.choose_group(simulated) if needs_group else MISSING_CELL
            participant = Participant(
                parse_participant_id(participant_id), simulated, group, screening or Screening()
            )
            table.rows.append(table.make_blank_row())
            table.set_cells(-1, _format_identity_cells(participant) | participant.screening.cells)
        return participant

    def update(self, participant_id: str, changes: Mapping[str, Any]) -> Participant:
        """Save the screening answers in `changes`. None or `n/a` deletes an answer."""
        with self._edit_table() as table:
            participant, row_indices = self._find_rows(table, participant_id)
            refuse_withdrawn(participant)
            screening = participant.screening.copy_with(changes, f"sub-{participant.id}")
            for index in row_indices:
                table.set_cells(index, {name: screening.cells[name] for name in changes})
        return participant._replace(screening=screening)

    def save_imported_consent(self, participant_id: str, consent_to_share: bool) -> None:
        """Save an import's `consent_to_share`, unless the participant has refused to share."""
        with self._edit_table() as table:
            participant, row_indices = self._find_rows(table, participant_id)
            refuse_withdrawn(participant)
            if participant.screening.consent_to_share is not False:
                for index in row_indices:
                    table.set_cells(index, {"consent_to_share": str(consent_to_share).lower()})

    def mark_withdrawn(self, participant_id: str) -> None:
        """Clear the row, including the lab's own columns, except the cells that reserve the id."""
        with self._edit_table() as table:
            participant, row_indices = self._find_rows(table, participant_id)
            for index in row_indices:
                table.rows[index] = table.make_blank_row()
                table.set_cells(index, _format_identity_cells(participant) | {"withdrawn": "true"})

    def _list_recorded_ids(self) -> set[str]:
        return {
            directory.name[4:].lower() for directory in self.path.parent.glob("sourcedata/sub-*")
        }

    @contextmanager
    def _edit_table(self) -> Iterator[EditableTable]:
        with lock_for_update(self.path):
            table = self._read_table()
            yield table
            table.save()

    def _read_table(self) -> EditableTable:
        table = EditableTable.read(self.path, _COLUMNS[0])
        if missing_columns := [column for column in _COLUMNS if column not in table.columns]:
            raise GazewaveError(f"{self.path} has no column {missing_columns[0]}.")
        return table

    def _find_rows(
        self, table: EditableTable, participant_id: str
    ) -> tuple[Participant, list[int]]:
        parsed_id = parse_participant_id(participant_id)
        participants = self._parse_rows(table)
        row_indices = [
            index
            for index, participant in participants.items()
            if participant.id.lower() == parsed_id.lower()
        ]
        if not row_indices:
            raise GazewaveError(f"{self.path} does not list sub-{parsed_id}.")
        return participants[row_indices[0]], row_indices

    def _parse_rows(self, table: EditableTable) -> dict[int, Participant]:
        participants = {index: self._parse_row(row) for index, row in table.to_records().items()}
        first_by_id: dict[str, Participant] = {}
        for participant in participants.values():
            if first_by_id.setdefault(participant.id.lower(), participant) != participant:
                raise GazewaveError(f"{self.path} has rows for sub-{participant.id} that disagree.")
        return participants

    def _parse_row(self, row: dict[str, str]) -> Participant:
        name, simulated, group = (row[column] for column in _COLUMNS)
        try:
            participant_id = parse_participant_id(name)
        except GazewaveError as error:
            raise GazewaveError(f"{self.path}: {error}") from None
        group = MISSING_CELL if group.lower() == MISSING_CELL else group.upper()
        is_simulated = _parse_flag(simulated)
        if is_simulated is None or group not in ("A", "B", MISSING_CELL):
            raise GazewaveError(
                f"{self.path}: {name} needs true or false under simulated, and A or B under group."
            )
        withdrawn = _parse_flag(row.get("withdrawn", ""))
        if withdrawn is None:
            raise GazewaveError(f"{self.path}: {name} needs true or false under withdrawn.")
        answers = {column: row[column] for column in Screening.model_fields if column in row}
        screening = Screening.validate_values(answers, f"{self.path}, {name}")
        return Participant(participant_id, is_simulated, group, screening, withdrawn)


def refuse_withdrawn(participant: Participant) -> None:
    """Raise `GazewaveError` if `participant` has withdrawn."""
    if participant.withdrawn:
        raise GazewaveError(
            f"sub-{participant.id} has withdrawn, and that id is never used again. Choose another."
        )


def _parse_flag(cell: str) -> bool | None:
    """Return the boolean in `cell`: False if it is empty, None if it is invalid."""
    return False if cell.lower() in ("", MISSING_CELL) else parse_boolean(cell)


def _format_identity_cells(participant: Participant) -> dict[str, str]:
    values = (f"sub-{participant.id}", str(participant.simulated).lower(), participant.group)
    return dict(zip(_COLUMNS, values, strict=True))
