"""Tests of the detector's components that do not need detectron2."""

import functools
import hashlib
import http.server
import json
import os
import pickle
import sys
import threading
from collections import OrderedDict

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file

from detectors import write_fake_detector
from gazewave.core.errors import Cancelled, GazewaveError
from gazewave.core.geometry import FRAME_PX, Box
from gazewave.core.progress import ignore_progress
from gazewave.core.scanpath import Region, Slide
from gazewave.models.panoptic import coco, environment, weights
from gazewave.models.panoptic.beliefs import (
    compute_class_coverage,
    compute_detector_digest,
    detect_beliefs,
)
from gazewave.models.panoptic.coco_import import read_annotations
from gazewave.models.panoptic.scores import SegmentationScorer
from gazewave.models.panoptic.segments import Segmentation
from gazewave.models.panoptic.subprocesses import run_subprocess
from gazewave.models.panoptic.training import select_held_out_slides
from gazewave.models.scanpath.beliefs import compute_region_beliefs

pytestmark = pytest.mark.long_running

boxes = st.builds(
    Box, st.integers(-20, 500), st.integers(-20, 310), st.integers(21, 300), st.integers(21, 200)
)


def write_slide(directory, name, *regions, shade=0):
    Image.new("RGB", FRAME_PX, (shade, 0, 0)).save(directory / f"{name}.png")
    return Slide(name, tuple(Region(*r) for r in regions), image_path=directory / f"{name}.png")


@given(boxes)
def test_perfect_segmentation_gives_region_beliefs(box):
    ids = coco.draw_shapes(
        [[(box.x_px, box.y_px, box[0] + box[2], box[1] + box[3])]], FRAME_PX, FRAME_PX
    )
    sharp, _ = compute_region_beliefs(Slide("a", (Region("word", box),)), ["button", "word"])
    assert compute_class_coverage(Segmentation(ids, np.array([-1, 1])), 2) == pytest.approx(
        sharp, abs=1e-6
    )


def test_write_annotations_round_trips_as_coco_panoptic(tmp_path):
    inner, outer = ("word", Box(20, 30, 40, 10)), ("panel", Box(0, 0, 100, 100))
    annotated = coco.from_slide(write_slide(tmp_path, "a", inner, outer))
    coco.write_annotations([annotated], tmp_path / "out", ignore_progress)

    file = json.loads((tmp_path / "out/panoptic.json").read_text())
    names = {category["id"]: category["name"] for category in file["categories"]}
    segments = {names[s["category_id"]]: s for s in file["annotations"][0]["segments_info"]}
    assert segments["word"]["bbox"] == [20, 30, 40, 10]
    assert [segments[name]["area"] for name in names.values()] == [512 * 320 - 10_000, 9600, 400]
    with Image.open(tmp_path / "out/panoptic/000000.png") as colours:
        assert colours.getpixel((25, 35)) == (segments["word"]["id"], 0, 0)

    (loaded,) = read_annotations(tmp_path / "out/panoptic.json")
    assert (loaded.name, loaded.labels) == ("a", annotated.labels)
    assert (loaded.render_ids(FRAME_PX) == annotated.render_ids(FRAME_PX)).all()


def write_coco_file(directory, image=(), **annotation):
    write_slide(directory, "a")
    entries = {
        "info": {"version": 1},
        "images": [{"id": 0, "file_name": "a.png", "width": 512, "height": 320, **dict(image)}],
        "categories": [{"id": 0, "name": "word", "supercategory": "none"}],
        "annotations": [
            {"image_id": 0, "category_id": 0, "bbox": [10, 20, 30, 40], "segmentation": []}
            | annotation
        ],
    }
    (directory / "_annotations.coco.json").write_text(json.dumps(entries), "utf-8-sig")
    return directory / "_annotations.coco.json"


