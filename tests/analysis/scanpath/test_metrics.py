from dataclasses import replace

import numpy as np
import pytest

from external_data import get_external_data
from gazewave.analysis.scanpath import metrics
from gazewave.analysis.scanpath.scores import score_scanpaths
from gazewave.core.grouping import group_by
from gazewave.formats.scanpath.coco_search18 import read_scanpaths
from synthetic_scanpaths import make_scanpath

CENTRE, ON_TARGET, LEFT, RIGHT = (255.5, 160), (255.5, 26.5), (50, 160), (450, 160)


def test_target_fixation_probability_is_a_mean_over_tasks_not_trials():
    quick = [make_scanpath([CENTRE, ON_TARGET])] * 3
    never = [make_scanpath([CENTRE, LEFT], task="other")]
    assert metrics.compute_target_fixation_probability(quick + never).tolist() == [0] + [0.5] * 6
    assert metrics.compute_probability_mismatch(quick, never) == 6
    assert (
        metrics.compute_probability_mismatch(quick, [make_scanpath([CENTRE], target=None)]) is None
    )


def test_scanpath_ratio_stops_at_the_first_hit():
    detour = make_scanpath([CENTRE, (255.5, 226.75), ON_TARGET, LEFT])
    assert metrics.compute_scanpath_ratio(detour) == pytest.approx(0.5)
    assert metrics.compute_scanpath_ratio(make_scanpath([CENTRE, (255.5, 42)])) == 1
    assert metrics.compute_scanpath_ratio(make_scanpath([CENTRE, LEFT])) is None
    assert metrics.compute_scanpath_ratio(make_scanpath([ON_TARGET, CENTRE])) is None


def test_sequence_score_equals_worked_example():
    first = make_scanpath([CENTRE, LEFT, RIGHT, ON_TARGET, LEFT], subject=1)
    second = make_scanpath([CENTRE, RIGHT, ON_TARGET], subject=2)
    scorers = metrics.make_sequence_scorers([first, second])
    assert (
        score_scanpaths([first, second], [first, second], scorers=scorers)["sequence_score"] == 0.75
    )
    assert score_scanpaths([first], [first], scorers=scorers)["sequence_score"] is None


def test_metrics_on_public_study_equal_independent_values():
    human_scanpaths = read_scanpaths(get_external_data("stroop/fixation_data.json"))
    by_task = group_by(human_scanpaths, lambda trial: trial.task)
    areas = {
        task: metrics.compute_target_fixation_probability(trials).sum()
        for task, trials in by_task.items()
    }
    assert areas == pytest.approx({"congruent": 2.55, "incongruent": 3.16}, abs=0.01)
    scorers = metrics.make_sequence_scorers(human_scanpaths)
    assert score_scanpaths(human_scanpaths, human_scanpaths, scorers=scorers)[
        "sequence_score"
    ] == pytest.approx(0.46, abs=0.01)

    def make_direct_scanpath(trial):
        x_px, y_px = np.array([(256, 160), trial.target.centre_px]).T
        return replace(trial, subject="jump", x_px=x_px, y_px=y_px)

    jumps = list(map(make_direct_scanpath, human_scanpaths))
    assert metrics.compute_probability_mismatch(jumps, human_scanpaths) == pytest.approx(
        3.2, abs=0.05
    )
    assert score_scanpaths(jumps, human_scanpaths, scorers=scorers)[
        "sequence_score"
    ] == pytest.approx(0.43, abs=0.01)
