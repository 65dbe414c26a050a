"""Run a bridge as a real child process, with the test as its supervisor."""

import contextlib
import queue
import time
from dataclasses import asdict

import numpy as np

from gazewave.core.health import Limits, StreamHealth
from gazewave.jobs.process import ChildProcess
from gazewave.streams import lsl
from gazewave.study.settings.rig import RigSettings


class BridgeProcess:
    """A bridge process with its messages and an inlet on its stream."""

    def __init__(self, module, config, log_path):
        self._messages = queue.SimpleQueue()
        self._log_path = log_path
        self._chunks = []
        self.child = ChildProcess(module, config, self._messages.put, log_path)
        self.inlet = None

    def wait_for_message(self, *kinds, timeout_s=30):
        """Return the next message of one of `kinds`, discarding the others."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            message = self._messages.get(timeout=max(0, deadline_s - time.monotonic()))
            if message["kind"] in kinds:
                return message
            assert message["kind"] not in ("error", "exited"), (message, self._log_path.read_text())

    def connect_inlet(self):
        """Wait until the bridge is ready, subscribe to its stream, and return the header."""
        self.inlet = lsl.Inlet(self.wait_for_message("ready")["address"], direct=True)
        return self.inlet.header

    def wait_for_health(self, predicate, timeout_s=30):
        """Return the first health report that satisfies `predicate`."""
        deadline_s = time.monotonic() + timeout_s
        while not predicate(health := StreamHealth(**self.wait_for_message("health")["health"])):
            assert time.monotonic() < deadline_s, health
        return health

    def read_all_samples(self):
        """Return all values and timestamps since `connect_inlet`."""
        self._chunks.append(self.inlet.pull_numbers())
        return tuple(np.concatenate(part) for part in zip(*self._chunks, strict=True))


@contextlib.contextmanager
def start_bridge(module, log_directory, rig, network=None, **config):
    """Run the bridge `module` with the settings `rig`, and yield its `BridgeProcess`."""
    config = {
        "rig": RigSettings(**rig).model_dump(),
        "limits": Limits().model_dump(),
        "network": asdict(network or lsl.LslNetwork.create_private()),
        "size_px": [1920, 1080],
    } | config
    bridge = BridgeProcess(module, config, log_directory / "bridge.log")
    try:
        yield bridge
    finally:
        bridge.child.stop()
