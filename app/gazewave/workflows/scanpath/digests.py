"""Digests that tell whether a run's or a comparison's inputs have changed."""

import hashlib
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Box
from gazewave.core.scanpath import Scanpath
from gazewave.models.registry import IrlSettings, ModelSettings
from gazewave.models.run_directory import ScanpathRun

# The values of the setting `beliefs` that are not a detector's directory.
BELIEF_KEYWORDS = ("regions", "dinov2")


def compute_beliefs_digest(settings: ModelSettings) -> str | None:
    """Return the digest of the detector that `settings` takes beliefs from, or None."""
    if not isinstance(settings, IrlSettings) or settings.beliefs in BELIEF_KEYWORDS:
        return None
    from gazewave.models.panoptic.beliefs import compute_detector_digest

    return compute_detector_digest(Path(settings.beliefs))


def validate_detector(run: ScanpathRun) -> None:
    """Raise `GazewaveError` if the detector that `run` was trained with has changed."""
    if compute_beliefs_digest(run.record.settings) != run.record.detector_digest:
        raise GazewaveError(
            f"The belief detector of {run.directory} has changed since the run began."
        )


def compute_trials_digest(trials: list[Scanpath]) -> str:
    """Return the SHA-256 digest of the model inputs in `trials`, regardless of their order."""
    return hashlib.sha256("".join(sorted(map(_serialize_trial, trials))).encode()).hexdigest()


def _serialize_trial(trial: Scanpath) -> str:
    """Return the text that is hashed for `trial`.

    Runs and comparisons store the digest, so this text is a file format. The class and field names
    in it are literals, which must not follow a rename.
    """
    regions = [
        f"Region(label={region.label!r}, box={_serialize_box(region.box)})"
        for region in trial.slide.regions
    ]
    regions_text = f"({regions[0]},)" if len(regions) == 1 else f"({', '.join(regions)})"
    target_text = "None" if trial.target is None else _serialize_box(trial.target)
    return (
        f"({trial.key!r}, ({target_text}, {trial.eeg!r}, {trial.eeg_scale!r}, "
        f"{trial.simulated!r}, {regions_text}, {trial.slide.size_px!r}))"
    )


def _serialize_box(box: Box) -> str:
    return (
        f"Box(x_px={box.x_px!r}, y_px={box.y_px!r}, "
        f"width_px={box.width_px!r}, height_px={box.height_px!r})"
    )
