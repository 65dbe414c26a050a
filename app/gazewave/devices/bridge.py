"""The common bridge loop: publish a device's samples on LSL, monitor them, and reconnect.

A bridge is the child process that runs one device's driver. Its config contains `rig` (the `[rig]`
settings), `limits`, `network` and `size_px`, and after a restart the stream's previous `header`.
It sends `ready` once, `health` four times a second, and `performed` after each task.
"""

import logging
import threading
from abc import ABC, abstractmethod
from typing import Any

from gazewave.core.errors import Cancelled, GazewaveError
from gazewave.core.health import Limits
from gazewave.core.stream import StreamHeader
from gazewave.devices.blocks import Block, FreezeDetector
from gazewave.devices.health_monitor import HealthMonitor
from gazewave.jobs.process import Message, ParentConnection
from gazewave.streams import lsl

_logger = logging.getLogger(__name__)

_HEALTH_INTERVAL_S = 0.25
_RETRY_DELAY_S = 0.5
# How much the rate of a reopened device may differ from the stream's nominal rate.
_MAX_RATE_CHANGE_FRACTION = 0.1


class Device(ABC):
    """Base class for the driver of an EEG amplifier or eye tracker.

    Any method except `close` may raise `GazewaveError` to report that the device is unreachable.
    The bridge then raises the alarm, closes the device and tries to open it again.

    A gaze stream starts with the channels `x` and `y`: fractions of the screen from its top left
    corner, NaN where the eyes were not tracked. A channel of type `Counter` increases by one for
    each sample.

    Attributes
    ----------
    name : str
        The device as named within a sentence, such as "the GP3 (127.0.0.1:4242)".
    advice : str
        A sentence that tells the user what to check when the device fails.
    repeats_for_s : float
        Identical samples for longer than this many seconds mean that the device is frozen.
    tasks : tuple of str
        The tasks that `perform` supports: "calibrate", "drift_check", "impedances", "fetch".
    reopen_timeout_s : float
        Seconds without samples after which the device is reopened. Until then, a delayed device
        can still deliver what it has buffered.
    """

    name: str
    advice: str
    repeats_for_s: float
    tasks: tuple[str, ...] = ()
    reopen_timeout_s = 5.0

    @abstractmethod
    def open(self) -> StreamHeader:
        """Connect to the device and start acquisition. This is called again after each `close`.

        Returns
        -------
        StreamHeader
            The stream's channels, with their units, and its nominal sampling rate in Hz.

        Raises
        ------
        GazewaveError
            If the device is unreachable.
        """

    @abstractmethod
    def read(self) -> Block | None:
        """Return the samples that have arrived, blocking for at most about 0.1 s.

        Returns
        -------
        Block or None
            Values of shape (sample_count, channel_count) with timestamps in seconds on the LSL
            clock, or None if no sample has arrived.

        Raises
        ------
        GazewaveError
            If the connection is lost.
        """

    @abstractmethod
    def close(self) -> None:
        """Disconnect. This must not raise, even if the device is gone or was never opened."""

    def perform(self, request: Message, parent: ParentConnection) -> dict[str, Any]:
        """Run one of `tasks`, and restart acquisition afterwards even if the task is cancelled.

        Parameters
        ----------
        request : dict
            The task's name under "task", and its arguments.
        parent : ParentConnection
            The connection to the supervisor. `parent.send("draw", target=[x, y], text="")` draws a
            target, in fractions of the participant's screen; `target=None` erases it.
            `keys_pressed` returns the keys pressed there.

        Returns
        -------
        dict
            "ok" and "summary" for "calibrate" and "drift_check"; "kohm", the impedance in kΩ by
            electrode, for "impedances"; "files" and "failed" for "fetch".

        Raises
        ------
        Cancelled
            If the user cancels the task.
        GazewaveError
            If the task fails.
        """
        raise NotImplementedError

    def mark(self, time_s: float, text: str) -> None:  # noqa: B027
        """Write an event marker to the device's own data file, if it has one.

        Parameters
        ----------
        time_s : float
            The time of the event in seconds, on the LSL clock.
        text : str
            The marker's text.
        """

    def readings(self) -> dict[str, float]:
        """Return the device's telemetry. This is called from the health-reporting thread.

        Returns
        -------
        dict of str to float
            "battery_percent" and "link_percent", where the device reports them.
        """
        return {}

    def complaint(self) -> str:
        """Return the error that the device itself reports about its latest samples.

        Returns
        -------
        str
            A sentence for the alarm, or "" if there is no error.
        """
        return ""


def keys_pressed(parent: ParentConnection) -> list[str]:
    """Return PsychoPy's names of the keys pressed since the last call, during a task.

    Raises `Cancelled` if `parent` has cancelled the task or is stopping.
    """
    messages = parent.drain_messages()
    if parent.stopping.is_set() or any(message["kind"] == "cancel" for message in messages):
        raise Cancelled
    return [message["key"] for message in messages if message["kind"] == "key"]


