"""The Stroop effect: the cost in latency and accuracy when word and ink colour are incongruent."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from gazewave.analysis.statistics.confidence_interval import Estimate, estimate_mean
from gazewave.core.geometry import Array

CONDITIONS = ("congruent", "neutral", "incongruent")


class StroopEffect(NamedTuple):
    """Means with 95% confidence intervals."""

    # Over participants, by condition.
    latency_ms: dict[str, Estimate]
    errors_percent: dict[str, Estimate]
    # Incongruent minus congruent, over the participants who have both.
    slower_ms: Estimate
    more_errors_percent: Estimate
    # Over each participant's trials.
    slower_ms_by_participant: dict[str, Estimate]


def compute_stroop_effect(trials: pd.DataFrame) -> StroopEffect | None:
    """Return the Stroop effect in the included `trials`, or None if a condition is missing.

    Latencies are those of correct responses, untrimmed. Errors are a percentage of the answered
    trials. Participants have equal weight.
    """
    answered = trials[trials.outcome.isin(("correct", "error"))]
    answered = answered.assign(
        latency_ms=1000 * answered.latency_s.astype(float),
        wrong=100.0 * (answered.outcome == "error"),
    )
    correct = answered[answered.outcome == "correct"]
    latency = correct.groupby(["participant", "condition"]).latency_ms.mean().unstack()
    errors = answered.groupby(["participant", "condition"]).wrong.mean().unstack()
    if not {"congruent", "incongruent"} <= set(latency):
        return None
    latency_differences = (latency.incongruent - latency.congruent).dropna()
    if latency_differences.empty:
        return None
    latencies_ms = {
        key: group.latency_ms.to_numpy()
        for key, group in correct.groupby(["participant", "condition"])
    }
    return StroopEffect(
        {name: estimate_mean(latency[name].to_numpy()) for name in CONDITIONS if name in latency},
        {name: estimate_mean(errors[name].to_numpy()) for name in CONDITIONS if name in errors},
        estimate_mean(latency_differences.to_numpy()),
        estimate_mean((errors.incongruent - errors.congruent).to_numpy()),
        {
            participant: _estimate_difference(
                latencies_ms[participant, "incongruent"], latencies_ms[participant, "congruent"]
            )
            for participant in latency_differences.index
        },
    )


def _estimate_difference(incongruent: Array, congruent: Array) -> Estimate:
    """Return the difference of the means, with a 95% interval from Welch's t-test."""
    mean = float(incongruent.mean() - congruent.mean())
    count = len(incongruent) + len(congruent)
    if min(len(incongruent), len(congruent)) < 2 or not (np.ptp(incongruent) and np.ptp(congruent)):
        return Estimate(mean, None, None, count)
    low, high = stats.ttest_ind(incongruent, congruent, equal_var=False).confidence_interval()
    return Estimate(mean, float(low), float(high), count)
