import contextlib
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridges import start_bridge
from gazewave.core.errors import GazewaveError
from gazewave.core.stream import Channel, StreamHeader
from gazewave.devices.clock import DeviceClock
from gazewave.devices.nautilus import MONTAGE, CounterUnwrapper, NautilusDevice, check_sdk
from gazewave.simulation.feed import SimulatedFault
from gazewave.simulation.nautilus import SERIAL, FakeGds, FakePygds, GDSError
from gazewave.streams import lsl
from lab_stream import suspend_process

pytestmark = pytest.mark.real_time("public")


class NumberedEegFeed:
    """A feed whose first electrode contains each row's index."""

    def __init__(self):
        self.fault, self.faulty_indices, self._stop_event = (
            SimulatedFault.NONE,
            [],
            threading.Event(),
        )
        channels = tuple(Channel(str(number)) for number in range(66))
        self._outlet = lsl.Outlet(StreamHeader("cap", "Feed", channels, 250, "double64"))
        self.address, self._start_s = self._outlet.address, lsl.now_s()
        self._thread = threading.Thread(target=self._publish_samples)
        self._thread.start()

    def compute_time_s(self, index):
        return self._start_s + np.asarray(index, float) / 250

    def _publish_samples(self):
        rng, sent_count = np.random.default_rng(0), 0
        while not self._stop_event.wait(0.016):
            indices = np.arange(sent_count, int((lsl.now_s() - self._start_s) * 250) + 1)
            rows, fault = rng.normal(0, 10, (len(indices), 66)), self.fault
            rows[:, 0], rows[:, 64], rows[:, 65] = indices, indices // 50 % 2, fault
            self.faulty_indices += indices.tolist() if fault else []
            self._outlet.push_samples(rows, self.compute_time_s(indices))
            sent_count += len(indices)

    def close(self):
        self._stop_event.set()
        self._thread.join()


@pytest.fixture
def feed():
    with contextlib.closing(NumberedEegFeed()) as cap:
        yield cap


@pytest.fixture
def bridge(feed, tmp_path):
    with start_bridge("gazewave.simulation.nautilus", tmp_path, {}, feed=feed.address) as bridge:
        bridge.header = bridge.connect_inlet()
        bridge.wait_for_health(lambda health: health.samples > 250)
        yield bridge


@pytest.fixture
def sdk(feed):
    return FakePygds(lsl.Inlet(feed.address, direct=True))


@contextlib.contextmanager
def open_device(sdk, serial="", rate_hz=250, **options):
    with contextlib.closing(NautilusDevice(sdk, serial, rate_hz, **options)) as device:
        device.header = device.open()
        yield device


