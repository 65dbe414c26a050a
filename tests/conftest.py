import os

# Test processes run side by side, and threads that wait for each other would stall them all.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import gazewave.gui  # noqa: F401  Selects the Qt binding before anything imports one.
from gazewave import api
from gazewave.streams import lsl

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

# While sessions run, a test at low priority may get a tenth of a core.
_LOW_PRIORITY_TIMEOUT_S = 1800
_EXCLUSIVE_TIMEOUT_S = 300
# epoll takes its timeout as a 32-bit number of milliseconds.
_MAX_SOCKET_TIMEOUT_S = 2**31 // 1000


def pytest_configure(config):
    """Isolate the tests from the user's display, home directory and network."""
    home = tempfile.TemporaryDirectory(prefix="gazewave-tests-")
    config.add_cleanup(home.cleanup)
    os.environ.update(XDG_DATA_HOME=home.name, XDG_CACHE_HOME=home.name, XDG_STATE_HOME=home.name)
    os.environ["no_proxy"] = "*"
    # A larger value makes huggingface_hub raise OverflowError whenever it has to reconnect.
    if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > _MAX_SOCKET_TIMEOUT_S:
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(_MAX_SOCKET_TIMEOUT_S)
    # With an empty configuration, Slurm's clients cannot reach the user's cluster.
    os.environ["SLURM_CONF"] = os.devnull
    # A developer's own lsl_api.cfg may name peers on the lab's network.
    lsl_config = Path(home.name, "lsl_api.cfg")
    lsl_config.touch()
    os.environ["LSLAPICFG"] = str(lsl_config)
    lsl.join_network(lsl.LslNetwork.create_private())
    # A shell's background jobs ignore Ctrl+C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    is_controller = config.getoption("numprocesses") and not hasattr(config, "workerinput")
    if sys.platform == "linux" and not is_controller:
        _start_virtual_display(config)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign each test to an xdist group, and order the groups.

    Real-time tests mostly wait, so their two groups run beside the CPU-bound test files.
    """
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_find_real_time_group(item) or item.path.stem))
        if not _find_real_time_group(item):
            item.add_marker(pytest.mark.timeout(_LOW_PRIORITY_TIMEOUT_S))
    # A worker cannot raise its priority again, so the real-time groups are assigned first. The
    # long-running files follow. The exclusive test precedes them all.
    items.sort(
        key=lambda item: (
            item.get_closest_marker("exclusive") is None,
            _find_real_time_group(item) is None,
            item.get_closest_marker("long_running") is None,
        )
    )


def _find_real_time_group(item):
    marker = item.get_closest_marker("real_time")
    return marker.args[0] if marker else None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Delay each worker's first test until the test that is marked `exclusive` has ended."""
    if not hasattr(item.config, "workerinput"):
        return (yield)
    end_file = Path(item.config.getoption("basetemp")).parent / "exclusive-test-ended"
    first_item = item.session.items[0]
    if first_item.get_closest_marker("exclusive") and item is not first_item:
        deadline_s = time.monotonic() + _EXCLUSIVE_TIMEOUT_S
        while not end_file.exists() and time.monotonic() < deadline_s:
            time.sleep(0.2)
    try:
        return (yield)
    finally:
        end_file.touch()


def pytest_runtest_setup(item):
    """Lower the priority of a worker that computes, in favour of the real-time groups."""
    is_worker = hasattr(item.config, "workerinput")
    if is_worker and not _find_real_time_group(item) and hasattr(os, "nice"):
        os.nice(19)


def _start_virtual_display(config):
    if not shutil.which("Xvfb"):
        raise pytest.UsageError("The tests need Xvfb: run `python3 packaging/bootstrap.py test`.")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1366x768x24", "-nolisten", "tcp"]
    # The server outlives pytest by a moment, since Qt aborts if its display closes first.
    xvfb = subprocess.Popen(
        [*command, "-terminate", "2"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    os.environ.update(DISPLAY=f":{int(xvfb.stdout.readline())}", QT_QPA_PLATFORM="xcb")
    os.environ.pop("WAYLAND_DISPLAY", None)
    config.xvfb = xvfb


@pytest.fixture(scope="session", autouse=True)
def _keep_display_open(qapp):
    """Keep one client connected for the whole run, since Xvfb exits with its last one."""
    qapp.setStyle("Fusion")


@pytest.fixture
def study(tmp_path):
    return api.new_study(tmp_path / "étude one")


@pytest.fixture(scope="session")
def shared_demo(tmp_path_factory, worker_id):
    """A preprocessed simulated study. Tests that modify it use `demo` instead."""
    directory = tmp_path_factory.getbasetemp()
    # The first worker creates it for all of them.
    original = (directory if worker_id == "master" else directory.parent) / "original-demo"
    with FileLock(original.with_suffix(".lock")):
        api.make_demo(original, participants=3)
    return api.open_study(shutil.copytree(original, tmp_path_factory.mktemp("demo") / "demo"))


@pytest.fixture
def demo(shared_demo, tmp_path):
    return api.open_study(shutil.copytree(shared_demo.root, tmp_path / "moved démo"))
