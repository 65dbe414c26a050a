"""An IRL model's belief maps at each fixation, and its learned reward for each next patch."""

import torch
from torch import Tensor
from torch.nn import functional as F

from gazewave.core.geometry import Array
from gazewave.models.checkpoint import load_checkpoint
from gazewave.models.run_directory import ScanpathRun
from gazewave.models.scanpath.environment import ScanpathEnvironment
from gazewave.models.scanpath.histories import split_by_trial
from gazewave.models.scanpath.networks import Discriminator


@torch.no_grad()
def compute_reward_maps(run: ScanpathRun, environment: ScanpathEnvironment) -> list[Array]:
    """Return log σ(D) of a saccade to each patch, (fixations, 20, 32), per trial of `environment`.

    D is the discriminator in the checkpoint of `run`.
    """
    discriminator = Discriminator(environment.vocabulary, environment.settings)
    load_checkpoint(run.checkpoint_file, {"discriminator": discriminator})
    logits = [
        _compute_full_logit_map(
            discriminator, environment.compute_planes(states), environment.task[states.trial]
        )
        for states in environment.create_history_states().split_batches()
    ]
    return split_by_trial(F.logsigmoid(torch.cat(logits)), environment.trials)


def compute_belief_maps(environment: ScanpathEnvironment) -> list[Array]:
    """Return beliefs (fixations, classes, 20, 32) for each trial of `environment`.

    They are sharp where the fovea has been, and blurred elsewhere.
    """
    class_count = len(environment.vocabulary.classes)
    maps = [
        environment.compute_planes(states)[:, :class_count]
        for states in environment.create_history_states().split_batches()
    ]
    return split_by_trial(torch.cat(maps), environment.trials)


def _compute_full_logit_map(discriminator: Discriminator, planes: Tensor, task: Tensor) -> Tensor:
    """Treat the full grid as one window, which is much cheaper than 640 small windows."""
    padding = (len(discriminator.layers),) * 4
    on_grid = F.pad(torch.ones_like(planes[:, :1]), padding)
    return discriminator(F.pad(planes, padding), on_grid, task).reshape(-1, *planes.shape[2:])
