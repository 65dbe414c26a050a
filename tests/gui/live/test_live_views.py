import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product

import numpy as np
import pylsl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtWidgets import QWidget
from scipy import signal

from gazewave.core.geometry import Screen
from gazewave.core.marker import Marker
from gazewave.core.stream import Channel, StreamHeader, make_marker_header
from gazewave.gui.live.display_filter import DisplayFilter
from gazewave.gui.live.trace_stack import TraceStack
from gazewave.gui.live.views import LiveViews
from gazewave.gui.plots import make_live_plot
from gazewave.gui.theme import get_foreground_colour
from gazewave.streams import lsl
from gazewave.streams.live import MinMaxEnvelope

pytestmark = pytest.mark.real_time("public")

SCREEN = Screen(1920, 1080, 53, 30, 65)
RATE_HZ = 250


def make_eeg_header(channel_count=20, unit="microvolts", rate_hz=RATE_HZ):
    channels = tuple(Channel(f"E{n}", "EEG", unit) for n in range(channel_count))
    return StreamHeader("amp", "EEG", channels, rate_hz, "float32", simulated=True)


def make_gaze_header(*extra_channels):
    return StreamHeader(
        "eyes", "Gaze", (Channel("x"), Channel("y"), *extra_channels), 60, "double64", True
    )


class LiveViewHarness:
    """Live views fed by real LSL outlets, with a frozen clock so that CPU load has no effect."""

    now_s = 5000.0

    def __init__(self, qtbot, executor):
        self.qtbot, self.views = qtbot, LiveViews(executor)
        self.outlets, self.image_path = {}, None
        qtbot.addWidget(self.views)
        self.views.resize(880, 600)
        self.views.show()

    def wait_until(self, condition):
        def update_and_check():
            addresses = {role: outlet.address for role, outlet in self.outlets.items()}
            for _ in range(5):
                self.views.update_views(SCREEN, self.image_path, addresses)
            return bool(condition())

        self.qtbot.waitUntil(update_and_check, timeout=30_000)

    def open_outlets(self, **headers):
        self.outlets |= {role: lsl.Outlet(header) for role, header in headers.items()}
        self.wait_until(
            lambda: all(self.outlets[role]._outlet.have_consumers() for role in headers)
        )

    def push_eeg(self, values, time_s):
        """Push one second at a time, because the inlets have a short buffer."""
        for chunk_start in range(0, len(time_s), RATE_HZ):
            chunk = slice(chunk_start, chunk_start + RATE_HZ)
            self.outlets["eeg"].push_samples(values[chunk].astype("f4"), self.now_s + time_s[chunk])
            self.wait_until(
                lambda end_s=time_s[chunk][-1]: (self.get_trace(0)[0] > end_s - 0.05).any()
            )

    def push_gaze(self, *values, age_s=0.0):
        self.outlets["gaze"].push_samples(np.array([values], float), np.array([self.now_s - age_s]))

    def get_trace(self, trace_index):
        eeg = self.views.eeg
        return eeg.traces.time_s, eeg.traces.heights[
            :, trace_index : trace_index + 1
        ].ravel() * eeg.spacing_stepper.value

    def click(self, button):
        self.qtbot.mouseClick(button, Qt.MouseButton.LeftButton)
        self.wait_until(lambda: True)


@pytest.fixture
def harness(qtbot, monkeypatch):
    with ThreadPoolExecutor(1) as executor:
        live_harness = LiveViewHarness(qtbot, executor)
        monkeypatch.setattr(lsl, "now_s", lambda: live_harness.now_s)
        yield live_harness
        live_harness.views.disconnect_streams(SCREEN)


def make_timestamps(start_s, end_s):
    return np.arange(start_s * RATE_HZ, end_s * RATE_HZ) / RATE_HZ


def make_sine(time_s, frequency_hz, channel_count=20):
    return np.outer(np.sin(2 * np.pi * frequency_hz * time_s), np.ones(channel_count))


