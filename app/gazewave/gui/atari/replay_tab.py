"""The Atari tab of the Replay page: human gameplay with model heatmaps, or an agent's game.

The source is what the Show selector names: a dataset, or the directory of a policy's run.
"""

from typing import Any

from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QListWidget

from gazewave.core.atari import AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Box
from gazewave.gui.atari.replay_jobs import AtariReplayJobs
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
from gazewave.gui.replay.options import MultiSelectList
from gazewave.gui.replay.player import PlaybackBar
from gazewave.gui.replay.scanpath_view import DrawingView
from gazewave.gui.widgets import (
    make_combo_box,
    make_label,
    make_spin_box,
    make_title,
    set_combo_items,
    set_properties,
)
from gazewave.models.atari.run import AtariRun
from gazewave.models.atari.settings import MAX_EPISODE_COUNT
from gazewave.reports.atari.replay_scene import (
    FRAME_MS,
    AtariPanel,
    AtariScene,
    compute_panel_boxes,
    draw_atari_panels,
)
from gazewave.reports.replay.primitives import Drawing
from gazewave.workflows.atari.datasets import locate_arrays, plays
from gazewave.workflows.atari.replay import scene as atari_scene
from gazewave.workflows.atari.replay.agent import AgentEpisode
from gazewave.workflows.atari.replay.export import DEFAULT_CLIP_DURATION_S, MAX_VIDEO_DURATION_S
from gazewave.workflows.atari.replay.heatmaps import HeatmapCache
from gazewave.workflows.atari.runs import list_finished_atari_runs

_PREFETCH_DELAY_MS = 150
_NO_RUNS_HINT = (
    "Train a gaze predictor, and BC or BCO with and without gaze, to see their heatmaps here."
)


class AtariFrameView(DrawingView):
    """The current game frame, once per panel."""

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(300, 150)
        self.panels: list[AtariPanel] = []
        self._badge = ""

    def show_panels(self, panels: list[AtariPanel], badge: str = "") -> None:
        """Show `panels`, each with the corner label `badge`."""
        self.panels = panels
        self._badge = badge
        self.setAccessibleName("; ".join(f"{panel.caption}: {panel.status}" for panel in panels))
        self.update()

    def build_drawing(self, area: Box) -> Drawing | None:
        """Return the panels, centred vertically in `area`."""
        if not self.panels:
            return None
        last_box = compute_panel_boxes(len(self.panels), area)[-1]
        centred_area = area._replace(
            y_px=(area.height_px - last_box.y_px - last_box.height_px) // 2
        )
        return Drawing(
            background=[], foreground=draw_atari_panels(self.panels, self._badge, centred_area)
        )


