"""A preprocessed recording, as the input of reports and exports."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gazewave.core.files import read_json
from gazewave.core.formatting import format_count, format_list
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import read_scanpaths
from gazewave.study.decisions import Decision, ReviewDecisions
from gazewave.study.derivatives.summary import (
    REVIEW_FILE,
    SCANPATHS_FILE,
    PreprocessingSummary,
    ReviewData,
)
from gazewave.study.layout import RecordingSource
from gazewave.study.participants.table import Participant
from gazewave.study.sourcedata.imported import ImportedRecording

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class RecordingResult:
    """A recording with its participant, derivatives directory, summary and review decisions."""

    source: RecordingSource
    participant: Participant
    directory: Path
    summary: PreprocessingSummary
    review_decisions: ReviewDecisions

    @property
    def is_imported(self) -> bool:
        """Whether the recording was imported, and not recorded with gazewave."""
        return isinstance(self.source, ImportedRecording)

    @property
    def label(self) -> str:
        """The recording's name in tables and legends."""
        return f"sub-{self.participant.id}, run {self.source.record.run}"

    @cached_property
    def exclusions(self) -> list[tuple[str, str]]:
        """Each excluded item with its reason, followed by the other review decisions."""
        summary = self.summary
        trials_by_reason = dict[str, list[str]]()
        for number, reason in summary.excluded.items():
            trials_by_reason.setdefault(reason, []).append(str(number))
        lines = [
            (f"trial{'s' if len(numbers) > 1 else ''} {format_list(numbers, max_count=30)}", reason)
            for reason, numbers in trials_by_reason.items()
        ]
        channel_decisions = self.review_decisions.get_active("channel")
        if eeg := summary.eeg:
            lines += [
                (format_count(count, "epoch"), reason)
                for reason, count in eeg.dropped_epochs.items()
            ]
            lines += [
                (f"channel {channel}", reason)
                for channel, reason in eeg.bad_channels.items()
                if channel not in channel_decisions
            ]
        return lines + [
            (
                label,
                f"{'kept' if decision.choice == 'keep' else 'rejected'} by review: "
                f"{decision.reason}",
            )
            for label, decision in self.applied_decisions
            if decision.kind != "trial" or decision.choice == "keep"
        ]

    @cached_property
    def applied_decisions(self) -> list[tuple[str, Decision]]:
        """The decisions that match a current channel, component or trial, each with its label."""
        if not self.review_decisions.decisions:
            return []
        decisions = self.review_decisions
        path = self.directory / REVIEW_FILE
        review = ReviewData.validate_values(read_json(path), path)
        channel_decisions = decisions.get_active("channel")
        return [
            *(
                (f"channel {channel}", channel_decisions[channel])
                for channel in review.labels
                if channel in channel_decisions
            ),
            *(
                (
                    "the component largest at "
                    f"{max(decision.weights, key=lambda channel: abs(decision.weights[channel]))}",
                    decision,
                )
                for decision in decisions.match_components(review.components).values()
            ),
            *(
                (f"trial {number}", decision)
                for number, decision in review.match_trial_decisions(decisions).items()
            ),
        ]

    def read_scanpaths(self) -> list[Scanpath]:
        """Read the scanpath of each included trial."""
        return read_scanpaths(self.directory / SCANPATHS_FILE)

    def read_table(self, name: str) -> pd.DataFrame:
        """Read the table `name` with every cell as text, so that values and `n/a` are unchanged."""
        import pandas as pd

        return pd.read_csv(self.directory / f"{name}.tsv", sep="\t", dtype=str, na_filter=False)


def read_included_trials(results: Sequence[RecordingResult]) -> pd.DataFrame:
    """Return the rows of `trials.tsv` of all `results` that are not excluded."""
    import pandas as pd

    trials = pd.concat([result.read_table("trials") for result in results])
    return trials[trials.excluded == "n/a"]
