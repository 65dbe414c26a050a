"""The Train page: start a run in a child process, monitor it, cancel it and resume it."""

import itertools
from collections.abc import Callable
from html import escape
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QTabWidget

from gazewave import api
from gazewave.gui.file_dialogs import find_next_numbered_path
from gazewave.gui.layouts import (
    DOMINANT_STRETCH,
    SIDEBAR_SPACING_PX,
    STRETCH,
    make_column,
    make_panel,
    make_row,
)
from gazewave.gui.page import MARGINS_PX, Page, ReplayTarget, Workspace
from gazewave.gui.registry import FAMILY_WIDGETS
from gazewave.gui.train.family import RunView
from gazewave.gui.train.form import TrainForm
from gazewave.gui.train.sweep import SweepTab
from gazewave.gui.widgets import make_button, make_label, make_title, set_properties
from gazewave.jobs.job import Job, JobState
from gazewave.models.run_directory import RunState, TrainingRunDirectory, find_run_directories
from gazewave.workflows.families import read_run_family_name
from gazewave.workflows.study.overview import summarize_recordings

# Redrawing competes with training for the CPU.
_POLLS_PER_REDRAW = 10
_NO_RUN_HINT = "Choose data and a model, and press Train. The curves appear here."
_NO_DATA_HINT = (
    "There is nothing to train on yet. Run a session and preprocess it, or import scanpaths or "
    "Atari gameplay on the Study page."
)


