"""Dejitter the arrival timestamps of a regularly sampled stream."""

from typing import NamedTuple

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.sample_loss import count_missing_samples
from gazewave.core.signals import Correction

RATE_TOLERANCE = 0.02
# The counter is not used where it disagrees with the timestamps by more than this.
_COUNTER_TOLERANCE_S = 0.25
_WINDOW_S = 2.0
# A shorter segment uses the rate fitted to all segments, which is more precise than its own.
_MIN_RATE_FIT_S = 60.0
_MAX_RATE_HZ = 1e6
# An error that is negligible at any sampling rate.
_NEGLIGIBLE_ERROR_S = 0.001
# The smallest step in the residuals that counts as hidden loss: in sample periods, and as a
# multiple of the median absolute step.
_MIN_HIDDEN_STEP_SAMPLES = 0.6
_MIN_HIDDEN_STEP_RATIO = 8
_REWEIGHTING_ITERATION_COUNT = 3
# Residuals above this multiple of the median are down-weighted.
_OUTLIER_RATIO = 5
# About this many residuals are used to estimate their median.
_MEDIAN_SAMPLE_COUNT = 20_000


class SampleLoss(NamedTuple):
    """The dropped samples of a stream."""

    # For each sample, how many are missing before it.
    missing_counts: Array
    # The indices where that count is only an estimate, so that a new linear fit starts.
    segment_starts: Array
    rate_hz: float
    uses_counter: bool


class DejitteredTimestamps(NamedTuple):
    """Timestamps after a piecewise linear fit, with the sample loss that the fit assumes."""

    time_s: Array
    sample_loss: SampleLoss
    # The range of the slow (over seconds) deviation from the fit, which jitter does not explain.
    wander_s: float
    correction: Correction


def dejitter_timestamps(
    time_s: Array, nominal_hz: float, counter: Array | None = None
) -> DejitteredTimestamps:
    """Fit a line to each continuous segment of `time_s`, sampled at about `nominal_hz`.

    A fit continues across a gap whose length the device's sample `counter` gives.
    """
    return _fit_timestamps(time_s, _detect_sample_loss(time_s, nominal_hz, counter))


def refit_with_hidden_loss(time_s: Array, dejittered: DejitteredTimestamps) -> DejitteredTimestamps:
    """Refit `dejittered` if steps in the mean residual of `time_s` explain most of its wander.

    A loss that is smaller than the jitter still delays all later timestamps on average. Its
    position is known only to within several samples.
    """
    sample_loss = dejittered.sample_loss
    window_size = round(_WINDOW_S * sample_loss.rate_hz)
    residual_s = time_s - dejittered.time_s
    if (
        sample_loss.uses_counter
        or dejittered.wander_s * sample_loss.rate_hz < 0.5
        or not 0 < 4 * window_size < len(residual_s)
    ):
        return dejittered
    # In sample periods. Clipping the outer percentiles limits the effect of single delays.
    step_size = (
        _compute_mean_step_s(np.clip(residual_s, *np.percentile(residual_s, (1, 99))), window_size)
        * sample_loss.rate_hz
    )
    step_size -= np.median(step_size)
    threshold = max(_MIN_HIDDEN_STEP_SAMPLES, _MIN_HIDDEN_STEP_RATIO * np.median(np.abs(step_size)))
    step_indices = np.flatnonzero(step_size > threshold)
    missing_counts = sample_loss.missing_counts.copy()
    if len(step_indices):
        for cluster in np.split(
            step_indices, np.flatnonzero(np.diff(step_indices) > window_size) + 1
        ):
            index = cluster[step_size[cluster].argmax()]
            missing_counts[index] += round(step_size[index])
    refitted = _fit_timestamps(
        time_s,
        sample_loss._replace(
            missing_counts=missing_counts, segment_starts=np.flatnonzero(missing_counts)
        ),
    )
    return refitted if refitted.wander_s < dejittered.wander_s / 2 else dejittered


