import io
import shutil

import pytest

from gazewave import api
from gazewave.cli.main import main
from gazewave.study.lock import lock_for_session
from gazewave.workflows.study import withdrawal
from placeholder_recordings import (
    create_placeholder_recording,
    read_directory_contents,
    set_backup_directory,
)
from synthetic_scanpaths import make_entries, write_json_file


@pytest.fixture
def study(study, tmp_path):
    """Participants 3 and 33, each with every kind of stored file, and a backup."""
    (tmp_path / "drive").mkdir()
    study = set_backup_directory(study, tmp_path / "drive")
    for name, age in (("3", 71), ("33", 72)):
        recording = create_placeholder_recording(study, name)
        api.set_screening(study.root, name, age_years=age)
        for parent_name in ("derivatives", "decisions"):
            (study.root / parent_name / recording.name).mkdir(parents=True)
            (study.root / parent_name / recording.name / "made.json").write_text("{}")
    api.back_up(study.root)
    return study


def find_participant_files(directory, name="3", age=b"\t71"):
    return [
        path
        for path, content in read_directory_contents(directory).items()
        if f"sub-{name}/" in path or age in content
    ]


def import_scanpaths(study, tmp_path):
    api.import_files(study.root, [write_json_file(tmp_path / "theirs.json", make_entries())])


def read_subjects(study):
    return {trial.subject for trial in api.datasets(study.root)["imported"]}


def test_withdraw_removes_all_of_one_participant_and_nothing_else(study, tmp_path):
    before, other_files = (
        read_directory_contents(tmp_path),
        find_participant_files(tmp_path, "33", b"\t72"),
    )
    assert "1 recording" in api.plan_withdrawal(study.root, "sub-3").text
    assert read_directory_contents(tmp_path) == before
    assert api.withdraw(study.root, "3").left == []
    assert (find_participant_files(tmp_path), find_participant_files(tmp_path, "33", b"\t72")) == (
        [],
        other_files,
    )
    assert study.participants.find("3").withdrawn


@pytest.mark.parametrize(("answer", "code"), [("", 2), ("\n", 2), ("no\n", 2), ("Yes\n", 0)])
def test_withdraw_command_requires_confirmation(study, tmp_path, monkeypatch, answer, code):
    before = find_participant_files(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert main(["withdraw", str(study.root), "3"]) == code
    assert find_participant_files(tmp_path) == (before if code else [])


def test_withdraw_unplugged_backup_is_reported_and_cleared_later(study, tmp_path, capsys):
    (tmp_path / "drive").rename(tmp_path / "in a drawer")
    assert main(["withdraw", str(study.root), "3", "--yes"]) == 1
    assert "cannot be reached" in capsys.readouterr().out
    assert find_participant_files(study.root) == []
    (tmp_path / "in a drawer").rename(tmp_path / "drive")
    assert main(["withdraw", str(study.root), "3", "--yes"]) == 0
    assert find_participant_files(tmp_path) == []


def test_withdraw_clears_previous_backup_location(study, tmp_path):
    set_backup_directory(study, "")
    api.withdraw(study.root.rename(tmp_path / "renamed"), "3")
    assert find_participant_files(tmp_path) == []


def test_withdraw_in_copied_study_keeps_backup_of_original(study, tmp_path):
    copied_study = api.open_study(shutil.copytree(study.root, tmp_path / "next study"))
    record = copied_study.list_recordings()[0].directory / "session.json"
    record.chmod(0o644)
    record.write_text("someone else")
    before = read_directory_contents(tmp_path / "drive")
    assert "does not match" in api.withdraw(copied_study.root, "3").left[0]
    assert read_directory_contents(tmp_path / "drive") == before


def test_withdraw_symlink_is_reported_and_not_followed(study, tmp_path):
    (study.sourcedata / "sub-3").rename(tmp_path / "moved")
    (study.sourcedata / "sub-3").symlink_to(tmp_path / "moved")
    assert "is a link" in api.withdraw(study.root, "3").text
    assert len(read_directory_contents(tmp_path / "moved")) == 4


def test_withdraw_resumes_after_interruption(study, tmp_path, monkeypatch):
    def interrupt_removal(directory):
        (record := next(directory.rglob("session.json"))).chmod(0o644)
        record.unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(withdrawal, "remove_tree", interrupt_removal)
        assert main(["withdraw", str(study.root), "3", "--yes"]) == 130
    assert study.participants.find("3").withdrawn
    assert (api.withdraw(study.root, "3").left, find_participant_files(tmp_path)) == ([], [])


def test_withdraw_during_session_or_unknown_id_changes_nothing(study, tmp_path):
    before = read_directory_contents(tmp_path)
    with lock_for_session(study.root), pytest.raises(api.GazewaveError, match="session is already"):
        api.withdraw(study.root, "3")
    for name in ("03", "*", "../sub-3", ""):
        with pytest.raises(api.GazewaveError, match="has no participant"):
            api.withdraw(study.root, name)
    assert read_directory_contents(tmp_path) == before


def test_withdraw_distinguishes_subject_from_participant_with_same_id(study, tmp_path):
    import_scanpaths(study, tmp_path)
    before = find_participant_files(tmp_path)
    for _ in range(2):
        with pytest.raises(api.GazewaveError, match="--recorded or --imported"):
            api.withdraw(study.root, "3")
        api.withdraw(study.root, "3", "imported")
    assert (read_subjects(study), find_participant_files(tmp_path)) == ({1, 2}, before)
    assert "4 trials" in api.withdraw(study.root, "1").text
    api.withdraw(study.root, "2")
    assert read_directory_contents(study.imported_directory) == {}


def test_withdraw_removes_reimported_copies_of_recorded_trials(study, tmp_path):
    import_scanpaths(study, tmp_path)
    write_json_file(
        study.get_derivatives_directory(study.list_recordings()[0]) / "scanpaths.json",
        make_entries()[-4:],
    )
    api.withdraw(study.root, "3")
    assert read_subjects(study) == {1, 2}


def test_withdraw_lists_external_runs_and_predictions_of_that_participant(tmp_path):
    root, run, out = tmp_path / "study", tmp_path / "run", tmp_path / "samples.json"
    api.import_files(root, [write_json_file(tmp_path / "theirs.json", make_entries())])
    api.train(root, "irl-image", run, settings={"epochs": 1})
    api.predict(run, tmp_path / "theirs.json", 1, out)
    api.add_participant(root, "3")
    assert api.withdraw(root, "3", "recorded").dependent_outputs == []
    assert api.withdraw(root, "3", "imported").dependent_outputs == [
        ("training run", run, True),
        ("prediction", out, True),
    ]
    run.rename(tmp_path / "elsewhere")
    assert f"{run} (no longer there)" in api.plan_withdrawal(root, "3", "imported").text


def test_import_withdrawn_subject_is_refused(study, tmp_path):
    import_scanpaths(study, tmp_path)
    api.withdraw(study.root, "1")
    with pytest.raises(api.GazewaveError, match="subject 1, who has withdrawn"):
        import_scanpaths(study, tmp_path)
    assert 1 not in read_subjects(study)


def test_withdraw_with_copied_settings_keeps_other_studys_backup(study, tmp_path):
    other_study = api.new_study(tmp_path / "second rig" / study.root.name)
    shutil.copy(study.root / "study.toml", other_study.root)
    api.add_participant(other_study.root, "3")
    before = read_directory_contents(tmp_path / "drive")
    api.withdraw(other_study.root, "3")
    assert read_directory_contents(tmp_path / "drive") == before
