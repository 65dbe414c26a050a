"""Measure whether a session keeps up with its streams. It needs a display, such as `xvfb-run`.

    python tests/benchmarks/recording.py long [MINUTES] [--window]
    python tests/benchmarks/recording.py window [PROTOCOL]

`long` runs a real session on noise from two other processes: 256 channels at 2 kHz, and gaze at 1
kHz. `window` runs a default simulated session from the GUI, with its live views.
"""

import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyxdf

from gazewave import api
from gazewave.core.stream import Channel, StreamHeader
from gazewave.session.status import SessionState
from gazewave.streams import lsl

_TRIAL_S = 10.0


def send_stream(name, kind):
    """Stream noise as a third-party program would. The last channel is a sample counter."""
    lsl.join_network(lsl.LslNetwork())
    if kind == "EEG":
        channels = [Channel(f"E{n}", "EEG", "microvolts") for n in range(256)]
        rate_hz = 2000
        centre = 0
        sd = 10
    else:
        channels = [Channel(axis, f"Screen{axis.upper()}", "normalized") for axis in "xy"]
        rate_hz = 1000
        centre = 0.5
        sd = 0.001
    channels.append(Channel("counter", "Counter"))
    outlet = lsl.Outlet(StreamHeader(name, kind, tuple(channels), rate_hz, "float32"), name)
    noise = np.random.default_rng(0).normal(centre, sd, (4000, len(channels))).astype("f4")
    block_size = rate_hz // 50
    start_s = lsl.now_s()
    for first in range(0, 2**24, block_size):
        sample_indices = np.arange(first, first + block_size)
        time.sleep(max(0, start_s + sample_indices[-1] / rate_hz - lsl.now_s()))
        block = noise[sample_indices % len(noise)]
        block[:, -1] = sample_indices
        outlet.push_samples(block, start_s + sample_indices / rate_hz)


