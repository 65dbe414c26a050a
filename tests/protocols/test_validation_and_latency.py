import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Gaze, Screen
from gazewave.protocols.photodiode_test import measure_display_latency
from gazewave.protocols.validation import measure_point

SCREEN = Screen(1920, 1080, 53.1, 29.9, 65)
FLIPS_S = 10 + np.cumsum(np.random.default_rng(0).uniform(0.5, 0.65, 30))


def make_gaze(x_cm):
    x_px, y_px = SCREEN.to_slide_px(0.5 + x_cm / 53.1, np.full(len(x_cm), 0.5))
    return Gaze(np.arange(len(x_cm)) / 60, x_px, y_px)


@given(st.floats(-20, 20), st.floats(-5, 5))
def test_validation_accuracy_is_visual_angle(target_cm, error_cm):
    gaze = make_gaze(np.full(60, target_cm + error_cm))
    point = measure_point(gaze, SCREEN, (0.5 + target_cm / 53.1, 0.5), 0, 1)
    angle = math.atan((target_cm + error_cm) / 65) - math.atan(target_cm / 65)
    assert point.accuracy_deg == pytest.approx(abs(math.degrees(angle)), abs=1e-6)


def test_validation_reports_precision_loss_and_untracked_target():
    x_cm = 65 * math.tan(math.radians(0.1)) * (-1.0) ** np.arange(60)
    x_cm[10:25] = np.nan
    point = measure_point(make_gaze(x_cm), SCREEN, (0.5, 0.5), 0, 1)
    assert (point.precision_deg, point.lost_share) == pytest.approx((0.2, 0.25))
    untracked = measure_point(make_gaze(x_cm), SCREEN, (0.5, 0.5), 5, 6)
    assert (untracked.accuracy_deg, untracked.lost_share) == (None, 1)


@given(st.integers(-50, 300), st.sampled_from([1, 255, -3000]), st.sampled_from([250, 2000]))
def test_display_latency_is_measured_for_either_polarity(delay_ms, amplitude, rate_hz):
    time_s = np.arange(0, FLIPS_S[-1] + 1, 1 / rate_hz)
    elapsed_s = time_s[:, None] - FLIPS_S - delay_ms / 1000
    lit = ((elapsed_s >= 0) & (elapsed_s < 0.15)).any(axis=1)
    light = 40 + amplitude * (lit + np.random.default_rng(1).normal(0, 0.03, len(lit)))
    assert measure_display_latency(FLIPS_S, time_s, light).delay_ms == pytest.approx(
        delay_ms, abs=1
    )


@pytest.mark.parametrize("noise", [0, 1])
def test_display_latency_without_flashes_is_refused(noise):
    time_s = np.arange(0, 40, 1 / 250)
    with pytest.raises(GazewaveError, match="of 30 flashes"):
        measure_display_latency(
            FLIPS_S, time_s, np.random.default_rng(2).normal(0, noise, len(time_s))
        )
