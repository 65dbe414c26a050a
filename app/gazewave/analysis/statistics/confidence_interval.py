"""The mean of a sample, with its confidence interval."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A mean of `size` values with its 95% confidence interval, which is None for one value."""

    mean: float
    low: float | None
    high: float | None
    size: int


def estimate_mean(values: ArrayLike) -> Estimate:
    """Return the mean of the finite `values`, with a 95% interval from Student's t distribution."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    mean = float(values.mean())
    count = len(values)
    if count < 2:
        return Estimate(mean, None, None, count)
    # The 97.5th percentile of t bounds a two-sided 95% interval.
    half_width = float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count))
    return Estimate(mean, mean - half_width, mean + half_width, count)
