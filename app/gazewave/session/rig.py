"""The running rig: route messages between the session's processes and track their faults.

The rig is the lab's devices and screen. A device's role is "eeg" or "gaze", which is also the name
of its bridge, the child process that publishes its samples.
"""

import logging
import math
from collections.abc import Callable
from pathlib import Path

from gazewave.core.electrodes import find_scalp_columns
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.health import StreamHealth
from gazewave.core.marker import Marker
from gazewave.core.stream import StreamHeader
from gazewave.jobs.process import Message
from gazewave.session.disk_space import DiskSpaceMonitor, compute_bytes_per_s
from gazewave.session.event_log import EventLog
from gazewave.session.process_manager import ComponentFault, ProcessManager
from gazewave.session.process_specs import ProcessSpecs
from gazewave.session.status import STREAM_NAMES, Countdown, SessionEnded, SessionState
from gazewave.session.status_publisher import CommandHandlers, StatusPublisher
from gazewave.simulation import feed
from gazewave.streams import lsl
from gazewave.study.layout import Study
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.session_record import SessionDesign

_logger = logging.getLogger(__name__)

_POLL_TIMEOUT_S = 0.03
_CANCEL_RETRY_INTERVAL_S = 0.3
_DISK_CHECK_INTERVAL_S = 0.5
# A session that is not yet recording and has no client releases the devices and the study.
_NO_CLIENT_TIMEOUT_S = 600.0
_MAX_DISPLAYED_NOTE_COUNT = 10


