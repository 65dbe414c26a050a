"""The directory of a training run. Reading it imports no torch and executes nothing from it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from gazewave.core.errors import GazewaveError
from gazewave.core.files import is_missing_or_empty, read_json, write_atomically, write_json
from gazewave.models.recipe import Recipe
from gazewave.models.registry import IrlSettings, get_atari_models
from gazewave.study.layout import refuse_source_data
from gazewave.study.lock import acquire_lock, is_locked

_FORMAT_VERSION = 1
_RECORD_FILE = "run.json"
PREDICTOR_DIRECTORY = "predictor"


class RunRecord(Recipe):
    """The contents of a scanpath run's `run.json`. The `left_out` fields list held-out data."""

    format_version: Literal[1] = 1
    # The digest of the detector, if IRL's beliefs come from one.
    detector_digest: str | None = None
    data: str
    simulated: bool
    left_out: tuple[str, ...]
    left_out_slides: tuple[str, ...] = ()
    versions: dict[str, str]
    created: datetime
    # A digest of everything that the model receives of the trials.
    inputs: str
    # Each trial's `Scanpath.key`.
    training_trials: tuple[str, ...]
    left_out_trials: tuple[str, ...]

    def to_stored_values(self, run_directory: Path) -> dict[str, Any]:
        """Return the JSON values, with the detector's path relative to `run_directory`."""
        values = self.model_dump(mode="json")
        # Relative, so that both can move with their study. On Windows they may be on different
        # drives.
        with suppress(ValueError):
            if self.detector_digest:
                detector = Path(values["settings"]["beliefs"])
                relative_path = detector.relative_to(run_directory.resolve(), walk_up=True)
                values["settings"]["beliefs"] = relative_path.as_posix()
        return values


class RunState(StrEnum):
    """The state of a training run."""

    TRAINING = "training"
    STOPPED = "stopped"
    FINISHED = "finished"


