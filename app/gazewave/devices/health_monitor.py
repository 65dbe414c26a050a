"""Monitor a stream's rate, sample loss, faults and signal quality.

This runs in the stream's bridge, the child process that reads the device.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gazewave.core.electrodes import find_scalp_columns
from gazewave.core.geometry import Array
from gazewave.core.health import (
    SIGNAL_WINDOW_S,
    Limits,
    SignalQuality,
    StreamHealth,
    classify_signal_quality,
)
from gazewave.core.sample_loss import MAX_CATCH_UP_S, count_missing_samples
from gazewave.core.stream import StreamHeader
from gazewave.devices.blocks import Block
from gazewave.streams import lsl
from gazewave.streams.live import RingBuffer

_SAMPLE_TIMEOUT_S = 1.2
_INVALID_DATA_TIMEOUT_S = 0.5
# An error is reported for at least this long, so that a transient one is not missed.
_ERROR_HOLD_S = 1.0
# Health is polled four times a second. A longer interval means that this process was stalled.
_PROCESS_STALL_S = 0.6
_RATE_WINDOW_S = 10.0
_MIN_RATE_WINDOW_S = 1.5
_SIGNAL_CHECK_INTERVAL_S = 1.0
# Signal quality is not classified from a window with more invalid samples than this.
_MAX_INVALID_FRACTION = 0.05
_GAZE_X_COLUMN = 0


class HealthMonitor:
    """The health of one stream. `add_block` and `compute_health` run on different threads.

    `name` and `advice` are the device's, and appear in fault messages. `limits` contains the
    thresholds of signal quality.
    """

    _quality_by_channel: dict[str, SignalQuality]
    _last_signal_check_s: float
    _frozen_since_s: float | None
    _invalid_since_s: float | None

    def __init__(self, header: StreamHeader, name: str, advice: str, limits: Limits) -> None:
        self._header = header
        self._name = name
        self._advice = advice
        self._limits = limits
        self._modality = "EEG" if header.type == "EEG" else "gaze"
        # For each scalp electrode's column, the factor that converts its values to µV.
        self._uv_factor_by_column = find_scalp_columns(header) if header.type == "EEG" else {}
        self._is_eeg = header.type == "EEG"
        self._monitored_columns = np.array(
            list(self._uv_factor_by_column) if self._is_eeg else [_GAZE_X_COLUMN]
        )
        self._window_length = round(SIGNAL_WINDOW_S * header.rate_hz)
        self._lock = threading.Lock()
        self._sample_count = self._lost_count = 0
        self._error = ""
        self._last_error_s = -np.inf
        self._error_since_s = 0.0
        self._fault_since_s: float | None = None
        self._last_poll_s = lsl.now_s()
        self._is_in_grace_period = False
        self._is_suspended = False
        self._suspended_at_s = -np.inf
        self._reset_buffers()

    def add_block(self, block: Block, frozen_since_s: float | None) -> None:
        """Account for `block`. `frozen_since_s` is the start of an ongoing freeze, or None."""
        values, time_s = block
        counter_column = self._header.counter_column
        monitored_values = values.take(self._monitored_columns, axis=1)
        counter = np.zeros(len(time_s)) if counter_column is None else values[:, counter_column]
        # `FreezeDetector` delays repeated samples. One from before a suspension is excluded here,
        # so that the suspension does not look like a gap.
        timing = np.column_stack((time_s, counter))[time_s > self._suspended_at_s]
        with self._lock:
            self._last_arrival_s = lsl.now_s()
            self._frozen_since_s = frozen_since_s
            _, previous_counter = self._timing.rows[-1:].T
            _, new_counter = timing.T
            has_restarted = (np.diff(np.concatenate((previous_counter, new_counter))) < 0).any()
            self._timing.extend(timing)
            self._values.extend(monitored_values)
            self._samples_since_fault += len(time_s)
            self._sample_count += len(time_s)
            if len(time_s):
                self._last_timestamp_s = float(time_s[-1])
                if self._is_eeg:
                    self._track_invalid_samples(monitored_values, time_s)
        if has_restarted:
            self.report_error(f"The samples of {self._name} have restarted.")

    def report_error(self, text: str) -> None:
        """Report `text` as a fault until samples arrive again, and for at least a second."""
        with self._lock:
            now_s = lsl.now_s()
            if now_s - self._last_error_s > _ERROR_HOLD_S:
                self._error_since_s = min(now_s, self._last_arrival_s)
            self._error = text
            self._last_error_s = now_s

    @contextmanager
    def suspend_monitoring(self) -> Iterator[None]:
        """Expect no samples, and count none as lost, during a calibration or impedance check."""
        self._is_suspended = True
        self._suspended_at_s = lsl.now_s()
        try:
            yield
        finally:
            with self._lock:
                self._reset_buffers()
                self._is_suspended = False

    def compute_health(self, readings: dict[str, float]) -> StreamHealth:
        """Return the stream's current health, including the device's telemetry `readings`."""
        with self._lock:
            fault, since_s = self._update_fault()
            time_s, counter = self._timing.rows.copy().T
            if fault:
                # A window that spans the fault would be misreported as bad electrodes.
                self._samples_since_fault = 0
                self._quality_by_channel = {}
            is_check_due = (
                self._samples_since_fault >= self._window_length
                and lsl.now_s() - self._last_signal_check_s >= _SIGNAL_CHECK_INTERVAL_S
            )
            values = self._values.rows.copy() if is_check_due or not self._is_eeg else None
        rate_hz = None
        if len(time_s):
            missing_counts = self._update_lost_count(time_s, counter)
            rate_hz = self._estimate_rate_hz(time_s, missing_counts)
        tracked_fraction = None
        if values is not None and len(values) and not fault:
            if self._is_eeg:
                self._quality_by_channel = self._classify_signals(values)
                self._last_signal_check_s = lsl.now_s()
            else:
                tracked_fraction = float(np.isfinite(values).mean())
        return StreamHealth(
            samples=self._sample_count,
            lost=self._lost_count,
            rate_hz=None if fault else rate_hz,
            trouble=fault,
            trouble_since_s=since_s,
            seen_share=tracked_fraction,
            signals=self._quality_by_channel,
            readings={} if fault else readings,
        )

    def _reset_buffers(self) -> None:
        # Rows of (timestamp, sample counter).
        self._timing = RingBuffer(round(_RATE_WINDOW_S * self._header.rate_hz), column_count=2)
        self._values = RingBuffer(self._window_length, len(self._monitored_columns))
        self._samples_since_fault = 0
        self._quality_by_channel = {}
        self._loss_counted_until_s = self._last_signal_check_s = self._last_timestamp_s = -np.inf
        self._last_arrival_s = lsl.now_s()
        self._frozen_since_s = self._invalid_since_s = None

    def _track_invalid_samples(self, scalp: Array, time_s: Array) -> None:
        """Count the all-NaN rows of `scalp` as lost, and store the start of an ongoing run."""
        is_invalid = _find_invalid_samples(scalp)
        self._lost_count += int(is_invalid.sum())
        if not is_invalid.all():
            self._invalid_since_s = None
        if is_invalid[-1] and self._invalid_since_s is None:
            last_valid_index = np.flatnonzero(~is_invalid).max(initial=-1)
            self._invalid_since_s = float(time_s[last_valid_index + 1])

    def _update_fault(self) -> tuple[str, float]:
        """Return the current fault and the start time of the unbroken run of faults."""
        now_s = lsl.now_s()
        # After a stall of this process, buffered samples get one polling interval to arrive.
        self._is_in_grace_period = (
            now_s - self._last_poll_s > _PROCESS_STALL_S
            and now_s - self._last_arrival_s > _SAMPLE_TIMEOUT_S
            and not self._is_in_grace_period
            and self._fault_since_s is None
        )
        self._last_poll_s = now_s
        faults = [] if self._is_suspended else list(self._find_faults(now_s))
        if not faults:
            self._fault_since_s = None
            return "", 0.0
        if self._fault_since_s is None:
            self._fault_since_s = min(since_s for _, since_s in faults)
        most_specific_fault, _ = faults[0]
        return most_specific_fault, self._fault_since_s

    def _find_faults(self, now_s: float) -> Iterator[tuple[str, float]]:
        """Yield each fault's message and start time, the most specific first."""
        modality = self._modality
        name = self._name
        advice = self._advice
        if now_s - self._last_error_s < _ERROR_HOLD_S or self._last_error_s > self._last_arrival_s:
            yield self._error, self._error_since_s
        if now_s - self._last_arrival_s > _SAMPLE_TIMEOUT_S and not self._is_in_grace_period:
            yield f"No {modality} is arriving from {name}. {advice}", self._last_arrival_s
        for since_s, fault in (
            (self._frozen_since_s, "is frozen: its last sample only repeats"),
            (self._invalid_since_s, "is not valid, and is marked as lost"),
        ):
            # Compare timestamps, so that one invalid sample in a backlog is not a long fault.
            if since_s is not None and self._last_timestamp_s - since_s > _INVALID_DATA_TIMEOUT_S:
                yield f"The {modality} from {name} {fault}. {advice}", since_s

    def _update_lost_count(self, time_s: Array, counter: Array) -> Array:
        """Add new gaps to the lost count. Return the number of samples missing before each one."""
        has_counter = self._header.counter_column is not None
        rate_hz = self._header.rate_hz
        missing_counts = count_missing_samples(time_s, counter if has_counter else None, rate_hz)
        # Without a counter, a gap is certain only once later samples have had time to catch up.
        settled_count = len(time_s) - (0 if has_counter else round(MAX_CATCH_UP_S * rate_hz) + 1)
        if settled_count > 0:
            with self._lock:
                self._lost_count += int(
                    missing_counts[:settled_count][
                        time_s[:settled_count] > self._loss_counted_until_s
                    ].sum()
                )
                self._loss_counted_until_s = max(
                    self._loss_counted_until_s, time_s[:settled_count].max()
                )
        return missing_counts

    def _estimate_rate_hz(self, time_s: Array, missing_counts: Array) -> float | None:
        """Return the effective sampling rate, or None if there are too few samples."""
        if len(time_s) < _MIN_RATE_WINDOW_S * self._header.rate_hz:
            return None
        # Least squares without BLAS, whose idle threads would busy-wait on a CPU core.
        sample_indices = np.cumsum(missing_counts + 1)
        sample_indices = sample_indices - sample_indices.mean()
        period_s = (sample_indices * (time_s - time_s[0])).sum() / (sample_indices**2).sum()
        return float(1 / period_s) if period_s > 0 else None

    def _classify_signals(self, values: Array) -> dict[str, SignalQuality]:
        is_invalid = _find_invalid_samples(values)
        if is_invalid.mean() > _MAX_INVALID_FRACTION:
            return {}
        if is_invalid.any():
            # Fill gaps: a radio link drops single samples regardless of electrode quality.
            values = _forward_fill(values, is_invalid)
        values *= list(self._uv_factor_by_column.values())
        labels = self._header.labels
        signals = classify_signal_quality(values, self._header.rate_hz, self._limits)
        return {
            labels[column]: signal
            for column, signal in zip(self._uv_factor_by_column, signals, strict=True)
        }


def _forward_fill(values: Array, is_invalid: Array) -> Array:
    """Replace each invalid row by the previous valid one or, at the start, by the first."""
    first_valid_index = is_invalid.argmin()
    row_indices = np.where(is_invalid, first_valid_index, np.arange(len(is_invalid)))
    return values[np.maximum.accumulate(row_indices)]


def _find_invalid_samples(scalp: Array) -> Array:
    return np.asarray(np.isnan(scalp).all(axis=1))
