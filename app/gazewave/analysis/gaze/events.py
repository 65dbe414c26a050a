"""Detect fixations, saccades, post-saccadic oscillations, pursuit and blinks, at 60 Hz to 2 kHz.

Saccades and tracking losses are detected first. The intervals between them are fixations.
"""

import numpy as np

from gazewave.analysis.gaze.blinks import find_losses, find_partial_blinks
from gazewave.analysis.gaze.saccades import find_saccades
from gazewave.analysis.gaze.steps import find_position_steps
from gazewave.analysis.gaze.thresholds import DEFAULT_THRESHOLDS, DetectionThresholds
from gazewave.analysis.gaze.trace import GazeTrace, make_trace
from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.ranges import expand_ranges
from gazewave.core.signals import EyeEvent, EyeEventKind, GazeSignal
from gazewave.study.settings.gaze import GazeSettings

_KINDS: tuple[EyeEventKind, ...] = ("fixation", "saccade", "pso", "pursuit", "blink")
_FIXATION, _SACCADE, _PSO, _PURSUIT, _BLINK, _UNCLASSIFIED = range(len(_KINDS) + 1)
_MIN_PURSUIT_S = 0.1
_MIN_RATE_HZ = 5.0
_MAX_RATE_HZ = 20_000.0
_MIN_QUARTER_SHIFT_DEG = 0.5
_QUARTER_NOISE_FACTOR = 4.0
_MIN_PURSUIT_DEG_PER_S = 1.0


def detect_eye_events(
    gaze: GazeSignal,
    px_per_deg: float | None,
    settings: GazeSettings,
    thresholds: DetectionThresholds = DEFAULT_THRESHOLDS,
) -> list[EyeEvent]:
    """Return the eye events of `gaze` in order of time, with positions in its unit.

    `settings` selects the tracker's events or detection with `thresholds`. Without `px_per_deg`,
    amplitudes are NaN. Lost samples and pauses belong to no fixation, and off-screen gaze keeps its
    position.
    """
    if uses_tracker_events(gaze, settings):
        if len(gaze.time_s) and not gaze.events:
            raise GazewaveError(
                f"{gaze.name} contains no events from the eye tracker. Set events to detected."
            )
        return list(gaze.events)
    trace = make_trace(gaze, px_per_deg)
    if trace is None:
        return []
    if not _MIN_RATE_HZ <= (rate_hz := round(1 / trace.period_s, 6)) <= _MAX_RATE_HZ:
        raise GazewaveError(
            f"{gaze.name} is sampled at {rate_hz:.5g} Hz, and eye events can be detected from "
            f"{_MIN_RATE_HZ:g} to {_MAX_RATE_HZ:,g} Hz. Check the unit of its timestamps."
        )
    edges, kinds = _segment_trace(trace, settings, thresholds)
    first = edges[:-1]
    end = edges[1:]
    onset_s = trace.time_s[first]
    duration_s = np.diff(trace.time_s[edges])
    position = _compute_mean_positions(trace, edges)
    start_position = trace.position[first]
    end_position = trace.position[end]
    is_saccade = kinds == _SACCADE
    position[is_saccade] = end_position[is_saccade]
    position[kinds == _BLINK] = complex(np.nan, np.nan)
    amplitude_deg = np.where(
        is_saccade, np.abs(end_position - start_position) / (px_per_deg or np.nan), np.nan
    )
    if px_per_deg:
        candidates = np.flatnonzero(
            (kinds == _FIXATION) & (end - first >= trace.count_samples(_MIN_PURSUIT_S))
        )
        kinds[candidates[_is_pursuit(trace, first[candidates], end[candidates])]] = _PURSUIT

    # The tolerance retains a fixation of exactly the minimum duration despite timestamp rounding.
    is_too_short = (kinds == _FIXATION) & (duration_s < settings.shortest_fixation_s - 1e-6)
    is_retained = (kinds != _UNCLASSIFIED) & ~is_too_short
    columns = (
        column[is_retained].tolist()
        for column in (onset_s, duration_s, position.real, position.imag, amplitude_deg)
    )
    kind_names = [_KINDS[code] for code in kinds[is_retained].tolist()]
    return list(map(EyeEvent, kind_names, *columns, strict=True))


def uses_tracker_events(gaze: GazeSignal, settings: GazeSettings) -> bool:
    """Return whether the tracker's events are used: by `settings`, or as `gaze` has no samples."""
    return settings.events == "tracker" or not len(gaze.time_s)


def _segment_trace(
    trace: GazeTrace, settings: GazeSettings, thresholds: DetectionThresholds
) -> tuple[Array, Array]:
    """Return the boundary indices that partition `trace` into segments, and each segment's kind."""
    saccades = find_saccades(trace, settings.saccade_deg_per_s, thresholds)
    partial_blinks = find_partial_blinks(trace, saccades, thresholds)
    losses = find_losses(trace, settings.longest_blink_s, thresholds)
    kinds = np.where(trace.lost_mask, np.int8(_UNCLASSIFIED), np.int8(_FIXATION))
    kinds[expand_ranges(partial_blinks.start, partial_blinks.end)] = _UNCLASSIFIED
    kinds[expand_ranges(losses.start, losses.end)] = _UNCLASSIFIED

    # A partly tracked saccade has no valid duration or amplitude, and is not a fixation either.
    untracked_indices = np.flatnonzero(kinds == _UNCLASSIFIED)
    start, end, pso_end = saccades
    next_untracked = untracked_indices[np.searchsorted(untracked_indices, start)]
    is_complete = next_untracked > end
    kinds[expand_ranges(start, pso_end)] = _UNCLASSIFIED
    kinds[expand_ranges(start[is_complete], end[is_complete])] = _SACCADE
    kinds[expand_ranges(end[is_complete], np.minimum(pso_end, next_untracked)[is_complete])] = _PSO
    kinds[expand_ranges(losses.start[losses.is_blink], losses.end[losses.is_blink])] = _BLINK
    kinds[find_position_steps(trace, kinds == _FIXATION)] = _SACCADE

    is_boundary = np.diff(kinds, prepend=np.int8(-1)) != 0
    # Adjacent saccades, or adjacent losses, are separate segments of the same kind.
    is_boundary[start[is_complete]] = True
    is_boundary[losses.start] = True
    is_boundary[-1] = True
    edges = np.flatnonzero(is_boundary)
    return edges, kinds[edges[:-1]]


def _is_pursuit(trace: GazeTrace, first: Array, end: Array) -> Array:
    """Return whether gaze moves between all four quarters of each range from `first` to `end`.

    An undetected saccade would move it only once.
    """
    edges = np.linspace(first, end, 5, axis=1).astype(int)
    means = _compute_mean_positions(trace, np.append(edges, len(trace.position) - 1))
    # Each fifth mean covers the samples between two ranges.
    quarter_means = means.reshape(-1, 5)[:, :4]
    min_shift_deg = np.abs(np.diff(quarter_means)).min(axis=1) / trace.units_per_deg
    noise_deg = (
        _QUARTER_NOISE_FACTOR * trace.noise_shift_deg[(first + end) // 2 // trace.block_length]
    )
    drift_deg = _MIN_PURSUIT_DEG_PER_S * (end - first) * trace.period_s / 4
    return min_shift_deg > np.maximum(_MIN_QUARTER_SHIFT_DEG, np.maximum(noise_deg, drift_deg))


def _compute_mean_positions(trace: GazeTrace, edges: Array) -> Array:
    """Return the mean position of `trace` between each pair of consecutive `edges`."""
    return np.add.reduceat(trace.position, edges)[:-1].astype(complex) / np.diff(edges).clip(1)
