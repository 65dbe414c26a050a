"""The EyeLink bridge as a child process on the fake pylink, with gaze that the test publishes."""

import contextlib
import json
import threading
import time

import numpy as np
import pytest

from bridges import start_bridge
from gazewave.core.stream import Channel, StreamHeader
from gazewave.simulation.feed import SimulatedFault
from gazewave.streams import lsl

pytestmark = pytest.mark.real_time("public")

FIRST_EDF_NAME = "TEST0001.edf"
PX = 1 / 1080


class CirclingGazeFeed:
    """Gaze that circles twice a second, partly off the screen, so a position encodes its time."""

    def __init__(self, rate_hz):
        channels = tuple(map(Channel, ("x", "y", "pupil", "fault")))
        self.outlet = lsl.Outlet(StreamHeader("eyes", "Feed", channels, rate_hz, "double64", True))
        self.rate_hz, self.fault, self.is_blinking = rate_hz, SimulatedFault.NONE, False
        self.faulty_count = self.blink_sample_count = 0
        self.stop_event = threading.Event()

    @staticmethod
    def compute_position(time_s):
        angle = 4 * np.pi * time_s
        return 0.5 + 0.6 * np.column_stack((np.cos(angle), np.sin(angle)))

    def publish_samples(self):
        start_s, sent_count = lsl.now_s(), 0
        while not self.stop_event.wait(0.01):
            time_s = (
                np.arange(sent_count, int((lsl.now_s() - start_s) * self.rate_hz)) / self.rate_hz
            )
            rows = np.full((len(time_s), 4), 4.0)
            rows[:, :2], rows[:, 3] = self.compute_position(start_s + time_s), self.fault
            if self.is_blinking:
                rows[:, :3] = np.nan
                self.blink_sample_count += len(rows)
            self.faulty_count += np.count_nonzero(rows[:, 3])
            if len(rows):
                self.outlet.push_samples(rows, start_s + time_s)
            sent_count += len(rows)


@pytest.fixture
def start_eyelink(tmp_path):
    with contextlib.ExitStack() as stack:

        def start_eyelink_bridge(rate_hz=500, eyes=None, listen=True, **config):
            if eyes is None:
                eyes = CirclingGazeFeed(rate_hz)
                publisher = threading.Thread(target=eyes.publish_samples)
                publisher.start()
                stack.callback(publisher.join)
                stack.callback(eyes.stop_event.set)
            config = {
                "feed": eyes.outlet.address,
                "host_folder": str(tmp_path / "host"),
                "edf_name": "TEST0001",
            } | config
            rig = {"gaze": "eyelink", "eyelink_rate_hz": rate_hz}
            bridge = stack.enter_context(
                start_bridge("gazewave.simulation.eyelink", tmp_path, rig, **config)
            )
            if listen:
                assert bridge.wait_for_message("edf")["name"] == f"{config['edf_name']}.edf"
                bridge.connect_inlet()
                wait_for_samples(bridge)
            return bridge, eyes

        yield start_eyelink_bridge


def wait_for_samples(bridge, sample_count=100):
    """Wait for `sample_count` samples that are taken after this call."""
    since_s, deadline_s = lsl.now_s(), time.monotonic() + 30
    while (bridge.read_all_samples()[1] > since_s).sum() < sample_count:
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def send_task(bridge, task, **details):
    bridge.child.send({"kind": "perform", "task": task, **details})


def wait_for_reply(bridge):
    """Return the task's reply and its drawing requests."""
    drawings = []
    while (message := bridge.wait_for_message("draw", "performed", timeout_s=60))["kind"] == "draw":
        drawings.append(message)
    return message, drawings


def press_keys(bridge, *keys):
    for key in keys:
        bridge.child.send({"kind": "key", "key": key})


def wait_for_drawing(bridge, text=None):
    """The next target, or else the next drawing with this text."""
    while True:
        drawing = bridge.wait_for_message("draw")
        if drawing["target"] if text is None else text in drawing["text"]:
            return drawing


def download_files(bridge, directory, names):
    send_task(bridge, "fetch", folder=str(directory), names=names)
    return wait_for_reply(bridge)[0]["result"]


