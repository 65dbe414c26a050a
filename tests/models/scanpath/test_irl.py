import numpy as np
import pytest
import torch
from torch.nn import functional as F

from external_data import get_external_data
from gazewave.core.geometry import Box
from gazewave.core.scanpath import Region, Slide
from gazewave.formats.scanpath.coco_search18 import parse_scanpaths, read_scanpaths
from gazewave.models.registry import IrlSettings
from gazewave.models.rng import make_generator
from gazewave.models.scanpath.beliefs import compute_region_beliefs
from gazewave.models.scanpath.environment import (
    PADDING_PATCH,
    ScanpathEnvironment,
    to_state_actions,
)
from gazewave.models.scanpath.irl import GailTrainer, compute_advantages
from gazewave.models.scanpath.networks import ActorCritic, extract_windows
from gazewave.models.scanpath.rollout import evaluate_policy, sample_rollouts
from gazewave.models.scanpath.vocabulary import Vocabulary
from reference_irl import compute_max_relative_difference
from synthetic_scanpaths import make_entries, make_scanpath

pytestmark = pytest.mark.long_running

PRESETS = ["gazewave", "thesis"]


def create_environment(trials, uses_eeg=True, **settings):
    return ScanpathEnvironment(
        trials, Vocabulary.from_trials(trials, uses_eeg), IrlSettings(**settings)
    )


@pytest.fixture
def trials(tmp_path):
    return parse_scanpaths(make_entries(), tmp_path / "trials.json")


def test_region_beliefs_are_patch_coverage_fractions():
    slide = Slide(
        "s", (Region("button-correct", Box(8, 16, 24, 4)), Region("word", Box(64, 64, 16, 16)))
    )
    sharp, blurred = compute_region_beliefs(slide, ["button-correct", "word-a", "word-b"])
    assert (sharp[0, 1, :3].tolist(), sharp[0].sum()) == ([0.125, 0.25, 0], 0.375)
    assert sharp[1:, 4, 4].tolist() == [0.5, 0.5]
    assert 0 < blurred[1, 4, 5] < blurred[1, 4, 4] < 0.5


def test_planes_stay_sharp_at_foveated_patches(trials):
    environment = create_environment(trials, preset="thesis")
    states = environment.create_initial_states(torch.tensor([0]), at_centre=True)
    states.path[0, 1] = 1 * 32 + 16
    sharp, blurred = compute_region_beliefs(trials[0].slide, environment.vocabulary.classes)
    rows, columns = np.mgrid[:20, :32]
    is_foveated = (np.hypot(rows - 10, columns - 16) <= 2) | (np.hypot(rows - 1, columns - 16) <= 2)
    np.testing.assert_array_equal(
        environment.compute_planes(states)[0], np.where(is_foveated, sharp, blurred)
    )


@pytest.mark.parametrize("preset", PRESETS)
def test_human_paths_obey_inhibition_and_preserve_hit_step(preset):
    human_scanpaths = read_scanpaths(get_external_data("stroop/fixation_data.json"))
    environment = create_environment(human_scanpaths, preset=preset)
    paths = environment.create_human_paths()
    pairs = to_state_actions(paths)
    assert (
        not environment.compute_inhibition_mask(pairs.states).gather(1, pairs.action[:, None]).any()
    )
    for original, snapped in zip(human_scanpaths, environment.to_scanpaths(paths), strict=True):
        assert snapped.first_hit_index == (
            original.first_hit_index if (original.first_hit_index or 0) <= 6 else None
        )
        assert len(snapped) - 1 == (
            6 if snapped.first_hit_index is None else snapped.first_hit_index
        )


@pytest.mark.parametrize("preset", PRESETS)
def test_windowed_discriminator_matches_full_map_loss_and_gradients(trials, preset):
    environment = create_environment(trials, preset=preset)
    irl = GailTrainer(environment, seed=0)
    network = irl.discriminator.double()
    action = torch.tensor([0, 31, 33, 336, 608, 639])
    task = torch.tensor([0, 1] * 3)
    channels = environment.compute_planes(
        environment.create_initial_states(torch.tensor([0]))
    ).shape[1]
    real, fake = torch.randn(
        2, 6, channels, 20, 32, dtype=torch.double, generator=make_generator(0)
    )

    def compute_full_map_logits(planes):
        one_hot = F.one_hot(task, 2)[:, :, None, None].expand(-1, -1, 20, 32)
        for layer in network.layers:
            planes = F.conv2d(
                torch.cat((planes, one_hot), 1), layer.weight, layer.bias, padding=1
            ).relu()
        return network.readout(torch.cat((planes, one_hot), 1)).flatten(1)[torch.arange(6), action]

    windowed = irl.compute_discriminator_loss(
        *([*extract_windows(p, action), task] for p in (real, fake))
    )
    human = compute_full_map_logits(real.requires_grad_())
    generated = compute_full_map_logits(fake)
    (gradient,) = torch.autograd.grad(human.sum(), real, create_graph=True)
    expected = -human.sigmoid().log().mean() - (1 - generated.sigmoid()).log().mean()
    expected = expected + 0.15 * gradient.square().sum() / 6
    torch.testing.assert_close(windowed, expected)
    weights = list(network.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(windowed, weights), torch.autograd.grad(expected, weights)
    )


