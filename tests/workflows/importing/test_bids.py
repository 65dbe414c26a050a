import shutil

import numpy as np
import pytest

from gazewave import api
from imported_recordings import import_aligned_recording, list_trials, load_aligned_recordings
from paired_files import GAZE_CLOCK_S, write_paired_files
from synthetic_bids import PHYSIO_METADATA, write_eeg, write_physio, write_rows, write_sidecar

HEADER = ("onset", "duration", "trial_type")
LEFT = PHYSIO_METADATA | {"RecordedEye": "left"}
RIGHT = PHYSIO_METADATA | {"RecordedEye": "Right"}


@pytest.fixture
def dataset(tmp_path):
    write_sidecar(tmp_path / "bids/dataset_description.json", {"Name": "synthetic"})
    return tmp_path / "bids"


@pytest.fixture
def stem(dataset):
    return dataset / "sub-01/ses-a/eeg/sub-01_ses-a_task-look_run-01"


def write_events(stem, *rows, header=HEADER):
    return write_rows(stem.with_name(f"{stem.name}_events.tsv"), header, *rows)


@pytest.mark.parametrize("right_samples", [slice(None), slice(40, 450)])
def test_import_two_eyes_gives_one_binocular_run(study, dataset, stem, right_samples):
    write_physio(stem, LEFT)
    right_path = write_physio(stem, RIGHT, 2, shift_px=20, samples=right_samples)
    gaze = import_aligned_recording(study.root, [dataset]).gaze
    assert (gaze.eye, len(gaze.time_s)) == ("both", 500)
    np.testing.assert_allclose(gaze.x, np.repeat(range(310, 1300, 200), 100), atol=1.5)
    assert not api.import_files(study.root, [right_path])[0]["is_new"]


def test_import_third_cyclopean_table_is_listed_and_not_counted(study, dataset, stem):
    write_physio(stem, LEFT)
    write_physio(stem, RIGHT, 2)
    write_physio(stem, PHYSIO_METADATA | {"RecordedEye": "cyclopean"}, 3, shift_px=50)
    (result,) = api.import_files(study.root, [dataset])
    assert "repeats this run's gaze: sub-01_ses-a_task-look_run-01_recording-eye3" in result["text"]


def test_import_both_eyes_replaces_the_two_runs_of_an_earlier_import(study, dataset, stem):
    left_path = write_physio(stem, LEFT)
    api.import_files(study.root, [left_path])
    right_path = write_physio(dataset.parent / "other" / stem.name, RIGHT, 2)
    api.import_files(study.root, [right_path], {"participant": "01"})
    api.decide(study.root, "run-02", "reject", "recording", reason="Duplicate")
    write_physio(stem, RIGHT, 2)
    api.import_files(study.root, [dataset])
    excluded = [
        study.get_decision_log(source).read().is_excluded for source in study.list_sources()
    ]
    assert excluded == [True, True, False]


def test_import_inherits_every_level_and_survives_the_source(study, dataset, stem):
    write_sidecar(dataset / "task-look_physio.json", LEFT | {"timestamp": {"Units": "s"}})
    write_sidecar(dataset / "task-other_physio.json", {"Columns": ["cardiac"]})
    # The level decides precedence, and not the number of entities.
    write_sidecar(dataset / "task-look_recording-eye1_physio.json", {"StartTime": 50})
    write_sidecar(dataset / "sub-01/sub-01_physio.json", {"StartTime": -0.5})
    write_sidecar(stem.parents[1] / "sub-01_ses-a_physio.json", {"timestamp": {"Units": "ms"}})
    write_physio(stem, {"RecordedEye": "right"}, first_ms=7_000_000)
    write_rows(dataset / "task-look_events.tsv", HEADER, (0, 0.3, "a"), (0.4, 0.2, "b"))
    api.import_files(study.root, [dataset])
    shutil.rmtree(dataset)
    (recording,) = load_aligned_recordings(study.root)
    assert (recording.gaze.eye, recording.gaze.rate_hz) == ("right", 250)
    assert list_trials(recording) == [("a", 0), ("b", 0.4)]
    assert recording.gaze.samples.crop(0.4, 0.6)[1].mean() == pytest.approx(700, abs=1)


def test_import_shared_sidecar_larger_than_the_data_keeps_runs_distinct(study, dataset):
    write_sidecar(dataset / "task-look_physio.json", LEFT | {"Notes": "x" * 50_000})
    for number in (1, 2):
        write_physio(dataset / f"sub-{number}/beh/sub-{number}_task-look", {}, shift_px=number)
    assert [result["participant"] for result in api.import_files(study.root, [dataset])] == [
        "1",
        "2",
    ]


