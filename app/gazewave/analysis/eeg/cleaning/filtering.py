"""Band-pass filters that process each continuous segment of a recording separately."""

import mne
import numpy as np
from scipy import signal

from gazewave.analysis.eeg.cleaning.valid_samples import find_bad_samples, split_at_gaps
from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.ranges import find_runs
from gazewave.core.signals import Eeg
from gazewave.study.settings.eeg import EegSettings

_BLOCK_SAMPLE_COUNT = 500_000
# As a fraction of the sampling rate. A low-pass needs a transition band below Nyquist.
_MAX_EDGE_FRACTION = 0.48
# A whole number of cycles at 10, 50 and 60 Hz, so that alpha and line noise average out.
_INTERPOLATION_ANCHOR_S = 0.1
_CAUSAL_HIGHPASS_ORDER = 2
_CAUSAL_LOWPASS_ORDER = 8


def get_band_hz(settings: EegSettings, rate_hz: float) -> tuple[float, float | None]:
    """Return the pass band of `settings`, with no upper edge if `rate_hz` is too low for one."""
    max_edge_hz = _MAX_EDGE_FRACTION * rate_hz
    if settings.highpass_hz >= max_edge_hz:
        raise GazewaveError(
            f"highpass_hz is {settings.highpass_hz:g}, and EEG at {rate_hz:g} Hz contains no "
            f"frequencies above {rate_hz / 2:g} Hz. Lower it in study.toml."
        )
    return settings.highpass_hz, settings.lowpass_hz if settings.lowpass_hz < max_edge_hz else None


def select_band_hz(eeg: Eeg, settings: EegSettings) -> tuple[float, float | None]:
    """Return the pass band of `settings` for `eeg`, with a lower edge of 0 if it is skipped.

    An epoch shorter than the high-pass filter cannot be filtered without distorting its ERP.
    """
    low_hz, high_hz = get_band_hz(settings, eeg.rate_hz)
    if eeg.epoch_window_s:
        start_s, end_s = eeg.epoch_window_s
        if (end_s - start_s) * eeg.rate_hz < len(design_fir(eeg.rate_hz, low_hz, None)):
            return 0.0, high_hz
    return low_hz, high_hz


def design_fir(
    rate_hz: float, low_hz: float, high_hz: float | None, **transition_widths_hz: float
) -> Array:
    """Return the taps of MNE's default zero-phase FIR, `low_hz` to `high_hz` at `rate_hz`.

    An edge of 0 or None is absent. `transition_widths_hz` go to `mne.filter.create_filter`.
    """
    if not (low_hz or high_hz):
        return np.ones(1)
    return mne.filter.create_filter(
        None, rate_hz, low_hz or None, high_hz, verbose="ERROR", **transition_widths_hz
    )


def filter_eeg(
    eeg: Eeg, band_hz: tuple[float, float | None], selection: slice = slice(None)
) -> Array:
    """Return the samples `selection` of `eeg`, filtered to `band_hz`, in µV.

    Bad segments are interpolated while the other samples are filtered, so that an artifact does
    not spread beyond its segment. The bad segments keep their own filtered values.
    """
    taps = design_fir(eeg.rate_hz, *band_hz)
    has_highpass = bool(band_hz[0])
    bad_mask = find_bad_samples(eeg)
    filtered_uv = apply_filter(eeg.values_uv, eeg.gaps, taps, selection, detrend=has_highpass)
    if bad_mask.any():
        for recorded_uv, output_uv in zip(eeg.values_uv, filtered_uv, strict=True):
            row_uv = interpolate_bad_samples(recorded_uv, bad_mask, eeg.gaps, eeg.rate_hz)
            row_uv = apply_filter(row_uv[None], eeg.gaps, taps, selection, detrend=has_highpass)[0]
            np.copyto(output_uv, row_uv, where=~bad_mask[selection])
    if eeg.epoch_window_s and not has_highpass and eeg.epoch_window_s[0] < 0:
        # Without a high-pass, the baseline is what removes the amplifier's offset.
        baseline_count = round(-eeg.epoch_window_s[0] * eeg.rate_hz) + 1
        first, end, _ = selection.indices(len(eeg.time_s))
        gaps = eeg.gaps[(first < eeg.gaps) & (eeg.gaps < end)] - first
        for segment in split_at_gaps(end - first, gaps):
            epoch_uv = filtered_uv[:, segment]
            epoch_uv -= np.median(epoch_uv[:, :baseline_count], axis=1, keepdims=True)
    return filtered_uv


