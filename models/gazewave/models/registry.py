"""The registry of models. This module does not import torch, so the GUI can load it."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, model_validator

from gazewave.core.errors import GazewaveError
from gazewave.core.settings import Settings

# Abbasi's §3.7 and §5.2.2, where they differ from the defaults below.
_THESIS_PRESET: dict[str, Any] = {
    "epochs": 150,
    "width": 128,
    "history": False,
    "start": "centre",
    "inhibition_patches": 1,
    "slides_per_iteration": 4,
    "scanpaths_per_slide": 4,
    "discriminator_batch": 4,
    "discriminator_rate": 5e-5,
    "centred_reward": False,
    "policy_batch": 2,
    "policy_rate": 1e-5,
    "momentum": 0.9,
    "schedule": "milestone",
}


class ModelSettings(Settings):
    """Settings of all scanpath models. `blind` hides the task and target from the model."""

    epochs: int
    blind: bool = False

    @property
    def total_epoch_count(self) -> int:
        """The number of epochs in all training stages together."""
        return self.epochs

    def uses_eeg(self, model: str) -> bool:
        """Return whether `model` takes EEG features under these settings."""
        return model == "irl-eeg"


class BaselineSettings(ModelSettings):
    """Settings of a model that is fitted in a single pass."""

    epochs: int = Field(1, ge=1, le=1)


class ScanpathSettings(ModelSettings):
    """Settings of `scanpath`."""

    epochs: int = Field(15, ge=1, le=100_000)
    eeg: bool = False
    pictures: Literal["auto", "dinov2", "none"] = Field("auto", title="Image features")
    width: int = Field(32, ge=4, le=512)
    members: int = Field(3, title="Ensemble size", ge=1, le=16)
    components: int = Field(3, title="Mixture components", ge=1, le=16)
    batch: int = Field(256, title="Batch size", ge=1, le=8192)
    rate: float = Field(0.01, title="Learning rate", gt=0, le=1)
    prior: float = Field(50.0, ge=0)
    dropout: float = Field(0.3, ge=0, lt=1)

    def uses_eeg(self, model: str) -> bool:
        """Return the `eeg` setting."""
        return self.eeg


class IrlSettings(ModelSettings):
    """Settings of `irl-eeg` and `irl-image`."""

    preset: Literal["gazewave", "thesis"] = "gazewave"
    epochs: int = Field(100, ge=1, le=100_000)

    # Networks and their inputs. `beliefs` is `regions`, `dinov2` or a detector directory.
    beliefs: str = Field("regions", min_length=1)
    width: int = Field(32, ge=8, le=512, multiple_of=4)
    history: bool = True
    eeg_reaches: Literal["both", "critic"] = "both"

    # Constraints on eye movements.
    start: Literal["first-fixation", "centre"] = "first-fixation"
    steps: int = Field(6, ge=1, le=50)
    fovea_patches: int = Field(2, ge=0, le=16)
    inhibition_patches: int = Field(0, ge=0, le=1)

    # Rollouts per iteration.
    slides_per_iteration: int = Field(32, ge=1, le=64)
    scanpaths_per_slide: int = Field(8, ge=1, le=64)

    # GAIL.
    discriminator_batch: int = Field(64, title="Discriminator batch size", ge=1, le=4096)
    discriminator_rate: float = Field(5e-3, title="Discriminator learning rate", gt=0, le=1)
    gradient_penalty: float = Field(0.15, ge=0)
    centred_reward: bool = True

    # PPO.
    policy_batch: int = Field(64, title="Policy batch size", ge=1, le=4096)
    policy_rate: float = Field(7e-4, title="Policy learning rate", gt=0, le=1)
    clip: float = Field(0.15, gt=0, lt=1)
    discount: float = Field(0.9, ge=0, le=1)
    gae_lambda: float = Field(0.96, ge=0, le=1)
    value_weight: float = Field(0.5, ge=0)
    entropy_weight: float = Field(0.01, ge=0)

    # Adam, for both networks. Low momentum damps the oscillation of adversarial training.
    momentum: float = Field(0.5, ge=0, lt=1)
    schedule: Literal["linear", "milestone"] = "linear"

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if isinstance(values, dict) and str(values.get("preset")).strip().lower() == "thesis":
            return _THESIS_PRESET | values
        return values


@dataclass(frozen=True)
class ModelSpec[SettingsT: Settings]:
    """The registry entry of a model. Its code is named by "module:name", and imported on use.

    Attributes
    ----------
    settings_type : type
        The model's settings class, from a module that does not import torch.
    trainer_import_path : str
        The trainer's class. It takes `(recipe, trials, progress)` for a scanpath model, and
        `(record, network, dataset)` for an Atari model.
    network_import_path : str
        A callable that creates the untrained network from the run's record, so that a checkpoint
        can be loaded without training data.
    description : str
        One line for the GUI.
    predicts_durations : bool
        Whether a scanpath model's fixation durations are predictions, and so are scored.
    """

    settings_type: type[SettingsT]
    trainer_import_path: str
    network_import_path: str
    description: str
    predicts_durations: bool = False


MODELS: dict[str, ModelSpec[ModelSettings]] = {
    "scanpath": ModelSpec(
        ScanpathSettings,
        "gazewave.models.scanpath.likelihood:ScanpathTrainer",
        "gazewave.models.scanpath.likelihood:ScanpathNetwork",
        "Fixation positions, durations and stopping, by likelihood",
        predicts_durations=True,
    ),
    "irl-eeg": ModelSpec(
        IrlSettings,
        "gazewave.models.scanpath.irl_model:IrlTrainer",
        "gazewave.models.scanpath.irl_model:create_irl_model",
        "Inverse reinforcement learning from the slide and EEG",
    ),
    "irl-image": ModelSpec(
        IrlSettings,
        "gazewave.models.scanpath.irl_model:IrlTrainer",
        "gazewave.models.scanpath.irl_model:create_irl_model",
        "Inverse reinforcement learning from the slide alone",
    ),
    "markov": ModelSpec(
        BaselineSettings,
        "gazewave.models.scanpath.baselines:BaselineTrainer",
        "gazewave.models.scanpath.baselines:BaselineModel",
        "Markov baseline for each task",
    ),
    "density": ModelSpec(
        BaselineSettings,
        "gazewave.models.scanpath.baselines:BaselineTrainer",
        "gazewave.models.scanpath.baselines:BaselineModel",
        "Fixation density baseline for each task",
    ),
}
BASELINES = ("markov", "density")
_ATARI_MODELS_PATH = "gazewave.models.atari.settings:ATARI_MODELS"


def get_atari_models() -> Mapping[str, ModelSpec[Any]]:
    """Return the registry of the Atari models, by name. `MODELS` has the scanpath models."""
    models: Mapping[str, ModelSpec[Any]] = pkgutil.resolve_name(_ATARI_MODELS_PATH)
    return models


def validate_model_name(name: str) -> str:
    """Return `name` in lower case, or raise `GazewaveError` unless it is a scanpath model."""
    model = name.strip().lower()
    if model in get_atari_models():
        raise GazewaveError(
            f"{name} is a model of Atari play. Train it, and see it in `gazewave atari-tables`."
        )
    if model not in MODELS:
        raise GazewaveError(
            f"There is no model {name!r}. Choose from {', '.join(MODELS)}, or for Atari play "
            f"{', '.join(get_atari_models())}."
        )
    return model


def parse_record_settings(values: Any, models: Mapping[str, ModelSpec[Any]]) -> Any:
    """Return the record `values`, with `settings` parsed as the type that `models` registers.

    This is the body of a pydantic validator, so it raises `ValueError` for an unknown model.
    """
    if not (isinstance(values, dict) and "model" in values):
        return values
    spec = models.get(str(values["model"]))
    if spec is None:
        raise ValueError(f"model is {values['model']!r:.60}: choose from {', '.join(models)}")
    return values | {"settings": spec.settings_type.model_validate(values.get("settings"))}