def test_read_annotations_accepts_boxes_and_polygons(tmp_path):
    (boxed,) = read_annotations(write_coco_file(tmp_path))
    assert boxed.labels == ("word",)
    assert (
        boxed.render_ids(FRAME_PX).sum() == boxed.render_ids(FRAME_PX)[20:60, 10:40].sum() == 1200
    )
    (outlined,) = read_annotations(write_coco_file(tmp_path, segmentation=[[0, 0, 200, 0, 0, 200]]))
    assert outlined.render_ids(FRAME_PX).sum() == pytest.approx(20_000, rel=0.02)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"image": {"file_name": "../a.png"}}, "which is not in"),
        ({"image": {"width": 640}}, "is 512×320 pixels"),
        ({"category_id": 7}, "does not list the category 7"),
        ({"image_id": 7}, "annotates the image 7"),
        ({"bbox": None}, "no bbox"),
        ({"bbox": "wide"}, "is not COCO annotations"),
        ({"segmentation": {"counts": "x"}}, "run-length"),
        ({"segmentation": [[1, 2, 3]]}, "three or more"),
    ],
)
def test_read_annotations_invalid_file_names_cause(tmp_path, fault, message):
    with pytest.raises(GazewaveError, match=message):
        read_annotations(write_coco_file(tmp_path, **fault))


def test_scorer_counts_misses_wrong_labels_and_false_detections():
    truth, predicted = np.zeros((2, 10, 40), int)
    truth[:, :10], truth[:, 10:20], truth[:, 20:30] = 1, 2, 3
    predicted[:, :8], predicted[:, 10:20], predicted[:, 35:] = 1, 2, 3
    scorer = SegmentationScorer(["button-a", "word-a", "word-b"])
    scorer.add_image(
        truth, ["button-a", "word-a", "word-b"], Segmentation(predicted, np.array([-1, 0, 2, 0]))
    )
    scores = {
        kind: tuple(score.model_dump().values()) for kind, score in scorer.compute_scores().items()
    }
    assert scores["button"] == (1, 0.8, 1, 1)
    assert scores["word"] == (2, 0.5, 0, 0)
    assert scores["all"] == pytest.approx((3, 0.6, 1 / 3, 1))


@pytest.mark.parametrize("seed", range(5))
def test_held_out_slides_preserve_classes_and_exclude_duplicates(tmp_path, seed):
    shades = {"a1": 1, "a2": 2, "b1": 3, "c1": 4, "c2": 4}
    slides = [write_slide(tmp_path, n, (n[0], Box(0, 0, 9, 9)), shade=shades[n]) for n in shades]
    assert select_held_out_slides([coco.from_slide(s) for s in slides], 0.9, seed) in (
        {"a1"},
        {"a2"},
    )


def test_detector_digest_depends_on_weights_not_directory(tmp_path):
    first, second = write_fake_detector(tmp_path / "one"), write_fake_detector(tmp_path / "other")
    assert compute_detector_digest(first) == compute_detector_digest(second)
    (second / "weights.safetensors").write_bytes(b"other weights")
    assert compute_detector_digest(first) != compute_detector_digest(second)


def test_detect_beliefs_requires_detector_and_image(tmp_path):
    with pytest.raises(GazewaveError, match="is not a detector"):
        detect_beliefs(tmp_path, [])
    with pytest.raises(GazewaveError, match="unpublished has no image"):
        detect_beliefs(write_fake_detector(tmp_path), [Slide("unpublished", stand_in=True)])


def test_install_environment_failure_names_cause_and_is_not_ready(tmp_path, monkeypatch):
    monkeypatch.setenv(environment.HOME_VARIABLE, str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GazewaveError, match="micromamba, which is not on the PATH"):
        environment.install_environment()
    (tmp_path / "micromamba").write_text("#!/bin/sh\necho No space left; exit 1")
    (tmp_path / "micromamba").chmod(0o755)
    with pytest.raises(GazewaveError, match="Installing detectron2 failed: No space left"):
        environment.install_environment()
    assert environment.get_setup_error() == environment.NOT_INSTALLED_MESSAGE
    monkeypatch.setattr("sys.platform", "win32")
    with pytest.raises(GazewaveError, match="no build for Windows"):
        environment.install_environment()


