"""Remove a participant's data from a study, its backups and its runs."""

import contextlib
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.formatting import format_list
from gazewave.core.progress import Progress, ignore_progress
from gazewave.core.scanpath import Scanpath
from gazewave.study.backup.contents import find_user_files
from gazewave.study.backup.copying import merge_provenance
from gazewave.study.deletion import remove_tree
from gazewave.study.layout import Study
from gazewave.study.lock import lock_for_session
from gazewave.study.operations import (
    clean_up_killed_operations,
    find_conflicting_operations,
    find_operations,
    find_unreachable_directories,
    lock_for_withdrawal,
    stop_operations,
)
from gazewave.study.participants.provenance import (
    WITHDRAWAL,
    WITHDRAWN_TRIALS,
    ProvenanceLog,
    make_participant_key,
)
from gazewave.study.participants.removal import (
    BackupSearchResult,
    find_abandoned_paths,
    find_backups,
    find_participant_directories,
)
from gazewave.study.participants.subject_consent import SubjectConsent
from gazewave.study.participants.table import ParticipantTable
from gazewave.study.sourcedata.imported_trial import ImportedTrialDirectory
from gazewave.study.sourcedata.scanpath_imports import find_scanpath_imports
from gazewave.workflows._arguments import PathOrStudy
from gazewave.workflows.scanpath.comparison.cache import get_comparison_path
from gazewave.workflows.study.lifecycle import open_study
from gazewave.workflows.study.participant_lookup import (
    ParticipantSource,
    UnknownParticipantError,
    find_participant_imports,
    identify_participant,
)
from gazewave.workflows.study.provenance import (
    find_dependent_outputs,
    read_participant_trial_keys,
    read_trial_keys,
)
from gazewave.workflows.study.trial_removal import (
    ParticipantTrials,
    find_predicted_trials,
    read_imports,
    remove_imported_trials,
    remove_predicted_trials,
)
from gazewave.workflows.study.withdrawal_report import Withdrawal

_STOP_TIMEOUT_S = 30.0


def plan_withdrawal(
    study: PathOrStudy, participant: str, source: ParticipantSource | None = None
) -> Withdrawal:
    """Return what `withdraw` would remove, and what used the data. Nothing is changed.

    Parameters
    ----------
    study : str, Path or Study
        The study.
    participant : str
        An id from `participants.tsv`, or a subject of an imported scanpath file.
    source : {"recorded", "imported"}, optional
        Required only if a recorded participant and an imported subject have the same id.

    Returns
    -------
    Withdrawal
        The plan. `text` describes it, and `left` lists what cannot be removed.

    Raises
    ------
    GazewaveError
        If `participant` is unknown or ambiguous, or a session is running.
    """
    opened_study = open_study(study)
    with lock_for_session(opened_study.root):
        try:
            return _plan_withdrawal(opened_study, participant, source)
        except UnknownParticipantError as error:
            if not find_abandoned_paths(opened_study.root):
                raise
            raise GazewaveError(
                f"{error} An interrupted import may have left files with their data, which "
                "`gazewave withdraw --yes` deletes."
            ) from None


def withdraw(
    study: PathOrStudy,
    participant: str,
    source: ParticipantSource | None = None,
    progress: Progress = ignore_progress,
) -> Withdrawal:
    """Remove the data of `participant` permanently, without asking for confirmation.

    Running imports, preprocessing, exports and training on their data are stopped first. A repeated
    call completes an earlier one.

    Parameters
    ----------
    study : str, Path or Study
        The study.
    participant : str
        An id from `participants.tsv`, or a subject of an imported scanpath file.
    source : {"recorded", "imported"}, optional
        Required only if a recorded participant and an imported subject have the same id.
    progress : callable
        Called with each `Step` while running operations stop. It may raise `Cancelled`.

    Returns
    -------
    Withdrawal
        The result. `text` describes it, and `left` lists what could not be removed.

    Raises
    ------
    GazewaveError
        If `participant` is unknown or ambiguous, or a session is running.
    """
    opened_study = open_study(study)
    with lock_for_session(opened_study.root), lock_for_withdrawal(opened_study.root):
        try:
            participant_id, is_imported = identify_participant(opened_study, participant, source)
        except UnknownParticipantError as error:
            # Their only data may be in the temporary files of an import that was killed.
            if not (paths := find_abandoned_paths(opened_study.root)):
                raise
            errors = _remove_abandoned_paths(opened_study, paths)
            outcome = " ".join(errors) or "The files of interrupted commands were deleted."
            raise GazewaveError(f"{error} {outcome}") from None
        operations = find_conflicting_operations(
            opened_study.root, make_participant_key(participant_id, is_imported)
        )
        errors = [
            f"The temporary files of the {operation.kind} that is still running. It will save "
            "nothing more. Withdraw again when it has stopped."
            for operation in stop_operations(operations, _STOP_TIMEOUT_S, progress)
        ]
        clean_up_killed_operations(opened_study.root)
        plan = _plan_withdrawal(opened_study, participant, source)
        _mark_withdrawn(opened_study, plan)
        errors += _remove_data(opened_study, plan)
    stopped_kinds = list(dict.fromkeys(operation.kind for operation in operations))
    return replace(plan, left=plan.left + errors, running_operations=stopped_kinds, done=True)


