"""Reproduce the figures of docs/reference/atari-models.md, with the commands' default settings.

    python tests/benchmarks/atari_learners.py FOLDER [gaze] [cloning] [scripted]

`gaze` and `cloning` need the shared Atari-HEAD trials. Finished runs in FOLDER are reused.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from external_data import EXTERNAL_DATA_DIRECTORY

GAZEWAVE = Path(sys.executable).with_name("gazewave")
METHODS = (
    *(("bc", gaze) for gaze in ("none", "cgl", "motion", "gmd", "gabril")),
    *((model, "none") for model in ("bc-2ch", "agil")),
)


def run_command(*arguments):
    start_s = time.perf_counter()
    child = subprocess.Popen([GAZEWAVE, *map(str, arguments)])
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    print(
        f"{time.perf_counter() - start_s:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of "
        f"CPU, load {os.getloadavg()[0]:.1f}, peak {usage.ru_maxrss / 1024:.0f} MB\n",
        flush=True,
    )


def train_once(study, model, name=None, seed=0, **settings):
    run_directory = study / "training" / (name or model)
    if not run_directory.exists():
        print(run_directory.name, flush=True)
        options = [
            argument for pair in settings.items() for argument in ("--set", "{}={}".format(*pair))
        ]
        run_command(
            "train", study, "--model", model, "--out", run_directory, "--seed", seed, *options
        )
    return run_directory


def import_real_study(directory):
    if not (study := directory / "real").exists():
        run_command(
            "import", study, *sorted(EXTERNAL_DATA_DIRECTORY.glob("atari-head/ms_pacman/*.txt"))
        )
    return study


def train_gaze_models(directory):
    for model in ("gaze-map", "gaze-net"):
        train_once(import_real_study(directory), model)


def train_cloning_models(directory):
    """Train without rollouts: the trials are of late mazes, which a new game does not start in."""
    study = import_real_study(directory)
    for seed in range(3):
        for model, method in METHODS:
            settings = {"gaze": method, "rollouts": 0}
            if model == "agil" or method == "gmd":
                settings["predictor"] = train_once(study, "gaze-map")
            train_once(study, model, f"{model}_{method}_{seed}", seed, **settings)
    run_command("atari-tables", study)


def train_on_scripted_play(directory):
    if not (study := directory / "scripted").exists():
        run_command("new", study)
        run_command("demonstrate", study, "--game", "breakout")
    for model in ("bc", "bco", "trex"):
        train_once(study, model)


if __name__ == "__main__":
    for part in sys.argv[2:] or ("gaze", "cloning", "scripted"):
        {
            "gaze": train_gaze_models,
            "cloning": train_cloning_models,
            "scripted": train_on_scripted_play,
        }[part](Path(sys.argv[1]))