class MonitoredWindow:
    """The real main window, with a timer whose delays measure how long the GUI was unresponsive."""

    def __init__(self, study):
        import gazewave.gui  # noqa: F401, I001
        from PySide6.QtCore import Qt, QTimer
        from PySide6.QtWidgets import QApplication

        from gazewave.gui.main_window import MainWindow

        self.application = QApplication()
        self.application.setStyle("Fusion")
        self.window = MainWindow(api.open_study(study.root))
        self.window.show()
        self.window.show_page("Session")
        self.page = self.window.pages["Session"]
        self._ticks_s = []
        self._timer = QTimer(interval=5, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(lambda: self._ticks_s.append(time.perf_counter()))
        self.run_event_loop(1)
        self._timer.start()

    def run_event_loop(self, seconds):
        from PySide6.QtCore import QEventLoop, QTimer

        loop = QEventLoop()
        QTimer.singleShot(round(1000 * seconds), loop.quit)
        loop.exec()

    def wait_until(self, condition):
        while not condition():
            self.run_event_loop(0.1)

    def report_freezes(self):
        gaps_ms = 1000 * np.diff(self._ticks_s)
        print(
            f"window: longest freeze {gaps_ms.max():.0f} ms, 99.9% under "
            f"{np.percentile(gaps_ms, 99.9):.0f} ms, {(gaps_ms >= 100).sum()} of 100 ms or more "
            f"in {gaps_ms.sum() / 1000:.0f} s, at",
            (np.cumsum(gaps_ms)[gaps_ms >= 100] / 1000).round(1),
        )
        self.window.close()


def report_samples(recording):
    """Print the breaks in each stream's sample counter, as read by pyxdf."""
    (path,) = recording.parts
    columns = {}
    counters = {}

    def extract_counter(values, timestamps, header, stream_id):
        if not isinstance(values, list):
            channels = header["info"]["desc"][0]["channels"][0]["channel"]
            if stream_id not in columns:
                columns[stream_id] = [c["label"] for c in channels].index(["counter"])
            name = header["info"]["name"][0]
            counters.setdefault(name, []).append(values[:, columns[stream_id]].copy())
        return values[:0], timestamps[:0], header

    pyxdf.load_xdf(path, on_chunk=extract_counter, dejitter_timestamps=False)
    for name, chunks in counters.items():
        steps = np.diff(np.concatenate(chunks))
        print(f"{name}: {len(steps) + 1:,} samples, {(steps != 1).sum()} breaks in its counter")
    print(f"{path.stat().st_size / 1e9:.2f} GB;", *recording.read_verdict().reasons)


def run_long_session(study, minutes, with_window):
    names = {kind: f"{kind} {secrets.token_hex(3)}" for kind in ("EEG", "Gaze")}
    rig = {"gaze": "lsl", "gaze_stream": names["Gaze"], "eeg_stream": names["EEG"]}
    api.change_settings(study.root, "rig", rig)
    senders = [subprocess.Popen([sys.executable, __file__, "send", n, k]) for k, n in names.items()]
    try:
        settings = {"trials": round(60 * minutes / _TRIAL_S), "practice_trials": 0}
        session = api.connect_session(study.root, "noise", settings=settings)
        session.do("start", "A benchmark")
        window = MonitoredWindow(study) if with_window else None
        memory_mb = {}
        cpu_s = {}
        start_s = time.monotonic()
        current_process = psutil.Process()
        while (status := session.status).state in (SessionState.RUNNING, SessionState.PAUSED):
            if status.waits_for_space:
                session.send("space")
            for child in current_process.children(recursive=True):
                command_line = child.cmdline()
                if "-m" in command_line:
                    name = f"{command_line[-1]} {child.pid}"
                    memory_mb.setdefault(name, []).append(child.memory_info().rss / 1e6)
                    cpu_s[name] = sum(child.cpu_times()[:2])
            if window:
                window.run_event_loop(1)
            else:
                session.wait(lambda status: status.state is SessionState.SAVING, 1)
        end_s = time.monotonic()
        session.wait(lambda status: status.verdict)
        print(f"verdict after {time.monotonic() - end_s:.1f} s; {session.wait().message}")
    finally:
        for sender in senders:
            sender.kill()
    print(f"{(end_s - start_s) / 60:.1f} min. MB at a tenth, half and the end; fraction of a core:")
    for name, sizes in memory_mb.items():
        sampled_mb = np.array(sizes)[[len(sizes) // 10, len(sizes) // 2, -1]].round()
        print(f"  {name}: {sampled_mb}, {cpu_s[name] / (end_s - start_s):.0%}")
    if window:
        window.report_freezes()


def run_gui_session(study, protocol):
    api.add_participant(study.root, "sim01", simulated=True)
    window = MonitoredWindow(study)
    page = window.page
    page.setup.protocol.protocol_combo.setCurrentText(protocol)
    page.connect_button.click()
    window.wait_until(page.view.check_panel.prepare_button.isVisible)
    page.view.check_panel.prepare_button.click()
    window.wait_until(
        lambda: page.view.quality.validation.path and page.view.check_panel.start_button.isEnabled()
    )
    window.run_event_loop(3)
    page.view.check_panel.start_button.click()
    window.wait_until(lambda: page.session and page.session.status.state is SessionState.SAVING)
    end_s = time.monotonic()
    window.wait_until(page.verdict_panel.isVisible)
    print(f"verdict after {time.monotonic() - end_s:.1f} s")
    window.wait_until(page.verdict_panel.next_session_button.isEnabled)
    window.report_freezes()


if __name__ == "__main__":
    action, *rest = [word for word in sys.argv[1:] if word != "--window"]
    if action == "send":
        send_stream(*rest)
    with tempfile.TemporaryDirectory() as directory:
        study = api.new_study(Path(directory) / "study")
        if action == "long":
            run_long_session(study, float(rest[0]) if rest else 30, "--window" in sys.argv)
        else:
            run_gui_session(study, rest[0] if rest else "stroop")
        report_samples(study.list_recordings()[0])