def compute_timestamp_errors_s(values, time_s):
    actual, expected = (
        (xy - 0.5) @ [1, 1j] for xy in (values[:, :2], CirclingGazeFeed.compute_position(time_s))
    )
    return np.angle(expected / actual) / (4 * np.pi)


@pytest.mark.parametrize("rate_hz", [250, 2000])
def test_bridge_publishes_every_sample_with_its_capture_time(start_eyelink, rate_hz):
    bridge, _ = start_eyelink(rate_hz)
    header = bridge.inlet.header
    assert (header.name, header.type, header.simulated) == ("EyeLink (simulated)", "Gaze", True)
    assert (header.labels[:2], header.rate_hz) == (["x", "y"], rate_hz)
    health = bridge.wait_for_health(lambda health: health.samples > 3 * rate_hz and health.rate_hz)
    values, time_s = bridge.read_all_samples()
    assert health.lost == 0 and health.rate_hz == pytest.approx(rate_hz, rel=0.01)
    assert set(np.diff(values[:, header.counter_column])) == {1}
    assert (np.diff(time_s) > 0).all()
    # The eyes are published up to 10 ms late, which must not show.
    assert np.percentile(np.abs(compute_timestamp_errors_s(values, time_s)), 95) < 0.0005
    assert values[:, :2].min() == pytest.approx(-0.1, abs=PX)
    column = dict(zip(header.labels, values.T, strict=True))
    assert (column["right_x"] == column["x"]).all() and np.isnan(column["left_x"]).all()
    assert set(column["right_pupil"]) == {4000} and np.isnan(column["left_pupil"]).all()


def test_blink_is_nan_but_not_counted_as_lost(start_eyelink):
    bridge, eyes = start_eyelink()
    eyes.is_blinking = True
    wait_for_samples(bridge, 200)
    eyes.is_blinking = False
    wait_for_samples(bridge)
    values, _ = bridge.read_all_samples()
    assert np.isnan(values[:, :8]).all(axis=1).sum() == eyes.blink_sample_count > 0
    assert bridge.wait_for_health(lambda health: health.samples >= len(values)).lost == 0


@pytest.mark.parametrize(
    ("fault", "expected_text"),
    [
        (SimulatedFault.STALL, "No gaze"),
        (SimulatedFault.FREEZE, "frozen"),
        (SimulatedFault.UNPLUG, "link"),
    ],
)
def test_fault_is_reported_within_two_seconds_and_clears(start_eyelink, fault, expected_text):
    bridge, eyes = start_eyelink(2000)
    bridge.wait_for_health(lambda health: health.samples > 1000 and not health.trouble)
    eyes.fault, start_s = fault, lsl.now_s()
    health = bridge.wait_for_health(lambda health: health.trouble)
    assert lsl.now_s() - start_s < 2
    assert expected_text in health.trouble and "the simulated EyeLink" in health.trouble
    eyes.fault = SimulatedFault.NONE
    wait_for_samples(bridge, 1000)
    values, time_s = bridge.read_all_samples()
    health = bridge.wait_for_health(
        lambda health: health.samples >= len(values) and not health.trouble
    )
    is_tracked = np.isfinite(values[:, 0])
    assert is_tracked[-1] and (np.diff(time_s) > 0).all()
    assert (
        np.percentile(
            np.abs(compute_timestamp_errors_s(values[is_tracked], time_s[is_tracked])), 95
        )
        < 0.0005
    )
    if fault == SimulatedFault.STALL:
        assert health.lost == eyes.faulty_count
    elif fault == SimulatedFault.FREEZE:
        assert (~is_tracked).sum() == eyes.faulty_count
    else:
        assert health.lost >= eyes.faulty_count and (np.diff(values[:, -1]) < 0).sum() == 1


