"""Detect bad channels from the power spectra of segments spread over the recording."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from gazewave.analysis.eeg.cleaning.montage import find_periocular_channels
from gazewave.analysis.eeg.cleaning.reference_signals import compute_abs_correlations
from gazewave.analysis.eeg.cleaning.valid_samples import find_bad_samples, find_unmarked_ranges
from gazewave.core.eeg_findings import ChannelFault, ChannelFinding
from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.health import (
    SIGNAL_WINDOW_S,
    Limits,
    SignalQuality,
    classify_signal_quality,
    compute_spectrum,
)
from gazewave.core.montage import project_electrode
from gazewave.core.signals import Eeg

_MAX_SEGMENT_COUNT = 40
# A channel's band power is this quantile over its segments.
_POWER_QUANTILE = 0.75
_DEAD_SEGMENT_FRACTION = 0.1
# The noise of an amplifier input with no electrode connected.
_NOISE_FLOOR_UV = 2.0
_NOISE_FLOOR_FRACTION = 0.1
_MIN_MAINS_UV = Limits().mains_uv
_LOW_BAND_HZ = (1, 20)
_HIGH_BAND_HZ = (20, 40)
_MAINS_BANDS_HZ = ((48, 52), (58, 62))
_MIN_CHANNELS_TO_COMPARE = 3
_MIN_CHANNELS_TO_REREFERENCE = 8
# Blinks and strong rhythms correlate across electrodes. The noise of a loose electrode does not.
_MIN_CORRELATION = 0.5
_MIN_PERIOCULAR_CORRELATION = 0.2
# Neither neural nor ocular activity reaches this amplitude.
OUTLIER_UV = 1000.0
_OUTLIER_FRACTION = 0.02


_FaultsByRow = dict[int, tuple[ChannelFault, str]]
_MIN_SEGMENT_SAMPLE_COUNT = 4


def detect_bad_channels(
    eeg: Eeg, filtered_uv: Array, limit_db: float, overrides: Mapping[str, bool]
) -> tuple[ChannelFinding, ...]:
    """Return a finding for each scalp channel of `eeg`.

    `filtered_uv` is `eeg.values_uv` after the band-pass, with shape (channels, samples). A channel
    is noisy if its band power exceeds the median channel's by `limit_db`. `overrides` maps a label
    to the reviewer's decision, True for bad.
    """
    rows = np.flatnonzero(np.array(eeg.kinds) == "eeg")
    segments = _select_segments(eeg)
    faults = _find_dead_channels(eeg, filtered_uv, rows, segments)
    for row in np.intersect1d(rows, eeg.bad_channel_indices).astype(int):
        # "missing" takes precedence, because review cannot override it.
        if row not in faults or faults[row][0] != "missing":
            faults[row] = "marked bad", "The recording's file marks it as bad."
    live_rows = np.setdiff1d(rows, list(faults))
    metrics = np.full((len(eeg.labels), 3), np.nan)
    if len(live_rows):
        metrics[live_rows], noise_faults = _find_noisy_channels(
            eeg, filtered_uv, live_rows, segments, limit_db
        )
        faults |= noise_faults
    findings = []
    for row in rows:
        label = eeg.labels[row]
        fault, reason = faults.get(row, (None, ""))
        low_db, high_db, mains_uv = (
            None if np.isnan(value) else round(value, 1) for value in metrics[row]
        )
        findings.append(
            ChannelFinding(
                label=label,
                # Review cannot retain a channel with missing values.
                bad=fault == "missing" or overrides.get(label, bool(fault)),
                auto_bad=bool(fault),
                fault=fault,
                reason=reason,
                low_db=low_db,
                high_db=high_db,
                mains_uv=mains_uv,
                position=project_electrode(label),
            )
        )
    return tuple(findings)


def _select_segments(eeg: Eeg) -> list[slice]:
    """Return up to `_MAX_SEGMENT_COUNT` sample ranges of equal length, spread evenly over `eeg`."""
    if not (ranges := find_unmarked_ranges(eeg)):
        raise GazewaveError(f"Every EEG sample of {eeg.name} is in a segment marked as bad.")
    length = round(SIGNAL_WINDOW_S * eeg.rate_hz)
    if eeg.epoch_window_s or eeg.bad_segments:
        # Epochs, and the ranges between bad segments, can all be shorter than the default window.
        lengths = [sample_range.stop - sample_range.start for sample_range in ranges]
        length = min(length, int(np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf")))
    length = max(_MIN_SEGMENT_SAMPLE_COUNT, length)
    # Aligned to the end of each range, so that the latest samples are always included.
    ends: list[int] = []
    for sample_range in ranges:
        remainder = (sample_range.stop - sample_range.start) % length
        ends += range(sample_range.start + remainder + length, sample_range.stop + 1, length)
    if not ends:
        raise GazewaveError(
            f"The EEG of {eeg.name} never runs for {SIGNAL_WINDOW_S:g} s without a gap, which is "
            "too little to clean."
        )
    selected_indices = (
        np.linspace(0, len(ends) - 1, min(len(ends), _MAX_SEGMENT_COUNT)).round().astype(int)
    )
    return [slice(ends[index] - length, ends[index]) for index in selected_indices]


def _find_dead_channels(
    eeg: Eeg, filtered_uv: Array, rows: Array, segments: list[slice]
) -> _FaultsByRow:
    """Return the faults of those `rows` that have missing values or are railed or flat."""
    states = np.array(
        [
            classify_signal_quality(eeg.values_uv[rows, segment].T, eeg.rate_hz, Limits())
            for segment in segments
        ]
    )
    railed_fractions = (states == SignalQuality.RAILED).mean(axis=0)
    flat_fractions = (states == SignalQuality.FLAT).mean(axis=0)
    sd_uv = np.median([filtered_uv[rows, segment].std(axis=1) for segment in segments], axis=0)
    noise_floor_uv = min(_NOISE_FLOOR_UV, _NOISE_FLOOR_FRACTION * np.median(sd_uv))
    faults: _FaultsByRow = {}
    for index, row in enumerate(rows):
        dead_fraction = railed_fractions[index] + flat_fractions[index]
        if missing_count := np.count_nonzero(~np.isfinite(eeg.values_uv[row])):
            faults[row] = "missing", f"It has no value in {missing_count:,} of the samples."
        elif dead_fraction >= _DEAD_SEGMENT_FRACTION:
            fault: ChannelFault = (
                "railed" if railed_fractions[index] >= flat_fractions[index] else "flat"
            )
            faults[row] = fault, f"It is {fault} in {dead_fraction:.0%} of the segments examined."
        elif sd_uv[index] < noise_floor_uv:
            faults[row] = "flat", f"It varies by only {sd_uv[index]:.1f} µV."
    return faults


def _find_noisy_channels(
    eeg: Eeg, filtered_uv: Array, rows: Array, segments: list[slice], limit_db: float
) -> tuple[Array, _FaultsByRow]:
    """Return the metrics of `rows`, and the faults of those that are outliers.

    The metrics have shape (rows, 3): low-band and high-band power in dB relative to the median
    channel, and mains amplitude in µV.
    """
    # (segments, bands, channels)
    power = 1e-12 + np.array(
        [_compute_band_powers(eeg.values_uv[rows, segment], eeg.rate_hz) for segment in segments]
    )
    typical_power = np.quantile(power, _POWER_QUANTILE, axis=0)
    relative_db = 10 * np.log10(typical_power / np.median(typical_power, axis=1, keepdims=True))
    if len(rows) < _MIN_CHANNELS_TO_COMPARE:
        relative_db[:] = np.nan
    metrics = np.array([*relative_db[:2], np.sqrt(typical_power[2])])
    nyquist_hz = eeg.rate_hz / 2
    if nyquist_hz <= _HIGH_BAND_HZ[0]:
        metrics[1] = np.nan
    if nyquist_hz <= _MAINS_BANDS_HZ[0][1]:
        metrics[2] = np.nan
    unmarked_mask = ~find_bad_samples(eeg)
    outlier_fractions = np.array(
        [_compute_outlier_fraction(filtered_uv[row, unmarked_mask], eeg.rate_hz) for row in rows]
    )
    is_periocular = find_periocular_channels([eeg.labels[row] for row in rows])
    median_outlier_fraction = np.median(outlier_fractions)
    faults: _FaultsByRow = {}
    for index, row in enumerate(rows):
        low_db, high_db, mains_uv = metrics[:, index]
        unit_text = "dB over the median channel's"
        if (mains_db := relative_db[2, index]) > limit_db and mains_uv > _MIN_MAINS_UV:
            faults[row] = (
                "mains",
                f"Its mains noise is {mains_uv:.0f} µV, {mains_db:.0f} {unit_text}.",
            )
        elif high_db > limit_db:
            faults[row] = "noisy", f"Its power at 20–40 Hz is {high_db:.0f} {unit_text}."
        elif outlier_fractions[index] > median_outlier_fraction + _OUTLIER_FRACTION:
            faults[row] = (
                "noisy",
                f"It exceeds 1 mV in {outlier_fractions[index]:.0%} of the seconds.",
            )
        elif low_db > limit_db:
            noisiest_segments = compress(segments, power[:, 0, index] >= typical_power[0, index])
            correlations = [
                compute_abs_correlations(
                    filtered_uv[np.delete(rows, index), segment], filtered_uv[row, segment]
                )
                for segment in noisiest_segments
            ]
            threshold = _MIN_PERIOCULAR_CORRELATION if is_periocular[index] else _MIN_CORRELATION
            if np.median(np.max(correlations, axis=1)) < threshold:
                text = (
                    f"Its power at 1–20 Hz is {low_db:.0f} {unit_text}, and no other channel "
                    "correlates with it."
                )
                faults[row] = "noisy", text
    return metrics.T, faults


def _compute_band_powers(segment_uv: Array, rate_hz: float) -> Array:
    """Return the low-band, high-band and mains power of `segment_uv` in µV², as (3, channels)."""
    segment_uv = segment_uv - segment_uv.mean(axis=1, keepdims=True, dtype=float)
    if len(segment_uv) >= _MIN_CHANNELS_TO_REREFERENCE:
        # Noise at the reference electrode is in every channel, and would mask one channel's noise.
        segment_uv -= np.median(segment_uv, axis=0)
    frequencies_hz, density = compute_spectrum(segment_uv.T, rate_hz)
    low, high, *mains = (
        density[(low_hz <= frequencies_hz) & (frequencies_hz < high_hz)].sum(axis=0)
        * frequencies_hz[1]
        for low_hz, high_hz in (_LOW_BAND_HZ, _HIGH_BAND_HZ, *_MAINS_BANDS_HZ)
    )
    return np.array([low, high, np.maximum(*mains)])


def _compute_outlier_fraction(row_uv: Array, rate_hz: float) -> float:
    """Return the fraction of one-second windows in which `row_uv` exceeds `OUTLIER_UV`."""
    window_starts = np.arange(0, len(row_uv), max(1, round(rate_hz)))
    return float(np.mean(np.maximum.reduceat(np.abs(row_uv), window_starts) > OUTLIER_UV))
