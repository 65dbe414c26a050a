import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from gazewave import api
from gazewave.cli.main import main
from gazewave.core.scanpath import Slide
from gazewave.formats.scanpath.coco_search18 import read_scanpaths
from gazewave.models.run_directory import ScanpathRun
from gazewave.models.scanpath.image_features import BACKBONE, get_image_features
from gazewave.models.scanpath.loading import load_model
from synthetic_scanpaths import make_entries, write_json_file

pytestmark = pytest.mark.long_running


@pytest.fixture
def small_study(study, tmp_path):
    api.import_files(
        study.root,
        [write_json_file(tmp_path / "t.json", make_entries(participant_count=6, slide_count=6))],
    )
    return study.root


@pytest.mark.parametrize(("model", "epochs"), [("scanpath", 8), ("markov", 1), ("density", 1)])
def test_train_each_model_learns_next_fixation_and_stopping(small_study, tmp_path, model, epochs):
    run, out = tmp_path / "run", tmp_path / "next.npy"
    scores = api.train(small_study, model, run, settings={"epochs": epochs, "leave_out": "6"})[
        "left_out"
    ]
    assert scores["gain_bits"] > 4 and scores["scored_fixations"] == 18
    assert scores["fixations"] == pytest.approx(4, abs=0.3)
    assert (ScanpathRun(run).read_scores()["training"]["multimatch"]["duration"] is not None) == (
        model == "scanpath"
    )
    prefixes = [
        e | {key: e[key][:3] for key in "XYT"} | {"subject": "new"} for e in make_entries(1, 2, 9)
    ]
    assert (
        main(
            [
                "predict",
                str(run),
                str(write_json_file(tmp_path / "q.json", prefixes)),
                "--next",
                "--out",
                str(out),
            ]
        )
        == 0
    )
    maps = np.load(out)
    np.testing.assert_allclose(maps.sum(axis=(1, 2)), (1, 1))
    assert maps[0, :4].sum() > 3 * maps[1, :4].sum() and maps[1, 16:].sum() > 3 * maps[0, 16:].sum()


@pytest.mark.parametrize("model", ["scanpath", "irl-image"])
def test_predictions_do_not_depend_on_later_fixations(small_study, tmp_path, model):
    api.train(small_study, model, tmp_path / "run", settings={"epochs": 1})
    predictor = load_model(ScanpathRun(tmp_path / "run"))
    trials = read_scanpaths(tmp_path / "t.json")[:3]
    full_maps, prefix_maps = (
        predictor.predict_next_maps(scanpaths)
        for scanpaths in (trials, [t.truncate(2) for t in trials])
    )
    np.testing.assert_allclose([maps[:2] for maps in full_maps], prefix_maps, rtol=1e-4)
    assert min(maps.min() for maps in full_maps) > 0
    full_samples, prefix_samples = (
        predictor.sample(scanpaths, 2, 5) for scanpaths in (trials, [t.truncate(1) for t in trials])
    )
    assert [s.key for scanpaths in full_samples for s in scanpaths] == [
        s.key for scanpaths in prefix_samples for s in scanpaths
    ]


@pytest.mark.parametrize("model", ["scanpath", "density", "irl-image"])
def test_blind_model_predicts_same_maps_for_both_conditions(small_study, tmp_path, model):
    api.train(small_study, model, tmp_path / "run", settings={"epochs": 1, "blind": True})
    first, second = read_scanpaths(tmp_path / "t.json")[:2]
    same_gaze = replace(second, x_px=first.x_px, y_px=first.y_px, duration_ms=first.duration_ms)
    predictor = load_model(ScanpathRun(tmp_path / "run"))
    np.testing.assert_allclose(*predictor.predict_next_maps([first, same_gaze]), rtol=1e-5)
    assert predictor.sample([second], 1, 0)[0][0].target == second.target


def test_resume_stopped_run_matches_uninterrupted_run(small_study, tmp_path):
    def cancel_in_last_epoch(step):
        if step.label == "Epoch 3 of 3":
            raise api.Cancelled

    with pytest.raises(api.Cancelled):
        api.train(
            small_study,
            "scanpath",
            tmp_path / "a",
            settings={"epochs": 3},
            progress=cancel_in_last_epoch,
        )
    resumed = api.resume(small_study, tmp_path / "a")["training"]["gain_bits"]
    uninterrupted = api.train(small_study, "scanpath", tmp_path / "b", settings={"epochs": 3})
    assert resumed == pytest.approx(
        uninterrupted["training"]["gain_bits"], abs=1e-3 * torch.cuda.is_available()
    )