def test_unattended_calibration_validates_and_resumes_recording(start_eyelink):
    bridge, _ = start_eyelink()
    send_task(bridge, "calibrate", unattended=True)
    reply, drawings = wait_for_reply(bridge)
    assert reply["result"]["ok"] and "validation passed" in reply["result"]["summary"]
    targets = [tuple(drawing["target"]) for drawing in drawings if drawing["target"]]
    assert len(set(targets)) == 9 and targets[:9] == targets[9:] and targets[0] == (0.5, 0.5)
    assert (drawings[-1]["target"], drawings[-1]["text"]) == (None, "")
    wait_for_samples(bridge)
    count = len(bridge.read_all_samples()[0])
    health = bridge.wait_for_health(lambda health: health.samples >= count)
    assert (health.lost, health.trouble) == (0, "")


def test_manual_calibration_passes_only_after_validation(start_eyelink):
    bridge, _ = start_eyelink()
    for keys, ok, expected_text in (
        ("c", False, "not validated"),
        ("v", True, "validation passed"),
    ):
        send_task(bridge, "calibrate")
        wait_for_drawing(bridge, "C calibrates")
        press_keys(bridge, "lshift", keys)
        wait_for_drawing(bridge)
        press_keys(bridge, "space")
        wait_for_drawing(bridge, expected_text)
        press_keys(bridge, "return", "escape")
        result = wait_for_reply(bridge)[0]["result"]
        assert result["ok"] == ok and expected_text in result["summary"]


def test_calibration_without_tracked_eyes_fails(start_eyelink):
    bridge, eyes = start_eyelink()
    eyes.is_blinking = True
    wait_for_samples(bridge)
    send_task(bridge, "calibrate", unattended=True)
    result = wait_for_reply(bridge)[0]["result"]
    assert not result["ok"] and "0 of 9" in result["summary"]


def test_drift_check_passes_fails_and_times_out(start_eyelink):
    bridge, eyes = start_eyelink()
    for key, ok in (("space", True), ("escape", False)):
        send_task(bridge, "drift_check")
        assert wait_for_drawing(bridge)["target"] == [0.5, 0.5]
        press_keys(bridge, key)
        assert wait_for_reply(bridge)[0]["result"]["ok"] == ok
    for eyes.is_blinking in (False, True):
        wait_for_samples(bridge, 500)
        send_task(bridge, "drift_check", unattended=True)
        assert wait_for_reply(bridge)[0]["result"]["ok"] != eyes.is_blinking


@pytest.mark.parametrize("task", ["calibrate", "drift_check"])
def test_cancelled_task_clears_the_screen_and_resumes_recording(start_eyelink, task):
    bridge, _ = start_eyelink()
    send_task(bridge, task)
    bridge.wait_for_message("draw")
    bridge.child.send({"kind": "cancel"})
    reply, drawings = wait_for_reply(bridge)
    assert "cancelled" in reply["error"] and (drawings[-1]["target"], drawings[-1]["text"]) == (
        None,
        "",
    )
    wait_for_samples(bridge)


def test_calibration_with_lost_link_fails_and_reconnects(start_eyelink):
    bridge, eyes = start_eyelink()
    send_task(bridge, "calibrate", unattended=True)
    wait_for_drawing(bridge)
    eyes.fault = SimulatedFault.UNPLUG
    assert "link cable" in wait_for_reply(bridge)[0]["error"]
    eyes.fault = SimulatedFault.NONE
    wait_for_samples(bridge)


def test_edf_markers_are_complete_and_backdated(start_eyelink, tmp_path):
    bridge, _ = start_eyelink()
    values, time_s = bridge.read_all_samples()
    texts = [json.dumps({"event": "slide_on", "word": word}) for word in ("grün 5%s", "long" * 70)]
    for text in texts:
        bridge.child.send({"kind": "marker", "time_s": time_s[-50], "text": text})
    assert download_files(bridge, tmp_path / "étude", [FIRST_EDF_NAME]) == {
        "files": [FIRST_EDF_NAME],
        "failed": [],
    }
    lines = (tmp_path / "étude" / FIRST_EDF_NAME).read_text().splitlines()
    coordinates, *messages = [line[4:].split(" ", 2) for line in lines if line.startswith("MSG")]
    assert "SIMULATED" in lines[0] and coordinates[1:] == ["DISPLAY_COORDS", "0 0 1919 1079"]
    assert "".join(text.removeprefix("...") for _, _, text in messages) == "".join(texts)
    times_ms = [int(sent_ms) - int(offset_ms) for sent_ms, offset_ms, _ in messages]
    assert min(times_ms) == pytest.approx(1000 * values[-50, -1], abs=2)


