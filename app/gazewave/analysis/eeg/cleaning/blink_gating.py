"""Separating a blink component's ocular activity from the brain and muscle activity in it.

A component's topography is fitted to its largest signal, the blinks. Above a few hertz its time
course is mostly other activity that leaks through the unmixing filter. Subtracting that with the
blink's topography injects it into channels that did not contain it.
"""

import numpy as np
from scipy import ndimage

from gazewave.analysis.eeg.cleaning import filtering
from gazewave.core.geometry import Array

# MNE's transition band ends at 8 Hz, the lower edge of alpha.
CROSSOVER_HZ = 6.0
_VELOCITY_THRESHOLD_SD = 3.0
_MAD_TO_SD = 1.4826
_MARGIN_S = 0.1
_RAMP_S = 0.1


def extract_ocular_activity(
    source_uv: Array, gaps: Array, rate_hz: float, bad_mask: Array
) -> Array:
    """Return the part of a blink component's time course `source_uv` that is to be subtracted.

    That is all of it while the eyes or eyelids move, and only the part below `CROSSOVER_HZ` in
    between. `source_uv` and `bad_mask` have shape (samples,) at `rate_hz`. `gaps` are filter
    boundaries. Samples in `bad_mask` affect no others.
    """
    taps = filtering.design_fir(rate_hz, 0, CROSSOVER_HZ)
    interpolated_uv = filtering.interpolate_bad_samples(source_uv, bad_mask, gaps, rate_hz)
    slow_uv = filtering.apply_filter(interpolated_uv[None], gaps, taps, detrend=False)[0]
    speed = np.abs(np.diff(slow_uv, prepend=slow_uv[0]))
    speed[gaps] = 0
    is_moving = speed > _VELOCITY_THRESHOLD_SD * _MAD_TO_SD * np.median(speed[~bad_mask])
    gate = ndimage.maximum_filter1d(is_moving, round((2 * _MARGIN_S + _RAMP_S) * rate_hz) | 1)
    gain = ndimage.uniform_filter1d(gate.astype(float), round(_RAMP_S * rate_hz) | 1)
    gain[bad_mask] = 1
    return slow_uv + gain * (source_uv - slow_uv)
