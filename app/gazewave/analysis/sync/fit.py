"""Fit the lag to a fraction of a sample, from each saccade's cross-correlation with the EEG.

A tick is one step of the common 4 ms time grid that `velocities.py` defines.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from gazewave.analysis.sync.search import FLANK_TICKS, SEARCH_RADIUS_S
from gazewave.analysis.sync.velocities import TICK_S, EegVelocity, EyeMovements, clip_norm
from gazewave.core.geometry import Array

# Half the length of a correlation curve, and so the index of its centre.
_MAX_LAG_TICKS = round(SEARCH_RADIUS_S / TICK_S / 2)
_FOLD_COUNT = 10
_SUPPRESSION_GAIN = 40.0
# The z-score that a peak at any lag needs, as opposed to one near the expected lag.
MIN_PEAK_Z = 4
_PEAK_SEARCH_TICKS = 30
# The scatter is that of the largest saccades, which together have this fraction of the weight.
_SCATTER_WEIGHT_FRACTION = 0.8
_NEWTON_ITERATION_COUNT = 8
_MAX_LEVERAGE = 0.9
_RIDGE_FRACTION = 1e-2
# Saccades are down-weighted above this multiple of the median residual.
_RESIDUAL_CLIP_FACTOR = 1.5
# Each saccade's curve is clipped at this quantile of the curves' maxima.
_SHORT_CLIP_QUANTILE = 0.5
_LONG_CLIP_QUANTILE = 0.8


class TimeScale(NamedTuple):
    """The widths that suit saccades of one duration, in ticks."""

    # A saccade's window is flat for `flat_ticks` to either side, and zero beyond `half_ticks`.
    half_ticks: int
    flat_ticks: int
    # The lags beyond the saccade's peak, which show the amplifier's high-pass.
    tail_ticks: range
    smoothing_sigma_ticks: int


SHORT_SACCADES = TimeScale(16, 8, range(12, 40), 0)
LONG_SACCADES = TimeScale(32, 20, range(36, 80), 6)


class LagLine(NamedTuple):
    """The lag at the middle of the recording, its drift in s/s, and their covariance."""

    lag_s: float
    drift: float
    covariance: Array


class CorrelationCurves(NamedTuple):
    """Each saccade's cross-correlation with the EEG, at the lags around its `lag_s`."""

    # Shape (saccades,), relative to the middle of the recording.
    relative_time_s: Array
    lag_s: Array
    # (saccades, lags)
    observed: Array
    # The same for an EEG that equals the gaze signal, `lag_s` earlier.
    ideal: Array
    scale: TimeScale

    def select(self, selection: Array) -> CorrelationCurves:
        """Return the curves of the saccades in `selection`, a mask or an index array."""
        return CorrelationCurves(
            self.relative_time_s[selection],
            self.lag_s[selection],
            self.observed[selection],
            self.ideal[selection],
            self.scale,
        )

    def compute_effective_count(self) -> float:
        """Return Kish's effective number of saccades, to which small ones add little."""
        weights = self.ideal[:, _MAX_LAG_TICKS]
        return float(weights.sum() ** 2 / (weights @ weights))

    def compute_scatter_s(self) -> float:
        """Return the mean absolute deviation of per-saccade lags, capped at `FLANK_TICKS`."""
        weights = self.ideal[:, _MAX_LAG_TICKS]
        order = np.argsort(-weights)
        count = 1 + np.sum(np.cumsum(weights[order]) < _SCATTER_WEIGHT_FRACTION * weights.sum())
        lags = slice(_MAX_LAG_TICKS - _PEAK_SEARCH_TICKS, _MAX_LAG_TICKS + _PEAK_SEARCH_TICKS + 1)
        peaks = self.observed[order[:count], lags].argmax(axis=1)
        return TICK_S * float(np.minimum(np.abs(peaks - np.median(peaks)), FLANK_TICKS).mean())

    @property
    def peak_broadening(self) -> float:
        """The relative height at the peak's flanks, in excess of that of the ideal curve."""
        observed, ideal = (
            (total[_MAX_LAG_TICKS - FLANK_TICKS] + total[_MAX_LAG_TICKS + FLANK_TICKS])
            / 2
            / total[_MAX_LAG_TICKS]
            for total in (self.observed.sum(axis=0), self.ideal.sum(axis=0))
        )
        return float(observed - ideal)

    @property
    def step_ratio(self) -> float:
        """The peak's area relative to an ideal step's: 1 for an eye rotation, 0 for a spike."""
        width = SHORT_SACCADES.tail_ticks.start
        central_lags = slice(_MAX_LAG_TICKS - width, _MAX_LAG_TICKS + width + 1)
        observed, ideal = (
            curves[:, central_lags].sum() / curves[:, _MAX_LAG_TICKS].sum()
            for curves in (self.observed, self.ideal)
        )
        return float(observed / ideal)

    def find_best_shift(self) -> tuple[float, float]:
        """Return the offset in seconds of the summed curves' peak from `lag_s`, and its z-score."""
        observed = self.observed
        pulses = (
            observed[:, FLANK_TICKS:-FLANK_TICKS]
            - (observed[:, : -2 * FLANK_TICKS] + observed[:, 2 * FLANK_TICKS :]) / 2
        )
        shift_s, z = _find_peak(pulses, _SHORT_CLIP_QUANTILE)
        if z >= MIN_PEAK_Z:
            return shift_s, z
        # The flanks cancel saccades that last longer than 2 * `FLANK_TICKS`.
        wide_peak = _find_peak(
            _smooth_lags(observed, LONG_SACCADES)[:, FLANK_TICKS:-FLANK_TICKS], _LONG_CLIP_QUANTILE
        )
        return wide_peak if wide_peak[1] >= MIN_PEAK_Z else (shift_s, z)


