"""Write a recording's tidy tables, with one row per trial, fixation, region or eye event."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gazewave.analysis.eeg.features import FIXATION_COLUMNS, compute_fixation_features
from gazewave.analysis.gaze.measures import RegionMeasures, get_patch_index, measure_region
from gazewave.analysis.preprocessing.aligned_recording import AlignedRecording
from gazewave.analysis.preprocessing.results import MeasuredTrial, PreprocessingResult
from gazewave.analysis.preprocessing.trial_measures import EEG_COLUMNS
from gazewave.core.files import write_table
from gazewave.core.signals import Correction, EyeEvent
from gazewave.protocols.trial import Answer
from gazewave.study.layout import RecordingSource

_Row = dict[str, Any]
_RECORDING_COLUMNS = ("participant", "simulated", "task", "session", "run")
_TRIAL_KEY_COLUMNS = (*_RECORDING_COLUMNS, "trial", "practice", "condition", "excluded")
_PRESENTATION_COLUMNS = (
    "version",
    "rerun_of",
    "onset_s",
    "duration_s",
    "cross_confirmed",
    "dropped_frames",
    "faults",
)
_GAZE_COLUMNS = ("fixations", "saccades", "blinks", "gaze_lost_share")
_PUPIL_COLUMNS = ("pupil_mean", "pupil_change", "pupil_unit")
_POSITION_COLUMNS = ("x_px", "y_px", "x_fraction", "y_fraction")
_FIXATION_GAZE_COLUMNS = (
    "fixation",
    "onset_s",
    "latency_s",
    "duration_s",
    *_POSITION_COLUMNS,
    "patch",
    "region",
)


# Last in each table that has `onset_s`.
_RECORDING_ONSET_COLUMN = "recording_onset_s"


def write_tables(
    output_directory: Path, recording: RecordingSource, result: PreprocessingResult
) -> list[_Row]:
    """Write the tables of `result` for `recording` to `output_directory`.

    Returns the rows of `trials.tsv`.
    """
    lag_correction = result.lag.correction if result.lag else None
    record = recording.record
    recording_keys = {
        name: getattr(record, name, None) for name in (*_RECORDING_COLUMNS, "version", "rerun_of")
    }
    recording_keys["session"] = recording.session
    # Each trial with the cells that identify it, which every table of trials repeats.
    trials = []
    for trial in result.trials:
        trial_keys = recording_keys | trial.presentation.trial.marker_details
        trial_keys["excluded"] = trial.exclusion_reason or None
        trials.append((trial, trial_keys))
    design_columns = dict.fromkeys(
        name for trial in result.trials for name in trial.presentation.trial.facts
    )
    trial_columns = (
        *_TRIAL_KEY_COLUMNS,
        *design_columns,
        *_PRESENTATION_COLUMNS,
        *Answer._fields,
        *_GAZE_COLUMNS,
        *_PUPIL_COLUMNS,
        "no_epoch",
        *EEG_COLUMNS,
        _RECORDING_ONSET_COLUMN,
    )
    trial_rows = _convert_onsets(
        (trial_keys | _make_trial_row(trial, result.aligned) for trial, trial_keys in trials),
        result,
    )
    write_table(output_directory / "trials.tsv", trial_columns, trial_rows)
    write_table(
        output_directory / "fixations.tsv",
        (*_TRIAL_KEY_COLUMNS, *_FIXATION_GAZE_COLUMNS, *FIXATION_COLUMNS, _RECORDING_ONSET_COLUMN),
        _convert_onsets(_make_fixation_rows(trials, result), result, lag_correction),
    )
    write_table(
        output_directory / "regions.tsv",
        (*_TRIAL_KEY_COLUMNS, "region", "is_target", *RegionMeasures._fields),
        (
            trial_keys | row
            for trial, trial_keys in trials
            if result.gaze
            for row in _make_region_rows(trial)
        ),
    )
    eye_events = result.gaze.events if result.gaze else ()
    event_rows = (
        recording_keys | event._asdict() | _make_position_cells(event, result.aligned)
        for event in eye_events
    )
    write_table(
        output_directory / "eye_events.tsv",
        (
            *_RECORDING_COLUMNS,
            "kind",
            "onset_s",
            "duration_s",
            *_POSITION_COLUMNS,
            "amplitude_deg",
            _RECORDING_ONSET_COLUMN,
        ),
        _convert_onsets(event_rows, result, lag_correction),
    )
    if remarks := result.aligned.remarks:
        rows = ({"onset_s": remark.onset_s, "text": remark.label} for remark in remarks)
        write_table(
            output_directory / "notes.tsv",
            ("onset_s", "text", _RECORDING_ONSET_COLUMN),
            _convert_onsets(rows, result),
        )
    return [{column: row.get(column) for column in trial_columns} for row in trial_rows]


def _convert_onsets(
    rows: Iterable[_Row], result: PreprocessingResult, lag_correction: Correction | None = None
) -> list[_Row]:
    """Move each row's `onset_s` to the time base of `clean_eeg.fif`, keeping the original."""
    rows = list(rows)
    onsets_s = np.array([row["onset_s"] for row in rows], float)
    if result.grid:
        corrected_s = lag_correction.apply(onsets_s) if lag_correction else onsets_s
        onsets_s = result.grid.convert_times(corrected_s)
    for row, onset_s in zip(rows, onsets_s.tolist(), strict=True):
        row[_RECORDING_ONSET_COLUMN] = row["onset_s"]
        row["onset_s"] = onset_s
    return rows


