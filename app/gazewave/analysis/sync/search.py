"""Coarse search for the tracker's saccades in the EEG, and a significance test of the match.

An eye rotation shifts the EEG in proportion, with the sign of its direction. Only that signed part
is used. Spike potentials and brain responses, which precede and follow saccades of any direction,
cancel.

A tick is one step of the common 4 ms time grid that `velocities.py` defines.
"""

from collections.abc import Iterator

import numpy as np
from scipy import fft, ndimage

from gazewave.analysis.sync.velocities import (
    TICK_S,
    EegVelocity,
    EyeMovements,
    clip_norm,
    select_evenly,
)
from gazewave.core.geometry import Array

SEARCH_RADIUS_S = 1.0
MAX_DRIFT = 300e-6
# A pulse is compared with the EEG this many ticks to either side. Activity that is only locked to
# the trials, like another person's gaze, is equally strong there. So is a large saccade, which is
# why smoothed velocity is searched without flanks.
FLANK_TICKS = 10
_DRIFT_WINDOW_S = 30.0
_GLOBAL_WINDOW_S = 120.0
# These limits keep the search time linear in the recording's length.
_MAX_DRIFT_WINDOW_COUNT = 120
_MAX_SEARCHED_S = 8 * 3600
_MIN_GLOBAL_WINDOW_COUNT = 8
# A quarter of the blink template: 100 ms.
_BLINK_PHASE_TICKS = 25
_MAX_BLINK_COUNT = 200
# Vectors are clipped at these quantiles of their norms, so that no artifact dominates.
_AGREEMENT_CLIP_QUANTILE = 0.6
_BLINK_CLIP_QUANTILE = 0.25


