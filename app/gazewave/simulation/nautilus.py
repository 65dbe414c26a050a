"""The g.Nautilus bridge, running on a fake pygds that follows g.tec's manuals.

A scan is g.tec's term for one sample of all channels.
"""

import time
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from gazewave.core.geometry import Array
from gazewave.devices.bridge import run_bridge
from gazewave.devices.nautilus import (
    ACQUISITION_TIMEOUT_S,
    AUXILIARY_CHANNELS,
    MONTAGE,
    RATE_HZ,
    NautilusDevice,
)
from gazewave.jobs.process import ParentConnection, serve
from gazewave.simulation.feed import Feed, SimulatedFault
from gazewave.streams import lsl

SERIAL = "NA-SIMULATED"
# A headset that is out of range still flags its repeated samples as valid for this long.
_VALIDITY_TIMEOUT_S = 2.5
_POLL_INTERVAL_S = 0.002
# A feed that is this late is polled less often.
_FEED_OVERDUE_S = 0.25


class GDSError(Exception):
    """The exception type of pygds."""


class FakePygds:
    """A fake `pygds` module, with the parts that the bridge uses."""

    DEVICE_TYPE_GNAUTILUS = 3
    GNAUTILUS_INPUT_SIGNAL_ELECTRODE = 0
    GDSError = GDSError

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._is_unplugged = False
        self.is_in_use = False
        # As on one real headset, only Cz has a name.
        self.channel_names = [
            "CZ" if label == "Cz" else str(number) for number, label in enumerate(MONTAGE, 1)
        ]

    def ConnectedDevices(self) -> list[tuple[str, int, bool]]:
        """Return (serial number, device type, in use) for each connected device."""
        self.read_feed()
        return [] if self._is_unplugged else [(SERIAL, self.DEVICE_TYPE_GNAUTILUS, self.is_in_use)]

    def GDS(self, gds_device: str) -> FakeGds:
        """Open the headset whose serial number is `gds_device`."""
        self.require_connection()
        if gds_device != SERIAL or self.is_in_use:
            raise GDSError(f"Could not open {gds_device}")
        self.is_in_use = True
        return FakeGds(self)

    def read_feed(self) -> tuple[Array, Array]:
        """Return the feed's new rows and timestamps, and update the connection state from them."""
        rows, time_s = self._feed.pull_numbers()
        if len(rows):
            self._is_unplugged = rows[-1, -1] == SimulatedFault.UNPLUG
        return rows, time_s

    def require_connection(self) -> None:
        """Raise `GDSError` if the base station is unplugged."""
        self.read_feed()
        if self._is_unplugged:
            raise GDSError("The base station is not connected")