def _mark_withdrawn(study: Study, plan: Withdrawal) -> None:
    """Mark the id as withdrawn first, so that an interruption cannot leave it in use."""
    provenance = ProvenanceLog(study.root)
    key = make_participant_key(plan.participant, plan.imported)
    if plan.imported:
        provenance.append(WITHDRAWAL, study.root, [key])
    else:
        if not study.participants.find(plan.participant):
            study.participants.add(plan.participant, simulated=False)
        study.participants.mark_withdrawn(plan.participant)
        if file_keys := _list_imported_file_keys(study, plan):
            provenance.append(WITHDRAWAL, study.root, file_keys)
    if plan.trial_keys - _read_withdrawn_keys(study, key):
        provenance.append(WITHDRAWN_TRIALS, study.root, plan.trial_keys, identifier=key)


def _remove_data(study: Study, plan: Withdrawal) -> list[str]:
    """Remove what `plan` lists, and return a message for each path that stays."""
    errors = _remove_abandoned_paths(study, plan.temporary_paths)
    for root in (study.root, *plan.backups.roots):
        errors += _clear_answers(study, root, plan)
    for directory, keys in plan.imported_trials.items():
        errors += remove_imported_trials(directory, keys)
    for path, keys in plan.predicted_trials.items():
        errors += remove_predicted_trials(path, keys)
    # Backups are recognized by the originals, so those go last.
    for path in (*plan.comparison_files, *plan.backups.directories, *plan.directories):
        errors += remove_tree(path)
    # Error messages may quote a file's name or content. Running jobs have the logs open.
    for path in study.get_log_path("jobs").parent.glob("*.log"):
        try:
            os.truncate(path, 0)
        except OSError as error:
            errors.append(format_error(error))
    return errors


def _remove_abandoned_paths(study: Study, paths: list[Path]) -> list[str]:
    errors = [error for path in paths for error in remove_tree(path)]
    clean_up_killed_operations(study.root)
    return errors


def _clear_answers(study: Study, root: Path, plan: Withdrawal) -> list[str]:
    """Delete the participant's consent and screening in the study or backup at `root`."""
    participants = ParticipantTable(root / study.participants.path.name)
    try:
        if plan.imported:
            SubjectConsent(root).save_answers({plan.participant: None})
        if root != study.root:
            # A study that is restored from this backup must refuse their data too.
            merge_provenance(study.root, root)
            has_table = not plan.imported and participants.path.exists()
            if has_table and participants.find(plan.participant):
                participants.mark_withdrawn(plan.participant)
    except (GazewaveError, OSError) as error:
        return [f"Their answers in {root}: {format_error(error)}"]
    return []


def _plan_withdrawal(study: Study, user_input: str, source: ParticipantSource | None) -> Withdrawal:
    participant_id, is_imported = identify_participant(study, user_input, source)
    participant_key = make_participant_key(participant_id, is_imported)
    backups = find_backups(study, None if is_imported else participant_id)
    errors = list(backups.errors)
    imports = read_imports(study.root)
    for root in backups.roots:
        try:
            imports |= read_imports(root)
        except (GazewaveError, OSError) as error:
            errors.append(f"Any imported trials of theirs in {root}: {format_error(error)}")
    trials = _identify_trials(study, participant_id, is_imported, imports)
    imported_trials = {
        directory: keys
        for directory, import_trials in imports.items()
        if (keys := {trial.key for trial in import_trials} & trials.keys)
    }
    predictions = find_predicted_trials([study.root, *backups.roots], trials)
    dependent_outputs = find_dependent_outputs(study, participant_key, trials.keys)
    # It has per-participant values, and is no longer shown once a trial is missing.
    comparisons = [
        output
        for output in dependent_outputs
        if output.path == get_comparison_path(study).resolve() and output.exists
    ]
    plan = Withdrawal(
        participant=participant_id,
        imported=is_imported,
        trial_keys=trials.keys,
        imported_trials=imported_trials,
        predicted_trials=predictions.keys_by_file,
        comparison_files=[output.path for output in comparisons],
        dependent_outputs=[output for output in dependent_outputs if output not in comparisons],
        backups=backups,
        id_collision_notes=_describe_id_collisions(study, participant_id) if is_imported else [],
        temporary_paths=find_abandoned_paths(study.root, backups.roots),
        running_operations=list(
            dict.fromkeys(
                operation.kind
                for operation in find_conflicting_operations(study.root, participant_key)
            )
        ),
        left=errors + predictions.errors + _check_other_backups(backups, trials, is_imported),
        external_copies=["the file that was imported"] if imported_trials else [],
    )
    plan = plan if is_imported else _add_recordings(study, plan)
    return replace(
        plan, external_copies=plan.external_copies + _list_unsearched_paths(study, backups)
    )


