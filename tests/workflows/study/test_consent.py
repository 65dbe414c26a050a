"""Unknown consent counts as not shared in every export, and can be recorded later."""

import json
import tarfile

import pytest

from external_data import get_external_data
from gazewave import api
from gazewave.cli.main import main
from paired_files import write_gaze_table
from stored_study import STORED_DIRECTORY
from synthetic_atari import write_trial
from synthetic_scanpaths import make_entries, write_json_file


def write_input(kind, directory):
    if kind == "scanpaths":
        return write_json_file(directory / "trials.json", make_entries(participant_count=1)), {}
    if kind == "play":
        return write_trial(directory / "pong", [1, 2]), {}
    return write_gaze_table(directory / "sub-01.csv"), {"screen_px": "800x800"}


def read_subjects(path):
    return {entry["subject"] for entry in json.loads(path.read_text())}


@pytest.mark.parametrize(
    ("kind", "formats"),
    [
        ("scanpaths", ["tables", "scanpaths", "video"]),
        ("recording", ["tables", "scanpaths", "bids", "video"]),
        ("play", ["atari-head", "video"]),
    ],
)
def test_export_unknown_consent_is_refused_until_recorded(study, tmp_path, kind, formats):
    path, settings = write_input(kind, tmp_path)
    api.import_files(study, path, settings)
    outputs = {to: tmp_path / "out" / (f"{to}.svg" if to == "video" else to) for to in formats}
    for to, output in outputs.items():
        with pytest.raises(api.GazewaveError, match=r"gazewave consent.*--internal"):
            api.export(study, to, output)
    assert not (tmp_path / "out").exists()
    assert api.export(study, formats[0], tmp_path / "own", internal=True)["participants"] == 1
    (result,) = api.import_files(study, path, {"consent_to_share": "yes"})
    assert not result["needs_consent"]
    for to, output in outputs.items():
        assert api.export(study, to, output)["participants"] == 1


def test_export_mixed_consent_contains_only_consenting_subjects(study, tmp_path, capsys):
    root = str(study.root)
    assert (
        main(
            [
                "import",
                root,
                str(write_json_file(tmp_path / "trials.json", make_entries(participant_count=4))),
            ]
        )
        == 0
    )
    assert "--set consent_to_share=yes" in capsys.readouterr().out
    assert main(["consent", root, "1", "--share", "yes"]) == 0
    assert main(["participant", root, "2", "--set", "consent_to_share=no"]) == 0
    assert study.participants.read_all() == []
    result = api.export(study, "scanpaths", tmp_path / "first.json")
    assert read_subjects(tmp_path / "first.json") == {1}
    assert "subject 2, subject 3 and subject 4" in result["text"]
    api.export(study, "report", tmp_path / "report.html")
    assert "subject 2, subject 3 and subject 4" in (tmp_path / "report.html").read_text("utf-8")

    assert main(["consent", root, "--unanswered", "--share", "yes"]) == 0
    api.export(study, "scanpaths", tmp_path / "second.json")
    assert read_subjects(tmp_path / "second.json") == {1, 3, 4}


def test_new_participants_consent_keeps_refusal_of_subject_with_same_id(study, tmp_path):
    path = write_json_file(tmp_path / "trials.json", make_entries(participant_count=1))
    api.import_files(study, path, {"consent_to_share": "no"})
    assert main(["participant", str(study.root), "1", "--set", "consent_to_share=yes"]) == 0
    answers = {entry.source: entry.consent_to_share for entry in api.list_consent(study)}
    assert answers == {"recorded": True, "imported": False}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("1 --share yes", "Add --recorded or --imported"),
        ("2 9 --share yes", "no participant '9'"),
        ("2 --share perhaps", "consent_to_share is 'perhaps'"),
        ("--share yes", "either IDs or --unanswered"),
    ],
)
def test_consent_command_bad_input_changes_nothing(study, tmp_path, capsys, arguments, message):
    api.import_files(study, write_json_file(tmp_path / "trials.json", make_entries()))
    api.add_participant(study, "1")
    assert main(["consent", str(study.root), *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert {entry.consent_to_share for entry in api.list_consent(study)} == {None}


@pytest.mark.parametrize("encoding", [None, "utf-16"])
def test_export_public_stroop_study_needs_no_consent(study, tmp_path, encoding):
    path = get_external_data("stroop/fixation_data.json")
    if encoding:
        (tmp_path / "copy.json").write_text(path.read_text("utf-8"), encoding, newline="\r\n")
        path = tmp_path / "copy.json"
    (result,) = api.import_files(study, path)
    api.import_files(
        study, write_json_file(tmp_path / "own.json", make_entries()), {"same_participants": True}
    )
    api.set_consent(study, 2, False)
    api.withdraw(study, 3)
    api.export(study, "scanpaths", tmp_path / "out.json")
    public_entries = json.loads(get_external_data("stroop/fixation_data.json").read_text("utf-8"))
    expected = [entry["X"] for entry in public_entries if entry["subject"] not in (2, 3)]
    exported = [entry["X"] for entry in json.loads((tmp_path / "out.json").read_text())]
    assert sorted(exported) == sorted(expected)
    assert not result["needs_consent"]


def test_export_stored_study_is_shared_once_consent_is_recorded(tmp_path):
    with tarfile.open(STORED_DIRECTORY / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path)
    root = tmp_path / "study"
    entries_by_id = {entry.id: entry for entry in api.list_consent(root)}
    assert not any(entries_by_id[name].is_shared for name in ("1", "madeup", "AB"))
    api.set_consent(root, ["1", "sub-AB"], "yes")
    assert api.export(root, "atari-head", tmp_path / "play")["participants"] == 1
    assert [entry.id for entry in api.list_consent(root) if entry.files and entry.is_shared] == [
        "1"
    ]
