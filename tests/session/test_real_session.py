"""A real participant's session, with the test acting as the devices and the participant."""

import csv
import os
import secrets
import socket
import subprocess
import time

import numpy as np
import pytest
from PIL import Image, ImageGrab

from gazewave import api
from gazewave.devices.gp3 import SIMULATED_PRODUCT
from gazewave.session.status import SessionState
from gazewave.streams import lsl
from lab_devices import FakeGp3Server, start_amplifier
from recording_assertions import load_markers
from sessions import find_process, wait_for_end, wait_for_slide, wait_for_status

pytestmark = pytest.mark.real_time("public")


@pytest.fixture
def set_rig(study):
    # A virtual screen on a busy machine has no steady frames.
    api.change_settings(study.root, "limits", {"dropped_frames_share": 1})
    return lambda **rig: api.change_settings(study.root, "rig", rig)


def press_key(key):
    subprocess.run(["xdotool", "mousemove", "600", "400", "key", key], check=True)


def capture_screen():
    return ImageGrab.grab(xdisplay=os.environ["DISPLAY"]).convert("RGB")


def load_trial_rows(study):
    api.preprocess(study.root)
    with (
        study.get_derivatives_directory(study.list_recordings()[0]) / "trials.tsv"
    ).open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_real_session_uses_real_checks_keys_gaze_and_full_screen(study, connect, set_rig):
    tracker, name = FakeGp3Server(), secrets.token_hex(4)
    set_rig(gp3_port=tracker.port, eeg_stream=name, photodiode_patch="bottom-right")
    settings = {"trials": 3, "practice_trials": 0, "slide_s": 2, "gap_s": 0.5, "cross_timeout_s": 2}
    with start_amplifier(name), start_amplifier("someone else's"):
        session = connect("01", settings=settings)
        with pytest.raises(api.GazewaveError, match=r"Consent: None.*Not validated.*a reason"):
            session.do("start")
        assert study.list_recordings() == []
        session.do("start", "Only a pilot")
        status = wait_for_status(session, lambda status: status.waits_for_space)
        assert status.devices["eeg"] == f"{name}, 3 channels, 250 Hz"
        assert (status.screen.width_px, status.screen.height_px) == (1366, 768)
        assert capture_screen().getpixel((1360, 760)) == (0, 0, 0)
        press_key("space")

        status = wait_for_slide(session, "trial 1")
        time.sleep(0.3)
        screen = capture_screen()
        tracker.y = 0.08
        with Image.open(status.picture) as saved_image:
            left = (1366 - saved_image.width) // 2
            shown = screen.crop((left, 0, left + saved_image.width, 768))
            assert np.abs(np.asarray(shown, float) - np.asarray(saved_image)).mean() < 0.5
        assert screen.getpixel((1360, 760)) == (255, 255, 255)

        # The eyes stay on the button, so the second cross times out. Then the screen hangs.
        wait_for_slide(session, "trial 2")
        find_process("stimulus").suspend()
        time.sleep(2.6)
        find_process("stimulus").resume()
        wait_for_slide(session, "trial 3")
        press_key("Escape")
        assert (
            wait_for_status(session, lambda status: status.waits_for_space).state
            is SessionState.RUNNING
        )
        press_key("Escape")
        status = wait_for_end(session, SessionState.ABORTED)

    assert status.verdict.bad_trials == {2: ("shown for too long",), 3: ("not shown",)}
    assert status.verdict.reasons[-1] == "It was started despite a failed check: Only a pilot"
    record = study.list_recordings()[0].record
    assert {"Consent", "Gaze accuracy"} <= {c.name for c in record.checks if not c.passed}
    slides = load_markers(status.recording, "slide_on")
    assert [slide["cross_confirmed"] for slide in slides] == [True, False, False]
    first, second = load_trial_rows(study)
    assert (first["simulated"], first["answer"]) == ("false", "correct")
    assert int(second["dropped_frames"]) > int(first["dropped_frames"]) + 20
    assert float(first["eeg_sd_uv"]) > 1
    assert list(api.datasets(study.root)) == ["recorded"]