def test_install_environment_finds_micromamba_next_to_python(tmp_path, monkeypatch):
    monkeypatch.setenv(environment.HOME_VARIABLE, str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "elsewhere"))
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    (tmp_path / "micromamba").write_text("#!/bin/sh\necho The installer; exit 1")
    (tmp_path / "micromamba").chmod(0o755)
    with pytest.raises(GazewaveError, match="failed: The installer"):
        environment.install_environment()


def test_run_subprocess_cancellation_kills_process():
    before = set(psutil.Process().children())
    started = []

    def cancel_job():
        started.extend(set(psutil.Process().children()) - before)
        raise Cancelled

    with pytest.raises(Cancelled):
        run_subprocess(
            [sys.executable, "-c", "import time; time.sleep(900)"], "Waiting", "test", cancel_job
        )
    assert [child.is_running() for child in started] == [False]


@pytest.fixture
def zoo_file(tmp_path, monkeypatch):
    """The path of the file that a model zoo on loopback serves."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(weights, "ZOO_URL", f"http://127.0.0.1:{server.server_port}/zoo.pkl")
        monkeypatch.setattr(
            weights, "_get_cache_path", lambda name: tmp_path / f"{name}.safetensors"
        )
        yield tmp_path / "zoo.pkl"
        server.shutdown()


@pytest.fixture
def publish_weights(zoo_file, monkeypatch):
    """Return a function that serves `content` as the file whose hash is pinned."""

    def publish_content(content):
        zoo_file.write_bytes(content)
        monkeypatch.setattr(weights, "ZOO_MD5_PREFIX", hashlib.md5(content).hexdigest()[:6])

    return publish_content


def test_initial_weights_wrong_hash_is_rejected(zoo_file):
    zoo_file.write_bytes(pickle.dumps({"model": {"weight": np.zeros(2, np.float32)}}, protocol=2))
    with pytest.raises(GazewaveError, match="does not start with c10459"):
        weights.get_initial_weights("coco", ignore_progress)
    assert not list(zoo_file.parent.glob("*.safetensors"))


def test_initial_weights_pickle_is_converted_to_safetensors(publish_weights):
    arrays = OrderedDict(weight=np.arange(6, dtype=np.float32).reshape(2, 3).T)
    content = pickle.dumps({"model": arrays, "__author__": "zoo"}, protocol=2)
    publish_weights(content.replace(b"numpy._core", b"numpy.core"))
    start, path, notes = weights.get_initial_weights("auto", ignore_progress)
    assert (start, notes) == ("coco", [])
    assert (load_file(path)["weight"] == arrays["weight"]).all()


def test_initial_weights_pickle_with_function_is_rejected(publish_weights):
    publish_weights(pickle.dumps({"model": os.getcwd}))
    with pytest.raises(GazewaveError, match="getcwd, which is not an array"):
        weights.get_initial_weights("coco", ignore_progress)


def test_initial_weights_without_zoo_use_backbone_with_note(zoo_file):
    zoo_file.with_name("resnet50.safetensors").touch()
    start, _, (note,) = weights.get_initial_weights("auto", ignore_progress)
    assert start == "backbone" and "Could not download COCO's weights" in note


def test_to_detectron2_name_translates_backbone_parameters():
    names = {
        "bn1.bias": "stem.conv1.norm.bias",
        "layer1.0.conv1.weight": "res2.0.conv1.weight",
        "layer3.5.bn2.running_var": "res4.5.conv2.norm.running_var",
        "layer4.0.downsample.0.weight": "res5.0.shortcut.weight",
        "layer4.0.downsample.1.weight": "res5.0.shortcut.norm.weight",
    }
    assert {name: weights.to_detectron2_name(name) for name in names} == names
