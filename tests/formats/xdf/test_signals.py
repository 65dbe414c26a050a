import gzip
import struct

import numpy as np
import pytest
import pyxdf

from external_data import get_external_data
from gazewave.core.gaze_channels import SCREEN_XY
from gazewave.core.marker import Marker
from gazewave.core.stream import Channel, StreamHeader, make_marker_header
from gazewave.formats.registry import describe_file, read_signals
from gazewave.formats.xdf import chunks
from gazewave.formats.xdf.signals import read_session_signals
from gazewave.recording.xdf_writer import XdfWriter
from xdf_files import has_damaged_stream

NAN = np.nan
INDICES = np.arange(30_000)
TRUE_S = 500 + INDICES / 250.02


def make_header(kind, *channels, rate_hz=250):
    channels = tuple(Channel(c) if isinstance(c, str) else Channel(*c) for c in channels)
    return StreamHeader(kind.lower(), kind, channels, rate_hz, "double64")


def write_xdf(path, *streams):
    """Write `streams`, each a header, values, timestamps and any clock offsets, to `path`."""
    with XdfWriter(path) as writer:
        for stream_header, values, time_s, *offsets in streams:
            writer.write(
                stream_id := writer.add_stream(stream_header.xml), values, np.asarray(time_s, float)
            )
            for offset in offsets:
                writer.write_clock_offset(stream_id, *offset)
    return path


def write_and_read(tmp_path, *streams):
    return read_signals(write_xdf(tmp_path / "a.xdf", *streams))


def make_jitter_s(count, sd_s):
    return np.random.default_rng(0).normal(0, sd_s, count)


def make_eeg_stream(rows, time_s=TRUE_S):
    return make_header("EEG", "Cz"), INDICES[rows, None], time_s[rows]


def test_read_session_signals_with_restarts_gives_each_sample_and_marker_once(tmp_path):
    def make_markers(*times_s, delay_s=0.0):
        texts = [[Marker(0, "note", {"n": s}).text] for s in times_s]
        return make_marker_header(False), texts, np.add(times_s, delay_s)

    (empty := tmp_path / "2.xdf").touch()
    first = write_xdf(
        tmp_path / "1.xdf", make_eeg_stream(np.s_[:5000]), make_markers(501, 501, 510)
    )
    restarted = (
        make_eeg_stream(np.s_[4990:9000]),
        make_eeg_stream(np.s_[:0]),
        make_eeg_stream(np.s_[10_000:]),
    )
    last = write_xdf(tmp_path / "3.xdf", *restarted, make_markers(510, 530, delay_s=1e-4))
    signals = read_session_signals([first, empty, last])
    (eeg,) = signals.eeg
    expected_indices = np.r_[:9000, 10_000:30_000]
    assert (eeg.values_uv[0] == expected_indices).all() and eeg.gaps.tolist() == [9000]
    np.testing.assert_allclose(eeg.time_s, TRUE_S[expected_indices], atol=1e-6, rtol=0)
    assert [round(event.onset_s) for event in signals.events] == [501, 501, 510, 530]
    assert Marker.from_text(*signals.events[-1][:2]).details == {"n": 530}


def test_two_devices_with_same_name_stay_separate(tmp_path):
    assert (
        len(
            write_and_read(
                tmp_path, make_eeg_stream(np.s_[:5000]), make_eeg_stream(np.s_[3:5000])
            ).eeg
        )
        == 2
    )


def test_stored_correction_reproduces_timestamps(tmp_path):
    sent_s = (TRUE_S - 463.8) * (1 + 100e-6)
    offsets = [(sent_s[n], TRUE_S[n] - sent_s[n]) for n in INDICES[::1250]]
    (eeg,) = write_and_read(tmp_path, (*make_eeg_stream(INDICES, sent_s), *offsets)).eeg
    assert [c.method for c in eeg.corrections] == ["clock offsets", "steady stamps"]
    for time_s in (eeg.time_s, eeg.corrections[0].apply(sent_s)):
        np.testing.assert_allclose(time_s, TRUE_S, atol=1e-5, rtol=0)


@pytest.mark.parametrize("counter_period", [256, 1 << 24])
def test_counter_locates_losses_among_bursts_and_ignores_delay(tmp_path, counter_period):
    arrived_s = np.ceil(TRUE_S * 20) / 20 - 0.025
    arrived_s[7000:7300] = arrived_s[7300]
    indices = np.delete(INDICES, np.r_[1000, 20_000:20_100])
    values = np.c_[indices, indices % counter_period].astype(float)
    values[24_899:24_909, 0] = NAN
    signals = write_and_read(
        tmp_path, (make_header("EEG", "Cz", "Counter"), values, arrived_s[indices])
    )
    (eeg,) = signals.eeg
    assert eeg.gaps.tolist() == [1000, 19_999, 24_899]
    assert signals.warnings == (
        "Auxiliary channels, not read as EEG: Counter.",
        "eeg lost 111 samples.",
    )
    np.testing.assert_allclose(eeg.time_s, TRUE_S[eeg.values_uv[0].astype(int)], atol=1e-3, rtol=0)


