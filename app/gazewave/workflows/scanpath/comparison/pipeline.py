"""Compare models with baselines and human consistency, and test whether EEG helps.

All scores are on held-out trials. A slide is a stimulus image, and a `blind` model is not given the
task.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np
from pydantic import Field

from gazewave.analysis.scanpath import eeg_controls
from gazewave.analysis.scanpath.folds import make_folds
from gazewave.analysis.scanpath.metrics import make_sequence_scorers
from gazewave.analysis.scanpath.scores import TrialPrediction, score_predictions, score_scanpaths
from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_json
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.core.scanpath import Scanpath
from gazewave.core.settings import Settings
from gazewave.models.registry import BASELINES, MODELS, validate_model_name
from gazewave.models.run_directory import RunState, ScanpathRun
from gazewave.reports.scanpath.comparison_table import HUMAN_KEY, format_comparison
from gazewave.study.participants.provenance import EXPORT
from gazewave.workflows._arguments import PathOrStudy, ensure_list, pop_settings
from gazewave.workflows._operations import register_operation
from gazewave.workflows.runs import find_run
from gazewave.workflows.scanpath.comparison.cache import ComparisonResult, get_comparison_path
from gazewave.workflows.scanpath.comparison.cross_validation import CrossValidation, ModelCandidate
from gazewave.workflows.scanpath.comparison.eeg_features import EegFeatureKind, load_eeg_features
from gazewave.workflows.scanpath.datasets import datasets
from gazewave.workflows.scanpath.digests import compute_trials_digest, validate_detector
from gazewave.workflows.scanpath.provenance import record_provenance
from gazewave.workflows.scanpath.training import (
    ScanpathFamily,
    get_model_setting_names,
    make_model_settings,
)
from gazewave.workflows.study.lifecycle import open_study
from gazewave.workflows.training import validate_seed


class CompareSettings(Settings):
    """The dataset, folds and sample count of a comparison."""

    data: str | None = None
    by: Literal["participant", "slide"] = "participant"
    folds: int = Field(10, ge=2, le=1000)
    samples: int = Field(20, ge=1, le=1000)
    features: EegFeatureKind = "thesis"
    workers: int | None = Field(None, ge=1, le=256)


@register_operation("comparison")
def compare(
    study: PathOrStudy,
    models: str | Sequence[str] = (),
    runs: PathOrStudy | Iterable[PathOrStudy] = (),
    eeg: bool = False,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = ignore_progress,
) -> ComparisonResult:
    """Cross-validate models, or score finished runs on the trials that all of them held out.

    The baselines `markov` and `density` are always included. The study stores the result for the
    GUI and the report.

    Parameters
    ----------
    study : path or Study
        The study. It is preprocessed first if necessary.
    models : str or sequence of str
        Scanpath models to cross-validate. The default is `scanpath`, unless `runs` or `eeg` is
        given.
    runs : path or iterable of paths
        Finished runs to score, as directories or as names in the study's `training` directory.
    eeg : bool
        Whether to test if EEG features improve prediction, against shuffled and ocular controls.
    seed : int
        The random seed, from 0 to 2**31 - 1.
    settings : mapping, optional
        `data`, the dataset's name; `by`, "participant" or "slide"; the maximum number of `folds`;
        the number of `samples` per trial; the EEG `features`; and the number of `workers`. Any
        other setting is passed to each model that has it, and is an error with `runs`.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    ComparisonResult
        `people`: human consistency scores. `models`: each model's scores by name, with information
        gain in bits per fixation. `eeg`: the result of the EEG controls, or None. `notes`, and
        `text` for printing.

    Raises
    ------
    GazewaveError
        If a model or setting is unknown, there are fewer than two participants or slides to split
        `by`, a fold would hold out all trials of a task, `eeg` is set with `runs` or without EEG
        features, or the runs share no held-out trial.
    """
    opened_study = open_study(study)
    values = dict(settings or {})
    validate_seed(seed)
    compare_settings = pop_settings(values, CompareSettings, "Compare")
    trained_runs = [find_run(opened_study, run) for run in ensure_list(runs)]
    requested_names = re.split(r"[,;\s]+", models) if isinstance(models, str) else models
    model_names = [validate_model_name(name) for name in requested_names if name]
    if trained_runs:
        values = _get_baseline_settings(trained_runs, values, eeg)
    if not model_names and not trained_runs and not eeg:
        model_names = ["scanpath"]
    candidates = {
        name: ModelCandidate(name, _make_model_settings(name, values), compare_settings.samples)
        for name in dict.fromkeys((*model_names, *BASELINES))
    }
    known_settings = {
        field for name in candidates for field in MODELS[name].settings_type.model_fields
    }
    if eeg:
        known_settings.update(MODELS["scanpath"].settings_type.model_fields)
    if unknown_settings := {
        name: value for name, value in values.items() if name not in known_settings
    }:
        CompareSettings.validate_values(unknown_settings, "Compare")  # Raises, and names them.

    needs_eeg = eeg or any(
        candidate.settings.uses_eeg(candidate.model) for candidate in candidates.values()
    )
    needs_eeg |= any(run.record.vocabulary.eeg for run in trained_runs)
    dataset_name = trained_runs[0].record.data if trained_runs else compare_settings.data
    dataset_name, trials, notes = ScanpathFamily(study, progress).select_trials(
        dataset_name, needs_eeg
    )
    folds = (
        [_find_shared_held_out_indices(trained_runs, trials)]
        if trained_runs
        else make_folds(trials, compare_settings.by, compare_settings.folds)
    )
    if not _make_model_settings("density", values).blind:
        _validate_task_coverage(trials, folds)
    all_trials = datasets(study)[dataset_name]
    trial_keys = {trial.key for trial in all_trials}
    notes += [
        f"{_format_run_title(run)} was trained on trials that have since been withdrawn or changed."
        for run in trained_runs
        if not trial_keys.issuperset(run.record.training_trials)
    ]
    cross_validation = CrossValidation(opened_study, dataset_name, trials, folds, seed)
    controls = (
        _make_eeg_candidates(cross_validation, compare_settings.features, values) if eeg else {}
    )

    predictions = _predict_with_runs(
        trained_runs, cross_validation, compare_settings.samples, progress
    )
    predictions |= cross_validation.predict_held_out(
        candidates | controls, compare_settings.workers, progress
    )
    progress(Step(1, 1, "Scoring"))
    human_trials = [trials[index] for index in sorted(index for fold in folds for index in fold)]
    scorers = make_sequence_scorers(trials)
    duration_models = {
        *(name for name in candidates if MODELS[name].predicts_durations),
        *(_format_run_title(run) for run in trained_runs if run.record.predicts_durations),
    }
    result = {
        "data": dataset_name,
        "simulated": trials[0].simulated,
        "by": "runs" if trained_runs else compare_settings.by,
        "folds": len(folds),
        "seed": seed,
        "settings": {name: str(value) for name, value in values.items()},
        HUMAN_KEY: score_scanpaths(human_trials, human_trials, scorers=scorers),
        "models": {
            name: score_predictions(model_predictions, name in duration_models, scorers)
            for name, model_predictions in predictions.items()
            if name not in controls
        },
        "eeg": _evaluate_eeg_controls(
            cross_validation, controls, predictions, compare_settings.features
        )
        if eeg
        else None,
        "notes": notes,
        "interval_method": "jackknife",
        "inputs": compute_trials_digest(all_trials),
    }
    path = get_comparison_path(opened_study)
    write_json(path, result, indent=None)
    record_provenance(opened_study, EXPORT, path, trials)
    return cast(ComparisonResult, result | {"text": format_comparison(result)})


def _make_model_settings(model: str, values: Mapping[str, Any]) -> Any:
    accepted_names = get_model_setting_names(model)
    return make_model_settings(
        model, {name: value for name, value in values.items() if name in accepted_names}
    )


def _format_run_title(run: ScanpathRun) -> str:
    return f"run {run.directory.resolve().name}"


def _get_baseline_settings(
    runs: Sequence[ScanpathRun], values: Mapping[str, Any], eeg: bool
) -> dict[str, Any]:
    """Return the settings that give the baselines the same task information as `runs`."""
    if eeg or values:
        conflict = next(iter(values), "the EEG controls")
        raise GazewaveError(
            f"Runs are scored as they were trained, so {conflict} cannot go with them."
        )
    if len({run.record.settings.blind for run in runs}) > 1:
        raise GazewaveError("Some of the runs are blind and some are not. Compare them separately.")
    return {"blind": "true"} if runs[0].record.settings.blind else {}


def _validate_task_coverage(trials: Sequence[Scanpath], folds: Sequence[Sequence[int]]) -> None:
    task_counts = Counter(trial.task for trial in trials)
    for fold in folds:
        for task, count in Counter(trials[index].task for index in fold).items():
            if count == task_counts[task]:
                raise GazewaveError(
                    f"All trials of the task {task!r} would be held out at once, leaving none to "
                    "learn it from. Hold out in another way, or set blind=true."
                )


def _find_shared_held_out_indices(
    runs: Sequence[ScanpathRun], trials: Sequence[Scanpath]
) -> list[int]:
    held_out_keys = set(runs[0].record.left_out_trials)
    if len({_format_run_title(run) for run in runs}) < len(runs):
        raise GazewaveError("Two of the runs have the same name. Rename the directory of one.")
    for run in runs:
        if run.state is not RunState.FINISHED or not run.record.left_out_trials:
            raise GazewaveError(
                f"{run.directory} has not finished, or held no trial out to test on."
            )
        held_out_keys &= set(run.record.left_out_trials)
    if not (fold := [index for index, trial in enumerate(trials) if trial.key in held_out_keys]):
        raise GazewaveError("The study has no trial that all of these runs held out.")
    return fold


def _predict_with_runs(
    runs: Sequence[ScanpathRun],
    cross_validation: CrossValidation,
    sample_count: int,
    progress: Progress,
) -> dict[str, list[TrialPrediction]]:
    predictions_by_run = {}
    test_trials = [cross_validation.trials[index] for index in cross_validation.folds[0]]
    for run_index, run in enumerate(runs):
        from gazewave.models.scanpath.loading import load_model
        from gazewave.models.scanpath.training import predict_trials

        progress(Step(run_index, len(runs), f"Predicting with {run.directory.name}"))
        validate_detector(run)
        run.record.validate_trials(test_trials)
        predictions_by_run[_format_run_title(run)] = predict_trials(
            load_model(run), test_trials, sample_count, cross_validation.seed
        )
    return predictions_by_run


def _make_eeg_candidates(
    cross_validation: CrossValidation, feature_kind: str, values: Mapping[str, Any]
) -> dict[str, ModelCandidate]:
    """Return one `scanpath` candidate without EEG, one with EEG, and one for each control."""
    study = cross_validation.study
    trials = cross_validation.trials
    if len({trial.participant for trial in trials}) < eeg_controls.MIN_PARTICIPANT_COUNT:
        raise GazewaveError(
            f"The EEG controls need {eeg_controls.MIN_PARTICIPANT_COUNT} participants."
        )
    if (real_features := load_eeg_features(study, trials, feature_kind)) is None:
        raise GazewaveError(
            f"features={feature_kind} needs raw EEG, which most of these trials lack."
        )
    features_by_name = {eeg_controls.WITH_EEG: real_features} | {
        name: [real_features[source_index] for source_index in source_indices]
        for name, source_indices in eeg_controls.make_eeg_permutations(
            trials, cross_validation.seed
        ).items()
    }
    for name, control in (
        (eeg_controls.OCULAR_ONLY, "ocular"),
        (eeg_controls.PRE_SACCADE, "early"),
    ):
        if features := load_eeg_features(study, trials, control):
            features_by_name[name] = features
    settings_without_eeg = _make_model_settings("scanpath", {**values, "eeg": False})
    settings_with_eeg = settings_without_eeg.copy_with({"eeg": True}, "Compare")
    # The controls compare information gain only, which needs no sampled scanpaths.
    without_eeg = ModelCandidate("scanpath", settings_without_eeg, sample_count=0)
    return {eeg_controls.NO_EEG: without_eeg} | {
        name: ModelCandidate("scanpath", settings_with_eeg, sample_count=0, eeg=features)
        for name, features in features_by_name.items()
    }


def _evaluate_eeg_controls(
    cross_validation: CrossValidation,
    controls: Mapping[str, ModelCandidate],
    predictions: Mapping[str, list[TrialPrediction]],
    feature_kind: str,
) -> dict[str, Any]:
    trial_means = [
        np.ma.masked_invalid(trial_features).mean(axis=0)
        for trial_features in controls[eeg_controls.WITH_EEG].eeg or ()
    ]
    features = np.array([row.filled(np.nan) for row in trial_means])
    leakage = eeg_controls.decode_condition(
        cross_validation.trials, features, cross_validation.folds
    )
    gains = {name: [prediction.gains_bits for prediction in predictions[name]] for name in controls}
    return eeg_controls.summarize_eeg_controls(
        cross_validation.trials, gains, leakage, feature_kind
    )
