"""The scanpath model family: select trials, split them, and train on them.

A slide is a stimulus image. Held-out data is stored under keys that start with `left_out`.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from gazewave.analysis.scanpath.folds import group_slides, make_folds
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count, format_list, format_number
from gazewave.core.progress import Progress, Step
from gazewave.core.scanpath import Scanpath
from gazewave.core.settings import Settings
from gazewave.jobs.pool import map_in_processes
from gazewave.models.registry import BASELINES, MODELS, IrlSettings, ModelSettings
from gazewave.models.run_directory import RunRecord, ScanpathRun
from gazewave.study.participants.provenance import RUN
from gazewave.workflows._arguments import PathOrStudy, pop_settings, resolve_path
from gazewave.workflows.families import ModelFamily, RunPlan
from gazewave.workflows.preprocessing.batch import preprocess_and_list_errors
from gazewave.workflows.scanpath.datasets import datasets, select_scanpath_dataset
from gazewave.workflows.scanpath.digests import (
    BELIEF_KEYWORDS,
    compute_beliefs_digest,
    compute_trials_digest,
    validate_detector,
)
from gazewave.workflows.scanpath.provenance import get_participant_keys, record_provenance
from gazewave.workflows.study.lifecycle import open_study

_IMAGE_BATCH_SIZE = 200
_METRICS_WITH_HUMAN_REFERENCE = {"tfp_auc": "TFP-AUC", "sequence_score": "Sequence Score"}


class _ScanpathSplitSettings(Settings):
    data: str | None = None
    leave_out_slides: int = Field(0, ge=0)


class SelectedTrials(NamedTuple):
    """The usable trials of one dataset, with notes on the data that could not be used."""

    dataset_name: str
    trials: list[Scanpath]
    notes: list[str]


class ScanpathFamily(ModelFamily[RunRecord]):
    """The models that predict the fixations on a slide."""

    fold_unit = "participant"
    directory_settings: ClassVar = {"beliefs": BELIEF_KEYWORDS}

    @staticmethod
    def list_models() -> list[str]:
        return list(MODELS)

    @staticmethod
    def get_setting_names(model: str) -> set[str]:
        return {"leave_out", *_ScanpathSplitSettings.model_fields, *get_model_setting_names(model)}

    @staticmethod
    def load_datasets(study: PathOrStudy) -> dict[str, list[Scanpath]]:
        return datasets(study)

    @staticmethod
    def format_scores(scores: Mapping[str, Any]) -> list[str]:
        titles = {"left_out": "Held out", "training": "Trained on"}
        return [
            f"{title}, {_format_split(scores, split)}: {_format_metrics(scores[split])}."
            for split, title in titles.items()
            if scores.get(split)
        ]

    @staticmethod
    def read_plan(directory: Path) -> RunPlan[RunRecord]:
        return RunPlan(ScanpathRun(directory).record)

    @staticmethod
    def write_default_predictions(
        run_directory: Path,
        trials_path: Path,
        output_path: Path,
        progress: Progress,
        overwrite: bool,
    ) -> str:
        model = ScanpathRun(run_directory).record.model
        raise GazewaveError(
            f"{run_directory} is a run of {model}. Give either --samples N or --next."
        )

    def select_trials(self, dataset_name: str | None, needs_eeg: bool = False) -> SelectedTrials:
        """Return the trials of `dataset_name`, or of the default dataset, after preprocessing."""
        study_datasets, preprocessing_errors = self._preprocessed_datasets
        dataset_name = select_scanpath_dataset(study_datasets, dataset_name, self.study)
        trials = [trial for trial in study_datasets[dataset_name] if trial.eeg or not needs_eeg]
        if not trials:
            raise GazewaveError(
                f"The {dataset_name} trials of {resolve_path(self.study)} have no EEG features. "
                "Use a model without EEG, such as scanpath or irl-image."
            )
        notes = list(preprocessing_errors)
        if skipped_count := len(study_datasets[dataset_name]) - len(trials):
            notes.append(f"Not used: {format_count(skipped_count, 'trial')} without EEG features.")
        return SelectedTrials(dataset_name, trials, notes)

    def plan_run(self, model: str, seed: int, settings: Mapping[str, Any]) -> RunPlan[RunRecord]:
        values = dict(settings)
        leave_out = values.pop("leave_out", ())
        split = pop_settings(values, _ScanpathSplitSettings, "Train")
        model_settings = make_model_settings(model, values)

        dataset_name, trials, notes = self.select_trials(split.data, model_settings.uses_eeg(model))
        held_out_participants = _find_participants(leave_out, trials)
        held_out_slides = _select_last_slides(trials, split.leave_out_slides)
        training_trials = [
            trial
            for trial in trials
            if trial.participant not in held_out_participants
            and trial.slide.name not in held_out_slides
        ]
        if not training_trials:
            raise GazewaveError("Every participant is held out, so there is nobody to train on.")
        training_keys = dict.fromkeys(trial.key for trial in training_trials)
        record = RunRecord.from_trials(
            model,
            seed,
            model_settings,
            training_trials,
            detector_digest=compute_beliefs_digest(model_settings),
            data=dataset_name,
            simulated=trials[0].simulated,
            left_out=held_out_participants,
            left_out_slides=tuple(sorted(held_out_slides)),
            versions={name: version(name) for name in ("gazewave", "torch", "numpy")},
            created=datetime.now(UTC),
            inputs=compute_trials_digest(trials),
            training_trials=tuple(training_keys),
            left_out_trials=tuple(trial.key for trial in trials if trial.key not in training_keys),
        )
        record.validate_trials(trials)
        return RunPlan(record, notes)

    def create_run(
        self, plan: RunPlan[RunRecord], directory: Path
    ) -> AbstractContextManager[ScanpathRun]:
        return ScanpathRun.create(directory, plan.record.to_stored_values(directory))

    def continue_training(self, directory: Path) -> dict[str, Any]:
        run = ScanpathRun(directory)
        record = run.record
        study_datasets, _ = self._preprocessed_datasets
        trials_by_key = {trial.key: trial for trial in study_datasets.get(record.data, [])}
        training_trials, held_out_trials = (
            [trials_by_key[key] for key in keys if key in trials_by_key]
            for keys in (record.training_trials, record.left_out_trials)
        )
        if compute_trials_digest(training_trials + held_out_trials) != record.inputs:
            raise GazewaveError(
                f"The trials that {directory} began with have changed or are not in this study. "
                "Restore the analysis settings, or start a new run. An update of gazewave that "
                "changes preprocessing also has this effect."
            )
        validate_detector(run)
        with run.lock_for_training():
            study = open_study(self.study)
            record_provenance(study, RUN, directory, training_trials + held_out_trials)
            self.progress(Step(len(run.read_log()), record.settings.epochs, "Loading torch"))
            from gazewave.models.scanpath.training import train_run

            train_run(run, training_trials, held_out_trials, self.progress)
        scores = run.read_scores()
        return {key: value for key, value in scores.items() if not key.endswith("_by_trial")}

    def make_folds(self, record: RunRecord, fold_count: int) -> list[list[str]]:
        # The folds are made from all trials, so that models with and without EEG share them.
        trials = self.select_trials(record.data).trials
        usable_participants = {
            trial.participant for trial in trials if trial.eeg or not record.vocabulary.eeg
        }
        return [
            sorted(usable_participants & {trials[index].participant for index in fold})
            for fold in make_folds(trials, "participant", fold_count)
        ]

    def prepare_inputs(self, records: Sequence[RunRecord]) -> None:
        study = open_study(self.study)
        image_inputs = {
            (record.data, getattr(record.settings, "beliefs", "dinov2"))
            for record in records
            if record.uses_images
        }
        calls = [
            {"root": str(study.root), "dataset_name": dataset_name, "source": source}
            for dataset_name, source in sorted(image_inputs)
        ]
        log_file = study.get_log_path("jobs")
        for _ in map_in_processes(cache_image_features, calls, worker_count=1, log_file=log_file):
            self.progress(Step(0, 1, "Computing image features"))

    def get_participant_keys(self, dataset_name: str) -> set[str]:
        return get_participant_keys(open_study(self.study), self.select_trials(dataset_name).trials)

    @cached_property
    def _preprocessed_datasets(self) -> tuple[dict[str, list[Scanpath]], list[str]]:
        """The study's datasets after preprocessing, and the errors of recordings that failed."""
        errors = preprocess_and_list_errors(self.study, self.progress)
        return datasets(self.study), errors


