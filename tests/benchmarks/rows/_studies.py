"""Simulated studies as inputs of the benchmark rows."""

import json
import os
import shutil

from gazewave import api
from gazewave.protocols.stroop.gaze import Stroop
from gazewave.study.derivatives.summary import (
    SCANPATHS_FILE,
    SUMMARY_FILE,
    compute_input_digests,
    read_preprocessing_inputs,
)
from gazewave.study.sourcedata.planning import plan_session
from gazewave.study.sourcedata.recordings import Recording


def create_simulated_study(root, participant_count, trial_count):
    from gazewave.simulation.offline import simulate_recording

    study = api.new_study(root)
    screen = study.settings.screen.to_screen(1280, 720)
    for number in range(1, participant_count + 1):
        participant = study.participants.add(f"sim{number:02d}", True)
        protocol = Stroop(trials=trial_count, practice_trials=0)
        simulate_recording(study, plan_session(study, participant, protocol), screen)
    return root


def copy_participants(root, participant_count):
    """Extend a preprocessed study to `participant_count` with hard-linked copies."""
    study = api.open_study(root)
    originals = study.list_recordings()
    table = study.participants.path
    header, *rows = table.read_text().splitlines()
    for number in range(len(originals), participant_count):
        original = originals[number % len(originals)]
        old = original.record.participant
        new = f"sim{number + 1:02d}"
        copy = Recording(study.sourcedata / original.name.replace(old, new))
        shutil.copytree(original.directory, copy.directory, copy_function=os.link)
        derivatives_directory = study.get_derivatives_directory(copy)
        shutil.copytree(
            study.get_derivatives_directory(original), derivatives_directory, copy_function=os.link
        )
        for path in (
            copy.directory / "session.json",
            derivatives_directory / SCANPATHS_FILE,
            *derivatives_directory.glob("*.tsv"),
        ):
            _replace_file(path, path.read_text().replace(old, new))
        summary = json.loads((derivatives_directory / SUMMARY_FILE).read_text())
        inputs = compute_input_digests(study, copy, read_preprocessing_inputs(study, copy))
        summary["inputs"]["settings"] = inputs.settings
        _replace_file(derivatives_directory / SUMMARY_FILE, json.dumps(summary))
        rows.append(rows[number % len(originals)].replace(old, new))
    table.write_text("\n".join([header, *rows, ""]))


def _replace_file(path, text):
    path.unlink()
    path.write_text(text)


def create_atari_study(directory, scale):
    """Create a study of real Atari trials, with three barely trained runs."""
    from rows import atari_import

    atari_import.prepare_inputs(directory, scale)
    study = directory / "played"
    api.import_files(study, [directory / "ms_pacman"], {"consent_to_share": True})
    short_training = {"epochs": 1, "epoch_frames": 128, "held_out": 0.01 / scale}
    short_rollouts = {"rollouts": 1, "rollout_frames": 200}
    for name, model, settings in (
        ("gaze-map", "gaze-map", short_training),
        ("bc", "bc", short_training | short_rollouts),
        ("guided", "bc", short_training | short_rollouts | {"gaze": "cgl"}),
    ):
        api.train(study, model, study / "training" / name, settings=settings)
    return study
