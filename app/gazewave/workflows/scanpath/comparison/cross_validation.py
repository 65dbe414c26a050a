"""Cross-validate scanpath models, with the folds fitted in parallel."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gazewave.analysis.scanpath.scores import TrialPrediction
from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.geometry import Array
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import parse_prediction, to_entry
from gazewave.jobs.pool import CallResult, map_in_processes
from gazewave.models.recipe import Recipe
from gazewave.models.registry import MODELS, ModelSettings
from gazewave.study.layout import Study
from gazewave.workflows._workers import get_max_worker_count
from gazewave.workflows.scanpath.datasets import datasets

_WORKER_MEMORY_BYTES = 3 * 1024**3


class ModelCandidate(NamedTuple):
    """A model to cross-validate, and the number of scanpaths to sample for each trial."""

    model: str
    settings: ModelSettings
    sample_count: int
    # Replaces each trial's EEG features. Each array has one row, or one row per fixation.
    eeg: Sequence[Array] | None = None


@dataclass(frozen=True)
class CrossValidation:
    """The trials of a dataset, divided into folds."""

    study: Study
    dataset_name: str
    trials: Sequence[Scanpath]
    # The indices of the trials that each fold holds out.
    folds: Sequence[Sequence[int]]
    seed: int

    def predict_held_out(
        self, candidates: Mapping[str, ModelCandidate], worker_count: int | None, progress: Progress
    ) -> dict[str, list[TrialPrediction]]:
        """Return each candidate's predictions of the held-out trials, in trial order.

        `worker_count` defaults to what the cores and memory allow.
        """
        tasks = [(name, fold) for name in candidates for fold in self.folds]
        calls = [self._make_fold_arguments(candidates[name], fold) for name, fold in tasks]
        worker_count = min(
            worker_count or get_max_worker_count(self.study, _WORKER_MEMORY_BYTES), len(calls)
        )
        predictions: dict[str, dict[int, TrialPrediction]] = {name: {} for name in candidates}
        completed_count = 0
        start_s = time.monotonic()
        log_file = self.study.get_log_path("jobs")

        def report_progress(_: object = None) -> None:
            remaining_s = (
                (time.monotonic() - start_s) * (len(calls) / completed_count - 1)
                if completed_count
                else None
            )
            progress(
                Step(
                    completed_count,
                    len(calls),
                    f"Fitted {completed_count} of {len(calls)} models",
                    remaining_s,
                )
            )

        # The generator is lazy, so nothing is fitted in this process if workers replace it.
        results: Iterator[CallResult | None] = (
            CallResult(call_index, _fit_and_predict_fold(self.trials, report_progress, **call))
            for call_index, call in enumerate(calls)
        )
        if worker_count > 1:
            dataset_reference = {
                "root": str(self.study.root),
                "dataset_name": self.dataset_name,
                "keys": [trial.key for trial in self.trials],
            }
            calls = [call | dataset_reference for call in calls]
            results = map_in_processes(run_fold_job, calls, worker_count, log_file)
        for call_result in results:
            if call_result:
                name, fold = tasks[call_result.call_index]
                result = call_result.value
                if not isinstance(result, list):
                    crash_message = (
                        f"Its process ended, perhaps for lack of memory. See {log_file}."
                    )
                    raise GazewaveError(f"{name}: {result or crash_message}")
                for index, (samples, gains) in zip(fold, result, strict=True):
                    trial = self.trials[index]
                    scanpaths = [parse_prediction(trial, entry) for entry in samples]
                    predictions[name][index] = TrialPrediction(
                        trial, scanpaths, np.array(gains, float)
                    )
                completed_count += 1
            report_progress()
        return {
            name: [predictions_by_index[index] for index in sorted(predictions_by_index)]
            for name, predictions_by_index in predictions.items()
        }

    def _make_fold_arguments(
        self, candidate: ModelCandidate, fold: Sequence[int]
    ) -> dict[str, Any]:
        return {
            "model": candidate.model,
            "sample_count": candidate.sample_count,
            "settings": candidate.settings.model_dump(mode="json"),
            "eeg": [_to_json_list(rows) for rows in candidate.eeg or ()],
            "held_out_indices": list(fold),
            "seed": self.seed,
        }


def run_fold_job(
    root: str, dataset_name: str, keys: list[str], **fold_arguments: Any
) -> list[Any] | str:
    """Fit and predict one fold in a worker process. Return the predictions or an error message."""
    try:
        trials_by_key = {trial.key: trial for trial in datasets(root).get(dataset_name, ())}
        if not trials_by_key.keys() >= set(keys):
            raise GazewaveError("The study's trials changed meanwhile. Compare again.")
        return _fit_and_predict_fold(
            [trials_by_key[key] for key in keys], ignore_progress, **fold_arguments
        )
    except (GazewaveError, OSError) as error:
        return format_error(error)


def _fit_and_predict_fold(
    trials: Sequence[Scanpath],
    progress: Progress,
    model: str,
    settings: dict[str, Any],
    sample_count: int,
    eeg: list[Any],
    held_out_indices: list[int],
    seed: int,
) -> list[Any]:
    """Return the sampled scanpaths and the gains in bits of each held-out trial, as JSON values."""
    from gazewave.models.scanpath.training import fit_model, predict_trials

    if eeg:
        trials = [
            _replace_eeg_features(trial, np.array(rows, float))
            for trial, rows in zip(trials, eeg, strict=True)
        ]
    held_out_set = set(held_out_indices)
    training = [trial for index, trial in enumerate(trials) if index not in held_out_set]
    test_trials = [trials[index] for index in held_out_indices]
    recipe = Recipe.from_trials(model, seed, MODELS[model].settings_type(**settings), training)
    recipe.validate_trials(trials)
    return [
        ([to_entry(sample) for sample in prediction.samples], _to_json_list(prediction.gains_bits))
        for prediction in predict_trials(
            fit_model(recipe, training, progress), test_trials, sample_count, seed
        )
    ]


def _replace_eeg_features(trial: Scanpath, features: Array) -> Scanpath:
    """Return `trial` with `features`, whose only row is repeated for each fixation if necessary."""
    by_fixation = np.resize(features, (len(trial), features.shape[1]))
    return replace(trial, eeg=(0.0,) * features.shape[1], eeg_by_fixation=by_fixation)


def _to_json_list(values: Array) -> list[Any]:
    """Return `values` as nested lists, with None for each non-finite value."""
    return list(np.where(np.isfinite(values), values, np.array(None)).tolist())
