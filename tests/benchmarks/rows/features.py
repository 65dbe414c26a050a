"""Time every other feature as a command, from its start to its exit.

At the default size, most are also timed as a GUI job, and as a second call in one Python process.
The default inputs are a recording of 20 trials, the public Stroop study and trial 593 of
Atari-HEAD. At ten times the size they have 200 trials and 100 participants.
"""

import inspect
import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from rows._timing import GAZEWAVE, measure_call, measure_process, parse_scale

WORK = "a command"
TARGET = ""


def prepare_inputs(directory, scale):
    from rows._studies import create_atari_study, create_simulated_study

    from external_data import EXTERNAL_DATA_DIRECTORY
    from gazewave import api

    api.preprocess(create_simulated_study(directory / "recorded", 1, 20 * scale))
    _write_high_density_recording(
        create_simulated_study(directory / "wide", 1, 20 * scale), 192 * scale
    )
    entries = json.loads((EXTERNAL_DATA_DIRECTORY / "stroop" / "fixation_data.json").read_text())
    replicated = [
        e | {"subject": e["subject"] + 100 * copy} for copy in range(scale) for e in entries
    ]
    (trials := directory / "trials.json").write_text(json.dumps(replicated))
    api.import_files(study := directory / "imported", [trials])
    api.train(study, "irl-eeg", run := study / "training" / "run", settings={"epochs": 1})
    api.predict(run, trials, 10, directory / "predicted.json")
    if scale == 1:
        create_atari_study(directory, scale)


