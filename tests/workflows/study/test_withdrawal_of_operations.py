"""A withdrawal after, or during, a command in another process."""

import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import synthetic_atari
from gazewave import api
from gazewave.cli.main import main
from gazewave.core.files import create_staging_directory
from paused_command import kill_command, pause_command
from placeholder_recordings import create_placeholder_recording
from synthetic_eeg import make_microvolts, write_fif
from synthetic_scanpaths import make_entries, write_json_file

# The first fixation of each subject, which predictions copy too.
MARKER_X_PX = {1: 251.0625, 2: 252.0625, 3: 253.0625}


@pytest.fixture
def lab_directory(tmp_path, monkeypatch):
    """Contains the study, its backup, the export directory and the temporary directory."""
    for name in ("drive", "exports", "temporary"):
        (tmp_path / "lab" / name).mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "lab/temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    api.new_study(tmp_path / "lab/study")
    api.change_settings(tmp_path / "lab/study", "rig", {"backup_folder": "../drive"})
    return tmp_path / "lab"


def write_marked_scanpaths(path, subjects=(1, 2, 3), seed=0):
    trials = [trial for trial in make_entries(seed=seed) if trial["subject"] in subjects]
    for trial in trials:
        trial["X"][0] = MARKER_X_PX[trial["subject"]]
    return write_json_file(path, trials)


def search_bytes(directory, content):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {
        path.relative_to(directory).as_posix() for path in paths if content in path.read_bytes()
    }


def search_subject(directory, subject):
    return search_bytes(directory, str(MARKER_X_PX[subject]).encode())


def get_top_directories(paths):
    return {path.partition("/")[0] for path in paths}


def import_scanpaths(lab_directory, **options):
    path = write_marked_scanpaths(lab_directory.parent / "first.json", **options)
    api.import_files(lab_directory / "study", path)


def make_export_arguments(lab_directory, kind="scanpaths"):
    output = lab_directory / "exports" / {"tables": "out", "scanpaths": "out.json"}[kind]
    return "export", lab_directory / "study", "--internal", "--to", kind, "--out", output


def run_withdraw_command(lab_directory, name):
    return main(["withdraw", str(lab_directory / "study"), name, "--yes"])


@pytest.mark.parametrize("target", ["study/sourcedata/imported/second", "drive/.*/imported/second"])
def test_killed_scanpath_import_leaves_nothing(lab_directory, target):
    import_scanpaths(lab_directory)
    expected_paths = search_subject(lab_directory, 2)
    second = write_marked_scanpaths(lab_directory.parent / "second.json", subjects=[1], seed=1)
    # A trial that the study already has shows that this is the same subject 1.
    existing_trial = json.loads((lab_directory.parent / "first.json").read_text())[0]
    write_json_file(second, [existing_trial, *json.loads(second.read_text())])
    kill_command("os.rename", target, "import", lab_directory / "study", second)
    assert any(
        "/.draft-" in path or "/.copying-" in path for path in search_subject(lab_directory, 1)
    )
    assert run_withdraw_command(lab_directory, "1") == 0
    assert search_subject(lab_directory, 1) == set()
    assert search_subject(lab_directory, 2) == expected_paths
    assert get_top_directories(expected_paths) == {"study", "drive"}


def test_killed_session_leaves_nothing_and_untracked_work_continues(lab_directory):
    study = api.open_study(lab_directory / "study")
    recording = create_placeholder_recording(study, "01")
    (recording.directory / "notes.txt").write_bytes(content := b"data of sub-01")
    # Like a session's supervisor, this child makes the backup without registering an operation.
    script = (
        "import os, sys; from gazewave.api import open_study; "
        "from gazewave.study.backup import copying; "
        "copying.move_atomically = lambda *_: os._exit(9); study = open_study(sys.argv[1]); "
        "copying.back_up_recording(study, study.list_recordings()[0])"
    )
    assert subprocess.run([sys.executable, "-c", script, study.root], check=False).returncode == 9
    (study.root / ".session").mkdir()
    (study.root / ".session/validation-01.png").write_bytes(content)
    assert any("/.copying-" in path for path in search_bytes(lab_directory, content))
    with create_staging_directory(study.root / "detectors") as untracked_directory:
        assert run_withdraw_command(lab_directory, "01") == 0
        assert untracked_directory.exists()
    assert search_bytes(lab_directory, content) == set()


def test_killed_import_of_unlisted_subject_is_deleted(lab_directory, capsys):
    path = write_marked_scanpaths(lab_directory.parent / "first.json")
    kill_command("os.rename", "imported/first", "import", lab_directory / "study", path)
    assert search_subject(lab_directory, 1)
    assert run_withdraw_command(lab_directory, "1") == 2
    assert "has no participant 1" in capsys.readouterr().err
    assert search_subject(lab_directory, 1) == set()