def is_loss_ruled_out(time_s: Array, dejittered: DejitteredTimestamps, nominal_hz: float) -> bool:
    """Return whether the fit `dejittered` of `time_s` cannot conceal dropped samples.

    One loss leaves a step of a full sample period in the residuals. Many losses make the measured
    rate lower than `nominal_hz`.
    """
    sample_loss = dejittered.sample_loss
    tolerance_s = max(0.5 / sample_loss.rate_hz, _NEGLIGIBLE_ERROR_S)
    if sample_loss.uses_counter:
        return dejittered.wander_s < tolerance_s
    step_s = _compute_mean_step_s(
        time_s - dejittered.time_s, max(1, round(_COUNTER_TOLERANCE_S * sample_loss.rate_hz))
    ).max()
    return (
        0 < nominal_hz <= sample_loss.rate_hz
        and max(dejittered.wander_s, float(step_s)) < tolerance_s
    )


def enforce_increasing(time_s: Array, step_s: float) -> Array:
    """Return `time_s` with timestamps delayed as needed to be at least `step_s` apart."""
    ramp_s = step_s * np.arange(len(time_s))
    lower_bound_s = np.maximum.accumulate(time_s - ramp_s)
    return np.where(lower_bound_s > time_s - ramp_s, lower_bound_s + ramp_s, time_s)


def _fit_timestamps(time_s: Array, sample_loss: SampleLoss) -> DejitteredTimestamps:
    sample_numbers = np.cumsum(sample_loss.missing_counts + 1.0)
    fitted_s = _fit_segments(time_s, sample_numbers, sample_loss)
    residual_s = time_s - fitted_s
    wander_s = _compute_wander_s(residual_s, sample_loss.rate_hz)
    basis = ", using the sample counter" if sample_loss.uses_counter else ""
    correction = Correction(
        method="steady stamps",
        text=f"The timestamps were dejittered by a linear fit between gaps{basis}. "
        f"The residual was {1000 * residual_s.std():.2f} ms RMS.",
    )
    return DejitteredTimestamps(fitted_s, sample_loss, wander_s, correction)


def _detect_sample_loss(time_s: Array, nominal_hz: float, counter: Array | None) -> SampleLoss:
    """Distinguish delayed samples from dropped samples, using the complete recording."""
    rate_hz = _estimate_rate_hz(time_s, nominal_hz)
    steps = None if counter is None else _compute_counter_increments(counter)
    if steps is None:
        missing = count_missing_samples(time_s, None, rate_hz)
        return SampleLoss(missing, np.flatnonzero(missing), rate_hz, uses_counter=False)
    margin = max(1, round(_COUNTER_TOLERANCE_S * rate_hz))
    indices = np.arange(1, len(time_s))
    local_span_s = time_s.take(indices + margin, mode="clip") - time_s.take(
        indices - margin, mode="clip"
    )
    # A counter may restart at any value, but it cannot advance more than the elapsed time allows.
    # Here and below, 5% allows for an error in the rate.
    is_plausible = np.r_[
        True, (steps >= 1) & (steps <= 1 + (1.05 * local_span_s + _COUNTER_TOLERANCE_S) * rate_hz)
    ]
    counter_missing = np.where(is_plausible, np.r_[1, steps] - 1, 0).astype(int)
    extra_missing = count_missing_samples(
        time_s - np.cumsum(counter_missing) / rate_hz, None, rate_hz
    )
    is_uncertain = ~is_plausible | (
        extra_missing > _COUNTER_TOLERANCE_S * rate_hz + 0.05 * counter_missing
    )
    return SampleLoss(
        counter_missing + extra_missing * is_uncertain,
        np.flatnonzero(is_uncertain),
        rate_hz,
        uses_counter=True,
    )


