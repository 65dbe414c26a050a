"""The interface through which training, resuming and sweeps use a family of models.

A family is the set of models that learn from one kind of data. To add one, subclass `ModelFamily`
and enter it in `FAMILY_PATHS`.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from gazewave.core.errors import GazewaveError
from gazewave.core.progress import Progress, ignore_progress
from gazewave.models.run_directory import TrainingRunDirectory
from gazewave.workflows._arguments import PathOrStudy

# The values are import paths, so that a family is loaded only when it is used.
FAMILY_PATHS = {
    "scanpath": "gazewave.workflows.scanpath.training:ScanpathFamily",
    "atari": "gazewave.workflows.atari.training:AtariFamily",
}


@dataclass(frozen=True)
class RunPlan[RecordT]:
    """A validated description of a run.

    `record` is what the run's directory will store: a `Settings` with at least `model`, `seed`,
    `settings`, `data` and `simulated`.
    """

    record: RecordT
    # The data that could not be used.
    notes: list[str] = field(default_factory=list)
    # The trained gaze predictor that the model takes as an input, if there is one yet.
    predictor_record: RecordT | None = None
    predictor_directory: Path | None = None


class ModelFamily[RecordT](ABC):
    """Plans and trains one family's runs on `study`. It reads the datasets once for all plans."""

    # What `make_folds` holds out, for error messages.
    fold_unit: ClassVar[str]
    # The settings whose value is a directory, each with the keywords that it also accepts.
    directory_settings: ClassVar[Mapping[str, Collection[str]]]

    def __init__(self, study: PathOrStudy, progress: Progress = ignore_progress) -> None:
        self.study = study
        self.progress = progress

    @staticmethod
    @abstractmethod
    def list_models() -> list[str]:
        """Return the names of the family's models."""

    @staticmethod
    @abstractmethod
    def get_setting_names(model: str) -> set[str]:
        """Return the settings that a sweep can vary for `model`, including those of the split."""

    @staticmethod
    @abstractmethod
    def load_datasets(study: PathOrStudy) -> Mapping[str, Sequence[Any]]:
        """Return the trials of each of the family's datasets in `study`. Preprocess nothing."""

    @staticmethod
    @abstractmethod
    def format_scores(scores: Mapping[str, Any]) -> list[str]:
        """Return the lines that summarize a finished run's `scores`."""

    @staticmethod
    @abstractmethod
    def read_plan(directory: Path) -> RunPlan[RecordT]:
        """Return the plan of the existing run in `directory`."""

    @staticmethod
    @abstractmethod
    def write_default_predictions(
        run_directory: Path,
        trials_path: Path,
        output_path: Path,
        progress: Progress,
        overwrite: bool,
    ) -> str:
        """Run `gazewave predict` without `--samples` or `--next`, and return a summary.

        Raise `GazewaveError` if the family needs one of those options.
        """

    @abstractmethod
    def plan_run(self, model: str, seed: int, settings: Mapping[str, Any]) -> RunPlan[RecordT]:
        """Validate the user's `settings` against the data, and return the plan of a new run."""

    @abstractmethod
    def create_run(
        self, plan: RunPlan[RecordT], directory: Path
    ) -> AbstractContextManager[TrainingRunDirectory]:
        """Create the run of `plan` in `directory`, as `TrainingRunDirectory.create` does."""

    @abstractmethod
    def continue_training(self, directory: Path) -> dict[str, Any]:
        """Train the run in `directory` from its checkpoint, if any, and return its scores."""

    @abstractmethod
    def make_folds(self, record: RecordT, fold_count: int) -> list[list[str]]:
        """Return the `leave_out` setting of each fold of the dataset of `record`."""

    @abstractmethod
    def prepare_inputs(self, records: Sequence[RecordT]) -> None:
        """Fill the caches that the runs of `records` share. The runs report any failure."""

    @abstractmethod
    def get_participant_keys(self, dataset_name: str) -> set[str]:
        """Return the provenance keys of the participants in the dataset `dataset_name`."""

    def expand_settings(self, settings: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the grid points that `settings` stands for, where that depends on the data."""
        return [settings]

    def get_method_name(self, record: RecordT) -> str | None:
        """Return the start of the sweep's run name for `record`, if it is not the model's name."""
        return None

    def request_predictor(
        self, record: RecordT, settings: Mapping[str, Any]
    ) -> tuple[str, dict[str, Any]] | None:
        """Return the model and settings of the predictor that the run of `record` would train."""
        return None


def get_family(name: str) -> type[ModelFamily[Any]]:
    """Return the family that `name`, a key of `FAMILY_PATHS`, refers to."""
    family: type[ModelFamily[Any]] = pkgutil.resolve_name(FAMILY_PATHS[name])
    return family


def find_model_family(model: str) -> type[ModelFamily[Any]]:
    """Return the family of the lower-case name `model`, or raise `GazewaveError`."""
    return get_family(_find_family_name(model))


def read_run_family_name(directory: Path) -> str:
    """Return the key in `FAMILY_PATHS` of the run in `directory`, or raise `GazewaveError`."""
    run = TrainingRunDirectory(directory)
    values = run.read_record_values()
    if not (isinstance(values, dict) and isinstance(values.get("model"), str)):
        raise GazewaveError(f"{run.record_file} is damaged: it names no model.")
    try:
        return _find_family_name(values["model"])
    except GazewaveError as error:
        raise GazewaveError(f"{run.record_file}: {error}") from None


def _find_family_name(model: str) -> str:
    choices = []
    for name in FAMILY_PATHS:
        if model in (models := get_family(name).list_models()):
            return name
        choices += models
    raise GazewaveError(f"There is no model {model!r:.60}. Choose from {', '.join(choices)}.")