@pytest.mark.parametrize("preset", PRESETS)
def test_losses_and_gradients_match_reference_implementation(trials, preset):
    assert (
        compute_max_relative_difference(
            GailTrainer(create_environment(trials, preset=preset), seed=0)
        )
        < 1e-4
    )


@pytest.mark.parametrize("preset", PRESETS)
def test_rollouts_obey_inhibition_and_report_masked_probabilities(trials, preset):
    environment = create_environment(trials, preset=preset)
    policy = GailTrainer(environment, seed=0).policy
    rollout = sample_rollouts(
        policy,
        environment,
        environment.create_initial_states(torch.arange(12).repeat(6)),
        make_generator(0),
        True,
    )
    pairs = to_state_actions(rollout.paths)
    is_valid_step = rollout.paths.path[:, 1:] != PADDING_PATCH
    assert (
        not environment.compute_inhibition_mask(pairs.states).gather(1, pairs.action[:, None]).any()
    )
    log_probabilities, value = evaluate_policy(policy, environment, pairs.states, with_value=True)
    action_log_probabilities = log_probabilities.gather(1, pairs.action[:, None]).squeeze(1)
    torch.testing.assert_close(
        (rollout.log_probability[is_valid_step], rollout.value[is_valid_step]),
        (action_log_probabilities, value),
    )
    samples = environment.to_scanpaths(rollout.paths)
    assert any(sample.first_hit_index for sample in samples)
    assert all(len(sample) == (sample.first_hit_index or 6) + 1 for sample in samples)
    assert all(set(sample.x_px[1:] % 16) == {8} for sample in samples)


def test_sampling_skips_critic_deduplicates_states_and_draws_independently(trials):
    environment = create_environment(trials, steps=1)
    policy = GailTrainer(environment, seed=0).policy
    computed = []
    with torch.no_grad():
        policy.actor3.weight *= 100
    policy.encoder.register_forward_hook(lambda _, inputs, out: computed.append(len(out)))
    policy.critic1.register_forward_hook(lambda *_: computed.append("critic"))
    starts = environment.create_initial_states(torch.zeros(20_000, dtype=torch.long))
    actions = sample_rollouts(policy, environment, starts, make_generator(0)).paths.path[:, 1]
    assert computed == [1]
    expected = evaluate_policy(policy, environment, starts.select(torch.tensor([0])), False)[0][
        0
    ].exp()
    by_row = (actions.bincount(minlength=640) / 20_000 - expected).reshape(20, 32).sum(dim=1)
    assert by_row.abs().max() < 0.012


@pytest.mark.parametrize(("reaches", "changes_actions"), [("both", True), ("critic", False)])
def test_eeg_affects_critic_always_and_actor_by_default(trials, reaches, changes_actions):
    environment = create_environment(trials, eeg_reaches=reaches)
    policy = GailTrainer(environment, seed=0).policy
    states = environment.create_initial_states(torch.tensor([0]))
    before = evaluate_policy(policy, environment, states, True)
    environment.eeg += 2
    after = evaluate_policy(policy, environment, states, True)
    assert not torch.equal(before[1], after[1])
    assert torch.equal(before[0], after[0]) != changes_actions


def test_thesis_preset_has_thesis_layer_shapes(trials):
    policy = ActorCritic(Vocabulary.from_trials(trials, True), IrlSettings(preset="thesis"))
    shapes = {name: tuple(layer.weight.shape) for name, layer in policy.named_children()}
    assert shapes["encoder"] == (128, 3 + 2, 5, 5)
    assert [shapes[f"actor{n}"][:2] for n in (1, 2, 3)] == [(64, 130), (32, 66), (1, 34)]
    assert [shapes[f"critic{n}"][:2] for n in (1, 2, 3, 4)] == [
        (128, 130),
        (256, 130),
        (64, 258),
        (1, 96),
    ]


def test_compute_advantages_does_not_bootstrap_after_last_step():
    reward, value = torch.tensor([[1.0, 2, 0], [1, 1, 1]]), torch.tensor([[0.5, 1, 0], [0, 0, 4]])
    expected = torch.tensor([[1.25, 1, 0], [1.5625, 2.25, -3]])
    torch.testing.assert_close(
        compute_advantages(reward, value, discount=0.5, gae_lambda=0.5), expected
    )


def test_target_smaller_than_patch_can_be_hit():
    target = (97, 97, 4, 4)
    slide = Slide("s", (Region("target", Box(*target)),))
    environment = create_environment(
        [make_scanpath([(256, 160), (99, 99)], target, slide=slide)], uses_eeg=False
    )
    assert environment.to_scanpaths(environment.create_human_paths())[0].first_hit_index == 1
