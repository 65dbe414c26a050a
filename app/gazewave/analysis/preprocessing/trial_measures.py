"""Decide which trials of a recording are excluded, and compute their gaze and EEG measures."""

from collections.abc import Sequence

import numpy as np

from gazewave.analysis.eeg import features
from gazewave.analysis.gaze.measures import clip_fixations, measure_pupil
from gazewave.analysis.preprocessing.results import MeasuredTrial, PreprocessingResult
from gazewave.core.formatting import format_list
from gazewave.core.signals import EyeEvent, GazeSignal
from gazewave.protocols.trial import Outcome, Shown
from gazewave.study.decisions import Decision
from gazewave.study.derivatives.summary import PreprocessingInputs

EEG_COLUMNS = (
    *features.EegFeatures._fields,
    *features.BAND_COLUMNS,
    *(
        f"{prefix}_{name}"
        for prefix in ("ocular", "early")
        for name in features.EegFeatures._fields
    ),
    "early_s",
)
# Blinks within this margin of a trial still affect its pupil size.
_EVENT_MARGIN_S = 1.0
# Eye events that are this close count as consecutive.
_MAX_EVENT_GAP_S = 1e-3


class _EyeEventIndex:
    """Sorted onsets and end times, for finding the eye events near a trial by binary search."""

    def __init__(self, gaze: GazeSignal | None) -> None:
        self._events = gaze.events if gaze else ()
        self._onsets_s = np.array([event.onset_s for event in self._events])
        self._ends_s = np.maximum.accumulate(
            self._onsets_s + [event.duration_s for event in self._events]
        )

    def find_near(self, start_s: float, end_s: float) -> tuple[EyeEvent, ...]:
        """Return the events within `_EVENT_MARGIN_S` of the interval from `start_s` to `end_s`."""
        first_index = np.searchsorted(self._ends_s, start_s - _EVENT_MARGIN_S)
        return self._events[first_index : np.searchsorted(self._onsets_s, end_s + _EVENT_MARGIN_S)]


def measure_trials(result: PreprocessingResult, inputs: PreprocessingInputs) -> list[MeasuredTrial]:
    """Return each trial of `result` with its exclusion status, gaze measures and EEG features.

    `inputs` supplies review decisions, reruns and quality faults. Warnings are appended to
    `result.notes`.
    """
    event_index = _EyeEventIndex(result.gaze)
    corrected_event_index = _EyeEventIndex(result.lag_corrected_gaze)
    decisions = _match_decisions(result, inputs)
    trials = []
    for presentation in result.aligned.trials:
        onset_s = presentation.onset_s
        offset_s = presentation.offset_s
        decision = decisions.get(presentation.trial.number)
        trial = _make_trial(presentation, decision, result, inputs)
        if result.gaze:
            events = event_index.find_near(onset_s - result.settings.pupil_baseline_s, offset_s)
            _measure_gaze(trial, result, result.gaze, events)
        if result.clean and not presentation.pauses_s:
            _measure_eeg(trial, result, corrected_event_index.find_near(onset_s, offset_s))
        trials.append(trial)
    _note_missing_measures(trials, result)
    return trials


def _match_decisions(
    result: PreprocessingResult, inputs: PreprocessingInputs
) -> dict[int, Decision]:
    """Return the review decisions by trial number, and note those that match no trial."""
    onsets_s = {
        presentation.trial.number: presentation.onset_s
        for presentation in result.aligned.trials
        if not presentation.trial.practice
    }
    numbering = onsets_s, result.epoch_start_s, result.aligned.has_fixed_trials
    unmatched_keys = [
        decision.key
        for decision in inputs.decided.get_active("trial").values()
        if decision.find_trial_number(*numbering) is None
    ]
    if unmatched_keys:
        result.notes.append(
            f"No trial begins where trial {format_list(unmatched_keys)} did, so review is void "
            "there."
        )
    return inputs.decided.match_trials(*numbering)


def _make_trial(
    presentation: Shown,
    decision: Decision | None,
    result: PreprocessingResult,
    inputs: PreprocessingInputs,
) -> MeasuredTrial:
    """Return `presentation` with its answer and automatic exclusion reason, but no measures."""
    number = presentation.trial.number
    answer = result.aligned.score_trial(presentation)
    is_reviewable = False
    if presentation.trial.practice:
        reason = "practice"
    elif not presentation.is_counted:
        reason = "shown again"
    elif number in inputs.replaced:
        reason = f"replaced by run {inputs.replaced[number]}"
    else:
        is_reviewable = True
        if answer.outcome is Outcome.LOST and result.aligned.needs_gaze:
            reason = "gaze lost"
        elif presentation.has_typing:
            reason = "someone was typing"
        else:
            reason = ""
    is_task_trial = presentation.is_counted and not presentation.trial.practice
    return MeasuredTrial(
        presentation,
        answer,
        decision=decision,
        auto_exclusion_reason=reason,
        is_reviewable=is_reviewable,
        faults=inputs.faults.get(number, ()) if is_task_trial else (),
    )


