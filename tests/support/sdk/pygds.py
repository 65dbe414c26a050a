"""The g.Nautilus simulator under pygds's own name, with the real module's start-up behaviour.

It contacts nothing. Its first electrode has an offset of 300 mV, as a dry one may.
"""

import os
from pathlib import Path

import numpy as np

from gazewave.simulation.nautilus import FakePygds
from gazewave.streams import lsl

_RATE_HZ = 250
_DEFAULT_DIRECTORY = Path(os.environ["USERPROFILE"], "Documents/gtec/gNEEDaccessClientAPI/C")
OpenDevices = None


class _EegFeed:
    def __init__(self):
        self._next_index = int(lsl.now_s() * _RATE_HZ)

    def pull_numbers(self):
        time_s = np.arange(self._next_index, int(lsl.now_s() * _RATE_HZ)) / _RATE_HZ
        self._next_index += len(time_s)
        rows = np.zeros((len(time_s), 66))
        rows[:, :64] = 10 * np.sin(2 * np.pi * 10 * time_s)[:, None]
        rows[:, 0] += 300_000
        return rows, time_s


def Initialize(gds_headers=(_DEFAULT_DIRECTORY / "GDSClientAPI_gNautilus.h",)):
    global OpenDevices
    for path in gds_headers:
        if not Path(path).exists():
            return False
        with open(path) as header:  # noqa: PTH123  With the default encoding, as pygds does.
            header.read()
    OpenDevices = {}
    return True


Initialize()
_simulator = FakePygds(_EegFeed())


def __getattr__(name):
    return getattr(_simulator, name)
