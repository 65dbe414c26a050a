"""The g.Nautilus bridge, using g.tec's pygds. Untested on hardware."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.stream import Channel, StreamHeader
from gazewave.devices.blocks import Block
from gazewave.devices.bridge import Device, run_bridge
from gazewave.devices.clock import DeviceClock
from gazewave.devices.nautilus_montage import MONTAGES, select_labels
from gazewave.devices.nautilus_sdk import load_sdk
from gazewave.jobs.process import Message, ParentConnection, serve
from gazewave.streams import lsl
from gazewave.study.settings.devices import DEFAULT_NAUTILUS_RANGE_UV

# The 64-channel cap.
RATE_HZ = 250.0
MONTAGE = MONTAGES["standard-64"]
# Each pygds setting that adds a column, in the order in which they follow the electrodes.
AUXILIARY_CHANNELS = {
    "Counter": Channel("counter", "Counter"),
    "LinkQualityInformation": Channel("link", "Misc", "percent"),
    "BatteryLevel": Channel("battery", "Misc", "percent"),
    "DigitalIOs": Channel("digital", "Trigger"),
    "ValidationIndicator": Channel("valid", "Misc"),
}
# Their column indices, counted from the end.
_COUNTER, _LINK, _BATTERY, _, _VALID = range(-len(AUXILIARY_CHANNELS), 0)
# About one attempt in twelve fails transiently.
_OPEN_ATTEMPT_COUNT = 3
# g.tec's own values: gpype's pause between attempts to open, and pygds's AcquisitionTimeout.
_RETRY_DELAY_S = 2.0
ACQUISITION_TIMEOUT_S = 10.0
# pygds blocks indefinitely after an error in its own thread, so `close` waits only briefly.
_CLOSE_TIMEOUT_S = 1.0
# The first timestamps wait for this many blocks, so that one late block cannot set the offset.
_INITIAL_BLOCK_COUNT = 6
# Out-of-range impedance codes, mapped to the limits of the measurable range.
_OHM_BY_CODE = {-1.0: 600.0, -2.0: 600.0, -3.0: 500_000.0}
_CZ_ERROR_CODES = (-9, -10, -11)


class _SdkError(GazewaveError):
    """A failed pygds call that may succeed on retry."""


def check_sdk() -> str:
    """Return why g.tec's SDK is unusable and how to install it, or "" if it is usable."""
    try:
        load_sdk()
    except GazewaveError as error:
        return str(error)
    return ""


