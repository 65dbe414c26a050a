import contextlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lab_stream as source_module
from bridges import start_bridge
from gazewave.core.errors import GazewaveError
from gazewave.core.stream import Channel, StreamHeader
from gazewave.devices.clock import RemoteClock
from gazewave.devices.screen_gaze import GazeConverter
from gazewave.streams import lsl
from gazewave.study.settings.rig import RigSettings
from lab_stream import generate_rows, start_lab_stream, suspend_process

pytestmark = pytest.mark.real_time("public")

AMPLIFIER_HEADER = StreamHeader(
    "amp", "eeg", tuple(map(Channel, ("Fz", "Cz", "Pz", "aux"))), 250, "float32"
)
NAN = np.nan


def create_gaze_header(*channels):
    return StreamHeader(
        "eyes", "GAZE", tuple(Channel(*fields) for fields in channels), 120, "double64"
    )


class RelayHarness(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self._directory, self._network = directory, lsl.LslNetwork.create_private()

    def start_source(self, header=AMPLIFIER_HEADER, **options):
        return self.enter_context(
            start_lab_stream(header, self._network, self._directory, **options)
        )

    def start_relay(self, role="eeg", header=None, **rig):
        module, config = "gazewave.devices.lsl_relay", {"role": role, "header": header}
        return self.enter_context(
            start_bridge(module, self._directory, rig, self._network, **config)
        )

    def start_streaming_relay(self, role="eeg", **rig):
        relay = self.start_relay(role, **rig)
        relay.header = relay.connect_inlet()
        relay.wait_for_health(lambda health: health.rate_hz)
        return relay


@pytest.fixture
def harness(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(source_module.__file__).parent))
    with RelayHarness(tmp_path) as lab:
        yield lab


def compute_delay_s(relay, source, rate_hz=250):
    values, time_s = relay.read_all_samples()
    return time_s - source.start_s - values[:, -1].astype(float) / rate_hz


@pytest.mark.parametrize(("channel_format", "offset"), [("int32", 2.0**30), ("double64", 0.1)])
def test_relay_keeps_values_and_timestamps_and_applies_labels(harness, channel_format, offset):
    channels = tuple(map(Channel, "1234"))
    source = harness.start_source(
        replace(AMPLIFIER_HEADER, channels=channels, format=channel_format, simulated=True),
        offset=offset,
    )
    harness.start_source(replace(AMPLIFIER_HEADER, name="our own"), source_id="gazewave-1")
    relay = harness.start_streaming_relay(eeg_channels=("O1", "Oz", "O2", "aux"))
    health = relay.wait_for_health(lambda health: health.signals)
    assert (relay.header.type, relay.header.simulated) == ("EEG", True)
    assert (list(health.signals), health.lost, health.trouble) == (["O1", "Oz", "O2"], 0, "")
    values, _ = relay.read_all_samples()
    expected = generate_rows(int(values[0, -1]) + np.arange(len(values)), 4, offset)
    assert (values == (np.trunc(expected) if channel_format == "int32" else expected)).all()
    assert np.abs(compute_delay_s(relay, source)).max() < 0.005


def test_relay_with_ambiguous_stream_or_wrong_label_count_fails(harness):
    harness.start_source(replace(AMPLIFIER_HEADER, name="b"))
    harness.start_source(replace(AMPLIFIER_HEADER, name="a"))
    harness.start_source(replace(AMPLIFIER_HEADER, name="Unicorn", type="Data"))
    ambiguous_relay, mislabelled_relay = (
        harness.start_relay(),
        harness.start_relay(eeg_stream="a", eeg_channels=("Fz", "Cz")),
    )
    gaze_relay, named_relay = harness.start_relay("gaze"), harness.start_relay(eeg_stream="unicorn")
    assert ambiguous_relay.wait_for_message("error")["message"].startswith(
        "There are 2 EEG streams: a, b. Give"
    )
    assert (
        "has 2 names, and the stream a has 4 channels"
        in mislabelled_relay.wait_for_message("error")["message"]
    )
    assert named_relay.connect_inlet().name == "Unicorn"
    message = gaze_relay.wait_for_message("error")["message"]
    assert "no gaze stream on LSL, which has Unicorn (Data), a (eeg), b (eeg)." in message


@pytest.mark.parametrize("source_id", ["", "amp-1"])
def test_relay_after_source_crash_reports_a_fault_and_reconnects(harness, source_id):
    source = harness.start_source(source_id=source_id)
    relay = harness.start_streaming_relay()
    harness.start_source(replace(AMPLIFIER_HEADER, name="next door"))
    source.send({"kind": "crash"})
    crashed_s = lsl.now_s()
    assert "amp" in relay.wait_for_health(lambda health: health.trouble).trouble
    assert lsl.now_s() - crashed_s < 2
    # The restarted source has a different clock origin.
    source = harness.start_source(source_id=source_id, clock_s=86_400)
    health = relay.wait_for_health(lambda health: not health.trouble and health.lost)
    _, time_s = relay.read_all_samples()
    assert np.diff(time_s).min() > 0 and abs(compute_delay_s(relay, source)[-1]) < 0.05
    assert health.lost == pytest.approx(np.diff(time_s).max() * 250, abs=25)


