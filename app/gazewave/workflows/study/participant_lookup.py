"""Resolve a withdrawal's id to a recorded participant or an imported subject."""

from pathlib import Path
from typing import Literal
from unicodedata import normalize

from gazewave.core.errors import GazewaveError
from gazewave.core.scanpath import Scanpath
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import (
    ProvenanceLog,
    make_participant_key,
)
from gazewave.study.participants.removal import (
    find_participant_directories,
)
from gazewave.study.sourcedata.import_directory import ImportDirectory
from gazewave.study.sourcedata.imported_trial import ImportedTrialDirectory
from gazewave.study.sourcedata.registry import find_imports
from gazewave.workflows.study.provenance import (
    read_participant_trial_keys,
)
from gazewave.workflows.study.trial_removal import (
    read_imports,
)

ParticipantSource = Literal["recorded", "imported"]


class UnknownParticipantError(GazewaveError):
    """The study has no participant with the requested id."""


def identify_participant(
    study: Study, user_input: str, source: ParticipantSource | None
) -> tuple[str, bool]:
    """Return the id as the study spells it, and whether it is a scanpath file's subject."""
    user_input = normalize("NFKC", str(user_input)).strip()
    unprefixed_id = user_input[4:] if user_input.lower().startswith("sub-") else user_input
    recorded_id = None if source == "imported" else _find_recorded_id(study, unprefixed_id)
    # Trials that were recorded here and imported again belong to the recorded participant.
    recorded_keys = read_participant_trial_keys(study, unprefixed_id) if recorded_id else set()
    imported_trials = [
        trial
        for trials in read_imports(study.root).values()
        for trial in trials
        if trial.key not in recorded_keys
    ]
    subject_id = (
        None
        if source == "recorded"
        else _find_subject_id(study, imported_trials, user_input, unprefixed_id)
    )
    if source == "imported" and not subject_id and _has_only_imported_trials(study, unprefixed_id):
        recorded_id = _find_recorded_id(study, unprefixed_id)
    if recorded_id and subject_id:
        raise GazewaveError(
            f"{study.root} has a recorded sub-{recorded_id} and an imported subject {subject_id}, "
            "who may be different people. Select one with --recorded or --imported."
        )
    if (name := recorded_id or subject_id) is None:
        raise UnknownParticipantError(
            f"{study.root} has no {source + ' ' if source else ''}participant {user_input}."
        )
    return name, not recorded_id


def find_participant_imports(study: Study, directories: list[Path]) -> list[ImportDirectory]:
    imports = find_imports(study.sourcedata)
    return [item for item in imports if item.directory.parents[1] in directories]


def _has_only_imported_trials(study: Study, participant_id: str) -> bool:
    """Return whether the participant has imported trials, and no session recorded here."""
    directories = find_participant_directories(study.root, participant_id)
    if any(item.directory.parents[1] in directories for item in study.list_recordings()):
        return False
    imports = find_participant_imports(study, directories)
    return any(isinstance(item, ImportedTrialDirectory) for item in imports)


def _find_recorded_id(study: Study, name: str) -> str | None:
    table_ids = (
        participant.id
        for participant in study.participants.read_all()
        if participant.id.lower() == name.lower()
    )
    directory_ids = (
        directory.name[4:] for directory in find_participant_directories(study.root, name)
    )
    return next(table_ids, None) or next(directory_ids, None)


def _find_subject_id(study: Study, trials: list[Scanpath], *spellings: str) -> str | None:
    names = {
        make_participant_key(trial.participant, imported=True): trial.participant
        for trial in trials
    }
    withdrawn_keys = ProvenanceLog(study.root).read_withdrawn_keys()
    for spelling in spellings:
        if (key := make_participant_key(spelling, imported=True)) in names or key in withdrawn_keys:
            return names.get(key, spelling)
    return None
