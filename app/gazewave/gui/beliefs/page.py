"""The Beliefs page: install detectron2, train a detector on the stimuli and show its scores.

A belief map is the IRL models' input: the object classes perceived at each image location.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gazewave import api
from gazewave.gui.command_line import format_command
from gazewave.gui.file_dialogs import find_next_numbered_path
from gazewave.gui.layouts import (
    DOMINANT_STRETCH,
    SIDEBAR_SPACING_PX,
    STRETCH,
    make_column,
    make_form,
    make_panel,
    make_row,
)
from gazewave.gui.page import Page, Workspace
from gazewave.gui.widgets import (
    ReadOnlyTable,
    make_button,
    make_combo_box,
    make_label,
    make_spin_box,
    make_title,
    set_combo_items,
    set_properties,
)
from gazewave.jobs.job import Job, JobState
from gazewave.models.panoptic import environment
from gazewave.models.panoptic.detector import (
    MAX_STEP_COUNT,
    Detector,
    DetectorSettings,
    find_detectors,
)
from gazewave.workflows.scanpath import beliefs

_INTRODUCTION = (
    "This step is optional and applies only to the models irl-eeg and irl-image. A detector is "
    "trained to segment the regions of each stimulus image. Those models can then compute their "
    "belief maps from its output on the sharp and the blurred image, as in the thesis."
)


class BeliefsPage(Page):
    """The page that trains panoptic detectors for the belief maps of the IRL models."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.status_label = make_label()
        self.description_label = make_label()
        self.dataset_combo = make_combo_box()
        self.initial_weights_combo = make_combo_box()
        self.initial_weights_combo.addItem("COCO if available", "auto")
        self.initial_weights_combo.addItem("ImageNet backbone", "backbone")
        self.initial_weights_combo.addItem("Random weights", "random")
        self.step_count_box = make_spin_box(
            minimum=1, maximum=MAX_STEP_COUNT, value=DetectorSettings().steps
        )
        self.install_button = make_button(
            "Install detectron2", self._install_detectron2, primary=True
        )
        self.train_button = make_button("Train a detector", self._train_detector, primary=True)
        self.detector_combo = set_properties(
            make_combo_box(), accessibleName="Detectors", minimumWidth=200
        )
        self.detector_combo.currentIndexChanged.connect(self._show_detector)
        self.score_table = set_properties(
            ReadOnlyTable(*beliefs.SCORE_COLUMNS), accessibleName="Scores"
        )
        self._form_panel = make_panel(
            make_form(
                ("Stimuli", self.dataset_combo),
                ("Initial weights", self.initial_weights_combo),
                ("Steps", self.step_count_box),
            )
        )
        sidebar = make_column(
            make_label("New detector", "heading"),
            self.status_label,
            self.install_button,
            self._form_panel,
            self.train_button,
            STRETCH,
        )
        header = make_row(make_title("Belief maps from images"), STRETCH, self.detector_combo)
        content = make_column(header, self.description_label, self.job_bar, self.notice)
        content.addWidget(self.score_table, DOMINANT_STRETCH)
        content.addStretch(1)
        layout = make_row(make_panel(sidebar, width_px=290), content)
        layout.setSpacing(SIDEBAR_SPACING_PX)
        self.set_page_layout(layout)

    def activate(self, navigation_target: object = None) -> None:
        """List the datasets that have stimulus images, and the trained detectors."""
        if self.is_busy:
            return
        self.notice.show_message("")
        with self.notice.show_errors():
            datasets = api.datasets(self.workspace.study.root)
            names_with_images = [
                name for name in datasets if all(trial.slide.image_path for trial in datasets[name])
            ]
            set_combo_items(self.dataset_combo, [(name, name) for name in names_with_images])
        self._refresh()

    @property
    def _detectors_directory(self) -> Path:
        return self.workspace.study.detectors_directory

    def _install_detectron2(self) -> None:
        self.workspace.command_issued.emit(format_command("beliefs", "setup"))
        self._start_job(beliefs.set_up_detectron2, output_directory=None)

    def _train_detector(self) -> None:
        output_directory = str(find_next_numbered_path(self._detectors_directory, "detector"))
        study = str(self.workspace.study.root)
        settings = {
            "data": self.dataset_combo.currentData(),
            "start": self.initial_weights_combo.currentData(),
            "steps": self.step_count_box.value(),
        }
        command = format_command(
            "beliefs", "train", study, "--out", output_directory, settings=settings
        )
        self.workspace.command_issued.emit(command)
        self._start_job(
            beliefs.train_detector,
            output_directory,
            study=study,
            out=output_directory,
            settings=settings,
        )

    def _start_job(
        self, function: Callable[..., Any], output_directory: str | None, **arguments: Any
    ) -> None:
        def on_finished(job: Job) -> None:
            self._refresh(output_directory if job.state is JobState.DONE else None)
            if job.state is JobState.DONE and output_directory:
                self.notice.show_message("\n".join(job.result["notes"]), is_error=True)

        self.job_bar.run_job(function, on_finished, **arguments)
        self._refresh()

    def _refresh(self, preferred_detector: str | None = None) -> None:
        environment_error = environment.get_setup_error()
        has_images = self.dataset_combo.count() > 0
        if environment_error == environment.NOT_INSTALLED_MESSAGE:
            self.status_label.setText("detectron2 is installed once per computer and needs 2.5 GB.")
        elif environment_error or has_images:
            self.status_label.setText(environment_error or "")
        else:
            self.status_label.setText(
                "No trials have stimulus images. Run a session and preprocess it, or import "
                "scanpaths with their images."
            )
        self.status_label.setVisible(bool(self.status_label.text()))
        self.install_button.setVisible(environment_error == environment.NOT_INSTALLED_MESSAGE)
        self.install_button.setEnabled(not self.is_busy)
        for widget in (self._form_panel, self.train_button):
            widget.setEnabled(has_images and not environment_error and not self.is_busy)
        detectors = find_detectors(self._detectors_directory)
        set_combo_items(
            self.detector_combo,
            [(detector.directory.name, str(detector.directory)) for detector in detectors],
            preferred_detector,
        )
        self.detector_combo.setVisible(bool(detectors))
        self._show_detector()

    def _show_detector(self) -> None:
        self.description_label.setText(_INTRODUCTION)
        self.score_table.hide()
        if directory := self.detector_combo.currentData():
            with self.notice.show_errors():
                record = Detector(Path(directory)).record
                self.description_label.setText(beliefs.describe_detector(record))
                self.score_table.set_rows(beliefs.format_score_rows(record))
                self.score_table.setVisible(bool(record.scores))
