"""EEG and gaze velocity on a common grid of 4 ms ticks, where a saccade is a pulse in both.

All filters here are symmetric, so none adds a delay.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gazewave.core.geometry import Array
from gazewave.core.signals import Eeg, GazeSignal

TICK_S = 0.004
# The derivative of a 40 ms Hann window, which has a null at 50 Hz and passes little above.
_DERIVATIVE_KERNEL = np.sin(np.pi * np.arange(-5, 6) / 5)
_FRONTAL_PATTERN = re.compile(r"(eeg.?)?(fp|af|f[tz\d]|nz|[lri]o\d)|.*eog", re.IGNORECASE)
_MAX_FRONTAL_COUNT = 24
_MAX_CHANNEL_COUNT = 32
_MAX_UNNAMED_COUNT = 64
# Shorter gaps are interpolated. Longer gaps in gaze may be blinks, whose edges resemble saccades.
_MAX_EEG_GAP_S = 0.025
_MAX_GAZE_GAP_S = 0.06
_BLINK_EDGE_S = 0.14
_BLINK_RANGE_S = (0.07, 0.5)
_MAX_SACCADE_COUNT = 2000
_SELECTION_GROUP_COUNT = 20
# 100 ms, the duration of a 35° saccade by the main sequence (21 ms + 2.2 ms per degree).
_LARGE_SACCADE_TICKS = 25
# In median absolute differences between successive samples: about 5 SD of white noise.
_SPIKE_THRESHOLD = 5
# At low rates, an interval is a gap only above this many sampling periods.
_MAX_GAP_PERIODS = 1.5
# The number of ticks from which medians and the whitening matrix are estimated.
_SUBSAMPLE_COUNT = 12_000
_MIN_GAZE_SAMPLE_COUNT = 10
_QUANTIZED_REPEAT_FRACTION = 0.3
_SPIKE_MEDIAN_LENGTH = 5
# Velocity is integrated over this window to get a saccade's displacement.
_SACCADE_WINDOW_TICKS = 19
# A saccade is the largest displacement within this window.
_PEAK_WINDOW_TICKS = 41
# The quantiles of displacement that represent noise and a large saccade.
_NOISE_QUANTILE = 0.4
_LARGE_QUANTILE = 0.995
# A saccade exceeds both this multiple of the noise and this fraction of a large saccade.
_MIN_NOISE_FACTOR = 4
_MIN_LARGE_FRACTION = 0.02
# Saccade vectors are divided by this quantile of their amplitudes.
_UNIT_SACCADE_QUANTILE = 0.93
_WHITENING_ITERATION_COUNT = 4
_WHITENING_CLIP_QUANTILE = 0.75
_RANK_TOLERANCE = 1e-7


class EegVelocity(NamedTuple):
    """The time derivative of the EEG, spatially whitened. `values` has shape (rows, dimensions)."""

    first_tick: int
    # For each tick, its row of `values`. Ticks without EEG have -1, the last row, which is zero.
    rows: Array
    values: Array
    # Whether `smooth_velocity` made it.
    is_smoothed: bool = False

    def get_values(self, ticks: Array) -> Array:
        """Return the velocity at `ticks`, as (..., dimensions). Zero where EEG is missing."""
        return self.values[self.rows.take(ticks - self.first_tick, mode="clip")]

    def has_data(self, ticks: Array) -> Array:
        """Return whether there is EEG at each of `ticks`."""
        return self.rows.take(ticks - self.first_tick, mode="clip") >= 0


class EyeMovements(NamedTuple):
    """Gaze velocity, with the saccades and blinks that are detected in it."""

    first_tick: int
    # (ticks, 2), zero where gaze is lost.
    velocity: Array
    # Each saccade's midpoint, and its (x, y) vector relative to the amplitude of a large saccade.
    ticks: Array
    steps: Array
    blink_ticks: Array

    def get_velocity(self, ticks: Array) -> Array:
        """Return the gaze velocity at `ticks`, with a last axis of (x, y)."""
        return self.velocity.take(ticks - self.first_tick, axis=0, mode="clip")

    def select(self, selection: Array) -> EyeMovements:
        """Return a copy with only the saccades in `selection`."""
        return self._replace(ticks=self.ticks[selection], steps=self.steps[selection])


def select_sync_channels(labels: Sequence[str], kinds: Sequence[str]) -> list[int]:
    """Return the indices of the channels to use, from their `labels` and `kinds`.

    They are those near the eyes, and evenly spaced others that help to cancel the background.
    """
    frontal = [
        index
        for index, label in enumerate(labels)
        if kinds[index] == "eog" or _FRONTAL_PATTERN.match(label)
    ]
    remaining = [
        index for index, kind in enumerate(kinds) if kind != "ecg" and index not in frontal
    ]
    if not any(kinds[index] == "eeg" for index in frontal):
        return sorted(frontal + select_evenly(remaining, _MAX_UNNAMED_COUNT))
    frontal = select_evenly(frontal, _MAX_FRONTAL_COUNT)
    return sorted(frontal + select_evenly(remaining, _MAX_CHANNEL_COUNT - len(frontal)))


def get_block_length(rate_hz: float) -> int:
    """Return how many whole samples at `rate_hz` fit in a tick, and at least 1."""
    return max(1, int(rate_hz * TICK_S))


def average_blocks(values: Array, rate_hz: float) -> Array:
    """Decimate `values` at `rate_hz` along the first axis, to at least one mean per tick."""
    block_length = get_block_length(rate_hz)
    end = len(values) // block_length * block_length
    total = values[:end:block_length].astype(float)
    for offset in range(1, block_length):
        total += values[offset:end:block_length]
    return total / block_length


def compute_eeg_velocity(eeg: Eeg) -> EegVelocity | None:
    """Return the whitened velocity of `eeg` at each tick, or None if no channel varies."""
    time_s = average_blocks(eeg.time_s, eeg.rate_hz)
    ticks = _make_ticks(time_s)
    is_missing = _find_ticks_in_gaps(
        ticks, time_s, max(_MAX_EEG_GAP_S, _MAX_GAP_PERIODS / eeg.rate_hz)
    )
    is_missing[[0, -1]] = True
    is_present = ~is_missing
    sample_positions = np.interp(ticks[is_present] * TICK_S, time_s, np.arange(len(time_s)))
    previous_indices = sample_positions.astype(int).clip(max=len(time_s) - 2)
    fractions = sample_positions - previous_indices
    rows = np.where(
        ndimage.maximum_filter1d(is_missing, len(_DERIVATIVE_KERNEL)), -1, np.cumsum(is_present) - 1
    )
    channels = select_sync_channels(eeg.labels, eeg.kinds)
    values = np.zeros((len(channels), len(sample_positions) + 1), np.float32)
    for row, channel in zip(values, channels, strict=True):
        with np.errstate(invalid="ignore", over="ignore"):
            means_uv = average_blocks(eeg.values_uv[channel], eeg.rate_hz)
            resampled_uv = (
                means_uv[previous_indices] + fractions * np.diff(means_uv)[previous_indices]
            )
            row[:-1] = ndimage.correlate1d(resampled_uv, _DERIVATIVE_KERNEL)
        # An electrode's steady drift is a constant velocity.
        subsample = row[:: 1 + len(row) // _SUBSAMPLE_COUNT]
        if np.isfinite(subsample).any():
            row[:-1] -= np.median(subsample[np.isfinite(subsample)])
        row[~np.isfinite(row)] = 0
    return _whiten_velocity(EegVelocity(int(ticks[0]), rows, values.T))


def smooth_velocity(eeg_velocity: EegVelocity) -> EegVelocity | None:
    """Return `eeg_velocity` as the mean EEG 100 ms after each tick minus the mean 100 ms before.

    This is the matched filter for a step in white noise. It detects saccades that are too slow, or
    an EEG too noisy, for the instantaneous velocity. None if no channel varies.
    """
    # Rows next to a gap contain the jump across that gap.
    values = np.zeros_like(eeg_velocity.values)
    valid_rows = eeg_velocity.rows[eeg_velocity.rows >= 0]
    values[valid_rows] = eeg_velocity.values[valid_rows]
    for _ in range(2):
        ndimage.uniform_filter1d(values, _LARGE_SACCADE_TICKS, axis=0, output=values)
    values[-1] = 0
    return _whiten_velocity(eeg_velocity._replace(values=values, is_smoothed=True))


def _whiten_velocity(eeg_velocity: EegVelocity) -> EegVelocity | None:
    valid_rows = eeg_velocity.rows[eeg_velocity.rows >= 0]
    whitening = _compute_whitening_matrix(
        eeg_velocity.values[valid_rows[:: 1 + len(valid_rows) // _SUBSAMPLE_COUNT]].astype(float)
    )
    return (
        None if whitening is None else eeg_velocity._replace(values=eeg_velocity.values @ whitening)
    )


def detect_eye_movements(gaze: GazeSignal) -> EyeMovements:
    """Return the velocity of `gaze` at each tick, with its saccades and blinks."""
    is_valid = np.isfinite(gaze.x) & np.isfinite(gaze.y) & ~_find_placeholders(gaze)
    time_s = gaze.time_s[is_valid]
    no_ticks = np.empty(0, int)
    if len(time_s) < _MIN_GAZE_SAMPLE_COUNT:
        return EyeMovements(0, np.zeros((1, 2)), no_ticks, np.empty((0, 2)), no_ticks)
    ticks = _make_ticks(time_s)
    intervals_s = np.diff(time_s)
    max_gap_s = max(_MAX_GAZE_GAP_S, _MAX_GAP_PERIODS * np.median(intervals_s))
    is_lost = _find_ticks_in_gaps(ticks, time_s, max_gap_s)
    is_lost[[0, -1]] = True
    position = np.column_stack(
        [
            np.interp(ticks * TICK_S, time_s, _remove_spikes(coordinate[is_valid]))
            for coordinate in (gaze.x, gaze.y)
        ]
    )
    velocity = ndimage.correlate1d(position, _DERIVATIVE_KERNEL, axis=0)
    velocity[ndimage.maximum_filter1d(is_lost, len(_DERIVATIVE_KERNEL))] = 0
    is_reliable = ~ndimage.maximum_filter1d(is_lost, 2 * round(_BLINK_EDGE_S / TICK_S) + 1)
    midpoints, steps = _detect_saccades(velocity, is_reliable)
    is_blink = (intervals_s > max(max_gap_s, _BLINK_RANGE_S[0])) & (intervals_s < _BLINK_RANGE_S[1])
    blink_ticks = np.round((time_s[:-1] + intervals_s / 2)[is_blink] / TICK_S).astype(int)
    return EyeMovements(int(ticks[0]), velocity, ticks[midpoints], steps, blink_ticks)


def clip_norm(vectors: Array, max_norm: float) -> Array:
    """Limit `vectors` to `max_norm` on the last axis, so that no artifact dominates."""
    norms = np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    return vectors * (max_norm / np.maximum(norms, max_norm + 1e-30))


def select_evenly(items: list[int], max_count: int) -> list[int]:
    """Return up to `max_count` evenly spaced elements of `items`."""
    count = min(max_count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _find_placeholders(gaze: GazeSignal) -> Array:
    """Return a mask of the zeros and repeated values that some trackers send for a lost eye.

    A brief repeat is only quantization, and so are repeats that make up much of the recording.
    """
    is_repeat = np.append(False, (gaze.x[1:] == gaze.x[:-1]) & (gaze.y[1:] == gaze.y[:-1]))
    if is_repeat.mean() >= _QUANTIZED_REPEAT_FRACTION:
        return np.zeros(len(gaze.x), bool)
    run_starts = np.flatnonzero(~is_repeat)
    run_lengths = np.diff(run_starts, append=len(is_repeat))
    durations_s = gaze.time_s[run_starts + run_lengths - 1] - gaze.time_s[run_starts]
    return np.repeat(durations_s >= _MAX_GAZE_GAP_S, run_lengths) | ((gaze.x == 0) & (gaze.y == 0))


def _remove_spikes(position: Array) -> Array:
    """Replace outliers of one or two samples, such as a misdetected pupil, by the running median.

    The median of a monotonic run is its middle sample, so no saccade changes.
    """
    median = ndimage.median_filter(position, _SPIKE_MEDIAN_LENGTH, mode="nearest")
    threshold = _SPIKE_THRESHOLD * np.median(np.abs(np.diff(position)))
    return np.where(np.abs(position - median) > threshold, median, position)


def _detect_saccades(velocity: Array, is_reliable: Array) -> tuple[Array, Array]:
    """Return the indices and vectors of steps well above the tracker's noise, in any unit."""
    displacement = ndimage.correlate1d(velocity, np.hanning(_SACCADE_WINDOW_TICKS), axis=0)
    amplitude = np.hypot(*displacement.T)
    if not is_reliable.any():
        return np.empty(0, int), np.empty((0, 2))
    noise_amplitude, large_amplitude = np.quantile(
        amplitude[is_reliable][::3], (_NOISE_QUANTILE, _LARGE_QUANTILE)
    )
    is_peak = (amplitude == ndimage.maximum_filter1d(amplitude, _PEAK_WINDOW_TICKS)) & (
        amplitude > np.roll(amplitude, 1)
    )
    peak_indices = np.flatnonzero(
        is_peak
        & is_reliable
        & (
            amplitude
            > max(_MIN_NOISE_FACTOR * noise_amplitude, _MIN_LARGE_FRACTION * large_amplitude)
        )
    )
    if len(peak_indices) > _MAX_SACCADE_COUNT:
        groups = np.array_split(peak_indices, _SELECTION_GROUP_COUNT)
        largest = [
            group[np.argsort(-amplitude[group])[: _MAX_SACCADE_COUNT // _SELECTION_GROUP_COUNT]]
            for group in groups
        ]
        peak_indices = np.sort(np.concatenate(largest))
    return peak_indices, displacement[peak_indices] / (
        np.quantile(amplitude[peak_indices], _UNIT_SACCADE_QUANTILE) if len(peak_indices) else 1
    )


def _compute_whitening_matrix(sample: Array) -> Array | None:
    """Return a matrix that robustly whitens `sample`, (samples, channels); None if constant."""
    scale = np.quantile(np.abs(sample), 0.75, axis=0) if len(sample) else np.zeros(1)
    # A constant channel has only rounding error.
    is_varying = scale > 1e-6 * np.median(scale) + 1e-9
    if not is_varying.any():
        return None
    whitening = np.eye(len(scale))[:, is_varying] / scale[is_varying]
    # Blinks look like upward saccades, so they must not count as background.
    for _ in range(_WHITENING_ITERATION_COUNT):
        whitened = sample @ whitening
        whitened = clip_norm(
            whitened, np.quantile(np.linalg.norm(whitened, axis=1), _WHITENING_CLIP_QUANTILE)
        )
        eigenvalues, eigenvectors = np.linalg.eigh(whitened.T @ whitened / len(whitened))
        is_nonzero = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
        whitening = whitening @ eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])
    return whitening.astype(np.float32)


def _make_ticks(time_s: Array) -> Array:
    return np.arange(int(time_s[0] // TICK_S), int(time_s[-1] // TICK_S) + 2)


def _find_ticks_in_gaps(ticks: Array, time_s: Array, max_gap_s: float) -> Array:
    """Return a mask of the `ticks` in a gap of `time_s` that is longer than `max_gap_s`."""
    next_indices = np.searchsorted(time_s, ticks * TICK_S).clip(1, len(time_s) - 1)
    return (np.diff(time_s) > max_gap_s)[next_indices - 1]
