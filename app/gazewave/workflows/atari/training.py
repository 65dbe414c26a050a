"""The Atari model family: select gameplay, split it, and train on it."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from gazewave.core.atari import AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_atomic_directory
from gazewave.core.formatting import format_list
from gazewave.core.progress import Progress, Step
from gazewave.core.settings import Settings
from gazewave.models.atari.run import AtariRecord, AtariRun
from gazewave.models.atari.settings import (
    ATARI_MODELS,
    GAZE_MODELS,
    SCORE_ROWS,
    AtariSettings,
    PolicySettings,
    TrexSettings,
)
from gazewave.models.atari.split import make_trial_folds, split_trials
from gazewave.protocols.atari.emulator import resolve_game_name
from gazewave.reports.atari.scores import describe_atari_scores
from gazewave.study.operations import limit_operation_to
from gazewave.study.participants.provenance import RUN
from gazewave.workflows._arguments import PathOrStudy, pop_settings, resolve_path
from gazewave.workflows.atari.datasets import (
    arrays_of,
    get_atari_participant_keys,
    plays,
    record_atari_provenance,
)
from gazewave.workflows.atari.runs import write_predictions
from gazewave.workflows.dataset_selection import select_dataset
from gazewave.workflows.families import ModelFamily, RunPlan
from gazewave.workflows.study.lifecycle import open_study

_logger = logging.getLogger(__name__)


class _AtariSplitSettings(Settings):
    data: str | None = None
    game: str | None = None
    leave_out: tuple[str | int, ...] = ()


class AtariFamily(ModelFamily[AtariRecord]):
    """The models that predict a player's gaze or actions from Atari frames."""

    fold_unit = "trial"
    directory_settings: ClassVar = {"predictor": GAZE_MODELS}

    @staticmethod
    def list_models() -> list[str]:
        return list(ATARI_MODELS)

    @staticmethod
    def get_setting_names(model: str) -> set[str]:
        return {*_AtariSplitSettings.model_fields, *ATARI_MODELS[model].settings_type.model_fields}

    @staticmethod
    def load_datasets(study: PathOrStudy) -> dict[str, list[AtariTrial]]:
        return plays(study)

    @staticmethod
    def format_scores(scores: Mapping[str, Any]) -> list[str]:
        return describe_atari_scores(scores)

    @staticmethod
    def read_plan(directory: Path) -> RunPlan[AtariRecord]:
        run = AtariRun(directory)
        if not run.record.has_predictor:
            return RunPlan(run.record)
        return RunPlan(
            run.record,
            predictor_record=run.predictor.record,
            predictor_directory=run.predictor.directory,
        )

    @staticmethod
    def write_default_predictions(
        run_directory: Path,
        trials_path: Path,
        output_path: Path,
        progress: Progress,
        overwrite: bool,
    ) -> str:
        return write_predictions(
            str(run_directory), str(trials_path), str(output_path), progress, overwrite
        )

    def plan_run(self, model: str, seed: int, settings: Mapping[str, Any]) -> RunPlan[AtariRecord]:
        values = dict(settings)
        split = pop_settings(values, _AtariSplitSettings, "Train")
        if model in GAZE_MODELS and str(values.get("gaze", "")).strip().lower() == "none":
            del values["gaze"]
        model_settings = ATARI_MODELS[model].settings_type.validate_values(values, f"Model {model}")
        dataset_name = self._select_dataset(split)
        trials = self._datasets[dataset_name]
        training_segments, held_out_segments = split_trials(
            trials, model_settings.held_out, [*map(str, split.leave_out)]
        )
        record = AtariRecord(
            model=model,
            seed=seed,
            settings=_apply_score_mask(model_settings, trials[0].game),
            data=dataset_name,
            versions={name: version(name) for name in ("gazewave", "torch", "numpy", "ale-py")},
            created=datetime.now(UTC),
            training=tuple(training_segments),
            left_out=tuple(held_out_segments),
        )
        return self._resolve_predictor(record)

    @contextmanager
    def create_run(self, plan: RunPlan[AtariRecord], directory: Path) -> Iterator[AtariRun]:
        with AtariRun.create(directory, plan.record.model_dump(mode="json")) as run:
            if plan.predictor_directory:
                predictor_files = AtariRun(plan.predictor_directory).managed_files
                with create_atomic_directory(run.predictor.directory) as temporary_directory:
                    for path in filter(Path.exists, predictor_files):
                        shutil.copy(path, temporary_directory)
            yield run

    def continue_training(self, directory: Path) -> dict[str, Any]:
        run = AtariRun(directory)
        record = run.record
        study = open_study(self.study)
        # Read again, since a participant may have withdrawn since the run was planned.
        current_trials = {trial.identity: trial for trial in plays(study).get(record.data, ())}
        missing = [trial.name for trial in record.trials if trial.identity not in current_trials]
        if missing:
            raise GazewaveError(
                f"{directory} began with {format_list(missing, max_count=3)}, which has changed or "
                "is no longer in this study. Start a new run."
            )
        with run.lock_for_training():
            record_atari_provenance(study, RUN, directory, run.trials)
            limit_operation_to(get_atari_participant_keys(run.trials))
            arrays = {
                trial.identity: arrays_of(study, current_trials[trial.identity], self.progress)
                for trial in record.trials
            }
            epoch_count = record.settings.total_epoch_count
            self.progress(Step(len(run.read_log()), epoch_count, "Loading torch"))
            from gazewave.models.atari.training import train_run

            train_run(run, arrays, self.progress)
        return run.read_scores()

    def make_folds(self, record: AtariRecord, fold_count: int) -> list[list[str]]:
        return make_trial_folds(self._datasets[record.data], fold_count)

    def prepare_inputs(self, records: Sequence[AtariRecord]) -> None:
        for trial in {trial for record in records for trial in record.trials}:
            try:
                arrays_of(self.study, trial, self.progress)
            except GazewaveError, OSError:
                _logger.info("Decoding frames before a sweep failed", exc_info=True)

    def get_participant_keys(self, dataset_name: str) -> set[str]:
        return get_atari_participant_keys(self._datasets[dataset_name])

    def expand_settings(self, settings: dict[str, Any]) -> list[dict[str, Any]]:
        if str(settings.get("game")).strip().lower() != "all":
            return [settings]
        games = sorted({trials[0].game for trials in self._datasets.values()})
        # Without any game, planning the unexpanded point reports that there is no data.
        return [settings | {"game": game} for game in games or ["all"]]

    def get_method_name(self, record: AtariRecord) -> str:
        return record.method

    def request_predictor(
        self, record: AtariRecord, settings: Mapping[str, Any]
    ) -> tuple[str, dict[str, Any]] | None:
        if not (isinstance(record.settings, PolicySettings) and record.has_predictor):
            return None
        split = {name: settings[name] for name in ("data", "leave_out") if name in settings}
        return record.settings.predictor, split | record.settings.predictor_settings

    @cached_property
    def _datasets(self) -> dict[str, list[AtariTrial]]:
        return plays(self.study)

    def _select_dataset(self, split: _AtariSplitSettings) -> str:
        """Return the only dataset that matches `split`, preferring real data to simulated.

        `split.data` is a dataset's name, or just its origin or its game.
        """
        root = resolve_path(self.study)
        if not self._datasets:
            raise GazewaveError(
                f"{root} has no Atari play yet. Run the atari protocol, import an Atari-HEAD "
                "trial, or generate demonstrations (gazewave demonstrate)."
            )
        name_part = (split.data or "").strip().lower()
        game = split.game and resolve_game_name(split.game)
        matches = {
            name: trials
            for name, trials in self._datasets.items()
            if name_part in ("", name, *name.split("-")) and game in (None, trials[0].game)
        }
        if not matches:
            requested = format_list([repr(text) for text in (split.data, split.game) if text])
            raise GazewaveError(
                f"{root} has no Atari play of {requested}. It has {', '.join(self._datasets)}."
            )

        def require_single_dataset(names: list[str]) -> str:
            if len(names) > 1:
                raise GazewaveError(
                    f"{root} has {format_list(names)}, which are not pooled. Choose one, as in "
                    f"--set data={names[0]}."
                )
            return names[0]

        return select_dataset(
            matches, name=None, simulated=False, default=require_single_dataset, root=root
        )

    def _resolve_predictor(self, record: AtariRecord) -> RunPlan[AtariRecord]:
        """Return the plan of `record`, with a predictor's directory replaced by its model name."""
        settings = record.settings
        if not (isinstance(settings, PolicySettings) and record.has_predictor):
            return RunPlan(record)
        predictor = None
        predictor_model = settings.predictor.strip().lower()
        if predictor_model not in GAZE_MODELS:
            predictor = AtariRun(resolve_path(settings.predictor))
            identities = {trial.identity for trials in self._datasets.values() for trial in trials}
            _validate_predictor(predictor, record, identities)
            predictor_model = predictor.record.model
        settings = settings.copy_with({"predictor": predictor_model}, record.model)
        record = record.model_copy(update={"settings": settings})
        if predictor is None:
            return RunPlan(record)
        return RunPlan(
            record, predictor_record=predictor.record, predictor_directory=predictor.directory
        )


