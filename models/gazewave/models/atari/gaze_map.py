"""The `gaze-map` predictor: a small U-Net on colour and on 1.6 s of frame differences."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gazewave.analysis.atari.gaze_maps import Floats
from gazewave.core.atari import OBSERVATION_SIZE_PX
from gazewave.models.atari.dataset import ObservationBatch
from gazewave.models.atari.network import AtariNetwork, build_conv_block, to_probabilities
from gazewave.models.atari.run import AtariRecord
from gazewave.models.device import get_module_device

# Gaze leads and lags by hundreds of milliseconds, and sprites move less than a pixel per frame.
_FRAME_LAGS = (0, 3, 8, 16, 32)
_DIFFERENCE_GAIN = 3
_CONTEXT_GAIN = 0.3
# The side lengths of the feature maps after two and after three stride-2 convolutions.
_FINE_SIZE = 21
_COARSE_SIZE = 11


class GazeMap(AtariNetwork):
    """A U-Net that predicts a gaze heatmap.

    The attribute names are checkpoint keys: `place` is a positional embedding, `near` a local
    convolution, `far` a dilated one, and `anywhere` the global context layer.
    """

    def __init__(self, record: AtariRecord) -> None:
        super().__init__()
        width = record.settings.width
        middle_width, deep_width = 2 * width, 3 * width
        self.fine = nn.Sequential(
            build_conv_block(3 * len(_FRAME_LAGS), width, 4, 2, padding=1),
            build_conv_block(width, middle_width, 3, 2, padding=1),
            build_conv_block(middle_width, middle_width, 3, padding=1),
        )
        self.down = build_conv_block(middle_width, deep_width, 3, 2, padding=1)
        self.place = nn.Parameter(torch.zeros(1, deep_width, _COARSE_SIZE, _COARSE_SIZE))
        self.near = build_conv_block(deep_width, deep_width, 3, padding=1)
        self.anywhere = nn.Linear(deep_width, deep_width)
        self.far = build_conv_block(deep_width, deep_width, 3, padding=2, dilation=2)
        self.up = nn.Conv2d(deep_width, middle_width, 1)
        self.out = nn.Sequential(
            build_conv_block(middle_width, middle_width, 3, padding=1),
            nn.Conv2d(middle_width, 4, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, observations: ObservationBatch) -> Tensor:
        """Return gaze logits of shape (batch, 84, 84) for `observations`."""
        return self.compute_logits(self.prepare_inputs(observations))

    @torch.no_grad()
    def predict_probabilities(self, observations: ObservationBatch) -> Floats:
        """Return gaze probabilities for `observations`, averaging four mirrored logit maps.

        The network is trained on all four, and their mean is more accurate than any single one.
        """
        inputs = self.prepare_inputs(observations)
        flip_dims: list[list[int]] = [[], [-1], [-2], [-2, -1]]
        logits = [self.compute_logits(inputs.flip(dims)).flip(dims) for dims in flip_dims]
        return to_probabilities(torch.stack(logits).mean(0))

    def prepare_inputs(self, observations: ObservationBatch) -> Tensor:
        """Return the current image of `observations` and its differences from four earlier ones.

        Each image is the sum of two frames, since the console draws some sprites on alternate
        frames.
        """
        lags = [lag + offset for lag in _FRAME_LAGS for offset in (0, 1)]
        frames = observations.get_rgb(lags).to(get_module_device(self)).short()
        frame_sums = frames[:, 0::2] + frames[:, 1::2]
        # Differences look the same in every level, whatever its colours.
        frame_sums[:, 1:] = (frame_sums[:, :1] - frame_sums[:, 1:]) * _DIFFERENCE_GAIN
        # (batch, lags × RGB, 84, 84) with channels last, scaled by the maximum of a frame sum.
        return frame_sums.permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2) / (2 * 255)

    def compute_logits(self, inputs: Tensor) -> Tensor:
        """Return gaze logits of shape (batch, 84, 84) for the `inputs` from `prepare_inputs`."""
        fine = self.fine(inputs)
        coarse = self.down(fine) + self.place
        coarse = coarse + self.near(coarse)
        coarse = coarse + _CONTEXT_GAIN * self.anywhere(coarse.amax((2, 3)))[..., None, None]
        coarse = self.up(coarse + self.far(coarse))
        merged = fine + functional.interpolate(
            coarse, _FINE_SIZE, mode="bilinear", align_corners=True
        )
        return functional.interpolate(self.out(merged), OBSERVATION_SIZE_PX, mode="bilinear")[:, 0]
