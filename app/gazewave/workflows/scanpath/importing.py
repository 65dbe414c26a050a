"""Plan the import of scanpath files, and copy them and their images into a study."""

import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256, create_atomic_directory, write_json
from gazewave.core.formatting import format_count, format_list
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import count_predicted, parse_scanpaths, read_entries
from gazewave.formats.scanpath.public_datasets import STROOP_STUDY
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import ProvenanceLog
from gazewave.study.participants.sharing import is_shareable
from gazewave.study.participants.subject_consent import SubjectConsent
from gazewave.study.settings.identity import IdentitySettings
from gazewave.study.sourcedata.scanpath_imports import IMPORTED_FILE, METADATA_FILE
from gazewave.workflows.importing.plan import ImportPlan, ImportRequest, ImportResult
from gazewave.workflows.scanpath.datasets import (
    list_import_directories,
    read_imported_trials,
    rename_subjects,
)
from gazewave.workflows.scanpath.subject_identity import assign_subject_ids
from gazewave.workflows.study.consent import format_refusal_note, is_public_study


class _ScanpathCounts(TypedDict):
    """The contents of a file, as in `ImportResult` and in `import.json`."""

    trials: int
    new_trials: int
    participants: int
    slides: int
    fixations: int
    simulated: int
    stand_ins: int


@dataclass(frozen=True)
class ScanpathImportPlan:
    """The import plan of one scanpath file."""

    path: Path
    # With the study's subject ids.
    trials: list[Scanpath]
    counts: _ScanpathCounts
    notes: list[str]
    # By subject id. None deletes an answer.
    consent_changes: dict[str, bool | None]
    needs_consent: bool
    keeps_refusal: bool

    def make_result(self, directory: str | None = None) -> ImportResult:
        """Return this file's result, with the `directory` that it was copied to, if any."""
        return {
            "file": self.path.name,
            "folder": directory,
            **self.counts,
            "is_new": bool(self.counts["new_trials"] or self.consent_changes),
            "needs_consent": self.needs_consent,
            "keeps_refusal": self.keeps_refusal,
            "notes": self.notes,
            "text": "\n  ".join((_format_summary(self.path.name, self.counts), *self.notes)),
        }

    def execute(self, study: Study) -> ImportResult:
        """Save the consent answers and any new trials in `study`, and return the result."""
        SubjectConsent(study.root).save_answers(self.consent_changes, keep_refusals=True)
        if not self.counts["new_trials"]:
            return self.make_result()
        return self.make_result(_copy_files(study, self.path, self.trials, self.counts))


@contextmanager
def plan_scanpaths(
    request: ImportRequest, paths: Sequence[Path], settings: IdentitySettings
) -> Iterator[list[ImportPlan]]:
    """Yield the plans of `request` for the scanpath files `paths`, with `settings`.

    Trials that the study already has are not counted again.
    """
    root = request.root
    existing_trials = {
        trial.key: trial
        for directory in (list_import_directories(request.study) if request.study else ())
        for trial in read_imported_trials(directory)
    }
    withdrawn_keys = ProvenanceLog(root).read_withdrawn_keys()
    yield [_plan_file(root, path, existing_trials, withdrawn_keys, settings) for path in paths]


def _plan_file(
    root: Path,
    path: Path,
    existing_trials: dict[str, Scanpath],
    withdrawn_keys: Collection[str],
    settings: IdentitySettings,
) -> ScanpathImportPlan:
    """Plan the import of `path`, and add its trials to `existing_trials`."""
    notes: list[str] = []
    trials = _resolve_exported_trials(path, _read_human_trials(path, notes), existing_trials)
    existing_ids = {trial.participant for trial in existing_trials.values()}
    subject_ids = assign_subject_ids(path, trials, existing_trials, settings, withdrawn_keys)
    for trial in trials:
        if f"trial:{trial.key}" in withdrawn_keys:
            raise GazewaveError(
                f"{path} has subject {trial.participant}, who has withdrawn from this study. "
                "Remove their trials from it."
            )
    renamed_ids = {subject: name for subject, name in subject_ids.items() if subject != name}
    trials = rename_subjects(trials, renamed_ids)
    counts: _ScanpathCounts = {
        "trials": len(trials),
        "new_trials": _add_new_trials(path, trials, existing_trials),
        "participants": len(subject_ids),
        "slides": len({trial.slide.name for trial in trials}),
        "fixations": sum(map(len, trials)),
        "simulated": sum(trial.simulated for trial in trials),
        "stand_ins": len({trial.slide.name for trial in trials if trial.slide.stand_in}),
    }
    if renamed_ids:
        notes.append(_format_renaming_note(renamed_ids, settings))

    answers = SubjectConsent(root).read_answers()
    consent = settings.consent_to_share
    refusals = [name for name in subject_ids.values() if answers.get(name.lower()) is False]
    keeps_refusal = bool(refusals and consent)
    if keeps_refusal:
        notes.append(format_refusal_note([f"subject {name}" for name in refusals]))
    # A new subject must not inherit the consent of an import that was deleted by hand.
    changes = {
        name: consent
        for name in subject_ids.values()
        if name not in refusals and (consent is not None or name not in existing_ids)
    }
    answers_after = answers | {name.lower(): answer for name, answer in changes.items()}
    is_public = is_public_study(trials)
    needs_consent = any(
        not is_shareable(None, trial.simulated, is_public)
        for trial in trials
        if answers_after.get(trial.participant.lower()) is None
    )
    return ScanpathImportPlan(path, trials, counts, notes, changes, needs_consent, keeps_refusal)


