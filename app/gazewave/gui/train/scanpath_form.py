"""The form for the settings of a scanpath training run.

"Beliefs" selects the source of the IRL models' belief maps. The "Thesis" preset reproduces the
hyperparameters of the thesis that those models come from (docs/models.md). A blind model is not
given a trial's condition and target. A slide is a stimulus.
"""

from collections.abc import Sequence
from typing import Any

from PySide6.QtWidgets import QCheckBox, QListWidget

from gazewave.core.scanpath import Scanpath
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
from gazewave.models.panoptic.detector import find_detectors
from gazewave.models.registry import MODELS, IrlSettings, ModelSettings
from gazewave.study.layout import Study
from gazewave.workflows.training import MAX_SEED

_HELD_OUT_FRACTION = 0.2
_BELIEF_SOURCES = (("From regions", "regions"), ("From pretrained features", "dinov2"))


class ScanpathForm(FamilyForm):
    """The settings of a new scanpath run. Only those that apply to the model are shown."""

    def __init__(self) -> None:
        super().__init__()
        # The dataset name and the participants that the list was filled for.
        self._dataset_key: tuple[str, list[str]] = ("", [])
        self.model_combo = make_combo_box(*MODELS)
        self._description_label = make_label()
        self.preset_combo = make_combo_box()
        self.preset_combo.addItem("Default", "gazewave")
        self.preset_combo.addItem("Thesis (much slower)", "thesis")
        self.beliefs_combo = make_combo_box()
        self.epoch_box = make_spin_box(minimum=1, maximum=100_000, value=1)
        self.seed_box = make_spin_box(minimum=0, maximum=MAX_SEED, value=0)
        self.eeg_checkbox = QCheckBox("Use the EEG features")
        self.blind_checkbox = QCheckBox("Blind to condition and target")
        self.held_out_list = set_properties(
            CheckableList("Hold out"), maximumHeight=96, isWrapping=True
        )
        self.held_out_list.setFlow(QListWidget.Flow.LeftToRight)
        self.held_out_list.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.held_out_list.setSpacing(2)
        self.held_out_slides_box = make_spin_box(minimum=0, maximum=1_000_000, value=0)
        for combo_box in (self.model_combo, self.preset_combo):
            combo_box.currentIndexChanged.connect(self._update_for_model)
        self._form_layout = make_form(
            ("Model", self.model_combo),
            ("Preset", self.preset_combo),
            ("Beliefs", self.beliefs_combo),
            ("Epochs", self.epoch_box),
            ("Seed", self.seed_box),
        )
        self._form_layout.insertRow(1, self._description_label)
        self.setLayout(
            make_column(
                self._form_layout,
                self.eeg_checkbox,
                self.blind_checkbox,
                make_label("Participants to hold out for testing:"),
                self.held_out_list,
                make_form(("Held-out stimuli", self.held_out_slides_box)),
            )
        )
        self._update_for_model()

    def set_dataset(self, study: Study, dataset_name: str, trials: Sequence[Scanpath]) -> None:
        """List the detectors of `study`, and the participants in `dataset_name`'s `trials`."""
        detector_items = [
            (f"Detector {detector.directory.name}", str(detector.directory))
            for detector in find_detectors(study.detectors_directory)
        ]
        set_combo_items(self.beliefs_combo, [*_BELIEF_SOURCES, *detector_items])
        participants = list(dict.fromkeys(trial.participant for trial in trials))
        if (dataset_name, participants) == self._dataset_key:
            return
        self._dataset_key = (dataset_name, participants)
        # Hold out the last participants by default. That is none if there are fewer than three.
        held_out = participants[len(participants) - round(len(participants) * _HELD_OUT_FRACTION) :]
        self.held_out_list.set_entries([(name, name) for name in participants], set(held_out))

    def get_selection(self) -> TrainSelection:
        """Return the selected model and seed, and the settings that differ from the defaults."""
        settings: dict[str, Any] = {}
        if held_out_participants := self.held_out_list.checked_values:
            settings["leave_out"] = ",".join(held_out_participants)
        if self.held_out_slides_box.value():
            settings["leave_out_slides"] = self.held_out_slides_box.value()
        defaults = self._defaults
        # The first item of each combo box is the default.
        for name, combo_box in (("preset", self.preset_combo), ("beliefs", self.beliefs_combo)):
            if isinstance(defaults, IrlSettings) and combo_box.currentIndex() > 0:
                settings[name] = combo_box.currentData()
        for name, checkbox in (("eeg", self.eeg_checkbox), ("blind", self.blind_checkbox)):
            if checkbox.isChecked() and hasattr(defaults, name):
                # As text, because the value also appears in the displayed command.
                settings[name] = "true"
        if self.epoch_box.isEnabled() and self.epoch_box.value() != defaults.epochs:
            settings["epochs"] = self.epoch_box.value()
        return TrainSelection(self.model_combo.currentText(), self.seed_box.value(), settings)

    @property
    def _defaults(self) -> ModelSettings:
        settings_type = MODELS[self.model_combo.currentText()].settings_type
        if settings_type is IrlSettings:
            return IrlSettings(preset=self.preset_combo.currentData())
        return settings_type.model_validate({})

    def _update_for_model(self) -> None:
        defaults = self._defaults
        self._description_label.setText(MODELS[self.model_combo.currentText()].description)
        for combo_box in (self.preset_combo, self.beliefs_combo):
            self._form_layout.setRowVisible(combo_box, isinstance(defaults, IrlSettings))
        self.eeg_checkbox.setVisible(hasattr(defaults, "eeg"))
        self.epoch_box.setValue(defaults.epochs)
        # The baselines are fitted in a single pass.
        self.epoch_box.setEnabled(defaults.epochs > 1)
