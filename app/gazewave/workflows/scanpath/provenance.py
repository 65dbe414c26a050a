"""Record which participants the scanpath trials of a run, prediction or export belong to."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256
from gazewave.core.scanpath import Scanpath
from gazewave.models.run_directory import TrainingRunDirectory, find_scanpath_runs
from gazewave.study.layout import Study
from gazewave.study.operations import limit_operation_to
from gazewave.study.participants.provenance import RUN, ProvenanceLog, make_participant_key
from gazewave.workflows.scanpath.datasets import list_import_directories, read_imported_trials
from gazewave.workflows.study.provenance import read_participant_trial_keys


def record_provenance(study: Study, kind: str, path: Path, trials: Iterable[Scanpath]) -> None:
    """Record that the output `path` contains `trials`, or was learned from them.

    Every function that writes such an output must call this, so that a withdrawal can list it.
    """
    participant_keys = get_participant_keys(study, trials)
    identifier = ""
    if kind == RUN:
        limit_operation_to(participant_keys)
        identifier = compute_sha256(TrainingRunDirectory(path).record_file)
    ProvenanceLog(study.root).append(kind, path, participant_keys, identifier)


def get_participant_keys(study: Study, trials: Iterable[Scanpath]) -> set[str]:
    """Return the provenance key of each participant who has one of `trials`."""
    ids_by_trial_key = {trial.key: trial.participant for trial in trials}
    # The study may have given the subject of a file another id.
    imported_ids_by_trial_key = {
        trial.key: trial.participant
        for directory in list_import_directories(study)
        for trial in read_imported_trials(directory)
    }
    participant_keys = {
        make_participant_key(
            imported_ids_by_trial_key.get(key, participant_id), key in imported_ids_by_trial_key
        )
        for key, participant_id in ids_by_trial_key.items()
    }
    # A trial that was recorded here may have been imported as well.
    imported_keys = ids_by_trial_key.keys() & imported_ids_by_trial_key
    for participant_id in {ids_by_trial_key[key] for key in imported_keys}:
        if ids_by_trial_key.keys() & read_participant_trial_keys(study, participant_id):
            participant_keys.add(make_participant_key(participant_id, imported=False))
    return participant_keys


def find_dependent_runs(
    directory: Path, participant_key: str, trial_keys: Collection[str]
) -> Iterator[Path]:
    """Yield the runs in `directory` that used `trial_keys`. `participant_key` is not needed."""
    for run in find_scanpath_runs(directory):
        with suppress(GazewaveError):
            used_keys = run.record.training_trials + run.record.left_out_trials
            if any(key in trial_keys for key in used_keys):
                yield run.directory
