"""EyeLink calibration and drift check. The Host PC runs them; pylink calls back for I/O."""

import time
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, NamedTuple

from gazewave.devices.bridge import keys_pressed
from gazewave.jobs.process import ParentConnection

_MENU_TEXT = "C calibrates and V validates. Space starts, Enter accepts and Escape ends."
# Maps a PsychoPy key name to a key code, or to the name of a pylink constant.
_KEY_CODES: dict[str, int | str] = {
    "return": "ENTER_KEY",
    "num_enter": "ENTER_KEY",
    "escape": "ESC_KEY",
    "up": "CURS_UP",
    "down": "CURS_DOWN",
    "left": "CURS_LEFT",
    "right": "CURS_RIGHT",
    "pageup": "PAGE_UP",
    "pagedown": "PAGE_DOWN",
    "space": ord(" "),
    "backspace": ord("\b"),
    "tab": ord("\t"),
    "minus": ord("-"),
    "num_subtract": ord("-"),
    "equal": ord("+"),
    "plus": ord("+"),
    "num_add": ord("+"),
}
# When unattended: time for the eyes to reach a target and for the Host PC to process a key.
_AUTOMATIC_KEY_INTERVAL_S = 0.8
_UNATTENDED_TIMEOUT_S = 10.0


class _StageResult(NamedTuple):
    """The tracker's result for one `stage`, "calibration" or "validation"."""

    stage: str
    passed: bool


class _SetupRoutine(ABC):
    """Implements the callbacks of `pylink.EyeLinkCustomDisplay`, which may not be installed.

    With `unattended`, as in a simulated session, it presses the experimenter's keys itself.
    """

    def __init__(
        self,
        pylink: Any,
        link: Any,
        parent: ParentConnection,
        size_px: tuple[int, int],
        unattended: bool,
    ) -> None:
        self._pylink = pylink
        self._link = link
        self._parent = parent
        self._size_px = size_px
        self._unattended = unattended
        self._text = ""
        self._key_codes: deque[int] = deque()
        self._error: BaseException | None = None
        self._is_aborted = False
        self._last_progress_s = self._last_key_s = time.monotonic()

    @abstractmethod
    def run(self) -> dict[str, Any]:
        """Run the routine, and return whether it passed ("ok") and a "summary" for the user."""

    @abstractmethod
    def play_beep(self, beepid: int) -> None:
        """Handle a result. pylink reports the tracker's results only through this callback."""

    @abstractmethod
    def _choose_automatic_key(self) -> str | None:
        """Return the key that an experimenter would press now, or None."""

    def _run_with_callbacks(self, function: Any, *arguments: int) -> Any:
        """Return the result of pylink's blocking `function`, or None if it was aborted."""
        base = self._pylink.EyeLinkCustomDisplay
        callbacks = {
            name: getattr(self, name)
            for name in dir(base)
            if not name.startswith("_") and hasattr(self, name)
        }
        self._pylink.openGraphicsEx(type("Display", (base,), callbacks)())
        result = None
        try:
            result = function(*arguments)
        except RuntimeError as error:
            # pylink reports both Escape and `exitCalibration` as a RuntimeError.
            if not (self._error or self._is_aborted or "Escape" in str(error)):
                raise
        finally:
            self._pylink.closeGraphics()
            self._draw()
        if self._error:
            raise self._error
        return None if self._is_aborted else result

    def _draw(self, target: list[float] | None = None, text: str = "") -> None:
        self._parent.send("draw", target=target, text=text)

    def _format_tracker_message(self) -> str:
        """Quote the tracker's calibration message unparsed, since its format is undocumented."""
        message = " ".join((self._link.getCalibrationMessage() or "").split())
        return f' (it reports "{message}")' if message else ""

    def get_input_key(self) -> list[Any]:
        """Return the next key for pylink, or exit the routine after an error or timeout."""
        try:
            # pylink holds the GIL, so the bridge's other threads run only during this sleep.
            time.sleep(0.002)
            self._collect_keys()
        except BaseException as error:  # An exception that escaped would crash pylink.
            self._error = self._error or error
        if self._error or self._is_aborted:
            self._link.exitCalibration()
            return []
        # pylink uses only the last key of a list.
        return [self._pylink.KeyInput(self._key_codes.popleft(), 0)] if self._key_codes else []

    def _collect_keys(self) -> None:
        key_names = keys_pressed(self._parent)
        now_s = time.monotonic()
        if self._unattended:
            self._is_aborted |= now_s - self._last_progress_s > _UNATTENDED_TIMEOUT_S
            is_key_due = (
                now_s - max(self._last_key_s, self._last_progress_s) > _AUTOMATIC_KEY_INTERVAL_S
            )
            if is_key_due and (key_name := self._choose_automatic_key()):
                key_names.append(key_name)
                self._last_key_s = now_s
        for name in key_names:
            if code := _KEY_CODES.get(name, ord(name) if len(name) == 1 else 0):
                self._key_codes.append(
                    getattr(self._pylink, code) if isinstance(code, str) else code
                )

    def draw_cal_target(self, x: float, y: float) -> None:
        """Draw a target at (`x`, `y`) in pixels."""
        self._draw([x / self._size_px[0], y / self._size_px[1]])

    def erase_cal_target(self) -> None:
        """Erase the target."""
        self._draw()

    def clear_cal_display(self) -> None:
        """Erase the target and show the current instructions."""
        self._draw(text=self._text)

    setup_cal_display = exit_image_display = clear_cal_display

    def setup_image_display(self, width: int, height: int) -> int:
        """Refer the user to the Host PC for the camera image, and return pylink's 1 for success."""
        self._draw(text="The camera image is on the Host PC. Enter goes back.")
        return 1

    def alert_printf(self, msg: str) -> None:
        """Write pylink's alert `msg` to the session log."""
        print(f"pylink: {msg}", flush=True)

    def get_mouse_state(self) -> tuple[tuple[int, int], int]:
        """Report a stationary mouse with no button pressed."""
        return (0, 0), 0

    def _ignore_callback(self, *arguments: object) -> None:  # noqa: B027
        """Do nothing. pylink's default callbacks warn for each line of camera image."""

    exit_cal_display = record_abort_hide = image_title = set_image_palette = _ignore_callback
    draw_image_line = draw_line = draw_lozenge = _ignore_callback


