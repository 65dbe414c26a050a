"""Assign study-wide ids to the subjects of a scanpath file, whose ids are unique only within it."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, count
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.scanpath import Scanpath
from gazewave.study.participants.provenance import make_participant_key
from gazewave.study.settings.identity import IdentitySettings

_MAX_GENERATED_PREFIX_LENGTH = 12


def assign_subject_ids(
    path: Path,
    trials: Sequence[Scanpath],
    existing_trials: Mapping[str, Scanpath],
    settings: IdentitySettings,
    withdrawn_keys: Collection[str],
) -> dict[str, str]:
    """Return the study's id for each subject of `trials`, which were read from `path`.

    A subject with a trial in `existing_trials` (by key) keeps that trial's id. If the id of any
    other is in use, they all get a prefix, unless `settings.same_participants` is set.
    """
    subjects = list(dict.fromkeys(trial.participant for trial in trials))
    _validate_spellings(path, subjects)
    matched_ids = _match_by_trials(path, trials, existing_trials)
    used_ids = {trial.participant.lower(): trial.participant for trial in existing_trials.values()}
    unmatched = [subject for subject in subjects if subject not in matched_ids]
    new_ids = _add_prefix(settings.participant_prefix, unmatched)
    _refuse_withdrawn(path, new_ids, withdrawn_keys)
    collisions = [name for name in new_ids.values() if name.lower() in used_ids]
    if settings.same_participants:
        new_ids = {subject: used_ids.get(name.lower(), name) for subject, name in new_ids.items()}
    elif collisions and settings.participant_prefix:
        names = format_list(collisions, max_count=5)
        raise GazewaveError(
            f"{path}: the study already has subject {names}. If they are the "
            "same participants, set same_participants=yes. If not, choose another "
            "participant_prefix."
        )
    elif collisions:
        new_ids = _generate_unused_ids(path, unmatched, used_ids)
        _refuse_withdrawn(path, new_ids, withdrawn_keys)
    return matched_ids | new_ids


def _validate_spellings(path: Path, subjects: Sequence[str]) -> None:
    spellings: dict[str, str] = {}
    for subject in subjects:
        if (previous_spelling := spellings.setdefault(subject.lower(), subject)) != subject:
            raise GazewaveError(
                f"{path}: the subjects {previous_spelling} and {subject} differ only in case. "
                "Spell one person's id one way, or give two people clearly different ids."
            )


def _match_by_trials(
    path: Path, trials: Sequence[Scanpath], existing_trials: Mapping[str, Scanpath]
) -> dict[str, str]:
    subject_ids: dict[str, str] = {}
    for trial in trials:
        if trial.key in existing_trials:
            name = existing_trials[trial.key].participant
            if (previous_name := subject_ids.setdefault(trial.participant, name)) != name:
                raise GazewaveError(
                    f"{path}: subject {trial.participant} has trials of both {previous_name} and "
                    f"{name}, who are different participants in this study. Import one source per "
                    "file."
                )
    return subject_ids


def _add_prefix(prefix: str, subjects: Sequence[str]) -> dict[str, str]:
    return {subject: f"{prefix}-{subject}" if prefix else subject for subject in subjects}


def _generate_unused_ids(
    path: Path, subjects: Sequence[str], used_ids: Collection[str]
) -> dict[str, str]:
    """Return ids with a prefix from `path` that is also valid as `participant_prefix`."""
    stem = re.sub(r"[^A-Za-z0-9]", "", path.stem)[:_MAX_GENERATED_PREFIX_LENGTH] or "file"
    prefixes = chain([stem], (f"{stem}{number}" for number in count(2)))
    candidates = (_add_prefix(prefix, subjects) for prefix in prefixes)
    return next(ids for ids in candidates if all(n.lower() not in used_ids for n in ids.values()))


def _refuse_withdrawn(
    path: Path, subject_ids: Mapping[str, str], withdrawn_keys: Collection[str]
) -> None:
    for name in sorted(subject_ids.values()):
        if make_participant_key(name, imported=True) in withdrawn_keys:
            raise GazewaveError(
                f"{path} has subject {name}, who has withdrawn from this study. Remove their "
                "trials from it or, if this is someone else, set participant_prefix to a new name."
            )
