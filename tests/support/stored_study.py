"""Create a small study with every kind of stored file, and read the facts that it contains.

    xvfb-run .venv/bin/python tests/support/stored_study.py

That command adds the current format's study to tests/stored. The archive is never regenerated,
because it represents what labs have on disk. All of its data is simulated or synthetic.
"""

import hashlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import synthetic_atari
import synthetic_eeg
import synthetic_scanpaths
from gazewave import api
from gazewave.formats.registry import read_signals
from gazewave.study.participants.provenance import ProvenanceLog
from gazewave.study.settings.study import FORMAT_VERSION
from gazewave.workflows.atari.datasets import arrays_of, list_atari_trials

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
_STROOP_SETTINGS = {"practice_trials": 0, "trials": 4, "gap_s": 0.5}
_ATARI_SETTINGS = {"practice_trials": 0, "trials": 1, "play_s": 4}
_POLICY_SETTINGS = {
    "epochs": 1,
    "width": 2,
    "rollouts": 1,
    "rollout_frames": 40,
    "epoch_frames": 32,
}


def read_study_facts(root, scratch):
    """Return the contents of the study at `root` as JSON values, with arrays as checksums."""
    study = api.open_study(root)
    facts = {
        "settings": study.settings,
        "people": {
            participant.id: participant._asdict() for participant in study.participants.read_all()
        },
        "uses": [[use.kind, use.participant_keys] for use in ProvenanceLog(study.root).read_all()],
        "recordings": {
            recording.name: [recording.record, recording.trials, recording.read_verdict()]
            for recording in study.list_recordings()
        },
        "sources": {
            source.name: [
                source.record,
                study.get_decision_log(source).read(),
                *_summarize_signals(source),
            ]
            for source in study.list_sources()
        },
        "plays": {
            trial.name: _summarize_atari_trial(arrays_of(root, trial))
            for trial in list_atari_trials(root)
        },
        "scanpaths": [
            [
                scanpath.participant,
                scanpath.task,
                scanpath.x_px,
                scanpath.y_px,
                scanpath.duration_ms,
            ]
            for scanpath in api.datasets(root, preprocessed=False)["imported"]
        ],
        "runs": _summarize_predictions(study.training_directory, scratch),
    }
    return json.loads(json.dumps(facts, default=_to_json_value))


def _to_json_value(value):
    return value.tolist() if isinstance(value, np.ndarray) else value.model_dump(mode="json")


def _compute_checksums(*arrays):
    """Return each array's length and a sum that is weighted by index, so that order matters."""
    flat = [np.asarray(array, float).ravel() for array in arrays]
    return [
        [len(values), float(np.nansum(np.abs(values) * (1 + np.arange(len(values)) % 7)))]
        for values in flat
    ]


def _summarize_signals(source):
    for signals in map(read_signals, source.parts):
        yield from (
            [eeg.labels, *_compute_checksums(eeg.time_s, eeg.values_uv)] for eeg in signals.eeg
        )
        yield from (_compute_checksums(gaze.time_s, gaze.x, gaze.y) for gaze in signals.gaze)
        yield [event.label for event in signals.events]


def _summarize_atari_trial(arrays):
    frames = b"".join(arrays.picture(index).tobytes() for index in range(arrays.play.frames))
    steps = {name: _compute_checksums(values) for name, values in vars(arrays.steps).items()}
    return [arrays.play, steps, hashlib.sha256(frames).hexdigest()]


def _summarize_predictions(training, scratch):
    entries = synthetic_scanpaths.make_entries(participant_count=1, slide_count=1)
    trials = synthetic_scanpaths.write_json_file(scratch / "trials.json", entries)
    predictions = {
        name: api.predict_next(training / name, trials) for name in ("markov", "scanpath")
    }
    predictions["bc"] = api.predict_frames(
        training / "bc", synthetic_atari.write_trial(scratch), scratch / "a.npy"
    )
    return {name: _compute_checksums(values, values**2) for name, values in predictions.items()}


def _populate_study(root, scratch):
    api.new_study(root)
    api.change_settings(root, "screen", {"distance_cm": 60})
    api.add_participant(root, "sim01", True, {"age_years": 30, "handedness": "left"})
    api.run_session(root, "sim01", "stroop", simulate=True, settings=_STROOP_SETTINGS)
    api.run_session(root, "sim02", "atari", simulate=True, settings=_ATARI_SETTINGS)
    api.add_participant(root, "sim03", True)
    api.withdraw(root, "sim03")

    synthetic_eeg.write_edf(scratch / "made-up.edf", synthetic_eeg.make_microvolts())
    api.import_files(root, scratch / "made-up.edf", {"participant": "madeup"})
    api.import_files(
        root,
        synthetic_scanpaths.write_json_file(
            scratch / "made-up.json", synthetic_scanpaths.make_entries()
        ),
    )
    api.import_files(root, synthetic_atari.write_trial(scratch), {"game": "ms_pacman"})

    api.preprocess(root)
    api.decide(root, "sub-sim01", "reject", "channel", "Cz", "A loose electrode, for the test.")
    api.decide(root, "sub-sim01", "reject", "trial", 2, "Déjà vu, for the test.")
    api.train(root, "markov", root / "training/markov", settings={"data": "imported"})
    scanpath_settings = {"data": "imported", "epochs": 1, "width": 4, "members": 1}
    api.train(root, "scanpath", root / "training/scanpath", settings=scanpath_settings)
    api.train(
        root, "bc", root / "training/bc", settings=_POLICY_SETTINGS | {"data": "simulated-breakout"}
    )


def _remove_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    """Write the archive of the current format, which must not exist."""
    with tempfile.TemporaryDirectory() as directory:
        scratch, root = Path(directory), Path(directory, "study")
        _populate_study(root, scratch)
        # Each version recomputes the derivatives, and their logs contain this computer's paths.
        shutil.rmtree(root / "derivatives")
        with tarfile.open(STORED_DIRECTORY / f"format-{FORMAT_VERSION}.tar.xz", "x:xz") as archive:
            archive.add(root, "study", filter=_remove_owner)
            facts_file = synthetic_scanpaths.write_json_file(
                scratch / "facts.json", read_study_facts(root, scratch)
            )
            archive.add(facts_file, facts_file.name, filter=_remove_owner)


if __name__ == "__main__":
    main()
