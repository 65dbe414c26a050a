"""Windows-specific behaviour, as far as it can be reproduced on any system."""

import io
import json
import sys
import tomllib

import pytest

from gazewave import api
from gazewave.cli.main import main
from synthetic_atari import write_trial
from synthetic_scanpaths import make_entries, write_json_file


@pytest.fixture(autouse=True)
def _use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_with_cp1252_pipe(monkeypatch, *arguments):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    assert main(arguments) == 0
    return pipe.buffer.getvalue().decode("cp1252")


def test_output_cp1252_pipe_loses_no_character(monkeypatch):
    assert "é\\u6ce8" in run_with_cp1252_pipe(monkeypatch, "new", "é注")
    arguments = ("settings", "é注", "rig", "--set", "gaze_stream=é注")
    assert (
        json.loads(run_with_cp1252_pipe(monkeypatch, *arguments, "--json"))["gaze_stream"] == "é注"
    )
    assert tomllib.loads(run_with_cp1252_pipe(monkeypatch, *arguments))["gaze_stream"] == "é注"


def test_commands_need_no_standard_streams(tmp_path, monkeypatch):
    for name in ("stdin", "stdout", "stderr"):
        monkeypatch.setattr(sys, name, None)
    assert main(["import", "study", str(write_json_file(tmp_path / "a.json", make_entries()))]) == 0
    assert main(["withdraw", "study", "1"]) == 2
    assert len(api.datasets("study")["imported"]) == 12
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        stream.close()


def test_import_expands_wildcards_but_not_brackets(tmp_path, capsys):
    (tmp_path / "lab [b]").mkdir()
    for seed in (1, 2):
        write_json_file(tmp_path / "lab [b]" / f"{seed}.json", make_entries(seed=seed))
    assert main(["import", "study", "lab [b]/*.json", "--json"]) == 0
    assert [result["file"] for result in json.loads(capsys.readouterr().out)] == [
        "1.json",
        "2.json",
    ]
    assert main(["import", "study", "*.edf"]) == 2
    assert "*.edf: No such file" in capsys.readouterr().err


def test_atari_staging_directory_has_study_permissions(study, tmp_path):
    """On Windows, files keep the permissions of the directory that they were created in."""
    modes = set()

    def record_modes(step):
        for pattern in (".importing-*/", ".importing-*/*/", "sourcedata/.draft-*/"):
            modes.update((pattern, path.stat().st_mode) for path in study.root.glob(pattern))

    api.import_files(study.root, write_trial(tmp_path / "pong"), progress=record_modes)
    api.demonstrate(study.root, settings={"games": 1, "frames": 20}, progress=record_modes)
    assert len(modes) == 3
    assert {mode for _, mode in modes} == {study.root.stat().st_mode}
