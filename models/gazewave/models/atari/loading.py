"""Create the network of an Atari run, or load it from its checkpoint."""

import pkgutil
from typing import cast

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from gazewave.models.atari.network import AtariNetwork
from gazewave.models.atari.policy import AtariPolicy
from gazewave.models.atari.run import AtariRun
from gazewave.models.atari.settings import (
    ATARI_MODELS,
)
from gazewave.models.checkpoint import load_checkpoint
from gazewave.models.device import select_device


def create_network(run: AtariRun) -> AtariNetwork:
    """Create the untrained network of `run` on the selected device, in evaluation mode."""
    network_type = pkgutil.resolve_name(ATARI_MODELS[run.record.model].network_import_path)
    network: AtariNetwork
    if run.record.has_predictor:
        network = network_type(run.record, load_network(run.predictor))
    else:
        network = network_type(run.record)
    network.to(select_device(), memory_format=torch.channels_last)
    return network.eval()


def load_network(run: AtariRun) -> AtariNetwork:
    """Load the trained network of `run`, which must have finished."""
    run.require_finished(run.record.settings.total_epoch_count)
    return _restore_network(run)


def load_policy(run: AtariRun) -> AtariPolicy:
    """Load the policy of `run`, optimized for inference.

    The run need not have finished, since its last step is to play the evaluation rollouts.
    """
    policy = _restore_network(run)
    assert isinstance(policy, AtariPolicy)
    for layer in list(policy.modules()):
        if isinstance(layer, nn.Linear):
            # With the small batches of rollouts, this memory layout makes the product three times
            # as fast.
            layer.weight.data = layer.weight.data.T.contiguous().T
        elif isinstance(layer, nn.Sequential) and isinstance(layer[1], nn.BatchNorm2d):
            layer[0], layer[1] = (
                fuse_conv_bn_eval(cast(nn.Conv2d, layer[0]), layer[1]),
                nn.Identity(),
            )
    return policy


def _restore_network(run: AtariRun) -> AtariNetwork:
    network = create_network(run)
    load_checkpoint(run.checkpoint_file, {"network": network})
    return network
