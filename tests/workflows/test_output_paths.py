"""No command replaces a file without --overwrite, and none replaces an input or an original."""

import shutil

import pytest

from gazewave import api
from gazewave.cli.main import main
from paired_files import write_gaze_table
from synthetic_scanpaths import make_entries, write_json_file

COMMANDS = {
    "out.json": "export study --to scanpaths --out",
    "out.html": "export study --to report --out",
    "out.svg": "export study --to video --no-run --out",
    "samples.json": "predict study/training/run trials.json --samples 1 --out",
    "maps.npy": "predict study/training/run trials.json --next --out",
    "events.tsv": "fixations gaze.csv --out",
    "lag.png": "sync gaze.csv --plot",
}


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    trials = [entry | {"simulated": True} for entry in make_entries()]
    api.import_files(directory / "study", write_json_file(directory / "original.json", trials))
    api.train(directory / "study", "density", directory / "study/training/run")
    write_json_file(directory / "trials.json", trials[:2])
    write_gaze_table(directory / "gaze.csv")
    return directory


@pytest.fixture
def directory(template_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "copy"))
    return tmp_path / "copy"


@pytest.mark.parametrize("name", COMMANDS)
def test_command_existing_output_is_replaced_only_with_overwrite(directory, capsys, name):
    (directory / name).write_bytes(b"earlier result")
    assert main([*COMMANDS[name].split(), name]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (directory / name).read_bytes() == b"earlier result"
    assert main([*COMMANDS[name].split(), name, "--overwrite"]) == 0
    assert (directory / name).read_bytes() != b"earlier result"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (COMMANDS["out.json"], "original.json"),
        (COMMANDS["out.json"], "study/subject_consent.json"),
        (COMMANDS["samples.json"], "original.json"),
        (COMMANDS["samples.json"], "trials.json"),
        (COMMANDS["samples.json"], "study/uses.jsonl"),
        (COMMANDS["events.tsv"], "gaze.csv"),
    ],
)
def test_command_input_or_original_is_never_overwritten(directory, capsys, command, name):
    (directory / "study/subject_consent.json").write_text("{}")
    content = (directory / name).read_bytes()
    for options in ([], ["--overwrite"]):
        assert main([*command.split(), name, *options]) == 2
        assert "--overwrite" not in capsys.readouterr().err
        assert (directory / name).read_bytes() == content


def test_atari_tables_existing_output_is_refused(directory):
    (directory / "tables.tsv").write_text("earlier result")
    with pytest.raises(api.GazewaveError, match="--overwrite"):
        api.atari_tables("study", "tables.tsv")


def test_export_to_directory_keeps_its_default_file(directory):
    original = (directory / "original.json").rename(directory / "scanpaths.json")
    content = original.read_bytes()
    with pytest.raises(api.GazewaveError, match="is the original"):
        api.export("study", "scanpaths", directory)
    assert original.read_bytes() == content
