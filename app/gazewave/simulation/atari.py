"""Record Atari games played by the scripted player, faster than real time and without a display."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from gazewave.analysis.verdict import save_verdict
from gazewave.core.gaze_channels import SCREEN_XY
from gazewave.core.geometry import Screen
from gazewave.core.marker import Marker
from gazewave.core.progress import Progress, Step
from gazewave.core.stream import Channel, StreamHeader, make_marker_header
from gazewave.protocols.atari.game import ActionResult, Game, SavedGame
from gazewave.protocols.atari.protocol import FRAME_S, Atari
from gazewave.protocols.atari.scripted_player import ScriptedPlayer, convert_frame_to_slide_px
from gazewave.protocols.atari.segment import SegmentStart, SegmentWriter, encode_png
from gazewave.protocols.trial import Trial
from gazewave.recording.xdf_writer import XdfWriter
from gazewave.simulation.camera import SimulatedCamera
from gazewave.simulation.participant import ParticipantTraits, SimulatedParticipant, compute_seed
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.session_record import SessionDesign, SessionRecord

# The screen on which Atari-HEAD was recorded.
_SCREEN = Screen(width_px=1280, height_px=840, width_cm=64.6, height_cm=40.0, distance_cm=78.7)
_CHANNELS = (*SCREEN_XY, Channel("pupil", "Diameter", "mm", "both"))
_HEADER = StreamHeader(
    "Gaze (simulated)", "Gaze", _CHANNELS, rate_hz=60.0, format="float32", simulated=True
)
# The arbitrary start of the virtual clock.
_START_S = 1000.0
# The interval before and after each game.
_GAP_S = 1.0
# The emulator is deterministic, so games are varied by a random number of initial no-ops.
_MAX_NOOP_FRAME_COUNT = 30
_BATCH_FRAME_COUNT = 250


class _DemonstrationRecorder:
    """Plays games and writes their frames, markers and simulated gaze to one recording."""

    def __init__(self, recording: Recording, protocol: Atari, writer: XdfWriter) -> None:
        self._recording = recording
        self._protocol = protocol
        self._writer = writer
        seed_name = protocol.make_seed(recording.record.participant, recording.record.run)
        self._rng = np.random.default_rng(list(seed_name.encode()))
        self._participant = SimulatedParticipant(
            compute_seed(seed_name), _SCREEN, _START_S, ParticipantTraits()
        )
        self._camera = SimulatedCamera(
            self._participant, compute_seed(seed_name), _START_S, _HEADER.rate_hz
        )
        self._gaze_stream_id, self._marker_stream_id = (
            writer.add_stream(header.xml)
            for header in (_HEADER, make_marker_header(simulated=True))
        )
        for stream_id in (self._gaze_stream_id, self._marker_stream_id):
            writer.write_clock_offset(stream_id, _START_S, offset_s=0.0)
        self._now_s = _START_S + _GAP_S

    def play_game(self, trial: Trial, pool: ThreadPoolExecutor) -> None:
        """Play `trial` until the game or its time ends. `pool` encodes the frames."""
        protocol = self._protocol
        participant = self._participant
        start = SegmentStart(
            saved=SavedGame(game=protocol.game, seed=protocol.seed), averaged=protocol.averaged
        )
        game = Game(start.saved, start.averaged)
        is_over = False
        player = ScriptedPlayer(protocol.game, float(trial.facts["skill"]), self._rng)
        noop_count = self._rng.integers(_MAX_NOOP_FRAME_COUNT)
        remaining_count = round(protocol.play_s / FRAME_S)
        self._write_marker("slide_on", trial)
        with SegmentWriter(self._recording.directory, trial, start) as segment_writer:
            while remaining_count and not is_over:
                frames: list[tuple[Future[bytes], float, ActionResult]] = []
                while remaining_count and not is_over and len(frames) < _BATCH_FRAME_COUNT:
                    # Encoding a frame takes longer than emulating it, and releases the GIL.
                    png = pool.submit(encode_png, game.emulator.get_frame())
                    participant.track_target(
                        self._now_s,
                        *convert_frame_to_slide_px(player.get_gaze_position_px(game.emulator)),
                    )
                    move = game.apply_action(
                        0 if noop_count > 0 else player.select_action(game.emulator)
                    )
                    frames.append((png, self._now_s, move))
                    noop_count -= 1
                    remaining_count -= 1
                    is_over = move.game_over
                    self._now_s += FRAME_S
                for png, flip_s, move in frames:
                    segment_writer.add_frame(png.result())
                    segment_writer.add_row(flip_s, flip_s + FRAME_S, move, waited=False)
        self._write_marker("slide_off", trial, ended="game over" if is_over else "time")
        self._now_s += _GAP_S
        eyes = self._camera.read_until(self._now_s)
        samples = np.column_stack((eyes.x.mean(axis=1), eyes.y.mean(axis=1), eyes.pupil_mm))
        self._writer.write(self._gaze_stream_id, samples, eyes.time_s)

    def _write_marker(self, event: str, trial: Trial, **details: str) -> None:
        marker = Marker(self._now_s, event, trial.marker_details | details)
        self._writer.write(self._marker_stream_id, [[marker.text]], np.array([marker.time_s]))


def record_demonstrations(
    sourcedata: Path, design: SessionDesign, trials: Sequence[Trial], progress: Progress
) -> Recording:
    """Write one recording with a game for each of `trials`, whose facts give the `skill`."""
    assert isinstance(design.settings, Atari)
    record = SessionRecord(**dict(design), screen=_SCREEN, devices={"gaze": _HEADER.name})
    recording = Recording.create(sourcedata, record, trials)
    with XdfWriter(recording.next_part_path) as writer, ThreadPoolExecutor(max_workers=2) as pool:
        recorder = _DemonstrationRecorder(recording, design.settings, writer)
        for index, trial in enumerate(trials):
            progress(Step(index, len(trials), f"Playing game {trial.number} of {len(trials)}"))
            recorder.play_game(trial, pool)
    save_verdict(recording)
    recording.append_journal_entry(
        "ended", state="done", message="Simulated faster than real time."
    )
    return recording
