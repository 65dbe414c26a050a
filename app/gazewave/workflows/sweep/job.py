"""One run of a sweep: its state, and the job that trains it locally or on Slurm."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.files import write_atomically
from gazewave.models.run_directory import RunState, TrainingRunDirectory
from gazewave.study.lock import is_locked
from gazewave.workflows.families import find_model_family
from gazewave.workflows.sweep.identity import compute_plan_identity
from gazewave.workflows.training import resume, train

_logger = logging.getLogger(__name__)

# filelock's value for waiting indefinitely.
_NO_TIMEOUT = -1
# `is_locked` holds the lock briefly, so a single attempt could fail spuriously.
_LOCK_TIMEOUT_S = 1


class SweepJobState(StrEnum):
    """The state of a sweep's run. The values appear in the sweep's table."""

    NEW = "new"
    QUEUED = "queued"
    TRAINING = "training"
    STOPPED = "stopped"
    FAILED = "failed"
    FINISHED = "finished"


@dataclass(frozen=True)
class SweepJob:
    """The arguments for training one run in the study at `root`, and access to its files."""

    root: Path
    # The name of the run's directory, which ends in its identity.
    name: str
    model: str
    seed: int
    settings: Mapping[str, Any]
    # The job of the gaze predictor that this policy needs. Several policies may share one.
    predictor: SweepJob | None = None

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> SweepJob:
        """Return the job that `to_json` returned `values` for."""
        predictor = values["predictor"] and cls.from_json(values["predictor"])
        return cls(**{**values, "root": Path(values["root"]), "predictor": predictor})

    def to_json(self) -> dict[str, Any]:
        """Return the job as JSON values, for another process."""
        predictor = self.predictor and self.predictor.to_json()
        return vars(self) | {"root": str(self.root), "predictor": predictor}

    @property
    def identity(self) -> str:
        """The digest from `compute_run_identity`."""
        return self.name.rpartition("_")[2]

    @property
    def run(self) -> TrainingRunDirectory:
        """The run's directory, which may not exist yet."""
        return TrainingRunDirectory(self.root / "training" / self.name)

    @property
    def has_started(self) -> bool:
        """Whether the run's record has been written."""
        return self.run.record_file.exists()

    @property
    def state(self) -> SweepJobState:
        """The state according to the run's files. It is never `QUEUED`, which only Slurm knows."""
        # Test the lock first, since its holder may finish or fail and release it between two reads.
        has_worker = self.lock_file.exists() and is_locked(self.lock_file)
        state = self.run.state
        if state is RunState.FINISHED:
            return SweepJobState.FINISHED
        if has_worker or state is RunState.TRAINING:
            return SweepJobState.TRAINING
        if self._error_file.exists():
            return SweepJobState.FAILED
        return SweepJobState.STOPPED if self.has_started else SweepJobState.NEW

    @property
    def lock_file(self) -> Path:
        """The lock that a worker holds, starting before the run's directory exists."""
        return self.root / "derivatives" / "sweeps" / f"{self.identity}.lock"

    @property
    def error(self) -> str:
        """The message of the run's failure, or an empty string."""
        with suppress(FileNotFoundError):
            return self._error_file.read_text("utf-8")
        return ""

    def record_failure(self, message: str) -> None:
        """Mark the run as failed with `message`."""
        write_atomically(self._error_file, message.encode(errors="backslashreplace"))

    def clear_failure(self) -> None:
        """Remove the mark of a failure, so that the run is tried again."""
        self._error_file.unlink(missing_ok=True)

    def count_completed_epochs(self) -> int:
        """Return the number of logged epochs, or 0 if the log is damaged."""
        with suppress(GazewaveError):
            return len(self.run.read_log())
        return 0

    def validate_run_directory(self) -> None:
        """Raise `GazewaveError` if the run in this job's directory has another identity."""
        plan = find_model_family(self.model).read_plan(self.run.directory)
        if compute_plan_identity(plan) != self.identity:
            raise GazewaveError(
                f"{self.run.directory} contains a different run. Rename or delete it."
            )

    @property
    def _error_file(self) -> Path:
        return self.lock_file.with_suffix(".error")


def run_sweep_job(job_values: dict[str, Any]) -> bool:
    """Train the job with the JSON `job_values`. Return False if another process is training it.

    The outcome is stored in the job's files.
    """
    with suppress(Timeout):
        _train_with_lock(SweepJob.from_json(job_values), timeout_s=_LOCK_TIMEOUT_S)
        return True
    return False


def get_job_progress(job_values: dict[str, Any]) -> int:
    """Return the completed epochs of the job with the JSON `job_values`, and of its predictor."""
    job = SweepJob.from_json(job_values)
    predictor_epoch_count = job.predictor.count_completed_epochs() if job.predictor else 0
    return job.count_completed_epochs() + predictor_epoch_count


def _train_with_lock(job: SweepJob, timeout_s: float) -> None:
    with FileLock(job.lock_file, timeout=timeout_s):
        # A run that does not exist yet also counts as stopped.
        if job.error or job.run.state is not RunState.STOPPED:
            return
        try:
            _train_job(job)
        except (GazewaveError, OSError) as error:
            job.record_failure(format_error(error))
        except Exception as error:  # Such as a GPU out of memory. The other runs must continue.
            _logger.exception("Unexpected error in a sweep job")
            job.record_failure(f"Unexpected {type(error).__name__}: {' '.join(str(error).split())}")


def _train_job(job: SweepJob) -> None:
    run_directory = job.run.directory
    settings = dict(job.settings)
    if job.run.checkpoint_file.exists():
        job.validate_run_directory()
        resume(job.root, run_directory)
        return
    if predictor := job.predictor:
        _train_with_lock(predictor, timeout_s=_NO_TIMEOUT)
        if predictor.error:
            raise GazewaveError(f"Its gaze predictor failed. {predictor.error}")
        predictor.validate_run_directory()
        settings["predictor"] = str(predictor.run.directory)
    plan = find_model_family(job.model)(job.root).plan_run(job.model, job.seed, settings)
    if compute_plan_identity(plan) != job.identity:
        raise GazewaveError("The study's data has changed since the sweep began. Sweep again.")
    # Before its first checkpoint a run has no results, and its files may be incomplete.
    shutil.rmtree(run_directory, ignore_errors=True)
    train(job.root, job.model, run_directory, job.seed, settings)
