"""A simulator of Gazepoint Control, which serves simulated gaze over the Open Gaze API."""

import math
import select
import socket
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from gazewave.core.geometry import Array
from gazewave.devices.gp3 import SIMULATED_PRODUCT
from gazewave.formats.gaze.gazepoint.open_gaze import OpenGazeDecoder, OpenGazeElement
from gazewave.simulation.camera import EyeSamples
from gazewave.simulation.feed import SimulatedFault

RATE_HZ = 60.0
PRODUCT = {"ID": "PRODUCT_ID", "VALUE": SIMULATED_PRODUCT, "BUS": "USB2", "RATE": "60"}
_FIELDS_BY_GROUP = {
    "COUNTER": ("CNT",),
    "TIME": ("TIME",),
    "POG_LEFT": ("LPOGX", "LPOGY", "LPOGV"),
    "POG_RIGHT": ("RPOGX", "RPOGY", "RPOGV"),
    "POG_BEST": ("BPOGX", "BPOGY", "BPOGV"),
    "PUPILMM": ("LPMM", "LPMMV", "RPMM", "RPMMV"),
    "DATA": (),
}
_CALIBRATION_POINTS = ((0.5, 0.5), (0.85, 0.15), (0.85, 0.85), (0.15, 0.85), (0.15, 0.15))
# Gazepoint Control's defaults: the primary monitor, and the timing in its manual.
_DEFAULT_SETTINGS = {
    "SCREEN_SIZE": {"X": "0", "Y": "0", "WIDTH": "1920", "HEIGHT": "1080"},
    "CALIBRATE_DELAY": {"VALUE": "0.5"},
    "CALIBRATE_TIMEOUT": {"VALUE": "1.25"},
}

OpenGazeRecord = dict[str, str]


class SimulatedGp3Firmware:
    """Converts camera samples to the tracker's records."""

    def __init__(self) -> None:
        self._positions = {f"{eye}POG{axis}": "0.50000" for eye in "LRB" for axis in "XY"}
        self._sample_count = 0
        self._clock_origin_s = math.nan

    def restart_clock(self) -> None:
        """Restart the tracker's clock from zero at the next sample."""
        self._clock_origin_s = math.nan

    def create_records(self, eyes: EyeSamples, is_frozen: bool = False) -> list[OpenGazeRecord]:
        """Return one record per sample of `eyes`. If `is_frozen`, the last position repeats."""
        return [self._create_record(*sample, is_frozen) for sample in zip(*eyes, strict=True)]

    def _create_record(
        self, time_s: float, x: Array, y: Array, pupil_mm: float, is_frozen: bool
    ) -> OpenGazeRecord:
        if math.isnan(self._clock_origin_s):
            self._clock_origin_s = time_s
        self._sample_count += 1
        is_tracked = is_frozen or not math.isnan(pupil_mm)
        # Like the real tracker, repeat the last position while the eyes are not tracked.
        if is_tracked and not is_frozen:
            for axis, (left, right) in (("X", x), ("Y", y)):
                for eye, value in (("L", left), ("R", right), ("B", (left + right) / 2)):
                    self._positions[f"{eye}POG{axis}"] = f"{value:.5f}"
        return {
            "CNT": str(self._sample_count - 1),
            "TIME": f"{time_s - self._clock_origin_s:.5f}",
            **self._positions,
            **dict.fromkeys(("LPMM", "RPMM"), f"{np.nan_to_num(pupil_mm):.3f}"),
            **dict.fromkeys(("LPOGV", "RPOGV", "BPOGV", "LPMMV", "RPMMV"), str(int(is_tracked))),
        }


def _generate_calibration_messages(
    start_s: float, point_s: float
) -> Iterator[tuple[float, OpenGazeElement]]:
    """Yield (due time, message) for a calibration in which both eyes are tracked at every point."""
    result = {"ID": "CALIB_RESULT"}
    for number, (x, y) in enumerate(_CALIBRATION_POINTS, 1):
        point = {"PT": str(number), "CALX": f"{x:.4f}", "CALY": f"{y:.4f}"}
        yield (
            start_s + (number - 1) * point_s,
            OpenGazeElement("CAL", {"ID": "CALIB_START_PT", **point}),
        )
        yield start_s + number * point_s, OpenGazeElement("CAL", {"ID": "CALIB_RESULT_PT", **point})
        for prefix in ("CAL", "L", "R"):
            result |= {f"{prefix}X{number}": f"{x:.5f}", f"{prefix}Y{number}": f"{y:.5f}"}
        result |= {f"LV{number}": "1", f"RV{number}": "1"}
    yield start_s + len(_CALIBRATION_POINTS) * point_s, OpenGazeElement("CAL", result)


