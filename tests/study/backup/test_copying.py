import errno
import os
import shutil

import pytest

from gazewave import api
from gazewave.cli.main import main
from gazewave.core.errors import GazewaveError
from gazewave.study.backup import copying
from gazewave.study.backup.copying import back_up_recording, describe_backup_problem, is_backed_up
from gazewave.study.decisions import Decision
from placeholder_recordings import (
    create_placeholder_recording,
    read_directory_contents,
    set_backup_directory,
)
from synthetic_eeg import make_microvolts, write_edf
from synthetic_scanpaths import make_entries, write_json_file


@pytest.fixture
def backup_drive(tmp_path):
    (tmp_path / "drive").mkdir()
    return tmp_path / "drive"


@pytest.fixture
def study(study, backup_drive):
    return set_backup_directory(study, backup_drive)


def test_backup_opens_as_a_study(study):
    recording = create_placeholder_recording(study)
    assert (describe_backup_problem(study), is_backed_up(study, recording)) == ("", False)
    copy = back_up_recording(study, recording)
    backup_study = api.open_study(copy.parents[3])
    assert [backed_up.directory for backed_up in backup_study.list_recordings()] == [copy]
    assert backup_study.participants.read_all() == study.participants.read_all()
    assert read_directory_contents(copy) == read_directory_contents(recording.directory)
    assert is_backed_up(study, recording)
    assert not (copy / "recording_part-01.xdf").stat().st_mode & 0o222


def test_backup_resumed_recording_is_extended(study):
    recording = create_placeholder_recording(study)
    back_up_recording(study, recording)
    with (recording.directory / "journal.jsonl").open("a") as journal:
        journal.write("more\n")
    (recording.directory / "recording_part-02.xdf").write_text("second")
    assert not is_backed_up(study, recording)
    assert read_directory_contents(back_up_recording(study, recording)) == read_directory_contents(
        recording.directory
    )


@pytest.mark.parametrize("new_content", ["", '{"entry": "other"}\nlonger'])
def test_backup_conflicting_file_is_never_replaced(study, backup_drive, new_content):
    recording = create_placeholder_recording(study)
    back_up_recording(study, recording)
    before = read_directory_contents(backup_drive)
    (recording.directory / "journal.jsonl").write_text(new_content)
    (recording.directory / "added.txt").write_text("new")
    with pytest.raises(GazewaveError, match=r"journal\.jsonl differs"):
        back_up_recording(study, recording)
    assert read_directory_contents(backup_drive) == before


@pytest.mark.parametrize(
    ("directory", "message"),
    [("../unplugged", "does not exist"), ("sourcedata", "inside the study"), (".", "inside the")],
)
def test_backup_unusable_directory_is_reported_and_not_created(study, tmp_path, directory, message):
    study = set_backup_directory(study, directory)
    recording, before = create_placeholder_recording(study), set(tmp_path.rglob("*"))
    assert message in describe_backup_problem(study)
    with pytest.raises(GazewaveError, match=message):
        back_up_recording(study, recording)
    assert set(tmp_path.rglob("*")) == before


