"""Behavioural cloning from one frame, with one tower or with AGIL's two (Zhang et al. 2018)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gazewave.core.atari import ACTIONS, UNKNOWN_VALUE
from gazewave.core.errors import GazewaveError
from gazewave.models.atari.dataset import FrameDataset, FrameIndices, ObservationBatch
from gazewave.models.atari.network import AtariNetwork, build_dqn_tower, flatten_channels_last
from gazewave.models.atari.policy import AtariPolicy, PolicyTrainer
from gazewave.models.atari.run import AtariRecord
from gazewave.models.atari.settings import BcSettings


class BcPolicy(AtariPolicy):
    """The policy network of `bc`, `bc-2ch` and `agil`. The last two have a second tower."""

    def __init__(self, record: AtariRecord, predictor: AtariNetwork | None = None) -> None:
        super().__init__(record, predictor)
        assert isinstance(self.settings, BcSettings)
        width = self.settings.width
        self._is_agil = record.model == "agil"
        self.tower = build_dqn_tower(1, width, first_stride=2)
        self.second = None if record.model == "bc" else build_dqn_tower(1, width, first_stride=2)
        # The tower's output has 2 × width channels of 16 × 16 cells.
        self.head = nn.Sequential(
            nn.Linear(2 * width * 16 * 16, 16 * width),
            nn.ReLU(inplace=True),
            nn.Dropout(self.settings.dropout),
            nn.Linear(16 * width, len(ACTIONS)),
        )

    def forward(self, observations: ObservationBatch) -> Tensor:
        """Return action logits of shape (batch, 18) for `observations`."""
        frame = self.standardize(self.to_input(observations.get_greyscale((0,))))
        gaze = self.predict_gaze(observations)
        features = self.apply_tower(frame, gaze)
        if self.second is not None:
            masked = frame * gaze if self._is_agil and gaze is not None else frame
            features = (features + self.second(masked)) / 2
        return torch.as_tensor(self.head(flatten_channels_last(features)))


class BcTrainer(PolicyTrainer):
    """A trainer that minimizes the cross-entropy of the recorded human actions."""

    def __init__(self, record: AtariRecord, policy: BcPolicy, dataset: FrameDataset) -> None:
        super().__init__(record, policy, dataset)
        self._actions = torch.from_numpy(dataset.get_column("action"))
        if not len(self.find_usable_frames(dataset)):
            raise GazewaveError(f"No training frame of {record.data} has a recorded action.")

    def find_usable_frames(self, dataset: FrameDataset) -> FrameIndices:
        """Return the indices of the frames in `dataset` that have a recorded action."""
        return np.flatnonzero(dataset.get_column("action") != UNKNOWN_VALUE)

    def compute_task_loss(self, output: Tensor, frame_indices: FrameIndices) -> Tensor:
        """Return the cross-entropy of `output` against the actions at `frame_indices`."""
        return functional.cross_entropy(
            output, self._actions[frame_indices].to(output.device, torch.long)
        )
