"""The settings and registry of the Atari models. It imports no torch, so the GUI can load it."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from gazewave.core.settings import Settings
from gazewave.models.registry import ModelSpec

GazeMethod = Literal["none", "cgl", "motion", "gmd", "gabril"]
GAZE_MODELS = ("gaze-map", "gaze-net")
MAX_EPISODE_COUNT = 10_000
# How many of the 84 rows, at the top and at the bottom, show each game's score and lives.
SCORE_ROWS = {
    "asterix": (0, 16),
    "beam_rider": (16, 11),
    "breakout": (7, 0),
    "centipede": (0, 10),
    "enduro": (0, 20),
    "ms_pacman": (0, 15),
    "phoenix": (9, 0),
    "pong": (10, 0),
    "qbert": (12, 0),
    "seaquest": (12, 0),
    "space_invaders": (10, 0),
}


_PAPER_ADADELTA = {"epochs": 50, "epoch_frames": 0, "optimiser": "adadelta", "rate": 1.0}


class AtariSettings(Settings):
    """Settings that all Atari models share."""

    # The published settings, where they differ from the defaults.
    PAPER: ClassVar[dict[str, Any]] = {}

    preset: Literal["gazewave", "paper"] = "gazewave"
    epochs: int = Field(ge=1, le=100_000)
    # Frames sampled per epoch, so that epoch time does not grow with the dataset. 0 means all.
    epoch_frames: int = Field(10_000, title="Frames per epoch", ge=0, le=100_000_000)
    held_out: float = Field(0.15, title="Held-out fraction", ge=0, le=0.5)
    # Channels of the first layer.
    width: int = Field(16, ge=2, le=256)
    batch: int = Field(32, title="Batch size", ge=2, le=8192)
    optimiser: Literal["adamw", "adam", "adadelta"] = "adamw"
    rate: float = Field(title="Learning rate", gt=0, le=10)

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if isinstance(values, dict) and str(values.get("preset")).strip().lower() == "paper":
            return cls.PAPER | values
        return values

    @property
    def total_epoch_count(self) -> int:
        """The number of epochs in all training stages together."""
        return self.epochs


class GazeMapSettings(AtariSettings):
    """Settings of `gaze-map`."""

    epochs: int = Field(16, ge=1, le=100_000)
    rate: float = Field(6e-3, title="Learning rate", gt=0, le=10)


class GazeNetSettings(AtariSettings):
    """Settings of `gaze-net`."""

    PAPER = _PAPER_ADADELTA | {"batch": 50}

    epochs: int = Field(4, ge=1, le=100_000)
    width: int = Field(32, ge=2, le=256)
    rate: float = Field(2e-3, title="Learning rate", gt=0, le=10)
    cues: bool = Field(True, title="Optical flow and saliency inputs")


class PolicySettings(AtariSettings):
    """Settings of the models that play: the gaze supervision method and the evaluation rollouts."""

    gaze: GazeMethod = "none"
    # Whether each pixel is divided by its training standard deviation, which emphasizes a small
    # ball.
    whiten: bool = True
    # The convolutional layer that the gaze loss is applied to, counted from 1.
    gaze_layer: int = Field(ge=1, le=3)
    gaze_weight: float = Field(0.5, ge=0)
    # Whether the gaze loss is prevented from raising all cells equally: see
    # `gaze_loss.collapse_activations`.
    focused: bool = True
    # Whether gaze is mapped to the layer by its receptive fields, instead of by resizing.
    aligned: bool = True
    gabril_weight: float = Field(10.0, ge=0)
    gabril_temperature: float = Field(5.0, gt=0)
    # One of `GAZE_MODELS`, which is trained first, or the run directory of a trained one.
    predictor: str = Field("gaze-map", min_length=1)
    predictor_epochs: int = Field(4, ge=1, le=100_000)
    # Softmax temperature of the action probabilities in rollouts. Below 1 they are sharper.
    temperature: float = Field(1.0, ge=0.01, le=100)
    rollouts: int = Field(30, ge=0, le=MAX_EPISODE_COUNT)
    rollout_frames: int = Field(18_000, ge=1, le=1_000_000)

    def needs_predictor(self, model: str) -> bool:
        """Return whether `model` takes predicted gaze as an input under these settings."""
        return model == "agil" or self.gaze == "gmd"

    @property
    def predictor_settings(self) -> dict[str, Any]:
        """The settings of the gaze predictor that is trained before the policy."""
        shared_settings = self.model_dump(include={"preset", "held_out", "epoch_frames"})
        return shared_settings | {"epochs": self.predictor_epochs}


_PAPER_POLICY = {
    "epoch_frames": 0,
    "whiten": False,
    "aligned": False,
    "gaze_weight": 0.1,
    "focused": False,
    "temperature": 1.0,
    "gabril_temperature": 50.0,
    "predictor": "gaze-net",
    "predictor_epochs": 50,
    "rollout_frames": 108_000,
}


class BcSettings(PolicySettings):
    """Settings of `bc`, `bc-2ch` and `agil`."""

    PAPER = _PAPER_POLICY | _PAPER_ADADELTA | {"width": 32, "dropout": 0.0}

    epochs: int = Field(8, ge=1, le=100_000)
    batch: int = Field(50, title="Batch size", ge=2, le=8192)
    rate: float = Field(3e-3, title="Learning rate", gt=0, le=10)
    dropout: float = Field(0.3, ge=0, lt=1)
    gaze_layer: int = Field(3, ge=1, le=3)


class BcoSettings(PolicySettings):
    """Settings of `bco`."""

    PAPER = _PAPER_POLICY | {
        "epochs": 50,
        "inverse_epochs": 50,
        "optimiser": "adam",
        "rate": 1e-4,
    }

    epochs: int = Field(10, ge=1, le=100_000)
    inverse_epochs: int = Field(4, ge=1, le=100_000)
    temperature: float = Field(0.5, ge=0.01, le=100)
    inverse_frames: int = Field(8000, ge=64, le=100_000)
    rate: float = Field(4e-3, title="Learning rate", gt=0, le=10)
    gaze_layer: int = Field(2, ge=1, le=3)

    @property
    def total_epoch_count(self) -> int:
        """The number of epochs of the inverse model and the policy together."""
        return self.inverse_epochs + self.epochs


class TrexSettings(PolicySettings):
    """Settings of `trex`: the reward network, and PPO on its reward."""

    PAPER = _PAPER_POLICY | {
        "epochs": 5,
        "pairs": 6000,
        "snippet": 50,
        "batch": 1,
        "optimiser": "adam",
        "rate": 5e-5,
        "ppo_epochs": 1000,
        "ppo_steps": 50_000,
        "ppo_width": 32,
        "ppo_rate": 2.5e-4,
    }

    epochs: int = Field(4, ge=1, le=100_000)
    held_out: float = Field(0.3, title="Held-out fraction", ge=0, le=0.5)
    # Snippet pairs per batch, snippet pairs per epoch, and frame stacks per snippet.
    batch: int = Field(4, title="Batch size", ge=1, le=256)
    pairs: int = Field(400, ge=1, le=1_000_000)
    snippet: int = Field(16, ge=1, le=1000)
    rank_by: Literal["auto", "games", "snippets"] = "auto"
    # Rows of 84 to mask at the top and bottom, to hide the score and lives. See `SCORE_ROWS`.
    mask_rows: tuple[int, ...] = Field((), max_length=2)
    rate: float = Field(1e-3, title="Learning rate", gt=0, le=10)
    gaze_layer: int = Field(1, ge=1, le=4)
    # Lower than the other models' weights, since these losses are summed over all frames of a pair.
    gaze_weight: float = Field(0.01, ge=0)
    gabril_weight: float = Field(0.3, ge=0)
    ppo_epochs: int = Field(5, ge=1, le=100_000)
    ppo_steps: int = Field(20_000, ge=16, le=10_000_000)
    ppo_width: int = Field(16, ge=2, le=256)
    ppo_rate: float = Field(7e-4, title="PPO learning rate", gt=0, le=1)

    @model_validator(mode="after")
    def _validate_gaze_and_mask(self) -> Self:
        if self.gaze == "gmd":
            raise ValueError("gaze=gmd is for bc and bco; trex takes none, cgl, motion or gabril")
        rows = self.mask_rows
        if rows and not (len(rows) == 2 and min(rows) >= 0 and sum(rows) < 84):
            raise ValueError("mask_rows is the rows of 84 to hide at the top and bottom, as 10,0")
        return self

    @property
    def total_epoch_count(self) -> int:
        """The number of epochs of the reward network and PPO together."""
        return self.epochs + self.ppo_epochs


ATARI_MODELS: dict[str, ModelSpec[AtariSettings]] = {
    "gaze-map": ModelSpec(
        GazeMapSettings,
        "gazewave.models.atari.gaze_trainer:GazePredictorTrainer",
        "gazewave.models.atari.gaze_map:GazeMap",
        "Gaze prediction from colour and the last 32 frames",
    ),
    "gaze-net": ModelSpec(
        GazeNetSettings,
        "gazewave.models.atari.gaze_trainer:GazePredictorTrainer",
        "gazewave.models.atari.gaze_net:GazeNet",
        "Gaze prediction with the paper's network",
    ),
    "bc": ModelSpec(
        BcSettings,
        "gazewave.models.atari.bc:BcTrainer",
        "gazewave.models.atari.bc:BcPolicy",
        "Behavioural cloning from one frame",
    ),
    "bc-2ch": ModelSpec(
        BcSettings,
        "gazewave.models.atari.bc:BcTrainer",
        "gazewave.models.atari.bc:BcPolicy",
        "AGIL's two towers, without gaze",
    ),
    "agil": ModelSpec(
        BcSettings,
        "gazewave.models.atari.bc:BcTrainer",
        "gazewave.models.atari.bc:BcPolicy",
        "Behavioural cloning with a gaze-masked second tower",
    ),
    "bco": ModelSpec(
        BcoSettings,
        "gazewave.models.atari.bco:BcoTrainer",
        "gazewave.models.atari.bco:BcoPolicy",
        "Behavioural cloning from observation (inferred actions)",
    ),
    "trex": ModelSpec(
        TrexSettings,
        "gazewave.models.atari.trex:TrexTrainer",
        "gazewave.models.atari.trex_network:TrexPolicy",
        "Reward learning from ranked demonstrations, then PPO",
    ),
}