def interpolate_bad_samples(values: Array, bad_mask: Array, gaps: Array, rate_hz: float) -> Array:
    """Return a copy of one channel's `values`, interpolated at `bad_mask` but not across `gaps`.

    `values` and `bad_mask` have shape (samples,) at `rate_hz`.
    """
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    anchor_count = max(1, round(_INTERPOLATION_ANCHOR_S * rate_hz))
    for segment in split_at_gaps(len(values), gaps):
        _interpolate_runs(values[segment], bad_mask[segment], anchor_count)
    return values


def _interpolate_runs(values: Array, bad_mask: Array, anchor_count: int) -> None:
    """Replace each run of `bad_mask` in place by a line between the means on its two sides."""
    valid_indices = np.flatnonzero(~bad_mask)
    if not len(valid_indices):
        return
    for first, end in zip(*find_runs(bad_mask), strict=True):
        index = np.searchsorted(valid_indices, first)
        before = valid_indices[max(0, index - anchor_count) : index]
        after = valid_indices[index : index + anchor_count]
        means = [values[side].mean() for side in (before, after) if len(side)]
        values[first:end] = np.linspace(means[0], means[-1], end - first)


def apply_filter(
    values: Array, gaps: Array, taps: Array, selection: slice = slice(None), detrend: bool = True
) -> Array:
    """Convolve `values`, (channels, samples), with `taps`, and return the samples `selection`.

    NaN counts as zero. Each segment between `gaps` is detrended and mirrored at its ends. MNE's
    padding would turn an amplifier's offset into a step in a segment shorter than the filter. Pass
    `detrend=False` for `taps` that pass 0 Hz, to keep each segment's mean and trend.
    """
    start, stop, _ = selection.indices(values.shape[1])
    result = np.empty((len(values), stop - start))
    half_length = len(taps) // 2
    # Single precision is twice as fast, and sufficient once the offset is removed.
    kernel = taps.astype(np.float32)[None]
    for segment in split_at_gaps(values.shape[1], gaps):
        first = max(start, segment.start)
        end = min(stop, segment.stop)
        if first >= end:
            continue
        ramp = np.linspace(-1, 1, segment.stop - segment.start)
        block_row_count = max(1, _BLOCK_SAMPLE_COUNT // (len(ramp) + len(taps)))
        for row in range(0, len(values), block_row_count):
            block = values[row : row + block_row_count, segment].astype(float)
            block[~np.isfinite(block)] = 0
            block -= (means := block.mean(axis=1, keepdims=True))
            if detrend:
                block -= np.outer(block @ ramp / (ramp @ ramp), ramp)
            block = np.pad(
                block.astype(np.float32), ((0, 0), (half_length, half_length)), "reflect"
            )
            block = block[:, first - segment.start : end - segment.start + 2 * half_length]
            block = signal.oaconvolve(block, kernel, "valid", axes=1)
            result[row : row + block_row_count, first - start : end - start] = (
                block if detrend else block + means
            )
    return result


def apply_causal_filter(
    values: Array, rate_hz: float, low_hz: float, high_hz: float | None
) -> Array:
    """Apply a causal Butterworth band-pass from `low_hz` to `high_hz` to one continuous segment.

    `values` has shape (channels, samples) at `rate_hz`.
    """
    sections = [signal.butter(_CAUSAL_HIGHPASS_ORDER, low_hz, "highpass", fs=rate_hz, output="sos")]
    if high_hz:
        sections.append(signal.butter(_CAUSAL_LOWPASS_ORDER, high_hz, fs=rate_hz, output="sos"))
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    # Subtracting the mean of the first 100 ms avoids the filter's response to a step.
    initial_offset = values[:, : max(1, round(rate_hz / 10))].mean(axis=1, keepdims=True)
    return signal.sosfilt(np.vstack(sections), values - initial_offset)
