"""Benchmark Atari play with real key events and a simulated 1 kHz EyeLink, on its own display.

    xvfb-run -s "-screen 0 1366x768x24" python tests/benchmarks/atari_play.py SECONDS [GAME...]

Each game, by default the paper's 11, is played for SECONDS with a key always pressed. The stimulus
process is killed halfway. A second session then continues the game for a tenth as long.
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from atari_playback import assert_reproduced, configure_fake_eyelink, read_frame_rows, send_input
from gazewave import api
from gazewave.protocols.atari.protocol import PAPER_GAMES
from gazewave.streams import lsl
from gazewave.workflows.atari.datasets import plays, read_trial_source
from sessions import find_process, wait_for_end, wait_for_status

_KEYS = ("Up", "Down", "Left", "Right", "space")


def press_keys(session, should_stop):
    """Dismiss the instruction pages, then hold Tab and press random keys until `should_stop`."""
    dismissed_page = None
    while not (
        status := wait_for_status(session, lambda s: s.waits_for_space or s.picture_bytes)
    ).countdown:
        if status.waits_for_space and status.picture != dismissed_page:
            dismissed_page = status.picture
            send_input("key space")
        time.sleep(0.05)
    send_input("keydown Tab")
    start_s = lsl.now_s()
    while not should_stop(lsl.now_s() - start_s):
        assert not session.status.alarm, session.status.alarm
        keys = " ".join(random.sample(_KEYS, 2))
        send_input(f"keydown {keys} sleep {random.uniform(0.1, 0.5):.3f} keyup {keys}")


def start_session(study, game, play_s):
    settings = {"game": game, "trials": 1, "practice_trials": 0, "play_s": play_s, "rest_s": 0}
    session = api.connect_session(study.root, "01", "atari", settings=settings)
    session.do("start", "A benchmark")
    return session


def play_to_completion(session):
    press_keys(session, lambda _: session.status.procedure)
    send_input("keyup Tab")
    session.send("cancel")
    return wait_for_end(session).verdict


def measure_game(directory, game, play_s):
    study = api.new_study(directory / game)
    os.environ.update(configure_fake_eyelink(study, directory / "host"))
    session = start_session(study, game, play_s)
    stimulus = find_process("stimulus")
    press_keys(session, lambda elapsed_s: elapsed_s > play_s / 2)
    reported_bytes = session.status.picture_bytes
    killed_s = lsl.now_s()
    stimulus.kill()
    wait_for_status(session, lambda status: status.alarm)
    send_input("keyup Tab")
    wait_for_status(session, lambda status: status.waits_for_space)
    recovery_s = lsl.now_s() - killed_s
    verdicts = [
        play_to_completion(session),
        play_to_completion(start_session(study, game, play_s / 10)),
    ]

    files = sorted(study.sourcedata.glob("*/*/*/play/trial-*.json"))
    rows = assert_reproduced(files)
    last = read_frame_rows(files[0])[-1]
    assert len(files) == 3 and last["png_end"] >= reported_bytes[0]
    timed_rows = [row for row in rows if not (row["waited"] or row["game_over"])]
    frame_ms = 1000 * np.array([row["end_s"] - row["flip_s"] for row in timed_rows])
    steps, _ = read_trial_source(study, plays(study)[f"recorded-{game}"][0])
    print(
        f"{game}: {len(rows):,} frames reproduced, {sum(r['game_over'] for r in rows)} game overs; "
        f"{1000 / frame_ms.mean():.2f} Hz, SD {frame_ms.std():.1f} ms, "
        f"{(frame_ms > 75).sum()} over 75 ms, longest {frame_ms.max():.0f} ms; "
        f"{1000 * len(steps.gaze_px) / steps.duration_ms.sum():.1f} gaze samples a second, "
        f"{sum(verdict.lost_samples['gaze'] for verdict in verdicts)} lost; "
        f"rows end {1000 * (killed_s - last['end_s']):.0f} ms before the kill, "
        f"ready again after {recovery_s:.1f} s; load {os.getloadavg()[0]:.1f}",
        flush=True,
    )


if __name__ == "__main__":
    random.seed(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in sys.argv[2:] or PAPER_GAMES:
            try:
                measure_game(Path(temporary_directory), name, float(sys.argv[1]))
            finally:
                if leftover_session := api.attach_session(Path(temporary_directory, name)):
                    leftover_session.send("stop")
                    leftover_session.wait()
