"""Prepare gaze for event detection: interpolate losses, remove spikes and estimate noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.ranges import find_runs
from gazewave.core.signals import GazeSignal

_MIN_PAUSE_PERIODS = 2.5
_MIN_PAUSE_S = 0.0201
# No tracker is faster. The limit bounds window lengths when timestamps arrive in bursts.
_MIN_PERIOD_S = 1e-4
# Slower trackers are noisier, and their glitches often last two samples.
_MIN_FAST_RATE_HZ = 175
# At low rates, saccades in reading inflate most shifts, so noise is taken from a low quantile.
_SLOW_NOISE_QUANTILE = 0.2
# Larger than any screen. Such values would dominate every sum, so they count as lost.
_MAX_COORDINATE = 1e7
_VELOCITY_WINDOW_S = 0.0055
_SHIFT_WINDOW_S = 0.008
_NOISE_WINDOW_S = 0.2
_SLOW_SHIFT_WINDOW_S = 0.04
_SLOW_NOISE_WINDOW_S = 1.0
# A large saccade in free viewing, which sets the scale when the screen geometry is unknown.
_LARGE_SACCADE_DEG = 7.0
_LARGE_SACCADE_DEG_PER_S = 350.0
# Steady fixation has no large saccade. The scale is then bounded by this maximum angle between
# a screen's corner and its centre.
_MAX_CENTRE_DEG = 60.0
_MIN_BLOCK_LENGTH = 30
_MIN_SHIFT_LENGTH = 3
_PERIOD_SUBSAMPLE_COUNT = 10_000
_MIN_TRACKED_SECOND_COUNT = 3


@dataclass(frozen=True, eq=False)
class GazeTrace:
    """Filtered gaze with its local noise level. Index i is the interval from sample i to i + 1.

    Each recording pause, and the end, adds one lost sample, which is listed in `pause_indices`.
    """

    period_s: float
    is_slow: bool
    time_s: Array
    lost_mask: Array
    pause_indices: Array
    # Approximate if the screen geometry is unknown: adequate for thresholds, not for results.
    units_per_deg: float
    # Complex x + iy, shape (samples,), median-filtered and linearly interpolated across losses.
    position: Array
    # Velocity is computed over this many additional samples on each side.
    velocity_margin: int
    # The distance between the means of the next and the previous `shift_length` samples.
    shift_deg: Array
    shift_length: int
    # Noise levels, shape (blocks,): medians around each block of `block_length` samples.
    noise_shift_deg: Array
    noise_deg_per_s: Array
    block_length: int

    def count_samples(self, duration_s: float) -> int:
        """Return the number of samples in `duration_s`."""
        return round(duration_s / self.period_s)

    def get_position_deg(self, index: Array) -> Array:
        """Return the complex position at each `index`, which is clipped to the trace."""
        return self.position.take(index, mode="clip") / self.units_per_deg

    def compute_displacement_deg(self, start: Array, end: Array) -> Array:
        """Return the complex displacement from the indices `start` to the indices `end`."""
        return self.get_position_deg(end) - self.get_position_deg(start)

    def compute_velocity(self, index: Array) -> Array:
        """Return the complex velocity at each `index`, in degrees per second."""
        displacement_deg = self.compute_displacement_deg(
            index - self.velocity_margin, index + 1 + self.velocity_margin
        )
        return displacement_deg / ((2 * self.velocity_margin + 1) * self.period_s)

    def scan_while(
        self, start: Array, direction: int, max_s: float, predicate: Callable[[Array, Array], Array]
    ) -> Array:
        """Advance each index in `start` by `direction` (±1) while `predicate` holds, up to `max_s`.

        `predicate(active, index)` receives the positions in `start` that are still advancing, and
        their current indices. Returns the index at which each one stopped.
        """
        index = start.copy()
        active = np.arange(len(start))
        for _ in range(self.count_samples(max_s)):
            active = active[predicate(active, index[active])]
            if not len(active):
                break
            index[active] += direction
        return index.clip(-1, len(self.lost_mask))


def make_trace(gaze: GazeSignal, px_per_deg: float | None) -> GazeTrace | None:
    """Return `gaze` prepared for detection, or None if it has under two samples or none is valid.

    If `px_per_deg` is None, the scale is estimated from the size of the saccades.
    """
    if len(gaze.time_s) < 2:
        return None
    period_s, segment_ends = _find_period_and_pauses(gaze.time_s)
    time_s = np.insert(
        np.asarray(gaze.time_s, float), segment_ends, gaze.time_s[segment_ends - 1] + period_s
    )
    position, lost_mask = _interpolate_losses(gaze, segment_ends)
    if lost_mask.all():
        return None
    is_slow = period_s * _MIN_FAST_RATE_HZ > 1
    position = _apply_median_5(position) if is_slow else _apply_median_3(position)
    shift_length = max(
        _MIN_SHIFT_LENGTH, round((_SLOW_SHIFT_WINDOW_S if is_slow else _SHIFT_WINDOW_S) / period_s)
    )
    velocity_margin = max(0, round((_VELOCITY_WINDOW_S / period_s - 1) / 2))
    block_length = max(
        _MIN_BLOCK_LENGTH, round((_SLOW_NOISE_WINDOW_S if is_slow else _NOISE_WINDOW_S) / period_s)
    )
    shift = _compute_shift(position, shift_length)
    large_deg = min(_LARGE_SACCADE_DEG, _LARGE_SACCADE_DEG_PER_S * shift_length * period_s)
    units_per_deg = px_per_deg or max(
        _estimate_large_shift(shift, lost_mask, round(1 / period_s) + 1) / large_deg,
        float(np.median(np.abs(position[::block_length]))) / _MAX_CENTRE_DEG,
    )
    shift /= units_per_deg
    # Velocities from overlapping samples add little to a median, so most are skipped.
    stride = velocity_margin + 1
    block_length -= block_length % stride
    padded = np.pad(position, (velocity_margin, velocity_margin + 1), "edge")
    displacement = np.abs(
        padded[2 * velocity_margin + 1 :: stride] - padded[: len(position) : stride]
    )
    noise_displacement = _estimate_block_noise(
        displacement, lost_mask[::stride], block_length // stride, 0.5
    )
    return GazeTrace(
        period_s=period_s,
        is_slow=is_slow,
        time_s=time_s,
        lost_mask=lost_mask,
        pause_indices=segment_ends + np.arange(len(segment_ends)),
        units_per_deg=units_per_deg,
        position=position,
        velocity_margin=velocity_margin,
        shift_deg=shift,
        shift_length=shift_length,
        noise_shift_deg=_estimate_block_noise(
            shift, lost_mask, block_length, _SLOW_NOISE_QUANTILE if is_slow else 0.5
        ),
        noise_deg_per_s=noise_displacement / (units_per_deg * (2 * velocity_margin + 1) * period_s),
        block_length=block_length,
    )


def _find_period_and_pauses(time_s: Array) -> tuple[float, Array]:
    """Return the sampling period of `time_s`, and the end index of each segment between pauses."""
    intervals_s = np.diff(time_s)
    # Rounded, so that window lengths do not depend on the clock's origin.
    period_s = round(
        float(np.median(intervals_s[:: 1 + len(intervals_s) // _PERIOD_SUBSAMPLE_COUNT])), 8
    )
    period_s = max(period_s, _MIN_PERIOD_S)
    pause_indices = (
        np.flatnonzero(intervals_s > max(_MIN_PAUSE_PERIODS * period_s, _MIN_PAUSE_S)) + 1
    )
    return period_s, np.append(pause_indices, len(time_s))


def _interpolate_losses(gaze: GazeSignal, segment_ends: Array) -> tuple[Array, Array]:
    """Return complex positions with a lost sample inserted at `segment_ends`, and the lost mask."""
    position = np.empty(len(gaze.time_s), np.complex64)
    with np.errstate(over="ignore"):
        position.real = gaze.x
        position.imag = gaze.y
    position = np.insert(position, segment_ends, np.nan)
    lost_mask = ~(np.abs(position) < _MAX_COORDINATE)
    if not lost_mask.all():
        first, end = find_runs(lost_mask)
        anchor_indices = np.unique(np.concatenate((first - 1, end)).clip(0, len(position) - 1))
        anchor_indices = anchor_indices[~lost_mask[anchor_indices]]
        position[lost_mask] = np.interp(
            np.flatnonzero(lost_mask), anchor_indices, position[anchor_indices]
        )
    return position, lost_mask


def _apply_median_3(position: Array) -> Array:
    """Apply a 3-point median filter to each axis, which removes spikes and preserves steps."""
    # x and y are interleaved, so neighbouring samples are two elements apart.
    values = np.pad(position, 1, "edge").view(np.float32)
    before = values[:-4]
    current = values[2:-2]
    after = values[4:]
    high = np.maximum(before, after)
    np.minimum(high, current, out=high)
    return np.maximum(high, np.minimum(before, after), out=high).view(np.complex64)


def _apply_median_5(position: Array) -> Array:
    """Apply a 5-point median filter to each axis.

    Importing SciPy's filter takes longer than this takes for an hour of data from a slow tracker.
    """
    values = np.pad(position, 2, "edge").view(np.float32).reshape(-1, 2)
    windows = np.sort(np.lib.stride_tricks.sliding_window_view(values, 5, axis=0))
    return windows[..., 2].ravel().view(np.complex64)


def _compute_shift(position: Array, window_length: int) -> Array:
    """Return the distance between the means of the next and previous `window_length` samples."""
    padded = np.pad(position, (window_length - 1, window_length), "edge")
    displacements = padded[window_length:] - padded[:-window_length]
    total = displacements[: len(position)].copy()
    for lag in range(1, window_length):
        total += displacements[lag : lag + len(position)]
    return np.abs(total) / window_length


def _estimate_large_shift(shift: Array, lost_mask: Array, samples_per_second: int) -> float:
    """Return the upper quartile of the maximum `shift` in each second."""
    starts = np.arange(0, len(shift), samples_per_second)
    maxima = np.maximum.reduceat(shift, starts)
    # Eyelid artifacts are larger than saccades, so prefer the seconds without a loss.
    is_tracked = ~np.logical_or.reduceat(lost_mask[:-1], starts.clip(max=len(shift) - 2))
    upper_quartile = np.quantile(
        maxima[is_tracked] if is_tracked.sum() >= _MIN_TRACKED_SECOND_COUNT else maxima, 0.75
    )
    return float(upper_quartile or maxima.max() or 1)


def _estimate_block_noise(
    values: Array, lost_mask: Array, block_length: int, quantile: float
) -> Array:
    """Return the median of `values` in each block, median-filtered over three blocks.

    Each median is estimated from `quantile`, assuming a Rayleigh distribution.
    """
    rows = np.pad(values, (0, -len(values) % block_length), constant_values=np.nan)
    rows[: len(values)][lost_mask] = np.nan
    rows = np.sort(rows.reshape(-1, block_length), axis=1)
    valid_counts = np.isfinite(rows).sum(axis=1)
    quantiles = rows[np.arange(len(rows)), (quantile * valid_counts).astype(int)]
    medians = quantiles / np.sqrt(-np.log2(1 - quantile))
    overall_median = np.nanmedian(medians) if valid_counts.any() else 0
    medians = np.pad(
        np.where(valid_counts > block_length // 2, medians, overall_median),
        1,
        constant_values=overall_median,
    )
    return np.median([medians[:-2], medians[1:-1], medians[2:]], axis=0)