def test_relay_reports_stall_freeze_and_clock_reset_within_two_seconds(harness):
    source = harness.start_source()
    relay = harness.start_streaming_relay()
    for message, expected_text in [
        ({"kind": "stall"}, "No EEG is arriving from the stream amp"),
        ({"kind": "freeze"}, "frozen"),
        ({"kind": "fine", "clock_s": -100}, "restarted"),
    ]:
        source.send(message)
        start_s = lsl.now_s()
        health = relay.wait_for_health(lambda health: health.trouble)
        assert expected_text in health.trouble and lsl.now_s() - start_s < 2
        source.send({"kind": "fine"})
        relay.wait_for_health(lambda health: not health.trouble)
    assert abs(compute_delay_s(relay, source)[-1]) < 0.05


def test_suspended_relay_reports_no_fault_and_no_loss(harness):
    source = harness.start_source()
    relay = harness.start_streaming_relay()
    suspend_process(relay.child, 2)
    health = relay.wait_for_health(lambda health: health.trouble or health.samples > 250 * 8)
    assert (health.trouble, health.lost) == ("", 0)
    assert (np.diff(relay.read_all_samples()[0][:, -1]) == 1).all()
    assert np.abs(compute_delay_s(relay, source)).max() < 0.005


def test_restarted_relay_waits_for_the_same_stream_and_unit(harness):
    in_volts = tuple(channel._replace(unit="volts") for channel in AMPLIFIER_HEADER.channels)
    relay = harness.start_relay(header=replace(AMPLIFIER_HEADER, type="EEG").xml)
    relay.connect_inlet()
    with start_lab_stream(
        replace(AMPLIFIER_HEADER, channels=in_volts), harness._network, harness._directory
    ):
        assert not relay.wait_for_health(lambda health: "have changed" in health.trouble).samples
    harness.start_source()
    assert relay.wait_for_health(lambda health: health.samples and not health.trouble)


def test_relay_converts_pixel_gaze_without_a_nominal_rate(harness):
    header = create_gaze_header(("x", "", "px"), ("y", "", "px"), ("number",))
    harness.start_source(replace(header, rate_hz=0), offset=500, rate_hz=120)
    relay = harness.start_streaming_relay("gaze")
    assert relay.header.labels == ["x", "y", "source_x", "source_y", "number"]
    assert (relay.header.type, relay.header.rate_hz) == ("Gaze", 120)
    values, _ = relay.read_all_samples()
    assert len(values) and (values[:, :2] == values[:, 2:4] / (1920, 1080)).all()


def test_gaze_converter_averages_the_tracked_eyes():
    header = create_gaze_header(
        *(
            (eye[0] + kind, kind, "normalized", eye)
            for eye in ("left", "right")
            for kind in ("ScreenX", "ScreenY", "Confidence")
        )
    )
    values = np.array(
        [
            [0.2, 0.4, 1, 0.4, 0.8, 1],
            [0.2, 0.4, 0, 0.4, 0.8, 1],
            [0.2, 0.4, 1, -32768, -32768, 1],
            [NAN, 0.4, 1, -1, -1, 1],
        ]
    )
    rows = GazeConverter(header, RigSettings(), (800, 600)).convert_samples(values)
    np.testing.assert_allclose(rows[:, :2], [[0.3, 0.6], [0.4, 0.8], [0.2, 0.4], [NAN, NAN]])
    np.testing.assert_array_equal(rows[:, 2:], values)


@given(st.floats(0.01, 0.99), st.floats(0.01, 0.99), st.sampled_from(["fraction", "pixels"]))
def test_gaze_converter_with_any_origin_and_unit_gives_the_same_position(x, y, unit):
    position_by_origin = {
        "top-left": (x, y),
        "bottom-left": (x, 1 - y),
        "centre": (x - 0.5, 0.5 - y),
    }
    for origin, xy in position_by_origin.items():
        rig = RigSettings(gaze_unit=unit, gaze_origin=origin)
        gaze = GazeConverter(create_gaze_header(("Gaze X",), ("Gaze Y",)), rig, (800, 600))
        rows = gaze.convert_samples(np.array([xy]) * ((800, 600) if unit == "pixels" else 1))
        np.testing.assert_allclose(rows[0, :2], (x, y))


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        ([("x",), ("y",)], "states no unit.*gaze_unit"),
        ([("x", "", "degrees"), ("y", "", "degrees")], "is in degrees.*gaze_unit"),
        ([("1",), ("2",)], r"\(1, 2\).*gaze_channels"),
        ([("a", "ScreenX"), ("b", "ScreenY"), ("c", "ScreenX")], "gaze_channels"),
    ],
)
def test_gaze_converter_with_ambiguous_channels_names_the_setting(channels, message):
    with pytest.raises(GazewaveError, match=message):
        GazeConverter(create_gaze_header(*channels), RigSettings(), (800, 600))


@given(st.integers(0, 99), st.floats(-1e5, 1e5), st.floats(-100e-6, 100e-6))
def test_sender_clock_follows_drift_without_steps(seed, offset_s, drift):
    rng, clock = np.random.default_rng(seed), RemoteClock()
    true_s = (1e6 + np.arange(40_000) / 2000).reshape(-1, 200)
    sent_s = true_s - offset_s - drift * (true_s - 1e6)
    measured_s = np.repeat((true_s - sent_s)[::20, 0] + rng.uniform(-4e-4, 4e-4, 10), 20)
    blocks = zip(sent_s, measured_s, true_s[:, -1] + rng.exponential(0.005, 200), strict=True)
    timestamps_s = np.concatenate([clock.convert_timestamps(*block) for block in blocks])
    assert np.abs(timestamps_s - true_s.ravel()).max() < 0.001
    assert np.abs(np.diff(timestamps_s) * 2000 - 1).max() < 0.25
