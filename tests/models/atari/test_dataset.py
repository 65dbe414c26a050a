from types import SimpleNamespace

import numpy as np

from gazewave.core.atari import UNKNOWN_VALUE
from gazewave.models.atari.dataset import FrameDataset


def make_trial_arrays(actions):
    return SimpleNamespace(steps=SimpleNamespace(action=np.array(actions, np.int8)))


def test_previous_actions_at_segment_starts_come_from_the_same_trial():
    first_trial = make_trial_arrays([1, 2, 3])
    second_trial = make_trial_arrays([4, 5, 6, 7])
    dataset = FrameDataset([(first_trial, range(3)), (second_trial, range(2, 4))])
    assert dataset.get_previous_actions(np.arange(5)).tolist() == [UNKNOWN_VALUE, 1, 2, 5, 6]
