import csv
import json
import re
import socket
import stat

import numpy as np
import pytest

from gazewave import api
from gazewave.session.ipc import Session
from gazewave.session.status import SessionState
from gazewave.study.backup.location import find_backup_root
from recording_assertions import (
    SHORT_SESSION_SETTINGS,
    assert_recording_complete,
    get_channel,
    load_journal,
    load_markers,
    load_streams,
)
from sessions import wait_for_end, wait_for_slide, wait_for_status

pytestmark = pytest.mark.real_time("private")


def load_trial_rows(study):
    api.preprocess(study.root)
    with (
        study.get_derivatives_directory(study.list_recordings()[-1]) / "trials.tsv"
    ).open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_session_without_clients_is_checked_recorded_assessed_and_backed_up(
    study, connect, tmp_path
):
    (tmp_path / "second").mkdir()
    api.change_settings(study.root, "rig", {"backup_folder": str(tmp_path / "second")})
    session = connect("01", simulate=True, settings=SHORT_SESSION_SETTINGS)
    checks = {check.name: check for check in session.do("prepare").checks}
    assert checks["EEG signal"].text == "All 64 channels are good."
    assert re.match(r"2(49|50)\.\d Hz, battery \d+%, link \d+%", checks["EEG stream"].text)
    assert checks["Gaze accuracy"].passed and checks["Impedances"].passed
    session.do("start")
    session.detach()

    session_file = study.root / ".session.json"
    assert stat.S_IMODE(session_file.stat().st_mode) == 0o600
    port = json.loads(session_file.read_text())["port"]
    with pytest.raises(api.GazewaveError):
        Session(port, "not the key")
    # An idle connection blocks no other client.
    with socket.create_connection(("127.0.0.1", port)):
        status = wait_for_end(api.attach_session(study.root))

    assert api.attach_session(study.root) is None
    assert_recording_complete(status.recording)
    (recording,) = study.list_recordings()
    assert recording.read_verdict() == status.verdict
    assert (status.verdict.usable, status.verdict.lost_samples) == (True, {"eeg": 0, "gaze": 0})
    assert (recording.directory / "validation-01.png").exists()
    assert len(recording.record.impedances_kohm) == 64
    copy = find_backup_root(api.open_study(study.root)) / "sourcedata" / recording.name
    assert (copy / recording.parts[0].name).read_bytes() == recording.parts[0].read_bytes()
    slides = load_markers(recording.directory, "slide_on")
    assert [slide["picture"] for slide in slides] == [t.file_name for t in recording.trials]
    assert all((recording.slides_directory / slide["picture"]).exists() for slide in slides)

    truth, gaze = (
        json.loads(recording.ground_truth_file.read_text()),
        load_streams(recording.directory)["Gaze"],
    )
    true_s = truth["gaze"]["start_s"] + get_channel(gaze, "counter") / 60
    assert np.abs(gaze["time_stamps"] - true_s).max() < 0.005
    for row, true_trial in zip(load_trial_rows(study), truth["trials"], strict=True):
        assert row["answer"] == true_trial["answer"]
        assert float(row["latency_s"]) == pytest.approx(true_trial["latency_s"], abs=0.03)


def test_pause_note_repeat_skip_and_recalibrate(study, start_session):
    session = start_session(trials=4, gap_s=1.5)
    wait_for_slide(session, "trial 1")
    session.do("pause")
    status = wait_for_status(session, lambda status: status.state is SessionState.PAUSED)
    assert (status.trials_done, status.trial) == (1, "trial 2")
    session.do("note", "=sneezed, twice")
    session.do("repeat")
    session.do("skip")
    assert "Validation passed" in session.do("calibrate").message
    assert (
        session.wait(lambda status: status.state is SessionState.RUNNING, 2).state
        is SessionState.PAUSED
    )
    for command, expected_text in (
        ("space", "not waiting"),
        ("start", "paused"),
        ("timing", "cannot"),
    ):
        with pytest.raises(api.GazewaveError, match=expected_text):
            session.do(command)
    api.control_session(study.root, "resume")
    status = wait_for_end(session)

    assert [marker["trial"] for marker in load_markers(status.recording, "slide_on")] == [
        1,
        3,
        4,
        1,
    ]
    assert status.verdict.bad_trials == {2: ("not shown",)}
    assert status.verdict.lost_samples == {"eeg": 0, "gaze": 0}
    assert (status.recording / "validation-01.png").exists()
    rows = [(row["trial"], row["excluded"]) for row in load_trial_rows(study)]
    assert rows == [("1", "shown again"), ("3", "n/a"), ("4", "n/a"), ("1", "n/a")]
    notes = (study.get_derivatives_directory(study.list_recordings()[0]) / "notes.tsv").read_text()
    assert notes.splitlines()[1].split("\t")[1] == "'=sneezed, twice"


