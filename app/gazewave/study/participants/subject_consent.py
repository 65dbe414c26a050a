"""`subject_consent.json`: the consent to share of the subjects of imported scanpath files.

Their ids are free text, which a spreadsheet would alter, so they are not in `participants.tsv`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json, write_json
from gazewave.study.lock import lock_for_update

SUBJECT_CONSENT_FILE = "subject_consent.json"


@dataclass(frozen=True)
class SubjectConsent:
    """The answers stored in the study or backup directory `root`."""

    root: Path

    def read_answers(self) -> dict[str, bool]:
        """Return the answers by lower-case subject id. A subject without one is absent."""
        path = self.root / SUBJECT_CONSENT_FILE
        answers = read_json(path) if path.exists() else {}
        if not isinstance(answers, dict) or not all(isinstance(a, bool) for a in answers.values()):
            raise GazewaveError(f"{path} must map each subject id to true or false.")
        return {subject.lower(): answer for subject, answer in answers.items()}

    def save_answers(self, changes: Mapping[str, bool | None], keep_refusals: bool = False) -> None:
        """Save `changes`, where None deletes an answer. `keep_refusals` preserves each False."""
        path = self.root / SUBJECT_CONSENT_FILE
        with lock_for_update(path):
            previous = self.read_answers()
            answers = previous | {subject.lower(): answer for subject, answer in changes.items()}
            if keep_refusals:
                answers |= {subject: answer for subject, answer in previous.items() if not answer}
            answers = {subject: answer for subject, answer in answers.items() if answer is not None}
            if answers != previous:
                write_json(path, answers)
