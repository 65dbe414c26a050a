"""Detect responses by gaze: the first dwell on one of several regions."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gazewave.core.geometry import Box, Gaze

# A dwell continues across a blink if the gaze is in the same region before and after it.
MAX_BLINK_S = 0.5


class Dwell(NamedTuple):
    """The label of a dwell's region, and the time of its first sample."""

    label: str
    entered_s: float


def find_first_dwell(gaze: Gaze, regions: Mapping[str, Box], dwell_s: float) -> Dwell | None:
    """Return the earliest dwell of `gaze` in one of `regions` that lasts at least `dwell_s`."""
    is_tracked = np.isfinite(gaze.x_px) & np.isfinite(gaze.y_px)
    time_s, x_px, y_px = (values[is_tracked] for values in gaze)
    is_continuous = np.diff(time_s) < MAX_BLINK_S
    dwells = []
    for label, box in regions.items():
        is_inside = box.contains(x_px, y_px)
        is_dwelling = is_inside[:-1] & is_inside[1:] & is_continuous
        edges = np.flatnonzero(np.diff(is_dwelling, prepend=False, append=False))
        entered_s, exited_s = time_s[edges[::2]], time_s[edges[1::2]]
        # The tolerance prevents rounding from making 18 intervals of 1/60 s shorter than 0.3 s.
        onsets_s = entered_s[exited_s - entered_s >= dwell_s - 1e-6]
        if len(onsets_s):
            dwells.append(Dwell(label, float(onsets_s[0])))
    return min(dwells, key=lambda dwell: dwell.entered_s, default=None)


def has_tracking_gap(gaze: Gaze, start_s: float, end_s: float) -> bool:
    """Return whether `gaze` has a gap between `start_s` and `end_s` that could hide a dwell."""
    time_s, x_px, _ = gaze.crop(start_s, end_s)
    gaps_s = np.diff(time_s[np.isfinite(x_px)], prepend=start_s, append=end_s)
    return bool(gaps_s.max() >= MAX_BLINK_S)