def test_image_features_16_bit_input_matches_8_bit(tmp_path, monkeypatch):
    backbone_inputs = []

    def run_fake_backbone(pixels, output_hidden_states):
        backbone_inputs.append(pixels)
        return SimpleNamespace(hidden_states=[torch.zeros(1, 641, 384)] * 13)

    monkeypatch.setattr(
        "gazewave.models.scanpath.image_features._load_backbone", lambda: run_fake_backbone
    )
    monkeypatch.setattr(
        "gazewave.models.scanpath.image_features.user_cache_path", lambda *_, **__: tmp_path
    )
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    for name, pixels in (("8.png", ramp), ("16.png", ramp * np.uint16(257))):
        Image.fromarray(pixels).save(tmp_path / name)
        get_image_features([Slide(name, image_path=tmp_path / name)])
    assert torch.equal(*backbone_inputs)


def test_image_features_generalize_to_held_out_slides(study, tmp_path):
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(BACKBONE, "model.safetensors")
    except OSError as error:
        pytest.skip(f"{BACKBONE} cannot be downloaded: {error}")
    rng = np.random.default_rng(0)
    trials = []
    (tmp_path / "images").mkdir()
    for number, spot in enumerate(rng.uniform((40, 40), (360, 260), (10, 2))):
        image = Image.new("RGB", (400, 300), "gray")
        ImageDraw.Draw(image).circle(tuple(spot), 14, "red")
        image.save(tmp_path / "images" / f"{number}.png")
        for subject in range(6):
            x, y = np.vstack(((200, 150), spot + rng.normal(0, 4, 2))).T.tolist()
            trials.append(
                {
                    "name": f"{number}.png",
                    "subject": subject,
                    "task": "look",
                    "X": x,
                    "Y": y,
                    "T": [200, 300],
                }
            )
    api.import_files(study.root, [write_json_file(tmp_path / "t.json", trials)])
    gains = {
        feature_source: api.train(
            study.root,
            "scanpath",
            tmp_path / feature_source,
            settings={"epochs": 4, "leave_out_slides": 2, "pictures": feature_source},
        )["left_out"]["gain_bits"]
        for feature_source in ("auto", "none")
    }
    assert gains["auto"] > max(gains["none"], 0) + 3
    api.train(
        study.root, "irl-image", tmp_path / "irl", settings={"epochs": 1, "beliefs": "dinov2"}
    )
    assert json.loads((tmp_path / "irl/run.json").read_text())["settings"]["beliefs"] == "dinov2"
    with pytest.raises(api.GazewaveError, match=r"needs images, and x\.png has none"):
        api.predict(
            tmp_path / "auto",
            write_json_file(tmp_path / "q.json", [trials[0] | {"name": "x.png"}]),
            1,
        )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA GPU.")
@pytest.mark.parametrize("model", ["scanpath", "irl-eeg"])
def test_gpu_run_predicts_same_maps_on_cpu(small_study, tmp_path, monkeypatch, model):
    api.train(small_study, model, tmp_path / "run", settings={"epochs": 3})
    on_gpu = api.predict_next(tmp_path / "run", tmp_path / "t.json")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    np.testing.assert_allclose(
        api.predict_next(tmp_path / "run", tmp_path / "t.json"), on_gpu, rtol=0.01
    )


def test_baseline_mirrors_counterbalanced_buttons(study, tmp_path):
    trials = make_entries(participant_count=6)
    for entry in (e for e in trials if e["subject"] % 2):
        x, y, width, height = entry["bbox"]
        entry |= {"bbox": [x, 320 - y - height, width, height], "Y": [320 - v for v in entry["Y"]]}
    trials[0]["eeg_data"] = [None, 1, 2]
    api.import_files(study.root, [write_json_file(tmp_path / "t.json", trials)])
    api.train(study.root, "density", tmp_path / "run")
    below, above = api.predict_next(tmp_path / "run", tmp_path / "t.json")[[0, 4]]
    assert below[16:].sum() > 3 * above[16:].sum()