class TrainPage(Page):
    """The page with a tab for single runs and a tab for sweeps."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._run_directory: Path | None = None
        self._poll_counter = itertools.count(1)
        self.form = TrainForm(workspace)
        self.train_button = make_button("Train", self._start_training, primary=True)
        self.resume_button = make_button("Resume", self._resume_training, primary=True)
        self.replay_button = make_button("Replay", self._open_replay, primary=True)
        self.run_views: dict[str, RunView] = {
            name: resolve_name(widgets.run_view_import_path)(self, self._refresh)
            for name, widgets in FAMILY_WIDGETS.items()
        }
        self.run_list = set_properties(QListWidget(), accessibleName="Runs")
        # A sweep's runs have long names.
        self.run_list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.run_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.run_list.currentItemChanged.connect(self._on_run_selected)
        self.job_bar.polled.connect(self._on_job_polled)
        self.title_label = make_title("Train")
        self.description_label = make_label()
        sidebar = make_column(self.form, self.train_button, make_label("Runs", "heading"))
        sidebar.addWidget(self.run_list, 1)
        content = make_column(
            make_row(self.title_label, STRETCH, self.resume_button, self.replay_button),
            self.description_label,
            self.job_bar,
            self.notice,
        )
        for view in self.run_views.values():
            content.addWidget(view, DOMINANT_STRETCH)
            view.hide()
        content.addStretch(1)
        layout = make_row(make_panel(sidebar, width_px=290), content)
        layout.setSpacing(SIDEBAR_SPACING_PX)
        layout.setContentsMargins(*MARGINS_PX)
        self.sweep_tab = SweepTab(workspace)
        self.sweep_tab.run_requested.connect(self._show_run)
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.addTab(make_panel(layout), "Single run")
        self.tabs.addTab(self.sweep_tab, "Sweep")
        self.tabs.currentChanged.connect(lambda: self.activate())
        self.setLayout(make_column(self.tabs))

    def activate(self, navigation_target: object = None) -> None:
        """Refresh the current tab."""
        if self.tabs.currentWidget() is self.sweep_tab:
            with self.sweep_tab.notice.show_errors():
                self.sweep_tab.activate()
        else:
            with self.notice.show_errors():
                self._refresh_datasets()

    def _refresh_datasets(self) -> None:
        if self._is_training:
            return
        study = self.workspace.study
        self.form.reload_datasets()
        self._list_runs()
        pending_count = sum(
            recording.needs_preprocessing for recording in summarize_recordings(study)
        )
        hint = f"Recordings that must be preprocessed before they can be used: {pending_count}."
        self.notice.show_message(hint if pending_count else "")

    @property
    def is_busy(self) -> bool:
        """Whether a run or a sweep is in progress."""
        return self._is_training or self.sweep_tab.is_busy

    @property
    def _is_training(self) -> bool:
        return self.job_bar.job is not None

    def shut_down(self) -> None:
        """Cancel the jobs of both tabs."""
        super().shut_down()
        self.sweep_tab.shut_down()

    def _show_run(self, run_directory: Path) -> None:
        if not self._is_training:
            self._run_directory = run_directory
        self.tabs.setCurrentIndex(0)

    def _start_training(self) -> None:
        model, seed, settings = self.form.get_selection()
        name = self.form.current_form.format_run_name()
        run_directory = find_next_numbered_path(self.workspace.study.training_directory, name)
        arguments = ("--model", model, "--out", run_directory, "--seed", seed)
        self.workspace.show_command("train", *arguments, settings=settings)
        self._start_job(
            api.train,
            run_directory,
            model=model,
            out=str(run_directory),
            seed=seed,
            settings=settings,
        )

    def _resume_training(self) -> None:
        assert self._run_directory is not None
        self.workspace.show_command("resume", self._run_directory)
        self._start_job(api.resume, self._run_directory, run=str(self._run_directory))

    def _open_replay(self) -> None:
        assert self._run_directory is not None
        with self.notice.show_errors():
            target = ReplayTarget(read_run_family_name(self._run_directory), self._run_directory)
            self.workspace.page_requested.emit("Replay", target)

    def _start_job(
        self, function: Callable[..., Any], run_directory: Path, **arguments: Any
    ) -> None:
        self.job_bar.run_job(
            function, self._on_job_finished, study=str(self.workspace.study.root), **arguments
        )
        if self._is_training:
            self._run_directory = run_directory
            self._refresh()

    def _on_job_polled(self) -> None:
        if next(self._poll_counter) % _POLLS_PER_REDRAW == 0 and self.isVisible():
            self._list_runs()

    def _on_job_finished(self, job: Job) -> None:
        if job.state is JobState.DONE:
            self.notice.show_message("\n".join(job.result["notes"]), is_error=True)
        self.form.refresh_family_form()
        self._list_runs()

    def _list_runs(self) -> None:
        runs = find_run_directories(self.workspace.study.training_directory)
        if self._run_directory not in [run.directory for run in runs] and not self._is_training:
            self._run_directory = runs[0].directory if runs else None
        self.run_list.blockSignals(True)
        self.run_list.clear()
        for run in runs:
            item = QListWidgetItem(f"{run.directory.name}, {run.state}", self.run_list)
            item.setData(Qt.ItemDataRole.UserRole, str(run.directory))
            item.setToolTip(f"<p>{escape(run.directory.name)}</p>")
            if run.directory == self._run_directory:
                self.run_list.setCurrentItem(item)
        self.run_list.blockSignals(False)
        self._refresh()

    def _on_run_selected(self, item: QListWidgetItem | None) -> None:
        if item:
            self._run_directory = Path(item.data(Qt.ItemDataRole.UserRole))
            self.notice.show_message("")
            self._refresh()

    def _refresh(self) -> None:
        for widget in (self.form, self.train_button):
            widget.setEnabled(self.form.has_datasets and not self._is_training)
        self.run_list.setEnabled(not self._is_training)
        self.title_label.setText(self._run_directory.name if self._run_directory else "Train")
        run = TrainingRunDirectory(self._run_directory) if self._run_directory else None
        if run and not run.record_file.exists():
            run = None
        state = run.state if run and not self._is_training else None
        self.resume_button.setVisible(state is RunState.STOPPED)
        self.replay_button.setVisible(state is RunState.FINISHED)
        current_view = None
        lines: list[str] = []
        if run:
            with self.notice.show_errors():
                current_view = self.run_views[read_run_family_name(run.directory)]
                self.replay_button.setText(current_view.replay_label)
                lines = current_view.show_run(run.directory, self._is_training)
        elif not self._is_training:
            lines = [_NO_RUN_HINT if self.form.has_datasets else _NO_DATA_HINT]
        self.description_label.setText("\n".join(lines))
        for view in self.run_views.values():
            view.setVisible(view is current_view)
