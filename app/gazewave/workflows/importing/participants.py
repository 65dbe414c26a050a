"""Assign participant ids to imported recordings and Atari trials.

An id in a file name is unique only within its source, which is the dataset's directory.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Protocol

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256
from gazewave.study.layout import Study
from gazewave.study.participants.screening import Screening
from gazewave.study.participants.table import Participant, parse_participant_id, refuse_withdrawn
from gazewave.study.settings.identity import IdentitySettings
from gazewave.study.sourcedata.imported import ImportRecord

# As in BIDS: sub-01/ses-01/eeg/FILE.
_MAX_PARTICIPANT_DIRECTORY_DEPTH = 3


class ParticipantRecord(Protocol):
    """The stored metadata of imported data from one participant."""

    @property
    def participant(self) -> str:
        """The participant's id in the study."""

    @property
    def simulated(self) -> bool:
        """Whether the data is simulated."""


class ParticipantResolver[Record: ParticipantRecord](ABC):
    """Resolves the participant ids of one import of one kind of data."""

    def __init__(self, study: Study | None, settings: IdentitySettings) -> None:
        self._study = study
        self._settings = settings
        participants = study.participants.read_all() if study else []
        self._participants = {participant.id.lower(): participant for participant in participants}
        # For each lower-case id, the source directories that this import has assigned to it.
        self._sources: dict[str, set[Path]] = {}

    def resolve_id(
        self,
        path: Path,
        *,
        confirmed_id: str,
        source_id: str,
        source_directory: Path,
        simulated: bool,
        records: Sequence[Record],
    ) -> str:
        """Return the study's id for the participant of `path`.

        `confirmed_id`, if not empty, is an id that the user set or that this data already has.
        `source_id` is the id in the file's name, which is unique within `source_directory`. With
        neither, a new id is generated. `simulated` must agree with an existing participant.
        `records` are the earlier and the planned imports.

        Raises `GazewaveError` if `source_id` is in use by another source's participant, unless
        `same_participants` is set.
        """
        records_by_id = {record.participant.lower(): record for record in records}
        if not (confirmed_id or source_id):
            used_ids = records_by_id.keys() | self._participants.keys()
            return next(name for n in count(1) if (name := f"i{n:02d}") not in used_ids)
        name = confirmed_id or parse_participant_id(self._settings.participant_prefix + source_id)
        participant = self._participants.get(name.lower())
        record = records_by_id.get(name.lower())
        if participant:
            refuse_withdrawn(participant)
        if not (confirmed_id or self._settings.same_participants):
            self._validate_source(path.absolute(), name, source_directory, records)
        if (existing := participant or record) and existing.simulated != simulated:
            kind = "simulated" if simulated else "real"
            raise GazewaveError(f"{path} is {kind}, and sub-{name} is not. Use another id.")
        if participant:
            return participant.id
        return record.participant if record else name

    def _validate_source(
        self, path: Path, name: str, source: Path, records: Sequence[Record]
    ) -> None:
        sources = self._sources.setdefault(name.lower(), set())
        participant_records = [
            record for record in records if record.participant.lower() == name.lower()
        ]
        is_in_use = bool(participant_records) or self._is_reserved(name)
        if (
            is_in_use
            and source not in sources
            and not self._has_imported(source, participant_records)
        ):
            raise GazewaveError(
                f"{path} is named after sub-{name}, and this study has its own sub-{name} from "
                f"another source. If they are one person, set same_participants=yes (or "
                f"participant={name}). If not, set participant_prefix to a name for this source, "
                "such as labB, or participant to a new id."
            )
        sources.add(source)

    def _is_reserved(self, name: str) -> bool:
        participant = self._participants.get(name.lower())
        if self._study is None:
            return False
        if any(self._study.sourcedata.glob(f"sub-{name}/*/*", case_sensitive=False)):
            return True
        return participant is not None and self._is_reserved_without_data(participant)

    def _has_imported(self, source: Path, records: Sequence[Record]) -> bool:
        """Return whether `source` contains a file of `records`, which proves it their source."""
        return any(
            candidate.is_file() and compute_sha256(candidate) == sha256
            for record in records
            for candidate, sha256 in self._list_candidates(source, record)
        )

    @abstractmethod
    def _is_reserved_without_data(self, participant: Participant) -> bool:
        """Return whether the id of `participant`, who has no source data, counts as in use."""

    @abstractmethod
    def _list_candidates(self, source: Path, record: Record) -> Iterator[tuple[Path, str]]:
        """Yield each path in `source` that may be a file of `record`, with the expected digest."""


class RecordingParticipantResolver(ParticipantResolver[ImportRecord]):
    """Resolves the participant ids of the EEG and gaze files `paths` of one import."""

    def __init__(
        self, study: Study | None, settings: IdentitySettings, paths: Iterable[Path]
    ) -> None:
        super().__init__(study, settings)
        self._paths = [path.absolute() for path in paths]

    def _is_reserved_without_data(self, participant: Participant) -> bool:
        return True

    def _list_candidates(self, source: Path, record: ImportRecord) -> Iterator[tuple[Path, str]]:
        # A non-BIDS directory may collect several labs' files, so only this import's paths count.
        paths = [path for path in self._paths if find_source_directory(path) == source]
        if _is_participant_directory(source):
            paths += source.rglob("*")
        digests = {PurePosixPath(file.name).name: file.sha256[file.name] for file in record.files}
        yield from ((path, digests[path.name]) for path in paths if path.name in digests)


def register_participant(
    study: Study, record: ParticipantRecord, consent_to_share: bool | None
) -> None:
    """Add the participant of `record` to `study`, and save `consent_to_share` unless refused."""
    if not study.participants.find(record.participant):
        screening = Screening(consent_to_share=consent_to_share)
        study.participants.add(record.participant, record.simulated, screening, needs_group=False)
    elif consent_to_share is not None:
        study.participants.save_imported_consent(record.participant, consent_to_share)


def find_source_directory(path: Path) -> Path:
    """Return the directory within which the participant id of the recording `path` is unique."""
    path = path.absolute()
    ancestors = reversed(path.parents[:_MAX_PARTICIPANT_DIRECTORY_DEPTH])
    return next(filter(_is_participant_directory, ancestors), path.parent)


def _is_participant_directory(directory: Path) -> bool:
    return re.fullmatch(r"sub-[a-z0-9]+", directory.name, re.IGNORECASE) is not None
