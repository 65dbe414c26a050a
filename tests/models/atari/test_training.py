import json
import shutil
from datetime import datetime

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

from external_data import get_external_data
from gazewave import api
from gazewave.analysis.atari.episodes import find_games
from gazewave.cli.main import main
from gazewave.core.atari import AtariSteps, AtariTrial
from gazewave.models.atari.dataset import FrameDataset, ObservationBatch, to_greyscale
from gazewave.models.atari.environments import (
    AtariEnvironment,
    EnvironmentConfig,
    collect_observations,
)
from gazewave.models.atari.gaze_loss import capture_outputs
from gazewave.models.atari.loading import create_network, load_network, load_policy
from gazewave.models.atari.rollouts import run_episode_range, run_rollouts
from gazewave.models.atari.run import AtariRecord, AtariRun
from gazewave.models.atari.settings import ATARI_MODELS
from gazewave.models.atari.split import GAP_FRAMES, PlaySegment, split_trials
from gazewave.models.rng import make_generator
from gazewave.protocols.atari.emulator import Emulator
from gazewave.workflows.atari.datasets import arrays_of, plays

pytestmark = pytest.mark.long_running

_TINY = {"epochs": 1, "epoch_frames": 64, "width": 4}
_POLICY = _TINY | {"rollouts": 0, "rollout_frames": 600, "predictor_epochs": 1}
TINY = {
    "gaze-map": _TINY,
    "gaze-net": _TINY,
    "bc": _POLICY,
    "bc-2ch": _POLICY,
    "agil": _POLICY,
    "bco": _POLICY | {"inverse_epochs": 1, "inverse_frames": 100},
    "trex": _POLICY
    | {"pairs": 8, "snippet": 4, "ppo_epochs": 1, "ppo_steps": 64, "ppo_width": 4}
    | {"rank_by": "snippets"},
}


@pytest.fixture(autouse=True)
def _shorten_curves(monkeypatch):
    for name in ("_CURVE_FRAME_COUNT", "_FINAL_TRAINING_FRAME_COUNT"):
        monkeypatch.setattr(f"gazewave.models.atari.training.{name}", 16)


@pytest.fixture(scope="module")
def atari_study(tmp_path_factory):
    study = api.new_study(tmp_path_factory.mktemp("atari") / "étude")
    api.demonstrate(study.root, "breakout", {"games": 5, "frames": 160, "skills": (0.6, 1)})
    return study.root


@pytest.fixture(scope="module")
def trial_file(atari_study):
    api.export(atari_study, "atari-head", atari_study.parent / "export", simulated=True)
    return (
        min((atari_study.parent / "export").rglob("*.tar.bz2")).with_suffix("").with_suffix(".txt")
    )


@pytest.fixture(scope="module")
def dataset(atari_study):
    return FrameDataset.from_trial(
        arrays_of(atari_study, plays(atari_study)["simulated-breakout"][0])
    )


def train_tiny_model(study, run_directory, model, progress=lambda step: None, **settings):
    api.train(study, model, run_directory, 3, TINY[model] | settings, progress)
    return AtariRun(run_directory)


def load_weights(run):
    return load_file(run.checkpoint_file)


