"""Faults injected into a session's real processes."""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from gazewave import api
from gazewave.core.logs import get_log_path
from gazewave.session.status import SessionState
from gazewave.streams import lsl
from recording_assertions import (
    assert_every_marker_was_recorded,
    assert_recording_complete,
    assert_stream_complete,
    get_channel,
    load_journal,
    load_markers,
    load_parts,
    load_streams,
)
from sessions import find_process, wait_for_end, wait_for_slide, wait_for_status

pytestmark = pytest.mark.real_time("private")

STREAM_TYPES = {"eeg": "EEG", "gaze": "Gaze"}


def compute_loss_s(part, killed_s):
    """Return the longest interval between a stream's last saved sample and `killed_s`."""
    timestamps_s = (part[kind]["time_stamps"] for kind in STREAM_TYPES.values())
    return max(killed_s - time_s[time_s < killed_s][-1] for time_s in timestamps_s)


@pytest.mark.parametrize("process_name", ["stimulus", "eeg", "gaze", "recorder"])
def test_killed_process_is_restarted_and_the_session_continues(
    study, start_session, process_name, record_property
):
    session = start_session()
    wait_for_slide(session, "trial 2")
    time.sleep(0.5)
    process, killed_s = find_process(process_name), lsl.now_s()
    process.kill()
    assert "ended unexpectedly" in wait_for_status(session, lambda status: status.alarm).alarm
    status = wait_for_end(session)

    directory = status.recording
    parts = load_parts(directory)
    assert len(parts) == 1 + (process_name == "recorder")
    record_property("loss_s", float(compute_loss_s(parts[0], killed_s)))
    assert compute_loss_s(parts[0], killed_s) <= 1
    assert [marker["trial"] for marker in load_markers(directory, "slide_on")] == [1, 2, 3, 2]
    assert_every_marker_was_recorded(directory)
    for role, kind in STREAM_TYPES.items():
        if process_name in (role, "recorder"):
            assert status.verdict.lost_samples[role] > 0
        else:
            assert_stream_complete(parts[0][kind], load_markers(directory))
            assert status.verdict.lost_samples[role] == 0
    assert (status.verdict.usable, status.verdict.bad_trials) == (True, {})
    (result,) = api.preprocess(study.root)
    assert (result["scanpaths"], result["excluded"]) == (3, {})
    assert all(trial.eeg for trial in api.datasets(study.root)["simulated"])


def assert_gaze_fault_was_logged(study):
    """Assert that the supervisor and the bridge reach the log file, without participant data."""
    log = get_log_path().read_text("utf-8")
    bridge_pid = re.search(r"Started gazewave\.devices\.gp3 as process (\d+)", log)[1]
    for expected_text in (
        f"{bridge_pid} INFO gazewave.devices.bridge: The device is unreachable",
        f"{bridge_pid} INFO gazewave.devices.bridge: The device is connected again",
        "Fault of gaze began",
        "Fault of gaze cleared",
        f"Process {bridge_pid} exited with code 0",
        "Session state: aborted",
    ):
        assert expected_text in log
    assert "sub-01" not in log and study.root.name not in log


