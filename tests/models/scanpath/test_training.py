import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from external_data import get_external_data
from gazewave import api
from gazewave.models.run_directory import RunState, ScanpathRun
from irl_on_public_study import train_on_public_study
from synthetic_scanpaths import make_entries, write_json_file

pytestmark = pytest.mark.long_running

SHORT_TRAINING = {"epochs": 4}


def create_study(directory, trials):
    directory.mkdir(exist_ok=True)
    api.import_files(directory / "study", [write_json_file(directory / "trials.json", trials)])
    return directory / "study"


def load_weights(run):
    return load_file(run / "checkpoint.safetensors")


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    api.train(
        create_study(directory, make_entries()),
        "irl-eeg",
        directory / "run",
        settings=SHORT_TRAINING,
    )
    return directory / "run"


@pytest.fixture
def coarse_curves(monkeypatch):
    """Shorten the learning curves, which take a quarter of the time and are not tested."""
    monkeypatch.setattr("gazewave.models.scanpath.training._EVALUATION_SCANPATH_COUNT", 4)


def test_irl_briefly_trained_on_public_study_approaches_held_out_participants(
    tmp_path, coarse_curves
):
    """One epoch gives a mismatch of 2.4. `tests/benchmarks/irl_quality.py` trains at full size."""
    settings = {"epochs": 20, "width": 16, "slides_per_iteration": 16}
    mismatch, reported_mismatch = train_on_public_study(
        tmp_path, get_external_data("stroop/fixation_data.json"), settings
    )
    assert mismatch <= 1.2
    assert reported_mismatch == pytest.approx(mismatch, abs=0.3)


def test_scanpath_on_public_study_beats_markov_on_held_out_participants(tmp_path):
    """The defaults were chosen on participants 1 to 5, so none of those is scored here."""
    api.import_files(tmp_path / "study", [get_external_data("stroop/fixation_data.json")])
    scanpath_scores, markov_scores = (
        api.train(tmp_path / "study", model, tmp_path / model, settings={"leave_out": "6,8,9"})[
            "left_out"
        ]
        for model in ("scanpath", "markov")
    )
    assert scanpath_scores["gain_bits"] > markov_scores["gain_bits"] + 0.2


def test_resume_cancelled_irl_run_matches_uninterrupted_run(trained_run, tmp_path):
    def cancel_in_third_epoch(step):
        if step.done >= 2:
            raise api.Cancelled

    study = create_study(tmp_path, make_entries())
    run = tmp_path / "run"
    with pytest.raises(api.Cancelled):
        api.train(study, "irl-eeg", run, settings=SHORT_TRAINING, progress=cancel_in_third_epoch)
    assert (ScanpathRun(run).state, len(ScanpathRun(run).read_log())) == (RunState.STOPPED, 2)
    with pytest.raises(api.GazewaveError, match="2 of 4 epochs"):
        api.predict(run, tmp_path / "trials.json", 1)
    with pytest.raises(api.GazewaveError, match="have changed or are not in"):
        api.resume(create_study(tmp_path / "other", make_entries(seed=1)), run)
    with pytest.raises(api.GazewaveError, match="have changed or are not in"):
        api.resume(
            create_study(
                tmp_path / "refiltered", [e | {"eeg_data": [0, 1, 2]} for e in make_entries()]
            ),
            run,
        )
    api.resume(study, run)
    np.testing.assert_equal(load_weights(run), load_weights(trained_run))
    assert [row["epoch"] for row in ScanpathRun(run).read_log()] == [1, 2, 3, 4]


def test_held_out_participant_does_not_affect_model(tmp_path):
    for name, seed in (("one", 1), ("other", 2)):
        study = create_study(tmp_path / name, make_entries()[:8] + make_entries(seed=seed)[8:])
        api.train(
            study, "irl-eeg", tmp_path / name / "run", settings=SHORT_TRAINING | {"leave_out": "3"}
        )
    first_run, second_run = tmp_path / "one" / "run", tmp_path / "other" / "run"
    np.testing.assert_equal(load_weights(first_run), load_weights(second_run))
    assert ScanpathRun(first_run).record.vocabulary == ScanpathRun(second_run).record.vocabulary
    assert [t.left_out for t in api.load_replay(study, second_run)] == [True] * 4 + [False] * 8


def test_thesis_preset_trains_and_accepts_override(tmp_path):
    settings = {"preset": "Thesis", "epochs": 1}
    api.train(
        create_study(tmp_path, make_entries()), "irl-eeg", tmp_path / "run", settings=settings
    )
    run = ScanpathRun(tmp_path / "run")
    assert (run.state, len(run.read_log()), run.record.settings.policy_batch) == ("finished", 1, 2)


