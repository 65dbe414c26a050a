import numpy as np
import pytest

from gazewave.core.geometry import Box, Gaze
from gazewave.protocols.dwell import find_first_dwell

REGIONS = {"up": Box(0, 0, 10, 10), "down": Box(0, 90, 10, 10)}
UP = 5
MIDDLE = 50
DOWN = 95
LOST = np.nan


def make_gaze(*dwells):
    y_px = np.concatenate(
        [np.full(sample_count, float(position_px)) for position_px, sample_count in dwells]
    )
    return Gaze(np.arange(len(y_px)) / 60, 0 * y_px + 5, y_px)


@pytest.mark.parametrize(
    ("dwells", "expected"),
    [
        ([(MIDDLE, 30), (UP, 19)], ("up", 0.5)),
        ([(MIDDLE, 30), (UP, 18)], None),
        ([(UP, 12), (DOWN, 30), (UP, 30)], ("down", 0.2)),
        ([(UP, 12), (MIDDLE, 6), (UP, 12)], None),
        ([(MIDDLE, 6), (UP, 6), (LOST, 10), (UP, 6)], ("up", 0.1)),
        ([(UP, 6), (LOST, 60), (UP, 6)], None),
        ([(LOST, 60)], None),
    ],
)
def test_first_dwell_is_earliest_of_300_ms(dwells, expected):
    assert find_first_dwell(make_gaze(*dwells), REGIONS, 0.3) == expected