@pytest.mark.parametrize(
    ("origin", "expected_px"),
    [
        (["top", "left"], (300, 100)),
        (["bottom", "left"], (300, 980)),
        (["right", "Top"], (1620, 100)),
        (["center", "center"], (1260, 440)),
    ],
)
def test_import_screen_origin_is_moved_to_the_top_left(study, dataset, stem, origin, expected_px):
    path = write_physio(stem, LEFT)
    geometry = {"ScreenResolution": [1920, 1080], "ScreenSize": [0.53, 0.3], "ScreenDistance": 0.65}
    sidecar = {"StimulusPresentation": geometry | {"ScreenOrigin": origin}}
    write_sidecar(dataset / "task-look_events.json", sidecar)
    recording = import_aligned_recording(study.root, [dataset])
    assert (recording.gaze.x[0], recording.gaze.y[0]) == pytest.approx(expected_px, abs=1)
    assert recording.px_per_deg == pytest.approx(41.0, abs=0.1)
    fixation = api.detect_fixations(path).events[0]
    assert (fixation.x, fixation.y) == pytest.approx(expected_px, abs=1)


def test_import_screen_origin_without_resolution_needs_screen_px(study, dataset, stem):
    write_physio(stem, LEFT)
    sidecar = {"StimulusPresentation": {"ScreenOrigin": ["bottom", "left"]}}
    write_sidecar(dataset / "task-look_events.json", sidecar)
    with pytest.raises(api.GazewaveError, match=r"ScreenOrigin is bottom left.*screen_px"):
        api.import_files(study.root, [dataset])
    gaze = import_aligned_recording(study.root, [dataset], screen_px="1920x1080").gaze
    assert gaze.y[0] == pytest.approx(980, abs=1)


def test_import_events_table_gives_trials_and_bad_segments(study, dataset, stem):
    path = write_eeg(stem)
    rows = [(0.4, "n/a", "go"), (1, 0.5, "BAD_muscle"), (2.4, 1, "bad"), (3, 0, "Impedance")]
    write_events(stem, *rows, (4, 0, "boundary"), ("n/a", 0, "go"), (5, 0, "-1"))
    (result,) = api.import_files(study.root, [dataset])
    (recording,) = load_aligned_recordings(study.root)
    assert list_trials(recording) == [("go", 0.4), ("bad", 2.4), ("-1", 5)]
    assert recording.eeg.bad_segments == ((1, "BAD_muscle", 0.5),)
    assert recording.eeg.gaps.tolist() == [1000]
    assert "skipped 1 row with no onset" in result["text"]
    assert api.inspect_file(path).trials == 3
    # The data file's own markers remain, and one that the table repeats counts once.
    recording = import_aligned_recording(study.root, [dataset], trial_markers="go,stop")
    assert list_trials(recording) == [("go", 0.4), ("Comment/stop", 2.4)]


@pytest.mark.parametrize(
    "words", [('"The', "cat", 'sat."'), ('"The" cat', '"', "sat"), ('"a\tb"', '"a\nb"', "sat")]
)
def test_import_events_with_quotation_marks_keeps_every_row(study, dataset, stem, words):
    write_eeg(stem)
    rows = [(onset_s, 0, '"go"', word) for onset_s, word in enumerate(words, 1)]
    write_events(stem, *rows, header=(*HEADER, "word"))
    assert list_trials(import_aligned_recording(study.root, [dataset])) == [
        ("go", 1),
        ("go", 2),
        ("go", 3),
    ]


def test_import_boundary_in_the_value_column_is_a_gap_and_no_trial(study, dataset, stem):
    write_eeg(stem)
    rows = [(1, 0, "STATUS", 11), (4, 0, "STATUS", "boundary"), (5, 0, "STATUS", 12)]
    write_events(stem, *rows, header=(*HEADER, "value"))
    recording = import_aligned_recording(study.root, [dataset])
    assert list_trials(recording) == [("STATUS/11", 1), ("STATUS/12", 5)]
    assert recording.eeg.gaps.tolist() == [1000]


def test_import_event_onsets_count_samples_across_a_pause(study, dataset, stem):
    write_eeg(stem, more_marks=["New Segment,,1001,1,0,20260105143104000000"])
    rows = [(1, 0, "stimulus", 11), (5, 0, "stimulus", 12), (6, 0, "n/a", 13)]
    write_events(stem, *rows, header=(*HEADER, "value"))
    recording = import_aligned_recording(study.root, [dataset])
    assert list_trials(recording) == [("stimulus/11", 1), ("stimulus/12", 65), ("13", 66)]


def test_import_invalid_onset_names_the_file_and_the_cell(study, dataset, stem):
    write_eeg(stem)
    write_events(stem, ("soon", 0, "go"))
    with pytest.raises(api.GazewaveError, match=r"events\.tsv has 'soon' under onset"):
        api.import_files(study.root, [dataset])


