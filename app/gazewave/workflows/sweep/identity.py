"""The digest that names a sweep's run, so that any grid with the same run finds it."""

import hashlib
import json
from typing import Any

from gazewave.workflows.families import RunPlan

_IDENTITY_LENGTH = 12
# A run's directory name ends in a digest of these stored keys, so they are a file format.
_HASHED_RECORD_KEYS = {
    "model",
    "seed",
    "settings",
    "data",
    "training",
    "left_out",
    "detector_digest",
    "inputs",
    "training_trials",
    "left_out_trials",
}
_HASHED_ATARI_TRIAL_KEYS = (
    "name",
    "identity",
    "origin",
    "game",
    "participant",
    "simulated",
    "frames",
    "averaged",
    "degree_px",
)
# Never extend this set. Any other setting is hashed only if it differs from its default, so that
# adding a setting does not retrain the sweeps that exist.
_ALWAYS_HASHED_SETTINGS = {
    "aligned",
    "batch",
    "beliefs",
    "blind",
    "centred_reward",
    "clip",
    "components",
    "cues",
    "discount",
    "discriminator_batch",
    "discriminator_rate",
    "dropout",
    "eeg",
    "eeg_reaches",
    "entropy_weight",
    "epoch_frames",
    "epochs",
    "focused",
    "fovea_patches",
    "gabril_temperature",
    "gabril_weight",
    "gae_lambda",
    "gaze",
    "gaze_layer",
    "gaze_weight",
    "gradient_penalty",
    "held_out",
    "history",
    "inhibition_patches",
    "inverse_epochs",
    "inverse_frames",
    "mask_rows",
    "members",
    "momentum",
    "optimiser",
    "pairs",
    "pictures",
    "policy_batch",
    "policy_rate",
    "ppo_epochs",
    "ppo_rate",
    "ppo_steps",
    "ppo_width",
    "predictor",
    "predictor_epochs",
    "preset",
    "prior",
    "rank_by",
    "rate",
    "rollout_frames",
    "rollouts",
    "scanpaths_per_slide",
    "schedule",
    "slides_per_iteration",
    "snippet",
    "start",
    "steps",
    "temperature",
    "value_weight",
    "whiten",
    "width",
}


def compute_run_identity(record: Any, predictor_identity: str | None = None) -> str:
    """Return a digest of everything in a run's `record` that determines what the run learns.

    Paths are omitted, so the digest does not change when the study moves.
    """
    values = record.model_dump(mode="json", include=_HASHED_RECORD_KEYS)
    hashed_settings = _ALWAYS_HASHED_SETTINGS | set(
        record.settings.model_dump(exclude_defaults=True)
    )
    values["settings"] = record.settings.model_dump(mode="json", include=hashed_settings)
    if "training" in values:  # Only Atari records have segments.
        for segment in (*values["training"], *values["left_out"]):
            segment["play"] = {key: segment["play"][key] for key in _HASHED_ATARI_TRIAL_KEYS}
    if values.get("detector_digest"):
        del values["settings"]["beliefs"]  # The detector's path.
    text = json.dumps([values, predictor_identity], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_IDENTITY_LENGTH]


def compute_plan_identity(plan: RunPlan[Any]) -> str:
    """Return the identity of the run of `plan`, including that of its predictor."""
    if plan.predictor_record is None:
        return compute_run_identity(plan.record)
    return compute_run_identity(plan.record, compute_run_identity(plan.predictor_record))
