"""A fake of the part of pylink that the bridge uses, following SR Research's documentation."""

import re
import shutil
from collections import deque
from typing import Any, NamedTuple

from gazewave.simulation import eyelink_host
from gazewave.simulation.eyelink_host import FakeSample, SimulatedHostPc
from gazewave.streams import lsl

_TARGET_DURATION_S = 0.3
# A calibration or validation fails if the eye is not tracked at a target within this time.
_TRACKING_TIMEOUT_S = 1.5
# A nine-point grid in fractions of the screen, starting at the centre.
_TARGETS = [(x, y) for y in (0.5, 0.085, 0.915) for x in (0.5, 0.06, 0.94)]
_SPACE = ord(" ")


class FakePylink:
    """A fake `pylink` module. Public names and constants are pylink's."""

    MISSING_DATA = eyelink_host.MISSING_DATA
    SAMPLE_TYPE, STARTBLINK = 200, 3
    ENTER_KEY, ESC_KEY, PAGE_UP, PAGE_DOWN = 0x0D, 0x1B, 0x4900, 0x5100
    CURS_UP, CURS_DOWN, CURS_LEFT, CURS_RIGHT = 0x4800, 0x5000, 0x4B00, 0x4D00
    EL_IDLE_MODE, EL_SETUP_MENU_MODE, EL_CALIBRATE_MODE, EL_VALIDATE_MODE = 1, 3, 11, 12
    EL_DRIFT_CORR_MODE, EL_RECORD_MODE = 13, 14
    CAL_ERR_BEEP, CAL_GOOD_BEEP, CAL_TARG_BEEP, DC_ERR_BEEP, DC_GOOD_BEEP = -1, 0, 1, -2, 2

    class KeyInput(NamedTuple):
        """A key code with its modifiers."""

        key: int
        mod: int = 0

    class EyeLinkCustomDisplay:
        """The base class of the display callbacks."""

        setup_cal_display = exit_cal_display = clear_cal_display = None
        draw_cal_target = erase_cal_target = play_beep = get_input_key = None

    def __init__(self, host: SimulatedHostPc) -> None:
        self.host = host
        self.display: Any = None

    def EyeLink(self, trackeraddress: str) -> FakeEyeLinkConnection:
        """Connect to the simulated Host PC, whatever `trackeraddress` is."""
        self.host.process_feed()
        if self.host.is_unplugged:
            raise RuntimeError("Could not connect to tracker")
        return FakeEyeLinkConnection(self)

    def openGraphicsEx(self, eyeCustomDisplay: EyeLinkCustomDisplay) -> None:
        """Register the display callbacks `eyeCustomDisplay`."""
        if self.display or not isinstance(eyeCustomDisplay, self.EyeLinkCustomDisplay):
            raise RuntimeError("Only one EyeLinkCustomDisplay can be active")
        self.display = eyeCustomDisplay

    def closeGraphics(self) -> None:
        """Unregister the display callbacks."""
        self.display = None