def test_killed_import_of_play_into_a_new_study_leaves_nothing(tmp_path):
    rows_file = synthetic_atari.write_trial(tmp_path / "pong")
    (lab := tmp_path / "lab").mkdir()
    kill_command("os.mkdir", "lab/study ", "import", lab / "study", rows_file)
    assert search_bytes(lab, rows_file.read_bytes()) and not (lab / "study").exists()
    api.import_files(lab / "study", rows_file)
    assert run_withdraw_command(lab, "AB") == 0
    assert search_bytes(lab, rows_file.read_bytes()) == set()


@pytest.mark.parametrize("kind", ["tables", "scanpaths"])
def test_killed_export_leaves_nothing_and_foreign_files_stay(lab_directory, kind):
    import_scanpaths(lab_directory)
    foreign_paths = [
        lab_directory / "exports/.draft-0123456789ab",
        lab_directory / "study/.draft-notes",
    ]
    for path in foreign_paths:
        path.write_text("not from this study's export")
    kill_command("os.rename", "exports/out", *make_export_arguments(lab_directory, kind))
    assert "exports" in get_top_directories(search_subject(lab_directory, 1))
    (lab_directory / "study").rename(lab_directory / "renamed")
    assert main(["withdraw", str(lab_directory / "renamed"), "1", "--yes"]) == 0
    assert search_subject(lab_directory, 1) == set()
    assert foreign_paths[0].exists() and (lab_directory / "renamed/.draft-notes").exists()


def test_export_killed_after_its_last_write_is_listed(lab_directory):
    import_scanpaths(lab_directory)
    arguments = make_export_arguments(lab_directory)
    kill_command("open", r"uses\.jsonl a", *arguments)
    used_by = api.withdraw(lab_directory / "study", "1").dependent_outputs
    assert used_by == [("interrupted export", lab_directory / "exports/out.json", True)]


def test_killed_eeg_import_and_preprocessing_leave_nothing(lab_directory):
    study, sample_bytes = lab_directory / "study", {}
    for name, scale in (("07", 1.0), ("08", 0.7)):
        path = lab_directory.parent / f"{name}_raw.fif"
        write_fif(path, make_microvolts(sample_count=5000) * scale)
        sample_bytes[name] = path.read_bytes()[-2000:-1000]
        api.import_files(study, path, {"participant": name})
    expected_paths = search_bytes(lab_directory, sample_bytes["08"])
    kill_command("os.rename", "derivatives/sub-07/.*run-01$", "preprocess", study, "--workers", 1)
    assert list(study.glob("derivatives/sub-07/*/.draft-*/*.fif"))
    # A truncated or compressed file is read from a copy in the system's temporary directory.
    compressed = lab_directory.parent / "again_raw.fif.gz"
    compressed.write_bytes(gzip.compress((lab_directory.parent / "07_raw.fif").read_bytes()[:-100]))
    kill_command("shutil.rmtree", "lab/temporary/", "import", study, compressed)
    directories = get_top_directories(search_bytes(lab_directory, sample_bytes["07"]))
    assert run_withdraw_command(lab_directory, "07") == 0
    assert search_bytes(lab_directory, sample_bytes["07"]) == set()
    assert directories == {"study", "drive", "temporary"}
    assert not list(lab_directory.rglob("sub-07")) and not list(lab_directory.rglob(".draft-*"))
    assert search_bytes(lab_directory, sample_bytes["08"]) == expected_paths != set()


