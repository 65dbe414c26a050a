import shutil

import pytest

from derived import read_derived_table
from external_data import EXTERNAL_DATA_DIRECTORY, get_external_data
from gazewave import api
from paired_files import GAZE_CLOCK_S, write_gaze_table, write_paired_files

GEOMETRY = {"screen_px": "1920 x 1080", "screen_cm": "53,1x29,9", "distance_cm": "65"}


@pytest.fixture(scope="module")
def paired_files(tmp_path_factory):
    return write_paired_files(tmp_path_factory.mktemp("apart"))


def read_all_files(root):
    return {path: path.read_bytes() for path in root.rglob("[!.]*") if path.is_file()}


def test_import_eeg_and_gaze_gives_one_recording_on_eeg_clock(study, paired_files):
    before = read_all_files(study.root)
    (preview,) = api.preview_import(study.root, paired_files, GEOMETRY | {"participant": "sub-07"})
    assert read_all_files(study.root) == before
    (result,) = api.import_files(study.root, paired_files, GEOMETRY | {"participant": "sub-07"})
    assert result == preview | {"folder": "sourcedata/sub-07/ses-imported/task-imported_run-01"}
    assert "13 trials: left (7) and right (6)" in result["text"]
    assert "A degree is 41.0 pixels" in result["text"]
    (recording,) = study.list_sources()
    assert [path.read_bytes() for path in recording.files] == [p.read_bytes() for p in paired_files]

    (summary,) = api.preprocess(study.root)
    total_offset_s = sum(correction["offset_s"] for correction in summary["corrections"]["gaze"])
    assert total_offset_s == pytest.approx(-GAZE_CLOCK_S, abs=0.003)
    assert summary["corrections"]["eeg"] == [] and summary["lag"]["lag_ms"] is None
    assert "aligned by these same signals" in summary["lag"]["reason"]
    trials = read_derived_table(study, recording, "trials.tsv")
    assert [float(row["onset_s"]) for row in trials] == list(range(3, 65, 5))
    assert all(int(row["fixations"]) > 5 and float(row["eeg_sd_uv"]) > 1 for row in trials)
    assert len(api.datasets(study.root)["imported-imported"]) == 13


def test_import_files_of_different_sessions_are_not_joined(study, paired_files, tmp_path):
    unrelated_gaze = write_paired_files(tmp_path / "other", seed=5)[1]
    with pytest.raises(api.GazewaveError, match="cannot be aligned"):
        api.import_files(study.root, [paired_files[0], unrelated_gaze], {"align": "signals"})
    eeg, gaze = api.import_files(study.root, [paired_files[0], unrelated_gaze])
    assert (eeg["participant"], gaze["participant"]) == ("i01", "i02")
    assert "kept apart from p07_gaze.csv" in eeg["text"]


def test_import_directory_assigns_participants_and_skips_duplicates(study, paired_files, tmp_path):
    directory = tmp_path / "from the lab"
    shutil.copytree(paired_files[0].parent, directory)
    write_gaze_table(directory / "sub-12_task-reading.csv")
    shutil.copy(directory / "sub-12_task-reading.csv", directory / "z copy.csv")
    (directory / "notes.docx").write_text("words")
    (directory / "dataset_description.json").write_text('{"Authors": ["x"]}')
    (directory / "people.csv").write_text("id,age\n12,30\n")
    *results, table_result, duplicate_result = api.import_files(study.root, [directory])
    assert (
        "no header row" in table_result["left_out"]
        and "same data as" in duplicate_result["left_out"]
    )
    assert [(r["participant"], r["task"], r["file"]) for r in results] == [
        ("i01", "imported", "p07_eeg.fif and p07_gaze.csv"),
        ("12", "reading", "sub-12_task-reading.csv"),
    ]
    before = read_all_files(study.root)
    assert not any(
        result["is_new"] for result in api.import_files(study.root, [directory, paired_files[1]])
    )
    assert read_all_files(study.root) == before
    # Imported participants were not counterbalanced here, so they must not affect the groups.
    assert api.add_participant(study.root, "01").group == "A"


