import json
import pkgutil
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import gazewave.models.scanpath
from gazewave import api
from gazewave.models.registry import MODELS, BaselineSettings, ModelSpec, get_atari_models
from gazewave.models.run_directory import ScanpathRun
from synthetic_scanpaths import make_entries, write_json_file

RECIPES_PAGE = Path(__file__).parents[2] / "docs/reference/recipes.md"
RECIPE_MODULE = "gazewave.models.scanpath.nearby"


@pytest.fixture
def registered_recipe(tmp_path, monkeypatch):
    """Add the manual's model as its reader would: one new module and one registry entry."""
    page = RECIPES_PAGE.read_text(encoding="utf-8")
    code = re.search(r"```python\n(# \S+/scanpath/nearby\.py\n.*?)```", page, re.DOTALL)[1]
    (tmp_path / "nearby.py").write_text(code, encoding="utf-8")
    package = gazewave.models.scanpath
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    spec = ModelSpec(
        BaselineSettings,
        f"{RECIPE_MODULE}:NearbyLearner",
        f"{RECIPE_MODULE}:Nearby",
        "Gaussian around the last fixation",
    )
    monkeypatch.setitem(MODELS, "nearby", spec)
    yield
    sys.modules.pop(RECIPE_MODULE, None)


@pytest.fixture
def trials_file(study, tmp_path):
    path = write_json_file(tmp_path / "trials.json", make_entries())
    api.import_files(study.root, [path])
    return path


@pytest.mark.parametrize(("name", "spec"), [*MODELS.items(), *get_atari_models().items()])
def test_model_spec_paths_resolve_to_callables(name, spec):
    assert callable(pkgutil.resolve_name(spec.trainer_import_path))
    assert callable(pkgutil.resolve_name(spec.network_import_path))


def test_recipe_model_once_registered_trains_and_predicts(
    registered_recipe, study, trials_file, tmp_path
):
    run = ScanpathRun(tmp_path / "run")
    scores = api.train(study.root, "nearby", run.directory, settings={"leave_out": "3"})
    assert (run.state, run.record.model) == ("finished", "nearby")
    assert scores["left_out"]["trials"] == 4
    assert np.isfinite(scores["left_out"]["gain_bits"])

    # The loaded checkpoint gives the Gaussian of the training participants' saccades.
    entries = make_entries()
    patch_px = 16
    steps = np.vstack(
        [np.diff([entry["X"], entry["Y"]]).T for entry in entries if entry["subject"] != 3]
    )
    sd_x, sd_y = np.sqrt(np.mean(steps**2, axis=0)) / patch_px
    rows, columns = np.mgrid[:20, :32] + 0.5
    z_x = (columns - entries[0]["X"][-1] / patch_px) / sd_x
    z_y = (rows - entries[0]["Y"][-1] / patch_px) / sd_y
    expected = np.exp(-(z_x**2 + z_y**2) / 2)
    next_map = api.predict_next(run.directory, trials_file)[0]
    assert next_map == pytest.approx(expected / expected.sum(), rel=1e-3, abs=1e-9)
    assert len(api.predict(run.directory, trials_file, 2)) == 2 * len(entries)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "nearby"}, "model is 'nearby': choose from scanpath, "),
        ({"settings": {"epochs": 1, "width": 8}}, "no setting width"),
    ],
)
def test_run_record_inconsistent_with_registry_is_rejected(
    study, trials_file, tmp_path, changes, message
):
    run = ScanpathRun(tmp_path / "run")
    api.train(study.root, "density", run.directory)
    run.record_file.write_text(json.dumps(run.read_record_values() | changes))
    with pytest.raises(api.GazewaveError, match=message):
        api.predict(run.directory, trials_file, 1)
