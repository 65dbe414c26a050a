"""Bad channels and ICA components that EEG cleaning detected, and manual overrides of them."""

import contextlib
import statistics
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from gazewave.core.settings import Settings

ChannelFault = Literal["missing", "marked bad", "railed", "flat", "mains", "noisy"]
ComponentKind = Literal["blink", "saccade", "heartbeat", "other"]
_MIN_TOPOGRAPHY_CORRELATION = 0.9
_MIN_COMMON_CHANNEL_COUNT = 8


class ChannelFinding(Settings):
    """The result of bad-channel detection for one channel."""

    label: str
    # The final state after overrides, and the automatic result.
    bad: bool
    auto_bad: bool
    fault: ChannelFault | None = None
    # The reason for the automatic result, as a sentence. Empty for a good channel.
    reason: str = ""
    # Power relative to the median channel, at 1–20 Hz and at 20–40 Hz.
    low_db: float | None = None
    high_db: float | None = None
    mains_uv: float | None = None
    # To the right and towards the back, in radii of the ring through Fpz, T7, Oz and T8.
    position: tuple[float, float] | None = None

    @property
    def max_deviation_db(self) -> float | None:
        """The band power, `low_db` or `high_db`, with the larger magnitude."""
        deviations_db = (db for db in (self.low_db, self.high_db) if db is not None)
        return max(deviations_db, key=abs, default=None)


class ComponentFinding(Settings):
    """The classification of one ICA component."""

    # One-based, by decreasing variance.
    number: int
    kind: ComponentKind
    # The final state after overrides, and the automatic result.
    removed: bool
    auto_removed: bool
    # The reason for the automatic result, as a sentence with the measured value.
    reason: str
    # The fraction of the good channels' variance above 1 Hz.
    variance_share: float
    # The topography on the good channels, scaled so that the largest weight is 1.
    weights: dict[str, float]


class ComponentOverride(Settings):
    """A manual decision on an ICA component, identified by its topography."""

    weights: dict[str, float]
    remove: bool


class Overrides(Settings):
    """Manual decisions that replace the automatic results of EEG cleaning."""

    # Whether each channel is bad, by label.
    channels: dict[str, bool] = Field(default_factory=dict)
    # If two overrides match one component, the later one applies.
    components: tuple[ComponentOverride, ...] = ()


def match_topography(
    weights: Mapping[str, float], topographies: Sequence[Mapping[str, float]]
) -> int | None:
    """Return the index in `topographies` of the match for `weights`, ignoring sign and scale.

    Returns None if none correlates strongly enough, or if the match is ambiguous.
    """
    correlations = [0.0] * len(topographies)
    for index, topography in enumerate(topographies):
        common_labels = [label for label in topography if label in weights]
        if len(common_labels) >= _MIN_COMMON_CHANNEL_COUNT:
            with contextlib.suppress(statistics.StatisticsError):
                pair = ([side[label] for label in common_labels] for side in (weights, topography))
                correlations[index] = abs(statistics.correlation(*pair))
    second_best, best = sorted((0, 0, *correlations))[-2:]
    # With two similar correlations, the wrong component might be removed.
    is_unambiguous = best >= _MIN_TOPOGRAPHY_CORRELATION and 1 - second_best > 2 * (1 - best)
    return correlations.index(best) if is_unambiguous else None