def test_bridge_publishes_every_sample_with_its_true_time(feed, bridge):
    health = bridge.wait_for_health(lambda health: health.samples > 1250 and health.signals)
    header, (values, time_s) = bridge.header, bridge.read_all_samples()
    assert (header.name, header.simulated) == ("g.Nautilus (simulated)", True)
    assert header.labels == [*MONTAGE, "counter", "link", "battery", "digital", "valid"]
    assert (np.diff(values[:, [0, header.counter_column]], axis=0) == 1).all()
    assert (values[:, -2] == values[:, 0] // 50 % 2).all()
    delay_s = time_s - feed.compute_time_s(values[:, 0])
    assert delay_s.min() > -1e-4 and delay_s[-1] < 0.008
    assert (health.lost, health.trouble, set(health.signals.values())) == (0, "", {"good"})
    assert health.rate_hz == pytest.approx(250, rel=0.01)
    assert health.readings == {"battery_percent": 90, "link_percent": 100}


def test_headset_out_of_range_is_a_fault_and_lost_from_the_first_repeat(feed, bridge):
    feed.fault = SimulatedFault.FREEZE
    health = bridge.wait_for_health(lambda health: health.trouble)
    first_s = feed.compute_time_s(feed.faulty_indices[0])
    assert lsl.now_s() - first_s < 2 and "frozen" in health.trouble
    # Continue past the time at which the device clears its validity flag.
    while lsl.now_s() - first_s < 3.5:
        health = bridge.wait_for_health(lambda _: True)
        assert health.trouble and health.trouble_since_s == pytest.approx(first_s, abs=0.1)
    feed.fault = SimulatedFault.NONE
    health = bridge.wait_for_health(lambda health: not health.trouble)
    values, _ = bridge.read_all_samples()
    numbers = values[0, 0] + np.arange(len(values))
    assert numbers[np.isnan(values[:, :64]).all(axis=1)].tolist() == feed.faulty_indices
    assert health.lost == len(feed.faulty_indices)


@pytest.mark.parametrize("fault", [SimulatedFault.STALL, SimulatedFault.UNPLUG])
def test_stall_or_unplug_is_reported_counted_and_recovered(feed, bridge, fault):
    feed.fault = fault
    bridge.wait_for_health(lambda health: health.trouble)
    assert lsl.now_s() - feed.compute_time_s(feed.faulty_indices[0]) < 2
    feed.fault = SimulatedFault.NONE
    health = bridge.wait_for_health(lambda health: not health.trouble and health.lost)
    values, time_s = bridge.read_all_samples()
    missing = (np.diff(values[:, 0]) - 1).sum()
    assert missing >= len(feed.faulty_indices)
    assert health.lost == pytest.approx(missing, abs=0 if fault == SimulatedFault.STALL else 10)
    assert np.abs(time_s - feed.compute_time_s(values[:, 0]))[-10:].max() < 0.05


def test_suspended_bridge_keeps_every_sample_with_its_true_time(feed, bridge):
    suspend_process(bridge.child, 1.5)
    health = bridge.wait_for_health(lambda health: health.trouble or health.samples > 1250)
    values, time_s = bridge.read_all_samples()
    assert (health.trouble, health.lost) == ("", 0)
    assert np.abs(time_s - feed.compute_time_s(values[:, 0]))[250:].max() < 0.05


def test_device_clock_after_a_stalled_counter_recovers_within_a_second():
    clock, device_s = DeviceClock(), np.arange(2000).reshape(-1, 8) / 250
    true_s = 900 + device_s + 3 * (device_s >= 4)
    delay_s = [clock.stamps_s(*pair) for pair in zip(device_s, true_s[:, -1], strict=True)] - true_s
    assert np.abs(delay_s[(device_s < 4) | (device_s > 5.1)]).max() < 1e-6


def test_impedance_measurement_resumes_acquisition_without_loss(bridge):
    bridge.child.send({"kind": "perform", "task": "impedances"})
    kohm = bridge.wait_for_message("performed")["result"]["kohm"]
    assert list(kohm) == MONTAGE and all(5 < value < 65 for value in kohm.values())
    sample_count = bridge.wait_for_health(lambda _: True).samples
    health = bridge.wait_for_health(
        lambda health: health.trouble or health.samples > sample_count + 250
    )
    assert (health.trouble, health.lost) == ("", 0)


def test_impedance_codes_are_never_shown_as_values(sdk, monkeypatch):
    ohms = [12_500.0, -1.0, -3.0, -8.0, np.nan] + [5000.0] * 59
    monkeypatch.setattr(FakeGds, "GetImpedanceEx", lambda _: [ohms])
    with open_device(sdk) as device:
        assert list(device.perform({}, None)["kohm"].values())[:5] == [12.5, 0.6, 500, None, None]
        ohms[0] = -9.0
        with pytest.raises(GazewaveError, match="Improve the contact of Cz"):
            device.perform({}, None)
        assert len(device.read().time_s)


def test_open_after_transient_errors_succeeds(sdk, monkeypatch):
    failures, configure = [GDSError("no answer")] * 2, FakeGds.SetConfiguration

    def fail_then_configure(headset):
        if failures:
            raise failures.pop()
        configure(headset)

    monkeypatch.setattr(FakeGds, "SetConfiguration", fail_then_configure)
    with open_device(sdk) as device:
        assert not failures and device.read().values.shape[1] == 69


def test_open_after_a_failure_waits_two_seconds(sdk, monkeypatch):
    attempts_s, configure = [], FakeGds.SetConfiguration

    def fail_for_a_second(headset):
        attempts_s.append(time.monotonic())
        if attempts_s[-1] - attempts_s[0] < 1:
            raise GDSError("no answer")
        configure(headset)

    monkeypatch.setattr(FakeGds, "SetConfiguration", fail_for_a_second)
    with open_device(sdk):
        assert len(attempts_s) == 2 and attempts_s[1] - attempts_s[0] >= 2


def test_open_with_slow_first_samples_succeeds_at_the_first_attempt(sdk, monkeypatch):
    scan_counts, acquire = [], FakeGds.GetData

    def acquire_late(headset, scan_count, callback):
        scan_counts.append(scan_count)
        time.sleep(2.5)
        acquire(headset, scan_count, callback)

    monkeypatch.setattr(FakeGds, "GetData", acquire_late)
    with open_device(sdk) as device:
        assert scan_counts == [8] and len(device.read().time_s)


def test_bridge_after_a_stall_within_the_sdk_timeout_has_not_reopened(feed, bridge):
    feed.fault = SimulatedFault.STALL
    time.sleep(6)
    feed.fault = SimulatedFault.NONE
    bridge.wait_for_health(lambda health: not health.trouble and health.lost)
    values, _ = bridge.read_all_samples()
    # Reopening restarts the device's counter.
    assert np.ptp(values[:, bridge.header.counter_column] - values[:, 0]) == 0


def test_labels_are_the_custom_ones_then_the_montage_then_the_devices(sdk):
    sdk.channel_names = [str(number) for number in range(1, 65)]
    custom_labels = MONTAGE[::-1]
    for options, expected_labels in [
        ({}, sdk.channel_names),
        ({"montage": "standard-64"}, MONTAGE),
        ({"montage": "standard-64", "custom_labels": custom_labels}, custom_labels),
    ]:
        with open_device(sdk, **options) as device:
            assert device.header.labels[:64] == expected_labels
            assert list(device.perform({}, None)["kohm"]) == expected_labels


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"montage": "standard-32"}, "32 electrodes, and this g.Nautilus has 64"),
        ({"montage": "standard-64"}, "CZ on channel 1, where the montage standard-64 has FP1"),
        ({"custom_labels": ["Cz", "Fz"]}, "names 2 of this g.Nautilus's 64"),
        ({"custom_labels": ["CZ", *MONTAGE[1:]]}, "2 channels are named cz"),
        ({"custom_labels": ["Counter", *MONTAGE[1:]]}, "2 channels are named counter"),
        ({"range_uv": 100}, "nautilus_range_uv in study.toml to 187500 or"),
    ],
)
def test_settings_that_do_not_fit_the_headset_are_refused(sdk, options, expected_message):
    sdk.channel_names = ["CZ", *map(str, range(2, 65))]
    with pytest.raises(GazewaveError, match=expected_message), open_device(sdk, **options):
        pass
    assert not sdk.is_in_use


