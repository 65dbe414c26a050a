import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import features

from gazewave.core.errors import GazewaveError
from gazewave.protocols.fonts import load_font
from gazewave.protocols.scene import render_scene
from gazewave.protocols.stroop.gaze import Stroop, get_target_box
from gazewave.protocols.stroop.keys import StroopKeys

GERMAN = {"words": "red: ROT, green: GRÜN, blue: BLAU, yellow: GELB"}


def plan_task_trials(protocol, group="A"):
    return [trial for trial in protocol.plan_trials("01", group, 1) if not trial.practice]


@given(st.sampled_from([Stroop, StroopKeys]), st.integers(1, 200), st.integers(0, 1000))
def test_conditions_and_pairs_are_balanced(protocol_type, trial_count, seed):
    task = plan_task_trials(protocol_type(trials=trial_count, seed=seed))
    assert [trial.number for trial in task] == list(range(1, trial_count + 1))
    conditions = Counter(trial.condition for trial in task)
    assert len(conditions) == min(trial_count, 2 if protocol_type is Stroop else 3)
    assert np.ptp(list(conditions.values())) <= 1
    for condition in conditions:
        slide_counts = Counter(trial.slide for trial in task if trial.condition == condition)
        assert np.ptp(list(slide_counts.values())) <= 1


def test_default_plan_has_practice_then_20_trials_of_11_pairs():
    trials = Stroop().plan_trials("01", "A", 1)
    assert [trial.practice for trial in trials] == [True] * 2 + [False] * 20
    assert len({trial.slide for trial in trials[2:]}) == 11


def test_keys_task_balances_inks_within_conditions():
    cells = Counter(
        (trial.condition, trial.facts["ink"]) for trial in plan_task_trials(StroopKeys())
    )
    assert (len(cells), set(cells.values())) == (12, {12})


@pytest.mark.parametrize(("group", "key"), [("A", "d"), ("B", "k")])
def test_legend_shows_expected_key_for_each_group(group, key):
    protocol = StroopKeys()
    red = next(trial for trial in plan_task_trials(protocol, group) if trial.facts["ink"] == "red")
    assert red.facts["right_key"] == key
    legend = {button.text: button.fill for button in protocol.make_legend(red)}
    assert (list(legend), legend[key.upper()]) == (list("DFJK"), protocol.colours["red"])


def test_trial_order_depends_on_seed_participant_and_run():
    def get_order(seed=0, participant="01", run=1):
        return tuple(trial.slide for trial in Stroop(seed=seed).plan_trials(participant, "A", run))

    assert get_order() == get_order()
    assert len({get_order(), get_order(seed=1), get_order(participant="02"), get_order(run=2)}) == 4


@pytest.mark.parametrize(
    ("preset", "group", "y_px"),
    [("gazewave", "A", 10), ("gazewave", "B", 276), ("thesis", "B", 10)],
)
def test_group_b_has_the_buttons_swapped_except_as_in_the_thesis(preset, group, y_px):
    assert (
        get_target_box(plan_task_trials(Stroop(preset=preset), group)[0].regions, "congruent").y_px
        == y_px
    )


@pytest.mark.parametrize(
    "changes",
    [{}, GERMAN, {"colours": "красный: red, синий: blue"}, {"colours": "אדום: red, כחול: blue"}],
)
def test_regions_match_rendered_pixels_in_any_language(changes):
    if "אדום" in str(changes) and not features.check("raqm"):
        pytest.skip("Right-to-left text needs FriBiDi.")
    protocol = Stroop().copy_with(changes, "here")
    for trial in {trial.slide: trial for trial in plan_task_trials(protocol)}.values():
        pixels = np.asarray(render_scene(protocol.slide(trial), zoom=3)).astype(int)
        y_px, x_px = np.array(np.nonzero(np.ptp(pixels, axis=2) > 40)) / 3
        rendered_box = (x_px.min(), y_px.min(), np.ptp(x_px), np.ptp(y_px))
        np.testing.assert_allclose(rendered_box, trial.regions[-1].box, atol=2)
        top_y_px, top_x_px = np.array(np.nonzero(pixels[: 3 * 80, :, 0] > 200)) / 3
        rendered_box = (top_x_px.min(), top_y_px.min(), np.ptp(top_x_px), np.ptp(top_y_px))
        np.testing.assert_allclose(rendered_box, (181, 10, 149, 33), atol=0.5)


@pytest.mark.parametrize(
    ("protocol_type", "changes", "message"),
    [
        (Stroop, {"trails": "4"}, "Did you mean trials"),
        (Stroop, {"trials": "four"}, "trials is 'four'"),
        (Stroop, {"trials": "0"}, "greater than or equal to 1"),
        (Stroop, {"slide_s": "nan"}, "finite"),
        (Stroop, {"slide_s": "1", "answer_dwell_s": "2"}, "shorter than slide_s"),
        (Stroop, {"instructions": "long " * 300}, "fit on the slide"),
        (Stroop, {"colours": "红: red, 蓝: blue"}, "has no [红蓝].*font"),
        (Stroop, {"font": "absent.ttf"}, "absent.ttf cannot be read"),
        (Stroop, {"colours": "red: red, ../blue: blue"}, "its own name"),
        (Stroop, {"colours": "red: red, blue: reddish"}, "#rrggbb"),
        (Stroop, {"colours": "red: red, blue: #f00"}, "must differ"),
        (Stroop, {"words": "red: ROT"}, "none for green"),
        (Stroop, {"correct_label": "THE TWO ARE THE SAME"}, "too wide"),
        (StroopKeys, {"keys": "d, f"}, "each of the 4 colours"),
        (StroopKeys, {"keys": "d, f, j, escape"}, "a letter"),
        (StroopKeys, {"neutral_words": "CUP, red"}, "must all differ"),
    ],
)
def test_invalid_setting_is_refused_by_name(protocol_type, changes, message):
    with pytest.raises(GazewaveError, match=message):
        plan_task_trials(protocol_type().copy_with(changes, "here"))


def test_study_font_file_is_not_kept_open(tmp_path):
    """On Windows the study could not be moved."""
    shutil.copy(load_font("", 12).path, tmp_path / "own.ttf")
    protocol = Stroop(font="own.ttf").resolve_paths(tmp_path)
    trial = plan_task_trials(protocol)[0]
    rendered = render_scene(protocol.slide(trial))
    (tmp_path / "own.ttf").write_bytes(bytes((tmp_path / "own.ttf").stat().st_size))
    assert render_scene(protocol.slide(trial)) == rendered == render_scene(Stroop().slide(trial))
