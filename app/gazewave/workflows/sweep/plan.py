"""Turn grid points into sweep jobs, each validated as `train` would before any of them starts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.progress import Progress, Step
from gazewave.study.layout import Study
from gazewave.workflows._arguments import resolve_path
from gazewave.workflows.families import ModelFamily, RunPlan, find_model_family
from gazewave.workflows.sweep.grid import GridPoint, validate_run_count
from gazewave.workflows.sweep.identity import compute_plan_identity, compute_run_identity
from gazewave.workflows.sweep.job import SweepJob

_MAX_DATASET_LABEL_LENGTH = 40


@dataclass(frozen=True)
class SweepEntry:
    """A job, with what the sweep's table shows about it."""

    job: SweepJob
    # The family's run record. It is shared by all seeds, so `job.seed` is the one that counts.
    record: Any
    grid_settings: dict[str, Any]
    # Counted from 1. None without cross-validation.
    fold: int | None
    fold_count: int
    # Whether this is a gaze predictor that the grid does not list, but its policies need.
    is_auxiliary: bool = False

    @property
    def epoch_count(self) -> int:
        """The number of epochs of all training stages."""
        return int(self.record.settings.total_epoch_count)

    @cached_property
    def condition(self) -> str:
        """A key, never stored, that is equal for runs that differ only in seed and fold."""
        split = [
            self.grid_settings.get(name) for name in ("leave_out", "leave_out_slides", "predictor")
        ]
        return repr(
            (self.job.model, self.record.data, self.record.settings, self.fold_count, split)
        )