def test_eyelink_session_calibrates_sends_markers_and_downloads_the_edf(study, connect):
    rig = {"gaze": "eyelink", "eyelink_rate_hz": 2000, "photodiode_patch": "top-left"}
    api.change_settings(study.root, "rig", rig)
    session = connect(
        "01", simulate=True, settings=SHORT_SESSION_SETTINGS | {"trials": 1, "practice_trials": 0}
    )
    assert session.do("prepare").procedures == [
        *("calibrate", "validate", "drift", "impedances", "timing")
    ]
    assert "Validation passed" in session.status.message
    session.do("drift")
    measured_ms = float(
        re.search(r"Display latency is ([\d.]+) ms", session.do("timing").message)[1]
    )
    assert measured_ms == pytest.approx(20, abs=8)
    assert api.open_study(study.root).settings.rig.light_delay_ms == 0
    session.do("start")
    status = wait_for_end(session)
    assert status.message == "The session is complete."
    assert_recording_complete(status.recording)
    (name,) = (entry["name"] for entry in load_journal(status.recording) if entry["entry"] == "edf")
    (edf,) = status.recording.glob(f"{name.partition('.')[0]}*")
    assert b"slide_on" in edf.read_bytes()
    assert load_trial_rows(study)[0]["outcome"] in ("correct", "error")


@pytest.mark.parametrize(
    ("protocol", "settings"), [("stroop-keys", {}), ("pictures", {"task": "search"})]
)
def test_key_response_ends_the_stimulus_with_the_true_latency(
    study, start_session, protocol, settings
):
    status = wait_for_end(start_session(protocol, slide_s=4, **settings))
    assert status.verdict.usable
    truth = json.loads(study.list_recordings()[0].ground_truth_file.read_text())["trials"]
    for row, true_trial in zip(load_trial_rows(study), truth, strict=True):
        assert float(row["latency_s"]) == pytest.approx(true_trial["latency_s"], abs=1e-5)
        assert float(row["duration_s"]) < 3
        assert (row["outcome"] == "correct") == (
            true_trial["answer"] == true_trial.get("right_key", "space")
        )
    assert list(api.datasets(study.root)) == [f"simulated-{protocol}"]


def test_session_stopped_before_recording_leaves_no_files(study, connect):
    session = connect("01", simulate=True)
    session.send("calibrate")
    wait_for_status(session, lambda status: status.state is SessionState.CALIBRATING)
    session.send("cancel")
    wait_for_status(session, lambda status: "It was cancelled." in status.replies.values())
    assert api.control_session(study.root, "stop").state is SessionState.ABORTED
    assert (study.list_recordings(), study.participants.read_all()) == ([], [])
    assert not (study.root / ".session").exists()


def test_a_missing_screen_is_named(study, connect):
    api.change_settings(study.root, "screen", {"number": 2})
    assert "screen 2, and this computer has 1" in connect("01", simulate=True).wait().message


@pytest.mark.parametrize("simulated", [True, False])
def test_session_with_mismatched_simulated_flag_is_rejected(study, simulated):
    api.add_participant(study.root, "01", simulated)
    with pytest.raises(api.GazewaveError, match="Choose another id"):
        api.connect_session(study.root, "01", simulate=not simulated)


def test_session_without_consent_or_after_withdrawal_is_rejected(study):
    api.add_participant(study.root, "01", screening={"consent": "no"})
    api.add_participant(study.root, "02")
    api.withdraw(study.root, "02")
    for name, expected_text in (("01", "refused consent"), ("02", "withdrawn")):
        with pytest.raises(api.GazewaveError, match=expected_text):
            api.connect_session(study.root, name)
