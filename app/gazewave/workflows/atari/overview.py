"""Summarize the imported Atari trials of a study without reading their frames."""

from typing import NamedTuple

from gazewave.core.errors import GazewaveError, format_error
from gazewave.study.atari.imported import AtariImportRecord, find_imported_atari_trials
from gazewave.study.backup.copying import is_backed_up
from gazewave.study.layout import Study
from gazewave.workflows.atari.datasets import get_import_sort_key, get_replaced_identities
from gazewave.workflows.study.lifecycle import list_excluded_ids


class AtariTrialOverview(NamedTuple):
    """The state of one imported Atari trial."""

    name: str
    record: AtariImportRecord | None
    # Empty if the trial is used.
    exclusion_reason: str
    # None if the study has no backup directory.
    is_backed_up: bool | None = None


def summarize_atari_imports(study: Study) -> list[AtariTrialOverview]:
    """Return the state of each imported Atari trial in `study`, unreadable ones first."""
    readable = []
    overviews = []
    for source in find_imported_atari_trials(study.sourcedata):
        try:
            readable.append((source, source.record, source.decision_log.read().exclusion_reason))
        except (GazewaveError, OSError) as error:
            overviews.append(AtariTrialOverview(source.name, None, format_error(error)))
    readable.sort(key=lambda item: get_import_sort_key(item[0]))
    excluded_ids = list_excluded_ids(study) if readable else ()
    replaced_identities = get_replaced_identities([source for source, *_ in readable])
    has_backup_directory = bool(study.settings.rig.backup_folder.strip())
    for source, record, rejection_reason in readable:
        if record.participant.lower() in excluded_ids:
            reason = "Its player has not consented."
        elif record.identity in replaced_identities:
            reason = "A later import replaced it."
        else:
            reason = "" if rejection_reason is None else f"Excluded: {rejection_reason}"
        has_backup = is_backed_up(study, source) if has_backup_directory else None
        overviews.append(AtariTrialOverview(source.name, record, reason, has_backup))
    return overviews
