"""An outside LSL stream in a child process that a test can kill, stall, freeze or reset."""

import contextlib
import os
import signal
import time
from dataclasses import asdict

import numpy as np

from gazewave.core.stream import StreamHeader
from gazewave.jobs.process import ChildProcess, serve
from gazewave.streams import lsl

_DTYPES = {"float32": "f4", "double64": "f8", "int32": "i4", "int16": "i2"}


def generate_rows(indices, column_count, offset):
    """Return deterministic noise for the rows `indices`, with the index in the last column."""
    noise = np.sin(np.outer(indices % 9973 + 1, np.arange(1, column_count + 1)) ** 2.0)
    return np.column_stack((offset + 20 * noise[:, 1:], indices))


@contextlib.contextmanager
def start_lab_stream(
    header, network, log_directory, source_id="", offset=0.0, clock_s=0.0, rate_hz=None
):
    """Yield the sender process, whose `start_s` is the true time of row 0."""
    config = {
        "header": header.xml,
        "network": asdict(network),
        "source_id": source_id,
        "offset": offset,
        "clock_s": clock_s,
        "rate_hz": rate_hz or header.rate_hz,
        "start_s": lsl.now_s(),
    }
    messages = []
    child = ChildProcess("lab_stream", config, messages.append, log_directory / "source.log")
    child.start_s = config["start_s"]
    try:
        while not messages:
            time.sleep(0.01)
        assert messages[0]["kind"] == "ready", (log_directory / "source.log").read_text()
        yield child
    finally:
        child.stop()


def suspend_process(child, duration_s):
    """Suspend `child` for `duration_s`, as an overloaded computer would."""
    if not hasattr(signal, "SIGSTOP"):
        import pytest

        pytest.skip("this system cannot suspend a process by a signal")
    child._process.send_signal(signal.SIGSTOP)
    time.sleep(duration_s)
    child._process.send_signal(signal.SIGCONT)


def _send_samples(parent):
    config, state = parent.config, "fine"
    lsl.join_network(lsl.LslNetwork(**config["network"]))
    header, rate_hz, start_s = (
        StreamHeader.from_xml(config["header"]),
        config["rate_hz"],
        config["start_s"],
    )
    outlet = lsl.Outlet(header, config["source_id"])
    parent.send("ready")
    sent_count, clock_s = int((lsl.now_s() - start_s) * rate_hz), config["clock_s"]
    while not parent.stopping.wait(0.02):
        for message in parent.drain_messages():
            state, clock_s = message["kind"], message.get("clock_s", clock_s)
        if state == "crash":
            os._exit(9)
        indices = np.arange(sent_count, int((lsl.now_s() - start_s) * rate_hz) + 1)
        sent_count += len(indices)
        rows = generate_rows(indices * (state != "freeze"), len(header.channels), config["offset"])
        if state != "stall" and len(indices):
            outlet.push_samples(
                rows.astype(_DTYPES[header.format]), start_s + clock_s + indices / rate_hz
            )


if __name__ == "__main__":
    serve(_send_samples)