def test_backup_full_or_failing_drive_leaves_no_partial_copy(study, backup_drive, monkeypatch):
    recording, successful_calls = create_placeholder_recording(study), iter(range(2))

    def fsync(_):
        if next(successful_calls, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(GazewaveError, match="No space left"):
            back_up_recording(study, recording)
    monkeypatch.setattr(copying, "compute_sha256", lambda path: "something else")
    with pytest.raises(GazewaveError, match="did not read back"):
        back_up_recording(study, recording)
    assert read_directory_contents(backup_drive) == {}


def test_backup_command_continues_after_a_failed_recording(study, capsys):
    first, second = (
        create_placeholder_recording(study, "01"),
        create_placeholder_recording(study, "02"),
    )
    corrupted_file = back_up_recording(study, first) / "journal.jsonl"
    corrupted_file.write_text("other")
    assert main(["backup", str(study.root)]) == 2
    assert "verified: 1 of 2" in capsys.readouterr().err
    assert is_backed_up(study, second)
    corrupted_file.unlink()
    assert main(["backup", str(study.root)]) == 0
    assert "Verified 2 recordings" in capsys.readouterr().out


@pytest.mark.parametrize("line_count", [0, 1])
def test_backup_table_with_missing_rows_does_not_replace_its_copy(study, line_count):
    backup_table = (
        back_up_recording(study, create_placeholder_recording(study)).parents[3]
        / "participants.tsv"
    )
    second, before, table = (
        create_placeholder_recording(study, run=2),
        backup_table.read_text(),
        study.participants.path,
    )
    table.write_text("".join(before.splitlines(keepends=True)[:line_count]))
    with pytest.raises(GazewaveError, match="tables there were left as they were"):
        back_up_recording(study, second)
    assert backup_table.read_text() == before and is_backed_up(study, second)


def read_backup(backup_drive):
    (root,) = backup_drive.iterdir()
    return {
        name: content
        for name, content in read_directory_contents(root).items()
        if name != ".owner.json"
    }


def add_decision(study, name="Cz"):
    decisions = study.get_decision_log(study.list_recordings()[0])
    decisions.append(Decision(kind="channel", name=name, choice="reject", reason="noisy"))
    return decisions.path


def test_each_change_is_backed_up_without_the_command(study, backup_drive, tmp_path):
    write_edf(tmp_path / "eeg.edf", make_microvolts())
    scanpaths = write_json_file(tmp_path / "scanpaths.json", make_entries())
    changes = (
        lambda: api.import_files(study, scanpaths),
        lambda: api.import_files(study, tmp_path / "eeg.edf", {"participant": "07"}),
        lambda: api.decide(study, "sub-07", "reject", "recording", reason="fell asleep"),
        lambda: api.add_participant(study, "08"),
        lambda: api.set_screening(study, "08", age_years=30),
        lambda: api.change_settings(study, "screen", {"distance_cm": 71}),
        lambda: api.set_consent(study, "1", True),
        lambda: api.export(study, "scanpaths", tmp_path / "out.json"),
    )
    for change in changes:
        change()
        assert read_backup(backup_drive) == read_directory_contents(study.root)
    (backup_root,) = backup_drive.iterdir()
    assert len(api.datasets(backup_root)["imported"]) == 12
    assert api.preprocess(backup_root)[0]["left_out"] == "fell asleep"


def test_command_copies_user_files_and_names_what_it_excludes(
    study, backup_drive, tmp_path, capsys
):
    create_placeholder_recording(study)
    add_decision(study)
    api.import_files(study, write_json_file(tmp_path / "scanpaths.json", make_entries()))
    api.export(study, "scanpaths", study.root / "shared.json", internal=True)
    included = ["pictures/a/cat.png", "sweeps/grid.toml", "sourcedata/notes.txt", ".Rprofile"]
    excluded = ["derivatives/sub-01/table.tsv", "training/run/run.json", ".git/HEAD"]
    for content in ("first", "other"):
        for name in included + excluded:
            (study.root / name).parent.mkdir(parents=True, exist_ok=True)
            (study.root / name).write_text(content)
        assert main(["backup", str(study.root)]) == 0
        expected = read_directory_contents(study.root)
        for name in (*excluded, "shared.json", "derivatives/.lock"):
            del expected[name]
        assert read_backup(backup_drive) == expected
    exclusions = capsys.readouterr().out.rpartition("Not backed up:")[2]
    assert all(name in exclusions for name in ("derivatives", "training", ".git", "shared.json"))


def test_import_is_backed_up_past_an_earlier_one_that_differs(
    study, backup_drive, tmp_path, caplog
):
    api.import_files(study, write_json_file(tmp_path / "a.json", make_entries()))
    next(backup_drive.glob("*/sourcedata/imported/a-*/import.json")).write_text("{}")
    (study.root / "notes.txt").write_text("new")
    api.import_files(study, write_json_file(tmp_path / "b.json", make_entries(seed=1)))
    assert read_backup(backup_drive).keys() == read_directory_contents(study.root).keys()
    assert "import.json differs" in caplog.text


def test_change_with_unplugged_drive_succeeds_and_warns(study, backup_drive, caplog):
    backup_drive.rmdir()
    api.add_participant(study, "01")
    assert study.participants.find("01") and not backup_drive.exists()
    assert "backup is not up to date" in caplog.text


@pytest.mark.parametrize("damaged_content", ["{", '{"decisions": []}'])
def test_damaged_decisions_do_not_replace_their_backup(study, backup_drive, damaged_content):
    create_placeholder_recording(study)
    path = add_decision(study)
    api.back_up(study)
    before = read_backup(backup_drive)
    path.write_text(damaged_content)
    with pytest.raises(api.GazewaveError, match=r"decisions\.json"):
        api.back_up(study)
    assert read_backup(backup_drive) == before


def move_to_other_drive(source, destination):
    shutil.copytree(source, destination)
    shutil.rmtree(source)


@pytest.fixture(params=["current", "0.2.0"])
def backed_up_study(request, study, backup_drive):
    create_placeholder_recording(study)
    add_decision(study)
    api.back_up(study)
    if request.param == "0.2.0":
        for path in backup_drive.glob("*/*"):
            if path.name in (".owner.json", "uses.jsonl"):
                path.unlink()
    return study


@pytest.mark.parametrize("move", [shutil.move, move_to_other_drive])
def test_renamed_or_moved_study_keeps_its_backup(backed_up_study, backup_drive, tmp_path, move):
    (tmp_path / "elsewhere").mkdir()
    move(backed_up_study.root, tmp_path / "elsewhere/renamed")
    study = api.open_study(tmp_path / "elsewhere/renamed")
    create_placeholder_recording(study, "02")
    api.back_up(study)
    assert read_backup(backup_drive) == read_directory_contents(study.root)
    assert api.withdraw(study, "01").left == []
    assert not list(backup_drive.rglob("sub-01"))


def assert_copy_gets_separate_backup(original, copy_root, backup_drive):
    (original_backup,) = backup_drive.iterdir()
    before = read_directory_contents(original_backup)
    copy = api.open_study(shutil.copytree(original.root, copy_root))
    api.change_settings(copy, "screen", {"distance_cm": 99})
    add_decision(copy, "Pz")
    create_placeholder_recording(copy, "02")
    copy_backup = api.back_up(copy)[0].parents[3]
    assert len(api.open_study(copy_backup).list_recordings()) == 2
    assert "Withdraw them there too" in api.withdraw(copy, "01").left[0]
    assert read_directory_contents(original_backup) == before
    assert not list(copy_backup.rglob("sub-01"))
    assert api.back_up(original)[0].parents[3] == original_backup


def test_copy_beside_the_original_gets_its_own_backup(backed_up_study, backup_drive, tmp_path):
    assert_copy_gets_separate_backup(backed_up_study, tmp_path / "copy", backup_drive)


def test_copy_with_the_same_name_gets_its_own_backup(study, backup_drive, tmp_path):
    create_placeholder_recording(study)
    api.back_up(study)
    assert_copy_gets_separate_backup(study, tmp_path / "laptop" / study.root.name, backup_drive)


def test_outdated_copy_does_not_take_over_when_the_original_is_offline(
    study, backup_drive, tmp_path
):
    create_placeholder_recording(study)
    api.back_up(study)
    copy_root = shutil.copytree(study.root, tmp_path / "copy")
    create_placeholder_recording(study, "02")
    original_backup = api.back_up(study)[0].parents[3]
    before = read_directory_contents(original_backup)
    study.root.rename(tmp_path / "offline")
    assert api.back_up(copy_root)[0].parents[3] != original_backup
    api.withdraw(copy_root, "01")
    assert read_directory_contents(original_backup) == before
