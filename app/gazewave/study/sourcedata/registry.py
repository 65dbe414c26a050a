"""The registry of the kinds of import that are stored in a participant's directory."""

import pkgutil
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.study.sourcedata.import_directory import ImportDirectory
from gazewave.study.sourcedata.imported_trial import ImportedTrialDirectory
from gazewave.study.sourcedata.recordings import split_entities

# Subclasses of `ImportDirectory`, as "module:class". A registered kind is backed up, removed by a
# withdrawal, and protected from being overwritten.
IMPORT_TYPES = [
    "gazewave.study.sourcedata.imported:ImportedRecording",
    "gazewave.study.atari.imported:ImportedAtariTrial",
]


def find_imports(sourcedata: Path) -> list[ImportDirectory]:
    """Return the imports in `sourcedata`, in the order of `IMPORT_TYPES` and then by path."""
    return [
        stored_import
        for import_type in map(pkgutil.resolve_name, IMPORT_TYPES)
        for stored_import in import_type.find_all(sourcedata)
    ]


def find_imported_trials(sourcedata: Path) -> list[ImportedTrialDirectory]:
    """Return the imports in `sourcedata` that are not preprocessed."""
    return [item for item in find_imports(sourcedata) if isinstance(item, ImportedTrialDirectory)]


def find_imported_trial(sourcedata: Path, name: str) -> ImportedTrialDirectory | None:
    """Return the trial identified by `name` or by a unique part, such as `trial-593`, or None."""
    entities = split_entities(name)
    # A participant id alone may refer to one of their recordings.
    if all(entity.startswith(("sub-", "ses-")) for entity in entities):
        return None
    trials = find_imported_trials(sourcedata)
    matches = [trial for trial in trials if entities <= split_entities(trial.name)]
    if len(matches) > 1:
        names = format_list([trial.name for trial in matches], max_count=4)
        raise GazewaveError(f"{name!r} names several trials of play. Choose from {names}.")
    return matches[0] if matches else None
