import json
from dataclasses import astuple

import mne
import numpy as np
import pytest

from derived import read_rows
from gazewave import api
from imported_recordings import import_aligned_recording, list_trials, load_aligned_recordings
from paired_files import SECRET, write_gaze_table
from synthetic_bids import PHYSIO_METADATA, write_physio, write_rows
from synthetic_eeg import make_microvolts, make_raw

LABELS = ("Fz", "Cz", "Pz", "Oz", "C3", "C4", "EXG1")


def export_and_import(root, tmp_path):
    result = api.export(root, "bids", tmp_path / "bids", internal=True)
    return import_aligned_recording(tmp_path / "second", [tmp_path / "bids"]), result["notes"]


def read_physio_sidecar(tmp_path):
    return json.loads(next((tmp_path / "bids").rglob("*_physio.json")).read_text())


def test_round_trip_of_a_session_keeps_trials_exclusions_and_gaze(demo, tmp_path):
    for name in ("sub-sim02", "sub-sim03"):
        api.decide(demo.root, name, "reject", "recording", reason="A pilot")
    api.decide(demo.root, "sub-sim01", "reject", "trial", [3], "Moved")
    original = load_aligned_recordings(demo.root)[0]
    recording, _ = export_and_import(demo.root, tmp_path)

    def summarize_trials(recording):
        return [
            (t.trial.number, t.trial.practice, t.trial.condition, t.is_counted)
            for t in recording.trials
        ]

    def get_spans_s(recording):
        return (
            np.array([(t.onset_s, t.offset_s) for t in recording.trials]) - recording.eeg.time_s[0]
        )

    assert summarize_trials(recording) == summarize_trials(original)
    np.testing.assert_allclose(get_spans_s(recording), get_spans_s(original), atol=1e-3)
    first_gaze_s = original.gaze.time_s[0] - original.eeg.time_s[0]
    assert recording.gaze.time_s[0] == pytest.approx(first_gaze_s, abs=0.005)
    assert astuple(recording.screen) == pytest.approx(astuple(original.screen))
    second = api.open_study(tmp_path / "second")
    assert second.list_sources()[0].record.simulated
    decisions = (
        second.get_decision_log(second.list_sources()[0]).read().get_active("trial").values()
    )
    assert ("3", "reject") in [(decision.name, decision.choice) for decision in decisions]


def test_round_trip_of_eeg_keeps_conditions_gaps_and_bad_marks(study, tmp_path):
    values_uv = make_microvolts(len(LABELS), 5000) / 10
    values_uv[:, 2500:2750] = np.nan
    raw = make_raw(values_uv, LABELS)
    raw.info["bads"] = ["C4"]
    conditions = ["-1", "+2", "-3 dB", "=go"]
    labels = [*conditions, "BAD_muscle", f"BAD_{SECRET}"]
    raw.set_annotations(mne.Annotations([2, 5, 8, 14, 16, 18], [0, 0, 0, 0, 1, 0.5], labels))
    raw.save(tmp_path / "a_eeg.fif", verbose="ERROR")
    original = import_aligned_recording(
        study.root, [tmp_path / "a_eeg.fif"], trial_markers=conditions
    )
    recording, _ = export_and_import(study.root, tmp_path)

    rows = read_rows(next((tmp_path / "bids").rglob("*_events.tsv")))
    assert [row["trial_type"] for row in rows[:2]] == ["-1", "+2"]
    assert list_trials(recording) == list(zip(conditions, [2, 5, 8, 14], strict=True))
    assert recording.eeg.bad_segments == ((16, "BAD_muscle", 1), (18, "BAD_segment", 0.5))
    assert [recording.eeg.labels[index] for index in recording.eeg.bad_channel_indices] == ["C4"]
    assert (recording.eeg.kinds, recording.eeg.gaps.tolist()) == (original.eeg.kinds, [2500])
    np.testing.assert_allclose(recording.eeg.time_s, original.eeg.time_s)
    np.testing.assert_allclose(recording.eeg.values_uv, original.eeg.values_uv, atol=1e-3)


def test_round_trip_of_epochs_keeps_time_zero_and_boundaries(study, tmp_path):
    info = mne.create_info(list(LABELS[:4]), 250, "eeg")
    values_v = 1e-7 * make_microvolts(4, 1500).reshape(4, 3, 500).swapaxes(0, 1)
    events = np.array([[1000, 0, 1], [2000, 0, 2], [3000, 0, 1]])
    epochs = mne.EpochsArray(values_v, info, events, -0.5, {"go": 1, "stop": 2}, verbose="ERROR")
    epochs.save(tmp_path / "a-epo.fif", verbose="ERROR")
    original = import_aligned_recording(study.root, [tmp_path / "a-epo.fif"])
    recording, _ = export_and_import(study.root, tmp_path)
    assert list_trials(recording) == [("go", 0.5), ("stop", 2.5), ("go", 4.5)]
    assert recording.eeg.gaps.tolist() == [500, 1000]
    assert recording.eeg.epoch_window_s == original.eeg.epoch_window_s


def test_round_trip_of_monocular_gaze_keeps_trials_eye_and_screen(study, tmp_path):
    stem = tmp_path / "lab/sub-01_task-look"
    path = write_physio(stem, PHYSIO_METADATA | {"RecordedEye": "right"}, first_ms=5000)
    rows = [("onset", "duration", "trial_type"), (0.1, 0.5, "face"), (1, 0.75, "house")]
    write_rows(stem.with_name(f"{stem.name}_events.tsv"), *rows)
    api.import_files(study.root, [path], {"screen_px": "1920x1080"})
    recording, _ = export_and_import(study.root, tmp_path)
    assert list_trials(recording) == [("face", 0.1), ("house", 1)]
    assert [shown.duration_s for shown in recording.trials] == pytest.approx([0.5, 0.75])
    assert (read_physio_sidecar(tmp_path)["RecordedEye"], recording.frame) == (
        "right",
        (1920, 1080),
    )


@pytest.mark.parametrize(("settings", "expected"), [({"eye": "left"}, "left"), ({}, "cyclopean")])
def test_export_unstated_eye_follows_the_setting_or_is_noted(study, tmp_path, settings, expected):
    api.import_files(study.root, [write_gaze_table(tmp_path / "a.csv")], settings)
    notes = api.export(study.root, "bids", tmp_path / "bids", internal=True)["notes"]
    assert read_physio_sidecar(tmp_path)["RecordedEye"] == expected
    assert any("which eye was tracked" in note for note in notes) == (not settings)
