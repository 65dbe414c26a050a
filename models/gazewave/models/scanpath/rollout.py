"""Roll out the IRL policy for a batch of scanpaths, one step at a time."""

from typing import NamedTuple

import torch
from torch import Tensor

from gazewave.models.device import get_module_device
from gazewave.models.rng import sample_from_cdf
from gazewave.models.scanpath.environment import PADDING_PATCH, ScanpathEnvironment, States
from gazewave.models.scanpath.networks import ActorCritic

# Finite, so that an inhibited patch adds 0 and not NaN to the entropy.
_INHIBITED_LOGIT = -1e9


class Rollout(NamedTuple):
    """Sampled paths, with the log probability and the value estimate of each step."""

    paths: States
    # Both are (scanpaths, steps), and 0 after a scanpath's end. Values are 0 unless requested.
    log_probability: Tensor
    value: Tensor


def evaluate_policy(
    policy: ActorCritic, environment: ScanpathEnvironment, states: States, with_value: bool
) -> tuple[Tensor, Tensor]:
    """Return each patch's log probability after inhibition of return, and the value of `states`."""
    device = get_module_device(policy)
    eeg = None if environment.eeg is None else environment.eeg[states.trial].to(device)
    planes = environment.compute_planes(states).to(device)
    logits, value = policy(planes, environment.task[states.trial], eeg, with_value)
    logits = logits.cpu().masked_fill(environment.compute_inhibition_mask(states), _INHIBITED_LOGIT)
    return logits.log_softmax(dim=1), value.cpu()


@torch.no_grad()
def sample_rollouts(
    policy: ActorCritic,
    environment: ScanpathEnvironment,
    starts: States,
    generator: torch.Generator,
    with_value: bool = False,
) -> Rollout:
    """Sample `policy` from each of `starts`, until a target hit or the step limit."""
    paths = States(starts.trial, starts.path.clone())
    log_probability = torch.zeros(len(paths.trial), environment.settings.steps)
    value = torch.zeros_like(log_probability)
    # Without EEG, trials with the same slide and task share their states.
    eeg_matters = policy.eeg_to_actor is not None or (with_value and policy.eeg is not None)
    for step in range(environment.settings.steps):
        current_patch = paths.path[:, step]
        has_hit_target = environment.on_target[
            paths.trial, current_patch.clamp(max=PADDING_PATCH - 1)
        ]
        active = ((current_patch != PADDING_PATCH) & ~has_hit_target).nonzero().squeeze(1)
        if not len(active):
            break
        unique_states, inverse = _deduplicate_states(environment, paths.select(active), eeg_matters)
        outputs = [
            evaluate_policy(policy, environment, chunk, with_value)
            for chunk in unique_states.split_batches()
        ]
        log_probabilities, values = map(torch.cat, zip(*outputs, strict=True))
        action = sample_from_cdf(log_probabilities.exp().cumsum(dim=1)[inverse], generator)
        paths.path[active, step + 1] = action
        log_probability[active, step] = log_probabilities[inverse, action]
        value[active, step] = values[inverse]
    return Rollout(paths, log_probability, value)


def _deduplicate_states(
    environment: ScanpathEnvironment, states: States, eeg_matters: bool
) -> tuple[States, Tensor]:
    """Return the unique `states`, and the index of each input state among them."""
    trial = states.trial
    context = (
        trial[:, None]
        if eeg_matters
        else torch.stack((environment.slide, environment.task), 1)[trial]
    )
    keys, inverse = torch.cat((context, states.path), dim=1).unique(dim=0, return_inverse=True)
    representatives = torch.zeros(len(keys), dtype=torch.long)
    representatives.scatter_reduce_(0, inverse, torch.arange(len(inverse)), "amax")
    return states.select(representatives), inverse
