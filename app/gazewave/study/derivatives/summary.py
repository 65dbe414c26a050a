"""The stored results of preprocessing a recording, and the check that they are current."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path

from gazewave.core.eeg_findings import ChannelFinding, ComponentFinding
from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256, read_json
from gazewave.core.lag import Lag
from gazewave.core.settings import Settings
from gazewave.core.signals import Correction, Event
from gazewave.study.decisions import Decision, ReviewDecisions
from gazewave.study.layout import RecordingSource, Study
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.reruns import find_replaced_trials

# Increment this whenever the same recording and settings would give different results.
METHOD_VERSION = 7
SUMMARY_FILE = "summary.json"
REVIEW_FILE = "review.json"
SCANPATHS_FILE = "scanpaths.json"
ERP_FILE, FRP_FILE = "erp-ave.fif", "frp-ave.fif"


class InputDigests(Settings):
    """The digests of the settings and of the source files, and the files' sizes and times."""

    settings: str
    content: str
    stamp: str
    # The output files. If one is deleted, the recording is preprocessed again.
    files: tuple[str, ...] = ()


class PreprocessingInputs(Settings):
    """What affects a recording's results besides its files and the study's settings."""

    decided: ReviewDecisions
    # By trial number: the run that replaces the trial, and its faults in the quality report.
    replaced: dict[int, int]
    faults: dict[int, tuple[str, ...]]


class EegSummary(Settings):
    """The parameters and the outcome of cleaning one recording's EEG."""

    rate_hz: float
    duration_s: float
    channels: int
    band_hz: tuple[float, float]
    bad_channels: dict[str, str]
    components: int
    # The number of removed components, by artefact type.
    removed: dict[str, int]
    epochs: int
    # The number of included trials that have no epoch, by reason.
    dropped_epochs: dict[str, int]
    steps: tuple[str, ...]
    # The first and last sample's time relative to the event. None if there are no epochs.
    epoch_window_s: tuple[float, float] | None = None


class GazeSummary(Settings):
    """The quality of one recording's gaze, and the origin of its eye events."""

    rate_hz: float
    # The fraction of the task trials' duration without gaze. None if the file has no samples.
    lost_share: float | None
    # Whether the tracker's eye events were used, and not detected ones.
    trackers_events: bool
    # Whether the screen geometry is known, so that pixels can be converted to degrees.
    knows_degrees: bool


class PreprocessingSummary(Settings):
    """The content of `summary.json`. Counts exclude practice trials."""

    inputs: InputDigests
    simulated: bool
    # The timestamp of the first sample.
    start_s: float
    outcomes: dict[str, int]
    # The reason for each exclusion, by trial number.
    excluded: dict[int, str]
    scanpaths: int
    eeg: EegSummary | None
    gaze: GazeSummary | None
    lag: Lag | None
    # The timestamp corrections of each stream, in order. They do not include `lag`.
    corrections: dict[str, tuple[Correction, ...]]
    notes: tuple[str, ...]

    @property
    def trial_count(self) -> int:
        """The number of task trials, including the excluded ones."""
        return sum(self.outcomes.values())


class TrialFinding(Settings):
    """The outcome of one trial, and the result of the automatic exclusion rules."""

    number: int
    condition: str
    onset_s: float
    duration_s: float
    outcome: str
    # After the review decisions are applied.
    excluded: bool
    # Why the rules would exclude the trial or its epoch, and any other faults.
    reason: str
    auto_excluded: bool
    # Whether the amplitude rule excludes the trial from the ERPs only.
    large_epoch: bool
    # Whether its epoch was finally dropped, for any reason.
    epoch_dropped: bool = False


class ReviewData(Settings):
    """The content of `review.json`. The samples are in `timeline/`, all on the EEG's clock."""

    labels: tuple[str, ...]
    channels: tuple[ChannelFinding, ...]
    components: tuple[ComponentFinding, ...]
    trials: tuple[TrialFinding, ...]
    markers: tuple[Event, ...]
    gaze_unit: str
    frame: tuple[int, int] | None
    # For an epoched file, the time of each epoch's first sample relative to its time zero.
    epoch_start_s: float = 0.0
    # Whether no setting can renumber the trials.
    has_fixed_trials: bool = False

    @property
    def onsets_s(self) -> dict[int, float]:
        """The onset of each trial, by trial number."""
        return {trial.number: trial.onset_s for trial in self.trials}

    def match_trial_decisions(self, decisions: ReviewDecisions) -> dict[int, Decision]:
        """Return the trial decisions in `decisions` that apply, by current trial number."""
        return decisions.match_trials(self.onsets_s, self.epoch_start_s, self.has_fixed_trials)


