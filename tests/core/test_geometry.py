import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazewave.core.geometry import Box, Screen, compute_patch_centres_px

screens = st.builds(
    Screen,
    st.integers(320, 7680),
    st.integers(240, 4320),
    st.floats(20, 200),
    st.floats(10, 120),
    st.floats(30, 200),
)


@given(screens, st.floats(-2, 3), st.floats(-2, 3))
def test_fraction_and_slide_pixel_conversions_are_inverses(screen, x, y):
    np.testing.assert_allclose(screen.to_fraction(*screen.to_slide_px(x, y)), (x, y), atol=1e-9)


@given(screens)
def test_slide_is_centred_and_touches_two_edges(screen):
    np.testing.assert_allclose(screen.to_slide_px(0.5, 0.5), (256, 160))
    corner = screen.to_fraction(0, 0)
    assert min(corner) == pytest.approx(0, abs=1e-9)
    assert max(corner) < 0.5


def test_px_per_deg_at_57_cm_equals_one_centimetre():
    screen = Screen(1024, 640, width_cm=51.2, height_cm=32, distance_cm=57.294)
    assert screen.slide_px_per_deg == pytest.approx(10, abs=1e-3)


def test_box_contains_excludes_edges_and_nan():
    x_px = np.array([10, 10.01, 29.99, 30, np.nan])
    inside = Box(10, 0, 20, 10).contains(x_px, np.full(5, 5))
    assert inside.tolist() == [False, True, True, False, False]


def test_patch_centres_are_in_row_major_order():
    x_px, y_px = compute_patch_centres_px(512, 320)
    assert [(x_px[i], y_px[i]) for i in (0, 1, 32, 639)] == [(8, 8), (24, 8), (8, 24), (504, 312)]