def _smooth_lags(curves: Array, scale: TimeScale) -> Array:
    """Low-pass filter `curves` along the lag axis. The filter is symmetric, so no peak moves."""
    return ndimage.gaussian_filter(curves, (0, scale.smoothing_sigma_ticks))


def _find_peak(pulses: Array, clip_quantile: float) -> tuple[float, float]:
    """Return the shift in seconds and the z-score of the peak of `pulses`, summed over saccades."""
    limit = np.quantile(np.abs(pulses).max(axis=1), clip_quantile)
    pulses = pulses.clip(-limit, limit)
    index = int(pulses.sum(axis=0).argmax())
    z = pulses[:, index].sum() / (np.linalg.norm(pulses[:, index]) + 1e-30)
    return (index + FLANK_TICKS - _MAX_LAG_TICKS) * TICK_S, float(z)


def compute_curves(
    eeg_velocity: EegVelocity,
    movements: EyeMovements,
    lags: Array,
    middle_s: float,
    scale: TimeScale,
) -> CorrelationCurves:
    """Cross-correlate each saccade of `movements` with `eeg_velocity`, around its entry in `lags`.

    `lags` has shape (saccades,), in ticks. Times are relative to `middle_s`, and `scale` sets the
    window width.
    """
    half_ticks = scale.half_ticks
    window_offsets = np.arange(-half_ticks, half_ticks + 1)
    search_offsets = np.arange(-half_ticks - _MAX_LAG_TICKS, half_ticks + _MAX_LAG_TICKS + 1)
    window = _make_tukey_window(window_offsets, scale)
    ticks = movements.ticks[:, None]
    amplitudes = np.linalg.norm(movements.steps, axis=1)
    # Shapes (saccades, window, 2) and (saccades, window, dimensions).
    gaze = movements.get_velocity(ticks + window_offsets)
    eeg = eeg_velocity.get_values(ticks - lags[:, None] + window_offsets)
    # The weight of large saccades is capped, since timestamp jitter limits their precision.
    weight = 1 / np.maximum(1, amplitudes) ** 2
    residuals = eeg - gaze @ _fit_topography(gaze, eeg, window, weight)
    robust_weights = _compute_robust_weights(np.linalg.norm(residuals, axis=(1, 2)))
    weight *= robust_weights
    direction_bias = np.linalg.norm(weight @ movements.steps) / (weight @ amplitudes)
    suppression = _make_suppression_matrix(
        direction_bias * np.average(residuals, axis=0, weights=robust_weights)
    )
    eeg = eeg @ suppression
    observed, ideal = np.empty((2, len(ticks), 2 * _MAX_LAG_TICKS + 1))
    folds = np.arange(len(ticks)) % _FOLD_COUNT
    for is_in_fold in (folds == fold for fold in np.unique(folds)):
        # Fitted on the other folds, or noise would bias the lag towards its initial value.
        topography = _fit_topography(
            gaze[~is_in_fold], eeg[~is_in_fold], window, weight[~is_in_fold]
        )
        search_ticks = ticks[is_in_fold] + search_offsets
        spatial_filter = (topography @ suppression).T.astype(np.float32)
        eeg_segments = eeg_velocity.get_values(search_ticks - lags[is_in_fold, None])
        projected_eeg = eeg_segments @ spatial_filter
        projected_gaze = movements.get_velocity(search_ticks) @ (topography @ topography.T)
        template = gaze[is_in_fold] * window[:, None] * weight[is_in_fold, None, None]
        for curves, projection in ((observed, projected_eeg), (ideal, projected_gaze)):
            windows = sliding_window_view(projection, len(window_offsets), axis=1)
            curves[is_in_fold] = np.einsum("klat,kta->kl", windows, template)[:, ::-1]
    observed = _smooth_lags(observed, scale)
    ideal = _smooth_lags(ideal, scale)
    return CorrelationCurves(
        (movements.ticks - lags) * TICK_S - middle_s, lags * TICK_S, observed, ideal, scale
    )


def _make_tukey_window(offsets: Array, scale: TimeScale) -> Array:
    """Return weights at `offsets` that are 1 within `scale.flat_ticks`, with cosine tapers."""
    edge = scale.half_ticks + 1
    ramp = np.minimum(1, (edge - np.abs(offsets)) / (edge - scale.flat_ticks))
    return np.sin(np.pi / 2 * ramp) ** 2


