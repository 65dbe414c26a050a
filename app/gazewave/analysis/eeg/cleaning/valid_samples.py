"""Find the samples of a recording that contain valid EEG."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.ranges import find_runs
from gazewave.core.signals import Eeg

_MIN_FROZEN_S = 0.25
_RATE_TOLERANCE = 0.005


def split_at_gaps(sample_count: int, gaps: Array) -> list[slice]:
    """Return the continuous segments of `sample_count` samples. Each of `gaps` starts a segment."""
    edges = [0, *gaps.tolist(), sample_count]
    return [slice(first, end) for first, end in pairwise(edges)]


def crop_eeg(eeg: Eeg, start_s: float, end_s: float) -> Eeg:
    """Return the samples of `eeg` from `start_s` up to `end_s`, without copying them."""
    first, end = np.searchsorted(eeg.time_s, (start_s, end_s))
    gaps = eeg.gaps[(first < eeg.gaps) & (eeg.gaps < end)] - first
    return replace(
        eeg, time_s=eeg.time_s[first:end], values_uv=eeg.values_uv[:, first:end], gaps=gaps
    )


def find_bad_samples(eeg: Eeg) -> Array:
    """Return a boolean mask of the samples in `eeg.bad_segments`.

    A segment shorter than a sample, such as a boundary marker, covers its nearest sample.
    """
    bad_mask = np.zeros(len(eeg.time_s), bool)
    period_s = 1 / eeg.rate_hz
    for segment in eeg.bad_segments:
        start_s = segment.onset_s - period_s / 2
        end_s = start_s + max(segment.duration_s, period_s)
        bad_mask[slice(*np.searchsorted(eeg.time_s, (start_s, end_s)))] = True
    return bad_mask


def find_unmarked_ranges(eeg: Eeg) -> list[slice]:
    """Return the contiguous sample ranges of `eeg` that contain no gap and no bad segment."""
    unmarked_mask = ~find_bad_samples(eeg)
    return [
        slice(segment.start + first, segment.start + end)
        for segment in split_at_gaps(len(eeg.time_s), eeg.gaps)
        for first, end in zip(*find_runs(unmarked_mask[segment]), strict=True)
    ]


def estimate_rate_hz(eeg: Eeg) -> float:
    """Return the nominal rate of `eeg`, or that of its timestamps if 0.5% or more apart."""
    measured_hz = 1 / float(np.median(np.diff(eeg.time_s))) if len(eeg.time_s) > 1 else eeg.rate_hz
    return eeg.rate_hz if abs(eeg.rate_hz / measured_hz - 1) < _RATE_TOLERANCE else measured_hz


def remove_filler_samples(eeg: Eeg) -> Eeg:
    """Return `eeg` with a gap wherever the acquisition software filled in lost samples.

    Filler is NaN, zeros, or a repetition of the last sample.
    """
    sample_count = len(eeg.time_s)
    finite_counts = np.zeros(sample_count, np.int32)
    is_frozen = np.ones(sample_count, bool)
    channel_count = 0
    for row_uv in eeg.values_uv:
        is_finite = np.isfinite(row_uv)
        finite_counts += is_finite
        channel_count += bool(is_finite.any())
        is_frozen[1:] &= (row_uv[1:] == row_uv[:-1]) | ~is_finite[1:]
    is_lost = 2 * finite_counts < channel_count
    is_frozen &= ~is_lost
    is_frozen[:1] = False
    for first, end in zip(*find_runs(is_frozen), strict=True):
        if end - first >= _MIN_FROZEN_S * eeg.rate_hz:
            # Include the sample that the run repeats.
            is_lost[first - 1 : end] = True
    # If the entire recording is constant, bad-channel detection gives the clearer message.
    if not is_lost.any() or is_lost.all():
        return eeg
    retained_indices = np.flatnonzero(~is_lost)
    segment_indices = np.searchsorted(eeg.gaps, retained_indices, "right")
    gaps = np.flatnonzero((np.diff(retained_indices) > 1) | (np.diff(segment_indices) > 0)) + 1
    return replace(
        eeg,
        time_s=eeg.time_s[retained_indices],
        values_uv=eeg.values_uv[:, retained_indices],
        gaps=gaps,
    )
