"""The process that simulates the participant and the hardware in real time."""

import bisect
from pathlib import Path

import numpy as np

from gazewave.core.geometry import Array, Screen
from gazewave.core.marker import Marker
from gazewave.core.stream import Channel, StreamHeader
from gazewave.jobs.process import Message, ParentConnection, serve
from gazewave.protocols.stage import PHOTODIODE_EVENTS
from gazewave.protocols.trial import Trial
from gazewave.simulation import eeg, gp3
from gazewave.simulation.feed import DISPLAY_LATENCY_S, SimulatedFault
from gazewave.simulation.instrumented_participant import InstrumentedParticipant
from gazewave.streams import lsl

_STEP_S = 1 / 60
_HEARTBEAT_INTERVAL_S = 0.25


def _create_feed(name: str, column_count: int, rate_hz: float) -> lsl.Outlet:
    channels = tuple(Channel(str(number)) for number in range(column_count))
    return lsl.Outlet(StreamHeader(name, "Feed", channels, rate_hz, "float32", simulated=True))


class _SimulatedRig:
    """Drives the simulated participant from the supervisor's messages and publishes the signals."""

    def __init__(self, parent: ParentConnection) -> None:
        config = parent.config
        self._parent = parent
        lsl.join_network(lsl.LslNetwork(**config["network"]))
        # Without an EyeLink rate, the tracker is a GP3.
        self._eyelink_hz = config["eyelink_rate_hz"]
        rate_hz = self._eyelink_hz or gp3.RATE_HZ
        # `feed.Feed` documents the columns.
        self._eeg_feed = _create_feed("cap", len(eeg.HEADER.channels) + 2, eeg.HEADER.rate_hz)
        self._gaze_feed = _create_feed("eyes", column_count=4, rate_hz=rate_hz)
        self._server = gp3.OpenGazeServer()
        screen = Screen(**config["screen"])
        self._simulator = InstrumentedParticipant(config["name"], screen, lsl.now_s(), rate_hz)
        self._faults = {"eeg": SimulatedFault.NONE, "gaze": SimulatedFault.NONE}
        self._trial: Trial | None = None
        # The times at which the photodiode patch changed, starting from dark.
        self._photodiode_edges_s: list[float] = []
        self._truth_path: Path | None = None

    def run(self) -> None:
        """Run until the supervisor stops this process, then write the ground truth."""
        parent = self._parent
        simulator = self._simulator
        feeds = {"eeg": self._eeg_feed.address, "gaze": self._gaze_feed.address}
        parent.send("ready", feeds=feeds, port=self._server.port)
        next_step_s = last_heartbeat_s = lsl.now_s()
        while not parent.stopping.is_set():
            self._server.process_requests(timeout_s=next_step_s - lsl.now_s())
            for message in parent.drain_messages():
                self._handle_message(message)
            now_s = lsl.now_s()
            self._send_gaze(now_s)
            self._send_eeg(now_s)
            for key in simulator.participant.read_keys_until(now_s):
                parent.send("key", key=key.name, time_s=key.time_s)
            if now_s - last_heartbeat_s > _HEARTBEAT_INTERVAL_S:
                parent.send("alive")
                last_heartbeat_s = now_s
            next_step_s = (
                now_s + _STEP_S / 2 if self._eyelink_hz else simulator.camera.next_sample_s
            )
        if self._truth_path:
            simulator.write_ground_truth(self._truth_path)

    def _handle_message(self, message: Message) -> None:
        match message["kind"]:
            case "recording":
                self._truth_path = Path(message["truth"])
            case "fault":
                self._faults[message["role"]] = SimulatedFault[message["fault"]]
            case "trial":
                self._trial = Trial(**message["trial"])
            case "watch":
                self._simulator.participant.track_target(message["time_s"], *message["at"])
            case "marker":
                marker = Marker(*message["marker"])
                self._simulator.participant.handle_marker(marker, self._trial)
                is_lit = len(self._photodiode_edges_s) % 2 == 1
                if (marker.event in PHOTODIODE_EVENTS) != is_lit:
                    self._photodiode_edges_s.append(marker.time_s + DISPLAY_LATENCY_S)

    def _send_gaze(self, now_s: float) -> None:
        eyes = self._simulator.camera.read_until(now_s)
        if not self._eyelink_hz:
            self._server.publish_samples(eyes, self._faults["gaze"])
        else:
            rows = (eyes.x.mean(axis=1), eyes.y.mean(axis=1), eyes.pupil_mm)
            _push_rows(self._gaze_feed, rows, self._faults["gaze"], eyes.time_s)

    def _send_eeg(self, now_s: float) -> None:
        samples_uv, time_s = self._simulator.eeg.read_until(now_s)
        photodiode = np.array([bisect.bisect(self._photodiode_edges_s, t) % 2 for t in time_s])
        _push_rows(self._eeg_feed, (samples_uv, photodiode), self._faults["eeg"], time_s)


def _push_rows(
    feed: lsl.Outlet, columns: tuple[Array, ...], fault: SimulatedFault, time_s: Array
) -> None:
    if len(time_s):
        rows = np.column_stack((*columns, np.full(len(time_s), int(fault))))
        feed.push_samples(rows.astype(np.float32), time_s)


if __name__ == "__main__":
    serve(lambda parent: _SimulatedRig(parent).run())