def search_lag_and_drift(
    eeg_velocity: EegVelocity, movements: EyeMovements, centre_ticks: int, middle_s: float
) -> tuple[float, float]:
    """Return the lag in seconds at `middle_s`, and the drift, by a grid search.

    It matches the saccades of `movements` with `eeg_velocity` at lags around `centre_ticks`.
    """
    relative_time_s = (movements.ticks - centre_ticks) * TICK_S - middle_s
    drift_ticks = int(MAX_DRIFT * np.abs(relative_time_s).max() / TICK_S)
    radius_ticks = round(SEARCH_RADIUS_S / TICK_S)
    lags = centre_ticks + np.arange(
        -radius_ticks - drift_ticks - FLANK_TICKS, radius_ticks + drift_ticks + FLANK_TICKS + 1
    )
    saccade_vectors = centre_saccade_vectors(movements.steps)
    window_indices = relative_time_s // _DRIFT_WINDOW_S
    # Sum the saccade-locked EEG in windows that are short enough for drift to be negligible.
    window_sums = []
    times_s = []
    for window_index in select_evenly(list(np.unique(window_indices)), _MAX_DRIFT_WINDOW_COUNT):
        is_in_window = window_indices == window_index
        epochs = _clip_outliers(eeg_velocity.get_values(movements.ticks[is_in_window, None] - lags))
        total = np.tensordot(epochs, saccade_vectors[is_in_window], (0, 0)).reshape(len(lags), -1)
        window_sum = total[FLANK_TICKS:-FLANK_TICKS]
        if not eeg_velocity.is_smoothed:
            window_sum = window_sum - (total[: -2 * FLANK_TICKS] + total[2 * FLANK_TICKS :]) / 2
        window_sums.append(window_sum)
        times_s.append(relative_time_s[is_in_window].mean())

    # For each candidate drift, shift the windows accordingly and score their sum at each lag.
    drifts = np.zeros(1)
    if drift_ticks > 1:
        # An odd count includes zero drift.
        drifts = np.linspace(-MAX_DRIFT, MAX_DRIFT, drift_ticks // 2 * 2 + 1)
    scores = []
    for drift in drifts:
        shifts = np.round(drift * np.array(times_s) / TICK_S).astype(int)
        starts = drift_ticks + shifts.clip(-drift_ticks, drift_ticks)
        total = np.zeros_like(window_sums[0][: 2 * radius_ticks + 1])
        for window_sum, start in zip(window_sums, starts, strict=True):
            total += window_sum[start : start + len(total)]
        scores.append(np.einsum("ij,ij->i", total, total))
    row, column = np.unravel_index(np.argmax(scores), np.shape(scores))
    return float((centre_ticks + column - radius_ticks) * TICK_S), float(drifts[row])


def generate_candidate_lags(eeg_velocity: EegVelocity, movements: EyeMovements) -> Iterator[int]:
    """Yield, for each two minutes of `movements`, the lag in ticks of its best match.

    All of `eeg_velocity` is searched, by FFT cross-correlation.
    """
    stride = 3
    ticks = eeg_velocity.first_tick + np.arange(0, len(eeg_velocity.rows), stride)
    window_length = int(_GLOBAL_WINDOW_S / TICK_S) // stride + 2
    fft_length = fft.next_fast_len(len(ticks) + window_length, real=True)
    spectra = fft.rfft(_extract_pulses(eeg_velocity, ticks).T, fft_length)
    window_count = 1 + int(np.ptp(movements.ticks) * TICK_S / _GLOBAL_WINDOW_S)
    window_indices = (
        (movements.ticks - movements.ticks[0]) * window_count // (np.ptp(movements.ticks) + 1)
    )
    max_window_count = max(
        _MIN_GLOBAL_WINDOW_COUNT, int(_MAX_SEARCHED_S / TICK_S / len(eeg_velocity.rows))
    )
    # Golden-ratio order, which covers all parts of the recording early.
    search_order = sorted(np.unique(window_indices), key=lambda index: (index * 0.618 + 0.5) % 1)
    for window_index in search_order[:max_window_count]:
        window_movements = movements.select(window_indices == window_index)
        impulse_train = np.zeros((2, window_length), np.float32)
        impulse_indices = (window_movements.ticks - window_movements.ticks[0] + 1) // stride
        impulse_train[:, impulse_indices] = centre_saccade_vectors(window_movements.steps).T
        score = np.zeros(fft_length, np.float32)
        for axis_spectrum in fft.rfft(impulse_train, fft_length).conj():
            for spectrum in spectra:
                score += fft.irfft(spectrum * axis_spectrum, fft_length) ** 2
        start = (int(score.argmax()) + window_length) % fft_length - window_length
        yield int(window_movements.ticks[0] - eeg_velocity.first_tick - stride * start)


def compute_match_z(eeg_velocity: EegVelocity, ticks: Array, steps: Array) -> float:
    """Return the z-score with which `eeg_velocity` at `ticks` follows the saccades `steps`."""
    order = np.argsort(-np.linalg.norm(steps, axis=1))
    steps = steps[order]
    pulses = _extract_pulses(eeg_velocity, ticks[order])
    z_scores = []
    # A precise tracker detects many saccades that are too small for the EEG, so the largest half
    # and the largest quarter are tested too.
    for count in (len(ticks), len(ticks) // 2, len(ticks) // 4):
        products = centre_saccade_vectors(steps[:count])[:, :, None] * pulses[:count, None]
        z_scores.append(compute_agreement_z(products.reshape(count, -1)))
    return max(z_scores)


def compute_agreement_z(vectors: Array) -> float:
    """Return z such that, with random signs, a sum as long as that of `vectors` has p < exp(-z²/2).

    `vectors` has shape (events, dimensions). This is Chernoff's bound, which allows for the
    topography being unknown.
    """
    vectors = clip_norm(
        vectors.astype(float),
        np.quantile(np.linalg.norm(vectors, axis=1), _AGREEMENT_CLIP_QUANTILE),
    )
    eigenvalues = np.linalg.eigvalsh(vectors.T @ vectors)
    if eigenvalues[-1] <= 0:
        return 0.0
    # The bound holds at every rate below 1 / the largest eigenvalue, so take the tightest.
    rates = (1 - np.geomspace(1e-4, 1, 200)) / eigenvalues[-1]
    log_determinants = np.log1p(-np.outer(rates, eigenvalues)).sum(axis=1)
    bound = rates * np.sum(vectors.sum(axis=0) ** 2) + log_determinants
    return float(np.sqrt(max(0, bound.max())))


def estimate_blink_lag(
    eeg_velocity: EegVelocity, movements: EyeMovements, centre_ticks: int
) -> tuple[float, float]:
    """Return the lag in seconds of blinks in `movements` behind `eeg_velocity`, and its z.

    It runs from the middle of the EEG's blink wave to the middle of the tracking loss, and is
    searched around `centre_ticks`.
    """
    radius_ticks = round(SEARCH_RADIUS_S / TICK_S)
    lags = centre_ticks + np.arange(
        -radius_ticks - 2 * _BLINK_PHASE_TICKS, radius_ticks + 2 * _BLINK_PHASE_TICKS + 1
    )
    ticks = movements.blink_ticks[:: 1 + len(movements.blink_ticks) // _MAX_BLINK_COUNT]
    # A blink's velocity: a rise and then a fall.
    template = np.sin(
        np.pi
        * np.arange(-2 * _BLINK_PHASE_TICKS, 2 * _BLINK_PHASE_TICKS + 1)
        / (2 * _BLINK_PHASE_TICKS)
    )
    responses = ndimage.correlate1d(
        eeg_velocity.get_values(ticks[:, None] - lags), template, axis=1
    )
    responses = responses[:, 2 * _BLINK_PHASE_TICKS : -2 * _BLINK_PHASE_TICKS]
    responses = clip_norm(
        responses, np.quantile(np.linalg.norm(responses, axis=2).max(axis=1), _BLINK_CLIP_QUANTILE)
    )
    best_index = int(np.linalg.norm(responses.sum(axis=0), axis=1).argmax())
    lag_s = (centre_ticks + best_index - radius_ticks) * TICK_S
    return lag_s, compute_agreement_z(responses[:, best_index])


def centre_saccade_vectors(steps: Array) -> Array:
    """Return `steps`, (saccades, 2), limited to unit length and with their mean removed.

    They then sum to zero even in reading, where most saccades have one direction.
    """
    steps = clip_norm(steps, 1.0)
    return (steps - steps.mean(axis=0)).astype(np.float32)


def _extract_pulses(eeg_velocity: EegVelocity, ticks: Array) -> Array:
    """Return `eeg_velocity` at `ticks`, minus the mean of its flanks unless it is smoothed."""
    if eeg_velocity.is_smoothed:
        return _clip_outliers(eeg_velocity.get_values(ticks))
    before, centre, after = (
        _clip_outliers(eeg_velocity.get_values(ticks + shift))
        for shift in (-FLANK_TICKS, 0, FLANK_TICKS)
    )
    return centre - (before + after) / 2


def _clip_outliers(values: Array) -> Array:
    # Whitened noise has a norm near the square root of its dimension count.
    return clip_norm(values, 2 * values.shape[-1] ** 0.5 + 2)
