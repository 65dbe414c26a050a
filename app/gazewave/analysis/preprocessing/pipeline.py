"""Preprocess one recording: from its source files to clean EEG, eye events and trial measures."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from gazewave.analysis.eeg.cleaning.pipeline import clean_eeg
from gazewave.analysis.eeg.cleaning.result import CleanEeg
from gazewave.analysis.eeg.evoked import compute_evoked_responses
from gazewave.analysis.eeg.features import format_scale_name
from gazewave.analysis.gaze.events import detect_eye_events, uses_tracker_events
from gazewave.analysis.preprocessing import derived_eeg, derived_files, derived_tables
from gazewave.analysis.preprocessing.aligned_recording import AlignedRecording
from gazewave.analysis.preprocessing.imported_recording import load_aligned_recording
from gazewave.analysis.preprocessing.results import PreprocessingResult
from gazewave.analysis.preprocessing.trial_measures import measure_trials
from gazewave.analysis.sync.lag import measure_lag
from gazewave.core.eeg_findings import ComponentOverride, Overrides
from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_atomic_directory, remove_directory, write_json
from gazewave.core.lag import Lag
from gazewave.protocols.trial import Outcome
from gazewave.study.decisions import ReviewDecisions
from gazewave.study.derivatives.summary import (
    SUMMARY_FILE,
    EegSummary,
    GazeSummary,
    InputDigests,
    PreprocessingSummary,
    compute_input_digests,
    read_preprocessing_inputs,
)
from gazewave.study.layout import RecordingSource, Study
from gazewave.study.settings.study import AnalysisSettings


def preprocess_recording(study: Study, recording: RecordingSource) -> PreprocessingSummary:
    """Preprocess `recording`, replace its derivatives in `study`, and return their summary."""
    settings = study.settings.analysis
    preprocessing_inputs = read_preprocessing_inputs(study, recording)
    provenance = compute_input_digests(study, recording, preprocessing_inputs)
    aligned = load_aligned_recording(recording, preprocessing_inputs.decided)
    result = PreprocessingResult(
        aligned, settings, make_overrides(preprocessing_inputs.decided), notes=list(aligned.notes)
    )
    _add_eye_events(result)
    _measure_and_correct_lag(result)
    result.clean = _run_eeg_cleaning(result, recording.record.simulated)
    if aligned.eeg and result.clean:
        result.grid = derived_eeg.make_output_grid(aligned.eeg, result.clean)
    result.trials = measure_trials(result, preprocessing_inputs)
    compute_evoked_responses(result)

    output_directory = study.get_derivatives_directory(recording)
    _remove_derivatives(output_directory)
    with create_atomic_directory(output_directory) as temporary_directory:
        trial_rows = derived_tables.write_tables(temporary_directory, recording, result)
        eeg_scale = format_scale_name(settings)
        if result.clean and not result.clean.raw.info["highpass"]:
            eeg_scale += ", high-pass skipped"
        scanpath_count = derived_files.write_scanpaths(
            temporary_directory, recording, result, eeg_scale
        )
        derived_files.write_review(temporary_directory, result)
        derived_eeg.write_eeg(temporary_directory, result, trial_rows)
        file_names = sorted(
            path.relative_to(temporary_directory).as_posix()
            for path in temporary_directory.rglob("*")
            if path.is_file()
        )
        provenance = provenance.model_copy(update={"files": tuple(file_names)})
        summary = _make_summary(result, provenance, recording.record.simulated, scanpath_count)
        write_json(temporary_directory / SUMMARY_FILE, summary.model_dump(mode="json"))
    return summary


def make_overrides(decisions: ReviewDecisions) -> Overrides:
    """Return the channel and component overrides that are current in `decisions`."""
    components = sorted(
        decisions.get_active("component").values(), key=lambda decision: decision.at
    )
    return Overrides(
        channels={
            name: decision.choice == "reject"
            for name, decision in decisions.get_active("channel").items()
        },
        components=tuple(
            ComponentOverride(weights=decision.weights, remove=decision.choice == "reject")
            for decision in components
        ),
    )


def _remove_derivatives(directory: Path) -> None:
    remove_directory(directory)
    # Windows cannot remove an open file, such as a table that is open in a spreadsheet.
    if locked_files := sorted(path for path in directory.rglob("*") if path.is_file()):
        raise GazewaveError(
            f"{locked_files[0]} cannot be replaced. Close the program that has it open, and try "
            "again."
        )


def _add_eye_events(result: PreprocessingResult) -> None:
    if gaze := result.aligned.gaze:
        events = detect_eye_events(gaze, result.aligned.px_per_deg, result.settings)
        result.gaze = result.lag_corrected_gaze = replace(gaze, events=tuple(events))


def _measure_and_correct_lag(result: PreprocessingResult) -> None:
    """Set the lag of `result` and its lag-corrected gaze.

    The lag does not show which stream is late, so gaze is shifted only where it is combined with
    EEG.
    """
    eeg = result.aligned.eeg
    gaze = result.gaze
    if not (eeg and gaze):
        return
    if gaze.corrections and gaze.corrections[-1].method == "signals":
        # The alignment removed the lag, so measuring it again would give a misleading zero.
        result.lag = Lag(reason="the two files were aligned by these same signals.")
        return
    result.lag = measure_lag(eeg, gaze) if len(gaze.time_s) else Lag(reason="gaze has no samples.")
    if correction := result.lag.correction:
        result.lag_corrected_gaze = gaze.apply_correction(correction)
    elif result.aligned.is_roughly_aligned:
        result.lag_corrected_gaze = None
        result.notes.append(
            "Only start times align EEG and gaze, which is too imprecise for fixation-locked EEG."
        )


def _run_eeg_cleaning(result: PreprocessingResult, simulated: bool) -> CleanEeg | None:
    """Return the cleaned EEG of `result`, or None with a note if it cannot be cleaned."""
    aligned = result.aligned
    gaze = result.lag_corrected_gaze
    if not (aligned.eeg and aligned.trials):
        return None
    task_s = (
        min(presentation.onset_s for presentation in aligned.trials),
        max(presentation.offset_s for presentation in aligned.trials),
    )
    sampled_gaze = gaze if gaze and len(gaze.time_s) else None
    events = gaze.events if gaze else ()
    try:
        clean = clean_eeg(
            aligned.eeg, result.settings, task_s, sampled_gaze, events, result.overrides, simulated
        )
    except GazewaveError as error:
        result.notes.append(f"The EEG is not used. {error}")
        return None
    result.notes += clean.notes
    return clean


def _make_summary(
    result: PreprocessingResult, inputs: InputDigests, simulated: bool, scanpath_count: int
) -> PreprocessingSummary:
    aligned = result.aligned
    task_trials = [trial for trial in result.trials if trial.is_task_trial]
    outcomes = Counter(trial.answer.outcome for trial in task_trials)
    streams = {"eeg": aligned.eeg, "gaze": aligned.gaze}
    start_times_s = [
        stream.time_s[0] for stream in streams.values() if stream and len(stream.time_s)
    ]
    return PreprocessingSummary(
        inputs=inputs,
        simulated=simulated,
        start_s=min(start_times_s or [trial.onset_s for trial in aligned.trials], default=0.0),
        outcomes={outcome.value: outcomes[outcome] for outcome in Outcome},
        excluded={
            trial.presentation.trial.number: trial.exclusion_reason
            for trial in task_trials
            if trial.exclusion_reason
        },
        scanpaths=scanpath_count,
        eeg=_make_eeg_summary(result, result.clean) if result.clean else None,
        gaze=_make_gaze_summary(aligned, result.settings),
        lag=result.lag,
        corrections={name: stream.corrections for name, stream in streams.items() if stream}
        | {"markers": aligned.marker_corrections},
        notes=tuple(dict.fromkeys(result.notes)),
    )


def _make_eeg_summary(result: PreprocessingResult, clean: CleanEeg) -> EegSummary:
    included_trials = [trial for trial in result.trials if not trial.exclusion_reason]
    return EegSummary(
        rate_hz=clean.rate_hz,
        duration_s=len(clean.time_s) / clean.rate_hz,
        channels=len(clean.channels),
        band_hz=(clean.raw.info["highpass"], clean.raw.info["lowpass"]),
        bad_channels={
            channel.label: channel.fault or "by review" for channel in clean.channels if channel.bad
        },
        components=len(clean.components),
        removed=Counter(component.kind for component in clean.components if component.removed),
        epochs=sum(evoked.nave for evoked in result.erps),
        dropped_epochs=Counter(
            trial.no_epoch_reason for trial in included_trials if trial.no_epoch_reason
        ),
        steps=clean.steps,
        epoch_window_s=(result.erps[0].tmin, result.erps[0].tmax) if result.erps else None,
    )


def _make_gaze_summary(aligned: AlignedRecording, settings: AnalysisSettings) -> GazeSummary | None:
    if (gaze := aligned.gaze) is None:
        return None
    spans_s = [
        span_s
        for presentation in aligned.trials
        if presentation.is_counted and not presentation.trial.practice
        for span_s in presentation.spans_s
    ]
    fraction_by_span = {
        span_s: fraction
        for span_s in spans_s
        if (fraction := aligned.compute_lost_fraction(*span_s)) is not None
    }
    fractions = list(fraction_by_span.values())
    durations_s = [end_s - start_s for start_s, end_s in fraction_by_span]
    has_samples = len(gaze.time_s) > 0 and any(durations_s)
    return GazeSummary(
        rate_hz=gaze.rate_hz,
        lost_share=float(np.average(fractions, weights=durations_s)) if has_samples else None,
        trackers_events=uses_tracker_events(gaze, settings),
        knows_degrees=aligned.px_per_deg is not None,
    )
