"""A simulated EyeLink Host PC that tracks the right eye. Its EDF files are plain text."""

import math
from collections import deque
from pathlib import Path
from typing import NamedTuple, TextIO

from gazewave.devices.eyelink.samples import SAMPLE_ADD_OFFSET
from gazewave.simulation.feed import Feed, SimulatedFault
from gazewave.streams import lsl

MISSING_DATA = -32768
_MAX_INT16 = 32767
_SAMPLE_RIGHT = 0x4000  # The sample flag for the right eye.
_PUPIL_UNITS_PER_MM = 1000
# The initial value of the tracker's clock.
_UPTIME_S = 600.0


class FakeEyeData(NamedTuple):
    """The interface of pylink's `SampleData`."""

    x_px: float
    y_px: float
    pupil: float

    def getGaze(self) -> tuple[float, float]:
        """Return the gaze position in pixels."""
        return self.x_px, self.y_px

    def getPupilSize(self) -> float:
        """Return the pupil diameter in arbitrary units."""
        return self.pupil


_NO_EYE = FakeEyeData(MISSING_DATA, MISSING_DATA, 0.0)


class FakeSample(NamedTuple):
    """The interface of pylink's `Sample`."""

    time_ms: float
    right: FakeEyeData | None
    left: FakeEyeData | None = None

    def getTime(self) -> float:
        """Return the tracker's time in whole milliseconds."""
        return math.floor(self.time_ms)

    def getFlags(self) -> int:
        """Return the flags for the tracked eye and the half-millisecond offset."""
        return _SAMPLE_RIGHT | (SAMPLE_ADD_OFFSET if self.time_ms % 1 else 0)

    def getLeftEye(self) -> FakeEyeData | None:
        """Return the left eye's data, or None if it is not tracked."""
        return self.left

    def getRightEye(self) -> FakeEyeData | None:
        """Return the right eye's data, or None if it is not tracked."""
        return self.right


class SimulatedHostPc:
    """The tracker's clock, sample queue and data file, driven by the simulated rig's feed."""

    def __init__(self, feed: Feed, rate_hz: float, data_directory: Path) -> None:
        self._feed = feed
        self.rate_hz = rate_hz
        self.data_directory = data_directory
        self.size_px = (1024.0, 768.0)
        self.prescale = 10
        self.is_unplugged = False
        # Its single connection, and the queue of samples for that connection while it records.
        self.link: object = None
        self.queue: deque[FakeSample] | None = None
        self.is_recording_to_file = False
        self.last_tracked_s = -math.inf
        self._file: TextIO | None = None
        self._eye = _NO_EYE
        self._clock_origin_s = lsl.now_s() - _UPTIME_S
        self._is_clock_aligned = False

    @property
    def time_ms(self) -> float:
        """The tracker's clock."""
        return 1000 * (lsl.now_s() - self._clock_origin_s)

    def process_feed(self) -> None:
        """Turn the feed's new rows into samples, applying any simulated fault."""
        rows, timestamps_s = self._feed.pull_numbers()
        for (x, y, pupil_mm, fault), time_s in zip(
            rows.tolist(), timestamps_s.tolist(), strict=True
        ):
            self.is_unplugged = fault == SimulatedFault.UNPLUG
            if self.is_unplugged:
                self.link = self.queue = None
                self._clock_origin_s = time_s
                self._is_clock_aligned = False
                self.close_file()
            elif fault != SimulatedFault.STALL:
                if fault != SimulatedFault.FREEZE:
                    self._eye = self._measure_eye(x, y, pupil_mm)
                self._emit_sample(time_s)

    def open_file(self, name: str) -> None:
        """Open the data file `name`, overwriting an existing one as a real Host PC does."""
        self.close_file()
        self.data_directory.mkdir(parents=True, exist_ok=True)
        self._file = (self.data_directory / name).open("w", encoding="ascii")
        self.write_line("** SIMULATED: the text of gazewave's EyeLink simulator, not an EDF")

    def write_line(self, line: str, flush: bool = True) -> None:
        """Append `line` to the data file, if one is open."""
        if self._file:
            print(line, file=self._file, flush=flush)

    def close_file(self) -> None:
        """Close the data file, if one is open."""
        if self._file:
            self._file.close()
        self._file = None

    def _measure_eye(self, x: float, y: float, pupil_mm: float) -> FakeEyeData:
        if math.isnan(x + y + pupil_mm):
            return _NO_EYE
        x_px, y_px = x * self.size_px[0], y * self.size_px[1]
        return FakeEyeData(
            self._quantize(x_px), self._quantize(y_px), round(pupil_mm * _PUPIL_UNITS_PER_MM)
        )

    def _quantize(self, position_px: float) -> float:
        """Return `position_px` as it arrives in a 16-bit integer, scaled by `prescale`."""
        return max(-_MAX_INT16, min(_MAX_INT16, round(position_px * self.prescale))) / self.prescale

    def _emit_sample(self, time_s: float) -> None:
        count = round((time_s - self._clock_origin_s) * self.rate_hz)
        if not self._is_clock_aligned:
            # The camera's frames fall on the ticks of the tracker's clock.
            self._clock_origin_s = time_s - count / self.rate_hz
            self._is_clock_aligned = True
        if self._eye is not _NO_EYE:
            self.last_tracked_s = time_s
        if self.queue is not None:
            sample = FakeSample(count * 1000 / self.rate_hz, self._eye)
            self.queue.append(sample)
            if self.is_recording_to_file:
                self.write_line("\t".join(map(str, (sample.time_ms, *self._eye))), flush=False)
