"""Simulate a complete session faster than real time and without a display."""

from collections.abc import Mapping

import numpy as np

from gazewave.analysis.verdict import save_verdict
from gazewave.core.geometry import Gaze, Screen
from gazewave.core.marker import Marker
from gazewave.core.stream import make_marker_header
from gazewave.devices import gp3
from gazewave.protocols.scene import Scene, render_scene, save_png
from gazewave.protocols.script import TrialScript
from gazewave.protocols.sequence import TrialSequence
from gazewave.protocols.trial import KeyPress, Trial
from gazewave.recording.xdf_writer import XdfWriter
from gazewave.simulation import eeg
from gazewave.simulation.feed import DISPLAY_LATENCY_S
from gazewave.simulation.gp3 import PRODUCT, SimulatedGp3Firmware
from gazewave.simulation.instrumented_participant import InstrumentedParticipant
from gazewave.study.layout import Study
from gazewave.study.sourcedata.planning import SessionPlan
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.session_record import SessionRecord

# The arbitrary start of the virtual clock.
_START_S = 1000.0
_HEADERS = {"eeg": eeg.HEADER, "gaze": gp3.create_header(PRODUCT)}


class _OfflineStage:
    """A `Stage` (a protocol's screen and input) with a virtual clock, which writes to XDF."""

    frame_s = 1 / 60
    has_gaze = True

    def __init__(
        self, recording: Recording, writer: XdfWriter, simulator: InstrumentedParticipant
    ) -> None:
        self.screen = recording.record.screen
        self.trial: Trial | None = None
        self._slide_directory = recording.slides_directory
        self._writer = writer
        self._simulator = simulator
        self._now_s = _START_S + 1.005
        self._firmware = SimulatedGp3Firmware()
        headers = (*_HEADERS.values(), make_marker_header(simulated=True))
        self._eeg_stream_id, self._gaze_stream_id, self._marker_stream_id = (
            writer.add_stream(header.xml) for header in headers
        )
        for stream_id in (self._eeg_stream_id, self._gaze_stream_id, self._marker_stream_id):
            writer.write_clock_offset(stream_id, _START_S, offset_s=0.0)

    def prepare_scene(self, scene: Scene) -> None:
        if not (self._slide_directory / scene.file_name).exists():
            save_png(render_scene(scene, self.screen.zoom), self._slide_directory / scene.file_name)

    def show_scene(self, scene: Scene, lit: bool = False) -> float:
        self.prepare_scene(scene)
        self.write_pending_samples()
        return self.wait_for_frame()

    def show_target(self, background: str, x_fraction: float, y_fraction: float) -> float:
        return self.wait_for_frame()

    def wait_for_frame(self) -> float:
        self._now_s += self.frame_s
        return self._now_s

    def send_marker(self, marker: Marker) -> None:
        self._writer.write(self._marker_stream_id, [[marker.text]], np.array([marker.time_s]))
        if marker.is_visible:
            self._simulator.participant.handle_marker(marker, self.trial)

    def read_gaze(self) -> Gaze:
        eyes = self._simulator.camera.read_until(self._now_s)
        samples = gp3.parse_records(self._firmware.create_records(eyes))
        self._writer.write(self._gaze_stream_id, samples, eyes.time_s)
        return Gaze(eyes.time_s, *self.screen.to_slide_px(samples[:, 0], samples[:, 1]))

    def read_keys(self) -> list[KeyPress]:
        return self._simulator.participant.read_keys_until(self._now_s)

    def write_pending_samples(self) -> None:
        """Write the gaze and EEG samples up to the current time."""
        self.read_gaze()
        self._writer.write(self._eeg_stream_id, *self._simulator.eeg.read_until(self._now_s))


def simulate_recording(
    study: Study,
    plan: SessionPlan,
    screen: Screen,
    bad_channels: Mapping[str, eeg.ChannelFault] | None = None,
) -> Recording:
    """Write a simulated session of `plan` to `study`, with a fault in each of `bad_channels`."""
    record = SessionRecord(
        **dict(plan.design),
        screen=screen,
        light_delay_ms=1000 * DISPLAY_LATENCY_S,
        devices={role: header.name for role, header in _HEADERS.items()},
        limits=study.settings.limits,
    )
    protocol = record.settings.resolve_paths(study.root)
    seed_name = protocol.make_seed(record.participant, record.run)
    simulator = InstrumentedParticipant(seed_name, screen, _START_S, bad_channels=bad_channels)
    recording = Recording.create(study.sourcedata, record, plan.trials)
    with XdfWriter(recording.next_part_path) as writer:
        stage = _OfflineStage(recording, writer, simulator)
        script = TrialScript(stage, protocol)
        sequence = TrialSequence(plan.trials, protocol.break_every)
        while step := sequence.current_step:
            stage.trial = step.trial
            script.run_step(step)
            sequence.finish_step(step)
        stage.write_pending_samples()
    simulator.write_ground_truth(recording.ground_truth_file)
    save_verdict(recording)
    recording.append_journal_entry(
        "ended", state="done", message="Simulated faster than real time."
    )
    return recording
