"""The stopped runs, finished sweep and comparison of release 7d987f1 remain usable."""

import hashlib
import json
import tarfile
from dataclasses import replace

import numpy as np
import pytest

from gazewave import api
from gazewave.core.geometry import Box
from gazewave.core.scanpath import Region, Scanpath, Slide
from gazewave.models.registry import ScanpathSettings
from gazewave.models.run_directory import ScanpathRun
from gazewave.workflows.scanpath.digests import compute_trials_digest
from gazewave.workflows.sweep.identity import compute_run_identity
from stored_training import (
    ALL_MODELS_GRID,
    FINISHED_GRID,
    RESUMABLE_RUNS,
    STUDY_ARCHIVE,
    TRAINING_ARCHIVE,
    ZEROED_RUNS,
    read_log,
)


@pytest.fixture(scope="module")
def stored_root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored-training")
    for path in (STUDY_ARCHIVE, TRAINING_ARCHIVE):
        with tarfile.open(path) as archive:
            archive.extractall(directory)
    return directory / "study"


@pytest.fixture(scope="module")
def expected(stored_root):
    return json.loads((stored_root.parent / "expected.json").read_bytes())


@pytest.mark.parametrize("name", RESUMABLE_RUNS)
def test_resume_stored_run_matches_uninterrupted_run(name, stored_root, expected):
    run_directory = stored_root / "training" / name
    assert len(read_log(run_directory)) == 1
    api.resume(stored_root, name)
    # Floating-point rounding differs between CPUs.
    expected_rows = [pytest.approx(row, rel=1e-3) for row in expected["uninterrupted_logs"][name]]
    assert read_log(run_directory) == expected_rows


@pytest.mark.parametrize("name", ZEROED_RUNS)
def test_resume_stored_checkpoint_of_each_model_loads(name, stored_root):
    """Loading is strict, so it fails on a renamed, added or reshaped state_dict entry."""

    def cancel_after_loading(step):
        if step.label.startswith(("Epoch 2 ", "Sampling")):
            raise api.Cancelled

    with pytest.raises(api.Cancelled):
        api.resume(stored_root, name, cancel_after_loading)
    assert len(read_log(stored_root / "training" / name)) == 1


def test_sweep_stored_finished_runs_are_not_retrained(stored_root, tmp_path):
    def list_checkpoints():
        paths = (stored_root / "training").rglob("checkpoint.safetensors")
        return {path: path.stat().st_mtime_ns for path in paths}

    (tmp_path / "grid.toml").write_text(FINISHED_GRID)
    before = list_checkpoints()
    rows = api.sweep(stored_root, tmp_path / "grid.toml")["rows"]
    assert [row["state"] for row in rows] == ["finished", "finished"]
    assert list_checkpoints() == before


def test_sweep_run_names_of_all_models_match_release(stored_root, expected, tmp_path):
    (tmp_path / "grid.toml").write_text(ALL_MODELS_GRID)
    rows = api.sweep(stored_root, tmp_path / "grid.toml", dry_run=True)["rows"]
    assert [row["run"] for row in rows] == expected["sweep_run_names"]


def test_run_identity_added_setting_counts_only_if_not_default(stored_root):
    class ExtendedSettings(ScanpathSettings):
        added_setting: int = 0

    record = ScanpathRun(stored_root / "training" / "scanpath").record
    default, changed = (
        record.model_copy(
            update={"settings": ExtendedSettings(**dict(record.settings), added_setting=value)}
        )
        for value in (0, 1)
    )
    assert (
        compute_run_identity(default)
        == compute_run_identity(record)
        != compute_run_identity(changed)
    )


def test_last_comparison_stored_result_is_current(stored_root):
    assert list(api.last_comparison(stored_root)["models"]) == ["density", "markov"]


_REGION_TEXT = "Region(label='word-red', box=Box(x_px=1, y_px=2.5, width_px=3, height_px=4))"


@pytest.mark.parametrize(
    ("region_count", "regions_text"),
    [(0, "()"), (1, f"({_REGION_TEXT},)"), (2, f"({_REGION_TEXT}, {_REGION_TEXT})")],
)
def test_trial_digest_hashes_stored_text_format(region_count, regions_text):
    box = Box(1, 2.5, 3, 4)
    slide = Slide("a", (Region("word-red", box),) * region_count, (512, 320))
    values = np.array([1.0, 2.0])
    bare = Scanpath(slide, 1, "task", None, values, values, values)
    full = replace(bare, target=box, eeg=(0.5,), eeg_scale="z", simulated=True)
    for trial, text in (
        (bare, "None, None, None, False"),
        (full, "Box(x_px=1, y_px=2.5, width_px=3, height_px=4), (0.5,), 'z', True"),
    ):
        expected_text = f"('ba2dfd9823d44af6', ({text}, {regions_text}, (512, 320)))"
        assert compute_trials_digest([trial]) == hashlib.sha256(expected_text.encode()).hexdigest()
