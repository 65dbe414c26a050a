"""The base class of imports that are used for training without being preprocessed."""

from dataclasses import dataclass
from typing import ClassVar

from gazewave.study.decisions import DecisionLog
from gazewave.study.sourcedata.import_directory import ImportDirectory


@dataclass(frozen=True)
class ImportedTrialDirectory(ImportDirectory):
    """One imported trial. It has no derivatives, so a review can only reject all of it."""

    # For messages, as in "X is an imported Atari trial" and "2 imported trials of Atari play".
    description: ClassVar[str]
    content_label: ClassVar[str]

    @property
    def decision_log(self) -> DecisionLog:
        """The log of review decisions on this trial."""
        return DecisionLog(self.directory.parents[3] / "decisions" / self.name)
