"""Write the samples of LSL inlets to an XDF file as they arrive."""

import contextlib
import time
from dataclasses import dataclass

from gazewave.core.errors import GazewaveError
from gazewave.recording.xdf_writer import XdfWriter
from gazewave.streams import lsl

POLL_INTERVAL_S = 0.1
_FSYNC_INTERVAL_S = 0.5
_CLOCK_OFFSET_INTERVAL_S = 5.0
# Samples that were pushed just before the stop request are still in transit.
_DRAIN_DELAY_S = 0.3
_FINAL_OFFSET_TIMEOUT_S = 2.0


@dataclass
class _InletState:
    """An inlet with its XDF stream ID and its latest clock offset."""

    stream_id: int
    inlet: lsl.Inlet
    has_local_clock: bool
    # When the next clock offset is due; 0 until the first has been measured.
    next_offset_s: float = 0.0
    offset_s: float | None = None


class Recorder:
    """Copies inlets to a writer. Call `poll_inlets` every `POLL_INTERVAL_S`, then `finish` once."""

    def __init__(self, writer: XdfWriter) -> None:
        self._writer = writer
        self._inlets: dict[str, _InletState] = {}
        self._next_fsync_s = self._next_boundary_s = 0.0

    def add_inlet(self, key: str, inlet: lsl.Inlet, has_local_clock: bool = False) -> None:
        """Record `inlet`. If `key` was added before, the same XDF stream is continued.

        `has_local_clock` means that the stream's timestamps are on this computer's LSL clock.
        """
        if previous := self._inlets.get(key):
            self._write_samples(previous)
        stream_id = previous.stream_id if previous else self._writer.add_stream(inlet.xml)
        self._inlets[key] = _InletState(stream_id, inlet, has_local_clock)

    def poll_inlets(self) -> None:
        """Write the new samples, and the clock offsets and boundary chunks that are due."""
        now_s = time.monotonic()
        for source in self._inlets.values():
            self._write_samples(source)
            if now_s >= source.next_offset_s and self._write_clock_offset(source):
                source.next_offset_s = now_s + _CLOCK_OFFSET_INTERVAL_S
        if now_s >= self._next_boundary_s:
            self._writer.write_boundary()
            self._next_boundary_s = now_s + _CLOCK_OFFSET_INTERVAL_S
        fsync = now_s >= self._next_fsync_s
        self._writer.flush(fsync)
        if fsync:
            # Half a poll early, so that jitter cannot delay it by a whole poll.
            self._next_fsync_s = now_s + _FSYNC_INTERVAL_S - POLL_INTERVAL_S / 2

    def finish(self) -> None:
        """Write the samples still in transit and a final clock offset."""
        time.sleep(_DRAIN_DELAY_S)
        for source in self._inlets.values():
            self._write_samples(source)
            # Timestamps from another computer cannot be aligned without at least one offset.
            has_offset = source.next_offset_s > 0
            self._write_clock_offset(source, timeout_s=0 if has_offset else _FINAL_OFFSET_TIMEOUT_S)

    def get_sample_counts(self) -> dict[str, int]:
        """Return the number of samples written, by stream key."""
        return {
            key: self._writer.get_sample_count(source.stream_id)
            for key, source in self._inlets.items()
        }

    def _write_samples(self, source: _InletState) -> None:
        # One lost stream must not stop the others.
        with contextlib.suppress(GazewaveError):
            self._writer.write(source.stream_id, *source.inlet.pull_samples())

    def _write_clock_offset(self, source: _InletState, timeout_s: float = 0) -> bool:
        """Write the clock offset of `source` if it is new. Return whether one was available."""
        offset_s = 0.0 if source.has_local_clock else source.inlet.get_clock_offset_s(timeout_s)
        # liblsl repeats its last measurement for a lost sender, whose clock continues to drift.
        if offset_s is not None and (source.has_local_clock or offset_s != source.offset_s):
            source.offset_s = offset_s
            self._writer.write_clock_offset(source.stream_id, lsl.now_s() - offset_s, offset_s)
        return offset_s is not None