def test_columns_that_cannot_be_named_are_refused(sdk, monkeypatch):
    monkeypatch.setattr(FakeGds, "GetDataInfo", lambda _, scans: ([68], 68 * scans))
    with pytest.raises(GazewaveError, match="68 columns where 69"), open_device(sdk):
        pass
    assert not sdk.is_in_use


def test_open_with_ambiguous_serial_or_unsupported_rate_fails(sdk):
    sdk.ConnectedDevices = lambda: [("NA-2", 3, False), (SERIAL, 3, False), ("UB-1", 1, False)]
    for serial, rate_hz, message in [
        ("", 250, f"sees NA-2, {SERIAL}. Give .* nautilus_serial"),
        ("NA-3", 250, "NA-3 is not connected"),
        (SERIAL, 500, "nautilus_rate_hz in study.toml to 250"),
    ]:
        with pytest.raises(GazewaveError, match=message), open_device(sdk, serial, rate_hz):
            pass
    with open_device(sdk, SERIAL.lower()) as device:
        assert SERIAL in device.header.model


def test_bridge_without_the_sdk_says_how_to_install_it(tmp_path):
    if not check_sdk():
        pytest.skip("g.tec's pygds is installed, and a test must not reach a real headset")
    with start_bridge("gazewave.devices.nautilus", tmp_path, {}) as bridge:
        assert "Install g.NEEDaccess" in bridge.wait_for_message("error")["message"]


def test_check_sdk_with_unrelated_or_uninitialized_pygds_fails(monkeypatch):
    for module, expected_text in [
        (SimpleNamespace(), "not g.tec's"),
        (SimpleNamespace(GDS=FakeGds, OpenDevices=None, Initialize=None), "cannot find"),
    ]:
        monkeypatch.setitem(sys.modules, "pygds", module)
        assert expected_text in check_sdk()
    monkeypatch.setitem(sys.modules, "pygds", SimpleNamespace(GDS=FakeGds, OpenDevices={}))
    assert check_sdk() == ""


@given(st.integers(1, 40), st.integers(0, 30), st.integers(0, 30), st.integers(1, 150))
def test_counter_unwrapper_with_repeats_and_overflow_keeps_gaps(
    first_repeat_index, repeat_count, gap, split_index
):
    expected = np.r_[0:80, 80 + gap : 160 + gap].astype(float)
    raw = np.where(expected < expected[120], expected, expected - expected[120])
    raw[first_repeat_index : first_repeat_index + repeat_count] = raw[first_repeat_index - 1]
    counter = CounterUnwrapper()
    assert (
        np.r_[counter.unwrap_counter(raw[:split_index]), counter.unwrap_counter(raw[split_index:])]
        == expected
    ).all()
