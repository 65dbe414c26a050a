"""The run directory of an Atari model. This module does not import torch."""

from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SerializeAsAny, model_validator

from gazewave.core.atari import AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.settings import Settings
from gazewave.models.atari.settings import ATARI_MODELS, AtariSettings, PolicySettings
from gazewave.models.atari.split import PlaySegment
from gazewave.models.registry import parse_record_settings
from gazewave.models.run_directory import (
    PREDICTOR_DIRECTORY,
    TrainingRunDirectory,
    find_run_directories,
)


class AtariRecord(Settings):
    """The contents of an Atari run's `run.json`. `left_out` lists the held-out segments."""

    format_version: Literal[1] = 1
    model: str
    seed: int
    settings: SerializeAsAny[AtariSettings]
    data: str
    versions: dict[str, str]
    created: datetime
    training: tuple[PlaySegment, ...] = Field(min_length=1)
    left_out: tuple[PlaySegment, ...]

    @model_validator(mode="before")
    @classmethod
    def _validate_model_settings(cls, values: Any) -> Any:
        return parse_record_settings(values, ATARI_MODELS)

    @property
    def trials(self) -> list[AtariTrial]:
        """The distinct trials of the training and held-out segments."""
        return list(dict.fromkeys(segment.play for segment in self.training + self.left_out))

    @property
    def game(self) -> str:
        """The name of the game."""
        return self.training[0].play.game

    @property
    def simulated(self) -> bool:
        """Whether the training data is simulated."""
        return self.training[0].play.simulated

    @property
    def averaged(self) -> bool:
        """Whether most training frames were averaged. Rollouts use the same frame averaging."""
        return sum(s.frame_count if s.play.averaged else -s.frame_count for s in self.training) > 0

    @property
    def is_policy(self) -> bool:
        """Whether the model chooses actions, as opposed to predicting gaze."""
        return isinstance(self.settings, PolicySettings)

    @property
    def has_predictor(self) -> bool:
        """Whether the model takes the output of a gaze predictor as an input."""
        settings = self.settings
        return isinstance(settings, PolicySettings) and settings.needs_predictor(self.model)

    @property
    def method(self) -> str:
        """The model's name with its gaze method, such as `bc` or `bc+cgl`."""
        gaze = self.settings.gaze if isinstance(self.settings, PolicySettings) else "none"
        return f"{self.model}+{gaze}".removesuffix("+none")


class AtariRun(TrainingRunDirectory):
    """The run directory of an Atari model."""

    @cached_property
    def record(self) -> AtariRecord:
        """The validated contents of `run.json`."""
        values = self.read_record_values()
        if not self.is_atari:
            raise GazewaveError(
                f"{self.directory} is not a run of an Atari model ({', '.join(ATARI_MODELS)})."
            )
        return AtariRecord.validate_values(values, self.record_file)

    def get_policy_settings(self) -> PolicySettings:
        """Return the run's settings, or raise `GazewaveError` if its model is not a policy."""
        if not isinstance(settings := self.record.settings, PolicySettings):
            raise GazewaveError(
                f"{self.directory} is a run of {self.record.model}, which predicts gaze and cannot "
                "play."
            )
        return settings

    @property
    def predictor(self) -> AtariRun:
        """The gaze predictor of AGIL or `gmd`, in a subdirectory so that the run can move."""
        return AtariRun(self.directory / PREDICTOR_DIRECTORY)

    @property
    def trials(self) -> list[AtariTrial]:
        """The trials that this run or its gaze predictor used."""
        with suppress(GazewaveError):
            return self.record.trials + self.predictor.record.trials
        return self.record.trials


def find_atari_runs(directory: Path) -> list[AtariRun]:
    """Return the Atari runs in `directory`, newest first."""
    return [AtariRun(run.directory) for run in find_run_directories(directory) if run.is_atari]