def fit_line(
    curves: CorrelationCurves, lag_s: float, drift: float, with_drift: bool = True
) -> LagLine | None:
    """Fit lag and drift to the peaks of `curves` by Newton's method, from `lag_s` and `drift`.

    The drift stays fixed unless `with_drift`. None if there is no peak near the initial line.
    """
    slopes = np.gradient(curves.observed, TICK_S, axis=1)
    curvatures = np.gradient(slopes, TICK_S, axis=1)
    design = np.column_stack([np.ones(len(slopes)), curves.relative_time_s])
    if not with_drift:
        design = design[:, :1]
    parameters = np.array([lag_s, drift])
    for _ in range(_NEWTON_ITERATION_COUNT):
        lag_indices = (
            _MAX_LAG_TICKS
            + (parameters[0] + parameters[1] * curves.relative_time_s - curves.lag_s) / TICK_S
        )
        highpass_slope = _estimate_highpass_slope(curves, lag_indices)
        slope = _interpolate_curves(slopes, lag_indices) - highpass_slope
        curvature = _interpolate_curves(curvatures, lag_indices)
        # A single saccade's curvature is too noisy to use as its weight.
        weights = curves.ideal[:, _MAX_LAG_TICKS] / curves.ideal[:, _MAX_LAG_TICKS].sum()
        if not curvature.sum() < 0:
            return None
        inverse = np.linalg.pinv(design.T * weights @ design) / -curvature.sum()
        update = inverse @ design.T @ slope
        # No saccade's lag moves by more than two ticks in one iteration.
        step_size = min(1, 2 * TICK_S / (np.abs(design @ update).max() + 1e-30))
        parameters[: len(update)] += update * step_size
    # The sandwich covariance estimator, with leave-one-out residuals (HC3).
    leverage = np.einsum("ki,ij,kj->k", design, inverse, design) * weights * -curvature.sum()
    influences = (design * (slope / (1 - leverage.clip(max=_MAX_LEVERAGE)))[:, None]) @ inverse
    return LagLine(float(parameters[0]), float(parameters[1]), influences.T @ influences)


def _estimate_highpass_slope(curves: CorrelationCurves, lag_indices: Array) -> Array:
    """Return the slope that an amplifier's high-pass adds to each curve, as each step decays.

    The high-pass adds a multiple of the curve's integral, which the two tails' difference measures.
    """
    ideal = curves.ideal.sum(axis=0)
    centre_indices = np.full(len(lag_indices), float(_MAX_LAG_TICKS))
    tail = curves.scale.tail_ticks
    width_s = (
        TICK_S
        * ideal[_MAX_LAG_TICKS - tail.start : _MAX_LAG_TICKS + tail.start + 1].sum()
        / ideal[_MAX_LAG_TICKS]
    )
    gain = _interpolate_curves(curves.observed, lag_indices).sum() / ideal[_MAX_LAG_TICKS]
    tails = []
    for offset in tail:
        for sign in (1, -1):
            observed_tail = _interpolate_curves(curves.observed, lag_indices + sign * offset)
            ideal_tail = _interpolate_curves(curves.ideal, centre_indices + sign * offset)
            tails.append(sign * (observed_tail - gain * ideal_tail))
    return np.sum(tails, axis=0) / len(tail) / width_s


def _fit_topography(gaze: Array, eeg: Array, window: Array, weight: Array) -> Array:
    """Return the (2, channels) ridge regression of `eeg` on horizontal and vertical `gaze`."""
    # Remove the part that is common to saccades of all directions.
    centred = gaze - np.average(gaze, axis=0, weights=weight)
    weighted = (centred * window[:, None] * weight[:, None, None]).reshape(-1, 2).T
    covariance = weighted @ gaze.reshape(-1, 2)
    ridge = _RIDGE_FRACTION * np.trace(covariance) * np.eye(2)
    return np.linalg.pinv(covariance + ridge) @ (weighted @ eeg.reshape(-1, eeg.shape[2]))


def _make_suppression_matrix(common_waveform: Array) -> Array:
    """Return a spatial filter that attenuates `common_waveform`, such as the spike potential.

    That waveform does not cancel if most saccades have one direction, as in reading.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(common_waveform.T @ common_waveform)
    return eigenvectors / np.sqrt(1 + _SUPPRESSION_GAIN * eigenvalues.clip(0)) @ eigenvectors.T


def _compute_robust_weights(residual_norms: Array) -> Array:
    """Return weights that are low where a blink or a loose electrode disturbs the EEG."""
    clipped_norms = clip_norm(
        residual_norms[:, None], _RESIDUAL_CLIP_FACTOR * np.median(residual_norms)
    )[:, 0]
    return (clipped_norms / (residual_norms + 1e-30)) ** 3


def _interpolate_curves(curves: Array, lag_indices: Array) -> Array:
    """Return each row of `curves`, linearly interpolated at its entry in `lag_indices`."""
    lag_indices = lag_indices.clip(0, curves.shape[1] - 2)
    rows = np.arange(len(curves))
    floor_indices = lag_indices.astype(int)
    before = curves[rows, floor_indices]
    after = curves[rows, floor_indices + 1]
    return before + (lag_indices - floor_indices) * (after - before)
