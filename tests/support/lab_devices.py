"""Fake devices that are not marked as simulated, for testing a real participant's session."""

import contextlib
import socket
import subprocess
import sys
import threading
import time

import numpy as np

from gazewave.core.stream import Channel, StreamHeader
from gazewave.formats.gaze.gazepoint.open_gaze import OpenGazeDecoder, OpenGazeElement
from gazewave.streams import lsl


class FakeGp3Server:
    """An Open Gaze server on a free loopback port. A test sets its gaze through `x` and `y`."""

    def __init__(self, product="GP3"):
        self.x, self.y, self.is_silent, self._product = 0.5, 0.5, False, product
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._serve_client, daemon=True).start()

    def _serve_client(self):
        with self._listener, self._listener.accept()[0] as connection, contextlib.suppress(OSError):
            assert OpenGazeDecoder().feed(connection.recv(4096))[0].fields["ID"] == "PRODUCT_ID"
            product = {"ID": "PRODUCT_ID", "VALUE": self._product, "RATE": 60}
            connection.sendall(OpenGazeElement("ACK", product).encoded)
            start_s = time.monotonic()
            for count in range(60 * 200):
                time.sleep(max(0, start_s + count / 60 - time.monotonic()))
                x = self.x + 1e-4 * (count % 2)
                fields = {"CNT": count, "TIME": count / 60, "BPOGX": x, "BPOGY": self.y}
                if not self.is_silent:
                    connection.sendall(OpenGazeElement("REC", fields | {"BPOGV": 1}).encoded)


@contextlib.contextmanager
def start_amplifier(name, simulated=False):
    """Run an outside EEG stream called `name`, in LSL's default session and on loopback only."""
    command = [sys.executable, __file__, name, str(simulated)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()


if __name__ == "__main__":
    lsl.join_network(lsl.LslNetwork())
    channels = tuple(map(Channel, ("Fz", "Cz", "Pz", "Counter")))
    header = StreamHeader(sys.argv[1], "EEG", channels, 250, "float32", sys.argv[2] == "True")
    # Like many connectors it has no source ID, so LSL reports it as lost once it exits.
    outlet = lsl.Outlet(header, source_id="")
    print(flush=True)
    start_s, rng = lsl.now_s(), np.random.default_rng(0)
    for first in range(0, 250 * 200, 10):
        time_s = start_s + np.arange(first, first + 10) / 250
        time.sleep(max(0, time_s[-1] - lsl.now_s()))
        outlet.push_samples(rng.normal(0, 10, (10, 4)), time_s)