def _note_missing_measures(trials: Sequence[MeasuredTrial], result: PreprocessingResult) -> None:
    included_trials = [trial for trial in trials if not trial.exclusion_reason]
    paused_count = sum(bool(trial.presentation.pauses_s) for trial in included_trials)
    missing_count = sum(trial.eeg is None for trial in included_trials) - paused_count
    if paused_count:
        result.notes.append(
            f"Play was paused in {paused_count} of the trials, which have no pupil size or EEG "
            "features for the whole trial."
        )
    if result.clean and missing_count:
        state = "missing or marked bad" if len(result.clean.bad_sample_indices) else "missing"
        result.notes.append(
            f"EEG is {state} in {missing_count} of the trials, which have no features."
        )


def _measure_gaze(
    trial: MeasuredTrial,
    result: PreprocessingResult,
    gaze: GazeSignal,
    events: tuple[EyeEvent, ...],
) -> None:
    """Set the fixations of `trial`, and add its eye event counts and pupil size to its measures."""
    onset_s = trial.presentation.onset_s
    offset_s = trial.presentation.offset_s
    spans_s = trial.presentation.spans_s
    lost_fraction = result.aligned.compute_lost_fraction(onset_s, offset_s)
    if trial.presentation.pauses_s:
        lost_fraction = trial.presentation.compute_time_average(gaze.samples.compute_lost_fraction)
    if len(gaze.time_s) and lost_fraction is None:
        return
    trial.fixations = [
        fixation for span_s in spans_s for fixation in clip_fixations(events, *span_s)
    ]
    trial.measures["fixations"] = len(trial.fixations)
    if len(gaze.time_s):
        event_kinds = [
            event.kind
            for start_s, end_s in spans_s
            for event in events
            if start_s <= event.onset_s < end_s
        ]
        trial.measures |= {
            "saccades": event_kinds.count("saccade"),
            "blinks": event_kinds.count("blink"),
            "gaze_lost_share": lost_fraction,
        }
    if len(gaze.time_s) and not trial.presentation.pauses_s:
        pupil = measure_pupil(gaze, events, onset_s, offset_s, result.settings.pupil_baseline_s)
        trial.measures |= {
            "pupil_mean": pupil.mean,
            "pupil_change": pupil.change,
            "pupil_unit": gaze.pupil_unit or None,
        }


def _measure_eeg(
    trial: MeasuredTrial, result: PreprocessingResult, events: tuple[EyeEvent, ...]
) -> None:
    """Add EEG features, and their ocular and pre-saccade controls, to `trial.measures`."""
    clean = result.clean
    eeg = result.aligned.eeg
    span_s = (trial.presentation.onset_s, trial.presentation.offset_s)
    assert clean is not None and eeg is not None
    if (window_uv := clean.get_window_uv(*span_s)) is None:
        return
    trial.eeg = features.compute_eeg_features(window_uv)
    trial.measures |= trial.eeg._asdict() | features.compute_band_powers(clean, *span_s)
    controls = {"ocular": features.compute_ocular_features(clean, *span_s)}
    # The time of the first saccade is known only if the eyes were tracked at trial onset.
    if result.lag_corrected_gaze and any(
        event.onset_s <= span_s[0] < event.onset_s + event.duration_s for event in events
    ):
        end_s = features.find_presaccadic_end_s(*span_s, events)
        end_s = min(end_s, _find_tracking_end_s(events, span_s[0]))
        early = features.compute_causal_features(
            eeg, result.settings, span_s[0], end_s, result.overrides
        )
        controls["early"] = early
        trial.measures["early_s"] = end_s - span_s[0] if early else None
    for prefix, values in controls.items():
        feature_values = values._asdict() if values else {}
        trial.measures |= {f"{prefix}_{name}": value for name, value in feature_values.items()}


def _find_tracking_end_s(events: tuple[EyeEvent, ...], start_s: float) -> float:
    """Return the end of the uninterrupted sequence of `events` that covers `start_s`."""
    end_s = start_s
    for event in events:
        if event.onset_s <= end_s + _MAX_EVENT_GAP_S:
            end_s = max(end_s, event.onset_s + event.duration_s)
    return end_s