def _write_high_density_recording(root, seconds):
    """Rewrite the recording with 256 channels at 2 kHz, as the recorder would: 0.4 GB or 4 GB."""
    from gazewave import api
    from gazewave.core.stream import Channel
    from gazewave.formats.xdf.reader import read_contents
    from gazewave.recording.xdf_writer import XdfWriter

    (path,) = api.open_study(root).list_recordings()[0].parts
    eeg, *others = read_contents(path, lambda header: slice(None)).streams
    path.unlink()
    extra_channels = tuple(
        Channel(f"E{n}", "EEG", "microvolts") for n in range(len(eeg.values[0]), 256)
    )
    header = replace(eeg.header, channels=eeg.header.channels + extra_channels, rate_hz=2000)
    with XdfWriter(path) as writer:
        for stream in others:
            writer.write(writer.add_stream(stream.header.xml), stream.values, stream.time_s)
        wide = writer.add_stream(header.xml)
        for sample_indices in np.arange(2000 * seconds).reshape(-1, 200):
            rows = eeg.values[
                (sample_indices * eeg.header.rate_hz // 2000).astype(int) % len(eeg.values)
            ]
            writer.write(wide, np.tile(rows, 4), eeg.time_s[0] + sample_indices / 2000)


def _list_features(directory, output_directory):
    """Return each feature's command line, API function and arguments. `output_directory` is new."""
    recorded, imported, played = (directory / name for name in ("recorded", "imported", "played"))
    xdf = next(recorded.rglob("*.xdf"))
    trials = directory / "trials.json"
    run = imported / "training" / "run"
    predicted = directory / "predicted.json"
    game_count = 3 * parse_scale(directory)

    def describe_export(study, to, name):
        command = ("export", study, "--to", to, "--out", output_directory / name, "--internal")
        return (
            command,
            "export",
            {"study": study, "to": to, "out": output_directory / name, "internal": True},
        )

    def describe_import(path):
        return (
            ("import", output_directory, path),
            "import_files",
            {"study": output_directory, "files": [path]},
        )

    return {
        "new": (("new", output_directory), "new_study", {"folder": output_directory}),
        "doctor": (("doctor",), "doctor", {}),
        "demo": (
            ("demo", output_directory, "--no-window"),
            "make_demo",
            {"folder": output_directory},
        ),
        "inspect": (("inspect", xdf), "inspect_file", {"file": xdf}),
        "sync": (("sync", xdf), "measure_sync", {"file": xdf}),
        "fixations": (
            ("fixations", xdf, "--out", output_directory / "events.tsv"),
            "detect_fixations",
            {"file": xdf, "out": output_directory / "events.tsv"},
        ),
        "import of XDF": describe_import(xdf),
        "import of scanpaths": describe_import(trials),
        "preprocess": (("preprocess", output_directory), "preprocess", {"study": output_directory}),
        "review": (
            ("review", recorded, "sub-sim01"),
            "review",
            {"study": recorded, "recording": "sub-sim01"},
        ),
        "withdraw": (
            ("withdraw", output_directory, "sim01", "--yes"),
            "withdraw",
            {"study": output_directory, "participant": "sim01"},
        ),
        "export to report": describe_export(recorded, "report", "report.html"),
        "export to tables": describe_export(recorded, "tables", "tables"),
        "export to bids": describe_export(recorded, "bids", "bids"),
        "export to scanpaths": describe_export(imported, "scanpaths", "scanpaths.json"),
        "export to video, scanpaths": describe_export(imported, "video", "replay.mp4"),
        "export to video, 30 s of Atari": describe_export(played, "video", "replay.mp4"),
        "export to atari-head": describe_export(played, "atari-head", "play"),
        "train scanpath": (
            ("train", imported, "--model", "scanpath", "--out", output_directory),
            "train",
            {"study": imported, "model": "scanpath", "out": output_directory},
        ),
        "predict, 10 samples": (
            ("predict", run, trials, "--samples", 10, "--out", output_directory / "paths.json"),
            "predict",
            {"run": run, "trials": trials, "samples": 10, "out": output_directory / "paths.json"},
        ),
        "score": (("score", predicted, trials), "score", {"predicted": predicted, "human": trials}),
        "demonstrate, 3 games": (
            ("demonstrate", output_directory, "--set", f"games={game_count}"),
            "demonstrate",
            {"study": output_directory, "settings": {"games": game_count}},
        ),
    }


# These are timed only as commands, and only at the default size.
_DEFAULT_SIZE_FEATURES = (
    "new",
    "doctor",
    "demo",
    "export to video, 30 s of Atari",
    "export to atari-head",
)
_MUTATING_FEATURES = ("preprocess", "withdraw", "demonstrate, 3 games")


def _measure_feature(directory, name, runner):
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        output_directory = Path(temporary_directory, "out")
        if name in _MUTATING_FEATURES:
            shutil.copytree(
                directory / "recorded", output_directory, ignore=lambda *_: ["derivatives"]
            )
        return measure_call(runner, *_list_features(directory, output_directory)[name])


def _measure_job_and_call(directory, name):
    from gazewave import api
    from gazewave.jobs.job import Job, JobState

    function = getattr(api, _list_features(directory, directory)[name][1])

    def run_as_job(_, __, arguments):
        job = Job(function, json.loads(json.dumps(arguments, default=str)), directory / "job.log")
        assert job.wait() is JobState.DONE, job.error

    def call_function(_, __, arguments):
        function(**arguments)

    # The GUI has no button for `predict`.
    if "progress" in inspect.signature(function).parameters and function is not api.predict:
        yield f"window {_measure_feature(directory, name, run_as_job)[0]:.2g} s"
    _measure_feature(directory, name, call_function)
    yield f"Python {_measure_feature(directory, name, call_function)[0]:.2g} s"


def run_gazewave(directory):
    is_default_size = parse_scale(directory) == 1
    lines = {}
    # These come first, since a child's peak memory starts from its parent's.
    commands = {
        name: _measure_feature(
            directory, name, lambda command, *_: measure_process(GAZEWAVE, *command)
        )[1]
        for name in _list_features(directory, directory)
        if is_default_size or name not in _DEFAULT_SIZE_FEATURES
    }
    for name, (command_s, peak_mb) in commands.items():
        others = (
            _measure_job_and_call(directory, name)
            if is_default_size and name not in _DEFAULT_SIZE_FEATURES
            else ()
        )
        lines[name] = command_s, "; ".join([f"{peak_mb:.0f} MB", *others])

    from gazewave import api
    from gazewave.analysis.verdict import compute_verdict

    (wide,) = api.open_study(directory / "wide").list_recordings()
    size = f"{wide.parts[0].stat().st_size / 1e9:.1f} GB"
    return lines | {"a session's verdict": (measure_call(compute_verdict, wide)[0], size)}