def _estimate_rate_hz(time_s: Array, nominal_hz: float) -> float:
    """Return `nominal_hz` if `time_s` agrees with it, else the measured rate.

    A sender that runs slower than its nominal rate has not dropped samples.
    """
    if len(time_s) < 2:
        return min(nominal_hz, _MAX_RATE_HZ) or 1.0
    # About one second of samples, which averages out the delivery in blocks.
    span = int(np.clip(nominal_hz or 100, 1, max(1, len(time_s) // 4)))
    step_s, period_s = (float(np.median(time_s[n:] - time_s[:-n])) / n for n in (1, span))
    matches_nominal = any(abs(s * nominal_hz - 1) <= RATE_TOLERANCE for s in (step_s, period_s))
    return (
        min(nominal_hz if matches_nominal or period_s <= 0 else 1 / period_s, _MAX_RATE_HZ) or 1.0
    )


def _compute_counter_increments(counter: Array) -> Array | None:
    """Return the increment of `counter` at each sample, or None if it is not a sample counter."""
    if len(counter) < 2 or not np.isfinite(counter).all():
        return None
    increments = np.diff(counter.astype(float))
    modulus = float(counter.max()) - float(counter.min()) + 1
    if (increments == 1 - modulus).any():
        increments[increments < 0] += modulus
    # A sample counter mostly advances by one, and rarely stalls or goes back.
    return increments if np.mean(increments == 1) > 0.5 and np.mean(increments <= 0) < 0.1 else None


def _fit_segments(time_s: Array, sample_numbers: Array, sample_loss: SampleLoss) -> Array:
    """Fit `time_s` against `sample_numbers` per segment, by reweighted least squares."""
    starts = np.r_[0, sample_loss.segment_starts]
    sizes = np.diff(starts, append=len(time_s))

    def sum_per_segment(values: Array) -> Array:
        return np.add.reduceat(values, starts)

    elapsed_s = time_s - time_s[0]
    weights = np.ones(len(time_s))
    for _ in range(_REWEIGHTING_ITERATION_COUNT):
        total = sum_per_segment(weights)
        x = sample_numbers - np.repeat(sum_per_segment(weights * sample_numbers) / total, sizes)
        mean_s = np.repeat(sum_per_segment(weights * elapsed_s) / total, sizes)
        xx = sum_per_segment(weights * x * x)
        xy = sum_per_segment(weights * x * (elapsed_s - mean_s))
        has_rate_estimate = xy.sum() > 0 and sizes.max() >= sample_loss.rate_hz / 2
        period_s = np.full(
            len(sizes), xy.sum() / xx.sum() if has_rate_estimate else 1 / sample_loss.rate_hz
        )
        np.divide(
            xy, xx, out=period_s, where=(sizes > _MIN_RATE_FIT_S * sample_loss.rate_hz) & (xy > 0)
        )
        fitted_s = mean_s + x * np.repeat(period_s, sizes)
        # Delayed samples are down-weighted, so that they do not bias the fit.
        residual_s = np.abs(elapsed_s - fitted_s)
        median_s = np.median(residual_s[:: 1 + len(residual_s) // _MEDIAN_SAMPLE_COUNT])
        outlier_threshold_s = _OUTLIER_RATIO * median_s + 1e-6
        weights = (outlier_threshold_s / np.maximum(residual_s, outlier_threshold_s)) ** 2
    return enforce_increasing(
        time_s[0] + fitted_s, min(period_s.min(), 1 / sample_loss.rate_hz) / 2
    )


def _compute_mean_step_s(residual_s: Array, window_size: int) -> Array:
    """Return the mean of the `window_size` values from each index, minus that of those before."""
    if len(residual_s) < 2 * window_size:
        return np.zeros(len(residual_s))
    sums = np.r_[0, np.cumsum(residual_s)]
    return (
        np.pad(
            sums[2 * window_size :] - 2 * sums[window_size:-window_size] + sums[: -2 * window_size],
            window_size,
        )
        / window_size
    )


def _compute_wander_s(residual_s: Array, rate_hz: float) -> float:
    window_size = int(np.clip(_WINDOW_S * rate_hz, 1, len(residual_s)))
    windows = residual_s[len(residual_s) % window_size :].reshape(-1, window_size)
    # A low percentile, since a delayed sender makes most of a window late.
    return float(np.ptp(np.percentile(windows, 10, axis=1)))
