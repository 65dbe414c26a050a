"""The feed that carries the simulated participant's signals to a fake SDK in a bridge process.

The simulated rig publishes the device's input as a private LSL stream, whose last channel is the
fault to simulate.
"""

from enum import IntEnum
from typing import Protocol

from gazewave.core.geometry import Array

# The simulated monitor changes this long after each flip.
DISPLAY_LATENCY_S = 0.02


class SimulatedFault(IntEnum):
    """The device faults that can be simulated."""

    NONE = 0
    # Samples are dropped without an error.
    STALL = 1
    # The last sample repeats at the full rate.
    FREEZE = 2
    # Calls fail until the fault ends, and the device's clock then restarts.
    UNPLUG = 3


class Feed(Protocol):
    """The part of `lsl.Inlet` that a fake SDK uses.

    An EEG row has 64 electrodes in µV, the photodiode as 0 or 1, and the fault. A gaze row has x
    and y in fractions of the screen and the pupil diameter in mm (all NaN during a blink), and the
    fault.
    """

    def pull_numbers(self) -> tuple[Array, Array]:
        """Return the new rows and their true times on the LSL clock, without blocking."""