class FakeEyeLinkConnection:
    """A fake `pylink.EyeLink`, whose methods behave as pylink documents them.

    A new connection replaces the previous one.
    """

    def __init__(self, pylink: FakePylink) -> None:
        self._pylink = pylink
        self._host = pylink.host
        self._host.link = self
        self._mode = FakePylink.EL_IDLE_MODE
        self._queue: deque[FakeSample] = deque()
        self._sample: FakeSample | None = None
        self._is_blinking = self._is_exit_requested = False
        self._calibration_message = ""

    def isConnected(self) -> int:
        """Return 1 if this is the Host PC's current connection, else 0."""
        return int(self._host.link is self)

    def close(self) -> int:
        """Disconnect."""
        if self.isConnected():
            self._host.link = self._host.queue = None
        return 0

    def sendCommand(self, command_text: str) -> int:
        """Apply the screen size or prescale in `command_text`. Other commands are ignored."""
        self._require_connection()
        name, _, value = command_text.partition(" = ")
        if name == "screen_pixel_coords":
            left, top, right, bottom = map(float, value.split())
            self._host.size_px = right - left + 1, bottom - top + 1
        elif name == "screen_write_prescale":
            self._host.prescale = int(value)
        return 0

    def sendMessage(self, message_text: str) -> int:
        """Write the first 130 characters of `message_text` to the data file."""
        self._require_connection()
        self._host.write_line(f"MSG\t{int(self._host.time_ms)} {message_text[:130]}")
        return 0

    def trackerTimeUsec(self) -> float:
        """Return the tracker's clock in microseconds."""
        return 1000 * self._host.time_ms

    def getTrackerMode(self) -> int:
        """Return the current `EL_*_MODE`, or -1 if disconnected."""
        return self._mode if self.isConnected() else -1

    def getSampleRate(self) -> float:
        """Return the sampling rate in Hz."""
        return self._host.rate_hz

    def openDataFile(self, name: str) -> int:
        """Open the data file `name`, and return 0 on success."""
        self._require_connection()
        if not re.fullmatch(r"\w{1,8}\.edf", name, re.ASCII | re.IGNORECASE):
            return -1
        try:
            self._host.open_file(name)
        except OSError:
            return -1
        return 0

    def closeDataFile(self) -> int:
        """Close the data file on the Host PC."""
        self._require_connection()
        self._host.close_file()
        return 0

    def receiveDataFile(self, src: str, dest: str) -> int:
        """Copy the data file `src` to `dest`, and return its size in bytes."""
        self._require_connection()
        if not (path := self._host.data_directory / src).is_file():
            raise RuntimeError("The Host PC cannot open the file")
        shutil.copyfile(path, dest)
        return path.stat().st_size

    def setOfflineMode(self) -> None:
        """Stop recording."""
        self._host.process_feed()
        if self.isConnected():
            self._mode = FakePylink.EL_IDLE_MODE
            self._host.queue = None

    stopRecording = setOfflineMode

    def startRecording(
        self, file_samples: int, file_events: int, link_samples: int, link_events: int
    ) -> int:
        """Start queueing samples, and also saving them if `file_samples` is nonzero."""
        self._host.process_feed()
        self._require_connection()
        self._mode = FakePylink.EL_RECORD_MODE
        self._host.is_recording_to_file = bool(file_samples)
        self._queue = self._host.queue = deque()
        return 0

    def waitForBlockStart(self, timeout: int, samples: int, events: int) -> int:
        """Return 1 if the tracker is recording, without waiting."""
        return int(self._mode == FakePylink.EL_RECORD_MODE)

    def getNextData(self) -> int:
        """Advance to the next sample or blink event, and return its type, or 0 if there is none."""
        if not self._queue:
            self._host.process_feed()
        if not self._queue:
            return 0
        eye = self._queue[0].right
        was_blinking, self._is_blinking = self._is_blinking, not (eye and eye.pupil)
        if self._is_blinking and not was_blinking:
            self._sample = None
            return FakePylink.STARTBLINK
        self._sample = self._queue.popleft()
        return FakePylink.SAMPLE_TYPE

    def getFloatData(self) -> FakeSample | None:
        """Return the sample to which `getNextData` advanced."""
        return self._sample

    def exitCalibration(self) -> None:
        """Make the running setup or drift check raise at its next key poll."""
        self._is_exit_requested = True

    def getCalibrationMessage(self) -> str:
        """Return the result of the last calibration, validation or drift check."""
        return self._calibration_message

    def doTrackerSetup(self) -> None:
        """Run the setup menu. Calibration only checks that the eye is tracked at each target."""
        display = self._pylink.display
        self._is_exit_requested = False
        modes = {ord("c"): FakePylink.EL_CALIBRATE_MODE, ord("v"): FakePylink.EL_VALIDATE_MODE}
        display.setup_cal_display()
        self._mode = FakePylink.EL_SETUP_MENU_MODE
        while (key := self._poll_key()) != FakePylink.ESC_KEY:
            while key in modes:
                self._mode = modes[key]
                display.clear_cal_display()
                key = self._show_targets(display)
                self._mode = FakePylink.EL_SETUP_MENU_MODE
                display.clear_cal_display()
        display.exit_cal_display()

    def doDriftCorrect(self, x: int, y: int, draw: int, allow_setup: int) -> int:
        """Show a target at (`x`, `y`), and return 0 once it is accepted with a tracked eye."""
        display = self._pylink.display
        self._is_exit_requested = False
        self._mode = FakePylink.EL_DRIFT_CORR_MODE
        display.setup_cal_display()
        display.draw_cal_target(x, y)
        while (key := self._wait_for_key(_SPACE, FakePylink.ENTER_KEY)) != FakePylink.ESC_KEY:
            if lsl.now_s() - self._host.last_tracked_s < _TRACKING_TIMEOUT_S / 2:
                self._calibration_message = "simulated: the eye was seen"
                display.play_beep(FakePylink.DC_GOOD_BEEP)
                break
            display.play_beep(FakePylink.DC_ERR_BEEP)
        display.erase_cal_target()
        display.exit_cal_display()
        return key if key == FakePylink.ESC_KEY else 0

    def _show_targets(self, display: Any) -> int:
        """Run one calibration or validation, and return the key that dismissed its result."""
        key = tracked_count = 0
        for index, (x, y) in enumerate(_TARGETS):
            width_px, height_px = self._host.size_px
            display.draw_cal_target(round(x * width_px), round(y * height_px))
            display.play_beep(FakePylink.CAL_TARG_BEEP)
            # Only the first target waits for a key. 0 means no key.
            key = 0 if index else self._wait_for_key(_SPACE, FakePylink.ENTER_KEY)
            shown_s = lsl.now_s()
            while key != FakePylink.ESC_KEY and lsl.now_s() - shown_s < (
                _TARGET_DURATION_S if self._host.last_tracked_s > shown_s else _TRACKING_TIMEOUT_S
            ):
                key = self._poll_key()
            display.erase_cal_target()
            if key == FakePylink.ESC_KEY or self._host.last_tracked_s <= shown_s:
                break
            tracked_count += 1
        self._calibration_message = (
            f"simulated: the eye was seen at {tracked_count} of {len(_TARGETS)} targets"
        )
        display.play_beep(
            FakePylink.CAL_GOOD_BEEP if tracked_count == len(_TARGETS) else FakePylink.CAL_ERR_BEEP
        )
        return (
            key
            if key == FakePylink.ESC_KEY
            else self._wait_for_key(FakePylink.ENTER_KEY, ord("c"), ord("v"))
        )

    def _wait_for_key(self, *keys: int) -> int:
        while (key := self._poll_key()) not in (*keys, FakePylink.ESC_KEY):
            pass
        return key

    def _poll_key(self) -> int:
        self._host.process_feed()
        self._require_connection()
        keys = self._pylink.display.get_input_key()
        if self._is_exit_requested:
            raise RuntimeError("Escape key pressed")
        return keys[-1].key if keys else 0

    def _require_connection(self) -> None:
        if not self.isConnected():
            raise RuntimeError("Link terminated or tracker not connected")
