"""The EyeLink 1000 bridge, using SR Research's pylink. Untested on hardware."""

import io
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.core.stream import StreamHeader
from gazewave.devices.blocks import Block
from gazewave.devices.bridge import Device, run_bridge
from gazewave.devices.eyelink import edf_transfer as edf
from gazewave.devices.eyelink.calibration import EyeLinkCalibration, EyeLinkDriftCheck
from gazewave.devices.eyelink.samples import EyeLinkSampleReader, create_header
from gazewave.jobs.process import Message, ParentConnection, serve
from gazewave.streams import lsl

_INSTALL_ADVICE = (
    "gazewave's installer again with EyeLink support, or `pip install sr-research-pylink` "
    "(SR Research's licence applies)"
)
_POLL_INTERVAL_S = 0.005
_FIRST_SAMPLE_TIMEOUT_MS = 1000
# Gaze is sent and stored as 16-bit integers, in pixels times screen_write_prescale. SR Research
# allows its default up to 1,500 px, which leaves room for gaze a screen's width off the screen.
_DEFAULT_PRESCALE = 10
_MAX_SCALED_SIZE = 15_000


def check_sdk() -> str:
    """Return why SR Research's pylink is unusable, or "" if it is usable. Contacts no tracker."""
    try:
        with redirect_stdout(io.StringIO()):  # It prints its version.
            pylink = import_module("pylink")
    except Exception as error:  # Another package of this name can fail in any way.
        if isinstance(error, ModuleNotFoundError) and error.name == "pylink":
            return f"An EyeLink needs SR Research's pylink. Run {_INSTALL_ADVICE}."
        return f"pylink could not be loaded: {error}. Uninstall it, then run {_INSTALL_ADVICE}."
    if not hasattr(pylink, "EyeLink"):
        return f"This pylink is not SR Research's. Uninstall it, then run {_INSTALL_ADVICE}."
    return ""


