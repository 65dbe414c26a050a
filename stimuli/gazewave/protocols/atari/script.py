"""Present an Atari trial and the steps around it on a stage."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gazewave.core.errors import Cancelled
from gazewave.core.files import write_json
from gazewave.core.marker import Marker
from gazewave.protocols.atari.game import Game, SavedGame
from gazewave.protocols.atari.protocol import FRAME_S, Atari, map_keys_to_action
from gazewave.protocols.atari.scripted_player import ScriptedPlayer, convert_frame_to_slide_px
from gazewave.protocols.atari.segment import (
    SegmentStart,
    SegmentWriter,
    encode_png,
    get_next_save_path,
)
from gazewave.protocols.script import wait_for_fixation
from gazewave.protocols.stage import GameStage, present_scene, wait_until_time
from gazewave.protocols.trial import Trial
from gazewave.protocols.validation import measure_point

_FSYNC_INTERVAL_S = 1.0


class AtariScript:
    """The steps of an Atari trial. Each receives the saved game, so a new process can take over."""

    def __init__(self, protocol: Atari) -> None:
        self._protocol = protocol
        self._blank = protocol.scene("blank")
        self._game: Game | None = None

    def run_rest(self, stage: GameStage, until_s: float) -> None:
        """Show the rest page on `stage`, with a countdown in minutes, until the time `until_s`."""
        while (remaining_s := until_s - stage.wait_for_frame()) > 2 * stage.frame_s:
            minutes = math.ceil(remaining_s / 60)
            text = self._protocol.rest_text.replace("{minutes}", str(minutes))
            present_scene(stage, self._protocol.scene(f"rest-{minutes}", message=text), "rest")
            wait_until_time(stage, until_s - 60 * (minutes - 1) + 2 * stage.frame_s)
        wait_until_time(stage, until_s + 2 * stage.frame_s)

    def offer_saved_game(self, stage: GameStage, trial: Trial, score: int | None) -> bool:
        """Wait on `stage` until the participant is ready for `trial`.

        Returns whether they continue the saved game, which has `score` points (None if there is
        none).
        """
        protocol = self._protocol
        offers_new_game = score is not None and self._protocol.start == "ask"
        scene = protocol.make_page("practice" if trial.practice else "ready", trial)
        if score is not None:
            text = protocol.saved_text.replace("{score}", f"{score:,}")
            if offers_new_game:
                text += f"\n\n{protocol.anew_text}"
            scene = protocol.scene(f"saved_{score}", message=text)
        shown_s = present_scene(stage, scene, "instructions")
        while True:
            for key in stage.read_keys():
                if key.time_s >= shown_s and (
                    key.name == "space" or (offers_new_game and key.name == "n")
                ):
                    present_scene(stage, self._blank, "gap")
                    return score is not None and key.name == "space"
            stage.wait_for_frame()

    def restore_game(self, stage: GameStage, saved: SavedGame) -> Game:
        """Return the game in the state `saved`, replayed if necessary, and prepare `stage`."""
        if self._game is None or self._game.saved_game != saved:
            if saved.actions:
                text = self._protocol.restoring_text
                present_scene(stage, self._protocol.scene("restoring", message=text), "restoring")
            self._game = Game(saved, self._protocol.averaged, stage.check_cancelled)
            # Warm up: the first frame and the first PNG encoding are slow.
            encode_png(self._game.emulator.get_frame())
        stage.prepare_game(self._game.emulator.get_frame())
        return self._game

    def check_drift(self, stage: GameStage, trial: Trial) -> dict[str, Any]:
        """Measure the gaze error on a cross on `stage` before `trial`, without correcting it."""
        protocol = self._protocol
        onset_s = present_scene(
            stage, protocol.scene("cross", cross=True), "cross_on", **trial.marker_details
        )
        passed, gaze = wait_for_fixation(stage, protocol, onset_s)
        end_s = float(gaze.time_s[-1]) if len(gaze.time_s) else onset_s
        point = measure_point(gaze, stage.screen, (0.5, 0.5), end_s - protocol.cross_dwell_s, end_s)
        result = {"passed": passed, "error_deg": point.accuracy_deg}
        stage.send_marker(Marker(end_s, "drift", trial.marker_details | result))
        return result

    def play_trial(
        self,
        stage: GameStage,
        recording_directory: Path,
        trial: Trial,
        saved: SavedGame,
        duration_s: float,
        player: ScriptedPlayer | None,
    ) -> None:
        """Run `trial` on `stage` from the state `saved`, for `duration_s` or until Esc is pressed.

        Frames are written to `recording_directory`. A scripted `player` replaces the keyboard.
        """
        game = self.restore_game(stage, saved)
        start = SegmentStart(saved=saved, averaged=self._protocol.averaged)
        stage.prepare_scene(self._blank)
        # Blocking disk calls run on another thread, so that they delay no frame.
        with (
            SegmentWriter(recording_directory, trial, start) as writer,
            ThreadPoolExecutor(1) as disk_executor,
        ):
            frame_loop = _FrameLoop(stage, game, writer, disk_executor, trial, player)
            try:
                frame_loop.run(self._protocol.background, duration_s)
                end_reason = "time"
            except Cancelled as cancellation:
                if (end_reason := str(cancellation)) != "escape":
                    present_scene(stage, self._blank, "interrupted", **trial.marker_details)
                    raise
            present_scene(stage, self._blank, "slide_off", **trial.marker_details, ended=end_reason)
            frame_loop.check_pending_writes(wait=True)


class _FrameLoop:
    """The loop that shows and records the frames of one segment."""

    def __init__(
        self,
        stage: GameStage,
        game: Game,
        writer: SegmentWriter,
        disk_executor: ThreadPoolExecutor,
        trial: Trial,
        player: ScriptedPlayer | None,
    ) -> None:
        self._stage = stage
        self._game = game
        self._writer = writer
        self._disk_executor = disk_executor
        self._trial, self._player = trial, player
        self._pending_writes: list[Future[None]] = []
        self._sync_due_s = 0.0

    def run(self, background: str, duration_s: float) -> None:
        """Show and record frames on `background` for `duration_s`, advancing on each action."""
        stage = self._stage
        game = self._game
        writer = self._writer
        stage.read_keys()
        now_s = due_s = flip_s = stage.show_game_frame(game.emulator.get_frame(), background, 0.0)
        end_s = flip_s + duration_s
        pngs_path = writer.segment.pngs_file
        details = {"picture": f"../{pngs_path.parent.name}/{pngs_path.name}", "score": game.score}
        png_range = writer.add_frame(encode_png(game.emulator.get_frame()))
        stage.send_marker(Marker(flip_s, "slide_on", self._trial.marker_details | details))
        while True:
            self._publish_and_sync(png_range, flip_s, end_s)
            # Counted from the previous due time, so that the rate is 20 Hz at any refresh rate.
            due_s = max(due_s + FRAME_S, flip_s)
            has_waited = False
            while True:
                stage.check_cancelled()
                if now_s + stage.frame_s >= end_s:
                    return
                # True once the next flip is the one nearest to `due_s`.
                if now_s + 1.5 * stage.frame_s >= due_s:
                    if (action := self._read_action(now_s)) is not None:
                        break
                    has_waited = True
                now_s = stage.wait_for_frame()
            due_s = max(due_s, now_s + stage.frame_s) if has_waited else due_s
            result = game.apply_action(action)
            now_s = stage.show_game_frame(game.emulator.get_frame(), background, due_s)
            writer.add_row(flip_s, now_s, result, has_waited)
            flip_s = now_s
            png_range = writer.add_frame(encode_png(game.emulator.get_frame()))

    def check_pending_writes(self, wait: bool = False) -> None:
        """Raise any error of the finished writes or, with `wait`, of all writes."""
        while self._pending_writes and (wait or self._pending_writes[0].done()):
            self._pending_writes.pop(0).result()

    def _read_action(self, now_s: float) -> int | None:
        if self._player:
            return self._player.select_action(self._game.emulator)
        # A key press that ends before the frame is due still counts.
        pressed = {key.name for key in self._stage.read_keys()}
        if "f1" in pressed and not self._trial.practice:
            saved, directory = self._game.saved_game, self._writer.segment.start_file.parent
            self._pending_writes.append(
                self._disk_executor.submit(
                    lambda: write_json(get_next_save_path(directory), saved.model_dump())
                )
            )
            self._stage.send_marker(
                Marker(now_s, "saved", self._trial.marker_details | {"score": saved.score})
            )
        return map_keys_to_action(
            pressed | self._stage.get_pressed_keys(), self._game.emulator.game
        )

    def _publish_and_sync(self, png_range: tuple[int, int], flip_s: float, end_s: float) -> None:
        emulator, player = self._game.emulator, self._player
        self._stage.publish_frame(
            png_bytes=png_range,
            flip_s=flip_s,
            end_s=end_s,
            score=self._game.score,
            look_px=player and convert_frame_to_slide_px(player.get_gaze_position_px(emulator)),
        )
        self.check_pending_writes()
        if flip_s > self._sync_due_s and not self._pending_writes:
            self._sync_due_s = flip_s + _FSYNC_INTERVAL_S
            self._pending_writes.append(self._disk_executor.submit(self._writer.sync))