def are_weights_equal(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


@pytest.mark.parametrize(
    ("model", "gaze"),
    [
        *(("gaze-map", "none"), ("gaze-net", "none"), ("bc", "gabril"), ("bc-2ch", "motion")),
        *(("agil", "none"), ("bco", "gmd"), ("trex", "cgl")),
    ],
)
def test_train_each_model_predicts_from_past_frames_only(
    atari_study, trial_file, dataset, tmp_path, model, gaze
):
    run = train_tiny_model(atari_study, tmp_path / "run", model, gaze=gaze)
    run = AtariRun(run.directory.rename(tmp_path / "moved"))
    scores = run.read_scores()
    assert scores["simulated"] and scores["left_out"]["frames"] == (320 if model == "trex" else 160)
    assert len(run.read_log()) == run.record.settings.total_epoch_count
    assert ("gaze_loss" in run.read_log()[0]) == (gaze in ("gabril", "motion", "cgl"))

    predictions = api.predict_frames(run.directory, trial_file, tmp_path / "out.npy")
    assert predictions.shape == ((160, 18) if run.record.is_policy else (160, 84, 84))
    assert predictions.reshape(160, -1).sum(1) == pytest.approx(1, abs=1e-4)
    # The prediction is the same without access to later frames.
    past = dataset.segments[0][0].small[:91]
    observations = dataset.get_observations([90])._replace(
        get_rgb=lambda lags: torch.tensor(past[90 - np.array(lags)])[None]
    )
    loaders = (load_network, load_policy) if run.record.is_policy else (load_network,)
    for load in loaders:
        assert load(run).predict_probabilities(observations)[0] == pytest.approx(
            predictions[90], rel=1e-3, abs=1e-7
        )


@pytest.mark.parametrize(
    ("model", "settings"),
    [("bc", {"epochs": 2}), ("bco", {"inverse_epochs": 2}), ("trex", {"ppo_epochs": 2})],
)
def test_resume_stopped_run_matches_uninterrupted_run(atari_study, tmp_path, model, settings):
    uninterrupted = train_tiny_model(atari_study, tmp_path / "a", model, **settings)
    stopped = AtariRun(tmp_path / "b")

    def cancel_before_last_epoch(step):
        if len(stopped.read_log()) == len(uninterrupted.read_log()) - 1:
            raise api.Cancelled

    with pytest.raises(api.Cancelled):
        train_tiny_model(
            atari_study, stopped.directory, model, cancel_before_last_epoch, **settings
        )
    with pytest.raises(api.GazewaveError, match="Let it finish"):
        api.rollout(stopped.directory)
    api.resume(atari_study, stopped.directory)
    assert (
        are_weights_equal(load_weights(uninterrupted), load_weights(stopped))
        and uninterrupted.read_scores() == stopped.read_scores()
    )


def test_bco_weights_do_not_depend_on_human_actions(atari_study, tmp_path):
    changed = shutil.copytree(atari_study, tmp_path / "changed")
    for play in plays(changed)["simulated-breakout"]:
        np.save(arrays_of(changed, play).directory / "action.npy", np.full(160, 7, np.int8))
    runs = [
        train_tiny_model(study, tmp_path / study.name[0], "bco") for study in (atari_study, changed)
    ]
    assert are_weights_equal(*map(load_weights, runs))
    assert runs[0].read_scores()["training"] != runs[1].read_scores()["training"]


@pytest.mark.parametrize(
    ("model", "layer", "parameters"),
    [("bc", (64, 16, 16), 8_470_354), ("bco", (32, 9, 9), None), ("trex", (16, 26, 26), None)],
)
def test_paper_preset_gaze_loss_adds_no_parameters(dataset, tmp_path, model, layer, parameters):
    counts = set()
    for gaze in ("none", "cgl", "gabril"):
        settings = {"preset": "paper", "gaze": gaze}
        run = AtariRun(tmp_path)
        run.__dict__["record"] = AtariRecord(
            model=model,
            seed=0,
            settings=settings | ({"mask_rows": (7, 0)} if model == "trex" else {}),
            data="",
            versions={},
            created=datetime.now(),
            training=[PlaySegment.from_trial(dataset.segments[0][0].play)],
            left_out=(),
        )
        network = create_network(run)
        counts.add(sum(parameter.numel() for parameter in network.parameters()))
    with capture_outputs(network.supervised_layer) as outputs:
        network.forward_supervised(dataset.get_observations([0, 1]))
    assert outputs[0].shape[1:] == layer
    assert len(counts) == 1 and parameters in (None, *counts)


@pytest.mark.parametrize(("repeat", "lags"), [(1, (32, 3, 1, 0)), (4, (13, 12, 5, 4, 1, 0))])
def test_environment_observations_match_recorded_frames(repeat, lags):
    from gazewave.analysis.atari.frame_cache import downscale_frame

    environment = AtariEnvironment(
        EnvironmentConfig("breakout", False, repeat), np.random.default_rng(0)
    )
    reference = Emulator("breakout", 0)
    reference_frames = []
    reference._ale.restoreState(environment.emulator._ale.cloneState())
    for action in np.random.default_rng(1).choice([1, 3, 4], 60).tolist():
        environment.step(action)
        for _ in range(repeat):
            reference.step(action)
            reference_frames.append(downscale_frame(reference.get_frame()))
    assert np.array_equal(
        collect_observations([environment]).get_rgb(lags)[0],
        [reference_frames[-1 - lag] for lag in lags],
    )


def test_rollout_scores_do_not_depend_on_episode_count(atari_study, tmp_path, capsys):
    run = train_tiny_model(atari_study, tmp_path / "run", "bc", rollouts=3)
    assert main(["rollout", str(run.directory), "--episodes", "2", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    stored = run.read_scores()["rollouts"]
    assert result["scores"] == stored["scores"][:2] and result["mean"] == np.mean(result["scores"])
    assert result["random_scores"] == stored["random_scores"][:2] and result["simulated"]
    assert stored["low"] <= stored["mean"] <= stored["high"]


def test_predictor_trained_on_held_out_frames_is_rejected(atari_study, tmp_path):
    leaky = train_tiny_model(atari_study, tmp_path / "all", "gaze-map", held_out=0)
    with pytest.raises(api.GazewaveError, match="trained on play that this run is tested on"):
        train_tiny_model(atari_study, tmp_path / "agil", "agil", predictor=str(leaky.directory))
    valid = train_tiny_model(atari_study, tmp_path / "fair", "gaze-map")
    agil = train_tiny_model(atari_study, tmp_path / "agil", "agil", predictor=str(valid.directory))
    assert are_weights_equal(load_weights(valid), load_weights(agil.predictor))
    api.withdraw(withdrawn_study := shutil.copytree(atari_study, tmp_path / "gone"), "script01")
    api.demonstrate(withdrawn_study, "breakout", {"games": 2, "frames": 60}, seed=1)
    with pytest.raises(api.GazewaveError, match="play that is not in this study"):
        train_tiny_model(
            withdrawn_study, tmp_path / "again", "agil", predictor=str(valid.directory)
        )
    assert str(tmp_path) not in (agil.directory / "run.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--model trex --set gaze=gmd", "gmd is for bc and bco"),
        ("--model bc --set gaze=cgll", "gaze is 'cgll'"),
        ("--model gaze-map --set gaze=cgl", "no setting gaze"),
        ("--model bc --set game=pong", "It has simulated-breakout"),
        ("--model bc --set leave_out=nobody", "leave_out names 'nobody'"),
        ("--model trex --set snippet=1000", "no two"),
        ("--model agil --set predictor=nowhere", "not a training run"),
        ("--model scanpath", "has no scanpaths"),
    ],
)
def test_train_invalid_arguments_fail_without_run_directory(
    atari_study, tmp_path, capsys, arguments, cause
):
    assert (
        main(["train", str(atari_study), "--out", str(tmp_path / "run"), *arguments.split()]) == 2
    )
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_commands_unsupported_by_run_are_rejected(atari_study, trial_file, tmp_path, capsys):
    run = str(train_tiny_model(atari_study, tmp_path / "run", "gaze-map").directory)
    out = str(tmp_path / "out")
    for arguments, cause in (
        (["rollout", run], "cannot play"),
        (["predict", run, str(trial_file), "--next", "--out", out], "an Atari model"),
        (["predict", run, str(trial_file), "--out", str(trial_file)], "would be lost"),
        (
            ["predict", run, str(trial_file), "--out", f"{run}/run.json"],
            "belongs to a training run",
        ),
    ):
        assert main(arguments) == 2 and cause in capsys.readouterr().err
    assert main(["predict", run, str(trial_file), "--out", out]) == 0
    assert "simulated" in capsys.readouterr().out and np.load(out).shape == (160, 84, 84)


@given(st.lists(st.integers(1, 20_000), min_size=1, max_size=12), st.floats(0, 0.5))
def test_split_trials_separates_held_out_frames_by_gap(lengths, fraction):
    fields = {"origin": "imported", "game": "pong", "participant": "p", "simulated": False}
    trials = [
        AtariTrial(name=str(n), identity=str(n), frames=f, **fields) for n, f in enumerate(lengths)
    ]
    training, held_out = split_trials(trials, fraction)
    assert training and all(segment.frame_count > 0 for segment in training + held_out)
    assert not any(
        training_segment.is_near(held_out_segment)
        for training_segment in training
        for held_out_segment in held_out
    )
    assert sum(lengths) - sum(s.frame_count for s in training + held_out) in (0, GAP_FRAMES)
    assert bool(held_out) >= (fraction >= 0.1 and min(lengths) > 500)


def test_withdraw_excludes_renamed_run_from_tables(atari_study, tmp_path):
    study = shutil.copytree(
        atari_study, tmp_path / "study", ignore=shutil.ignore_patterns("uses.*")
    )
    run = train_tiny_model(study, study / "training" / "first", "bc").directory
    run = run.rename(run.with_name("final"))
    assert [table["rows"][0]["runs"] for table in api.atari_tables(study)["tables"]] == [["final"]]
    assert str(run) in str(api.withdraw(study, "script01"))
    after = api.atari_tables(study)
    assert not after["tables"] and "final is skipped" in after["text"]


def test_trial_arrays_keep_no_file_open(atari_study):
    before = len(psutil.Process().open_files())
    trial_arrays = [
        arrays_of(atari_study, play) for play in plays(atari_study)["simulated-breakout"]
    ]
    assert all(len(arrays.steps) == len(arrays.small) for arrays in trial_arrays)
    assert len(psutil.Process().open_files()) == before


def test_train_with_only_off_screen_gaze_is_rejected(atari_study, tmp_path):
    study = shutil.copytree(atari_study, tmp_path / "study")
    for play in plays(study)["simulated-breakout"]:
        path = arrays_of(study, play).directory / "gaze_px.npy"
        np.save(path, np.load(path) - 500)
    for model, gaze in (("gaze-map", "none"), ("bc", "cgl")):
        with pytest.raises(api.GazewaveError, match="has gaze on the game screen"):
            train_tiny_model(study, tmp_path / "run", model, gaze=gaze)


@pytest.mark.parametrize("episodes", [[0, 0, 0, 1, -1, 1, 2, 2], [-1] * 8])
def test_truncated_pong_episode_is_not_ranked(episodes):
    scores = np.array([0, -9, -21, 0, np.nan, -18, 0, 0])
    steps = AtariSteps(np.array(episodes), np.zeros(8), scores, *[np.zeros(8)] * 4)
    assert find_games(steps, range(8)) == [(range(3), -21), (range(3, 6), -18)]
    assert find_games(steps, range(3, 6)) == [(range(3, 6), -18)]


def test_gaze_loss_on_real_data_moves_activations_toward_gaze(tmp_path, monkeypatch):
    monkeypatch.setattr("gazewave.models.atari.training._FINAL_TRAINING_FRAME_COUNT", 1000)
    study = tmp_path / "study"
    api.import_files(study, list(get_external_data("atari-head/ms_pacman").glob("593_*.txt")))
    settings = {"epochs": 2, "width": 8, "rollouts": 0}
    baseline, supervised = (
        api.train(study, "bc", tmp_path / gaze, settings=settings | {"gaze": gaze})
        for gaze in ("none", "cgl")
    )
    assert supervised["training"]["activation_nss"] > baseline["training"]["activation_nss"] + 0.5
    for measure in ("activation_nss", "activation_auc"):
        assert supervised["left_out"][measure] > baseline["left_out"][measure]


def test_dataset_device_cache_matches_disk(atari_study, monkeypatch):
    trials = [arrays_of(atari_study, play) for play in plays(atari_study)["simulated-breakout"][:2]]
    dataset = FrameDataset([(trials[0], range(20, 160)), (trials[1], range(100))])
    frames = np.array([0, 139, 140, 200])
    lags = (32, 0, -2)
    colour = dataset.get_observations(frames).get_rgb(lags)
    grey = dataset.get_observations(frames).get_greyscale(lags)
    monkeypatch.setattr("gazewave.models.atari.dataset.has_free_memory", lambda *_: True)
    dataset.cache_on_device(torch.device("cpu"))
    assert torch.equal(dataset.get_observations(frames).get_rgb(lags), colour)
    noise = torch.randint(256, (9, 1, 84, 84, 3), generator=make_generator(0)).byte()
    assert torch.equal(to_greyscale(colour), grey)
    assert torch.equal(to_greyscale(noise), ObservationBatch(lambda _: noise).get_greyscale((0,)))


def test_run_rollouts_two_processes_match_one(atari_study, tmp_path, monkeypatch):
    run = train_tiny_model(atari_study, tmp_path / "run", "bc", rollout_frames=300)
    serial = run_rollouts(run, ["policy"], 17, 0, lambda step: None)["policy"]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda threads: None)
    parallel = run_rollouts(run, ["policy", "random"], 17, 0, lambda step: None)
    assert parallel["policy"] == serial
    assert len(serial) == 17 and len(set(serial)) > 1
    last_random_results = run_episode_range(str(run.directory), ["random"], 15, 17, 0)["random"]
    assert parallel["random"][15:] == last_random_results and parallel["random"] != serial


