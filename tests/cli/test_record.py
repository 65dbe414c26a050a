"""Other programs may have streams in the default LSL session, so assertions select by name."""

import secrets
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import pyxdf

from gazewave import api
from senders import send_command, start_sender
from xdf_files import has_damaged_stream, read_xdf

pytestmark = pytest.mark.real_time("public")

GAZEWAVE = str(Path(sys.executable).with_name("gazewave"))
FORMATS = ("float32", "double64", "int8", "int16", "int32", "int64", "string")


@pytest.fixture
def stream_name():
    return f"test-{secrets.token_hex(4)}"


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "new folder" / "out.xdf"


@contextmanager
def run_recorder(*arguments, program=(GAZEWAVE,)):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*program, "record", *arguments], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def read_test_streams(output_path, stream_name):
    return [
        stream for stream in read_xdf(output_path) if stream.header.name.startswith(stream_name)
    ]


def get_sample_numbers(stream):
    return np.array([int(row[0]) for row in stream.values])


def wait_for_samples(output_path, stream_name, condition):
    deadline_s = time.monotonic() + 40
    while True:
        with suppress(api.GazewaveError):
            if condition(
                [
                    get_sample_numbers(stream)
                    for stream in read_test_streams(output_path, stream_name)
                ]
            ):
                return
        assert time.monotonic() < deadline_s
        time.sleep(0.1)


def make_stream_count_condition(stream_count):
    return lambda streams: (
        len(streams) == stream_count and all(len(samples) > 20 for samples in streams)
    )


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_record_each_format_keeps_last_sample(output_path, stream_name, stop_signal):
    with (
        start_sender(
            *(
                [f"{stream_name} {sample_format}", sample_format, sample_format]
                for sample_format in FORMATS
            )
        ) as sender,
        run_recorder(output_path) as process,
    ):
        wait_for_samples(output_path, stream_name, make_stream_count_condition(len(FORMATS)))
        sent_count = send_command(sender, "stop")
        process.send_signal(stop_signal)
        stdout = process.communicate()[0]
    assert process.returncode == 0
    assert {stream.header.format for stream in read_test_streams(output_path, stream_name)} == set(
        FORMATS
    )
    for stream in read_test_streams(output_path, stream_name):
        expected = np.arange(sent_count - len(stream.time_s), sent_count)
        wraps = stream.header.format == "int8"
        np.testing.assert_array_equal(
            get_sample_numbers(stream), expected % 128 if wraps else expected
        )
        assert stream.has_footer and not has_damaged_stream(output_path)
        assert f"{stream.header.name}: {len(expected):,} samples" in stdout
    assert b"\xb5V" in output_path.read_bytes()


@pytest.mark.parametrize("source_id", ["", "amp"])
def test_record_restarted_stream_is_merged_without_duplicates(output_path, stream_name, source_id):
    with run_recorder(output_path) as process:
        with start_sender([stream_name, "int32", source_id]) as sender:
            wait_for_samples(output_path, stream_name, make_stream_count_condition(1))
            first_count = send_command(sender, "stop")
            time.sleep(0.05)
        with start_sender([stream_name, "int32", source_id]) as sender:
            wait_for_samples(
                output_path,
                stream_name,
                lambda streams: streams[0][-1] > 300 and min(np.diff(streams[0])) < 0,
            )
            second_count = send_command(sender, "stop")
            process.terminate()
            stdout = process.communicate()[0]
    (stream,) = read_test_streams(output_path, stream_name)
    assert (np.diff(stream.time_s) > 0).all()
    (restart,) = np.flatnonzero(np.diff(get_sample_numbers(stream)) != 1)
    assert get_sample_numbers(stream)[[restart, -1]].tolist() == [first_count - 1, second_count - 1]
    assert "1 restart" in stdout


