"""Sample blocks, and detection of a frozen device that repeats its last sample."""

from typing import NamedTuple

import numpy as np

from gazewave.core.electrodes import find_scalp_columns
from gazewave.core.geometry import Array
from gazewave.core.stream import StreamHeader


class Block(NamedTuple):
    """Consecutive samples from a device.

    Attributes
    ----------
    values : ndarray, shape (sample_count, channel_count)
        The samples, in the units of the stream header.
    time_s : ndarray, shape (sample_count,)
        The timestamp of each sample in seconds, on the local LSL clock.
    """

    values: Array
    time_s: Array


class FreezeDetector:
    """Replaces a long run of repeated samples with NaN from its first repeat, to mark it as lost.

    Repeats are buffered until the run either ends or exceeds `repeats_for_s`.
    """

    def __init__(self, header: StreamHeader, repeats_for_s: float) -> None:
        # The scalp electrodes, or gaze x and y. Counters and clocks continue during a freeze.
        self._columns = np.array(
            list(find_scalp_columns(header)) if header.type == "EEG" else [0, 1]
        )
        self._max_repeat_count = int(repeats_for_s * header.rate_hz)
        self._last_sample = np.full(len(self._columns), np.nan, np.float32)
        self._pending = Block(np.empty((0, len(header.channels))), np.empty(0))
        # The timestamp of the first repeat of an ongoing freeze.
        self.frozen_since_s: float | None = None

    def process_block(self, block: Block) -> Block:
        """Add `block` and return the samples that are ready to publish, in order."""
        if len(self._pending.time_s):
            block = Block(*map(np.concatenate, zip(self._pending, block, strict=True)))
        signal = block.values.take(self._columns, axis=1)
        previous = np.vstack((self._last_sample, signal[:-1]))
        is_lost = np.isnan(signal)
        is_repeat = ((signal == previous) | (is_lost & np.isnan(previous))).all(
            axis=1
        ) & ~is_lost.all(axis=1)
        values = block.values
        ready_count = len(signal)
        frozen_since_s = None
        repeat_runs = np.flatnonzero(np.diff(is_repeat, prepend=0, append=0)).reshape(-1, 2)
        for start, end in repeat_runs:
            continues_freeze = start == 0 and self.frozen_since_s is not None
            if continues_freeze or end - start > self._max_repeat_count:
                values = values.copy()
                values[start:end, self._columns] = np.nan
                if end == len(signal):
                    frozen_since_s = (
                        self.frozen_since_s if continues_freeze else float(block.time_s[start])
                    )
            elif end == len(signal):
                ready_count = start
        self._last_sample = signal[-1]
        self.frozen_since_s = frozen_since_s
        self._pending = Block(values[ready_count:], block.time_s[ready_count:])
        return Block(values[:ready_count], block.time_s[:ready_count])
