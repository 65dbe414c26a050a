"""The paper's gaze network (Zhang et al. 2018): towers on frames, flow and saliency, averaged."""

import numpy as np
import torch
from torch import Tensor, nn

from gazewave.models.atari.dataset import ObservationBatch
from gazewave.models.atari.network import AtariNetwork, build_dqn_tower
from gazewave.models.atari.run import AtariRecord
from gazewave.models.atari.saliency import compute_flow_magnitude, compute_saliency
from gazewave.models.atari.settings import GazeNetSettings


def _build_encoder_decoder(in_channels: int, width: int) -> nn.Sequential:
    def build_decoder_block(
        in_channels: int, out_channels: int, kernel_size: int, stride: int
    ) -> list[nn.Module]:
        deconvolution = nn.ConvTranspose2d(
            in_channels, out_channels, kernel_size, stride, bias=False
        )
        return [deconvolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]

    return nn.Sequential(
        build_dqn_tower(in_channels, width),
        *build_decoder_block(2 * width, 2 * width, 3, 1),
        *build_decoder_block(2 * width, width, 4, 2),
        nn.ConvTranspose2d(width, 1, 8, 4),
    )


class GazeNet(AtariNetwork):
    """An encoder-decoder on four frames, and optionally one each on optical flow and saliency."""

    def __init__(self, record: AtariRecord) -> None:
        super().__init__()
        assert isinstance(record.settings, GazeNetSettings)
        width = record.settings.width
        self._has_cues = record.settings.cues
        # Four stacked frames, then one channel each of optical flow and saliency.
        channel_counts = (4, 1, 1) if self._has_cues else (4,)
        self.towers = nn.ModuleList(
            _build_encoder_decoder(count, width) for count in channel_counts
        )

    def compute_auxiliary_inputs(self, observations: ObservationBatch) -> Tensor | None:
        """Return the optical flow and saliency of `observations`, or None without cues."""
        if not self._has_cues:
            return None
        pairs = zip(
            observations.get_greyscale((1, 0)).cpu().numpy(),
            observations.get_rgb((0,))[:, 0].cpu().numpy(),
            strict=True,
        )
        return torch.from_numpy(
            np.array(
                [(compute_flow_magnitude(*grey), compute_saliency(rgb)) for grey, rgb in pairs]
            )
        )

    def forward(self, observations: ObservationBatch) -> Tensor:
        """Return gaze logits of shape (batch, 84, 84) for `observations`."""
        inputs = [self.to_input(observations.get_greyscale((3, 2, 1, 0)))]
        if self._has_cues:
            inputs += self.get_auxiliary_inputs(observations).split(1, dim=1)
        maps = [tower(tower_input) for tower, tower_input in zip(self.towers, inputs, strict=True)]
        return torch.cat(maps, dim=1).mean(1)
