"""Placeholder recordings for tests of backup and removal. Their files contain no signals."""

import tomlkit

from gazewave import api
from gazewave.core.files import make_read_only
from gazewave.study.sourcedata.recordings import Recording


def set_backup_directory(study, backup_directory):
    """Save `backup_directory` in the settings of `study`, and return the reopened study."""
    path = study.root / "study.toml"
    document = tomlkit.parse(path.read_text("utf-8"))
    document.setdefault("rig", {})["backup_folder"] = str(backup_directory)
    path.write_text(tomlkit.dumps(document), "utf-8")
    return api.open_study(study.root)


def create_placeholder_recording(study, participant="01", run=1):
    """Add a recording of placeholder files for `participant` to `study`."""
    if not study.participants.find(participant):
        study.participants.add(participant, False)
    directory = study.sourcedata / f"sub-{participant}/ses-01/task-stroop_run-{run:02d}"
    (directory / "slides").mkdir(parents=True)
    for name in ("session.json", "recording_part-01.xdf", "slides/1.png"):
        (directory / name).write_text(f"{name} of {participant}")
        make_read_only(directory / name)
    (directory / "journal.jsonl").write_text('{"entry": "began"}\n')
    return Recording(directory)


def read_directory_contents(directory):
    """Return the bytes of each file in `directory` by relative path, without lock files."""
    files = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}