def _make_trial_row(trial: MeasuredTrial, aligned: AlignedRecording) -> _Row:
    presentation = trial.presentation
    return {
        "onset_s": presentation.onset_s,
        "duration_s": presentation.duration_s,
        "cross_confirmed": presentation.cross_confirmed,
        "dropped_frames": presentation.dropped_frame_count if presentation.frame_count else None,
        **trial.answer._asdict(),
        "faults": ", ".join(trial.faults) or None,
        "no_epoch": trial.no_epoch_reason or None,
        **trial.measures,
    }


def _make_position_cells(event: EyeEvent, aligned: AlignedRecording) -> _Row:
    row = {"x_px": event.x, "y_px": event.y} if aligned.gaze and aligned.gaze.unit == "px" else {}
    if aligned.frame:
        row |= {"x_fraction": event.x / aligned.frame[0], "y_fraction": event.y / aligned.frame[1]}
    return row


def _make_fixation_rows(
    trials: list[tuple[MeasuredTrial, _Row]], result: PreprocessingResult
) -> list[_Row]:
    rows = []
    frame_px = result.aligned.frame
    for trial, trial_keys in trials:
        # Where regions are nested, the smallest is the most specific.
        regions = sorted(
            trial.presentation.trial.regions,
            key=lambda region: region.box.width_px * region.box.height_px,
        )
        for number, fixation in enumerate(trial.fixations, 1):
            position = np.array(fixation.x), np.array(fixation.y)
            fixation_cells = {
                "fixation": number,
                "onset_s": fixation.onset_s,
                "latency_s": fixation.onset_s - trial.presentation.onset_s,
                "duration_s": fixation.duration_s,
                "patch": get_patch_index(fixation.x, fixation.y, frame_px) if frame_px else None,
                "region": next(
                    (region.label for region in regions if region.box.contains(*position)), None
                ),
            }
            rows.append(
                trial_keys | fixation_cells | _make_position_cells(fixation, result.aligned)
            )
    if rows and result.clean and result.lag_corrected_gaze:
        onsets_s, durations_s = np.array([(row["onset_s"], row["duration_s"]) for row in rows]).T
        if result.lag and (correction := result.lag.correction):
            onsets_s = correction.apply(onsets_s)
        for name, values in compute_fixation_features(result.clean, onsets_s, durations_s).items():
            for row, value in zip(rows, values.tolist(), strict=True):
                row[name] = value
    return rows


def _make_region_rows(trial: MeasuredTrial) -> list[_Row]:
    definition = trial.presentation.trial
    return [
        {"region": region.label, "is_target": region.box == definition.target}
        | measure_region(region, trial.fixations, trial.presentation.onset_s)._asdict()
        for region in definition.regions
    ]
