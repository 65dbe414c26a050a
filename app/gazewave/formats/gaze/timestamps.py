"""Estimate the sampling rate from a file's timestamps, and make them strictly increasing."""

from pathlib import Path

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array

# A clock that ticks every 16 ms gives this many samples one timestamp at 2,500 Hz.
_MAX_DUPLICATE_COUNT = 40
# A smaller step is a duplicated timestamp.
_MIN_STEP_S = 1e-9
_MIN_REGULAR_FRACTION = 0.8
# A step of at least this many median steps is a pause.
_PAUSE_STEP_COUNT = 10


def estimate_rate_hz(time_s: Array) -> float:
    """Return the sampling rate of `time_s`, ignoring pauses, or 0 if it cannot be estimated."""
    steps_s = np.diff(time_s)
    if not (steps_s > _MIN_STEP_S).any():
        return 0.0
    median_s = np.median(steps_s[steps_s > _MIN_STEP_S])
    is_regular = np.abs(steps_s - median_s) < median_s / 2
    if is_regular.mean() < _MIN_REGULAR_FRACTION:
        # Timestamps that are rounded or come in bursts are correct only on average.
        is_regular = (steps_s >= 0) & (steps_s < _PAUSE_STEP_COUNT * median_s)
    return float(f"{1 / steps_s[is_regular].mean():.5g}")


def spread_duplicate_timestamps(path: Path, time_s: Array, rate_hz: float) -> Array:
    """Return `time_s` with samples that share a timestamp spread out after it, at up to `rate_hz`.

    This happens at 2,000 Hz with whole milliseconds. Raises `GazewaveError`, naming `path`, if time
    runs backwards or too many samples share a timestamp.
    """
    steps_s = np.diff(time_s)
    if (steps_s > 0).all():
        return time_s
    if len(backward_steps := np.flatnonzero(steps_s < 0)):
        raise GazewaveError(
            f"{path} goes back in time at sample {backward_steps[0] + 2:,}, from "
            f"{time_s[backward_steps[0]]:.10g} s to {time_s[backward_steps[0] + 1]:.10g} s. Keep "
            "one recording in a file, in order of time."
        )
    group_starts = np.flatnonzero(np.r_[True, steps_s > 0])
    counts = np.diff(group_starts, append=len(time_s))
    if rate_hz and counts.max() <= _MAX_DUPLICATE_COUNT:
        interval_s = np.minimum(np.diff(time_s[group_starts], append=np.inf) / counts, 1 / rate_hz)
        positions = np.arange(len(time_s)) - np.repeat(group_starts, counts)
        spread_s = time_s + positions * np.repeat(interval_s, counts)
        if (np.diff(spread_s) > 0).all():
            return spread_s
    raise GazewaveError(
        f"{path} has {counts.max():,} samples with the same timestamp, "
        f"{time_s[group_starts[counts.argmax()]]:.10g} s. If a spreadsheet rounded the times, use "
        "the file that the tracker wrote."
    )
