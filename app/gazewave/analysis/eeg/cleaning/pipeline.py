"""Run the steps of EEG cleaning in order (Abbasi §3.3 and §3.5.2)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import mne
import numpy as np
from scipy import ndimage

from gazewave.analysis.eeg.cleaning import filtering, ica, methods_text, montage, valid_samples
from gazewave.analysis.eeg.cleaning.bad_channels import OUTLIER_UV, detect_bad_channels
from gazewave.analysis.eeg.cleaning.blink_gating import extract_ocular_activity
from gazewave.analysis.eeg.cleaning.classification import MIN_CHANNEL_COUNT
from gazewave.analysis.eeg.cleaning.ica import MIN_FIT_S, Decomposition
from gazewave.analysis.eeg.cleaning.reference_signals import (
    detect_pulse,
    make_electrode_references,
    make_tracker_references,
)
from gazewave.analysis.eeg.cleaning.result import ArtifactSources, CleanEeg
from gazewave.core.eeg_findings import Overrides
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.geometry import Array
from gazewave.core.signals import Eeg, Event, EyeEvent, GazeSignal
from gazewave.study.settings.eeg import EegSettings

_FIT_HIGHPASS_HZ = 1.0
# The stop band starts at 1.25 times the low-pass edge, so twice that rate causes no aliasing.
_FIT_RATE_PER_LOWPASS = 2.5
_MIN_FIT_RATE_HZ = 80.0
# An EOG or ECG channel that varies less is flat.
_MIN_AUXILIARY_SD_UV = 0.1


def clean_eeg(
    eeg: Eeg,
    settings: EegSettings,
    task_s: tuple[float, float] | None,
    gaze: GazeSignal | None,
    eye_events: Sequence[EyeEvent],
    overrides: Overrides,
    simulated: bool = False,
) -> CleanEeg:
    """Filter `eeg`, exclude bad channels, re-reference, and remove artifact components.

    `task_s` (start, end), `gaze` and `eye_events` are on the EEG's clock. If `task_s` is None, the
    entire recording is retained. `settings` selects the pass band and removal method, `overrides`
    has the reviewer's decisions, and `simulated` marks the output as simulated data.
    """
    _validate_channels(eeg)
    log = methods_text.CleaningLog(settings)
    rate_hz = valid_samples.estimate_rate_hz(eeg)
    log.log_sampling_rate(eeg.rate_hz, rate_hz)
    eeg = replace(eeg, rate_hz=rate_hz)
    band_hz = filtering.select_band_hz(eeg, settings)
    # An epoched file is not cropped, since that could cut into its first or last epoch.
    task_s = None if eeg.epoch_window_s else task_s
    eeg, values_uv = _crop_and_filter(eeg, settings, band_hz, task_s, log)
    bad_mask = valid_samples.find_bad_samples(eeg)
    log.log_bad_segments(bad_mask.sum() / rate_hz)

    channels = detect_bad_channels(eeg, values_uv, settings.bad_channel_db, overrides.channels)
    log.log_bad_channels(eeg.name, channels, overrides.channels)
    labels = [channel.label for channel in channels if not channel.bad]
    good_rows = [eeg.labels.index(label) for label in labels]

    # Re-reference first, so that topographies do not depend on the amplifier's reference.
    # The removed activity then sums to zero over the channels, which preserves the reference.
    _apply_average_reference(values_uv, good_rows)

    fit_rate_hz = max(_FIT_RATE_PER_LOWPASS * settings.lowpass_hz, _MIN_FIT_RATE_HZ)
    stride = max(1, int(rate_hz / fit_rate_hz))
    decimated = _decimate_eeg(eeg, values_uv, stride)
    decomposition = _fit_components(
        decimated, good_rows, settings, band_hz[0], gaze, eye_events, log
    )
    findings, unmatched_choices = ica.apply_choices(decomposition, labels, overrides.components)
    log.log_components(findings, unmatched_choices)

    unmixing = np.zeros((len(findings), len(values_uv)))
    unmixing[:, good_rows] = decomposition.unmixing
    display_sources_uv = (unmixing @ decimated.values_uv).astype(np.float32)
    source_indices = [
        finding.number - 1 for finding in findings if finding.removed or finding.auto_removed
    ]
    sources = ArtifactSources(
        tuple(findings[index] for index in source_indices),
        decomposition.topographies[:, source_indices],
        unmixing[source_indices] @ values_uv,
    )
    for finding, source_uv in zip(sources.findings, sources.sources_uv, strict=True):
        if finding.kind == "blink" and finding.removed and settings.artefacts == "ica":
            source_uv[:] = extract_ocular_activity(source_uv, eeg.gaps, rate_hz, bad_mask)
            # The Review page adds this back to draw the EEG before removal.
            display_sources_uv[finding.number - 1] = source_uv[::stride]
    _subtract_removed_sources(values_uv, good_rows, sources)

    log.log_reference(len(good_rows))
    # A subsample is enough for a median.
    medians_uv = [np.median(np.abs(values_uv[row, :: 7 * stride])) for row in good_rows]
    log.check_amplitude(float(np.median(medians_uv)))

    values_uv *= 1e-6
    bad_labels = [channel.label for channel in channels if channel.bad]
    bad_labels += [eeg.labels[row] for row in eeg.bad_channel_indices if eeg.kinds[row] != "eeg"]
    raw = _create_raw(eeg, values_uv, band_hz, bad_labels)
    if simulated or "simulated" in eeg.name.lower():
        raw.info["description"] = "Simulated data"
    return CleanEeg(
        raw=raw,
        time_s=eeg.time_s,
        gaps=eeg.gaps,
        bad_segments=eeg.bad_segments,
        bad_sample_indices=np.flatnonzero(bad_mask),
        epoch_window_s=eeg.epoch_window_s,
        channels=channels,
        components=findings,
        display_sources_uv=display_sources_uv,
        display_time_s=decimated.time_s,
        sources=sources,
        notes=tuple(log.notes),
        steps=tuple(log.steps),
    )


def _validate_channels(eeg: Eeg) -> None:
    if "eeg" not in eeg.kinds:
        raise GazewaveError(f"{eeg.name} has no scalp channel to clean.")
    if duplicate_labels := [label for label, count in Counter(eeg.labels).items() if count > 1]:
        raise GazewaveError(
            f"{eeg.name} has several channels called {format_list(duplicate_labels)}. Give each a "
            "unique name."
        )


def _crop_and_filter(
    eeg: Eeg,
    settings: EegSettings,
    band_hz: tuple[float, float | None],
    task_s: tuple[float, float] | None,
    log: methods_text.CleaningLog,
) -> tuple[Eeg, Array]:
    """Return `eeg` cropped to the task and its margins, and those samples filtered, in µV.

    The filter also reads the samples on either side of the window, to avoid edge artifacts.
    """
    taps = filtering.design_fir(eeg.rate_hz, *band_hz)
    start_s, end_s = task_s or (-np.inf, np.inf)
    start_s = start_s - settings.task_margin_s
    end_s = end_s + settings.task_margin_s
    padding_s = len(taps) / eeg.rate_hz / 2
    padded = valid_samples.crop_eeg(eeg, start_s - padding_s, end_s + padding_s)
    recorded_count = len(valid_samples.crop_eeg(padded, start_s, end_s).time_s)
    padded = valid_samples.remove_filler_samples(padded)
    window = valid_samples.crop_eeg(padded, start_s, end_s)
    if not len(window.time_s):
        raise GazewaveError(
            f"{eeg.name} contains no EEG{' from the time of the task' if task_s else ''}. "
            "Check that it is the right recording, on the right clock."
        )
    log.log_filter(eeg.rate_hz, band_hz, len(taps))
    log.log_retained_window(window, task_s, recorded_count - len(window.time_s))
    first_index = np.searchsorted(padded.time_s, start_s)
    selection = slice(first_index, first_index + len(window.time_s))
    return window, filtering.filter_eeg(padded, band_hz, selection)


def _apply_average_reference(values_uv: Array, good_rows: list[int]) -> None:
    """Subtract the mean of `good_rows` from each of them in place, unless there is only one."""
    if len(good_rows) > 1:
        average_uv = sum(values_uv[row] for row in good_rows) / len(good_rows)
        for row in good_rows:
            values_uv[row] -= average_uv


def _decimate_eeg(eeg: Eeg, filtered_uv: Array, stride: int) -> Eeg:
    """Return `eeg` with a view of each `stride`-th sample of `filtered_uv` as its values."""
    time_s = eeg.time_s[::stride]
    # Each gap is rounded up to the next retained sample. One after the last sample is dropped.
    gaps = np.setdiff1d(-(-eeg.gaps // stride), len(time_s))
    # Widened, so that rounding to the lower rate leaves no bad sample unmarked.
    bad_segments = tuple(
        Event(onset_s - stride / eeg.rate_hz, label, duration_s + 2 * stride / eeg.rate_hz)
        for onset_s, label, duration_s in eeg.bad_segments
    )
    return replace(
        eeg,
        rate_hz=eeg.rate_hz / stride,
        time_s=time_s,
        values_uv=filtered_uv[:, ::stride],
        gaps=gaps,
        bad_segments=bad_segments,
    )


def _subtract_removed_sources(
    values_uv: Array, good_rows: list[int], sources: ArtifactSources
) -> None:
    """Subtract the `sources` that are marked as removed from `good_rows`, in place."""
    is_removed = np.array([finding.removed for finding in sources.findings], bool)
    if is_removed.any():
        for row, weights in zip(good_rows, sources.topographies * is_removed, strict=True):
            values_uv[row] -= weights @ sources.sources_uv


def _fit_components(
    eeg: Eeg,
    good_rows: list[int],
    settings: EegSettings,
    highpass_hz: float,
    gaze: GazeSignal | None,
    eye_events: Sequence[EyeEvent],
    log: methods_text.CleaningLog,
) -> Decomposition:
    """Decompose the `good_rows` of `eeg`. The result is empty if removal is off or impossible."""
    no_components = Decomposition(
        np.empty((len(good_rows), 0)), np.empty((0, len(good_rows))), [], [], np.empty(0)
    )
    if settings.artefacts == "none":
        log.log_skipped_removal("")
        return no_components
    if len(good_rows) < MIN_CHANNEL_COUNT:
        log.log_skipped_removal(
            f"that requires {MIN_CHANNEL_COUNT} good channels, and there are {len(good_rows)}"
        )
        return no_components
    rate_hz = eeg.rate_hz
    highpassed_uv = eeg.values_uv
    if rate_hz < _MIN_FIT_RATE_HZ / 2:
        log.log_skipped_removal(f"that requires a sampling rate of {_MIN_FIT_RATE_HZ / 2:g} Hz")
        return no_components
    if highpass_hz < _FIT_HIGHPASS_HZ:
        highpassed_uv = filtering.filter_eeg(eeg, (_FIT_HIGHPASS_HZ, None))
    fit_uv = highpassed_uv[good_rows]
    labels = [eeg.labels[row] for row in good_rows]
    # Otherwise a mechanical artifact would occupy the components that ocular activity needs.
    outlier_mask = np.maximum(fit_uv.max(axis=0), -fit_uv.min(axis=0)) > OUTLIER_UV
    bad_mask = valid_samples.find_bad_samples(eeg)
    clean_mask = ~(
        ndimage.maximum_filter1d(outlier_mask & ~bad_mask, round(2 * rate_hz)) | bad_mask
    )
    if (clean_s := clean_mask.sum() / rate_hz) < MIN_FIT_S or not fit_uv.any():
        log.log_skipped_removal(
            f"that requires {MIN_FIT_S:g} s of EEG within 1 mV, and there are {clean_s:.0f} s"
        )
        return no_components

    def select_channels(kind: str) -> dict[str, Array]:
        return {
            eeg.labels[row]: row_uv * clean_mask
            for row, row_uv in enumerate(highpassed_uv)
            if eeg.kinds[row] == kind
            and row not in eeg.bad_channel_indices
            and row_uv.std() > _MIN_AUXILIARY_SD_UV
        }

    references = make_tracker_references(eeg.time_s, rate_hz, gaze, eye_events)
    references += make_electrode_references(
        fit_uv * clean_mask, labels, select_channels("eog"), rate_hz
    )
    for label, ecg_uv in select_channels("ecg").items():
        if pulse := detect_pulse(ecg_uv, rate_hz):
            references.append(pulse.to_reference(label, ecg_uv, rate_hz))
    decompose = ica.fit_ica if settings.artefacts == "ica" else ica.fit_projectors
    decomposition = decompose(fit_uv, labels, references, rate_hz, clean_mask)
    log.log_decomposition(
        len(decomposition.kinds), max(_FIT_HIGHPASS_HZ, highpass_hz), clean_s, references
    )
    return decomposition


def _create_raw(
    eeg: Eeg, values_v: Array, band_hz: tuple[float, float | None], bad_labels: list[str]
) -> mne.io.RawArray:
    """Return `values_v`, (channels, samples) in volts, as an MNE object with a template montage."""
    with mne.use_log_level("ERROR"):
        info = mne.create_info(list(eeg.labels), eeg.rate_hz, list(eeg.kinds))
        info["bads"] = bad_labels
        # MNE has no public way to record how an array was filtered.
        with info._unlock():
            info["highpass"] = band_hz[0]
            info["lowpass"] = band_hz[1] or eeg.rate_hz / 2
        raw = mne.io.RawArray(values_v, info)
        scalp_labels = [
            name for name, kind in zip(eeg.labels, eeg.kinds, strict=True) if kind == "eeg"
        ]
        raw.set_montage(montage.make_montage(scalp_labels), on_missing="ignore")
        raw.set_eeg_reference([])
    return raw
