"""Record which participants a run, prediction or export used, and find those outputs again."""

import contextlib
import logging
import pkgutil
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from gazewave.core.errors import GazewaveError
from gazewave.formats.scanpath.coco_search18 import read_scanpaths
from gazewave.study.derivatives.summary import SCANPATHS_FILE
from gazewave.study.layout import Study, find_study_root
from gazewave.study.participants.provenance import (
    INTERRUPTED_EXPORT,
    PREDICTION,
    RUN,
    ProvenanceLog,
)

# One "module:function" per model family, which yields the runs that used a participant's trials.
_RUN_FINDERS = (
    "gazewave.workflows.scanpath.provenance:find_dependent_runs",
    "gazewave.workflows.atari.provenance:find_dependent_runs",
)


_logger = logging.getLogger(__name__)


class DependentOutput(NamedTuple):
    """A training run, prediction or export that used a participant's data."""

    kind: str
    path: Path
    # False if it has been moved, deleted or replaced since it was recorded.
    exists: bool


def record_run_output(run_directory: Path, kind: str, path: Path) -> None:
    """Record `path` as an output of a run, and so of every participant that it was trained on.

    Nothing is recorded if `run_directory` is read-only.
    """
    try:
        ProvenanceLog(run_directory).append(kind, path)
    except OSError:
        _logger.info("The provenance log of a run could not be written", exc_info=True)


def record_prediction(
    run_directory: Path, input_path: Path, output_path: Path, get_keys: Callable[[Study], set[str]]
) -> None:
    """Record a prediction in its run, and in the study that contains `input_path`, if any.

    `get_keys` returns the provenance keys of the participants in the input.
    """
    record_run_output(run_directory, PREDICTION, output_path)
    try:
        if root := find_study_root(input_path):
            ProvenanceLog(root).append(PREDICTION, output_path, get_keys(Study.open(root)))
    except OSError, GazewaveError:
        _logger.info("A prediction could not be recorded in its study", exc_info=True)


def read_participant_trial_keys(study: Study, participant: str) -> set[str]:
    """Return the keys of the preprocessed trials of `participant`."""
    directories = (study.root / "derivatives").glob("sub-*")
    participant_directories = (
        directory
        for directory in directories
        if directory.name.lower() == f"sub-{participant}".lower()
    )
    return {key for directory in participant_directories for key in read_trial_keys(directory)}


def read_trial_keys(derivatives_directory: Path) -> set[str]:
    """Return the keys of the preprocessed trials below `derivatives_directory`."""
    keys: set[str] = set()
    for path in derivatives_directory.rglob(SCANPATHS_FILE):
        with contextlib.suppress(GazewaveError):
            keys.update(trial.key for trial in read_scanpaths(path))
    return keys


def find_dependent_outputs(
    study: Study, participant_key: str, trial_keys: Collection[str]
) -> list[DependentOutput]:
    """Return the runs, predictions and exports that used `participant_key` or `trial_keys`."""
    records = ProvenanceLog(study.root).read_all()
    latest_records = {record.path: record for record in records}
    outputs = {
        record.path: DependentOutput(
            record.kind,
            record.path,
            record.path.exists()
            and participant_key in latest_records[record.path].participant_keys,
        )
        for record in records
        if participant_key in record.participant_keys and record.path != study.root.resolve()
    }
    for record in latest_records.values():
        if record.kind == INTERRUPTED_EXPORT and record.path.exists():
            outputs[record.path] = DependentOutput(record.kind, record.path, exists=True)
    # A run that was renamed is still identified by its trials.
    for find_runs in map(pkgutil.resolve_name, _RUN_FINDERS):
        for directory in find_runs(study.training_directory, participant_key, trial_keys):
            outputs[directory.resolve()] = DependentOutput(RUN, directory.resolve(), exists=True)
    for run_output in [
        output for output in outputs.values() if output.kind == RUN and output.exists
    ]:
        for record in ProvenanceLog(run_output.path).read_all():
            outputs[record.path] = DependentOutput(record.kind, record.path, record.path.exists())
    return list(outputs.values())
