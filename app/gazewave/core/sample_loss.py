"""Detect dropped samples in a stream."""

import numpy as np

from gazewave.core.geometry import Array

# A sender that was only delayed catches up within this time.
MAX_CATCH_UP_S = 2.0
# If the counter and the timestamps disagree by more than this, the counter is not used.
_COUNTER_TOLERANCE_S = 0.25
_MAX_JITTER_S = 0.1
_TAIL_TOLERANCE_S = 0.25


def count_missing_samples(time_s: Array, counter: Array | None, rate_hz: float) -> Array:
    """Return how many samples are missing before each of the timestamps `time_s`.

    The device's `counter` is used if there is one. Without it, and where it restarted, the count
    comes from `time_s` and the nominal `rate_hz`.
    """
    missing = np.zeros(len(time_s), int)
    if len(time_s) < 2:
        return missing
    if counter is None:
        missing[1:] = _count_missing_from_timestamps(time_s, rate_hz)
    else:
        by_timestamps = np.maximum(0, np.round(np.diff(time_s) * rate_hz) - 1)
        by_counter = np.diff(counter.astype(float)) - 1
        # 5% of a long gap allows for an error in the rate.
        is_consistent = (
            np.abs(by_counter - by_timestamps)
            <= _COUNTER_TOLERANCE_S * rate_hz + 0.05 * by_timestamps
        )
        missing[1:] = np.where((by_counter >= 0) & is_consistent, by_counter, by_timestamps)
    return missing


def _count_missing_from_timestamps(time_s: Array, rate_hz: float) -> Array:
    """Detect sample loss as a step in the minimum timestamp delay of the following samples.

    A block that was only delayed is followed by punctual blocks. After a loss, all later samples
    appear delayed. A loss that is no larger than the timestamp jitter cannot be detected.
    """
    steps_s = np.diff(time_s)
    # If over 90% of the intervals are within 25% of the nominal one, they give the actual period.
    is_regular = np.abs(steps_s * rate_hz - 1) < 0.25
    period_s = steps_s[is_regular].mean() if is_regular.mean() > 0.9 else 1 / rate_hz
    delay_s = time_s - np.arange(len(time_s)) * period_s
    block_size = int(np.clip(round(MAX_CATCH_UP_S * rate_hz / 2), 1, len(time_s)))
    min_delay_s = _compute_forward_minimum(delay_s, 2 * block_size + 1)
    excess_delay_s = delay_s - min_delay_s

    # The computer's load varies over time, so jitter is estimated locally.
    blocks = np.pad(
        excess_delay_s, (0, -len(excess_delay_s) % block_size), mode="symmetric"
    ).reshape(-1, block_size)
    median_s = np.pad(np.median(blocks, axis=1), (1, 2), mode="edge")
    # The largest median of the previous, the current and the next two blocks.
    local_max_s = np.lib.stride_tricks.sliding_window_view(median_s, 4).max(axis=1)
    jitter_s = np.repeat(local_max_s, block_size)[1 : len(time_s)]
    tolerance_s = 0.5 * period_s + np.minimum(3 * jitter_s, _MAX_JITTER_S)
    if excess_delay_s.max() > 0.5 * period_s:
        # The last samples have had no time to catch up, so only a long gap counts there.
        tolerance_s[-block_size:] += _TAIL_TOLERANCE_S
    delay_step_s = np.diff(min_delay_s)
    return np.where(delay_step_s > tolerance_s, np.round(delay_step_s / period_s), 0)


def _compute_forward_minimum(values: Array, size: int) -> Array:
    """Return the minimum of the `size` `values` from each index. SciPy is slow to import."""
    blocks = np.pad(values, (0, size + -len(values) % size), mode="edge").reshape(-1, size)
    to_end = np.minimum.accumulate(blocks[:, ::-1], axis=1)[:, ::-1].ravel()
    from_start = np.minimum.accumulate(blocks, axis=1).ravel()
    return np.minimum(to_end[: len(values)], from_start[size - 1 :][: len(values)])