def get_model_setting_names(model: str) -> set[str]:
    """Return the settings of `model` that a sweep or a comparison passes on to it."""
    return {"blind"} if model in BASELINES else set(MODELS[model].settings_type.model_fields)


def make_model_settings(model: str, values: Mapping[str, Any]) -> ModelSettings:
    """Validate `values` as the settings of `model`, and make a detector's path absolute."""
    settings = MODELS[model].settings_type.validate_values(dict(values), f"Model {model}")
    if not isinstance(settings, IrlSettings):
        return settings
    source = settings.beliefs.strip()
    if source.lower() in BELIEF_KEYWORDS:
        return settings.copy_with({"beliefs": source.lower()}, model)
    return settings.copy_with({"beliefs": str(resolve_path(source).resolve())}, model)


def cache_image_features(root: str, dataset_name: str, source: str) -> None:
    """Cache the features or beliefs of a dataset's slides. Cluster nodes cannot download DINOv2."""
    from gazewave.models.scanpath.beliefs import compute_image_beliefs

    trials = ScanpathFamily(root).select_trials(dataset_name).trials
    slides = {trial.slide for trial in trials if trial.slide.image_path}
    for batch in batched(slides, _IMAGE_BATCH_SIZE, strict=False):
        compute_image_beliefs(source, batch)