def test_live_eeg_draws_selected_channels_in_microvolts(harness):
    harness.open_outlets(eeg=make_eeg_header(unit="millivolts"))
    time_s, eeg = make_timestamps(-5, 0), harness.views.eeg
    harness.push_eeg(30 + make_sine(time_s, 10) * np.arange(1, 21) / 100, time_s)
    assert eeg.visible_labels == [f"E{n}" for n in range(16)]
    assert harness.get_trace(2)[1][-100:].max() == pytest.approx(30, rel=0.03)
    eeg.channel_scrollbar.setValue(4)
    harness.click(eeg.count_stepper.decrease_button)
    harness.click(eeg.spacing_stepper.decrease_button)
    assert eeg.visible_labels == [f"E{n}" for n in range(4, 12)] and eeg.spacing_stepper.value == 50
    assert harness.get_trace(2)[1][-100:].max() == pytest.approx(70, rel=0.03)
    assert eeg.traces.heights.shape[1] == 8
    assert "Simulated" in eeg.caption.text() and "display only" in eeg.caption.text()


def test_live_eeg_notch_filters_traces_but_not_spectrum(harness):
    harness.open_outlets(eeg=make_eeg_header())
    time_s, eeg = make_timestamps(-4, 0), harness.views.eeg
    harness.push_eeg(40 * make_sine(time_s, 50), time_s)
    assert harness.get_trace(0)[1][-100:].max() > 35
    harness.click(eeg.notch_stepper.increase_button)
    assert np.abs(harness.get_trace(0)[1][-100:]).max() < 0.5
    hz, power = eeg.spectrum.median_curve.getData()
    assert hz[power.argmax()] == 50
    assert (10**power).sum() * (hz[1] - hz[0]) == pytest.approx(40**2 / 2, rel=0.02)
    harness.now_s += 3
    harness.wait_until(lambda: eeg.spectrum.status_text.toPlainText() == "No EEG data")
    assert not len(eeg.spectrum.median_curve.getData()[0])


def test_live_eeg_saturated_channel_is_clipped_and_drawn_behind(harness):
    harness.open_outlets(eeg=make_eeg_header())
    time_s, eeg = make_timestamps(-2, 0), harness.views.eeg
    harness.push_eeg(make_sine(time_s, 50) * np.where(np.arange(20) == 3, 9000, 10), time_s)
    assert np.abs(harness.get_trace(3)[1]).max() == 200 and "±200 µV" in eeg.caption.text()
    assert np.flatnonzero(eeg.traces.is_background).tolist() == [3]


@pytest.mark.parametrize("point_count", [50, 2000])
def test_trace_stack_paints_offsets_spikes_and_gaps(qtbot, point_count):
    qtbot.addWidget(plot := make_live_plot("", ""))
    traces, view = TraceStack(plot), plot.getViewBox()
    plot.setRange(xRange=(-10, 0), yRange=(-2, 1), padding=0)
    plot.show()
    time_s, heights = np.linspace(-9, 0, point_count), np.zeros((point_count, 2))
    spike, gap = point_count // 2, point_count // 4
    heights[spike, 0], heights[gap, 1] = 0.8, np.nan
    traces.draw(time_s, heights, np.array([False, True]))
    image = plot.grab().toImage()

    def get_colours_near(x, y):
        position = plot.mapFromScene(view.mapViewToScene(QPointF(x, y)))
        offsets = product((-1, 0, 1), repeat=2)
        return {image.pixelColor(position + QPoint(*offset)).name() for offset in offsets}

    (background,) = get_colours_near(-3, 0.5)
    assert (
        get_colours_near(-3, 0)
        == get_colours_near(time_s[spike], 0.79)
        == {background, get_foreground_colour()}
    )
    assert get_colours_near(-3, -1) == {background, "#c77a45"}
    assert get_colours_near(-9.5, 0) == get_colours_near(time_s[spike], 0.9) == {background}
    second_trace_columns = (traces._render_colour_indices(100, 30) == 1).any(axis=0)
    assert (
        not second_trace_columns[int(10 * (time_s[gap] + 10))] and second_trace_columns[40:].all()
    )


