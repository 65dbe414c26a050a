"""The bridge's calls against SR Research's pylink in its dummy mode, which contacts nothing."""

import inspect
import re
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gazewave import devices
from gazewave.core.errors import Cancelled, GazewaveError
from gazewave.devices.eyelink.calibration import EyeLinkCalibration
from gazewave.devices.eyelink.device import EyeLinkDevice, check_sdk
from gazewave.devices.eyelink.samples import EyeLinkSampleReader
from gazewave.simulation.eyelink_pylink import FakeEyeLinkConnection, FakePylink
from gazewave.streams import lsl

pytestmark = pytest.mark.real_time("public")


@pytest.fixture
def pylink():
    if problem := check_sdk():
        pytest.skip(problem)
    return sys.modules["pylink"]


class FakeSupervisor:
    def __init__(self):
        self.config = {"rig": {"eyelink_rate_hz": 250}, "size_px": [800, 600], "edf_name": "A1"}
        self.stopping, self.sent, self.queued_messages = threading.Event(), [], []

    def send(self, kind, **details):
        self.sent.append((kind, details))

    def drain_messages(self):
        return [self.queued_messages.pop(0)] if self.queued_messages else []


@pytest.fixture
def dummy_device(pylink):
    supervisor = FakeSupervisor()
    device = EyeLinkDevice(supervisor, pylink, host=None)
    device.open()
    yield device, supervisor
    device.close()


def list_public_names(namespace):
    return [name for name in dir(namespace) if not name.startswith("_")]


def test_names_used_by_the_bridge_exist_in_real_and_fake_pylink(pylink):
    source = "".join(
        path.read_text("utf-8") for path in Path(devices.__path__[0]).glob("eyelink/*.py")
    )
    calls = set(re.findall(r"(?<![a-z])link\.([a-z]\w+)", source))
    names = set(re.findall(r"(?<![a-z])pylink\.(\w+)", source))
    names |= set(re.findall(r'"([A-Z]+_[A-Z]+)"', source))
    assert len(calls) > 15 and len(names) > 15
    assert calls <= set(dir(pylink.EyeLink)) & set(dir(FakeEyeLinkConnection))
    assert names <= set(dir(pylink)) & set(dir(FakePylink))


def test_fake_pylink_has_the_real_constants_and_methods(pylink):
    constants = [name for name in list_public_names(FakePylink) if name.isupper()]
    assert [getattr(FakePylink, name) for name in constants] == [
        getattr(pylink, name) for name in constants
    ]
    assert set(list_public_names(FakeEyeLinkConnection)) <= set(dir(pylink.EyeLink))
    assert set(list_public_names(FakePylink.EyeLinkCustomDisplay)) <= set(
        dir(pylink.EyeLinkCustomDisplay)
    )


def test_display_callbacks_accept_the_arguments_of_pylink(pylink):
    # pylink does not call this one; only a display that shows the camera image does.
    for name in set(list_public_names(pylink.EyeLinkCustomDisplay)) - {"draw_cross_hair"}:
        expected_signature = inspect.signature(getattr(pylink.EyeLinkCustomDisplay, name))
        assert inspect.signature(getattr(EyeLinkCalibration, name)).bind(
            *expected_signature.parameters
        )


def test_real_pylink_accepts_a_session_with_a_reconnection(dummy_device, tmp_path):
    device, supervisor = dummy_device
    assert device.read() is None
    device.mark(lsl.now_s(), '{"event": "slide_on"}')
    device.close()
    assert not device.open().simulated
    first, second = (details["name"] for _, details in supervisor.sent)
    assert first == "A1.edf" != second
    result = device.perform({"task": "fetch", "folder": tmp_path, "names": [first]}, supervisor)
    # The dummy reports success and sends no file.
    assert (result["files"], len(result["failed"]), list(tmp_path.iterdir())) == ([], 2, [])


def test_real_pylink_setup_draws_the_menu_reads_keys_and_can_be_cancelled(dummy_device, capfd):
    device, supervisor = dummy_device
    # pylink discards the keys that were pending when it started.
    supervisor.queued_messages = [
        {"kind": "key", "key": key} for key in ["lshift"] * 20 + ["escape"]
    ]
    assert not device.perform({"task": "calibrate"}, supervisor)["ok"]
    assert any("C calibrates" in details.get("text", "") for _, details in supervisor.sent)
    supervisor.queued_messages = [{"kind": "cancel"}]
    with pytest.raises(Cancelled):
        device.perform({"task": "calibrate"}, supervisor)
    assert device.read() is None and "not implemented" not in capfd.readouterr().out


def test_exception_in_a_callback_does_not_crash_pylink(dummy_device):
    device, supervisor = dummy_device
    supervisor.queued_messages = [{"kind": "key"}]
    with pytest.raises(KeyError):
        device.perform({"task": "calibrate"}, supervisor)


def test_real_pylink_drift_check_draws_the_target(dummy_device):
    device, supervisor = dummy_device
    # The dummy has no such mode.
    with pytest.raises(GazewaveError, match="tracker mode"):
        device.perform({"task": "drift_check"}, supervisor)
    assert ("draw", {"target": [0.5, 0.5], "text": ""}) in supervisor.sent


def test_sample_reader_reads_real_pylink_samples(pylink):
    def create_sample(flags, gx, gy, pa):
        fields = dict.fromkeys(inspect.signature(pylink.Sample).parameters, (0, 0))
        return pylink.Sample(**fields | {"time": 7.0, "flags": flags, "gx": gx, "gy": gy, "pa": pa})

    missing, both_eyes = pylink.MISSING_DATA, pylink.SAMPLE_LEFT | pylink.SAMPLE_RIGHT
    queue = [
        create_sample(both_eyes, (200, 600), (150, 450), (900, 1100)),
        create_sample(both_eyes | 2, (missing, -80), (missing, 660), (0, 1100)),
    ]
    link = SimpleNamespace(
        getNextData=lambda: pylink.SAMPLE_TYPE if queue else 0,
        getFloatData=lambda: queue.pop(0),
        trackerTimeUsec=lambda: 9000.0,
    )
    expected = [
        [0.5, 0.5, 0.25, 0.25, 0.75, 0.75, 900, 1100, 14, 0.007],
        [-0.1, 1.1, np.nan, np.nan, -0.1, 1.1, np.nan, 1100, 15, 0.0075],
    ]
    values = EyeLinkSampleReader(pylink, link, 2000, (800, 600)).read_samples().values
    np.testing.assert_allclose(values, expected)


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        ("raise ModuleNotFoundError(name='pylink')", "needs SR Research's pylink"),
        ("class JLink: ...", "not SR Research's"),
        ("import exceptions", "could not be loaded"),
    ],
)
def test_check_sdk_with_missing_or_unrelated_pylink_says_how_to_install(
    tmp_path, source, expected_text
):
    (tmp_path / "pylink.py").write_text(source)
    code = "from gazewave.devices.eyelink.device import check_sdk; print(check_sdk())"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert expected_text in output and "pip install sr-research-pylink" in output
