import numpy as np
import pytest
import pyxdf

from external_data import get_external_data
from gazewave.core.stream import Channel, StreamHeader
from gazewave.recording.xdf_writer import XdfWriter
from xdf_files import read_xdf


def test_read_xdf_with_offset_and_drift_corrects_timestamps(tmp_path):
    header = StreamHeader(
        "a <b> & c", "Gaze", (Channel("x", "ScreenX", "normalized", "both"),), 60, "double64"
    )
    true_s = 500 + np.arange(6000) / 60
    sender_s = (true_s - 463.8) * (1 + 100e-6)
    with XdfWriter(tmp_path / "drift.xdf") as writer:
        stream_id = writer.add_stream(header.xml)
        writer.write(stream_id, np.zeros((6000, 1)), sender_s)
        for index in range(0, 6000, 300):
            writer.write_clock_offset(stream_id, sender_s[index], true_s[index] - sender_s[index])
    (stream,) = read_xdf(tmp_path / "drift.xdf")
    assert (stream.header, stream.has_footer) == (header, True)
    np.testing.assert_allclose(stream.time_s, true_s, atol=1e-4, rtol=0)


def test_read_xdf_from_another_recorder_parses_headers():
    streams = read_xdf(get_external_data("xdf/gusbamp16_markers.xdf"))
    (eeg,) = (stream for stream in streams if stream.header.type == "EEG")
    assert (len(eeg.header.channels), eeg.header.rate_hz, len(eeg.time_s)) == (16, 256, 34320)
    assert not eeg.header.simulated


@pytest.mark.parametrize(
    "name",
    [
        "gtec/unicorn17_markers.xdf",
        "xdf/clock_resets.xdf",
        "xdf/eego129_two_hosts.xdf",
        "xdf/empty_streams.xdf",
        "xdf/gusbamp16_markers.xdf",
        "xdf/minimal.xdf",
    ],
)
def test_read_xdf_with_real_file_equals_pyxdf(name):
    expected_streams, _ = pyxdf.load_xdf(get_external_data(name), dejitter_timestamps=False)
    for stream, expected in zip(read_xdf(get_external_data(name)), expected_streams, strict=True):
        np.testing.assert_array_equal(stream.time_s, expected["time_stamps"])
        np.testing.assert_array_equal(stream.values, expected["time_series"])
