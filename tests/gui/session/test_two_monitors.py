"""A real participant's session from the GUI, on an X server with two monitors and Openbox."""

import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from gazewave import api
from gazewave.session.status import SessionState
from lab_devices import start_amplifier
from one_node_slurm import wait_until
from sessions import wait_for_end, wait_for_status

pytestmark = pytest.mark.real_time("public")

WIDTH_PX, HEIGHT_PX = 1366, 768
PARTICIPANT_TITLE = "participant's screen|PsychoPy"
GUI_SCRIPT = """
import sys
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication
from gazewave import api
from gazewave.gui.main_window import MainWindow
application, window = QApplication(), MainWindow(api.open_study(sys.argv[1]))
window.move(0, 0)
window.showMaximized()
window.show_page("Session")
window.pages["Session"].setup.protocol.protocol_combo.setCurrentText("stroop-keys")
print(int(window.winId()), flush=True)
QTimer.singleShot(500, window.pages["Session"].connect_button.click)
application.exec()
"""


@pytest.fixture
def start_process():
    with ExitStack() as stack:

        def start(*command):
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield start


@pytest.fixture
def two_monitors(start_process, monkeypatch):
    if missing := [name for name in ("Xvfb", "openbox", "xrandr") if not shutil.which(name)]:
        pytest.skip(f"No {', '.join(missing)}: run `python3 packaging/bootstrap.py test`.")
    size = f"{2 * WIDTH_PX}x{HEIGHT_PX}x24"
    server = start_process(
        "Xvfb", "-displayfd", "1", "-screen", "0", size, "-nolisten", "tcp", "-noreset"
    )
    monkeypatch.setenv("DISPLAY", f":{int(server.stdout.readline())}")
    for index, output in enumerate(("screen", "none")):
        geometry = f"{WIDTH_PX}/361x{HEIGHT_PX}/203+{index * WIDTH_PX}+0"
        subprocess.run(["xrandr", "--setmonitor", f"monitor{index}", geometry, output], check=True)
    start_process("openbox", "--sm-disable")
    wait_until(lambda: run_xdotool("get_num_desktops"))


def run_xdotool(*arguments):
    command = ["xdotool", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def get_horizontal_extent_px(window):
    geometry = dict(
        line.split("=") for line in run_xdotool("getwindowgeometry", "--shell", window).split()
    )
    return int(geometry["X"]), int(geometry["X"]) + int(geometry["WIDTH"])


def find_participant_window():
    return run_xdotool("search", "--onlyvisible", "--name", PARTICIPANT_TITLE)


def test_session_on_two_monitors_leaves_gui_visible_and_escape_working(
    study, two_monitors, start_process
):
    stream_name = secrets.token_hex(4)
    api.change_settings(study.root, "rig", {"gaze": "none", "eeg_stream": stream_name})
    api.add_participant(study.root, "01", screening={"consent": True})
    with start_amplifier(stream_name):
        gui = start_process(sys.executable, "-c", GUI_SCRIPT, study.root)
        gui_window = gui.stdout.readline().strip()
        session = wait_until(lambda: api.attach_session(study.root))
        try:
            wait_for_status(session, lambda status: status.state is SessionState.CHECKING)
            assert get_horizontal_extent_px(find_participant_window()) == (0, WIDTH_PX)
            assert get_horizontal_extent_px(gui_window) == (WIDTH_PX, 2 * WIDTH_PX)

            # A terminal cannot be moved, so Esc in the idle window uncovers it.
            run_xdotool("mousemove", 100, 100, "click", 1, "sleep", 0.3, "key", "Escape")
            wait_until(lambda: not find_participant_window(), 20)

            session.do("start", "The monitors are virtual")
            wait_for_status(session, lambda status: status.waits_for_space)
            run_xdotool("mousemove", WIDTH_PX + 100, HEIGHT_PX - 100, "click", 1, "sleep", 0.3)
            run_xdotool("windowfocus", "--sync", gui_window, "key", "Escape")
            time.sleep(1)
            assert session.status.state is SessionState.RUNNING
            run_xdotool("key", "Escape")
            wait_for_status(session, lambda status: status.state is not SessionState.RUNNING, 20)
            assert "stopped with Esc" in wait_for_end(session, SessionState.ABORTED).message
        finally:
            session.send("stop")
            session.wait(timeout_s=60)
