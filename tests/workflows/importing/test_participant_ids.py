"""Participants of different sources stay distinct, and an import never changes a refusal."""

import json
import shutil

import pytest

from gazewave import api
from gazewave.cli.main import main
from gazewave.workflows.atari.datasets import list_atari_trials
from paired_files import write_gaze_table
from synthetic_atari import write_trial
from synthetic_scanpaths import make_entries, write_json_file


def write_recording(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_gaze_table(path, seed)


def read_answers(study):
    return {
        participant.id: participant.screening.consent_to_share
        for participant in study.participants.read_all()
    }


def get_subjects(study):
    return {trial.participant for trial in api.datasets(study)["imported"]}


@pytest.fixture
def lab_files(tmp_path):
    return [
        write_json_file(tmp_path / f"{name}.json", make_entries(participant_count=2, seed=seed))
        for seed, name in enumerate(("labA", "labB"))
    ]


@pytest.mark.parametrize("layout", ["{lab}/sub-01/{name}", "{lab}/{name}", "downloads/{name}"])
def test_import_second_source_with_same_id_is_refused_until_prefixed(study, tmp_path, layout):
    first, second = (
        write_recording(tmp_path / layout.format(lab=lab, name=f"sub-01_task-{lab}.csv"), seed)
        for seed, lab in enumerate(("a", "b"))
    )
    api.import_files(study, first, {"consent_to_share": "no"})
    with pytest.raises(api.GazewaveError, match=r"same_participants=yes.*participant_prefix"):
        api.import_files(study, second, {"consent_to_share": "yes"})
    assert len(study.list_sources()) == 1
    api.import_files(study, second, {"consent_to_share": "yes", "participant_prefix": "labB"})
    assert read_answers(study) == {"01": False, "labB01": True}


def test_import_two_sources_in_one_command_is_refused(study, tmp_path):
    for seed, lab in enumerate(("a", "b")):
        write_recording(tmp_path / "labs" / lab / "sub-01" / "sub-01_gaze.csv", seed)
    with pytest.raises(api.GazewaveError, match="from another source"):
        api.import_files(study, tmp_path / "labs")
    assert study.list_sources() == []


def test_import_more_files_of_one_dataset_needs_no_setting(study, tmp_path):
    directory = tmp_path / "lab" / "sub-01"
    for number in (1, 2):
        write_recording(directory / f"ses-{number}" / f"sub-01_ses-{number}.csv", number)
    api.import_files(study, tmp_path / "lab")
    api.import_files(study, write_recording(directory / "ses-3" / "sub-01_ses-3.csv", 3))
    assert [source.record.participant for source in study.list_sources()] == ["01"] * 3


@pytest.mark.parametrize("settings", [{"participant": "01"}, {"same_participants": "yes"}])
def test_import_confirmed_participant_keeps_refusal(study, tmp_path, settings):
    first = write_recording(tmp_path / "a" / "sub-01.csv", 0)
    api.import_files(study, first, {"consent_to_share": "no"})
    for path in (write_recording(tmp_path / "b" / "sub-01.csv", 1), first):
        (result,) = api.import_files(study, path, settings | {"consent_to_share": "yes"})
        assert read_answers(study) == {"01": False}
        assert "never changes a recorded refusal: sub-01" in result["text"]
    assert len(study.list_sources()) == 2


def test_import_play_merges_only_within_a_dataset(study, tmp_path):
    api.import_files(study, write_trial(tmp_path / "a" / "pong", [1]), {"consent_to_share": "no"})
    other_game = write_trial(tmp_path / "a" / "alien", [2], stem="8_AB_456_Aug-05-15-35-12")
    api.import_files(study, other_game, {"consent_to_share": "yes"})
    other_lab = write_trial(tmp_path / "b" / "pong", [3], stem="9_AB_789_Aug-05-15-35-12")
    with pytest.raises(api.GazewaveError, match="from another source"):
        api.import_files(study, other_lab)
    api.import_files(study, other_lab, {"participant_prefix": "b", "consent_to_share": "yes"})
    assert sorted(play.participant for play in list_atari_trials(study)) == ["AB", "AB", "bAB"]
    assert read_answers(study) == {"AB": False, "bAB": True}


@pytest.mark.parametrize("is_one_command", [False, True])
@pytest.mark.parametrize("subject", ["1", "labB-1"])
def test_withdraw_subject_of_one_file_keeps_the_other_files(
    study, lab_files, subject, is_one_command
):
    for paths in [lab_files] if is_one_command else lab_files:
        api.import_files(study, paths)
    api.withdraw(study, subject)
    assert get_subjects(study) == {"1", "2", "labB-1", "labB-2"} - {subject}
    assert len(api.datasets(study)["imported"]) == 12


def test_import_withdrawn_subject_under_another_name_is_refused(study, lab_files, tmp_path):
    api.import_files(study, lab_files)
    api.withdraw(study, "labB-1")
    renamed = shutil.copy(lab_files[1], tmp_path / "renamed.json")
    for settings in ({}, {"participant_prefix": "other"}, {"same_participants": "yes"}):
        with pytest.raises(api.GazewaveError, match="has withdrawn"):
            api.import_files(study, renamed, settings)


def test_import_scanpaths_of_same_participants_merges_and_keeps_refusal(study, lab_files, tmp_path):
    api.import_files(study, lab_files[0], {"consent_to_share": "no"})
    api.set_consent(study, 2, True)
    settings = {"same_participants": "yes", "consent_to_share": "yes"}
    (result,) = api.import_files(study, lab_files[1], settings)
    assert "recorded refusal: subject 1." in result["text"]
    assert get_subjects(study) == {"1", "2"}
    api.export(study, "scanpaths", tmp_path / "out.json")
    assert [entry["subject"] for entry in json.loads((tmp_path / "out.json").read_text())] == [
        2
    ] * 8


def test_import_extended_or_exported_file_keeps_ids_and_counts_once(study, lab_files, tmp_path):
    api.import_files(study, lab_files, {"consent_to_share": "yes"})
    extended = make_entries(participant_count=2, seed=1) + make_entries(
        participant_count=1, slide_count=1, seed=2
    )
    (result,) = api.import_files(study, write_json_file(tmp_path / "extended.json", extended))
    assert result["new_trials"] == 1
    api.export(study, "scanpaths", tmp_path / "out.json")
    assert api.import_files(study, tmp_path / "out.json")[0]["new_trials"] == 0
    assert get_subjects(study) == {"1", "2", "labB-1", "labB-2"}


def test_import_prefix_in_use_needs_same_participants(study, lab_files):
    api.import_files(study, lab_files[0], {"participant_prefix": "lab"})
    with pytest.raises(api.GazewaveError, match="already has subject lab-1"):
        api.import_files(study, lab_files[1], {"participant_prefix": "lab"})
    options = ["--set=participant_prefix=LAB", "--set=same_participants=yes"]
    assert main(["import", str(study.root), str(lab_files[1]), *options]) == 0
    assert get_subjects(study) == {"lab-1", "lab-2"}


def test_train_holds_out_only_the_subject_of_the_named_file(study, lab_files):
    api.import_files(study, lab_files)
    run = study.training_directory / "run"
    api.train(study, "density", run, settings={"leave_out": "labB-1"})
    replayed = api.load_replay(study, run)
    assert [entry.human.participant for entry in replayed if entry.left_out] == ["labB-1"] * 4
