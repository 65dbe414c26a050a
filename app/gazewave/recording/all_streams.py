"""Record every LSL stream, including those that appear later or restart."""

import logging
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from gazewave.core.errors import GazewaveError
from gazewave.recording.recorder import POLL_INTERVAL_S, Recorder
from gazewave.recording.xdf_writer import XdfWriter
from gazewave.streams import lsl

_logger = logging.getLogger(__name__)

_DISCOVERY_ROUND_S = 0.3
_CONNECT_TIMEOUT_S = 2.0
_MAX_WORKER_COUNT = 64
# A stream that does not answer within this time was replaced by the new, identical stream.
_REPLACEMENT_TIMEOUT_S = 1.0
# Streams that already exist are discovered within this time.
_INITIAL_DISCOVERY_S = 2.0
# The header fields that do not change when a sender restarts.
_IDENTITY_FIELDS = ("name", "type", "source_id", "hostname", "channel_format", "nominal_srate")


class RecordedStream(NamedTuple):
    """A recorded stream with its sample count and the number of times that its sender restarted."""

    name: str
    type: str
    samples: int
    restarts: int


class _OpenedStream(NamedTuple):
    """A newly opened inlet with its outlet's unique ID."""

    uid: str
    inlet: lsl.Inlet
    # Identical streams that no longer answer.
    replaced_uids: list[str]


class _StreamFinder:
    """Discovers and opens streams on worker threads, so that a slow stream blocks no other."""

    def __init__(self) -> None:
        self.opened_streams: queue.SimpleQueue[_OpenedStream] = queue.SimpleQueue()
        # By uid, why a stream could not be opened. It is retried for as long as it is discovered.
        self.errors: dict[str, str] = {}
        self._claimed_uids: set[str] = set()
        self._identities: dict[str, object] = {}
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(_MAX_WORKER_COUNT)
        self._discovery = self._pool.submit(self._discover_streams)

    def raise_if_failed(self) -> None:
        """Re-raise the exception that ended the discovery thread, if any."""
        if self._discovery.done():
            self._discovery.result()

    def close(self) -> None:
        """Stop discovery and wait for the worker threads."""
        self._stopping.set()
        self._discovery.exception()  # Waits for the thread without raising.
        self._pool.shutdown()

    def _discover_streams(self) -> None:
        while not self._stopping.is_set():
            for uid, address in lsl.list_streams_by_uid(_DISCOVERY_ROUND_S).items():
                if uid not in self._claimed_uids and not self._stopping.is_set():
                    self._claimed_uids.add(uid)
                    self._pool.submit(self._open_stream, uid, address)

    def _open_stream(self, uid: str, address: str) -> None:
        try:
            inlet = lsl.Inlet(address, timeout_s=_CONNECT_TIMEOUT_S, pinned=True)
            identity = _get_identity(inlet)
        # Another program's stream may be malformed in any way.
        except Exception as error:
            if uid not in self.errors:
                _logger.info("A stream could not be opened", exc_info=True)
            is_expected = isinstance(error, GazewaveError)
            self.errors[uid] = str(error) if is_expected else f"A stream cannot be read: {error}."
            self._claimed_uids.discard(uid)
            return
        self.errors.pop(uid, None)
        self._identities.pop(uid, None)
        duplicate_uids = [
            other_uid
            for other_uid, other_identity in self._identities.copy().items()
            if other_identity == identity
        ]
        self._identities[uid] = identity
        replaced_uids = [
            other_uid
            for other_uid in duplicate_uids
            if not lsl.find_streams("uid", other_uid, _REPLACEMENT_TIMEOUT_S)
        ]
        for other_uid in replaced_uids:
            self._identities.pop(other_uid, None)
        self.opened_streams.put(_OpenedStream(uid, inlet, replaced_uids))

    def allow_reconnect(self, uid: str) -> None:
        """Open the stream `uid` again if it reappears, as after a network outage."""
        self._claimed_uids.discard(uid)


def _get_identity(inlet: lsl.Inlet) -> object:
    info = ElementTree.fromstring(inlet.xml)
    return inlet.header, [info.findtext(field) for field in _IDENTITY_FIELDS]


class AllStreamsRecorder:
    """Records every discovered stream to the XDF file `path`.

    While `run` blocks, other threads may read `streams`, `problems` (the errors of streams that
    could not be opened) and `elapsed_s`, and set `stop`.
    """

    def __init__(self, path: Path, stop: threading.Event) -> None:
        self.streams: list[RecordedStream] = []
        self.problems: list[str] = []
        self._path = path
        self._stop = stop
        self._start_s = time.monotonic() + _INITIAL_DISCOVERY_S
        self._recorder: Recorder | None = None
        # For each subscribed outlet, its index in `streams`.
        self._index_by_uid: dict[str, int] = {}
        self._inlet_by_uid: dict[str, lsl.Inlet] = {}

    @property
    def elapsed_s(self) -> float:
        """Seconds since the first stream was opened or the initial discovery period ended."""
        return max(0.0, time.monotonic() - self._start_s)

    def run(self, duration_s: float) -> None:
        """Record for `duration_s`. The file is created only when the first stream is opened."""
        finder = _StreamFinder()
        with ExitStack() as exit_stack:
            try:
                while not self._stop.is_set() and self.elapsed_s < duration_s:
                    finder.raise_if_failed()
                    self.problems = list(dict.fromkeys(finder.errors.copy().values()))
                    self._add_opened_streams(finder, exit_stack)
                    if self._recorder:
                        self._recorder.poll_inlets()
                        self._update_sample_counts(self._recorder)
                    time.sleep(POLL_INTERVAL_S)
            finally:
                finder.close()
            self._add_opened_streams(finder, exit_stack)
            self.problems = list(dict.fromkeys(finder.errors.values()))
            if self._recorder:
                self._recorder.finish()
                self._update_sample_counts(self._recorder)

    def _add_opened_streams(self, finder: _StreamFinder, exit_stack: ExitStack) -> None:
        for uid in [uid for uid, inlet in self._inlet_by_uid.items() if inlet.is_lost]:
            del self._inlet_by_uid[uid]
            finder.allow_reconnect(uid)
        while not finder.opened_streams.empty():
            uid, inlet, replaced_uids = finder.opened_streams.get()
            if self._recorder is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._recorder = Recorder(exit_stack.enter_context(XdfWriter(self._path)))
                self._start_s = min(self._start_s, time.monotonic())
            # A reconnected or restarted sender continues its XDF stream.
            recorded_uids = (
                candidate for candidate in (uid, *replaced_uids) if candidate in self._index_by_uid
            )
            if previous_uid := next(recorded_uids, None):
                index = self._index_by_uid.pop(previous_uid)
                if previous_uid != uid and previous_uid in self._inlet_by_uid:
                    del self._inlet_by_uid[previous_uid]
                    finder.allow_reconnect(previous_uid)
                stream = self.streams[index]
                self.streams[index] = stream._replace(restarts=stream.restarts + 1)
            else:
                index = len(self.streams)
                self.streams.append(
                    RecordedStream(inlet.header.name, inlet.header.type, samples=0, restarts=0)
                )
            self._index_by_uid[uid] = index
            self._inlet_by_uid[uid] = inlet
            self._recorder.add_inlet(str(index), inlet)

    def _update_sample_counts(self, recorder: Recorder) -> None:
        counts = recorder.get_sample_counts()
        self.streams = [
            stream._replace(samples=counts[str(index)]) for index, stream in enumerate(self.streams)
        ]