class FakeGds:
    """A fake `pygds.GDS`. Like a real headset, it starts with another program's settings."""

    def __init__(self, sdk: FakePygds) -> None:
        self._sdk = sdk
        self._is_closed = False
        self.SamplingRate = 500
        self.NumberOfScans = 15
        self.AccelerationData = 1
        self.Channels = [SimpleNamespace(Acquire=0, Sensitivity=187_500.0) for _ in MONTAGE]
        self._columns: list[int] = []

    def GetSupportedSamplingRates(self) -> list[dict[int, int]]:
        """Return the recommended number of scans per block for each sampling rate in Hz."""
        return [{int(RATE_HZ): 8}]

    def GetSupportedSensitivities(self) -> list[list[float]]:
        """Return the input ranges in µV."""
        return [[2_250_000.0, 1_125_000.0, 750_000.0, 562_500.0, 375_000.0, 187_500.0]]

    def GetChannelNames(self) -> list[list[str]]:
        """Return the electrode names that are stored in the headset."""
        return [list(self._sdk.channel_names)]

    def GetAvailableChannels(self) -> list[list[int]]:
        """Return 1 for each electrode that is set to be acquired, else 0."""
        return [[channel.Acquire for channel in self.Channels]]

    def SetConfiguration(self) -> None:
        """Validate the settings and select the columns to acquire."""
        self._sdk.require_connection()
        if self.SamplingRate != RATE_HZ:
            raise GDSError("The sampling rate is not supported")
        auxiliary_flags = [getattr(self, setting, 0) for setting in AUXILIARY_CHANNELS]
        is_enabled = [
            *self.GetAvailableChannels()[0],
            *[self.AccelerationData] * 3,
            *auxiliary_flags,
        ]
        self._columns = np.flatnonzero(is_enabled).tolist()

    def GetDataInfo(self, scanCount: int) -> tuple[list[int], int]:
        """Return the number of columns, and the buffer size for `scanCount` scans."""
        return [len(self._columns)], scanCount * len(self._columns)

    def GetImpedanceEx(self) -> list[list[float]]:
        """Return a fixed, plausible impedance in ohms for each electrode."""
        self._sdk.require_connection()
        return [np.random.default_rng(0).uniform(8_000, 45_000, len(MONTAGE)).round().tolist()]

    def GetData(self, scanCount: int, more: Callable[[Array], bool]) -> None:
        """Call `more` with each block of `scanCount` scans until it returns False."""
        self._sdk.require_connection()
        radio = _RadioLink(np.array([channel.Sensitivity for channel in self.Channels]))
        filled_count = 0
        last_scan_s = lsl.now_s()
        # The buffer is reused for every block, so a caller that does not copy it loses samples.
        block = np.zeros((scanCount, len(self._columns)), np.float32)
        while not self._is_closed:
            rows, time_s = self._sdk.read_feed()
            for row, row_s in zip(rows, time_s, strict=True):
                if (scan := radio.create_scan(row, row_s)) is not None:
                    last_scan_s = lsl.now_s()
                    block[filled_count] = scan[self._columns]
                    filled_count = (filled_count + 1) % scanCount
                    if not filled_count and not more(block):
                        return
            if lsl.now_s() - last_scan_s > ACQUISITION_TIMEOUT_S:
                raise RuntimeError("Acquisition timed out")
            block_end_s = radio.last_row_s + (scanCount - filled_count) / RATE_HZ
            is_overdue = lsl.now_s() - radio.last_row_s > _FEED_OVERDUE_S
            time.sleep(
                max(
                    5 * _POLL_INTERVAL_S if is_overdue else _POLL_INTERVAL_S,
                    block_end_s - lsl.now_s(),
                )
            )

    def Close(self) -> None:
        """Release the headset."""
        self._sdk.is_in_use = False
        self._is_closed = True


class _RadioLink:
    """Converts the feed's rows to scans with every column that the device can send."""

    def __init__(self, ranges_uv: Array) -> None:
        self._ranges_uv = ranges_uv
        self.last_row_s = self._last_received_s = lsl.now_s()
        self._sample_count = 0
        self._eeg_uv = np.zeros(len(MONTAGE))

    def create_scan(self, row: Array, time_s: float) -> Array | None:
        """Return the scan for the feed's `row`, or None if it is dropped."""
        photodiode, fault = row[-2:]
        if fault == SimulatedFault.UNPLUG:
            raise GDSError("The base station is not connected")
        self._sample_count += (
            max(1, round((time_s - self.last_row_s) * RATE_HZ)) if self._sample_count else 1
        )
        self.last_row_s = time_s
        if fault == SimulatedFault.STALL:
            return None
        if fault != SimulatedFault.FREEZE:
            self._eeg_uv = np.clip(row[: len(MONTAGE)], -self._ranges_uv, self._ranges_uv)
            self._last_received_s = time_s
        is_valid = time_s - self._last_received_s < _VALIDITY_TIMEOUT_S
        acceleration_g = (0, 0, 1)
        link_percent = 100 if is_valid else 0
        battery_percent = 90
        # In the order of `AUXILIARY_CHANNELS`.
        auxiliary_values = (self._sample_count, link_percent, battery_percent, photodiode, is_valid)
        return np.concatenate((self._eeg_uv, acceleration_g, auxiliary_values))


def _run_simulated_bridge(parent: ParentConnection) -> None:
    lsl.join_network(lsl.LslNetwork(**parent.config["network"]))
    sdk = FakePygds(lsl.Inlet(parent.config["feed"], direct=True))
    range_uv = parent.config["rig"]["nautilus_range_uv"]
    device = NautilusDevice(
        sdk,
        serial="",
        rate_hz=int(RATE_HZ),
        simulated=True,
        range_uv=range_uv,
        montage="standard-64",
    )
    run_bridge(parent, device)


if __name__ == "__main__":
    serve(_run_simulated_bridge)