class Rig:
    """The processes, streams and faults of a session, with the supervisor's event loop."""

    def __init__(
        self,
        study: Study,
        design: SessionDesign,
        publisher: StatusPublisher,
        scratch_directory: Path,
    ) -> None:
        self.publisher = publisher
        self.scratch_directory = scratch_directory
        self._study = study
        self.processes = ProcessManager(study.get_log_path("session"))
        self.disk = DiskSpaceMonitor(scratch_directory)
        self.event_log = EventLog(design.simulated)
        self._specs = ProcessSpecs(study, design, self.processes, publisher, scratch_directory)
        self.settings = self._specs.rig
        self.roles = list(self.settings.selected_devices)
        self.headers: dict[str, StreamHeader] = {}
        self.faults: dict[str, ComponentFault] = {}
        self.last_loss_s = dict.fromkeys(self.roles, -math.inf)
        self.edf_names: list[str] = []
        self.on_marker: Callable[[Marker], None] = lambda marker: None
        self._replies: dict[str, Message] = {}
        self._process_health: dict[str, StreamHealth] = {}
        self._unrecorded_since_s: dict[str, float] = {}
        # A restarted recorder or bridge counts from 0, so these keep its predecessors' totals.
        self._previous_sample_counts: dict[str, int] = {}
        self._previous_lost_counts = dict.fromkeys(self.roles, 0)
        self._disk_warning = ""
        self._next_disk_check_s = 0.0
        self._last_client_s = lsl.now_s()

    def connect(self) -> None:
        """Start the stimulus process and the bridges, and wait until all are ready."""
        processes = self.processes
        specs = self._specs
        self.publisher.update(
            devices=dict.fromkeys(self.roles), addresses={"markers": self.event_log.address}
        )
        processes.start_process("stimulus", specs.create_stimulus_spec())
        if self.publisher.status.simulated:
            processes.start_process("simulated rig", specs.create_simulated_rig_spec())
            self._wait_until_ready("simulated rig")
        for role, device in self.settings.selected_devices.items():
            if device.needs_screen_size:
                self._wait_until_ready("stimulus")
            processes.start_process(role, specs.create_bridge_spec(device))
        self._wait_until_ready(*processes.by_name)

    def start_recording(self, recording: Recording) -> None:
        """Start the recorder process for `recording`, and wait until it is ready."""
        self.event_log.recording = recording
        self.event_log.write_entry("began", devices=self.publisher.status.devices)
        for name in self.edf_names:
            self.event_log.write_entry("edf", name=name)
        self.processes.send_message(
            "simulated rig", "recording", truth=str(recording.ground_truth_file)
        )
        self.processes.start_process(
            "recorder", self._specs.create_recorder_spec(recording, self.disk.reserve_path)
        )
        self._wait_until_ready("recorder")

    def process_events(
        self, handlers: CommandHandlers | None = None, timeout_s: float = _POLL_TIMEOUT_S
    ) -> None:
        """Process child messages for up to `timeout_s`, then one command. Every wait calls this.

        `handlers` are the current state's commands. Without them, commands are deferred.
        """
        while event := self.processes.receive_message(timeout_s):
            self._handle_message(*event)
            timeout_s = 0
        if self.publisher.status.state is not SessionState.SAVING:
            self._update_alarms()
            global_handlers = {
                "stop": self._stop_session,
                "note": self._add_note,
                "fault": self._simulate_fault,
            }
            self.publisher.dispatch_command(global_handlers, handlers)

    def run_task(
        self,
        name: str,
        request: Message,
        handlers: CommandHandlers | None = None,
        should_cancel: Callable[[], object] = lambda: False,
    ) -> Message:
        """Send `request` to the process `name`, and process events until it replies.

        The task is cancelled once `should_cancel` returns true. The reply contains "result",
        "error" or "cancelled".
        """
        if not self.processes.is_ready(name):
            return {"error": self.processes.find_faults()[name].text}
        recording = self.event_log.recording
        self._replies.pop(name, None)
        slide_directory = recording.slides_directory if recording else self.scratch_directory
        gaze_address = (
            None if "gaze" in self.faults else self.publisher.status.addresses.get("gaze")
        )
        self.processes.send_message(
            name, "perform", **request, slides=str(slide_directory), gaze=gaze_address
        )
        process = self.processes.by_name[name]
        next_cancel_s = 0.0
        process.is_busy = name in self.roles
        try:
            while name not in self._replies:
                self.process_events(handlers)
                if name not in self._replies and should_cancel() and lsl.now_s() > next_cancel_s:
                    self.processes.send_message(name, "cancel")
                    process.is_busy = False
                    next_cancel_s = lsl.now_s() + _CANCEL_RETRY_INTERVAL_S
        finally:
            process.is_busy = False
        return self._replies.pop(name)

    def get_supported_tasks(self, role: str) -> list[str]:
        """Return the tasks that the device of `role` supports."""
        return (
            list(self.processes.by_name[role].ready_message["tasks"])
            if role in self.processes.by_name
            else []
        )

    def _wait_until_ready(self, *names: str) -> None:
        while not all(map(self.processes.is_ready, names)):
            self.process_events()

    def _handle_message(self, name: str, message: Message) -> None:
        kind = message["kind"]
        processes = self.processes
        if kind == "performed":
            self._replies[name] = message
        elif kind == "exited":
            self._replies.setdefault(name, {"error": f"The {name} process ended."})
        match name, kind:
            case "stimulus", "ready":
                screen = self._study.settings.screen.to_screen(*message["size_px"])
                self.publisher.update(screen=screen)
            case "stimulus", "marker":
                self._forward_marker(Marker(*message["marker"]))
            case "stimulus", "frame":
                self._handle_game_frame(message)
            case "stimulus", "idle key" if self.publisher.status.procedure:
                processes.send_message("gaze", "key", key=message["key"])
            case "stimulus", "window escape" if self._is_idle():
                # It may cover the terminal or the GUI. The next step opens it again.
                processes.send_message("stimulus", "close window")
            case "simulated rig", "key":
                processes.send_message(
                    "stimulus", "key", key=message["key"], time_s=message["time_s"]
                )
            case "recorder", _:
                self._handle_recorder_message(message)
            case "eeg" | "gaze", _:
                self._handle_bridge_message(name, message)

    def _is_idle(self) -> bool:
        return self.publisher.status.state in (
            SessionState.CONNECTING,
            SessionState.CHECKING,
            SessionState.PAUSED,
        )

    def _handle_game_frame(self, frame: Message) -> None:
        text = f"{self.publisher.status.trial.capitalize()}, score {frame['score']:,}"
        countdown = Countdown.from_remaining(text, frame["end_s"] - lsl.now_s())
        self.publisher.update(picture_bytes=tuple(frame["png_bytes"]), countdown=countdown)
        if frame["look_px"]:  # Where a simulated participant looks.
            self.processes.send_message(
                "simulated rig", "watch", time_s=frame["flip_s"], at=frame["look_px"]
            )

    def _handle_bridge_message(self, role: str, message: Message) -> None:
        status = self.publisher.status
        match message["kind"]:
            case "ready":
                self._register_stream(
                    role, StreamHeader.from_xml(message["header"]), message["address"]
                )
            case "health":
                health = self._process_health[role] = StreamHealth(**message["health"])
                lost_count = self._previous_lost_counts[role] + health.lost
                if role in status.health and lost_count > status.health[role].lost:
                    self.last_loss_s[role] = lsl.now_s()
                health = health.model_copy(update={"lost": lost_count})
                self.publisher.update(health=status.health | {role: health})
            case "draw":
                self.processes.send_message(
                    "stimulus", "draw", target=message["target"], text=message["text"]
                )
            case "edf":
                self.edf_names.append(message["name"])
                self.event_log.write_entry("edf", name=message["name"])
            case "exited" if role in self.processes.by_name:
                last_health = self._process_health.pop(role, StreamHealth())
                self._previous_lost_counts[role] += last_health.lost
                self.publisher.update(
                    health=status.health
                    | {role: StreamHealth(lost=self._previous_lost_counts[role])},
                    restarts=status.restarts | {role: status.restarts.get(role, 0) + 1},
                )

    def _register_stream(self, role: str, header: StreamHeader, address: str) -> None:
        status = self.publisher.status
        if header.simulated and not status.simulated:
            raise SessionEnded(
                SessionState.FAILED,
                f"The stream {header.name} is simulated, and this is a real participant's session. "
                "Nothing was recorded. Close the simulation and connect the real device.",
            )
        self.headers[role] = header
        channel_text = ""
        if role == "eeg":
            self.publisher.update(
                electrodes=[header.labels[index] for index in find_scalp_columns(header)]
            )
            channel_text = f"{len(self.publisher.status.electrodes)} channels, "
        self.publisher.update(
            devices=status.devices | {role: f"{header.name}, {channel_text}{header.rate_hz:g} Hz"},
            addresses=status.addresses | {role: address},
        )
        self.processes.send_message("recorder", "follow", role=role, address=address)

    def _handle_recorder_message(self, message: Message) -> None:
        match message["kind"]:
            case "ready":
                self._previous_sample_counts = self.publisher.status.samples
                self.event_log.on_recorder_ready()
            case "counts":
                self.event_log.on_markers_saved(message["samples"]["markers"])
                previous_counts = self._previous_sample_counts
                now_s = lsl.now_s()
                counts = {
                    role: previous_counts.get(role, 0) + count
                    for role, count in message["samples"].items()
                }
                self.publisher.update(samples=previous_counts | counts)
                self._unrecorded_since_s = {
                    role: self._unrecorded_since_s.get(role, now_s) for role in message["waiting"]
                }
            case "exited":
                self.event_log.on_recorder_exit()
            case "full":
                # A restarted recorder would only add a nearly empty part during shutdown.
                if recorder := self.processes.by_name.get("recorder"):
                    recorder.may_restart = False
                if self.publisher.status.state is not SessionState.SAVING:
                    raise self.disk.disk_full_error

    def _forward_marker(self, marker: Marker) -> None:
        if marker.is_visible:
            self.processes.send_message("simulated rig", "marker", marker=marker)
            recording = self.event_log.recording
            image_name = marker.details.get("picture")
            directory = recording.slides_directory if recording else self.scratch_directory
            self.publisher.update(
                picture=directory / image_name if image_name else None,
                picture_bytes=None,
                waits_for_space=marker.event == "instructions",
            )
        if self.event_log.recording:
            self.processes.send_message("gaze", "marker", time_s=marker.time_s, text=marker.text)
        self.on_marker(marker)
        self.event_log.write_marker(marker)

    def _update_alarms(self) -> None:
        now_s = lsl.now_s()
        if self.publisher.server.has_clients or self.event_log.recording:
            self._last_client_s = now_s
        if now_s - self._last_client_s > _NO_CLIENT_TIMEOUT_S:
            raise SessionEnded(
                SessionState.ABORTED,
                "No GUI or terminal was attached to the session, so it released the devices.",
            )
        if self.event_log.recording and now_s > self._next_disk_check_s:
            self._disk_warning = self.disk.check_free_space(
                compute_bytes_per_s(self.headers.values())
            )
            self._next_disk_check_s = now_s + _DISK_CHECK_INTERVAL_S
        faults = self._find_stream_faults() | self.processes.find_faults()
        for name in {**self.faults, **faults}:
            if (fault := faults.get(name)) is None:
                _logger.info("Fault of %s cleared", name)
                self.event_log.write_event("recovered", part=name)
            elif name not in self.faults:
                _logger.info("Fault of %s began %.1f s ago", name, now_s - fault.since_s)
                self.event_log.write_event(
                    "alarm", part=name, text=fault.text, since_s=fault.since_s
                )
        self.faults = faults
        self.publisher.update(at_fault=list(faults), alarm=self._format_alarm())

    def _find_stream_faults(self) -> dict[str, ComponentFault]:
        faults = {}
        for role in self.headers:
            health = self._process_health.get(role, StreamHealth())
            name = STREAM_NAMES[role]
            if health.trouble:
                faults[role] = ComponentFault(health.trouble, health.trouble_since_s)
            elif role in self.faults and not health.samples:
                # A restarted bridge is faulty until its first samples arrive.
                faults[role] = self.faults[role]
            elif role in self._unrecorded_since_s:
                text = f"The recorder is not yet connected to the {name} stream."
                faults[role] = ComponentFault(text, self._unrecorded_since_s[role])
        return faults

    def _format_alarm(self) -> str:
        texts = [fault.text for fault in self.faults.values()]
        if texts and self.event_log.recording and "recorder" not in self.faults:
            healthy_streams = [STREAM_NAMES[role] for role in self.roles if role not in self.faults]
            if healthy_streams:
                texts.append(f"Still being recorded: {format_list(healthy_streams)}.")
        return " ".join(filter(None, (*texts, self._disk_warning)))

    def _stop_session(self, _: str) -> None:
        raise SessionEnded(SessionState.ABORTED, "The session was stopped.")

    def _add_note(self, text: str) -> None:
        if not text or not self.event_log.recording:
            raise GazewaveError("A note needs some text, and a recording that has begun.")
        status = self.publisher.status
        self.event_log.write_event("note", text=text)
        notes = [*status.notes, f"{status.activity_text}: {text}"]
        self.publisher.update(notes=notes[-_MAX_DISPLAYED_NOTE_COUNT:])

    def _simulate_fault(self, text: str) -> None:
        words = iter(text.lower().split())
        role = next(words, "")
        fault = next(words, "")
        kinds = [kind.name.lower() for kind in feed.SimulatedFault]
        if not self.publisher.status.simulated or role not in self.roles or fault not in kinds:
            raise GazewaveError(
                "Only a simulated session can simulate a fault: eeg or gaze, then "
                f"{format_list(kinds)}."
            )
        self.processes.send_message("simulated rig", "fault", role=role, fault=fault.upper())