@pytest.mark.parametrize("refiltered", [False, True])
def test_live_eeg_missing_samples_leave_gap_and_trace_continues(harness, refiltered):
    harness.open_outlets(eeg=make_eeg_header())
    time_s = np.concatenate((make_timestamps(-6, -4), make_timestamps(-3, 0)))
    values = 20 * make_sine(time_s, 10) + np.where(time_s < -3.5, 9000, -7000)[:, None]
    values[(time_s > -2) & (time_s < -1), 1] = np.nan
    harness.push_eeg(values, time_s)
    if refiltered:
        harness.click(harness.views.eeg.highpass_stepper.increase_button)
    for trace_index, gaps in enumerate([[(-4, -3)], [(-4, -3), (-2, -1)]]):
        at_s, trace_uv = harness.get_trace(trace_index)
        is_drawn = np.isfinite(trace_uv)
        is_connected = is_drawn[:-1] & is_drawn[1:]
        for start_s, end_s in gaps:
            assert not (
                is_connected & (at_s[1:] > start_s + 0.01) & (at_s[:-1] < end_s - 0.01)
            ).any()
        assert is_drawn[at_s > -0.9].all() and 19 < np.abs(trace_uv[is_drawn]).max() < 45


def test_live_views_restarted_stream_reconnects_off_gui_thread(harness, monkeypatch):
    threads = {"__init__": [], "__del__": []}
    for name, calling_threads in threads.items():
        original = getattr(pylsl.StreamInlet, name)

        def record_thread(*args, call=original, calling_threads=calling_threads, **kwargs):
            calling_threads.append(threading.current_thread())
            call(*args, **kwargs)

        monkeypatch.setattr(pylsl.StreamInlet, name, record_thread)
    for time_s in (make_timestamps(-5, -4), make_timestamps(-1, 0)):
        harness.open_outlets(eeg=make_eeg_header())
        harness.push_eeg(make_sine(time_s, 10), time_s)
    assert (
        harness.get_trace(0)[0].min() == pytest.approx(-5)
        and np.isnan(harness.get_trace(0)[1]).any()
    )
    harness.views.disconnect_streams(SCREEN)
    harness.qtbot.waitUntil(lambda: len(threads["__del__"]) >= 2, timeout=30_000)
    assert threading.main_thread() not in threads["__init__"] + threads["__del__"]
    assert not len(harness.get_trace(0)[0])


def test_live_views_invalid_stream_shows_error_until_replaced(harness):
    harness.open_outlets(eeg=make_eeg_header(unit="furlongs"))
    harness.wait_until(lambda: "furlongs" in harness.views.notice.text())
    harness.outlets["eeg"] = lsl.Outlet(make_eeg_header())
    del harness.outlets["eeg"]._outlet
    harness.wait_until(lambda: "amp does not answer" in harness.views.notice.text())
    harness.open_outlets(eeg=make_eeg_header(rate_hz=100))
    harness.wait_until(lambda: not harness.views.notice.text() and harness.views.eeg.visible_labels)
    assert not harness.views.eeg.notch_stepper.increase_button.isEnabled()


def test_marker_lines_are_labelled_and_scroll_out_of_view(harness):
    harness.open_outlets(eeg=make_eeg_header(), markers=make_marker_header(True))
    slide = Marker(0, "slide_on", {"trial": 3, "condition": "neutral"})
    for age_s, text in ((8, Marker(0, "cross_on", {}).text), (2, slide.text), (1, "[1")):
        harness.outlets["markers"].push_text(text, harness.now_s - age_s)
    labels = harness.views.eeg.markers.labels
    harness.wait_until(lambda: len(labels) == 3)
    assert [label.text for label in labels] == ["cross on", "trial 3, neutral", "[1"]
    assert not harness.views.grab().isNull()
    harness.now_s += 3
    harness.wait_until(lambda: len(labels) == 2)


def test_mirror_shows_gaze_point_only_for_recent_valid_sample(harness):
    harness.open_outlets(gaze=make_gaze_header())
    mirror = harness.views.mirror
    harness.push_gaze(0.5, 0.25, age_s=0.02)
    harness.wait_until(lambda: len(mirror.gaze_point.data))
    assert np.ravel(mirror.gaze_point.getData()) == pytest.approx((256, 80))
    assert not harness.views.eeg.isVisible() and not harness.views.pupil.isVisible()
    harness.push_gaze(np.nan, np.nan)
    harness.wait_until(
        lambda: mirror.status_text.toPlainText() == "Simulated gaze\nEyes not detected"
    )
    assert not len(mirror.gaze_point.data)
    harness.now_s += 1
    harness.wait_until(lambda: "No gaze data" in mirror.status_text.toPlainText())


