import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from external_data import get_external_data
from gazewave import api
from gazewave.analysis.scanpath import eeg_controls as question
from gazewave.analysis.scanpath.folds import make_folds
from gazewave.analysis.scanpath.metrics import compute_information_gains, find_mean_shift_centres
from gazewave.analysis.scanpath.multimatch import compute_multimatch
from gazewave.analysis.scanpath.scores import TrialPrediction, score_predictions, score_scanpaths
from gazewave.cli.main import main
from gazewave.core.scanpath import Scanpath, Slide
from simulated_scores import measure_coverage
from synthetic_scanpaths import make_entries, make_scanpath, write_json_file


@given(st.integers(0, 10**6), st.integers(3, 14), st.integers(3, 14))
def test_multimatch_equals_multimatch_gaze(seed, first_length, second_length):
    import multimatch_gaze

    rng = np.random.default_rng(seed)
    rows = [rng.uniform((0, 0, 50), (512, 320, 900), (n, 3)) for n in (first_length, second_length)]
    paths = [Scanpath(Slide("s"), 1, "t", None, *fixations.T) for fixations in rows]
    records = [
        np.rec.fromarrays(fixations.T, names="start_x,start_y,duration") for fixations in rows
    ]
    expected = multimatch_gaze.docomparison(*records, screensize=[512, 320])
    np.testing.assert_allclose(
        compute_multimatch(paths, np.array([[0, 1]]))[0], expected, atol=1e-9
    )


def test_information_gain_is_relative_to_uniform_and_nan_off_slide():
    maps = np.full((3, 20, 32), 1 / 640)
    maps[0] = 0.5 / 639
    maps[0, 1, 2] = 0.5
    gains = compute_information_gains(
        make_scanpath([(9, 9), (40, 20), (600, 9), (512, 320)]), np.r_[maps, maps[:1]]
    )
    np.testing.assert_allclose(gains, (np.log2(320), np.nan, 0), atol=1e-9)