class EyeLinkCalibration(_SetupRoutine):
    """A calibration, which passes only if the tracker's last result was a successful validation."""

    _stage = ""
    _last_result: _StageResult | None = None
    _tracker_message = ""
    # The targets shown since the last result, so 0 unless a stage is in progress.
    _shown_target_count = 0

    def run(self) -> dict[str, Any]:
        """Run the tracker's setup mode with a nine-point calibration."""
        self._text = "" if self._unattended else _MENU_TEXT
        # This also makes the tracker position its targets for the screen size.
        self._link.sendCommand("calibration_type = HV9")
        self._link.sendCommand("enable_automatic_calibration = YES")
        self._link.sendCommand("automatic_calibration_pacing = 1000")
        self._run_with_callbacks(self._link.doTrackerSetup)
        ok = self._last_result == ("validation", True) and not self._shown_target_count
        return {"ok": ok, "summary": self._format_summary()}

    def _format_summary(self) -> str:
        if self._shown_target_count:
            return f"The EyeLink's {self._stage} was not finished. Check that it sees the eye."
        if self._last_result is None:
            return "The EyeLink's setup ended without a calibration."
        stage, passed = self._last_result
        if not passed:
            return (
                f"The EyeLink's {stage} was poor or was stopped{self._tracker_message}. Calibrate "
                "again."
            )
        if stage == "calibration":
            return "The EyeLink was calibrated, but not validated."
        return f"The EyeLink's validation passed{self._tracker_message}."

    def _get_current_stage(self) -> str:
        pylink = self._pylink
        stages = {pylink.EL_CALIBRATE_MODE: "calibration", pylink.EL_VALIDATE_MODE: "validation"}
        return stages.get(self._link.getTrackerMode(), "")

    def draw_cal_target(self, x: float, y: float) -> None:
        """Draw a target at (`x`, `y`) in pixels, and track the progress of the current stage."""
        if stage := self._get_current_stage():
            self._stage = stage
            self._last_progress_s = time.monotonic()
            self._shown_target_count += 1
            # A tracker that retries after a failure could loop indefinitely.
            self._is_aborted |= self._unattended and self._last_result == (stage, False)
        super().draw_cal_target(x, y)

    def play_beep(self, beepid: int) -> None:
        """Store the result of the current stage, which `beepid` encodes."""
        pylink = self._pylink
        if self._shown_target_count and beepid in (pylink.CAL_GOOD_BEEP, pylink.CAL_ERR_BEEP):
            self._last_result = _StageResult(self._stage, passed=beepid == pylink.CAL_GOOD_BEEP)
            self._tracker_message = self._format_tracker_message()
            self._shown_target_count = 0
            self._last_progress_s = time.monotonic()
            if not self._unattended:
                self._text = f"{self._format_summary()}\n{_MENU_TEXT}"
            self.clear_cal_display()

    def _choose_automatic_key(self) -> str | None:
        if not self._get_current_stage():
            if self._last_result is None:
                return "c"
            return "v" if self._last_result == ("calibration", True) else "escape"
        if self._shown_target_count:
            # The tracker advances automatically after every target except the first.
            return "space" if self._shown_target_count == 1 else None
        if self._last_result is None or self._last_result.stage != self._get_current_stage():
            return None
        # A poor calibration must not replace the previous one.
        return "return" if self._last_result.passed else "escape"


class EyeLinkDriftCheck(_SetupRoutine):
    """A drift check, in which the tracker waits for a fixation close enough to the target."""

    def run(self) -> dict[str, Any]:
        """Check drift at the centre of the screen."""
        width_px, height_px = self._size_px
        # pylink draws the target, and Escape ends the check without opening the setup.
        draw_target, allow_setup = 1, 0
        return_code = self._run_with_callbacks(
            self._link.doDriftCorrect, width_px // 2, height_px // 2, draw_target, allow_setup
        )
        if return_code == 0:
            summary = f"The EyeLink's drift check passed{self._format_tracker_message()}."
            return {"ok": True, "summary": summary}
        return {"ok": False, "summary": "The EyeLink's drift check did not pass. Calibrate again."}

    def play_beep(self, beepid: int) -> None:
        """Ignore the beep, since `doDriftCorrect` returns the result."""

    def _choose_automatic_key(self) -> str:
        return "space"