@pytest.mark.parametrize(
    ("channel", "title"),
    [(Channel("size", "Diameter", "mm"), "(mm)"), (Channel("left_pupil"), "(tracker units)")],
)
def test_live_pupil_shows_unit_and_zero_size_as_gap(harness, channel, title):
    harness.open_outlets(gaze=make_gaze_header(Channel("counter", "Counter"), channel))
    for number, size in enumerate([4, 4, 0, 0, 5, 5]):
        harness.push_gaze(0.5, 0.5, number, size, age_s=(6 - number) / 60)
    pupil = harness.views.pupil
    harness.wait_until(lambda: len(pupil.curves[0].getData()[1]) == 6)
    np.testing.assert_array_equal(pupil.curves[0].getData()[1], [4, 4, np.nan, np.nan, 5, 5])
    assert pupil.isVisible() and title in pupil.plot.getAxis("left").labelText


def test_mirror_scales_images_and_clears_on_unreadable_file(harness, tmp_path):
    mirror = harness.views.mirror
    for size, width_px in (((3840, 2400), 512), ((1920, 1080), SCREEN.bounds.width_px)):
        harness.image_path = tmp_path / f"{size[0]}.png"
        Image.new("RGB", size, "red").save(harness.image_path)
        harness.wait_until(lambda: mirror.image_path == harness.image_path)
        image_rect = mirror.image_item.mapRectToParent(mirror.image_item.boundingRect())
        assert image_rect.width() == pytest.approx(width_px, rel=0.02)
        assert image_rect.center().toTuple() == pytest.approx((256, 160))
    harness.image_path = tmp_path / "missing.png"
    harness.wait_until(lambda: "cannot be shown" in mirror.status_text.toPlainText())
    assert mirror.image_item.pixmap().isNull()


def test_live_views_have_no_focusable_control(harness):
    widgets = harness.views.findChildren(QWidget)
    focusable_widgets = [
        w for w in widgets if w.isVisible() and w.focusPolicy() != Qt.FocusPolicy.NoFocus
    ]
    assert not focusable_widgets


def test_live_views_import_no_heavy_library():
    code = (
        "import sys, gazewave.gui.live.views, gazewave.gui.session.head_map as h;"
        "h.compute_head_layout(['Cz'], 400, 400);"
        "print({'scipy', 'mne', 'torch', 'psychopy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@given(
    st.sampled_from([250, 2000]),
    st.sampled_from([None, 0.1, 5]),
    st.sampled_from([None, 15, 100]),
    st.sampled_from([None, 50, 60]),
    st.sets(st.integers(1, 599), max_size=8),
)
def test_display_filter_any_chunking_equals_scipy(
    rate_hz, highpass_hz, lowpass_hz, notch_hz, split_indices
):
    values = np.random.default_rng(0).normal(5000, 30, (600, 3))
    sections = [[1, 0, 0, 1, 0, 0]]
    if highpass_hz:
        sections += [*signal.butter(2, highpass_hz, "high", fs=rate_hz, output="sos")]
    if lowpass_hz:
        sections += [*signal.butter(4, lowpass_hz, fs=rate_hz, output="sos")]
    if notch_hz:
        sections += [np.concatenate(signal.iirnotch(notch_hz, 10, rate_hz))]
    expected = signal.sosfilt(np.array(sections, float), values - values[0], axis=0)
    display_filter = DisplayFilter(rate_hz, 3, highpass_hz, lowpass_hz, notch_hz)
    chunks = [
        display_filter.apply(values[a:b]) for a, b in pairwise([0, *sorted(split_indices), 600])
    ]
    offset = 0 if highpass_hz else values[0]
    np.testing.assert_allclose(np.concatenate(chunks), expected + offset, atol=1e-5)


@given(st.integers(0, 3999), st.integers(1, 3999))
def test_envelope_decimation_preserves_spike(spike_index, split_index):
    time_s, values = np.arange(4000) / 2000, np.zeros((4000, 1))
    values[spike_index] = -80
    envelope = MinMaxEnvelope(10, 2000, 1)
    envelope.extend(time_s[:split_index], values[:split_index])
    envelope.extend(time_s[split_index:], values[split_index:])
    at_s, decimated = envelope.get_points(0)
    assert len(at_s) == 200 and decimated.min() == -80
    assert at_s[decimated.argmin()] == pytest.approx(time_s[spike_index], abs=0.02)
