"""The Replay page: human and predicted scanpaths on the stimulus, with heatmaps, EEG and scores.

The source is what the Show selector names: a run's directory, or a dataset without predictions.
"""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from PySide6.QtWidgets import QListWidget

from gazewave import api
from gazewave.core.errors import GazewaveError
from gazewave.core.scanpath import Scanpath
from gazewave.gui.family_tabs import FamilyTabs
from gazewave.gui.layouts import (
    DOMINANT_STRETCH,
    SIDEBAR_SPACING_PX,
    STRETCH,
    make_column,
    make_form,
    make_panel,
    make_row,
)
from gazewave.gui.page import Page, ReplayTarget, Workspace
from gazewave.gui.replay.exporter import ReplayExporter
from gazewave.gui.replay.heatmap_loader import HeatmapLoader
from gazewave.gui.replay.options import MultiSelectList, ReplayOptionsBar
from gazewave.gui.replay.player import PlaybackBar
from gazewave.gui.replay.scanpath_view import PanelGrid, TraceView
from gazewave.gui.replay.scores import ReplayScoreTable
from gazewave.gui.widgets import make_combo_box, make_label, make_title, set_combo_items
from gazewave.models.run_directory import ScanpathRun
from gazewave.workflows.scanpath.replay.eeg import RecordingIndex
from gazewave.workflows.scanpath.replay.heatmaps import (
    HEATMAP_TITLES,
    HeatmapArrays,
    supports_heatmap,
)
from gazewave.workflows.scanpath.replay.scene import (
    RunSamples,
    build_scanpath_scene,
    find_matching_trials,
    format_legend,
    format_trial_title,
)
from gazewave.workflows.scanpath.replay.trials import find_finished_scanpath_runs, load_run_trials

_EMPTY_HINT = (
    "There is nothing to show yet. Run a session and preprocess it, or import scanpaths or Atari "
    "gameplay on the Study page."
)


