"""A study that a release stored opens completely, and one from a later release is not modified."""

import json
import tarfile

import pytest

from gazewave import api
from gazewave.cli.main import _COMMANDS, _build_parser, main
from gazewave.study.settings.study import FORMAT_VERSION
from stored_study import STORED_DIRECTORY, read_study_facts
from synthetic_scanpaths import make_entries, write_json_file


def extract_stored_study(version, tmp_path):
    with tarfile.open(STORED_DIRECTORY / f"format-{version}.tar.xz") as archive:
        archive.extractall(tmp_path)
    return (tmp_path / "study").rename(tmp_path / "étude déplacée")


def snapshot_directory(directory):
    return {
        path: (path.is_file() and path.read_bytes(), path.stat().st_mtime_ns)
        for path in (directory, *directory.rglob("*"))
    }


def assert_contains_values(actual, expected, key_path=""):
    """Assert that `actual` contains `expected`. It may have more keys, such as a new setting."""
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys(), key_path
        for key, value in expected.items():
            assert_contains_values(actual[key], value, f"{key_path}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), key_path
        for index, value in enumerate(expected):
            assert_contains_values(actual[index], value, f"{key_path}/{index}")
    elif isinstance(expected, float):
        # Networks round differently on each CPU.
        assert actual == pytest.approx(
            expected, rel=1e-4 if key_path.startswith("/runs") else 1e-9
        ), key_path
    else:
        assert actual == expected, key_path


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_study_opens_completely_and_can_be_processed(version, tmp_path):
    root = extract_stored_study(version, tmp_path)
    source_snapshot = snapshot_directory(root / "sourcedata")
    assert_contains_values(
        read_study_facts(root, tmp_path), json.loads((tmp_path / "facts.json").read_bytes())
    )

    assert [result.get("error") for result in api.preprocess(root)] == [None] * 3
    rejected = {(item.kind, item.name) for item in api.review(root, "sub-sim01") if item.rejected}
    assert {("channel", "Cz"), ("trial", "2")} <= rejected
    assert len(api.datasets(root)["simulated"]) == 3
    assert len(api.load_replay(root, root / "training/scanpath")) == 12
    assert snapshot_directory(root / "sourcedata") == source_snapshot


_STUDY_COMMAND_ARGUMENTS = {
    "window": "",
    "demo": "--no-window",
    "settings": "screen --set distance_cm=70",
    "participant": "new",
    "consent": "1 --share yes",
    "run": "--participant new --protocol stroop --simulate",
    "demonstrate": "",
    "verdict": "sim01",
    "backup": "",
    "withdraw": "sim01 --yes",
    "import": "more.json",
    "fetch": "--url file:none.zip",
    "preprocess": "",
    "review": "sub-sim01",
    "decide": "sub-sim01 reject trial 1 --reason none",
    "export": "--to tables --out out",
    "train": "--model markov --out out",
    "resume": "{}/training/scanpath",
    "sweep": "grid.toml",
    "compare": "--models markov",
    "atari-tables": "",
}


def test_commands_newer_study_is_refused_and_unchanged(tmp_path, monkeypatch, capsys):
    parsers = {
        name: _build_parser()._subparsers._group_actions[0].choices[name] for name in _COMMANDS
    }
    study_commands = {name for name, parser in parsers.items() if "STUDY" in parser.format_usage()}
    # These two open no study: one needs an empty directory, the other a running session.
    assert study_commands - {"new", "control"} <= _STUDY_COMMAND_ARGUMENTS.keys()

    root = extract_stored_study(FORMAT_VERSION, tmp_path)
    newer_settings = f"format_version = {FORMAT_VERSION + 1}\n[unheard_of]\nsetting = 1\n"
    (root / "study.toml").write_text(newer_settings)
    (root / "gazewave-demo.txt").touch()
    for lock in root.rglob("*.lock"):
        lock.unlink()
    monkeypatch.chdir(tmp_path)
    write_json_file(tmp_path / "more.json", make_entries(seed=1))
    (tmp_path / "grid.toml").write_text('models = ["markov"]')
    before = snapshot_directory(root)
    for command, arguments in _STUDY_COMMAND_ARGUMENTS.items():
        assert (
            main([command, str(root), *(argument.format(root) for argument in arguments.split())])
            == 2
        )
        stderr = capsys.readouterr().err
        assert f"format {FORMAT_VERSION + 1}" in stderr and "Update gazewave" in stderr, command
        assert snapshot_directory(root) == before, command
    assert not (tmp_path / "out").exists()
