"""Sample from a default `irl-eeg` model after ten epochs. Loading it is not timed."""

import itertools
import time

from rows._stroop import make_study

WORK = "sampling 2,000 scanpaths"
PEER = "a plain loop"
TARGET = "5×"


def prepare_inputs(directory, scale):
    from gazewave import api

    api.train(make_study(directory, 1), "irl-eeg", directory / "run", settings={"epochs": 10})
    (directory / "count").write_text(str(2000 * scale))


def _load_inputs(directory):
    import torch

    from gazewave.formats.scanpath.coco_search18 import read_scanpaths
    from gazewave.models.rng import make_generator
    from gazewave.models.run_directory import ScanpathRun
    from gazewave.models.scanpath.loading import load_model

    trials = read_scanpaths(directory / "trials.json")
    trial_indices = torch.arange(int((directory / "count").read_text())) % len(trials)
    return load_model(ScanpathRun(directory / "run")), trials, trial_indices, make_generator(0)


def run_gazewave(directory):
    from gazewave.analysis.scanpath.metrics import get_patch_indices

    model, trials, trial_indices, generator = _load_inputs(directory)
    start_s = time.perf_counter()
    paths = model.sample_by_index(trials, trial_indices, generator)
    return time.perf_counter() - start_s, [get_patch_indices(path).tolist() for path in paths]


def run_peer(directory):
    from reference_irl import sample_reference_path

    model, trials, trial_indices, generator = _load_inputs(directory)
    start_s = time.perf_counter()
    environment = model.create_environment(trials)
    paths = [
        sample_reference_path(model.model.policy, environment, trial, generator).tolist()
        for trial in trial_indices
    ]
    return time.perf_counter() - start_s, paths


def compare_results(*results):
    """Compare the distributions of the two `results`, since their random draws differ."""
    from scipy.stats import ks_2samp

    def get_second_coordinates(paths, to_coordinate):
        return [to_coordinate(path[1], 32) for path in paths if path[1:]]

    lengths = [[len(path) for path in paths] for paths in results]
    coordinates = (
        [get_second_coordinates(paths, to_coordinate) for paths in results]
        for to_coordinate in (int.__mod__, int.__floordiv__)
    )
    min_p_value = min(ks_2samp(*pair).pvalue for pair in itertools.chain([lengths], coordinates))
    assert min_p_value > 0.001
    return f"lengths and landing positions agree (Kolmogorov–Smirnov p ≥ {min_p_value:.2f})"
