"""Remove one participant's trials from files that also contain other participants' trials."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.files import compute_sha256, read_json, write_json
from gazewave.core.scanpath import Scanpath
from gazewave.formats.json_array import is_json_array
from gazewave.formats.scanpath.coco_search18 import parse_scanpaths, read_entries, write_entries
from gazewave.models.run_directory import TrainingRunDirectory
from gazewave.study.deletion import remove_tree
from gazewave.study.participants.provenance import PREDICTION, RUN, ProvenanceLog, ProvenanceRecord
from gazewave.study.sourcedata.scanpath_imports import (
    IMPORTED_FILE,
    METADATA_FILE,
    find_scanpath_imports,
)
from gazewave.workflows.scanpath.datasets import read_imported_trials


@dataclass(frozen=True)
class ParticipantTrials:
    """Identifies a participant's trials by `Scanpath.key`."""

    name: str
    participant_key: str
    keys: frozenset[str]
    # Of the study's other participants, one of whom may have the same name.
    other_keys: frozenset[str]


@dataclass(frozen=True)
class PredictionMatches:
    """The keys of a participant's trials in each file of predictions."""

    keys_by_file: dict[Path, set[str]]
    # A message for each file that may contain their trials, and cannot be changed safely.
    errors: list[str]


def read_imports(root: Path) -> dict[Path, list[Scanpath]]:
    """Return the trials of each scanpath import in the study or backup at `root`."""
    directories = (scanpath_import.directory for scanpath_import in find_scanpath_imports(root))
    return {directory: read_imported_trials(directory) for directory in directories}


def remove_imported_trials(directory: Path, keys: Collection[str]) -> list[str]:
    """Remove the trials with `keys` from an import. Return a message for each file that stays."""
    path, metadata_file = directory / IMPORTED_FILE, directory / METADATA_FILE
    try:
        entries = read_entries(path)
        pairs = zip(entries, parse_scanpaths(entries, path), strict=True)
        remaining_entries = [entry for entry, trial in pairs if trial.key not in keys]
        if not remaining_entries:
            return remove_tree(directory)
        if metadata_file.exists():
            # Its other counts describe the original file.
            count = {"trials_after_withdrawals": len(remaining_entries)}
            write_json(metadata_file, read_json(metadata_file) | count)
        write_entries(path, remaining_entries)
    except (GazewaveError, OSError) as error:
        return [f"Their trials in {path}: {format_error(error)}"]
    return []


def find_predicted_trials(roots: Collection[Path], trials: ParticipantTrials) -> PredictionMatches:
    """Find `trials` in the predictions of the study `roots[0]` and of its backups.

    Each sample starts with the participant's own first fixation. A trial's key changes with the
    analysis settings, so samples are also matched by subject where provenance names the person.
    """
    study_root, *_ = (root.resolve() for root in roots)
    records = ProvenanceLog(study_root).read_all()
    latest_records = {record.path: record for record in records}
    participant_records = [
        record for record in records if trials.participant_key in record.participant_keys
    ]
    run_directories = {path.parent.resolve() for root in roots for path in root.rglob("run.json")}
    run_directories |= {record.path for record in records if record.kind == RUN}
    # Whether each file is known to contain the participant. None if only its path says so.
    attributions: dict[Path, bool | None] = {}
    for record in latest_records.values():
        if record.kind == PREDICTION:
            attributions[record.path] = None if record in participant_records else False
    for directory in sorted(run_directories):
        run = TrainingRunDirectory(directory)
        if run.predictions_file.is_file() and run.record_file.is_file():
            attributions[run.predictions_file] = _attribute_run(
                run, participant_records, latest_records, study_root
            )
            for record in ProvenanceLog(directory).read_all():
                if record.kind == PREDICTION:
                    attributions.setdefault(record.path, False)
    matches = PredictionMatches({}, [])
    for path, is_attributed in attributions.items():
        # `predict --next` writes probability maps, which contain no fixations.
        if path.is_file() and is_json_array(path):
            _match_file(path, is_attributed, trials, matches)
    return matches


def remove_predicted_trials(path: Path, keys: Collection[str]) -> list[str]:
    """Remove the samples and scores of the trials with `keys`. Return a message on failure."""
    run = TrainingRunDirectory(path.parent)
    try:
        if path == run.predictions_file and run.record_file.exists() and run.scores_file.exists():
            scores = run.read_scores()
            for key in keys:
                scores.get("sequence_score_by_trial", {}).pop(key, None)
            run.finish(scores)
        status = path.stat()
        write_entries(
            path, [entry for entry in read_entries(path) if _get_trial_key(entry) not in keys]
        )
        # The default run of a replay is the one with the newest predictions.
        with suppress(OSError):
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    except (GazewaveError, OSError) as error:
        return [f"Their trials in {path}: {format_error(error)}"]
    return []


def _attribute_run(
    run: TrainingRunDirectory,
    participant_records: list[ProvenanceRecord],
    latest_records: Mapping[Path, ProvenanceRecord],
    study_root: Path,
) -> bool | None:
    """Return whether `run` used the participant, or None if only its path suggests so."""
    digest = compute_sha256(run.record_file)
    if any(record.identifier == digest for record in participant_records):
        return True
    # Version 0.2.0 stored no digest. Outside the study, another study's run may have that path.
    record = latest_records.get(run.directory)
    if record in participant_records and record and not record.identifier:
        return True if run.directory.is_relative_to(study_root) else None
    return False


def _match_file(
    path: Path, is_attributed: bool | None, trials: ParticipantTrials, matches: PredictionMatches
) -> None:
    try:
        entries = [entry for entry in read_entries(path) if _get_trial_key(entry)]
    except (GazewaveError, OSError) as error:
        if is_attributed is not False:
            matches.errors.append(
                f"Their trials in {path}: {format_error(error)} Delete that file."
            )
        return
    all_keys = {entry["trial_key"] for entry in entries}
    keys = all_keys & trials.keys
    keys_by_subject = {
        entry["trial_key"]
        for entry in entries
        if str(entry.get("subject")).lower() == trials.name.lower()
    } - trials.other_keys
    if is_attributed or (is_attributed is None and (keys or all_keys & trials.other_keys)):
        keys |= keys_by_subject
    elif is_attributed is None and keys_by_subject:
        matches.errors.append(
            f"{path} has a subject {trials.name}, but none of this study's current trials. "
            "Delete it if it was made from this study."
        )
    if keys:
        matches.keys_by_file[path] = keys


def _get_trial_key(entry: Any) -> str:
    key = entry.get("trial_key") if isinstance(entry, dict) else None
    return key if isinstance(key, str) else ""
