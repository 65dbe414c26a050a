"""Compute a recording's epochs, ERPs and fixation-related potentials from its included trials."""

import numpy as np

from gazewave.analysis.eeg.cleaning.result import CleanEeg
from gazewave.analysis.eeg.deconvolution import FIXATION, deconvolve_responses
from gazewave.analysis.eeg.epochs import average_by_condition, extract_epochs, validate_epochs
from gazewave.analysis.preprocessing.results import PreprocessingResult
from gazewave.core.errors import GazewaveError

CORRECTED_COMMENT = "corrected for overlap"
UNCORRECTED_COMMENT = "plain average"
# With more conditions than this, the labels identify single trials, such as image names.
_MAX_CONDITION_COUNT = 24
_MIN_FIXATION_COUNT = 20
_NUISANCE_MARKERS = ("slide_off", "cross_on", "cue_on", "feedback")


def compute_evoked_responses(result: PreprocessingResult) -> None:
    """Set the epochs, ERPs and fixation-related potentials of `result`, where it can have them."""
    if result.clean and result.aligned.has_exact_onsets:
        _compute_erps(result, result.clean)
    if result.clean and result.lag_corrected_gaze:
        try:
            _compute_frps(result, result.clean)
        except GazewaveError as error:
            result.notes.append(f"There is no fixation-related potential. {error}")


def _compute_erps(result: PreprocessingResult, clean: CleanEeg) -> None:
    onsets_s = np.array([trial.presentation.onset_s for trial in result.trials])
    _, drop_reasons = validate_epochs(clean, onsets_s, result.settings)
    for trial, reason in zip(result.trials, drop_reasons, strict=True):
        trial.auto_no_epoch_reason = reason or ""
        # Review can override only the amplitude criterion.
        is_overridden = reason == "amplitude" and trial.decision and trial.decision.choice == "keep"
        trial.no_epoch_reason = "" if is_overridden else trial.auto_no_epoch_reason
    included_trials = [
        trial for trial in result.trials if not (trial.exclusion_reason or trial.no_epoch_reason)
    ]
    if not included_trials:
        return
    labels = [trial.presentation.trial.condition for trial in included_trials]
    no_rejection = result.settings.model_copy(update={"reject_uv": np.inf})
    epoching = extract_epochs(
        clean, [trial.presentation.onset_s for trial in included_trials], labels, no_rejection
    )
    for trial, reason in zip(included_trials, epoching.drop_reasons, strict=True):
        trial.no_epoch_reason = reason or ""
    result.epochs = epoching.epochs
    # Counted before rejection, so that rejected epochs do not decide whether ERPs are pooled.
    conditions = {
        trial.presentation.trial.condition for trial in result.trials if trial.is_task_trial
    }
    if result.epochs is not None and len(conditions) > _MAX_CONDITION_COUNT:
        result.erps = [result.epochs.average()]
        result.erps[0].comment = "trial"
    else:
        result.erps = list(average_by_condition(epoching).values())


def _compute_frps(result: PreprocessingResult, clean: CleanEeg) -> None:
    assert result.lag_corrected_gaze is not None
    fixations_s = np.array(
        [event.onset_s for event in result.lag_corrected_gaze.events if event.kind == "fixation"]
    )
    is_included = np.zeros(len(fixations_s), bool)
    for trial in result.trials:
        if trial.has_usable_gaze:
            for span_s in trial.presentation.spans_s:
                first, end = np.searchsorted(fixations_s, span_s)
                is_included[first:end] = True
    # Excluded fixations are modelled too, or their responses would remain in the estimate.
    stimuli_s = {"other fixation": fixations_s[~is_included].tolist()} | {
        name: [marker.onset_s for marker in result.aligned.markers if marker.label == name]
        for name in _NUISANCE_MARKERS
    }
    if result.aligned.has_exact_onsets:
        stimuli_s["trial"] = [presentation.onset_s for presentation in result.aligned.trials]
    responses = deconvolve_responses(clean, fixations_s[is_included], stimuli_s, result.settings)
    response = responses.get(FIXATION)
    if response and response.corrected.nave >= _MIN_FIXATION_COUNT:
        response.corrected.comment = CORRECTED_COMMENT
        response.uncorrected.comment = UNCORRECTED_COMMENT
        result.frps = [response.corrected, response.uncorrected]
