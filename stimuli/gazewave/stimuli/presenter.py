"""The stimulus process, which runs one step at a time on the participant's screen.

The supervisor keeps the session's state, so a new process can take over at any step.
"""

from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gazewave.core.errors import Cancelled, GazewaveError
from gazewave.core.marker import Marker
from gazewave.jobs.process import Message, ParentConnection, serve
from gazewave.protocols.photodiode_test import present_flashes
from gazewave.protocols.registry import create_task_handler, get_protocol_type
from gazewave.protocols.script import TrialScript
from gazewave.protocols.sequence import SequenceStep
from gazewave.protocols.stage import present_scene, wait_until_time
from gazewave.protocols.trial import KeyPress, Trial
from gazewave.protocols.validation import run_validation
from gazewave.streams import lsl
from gazewave.study.settings.rig import ScreenSettings

if TYPE_CHECKING:
    from gazewave.stimuli.stage import PsychoPyStage

_HEARTBEAT_INTERVAL_S = 0.25
_IDLE_POLL_INTERVAL_S = 0.02


class _Presenter:
    """Executes the supervisor's commands on the participant's screen."""

    def __init__(self, parent: ParentConnection) -> None:
        # Imported after the pipes are set up, because importing PsychoPy prints and can fail.
        from gazewave.stimuli.keyboard import Keyboard

        self._parent, self._config = parent, parent.config
        protocol_type = get_protocol_type(self._config["protocol"])
        self._protocol = protocol_type(**self._config["settings"]).resolve_paths(
            Path(self._config["study"])
        )
        # Someone who watches a simulation is not its participant, so the keyboard is not read.
        self._keyboard = None if self._config["simulated"] else Keyboard()
        self._commands: deque[Message] = deque()
        self._pending_keys: list[KeyPress] = []
        self._keyboard_escape_count = self._window_escape_count = self._handled_escape_count = 0
        self._stage: PsychoPyStage | None = None
        # It outlives the window, so that its state, such as an emulator, survives a pause.
        self._task_handler = create_task_handler(self._protocol, self._config["simulated"])
        self._is_cancelled = False
        self._last_heartbeat_s = 0.0

    def run(self) -> None:
        """Report readiness, then execute the supervisor's commands until the process is stopped."""
        window = self._open_stage().window
        self._parent.send(
            "ready",
            size_px=window.size_px,
            origin_px=window.origin_px,
            refresh_hz=1 / window.frame_s,
            paced=window.is_clock_paced,
        )
        self._close_covering_window()
        while not self._parent.stopping.is_set():
            self._read_messages()
            if self._commands:
                self._handle_command(self._commands.popleft())
            else:
                self._run_idle_frame()

    def _open_stage(self) -> PsychoPyStage:
        from gazewave.stimuli.stage import PsychoPyStage
        from gazewave.stimuli.window import StimulusWindow

        if self._stage is None:
            config = self._config
            screen_settings = ScreenSettings(**self._config["screen"])
            window = StimulusWindow(screen_settings.number, config["window_px"], config["patch"])
            if config.setdefault("size_px", window.size_px) != window.size_px:
                raise GazewaveError("The participant's screen has changed its resolution.")
            screen = screen_settings.to_screen(*window.size_px)
            self._stage = PsychoPyStage(
                window,
                screen,
                self._check_cancelled,
                self._read_keys,
                self._get_pressed_keys,
                self._parent.send,
            )
            self._script = TrialScript(self._stage, self._protocol)
        return self._stage

    def _close_covering_window(self) -> None:
        if self._stage and self._stage.window.covers_only_monitor:
            self._close_window()

    def _close_window(self) -> None:
        if self._stage:
            self._stage.window.close()
            self._stage = None

    def _run_idle_frame(self) -> None:
        """Keep the screen unchanged, and forward keys for a tracker's calibration."""
        names = [key.name for key in self._read_keys()]
        earlier_window_count = self._window_escape_count
        if self._poll_escape():
            names.append("escape")
        if self._stage:
            self._stage.window.flip()
            for name in names:
                self._parent.send("idle key", key=name)
            if self._window_escape_count > earlier_window_count:
                self._parent.send("window escape")
        else:
            self._parent.stopping.wait(_IDLE_POLL_INTERVAL_S)

    def _handle_command(self, command: Message) -> None:
        if command["kind"] == "aside":
            return self._close_covering_window()
        if command["kind"] == "close window":
            return self._close_window()
        if command["kind"] == "draw":
            return self._draw_calibration(command["target"], command["text"])
        outcome: dict[str, Any]
        try:
            outcome = {"result": self._run_task(command)}
        except Cancelled as cancellation:
            outcome = {"cancelled": str(cancellation)}
        except GazewaveError as error:
            outcome = {"error": str(error)}
        return self._parent.send("performed", **outcome)

    def _run_task(self, command: Message) -> Any:
        stage = self._open_stage()
        protocol = self._protocol
        stage.begin_step(command.get("gaze"), Path(command["slides"]))
        match command["task"]:
            case "turn":
                step = SequenceStep(Trial(**command["trial"]), command["page"])
                return self._script.run_step(step)
            case "announce":
                scene = protocol.scene("calibration", message=protocol.calibration_text)
                onset_s = present_scene(stage, scene, "calibration")
                return wait_until_time(stage, onset_s + command["for_s"])
            case "validate":
                targets = command["targets"]
                target_s = command["target_s"]
                return run_validation(stage, protocol.background, targets, target_s).model_dump()
            case "flash":
                return present_flashes(stage, protocol.scene("blank"), command["count"])
            case _:
                assert self._task_handler is not None
                return self._task_handler.run_task(stage, command)

    def _draw_calibration(self, target: list[float] | None, text: str) -> None:
        """Show `target` or else `text`, for a tracker that runs its own calibration."""
        stage = self._open_stage()
        protocol = self._protocol
        if target:
            flip_s = stage.show_target(protocol.background, *target)
            stage.send_marker(Marker(flip_s, "target", {"x": target[0], "y": target[1]}))
        else:
            stage.begin_step(None, None)
            stage.show_scene(protocol.scene("prompt", message=text))

    def _read_messages(self) -> None:
        for message in self._parent.drain_messages():
            if message["kind"] == "key":
                self._pending_keys.append(KeyPress(message["key"], message["time_s"]))
            elif message["kind"] == "cancel":
                self._is_cancelled = True
            elif message["kind"] != "stop":
                self._is_cancelled = False
                self._commands.append(message)
        if (now_s := lsl.now_s()) - self._last_heartbeat_s > _HEARTBEAT_INTERVAL_S:
            self._parent.send("alive")
            self._last_heartbeat_s = now_s

    def _check_cancelled(self) -> None:
        self._read_messages()
        if self._poll_escape():
            raise Cancelled("escape")
        if self._is_cancelled or self._parent.stopping.is_set():
            raise Cancelled

    def _read_keys(self) -> list[KeyPress]:
        self._poll_keyboard()
        keys = self._pending_keys
        self._pending_keys = []
        return keys

    def _poll_keyboard(self) -> None:
        if self._keyboard:
            for key in self._keyboard.read_keys():
                if key.name == "escape":
                    self._keyboard_escape_count += 1
                else:
                    self._pending_keys.append(key)

    def _poll_escape(self) -> bool:
        """Return whether Esc was pressed since the last call.

        The keyboard reports it after a click has moved the focus, and the window reports it where
        the system denies access to the keyboard. A press that both report counts once.
        """
        self._poll_keyboard()
        if self._stage:
            self._window_escape_count += self._stage.window.count_escape_presses()
        escape_count = max(self._keyboard_escape_count, self._window_escape_count)
        is_new = escape_count > self._handled_escape_count
        self._handled_escape_count = escape_count
        return is_new

    def _get_pressed_keys(self) -> set[str]:
        return self._keyboard.pressed_keys if self._keyboard else set()


if __name__ == "__main__":
    serve(lambda parent: _Presenter(parent).run())
