"""Eye event thresholds, tuned on labelled data by `tests/benchmarks/eye_events.py tune`.

The data are eight recordings of Lund2013 (Larsson et al. 2013), labelled by its coders MN and RA.
"""

from typing import NamedTuple


class DetectionThresholds(NamedTuple):
    """Each `*_noise` is a multiple of the local median. Of two thresholds, the larger applies."""

    start_deg_per_s: float = 30.0
    start_noise: float = 2.0
    end_deg_per_s: float = 10.0
    end_noise: float = 1.5
    # The sample at which the eye reverses is the last of the saccade.
    landing_s: float = 0.0027
    net_deg: float = 0.2
    refractory_s: float = 0.04
    pso_deg_per_s: float = 20.0
    pso_noise: float = 2.5
    pso_lull_s: float = 0.008
    pso_tail_s: float = 0.004
    lid_deg: float = 0.3


DEFAULT_THRESHOLDS = DetectionThresholds()