def test_record_remote_sender_is_followed_through_restart(output_path, stream_name):
    # The recorder gets another hostname, while all traffic stays on this computer.
    code = (
        "import socket, sys; from gazewave.cli.main import main\n"
        "socket.gethostname = lambda: 'elsewhere'; sys.exit(main(sys.argv[1:]))"
    )
    with run_recorder(output_path, program=(sys.executable, "-c", code)):
        with start_sender([stream_name, "int32", "amp"]):
            wait_for_samples(output_path, stream_name, make_stream_count_condition(1))
            before = len(read_test_streams(output_path, stream_name)[0].time_s)
        with start_sender([stream_name, "int32", "amp"]):
            wait_for_samples(
                output_path, stream_name, lambda streams: len(streams[0]) > before + 300
            )
    (stream,) = read_test_streams(output_path, stream_name)
    assert (np.diff(stream.time_s) > 0).all()
    assert np.count_nonzero(np.diff(get_sample_numbers(stream)) != 1) == 1


def test_record_identical_senders_stay_separate(output_path, stream_name):
    with (
        start_sender([stream_name, "int32", "same"], [stream_name, "int32", "same"]),
        run_recorder(output_path),
    ):
        wait_for_samples(output_path, stream_name, make_stream_count_condition(2))
    assert [
        set(np.diff(get_sample_numbers(stream)))
        for stream in read_test_streams(output_path, stream_name)
    ] == [{1}, {1}]


def test_record_killed_loses_under_one_second(output_path, stream_name):
    with start_sender([stream_name, "int32", ""]) as sender, run_recorder(output_path) as process:
        wait_for_samples(
            output_path, stream_name, lambda streams: streams and len(streams[0]) > 200
        )
        sent_count = send_command(sender, "count")
        process.kill()
    (stream,) = pyxdf.load_xdf(output_path, select_streams=[{"name": stream_name}])[0]
    assert sent_count - stream["time_series"][-1, 0] < 100


def test_record_duration_ends_and_existing_file_is_refused(output_path, stream_name):
    with (
        start_sender([stream_name, "float32", ""]),
        run_recorder(output_path, "--seconds", "3") as process,
    ):
        assert process.wait(60) == 0
    assert read_test_streams(output_path, stream_name)[0].has_footer
    before = output_path.read_bytes()
    with run_recorder(output_path, "--seconds", "1") as process:
        assert "already exists" in process.communicate()[1]
    assert (process.returncode, output_path.read_bytes()) == (2, before)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on file size")
def test_record_full_disk_leaves_readable_file(output_path, stream_name):
    import resource

    with start_sender([stream_name, "double64", ""]), run_recorder(output_path) as process:
        wait_for_samples(output_path, stream_name, make_stream_count_condition(1))
        limit = output_path.stat().st_size + 3000
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, limit))
        stderr = process.communicate(timeout=60)[1]
    assert process.returncode == 2
    assert "is kept, and opens" in stderr and "Traceback" not in stderr
    assert not any(
        "could not be read" in warning for warning in api.inspect_file(output_path).warnings
    )
    assert set(np.diff(get_sample_numbers(read_test_streams(output_path, stream_name)[0]))) == {1}


def test_record_no_stream_reports_error_and_creates_no_file(
    output_path, stream_name, tmp_path, monkeypatch
):
    # A separate LSL session simulates a computer without streams.
    (tmp_path / "lsl_api.cfg").write_text(f"[lab]\nSessionID = {stream_name}\n")
    monkeypatch.setenv("LSLAPICFG", str(tmp_path / "lsl_api.cfg"))
    code = "import sys; from gazewave.cli.main import main; sys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", code, "record", output_path, "--seconds", "0.5"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "No LSL stream" in result.stderr
    assert not output_path.parent.exists()


@pytest.mark.parametrize("seconds", [0, -1, float("nan")])
def test_record_invalid_duration_raises(output_path, seconds):
    with pytest.raises(api.GazewaveError, match="above 0"):
        api.record(output_path, seconds)


def test_record_process_on_private_network_raises(output_path):
    with pytest.raises(api.GazewaveError, match="new process"):
        api.record(output_path, 1)
