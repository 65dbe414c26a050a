from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from gazewave.devices.eyelink.device import EyeLinkDevice
from gazewave.simulation.eyelink_host import SimulatedHostPc
from gazewave.simulation.eyelink_pylink import FakeEyeLinkConnection, FakePylink

pytestmark = pytest.mark.real_time("public")


@pytest.mark.parametrize(
    ("size_px", "expected_prescale"),
    [((1024, 768), 10), ((1500, 1000), 10), ((1920, 1080), 7), ((2160, 3840), 3)],
)
def test_open_sets_the_prescale_for_the_longer_side(
    tmp_path, monkeypatch, size_px, expected_prescale
):
    commands = []
    monkeypatch.setattr(
        FakeEyeLinkConnection, "sendCommand", lambda _, command: commands.append(command)
    )
    feed = SimpleNamespace(pull_numbers=lambda: (np.empty((0, 4)), np.empty(0)))
    config = {"rig": {"eyelink_rate_hz": 500}, "size_px": size_px, "edf_name": "TEST0001"}
    parent = SimpleNamespace(config=config, send=lambda *_, **__: None)
    with closing(
        EyeLinkDevice(parent, FakePylink(SimulatedHostPc(feed, 500, tmp_path)), "simulated")
    ) as tracker:
        tracker.open()
    assert f"screen_write_prescale = {expected_prescale}" in commands
