"""Detect from Atari frames whether the emulator averaged each frame with the previous one."""

from collections.abc import Callable

import numpy as np

from gazewave.core.atari import FrameArray

_PROBE_COUNT = 60
# The emulator weights the brighter of two values by this, then picks the nearest palette colour.
_BRIGHTER_WEIGHT = 0.77
_BLEND_TOLERANCE = 40
# Frames are averaged if the ratio of blended to flickering pixels exceeds this.
_MIN_BLEND_RATIO = 0.25


def is_frame_averaged(get_frame: Callable[[int], FrameArray], frame_count: int) -> bool:
    """Return whether the `frame_count` RGB frames from `get_frame` appear colour-averaged."""
    blend_fraction, flicker_fraction = measure_averaging(get_frame, frame_count)
    return blend_fraction > flicker_fraction * _MIN_BLEND_RATIO


def measure_averaging(
    get_frame: Callable[[int], FrameArray], frame_count: int
) -> tuple[float, float]:
    """Return the fractions of changing pixels that show a blend and that flicker.

    Triplets of consecutive frames are read with `get_frame`, evenly spaced over `frame_count`. With
    averaging, a pixel changes from one colour to another through their blend, and a colour that
    lasts a single frame is hidden.
    """
    if frame_count < 3:
        return 0.0, 0.0
    fractions = []
    for start in np.unique(np.linspace(0, frame_count - 3, _PROBE_COUNT, dtype=int)):
        triplet = np.stack([get_frame(start + offset).reshape(-1, 3) for offset in range(3)])
        changed_pixels = np.unique(
            np.flatnonzero((triplet[0] != triplet[1]) | (triplet[1] != triplet[2])) // 3
        )
        if len(changed_pixels):
            previous, current, following = triplet[:, changed_pixels].astype(int)
            expected_blend = np.minimum(previous, following) + _BRIGHTER_WEIGHT * np.abs(
                previous - following
            )
            ends_differ = (previous != following).any(axis=1)
            middle_is_distinct = (previous != current).any(axis=1) & (current != following).any(
                axis=1
            )
            matches_blend = np.abs(current - expected_blend).max(axis=1) < _BLEND_TOLERANCE
            fractions.append(
                ((ends_differ & middle_is_distinct & matches_blend).mean(), (~ends_differ).mean())
            )
    blend_fraction, flicker_fraction = np.mean(fractions, axis=0) if fractions else (0, 0)
    return float(blend_fraction), float(flicker_fraction)
