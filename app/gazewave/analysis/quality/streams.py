"""Measure the sample loss and lag of recorded streams, without loading the EEG into memory."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gazewave.analysis.sync.excerpts import read_eeg_excerpts
from gazewave.analysis.sync.lag import measure_lag
from gazewave.core.geometry import NO_GAZE, Array, Gaze
from gazewave.core.lag import Lag
from gazewave.core.marker import Marker
from gazewave.core.sample_loss import count_missing_samples
from gazewave.core.signals import GazeSignal
from gazewave.core.timestamps import enforce_increasing
from gazewave.formats.xdf.scan import ScannedStream
from gazewave.study.sourcedata.session_record import (
    SessionRecord,
)

_logger = logging.getLogger(__name__)

STREAM_TITLES = {"eeg": "EEG", "gaze": "gaze"}
_MIN_TIMESTAMP_STEP_S = 1e-5


@dataclass
class StreamSamples:
    """The timestamps of a stream's valid samples, and the number lost before each."""

    stream: ScannedStream
    time_s: Array
    # The index in `stream` of each valid sample.
    rows: Array
    lost_before: Array
    # Empty for an EEG stream.
    gaze: Gaze

    def find_longest_gap_s(self, start_s: float, end_s: float) -> float:
        """Return the longest gap from `start_s` to `end_s`, or all of it if not fully recorded."""
        first, end = np.searchsorted(self.time_s, (start_s, end_s))
        if first == 0 or end == len(self.time_s):
            return end_s - start_s
        return float(self.lost_before[first : end + 1].max() / self.stream.header.rate_hz)

    def compute_missing_s(self, start_s: float, end_s: float) -> float:
        """Return the total duration of the samples that are missing from `start_s` to `end_s`."""
        first, end = np.searchsorted(self.time_s, (start_s, end_s))
        edges_s = np.diff(self.time_s[first:end], prepend=start_s, append=end_s)[[0, -1]]
        period_s = 1 / self.stream.header.rate_hz
        between_s = self.lost_before[first + 1 : end].sum() * period_s
        return float(between_s + (edges_s - 2 * period_s).clip(0).sum())


def get_recorded_roles(record: SessionRecord) -> list[str]:
    """Return the keys of `STREAM_TITLES` for which `record` has a device."""
    return [role for role in STREAM_TITLES if role in record.devices]


def read_samples(stream: ScannedStream, record: SessionRecord) -> StreamSamples:
    """Return the valid samples of `stream`, with gaze in the slide pixels of `record.screen`."""
    header = stream.header
    time_s, values, is_blank = stream.get_summary()
    counter = None if header.counter_column is None else values[:, 0]
    rows = np.flatnonzero(~is_blank)
    # The device process replaces the samples of a frozen amplifier by NaN.
    lost_counts = count_missing_samples(time_s, counter, header.rate_hz) + is_blank
    gaze = NO_GAZE
    if header.type != "EEG":
        gaze = Gaze(time_s, *record.screen.to_slide_px(values[:, 1], values[:, 2]))
    lost_before = np.diff(np.cumsum(lost_counts)[rows], prepend=0)
    return StreamSamples(stream, time_s[rows], rows, lost_before, gaze)


def count_lost_samples(samples: StreamSamples, markers: Sequence[Marker], start_s: float) -> int:
    """Return the number of samples that `samples` lacks from `start_s` to the last marker.

    The calibrations and impedance measurements in `markers` are not counted as losses.
    """
    if not markers:
        return int(samples.lost_before.sum())
    lost_counts = samples.lost_before.copy()
    time_s = samples.time_s
    rate_hz = samples.stream.header.rate_hz
    role = samples.stream.header.type.lower()
    # A stream that began late, or ended early, leaves no gap between samples.
    # Up to 1 s at either end is tolerated.
    if len(time_s) and (late_s := time_s[0] - max(start_s, markers[0].time_s)) > 1:
        lost_counts[0] = round(late_s * rate_hz)
    for marker in markers:
        if marker.event == "rested" and marker.details["stream"] == role:
            first, end = np.searchsorted(time_s, (marker.details["since_s"], marker.time_s))
            lost_counts[first : end + 1] = 0
    last_sample_s = time_s[-1] if len(time_s) else markers[0].time_s
    early_s = markers[-1].time_s - last_sample_s
    return int(lost_counts.sum()) + (round(early_s * rate_hz) if early_s > 1 else 0)


def measure_stream_lag(eeg: StreamSamples, gaze: StreamSamples) -> Lag:
    """Return the lag of `gaze` behind `eeg`, or the reason that it is unknown."""
    header = gaze.stream.header
    time_s, x_px, y_px = gaze.gaze
    try:
        signal = GazeSignal(
            header.name,
            header.rate_hz,
            enforce_increasing(time_s, _MIN_TIMESTAMP_STEP_S),
            x_px,
            y_px,
            "px",
        )
        return measure_lag(read_eeg_excerpts(eeg.stream), signal)
    except Exception as error:  # The participant is waiting for the rest of the verdict.
        _logger.info("Lag measurement for the verdict failed", exc_info=True)
        return Lag(reason=f"measuring it failed ({error!r}). Preprocessing measures it again.")