@pytest.mark.parametrize("lost_count", [0, 1, 3, 500])
def test_loss_without_counter_is_detected_within_jitter(tmp_path, lost_count):
    indices = np.delete(INDICES, np.s_[12_000 : 12_000 + lost_count])
    (eeg,) = write_and_read(
        tmp_path, make_eeg_stream(indices, TRUE_S + make_jitter_s(30_000, 0.003))
    ).eeg
    assert eeg.gaps.tolist() == pytest.approx([12_000] * bool(lost_count), abs=10)
    assert np.percentile(np.abs(eeg.time_s - TRUE_S[indices]), 99.9) < 3e-4


def test_corrupt_timestamps_and_unrecorded_reset_lose_no_sample(tmp_path):
    time_s = np.r_[TRUE_S[:20_000], TRUE_S[:10_000] - 400]
    time_s[[5, 900, 4000]] = NAN, 1e300, 7
    signals = write_and_read(tmp_path, make_eeg_stream(INDICES, time_s))
    (eeg,) = signals.eeg
    assert eeg.gaps.tolist() == [20_000] and (np.diff(eeg.time_s) > 0).all()
    np.testing.assert_allclose(eeg.time_s[:20_000], TRUE_S[:20_000], atol=1e-6, rtol=0)
    assert (
        "3 corrupt timestamps" in signals.warnings[0] and "not synchronized" in signals.warnings[1]
    )


@pytest.mark.parametrize(("unit", "factor"), [("mV", 1e-3), ("", 1), ("", 1e-6)])
def test_eeg_stream_gives_microvolts_and_trigger_events(tmp_path, unit, factor):
    wave, codes = 20 * np.sin(INDICES), 4 * (INDICES // 10 == 100)
    stream_header = make_header(
        "EEG", ("CZ", "EEG", unit), ("Pz", "EEG", "counts"), "Battery", "Trigger"
    )
    numbers = make_header("Markers", "1", rate_hz=0), [[2], [2.5]], [510, 511]
    signals = write_and_read(
        tmp_path, (stream_header, np.c_[wave * factor, wave, wave, codes], TRUE_S), numbers
    )
    np.testing.assert_allclose(signals.eeg[0].values_uv, [wave], atol=1e-4)
    assert [(round(s), text) for s, text, _ in signals.events] == [
        (504, "4"),
        (510, "2"),
        (511, "2.5"),
    ]
    assert "Battery" in signals.warnings[0] and "Pz (counts)" in signals.warnings[1]


@pytest.mark.parametrize("lost_indices", [[], [3000], range(50, 7200, 97)])
def test_gaze_is_dejittered_only_if_no_loss_is_hidden(tmp_path, lost_indices):
    true_s = np.delete(np.arange(7200), lost_indices) / 61
    sent_s = true_s + make_jitter_s(len(true_s), 0.003).clip(-0.008, 0.008)
    stream_header = make_header("Gaze", *SCREEN_XY, rate_hz=60)
    (gaze,) = write_and_read(tmp_path, (stream_header, np.full((len(true_s), 2), 0.5), sent_s)).gaze
    if gaze.corrections:
        assert np.abs(gaze.time_s - true_s).max() < 0.001
    else:
        assert lost_indices and (gaze.time_s == sent_s).all()


@pytest.mark.parametrize(
    ("channels", "rows", "unit"),
    [
        ("leftEyeX leftEyeY rightEyeX rightEyeY", [[390, 300, 410, 300], [-32768] * 4], "px"),
        ("Screen_X_left Screen_Y_left", [[400, 300], [0, 0]], "px"),
        ("1 2", [[400, 300], [NAN, NAN]], "px"),
        ("FPOGX FPOGY BPOGX BPOGY BPOGV", [[9, 9, 0.4, 0.3, 1], [9, 9, 0.4, 0.3, 0]], "fraction"),
        ("gaze_x gaze_y confidence", [[0.4, 0.3, 0.9], [0.4, 0.3, 0]], "fraction"),
        (
            "right_gaze_point_on_display_area_0 right_gaze_point_on_display_area_1",
            [[0.4, 0.3], [NAN, NAN]],
            "fraction",
        ),
    ],
)
def test_gaze_from_other_programs_gives_position_and_unit(tmp_path, channels, rows, unit):
    (gaze,) = write_and_read(
        tmp_path, (make_header("Gaze", *channels.split()), rows, TRUE_S[:2])
    ).gaze
    size = 1000 if unit == "px" else 1
    assert gaze.unit == unit
    np.testing.assert_allclose((gaze.x / size, gaze.y / size), [[0.4, NAN], [0.3, NAN]])


@pytest.mark.parametrize(("unit", "size"), [("degrees", 10), ("", 10), ("", -300)])
def test_gaze_with_unknown_unit_is_not_read(tmp_path, unit, size):
    gaze = make_header("Gaze", ("x", "", unit), ("y", "", unit)), [[size, size]] * 2, TRUE_S[:2]
    signals = write_and_read(tmp_path, gaze, make_eeg_stream(np.s_[:9]))
    assert not signals.gaze and signals.warnings[0].startswith("gaze was not read")


def test_relayed_gaze_uses_screen_position_and_keeps_pupil_with_lost_eye(tmp_path):
    source_channels = [("source_x", "ScreenX", "pixels"), ("source_y", "ScreenY", "pixels")]
    pupils = [(f"{eye}_pupil", "Diameter", "mm", eye) for eye in ("left", "right")]
    rows = [[1.2, -0.1, 7, 7, 3, 4], [1.2, -0.1, 7, 7, NAN, 4]]
    (gaze,) = write_and_read(
        tmp_path, (make_header("Gaze", *SCREEN_XY, *source_channels, *pupils), rows, TRUE_S[:2])
    ).gaze
    assert (gaze.x[0], gaze.y[0], gaze.pupil.tolist(), gaze.pupil_unit) == (
        1.2,
        -0.1,
        [3.5] * 2,
        "mm",
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"<channel_count>2</channel_count>", b"<channel_count>9999999999</channel_count>"),
        (b"</desc>", b""),
    ],
)
def test_corrupt_header_loses_only_its_stream(tmp_path, old, new):
    path = write_xdf(tmp_path / "a.xdf", make_eeg_stream(np.s_[:9]))
    bad = struct.pack("<I", 7) + make_header("Gaze", "x", "y").xml.encode().replace(old, new)
    path.write_bytes(b"XDF:" + chunks.encode_chunk(2, bad) + path.read_bytes()[4:])
    signals = read_signals(path)
    assert len(signals.eeg[0].time_s) == 9 and "1 stream could not be read" in signals.warnings[0]


