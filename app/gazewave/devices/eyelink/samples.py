"""Convert the samples in pylink's queue to blocks with LSL timestamps."""

import math
from typing import Any

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.stream import StreamHeader
from gazewave.devices.blocks import Block
from gazewave.devices.clock import DeviceClock
from gazewave.devices.tracker_channels import DEVICE_TIME_COLUMN, create_tracker_channels
from gazewave.streams import lsl

_CHANNELS = create_tracker_channels(pupil_unit="arbitrary")
# Flag: the sample is 0.5 ms later than its timestamp. In SR Research's C headers, not in pylink.
SAMPLE_ADD_OFFSET = 0x0002
# Missing gaze is -32768 on the link and 1e8 in files.
_MISSING_THRESHOLD_PX = 32_767
# An age outside 0 to this is implausible, and the arrival time is used instead.
_MAX_SAMPLE_AGE_S = 5.0


def create_header(rate_hz: int, simulated: bool) -> StreamHeader:
    """Return the header of an EyeLink gaze stream sampled at `rate_hz`."""
    name = "EyeLink" + (" (simulated)" if simulated else "")
    return StreamHeader(
        name, "Gaze", _CHANNELS, float(rate_hz), "double64", simulated, "SR Research", name
    )


class EyeLinkSampleReader:
    """Reads one continuous recording block. The tracker's clock may reset between blocks."""

    def __init__(self, pylink: Any, link: Any, rate_hz: int, size_px: tuple[int, int]) -> None:
        self._sample_type = pylink.SAMPLE_TYPE
        self._link = link
        self._rate_hz = rate_hz
        self._size_px = size_px
        self._clock = DeviceClock()
        self._last_ms = -math.inf

    def read_samples(self) -> Block | None:
        """Return every queued sample, or None. Events are skipped, since the EDF file has them."""
        raw_samples = []
        while data_type := self._link.getNextData():
            if data_type == self._sample_type:
                sample = self._link.getFloatData()
                left = _read_eye_data(sample.getLeftEye())
                right = _read_eye_data(sample.getRightEye())
                raw_samples.append((self._get_time_ms(sample), *left, *right))
        if not raw_samples:
            return None
        values = self._convert_samples(np.array(raw_samples, float))
        device_s = values[:, DEVICE_TIME_COLUMN]
        # Querying the tracker's clock removes the link and filter delays from the timestamps.
        age_s = self._link.trackerTimeUsec() / 1e6 - device_s[-1]
        capture_time_s = lsl.now_s() - (age_s if 0 <= age_s <= _MAX_SAMPLE_AGE_S else 0)
        return Block(values, self._clock.stamps_s(device_s, capture_time_s))

    def _get_time_ms(self, sample: Any) -> float:
        time_ms: float = sample.getTime()
        # At 2 kHz two samples share a whole millisecond, unless pylink has added the half.
        if self._rate_hz > 1000 and (
            sample.getFlags() & SAMPLE_ADD_OFFSET or time_ms == self._last_ms
        ):
            time_ms = math.floor(time_ms) + 0.5
        self._last_ms = time_ms
        return time_ms

    def _convert_samples(self, raw_samples: Array) -> Array:
        """Convert rows of time_ms, then x, y and pupil for each eye, to the stream's channels."""
        time_ms = raw_samples[:, 0]
        eyes = raw_samples[:, 1:].reshape(-1, 2, 3)
        gaze_px = eyes[..., :2]
        pupil = eyes[..., 2]
        is_tracked = (np.abs(gaze_px) < _MISSING_THRESHOLD_PX).all(axis=2, keepdims=True)
        gaze = np.where(is_tracked, gaze_px / self._size_px, np.nan)
        with np.errstate(invalid="ignore"):
            mean = np.nansum(gaze, axis=1) / is_tracked.sum(axis=1)
        # Floor, not round: at 250 and 500 Hz a timestamp can be halfway between two counts.
        counter = np.floor(time_ms * self._rate_hz / 1000)
        return np.column_stack(
            (mean, gaze.reshape(-1, 4), np.where(pupil > 0, pupil, np.nan), counter, time_ms / 1000)
        )


def _read_eye_data(eye: Any) -> tuple[float, ...]:
    """Return (x_px, y_px, pupil size) of pylink's `eye`, or NaN if that eye is not recorded."""
    return (math.nan,) * 3 if eye is None else (*eye.getGaze(), eye.getPupilSize())