class AtariReplayTab(Page):
    """Replay a recorded trial with the heatmaps of selected runs, or a game played by a policy."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._datasets: dict[str, list[AtariTrial]] = {}
        self._runs: dict[str, AtariRun] = {}
        self._listed_trials: list[AtariTrial] = []
        self._run_selection_key: object = None
        self._loaded_key: object = None
        self.scene: AtariScene | None = None
        self._map_cache: HeatmapCache | None = None
        self._agent_game: AgentEpisode | None = None
        self.source_combo = set_properties(make_combo_box(), accessibleName="Show")
        self.participant_combo = make_combo_box()
        self.trial_list = set_properties(QListWidget(), accessibleName="Trials")
        self.run_list = MultiSelectList("Model heatmaps", max_row_count=7)
        self.game_number_box = set_properties(
            make_spin_box(minimum=1, maximum=MAX_EPISODE_COUNT, value=1), keyboardTracking=False
        )
        self.duration_box = set_properties(
            make_spin_box(
                minimum=1, maximum=MAX_VIDEO_DURATION_S["mp4"], value=DEFAULT_CLIP_DURATION_S
            ),
            suffix=" s from here",
        )
        self.title_label = make_title()
        self.description_label = make_label()
        self.view = AtariFrameView()
        self.player = PlaybackBar()
        self.jobs = AtariReplayJobs()
        self.player.slider.setPageStep(5000)
        self.exporter = ReplayExporter(self, self.player, self._get_export_arguments)
        # Prefetching is debounced, so that starting a job does not delay a seek.
        self._prefetch_timer = QTimer(self, interval=_PREFETCH_DELAY_MS, singleShot=True)

        self._prefetch_timer.timeout.connect(self._prefetch_maps)
        self.source_combo.currentIndexChanged.connect(lambda: self._load_source())
        self.participant_combo.currentIndexChanged.connect(lambda: self._list_trials())
        for signal in (
            self.trial_list.currentRowChanged,
            self.run_list.changed,
            self.game_number_box.valueChanged,
        ):
            signal.connect(self._on_selection_changed)
        self.player.position_changed.connect(self._draw_frame)
        self.jobs.polled.connect(self._on_job_polled)
        self.jobs.job_finished.connect(self._on_job_finished)
        self._build_layout()

    def _build_layout(self) -> None:
        human_column = make_column(make_form(("Participant", self.participant_combo)))
        human_column.addWidget(self.trial_list, 1)
        human_column.addWidget(self.run_list)
        self._human_panel = make_panel(human_column)
        self._agent_panel = make_panel(make_column(make_form(("Game", self.game_number_box))))
        sidebar = make_column(make_label("Show", "heading"), self.source_combo, self._agent_panel)
        sidebar.addWidget(self._human_panel, DOMINANT_STRETCH)
        sidebar.addStretch(1)
        sidebar.addLayout(make_form(("Video length", self.duration_box)))
        content = make_column(
            make_row(self.title_label, STRETCH, self.exporter.button), self.notice, self.job_bar
        )
        content.addWidget(self.view, 1)
        for widget in (self.player, self.description_label, self.jobs):
            content.addWidget(widget)
        layout = make_row(make_panel(sidebar, width_px=250), content)
        layout.setSpacing(SIDEBAR_SPACING_PX)
        self.set_page_layout(layout)

    def activate(self, navigation_target: object = None) -> None:
        """List the datasets and policies. `navigation_target` can be a `ReplayTarget`."""
        study = self.workspace.study
        self._datasets = plays(study)
        finished_runs, _ = list_finished_atari_runs(study)
        self._runs = {str(run.directory): run for run in finished_runs}
        sources = [(f"Human: {name}", name) for name in self._datasets]
        sources += [
            (f"Agent: {_format_run_name(run)}", directory)
            for directory, run in self._runs.items()
            if run.record.is_policy
        ]
        run = None
        shows_agent = False
        if isinstance(navigation_target, ReplayTarget):
            run = self._runs.get(str(navigation_target.run_directory.resolve()))
            shows_agent = navigation_target.shows_agent
        set_combo_items(
            self.source_combo,
            sources,
            run and (str(run.directory) if shows_agent else run.record.data),
        )
        self._load_source(None if shows_agent else run)

    def shut_down(self) -> None:
        """Stop the prefetch timer and all jobs."""
        self._prefetch_timer.stop()
        super().shut_down()
        self.jobs.shut_down()

    def hideEvent(self, event: QHideEvent) -> None:
        """Release the memory-mapped files when another page is selected."""
        if not event.spontaneous():
            # The participant may be withdrawn meanwhile, and Windows cannot delete a mapped file.
            self.scene = self._map_cache = None
            if not self._agent_game:
                self.jobs.abandon_job()

    @property
    def _selected_runs(self) -> list[AtariRun]:
        return atari_scene.sort_for_display(
            [self._runs[directory] for directory in self.run_list.selected_values]
        )

    def _load_source(self, requested_run: AtariRun | None = None) -> None:
        source = self.source_combo.currentData()
        trials = self._datasets.get(source, [])
        self._human_panel.setVisible(bool(trials))
        self._agent_panel.setVisible(not trials)
        initial_trial: AtariTrial | None = None
        if trials:
            compatible_runs = [
                run for run in self._runs.values() if atari_scene.is_compatible_run(run, trials[0])
            ]
            ordered_runs = atari_scene.sort_for_display(compatible_runs)
            self.run_list.set_entries(
                [(_format_run_name(run), str(run.directory)) for run in ordered_runs]
            )
            if requested_run or self._run_selection_key != (source, compatible_runs):
                self._run_selection_key = (source, compatible_runs)
                self._loaded_key = None
                default_runs = atari_scene.select_default_runs(compatible_runs, requested_run)
                self.run_list.set_checked([str(run.directory) for run in default_runs])
                initial_trial, _ = atari_scene.find_initial_position(default_runs, trials)
            participants = dict.fromkeys(trial.participant for trial in trials)
            set_combo_items(
                self.participant_combo,
                [(name, name) for name in participants],
                initial_trial and initial_trial.participant,
            )
        self._list_trials(initial_trial)

    def _list_trials(self, initial_trial: AtariTrial | None = None) -> None:
        participant = self.participant_combo.currentData()
        row_index = self.trial_list.currentRow()
        trials = self._datasets.get(self.source_combo.currentData(), ())
        if trials:
            self._listed_trials = [trial for trial in trials if trial.participant == participant]
            self.trial_list.blockSignals(True)
            self.trial_list.clear()
            for number, trial in enumerate(self._listed_trials, 1):
                self.trial_list.addItem(f"{number}. {atari_scene.format_atari_trial_title(trial)}")
            if initial_trial:
                row_index = self._listed_trials.index(initial_trial)
            self.trial_list.setCurrentRow(min(max(row_index, 0), len(self._listed_trials) - 1))
            self.trial_list.blockSignals(False)
        self._on_selection_changed()

    def _on_selection_changed(self) -> None:
        self.jobs.clear_failure()
        self.notice.show_message("")
        self._refresh()

    def _refresh(self) -> None:
        self.scene = self._map_cache = self._agent_game = None
        source = self.source_combo.currentData()
        start_frame = 0
        scene_key: object = None
        with self.notice.show_errors():
            if source in self._datasets:
                scene_key = trial = self._listed_trials[self.trial_list.currentRow()]
                _, start_frame = atari_scene.find_initial_position(self._selected_runs, [trial])
                self._build_scene(trial)
            elif source:
                run = self._runs[source]
                scene_key = (source, self.game_number_box.value())
                self._agent_game = self.jobs.request_agent_game(
                    self.workspace.study, run, self.game_number_box.value()
                )
                self.scene = self._agent_game.read_scene() if self._agent_game else None
        scene = self.scene
        self.player.setEnabled(scene is not None)
        self.exporter.button.setEnabled(scene is not None and not self.is_busy)
        self.title_label.setText(scene.title if scene else "Replay")
        hints = (
            [_NO_RUNS_HINT]
            if source in self._datasets and not self.run_list.item_list.count()
            else []
        )
        self.description_label.setText(" ".join(scene.notes + hints) if scene else "")
        if scene is None:
            self.player.pause()
            self.view.show_panels([])
        elif scene_key == self._loaded_key:
            self.player.load_game(scene.length_ms)
        else:
            self._loaded_key = scene_key
            self.player.load_game(scene.length_ms, start_frame * FRAME_MS)

    def _build_scene(self, trial: AtariTrial) -> None:
        study = self.workspace.study
        runs = self._selected_runs
        if len(runs) > atari_scene.MAX_RUN_COUNT:
            raise GazewaveError(
                f"A replay shows up to {atari_scene.MAX_RUN_COUNT} runs. Select fewer."
            )
        arrays = locate_arrays(study, trial)
        if not arrays.is_complete:
            self.jobs.build_frame_cache(study, trial)
            return
        self._map_cache = HeatmapCache(arrays, runs)
        trial_identities = {
            dataset_trial.identity for trials in self._datasets.values() for dataset_trial in trials
        }
        self.scene = atari_scene.build_atari_scene(
            arrays, runs, trial_identities, self._map_cache.get_heatmap
        )

    def _draw_frame(self, time_ms: int) -> None:
        if not (scene := self.scene):
            return
        frame_index = scene.get_frame_index(time_ms)
        with self.notice.show_errors():
            self.view.show_panels(scene.get_panels(frame_index), scene.badge)
        if not self._prefetch_timer.isActive():
            self._prefetch_timer.start()

    def _prefetch_maps(self) -> None:
        if self.scene and self._map_cache:
            trial = self._listed_trials[self.trial_list.currentRow()]
            runs = self._selected_runs
            frame_index = self.scene.get_frame_index(self.player.slider.value())
            with self.notice.show_errors():
                self.jobs.prefetch_maps(
                    self.workspace.study, trial, runs, self._map_cache, frame_index
                )

    def _on_job_polled(self) -> None:
        if self._agent_game and self.isVisible():
            self._refresh()
        elif any(panel.message for panel in self.view.panels):
            self._draw_frame(self.player.slider.value())

    def _on_job_finished(self, error_message: str) -> None:
        if error_message:
            self.notice.show_message(error_message, is_error=True)
        if self.isVisible():
            self._refresh()

    def _get_export_arguments(self, extension: str) -> dict[str, Any]:
        source = self.source_combo.currentData()
        arguments = dict[str, Any]()
        if extension in MAX_VIDEO_DURATION_S:
            max_duration_s = MAX_VIDEO_DURATION_S[extension] * self.player.speed_combo.currentData()
            arguments["seconds"] = min(self.duration_box.value(), max_duration_s)
        # Rounded down to the start of the displayed frame.
        arguments["at_s"] = self.player.slider.value() // FRAME_MS * FRAME_MS / 1000
        if source not in self._datasets:
            return arguments | {"runs": [source], "agent": self.game_number_box.value()}
        return arguments | {
            "runs": self.run_list.selected_values,
            "data": source,
            "participant": self.participant_combo.currentData(),
            "trial": self.trial_list.currentRow() + 1,
        }


def _format_run_name(run: AtariRun) -> str:
    """Return the name of `run`, and its method unless the name is just that with a number."""
    name = run.directory.name
    method = run.record.method
    return name if name.rstrip("0123456789").rstrip("_") == method else f"{name} ({method})"
