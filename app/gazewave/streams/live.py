"""Buffers with the last few seconds of a stream, for live display."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.stream import StreamHeader
from gazewave.streams import lsl

# The inlet's buffer, which limits the backlog after the GUI was blocked.
_MAX_BACKLOG_S = 4
_CONNECT_TIMEOUT_S = 2.0
_RETRY_DELAY_S = 1.0
# Timestamps that are not derived from a counter can be this late without any loss.
_MAX_JITTER_S = 0.02
# An interval longer than this many sampling periods is a gap.
_MAX_INTERVAL_PERIODS = 1.5
# Assumed for a stream without a nominal rate.
_DEFAULT_RATE_HZ = 10


class RingBuffer:
    """The latest `capacity` rows. Each is stored twice, so that they always form one slice."""

    def __init__(self, capacity: int, column_count: int, dtype: DTypeLike = float) -> None:
        self._rows = np.zeros((2 * capacity, column_count), dtype)
        self._capacity = capacity
        self._count = 0

    def extend(self, rows: Array) -> None:
        """Append `rows`, discarding the oldest."""
        latest_rows = rows[-self._capacity :]
        self._count += len(rows)
        indices = np.arange(self._count - len(latest_rows), self._count) % self._capacity
        self._rows[indices] = self._rows[indices + self._capacity] = latest_rows

    @property
    def rows(self) -> Array:
        """A view of the buffered rows, oldest first."""
        end = self._count % self._capacity + self._capacity
        return self._rows[end - min(self._count, self._capacity) : end]


class GapFiller:
    """Inserts a NaN row at each gap in the timestamps, so that all lost data is NaN."""

    def __init__(self, header: StreamHeader) -> None:
        jitter_s = _MAX_JITTER_S if header.counter_column is None else 0.0
        self._max_interval_s = (
            _MAX_INTERVAL_PERIODS / (header.rate_hz or _DEFAULT_RATE_HZ) + jitter_s
        )
        self._last_s = np.nan

    def fill_gaps(self, time_s: Array, values: Array) -> tuple[Array, Array]:
        """Return `time_s` and `values` with a NaN row at each gap, and NaN for infinite values."""
        gap_indices = np.flatnonzero(
            np.abs(np.diff(time_s, prepend=self._last_s)) > self._max_interval_s
        )
        self._last_s = time_s[-1]
        values = np.where(np.isfinite(values), values, np.nan)
        if not len(gap_indices):
            return time_s, values
        return np.insert(time_s, gap_indices, time_s[gap_indices]), np.insert(
            values, gap_indices, np.nan, axis=0
        )


class MinMaxEnvelope:
    """Downsamples a signal for drawing to the minimum and maximum of each bin, which keeps spikes.

    A bin that contains a lost sample is NaN.
    """

    def __init__(
        self, span_s: float, rate_hz: float, column_count: int, bin_count: int = 500
    ) -> None:
        self._bin_size = max(1, round(span_s * rate_hz / bin_count))
        # Two points per bin, with a margin of 10%. Column 0 is the timestamp.
        self._points = RingBuffer(
            int(2.2 * span_s * rate_hz / self._bin_size) + 2, column_count + 1
        )
        self._pending = np.empty((0, column_count + 1))

    def extend(self, time_s: Array, values: Array) -> None:
        """Append `values` (sample_count, column_count) with the timestamps `time_s`."""
        rows = np.concatenate((self._pending, np.column_stack((time_s, values))))
        binned_count = len(rows) - len(rows) % self._bin_size
        bins = rows[:binned_count].reshape(-1, self._bin_size, rows.shape[1])
        self._pending = rows[binned_count:]
        extremes = np.stack((bins.min(axis=1), bins.max(axis=1)), axis=1)
        # Where the signal falls, the maximum is drawn before the minimum.
        is_falling = bins[:, :1] > bins[:, -1:]
        self._points.extend(
            np.where(is_falling, extremes[:, ::-1], extremes).reshape(-1, rows.shape[1])
        )

    def get_points(self, start_s: float) -> tuple[Array, Array]:
        """Return the timestamps and values of the envelope from `start_s` on."""
        rows = self._points.rows
        rows = rows[rows[:, 0] >= start_s]
        return rows[:, 0], rows[:, 1:]


class _InletHandle:
    """Owns an inlet. Opening and closing one both block, so both are done on a worker thread."""

    def __init__(self, address: str) -> None:
        self.inlet: lsl.Inlet | None = None
        self.error = ""
        try:
            self.inlet = lsl.Inlet(
                address, _MAX_BACKLOG_S, direct=True, timeout_s=_CONNECT_TIMEOUT_S
            )
        except (GazewaveError, OSError) as error:
            # Keep only the text: the exception's traceback would keep a half-open inlet alive.
            self.error = str(error)

    def close(self) -> None:
        """Close the inlet by dropping the last reference to it."""
        self.inlet = None


class LiveStream:
    """A non-blocking reader of a local stream whose address changes when its bridge restarts."""

    def __init__(self, executor: Executor) -> None:
        self.header: StreamHeader | None = None
        self.error = ""
        self._executor = executor
        self._address: str | None = None
        self._handle: Future[_InletHandle] | None = None
        self._next_retry_s = 0.0

    def read_samples(self, address: str | None) -> tuple[Array | Sequence[Sequence[str]], Array]:
        """Return the values and timestamps from `address` since the last call. None disconnects."""
        if address != self._address:
            self._disconnect()
            self._address = address
            self.error = ""
            self._next_retry_s = 0.0
        if address is None:
            self.header = None
        elif self._handle is None:
            if lsl.now_s() >= self._next_retry_s:
                self._handle = self._executor.submit(_InletHandle, address)
        elif self._handle.done():
            try:
                return self._pull_samples(self._handle.result())
            except GazewaveError as error:
                self.error = str(error)
                self._next_retry_s = lsl.now_s() + _RETRY_DELAY_S
            self._disconnect()
        return [], np.empty(0)

    def _pull_samples(self, handle: _InletHandle) -> tuple[Array | Sequence[Sequence[str]], Array]:
        if handle.inlet is None:
            raise GazewaveError(handle.error)
        self.header = handle.inlet.header
        self.error = ""
        return handle.inlet.pull_samples()

    def _disconnect(self) -> None:
        handle, self._handle = self._handle, None
        if handle and not handle.cancel():
            handle.add_done_callback(self._close_handle)

    def _close_handle(self, handle: Future[_InletHandle]) -> None:
        # An executor that was shut down rejects work; the inlet then closes on this thread.
        with suppress(RuntimeError):
            self._executor.submit(handle.result().close)
