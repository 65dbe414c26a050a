"""Gaze supervision for any convolutional layer. None of these methods has trainable parameters."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

_EPSILON = 1e-10
_LOG_GRADIENT_OFFSET = 0.2
# The dropout probability where there is no gaze (Chen et al. 2019).
_MAX_DROP_PROBABILITY = 0.7


@contextmanager
def capture_outputs(layer: nn.Module) -> Iterator[list[Tensor]]:
    """Collect the outputs of `layer` in a list, through a forward hook."""
    outputs: list[Tensor] = []
    with layer.register_forward_hook(lambda _, inputs, output: outputs.append(output)):
        yield outputs


def collapse_activations(activations: Tensor, focused: bool = False) -> Tensor:
    """Sum `activations` (batch, channels, h, w) over channels, and scale each map to [0, 1].

    This is equation 2 of Saran et al. The gaze loss can be reduced by lowering the minimum
    activation alone, which raises all other cells equally. `focused` gives the same values, but
    stops the gradient through the minimum and maximum: a cell can then rise only relative to the
    map's mean and standard deviation.
    """
    summed = activations.sum(1)
    if focused:
        summed = functional.layer_norm(summed, summed.shape[1:])
    bounds = summed.detach() if focused else summed
    low, high = bounds.amin((1, 2), keepdim=True), bounds.amax((1, 2), keepdim=True)
    return (summed - low) / (high - low).clamp(min=_EPSILON)


def normalize_to_peak(maps: Tensor) -> Tensor:
    """Scale each of `maps` (..., h, w) to a maximum of 1."""
    return maps / maps.amax((-2, -1), keepdim=True).clamp(min=_EPSILON)


def compute_coverage_loss(activations: Tensor, gaze: Tensor, focused: bool = False) -> Tensor:
    """Return the coverage-based gaze loss of each batch item (Saran et al., equations 1 to 4).

    `activations` is (batch, channels, h, w), and `gaze` is (batch, h, w) in [0, 1]. `focused`
    changes the gradient only.
    """
    coverage = collapse_activations(activations, focused)
    log_coverage = coverage.where(coverage != 0, _EPSILON).log()
    if focused:
        # The value is unchanged. The logarithm's gradient near 0 would destabilize the optimizer.
        offset_log = (coverage + _LOG_GRADIENT_OFFSET).log()
        log_coverage = log_coverage.detach() + (offset_log - offset_log.detach())
    smoothed = gaze.where(gaze != 0, _EPSILON)
    return (gaze * smoothed * (smoothed.log() - log_coverage)).sum((1, 2))


def compute_gabril_loss(activations: Tensor, mask: Tensor, temperature: float) -> Tensor:
    """Return the GABRIL loss of each batch item (Banayeeanzade et al. 2025).

    It is the mean squared error between `mask` and a spatial softmax of `activations` at
    `temperature`, both with a peak of 1.
    """
    summed = activations.abs().sum(1) / temperature
    attention = (summed - summed.amax((1, 2), keepdim=True)).exp()
    has_gaze = mask.amax((1, 2)) > 0
    return (attention - mask).square().mean((1, 2)) * has_gaze


def apply_gaze_dropout(activations: Tensor, gaze: Tensor, training: bool) -> Tensor:
    """Apply gaze-modulated dropout: keep `activations` with a probability that rises with `gaze`.

    Unless `training`, they are scaled by that probability instead.
    """
    # Pooling as a matrix product, since MPS pools only by integer factors.
    pool = functional.adaptive_avg_pool1d(torch.eye(gaze.shape[-1]), activations.shape[-1]).to(gaze)
    pooled_gaze = normalize_to_peak(pool.T @ gaze @ pool)
    keep_probability = 1 - _MAX_DROP_PROBABILITY * (1 - pooled_gaze)
    if training:
        return activations * (torch.rand_like(keep_probability) < keep_probability)
    return activations * keep_probability
