import json
import shutil

import numpy as np
import pytest

from detectors import require_detectron2
from gazewave import api
from gazewave.cli.main import main
from gazewave.core.errors import Cancelled, GazewaveError
from gazewave.models.panoptic import environment
from gazewave.models.panoptic.beliefs import detect_beliefs
from gazewave.workflows.scanpath.beliefs import train_detector

TINY_DETECTOR_SETTINGS = {"start": "random", "steps": 12, "size_px": 64}


def test_annotate_stroop_slides_have_13_classes(demo, tmp_path, capsys):
    out = tmp_path / "coco"
    assert main(["beliefs", "annotate", str(demo.root), "--out", str(out), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["pictures"], len(result["classes"])) == (22, 13)
    annotations = json.loads((out / "panoptic.json").read_text())["annotations"]
    assert {len(annotation["segments_info"]) for annotation in annotations} == {4}
    assert main(["beliefs", "annotate", str(demo.root), "--out", str(out)]) == 2
    assert "not an empty directory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"step": 3}, "Did you mean steps"),
        ({"classes": "coco", "start": "random"}, "needs start=coco"),
        (TINY_DETECTOR_SETTINGS, "gazewave beliefs setup|Windows"),
    ],
)
def test_train_detector_bad_input_writes_nothing(study, monkeypatch, settings, message):
    monkeypatch.setenv(environment.HOME_VARIABLE, str(study.root / "nothing"))
    with pytest.raises(GazewaveError, match=message):
        train_detector(study.root, study.root / "detectors/a", settings=settings)
    assert not (study.root / "detectors").exists()


def test_train_detector_cancelled_leaves_no_files(demo, monkeypatch):
    def cancel(step):
        if "detectron2" in step.label:
            raise Cancelled

    require_detectron2(monkeypatch)
    with pytest.raises(Cancelled):
        train_detector(
            demo.root, demo.root / "detectors/a", settings=TINY_DETECTOR_SETTINGS, progress=cancel
        )
    assert list((demo.root / "detectors").iterdir()) == []


def test_train_detector_real_detectron2_trains_and_caches_beliefs(
    demo, tmp_path, monkeypatch, capsys
):
    require_detectron2(monkeypatch)
    out, steps = demo.root / "detectors/tiny", []
    record = train_detector(demo.root, out, settings=TINY_DETECTOR_SETTINGS, progress=steps.append)
    assert np.mean(record["losses"][-4:]) < record["losses"][0]
    assert any(step.label.startswith("Training the detector") for step in steps)
    assert not set(record["held_out_slides"]) & set(record["training_slides"])
    assert record["scores"]["held_out"]["blurred"]["word"]["regions"] == 7
    assert sorted(path.name for path in out.iterdir()) == ["detector.json", "weights.safetensors"]

    file = tmp_path / "maps.npz"
    assert main(["beliefs", "maps", str(demo.root), str(out), "--out", str(file)]) == 0
    saved_maps = np.load(file)
    assert saved_maps["beliefs"].shape == (22, 2, 13, 20, 32)

    monkeypatch.setenv(environment.HOME_VARIABLE, str(tmp_path / "nothing"))
    slides = [trial.slide for trial in api.datasets(demo.root)["simulated"][:3]]
    api.train(
        demo.root,
        "irl-image",
        demo.training_directory / "irl",
        settings={"beliefs": str(out), "epochs": 1},
    )
    copy = shutil.copytree(demo.root, tmp_path / "copy")
    classes, maps = detect_beliefs(shutil.move(out, tmp_path / "moved"), slides)
    assert list(classes) == record["classes"] and maps.dtype == np.float32
    slide_indices = [list(saved_maps["slides"]).index(slide.name) for slide in slides]
    assert (maps == saved_maps["beliefs"][slide_indices]).all()
    assert main(["beliefs", "scores", str(tmp_path / "moved")]) == 0
    trials = next(copy.rglob("derivatives/**/scanpaths.json"))
    assert api.predict_next(copy / "training/irl", trials).shape == (20, 20, 32)
    assert "7 slides held out" in capsys.readouterr().out