@pytest.mark.parametrize(("model", "gaze"), [("gaze-map", "none"), ("bco", "cgl")])
def test_mixed_precision_loss_is_close_to_float32(atari_study, tmp_path, monkeypatch, model, gaze):
    small = {"gaze": gaze, "epoch_frames": 8, "batch": 4, "width": 2, "held_out": 0}
    float32_run = train_tiny_model(atari_study, tmp_path / "plain", model, **small)
    autocast = torch.autocast("cpu", torch.bfloat16)
    monkeypatch.setattr("gazewave.models.atari.trainer.use_mixed_precision", lambda _: autocast)
    mixed_loss, float32_loss = (
        run.read_log()[-1]["loss"]
        for run in (train_tiny_model(atari_study, tmp_path / "mixed", model, **small), float32_run)
    )
    assert mixed_loss != float32_loss and mixed_loss == pytest.approx(float32_loss, rel=0.05)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("model", ATARI_MODELS)
def test_gpu_run_predicts_same_on_cpu(atari_study, dataset, tmp_path, model):
    network = load_network(train_tiny_model(atari_study, tmp_path / "run", model))
    observations = dataset.get_observations([50, 99])
    on_gpu = network.predict_probabilities(observations)
    assert network.cpu().predict_probabilities(observations) == pytest.approx(
        on_gpu, rel=0.02, abs=1e-6
    )