def run_bridge(parent: ParentConnection, device: Device) -> None:
    """Publish the samples of `device` on LSL until `parent` stops this process.

    Parameters
    ----------
    parent : ParentConnection
        The connection to the supervisor, as passed by `serve`.
    device : Device
        The driver, not yet opened. It is closed on return.

    Raises
    ------
    GazewaveError
        If the device cannot be opened at the start of the session.
    """
    lsl.join_network(lsl.LslNetwork(**parent.config["network"]))
    try:
        _Bridge(parent, device).run()
    finally:
        device.close()


class _Bridge:
    """The loop that reads a device, publishes its samples and handles the supervisor's messages."""

    def __init__(self, parent: ParentConnection, device: Device) -> None:
        self._parent = parent
        self._device = device
        # An unreachable device is an error at the first start. After a restart, the loop retries.
        previous_header = parent.config.get("header")
        self._header = StreamHeader.from_xml(previous_header or device.open().xml)
        self._is_open = not previous_header
        self._outlet = lsl.Outlet(self._header)
        self._freeze_detector = FreezeDetector(self._header, device.repeats_for_s)
        limits = Limits(**parent.config["limits"])
        self._monitor = HealthMonitor(self._header, device.name, device.advice, limits)
        self._last_sample_s = lsl.now_s()

    def run(self) -> None:
        """Run until the supervisor stops this process."""
        parent = self._parent
        device = self._device
        _logger.info(
            "%s publishes %d channels at %g Hz",
            type(device).__name__,
            len(self._header.channels),
            self._header.rate_hz,
        )
        parent.send(
            "ready", address=self._outlet.address, header=self._header.xml, tasks=device.tasks
        )
        # A separate thread reports health, so that a hung SDK call shows as missing samples.
        threading.Thread(target=self._report_health, daemon=True).start()
        while not parent.stopping.is_set():
            try:
                for message in parent.drain_messages():
                    self._handle_message(message)
                if not self._is_open:
                    self._reopen_device()
                self._forward_samples()
            except GazewaveError as error:
                # Only the loss is logged, and not each of the attempts to reconnect.
                if self._is_open:
                    _logger.info("The device is unreachable", exc_info=True)
                self._monitor.report_error(str(error))
                self._close_device()
                parent.stopping.wait(_RETRY_DELAY_S)

    def _reopen_device(self) -> None:
        header = StreamHeader.from_xml(self._device.open().xml)
        previous_header = self._header
        has_same_layout = all(
            getattr(header, name) == getattr(previous_header, name)
            for name in ("channels", "format", "simulated")
        )
        if (
            not has_same_layout
            or abs(header.rate_hz / previous_header.rate_hz - 1) > _MAX_RATE_CHANGE_FRACTION
        ):
            raise GazewaveError(
                f"The channels or the rate of {self._device.name} have changed. Set them as they "
                f"were: {len(previous_header.channels)} channels at {previous_header.rate_hz:g} Hz."
            )
        _logger.info("The device is connected again")
        self._is_open = True
        self._last_sample_s = lsl.now_s()

    def _close_device(self) -> None:
        self._is_open = False
        self._device.close()

    def _forward_samples(self) -> None:
        block = self._device.read()
        if block is None or not len(block.time_s):
            if lsl.now_s() - self._last_sample_s > self._device.reopen_timeout_s:
                _logger.info("No samples for %g s; reconnecting", self._device.reopen_timeout_s)
                self._close_device()
            return
        self._last_sample_s = lsl.now_s()
        block = self._freeze_detector.process_block(block)
        if len(block.time_s):
            self._outlet.push_samples(*block)
        self._monitor.add_block(block, self._freeze_detector.frozen_since_s)
        if device_error := self._device.complaint():
            self._monitor.report_error(device_error)

    def _handle_message(self, message: Message) -> None:
        if message["kind"] == "marker" and self._is_open:
            self._device.mark(message["time_s"], message["text"])
        elif message["kind"] == "perform":
            reply: dict[str, Any]
            try:
                if not self._is_open:
                    self._reopen_device()
                with self._monitor.suspend_monitoring():
                    reply = {"result": self._device.perform(message, self._parent)}
            except Cancelled:
                reply = {"error": "It was cancelled."}
            except GazewaveError as error:
                _logger.info("The task %s failed", message["task"], exc_info=True)
                reply = {"error": str(error)}
            self._last_sample_s = lsl.now_s()
            self._parent.send("performed", task=message["task"], **reply)

    def _report_health(self) -> None:
        while not self._parent.stopping.wait(_HEALTH_INTERVAL_S):
            health = self._monitor.compute_health(self._device.readings())
            self._parent.send("health", health=health.model_dump(mode="json"))