class SweepPlanner:
    """Plans the jobs of a sweep on `study`. `notes` collects the data that could not be used."""

    def __init__(self, study: Study, progress: Progress) -> None:
        self.study = study
        self.progress = progress
        self.notes: dict[str, None] = {}  # An ordered set.
        self._families: dict[type[ModelFamily[Any]], ModelFamily[Any]] = {}

    def plan_entries(self, points: list[GridPoint]) -> list[SweepEntry]:
        """Return the distinct entries of `points` in grid order, then the auxiliary predictors."""
        entries: dict[str, SweepEntry] = {}
        run_count = 0
        for index, point in enumerate(points):
            self.progress(Step(index, len(points), "Checking the grid"))
            for entry in self._plan_point(point):
                if not entry.is_auxiliary:
                    run_count += 1
                    validate_run_count(run_count)
                existing = entries.get(entry.job.identity)
                if existing is None or (existing.is_auxiliary and not entry.is_auxiliary):
                    entries[entry.job.identity] = entry
        return sorted(entries.values(), key=lambda entry: entry.is_auxiliary)

    def prepare_shared_inputs(self, entries: list[SweepEntry]) -> None:
        """Fill the caches that the runs of `entries` share. The runs report any failure."""
        for family in self._families.values():
            models = family.list_models()
            family.prepare_inputs([entry.record for entry in entries if entry.job.model in models])

    def get_participant_keys(self, entries: list[SweepEntry]) -> set[str]:
        """Return the provenance keys of the participants whose data `entries` use."""
        datasets = {(self._get_family(entry.job.model), entry.record.data) for entry in entries}
        return {key for family, name in datasets for key in family.get_participant_keys(name)}

    def _get_family(self, model: str) -> ModelFamily[Any]:
        family_type = find_model_family(model)
        if family_type not in self._families:
            self._families[family_type] = family_type(self.study.root, self.progress)
        return self._families[family_type]

    def _plan_point(self, point: GridPoint) -> Iterator[SweepEntry]:
        """Yield the entries of `point`. An error is reworded to refer to the grid file."""
        try:
            for grid_settings in self._get_family(point.model).expand_settings(point.settings):
                yield from self._plan_folds(point, grid_settings)
        except GazewaveError as error:
            reason = str(error).removeprefix(f"Model {point.model}: ").removeprefix("Train: ")
            reason = re.sub(r"--set (data)=(\S+)\.$", r'\1 = "\2".', reason)
            description = point.model
            if point.settings:
                settings_text = " ".join(f"{key}={value}" for key, value in point.settings.items())
                description += f" with {settings_text:.200}"
            raise GazewaveError(f"{description}: {reason}") from None

    def _plan_folds(self, point: GridPoint, grid_settings: dict[str, Any]) -> Iterator[SweepEntry]:
        family = self._get_family(point.model)
        settings = {
            name: self._resolve_directory(family, name, value)
            for name, value in grid_settings.items()
        }
        unsplit_plan = self._plan_run(point.model, settings)
        settings["data"] = unsplit_plan.record.data
        if point.fold_count == 1:
            yield from self._plan_seeds(point, grid_settings, unsplit_plan, settings, fold=None)
            return
        folds = family.make_folds(unsplit_plan.record, point.fold_count)
        if (filled_count := sum(map(bool, folds))) < point.fold_count:
            raise GazewaveError(
                f"folds is {point.fold_count}, and {settings['data']} fills only "
                f"{format_count(filled_count, 'fold')}: each needs at least one {family.fold_unit}."
            )
        for fold, held_out in enumerate(folds, start=1):
            fold_settings = settings | {"leave_out": held_out}
            plan = self._plan_run(point.model, fold_settings)
            yield from self._plan_seeds(point, grid_settings, plan, fold_settings, fold)

    def _plan_seeds(
        self,
        point: GridPoint,
        grid_settings: dict[str, Any],
        plan: RunPlan[Any],
        settings: dict[str, Any],
        fold: int | None,
    ) -> Iterator[SweepEntry]:
        """Yield an entry for each seed, preceded by that of the predictor that it needs."""
        request = None
        if plan.predictor_record is None:
            request = self._get_family(point.model).request_predictor(plan.record, settings)
        predictor_plan = self._plan_run(*request) if request else None
        for seed in point.seeds:
            predictor_job = None
            if request and predictor_plan:
                _, predictor_settings = request
                predictor_job = self._make_job(
                    predictor_plan, seed, predictor_settings, predictor=None
                )
                record = predictor_plan.record
                displayed_settings = {"epochs": record.settings.epochs}
                if "leave_out" in grid_settings:
                    displayed_settings["leave_out"] = grid_settings["leave_out"]
                yield SweepEntry(
                    predictor_job,
                    record,
                    displayed_settings,
                    fold,
                    point.fold_count,
                    is_auxiliary=True,
                )
            job = self._make_job(plan, seed, settings, predictor_job)
            yield SweepEntry(job, plan.record, grid_settings, fold, point.fold_count)

    def _plan_run(self, model: str, settings: dict[str, Any]) -> RunPlan[Any]:
        """Plan with seed 0, once for all seeds. `_make_job` sets each job's seed."""
        plan = self._get_family(model).plan_run(model, seed=0, settings=settings)
        self.notes |= dict.fromkeys(plan.notes)
        return plan

    def _make_job(
        self, plan: RunPlan[Any], seed: int, settings: dict[str, Any], predictor: SweepJob | None
    ) -> SweepJob:
        record = plan.record.model_copy(update={"seed": seed})
        if predictor:
            identity = compute_run_identity(record, predictor.identity)
        else:
            identity = compute_plan_identity(replace(plan, record=record))
        method = self._get_family(record.model).get_method_name(record) or record.model
        dataset_label = re.sub(r"[^a-z0-9_]+", "-", record.data)[:_MAX_DATASET_LABEL_LENGTH]
        name = f"{method}_{dataset_label}_seed-{seed}_{identity}"
        return SweepJob(self.study.root, name, record.model, seed, settings, predictor)

    def _resolve_directory(self, family: ModelFamily[Any], name: str, value: Any) -> Any:
        """Return `value` as an absolute path if it is a directory, looking in the study first.

        Jobs run in another working directory.
        """
        keywords = family.directory_settings.get(name)
        if keywords is None or str(value).strip().lower() in keywords:
            return value
        path_in_study = self.study.root / str(value)
        return str(path_in_study if path_in_study.exists() else resolve_path(str(value)).absolute())
