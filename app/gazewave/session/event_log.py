"""A session's event markers and journal. No marker is lost while the recorder restarts."""

from collections import deque
from typing import Any

from gazewave.core.marker import Marker
from gazewave.core.stream import make_marker_header
from gazewave.streams import lsl
from gazewave.study.sourcedata.recordings import Recording


class EventLog:
    """Writes markers to the LSL marker stream and the journal, once `recording` is set."""

    def __init__(self, simulated: bool) -> None:
        self.recording: Recording | None = None
        self._outlet = lsl.Outlet(make_marker_header(simulated))
        self.address = self._outlet.address
        self._unsaved: deque[Marker] = deque()
        # The number of markers that the current recorder has written; None while there is no
        # recorder.
        self._saved_count: int | None = None

    def write_marker(self, marker: Marker) -> None:
        """Publish and journal `marker`, and buffer it until the recorder has saved it."""
        if self.recording:
            self._unsaved.append(marker)
            if self._saved_count is not None:
                self._outlet.push_text(marker.text, marker.time_s)
            self.write_entry("marker", time_s=marker.time_s, event=marker.event, **marker.details)

    def write_event(self, event: str, /, **details: Any) -> None:
        """Write a marker for `event` with `details`, timestamped now."""
        self.write_marker(Marker(lsl.now_s(), event, details))

    def write_entry(self, entry: str, /, **details: Any) -> None:
        """Add `entry` with `details` to the journal only."""
        if self.recording:
            self.recording.append_journal_entry(entry, **details)

    def on_recorder_ready(self) -> None:
        """Resend the markers that no recorder has saved yet."""
        self._saved_count = 0
        for marker in self._unsaved:
            self._outlet.push_text(marker.text, marker.time_s)

    def on_markers_saved(self, count: int) -> None:
        """Drop buffered markers, given that the current recorder has saved `count` in total."""
        while self._saved_count is not None and self._saved_count < count:
            self._unsaved.popleft()
            self._saved_count += 1

    def on_recorder_exit(self) -> None:
        """Buffer markers without publishing them until the next recorder is ready."""
        self._saved_count = None
