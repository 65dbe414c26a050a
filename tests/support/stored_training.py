"""Create the archive of training state that release 7d987f1 stored in the format-1 study.

With that release's `app`, `stimuli` and `models` directories on PYTHONPATH, run:

    .venv/bin/python tests/support/stored_training.py

The archive is extracted over format-1.tar.xz. It holds a stopped run of every model, a finished
sweep and a comparison. It is never regenerated, because it represents what users have on disk.
All of its data is simulated or synthetic. This script uses documented names only.
"""

import json
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from gazewave import api

STUDY_ARCHIVE = Path(__file__).parents[1] / "stored" / "format-1.tar.xz"
TRAINING_ARCHIVE = STUDY_ARCHIVE.with_name("format-1-training.tar.xz")

_SCANPATH = {"data": "imported", "epochs": 2, "width": 4, "members": 1, "leave_out": ["3"]}
_IRL = {"data": "imported", "epochs": 2, "width": 8, "slides_per_iteration": 2}
_GAZE = {"data": "simulated-breakout", "epochs": 2, "width": 2, "epoch_frames": 32}
_POLICY = _GAZE | {"rollouts": 0, "predictor_epochs": 1}
_TREX = {"held_out": 0, "pairs": 4, "snippet": 2, "ppo_width": 2}

# Run name: model and settings. These runs keep their weights, so they can be trained to the end.
RESUMABLE_RUNS = {
    "stopped-scanpath": ("scanpath", _SCANPATH),
    "stopped-irl-eeg": ("irl-eeg", _IRL),
    "stopped-bc": ("bc", _POLICY),
}
# These checkpoints keep their keys and shapes. Their weights are zeroed, so that they compress.
ZEROED_RUNS = {
    "zeroed-scanpath-eeg": ("scanpath", _SCANPATH | {"eeg": True, "members": 2}),
    "zeroed-irl-image": ("irl-image", _IRL | {"history": False}),
    "zeroed-markov": ("markov", {"data": "imported"}),
    "zeroed-density": ("density", {"data": "imported"}),
    "zeroed-gaze-map": ("gaze-map", _GAZE),
    "zeroed-gaze-net": ("gaze-net", _GAZE),
    "zeroed-bc-2ch": ("bc-2ch", _POLICY),
    "zeroed-bc-gabril": ("bc", _POLICY | {"gaze": "gabril"}),
    "zeroed-agil": ("agil", _POLICY),
    "zeroed-bco": ("bco", _POLICY | {"inverse_frames": 64}),
    "zeroed-trex": ("trex", _POLICY | _TREX),
}
FINISHED_GRID = """
[[grid]]
models = ["scanpath"]
data = "imported"
epochs = 1
width = 4
members = 1

[[grid]]
models = ["gaze-map"]
data = "simulated-breakout"
epochs = 1
width = 2
epoch_frames = 32
"""
# Only the names of these runs are stored.
ALL_MODELS_GRID = """
[[grid]]
models = ["scanpath", "irl-eeg", "irl-image", "markov", "density"]
data = "imported"
folds = 3

[[grid]]
models = ["gaze-map", "gaze-net", "bc", "bc-2ch", "agil", "bco", "trex"]
data = "simulated-breakout"
"""


def read_log(run_directory: Path) -> list[dict]:
    """Return the log rows of the run in `run_directory`, without their durations."""
    rows = map(json.loads, (run_directory / "log.jsonl").read_text("utf-8").splitlines())
    return [{key: value for key, value in row.items() if key != "took_s"} for row in rows]


def _train_one_epoch(root: Path, name: str, model: str, settings: dict) -> None:
    run_directory = root / "training" / name

    def cancel_after_checkpoint(step: api.Step) -> None:
        if (run_directory / "checkpoint.safetensors").exists():
            raise api.Cancelled

    with suppress(api.Cancelled):
        api.train(root, model, run_directory, settings=settings, progress=cancel_after_checkpoint)


def _zero_weights(checkpoint: Path) -> None:
    tensors = load_file(checkpoint)
    weights = {
        key: np.zeros_like(v) for key, v in tensors.items() if v.dtype.kind == "f" and v.size > 1
    }
    save_file(tensors | weights, checkpoint)


def _create_training_state(root: Path, scratch: Path) -> dict:
    # T-REX needs rewards that differ, which the study's own Atari trials lack.
    api.demonstrate(root, "breakout", {"games": 1, "skills": 1, "frames": 200})
    logs = {}
    for name, (model, settings) in RESUMABLE_RUNS.items():
        _train_one_epoch(root, name, model, settings)
        api.train(root, model, scratch / name, settings=settings)
        logs[name] = read_log(scratch / name)
    for name, (model, settings) in ZEROED_RUNS.items():
        _train_one_epoch(root, name, model, settings)
        for checkpoint in (root / "training" / name).rglob("checkpoint.safetensors"):
            _zero_weights(checkpoint)

    grid = scratch / "grid.toml"
    grid.write_text(ALL_MODELS_GRID)
    run_names = [row["run"] for row in api.sweep(root, grid, dry_run=True)["rows"]]
    grid.write_text(FINISHED_GRID)
    api.sweep(root, grid, workers=1)
    api.compare(root, "density", settings={"data": "imported", "samples": 1, "workers": 1})
    return {"uninterrupted_logs": logs, "sweep_run_names": run_names}


def _remove_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    """Write `TRAINING_ARCHIVE`, which must not exist."""
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        root = scratch / "study"
        with tarfile.open(STUDY_ARCHIVE) as archive:
            archive.extractall(scratch)
        existing = {*root.glob("training/*"), *root.glob("sourcedata/*")}
        expected_file = scratch / "expected.json"
        expected_file.write_text(json.dumps(_create_training_state(root, scratch)))
        added = {*root.glob("training/*"), *root.glob("sourcedata/*")} - existing
        with tarfile.open(TRAINING_ARCHIVE, "x:xz") as archive:
            for path in (*sorted(added), root / "participants.tsv", expected_file):
                archive.add(path, path.relative_to(scratch), filter=_remove_owner)


if __name__ == "__main__":
    main()
