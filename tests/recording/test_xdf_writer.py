import errno
import sys

import numpy as np
import pytest
import pyxdf
from hypothesis import given
from hypothesis import strategies as st

from gazewave.core.stream import Channel, StreamHeader, make_marker_header
from gazewave.formats.xdf.reader import read_contents
from gazewave.recording.xdf_writer import XdfWriter
from xdf_files import read_xdf

DTYPES = {
    "float32": "f4",
    "double64": "f8",
    "int8": "i1",
    "int16": "i2",
    "int32": "i4",
    "int64": "i8",
}


def write_test_file(path, channel_format, channel_count, sizes, texts):
    """Write chunks of `sizes` samples, and return the values and the file's length after each."""
    path.unlink(missing_ok=True)
    values = (
        np.random.default_rng(0)
        .uniform(-100, 100, (sum(sizes), channel_count))
        .astype(DTYPES[channel_format])
    )
    header = StreamHeader("numbers", "EEG", (Channel("c"),) * channel_count, 250, channel_format)
    lengths = []
    with XdfWriter(path) as writer:
        numeric_id, marker_id = (
            writer.add_stream(header.xml),
            writer.add_stream(make_marker_header(False).xml),
        )
        writer.write(marker_id, [[text] for text in texts], np.arange(len(texts), dtype=float))
        for rows in np.split(np.arange(len(values)), np.cumsum(sizes)[:-1]):
            writer.write(numeric_id, values[rows], rows / 250)
            writer.flush()
            lengths.append(path.stat().st_size)
    return values, lengths


def load_streams(path):
    return pyxdf.load_xdf(path, synchronize_clocks=False, dejitter_timestamps=False)[0]


chunk_sizes = st.lists(st.integers(0, 300), max_size=4).map(lambda sizes: [1, *sizes])


@given(
    st.sampled_from(list(DTYPES)), st.integers(1, 70), chunk_sizes, st.lists(st.text(max_size=300))
)
def test_pyxdf_reads_back_exactly_what_was_written(
    tmp_path, channel_format, channel_count, sizes, texts
):
    values, _ = write_test_file(tmp_path / "a.xdf", channel_format, channel_count, sizes, texts)
    numeric_stream, marker_stream = load_streams(tmp_path / "a.xdf")
    np.testing.assert_array_equal(numeric_stream["time_series"], values)
    np.testing.assert_array_equal(numeric_stream["time_stamps"], np.arange(len(values)) / 250)
    assert [text for (text,) in marker_stream["time_series"]] == texts
    assert numeric_stream["footer"]["info"]["sample_count"] == [str(len(values))]


@given(chunk_sizes, st.floats(0, 1))
def test_truncated_file_keeps_every_complete_chunk(tmp_path, sizes, fraction):
    path = tmp_path / "a.xdf"
    values, lengths = write_test_file(path, "float32", 3, sizes, [])
    truncated_length = lengths[0] + round(fraction * (lengths[-1] - lengths[0]))
    path.write_bytes(path.read_bytes()[:truncated_length])
    complete_count = sum(
        size for size, length in zip(sizes, lengths, strict=True) if length <= truncated_length
    )
    np.testing.assert_array_equal(
        load_streams(path)[0]["time_series"][:complete_count], values[:complete_count]
    )


def test_writer_with_existing_file_does_not_overwrite_it(tmp_path):
    (tmp_path / "a.xdf").write_bytes(b"an hour")
    with pytest.raises(FileExistsError):
        XdfWriter(tmp_path / "a.xdf")
    assert (tmp_path / "a.xdf").read_bytes() == b"an hour"


def test_read_xdf_with_any_truncation_returns_only_written_samples(tmp_path):
    path, header = tmp_path / "a.xdf", StreamHeader("n", "EEG", (Channel("c"),) * 2, 10, "int16")
    values, lengths = np.arange(1, 13).reshape(3, 2, 2), []
    with XdfWriter(path) as writer:
        stream_id = writer.add_stream(header.xml)
        for n, rows in enumerate(values):
            writer.write(stream_id, rows, n + np.array([0, 0.1]))
            writer.flush()
            lengths.append(path.stat().st_size)
            writer.write_clock_offset(stream_id, n, 0.0)
            writer.write_boundary()
    content = path.read_bytes()
    for truncated_length in range(4, len(content)):
        path.write_bytes(content[:truncated_length])
        actual = [row for stream in read_xdf(path) for row in stream.values.tolist()]
        assert (
            actual == values[: sum(n <= truncated_length for n in lengths)].reshape(-1, 2).tolist()
        )


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@given(chunk_sizes, st.integers(0, 12_000))
def test_writer_on_a_full_disk_leaves_complete_chunks(tmp_path, sizes, free_bytes):
    import resource

    path = tmp_path / "a.xdf"
    values, lengths = write_test_file(path, "float32", 3, sizes, [])
    limit, previous_limits = lengths[0] + free_bytes, resource.getrlimit(resource.RLIMIT_FSIZE)
    fits, error_number = path.stat().st_size <= limit, None
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, previous_limits[1]))
    try:
        write_test_file(path, "float32", 3, sizes, [])
    except OSError as error:
        error_number = error.errno
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
    assert error_number == (None if fits else errno.EFBIG)
    assert read_contents(path, lambda header: slice(0)).unreadable_bytes == 0
    complete_count = sum(
        size for size, length in zip(sizes, lengths, strict=True) if length <= limit
    )
    np.testing.assert_array_equal(load_streams(path)[0]["time_series"], values[:complete_count])