def withdraw_during(process, lab_directory, name):
    """Resume the paused `process` once the withdrawal waits for it, or has ended."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(api.withdraw, lab_directory / "study", name)
        while not future.done() and not any((lab_directory / "study").glob("*.cancel")):
            wait([future], timeout=0.05)
        process.stdin.close()
        process.wait()
        return future.result()


@pytest.mark.parametrize("pause_pattern", [r"exports/\.draft-\w+ x", r"uses\.jsonl a"])
def test_running_export_is_stopped_and_leaves_nothing(lab_directory, pause_pattern):
    import_scanpaths(lab_directory)
    arguments = make_export_arguments(lab_directory)
    with pause_command("open", pause_pattern, *arguments) as process:
        result = withdraw_during(process, lab_directory, "1")
        assert search_subject(lab_directory, 1) == set()
        assert (process.returncode, result.left) == (2, [])
        assert "a participant is being withdrawn" in process.stderr.read()
    assert main([str(argument) for argument in arguments]) == 0
    assert {trial["subject"] for trial in json.loads(arguments[-1].read_text())} == {2, 3}


def test_running_preprocessing_is_stopped_and_leaves_nothing(lab_directory):
    write_fif(path := lab_directory.parent / "07_raw.fif", make_microvolts(sample_count=5000))
    api.import_files(lab_directory / "study", path, {"participant": "07"})
    with pause_command(
        "os.mkdir", "derivatives/sub-07", "preprocess", lab_directory / "study"
    ) as process:
        assert withdraw_during(process, lab_directory, "07").left == []
    assert not list(lab_directory.rglob("sub-07"))


def test_copy_of_study_leaves_the_originals_running_export_alone(lab_directory):
    import_scanpaths(lab_directory)
    arguments = make_export_arguments(lab_directory)
    with pause_command("os.rename", "exports/out", *arguments) as process:
        copy = shutil.copytree(lab_directory / "study", lab_directory / "copy")
        assert "Withdraw them there too" in api.withdraw(copy, "1").left[0]
        process.stdin.close()
        assert process.wait() == 0
    assert get_top_directories(search_subject(lab_directory, 1)) == {"study", "drive", "exports"}


def test_predictions_and_comparison_lose_only_the_participants_trials(lab_directory):
    import_scanpaths(lab_directory)
    study, runs = (
        lab_directory / "study",
        [lab_directory / "study/training/inside", lab_directory / "exports/outside"],
    )
    for run in runs:
        api.train(study, "markov", run)
    api.predict(
        runs[0], lab_directory.parent / "first.json", 1, lab_directory / "exports/samples.json"
    )
    api.compare(study, "markov", settings={"workers": 1, "samples": 1})
    runs[0] = runs[0].rename(study / "training/renamed")
    expected_paths, replay = search_subject(lab_directory, 2), api.load_replay(study, runs[0])
    assert "exports/outside/predictions.json" in search_subject(lab_directory, 1)
    assert api.withdraw(study, "1").left == []
    assert (search_subject(lab_directory, 1), search_subject(lab_directory, 2)) == (
        set(),
        expected_paths,
    )
    assert not (study / "training/comparison.json").exists()
    expected_scores = {t.human.key: t.sequence_scores for t in replay if t.human.subject != 1}
    scores = {t.human.key: t.sequence_scores for t in api.load_replay(study, runs[0])}
    stored_scores = json.loads((runs[0] / "scores.json").read_text())["sequence_score_by_trial"]
    assert scores == expected_scores and stored_scores.keys() == scores.keys()


def test_predictions_of_since_changed_trials_are_removed_by_subject(demo):
    api.train(demo, "markov", run := demo.training_directory / "run")
    # Preprocessing with other settings also gives the trials other keys.
    shutil.rmtree(demo.root / "derivatives")
    api.withdraw(demo, "sim01")
    subjects = {entry["subject"] for entry in json.loads((run / "predictions.json").read_text())}
    assert subjects == {"sim02", "sim03"}


def test_training_on_other_participants_continues(lab_directory):
    import_scanpaths(lab_directory)
    api.add_participant(lab_directory / "study", "99")

    def withdraw_other_participant(step):
        if step.label == "Loading torch":
            assert api.withdraw(lab_directory / "study", "99").left == []

    api.train(
        lab_directory / "study",
        "markov",
        lab_directory / "run",
        progress=withdraw_other_participant,
    )
    assert api.open_study(lab_directory / "study").participants.find("99").withdrawn
    assert (lab_directory / "run/scores.json").exists()


def test_unplugged_backup_loses_imported_trials_on_the_second_withdrawal(lab_directory):
    import_scanpaths(lab_directory)
    (lab_directory / "drive").rename(lab_directory / "unplugged")
    assert run_withdraw_command(lab_directory, "1") == 1
    (lab_directory / "unplugged").rename(lab_directory / "drive")
    assert run_withdraw_command(lab_directory, "1") == 0
    assert search_subject(lab_directory, 1) == set()
    backup_root = api.back_up(lab_directory / "study")[0].parents[2]
    with pytest.raises(api.GazewaveError, match="withdrawn"):
        api.import_files(backup_root, lab_directory.parent / "first.json")


def test_same_subject_id_of_another_file_is_kept(lab_directory):
    import_scanpaths(lab_directory, subjects=[1, 2])
    other_trials = [trial | {"subject": 1} for trial in make_entries(participant_count=1, seed=5)]
    api.import_files(
        lab_directory / "study", write_json_file(lab_directory.parent / "labB.json", other_trials)
    )
    assert "is another participant" in api.withdraw(lab_directory / "study", "1").text
    assert len(api.datasets(lab_directory / "study")["imported"]) == 8
    assert search_subject(lab_directory, 1) == set()
