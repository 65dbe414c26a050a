"""Run a job in the worker process, in detectron2's environment."""

import tempfile
import time
from pathlib import Path
from typing import Any

from gazewave.core.files import read_json, write_json
from gazewave.core.progress import Progress, Step
from gazewave.models.panoptic import environment
from gazewave.models.panoptic.subprocesses import run_subprocess

_MIN_STEPS_FOR_ETA = 3


def call_worker(job: dict[str, Any], label: str, progress: Progress) -> Any:
    """Run `job`, whose paths must be absolute, and return its result. `label` names it."""
    python = environment.get_python_executable()
    first_report = None

    def report_progress() -> None:
        nonlocal first_report
        if not (job_directory / "step.json").exists():
            return progress(Step(0, 1, "Loading detectron2"))
        done, total = read_json(job_directory / "step.json")
        first_report = first_report or (done, time.monotonic())
        first_done, first_time_s = first_report
        remaining_s = None
        if done - first_done >= _MIN_STEPS_FOR_ETA:
            remaining_s = (time.monotonic() - first_time_s) / (done - first_done) * (total - done)
        return progress(Step(done, total, f"{label}, {done + 1} of {total}", remaining_s))

    with tempfile.TemporaryDirectory(prefix="gazewave-") as directory_name:
        job_directory = Path(directory_name)
        write_json(job_directory / "job.json", job)
        # -E and -s keep this interpreter's packages out of the worker's.
        command: list[str | Path] = [python, "-E", "-s", "-m", "worker", job_directory]
        run_subprocess(command, label, job["kind"], report_progress)
        return read_json(job_directory / "result.json")