class EyeLinkDevice(Device):
    """An EyeLink 1000 that streams samples over the link and records an EDF file on its Host PC."""

    advice = "Check the link cable, and that the Host PC is recording."
    # Real recordings repeat a position for up to 18 ms.
    repeats_for_s = 0.25
    tasks = ("calibrate", "drift_check", "fetch")

    def __init__(
        self, parent: ParentConnection, pylink: Any, host: str | None, simulated: bool = False
    ) -> None:
        """Prepare to connect to `host`. None selects pylink's offline dummy mode."""
        self.name = "the simulated EyeLink" if simulated else f"the EyeLink ({host})"
        self._parent = parent
        self._pylink = pylink
        self._host = host
        self._rate_hz: int = parent.config["rig"]["eyelink_rate_hz"]
        self._size_px: tuple[int, int] = tuple(parent.config["size_px"])
        self._header = create_header(self._rate_hz, simulated)
        self._edf_name_generator = edf.generate_edf_names(parent.config["edf_name"])
        self._edf_names: list[str] = []
        self._link: Any = None
        self._reader: EyeLinkSampleReader | None = None
        self._is_edf_open = False
        # True once the EDF files are being downloaded, after which recording never restarts.
        self._is_finished = False

    def open(self) -> StreamHeader:
        """Connect, configure the tracker, open a new EDF file and start recording."""
        if self._is_finished:
            return self._header
        self._connect()
        right_px, bottom_px = (side_px - 1 for side_px in self._size_px)
        prescale = max(1, min(_DEFAULT_PRESCALE, _MAX_SCALED_SIZE // max(self._size_px)))
        with self._wrap_sdk_errors("start"):
            self._link.setOfflineMode()
            self._link.sendCommand(f"sample_rate = {self._rate_hz}")
            self._link.sendCommand(f"screen_pixel_coords = 0 0 {right_px} {bottom_px}")
            self._link.sendCommand(f"screen_write_prescale = {prescale}")
            self._link.sendCommand("link_sample_data = LEFT,RIGHT,GAZE,GAZERES,AREA,STATUS")
            # Test recording first, so that a failing tracker does not get an empty EDF at each
            # retry.
            self._start_recording(to_file=False)
            self._stop_recording()
            name = next(self._edf_name_generator)
            _check_return_code(
                self._link.openDataFile(name), f"the Host PC could not create {name}"
            )
            self._is_edf_open = True
            self._edf_names.append(name)
            self._parent.send("edf", name=name)
            self._link.sendMessage(f"DISPLAY_COORDS 0 0 {right_px} {bottom_px}")
            self._start_recording()
        return self._header

    def read(self) -> Block | None:
        """Return the samples in pylink's queue, or None if it is empty."""
        # pylink's blocking wait would hold the GIL and so stop the health reports.
        time.sleep(_POLL_INTERVAL_S)
        if self._is_finished:
            return None
        with self._wrap_sdk_errors("read from"):
            if self._reader is None:
                raise RuntimeError("it is not recording")
            block = self._reader.read_samples()
            if block is None and not self._link.isConnected():
                raise RuntimeError("the link is lost")
        return block

    def close(self) -> None:
        """Stop recording, close the EDF file and disconnect."""
        link, self._link, self._reader = self._link, None, None
        self._is_edf_open = False
        if link is not None:
            for cleanup in (link.stopRecording, link.closeDataFile, link.close):
                with suppress(RuntimeError):
                    cleanup()

    def mark(self, time_s: float, text: str) -> None:
        """Write the marker `text` to the EDF file, backdated to `time_s`."""
        if self._reader is not None:
            # `read` reports a lost link.
            with suppress(RuntimeError):
                for part in edf.split_message(text):
                    # SR Research's tools subtract a leading number from the message's time.
                    self._link.sendMessage(f"{round(1000 * (lsl.now_s() - time_s))} {part}")

    def perform(self, request: Message, parent: ParentConnection) -> dict[str, Any]:
        """Calibrate, check drift, or end the recording and download the EDF files."""
        if request["task"] == "fetch":
            return self._download_edf_files(Path(request["folder"]), request["names"])
        if self._is_finished:
            raise GazewaveError(f"The recording on {self.name} has ended.")
        routine_types = {"calibrate": EyeLinkCalibration, "drift_check": EyeLinkDriftCheck}
        routine = routine_types[request["task"]](
            self._pylink,
            self._link,
            parent,
            self._size_px,
            unattended=bool(request.get("unattended")),
        )
        with self._wrap_sdk_errors("set up"):
            self._stop_recording()
            try:
                return routine.run()
            finally:
                self._start_recording()

    def _download_edf_files(self, output_directory: Path, names: list[str]) -> dict[str, Any]:
        self._is_finished = True
        if self._link is None or not self._link.isConnected():
            self.close()
            self._connect()
        with self._wrap_sdk_errors("close the EDF on"):
            self._stop_recording()
            if self._is_edf_open:
                _check_return_code(self._link.closeDataFile(), "the Host PC refused")
                self._is_edf_open = False
        # The request cannot yet name a file that was opened a moment ago.
        return edf.download_files(
            self._link, list(dict.fromkeys([*names, *self._edf_names])), output_directory
        )

    def _connect(self) -> None:
        try:
            self._link = self._pylink.EyeLink(self._host)
        except RuntimeError as error:
            raise GazewaveError(
                f"Could not reach {self.name}: {_format_sdk_error(error)}. Start the tracker on "
                "the Host PC and check the link cable, or correct eyelink_host in study.toml."
            ) from None

    def _start_recording(self, to_file: bool = True) -> None:
        link = self._link
        link.setOfflineMode()
        # Set each time, because the Host PC's setup screens can change it.
        link.sendCommand("pupil_size_diameter = YES")
        # pylink's flags: samples to file, events to file, samples to link, events to link.
        _check_return_code(
            link.startRecording(int(to_file), int(to_file), 1, 1), "it does not record"
        )
        link.waitForBlockStart(_FIRST_SAMPLE_TIMEOUT_MS, 1, 0)  # For samples, not events.
        if (rate_hz := link.getSampleRate()) not in (self._rate_hz, self._pylink.MISSING_DATA):
            raise GazewaveError(
                f"The rate of {self.name} is {rate_hz:g} Hz, not {self._rate_hz} Hz. Set "
                "eyelink_rate_hz in study.toml to a rate that its mount and mode allow."
            )
        self._reader = EyeLinkSampleReader(self._pylink, link, self._rate_hz, self._size_px)

    def _stop_recording(self) -> None:
        self._reader = None
        self._link.stopRecording()
        self._link.setOfflineMode()

    @contextmanager
    def _wrap_sdk_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise GazewaveError(
                f"Could not {action} {self.name}: {_format_sdk_error(error)}. {self.advice}"
            ) from None


def _check_return_code(code: int, error_text: str) -> None:
    """Raise `RuntimeError` for a nonzero `code`, as pylink itself does for other failures."""
    if code:
        raise RuntimeError(f"{error_text} (code {code})")


def _format_sdk_error(error: RuntimeError) -> str:
    return " ".join(str(error).split()).rstrip(".")


def _run_eyelink_bridge(parent: ParentConnection) -> None:
    if sdk_error := check_sdk():
        raise GazewaveError(sdk_error)
    host = parent.config["rig"]["eyelink_host"]
    run_bridge(parent, EyeLinkDevice(parent, import_module("pylink"), host))


if __name__ == "__main__":
    serve(_run_eyelink_bridge)