@pytest.mark.filterwarnings("error")
def test_extreme_values_raise_no_numpy_warning(tmp_path):
    values = [[1e300, 1], [np.inf, 2], [np.inf, 3]]
    (eeg,) = write_and_read(tmp_path, (make_header("EEG", "C3", "C4"), values, TRUE_S[:3])).eeg
    assert eeg.values_uv[1].tolist() == [1, 2, 3]


def test_truncated_xdfz_gives_complete_samples(tmp_path):
    compressed = gzip.compress(write_xdf(tmp_path / "a.xdf", make_eeg_stream(INDICES)).read_bytes())
    (tmp_path / "a.xdfz").write_bytes(compressed[: len(compressed) // 2])
    signals = read_signals(tmp_path / "a.xdfz")
    assert 13_000 < len(signals.eeg[0].time_s) < 17_000 and "truncated" in signals.warnings[0]


@pytest.mark.parametrize(
    ("name", "electrode_count", "event_count", "tolerance_s"),
    [
        ("gtec/unicorn17_markers", 8, 101, 0.002),
        ("xdf/clock_resets", 8, 175, 0.3),
        ("xdf/eego129_two_hosts", 128, 5, 0.001),
        ("xdf/gusbamp16_markers", 16, 652, 0.001),
        ("xdf/minimal", 3, 9, 1e-9),
    ],
)
def test_real_files_agree_with_pyxdf(name, electrode_count, event_count, tolerance_s):
    path = get_external_data(f"{name}.xdf")
    expected = max(pyxdf.load_xdf(path)[0], key=lambda stream: np.size(stream["time_series"]))
    signals = read_signals(path)
    (eeg,) = signals.eeg
    np.testing.assert_array_equal(eeg.values_uv, expected["time_series"][:, :electrode_count].T)
    np.testing.assert_allclose(eeg.time_s, expected["time_stamps"], atol=tolerance_s, rtol=0)
    assert len(signals.events) == event_count and not has_damaged_stream(path)
    assert len(eeg.time_s) in [stream.samples for stream in describe_file(path).streams]
