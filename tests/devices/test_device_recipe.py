"""The manual's device recipe, registered in a copy of the packages and run in a real session."""

import ast
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from gazewave import api
from gazewave.session.status import SessionState
from gazewave.streams import lsl
from sessions import wait_for_end, wait_for_status

pytestmark = pytest.mark.real_time("private")

ROOT = Path(__file__).parents[2]
BRIDGE_PATH = "app/gazewave/devices/udp.py"
REGISTRY_PATH = "app/gazewave/study/settings/devices.py"
# The supervisor outlives this script, and the test then attaches to it.
CONNECT_SCRIPT = """
import sys
from gazewave import api
api.change_settings(sys.argv[1], "rig", {"gaze": "udp", "udp_port": sys.argv[2], "eeg": "none"})
status = api.connect_session(sys.argv[1], "01").wait(lambda status: status.state == "checking")
assert status.state == "checking", status.message
"""


def read_recipe_block(path):
    page = (ROOT / "docs/reference/recipes.md").read_text("utf-8")
    (code,) = re.findall(rf"```python\n(# {re.escape(path)}\n.*?)```", page, re.DOTALL)
    return code


def install_recipe(root):
    """Add the recipe's module and registry entry to copies of their packages under `root`."""
    for package in ("app/gazewave/devices", "app/gazewave/study"):
        shutil.copytree(ROOT / package, root / package)
    (root / BRIDGE_PATH).write_text(read_recipe_block(BRIDGE_PATH), "utf-8")
    *_, settings_class, entry = map(ast.unparse, ast.parse(read_recipe_block(REGISTRY_PATH)).body)
    registry, replacement_count = re.subn(
        r"(?ms)^(DEVICES = \(.*?)^\)",
        lambda match: f"{settings_class}\n{match[1]}{entry},\n)",
        (root / REGISTRY_PATH).read_text("utf-8"),
    )
    assert replacement_count == 1
    (root / REGISTRY_PATH).write_text(registry, "utf-8")


def find_free_udp_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_registered_device_recipe_streams_through_lsl(study, tmp_path):
    install_recipe(tmp_path)
    port = find_free_udp_port()
    subprocess.run(
        [sys.executable, "-c", CONNECT_SCRIPT, study.root, str(port)],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "app")},
        check=True,
    )
    session = api.attach_session(study.root)
    try:
        status = wait_for_status(session, lambda status: status.state is SessionState.CHECKING)
        assert status.devices == {"gaze": "UDP tracker, 60 Hz"}
        inlet = lsl.Inlet(status.addresses["gaze"], direct=True)
        expected = np.column_stack((np.linspace(0, 1, 30), np.linspace(0.9, 0.1, 30)))
        start_s = lsl.now_s()
        with socket.socket(type=socket.SOCK_DGRAM) as tracker:
            for index, (x, y) in enumerate(expected):
                tracker.sendto(f"{index / 60} {x} {y}".encode(), ("127.0.0.1", port))
                time.sleep(1 / 60)
        # The bridge raises the alarm once the datagrams have stopped.
        status = wait_for_status(
            session, lambda status: status.alarm and status.health["gaze"].samples == len(expected)
        )
        values, time_s = inlet.pull_numbers()
    finally:
        session.send("stop")
        session.wait(timeout_s=60)
    wait_for_end(session, SessionState.ABORTED)
    np.testing.assert_array_equal(values, expected)
    assert start_s < time_s[0] and (np.diff(time_s) > 0).all() and time_s[-1] < lsl.now_s()
    assert "the UDP tracker. Check that its program is running." in status.alarm