def read_preprocessing_inputs(study: Study, recording: RecordingSource) -> PreprocessingInputs:
    """Read the review decisions, replaced trials and trial faults of `recording`."""
    decisions = study.get_decision_log(recording).read()
    # Excluding a whole recording does not change its results.
    relevant_decisions = tuple(
        decision for decision in decisions.decisions if decision.kind != "recording"
    )
    decisions = decisions.model_copy(update={"decisions": relevant_decisions})
    if not isinstance(recording, Recording):
        return PreprocessingInputs(decided=decisions, replaced={}, faults={})
    verdict = recording.read_verdict()
    faults = verdict.bad_trials if verdict else {}
    return PreprocessingInputs(
        decided=decisions, replaced=find_replaced_trials(study, recording), faults=faults
    )


def compute_input_digests(
    study: Study, recording: RecordingSource, preprocessing_inputs: PreprocessingInputs
) -> InputDigests:
    """Return the digests that `read_current_summary` later compares."""
    file_signature = _compute_file_signature(parts := tuple(recording.parts))
    return InputDigests(
        settings=_compute_settings_digest(study, recording, preprocessing_inputs),
        content=_compute_content_digest(parts, file_signature),
        stamp=file_signature,
    )


def read_current_summary(study: Study, recording: RecordingSource) -> PreprocessingSummary | None:
    """Return the summary of `recording`, or None if it is missing or its inputs have changed."""
    try:
        summary = read_summary(study, recording)
        parts = tuple(recording.parts)
        inputs = summary.inputs
        file_signature = _compute_file_signature(parts)
        directory = study.get_derivatives_directory(recording)
        is_current = (
            # Creating a `Path` per file would take longer than the system call.
            all(os.path.exists(f"{directory}/{name}") for name in inputs.files)  # noqa: PTH110
            and inputs.settings
            == _compute_settings_digest(
                study, recording, read_preprocessing_inputs(study, recording)
            )
            # The content is hashed only if the size or time differs, as in a copied study.
            and (
                inputs.stamp == file_signature
                or inputs.content == _compute_content_digest(parts, file_signature)
            )
        )
    except GazewaveError, OSError:
        return None
    return summary if is_current else None


def read_review(
    study: Study, recording: RecordingSource
) -> tuple[PreprocessingSummary, ReviewData]:
    """Read the stored summary and review data, even if later decisions have outdated them."""
    if not (path := study.get_derivatives_directory(recording) / REVIEW_FILE).exists():
        raise GazewaveError(f"{recording.name} has not been preprocessed yet.")
    return read_summary(study, recording), ReviewData.validate_values(read_json(path), path)


def read_summary(study: Study, recording: RecordingSource) -> PreprocessingSummary:
    """Read the stored summary of `recording`, without checking that it is current."""
    return PreprocessingSummary.from_file(study.get_derivatives_directory(recording) / SUMMARY_FILE)


def _compute_settings_digest(
    study: Study, recording: RecordingSource, preprocessing_inputs: PreprocessingInputs
) -> str:
    models = (study.settings.analysis, recording.record, preprocessing_inputs)
    texts = [METHOD_VERSION, *(model.model_dump_json() for model in models)]
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


def _compute_file_signature(parts: tuple[Path, ...]) -> str:
    return " ".join(f"{path.stat().st_size} {path.stat().st_mtime_ns}" for path in parts)


@lru_cache(maxsize=4096)
def _compute_content_digest(parts: tuple[Path, ...], file_signature: str) -> str:
    """Return the SHA-256 of each of `parts`. `file_signature` only invalidates the cache."""
    return " ".join(map(compute_sha256, parts))


def get_scanpaths_path(study: Study, recording: RecordingSource) -> Path:
    """Return the path of the scanpaths that preprocessing writes for `recording`."""
    return study.get_derivatives_directory(recording) / SCANPATHS_FILE
