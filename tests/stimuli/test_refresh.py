import math

import pytest

from gazewave.stimuli.refresh import measure_refresh_interval_s


def simulate_screen(drawing_ms, frame_ms=None):
    """Return a measuring function whose calls take the successive draw times `drawing_ms`."""
    durations_ms = iter(drawing_ms)

    def measure_interval_s(sleep_s):
        ready_ms = next(durations_ms) + 1000 * sleep_s
        return (math.ceil(ready_ms / frame_ms) * frame_ms if frame_ms else ready_ms) / 1000

    return measure_interval_s


@pytest.mark.parametrize("drawing_ms", [[1] * 5, [20, 1, 1, 1, 1], [1, 20, 1, 1, 40]])
def test_refresh_interval_with_vsync_is_measured_despite_load_spike(drawing_ms):
    assert measure_refresh_interval_s(simulate_screen(drawing_ms, 1000 / 60)) == pytest.approx(
        1 / 60
    )


@pytest.mark.parametrize(
    "drawing_ms", [[2.5] * 5, [2.5, 1.5, 2.5, 2.5, 2.5], [2.5, 1.5, 1.5, 1.5, 1.5], [0.5] * 5]
)
def test_refresh_interval_without_vsync_is_none(drawing_ms):
    assert measure_refresh_interval_s(simulate_screen(drawing_ms)) is None