class NautilusDevice(Device):
    """A g.Nautilus wireless EEG headset, reached through g.NEEDaccess."""

    name = "the g.Nautilus"
    advice = "Check that the headset is on, charged, worn and in range of its base station."
    # Its 24-bit channels never all repeat by chance.
    repeats_for_s = 0.0
    tasks = ("impedances",)
    reopen_timeout_s = ACQUISITION_TIMEOUT_S

    def __init__(
        self,
        sdk: Any,
        serial: str,
        rate_hz: int,
        simulated: bool = False,
        *,
        range_uv: int = DEFAULT_NAUTILUS_RANGE_UV,
        montage: str = "device",
        custom_labels: Sequence[str] = (),
    ) -> None:
        self._sdk = sdk
        self._serial = serial
        self._rate_hz = rate_hz
        self._simulated = simulated
        self._range_uv = range_uv
        self._montage = montage
        self._custom_labels = custom_labels
        self._next_attempt_s = 0.0
        self._gds: Any = None
        self._acquisition: _Acquisition | None = None
        self._labels: dict[int, str] = {}
        self._readings: dict[str, float] = {}

    def open(self) -> StreamHeader:
        """Configure the headset and start acquisition, retrying after transient SDK errors."""
        for remaining_attempts in reversed(range(_OPEN_ATTEMPT_COUNT)):
            time.sleep(max(0, self._next_attempt_s - lsl.now_s()))
            try:
                with self._wrap_sdk_errors():
                    self._connect()
                    self._start_acquisition()
                break
            except _SdkError:
                self.close()
                self._next_attempt_s = lsl.now_s() + _RETRY_DELAY_S
                if not remaining_attempts:
                    raise
            except GazewaveError:
                self.close()
                raise
        electrodes = (Channel(label, "EEG", "microvolts") for label in self._labels.values())
        return StreamHeader(
            name="g.Nautilus" + (" (simulated)" if self._simulated else ""),
            type="EEG",
            channels=(*electrodes, *AUXILIARY_CHANNELS.values()),
            rate_hz=float(self._rate_hz),
            format="float32",
            simulated=self._simulated,
            manufacturer="g.tec",
            model=f"g.Nautilus {self._serial}",
        )

    def read(self) -> Block | None:
        """Return the new samples, with the electrodes NaN where the validity flag is 0."""
        if self._acquisition is None:
            raise GazewaveError(f"The samples of {self.name} did not start again. {self.advice}")
        with self._wrap_sdk_errors():
            block = self._acquisition.read()
        if block is not None:
            values = block.values
            values[values[:, _VALID] == 0, :_COUNTER] = np.nan
            self._readings = {
                "battery_percent": float(values[-1, _BATTERY]),
                "link_percent": float(values[-1, _LINK]),
            }
        return block

    def close(self) -> None:
        """Stop acquisition and release the headset."""
        self._stop_acquisition(_CLOSE_TIMEOUT_S)
        gds, self._gds = self._gds, None
        self._readings = {}
        if gds is not None:
            with contextlib.suppress(self._sdk.GDSError):
                gds.Close()

    def perform(self, request: Message, parent: ParentConnection) -> dict[str, Any]:
        """Measure the impedance of each electrode in kΩ. Acquisition is stopped meanwhile."""
        self._stop_acquisition(ACQUISITION_TIMEOUT_S)
        with self._wrap_sdk_errors():
            try:
                impedances_ohm = self._gds.GetImpedanceEx()[0]
            finally:
                self._start_acquisition()
        if any(code in impedances_ohm for code in _CZ_ERROR_CODES):
            raise GazewaveError(
                "The g.Nautilus measures every impedance through Cz, which has no good contact. "
                "Improve the contact of Cz and measure again."
            )
        ohms = {
            label: _OHM_BY_CODE.get(impedances_ohm[index], impedances_ohm[index])
            for index, label in self._labels.items()
        }
        return {"kohm": {label: ohm / 1000 if ohm > 0 else None for label, ohm in ohms.items()}}

    def readings(self) -> dict[str, float]:
        """Return the battery level and link quality in percent."""
        return self._readings

    @contextlib.contextmanager
    def _wrap_sdk_errors(self) -> Iterator[None]:
        try:
            yield
        # pygds asserts that it has connected, and its timeout is a RuntimeError.
        except (self._sdk.GDSError, AssertionError, RuntimeError) as error:
            reason = str(error).strip().rstrip(".")
            raise _SdkError(f"Could not reach {self.name}: {reason}. {self.advice}") from None

    def _connect(self) -> None:
        # Stored, so that a reconnection cannot select another participant's headset.
        self._serial = self._select_serial()
        gds = self._gds = self._sdk.GDS(self._serial)
        # pygds returns a list with one entry per opened device, hence each [0].
        scan_count_by_rate = gds.GetSupportedSamplingRates()[0]
        if self._rate_hz not in scan_count_by_rate:
            raise GazewaveError(
                f"This g.Nautilus cannot sample at {self._rate_hz} Hz. Set nautilus_rate_hz in "
                f"study.toml to {' or '.join(map(str, scan_count_by_rate))}."
            )
        gds.SamplingRate = self._rate_hz
        gds.NumberOfScans = scan_count_by_rate[self._rate_hz]
        # The device keeps what another program set, which may be a filter or its test signal.
        gds.InputSignal = self._sdk.GNAUTILUS_INPUT_SIGNAL_ELECTRODE
        gds.NoiseReduction = gds.CAR = gds.AccelerationData = 0
        for setting in AUXILIARY_CHANNELS:
            setattr(gds, setting, 1)
        supported_ranges_uv = sorted(map(round, gds.GetSupportedSensitivities()[0]))
        if self._range_uv not in supported_ranges_uv:
            raise GazewaveError(
                f"This g.Nautilus has no input range of ±{self._range_uv} µV. Set "
                f"nautilus_range_uv in study.toml to {' or '.join(map(str, supported_ranges_uv))}."
            )
        for channel in gds.Channels:
            channel.Acquire = 1
            channel.Sensitivity = float(self._range_uv)
            # -1 selects no filter and no bipolar reference.
            channel.BandpassFilterIndex = channel.NotchFilterIndex = channel.BipolarChannel = -1
        gds.SetConfiguration()
        names = dict(enumerate(gds.GetChannelNames()[0]))
        indices = np.flatnonzero(gds.GetAvailableChannels()[0]).tolist()
        labels = select_labels(
            [names.get(index, "").strip() or str(index + 1) for index in indices],
            self._montage,
            self._custom_labels,
            [channel.label for channel in AUXILIARY_CHANNELS.values()],
        )
        self._labels = dict(zip(indices, labels, strict=True))
        column_count = sum(gds.GetDataInfo(gds.NumberOfScans)[0])
        expected_count = len(self._labels) + len(AUXILIARY_CHANNELS)
        if column_count != expected_count:
            raise GazewaveError(
                f"The g.Nautilus sends {column_count} columns where {expected_count} are "
                "expected, so they cannot be named. Use g.tec's own LSL connector, with "
                'eeg = "lsl" in study.toml.'
            )

    def _select_serial(self) -> str:
        serials: list[str] = sorted(
            serial
            for serial, device_type, _ in self._sdk.ConnectedDevices()
            if device_type == self._sdk.DEVICE_TYPE_GNAUTILUS
        )
        matching_serials = [
            serial for serial in serials if self._serial.upper() in ("", serial.upper())
        ]
        if len(matching_serials) == 1:
            return matching_serials[0]
        if not serials:
            raise GazewaveError("No g.Nautilus is connected. Plug in its base station.")
        raise GazewaveError(
            (f"The g.Nautilus {self._serial} is not connected. " if self._serial else "")
            + f"g.NEEDaccess sees {', '.join(serials)}. Give this participant's as "
            "nautilus_serial in study.toml."
        )

    def _start_acquisition(self) -> None:
        self._acquisition = _Acquisition(self._gds, self._rate_hz)
        self._acquisition.wait_for_samples()

    def _stop_acquisition(self, timeout_s: float) -> None:
        acquisition, self._acquisition = self._acquisition, None
        if acquisition is not None:
            acquisition.stop(timeout_s)


