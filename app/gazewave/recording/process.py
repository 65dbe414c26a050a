"""The recorder process of a session. Each start writes one part (XDF file) of the recording."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from gazewave.core.files import make_read_only
from gazewave.jobs.process import ParentConnection, serve
from gazewave.recording.recorder import POLL_INTERVAL_S, Recorder
from gazewave.recording.xdf_writer import XdfWriter, is_disk_full_error
from gazewave.streams import lsl

_CONNECT_TIMEOUT_S = 2.0


class _StreamConnector:
    """Opens inlets on worker threads, and retries until each one is connected."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._pool = ThreadPoolExecutor(max_workers=8)
        # By role ("eeg", "gaze" or "markers"): the address, and the inlet that is connecting.
        self.pending: dict[str, tuple[str, Future[lsl.Inlet]]] = {}

    def connect_stream(self, role: str, address: str) -> None:
        """Start connecting to `address` as the stream of `role`."""
        future = self._pool.submit(lsl.Inlet, address, direct=True, timeout_s=_CONNECT_TIMEOUT_S)
        self.pending[role] = address, future

    def add_connected_streams(self, timeout_s: float = 0) -> None:
        """Wait up to `timeout_s`, record the connected inlets, and retry the failed ones."""
        wait([future for _, future in self.pending.values()], timeout_s)
        for role, (address, future) in list(self.pending.items()):
            if future.done() and future.exception():
                self.connect_stream(role, address)
            elif future.done():
                self._recorder.add_inlet(role, future.result(), has_local_clock=True)
                del self.pending[role]


def _record_streams(parent: ParentConnection, writer: XdfWriter) -> None:
    recorder = Recorder(writer)
    connector = _StreamConnector(recorder)
    for role, address in parent.config["streams"].items():
        connector.connect_stream(role, address)
    connector.add_connected_streams(_CONNECT_TIMEOUT_S)
    while "markers" in connector.pending:
        if parent.stopping.is_set():
            return
        connector.add_connected_streams(POLL_INTERVAL_S)
    parent.send("ready")
    while not writer.is_full and not parent.stopping.is_set():
        for message in parent.drain_messages():
            if message["kind"] == "follow":
                connector.connect_stream(message["role"], message["address"])
        connector.add_connected_streams()
        recorder.poll_inlets()
        parent.send("counts", samples=recorder.get_sample_counts(), waiting=list(connector.pending))
        parent.stopping.wait(POLL_INTERVAL_S)
    if writer.is_full:
        parent.send("full")
    recorder.finish()
    writer.flush()
    parent.send("counts", samples=recorder.get_sample_counts(), waiting=[])


def _record_part(parent: ParentConnection) -> None:
    path = Path(parent.config["path"])
    lsl.join_network()
    try:
        with XdfWriter(path, Path(parent.config["reserve"])) as writer:
            _record_streams(parent, writer)
    except OSError as error:
        # After any other error, such as a file size limit, a new part may succeed.
        if not is_disk_full_error(error):
            raise OSError(error.errno, error.strerror, str(path)) from error
        parent.send("full")
    else:
        make_read_only(path)


if __name__ == "__main__":
    serve(_record_part)
