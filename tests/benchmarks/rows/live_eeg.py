"""Measure the CPU time of a frame: pulling from LSL, filtering, and painting all 64 traces.

Another process sends a noisy sine wave of a different frequency on each channel, at 500 Hz or 5
kHz. Both viewers filter from 1 to 40 Hz, plot on 640×520 pixels, and target 60 frames a second.
"""

import json
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np

WORK = "a frame of live EEG, 64 channels, 10 s shown"
PEER = "mne-lsl's viewer"
TARGET = "2×, and 60 frames a second"
PACKAGES = ("mne-lsl", "PySide6-Essentials")

_FREQUENCIES_HZ = 3 + np.arange(64) / 10
_WAVE_UV = 20
_NOISE_UV = 10
_PLOT_PX = 640, 520
_FRAME_S = 1 / 60
_WARM_UP_S = 11
_TIMED_S = 5
_LOOPBACK_CONFIG = """
[ports]
IPv6 = disable
[multicast]
ResolveScope = machine
MachineAddresses = {127.0.0.1}
ListenAddress = 127.0.0.1
Interfaces = {127.0.0.1}
TTLOverride = 0
[lab]
KnownPeers = {127.0.0.1}
SessionID = """


def prepare_inputs(directory, scale):
    (directory / "sender.json").write_text(json.dumps([sys.executable, __file__, str(500 * scale)]))


def _send_waves(rate_hz, session):
    from gazewave.core.stream import Channel, StreamHeader
    from gazewave.streams import lsl

    lsl.join_network(lsl.LslNetwork(session))
    channels = tuple(Channel(f"E{n}", "EEG", "microvolts") for n in range(len(_FREQUENCIES_HZ)))
    outlet = lsl.Outlet(StreamHeader("waves", "EEG", channels, rate_hz, "float32", simulated=True))
    time_s = np.arange(10 * rate_hz) / rate_hz
    values_uv = _WAVE_UV * np.sin(2 * np.pi * np.outer(time_s, _FREQUENCIES_HZ))
    values_uv += np.random.default_rng(0).normal(0, _NOISE_UV, values_uv.shape)
    block_size = rate_hz // 125
    start_s = lsl.now_s()
    for first in range(0, 120 * rate_hz, block_size):
        sample_indices = np.arange(first, first + block_size)
        time.sleep(max(0, start_s + sample_indices[-1] / rate_hz - lsl.now_s()))
        outlet.push_samples(
            values_uv[sample_indices % len(time_s)].astype("f4"), start_s + sample_indices / rate_hz
        )


@contextmanager
def _run_sender(directory):
    session = secrets.token_hex(16)
    with subprocess.Popen([*json.loads((directory / "sender.json").read_text()), session]) as child:
        try:
            yield session
        finally:
            child.kill()


def _measure_frames(application, draw_frame, seconds):
    """Return the CPU time per frame over all threads, and the frame rate in Hz."""
    start_s = time.perf_counter()
    start_cpu_s = time.process_time()
    frame_count = 0
    while (now_s := time.perf_counter() - start_s) < seconds:
        time.sleep(max(0, frame_count * _FRAME_S - now_s))
        draw_frame()
        # The first call processes the scene's changes, and the second paints them.
        application.processEvents()
        application.processEvents()
        frame_count += 1
    return (time.process_time() - start_cpu_s) / frame_count, (frame_count - 1) / now_s


def _measure_viewer(application, draw_frame, get_traces):
    _measure_frames(application, draw_frame, _WARM_UP_S)
    frame_s, rate_hz = _measure_frames(application, draw_frame, _TIMED_S)
    waves = []
    for time_s, values_uv in get_traces():
        resampled_uv = np.interp(time_s[-1] - np.arange(0, 9, 0.01), time_s, values_uv)
        amplitudes_uv = (
            np.abs(np.fft.rfft(resampled_uv - resampled_uv.mean(), 10_000)) * 2 / len(resampled_uv)
        )
        waves.append((amplitudes_uv.argmax() / 100, amplitudes_uv.max(), np.ptp(time_s)))
    return frame_s, {"rate_hz": rate_hz, "waves": waves}


def run_gazewave(directory):
    import gazewave.gui  # noqa: F401, I001
    from concurrent.futures import ThreadPoolExecutor

    from PySide6.QtWidgets import QApplication

    from gazewave.gui.live.eeg import LiveEeg
    from gazewave.streams import lsl
    from gazewave.streams.live import LiveStream

    application = QApplication()
    view = LiveEeg()
    view.resize(920, 600)
    view.show()
    view._plot.setFixedSize(*_PLOT_PX)
    for button in (
        *[view.count_stepper.increase_button] * 2,
        view.highpass_stepper.increase_button,
        *[view.lowpass_stepper.decrease_button] * 3,
    ):
        button.click()
    assert (view.count_stepper.value, view.highpass_stepper.value, view.lowpass_stepper.value) == (
        64,
        1,
        40,
    )
    with _run_sender(directory) as session, ThreadPoolExecutor(1) as background:
        lsl.join_network(lsl.LslNetwork(session))
        stream = LiveStream(background)
        (address,) = lsl.find_streams("name", "waves", 30)
        while not stream.header:
            stream.read_samples(address)
        view.set_stream(stream.header)

        def draw_frame():
            values, time_s = stream.read_samples(address)
            if len(time_s):
                view.append_samples(time_s, values)
            view.refilter_if_needed()
            view.draw(lsl.now_s())
            view.draw_spectrum(lsl.now_s())

        def get_traces():
            return [
                (view.traces.time_s, y * view.spacing_stepper.value) for y in view.traces.heights.T
            ]

        return _measure_viewer(application, draw_frame, get_traces)


def run_peer(directory):
    from mne_lsl import lsl
    from mne_lsl.stream_viewer.control_gui.control_eeg import ControlGUI_EEG
    from mne_lsl.stream_viewer.scope.scope_eeg import ScopeEEG
    from qtpy.QtWidgets import QApplication

    with _run_sender(directory) as session:
        lsl.set_config_content(f"[log]\nlevel = -3{_LOOPBACK_CONFIG}{session}\n")
        # The same setup as `StreamViewer.start`, without its event loop.
        inlet = lsl.StreamInlet(lsl.resolve_streams(30, name="waves")[0])
        inlet.open_stream()
        application = QApplication([])
        control = ControlGUI_EEG(ScopeEEG(inlet))
        control.scope.apply_car = False
        backend = control.backend
        control.hide()
        backend._timer.stop()
        backend._win.setFixedSize(*_PLOT_PX)
        return _measure_viewer(
            application,
            backend._update_loop,
            lambda: [p.getData() for p in backend._plots.values()],
        )


def compare_results(result, peer_result):
    (hz, uv, span_s), (peer_hz, peer_uv, peer_span_s) = (
        np.transpose(side["waves"]) for side in (result, peer_result)
    )
    np.testing.assert_allclose([hz, peer_hz], [_FREQUENCIES_HZ, _FREQUENCIES_HZ], atol=0.03)
    np.testing.assert_allclose([span_s, peer_span_s], 10, atol=0.3)
    np.testing.assert_allclose(uv, peer_uv, rtol=0.15)
    return (
        f"all {len(hz)} traces show their own wave, within {np.abs(uv / peer_uv - 1).max():.0%} "
        f"in size; {result['rate_hz']:.0f} frames a second, against {peer_result['rate_hz']:.0f}"
    )


if __name__ == "__main__":
    _send_waves(int(sys.argv[1]), sys.argv[2])
