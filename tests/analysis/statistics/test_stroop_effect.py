import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gazewave.analysis.statistics.stroop_effect import compute_stroop_effect


def make_trials(*rows):
    return pd.DataFrame(rows, columns=["participant", "condition", "outcome", "latency_s"])


def test_stroop_effect_weights_participants_equally_and_uses_correct_latencies():
    effect = compute_stroop_effect(
        make_trials(
            *[("a", "congruent", "correct", "0.5")] * 9,
            ("a", "incongruent", "correct", "0.6"),
            ("a", "incongruent", "error", "0.1"),
            ("a", "incongruent", "unanswered", "n/a"),
            ("b", "congruent", "correct", "0.7"),
            ("b", "incongruent", "correct", "1.0"),
            ("c", "congruent", "correct", "0.3"),
        )
    )
    paired = stats.ttest_rel([600, 1000], [500, 700]).confidence_interval()
    assert effect.slower_ms == pytest.approx((200, *paired, 2))
    assert effect.more_errors_percent.mean == 25
    assert effect.latency_ms["congruent"].mean == pytest.approx(500)
    assert effect.slower_ms_by_participant["b"] == pytest.approx((300, None, None, 2))


def test_stroop_effect_intervals_have_nominal_coverage():
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        rows = [
            (participant, condition, "correct", rng.normal(0.6 + cost_s, 0.1))
            for participant in range(5)
            for condition, cost_s in (("congruent", 0), ("incongruent", 0.15))
            for _ in range(6)
        ]
        effect = compute_stroop_effect(make_trials(*rows))
        estimates = (effect.slower_ms, *effect.slower_ms_by_participant.values())
        covered += [estimate.low < 150 < estimate.high for estimate in estimates]
    assert 0.92 < np.mean(covered) < 0.98


def test_stroop_effect_missing_condition_gives_none():
    assert compute_stroop_effect(make_trials(("a", "free", "viewed", "n/a"))) is None
    assert compute_stroop_effect(make_trials(("a", "congruent", "correct", "0.5"))) is None