def test_import_channels_table_sets_types_and_status(study, dataset, stem):
    write_eeg(stem, ("Fz", "33", "Cz", "AUX1", "34", "Pz"))
    types = {"Fz": "EEG", "33": "MISC", "Cz": "EEG", "AUX1": "VEOG", "34": "ECG", "Pz": "EEG"}
    rows = [
        (name, type_, "bad" if name in ("33", "Cz") else "good") for name, type_ in types.items()
    ]
    write_rows(dataset / "task-look_channels.tsv", ("name", "type", "status"), *rows)
    eeg = import_aligned_recording(study.root, [dataset]).eeg
    assert eeg.labels == ("Fz", "Cz", "AUX1", "34", "Pz")
    assert eeg.kinds == ("eeg", "eeg", "eog", "ecg", "eeg")
    assert eeg.bad_channel_indices == (1,)


def test_import_aligns_gaze_to_eeg_by_start_time(study, dataset, stem):
    write_eeg(stem)
    write_physio(stem, LEFT | {"StartTime": 3.25}, first_ms=1_648_407)
    write_events(stem, (3.5, 0, "a"), (4.5, 0, "b"))
    recording = import_aligned_recording(study.root, [dataset])
    assert recording.gaze.time_s[0] == pytest.approx(3.25)
    assert list_trials(recording) == [("a", 3.5), ("b", 4.5)]
    assert [marker.label for marker in recording.markers].count("a") == 1


def test_import_start_time_outside_the_events_gives_a_warning_and_no_trials(study, dataset, stem):
    write_physio(stem, LEFT | {"StartTime": 1_648_407})
    write_events(stem, (0.5, 1, "a"))
    (result,) = api.import_files(study.root, [dataset])
    assert "Correct StartTime" in result["text"] and "No trials are marked" in result["text"]


def test_import_dataset_skips_its_derivatives_and_lists_unread_tables(study, dataset, stem):
    write_eeg(stem)
    write_events(stem, (1, 0, "a"))
    write_physio(dataset / "derivatives/clean/sub-01/beh/sub-01_task-look", LEFT)
    write_rows(dataset / "participants.tsv", ("participant_id", "age"), ("sub-01", 30))
    recording, *skipped = api.import_files(study.root, [dataset])
    assert recording["is_new"]
    assert {result["file"]: result["left_out"] for result in skipped} == {
        "sub-01_task-look_recording-eye1_physio.tsv.gz": (
            "It is not among its BIDS dataset's raw recordings."
        ),
        "participants.tsv": "It is BIDS metadata that is not read.",
    }


def test_import_never_joins_runs_of_two_datasets(study, tmp_path):
    write_eeg(tmp_path / "labs/a/sub-01/eeg/sub-01_task-look")
    write_physio(tmp_path / "labs/b/sub-01/eeg/sub-01_task-look", LEFT)
    results = api.preview_import(study.root, [tmp_path / "labs"], {"same_participants": "yes"})
    assert len(results) == 2


def test_import_wrong_start_time_is_corrected_by_the_saccades(study, tmp_path):
    eeg_path, gaze_path = write_paired_files(tmp_path / "lab", "sub-01_task-look")
    physio_path = gaze_path.with_name("sub-01_task-look_recording-eye1_physio.tsv")
    rows = np.loadtxt(gaze_path, delimiter=",", skiprows=1)[240:]
    np.savetxt(physio_path, rows, "%.4f", "\t")
    metadata = LEFT | {"Columns": LEFT["Columns"][:3], "timestamp": {"Units": "s"}}
    write_sidecar(physio_path.with_suffix(".json"), metadata)
    recording = import_aligned_recording(study.root, [eeg_path, physio_path])
    assert recording.gaze.time_s[0] == pytest.approx(rows[0, 0] - GAZE_CLOCK_S, abs=0.01)
    assert any("StartTime is wrong" in note for note in recording.notes)


def test_import_exported_rows_restore_practice_repeats_and_pauses(study, dataset, stem):
    path = write_eeg(stem)
    rows = [
        (0.5, 0.5, "pong", 1, "true", "practice", 30),
        (1.5, 0.5, "pong", 1, "false", "shown again", 30),
        (2.25, 0, "pause", "n/a", "n/a", "n/a", "n/a"),
        (3, 1, "pong", 1, "false", "n/a", 180),
        (5, 2, "pong", 1, "false", "n/a", 180),
    ]
    write_events(stem, *rows, header=(*HEADER, "trial", "practice", "excluded", "game_frames"))
    trials = import_aligned_recording(study.root, [dataset]).trials
    assert [(t.trial.number, t.trial.practice, t.is_counted, t.spans_s) for t in trials] == [
        (1, True, True, [(0.5, 1)]),
        (1, False, False, [(1.5, 2)]),
        (1, False, True, [(3, 4), (5, 7)]),
    ]
    assert api.inspect_file(path).trials == 1
