"""Compute a scanpath model's heatmaps for each fixation of a scanpath."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.geometry import Array
from gazewave.core.progress import Progress, Step
from gazewave.models.run_directory import ScanpathRun
from gazewave.reports.scanpath.replay_scene import Heatmap
from gazewave.workflows.scanpath.datasets import datasets
from gazewave.workflows.scanpath.replay.trials import ReplayTrial, load_run_trials

HEATMAP_TITLES = {"next": "Next fixation", "reward": "IRL’s reward", "belief": "IRL’s beliefs"}
MAX_FIXATION_COUNT = 1000
# The lower end of the colour scale: below the uniform probability of one of the 640 patches.
_MIN_PROBABILITY = 0.001
# Keyed by `make_heatmap_key`.
HeatmapArrays = Mapping[str, Array]


def make_heatmap_key(run_index: int, trial: ReplayTrial, sample_number: int) -> str:
    """Return the key of one scanpath's heatmaps. `sample_number` 0 is the human scanpath."""
    return f"{run_index}-{trial.human.key}-{sample_number}"


def supports_heatmap(run: ScanpathRun, heatmap_kind: str) -> bool:
    """Return whether `run` can compute `heatmap_kind`. Rewards and beliefs require IRL."""
    return heatmap_kind == "next" or run.record.is_irl


def compute_heatmaps(
    run: ScanpathRun, run_index: int, trials: Sequence[ReplayTrial], heatmap_kind: str
) -> HeatmapArrays:
    """Compute heatmaps along the human scanpath and each sample of `trials`. Imports torch."""
    from gazewave.models.scanpath.loading import load_model
    from gazewave.models.scanpath.reward import compute_belief_maps, compute_reward_maps

    if any(len(trial.human) > MAX_FIXATION_COUNT for trial in trials):
        raise GazewaveError(
            f"Heatmaps are drawn for trials of up to {MAX_FIXATION_COUNT} fixations."
        )
    # Each sample was conditioned on the EEG of its human trial.
    scanpaths = {
        make_heatmap_key(run_index, trial, sample_number): replace(scanpath, eeg=trial.human.eeg)
        for trial in trials
        for sample_number, scanpath in enumerate((trial.human, *trial.samples))
    }
    model = load_model(run)
    inputs = list(scanpaths.values())
    if heatmap_kind == "next":
        return dict(zip(scanpaths, model.predict_next_maps(inputs), strict=True))
    environment = model.create_environment(inputs)
    maps = (
        compute_reward_maps(run, environment)
        if heatmap_kind == "reward"
        else compute_belief_maps(environment)
    )
    return dict(zip(scanpaths, maps, strict=True))


def write_heatmaps(
    study: str, runs: list[str], keys: list[str], heat: str, out: str, progress: Progress
) -> None:
    """Save the heatmaps of kind `heat` for the trials `keys` to the .npz file `out`.

    The GUI runs this in a child process, so that it never imports torch.
    """
    all_datasets = datasets(study)
    maps = dict[str, Array]()
    for run_index, run in enumerate(ScanpathRun(Path(directory)) for directory in runs):
        progress(Step(run_index, len(runs), f"Computing the heatmaps of {run.directory.name}"))
        if supports_heatmap(run, heat) and (
            trials := load_run_trials(study, all_datasets, run, set(keys))
        ):
            maps |= compute_heatmaps(run, run_index, trials, heat)
    np.savez(out, allow_pickle=False, **maps)


def make_heatmap(
    run: ScanpathRun, maps: Array, heatmap_kind: str, belief_class: str | None
) -> Heatmap:
    """Add a title and a colour scale to `maps`. Without `belief_class`, show the largest belief."""
    name = run.directory.name
    if heatmap_kind == "next":
        title = f"{name}, P(next)"
        high = float(maps.max())
        return Heatmap(maps, title, _MIN_PROBABILITY, max(high, 0.01), logarithmic=True)
    if heatmap_kind == "reward":
        return Heatmap(maps, f"{name}, reward log σ(D)", float(maps.min()), float(maps.max()))
    classes = run.record.vocabulary.classes
    if belief_class is None:
        return Heatmap(maps.max(axis=1), f"{name}, strongest belief", 0, 1)
    if belief_class not in classes:
        raise GazewaveError(
            f"{name} has no belief {belief_class!r}. It has {format_list(classes, max_count=40)}."
        )
    return Heatmap(maps[:, classes.index(belief_class)], f"{name}, belief in {belief_class}", 0, 1)
