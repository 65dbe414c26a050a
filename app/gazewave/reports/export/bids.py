"""Export recordings as a BIDS dataset: raw EEG, synchronized gaze, and trials as events."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gazewave.analysis.gaze.events import detect_eye_events
from gazewave.analysis.preprocessing.aligned_recording import AlignedRecording
from gazewave.analysis.preprocessing.imported_recording import load_aligned_recording
from gazewave.analysis.preprocessing.imported_trials import ENTIRE_RECORDING
from gazewave.core.errors import GazewaveError
from gazewave.core.progress import Progress, Step
from gazewave.core.signals import GazeSignal
from gazewave.formats.bids import dataset
from gazewave.reports.export.tables import (
    MAX_REPORTED_AGE_YEARS,
    make_participant_rows,
    redact_review_reasons,
)
from gazewave.reports.protocol_text import list_recordings, load_protocol_text
from gazewave.reports.results import RecordingResult
from gazewave.study.layout import Study

_EVENT_COLUMNS = {
    "trial": "The trial's number. Practice is counted on its own.",
    "practice": "Whether it was practice.",
    "word": "The word that was shown.",
    "ink": "The colour in which it was shown.",
    "correct_on_top": "Whether the button CORRECT was the upper one.",
    "right_key": "The key that names the ink.",
    "answer": "What was answered.",
    "outcome": "correct, error, unanswered, viewed, or lost to tracking.",
    "game_frames": "The frames of the whole trial, which has a row for each segment of play.",
    "points": "The points won in the whole trial.",
    "skill": "The scripted player's, from 0 to 1.",
    "excluded": "Why the trial is excluded from analyses.",
    "response_time": "Seconds from the onset to the answer.",
}
_PARTICIPANT_COLUMNS = {
    "simulated": {"Description": "Whether the participant is a simulation."},
    "group": {"Description": "B had the buttons swapped, or the keys reversed."},
    "age": {"Description": f"Age, given as {MAX_REPORTED_AGE_YEARS} at most.", "Units": "year"},
    "sex": {"Description": "As the participant gave it."},
    "handedness": {"Description": "As the participant gave it."},
    "glasses": {"Description": "none, glasses or contacts."},
    "colour_vision": {"Description": "normal or deficient."},
    "game_experience": {"Description": "With video games: none, occasional or regular."},
}
_README = """\
EEG is as it was recorded: not filtered, referenced or cleaned. Bad channels are marked in
channels.tsv, and the segments that the lab marked as bad are BAD_ events. Lost EEG is zeros, under
a BAD_ACQ_SKIP event.

