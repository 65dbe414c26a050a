import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from sklearn.metrics import roc_auc_score

from gazewave.analysis.atari.gaze_maps import compute_heatmap, compute_saliency_scores
from gazewave.core.atari import ATARI_HEAD_DEGREE_PX as DEGREE


def make_samples(*points):
    return np.array(points, np.float32).reshape(-1, 2)


def test_heatmap_sigma_is_1_88_cells_horizontally_and_2_95_vertically():
    heatmap, cells = compute_heatmap(make_samples((80, 105)), DEGREE, 84), np.arange(84) + 0.5
    # A cell's own width adds a twelfth to the variance.
    sigma_x, sigma_y = (
        np.sqrt(np.cov(cells, aweights=heatmap.sum(n), ddof=0) - 1 / 12) for n in (0, 1)
    )
    assert (sigma_x, sigma_y) == pytest.approx((1.88, 2.95), abs=0.01)


@pytest.mark.parametrize("cell_count", [84, 26, 16, 9])
def test_heatmap_equals_blurred_and_downsampled_screen(cell_count):
    gaze = make_samples((3, 200), (100.3, 40.6), (101, 44))
    screen = np.zeros((840, 1280))
    np.add.at(screen, ((gaze[:, 1] * 4).astype(int), (gaze[:, 0] * 8).astype(int)), 1)
    blurred = gaussian_filter(screen, (29.5, 28.7), mode="constant")
    expected = cv2.resize(blurred, (cell_count, cell_count), interpolation=cv2.INTER_AREA)
    expected /= expected.sum()
    assert compute_heatmap(gaze, DEGREE, cell_count) == pytest.approx(
        expected, abs=0.015 * expected.max()
    )


@given(st.lists(st.tuples(st.floats(-300, 500, width=32), st.floats(-300, 500, width=32))))
def test_heatmap_ignores_gaze_outside_frame(points):
    inside = [(x, y) for x, y in points if 0 <= x < 160 and 0 <= y < 210]
    heatmap = compute_heatmap(make_samples(*points), DEGREE, 16)
    assert np.array_equal(heatmap, compute_heatmap(make_samples(*inside), DEGREE, 16))
    assert heatmap.sum() == pytest.approx(min(len(inside), 1), abs=1e-5)
    assert bool(compute_saliency_scores(heatmap, make_samples(*points), DEGREE)) == bool(inside)


def test_saliency_scores_equal_their_definitions():
    predicted = np.random.default_rng(0).integers(1, 9, (84, 84)).astype(np.float32)
    gaze, cells = (
        make_samples((1, 1), (159.9, 209.9), (81, 51), (-5, 9)),
        ([0, 83, 20], [0, 83, 42]),
    )
    scores, heatmap = (
        compute_saliency_scores(predicted, gaze, DEGREE),
        compute_heatmap(gaze, DEGREE, 84),
    )
    at_gaze, all_values = predicted[cells], predicted.ravel()
    assert scores["nss"] == pytest.approx(
        (at_gaze.mean() - predicted.mean()) / predicted.std(), 1e-4
    )
    labels = [1] * 3 + [0] * all_values.size
    assert scores["auc"] == pytest.approx(roc_auc_score(labels, [*at_gaze, *all_values]))
    assert scores["cc"] == pytest.approx(np.corrcoef(all_values, heatmap.ravel())[0, 1])
    perfect, flat = (
        compute_saliency_scores(heatmap, gaze, DEGREE),
        compute_saliency_scores(0 * heatmap + 1, gaze, DEGREE),
    )
    assert (perfect["kl"], perfect["cc"]) == pytest.approx((0, 1), abs=1e-5)
    entropy = -np.sum(heatmap[heatmap > 0] * np.log(heatmap[heatmap > 0]))
    assert flat == pytest.approx({"nss": 0, "auc": 0.5, "cc": 0, "kl": np.log(84**2) - entropy})
