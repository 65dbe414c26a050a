"""List and record consent to share, for participants and for subjects of scanpath files."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from unicodedata import normalize

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.public_datasets import STROOP_STUDY, STROOP_TRIAL_KEYS_SHA256
from gazewave.study.layout import Study
from gazewave.study.participants.screening import Screening
from gazewave.study.participants.sharing import ANSWER_LABELS, is_shareable
from gazewave.study.participants.subject_consent import SubjectConsent
from gazewave.study.sourcedata.scanpath_imports import find_scanpath_imports
from gazewave.workflows._arguments import PathOrStudy, ensure_list
from gazewave.workflows._operations import register_operation
from gazewave.workflows.scanpath.datasets import read_imported_trials
from gazewave.workflows.study.lifecycle import open_study

__all__ = ["list_consent", "set_consent"]


class Consent(NamedTuple):
    """One participant's answer on sharing, and its effect."""

    id: str
    # The scanpath files that contain the subject. Empty for a participant in `participants.tsv`.
    files: tuple[str, ...]
    consent_to_share: bool | None
    is_shared: bool

    @property
    def source(self) -> Literal["recorded", "imported"]:
        """`imported` for a subject of a scanpath file, otherwise `recorded`."""
        return "imported" if self.files else "recorded"

    @property
    def label(self) -> str:
        """The participant's name in messages and tables."""
        return (
            f"subject {self.id} of {format_list(self.files, max_count=3)}"
            if self.files
            else f"sub-{self.id}"
        )

    def format_cells(self) -> tuple[str, str, str]:
        """Return the label, the answer and whether the data is shared, as a table's cells."""
        return self.label, ANSWER_LABELS[self.consent_to_share], ANSWER_LABELS[self.is_shared]


class ImportedScanpath(NamedTuple):
    """A trial of an imported scanpath file, with its subject's consent."""

    trial: Scanpath
    file: str
    consent_to_share: bool | None
    is_shared: bool


def list_consent(study: PathOrStudy) -> list[Consent]:
    """List the consent to share of everyone who has not withdrawn or refused to take part.

    Parameters
    ----------
    study : str, Path or Study
        The study.

    Returns
    -------
    list of Consent
        The participants, then the subjects of scanpath files. Each has an `id`, a `source`,
        `consent_to_share` (None if unknown) and `is_shared`.

    Raises
    ------
    GazewaveError
        If `study` is not a study, or one of its tables or scanpath files is damaged.
    """
    opened_study = open_study(study)
    participants = []
    for participant in opened_study.participants.read_all():
        if not participant.is_excluded:
            answer = participant.screening.consent_to_share
            participants.append(
                Consent(participant.id, (), answer, is_shareable(answer, participant.simulated))
            )
    subjects: dict[str, Consent] = {}
    for trial, file, answer, is_shared in iterate_imported_trials(opened_study):
        subject_id = trial.participant
        previous = subjects.get(subject_id, Consent(subject_id, (), answer, is_shared=True))
        files = tuple(dict.fromkeys((*previous.files, file)))
        subjects[subject_id] = Consent(subject_id, files, answer, previous.is_shared and is_shared)
    return [*participants, *subjects.values()]


@register_operation("participant update", back_up=True)
def set_consent(
    study: PathOrStudy,
    participants: str | int | Iterable[str | int],
    consent_to_share: bool | str | None,
    source: Literal["recorded", "imported"] | None = None,
) -> list[Consent]:
    """Record an answer on sharing. Unlike an import, this can change a refusal.

    Parameters
    ----------
    study : str, Path or Study
        The study.
    participants : str, int or iterable of them
        Ids from `participants.tsv`, or subjects of imported scanpath files.
    consent_to_share : bool, str or None
        True or `yes`, False or `no`, None or `unknown`.
    source : {"recorded", "imported"}, optional
        `imported` selects subjects of scanpath files, and `recorded` selects `participants.tsv`.
        It is required only for an id that is in both.

    Returns
    -------
    list of Consent
        The changed entries of `list_consent`.

    Raises
    ------
    GazewaveError
        If an id is unknown or ambiguous, or the answer is invalid. Nothing is changed then.
    """
    opened_study = open_study(study)
    answer = Screening.validate_values(
        {"consent_to_share": consent_to_share}, "Consent"
    ).consent_to_share
    entries = [entry for entry in list_consent(opened_study) if source in (None, entry.source)]
    selected = [
        _find_entry(opened_study.root, entries, str(name)) for name in ensure_list(participants)
    ]
    SubjectConsent(opened_study.root).save_answers(
        {entry.id: answer for entry in selected if entry.files}
    )
    for entry in selected:
        if not entry.files:
            opened_study.participants.update(entry.id, {"consent_to_share": answer})
    labels = {entry.label for entry in selected}
    return [entry for entry in list_consent(opened_study) if entry.label in labels]


def find_entries(entries: Iterable[Consent], name: str) -> list[Consent]:
    """Return the `entries` whose id is `name`, in any letter case and with or without `sub-`."""
    name = normalize("NFKC", name).strip().lower()
    return [entry for entry in entries if entry.id.lower() in (name, name.removeprefix("sub-"))]


def _find_entry(root: Path, entries: Sequence[Consent], name: str) -> Consent:
    matches = find_entries(entries, name)
    if not matches:
        ids = format_list([entry.id for entry in entries], max_count=30) or "none"
        raise GazewaveError(f"{root} has no participant {name!r}. It has {ids}.")
    if len(matches) > 1:
        raise GazewaveError(
            f"{name!r} could be {' or '.join(entry.label for entry in matches)}. "
            "Add --recorded or --imported."
        )
    return matches[0]


def iterate_imported_trials(study: Study) -> Iterator[ImportedScanpath]:
    """Yield each trial of the scanpath files in `study`, with its subject's consent."""
    answers = SubjectConsent(study.root).read_answers()
    for scanpath_import in find_scanpath_imports(study.root):
        metadata = scanpath_import.metadata
        file = str(metadata.get("file", scanpath_import.directory.name))
        trials = read_imported_trials(scanpath_import.directory)
        # The credit identifies the public study after a withdrawal has removed some of its trials.
        is_public = metadata.get("credit") == STROOP_STUDY.credit or is_public_study(trials)
        for trial in trials:
            answer = answers.get(trial.participant.lower())
            is_shared = is_shareable(answer, trial.simulated, is_public)
            yield ImportedScanpath(trial, file, answer, is_shared)


def is_public_study(trials: Iterable[Scanpath]) -> bool:
    """Return whether `trials` are exactly the public Stroop study, however its file was saved."""
    keys = "".join(sorted({trial.key for trial in trials}))
    return hashlib.sha256(keys.encode()).hexdigest() == STROOP_TRIAL_KEYS_SHA256


def format_refusal_note(labels: Sequence[str]) -> str:
    """Return the note of an import that sets consent for `labels`, who have refused."""
    return (
        "Not shared, because an import never changes a recorded refusal: "
        f"{format_list(labels, max_count=10)}. Use `gazewave consent` if the answer has changed."
    )
