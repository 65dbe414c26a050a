"""The append-only log of a reviewer's decisions on a recording. The latest decision applies."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from gazewave.core.eeg_findings import ComponentFinding, match_topography
from gazewave.core.files import read_json, write_json
from gazewave.core.settings import Settings
from gazewave.study.lock import lock_for_update
from gazewave.study.sourcedata.imported import ImportMetadata

DecisionKind = Literal["channel", "component", "trial", "recording"]
# `auto` restores the automatic rule.
DecisionChoice = Literal["keep", "reject", "auto"]
_ONSET_TOLERANCE_S = 0.02


class Decision(Settings):
    """One decision to keep or reject a channel, ICA component, trial or recording."""

    kind: DecisionKind
    # A channel label or a trial number. Each ICA fit renumbers the components, so a component keeps
    # the name from its first decision, and is matched by its topography (`weights`).
    name: str
    choice: DecisionChoice
    reason: str = Field(max_length=2000)
    weights: dict[str, float] = Field(default_factory=dict)
    # Epoching an import with other settings renumbers its trials, so they are matched by onset.
    onset_s: float | None = None
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def key(self) -> str:
        """The identifier that all decisions on the same item share."""
        return self.name if self.onset_s is None else f"{self.name} at {self.onset_s:.3f} s"

    def find_trial_number(
        self,
        onsets_s: Mapping[int, float],
        epoch_start_s: float = 0.0,
        has_fixed_trials: bool = False,
    ) -> int | None:
        """Return the current number of this decision's trial, or None if it no longer exists.

        `epoch_start_s` is the time of an epoched file's first sample relative to time zero.
        With `has_fixed_trials`, no setting can renumber the trials, so the number alone is used.
        """
        number = int(self.name) if self.name.isdecimal() else -1
        if self.onset_s is None or has_fixed_trials:
            return number if number in onsets_s else None
        # Decisions stored by 0.2.0 identify an epoch by its first sample.
        first_sample_s = onsets_s.get(number, math.inf) + epoch_start_s
        if abs(first_sample_s - self.onset_s) < _ONSET_TOLERANCE_S:
            return number
        matching_numbers = [
            candidate
            for candidate, onset_s in onsets_s.items()
            if abs(onset_s - self.onset_s) < _ONSET_TOLERANCE_S
        ]
        return number if number in matching_numbers else next(iter(matching_numbers), None)


class ReviewDecisions(Settings):
    """The content of `decisions.json`."""

    decisions: tuple[Decision, ...] = ()
    # For an import, the metadata that was entered after its files were copied.
    circumstances: ImportMetadata | None = None

    def get_active(self, kind: DecisionKind) -> dict[str, Decision]:
        """Return the latest decision on each item of `kind` by key, unless it is `auto`."""
        latest = {decision.key: decision for decision in self.decisions if decision.kind == kind}
        return {key: decision for key, decision in latest.items() if decision.choice != "auto"}

    def match_components(self, components: Sequence[ComponentFinding]) -> dict[int, Decision]:
        """Return the active decisions that match one of `components`, by component number."""
        topographies = [component.weights for component in components]
        matched = {}
        for decision in sorted(
            self.get_active("component").values(), key=lambda decision: decision.at
        ):
            if (index := match_topography(decision.weights, topographies)) is not None:
                matched[components[index].number] = decision
        return matched

    def match_trials(
        self,
        onsets_s: Mapping[int, float],
        epoch_start_s: float = 0.0,
        has_fixed_trials: bool = False,
    ) -> dict[int, Decision]:
        """Return the active trial decisions by current trial number. See `find_trial_number`."""
        latest = {
            number: decision
            for decision in self.decisions
            if decision.kind == "trial"
            and (number := decision.find_trial_number(onsets_s, epoch_start_s, has_fixed_trials))
            is not None
        }
        return {
            number: decision for number, decision in latest.items() if decision.choice != "auto"
        }

    def make_relabeling_decisions(self, labels: Mapping[str, str]) -> list[Decision]:
        """Return the decisions that keep each one with its electrodes after a change of labels.

        `labels` maps each old channel label to its new one.
        """
        changed_labels = {old: new for old, new in labels.items() if old != new}
        channel_decisions = [
            decision
            for name, decision in self.get_active("channel").items()
            if name in changed_labels
        ]
        component_decisions = self.get_active("component").values() if changed_labels else ()
        reset = {"choice": "auto", "reason": "The channel was renamed."}
        return [
            *(decision.model_copy(update=reset) for decision in channel_decisions),
            *(
                decision.model_copy(update={"name": changed_labels[decision.name]})
                for decision in channel_decisions
            ),
            *(
                decision.model_copy(
                    update={
                        "weights": {
                            changed_labels.get(label, label): weight
                            for label, weight in decision.weights.items()
                        }
                    }
                )
                for decision in component_decisions
            ),
        ]

    @property
    def is_excluded(self) -> bool:
        """Whether the whole recording is excluded."""
        return self.exclusion_reason is not None

    @property
    def exclusion_reason(self) -> str | None:
        """The reason for excluding the whole recording, or None if it is included."""
        decision = self.get_active("recording").get("")
        return decision.reason if decision and decision.choice == "reject" else None


@dataclass(frozen=True)
class DecisionLog:
    """The decisions file of one recording, in `directory`."""

    directory: Path

    @property
    def path(self) -> Path:
        """The path of `decisions.json`."""
        return self.directory / "decisions.json"

    def read(self) -> ReviewDecisions:
        """Read the decisions. A missing file has none."""
        return (
            ReviewDecisions.validate_values(read_json(self.path), self.path)
            if self.path.exists()
            else ReviewDecisions()
        )

    def append(self, *decisions: Decision) -> None:
        """Append `decisions` to the file, under its lock."""
        with self._read_for_update() as current:
            self._write(current.model_copy(update={"decisions": (*current.decisions, *decisions)}))

    def save_import_metadata(self, import_metadata: ImportMetadata) -> None:
        """Replace the stored import metadata with `import_metadata`."""
        with self._read_for_update() as current:
            self._write(current.model_copy(update={"circumstances": import_metadata}))

    @contextmanager
    def _read_for_update(self) -> Iterator[ReviewDecisions]:
        with lock_for_update(self.path):
            yield self.read()

    def _write(self, decisions: ReviewDecisions) -> None:
        write_json(self.path, decisions.model_dump(mode="json"))
