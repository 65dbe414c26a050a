"""The Gazepoint GP3 bridge, using the Open Gaze API over TCP. Untested on hardware."""

import contextlib
import math
import socket
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gazewave.core.errors import Cancelled, GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.stream import StreamHeader
from gazewave.devices.blocks import Block
from gazewave.devices.bridge import Device, keys_pressed, run_bridge
from gazewave.devices.clock import DeviceClock
from gazewave.devices.tracker_channels import DEVICE_TIME_COLUMN, create_tracker_channels
from gazewave.formats.gaze.gazepoint.open_gaze import OpenGazeDecoder, OpenGazeElement
from gazewave.jobs.process import Message, ParentConnection, serve
from gazewave.streams import lsl

# The simulator's reply to PRODUCT_ID, so that its stream is always marked as simulated.
SIMULATED_PRODUCT = "GP3 SIMULATED"
_CHANNELS = create_tracker_channels(pupil_unit="mm")
# For each channel: its Open Gaze field and that field's validity flag.
_FIELDS = {
    "x": ("BPOGX", "BPOGV"),
    "y": ("BPOGY", "BPOGV"),
    "left_x": ("LPOGX", "LPOGV"),
    "left_y": ("LPOGY", "LPOGV"),
    "right_x": ("RPOGX", "RPOGV"),
    "right_y": ("RPOGY", "RPOGV"),
    "left_pupil": ("LPMM", "LPMMV"),
    "right_pupil": ("RPMM", "RPMMV"),
    "counter": ("CNT", None),
    "device_time": ("TIME", None),
}
_COLUMNS = [_FIELDS[channel.label] for channel in _CHANNELS]
DATA_GROUPS = ("COUNTER", "TIME", "POG_BEST", "POG_LEFT", "POG_RIGHT", "PUPILMM")
_CONNECT_TIMEOUT_S = 5.0
_CALIBRATION_POINT_TIMEOUT_S = 15.0
_READ_TIMEOUT_S = 0.1
_MAX_READ_BYTES = 1 << 20
_RATE_ESTIMATE_RECORD_COUNT = 30
# Between the sampling intervals of the two models: 6.7 ms at 150 Hz and 16.7 ms at 60 Hz.
_MAX_150_HZ_INTERVAL_S = 0.01
# Per calibration point: the delay before sampling, then the sampling time. Our targets jump where
# Gazepoint's glide, so the delay is twice that of its manual. A simulated participant needs less.
_CALIBRATION_TIMING_S = (1.0, 1.25)
_UNATTENDED_CALIBRATION_TIMING_S = (0.1, 0.2)


def create_header(product: Mapping[str, str]) -> StreamHeader:
    """Return the stream header for `product`, the tracker's reply to PRODUCT_ID."""
    simulated = product.get("VALUE") == SIMULATED_PRODUCT
    return StreamHeader(
        name="GP3" + (" (simulated)" if simulated else ""),
        type="Gaze",
        channels=_CHANNELS,
        rate_hz=150.0 if product.get("RATE") == "150" else 60.0,
        format="double64",
        simulated=simulated,
        manufacturer="Gazepoint",
        model=product.get("VALUE", ""),
    )


def parse_records(records: Sequence[Mapping[str, str]]) -> Array:
    """Return one row for each of `records`. Invalid values are stale, so they become NaN."""
    rows = [
        [
            _parse_number(record.get(field))
            if flag is None or record.get(flag) == "1"
            else math.nan
            for field, flag in _COLUMNS
        ]
        for record in records
    ]
    return np.array(rows).reshape(-1, len(_CHANNELS))


def _parse_number(text: str | None) -> float:
    try:
        value = float(text or "nan")
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def parse_calibration_result(fields: Mapping[str, str]) -> dict[str, Any]:
    """Return "ok" (an eye was tracked at every point) and a "summary" of CALIB_RESULT's `fields`.

    Only the validity flags are used, because the gaze estimates can equal the targets exactly.
    """
    points = range(1, 1 + sum(name.startswith("CALX") for name in fields))
    left, right = (
        {point for point in points if fields.get(f"{eye}V{point}") == "1"} for eye in "LR"
    )
    return {
        "ok": bool(points) and len(left | right) == len(points),
        "summary": f"The GP3 saw {len(left | right)} of {len(points)} points: {len(left)} with "
        f"the left eye and {len(right)} with the right.",
    }


