"""The networks of T-REX (Brown et al. 2019): the reward, and the policy that PPO trains on it."""

import math

import torch
from torch import Tensor, nn

from gazewave.core.atari import ACTIONS, OBSERVATION_SIZE_PX
from gazewave.models.atari.dataset import (
    ObservationBatch,
)
from gazewave.models.atari.network import flatten_channels_last
from gazewave.models.atari.policy import AtariPolicy
from gazewave.models.atari.run import AtariRecord
from gazewave.models.atari.settings import TrexSettings
from gazewave.protocols.atari.emulator import Emulator

FRAME_SKIP = 4


def _build_convolutions(*layers: tuple[int, int, int, int]) -> nn.Sequential:
    """Build `layers`, each (input channels, output channels, kernel size, stride).

    Both towers of this module end at 7 × 7 cells.
    """
    return nn.Sequential(*(nn.Sequential(nn.Conv2d(*layer), nn.LeakyReLU()) for layer in layers))


class PpoBackbone(nn.Module):
    """PPO's feature network, without its action and value heads."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.tower = _build_convolutions(
            (4, width, 8, 4), (width, 2 * width, 4, 2), (2 * width, 2 * width, 3, 1)
        )
        self.dense = nn.Linear(2 * width * 7 * 7, 16 * width)

    def forward(self, stacks: Tensor) -> Tensor:
        """Return the features of the standardized frame `stacks`."""
        return torch.as_tensor(self.dense(flatten_channels_last(self.tower(stacks)))).relu()


class TrexPolicy(AtariPolicy):
    """T-REX's reward network (`tower`, `worth`) and PPO policy (`agent`, `head`)."""

    action_repeat = FRAME_SKIP
    uses_minimal_actions = True

    def __init__(self, record: AtariRecord) -> None:
        super().__init__(record)
        assert isinstance(self.settings, TrexSettings)
        width, self._mask_rows = self.settings.width, self.settings.mask_rows
        self.tower = _build_convolutions(
            (4, width, 7, 3), (width, width, 5, 2), (width, width, 3, 1), (width, width, 3, 1)
        )
        self.worth = nn.Sequential(nn.Linear(width * 7 * 7, 64), nn.LeakyReLU(), nn.Linear(64, 1))
        self.actions = Emulator(record.game, 0).minimal_actions
        self.agent = PpoBackbone(self.settings.ppo_width)
        self.head = nn.Linear(self.agent.dense.out_features, len(self.actions))

    def stack_frames(self, observations: ObservationBatch) -> Tensor:
        """Return four score-masked images of `observations`, each the maximum of two frames."""
        frames = observations.get_greyscale(
            [FRAME_SKIP * step + offset for step in (3, 2, 1, 0) for offset in (0, 1)]
        )
        frame_stack = torch.maximum(frames[:, 0::2], frames[:, 1::2])
        top, bottom = self._mask_rows
        frame_stack[:, :, :top] = frame_stack[:, :, OBSERVATION_SIZE_PX - bottom :] = 0
        return frame_stack

    def predict_reward(self, stacks: Tensor) -> Tensor:
        """Return the learned reward of each of the uint8 frame `stacks`."""
        features = self.tower(self.standardize(self.to_input(stacks)))
        return torch.as_tensor(self.worth(flatten_channels_last(features)))[:, 0]

    def forward_supervised(self, observations: ObservationBatch) -> Tensor:
        """Return the learned reward of each of `observations`."""
        return self.predict_reward(self.stack_frames(observations))

    def forward(self, observations: ObservationBatch) -> Tensor:
        """Return logits (batch, 18) for `observations`: -inf outside the minimal action set."""
        minimal_logits = self.head(
            self.agent(self.standardize(self.to_input(self.stack_frames(observations))))
        )
        logits = minimal_logits.new_full((len(minimal_logits), len(ACTIONS)), -math.inf)
        logits[:, self.actions] = minimal_logits
        return torch.as_tensor(logits)
