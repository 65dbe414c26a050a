"""The form for the settings of an Atari training run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from PySide6.QtWidgets import QSpinBox

from gazewave.core.atari import AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.gui.layouts import make_column, make_form
from gazewave.gui.train.family import FamilyForm, TrainSelection
from gazewave.gui.widgets import (
    CheckableList,
    make_combo_box,
    make_label,
    make_spin_box,
    set_combo_items,
    set_properties,
)
from gazewave.models.atari.run import AtariRun
from gazewave.models.atari.settings import ATARI_MODELS, GAZE_MODELS, AtariSettings, PolicySettings
from gazewave.models.atari.split import PlaySegment, split_trials
from gazewave.study.layout import Study
from gazewave.workflows.atari.replay.scene import format_atari_trial_title, is_compatible_run
from gazewave.workflows.atari.runs import list_current_atari_runs
from gazewave.workflows.training import MAX_SEED

_GAZE_METHOD_LABELS = {
    "none": "None",
    "cgl": "Gaze loss (CGL)",
    "motion": "Motion (control for CGL)",
    "gmd": "Dropout (GMD)",
    "gabril": "GABRIL loss",
}
_COUNT_LABELS = {
    "predictor_epochs": "Predictor epochs",
    "inverse_epochs": "Inverse epochs",
    "epochs": "Epochs",
    "ppo_epochs": "PPO epochs",
    "rollouts": "Test games",
}


class AtariForm(FamilyForm):
    """The settings of a new Atari run. Only those that apply to the selected model are shown."""

    def __init__(self) -> None:
        super().__init__()
        self._trials: Sequence[AtariTrial] = ()
        self._predictors: list[AtariRun] = []
        self.model_combo = make_combo_box(*ATARI_MODELS)
        self.preset_combo = make_combo_box()
        self.preset_combo.addItem("Default", "gazewave")
        self.preset_combo.addItem("Paper (much slower)", "paper")
        self.gaze_combo = make_combo_box()
        self.predictor_combo = make_combo_box()
        self._description_label = make_label()
        self.count_boxes: dict[str, QSpinBox] = {
            name: make_spin_box(minimum=0 if name == "rollouts" else 1, maximum=10_000, value=1)
            for name in _COUNT_LABELS
        }
        self.seed_box = make_spin_box(minimum=0, maximum=MAX_SEED, value=0)
        self.held_out_box = set_properties(
            make_spin_box(minimum=0, maximum=50, value=0), suffix="%"
        )
        self.held_out_list = CheckableList("Hold out")
        self.held_out_list.setFixedHeight(66)
        self.held_out_list.itemChanged.connect(lambda: self._list_predictors())
        self._form_layout = make_form(
            ("Model", self.model_combo),
            ("Preset", self.preset_combo),
            ("Gaze method", self.gaze_combo),
            ("Predictor", self.predictor_combo),
            *((title, self.count_boxes[name]) for name, title in _COUNT_LABELS.items()),
            ("Seed", self.seed_box),
            ("Hold out", self.held_out_box),
        )
        self._form_layout.addRow(self.held_out_list)
        self._form_layout.insertRow(1, self._description_label)
        self.setLayout(make_column(self._form_layout))
        for combo_box in (self.model_combo, self.preset_combo):
            combo_box.currentIndexChanged.connect(self._update_for_model)
        for combo_box in (self.gaze_combo, self.predictor_combo):
            combo_box.currentIndexChanged.connect(self._update_predictor_rows)
        self.held_out_box.valueChanged.connect(lambda: self._list_predictors())
        self._update_for_model()

    def set_dataset(self, study: Study, dataset_name: str, trials: Sequence[AtariTrial]) -> None:
        """List the `trials` of `dataset_name`, and the compatible gaze predictors in `study`."""
        runs, _ = list_current_atari_runs(study)
        self._predictors = [
            run for run in runs if not run.record.is_policy and is_compatible_run(run, trials[0])
        ]
        if trials != self._trials:
            self._list_trials(trials)
        self._list_predictors()

    def _list_trials(self, trials: Sequence[AtariTrial]) -> None:
        self._trials = trials
        participants = list(dict.fromkeys(trial.participant for trial in trials))
        entries = []
        # Something must remain for training, so a sole participant or trial is not listed.
        has_several_participants = len(participants) > 1
        if has_several_participants:
            entries += [(f"Or all of {participant}", participant) for participant in participants]
        if len(trials) > 1:
            for trial in trials:
                suffix = f" of {trial.participant}" if has_several_participants else ""
                entries.append((f"Or {format_atari_trial_title(trial)}{suffix}", trial.name))
        self.held_out_list.set_entries(entries)
        self._form_layout.setRowVisible(self.held_out_list, bool(entries))

    def get_selection(self) -> TrainSelection:
        """Return the selected model and seed, and the settings that differ from the defaults."""
        model = self.model_combo.currentText()
        return TrainSelection(model, self.seed_box.value(), self._get_settings())

    def format_run_name(self) -> str:
        """Return the model name with its gaze method, such as "bc+cgl"."""
        model, _, settings = self.get_selection()
        return f"{model}+{settings['gaze']}" if "gaze" in settings else model

    def _get_settings(self) -> dict[str, Any]:
        values: dict[str, Any] = {"preset": self.preset_combo.currentData()}
        defaults = self._defaults.model_dump() | {"preset": "gazewave"}
        combo_boxes = {"gaze": self.gaze_combo, "predictor": self.predictor_combo}
        is_visible = self._form_layout.isRowVisible
        values |= {name: box.currentData() for name, box in combo_boxes.items() if is_visible(box)}
        values |= {name: box.value() for name, box in self.count_boxes.items() if is_visible(box)}
        if held_out_names := self.held_out_list.checked_values:
            values["leave_out"] = ",".join(held_out_names)
        else:
            values["held_out"] = self.held_out_box.value() / 100
        return {name: value for name, value in values.items() if value != defaults.get(name)}

    @property
    def _defaults(self) -> AtariSettings:
        return self._make_settings(preset=self.preset_combo.currentData())

    def _make_settings(self, **values: str) -> AtariSettings:
        return ATARI_MODELS[self.model_combo.currentText()].settings_type.validate_values(
            values, "Train"
        )

    def _supports_gaze_method(self, gaze: str) -> bool:
        try:
            self._make_settings(gaze=gaze)
        except GazewaveError:
            return False
        return True

    def _update_for_model(self) -> None:
        defaults = self._defaults
        self._description_label.setText(ATARI_MODELS[self.model_combo.currentText()].description)
        set_combo_items(
            self.gaze_combo,
            [
                (text, name)
                for name, text in _GAZE_METHOD_LABELS.items()
                if self._supports_gaze_method(name)
            ],
        )
        self._form_layout.setRowVisible(self.gaze_combo, self.gaze_combo.count() > 0)
        for name, box in self.count_boxes.items():
            box.setValue(getattr(defaults, name, 1))
            self._form_layout.setRowVisible(box, hasattr(defaults, name))
        self.held_out_box.setValue(round(100 * defaults.held_out))
        self._list_predictors(getattr(defaults, "predictor", None))

    def _list_predictors(self, preferred_predictor: str | None = None) -> None:
        """List the gaze predictors that were not trained on this run's held-out frames."""
        held_out_names = self.held_out_list.checked_values
        held_out_segments = list[PlaySegment]()
        self.held_out_box.setEnabled(not held_out_names)
        if self._trials:
            # An invalid split is reported when the training starts.
            with suppress(GazewaveError):
                _, held_out_segments = split_trials(
                    self._trials, self.held_out_box.value() / 100, held_out_names
                )
        frames_text = format_count(
            sum(segment.frame_count for segment in held_out_segments), "frame"
        )
        self.held_out_box.setSuffix("% (not used)" if held_out_names else f"%: {frames_text}")
        entries = [(f"Train {name} first", name) for name in GAZE_MODELS]
        entries += [
            (f"Run {run.directory.name}", str(run.directory))
            for run in self._predictors
            if not any(
                training_segment.is_near(held_out_segment)
                for training_segment in run.record.training
                for held_out_segment in held_out_segments
            )
        ]
        set_combo_items(self.predictor_combo, entries, preferred_predictor)
        self._update_predictor_rows()

    def _update_predictor_rows(self) -> None:
        settings = (
            self._make_settings(gaze=self.gaze_combo.currentData())
            if self.gaze_combo.count()
            else None
        )
        needs_predictor = isinstance(settings, PolicySettings) and settings.needs_predictor(
            self.model_combo.currentText()
        )
        self._form_layout.setRowVisible(self.predictor_combo, needs_predictor)
        trains_predictor = needs_predictor and self.predictor_combo.currentData() in GAZE_MODELS
        self._form_layout.setRowVisible(self.count_boxes["predictor_epochs"], trains_predictor)