@dataclass
class _OpenGazeClient:
    """The state of one client connection."""

    # Shared with the server, so that they outlive the connection.
    settings: dict[str, OpenGazeRecord]
    decoder: OpenGazeDecoder = field(default_factory=OpenGazeDecoder)
    enabled: set[str] = field(default_factory=set)
    # The (due time, message) pairs of the running calibration that are not yet sent.
    calibration: deque[tuple[float, OpenGazeElement]] = field(default_factory=deque)

    def handle_request(self, request: OpenGazeElement) -> OpenGazeElement:
        """Apply `request` and return its ACK or NACK."""
        name = request.fields.get("ID", "")
        group = name.removeprefix("ENABLE_SEND_")
        if name == "PRODUCT_ID":
            return OpenGazeElement("ACK", PRODUCT)
        if name in self.settings:
            if request.tag == "SET":
                if not self.settings[name].keys() <= request.fields.keys():
                    return OpenGazeElement("NACK", {"ID": name})
                self.settings[name] = {key: request.fields[key] for key in self.settings[name]}
            return OpenGazeElement("ACK", {"ID": name, **self.settings[name]})
        if name == "CALIBRATE_START":
            timing = (self.settings[f"CALIBRATE_{part}"]["VALUE"] for part in ("DELAY", "TIMEOUT"))
            point_s = sum(map(float, timing))
            is_starting = request.fields.get("STATE") == "1"
            self.calibration = deque(
                _generate_calibration_messages(time.monotonic(), point_s) if is_starting else ()
            )
        if name in ("CALIBRATE_START", "CALIBRATE_SHOW", "CALIBRATE_RESET"):
            return OpenGazeElement("ACK", request.fields)
        if group not in _FIELDS_BY_GROUP:
            return OpenGazeElement("NACK", {"ID": name})
        if request.tag == "SET":
            if request.fields.get("STATE") == "1":
                self.enabled.add(group)
            else:
                self.enabled.discard(group)
        return OpenGazeElement("ACK", {"ID": name, "STATE": str(int(group in self.enabled))})

    def filter_record(self, record: OpenGazeRecord) -> OpenGazeElement:
        """Return the fields of `record` that this client has enabled."""
        groups = (fields for group, fields in _FIELDS_BY_GROUP.items() if group in self.enabled)
        return OpenGazeElement("REC", {name: record[name] for fields in groups for name in fields})


class OpenGazeServer:
    """An Open Gaze server on a free loopback port, never on the real tracker's port."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._clients: dict[socket.socket, _OpenGazeClient] = {}
        self._firmware = SimulatedGp3Firmware()
        self.settings = _DEFAULT_SETTINGS.copy()

    def process_requests(self, timeout_s: float) -> None:
        """Accept connections and answer requests, waiting up to `timeout_s` for the first."""
        sockets = [self._listener, *self._clients]
        readable_sockets, _, _ = select.select(sockets, [], [], max(0, timeout_s))
        for readable in readable_sockets:
            if readable is self._listener:
                connection = self._listener.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.settimeout(1)
                self._clients[connection] = _OpenGazeClient(self.settings)
            else:
                self._read_requests(readable)

    def publish_samples(self, eyes: EyeSamples, fault: SimulatedFault) -> None:
        """Send `eyes` and any due calibration messages to each client, simulating `fault`."""
        records = self._firmware.create_records(eyes, is_frozen=fault is SimulatedFault.FREEZE)
        for connection, client in list(self._clients.items()):
            elements = []
            while client.calibration and client.calibration[0][0] <= time.monotonic():
                elements.append(client.calibration.popleft()[1])
                self._firmware.restart_clock()
            if "DATA" in client.enabled and fault is not SimulatedFault.STALL:
                elements += map(client.filter_record, records)
            if fault is SimulatedFault.UNPLUG:
                self._close_connection(connection)
            else:
                self._send_elements(connection, elements)
        if fault is SimulatedFault.UNPLUG:
            self._firmware = SimulatedGp3Firmware()

    def _read_requests(self, connection: socket.socket) -> None:
        try:
            data = connection.recv(4096)
        except OSError:
            data = b""
        if not data:
            self._close_connection(connection)
            return
        client = self._clients[connection]
        self._send_elements(connection, map(client.handle_request, client.decoder.feed(data)))

    def _send_elements(
        self, connection: socket.socket, elements: Iterable[OpenGazeElement]
    ) -> None:
        try:
            connection.sendall(b"".join(element.encoded for element in elements))
        except OSError:
            self._close_connection(connection)

    def _close_connection(self, connection: socket.socket) -> None:
        del self._clients[connection]
        connection.close()