def _identify_trials(
    study: Study, name: str, is_imported: bool, imports: dict[Path, list[Scanpath]]
) -> ParticipantTrials:
    key = make_participant_key(name, is_imported)
    imported_trials = [trial for trials in imports.values() for trial in trials]
    keys = _read_withdrawn_keys(study, key)
    if is_imported:
        keys |= {t.key for t in imported_trials if t.participant.lower() == name.lower()}
    else:
        keys |= read_participant_trial_keys(study, name)
    all_keys = read_trial_keys(study.root / "derivatives") | {
        trial.key for trial in imported_trials
    }
    return ParticipantTrials(name, key, frozenset(keys), frozenset(all_keys - keys))


def _describe_id_collisions(study: Study, name: str) -> list[str]:
    """Name the other participants whose scanpath file also calls them `name`."""
    return [
        f"Subject {source_id} of {scanpath_import.metadata.get('file')} is another participant, "
        f"{study_id}, and is kept."
        for scanpath_import in find_scanpath_imports(study.root)
        for source_id, study_id in scanpath_import.subject_ids.items()
        if source_id.lower() == name.lower() != study_id.lower()
    ]


def _read_withdrawn_keys(study: Study, participant_key: str) -> set[str]:
    return {
        trial_key
        for record in ProvenanceLog(study.root).read_all()
        if record.kind == WITHDRAWN_TRIALS and record.identifier == participant_key
        for trial_key in record.participant_keys
    }


def _check_other_backups(
    backups: BackupSearchResult, trials: ParticipantTrials, is_imported: bool
) -> list[str]:
    """Return a message for each backup of another copy of the study that has their data."""
    errors = []
    for root, owner in backups.other_owners.items():
        has_data = not is_imported and bool(find_participant_directories(root, trials.name))
        with contextlib.suppress(GazewaveError, OSError):
            imports = read_imports(root).values()
            has_data |= any(
                trial.key in trials.keys for import_trials in imports for trial in import_trials
            )
        if has_data:
            errors.append(
                f"Their data in {root}, which is the backup of another copy of this study, "
                f"{owner}. Withdraw them there too."
            )
    return errors


def _list_unsearched_paths(study: Study, backups: BackupSearchResult) -> list[str]:
    """Describe the paths that may contain the participant's data, and cannot be checked."""
    descriptions = [
        f"any temporary files of an interrupted {operation.kind} in {directory}, which is missing"
        for operation in find_operations(study.root)
        if operation.was_killed()
        for directory in find_unreachable_directories(operation)
    ]
    for root in (study.root, *backups.roots):
        paths = find_user_files(replace(study, root=root)).included
        if names := sorted({path.parts[0] for path in paths}):
            descriptions.append(f"your own files in {root}: {format_list(names, max_count=10)}")
    return descriptions


def _add_recordings(study: Study, plan: Withdrawal) -> Withdrawal:
    """Return `plan` with the participant's directories, and the copies outside the study."""
    directories = find_participant_directories(study.root, plan.participant)
    sources = [
        source for source in study.list_sources() if source.directory.parents[1] in directories
    ]
    imports = find_participant_imports(study, directories)
    external_copies = list(plan.external_copies)
    if imports and not external_copies:
        external_copies.append("the files that were imported")
    paths = (path for source in sources for path in source.directory.iterdir())
    if any(path.suffix.lower() == ".edf" for path in paths):
        external_copies.append("the EDF files on the EyeLink Host PC")
    return replace(
        plan,
        recording_count=len(sources),
        imported_trial_counts=Counter(
            item.content_label for item in imports if isinstance(item, ImportedTrialDirectory)
        ),
        directories=directories,
        external_copies=external_copies,
    )


def _list_imported_file_keys(study: Study, plan: Withdrawal) -> list[str]:
    keys: list[str] = []
    for stored_import in find_participant_imports(study, plan.directories):
        with contextlib.suppress(GazewaveError, OSError):
            keys += stored_import.read_provenance_keys()
    return keys
