"""Map timestamps from a device's clock to the local LSL clock."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gazewave.core.geometry import Array

# Long enough to contain a low-latency arrival, short enough that 100 ppm of drift is only 1 ms.
_OFFSET_WINDOW_S = 10.0
# The minimum interval between timestamps, which keeps them strictly increasing.
_MIN_STEP_S = 1e-5
# Timestamps assigned per block can step back by less than this. A larger step is a clock reset.
_MAX_JITTER_S = 0.25
# A backlog shrinks over time. A large delay that persists this long means that the clock stalled.
_STALL_DETECTION_S = 1.0
# How far a timestamp on the LSL clock can be ahead of its arrival or, at first, behind it.
_MAX_LEAD_S = 1.0
_MAX_INITIAL_DELAY_S = 5.0
# Seconds per second; more than the drift between any two clocks.
_MAX_SLEW_RATE = 500e-6


class _OffsetSample(NamedTuple):
    """One measurement of the clock offset: a block's arrival time minus its last device time."""

    arrival_s: float
    offset_s: float


class DeviceClock:
    """Estimates the offset between a device's clock and the LSL clock from arrival times.

    A sample can arrive late but never early, so the offset is the minimum delay of the last 10 s.
    Create a new instance for each connection.
    """

    def __init__(self) -> None:
        # A sliding-window minimum: the offsets increase, so the first is the smallest.
        self._offsets: deque[_OffsetSample] = deque()
        self._last_device_s = self._last_timestamp_s = -np.inf
        # The first measurement of the current run of similar offsets.
        self._plateau_start = _OffsetSample(-np.inf, -np.inf)

    def stamps_s(self, device_s: Array, arrival_s: float) -> Array:
        """Convert the device times of samples that arrived together to LSL timestamps.

        Parameters
        ----------
        device_s : ndarray, shape (sample_count,)
            The time of each sample in seconds, on the device's clock. Must not be empty.
        arrival_s : float
            The time at which the samples arrived, in seconds on the LSL clock.

        Returns
        -------
        ndarray, shape (sample_count,)
            Timestamps in seconds on the LSL clock. They increase strictly, also across calls.
        """
        reset_indices = np.flatnonzero(np.diff(device_s) < -_MAX_JITTER_S) + 1
        return np.concatenate(
            [
                self._convert_segment(segment, arrival_s)
                for segment in np.split(device_s, reset_indices)
            ]
        )

    def _convert_segment(self, device_s: Array, arrival_s: float) -> Array:
        if device_s[0] < self._last_device_s - _MAX_JITTER_S:
            self._offsets.clear()  # A GP3's clock resets at each calibration.
        offset_s = arrival_s - device_s[-1]
        while self._offsets and self._offsets[-1].offset_s >= offset_s:
            self._offsets.pop()
        self._offsets.append(_OffsetSample(arrival_s, offset_s))
        if abs(offset_s - self._plateau_start.offset_s) > _MAX_JITTER_S / 2:
            self._plateau_start = _OffsetSample(arrival_s, offset_s)
        plateau = self._plateau_start
        is_persistent = arrival_s - plateau.arrival_s > _STALL_DETECTION_S
        has_stalled = is_persistent and plateau.offset_s - self._offsets[0].offset_s > _MAX_JITTER_S
        window_start_s = plateau.arrival_s if has_stalled else arrival_s - _OFFSET_WINDOW_S
        while self._offsets[0].arrival_s < window_start_s:
            self._offsets.popleft()
        # A running maximum without the minimum steps, which are then added back.
        steps_s = _MIN_STEP_S * np.arange(1, len(device_s) + 1)
        detrended_s = np.maximum(
            device_s + self._offsets[0].offset_s - steps_s, self._last_timestamp_s
        )
        timestamps_s = np.maximum.accumulate(detrended_s) + steps_s
        self._last_device_s = device_s[-1]
        self._last_timestamp_s = timestamps_s[-1]
        return timestamps_s


class RemoteClock:
    """Maps an outside stream's timestamps to the local LSL clock.

    It uses LSL's clock offset, or arrival times if the sender does not use an LSL clock.
    """

    def __init__(self) -> None:
        self._arrival_clock: DeviceClock | None = None
        self._offset_s = 0.0
        # The last original timestamp and its arrival time.
        self._last_sample: tuple[float, float] | None = None
        # Whether the sender's clock jumped in the last call.
        self.has_jumped = False

    def convert_timestamps(self, sent_s: Array, offset_s: float | None, arrival_s: float) -> Array:
        """Return local timestamps for `sent_s`. `offset_s` is LSL's latest clock offset, if any."""
        offset_s = self._offset_s if offset_s is None else offset_s
        if self._last_sample is None:
            self._offset_s = offset_s
            is_foreign_clock = (
                not -_MAX_LEAD_S < arrival_s - sent_s[-1] - offset_s < _MAX_INITIAL_DELAY_S
            )
        else:
            # Limit the slew rate, so that measurement noise does not cause steps between samples.
            last_sent_s, last_arrival_s = self._last_sample
            max_change_s = _MAX_SLEW_RATE * (arrival_s - last_arrival_s)
            change_s = offset_s - self._offset_s
            self._offset_s += min(max(change_s, -max_change_s), max_change_s)
            jumped_back = np.diff(sent_s, prepend=last_sent_s).min() < -_MAX_LEAD_S
            is_ahead = sent_s[-1] + self._offset_s > arrival_s + _MAX_LEAD_S
            is_foreign_clock = self.has_jumped = bool(
                jumped_back or (is_ahead and self._arrival_clock is None)
            )
        if is_foreign_clock and self._arrival_clock is None:
            self._arrival_clock = DeviceClock()
        previous_sample = self._last_sample
        self._last_sample = (float(sent_s[-1]), arrival_s)
        if self._arrival_clock is None:
            return sent_s + self._offset_s
        if self.has_jumped and previous_sample is not None:
            # Samples from before the jump are placed immediately before those after it.
            last_sent_s, _ = previous_sample
            steps_s = np.diff(sent_s, prepend=last_sent_s)
            steps_s[np.abs(steps_s) > _MAX_LEAD_S] = 0
            sent_s = sent_s[-1] - (steps_s.sum() - np.cumsum(steps_s))
            self._arrival_clock = DeviceClock()
        return self._arrival_clock.stamps_s(sent_s, arrival_s)