def test_reimport_adds_missing_signal_or_setting(study, paired_files):
    api.import_files(study.root, paired_files[:1], {"participant": "07"})
    (result,) = api.import_files(study.root, paired_files)
    assert (result["participant"], result["run"]) == ("07", 2)
    stored_files = read_all_files(study.sourcedata)
    api.import_files(study.root, paired_files[:1], {"trial_markers": "LEFT", "trial_s": "1.5"})
    assert read_all_files(study.sourcedata) == stored_files
    eeg_only, joined = api.preprocess(study.root)
    assert "imported again" in eeg_only["left_out"]
    trials = read_derived_table(study, study.find_source("run-02"), "trials.tsv")
    assert [(row["condition"], row["duration_s"]) for row in trials] == [("left", "1.5")] * 7
    assert joined["gaze"]["knows_degrees"] is False
    fixation = read_derived_table(study, study.find_source("run-02"), "fixations.tsv")[0]
    assert (fixation["x_fraction"], fixation["patch"]) == ("n/a", "n/a")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("sub-01_gaze.csv", {}, "has its own sub-01"),
        ("a.csv", {"participant": "sim01"}, "is real, and sub-sim01 is not"),
        ("a.csv", {"participant": "../x"}, "letters and digits"),
        ("a.csv", {"screen_px": "1920"}, "width x height"),
        ("a.csv", {"screen_cm": "53x30"}, "both screen_cm and distance_cm"),
        ("a.csv", {"screen_cm": "53x30", "distance_cm": 60}, "set screen_px too"),
        ("a.csv", {"trial_markers": "go"}, "the markers are none"),
        ("a.csv", {"partcipant": "3"}, "Did you mean participant"),
    ],
)
def test_import_invalid_settings_changes_nothing(study, tmp_path, name, settings, message):
    api.add_participant(study.root, "01")
    api.add_participant(study.root, "sim01", simulated=True)
    before = read_all_files(study.root)
    with pytest.raises(api.GazewaveError, match=message):
        api.import_files(study.root, [write_gaze_table(tmp_path / name)], settings)
    assert read_all_files(study.root) == before


def test_import_empty_recording_file_creates_no_study(tmp_path):
    (tmp_path / "b.asc").touch()
    with pytest.raises(api.GazewaveError, match=r"b\.asc is empty"):
        api.import_files(
            tmp_path / "new", [write_gaze_table(tmp_path / "a.csv"), tmp_path / "b.asc"]
        )
    assert not (tmp_path / "new").exists()


def test_import_withdrawn_recording_under_another_name_is_refused(study, tmp_path):
    api.import_files(study.root, [write_gaze_table(tmp_path / "a.csv")])
    api.preprocess(study.root)
    assert "the files that were imported" in api.withdraw(study.root, "i01").text
    assert not list(study.root.rglob("sub-i01"))
    with pytest.raises(api.GazewaveError, match="someone who has withdrawn"):
        api.import_files(study.root, [write_gaze_table(tmp_path / "b.csv")], {"participant": "9"})


def test_import_recorded_session_is_refused_in_its_study_and_stays_simulated_in_another(
    demo, study
):
    (part,) = demo.list_recordings()[0].parts
    with pytest.raises(api.GazewaveError, match="this study's own sub-sim01"):
        api.import_files(demo.root, [part], {"participant": "x"})
    (result,) = api.import_files(study.root, [part])
    assert result["simulated"] and study.participants.find("sim01").simulated
    assert "20 trials" in result["text"] and "incongruent (10)" in result["text"]


def test_import_external_recordings_can_be_preprocessed(study):
    names = ("eeg/asalab", "gtec", "xdf/minimal.xdf", "xdf/eego129_two_hosts.xdf")
    files = [
        *map(get_external_data, names),
        *EXTERNAL_DATA_DIRECTORY.glob("eyelink/[sm]*0.*"),
        *EXTERNAL_DATA_DIRECTORY.glob("eyelink/split*"),
    ]
    results = api.import_files(
        study.root, [*files, *EXTERNAL_DATA_DIRECTORY.glob("gazepoint/y2022*")]
    )
    results = [result for result in results if "left_out" not in result]
    assert {result["file"] for result in results if " and " in result["file"]} == {
        "split_samples.asc and split_events.asc",
        "y2022_all_gaze.csv and y2022_fixations.csv",
    }
    summaries = api.preprocess(study.root)
    assert len(summaries) == len(results) == 11
    assert [summary for summary in summaries if "error" in summary] == []


@pytest.mark.parametrize(
    ("names", "setting", "message"),
    [
        (["a.csv"], "game", "EEG and gaze recordings, such as a.csv, take no setting game"),
        (["a.json"], "task", "Scanpath files, such as a.json, take no setting task"),
        (["a.json", "a.csv"], "participant", "such as a.json, take no setting participant"),
        (["a.json", "a.csv"], "trial_marker", "Did you mean trial_markers"),
    ],
)
def test_import_inapplicable_setting_is_refused(study, tmp_path, names, setting, message):
    write_gaze_table(tmp_path / "a.csv")
    (tmp_path / "a.json").write_text("[]")
    with pytest.raises(api.GazewaveError, match=message):
        api.import_files(study.root, [tmp_path / name for name in names], {setting: "pong"})
