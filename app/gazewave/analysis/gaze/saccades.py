"""Detect saccades and post-saccadic oscillations (PSOs).

Each saccade is extended outwards from its velocity peak with noise-adaptive thresholds, after
Nyström and Holmqvist (2010). Only velocity along its direction counts, so it ends where the eye
reverses.
"""

from typing import NamedTuple

import numpy as np

from gazewave.analysis.gaze.thresholds import DetectionThresholds
from gazewave.analysis.gaze.trace import GazeTrace
from gazewave.core.geometry import Array

_MAX_HALF_SACCADE_S = 0.1
_MAX_PSO_S = 0.08
# The duration of a small saccade, even if a slow tracker spreads it over longer.
_SMALL_SACCADE_S = 0.01
# Tuned on GP3 data, where higher values miss saccades and lower values detect noise.
_PEAK_NOISE_FACTOR = 4.0
_NET_NOISE_FACTOR = 3.0
_REST_WINDOW_S = 0.04
_MAX_PSO_DEG = 4.0
_MIN_REST_SAMPLE_COUNT = 5


class SaccadeRanges(NamedTuple):
    """Sample indices, shape (saccades,). A saccade is `start:end`, and its PSO `end:pso_end`."""

    start: Array
    end: Array
    pso_end: Array


def find_saccades(
    trace: GazeTrace, min_deg_per_s: float, thresholds: DetectionThresholds
) -> SaccadeRanges:
    """Return the saccades in `trace` that peak above `min_deg_per_s`, delimited by `thresholds`.

    A saccade can include lost samples.
    """
    peak = _find_velocity_peaks(trace, min_deg_per_s)
    start, end = _find_saccade_bounds(trace, peak, thresholds)
    peak, start, end = _merge_peaks(trace, peak, start, end, thresholds)
    is_saccade = _has_net_displacement(trace, peak, start, end, thresholds)
    peak = peak[is_saccade]
    start = start[is_saccade]
    end = end[is_saccade]
    pso_end = _find_pso_ends(trace, peak, end, thresholds)
    next_start = np.append(start, len(trace.lost_mask))[1:]
    return SaccadeRanges(start, end, np.minimum(pso_end, next_start))


def _find_velocity_peaks(trace: GazeTrace, min_deg_per_s: float) -> Array:
    """Return the local maxima of `trace.shift_deg` above both `min_deg_per_s` and the noise."""
    shift = trace.shift_deg
    min_shift_deg = min_deg_per_s * min(trace.shift_length * trace.period_s, _SMALL_SACCADE_S)
    block_thresholds_deg = np.maximum(min_shift_deg, _PEAK_NOISE_FACTOR * trace.noise_shift_deg)
    thresholds_deg = np.repeat(block_thresholds_deg.astype(shift.dtype), trace.block_length)
    peak = np.flatnonzero(shift[:-1] > thresholds_deg[: len(shift) - 1])
    return peak[(shift[peak] >= shift[peak - 1]) & (shift[peak] > shift[peak + 1])]


def _find_saccade_bounds(
    trace: GazeTrace, peak: Array, thresholds: DetectionThresholds
) -> tuple[Array, Array]:
    """Return the start and end index of the saccade around each `peak`."""
    displacement_deg = trace.compute_displacement_deg(
        peak + 1 - trace.shift_length, peak + trace.shift_length
    )
    # After this rotation, a velocity's real part is its component along the saccade.
    rotation = np.exp(-1j * np.angle(displacement_deg))
    noise_deg_per_s = trace.noise_deg_per_s[peak // trace.block_length]

    def find_edge(direction: int, deg_per_s: float, noise_factor: float) -> Array:
        threshold = np.maximum(deg_per_s, noise_factor * noise_deg_per_s)
        return trace.scan_while(
            peak + direction,
            direction,
            _MAX_HALF_SACCADE_S,
            lambda active, index: (
                (trace.compute_velocity(index) * rotation[active]).real > threshold[active]
            ),
        )

    start = find_edge(-1, thresholds.start_deg_per_s, thresholds.start_noise) + 1
    end = find_edge(1, thresholds.end_deg_per_s, thresholds.end_noise)
    end += trace.count_samples(thresholds.landing_s)
    return start, end.clip(max=len(trace.lost_mask) - 1)


def _merge_peaks(
    trace: GazeTrace, peak: Array, start: Array, end: Array, thresholds: DetectionThresholds
) -> Array:
    """Return (peak, start, end) of the highest peak in each saccade and refractory period."""
    saccades: list[tuple[int, int, int]] = []
    refractory_count = trace.count_samples(thresholds.refractory_s)
    previous_height = 0.0
    previous_end = -refractory_count
    exceeds_pso = np.abs(trace.compute_displacement_deg(start, end)) > _MAX_PSO_DEG
    columns = (values.tolist() for values in (peak, start, end, trace.shift_deg[peak], exceeds_pso))
    for peak_index, first, last, height, is_large in zip(*columns, strict=True):
        is_refractory = first < previous_end + refractory_count
        is_inside_previous = peak_index < previous_end
        # A small movement in the refractory period is probably an oscillation.
        if is_refractory and (is_inside_previous or not is_large):
            if height <= previous_height:
                continue
            if is_inside_previous:
                # The higher peak replaces the previous one, and inherits its start.
                _, previous_start, _ = saccades.pop()
                first = min(first, previous_start)
            elif height > 2 * previous_height:
                saccades.pop()
        if saccades:
            first = max(first, saccades[-1][2])
        saccades.append((peak_index, first, last))
        previous_height = height
        previous_end = last
    return np.array(saccades, int).reshape(-1, 3).T


def _has_net_displacement(
    trace: GazeTrace, peak: Array, start: Array, end: Array, thresholds: DetectionThresholds
) -> Array:
    """Return whether gaze rests at a new position after each candidate, unlike after noise."""
    offsets = np.arange(max(_MIN_REST_SAMPLE_COUNT, trace.count_samples(_REST_WINDOW_S)))
    before = trace.get_position_deg(start[:, None] - offsets)
    after = trace.get_position_deg(end[:, None] + offsets)
    horizontal_deg, vertical_deg = (
        np.median(part(after), axis=1) - np.median(part(before), axis=1)
        for part in (np.real, np.imag)
    )
    noise_deg = trace.noise_shift_deg[peak // trace.block_length]
    return np.hypot(horizontal_deg, vertical_deg) > np.maximum(
        thresholds.net_deg, _NET_NOISE_FACTOR * noise_deg
    )


def _find_pso_ends(
    trace: GazeTrace, peak: Array, end: Array, thresholds: DetectionThresholds
) -> Array:
    """Return the index at which the oscillation after each saccade's `end` stops."""
    # At low sampling rates, an oscillation is indistinguishable from noise.
    if trace.is_slow:
        return end
    noise_deg_per_s = trace.noise_deg_per_s[peak // trace.block_length]
    threshold = np.maximum(thresholds.pso_deg_per_s, thresholds.pso_noise * noise_deg_per_s)
    pso_end = end.copy()
    max_gap = trace.count_samples(thresholds.pso_lull_s)

    def is_oscillating(active: Array, index: Array) -> Array:
        is_fast = np.abs(trace.compute_velocity(index)) > threshold[active]
        pso_end[active[is_fast]] = index[is_fast] + 1
        return index - pso_end[active] < max_gap

    trace.scan_while(end, 1, _MAX_PSO_S, is_oscillating)
    return pso_end + (pso_end > end) * trace.count_samples(thresholds.pso_tail_s)