def test_score_command_on_public_study_gives_expected_values(capsys):
    file = str(get_external_data("stroop/fixation_data.json"))
    assert main(["score", file, file, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    by_condition = [
        condition_scores["tfp_auc"] for condition_scores in scores["by_condition"].values()
    ]
    assert by_condition == pytest.approx([2.55, 3.16], abs=0.005)
    assert (scores["probability_mismatch"], round(scores["sequence_score"], 2)) == (0, 0.46)
    low, high = scores["intervals"]["tfp_auc"]
    assert low < scores["tfp_auc"] == scores["human_tfp_auc"] < high


def test_score_direct_saccade_equals_worked_example(tmp_path):
    human_entries = make_entries(participant_count=1)
    jumps = [e | {key: e[key][::3] for key in "XYT"} for e in human_entries]
    scores = api.score(
        write_json_file(tmp_path / "p.json", jumps),
        write_json_file(tmp_path / "h.json", human_entries),
    )
    assert (scores["tfp_auc"], scores["human_tfp_auc"], scores["probability_mismatch"]) == (6, 4, 2)
    assert (scores["sequence_score"], scores["pairs"], scores["pairs_without_multimatch"]) == (
        0.5,
        4,
        4,
    )
    assert scores["multimatch"]["shape"] is None and scores["intervals"] == {}


def test_score_files_without_common_slide_raises(tmp_path):
    others = write_json_file(tmp_path / "p.json", [e | {"name": "x"} for e in make_entries()])
    with pytest.raises(api.GazewaveError, match="no slide and task in common"):
        api.score(others, write_json_file(tmp_path / "h.json", make_entries()))


def test_folds_by_slide_keep_a_word_and_ink_together(shared_demo):
    trials = api.datasets(shared_demo.root)["simulated"]
    words = [
        {r.label for n in fold for r in trials[n].slide.regions if r.kind == "word"}
        for fold in make_folds(trials, "slide", 4)
    ]
    assert sum(map(len, words)) == len(set().union(*words)) < len({t.slide.name for t in trials})


@given(st.integers(0, 10**6), st.integers(1, 25))
def test_mean_shift_equals_scikit_learn(seed, count):
    from sklearn.cluster import MeanShift

    points = np.random.default_rng(seed).uniform(0, 300, (count, 2))
    np.testing.assert_allclose(
        find_mean_shift_centres(points, 64), MeanShift(bandwidth=64).fit(points).cluster_centers_
    )


def test_consistency_intervals_with_dependent_pairs_cover_true_value():
    rng, estimates = np.random.default_rng(0), []
    for _ in range(60):
        centres = rng.normal((256, 160), 35, (10, 2))
        human_scanpaths = [
            make_scanpath(rng.normal(centre, 15, (4, 2)), None, subject=n)
            for n, centre in enumerate(centres)
        ]
        scores = score_scanpaths(human_scanpaths, human_scanpaths)
        estimates.append((scores["multimatch"]["position"], *scores["intervals"]["position"]))
    means, lows, highs = np.array(estimates).T
    assert ((lows < means.mean()) & (means.mean() < highs)).mean() > 0.85


def test_intervals_with_three_participants_cover_true_values():
    """The bound allows for 120 studies. `tests/benchmarks/interval_coverage.py` runs 1,000."""
    coverage = measure_coverage(participant_count=3, study_count=120, slide_count=3)
    assert {"gain_bits", "tfp_auc", "sequence_score", "position"} <= coverage.keys()
    assert np.mean(list(coverage.values())) >= 0.95
    assert min(coverage.values()) >= 0.9


def test_interval_of_mean_is_students_t_times_jackknife_error():
    trials = [make_scanpath([(1, 1), (9, 9)], subject=subject) for subject in range(3)]
    gains_bits = (1.0, 2.0, 6.0)
    predictions = [
        TrialPrediction(t, [t], np.array([g])) for t, g in zip(trials, gains_bits, strict=True)
    ]
    # The means without each participant are 4, 3.5 and 1.5, and t(2) is 4.3027.
    margin = 4.3027 * np.sqrt(1**2 + 0.5**2 + 1.5**2)
    interval = score_predictions(predictions, has_durations=False)["intervals"]["gain_bits"]
    assert interval == pytest.approx([3 - margin, 3 + margin], abs=1e-3)


def test_score_external_predictions_use_human_target_and_get_no_false_interval(tmp_path):
    human = write_json_file(tmp_path / "h.json", make_entries())
    predictions = [
        e | {"subject": "model", "bbox": None, "predicted_by": "x"} for e in make_entries(seed=1)
    ]
    scores = api.score(write_json_file(tmp_path / "p.json", predictions), human)
    assert scores["tfp_auc"] == 4 and "tfp_auc" not in scores["intervals"]
    assert {"human_tfp_auc", "position"} <= scores["intervals"].keys()
    with pytest.raises(api.GazewaveError, match="Name those first"):
        api.score(human, tmp_path / "p.json")


def test_eeg_controls_no_gain_over_ocular_signals_does_not_help():
    trials = [make_scanpath([(1, 1), (2, 2)], subject=index) for index in range(5)]
    baseline_gains = [np.array([index / 100]) for index in range(5)]
    eeg_gains = [gain + 1 + index / 50 for index, gain in enumerate(baseline_gains)]
    gains = dict.fromkeys(
        (question.NO_EEG, question.SHUFFLED_WITHIN, question.SHUFFLED_ACROSS), baseline_gains
    ) | {question.WITH_EEG: eeg_gains}
    assert (
        "perhaps only through eye movements"
        in question.summarize_eeg_controls(trials, gains, None, "thesis")["sentence"]
    )
    assert not question.summarize_eeg_controls(
        trials, gains | {question.OCULAR_ONLY: eeg_gains}, None, "thesis"
    )["helps"]
    assert all(
        index != source_index
        for permutation in question.make_eeg_permutations(trials, 0).values()
        for index, source_index in enumerate(permutation)
    )