class ReplayPage(Page):
    """The page that replays one trial, with the scanpaths of selected runs and participants."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._datasets: dict[str, list[Scanpath]] = {}
        self._runs: dict[str, ScanpathRun] = {}
        self._prediction_cache: dict[str, RunSamples] = {}
        self._cache_key: object = None
        self._dataset_name = ""
        self._loaded_source = None
        self._held_out_slides = set[str]()
        self._listed_trials: list[Scanpath] = []
        self.source_combo = make_combo_box()
        self.participant_combo = make_combo_box()
        self.trial_list = QListWidget()
        self.source_combo.setAccessibleName("Show")
        self.trial_list.setAccessibleName("Trials")
        self.other_runs = MultiSelectList("More runs")
        self.other_participants = MultiSelectList("More participants", has_select_all=True)
        self.options_bar = ReplayOptionsBar()
        self.heatmap_loader = HeatmapLoader()
        self.layout_combo = self.options_bar.layout_combo
        self._grid = PanelGrid()
        self.trace_view = TraceView()
        self.player = PlaybackBar()
        self.views = self._grid.views
        self.score_table = ReplayScoreTable()
        self.title_label = make_title()
        self.description_label = make_label()
        self._legend = make_label()
        exporter = ReplayExporter(
            self, self.player, self._get_export_arguments, self.description_label.text
        )
        self.export_button = exporter.button
        self.export_actions = exporter.format_actions

        self.source_combo.currentIndexChanged.connect(self._load_source)
        self.participant_combo.currentIndexChanged.connect(self._list_trials)
        self.trial_list.currentRowChanged.connect(lambda: self._refresh(resets_position=True))
        for control in (self.options_bar, self.other_runs, self.other_participants):
            control.changed.connect(self._refresh)
        self.heatmap_loader.job_finished.connect(self._on_heatmaps_loaded)
        self.player.position_changed.connect(self._grid.seek)
        self.player.position_changed.connect(self.trace_view.seek)
        self._build_layout()

    def _build_layout(self) -> None:
        viewer = make_column(self.options_bar)
        viewer.addWidget(self._grid, 1)
        for widget in (self.trace_view, self.player, self._legend, self.score_table):
            viewer.addWidget(widget)
        self._viewer = make_panel(viewer)
        sidebar = make_column(
            make_label("Show", "heading"),
            self.source_combo,
            make_form(("Participant", self.participant_combo)),
        )
        sidebar.addWidget(self.trial_list, 1)
        sidebar.addWidget(self.other_runs)
        sidebar.addWidget(self.other_participants)
        content = make_column(
            make_row(self.title_label, STRETCH, self.export_button),
            self.description_label,
            self.notice,
        )
        content.addWidget(self.job_bar)
        content.addWidget(self.heatmap_loader)
        content.addWidget(self._viewer, DOMINANT_STRETCH)
        content.addStretch(1)
        self._sidebar = make_panel(sidebar, width_px=250)
        layout = make_row(self._sidebar, content)
        layout.setSpacing(SIDEBAR_SPACING_PX)
        self.family_tabs = FamilyTabs(self, "Replay", layout)

    def activate(self, navigation_target: object = None) -> None:
        """List the runs and datasets. `navigation_target` can be a `ReplayTarget`."""
        study = self.workspace.study
        target = navigation_target if isinstance(navigation_target, ReplayTarget) else None
        with self.family_tabs.show_first_tab_on_error():
            self._datasets = api.datasets(study.root)
            self._recordings = RecordingIndex(study)
            self.family_tabs.update_tabs(bool(self._datasets), target)
        self._sidebar.setEnabled(bool(self._datasets))
        self._runs = {str(run.directory): run for run in find_finished_scanpath_runs(study)}
        # A large run's predictions take seconds to read, so they are cached until a file changes.
        modification_times = {
            name: run.predictions_file.stat().st_mtime_ns for name, run in self._runs.items()
        }
        if (self._datasets, modification_times) != self._cache_key:
            self._cache_key = (self._datasets, modification_times)
            self._prediction_cache = {}
            self.heatmap_loader.clear_cache()
        sources = [
            (f"Run {run.directory.name}", directory) for directory, run in self._runs.items()
        ]
        sources += [(f"Human only: {name}", name) for name in self._datasets]
        target_directory = target and str(target.run_directory.resolve())
        preferred_source = target_directory if target_directory in self._runs else None
        set_combo_items(self.source_combo, sources, preferred_source)
        self._load_source()

    @property
    def is_busy(self) -> bool:
        """Whether any tab is running an export."""
        return super().is_busy or self.family_tabs.is_busy

    def shut_down(self) -> None:
        """Stop the jobs of all tabs."""
        super().shut_down()
        self.heatmap_loader.shut_down()
        self.family_tabs.shut_down()

    def _load_predictions(self, run_directory: str) -> RunSamples:
        if run_directory not in self._prediction_cache:
            trials = load_run_trials(
                self.workspace.study.root, self._datasets, self._runs[run_directory]
            )
            self._prediction_cache[run_directory] = RunSamples(
                self._runs[run_directory], {trial.human.key: trial for trial in trials}
            )
        return self._prediction_cache[run_directory]

    def _load_source(self) -> None:
        source = self.source_combo.currentData()
        self._dataset_name = ""
        held_out_by_participant = {}
        self.notice.show_message("")
        with self.notice.show_errors():
            self._held_out_slides = set()
            if source in self._runs:
                run, trials = self._load_predictions(source)
                names = (trial.human.participant for trial in trials.values())
                held_out_by_participant = {name: name in run.record.left_out for name in names}
                self._dataset_name = run.record.data
                self._held_out_slides = set(run.record.left_out_slides)
            elif source:
                held_out_by_participant = {
                    trial.participant: False for trial in self._datasets[source]
                }
                self._dataset_name = source
        same_dataset_runs = []
        for directory, run in self._runs.items():
            with suppress(GazewaveError):
                if run.record.data == self._dataset_name:
                    same_dataset_runs.append((run.directory.name, directory))
        self.other_runs.set_entries(
            [
                (name, directory)
                for name, directory in same_dataset_runs
                if source in self._runs and directory != source
            ]
        )
        entries = [
            (f"{name} (held out)" if is_held_out else name, name)
            for name, is_held_out in held_out_by_participant.items()
        ]
        # A new source opens on its first participant. Held-out participants are listed first.
        set_combo_items(
            self.participant_combo,
            entries,
            None if source == self._loaded_source else next(iter(held_out_by_participant), None),
        )
        self._loaded_source = source
        self._list_trials()

    def _list_trials(self) -> None:
        participant = self.participant_combo.currentData()
        row_index = self.trial_list.currentRow()
        self._listed_trials = [
            trial
            for trial in self._datasets.get(self._dataset_name, ())
            if trial.participant == participant
        ]
        self.trial_list.blockSignals(True)
        self.trial_list.clear()
        is_held_out = [trial.slide.name in self._held_out_slides for trial in self._listed_trials]
        for index, trial in enumerate(self._listed_trials):
            suffix = " (held out)" if is_held_out[index] else ""
            self.trial_list.addItem(f"{index + 1}. {format_trial_title(trial)}{suffix}")
        # Qt's current row is −1 if nothing was selected.
        if row_index < 0 and any(is_held_out):
            row_index = is_held_out.index(True)
        self.trial_list.setCurrentRow(min(max(row_index, 0), len(self._listed_trials) - 1))
        self.trial_list.blockSignals(False)
        self._refresh(resets_position=True)

    @property
    def _selected_run_directories(self) -> list[str]:
        source = self.source_combo.currentData()
        return [source, *self.other_runs.selected_values] if source in self._runs else []

    def _refresh(self, resets_position: bool = False) -> None:
        is_shown = False
        if self._listed_trials:
            self.notice.show_message("")
            with self.notice.show_errors():
                self._show_trial(self._listed_trials[self.trial_list.currentRow()], resets_position)
                is_shown = True
        else:
            self.other_participants.set_entries([])
        self._viewer.setVisible(is_shown)
        self.export_button.setVisible(is_shown)
        if not is_shown:
            self.title_label.setText("Replay")
            self.description_label.setText("" if self._datasets else _EMPTY_HINT)

    def _show_trial(self, trial: Scanpath, resets_position: bool) -> None:
        study = self.workspace.study
        matching_trials = find_matching_trials(trial, self._datasets[self._dataset_name])
        self.other_participants.set_entries([(name, name) for name in matching_trials])
        other_trials = [matching_trials[name] for name in self.other_participants.selected_values]
        runs = [self._load_predictions(directory) for directory in self._selected_run_directories]
        predictions = [
            (run.directory.name, run_trials[trial.key])
            for run, run_trials in runs
            if trial.key in run_trials
        ]
        classes = [
            run.record.vocabulary.classes for run, _ in runs if supports_heatmap(run, "belief")
        ]
        common_classes = []
        if classes:
            common_classes = [
                name for name in classes[0] if all(name in run_classes for run_classes in classes)
            ]
        self.options_bar.set_available(
            min((len(prediction.samples) for _, prediction in predictions), default=0),
            [
                heatmap_name
                for heatmap_name in HEATMAP_TITLES
                if any(supports_heatmap(run, heatmap_name) for run, _ in runs)
            ],
            common_classes,
            self._recordings.get_channel_labels(trial),
        )
        options = self.options_bar.options
        trial_index = self.trial_list.currentRow()
        maps: HeatmapArrays = {}
        if options.heat:
            maps = self.heatmap_loader.request_maps(
                study,
                self._selected_run_directories,
                options.heat,
                self._listed_trials,
                trial_index,
            )
        scene = build_scanpath_scene(self._recordings, trial, other_trials, runs, options, maps)
        self.title_label.setText(scene.title)
        hints = [] if self._runs else ["Train a model to compare its scanpaths with this one."]
        self.description_label.setText(" ".join(scene.notes + hints))
        self._legend.setText(format_legend(scene))
        self._grid.show_panels(scene.panels)
        self.trace_view.show_scene(scene)
        if resets_position:
            self.player.load_scanpath(scene.length_ms)
        else:
            self.player.set_length(scene.length_ms)
        self.score_table.show_scores(trial, other_trials, predictions, options.sample)

    def _on_heatmaps_loaded(self, error_message: str) -> None:
        if error_message:
            self.options_bar.heatmap_combo.setCurrentIndex(0)
            self.notice.show_message(error_message, is_error=True)
        else:
            self._refresh()

    def _get_export_arguments(self, extension: str) -> dict[str, Any]:
        return asdict(self.options_bar.options) | {
            "runs": self._selected_run_directories,
            "data": None if self._selected_run_directories else self._dataset_name,
            "participant": self.participant_combo.currentData(),
            "trial": self.trial_list.currentRow() + 1,
            "others": ["all"]
            if self.other_participants.all_checkbox.isChecked()
            else self.other_participants.selected_values,
            "at_s": self.player.slider.value() / 1000 if extension in ("png", "svg") else None,
        }
