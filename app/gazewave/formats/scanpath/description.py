"""Describe a scanpath JSON file for `inspect`."""

from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.signals import Signals
from gazewave.formats.description import FileDescription
from gazewave.formats.scanpath.coco_search18 import count_predicted, parse_scanpaths, read_entries


def read_signals(path: Path) -> Signals:
    """Raise `GazewaveError`, because the scanpath file at `path` contains no signals."""
    raise GazewaveError(f"{path} contains scanpaths, and no samples of gaze or EEG.")


def describe_file(path: Path) -> FileDescription:
    """Count the trials and fixations in the scanpath file at `path`."""
    entries = read_entries(path)
    warnings: list[str] = []
    trials = parse_scanpaths(entries, path, warnings=warnings)
    unique_trials = {trial.key: trial for trial in trials}.values()
    predicted_count = count_predicted(entries)
    # A model may sample the same scanpath twice.
    included_trials = trials if predicted_count else unique_trials
    trial_counts = {
        "Simulated": sum(trial.simulated for trial in included_trials),
        "Predicted by a model": predicted_count,
        "Listed again, and counted once": len(trials) - len(included_trials),
    }
    warnings += [
        f"{category}: {format_count(count, 'trial')}."
        for category, count in trial_counts.items()
        if count
    ]
    return FileDescription(
        "scanpaths",
        trials=len(included_trials),
        fixations=sum(map(len, included_trials)),
        warnings=warnings if trials else ["The file contains no trials."],
    )
