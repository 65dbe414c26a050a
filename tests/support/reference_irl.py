"""A direct implementation of the thesis's networks and losses, to verify the optimized ones."""

import torch
from torch.nn import functional as F

from gazewave.models.rng import make_generator
from gazewave.models.scanpath.environment import PADDING_PATCH


def _append_task(planes, one_hot):
    return torch.cat((planes, one_hot[:, :, None, None].expand(-1, -1, *planes.shape[2:])), 1)


def _apply_convolution(layer, planes, one_hot, padding):
    return F.conv2d(_append_task(planes, one_hot), layer.weight, layer.bias, padding=padding)


def evaluate_reference_policy(policy, environment, states):
    """Return log probabilities after inhibition of return, and values, from the full network."""
    planes = environment.compute_planes(states).to(policy.encoder.weight)
    one_hot = F.one_hot(environment.task[states.trial], policy.task_count).to(planes)
    eeg = (
        None if policy.eeg is None else policy.eeg(environment.eeg[states.trial].to(planes)).relu()
    )
    features = _apply_convolution(policy.encoder, planes, one_hot, 2).relu()

    hidden = _apply_convolution(policy.actor1, features, one_hot, 1)
    if policy.eeg_to_actor is not None:
        hidden = hidden + policy.eeg_to_actor(eeg)[:, :, None, None]
    hidden = _apply_convolution(policy.actor2, hidden.relu(), one_hot, 1).relu()
    logits = _apply_convolution(policy.actor3, hidden, one_hot, 0).flatten(1).cpu()

    hidden = F.max_pool2d(_apply_convolution(policy.critic1, features, one_hot, 0).relu(), 2)
    hidden = F.max_pool2d(_apply_convolution(policy.critic2, hidden, one_hot, 0).relu(), 2).mean(
        (2, 3)
    )
    hidden = policy.critic3(torch.cat((hidden, one_hot), 1)).relu()
    value = policy.critic4(hidden if eeg is None else torch.cat((hidden, eeg), 1))[:, 0].cpu()
    logits = logits.masked_fill(environment.compute_inhibition_mask(states), -1e9)
    return logits.log_softmax(1), value


def compute_reference_policy_loss(irl, pairs, old_log_probability, advantage, returns):
    """Return PPO's loss on `pairs`, with the default coefficients."""
    log_probabilities, value = evaluate_reference_policy(irl.policy, irl.environment, pairs.states)
    ratio = (
        log_probabilities[torch.arange(len(old_log_probability)), pairs.action]
        - old_log_probability
    ).exp()
    gain = torch.minimum(ratio * advantage, ratio.clamp(0.85, 1.15) * advantage).mean()
    entropy = -(log_probabilities.exp() * log_probabilities).sum(1).mean()
    return -gain + 0.5 * F.smooth_l1_loss(value, returns) - 0.01 * entropy


def compute_reference_discriminator_loss(irl, human, generated):
    """Return the discriminator's loss on `human` and `generated` pairs, from full logit maps."""
    network = irl.discriminator
    environment = irl.environment

    def compute_logits(pairs):
        input_planes = planes = (
            environment.compute_planes(pairs.states).to(network.readout.weight).requires_grad_()
        )
        one_hot = F.one_hot(environment.task[pairs.states.trial], network.task_count).to(planes)
        for layer in network.layers:
            planes = _apply_convolution(layer, planes, one_hot, 1).relu()
        logits = _apply_convolution(network.readout, planes, one_hot, 0).flatten(1).cpu()
        return input_planes, logits[torch.arange(len(logits)), pairs.action]

    (planes, real), (_, fake) = compute_logits(human), compute_logits(generated)
    (gradient,) = torch.autograd.grad(real.sum(), planes, create_graph=True)
    entropy = -real.sigmoid().log().mean() - (1 - fake.sigmoid()).log().mean()
    return entropy + 0.15 * gradient.square().sum().cpu() / len(real)


def compute_max_relative_difference(irl, pair_count=6):
    """Return the largest relative error of the optimized losses and gradients."""
    generator = make_generator(0)
    permutation = torch.randperm(len(irl.human_pairs.action), generator=generator)
    human, other = (
        irl.human_pairs.select(part) for part in permutation[: 2 * pair_count].split(pair_count)
    )
    ppo_inputs = (
        torch.randn(pair_count, generator=generator) * 0.1 - 6.4,
        *torch.randn(2, pair_count, generator=generator),
    )
    optimized_loss = irl.compute_discriminator_loss(
        irl._make_discriminator_inputs(human), irl._make_discriminator_inputs(other)
    )
    pairs = (
        (
            irl.policy,
            irl.compute_policy_loss(other, *ppo_inputs),
            compute_reference_policy_loss(irl, other, *ppo_inputs),
        ),
        (
            irl.discriminator,
            optimized_loss,
            compute_reference_discriminator_loss(irl, human, other),
        ),
    )
    differences = []
    for network, *losses in pairs:
        weights = list(network.parameters())
        optimized, reference = (
            torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights)])
            for loss in losses
        )
        differences += [
            (optimized - reference).abs().max() / reference.abs().max(),
            (losses[0] / losses[1] - 1).abs(),
        ]
    return max(difference.item() for difference in differences)


@torch.no_grad()
def sample_reference_path(policy, environment, trial, generator):
    """Return the patches of one scanpath for `trial`, sampled one state at a time."""
    states = environment.create_initial_states(trial[None])
    for step in range(environment.settings.steps):
        if environment.on_target[trial, states.path[0, step]]:
            break
        probabilities = evaluate_reference_policy(policy, environment, states)[0].exp()
        states.path[0, step + 1] = probabilities.multinomial(1, generator=generator)
    return states.path[0][states.path[0] != PADDING_PATCH]
