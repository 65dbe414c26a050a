"""Atari play in a real PsychoPy window, by real keys and by the simulated participant."""

import csv
import io
import json
import os
import queue
import time

import numpy as np
import pytest
from PIL import Image, ImageGrab

from atari_playback import assert_reproduced, configure_fake_eyelink, read_frame_rows, send_input
from gazewave import api
from gazewave.core.atari import ACTIONS
from gazewave.jobs.process import ChildProcess
from gazewave.protocols.atari.game import Game, SavedGame
from gazewave.protocols.atari.protocol import PAPER_GAMES, Atari
from gazewave.protocols.atari.segment import find_segments
from gazewave.session.status import SessionState
from gazewave.study.atari.history import AtariHistory
from gazewave.study.settings.rig import ScreenSettings
from gazewave.workflows.atari.datasets import plays, read_trial_source
from recording_assertions import assert_stream_complete, load_markers, load_streams
from sessions import find_process, wait_for_end, wait_for_status

pytestmark = pytest.mark.real_time("private")


@pytest.fixture
def stimulus(tmp_path):
    """A stimulus process on its own, and a function that waits for a kind of message from it."""
    messages = queue.SimpleQueue()
    config = {"study": str(tmp_path), "simulated": False, "protocol": "atari", "settings": {}}
    config |= {"screen": ScreenSettings().model_dump(), "window_px": (576, 324), "patch": "off"}
    child = ChildProcess("gazewave.stimuli.presenter", config, messages.put, tmp_path / "log")

    def wait_for_message(kind):
        while (message := messages.get(timeout=90))["kind"] != kind:
            assert message["kind"] not in ("error", "exited"), (tmp_path / "log").read_text()
        return message

    wait_for_message("ready")
    yield child, wait_for_message
    child.stop()


def test_the_emulator_reproduces_every_game_of_the_paper_across_a_resume(stimulus, tmp_path):
    (child, wait_for_message), trial = stimulus, Atari().plan_trials("01", "A", 1)[1]
    saved = {}
    for name in PAPER_GAMES:
        # Past the opening tune, in which many games ignore the keys.
        game = Game(SavedGame(game=name, seed=7), averaged=False)
        for _ in range(300):
            game.apply_action(ACTIONS.index("FIRE"))
        saved[name] = game.saved_game
        (tmp_path / name).mkdir()
    # Alternate between games, so that each has to be restored from its files.
    for keys in (("Up", "Left", "space"), ("s", "d")):
        for name in PAPER_GAMES:
            request = {"kind": "perform", "task": "play", "trial": trial.model_dump(), "for_s": 60}
            request |= dict.fromkeys(("slides", "recording"), str(tmp_path / name))
            child.send(request | {"saved": saved[name].model_dump()})
            wait_for_message("frame")
            send_input(f"keydown --delay 0 {' '.join(keys)}")
            for _ in range(6):
                wait_for_message("frame")
            send_input(f"keyup --delay 0 {' '.join(keys)} key Escape")
            assert wait_for_message("performed") == {"kind": "performed", "result": None}
            saved[name] = find_segments(tmp_path / name, trial)[-1].compute_final_state()
    for name in PAPER_GAMES:
        files = sorted((tmp_path / name / "play").glob("*.json"))
        rows = assert_reproduced(files)
        assert len(files) == 2 and len(saved[name].actions) == 300 + len(rows) >= 312
        actions = [ACTIONS[read_frame_rows(file)[3]["action"]] for file in files]
        assert actions == (["RIGHTFIRE", "LEFT"] if name == "pong" else ["UPLEFTFIRE", "DOWNRIGHT"])


def wait_for_play(session, part):
    return wait_for_status(
        session, lambda status: status.picture_bytes and part in str(status.picture)
    )


def wait_for_page(session, name):
    return wait_for_status(
        session, lambda status: status.waits_for_space and status.picture.name.startswith(name)
    )