def _apply_score_mask(settings: AtariSettings, game: str) -> AtariSettings:
    """Return `settings` with the default `mask_rows` of `game`, if they are those of T-REX."""
    if not isinstance(settings, TrexSettings) or settings.mask_rows:
        return settings
    if game not in SCORE_ROWS:
        raise GazewaveError(
            f"T-REX must not see the score of {game}. Give the number of rows, out of 84, to mask "
            "at the top and at the bottom, as in --set mask_rows=10,0."
        )
    return settings.copy_with({"mask_rows": SCORE_ROWS[game]}, game)


def _validate_predictor(predictor: AtariRun, policy: AtariRecord, identities: set[str]) -> None:
    """Raise `GazewaveError` unless `policy` can use `predictor`. `identities` are the study's."""
    record = predictor.record
    reason = ""
    if record.is_policy:
        reason = f"it is a run of {record.model}, not of {' or '.join(GAZE_MODELS)}"
    elif record.game != policy.game:
        reason = f"it was trained on {record.game}, not {policy.game}"
    elif record.simulated != policy.simulated:
        reason = "simulated and real play are never mixed"
    elif any(trial.identity not in identities for trial in record.trials):
        # The trial may have been withdrawn, or be in the study under another identity.
        reason = "it used play that is not in this study"
    elif any(segment.is_near(tested) for segment in record.training for tested in policy.left_out):
        reason = "it was trained on play that this run is tested on"
    if reason:
        raise GazewaveError(
            f"{predictor.directory} cannot be the predictor: {reason}. Omit predictor to train one."
        )
    predictor.require_finished(record.settings.total_epoch_count)