class _Acquisition:
    """A thread that runs pygds's `GetData`, which blocks until its callback returns False."""

    def __init__(self, gds: Any, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._clock = DeviceClock()
        self._counter = CounterUnwrapper()
        self._arrivals: queue.SimpleQueue[tuple[Array, float]] = queue.SimpleQueue()
        self._started = threading.Event()
        self._stopping = threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._acquire_samples, args=(gds,), daemon=True)
        self._thread.start()

    def wait_for_samples(self) -> None:
        """Block until the first blocks have arrived, or raise the acquisition's error."""
        if not self._started.wait(ACQUISITION_TIMEOUT_S) or self._error:
            raise self._error or RuntimeError("it sends no samples")

    def read(self) -> Block | None:
        """Return the queued samples as one block, or None if none arrives within 0.1 s."""
        try:
            arrivals = [self._arrivals.get(timeout=0.1)]
        except queue.Empty:
            if self._error:
                raise self._error from None
            return None
        arrivals += [self._arrivals.get() for _ in range(self._arrivals.qsize())]
        blocks, arrivals_s = zip(*arrivals, strict=True)
        values = np.concatenate(blocks)
        values[:, _COUNTER] = counts = self._counter.unwrap_counter(values[:, _COUNTER])
        device_s = counts / self._rate_hz
        # The block that arrived with the least delay gives the best clock offset.
        delays_s = arrivals_s - device_s[np.cumsum([len(block) for block in blocks]) - 1]
        return Block(values, self._clock.stamps_s(device_s, device_s[-1] + delays_s.min()))

    def stop(self, timeout_s: float) -> None:
        """Ask `GetData` to return, and wait up to `timeout_s` for it."""
        self._stopping.set()
        self._thread.join(timeout_s)

    def _acquire_samples(self, gds: Any) -> None:
        try:
            gds.GetData(gds.NumberOfScans, self._on_samples)
        except Exception as error:
            self._error = error
            self._started.set()

    def _on_samples(self, samples: Array) -> bool:
        self._arrivals.put((samples.copy(), lsl.now_s()))
        if self._arrivals.qsize() >= _INITIAL_BLOCK_COUNT:
            self._started.set()
        return not self._stopping.is_set()


class CounterUnwrapper:
    """Makes the device's sample counter monotonic where it overflows or freezes with the EEG."""

    def __init__(self) -> None:
        self._last_value: float | None = None
        self._count = self._repeat_count = 0.0

    def unwrap_counter(self, counter: Array) -> Array:
        """Return the monotonic sample number for each raw value in `counter`."""
        counts = []
        for value in counter.tolist():
            if self._last_value is None:
                self._count = value
            else:
                self._count += max(1, value - self._last_value - self._repeat_count)
            self._repeat_count = self._repeat_count + 1 if value == self._last_value else 0
            self._last_value = value
            counts.append(self._count)
        return np.array(counts)


def _run_nautilus_bridge(parent: ParentConnection) -> None:
    rig = parent.config["rig"]
    device = NautilusDevice(
        load_sdk(),
        rig["nautilus_serial"].strip(),
        rig["nautilus_rate_hz"],
        range_uv=rig["nautilus_range_uv"],
        montage=rig["nautilus_montage"],
        custom_labels=rig["nautilus_channels"],
    )
    run_bridge(parent, device)


if __name__ == "__main__":
    serve(_run_nautilus_bridge)
