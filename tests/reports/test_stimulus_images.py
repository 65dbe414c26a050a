import numpy as np
import pytest
from PIL import Image

from gazewave.formats.scanpath.coco_search18 import read_scanpaths
from gazewave.reports.export.scanpaths import write_scanpaths
from gazewave.reports.html.figures import plot_fixation_heatmaps
from synthetic_scanpaths import make_entries, write_json_file


def make_trials_with_image(image, directory, name="slide.png"):
    path = directory / "images" / name.replace("\\", "/")
    path.parent.mkdir(parents=True)
    image.save(path)
    return read_scanpaths(
        write_json_file(directory / "trials.json", [make_entries()[0] | {"name": name}])
    )


def test_heatmap_16_bit_image_keeps_its_grey_level(tmp_path):
    trials = make_trials_with_image(
        Image.fromarray(np.full((1250, 2000), 100 * 257, np.uint16)), tmp_path
    )
    background, _ = plot_fixation_heatmaps([("", trials)]).axes[0].images
    assert background.get_array().mean() == pytest.approx(100, abs=1)


def test_heatmap_truncated_image_is_omitted(tmp_path):
    trials = make_trials_with_image(Image.effect_noise((512, 320), 50), tmp_path)
    image_path = trials[0].slide.image_path
    image_path.write_bytes(image_path.read_bytes()[:5000])
    assert len(plot_fixation_heatmaps([("", trials)]).axes[0].images) == 1


def test_write_scanpaths_gives_images_portable_unique_names(tmp_path):
    trials = [
        *make_trials_with_image(Image.new("L", (600, 400)), tmp_path / "one", "set\\Cat.png"),
        *make_trials_with_image(Image.new("L", (800, 600)), tmp_path / "two", "set/cat.png"),
    ]
    write_scanpaths(out := tmp_path / "out" / "scanpaths.json", trials)
    slides = {trial.slide.name: trial.slide.size_px for trial in read_scanpaths(out)}
    assert slides == {"set/Cat.png": (600, 400), "set/cat_2.png": (800, 600)}
