"""A simulated participant together with their simulated EEG and eye tracker."""

from collections.abc import Mapping
from pathlib import Path

from gazewave.core.files import write_json
from gazewave.core.geometry import Screen
from gazewave.simulation.camera import SimulatedCamera
from gazewave.simulation.eeg import ChannelFault, SimulatedEeg
from gazewave.simulation.participant import ParticipantTraits, SimulatedParticipant, compute_seed


class InstrumentedParticipant:
    """The behaviour, EEG and camera of one participant, all seeded from `name`."""

    def __init__(
        self,
        name: str,
        screen: Screen,
        start_s: float,
        gaze_hz: float = 60.0,
        bad_channels: Mapping[str, ChannelFault] | None = None,
    ) -> None:
        seed = compute_seed(name)
        self.participant = SimulatedParticipant(seed, screen, start_s, ParticipantTraits())
        self.eeg = SimulatedEeg(self.participant, seed, start_s, bad_channels)
        self.camera = SimulatedCamera(self.participant, seed, start_s, gaze_hz)

    def write_ground_truth(self, path: Path) -> None:
        """Write the ground truth of the behaviour, EEG and gaze to `path` as JSON."""
        devices = {"eeg": self.eeg.get_ground_truth(), "gaze": self.camera.get_ground_truth()}
        write_json(path, self.participant.get_ground_truth() | devices, indent=None)
