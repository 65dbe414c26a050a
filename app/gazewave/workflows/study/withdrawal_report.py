"""The plan or result of a withdrawal, and its text for the user."""

from dataclasses import dataclass, field
from pathlib import Path

from gazewave.core.formatting import format_count
from gazewave.study.participants.removal import BackupSearchResult
from gazewave.study.sourcedata.scanpath_imports import IMPORTED_FILE
from gazewave.workflows.study.provenance import DependentOutput


@dataclass(frozen=True)
class Withdrawal:
    """What a withdrawal would remove or, once `done`, what it did."""

    participant: str
    imported: bool
    # The keys (`Scanpath.key`) of the participant's trials, by import directory.
    imported_trials: dict[Path, set[str]]
    dependent_outputs: list[DependentOutput]
    recording_count: int = 0
    # By `ImportedTrialDirectory.content_label`.
    imported_trial_counts: dict[str, int] = field(default_factory=dict)
    directories: list[Path] = field(default_factory=list)
    backups: BackupSearchResult = field(default_factory=BackupSearchResult)
    trial_keys: frozenset[str] = frozenset()
    predicted_trials: dict[Path, set[str]] = field(default_factory=dict)
    comparison_files: list[Path] = field(default_factory=list)
    # Left by killed processes. They cannot be attributed to a participant, so all are deleted.
    temporary_paths: list[Path] = field(default_factory=list)
    # The kind of each operation that the withdrawal stops.
    running_operations: list[str] = field(default_factory=list)
    # Data in the study or its backups that stays. Empty if the withdrawal is complete.
    left: list[str] = field(default_factory=list)
    # Descriptions of the copies that gazewave cannot delete.
    external_copies: list[str] = field(default_factory=list)
    id_collision_notes: list[str] = field(default_factory=list)
    done: bool = False

    @property
    def label(self) -> str:
        """The participant's name in messages."""
        return (
            f"imported subject {self.participant}" if self.imported else f"sub-{self.participant}"
        )

    @property
    def text(self) -> str:
        """The plan or the result as a report for the user."""
        if not self.done:
            sections = {f"Withdrawing {self.label} permanently removes:": self._list_deletions()}
        elif self.left:
            sections = {f"The withdrawal of {self.label} is not complete.": []}
        else:
            sections = {f"Withdrew {self.label}, and removed:": self._list_deletions()}
        output_lines = [
            f"{output.kind}: {output.path}" + ("" if output.exists else " (no longer there)")
            for output in self.dependent_outputs
        ]
        sections |= {note: [] for note in self.id_collision_notes}
        if self.running_operations:
            title = "Stopped, and must be run again:" if self.done else "It stops what is running:"
            sections[title] = self.running_operations
        if self.left:
            sections["Not removed:" if self.done else "It cannot remove:"] = self.left
        if output_lines:
            sections["These used the data and are kept. Delete them or make them again:"] = (
                output_lines
            )
        else:
            sections["No training run, prediction or export is known to have used the data."] = []
        sections["Copies that gazewave cannot remove:"] = [
            *self.external_copies,
            "any copy that was made by hand",
        ]
        return "\n".join("\n  ".join((title, *lines)) for title, lines in sections.items())

    def _list_deletions(self) -> list[str]:
        lines = [format_count(self.recording_count, "recording")] if self.recording_count else []
        for label, count in self.imported_trial_counts.items():
            lines.append(f"{format_count(count, 'imported trial')} of {label}")
        paths = (*self.directories, *self.backups.directories, *self.comparison_files)
        lines += map(str, paths)
        lines += [
            f"{format_count(len(keys), 'trial')} from {directory / IMPORTED_FILE}"
            for directory, keys in self.imported_trials.items()
        ]
        lines += [
            f"the samples of {format_count(len(keys), 'trial')} from {path}"
            for path, keys in self.predicted_trials.items()
        ]
        lines += [f"{path} (left by an interrupted command)" for path in self.temporary_paths]
        if not self.imported:
            lines.append("consent, screening and the lab's own cells in participants.tsv")
        return lines or ["nothing: their trials were already removed"]