@pytest.mark.exclusive
def test_real_atari_session_with_keys_and_a_crash_exports_losslessly(
    study, connect, tmp_path, monkeypatch
):
    for name, value in configure_fake_eyelink(study, tmp_path / "host").items():
        monkeypatch.setenv(name, value)
    api.change_settings(study.root, "limits", {"dropped_frames_share": 1})
    api.add_participant(study.root, "01", screening={"consent": True, "consent_to_share": True})
    settings = {"game": "Space Invaders", "trials": 2, "practice_trials": 0, "rest_s": 1}
    session = connect("01", "atari", settings=settings | {"cross_dwell_s": 0.1})
    session.do("start", "The screen is virtual")
    wait_for_page(session, "instructions")
    send_input("key space")

    wait_for_play(session, "001_part-01")
    send_input("sleep 0.4 key Tab sleep 0.4 key x sleep 0.2 key Right sleep 0.4 key F1 sleep 0.2")
    send_input("keydown space keydown Left sleep 2 keyup space keyup Left sleep 0.5")
    status = session.status
    png = status.picture.read_bytes()[slice(*status.picture_bytes)]
    screen = ImageGrab.grab(xdisplay=os.environ["DISPLAY"]).convert("RGB")
    shown = screen.resize((160, 210), Image.Resampling.NEAREST, (68.5, 0, 1297.5, 768))
    assert np.array_equal(shown, Image.open(io.BytesIO(png)))

    find_process("stimulus").kill()
    wait_for_page(session, "resume")
    send_input("key space")
    assert wait_for_play(session, "001_part-02").picture.read_bytes() == png
    send_input("keydown d sleep 0.5 keyup d key Escape")
    wait_for_status(session, lambda status: status.procedure == "validate")
    session.send("cancel")
    wait_for_page(session, "saved")
    send_input("key n")
    wait_for_play(session, "002_part-01")
    send_input("keydown space sleep 0.5 keyup space")
    session.send("stop")
    status = wait_for_end(session, SessionState.ABORTED)

    directory = status.recording
    *first, second = sorted((directory / "play").glob("trial-*.json"))
    rows = assert_reproduced(first)
    assert [(ACTIONS[r["action"]], r["waited"]) for r in rows[:2]] == [("NOOP", 1), ("RIGHT", 1)]
    durations_s = [row["end_s"] - row["flip_s"] for row in rows if not row["waited"]]
    assert len(durations_s) > 20 and np.median(durations_s) == pytest.approx(0.05, abs=0.01)
    assert json.loads(second.read_text())["saved"]["actions"] == "" and assert_reproduced([second])
    assert AtariHistory(study.sourcedata, "01").find_saved_game("space_invaders").actions == "ad"
    (ended,), (ready,) = (
        load_markers(directory, "slide_off"),
        load_markers(directory, "instructions")[2:],
    )
    assert ended["ended"] == "escape" and ready["time_s"] - ended["time_s"] > 1
    assert status.verdict.bad_trials == {2: ("cut short",)}
    assert "not measured after trial 1" in " ".join(status.verdict.reasons)
    assert_stream_complete(load_streams(directory)["Gaze"], load_markers(directory))

    recorded_trials = plays(study)["recorded-space_invaders"]
    steps, _ = read_trial_source(study, recorded_trials[0])
    assert np.abs(np.diff(steps.gaze_starts) - steps.duration_ms).max() <= 2
    # The fake tracker's gaze at each frame's onset. The slide is 1,229 pixels wide.
    x = 0.02 * np.sin(2 * np.pi * np.array([row["flip_s"] for row in rows]))
    at_flips_px = steps.gaze_px[steps.gaze_starts[:-1]]
    assert at_flips_px[:, 0] == pytest.approx(80 + x * 160 * 1366 / 1228.8, abs=0.15)
    assert at_flips_px[:, 1] == pytest.approx(0.49 * 210, abs=0.1)
    assert recorded_trials[0].degree_px == pytest.approx((3.80, 7.97), abs=0.01)

    api.export(study.root, "atari-head", tmp_path / "out")
    api.import_files(tmp_path / "other", [tmp_path / "out"])
    other_study = api.open_study(tmp_path / "other")
    for recorded, imported in zip(
        recorded_trials, plays(other_study)["imported-space_invaders"], strict=True
    ):
        (steps, pngs), (imported_steps, imported_pngs) = (
            read_trial_source(study, recorded),
            read_trial_source(other_study, imported),
        )
        assert list(pngs) == list(imported_pngs) and recorded.degree_px == imported.degree_px
        for name, values in vars(steps).items():
            assert np.array_equal(values, getattr(imported_steps, name)), name


def test_simulated_atari_session_resumes_an_earlier_game_across_a_pause(study, connect, tmp_path):
    api.demonstrate(study.root, "breakout", {"games": 1, "skills": 1, "frames": 200})
    settings = {"trials": 1, "play_s": 6, "rest_s": 0, "skill": 1}
    session = connect("script01", "atari", simulate=True, settings=settings)
    status = session.do("start")
    assert any("can be resumed from 1 point" in check.text for check in status.checks)
    wait_for_play(session, "play/trial-001_part-01")
    time.sleep(2)
    session.do("pause")
    wait_for_status(session, lambda status: status.state is SessionState.PAUSED)
    with pytest.raises(api.GazewaveError, match="never repeated"):
        session.do("repeat")
    session.do("resume")
    status = wait_for_end(session)

    assert status.verdict.usable and status.verdict.lost_samples == {"eeg": 0, "gaze": 0}
    files = sorted(study.sourcedata.glob("*/*/*/play/*.json"))
    rows = assert_reproduced(files)[200:]
    played_s = sum(row["end_s"] - row["flip_s"] for row in rows)
    assert len(files) == 3 and 5.5 < played_s < 6.3
    (validated,) = load_markers(status.recording, "validated")
    assert validated["passed"] and validated["time_s"] > rows[-1]["end_s"]
    assert len(load_markers(status.recording, "drift")) == 2

    api.export(study.root, "report", tmp_path / "report.html")
    assert f"contain {len(rows)} frames" in (tmp_path / "report.html").read_text()
    derived = study.get_derivatives_directory(study.list_recordings()[1])
    assert (derived / "clean_eeg.fif").exists() and api.datasets(study.root) == {}
    with (
        (derived / "trials.tsv").open() as trial_file,
        (derived / "fixations.tsv").open() as fixation_file,
    ):
        (trial,), fixations = (
            list(csv.DictReader(f, delimiter="\t")) for f in (trial_file, fixation_file)
        )
    assert float(trial["duration_s"]) == pytest.approx(played_s, abs=1e-4)
    assert 0.3 * played_s < sum(float(row["duration_s"]) for row in fixations) < played_s
    api.export(study.root, "bids", tmp_path / "bids")
    (events,) = (tmp_path / "bids").glob("*/*/eeg/*run-02_events.tsv")
    assert events.read_text().count("\tbreakout\t") == 2