@dataclass(frozen=True)
class TrainingRunDirectory:
    """The files of a training run of any model."""

    directory: Path

    @classmethod
    @contextmanager
    def create(cls, directory: Path, values: dict[str, Any]) -> Iterator[Self]:
        """Create a run in `directory` with the record `values`, as a context manager.

        The run is removed if the block raises `GazewaveError` before the first checkpoint.
        """
        cls.require_empty_directory(directory)
        run = cls(directory)
        existed = directory.exists()
        write_json(run.record_file, values)
        try:
            yield run
        except GazewaveError:
            if not run.checkpoint_file.exists() and run.state is RunState.STOPPED:
                for path in (*run.managed_files, directory / ".lock"):
                    path.unlink(missing_ok=True)
                shutil.rmtree(directory / PREDICTOR_DIRECTORY, ignore_errors=True)
                # On Windows and NFS, a deleted file remains for as long as it is memory-mapped.
                with suppress(OSError):
                    if not existed:
                        directory.rmdir()
            raise

    @staticmethod
    def require_empty_directory(directory: Path) -> None:
        """Raise `GazewaveError` unless `directory` is missing or empty, and not source data."""
        refuse_source_data(directory)
        if (directory / _RECORD_FILE).exists():
            raise GazewaveError(
                f"{directory} already contains a run. Choose another directory, or resume this one "
                "(`gazewave resume`)."
            )
        if not is_missing_or_empty(directory):
            raise GazewaveError(
                f"{directory} is not an empty directory. Choose a new one for the run."
            )

    def read_record_values(self) -> Any:
        """Return the contents of `run.json`, checking only its format version."""
        path = self.record_file
        if not path.is_file():
            raise GazewaveError(
                f"{self.directory} is not a training run: it has no {_RECORD_FILE}."
            )
        values = read_json(path)
        version = values.get("format_version") if isinstance(values, dict) else None
        if isinstance(version, int) and version > _FORMAT_VERSION:
            raise GazewaveError(f"{path} is in the newer format {version}. Update gazewave.")
        return values

    @property
    def is_atari(self) -> bool:
        """Whether `run.json` is readable and names an Atari model."""
        with suppress(GazewaveError, TypeError, KeyError):
            return self.read_record_values()["model"] in get_atari_models()
        return False

    def require_finished(self, epoch_count: int) -> None:
        """Raise `GazewaveError` unless the run has finished all `epoch_count` epochs."""
        if self.state is not RunState.FINISHED:
            raise GazewaveError(
                f"{self.directory} has done {len(self.read_log())} of {epoch_count} epochs. Let it "
                "finish first, and resume it if it was stopped (`gazewave resume`)."
            )

    @property
    def record_file(self) -> Path:
        """The path of the run's configuration."""
        return self.directory / _RECORD_FILE

    @property
    def log_file(self) -> Path:
        """The path of the log, which has one JSON line per epoch."""
        return self.directory / "log.jsonl"

    @property
    def scores_file(self) -> Path:
        """The path of the final scores. The run has finished once this file exists."""
        return self.directory / "scores.json"

    @property
    def checkpoint_file(self) -> Path:
        """The path of the latest checkpoint."""
        return self.directory / "checkpoint.safetensors"

    @property
    def predictions_file(self) -> Path:
        """The path of the scanpaths that were sampled after training."""
        return self.directory / "predictions.json"

    @property
    def managed_files(self) -> list[Path]:
        """The paths of all files that training writes in the directory."""
        text_files = (self.predictions_file, self.record_file, self.log_file, self.scores_file)
        return [self.checkpoint_file, *text_files]

    @property
    def state(self) -> RunState:
        """The run's current state."""
        if self.scores_file.exists():
            return RunState.FINISHED
        return RunState.TRAINING if is_locked(self.directory / ".lock") else RunState.STOPPED

    def lock_for_training(self) -> AbstractContextManager[None]:
        """Return a context manager for the run's lock, which raises if the run is locked."""
        return acquire_lock(
            self.directory / ".lock", f"{self.directory} is being trained by another process."
        )

    def read_log(self) -> list[dict[str, Any]]:
        """Return one row for each completed epoch. This is safe while the run is training."""
        path = self.log_file
        complete_lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            rows = [json.loads(line) for line in complete_lines]
        except ValueError:
            raise GazewaveError(f"{path} is damaged: a line is not JSON.") from None
        if not all(isinstance(row, dict) and isinstance(row.get("epoch"), int) for row in rows):
            raise GazewaveError(f"{path} is damaged: a line has no epoch number.")
        return rows

    def append_to_log(self, row: dict[str, Any]) -> None:
        """Append `row` to the log."""
        with self.log_file.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps(row) + "\n")

    def truncate_log(self, epoch_count: int) -> None:
        """Drop the log rows after `epoch_count`, whose epochs never reached the checkpoint."""
        rows = (row for row in self.read_log() if row["epoch"] <= epoch_count)
        write_atomically(self.log_file, "".join(json.dumps(row) + "\n" for row in rows))

    def read_scores(self) -> dict[str, Any]:
        """Return the final scores."""
        return dict(read_json(self.scores_file))

    def finish(self, scores: dict[str, Any]) -> None:
        """Write the final `scores`, which marks the run as finished."""
        write_json(self.scores_file, scores, indent=None)


class ScanpathRun(TrainingRunDirectory):
    """The run directory of a scanpath model."""

    @cached_property
    def record(self) -> RunRecord:
        """The validated contents of `run.json`, with the detector's path made absolute."""
        if self.is_atari:
            raise GazewaveError(
                f"{self.directory} is a run of an Atari model, and this needs one of scanpaths."
            )
        path = self.record_file
        record = RunRecord.validate_values(self.read_record_values(), path)
        if not (record.detector_digest and isinstance(record.settings, IrlSettings)):
            return record
        detector = str((self.directory / record.settings.beliefs).resolve())
        return record.model_copy(
            update={"settings": record.settings.copy_with({"beliefs": detector}, path)}
        )


def reject_run_file(path: Path) -> None:
    """Raise `GazewaveError` if writing `path` would overwrite a file of a training run."""
    path = path.resolve()
    if (path.parent / _RECORD_FILE).exists() and path in TrainingRunDirectory(
        path.parent
    ).managed_files:
        raise GazewaveError(f"{path} belongs to a training run. Choose another name.")


def find_run_directories(directory: Path) -> list[TrainingRunDirectory]:
    """Return the runs of all models in `directory`, newest first."""
    record_files = sorted(
        directory.glob(f"*/{_RECORD_FILE}"), key=lambda path: -path.stat().st_mtime
    )
    return [TrainingRunDirectory(path.parent) for path in record_files]


def find_scanpath_runs(directory: Path) -> list[ScanpathRun]:
    """Return the scanpath runs in `directory`, newest first."""
    return [
        ScanpathRun(run.directory) for run in find_run_directories(directory) if not run.is_atari
    ]
