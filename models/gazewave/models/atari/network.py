"""The base class and building blocks of the Atari networks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gazewave.analysis.atari.gaze_maps import Floats
from gazewave.models.atari.dataset import ObservationBatch
from gazewave.models.device import get_module_device


class AtariNetwork(nn.Module):
    """A network whose `forward` returns logits, either of 84 × 84 pixels or of the 18 actions."""

    def compute_auxiliary_inputs(self, observations: ObservationBatch) -> Tensor | None:
        """Return expensive uint8 inputs for `observations` that can be cached, if any."""
        return None

    def get_auxiliary_inputs(self, observations: ObservationBatch) -> Tensor:
        """Return the auxiliary inputs of `observations` in [0, 1], computing them unless cached."""
        auxiliary_inputs = (
            self.compute_auxiliary_inputs(observations)
            if observations.auxiliary_inputs is None
            else observations.auxiliary_inputs
        )
        assert auxiliary_inputs is not None
        return self.to_input(auxiliary_inputs)

    def to_input(self, images: Tensor) -> Tensor:
        """Convert uint8 `images` (batch, channels, 84, 84) to channels-last floats in [0, 1]."""
        device_images = images.to(get_module_device(self))
        return device_images.to(torch.float32, memory_format=torch.channels_last).div_(255)

    @torch.no_grad()
    def predict_probabilities(self, observations: ObservationBatch) -> Floats:
        """Return the softmax of the logits for `observations`."""
        return to_probabilities(self(observations))


def to_probabilities(logits: Tensor) -> Floats:
    """Return the softmax of each batch item of `logits`, as an array of the same shape."""
    return np.asarray(logits.flatten(1).softmax(1).view_as(logits).cpu())


def build_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
) -> nn.Sequential:
    """Build a convolution with these `nn.Conv2d` arguments, batch normalization and a ReLU."""
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def build_tower(in_channels: int, layers: Sequence[tuple[int, int, int]]) -> nn.Sequential:
    """Build unpadded convolution blocks from `layers`, each (channels, kernel size, stride)."""
    widths = (in_channels, *(layer[0] for layer in layers))
    return nn.Sequential(
        *(build_conv_block(width, *layer) for width, layer in zip(widths, layers, strict=False))
    )


def build_dqn_tower(in_channels: int, width: int, first_stride: int = 4) -> nn.Sequential:
    """Build DQN's three convolutions, of which the first has `width` channels.

    Their outputs are 20, 9 and 7 cells wide, or 39, 18 and 16 with a `first_stride` of 2.
    """
    return build_tower(
        in_channels, ((width, 8, first_stride), (2 * width, 4, 2), (2 * width, 3, 1))
    )


def flatten_channels_last(activations: Tensor) -> Tensor:
    """Flatten each batch item of `activations` in memory order, which avoids a copy."""
    return activations.permute(0, 2, 3, 1).flatten(1)
