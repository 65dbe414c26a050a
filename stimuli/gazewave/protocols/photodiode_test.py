"""The photodiode test, which measures the display latency from a marker to the screen change."""

import random
from collections.abc import Sequence

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.settings import Settings
from gazewave.protocols.scene import Scene
from gazewave.protocols.stage import Stage, present_scene, wait_until_time

_FLASH_S = 0.15
_INTERVAL_RANGE_S = (0.35, 0.5)
_MIN_LATENCY_S = -0.1
_MAX_LATENCY_S = 0.35
_MIN_DETECTED_FRACTION = 0.8


class DisplayLatency(Settings):
    """The median display latency over the detected flashes."""

    delay_ms: float
    # The range from the shortest latency to the longest.
    spread_ms: float
    flashes: int

    @property
    def text(self) -> str:
        """The result as a sentence."""
        return (
            f"Display latency is {self.delay_ms:.1f} ms (median of {self.flashes} "
            f"flashes, range {self.spread_ms:.1f} ms)."
        )


def present_flashes(stage: Stage, scene: Scene, flash_count: int) -> list[float]:
    """Flash the photodiode patch over `scene` on `stage`, and return the `flash_count` flip times.

    Random intervals keep the flashes from locking to the phase of the amplifier's samples.
    """
    rng = random.Random(0)
    flips_s = []
    for _ in range(flash_count):
        wait_until_time(stage, present_scene(stage, scene, "gap") + rng.uniform(*_INTERVAL_RANGE_S))
        flips_s.append(present_scene(stage, scene, "flash"))
        wait_until_time(stage, flips_s[-1] + _FLASH_S)
    wait_until_time(stage, present_scene(stage, scene, "gap") + _MAX_LATENCY_S)
    return flips_s


def measure_display_latency(
    flips_s: Sequence[float], time_s: Array, luminance: Array
) -> DisplayLatency:
    """Measure the latency from `flips_s` to the edges of `luminance`, sampled at `time_s`.

    `luminance` may be analogue or digital, and may rise or fall when the patch is lit.
    """
    is_usable = np.isfinite(luminance) & (time_s > flips_s[0] - _INTERVAL_RANGE_S[0])
    time_s = time_s[is_usable]
    luminance = luminance[is_usable].astype(float)
    delays_s = []
    if len(luminance):
        # The patch is dark for most of the time.
        deviation = np.abs(luminance - np.median(luminance))
        # The 90th percentile is the level of a flash, and the threshold is half of it.
        is_lit = deviation > np.percentile(deviation, 90) / 2
        edge_indices = np.flatnonzero(is_lit[1:] & ~is_lit[:-1])
        edges_s = (time_s[edge_indices] + time_s[edge_indices + 1]) / 2
        for flip_s in flips_s:
            candidates_s = edges_s[
                (edges_s > flip_s + _MIN_LATENCY_S) & (edges_s < flip_s + _MAX_LATENCY_S)
            ]
            # More than one edge indicates noise or backlight flicker.
            delays_s += [candidates_s[0] - flip_s] if len(candidates_s) == 1 else []
    if len(delays_s) < _MIN_DETECTED_FRACTION * len(flips_s):
        raise GazewaveError(
            f"The photodiode detected {len(delays_s)} of {len(flips_s)} flashes. Attach it over "
            "the patch, set the screen to full brightness, and check photodiode_channel."
        )
    return DisplayLatency(
        delay_ms=round(1000 * float(np.median(delays_s)), 1),
        spread_ms=round(1000 * float(np.ptp(delays_s)), 1),
        flashes=len(delays_s),
    )
