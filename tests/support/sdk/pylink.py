"""The fake pylink under its real name, for a session that is not marked as simulated.

It contacts nothing. Its gaze oscillates around the centre of the screen at 1 Hz.
"""

import os
from pathlib import Path

import numpy as np

from gazewave.simulation.eyelink_host import SimulatedHostPc
from gazewave.simulation.eyelink_pylink import FakePylink
from gazewave.streams import lsl

_RATE_HZ = 1000


class _GazeFeed:
    def __init__(self):
        self._next_index = int(lsl.now_s() * _RATE_HZ)

    def pull_numbers(self):
        time_s = np.arange(self._next_index, int(lsl.now_s() * _RATE_HZ)) / _RATE_HZ
        self._next_index += len(time_s)
        rows = np.tile((0.5, 0.49, 3.5, 0), (len(time_s), 1))
        rows[:, 0] += 0.02 * np.sin(2 * np.pi * time_s)
        return rows, time_s


_simulator = FakePylink(
    SimulatedHostPc(_GazeFeed(), _RATE_HZ, Path(os.environ["STAND_IN_HOST_FOLDER"]))
)


def __getattr__(name):
    return getattr(_simulator, name)
