"""The module, startup config and timeouts of each child process of a session.

They are the stimulus program, a bridge (driver process) for each device, the recorder and, in a
simulated session, the simulated rig.
"""

import secrets
from dataclasses import asdict
from pathlib import Path

from gazewave.core.stream import make_marker_header
from gazewave.jobs.process import Message
from gazewave.session.process_manager import ManagedProcess, ProcessManager
from gazewave.session.status import SIMULATED_WINDOW_PX, STREAM_NAMES
from gazewave.session.status_publisher import StatusPublisher
from gazewave.streams import lsl
from gazewave.streams.network import LslNetwork, load_lab_network
from gazewave.study.layout import Study
from gazewave.study.settings.devices import DeviceSpec, list_devices
from gazewave.study.settings.rig import RigSettings
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.session_record import SessionDesign

_FATAL_CRASH_COUNT = 5


def resolve_rig_settings(rig: RigSettings, simulated: bool) -> RigSettings:
    """Return `rig` or, if `simulated`, the closest rig whose devices have simulators."""
    if not simulated:
        return rig
    return RigSettings(
        gaze=_select_simulated_device("gaze", rig.gaze),
        eyelink_rate_hz=rig.eyelink_rate_hz,
        eeg=_select_simulated_device("eeg", rig.eeg),
        nautilus_range_uv=rig.nautilus_range_uv,
        other_computers=rig.other_computers,
        photodiode_patch=rig.photodiode_patch,
    )


def _select_simulated_device(role: str, name: str) -> str:
    """Return `name` if that device has a simulator, else the first of `role` that has one."""
    names = [spec.name for spec in list_devices(role) if spec.simulator]
    return name if name in names else names[0]


def join_session_network(rig: RigSettings) -> None:
    """Put the supervisor on a private LSL network.

    Raises `GazewaveError` if outlets cannot be restricted to loopback and `rig` requires that.
    """
    lsl.join_network(_create_private_network(rig))
    lsl.Outlet(make_marker_header(simulated=True))  # Only to test the restriction.


def _create_private_network(rig: RigSettings) -> LslNetwork:
    return LslNetwork.create_private(requires_restriction=not rig.other_computers)


class ProcessSpecs:
    """Creates the `ManagedProcess` for each part of a session."""

    def __init__(
        self,
        study: Study,
        design: SessionDesign,
        processes: ProcessManager,
        publisher: StatusPublisher,
        scratch_directory: Path,
    ) -> None:
        self._study = study
        self._design = design
        self._processes = processes
        self._publisher = publisher
        self._scratch_directory = scratch_directory
        self.rig = resolve_rig_settings(study.settings.rig, design.simulated)

    def create_stimulus_spec(self) -> ManagedProcess:
        """Return the process that presents the stimuli."""
        config = {
            "study": str(self._study.root),
            "simulated": self._design.simulated,
            "protocol": self._design.protocol,
            "settings": self._design.settings.model_dump(mode="json"),
            "screen": self._study.settings.screen.model_dump(),
            "window_px": SIMULATED_WINDOW_PX if self._design.simulated else None,
            "patch": self.rig.photodiode_patch,
        }
        return ManagedProcess(
            "stimulus program",
            "gazewave.stimuli.presenter",
            lambda: config | self._get_size_config(),
            # Opening a window or drawing a large image can take seconds.
            alarm_timeout_s=5,
            kill_timeout_s=20,
            fatal_crash_count=_FATAL_CRASH_COUNT,
        )

    def create_simulated_rig_spec(self) -> ManagedProcess:
        """Return the process that simulates the participant and the devices."""
        design = self._design
        screen = self._study.settings.screen.to_screen(*SIMULATED_WINDOW_PX)
        config = {
            "screen": asdict(screen),
            "network": asdict(_create_private_network(self.rig)),
            "name": design.settings.make_seed(design.participant, design.run),
            "eyelink_rate_hz": self.rig.eyelink_rate_hz if self.rig.gaze == "eyelink" else None,
        }
        return ManagedProcess(
            "simulated rig",
            "gazewave.simulation.rig",
            lambda: config,
            alarm_timeout_s=10,
            kill_timeout_s=60,
            fatal_crash_count=1,
        )

    def create_bridge_spec(self, device: DeviceSpec) -> ManagedProcess:
        """Return the bridge process of `device`, or of its simulator in a simulated session."""
        role = device.role
        module = device.simulator if self._design.simulated else device.module
        stimulus = self._processes.by_name["stimulus"]
        if device.uses_lab_network:
            # Another program's stream can be seen only from the lab's LSL session.
            network = load_lab_network(self.rig.other_computers)
        else:
            network = _create_private_network(self.rig)

        def create_config() -> Message:
            config: Message = self._get_size_config() | {
                "role": role,
                "origin_px": stimulus.ready_message.get("origin_px"),
                "rig": self.rig.model_dump(),
                "limits": self._study.settings.limits.model_dump(),
                "network": asdict(network),
                "header": process.ready_message.get("header"),
                # An EyeLink's file names have at most 8 characters.
                "edf_name": f"g{secrets.token_hex(4)[:7]}",
            }
            if self._design.simulated:
                simulator = self._processes.by_name["simulated rig"].ready_message
                config["rig"].update(gp3_host="127.0.0.1", gp3_port=simulator["port"])
                config.update(
                    feed=simulator["feeds"][role], host_folder=str(self._scratch_directory)
                )
            return config

        process = ManagedProcess(
            f"{STREAM_NAMES[role]} bridge",
            module,
            create_config,
            alarm_timeout_s=1.25,
            kill_timeout_s=10,
        )
        return process

    def create_recorder_spec(self, recording: Recording, reserve_path: Path) -> ManagedProcess:
        """Return the process that writes `recording`. Each restart writes a new part."""
        return ManagedProcess(
            "recorder",
            "gazewave.recording.process",
            lambda: {
                "path": str(recording.next_part_path),
                "reserve": str(reserve_path),
                "streams": self._publisher.status.addresses,
            },
            # A recorder that waits for a slow disk loses nothing, but a killed one loses its queue.
            alarm_timeout_s=3,
            kill_timeout_s=120,
            fatal_crash_count=_FATAL_CRASH_COUNT,
        )

    def _get_size_config(self) -> Message:
        screen = self._publisher.status.screen
        return {"size_px": [screen.width_px, screen.height_px]} if screen else {}