def _select_last_slides(trials: list[Scanpath], slide_count: int) -> set[str]:
    """Return the slide names of the last `slide_count` stimuli of `trials`, in sorted order."""
    group_by_slide = group_slides(trials)
    groups = sorted(set(group_by_slide.values()))
    if slide_count >= len(groups):
        raise GazewaveError(
            f"leave_out_slides is {slide_count}, and the data has {len(groups)} slides."
        )
    selected_groups = set(groups[len(groups) - slide_count :])
    return {name for name, group in group_by_slide.items() if group in selected_groups}


def _find_participants(names: Any, trials: list[Scanpath]) -> tuple[str, ...]:
    """Return the participants of `trials` that `names`, a list or comma-separated text, names."""
    participants = {trial.participant: trial.participant for trial in trials}
    lookup = {name.lower(): name for name in participants} | participants
    if not isinstance(names, list | tuple | set):
        names = re.split("[,;]", str(names))
    matches = []
    for name in filter(None, (str(name).strip() for name in names)):
        participant = lookup.get(name) or lookup.get(name.lower().removeprefix("sub-"))
        if participant is None:
            raise GazewaveError(
                f"leave_out names {name!r}, but the data has {', '.join(participants)}."
            )
        matches.append(participant)
    return tuple(dict.fromkeys(matches))


def _format_split(scores: Mapping[str, Any], split: str) -> str:
    noun = "simulated participant" if scores["simulated"] else "participant"
    text = format_count(len(scores[split]["participants"]), noun)
    if split == "left_out":
        unseen = list(scores["left_out_participants"])
        if slide_count := scores["left_out_slides"]:
            unseen.append(format_count(slide_count, "slide"))
        text += f" (unseen: {format_list(unseen)})"
    return f"{text}, {format_count(scores[split]['trials'], 'trial')}"


def _format_metrics(metrics: Mapping[str, Any]) -> str:
    parts = [f"information gain {format_number(metrics['gain_bits'])} bits per fixation"]
    if metrics["tfp"]:
        parts.append(f"probability mismatch {format_number(metrics['probability_mismatch'])}")
    parts += [
        f"{title} {format_number(metrics[key])} (human {format_number(metrics[f'human_{key}'])})"
        for key, title in _METRICS_WITH_HUMAN_REFERENCE.items()
        if metrics[key] is not None
    ]
    return ", ".join(parts)
