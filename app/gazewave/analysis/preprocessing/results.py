"""The result of preprocessing one recording, which the pipeline's steps fill in."""

from dataclasses import dataclass, field
from typing import Any

import mne

from gazewave.analysis.eeg import features
from gazewave.analysis.eeg.cleaning.result import CleanEeg
from gazewave.analysis.preprocessing.aligned_recording import AlignedRecording
from gazewave.core.eeg_findings import Overrides
from gazewave.core.lag import Lag
from gazewave.core.sample_grid import SampleGrid
from gazewave.core.signals import EyeEvent, GazeSignal
from gazewave.protocols.trial import Answer, Outcome, Shown
from gazewave.study.decisions import Decision
from gazewave.study.settings.study import AnalysisSettings


@dataclass
class MeasuredTrial:
    """One presentation of a trial, with its response, exclusion status and measures."""

    presentation: Shown
    answer: Answer
    decision: Decision | None
    # Why the automatic rules exclude the trial. Empty if they do not.
    auto_exclusion_reason: str
    # False for practice, repeated and replaced trials, which review cannot include.
    is_reviewable: bool
    faults: tuple[str, ...]
    fixations: list[EyeEvent] = field(default_factory=list)
    eeg: features.EegFeatures | None = None
    # The trial's cells in `trials.tsv`, by column.
    measures: dict[str, Any] = field(default_factory=dict)
    # Why the trial has no epoch: by the automatic rules, and after review. Empty if it has one.
    auto_no_epoch_reason: str = ""
    no_epoch_reason: str = ""

    @property
    def is_task_trial(self) -> bool:
        """Whether this is the counted presentation of a trial that is not practice."""
        return self.presentation.is_counted and not self.presentation.trial.practice

    @property
    def has_usable_gaze(self) -> bool:
        """Whether gaze measures include this trial. One retained for its EEG may lack gaze."""
        return not self.exclusion_reason and (
            self.answer.outcome is not Outcome.LOST or bool(self.auto_exclusion_reason)
        )

    @property
    def exclusion_reason(self) -> str:
        """Why the trial is excluded, after review. Empty if it is included."""
        if not (self.decision and self.is_reviewable):
            return self.auto_exclusion_reason
        return f"by review: {self.decision.reason}" if self.decision.choice == "reject" else ""


@dataclass
class PreprocessingResult:
    """Everything that preprocessing computes for one recording, before it is written to files."""

    aligned: AlignedRecording
    settings: AnalysisSettings
    overrides: Overrides
    notes: list[str]
    # Gaze with the eye events in use: with its original timestamps, and shifted by `lag`.
    gaze: GazeSignal | None = None
    lag_corrected_gaze: GazeSignal | None = None
    lag: Lag | None = None
    clean: CleanEeg | None = None
    # The time base of `clean_eeg.fif` and the tables. None without clean EEG.
    grid: SampleGrid | None = None
    trials: list[MeasuredTrial] = field(default_factory=list)
    epochs: mne.EpochsArray | None = None
    erps: list[mne.Evoked] = field(default_factory=list)
    frps: list[mne.Evoked] = field(default_factory=list)

    @property
    def epoch_start_s(self) -> float:
        """The start of an epoched file's window relative to time zero, and 0 for other files."""
        eeg = self.aligned.eeg
        return eeg.epoch_window_s[0] if eeg and eeg.epoch_window_s else 0.0