def _format_renaming_note(renamed_ids: dict[str, str], settings: IdentitySettings) -> str:
    names = format_list(
        [f"{subject} is {name}" for subject, name in renamed_ids.items()], max_count=4
    )
    note = f"In this study, subject {names}."
    if settings.participant_prefix:
        return note
    return (
        f"{note} Another file uses the same ids. If they are the same participants, import this "
        "one with same_participants=yes, after deleting any copy of it in sourcedata/imported of "
        "the study and of its backup."
    )


def _resolve_exported_trials(
    path: Path, trials: list[Scanpath], existing_trials: dict[str, Scanpath]
) -> list[Scanpath]:
    """Give each trial that was exported with a renamed subject its key in `existing_trials`."""
    source_subjects = {
        replace(trial, source_subject=None).key: trial.source_subject
        for trial in existing_trials.values()
        if trial.source_subject
    }
    if source_subjects.keys().isdisjoint(trial.key for trial in trials):
        return trials
    trials = [replace(trial, source_subject=source_subjects.get(trial.key)) for trial in trials]
    if any(trial.key not in existing_trials for trial in trials):
        raise GazewaveError(
            f"{path} mixes new trials with trials exported from this study, which would count "
            "twice. Import a file with only the new trials."
        )
    return trials


def _format_summary(file_name: str, counts: _ScanpathCounts) -> str:
    if not counts["new_trials"]:
        return f"{file_name}: the study already has all {counts['trials']} trials."
    trials = format_count(counts["trials"], "trial")
    participants = format_count(counts["participants"], "participant")
    slides = format_count(counts["slides"], "slide")
    fixations = format_count(counts["fixations"], "fixation")
    text = f"{file_name}: {trials} of {participants} on {slides}, {fixations}."
    if counts["simulated"]:
        text += f" Simulated trials: {counts['simulated']}."
    if repeat_count := counts["trials"] - counts["new_trials"]:
        text += f" Repeated trials, which count once: {repeat_count}."
    if counts["stand_ins"]:
        text += " Its stimuli are drawn as placeholders."
    return text


def _read_human_trials(path: Path, warnings: list[str]) -> list[Scanpath]:
    entries = read_entries(path)
    trials = parse_scanpaths(entries, path, warnings=warnings)
    if not trials:
        raise GazewaveError(f"{path} contains no trials.")
    if count_predicted(entries):
        raise GazewaveError(
            f"{path} contains a model's predictions, which cannot be imported as human data."
        )
    if all(max(np.abs(trial.x_px).max(), np.abs(trial.y_px).max()) <= 2 for trial in trials):
        raise GazewaveError(f"{path}: X and Y look like fractions of the screen. Give pixels.")
    # No real trial has only fixations under 10 ms.
    if all(trial.duration_ms.max() < 10 for trial in trials):
        raise GazewaveError(f"{path}: T looks like seconds. Give milliseconds.")
    return trials


def _add_new_trials(
    path: Path, trials: list[Scanpath], existing_trials: dict[str, Scanpath]
) -> int:
    """Add `trials` from `path` to `existing_trials`, and return how many of them are new."""
    initial_count = len(existing_trials)
    for trial in trials:
        participant = trial.participant
        existing_trial = existing_trials.setdefault(trial.key, trial)
        if existing_trial.context != trial.context or (
            trial.slide.image_path and not existing_trial.slide.image_path
        ):
            raise GazewaveError(
                f"{path}: participant {participant}'s trial on {trial.slide.name} is already "
                "there with another bbox, image, regions or EEG. Import it into a new study."
            )
    return len(existing_trials) - initial_count


def _copy_files(study: Study, path: Path, trials: list[Scanpath], counts: _ScanpathCounts) -> str:
    sha256 = compute_sha256(path)
    stem = re.sub(r"[^a-z0-9]+", "-", path.stem.lower()).strip("-")[:40] or "scanpaths"
    directory = study.imported_directory / f"{stem}-{sha256[:8]}"
    origin: dict[str, Any] = {
        "file": path.name,
        "sha256": sha256,
        "imported": datetime.now(UTC).isoformat(),
    }
    if sha256 == STROOP_STUDY.sha256 or is_public_study(trials):
        origin["credit"] = STROOP_STUDY.credit
    if subject_ids := {t.source_subject: t.participant for t in trials if t.source_subject}:
        origin["subject_ids"] = subject_ids
    with create_atomic_directory(directory) as temporary_directory:
        shutil.copyfile(path, temporary_directory / IMPORTED_FILE)
        for image_path in {trial.slide.image_path for trial in trials if trial.slide.image_path}:
            copy = temporary_directory / image_path.relative_to(path.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(image_path, copy)
        write_json(temporary_directory / METADATA_FILE, {**origin, **counts})
    return directory.relative_to(study.root).as_posix()