def test_stream_fault_raises_the_alarm_within_two_seconds_and_spares_the_other_stream(
    study, start_session, record_property, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    session, fault_starts_s = start_session(trials=6), []
    faults = [
        (role, fault) for role in STREAM_TYPES for fault in ("stall", "freeze", "unplug", "hang")
    ]
    for role, fault in faults:
        wait_for_status(
            session, lambda status: status.state is SessionState.RUNNING and status.waits_for_space
        )
        fault_starts_s.append(lsl.now_s())
        find_process(role).suspend() if fault == "hang" else session.do("fault", f"{role} {fault}")
        alarm_status = wait_for_status(
            session, lambda status: status.alarm and status.state is SessionState.PAUSED
        )
        other_role = "gaze" if role == "eeg" else "eeg"
        assert alarm_status.at_fault == [role]
        assert "Still being recorded" in alarm_status.alarm
        wait_for_status(
            session, lambda s, o=other_role, a=alarm_status: s.samples[o] > a.samples[o] + 20
        )
        find_process(role).resume() if fault == "hang" else session.do("fault", f"{role} none")
    session.send("stop")
    directory = wait_for_end(session, SessionState.ABORTED).recording

    alarms = load_markers(directory, "alarm")
    delays_s = [
        next(a["time_s"] for a in alarms if a["part"] == role and a["time_s"] > start_s) - start_s
        for (role, _), start_s in zip(faults, fault_starts_s, strict=True)
    ]
    record_property("alarm_s", dict(zip(faults, map(float, delays_s), strict=True)))
    assert max(delays_s) <= 2
    eeg, gaze = (load_streams(directory)[kind] for kind in STREAM_TYPES.values())
    # Each stream is complete while faults were injected into the other.
    assert set(np.diff(get_channel(gaze, "counter")[gaze["time_stamps"] < fault_starts_s[4]])) == {
        1
    }
    assert set(np.diff(get_channel(eeg, "counter")[eeg["time_stamps"] > fault_starts_s[4]])) == {1}
    frozen = (fault_starts_s[1] + 0.3 < eeg["time_stamps"]) & (
        eeg["time_stamps"] < fault_starts_s[1] + 0.6
    )
    assert frozen.any() and np.isnan(eeg["time_series"][frozen, :64]).all()
    assert_gaze_fault_was_logged(study)


def test_trial_that_ended_before_its_fault_was_detected_is_repeated(start_session):
    session = start_session(slide_s=1.0, gap_s=3)
    wait_for_slide(session, "trial 1")
    time.sleep(0.5)
    session.do("fault", "eeg stall")
    wait_for_status(session, lambda status: status.alarm)
    session.do("fault", "eeg none")
    status = wait_for_end(session)
    assert [marker["trial"] for marker in load_markers(status.recording, "slide_on")] == [
        1,
        2,
        3,
        1,
    ]
    # A stimulus this short ends before the response.
    assert set(status.verdict.bad_trials.values()) <= {("no answer",)}


def test_trials_with_waived_eeg_are_bad_and_a_rerun_replaces_them(study, start_session, connect):
    session = start_session()
    wait_for_slide(session, "trial 2")
    session.do("fault", "eeg freeze")
    wait_for_status(session, lambda status: status.state is SessionState.PAUSED)
    session.do("waive")
    verdict = wait_for_end(session).verdict
    assert not verdict.usable
    assert verdict.bad_trials == {2: ("lost EEG samples",), 3: ("lost EEG samples",)}
    assert verdict.lost_samples["eeg"] > 1000

    rerun = connect("01", simulate=True, rerun=True)
    rerun.do("start")
    assert "which makes 3 of 3 in all" in wait_for_end(rerun).verdict.reasons[0]
    first, second = study.list_recordings()
    assert (second.record.rerun_of, second.trials) == (1, first.trials[1:])
    api.preprocess(study.root)
    assert [bool(trial.eeg) for trial in api.datasets(study.root)["simulated"]] == [True] * 3
    with pytest.raises(api.GazewaveError, match="no bad trial"):
        connect("01", simulate=True, rerun=True)


def test_killed_supervisor_leaves_a_closed_file_and_a_rerun_completes_it(study, start_session):
    session = start_session()
    wait_for_slide(session, "trial 2")
    children, killed_s = find_process("supervisor").children(), lsl.now_s()
    find_process("supervisor").kill()
    status = wait_for_end(session, SessionState.FAILED)
    assert not psutil.wait_procs(children, timeout=20)[1]
    assert compute_loss_s(load_streams(status.recording), killed_s) <= 1
    assert "footer" in load_streams(status.recording)["EEG"]
    assert api.verdict(study.root, "01").bad_trials == {2: ("not shown",), 3: ("not shown",)}
    assert api.run_session(study.root, "01", simulate=True, rerun=True).verdict.usable


def test_repeated_crashes_end_the_session_with_a_closed_file(start_session):
    session = start_session(trials=20)
    wait_for_slide(session, "trial 1")
    for _ in range(5):
        wait_for_status(session, lambda status: not status.at_fault)
        find_process("stimulus").kill()
        session.wait(lambda status: status.at_fault, 60)
    status = wait_for_end(session, SessionState.FAILED)
    assert "stimulus program ended unexpectedly" in status.message
    assert_recording_complete(status.recording)


_DISK_FILL_SCRIPT = """
import json, shutil, sys
from gazewave import api
disk, kept = sys.argv[1:]
study = api.new_study(disk + "/study")
session = api.connect_session(study.root, "01", simulate=True, settings={"gap_s": 0.3, "slide_s": 1.6, "practice_trials": 0})
session.do("start")
session.wait(lambda status: status.trials_done == 1)
with open(disk + "/filler", "wb", buffering=0) as filler:
    try:
        while True:
            filler.write(bytes(4096))
    except OSError:
        pass
status = session.wait()
shutil.copytree(study.root, kept)
print(status.model_dump_json())
"""  # noqa: E501


def test_a_full_disk_stops_the_session_cleanly(tmp_path):
    disk, copy_directory = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir()
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount += ['mount -t tmpfs -o size=30m small "$0" && exec "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], check=False).returncode:
        pytest.skip("A small disk needs Linux's mount namespaces.")
    command = [*mount, sys.executable, "-c", _DISK_FILL_SCRIPT, disk, copy_directory]
    status = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert status["state"] == "failed"
    assert status["message"] == (
        "The disk is full, so the session was stopped. What was recorded until then is kept."
    )
    (recording,) = api.open_study(copy_directory).list_recordings()
    assert_recording_complete(recording.directory)
    assert load_journal(recording.directory)[-1]["entry"] == "ended"
    assert 1 not in recording.read_verdict().bad_trials
    assert api.preprocess(copy_directory)[0]["scanpaths"] >= 1


def test_nothing_overwrites_a_recording(study, start_session, connect):
    session = start_session(trials=1)
    directory = wait_for_status(session, lambda status: status.samples).recording
    with pytest.raises(api.GazewaveError, match="already running"):
        connect("01", simulate=True)
    with pytest.raises(api.GazewaveError, match="already running"):
        api.withdraw(study.root, "01")
    assert api.preprocess(study.root) == []
    # As if a recorder had been restarted before.
    (directory / "recording_part-02.xdf").touch()
    find_process("recorder").kill()
    wait_for_end(session)
    assert [path.stat().st_size > 0 for path in sorted(directory.glob("*.xdf"))] == [
        True,
        False,
        True,
    ]

    files = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    assert not any(path.stat().st_mode & 0o222 for path in files)
    second_status = wait_for_end(start_session(trials=1))
    assert second_status.recording.name == "task-stroop_run-02"
    target = directory / "recording_part-01.xdf"
    command = [Path(sys.executable).with_name("gazewave"), "record", target, "--seconds", "1"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 2
    assert {path: path.read_bytes() for path in files} == files
    assert api.preprocess(study.root)[0]["scanpaths"] == 1
    assert len(study.list_recordings()) == 2