class Gp3Device(Device):
    """A GP3 that is reached through Gazepoint Control's TCP server."""

    advice = "Check that Gazepoint Control is running and shows the eyes."
    repeats_for_s = 0.5
    tasks = ("calibrate",)

    def __init__(
        self, host: str, port: int, origin_px: Sequence[int], size_px: Sequence[int]
    ) -> None:
        """Prepare to connect. `origin_px` and `size_px` locate the participant's monitor."""
        geometry = map(str, (*origin_px, *size_px))
        self._screen_fields = dict(zip(("X", "Y", "WIDTH", "HEIGHT"), geometry, strict=True))
        self.name = f"the GP3 ({host}:{port})"
        self._address = (host, port)
        self._socket: socket.socket | None = None
        self._blocks: list[Block] = []

    def open(self) -> StreamHeader:
        """Connect, enable the data groups and determine the sampling rate."""
        try:
            self._socket = socket.create_connection(self._address, _CONNECT_TIMEOUT_S)
        except OSError as error:
            raise GazewaveError(
                f"Could not reach {self.name}: {error.strerror or error}. Start Gazepoint Control, "
                "or correct gp3_host and gp3_port in study.toml."
            ) from None
        self._socket.settimeout(_READ_TIMEOUT_S)
        self._decoder = OpenGazeDecoder()
        self._clock = DeviceClock()
        self._send_command("GET", "PRODUCT_ID")
        self._send_command("SET", "SCREEN_SIZE", **self._screen_fields)
        for group in (*DATA_GROUPS, "DATA"):
            self._send_command("SET", f"ENABLE_SEND_{group}", STATE="1")
        deadline_s = lsl.now_s() + _CONNECT_TIMEOUT_S
        while lsl.now_s() < deadline_s:
            for tag, fields in self._receive_elements():
                if (tag, fields.get("ID")) == ("ACK", "PRODUCT_ID") and "RATE" in fields:
                    return create_header(fields)
            # Older versions do not report their rate, so it is estimated from the records.
            time_s = [
                time_s for block in self._blocks for time_s in block.values[:, DEVICE_TIME_COLUMN]
            ]
            if len(time_s) > _RATE_ESTIMATE_RECORD_COUNT:
                is_150_hz = np.median(np.diff(time_s)) < _MAX_150_HZ_INTERVAL_S
                return create_header({"RATE": "150" if is_150_hz else "60"})
        raise GazewaveError(f"No answer from {self.name}. Check that this is Gazepoint's port.")

    def read(self) -> Block | None:
        """Return the oldest received block, or None."""
        if not self._blocks:
            self._receive_elements()
        return self._blocks.pop(0) if self._blocks else None

    def close(self) -> None:
        """Close the socket."""
        if self._socket:
            self._socket.close()

    def perform(self, request: Message, parent: ParentConnection) -> dict[str, Any]:
        """Run the tracker's calibration, with the targets drawn on the participant's screen."""
        # Gazepoint Control keeps whatever its user or another program last set.
        is_unattended = request.get("unattended")
        delay_s, duration_s = (
            _UNATTENDED_CALIBRATION_TIMING_S if is_unattended else _CALIBRATION_TIMING_S
        )
        self._send_command("SET", "SCREEN_SIZE", **self._screen_fields)
        self._send_command("SET", "CALIBRATE_DELAY", VALUE=str(delay_s))
        self._send_command("SET", "CALIBRATE_TIMEOUT", VALUE=str(duration_s))
        # The tracker's own window stays hidden, and the participant's window shows the targets.
        self._send_command("SET", "CALIBRATE_SHOW", STATE="0")
        self._send_command("SET", "CALIBRATE_RESET")
        self._send_command("SET", "CALIBRATE_START", STATE="1")
        try:
            return self._wait_for_calibration(parent)
        finally:
            self._send_command("SET", "CALIBRATE_START", STATE="0")
            # Gaze recorded during a calibration is not valid.
            self._blocks.clear()

    def _wait_for_calibration(self, parent: ParentConnection) -> dict[str, Any]:
        deadline_s = lsl.now_s() + _CALIBRATION_POINT_TIMEOUT_S
        while lsl.now_s() < deadline_s:
            if "escape" in keys_pressed(parent):
                raise Cancelled
            for tag, fields in self._receive_elements():
                name = fields.get("ID", "")
                if tag == "NACK" and name.startswith(("CALIBRATE", "SCREEN_SIZE")):
                    raise GazewaveError(
                        f"The calibration of {self.name} stopped: it rejected {name}. {self.advice}"
                    )
                if name == "CALIB_START_PT":
                    target = [_parse_number(fields.get(axis)) for axis in ("CALX", "CALY")]
                    parent.send("draw", target=target, text="")
                    deadline_s = lsl.now_s() + _CALIBRATION_POINT_TIMEOUT_S
                elif name == "CALIB_RESULT":
                    return parse_calibration_result(fields)
        raise GazewaveError(f"The calibration of {self.name} timed out. {self.advice}")

    def _send_command(self, tag: str, name: str, **fields: str) -> None:
        assert self._socket is not None
        # The next read reports a lost connection.
        with contextlib.suppress(OSError):
            self._socket.sendall(OpenGazeElement(tag, {"ID": name, **fields}).encoded)

    def _receive_elements(self) -> list[OpenGazeElement]:
        """Read the socket, queue its data records for `read`, and return the other elements."""
        assert self._socket is not None
        try:
            data = self._socket.recv(_MAX_READ_BYTES)
        except TimeoutError:
            return []
        except OSError:
            data = b""
        if not data:
            raise GazewaveError(f"No gaze is arriving from {self.name}. {self.advice}")
        arrival_s = lsl.now_s()
        elements = self._decoder.feed(data)
        samples = parse_records([fields for tag, fields in elements if tag == "REC"])
        # Drop records without a time. The counter shows the resulting gap.
        samples = samples[np.isfinite(samples[:, DEVICE_TIME_COLUMN])]
        if len(samples):
            time_s = self._clock.stamps_s(samples[:, DEVICE_TIME_COLUMN], arrival_s)
            self._blocks.append(Block(samples, time_s))
        return [element for element in elements if element.tag != "REC"]


def _run_gp3_bridge(parent: ParentConnection) -> None:
    rig = parent.config["rig"]
    origin_px = parent.config.get("origin_px") or (0, 0)
    run_bridge(
        parent, Gp3Device(rig["gp3_host"], rig["gp3_port"], origin_px, parent.config["size_px"])
    )


if __name__ == "__main__":
    serve(_run_gp3_bridge)