def test_train_prefers_real_data_and_marks_simulated_model(demo, tmp_path):
    api.import_files(demo.root, [write_json_file(tmp_path / "real.json", make_entries())])
    scores = api.train(demo.root, "irl-eeg", tmp_path / "real", settings={"epochs": 1})
    assert (scores["simulated"], scores["training"]["trials"]) == (False, 12)

    settings = {"epochs": 1, "data": "simulated"}
    assert api.train(demo.root, "irl-eeg", tmp_path / "sim", settings=settings)["simulated"]
    assert len(ScanpathRun(tmp_path / "sim").record.vocabulary.classes) == 13
    assert all(e["simulated"] for e in json.loads((tmp_path / "sim/predictions.json").read_text()))
    with pytest.raises(api.GazewaveError, match="Scales cannot be mixed"):
        api.predict(tmp_path / "sim", tmp_path / "real.json", 1)


def test_predict_uses_only_first_fixation(trained_run, tmp_path):
    full_trials = [
        entry | {"subject": "new", "name": f"unseen {n}.png"}
        for n, entry in enumerate(make_entries())
    ]
    first_only = [entry | {key: entry[key][:1] for key in "XYT"} for entry in full_trials]

    def sample_trials(trials, seed):
        api.predict(
            trained_run,
            write_json_file(tmp_path / "in.json", trials),
            3,
            tmp_path / "out.json",
            seed,
            overwrite=True,
        )
        samples = json.loads((tmp_path / "out.json").read_text())
        return [(s["name"], s["subject"], s["X"], s["Y"], s["T"]) for s in samples]

    samples = sample_trials(full_trials, seed=1)
    assert samples == sample_trials(first_only, seed=1) != sample_trials(full_trials, seed=2)
    starts = [(entry["name"], "new", entry["X"][0]) for entry in full_trials for _ in range(3)]
    assert [(name, subject, x_px[0]) for name, subject, x_px, *_ in samples] == starts


def test_predict_trial_without_eeg_is_marked(trained_run, tmp_path):
    path = write_json_file(
        tmp_path / "in.json", [make_entries()[0], make_entries()[1] | {"eeg_data": None}]
    )
    api.predict(trained_run, path, 1, tmp_path / "out.json")
    assert ["eeg" in s for s in json.loads((tmp_path / "out.json").read_text())] == [False, True]


def test_predict_without_target_takes_all_steps(trained_run, tmp_path):
    path = write_json_file(tmp_path / "in.json", [make_entries()[0] | {"bbox": None}])
    assert {len(sample) for sample in api.predict(trained_run, path, 20)} == {7}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": "bottle"}, "task 'bottle'"),
        ({"eeg_data": [1, 2]}, "3 values"),
        ({"bbox": [5, 5, 50, 50]}, "would look blank"),
    ],
)
def test_predict_incompatible_trial_is_rejected(trained_run, tmp_path, change, message):
    with pytest.raises(api.GazewaveError, match=rf"in\.json.*{message}"):
        api.predict(
            trained_run, write_json_file(tmp_path / "in.json", [make_entries()[0] | change]), 1
        )


def test_predict_never_overwrites_input_or_source_data(trained_run):
    trials = trained_run.parent / "trials.json"
    imported = next((trained_run.parent / "study").glob("sourcedata/imported/*/scanpaths.json"))
    for path in (trials, imported, trained_run / "checkpoint.safetensors"):
        before = path.read_bytes()
        with pytest.raises(api.GazewaveError):
            api.predict(trained_run, trials, 1, out=path)
        assert path.read_bytes() == before


def test_predict_never_overwrites_other_run_or_derivatives(trained_run, demo, tmp_path):
    other = shutil.copytree(trained_run, tmp_path / "other")
    for path in (
        other / "predictions.json",
        next(demo.root.glob("derivatives/**/scanpaths.json")),
        tmp_path,
    ):
        with pytest.raises(api.GazewaveError, match=r"belongs to a|own data|is a directory"):
            api.predict(trained_run, trained_run.parent / "trials.json", 1, out=path)


def test_train_rejected_run_leaves_no_directory(tmp_path):
    study = create_study(
        tmp_path, [entry | {key: entry[key][:1] for key in "XYT"} for entry in make_entries()]
    )
    with pytest.raises(api.GazewaveError, match="No trial has a saccade"):
        api.train(study, "irl-image", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_create_run_leftover_file_does_not_mask_error(tmp_path):
    def fail_training():
        with ScanpathRun.create(tmp_path / "run", {}) as run:
            (run.directory / ".nfs0001").touch()
            raise api.GazewaveError("Training diverged.")

    with pytest.raises(api.GazewaveError, match="diverged"):
        fail_training()
    assert not (tmp_path / "run/run.json").exists()


def test_predict_damaged_checkpoint_error_names_file(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    (run / "checkpoint.safetensors").write_bytes(b"\x80\x04not tensors")
    with pytest.raises(api.GazewaveError, match=r"checkpoint\.safetensors is damaged"):
        api.predict(run, trained_run.parent / "trials.json", 1)