def test_reconnection_and_restart_keep_and_download_every_edf(start_eyelink, tmp_path):
    bridge, eyes = start_eyelink()
    eyes.fault = SimulatedFault.UNPLUG
    bridge.wait_for_health(lambda health: health.trouble)
    first_content = (tmp_path / "host" / FIRST_EDF_NAME).read_bytes()
    eyes.fault = SimulatedFault.NONE
    second_name = bridge.wait_for_message("edf")["name"]
    bridge.child.stop()
    bridge, _ = start_eyelink(eyes=eyes, edf_name="TEST0002")
    names = [FIRST_EDF_NAME, second_name, "TEST0002.edf"]
    # The bridge adds the file that the request does not name.
    assert download_files(bridge, tmp_path / "out", names[:2]) == {"files": names, "failed": []}
    copies, originals = (
        {path.name: path.read_bytes() for path in (tmp_path / directory).iterdir()}
        for directory in ("out", "host")
    )
    assert copies == originals and len(copies) == 3 and copies[FIRST_EDF_NAME] == first_content


def test_failed_download_reports_the_reason_and_can_be_retried(start_eyelink, tmp_path):
    bridge, _ = start_eyelink()
    (directory := tmp_path / "out").mkdir()
    (directory / FIRST_EDF_NAME).write_text("another participant")
    result = download_files(bridge, directory, ["GONE.edf", "../up.edf", FIRST_EDF_NAME])
    assert result["files"] == []
    reasons = ("cannot open", "8 letters", "has its name")
    assert all(
        expected_text in message
        for expected_text, message in zip(reasons, result["failed"], strict=True)
    )
    assert [path.read_text() for path in directory.iterdir()] == ["another participant"]
    assert (
        "was not copied"
        in download_files(bridge, directory / FIRST_EDF_NAME, [FIRST_EDF_NAME])["failed"][0]
    )
    for _ in range(2):
        assert download_files(bridge, tmp_path / "again", [FIRST_EDF_NAME]) == {
            "files": [FIRST_EDF_NAME],
            "failed": [],
        }


def test_download_from_unplugged_tracker_succeeds_on_retry(start_eyelink, tmp_path):
    bridge, eyes = start_eyelink()
    eyes.fault = SimulatedFault.UNPLUG
    bridge.wait_for_health(lambda health: health.trouble)
    send_task(bridge, "fetch", folder=str(tmp_path / "out"), names=[FIRST_EDF_NAME])
    assert "Could not reach" in wait_for_reply(bridge)[0]["error"]
    eyes.fault = SimulatedFault.NONE
    wait_for_samples(bridge)
    assert FIRST_EDF_NAME in download_files(bridge, tmp_path / "out", [FIRST_EDF_NAME])["files"]


def test_unsupported_rate_is_rejected_before_creating_an_edf(start_eyelink, tmp_path):
    bridge, _ = start_eyelink(2000, eyes=CirclingGazeFeed(1000), listen=False)
    assert "is 1000 Hz, not 2000 Hz" in bridge.wait_for_message("error")["message"]
    assert not (tmp_path / "host").exists()


def test_invalid_edf_name_is_rejected(start_eyelink):
    bridge, _ = start_eyelink(listen=False, edf_name="much too long")
    assert "8 letters" in bridge.wait_for_message("error")["message"]


@pytest.mark.parametrize("size_px", [(3840, 2160), (5120, 1440)])
def test_gaze_on_a_wide_screen_does_not_saturate(start_eyelink, size_px):
    bridge, _ = start_eyelink(size_px=size_px)
    wait_for_samples(bridge, 300)
    values, _ = bridge.read_all_samples()
    assert values[:, 0].max() == pytest.approx(1.1, abs=PX)
    # The eyes move on a circle, so its radius checks every sample whatever its timestamp.
    np.testing.assert_allclose(np.hypot(*(values[:, :2] - 0.5).T), 0.6, atol=PX)
