"""Generate a methods paragraph from the preprocessing summary of each recording."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import metadata

from gazewave.analysis.eeg.cleaning.methods_text import BLINK_GATING_TEXT, format_band
from gazewave.core.formatting import format_count, format_list
from gazewave.reports.protocol_text import (
    format_range,
    format_subset,
    list_recordings,
    load_protocol_text,
)
from gazewave.reports.results import RecordingResult
from gazewave.study.derivatives.summary import PreprocessingSummary
from gazewave.study.settings.study import AnalysisSettings


def format_methods(results: Sequence[RecordingResult], settings: AnalysisSettings) -> str:
    """Return the paragraph for `results`, which must be of one task and current with `settings`."""
    summaries = [result.summary for result in results]
    parts = (
        _describe_sessions(results),
        _describe_synchronization(summaries),
        _describe_eeg(summaries, settings),
        _describe_gaze(summaries, settings),
    )
    excluded_count = sum(len(summary.excluded) for summary in summaries)
    trial_count = sum(summary.trial_count for summary in summaries)
    exclusion_sentence = f"Excluded trials: {excluded_count:,} of {trial_count:,}."
    return " ".join(
        (
            *(sentence for part in parts for sentence in part),
            exclusion_sentence,
            *_describe_review(results),
        )
    )


def _describe_review(results: Sequence[RecordingResult]) -> Iterator[str]:
    counts = Counter(
        (decision.kind, decision.choice)
        for result in results
        for _, decision in result.applied_decisions
    )
    if phrases := [
        f"{'kept' if choice == 'keep' else 'rejected'} {format_count(count, kind)}"
        for (kind, choice), count in sorted(counts.items())
    ]:
        yield (
            "These counts follow a review, which overrode the automatic rules and "
            f"{format_list(phrases)}."
        )


def _describe_sessions(results: Sequence[RecordingResult]) -> Iterator[str]:
    noun = "simulated participant" if results[0].summary.simulated else "participant"
    participants_text = format_count(len({result.participant.id for result in results}), noun)
    recordings_text = format_count(len(results), "recording")
    version = metadata.version("gazewave")
    yield f"gazewave {version} was used to analyse {recordings_text} of {participants_text}."
    if recordings := list_recordings(results):
        yield from load_protocol_text(recordings[0].record.protocol).describe_sessions(results)


def _describe_synchronization(summaries: Sequence[PreprocessingSummary]) -> Iterator[str]:
    method_counts = Counter(
        method
        for summary in summaries
        for method in dict.fromkeys(
            correction.method
            for name in ("eeg", "gaze")
            for correction in summary.corrections.get(name, ())
        )
    )
    if method_counts:
        phrases = [
            f"{name.replace('-', ' ')}{format_subset(count, len(summaries))}"
            for name, count in method_counts.items()
        ]
        yield f"Timestamps were corrected by {format_list(phrases)}."
    lags = [summary.lag for summary in summaries if summary.lag]
    if lags_ms := [lag.lag_ms for lag in lags if lag.lag_ms is not None]:
        yield (
            "The remaining lag of gaze behind EEG, measured from the saccades that both show, "
            f"was {format_range(lags_ms, 'z.1f')} "
            f"ms{format_subset(len(lags_ms), len(summaries))}; gaze was shifted by it wherever "
            "it was related to EEG."
        )
    elif lags:
        yield "The remaining lag between EEG and gaze could not be measured."


def _describe_eeg(
    summaries: Sequence[PreprocessingSummary], settings: AnalysisSettings
) -> Iterator[str]:
    if not (eegs := [summary.eeg for summary in summaries if summary.eeg]):
        return
    bands = Counter(
        format_band(eeg.band_hz[0], eeg.band_hz[1] if eeg.band_hz[1] < eeg.rate_hz / 2 else None)
        for eeg in eegs
    )
    band_texts = [f"{band}{format_subset(count, len(eegs))}" for band, count in bands.items()]
    yield (
        f"EEG ({format_range(eeg.channels for eeg in eegs)} channels at "
        f"{format_range((eeg.rate_hz for eeg in eegs), '.4g')} "
        f"Hz){format_subset(len(eegs), len(summaries))} was filtered "
        f"{format_list(band_texts)} "
        f"with a zero-phase FIR (MNE-Python {metadata.version('mne')}). Continuous EEG was kept "
        f"from up to {settings.task_margin_s:g} s before the task to {settings.task_margin_s:g} s "
        "after it."
    )
    yield (
        "Channels that were marked as bad, flat or railed, or whose power spectrum lay over "
        f"{settings.bad_channel_db:g} dB above the median channel's, were excluded "
        f"({format_range(len(eeg.bad_channels) for eeg in eegs)} in each recording)."
    )
    if decomposed_eegs := [eeg for eeg in eegs if eeg.components]:
        method_text = "signal-space projectors"
        if settings.artefacts == "ica":
            method_text = (
                f"ICA ({format_range(eeg.components for eeg in decomposed_eegs)} components, "
                f"fitted on a copy high-passed at {max(1, settings.highpass_hz):g} Hz)"
            )
        yield (
            "Blinks, saccades and heartbeat were detected by "
            f"{method_text}{format_subset(len(decomposed_eegs), len(eegs))}; the number removed "
            f"from each was {format_range(sum(eeg.removed.values()) for eeg in decomposed_eegs)}."
        )
        if any(BLINK_GATING_TEXT in eeg.steps for eeg in decomposed_eegs):
            yield BLINK_GATING_TEXT
    else:
        yield "Blinks, saccades and heartbeat were not removed."
    referenced_count = sum(eeg.channels - len(eeg.bad_channels) > 1 for eeg in eegs)
    if referenced_count:
        yield (
            "The reference was the average of the good "
            f"channels{format_subset(referenced_count, len(eegs))}."
        )
    if windows_s := [eeg.epoch_window_s for eeg in eegs if eeg.epoch_window_s]:
        windows = Counter(
            f"from {1000 * start_s:z.0f} to {1000 * end_s:z.0f} ms" for start_s, end_s in windows_s
        )
        ranges = format_list(
            [f"{text}{format_subset(count, len(windows_s))}" for text, count in windows.items()]
        )
        baseline = ""
        if baseline_count := sum(start_s < 0 for start_s, _ in windows_s):
            baseline = (
                ", baseline-corrected by their mean before the "
                f"onset{format_subset(baseline_count, len(windows_s))}"
            )
        yield (
            f"Epochs ran {ranges}{baseline}; those over "
            f"{settings.reject_uv:g} µV peak to peak were dropped "
            f"({sum(eeg.dropped_epochs.get('amplitude', 0) for eeg in eegs)} in all)."
        )
    if marked_count := sum(eeg.dropped_epochs.get("marked bad", 0) for eeg in eegs):
        yield f"Epochs overlapping a segment marked as bad were dropped ({marked_count} in all)."


def _describe_gaze(
    summaries: Sequence[PreprocessingSummary], settings: AnalysisSettings
) -> Iterator[str]:
    gazes = [summary.gaze for summary in summaries if summary.gaze]
    if detected_gazes := [gaze for gaze in gazes if not gaze.trackers_events]:
        yield (
            "Eye events were detected in gaze at "
            f"{format_range((gaze.rate_hz for gaze in detected_gazes), '.4g')} "
            f"Hz{format_subset(len(detected_gazes), len(summaries))}, by velocity thresholds "
            "that adapt to the noise; fixations lasted at least "
            f"{1000 * settings.shortest_fixation_s:g} ms."
        )
        if unscaled_count := sum(not gaze.knows_degrees for gaze in detected_gazes):
            yield (
                "The screen's geometry was "
                f"unknown{format_subset(unscaled_count, len(detected_gazes))}."
            )
    if tracker_count := len(gazes) - len(detected_gazes):
        yield (
            f"The tracker's own eye events were used{format_subset(tracker_count, len(summaries))}."
        )
