"""Compressed files that expand past the limit, or are corrupt."""

import gzip
import struct
import tempfile
import zlib

import pytest

import synthetic_eeg as synthetic
from gazewave.cli.main import main
from gazewave.core.errors import GazewaveError
from gazewave.formats import compression
from gazewave.formats.registry import describe_file

FIRST_LINES = {
    "a.xdf.gz": b"XDF:",
    "a.xdfz": b"XDF:",
    "a.fif.gz": b"",
    "a.csv.gz": b"time_s,x_px,y_px\n",
    "a.asc.gz": b"** CONVERTED FROM a.edf\nMSG\t1 start\n",
}


@pytest.fixture
def small_limit(monkeypatch):
    """Keep the limit on the ratio, and remove the allowance that would need 64 MB of input."""
    monkeypatch.setattr(compression, "_ALWAYS_ALLOWED_BYTES", 0)


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize("name", FIRST_LINES)
@pytest.mark.parametrize("command", ["inspect", "import", "sync", "fixations"])
def test_command_with_gzip_past_limit_prints_error_and_leaves_no_file(
    tmp_path, study, monkeypatch, capsys, name, command
):
    path = tmp_path / name
    path.write_bytes(gzip.compress(FIRST_LINES[name] + b"1,1,1\n" * 500_000))
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    arguments = {"import": [study.root, path], "fixations": [path, "--out", tmp_path / "out.tsv"]}
    files_before = {file for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size}

    assert main([command, *map(str, arguments.get(command, [path]))]) != 0

    # Progress lines may precede it.
    message = capsys.readouterr().err.splitlines()[-1]
    assert name in message and "the limit" in message
    assert list(temporary_directory.iterdir()) == []
    assert {f for f in tmp_path.rglob("*") if f.is_file() and f.stat().st_size} == files_before


@pytest.mark.usefixtures("small_limit")
def test_read_gzip_blocks_past_limit_raises_before_yielding_that_much(tmp_path):
    path = tmp_path / "a.gz"
    path.write_bytes(gzip.compress(bytes(1 << 18)) * 100)
    blocks = []
    with pytest.raises(GazewaveError, match="the limit"):
        blocks.extend(compression.read_gzip_blocks(path))
    assert sum(map(len, blocks)) <= 10 * path.stat().st_size


@pytest.mark.usefixtures("small_limit")
def test_eeglab_set_past_limit_raises_error(tmp_path):
    content = zlib.compress(bytes(1 << 20))
    header = b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(content))
    (tmp_path / "a.set").write_bytes(header + content)
    with pytest.raises(GazewaveError, match="200 times its size"):
        describe_file(tmp_path / "a.set")


def test_gzip_with_wrong_checksum_raises_error(tmp_path):
    original = synthetic.write_fif(tmp_path / "a.fif", synthetic.make_microvolts())
    content = bytearray(gzip.compress(original.read_bytes(), compresslevel=0))
    content[len(content) // 2] ^= 0x40
    (tmp_path / "a.fif.gz").write_bytes(content)
    with pytest.raises(GazewaveError, match="checksum"):
        describe_file(tmp_path / "a.fif.gz")
