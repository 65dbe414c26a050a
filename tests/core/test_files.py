import sys
import threading

import pytest

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.files import create_atomic_directory, make_read_only, read_json, write_atomically


def test_atomic_directory_on_interruption_leaves_nothing(tmp_path):
    def fill_directory():
        with create_atomic_directory(tmp_path / "result") as temporary_directory:
            (temporary_directory / "half").write_text("x")
            make_read_only(temporary_directory / "half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fill_directory()
    assert not list(tmp_path.iterdir())


def test_atomic_directory_with_only_metadata_files_is_filled(tmp_path):
    (directory := tmp_path / "new folder").mkdir()
    (directory / ".DS_Store").touch()
    with create_atomic_directory(directory) as temporary_directory:
        (temporary_directory / "result").touch()
    assert {path.name for path in directory.iterdir()} == {".DS_Store", "result"}


def test_atomic_write_on_failure_names_target_and_leaves_no_temporary_file(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(OSError, match="taken") as raised:
        write_atomically(tmp_path / "taken", "x")
    assert format_error(raised.value).startswith(str(tmp_path / "taken"))
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_read_json_deep_nesting_is_refused(tmp_path):
    (tmp_path / "deep.json").write_text("[" * 100_000)
    with pytest.raises(GazewaveError, match="nested too deeply"):
        read_json(tmp_path / "deep.json")


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows refuses to replace an open file")
def test_atomic_write_on_windows_retries_until_reader_closes(tmp_path):
    write_atomically(path := tmp_path / "run.json", "old")
    threading.Timer(0.3, path.open("rb").close).start()
    write_atomically(path, "new")
    assert path.read_text() == "new"
    with path.open("rb"), pytest.raises(PermissionError) as raised:
        write_atomically(path, "newer")
    assert "Close any program that has the file open" in format_error(raised.value)
    assert [item.name for item in tmp_path.iterdir()] == ["run.json"]
