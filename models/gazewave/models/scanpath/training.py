"""Train a scanpath run to completion, and write its predictions and final scores."""

from collections.abc import Sequence

import numpy as np
import torch

from gazewave.analysis.scanpath.metrics import (
    compute_information_gains,
    compute_optional_mean,
    compute_probability_mismatch,
)
from gazewave.analysis.scanpath.scores import TrialPrediction, score_run
from gazewave.core.progress import Progress, Step
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import write_entries
from gazewave.models.recipe import Recipe
from gazewave.models.rng import make_generator, sample_cyclically
from gazewave.models.run_directory import ScanpathRun
from gazewave.models.scanpath.loading import (
    ScanpathPredictor,
    create_trainer,
    iter_prediction_entries,
)
from gazewave.models.training_loop import run_epochs, train_with_checkpoints

# As many as the thesis samples after each epoch: 10 for each of 20 slides.
_EVALUATION_SCANPATH_COUNT = 200
_SAMPLES_PER_TRIAL = 10
_TOTAL_SAMPLE_BUDGET = 10_000
_CURVE_SLIDE_COUNT = 20
_TRIAL_BATCH_SIZE = 2000


def train_run(
    run: ScanpathRun, training: Sequence[Scanpath], held_out: Sequence[Scanpath], progress: Progress
) -> None:
    """Train `run` on `training`, from its checkpoint if it has one. `held_out` is only scored."""
    record = run.record
    trainer = create_trainer(record, training, progress)
    model = ScanpathPredictor(trainer.model)
    curve_trials = {
        "training": _select_curve_trials(training),
        "left_out": _select_curve_trials(held_out),
    }

    def evaluate_epoch(epoch: int) -> dict[str, float | None]:
        return {
            f"{split_name}_{name}": value
            for split_name, trials in curve_trials.items()
            if trials
            for name, value in _compute_metrics(
                model, trials, make_generator(record.seed, epoch, 1)
            ).items()
        }

    train_with_checkpoints(run, trainer, evaluate_epoch, progress)

    epoch_count = record.settings.epochs
    trials = [*training, *held_out]
    progress(Step(epoch_count, epoch_count, "Sampling and scoring"))
    sample_count = min(_SAMPLES_PER_TRIAL, max(1, _TOTAL_SAMPLE_BUDGET // len(trials)))
    trial_predictions = predict_trials(model, trials, sample_count, record.seed)
    write_entries(
        run.predictions_file,
        iter_prediction_entries(
            record, trials, [prediction.samples for prediction in trial_predictions]
        ),
    )
    scores = score_run(
        trial_predictions[: len(training)],
        trial_predictions[len(training) :],
        record.predicts_durations,
    )
    held_out_summary = {
        "left_out_participants": record.left_out,
        "left_out_slides": len(record.left_out_slides),
    }
    run.finish({"simulated": record.simulated} | held_out_summary | scores)


def fit_model(
    recipe: Recipe, training: Sequence[Scanpath], progress: Progress
) -> ScanpathPredictor:
    """Fit `recipe` on `training` as `train_run` would, without a run directory."""
    trainer = create_trainer(recipe, training, progress)
    epochs = range(recipe.settings.epochs)
    for _ in run_epochs(trainer, recipe.seed, epochs, progress, lambda epoch: {}):
        pass
    return ScanpathPredictor(trainer.model)


def predict_trials(
    model: ScanpathPredictor, trials: Sequence[Scanpath], sample_count: int, seed: int
) -> list[TrialPrediction]:
    """Return `sample_count` samples and the information gains of `model` for each of `trials`."""
    samples = model.sample(trials, sample_count, seed) if sample_count else [[] for _ in trials]
    batches = (
        trials[start : start + _TRIAL_BATCH_SIZE]
        for start in range(0, len(trials), _TRIAL_BATCH_SIZE)
    )
    gains = [
        compute_information_gains(trial, maps)
        for batch in batches
        for trial, maps in zip(batch, model.predict_next_maps(batch), strict=True)
    ]
    return [TrialPrediction(*fields) for fields in zip(trials, samples, gains, strict=True)]


def _select_curve_trials(trials: Sequence[Scanpath]) -> list[Scanpath]:
    """Return a subset of `trials` for the learning curves, of bounded size in any study."""
    slides = list(dict.fromkeys(trial.slide.name for trial in trials))
    selected_slides = set(slides[:: max(1, len(slides) // _CURVE_SLIDE_COUNT)])
    candidates = [trial for trial in trials if trial.slide.name in selected_slides]
    indices = np.linspace(0, len(candidates) - 1, min(len(candidates), _EVALUATION_SCANPATH_COUNT))
    return [candidates[index] for index in indices.round().astype(int)]


def _compute_metrics(
    model: ScanpathPredictor, trials: list[Scanpath], generator: torch.Generator
) -> dict[str, float | None]:
    metrics: dict[str, float | None] = {}
    # IRL is not fitted by likelihood, and computing its maps would take as long as an epoch.
    if not model.model.recipe.is_irl:
        gains = np.concatenate(
            [prediction.gains_bits for prediction in predict_trials(model, trials, 0, 0)]
        )
        metrics["gain_bits"] = compute_optional_mean(gains[np.isfinite(gains)].tolist())
    if any(trial.target for trial in trials):
        trial_indices = sample_cyclically(
            torch.arange(len(trials)), _EVALUATION_SCANPATH_COUNT, generator
        )
        metrics["mismatch"] = compute_probability_mismatch(
            model.sample_by_index(trials, trial_indices, generator), trials
        )
    return metrics
