from math import exp, log

import numpy as np
import pytest
import torch
from scipy.ndimage import center_of_mass

from gazewave.models.atari.gaze_loss import (
    apply_gaze_dropout,
    capture_outputs,
    compute_coverage_loss,
    compute_gabril_loss,
)
from gazewave.models.atari.layer_grid import LayerGrid
from gazewave.models.atari.network import build_dqn_tower
from gazewave.models.atari.saliency import compute_flow_magnitude, compute_saliency

pytestmark = pytest.mark.long_running

# The channels add up to [[1, 3], [5, 9]], which equation 2 makes [[0, 1/4], [1/2, 1]].
ACTIVATIONS = torch.tensor([[[[1.0, 1], [2, 4]], [[0, 2], [3, 5]]]], dtype=torch.float64)


def make_gaze_map(*cells):
    return torch.tensor(cells, dtype=torch.float64).view(1, 2, 2)


@pytest.mark.parametrize("focused", [False, True])
def test_coverage_loss_matches_equations_1_to_4(focused):
    expected = 0.1**2 * log(0.1 / 1e-10) + 1**2 * log(1 / 0.25) + 0 + 0.5**2 * log(0.5 / 1)
    assert expected == pytest.approx(1.420240)
    assert compute_coverage_loss(
        ACTIVATIONS, make_gaze_map(0.1, 1, 0, 0.5), focused
    ).item() == pytest.approx(expected, 1e-12)


def test_coverage_loss_ignores_activation_without_gaze():
    raised = ACTIVATIONS.clone()
    raised[0, 0, 1, 0] += 3
    gaze_map = make_gaze_map(0, 1, 0, 0)
    assert (
        compute_coverage_loss(raised, gaze_map) == compute_coverage_loss(ACTIVATIONS, gaze_map) > 0
    )
    assert compute_coverage_loss(ACTIVATIONS, make_gaze_map(0, 0, 0, 0)) == 0


@pytest.mark.parametrize("focused", [False, True])
def test_coverage_loss_dead_layer_has_finite_gradient(focused):
    dead = torch.zeros(1, 2, 2, 2, requires_grad=True)
    (loss := compute_coverage_loss(dead, make_gaze_map(0, 1, 0, 0).float(), focused)).backward()
    assert loss.item() == pytest.approx(log(1e10)) and dead.grad.isfinite().all()


def test_coverage_loss_trains_any_convolution_and_removes_hook():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 3, 3), torch.nn.Conv2d(3, 2, 3))
    names = list(network.state_dict())
    image = torch.rand(1, 1, 7, 7)
    gaze_map = torch.zeros(1, 5, 5)
    gaze_map[0, 1, 3] = 1
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(100):
        with capture_outputs(network[0]) as outputs:
            network(image)
        optimizer.zero_grad()
        compute_coverage_loss(outputs[0], gaze_map).backward()
        optimizer.step()
    assert outputs[0].sum(1).argmax() == gaze_map.argmax()
    assert list(network.state_dict()) == names and not network[0]._forward_hooks


def test_layer_grid_maps_gaze_to_receptive_field_and_back():
    tower = build_dqn_tower(1, 2, first_stride=2).eval()
    for parameter in tower.parameters():
        torch.nn.init.ones_(parameter)
    image = torch.zeros(1, 1, 84, 84, requires_grad=True)
    tower(image)[0, 0, 14, 2].backward()
    field = image.grad[0].numpy()
    grid = LayerGrid.from_layers(tower.children())
    cells = grid.to_densities(grid.sum_per_cell(field))[0]
    assert np.unravel_index(cells.argmax(), cells.shape) == (14, 2)
    assert grid.to_densities(grid.sum_per_cell(np.ones((28, 28), np.float32))) == pytest.approx(
        28**2
    )
    resized = grid.resize_to_frame((cells == cells.max()).astype(np.float32))
    assert center_of_mass(resized) == pytest.approx(center_of_mass(field[0]), abs=0.05)


def test_gabril_loss_is_softmax_error_against_mask():
    expected = (exp(-4) ** 2 + (exp(-3) - 1) ** 2 + exp(-2) ** 2 + 0.5**2) / 4
    assert compute_gabril_loss(
        -ACTIVATIONS, make_gaze_map(0, 1, 0, 0.5), 2
    ).item() == pytest.approx(expected)
    assert compute_gabril_loss(ACTIVATIONS, make_gaze_map(0, 0, 0, 0), 2) == 0


def test_gaze_dropout_keeps_fixated_cells_and_scales_in_evaluation():
    torch.manual_seed(0)
    ones = torch.ones(4000, 1, 2, 2)
    gaze_map = make_gaze_map(0, 1, 0.5, 0).float().expand(4000, 1, 2, 2)
    for training in (True, False):
        keep_fractions = apply_gaze_dropout(ones, gaze_map, training).mean(0).flatten()
        assert keep_fractions.tolist() == pytest.approx([0.3, 1, 0.65, 0.3], abs=0.03)


def test_saliency_and_flow_peak_at_singleton_and_motion():
    before = np.zeros((84, 84, 3), np.uint8)
    for top in range(6, 80, 14):
        for left in range(6, 80, 14):
            before[top : top + 4, left : left + 4] = (0, 160, 0)
    before[48:52, 20:24] = (160, 0, 0)
    after = before.copy()
    after[20:24, 61:68] = np.roll(after[20:24, 61:68], 1, axis=1)

    def find_peak(feature_map):
        return np.unravel_index(feature_map.argmax(), feature_map.shape)

    assert find_peak(compute_saliency(before)) == pytest.approx((50, 22), abs=4)
    assert find_peak(compute_flow_magnitude(before[..., 1], after[..., 1])) == pytest.approx(
        (22, 64), abs=6
    )
    assert not compute_saliency(0 * before).any()
