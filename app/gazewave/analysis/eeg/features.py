"""EEG features: mean, SD and peak count (Abbasi §3.4.2), band powers, and their controls."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import signal

from gazewave.analysis.eeg.cleaning import filtering, valid_samples
from gazewave.analysis.eeg.cleaning.bad_channels import detect_bad_channels
from gazewave.analysis.eeg.cleaning.montage import REGIONS, get_region
from gazewave.analysis.eeg.cleaning.result import CleanEeg, locate_sample_ranges
from gazewave.core.eeg_findings import Overrides
from gazewave.core.geometry import Array
from gazewave.core.health import SIGNAL_WINDOW_S
from gazewave.core.ranges import expand_ranges
from gazewave.core.signals import Eeg, EyeEvent
from gazewave.study.settings.eeg import EegSettings

BANDS_HZ = {"delta": (1, 4), "theta": (4, 8), "alpha": (8, 13), "beta": (13, 30)}
BAND_COLUMNS = tuple(f"{band}_{region}_uv2" for band in BANDS_HZ for region in REGIONS)
_FIXATION_BANDS = (("theta", "frontal"), ("alpha", "occipital"))
_WELCH_WINDOW_S = 2.0
_MIN_CYCLE_COUNT = 2
# A 60 Hz tracker detects a saccade up to two samples late.
_SACCADE_MARGIN_S = 0.035
_HISTORY_S = 10.0
_MIN_CAUSAL_WINDOW_S = 0.1


class EegFeatures(NamedTuple):
    """The absolute mean, standard deviation and peak count of a window, named as table columns."""

    eeg_mean_uv: float
    eeg_sd_uv: float
    eeg_peaks: float


FIXATION_COLUMNS = (
    *EegFeatures._fields,
    *(f"{band}_{region}_uv2" for band, region in _FIXATION_BANDS),
)


def format_scale_name(settings: EegSettings) -> str:
    """Return a name for the feature definition under `settings`.

    Features with different names are never pooled.
    """
    return (
        f"gazewave-2, {settings.highpass_hz:.12g} to {settings.lowpass_hz:.12g} Hz, "
        f"artefacts {settings.artefacts}, bad over {settings.bad_channel_db:.12g} dB, "
        f"margin {settings.task_margin_s:.12g} s"
    )


def compute_eeg_features(window_uv: Array) -> EegFeatures:
    """Return the features of each channel of `window_uv`, (channels, samples), averaged.

    Absolute means are averaged, because the average reference makes the signed means sum to zero. A
    peak is a local maximum whose prominence is at least its channel's standard deviation.
    """
    channel_features = _compute_segment_features(
        window_uv.ravel(), np.full(len(window_uv), window_uv.shape[1])
    )
    return EegFeatures(*channel_features.mean(axis=1).tolist())


def _compute_segment_features(concatenated_uv: Array, lengths: Array) -> Array:
    """Return (3, segments) features of the segments of `lengths` in `concatenated_uv`."""
    starts = np.cumsum(lengths) - lengths
    mean_uv = np.add.reduceat(concatenated_uv, starts) / lengths
    centred_uv = concatenated_uv - np.repeat(mean_uv, lengths)
    sd_uv = np.sqrt(np.add.reduceat(centred_uv**2, starts) / lengths)
    # Infinite separators stop each prominence search, so one call handles all segments.
    separated = np.insert(
        centred_uv / np.repeat(np.where(sd_uv, sd_uv, 1), lengths), starts, np.inf
    )
    peaks, _ = signal.find_peaks(separated, height=(None, np.finfo(float).max), prominence=1)
    separator_indices = np.append(starts + np.arange(len(starts)), len(separated))
    return np.array([np.abs(mean_uv), sd_uv, np.diff(np.searchsorted(peaks, separator_indices))])


def compute_ocular_features(clean: CleanEeg, start_s: float, end_s: float) -> EegFeatures | None:
    """Return the features of the blink and saccade components of `clean`, `start_s` to `end_s`.

    This is the control for information that comes from the eyes. None if it is unavailable.
    """
    window_uv = clean.get_ocular_window_uv(start_s, end_s)
    return None if window_uv is None else compute_eeg_features(window_uv)


def compute_band_powers(clean: CleanEeg, start_s: float, end_s: float) -> dict[str, float | None]:
    """Return `BAND_COLUMNS` of `clean` from `start_s` to `end_s`, by Welch's method (1967).

    Each value is a band's power in µV², averaged over a region's good channels. It is None if EEG
    is missing, the region has no good channel, the filter attenuates the band, or the window is
    shorter than two cycles of the band's lower edge.
    """
    powers: dict[str, float | None] = dict.fromkeys(BAND_COLUMNS)
    window_uv = clean.get_window_uv(start_s, end_s)
    if window_uv is None:
        return powers
    length = min(window_uv.shape[1], round(_WELCH_WINDOW_S * clean.rate_hz))
    frequencies_hz, density = signal.welch(window_uv, clean.rate_hz, nperseg=length)
    regions = np.array([get_region(label) for label in clean.good_labels])
    bin_width_hz = clean.rate_hz / length
    for band, (low_hz, high_hz) in BANDS_HZ.items():
        is_long_enough = window_uv.shape[1] + 1 >= _MIN_CYCLE_COUNT * clean.rate_hz / low_hz
        if not (is_long_enough and _is_in_pass_band(clean, band)):
            continue
        # A bin on a band's edge is split between the two bands.
        upper_edges_hz = np.minimum(frequencies_hz + bin_width_hz / 2, high_hz)
        lower_edges_hz = np.maximum(frequencies_hz - bin_width_hz / 2, low_hz)
        power = density @ (upper_edges_hz - lower_edges_hz).clip(0)
        for region in set(regions) - {None}:
            powers[f"{band}_{region}_uv2"] = float(power[regions == region].mean())
    return powers


def _is_in_pass_band(clean: CleanEeg, band: str) -> bool:
    low_hz, high_hz = BANDS_HZ[band]
    return clean.raw.info["highpass"] <= low_hz and high_hz <= clean.raw.info["lowpass"]


def compute_fixation_features(
    clean: CleanEeg, onsets_s: Array, durations_s: Array
) -> dict[str, Array]:
    """Return `FIXATION_COLUMNS` of `clean` for the fixations at `onsets_s` with `durations_s`.

    Each array has shape (fixations,), with NaN where there is no value. A fixation is too short for
    a spectrum, so band power is the mean square of the band-passed recording. That filter extends
    about half a second to either side.
    """
    onsets_s = np.asarray(onsets_s, float)
    first, end, is_complete = clean.locate_windows(onsets_s, onsets_s + durations_s)
    table = np.full((len(FIXATION_COLUMNS), len(onsets_s)), np.nan)
    # The values are views of the rows of `table`.
    columns = dict(zip(FIXATION_COLUMNS, table, strict=True))
    if not is_complete.any():
        return columns

    rows = clean.good_rows
    lengths = (end - first)[is_complete]
    starts = np.cumsum(lengths) - lengths
    sample_indices = expand_ranges(first[is_complete], end[is_complete])
    channel_features = (
        _compute_segment_features(1e6 * clean.raw.get_data([row])[0, sample_indices], lengths)
        for row in rows
    )
    table[: len(EegFeatures._fields), is_complete] = sum(channel_features) / len(rows)

    regions = np.array([get_region(label) for label in clean.good_labels])
    for band, region in _FIXATION_BANDS:
        region_rows = rows[regions == region]
        if not (len(region_rows) and _is_in_pass_band(clean, band)):
            continue
        taps = filtering.design_fir(
            clean.rate_hz, *BANDS_HZ[band], l_trans_bandwidth=2, h_trans_bandwidth=2
        )
        filtered_rows = (
            filtering.apply_filter(clean.raw.get_data([row]), clean.gaps, taps)
            for row in region_rows
        )
        total_power = sum((1e6 * row[0, sample_indices]) ** 2 for row in filtered_rows)
        column = columns[f"{band}_{region}_uv2"]
        column[is_complete] = np.add.reduceat(total_power / len(region_rows), starts) / lengths
        margin = len(taps) // 2
        column[clean.overlaps_bad_segment(first - margin, end + margin)] = np.nan
    return columns


def find_presaccadic_end_s(start_s: float, end_s: float, eye_events: Sequence[EyeEvent]) -> float:
    """Return the latest time up to `end_s` that keeps a window from `start_s` free of saccades.

    A blink in `eye_events` also ends the window, since it could hide a saccade.
    """
    onsets_s = [
        event.onset_s - _SACCADE_MARGIN_S
        for event in eye_events
        if event.kind in ("saccade", "blink") and event.onset_s + event.duration_s > start_s
    ]
    return max(start_s, min([end_s, *onsets_s]))


def compute_causal_features(
    eeg: Eeg, settings: EegSettings, start_s: float, end_s: float, overrides: Overrides
) -> EegFeatures | None:
    """Return the features of unprocessed `eeg` from `start_s`, using no sample from `end_s` on.

    The band-pass of `settings` is causal. Bad channels are detected on the window and the 10 s
    before it, subject to `overrides`. No component is removed, since ICA and projectors are fitted
    on the entire recording. None if the window is too short or incomplete.
    """
    history = valid_samples.crop_eeg(eeg, start_s - _HISTORY_S, end_s)
    history = valid_samples.remove_filler_samples(
        replace(history, rate_hz=valid_samples.estimate_rate_hz(history))
    )
    # A bad segment restarts the filter, as a gap does.
    ranges = valid_samples.find_unmarked_ranges(history)
    if not ranges or ranges[-1].stop < len(history.time_s):
        return None
    history = replace(
        valid_samples.crop_eeg(history, history.time_s[ranges[-1].start], end_s), bad_segments=()
    )
    # Bad-channel detection needs one full window, and a few samples allow for rounding.
    if (
        end_s - start_s < _MIN_CAUSAL_WINDOW_S
        or len(history.time_s) < SIGNAL_WINDOW_S * history.rate_hz + 4
    ):
        return None
    first, end, is_complete = locate_sample_ranges(
        history.time_s, history.gaps, history.rate_hz, start_s, end_s
    )
    if not is_complete:
        return None
    band_hz = filtering.get_band_hz(settings, history.rate_hz)
    values_uv = filtering.apply_causal_filter(history.values_uv, history.rate_hz, *band_hz)
    channels = detect_bad_channels(history, values_uv, settings.bad_channel_db, overrides.channels)
    good_rows = [history.labels.index(channel.label) for channel in channels if not channel.bad]
    window_uv = values_uv[good_rows, first:end]
    if len(good_rows) > 1:
        window_uv -= window_uv.mean(axis=0)
    return compute_eeg_features(window_uv) if good_rows else None