Gaze is in the physio files, on the EEG's clock. Each sidecar's TimestampCorrections lists the
corrections. Lost gaze is n/a, and gaze off the screen keeps its position. Visual event onsets
include the display latency, if it was measured for the rig.
"""
# Only numeric triggers are exported: free text, a path or a date could identify a participant.
_TRIGGER_PATTERN = re.compile(r"(\w+/)?[A-Za-z]? *\d{1,5}")
_GENERIC_BAD_LABEL = re.compile(
    r"BAD_(?i:art[ei]fact|blink|break|flat|motion|movement|muscle|noise|peak)"
)
_SESSION_MARKERS = (
    "cue_on",
    "cross_on",
    "slide_off",
    "response",
    "feedback",
    "instructions",
    "pause",
)


def write_bids(
    root: Path,
    study: Study,
    results: Sequence[RecordingResult],
    notes: list[str],
    progress: Progress,
) -> list[RecordingResult]:
    """Write `results` as a BIDS dataset in `root`, and return those that were written.

    The reason for each omission is appended to `notes`.
    """
    written_results = []
    for index, result in enumerate(results):
        progress(Step(index, len(results), f"Writing {result.source.name}"))
        recording = load_aligned_recording(result.source, result.review_decisions)
        gaze = _synchronize_gaze(recording, result, study)
        if not (recording.eeg or gaze):
            notes.append(f"{result.source.name} is excluded: BIDS needs samples, and it has none.")
            continue
        record = result.source.record
        entities = record.participant, result.source.session, record.task, record.run
        signals = recording.eeg, _get_bad_channels(recording, result), gaze, recording.screen
        try:
            dataset.write_run(
                root,
                dataset.BidsRun(
                    *entities, *signals, *_build_events(recording, result), record.simulated
                ),
            )
        except GazewaveError as error:
            notes.append(f"{result.source.name} is excluded: {error}")
            continue
        if gaze and not gaze.eye:
            notes.append(
                f"{result.source.name} does not state which eye was tracked, and BIDS requires "
                "one, so RecordedEye is cyclopean. If it is monocular, import it again with "
                "eye=left or eye=right."
            )
        written_results.append(result)
    if not written_results:
        raise GazewaveError(" ".join(notes))
    participant_rows = [
        row | {"participant_id": f"sub-{row['participant']}", "age": row["age_years"]}
        for row in make_participant_rows(written_results)
    ]
    protocol_names = {recording.record.protocol for recording in list_recordings(written_results)}
    notes += filter(None, (load_protocol_text(name).bids_note for name in sorted(protocol_names)))
    simulated = written_results[0].summary.simulated
    name = study.root.resolve().name
    readme = _README
    if simulated:
        name += " (simulated)"
        readme = "ALL OF THIS IS SIMULATED. No person was recorded.\n\n" + readme
    dataset.write_dataset_metadata(root, name, readme, participant_rows, _PARTICIPANT_COLUMNS)
    return written_results


def _get_bad_channels(recording: AlignedRecording, result: RecordingResult) -> dict[str, str]:
    """Return the reason for each bad channel, from cleaning, review or the original file."""
    if not recording.eeg:
        return {}
    labels = [recording.eeg.labels[index] for index in recording.eeg.bad_channel_indices]
    decisions = result.review_decisions.get_active("channel")
    reasons = {label: "marked in the original file" for label in labels if label not in decisions}
    reasons |= {
        label: "by review"
        for label, decision in decisions.items()
        if decision.choice == "reject" and label in recording.eeg.labels
    }
    return reasons | (result.summary.eeg.bad_channels if result.summary.eeg else {})


def _synchronize_gaze(
    recording: AlignedRecording, result: RecordingResult, study: Study
) -> GazeSignal | None:
    if not (gaze := recording.gaze) or len(gaze.time_s) < 2:
        return None
    gaze = replace(
        gaze, events=tuple(detect_eye_events(gaze, recording.px_per_deg, study.settings.analysis))
    )
    if result.summary.lag and (correction := result.summary.lag.correction):
        gaze = gaze.apply_correction(correction)
    if result.is_imported or not (screen := recording.screen):
        return gaze
    x, y = screen.to_fraction(np.asarray(gaze.x), np.asarray(gaze.y))
    return replace(gaze, x=x, y=y, unit="fraction").to_pixels((screen.width_px, screen.height_px))


def _build_events(
    recording: AlignedRecording, result: RecordingResult
) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Return the rows of `events.tsv`, and the description of each extra column."""
    table = result.read_table("trials").rename(columns={"latency_s": "response_time"})
    table["excluded"] = redact_review_reasons(table.excluded)
    column_descriptions = {name: text for name, text in _EVENT_COLUMNS.items() if name in table}
    events = [
        {"onset": start_s, "duration": end_s - start_s}
        | {"trial_type": " ".join(presentation.trial.condition.split())}
        | {name: _parse_cell(name, row[name]) for name in column_descriptions}
        for presentation, row in zip(recording.trials, table.to_dict("records"), strict=True)
        for start_s, end_s in presentation.spans_s
    ]
    trial_markers = {
        (presentation.onset_s, presentation.trial.condition) for presentation in recording.trials
    }

    def is_exportable_marker(label: str) -> bool:
        if not result.is_imported:
            return label in _SESSION_MARKERS
        return bool(_TRIGGER_PATTERN.fullmatch(label))

    events += [
        {"onset": marker.onset_s, "duration": marker.duration_s, "trial_type": marker.label}
        for marker in recording.markers
        if is_exportable_marker(marker.label)
        and marker[:2] not in trial_markers
        and marker.label != ENTIRE_RECORDING
    ]
    bad_segments = recording.eeg.bad_segments if recording.eeg else ()
    for onset_s, label, duration_s in bad_segments:
        trial_type = label if _GENERIC_BAD_LABEL.fullmatch(label) else "BAD_segment"
        events.append({"onset": onset_s, "duration": duration_s, "trial_type": trial_type})
    return events, column_descriptions


def _parse_cell(column: str, cell: str) -> str | float:
    return float(cell) if column == "response_time" and cell != "n/a" else cell