def test_validation_measures_a_known_gaze_offset(study, connect, set_rig):
    tracker = FakeGp3Server()
    set_rig(gp3_port=tracker.port, eeg="none")
    session = connect("01")
    wait_for_status(session, lambda status: status.state is SessionState.CHECKING)
    # 1.7 cm at 65 cm is 1.50° at the centre, and less towards the sides.
    command_id = session.send("validate")
    while command_id not in session.wait(lambda status: command_id in status.replies, 0.1).replies:
        y_px, x_px = np.nonzero(np.asarray(capture_screen())[..., 0] > 200)
        if len(x_px) and np.ptp(x_px) < 40:
            tracker.x = (x_px.mean() + 0.5) / 1366 + 1.7 / 53.1
            tracker.y = (y_px.mean() + 0.5) / 768
    status = session.do("start", "It will do")
    points = study.list_recordings()[0].record.validation.points
    assert points[0].accuracy_deg == pytest.approx(1.50, abs=0.05)
    assert len(points) == 9 and all(1.3 < point.accuracy_deg < 1.55 for point in points)
    (check,) = (check for check in status.checks if check.name == "Gaze accuracy")
    assert not check.passed and "(limit 1°)" in check.text


def test_reaction_times_of_real_keys_apply_the_display_latency_once(study, connect, set_rig):
    name, pressed_s = secrets.token_hex(4), []
    set_rig(gaze="none", eeg_stream=name, light_delay_ms=30)
    api.add_participant(study.root, "01", screening={"consent": True, "colour_vision": "normal"})
    with start_amplifier(name):
        session = connect("01", "stroop-keys", settings={"trials": 3, "practice_trials": 0})
        session.do("start", "The screen is virtual")
        wait_for_status(session, lambda status: status.waits_for_space)
        press_key("space")
        first, second, _ = study.list_recordings()[0].trials
        wrong_key = next(key for key in second.keys if key != second.facts["right_key"])
        for trial, key in ((first, first.facts["right_key"]), (second, wrong_key)):
            wait_for_slide(session, trial.title)
            press_key("x")
            before_s = lsl.now_s()
            press_key(key)
            pressed_s.append((before_s, lsl.now_s()))
        wait_for_slide(session, "trial 3")
        subprocess.run(["xdotool", "type", "stop"], check=True)
        status = wait_for_end(session)

    assert status.verdict.bad_trials == {3: ("someone was typing",)}
    assert [check.name for check in status.failed_checks] in ([], ["Screen"])
    rows, slides = load_trial_rows(study), load_markers(status.recording, "slide_on")
    assert [row["outcome"] for row in rows] == ["correct", "error", "unanswered"]
    assert rows[2]["excluded"] == "someone was typing"
    for row, slide, (before_s, after_s) in zip(rows, slides, pressed_s, strict=False):
        assert float(row["recording_onset_s"]) == pytest.approx(slide["time_s"] + 0.03, abs=1e-5)
        assert before_s < float(row["recording_onset_s"]) + float(row["latency_s"]) < after_s + 0.01


@pytest.mark.parametrize("simulated", ["tracker", "amplifier"])
def test_a_simulated_stream_is_refused(study, connect, set_rig, simulated):
    tracker = FakeGp3Server(SIMULATED_PRODUCT if simulated == "tracker" else "GP3")
    name = secrets.token_hex(4)
    set_rig(gp3_port=tracker.port, eeg_stream=name)
    with start_amplifier(name, simulated == "amplifier"):
        session = connect("01")
        session.send("start", "Whatever it is")
        status = wait_for_end(session, SessionState.FAILED)
    assert "is simulated, and this is a real participant's session" in status.message
    assert study.list_recordings() == []


def test_restarted_amplifier_raises_the_alarm_and_is_recorded_again(connect, set_rig):
    name = secrets.token_hex(4)
    set_rig(gp3_port=FakeGp3Server().port, eeg_stream=name)
    with start_amplifier(name):
        session = connect("01")
        session.do("start", "A test")
        wait_for_status(session, lambda status: status.waits_for_space)
    alarm_status = wait_for_status(session, lambda status: status.state is SessionState.PAUSED)
    assert "Still being recorded: gaze." in alarm_status.alarm
    with start_amplifier(name):
        recovered_status = wait_for_status(session, lambda status: status.waits_for_space)
    assert not recovered_status.alarm
    assert all(
        recovered_status.samples[role] > alarm_status.samples[role] + 30 for role in ("eeg", "gaze")
    )


def test_unreachable_tracker_is_named_in_the_error(study, set_rig):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        set_rig(gp3_port=port, eeg="none")
        with pytest.raises(api.GazewaveError, match=rf"GP3 \(127.0.0.1:{port}\).*Gazepoint"):
            api.run_session(study.root, "01")
