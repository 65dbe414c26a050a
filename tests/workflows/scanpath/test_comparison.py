import csv
import json

import numpy as np
import pytest

from gazewave import api
from gazewave.cli.main import main
from gazewave.workflows.scanpath.comparison.eeg_features import load_eeg_features
from synthetic_scanpaths import make_entries, write_json_file

QUICK_SETTINGS = {"epochs": 4, "folds": 2, "samples": 2, "workers": 1}


def import_simulated_trials(study, tmp_path, effect):
    """Import trials whose second fixation goes left or right. `effect` is what the EEG encodes."""
    rng, trial_entries = np.random.default_rng(1), make_entries(participant_count=6, slide_count=20)
    for entry in trial_entries:
        side = rng.choice((-1, 1))
        entry["X"][1] += 41 + 150 * side
        entry["eeg_data"][0] += 4 * {"gaze": side, "condition": entry["task"] == "congruent"}.get(
            effect, 0
        )
        entry["simulated"] = True
    api.import_files(study.root, [write_json_file(tmp_path / "t.json", trial_entries)])
    return study.root


@pytest.mark.parametrize("effect", ["gaze", "condition", "none"])
def test_eeg_controls_detect_only_true_effect(study, tmp_path, effect):
    result = api.compare(
        import_simulated_trials(study, tmp_path, effect), eeg=True, settings=QUICK_SETTINGS
    )
    eeg_result = result["eeg"]
    assert eeg_result["helps"] == (effect == "gaze"), eeg_result["sentence"]
    assert ("give away the condition" in eeg_result["sentence"]) == (effect == "condition")
    assert "simulated participants" in result["text"] and eeg_result["sentence"] in result["text"]


def test_compare_result_has_baselines_and_is_exported(study, tmp_path, capsys):
    root = import_simulated_trials(study, tmp_path, "none")
    arguments = [
        "compare",
        str(root),
        "--models",
        "Scanpath, irl-image",
        "--json",
        "--set=workers=2",
    ]
    assert main([*arguments, "--set=epochs=2", "--set=folds=2", "--set=samples=2"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert list(result["models"]) == ["scanpath", "irl-image", "markov", "density"]
    assert {model_scores["scored_fixations"] for model_scores in result["models"].values()} == {360}
    assert result["models"]["markov"]["gain_bits"] > result["models"]["density"]["gain_bits"] > 3
    api.export(root, "report", tmp_path / "report.html")
    assert "Models (simulated)" in (tmp_path / "report.html").read_text()
    api.export(root, "comparison", tmp_path / "table.tsv")
    with (tmp_path / "table.tsv").open() as file:
        rows = {tuple(row[:3]): row[3:] for row in csv.reader(file, delimiter="\t")}
    *numbers, simulated_flag = rows["markov", "all", "gain_bits"]
    markov = result["models"]["markov"]
    expected = [markov["gain_bits"], *markov["intervals"]["gain_bits"]]
    assert (list(map(float, numbers)), simulated_flag) == (
        pytest.approx(expected, abs=1e-6),
        "true",
    )
    api.export(root, "comparison", tmp_path / "figure.svg")
    assert "Simulated data" in (tmp_path / "figure.svg").read_text()
    assert tmp_path / "figure.svg" in [
        use.path for use in api.plan_withdrawal(root, 1).dependent_outputs
    ]
    api.import_files(
        root,
        [
            write_json_file(
                tmp_path / "u.json", [entry | {"simulated": True} for entry in make_entries(seed=7)]
            )
        ],
    )
    assert api.last_comparison(root) is None
    with pytest.raises(api.GazewaveError, match="no comparison of its current trials"):
        api.export(root, "comparison", tmp_path / "table.tsv", overwrite=True)


def test_compare_runs_scores_only_shared_held_out_trials(study, tmp_path):
    root, runs = (
        import_simulated_trials(study, tmp_path, "none"),
        [tmp_path / name for name in "abc"],
    )
    for run, left_out in zip(runs, ("5,6", "4,5", "1"), strict=True):
        api.train(root, "density", run, settings={"leave_out": left_out})
    result = api.compare(root, runs=runs[:2], settings={"workers": 1})
    assert (result["people"]["participants"], list(result["models"])[:2]) == (
        ["5"],
        ["run a", "run b"],
    )
    with pytest.raises(api.GazewaveError, match="no trial that all of these runs held out"):
        api.compare(root, runs=runs)
    with pytest.raises(api.GazewaveError, match="blind cannot go with them"):
        api.compare(root, runs=runs[:1], settings={"blind": True})
    with pytest.raises(api.GazewaveError, match="no setting fold"):
        api.compare(root, settings={"fold": 3})
    with pytest.raises(api.GazewaveError, match="needs raw EEG"):
        api.compare(root, eeg=True, settings={"features": "bands"})


def test_compare_raw_recordings_add_features_and_controls(demo):
    trials = [
        trial for trial in api.datasets(demo.root)["simulated"] if trial.participant == "sim01"
    ][:3]
    assert all(
        np.isfinite(rows).all() and rows.shape[1] > 10
        for rows in load_eeg_features(demo, trials, "bands")
    )
    by_fixation = load_eeg_features(demo, trials, "fixation")
    assert [rows.shape for rows in by_fixation] == [(len(trial), 3) for trial in trials]
    eeg_result = api.compare(demo.root, eeg=True, settings=QUICK_SETTINGS | {"epochs": 1})["eeg"]
    assert {"eye signals alone", "before the first saccade"} < eeg_result["eeg_less"].keys()
