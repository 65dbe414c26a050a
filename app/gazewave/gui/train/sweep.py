"""The Sweep tab of the Train page: run a grid locally or on Slurm, and show its results."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox

from gazewave import api
from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json
from gazewave.core.formatting import format_list
from gazewave.gui.layouts import (
    DOMINANT_STRETCH,
    SIDEBAR_SPACING_PX,
    STRETCH,
    make_column,
    make_panel,
    make_row,
)
from gazewave.gui.page import Page, Workspace
from gazewave.gui.registry import DEFAULT_FAMILY, FAMILY_WIDGETS
from gazewave.gui.train.grid_editor import GridEditor
from gazewave.gui.widgets import (
    ReadOnlyTable,
    make_button,
    make_combo_box,
    make_label,
    make_title,
    set_properties,
)
from gazewave.jobs.job import Job, JobState
from gazewave.reports.sweep_table import format_state_counts
from gazewave.workflows.families import get_family
from gazewave.workflows.sweep.driver import get_status_path

_INTRODUCTION = (
    "A sweep trains each model with each setting, seed and fold of its grid. Runs that have "
    "finished are skipped, and stopped runs are resumed."
)
_MAX_NOTE_COUNT = 5
_MAX_DISPLAYED_DATASET_COUNT = 20


class SweepTab(Page):
    """The grid editor, the sweep controls and the table of runs."""

    # The argument is the run directory.
    run_requested = Signal(object)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._result: dict[str, Any] | None = None
        self._is_running = False
        self._is_detaching = False
        self._status_file_mtime_ns = 0
        self._hint = _INTRODUCTION
        self.editor = GridEditor(workspace.study.sweeps_directory, self.notice)
        self.editor.grid_selected.connect(self._on_selection_changed)
        self.executor_combo = set_properties(make_combo_box(), accessibleName="Executor")
        self.executor_combo.addItem("On this computer", "local")
        if shutil.which("sbatch"):
            self.executor_combo.addItem("On Slurm", "slurm")
        self.executor_combo.activated.connect(self._on_selection_changed)
        self.dry_run_button = make_button("List the runs", self._start_dry_run)
        self.run_button = make_button("Run the sweep", self._start_sweep, primary=True)
        self.detach_button = make_button("Leave running on Slurm", self._detach)
        self.cancel_button = make_button("Cancel Slurm jobs", self._cancel_slurm_jobs)
        self.description_label = make_label()
        self.job_bar.polled.connect(self._on_job_polled)
        self.means_checkbox = QCheckBox("Mean ± SD over seeds and folds")
        self.means_checkbox.toggled.connect(self._refresh)
        self.table = set_properties(ReadOnlyTable(), accessibleName="Runs of the sweep")
        self.table.activated.connect(lambda index: self._open_run(index.row()))
        self._sidebar = make_panel(
            make_column(
                self.editor, self.executor_combo, make_row(self.dry_run_button, self.run_button)
            ),
            width_px=330,
        )
        header = make_row(
            make_title("Sweep"),
            STRETCH,
            self.means_checkbox,
            self.detach_button,
            self.cancel_button,
        )
        content = make_column(header, self.description_label, self.job_bar, self.notice)
        content.addWidget(self.table, DOMINANT_STRETCH)
        content.addStretch(1)
        layout = make_row(self._sidebar, content)
        layout.setSpacing(SIDEBAR_SPACING_PX)
        self.set_page_layout(layout)

    def activate(self, navigation_target: object = None) -> None:
        """List the study's datasets, and load the current grid."""
        if self.is_busy:
            return
        family_by_dataset = {
            dataset_name: family_name
            for family_name in FAMILY_WIDGETS
            for dataset_name in get_family(family_name).load_datasets(self.workspace.study)
        }
        names_text = (
            format_list(list(family_by_dataset), _MAX_DISPLAYED_DATASET_COUNT) or "none yet"
        )
        self._hint = f"{_INTRODUCTION} Datasets in this study: {names_text}."
        dataset, family_name = next(iter(family_by_dataset.items()), ("recorded", DEFAULT_FAMILY))
        self.editor.refresh(dataset, FAMILY_WIDGETS[family_name])
        self._refresh()

    def shut_down(self) -> None:
        """Cancel the job, and save an edited grid."""
        super().shut_down()
        with self.notice.show_errors():
            self.editor.save_if_modified()

    @property
    def _uses_slurm(self) -> bool:
        return bool(self.executor_combo.currentData() == "slurm")

    def _on_selection_changed(self) -> None:
        self._result = None
        self.notice.show_message("")
        if self.editor.path and self.editor.path.exists():
            self._start_dry_run()
        self._refresh()

    def _start_dry_run(self) -> None:
        executor = self.executor_combo.currentData()
        self._start_job(
            api.sweep,
            self._store_result,
            ("--on", executor, "--dry-run"),
            on=executor,
            dry_run=True,
        )

    def _start_sweep(self) -> None:
        executor = self.executor_combo.currentData()
        self._is_running = True
        self._is_detaching = False
        self._status_file_mtime_ns = self._get_status_file_mtime_ns()
        self._start_job(api.sweep, self._on_sweep_finished, ("--on", executor), on=executor)

    def _detach(self) -> None:
        self._is_detaching = True
        self.job_bar.cancel_button.click()

    def _cancel_slurm_jobs(self) -> None:
        def on_finished(job: Job) -> None:
            if job.state is JobState.DONE:
                self._start_dry_run()

        self._start_job(api.cancel_sweep, on_finished, ("--cancel",))

    def _start_job(
        self,
        function: Callable[..., Any],
        on_finished: Callable[[Job], None],
        options: tuple[str, ...],
        **arguments: Any,
    ) -> None:
        def finish_job(job: Job) -> None:
            self._is_running = False
            on_finished(job)
            self._refresh()

        with self.notice.show_errors():
            root = str(self.workspace.study.root)
            grid = str(self.editor.save_grid())
            self.workspace.show_command("sweep", grid, *options)
            self.job_bar.run_job(function, finish_job, study=root, grid=grid, **arguments)
        self._refresh()

    def _store_result(self, job: Job) -> None:
        self._result = job.result

    def _on_sweep_finished(self, job: Job) -> None:
        if job.state is not JobState.CANCELLED:
            self._store_result(job)
        elif self._uses_slurm and not self._is_detaching:
            self._cancel_slurm_jobs()
        else:
            self._start_dry_run()

    def _get_status_file_mtime_ns(self) -> int:
        with suppress(OSError):
            if self.editor.path:
                return get_status_path(self.workspace.study, self.editor.path).stat().st_mtime_ns
        return 0

    def _on_job_polled(self) -> None:
        if (
            self._is_running
            and self.isVisible()
            and (mtime_ns := self._get_status_file_mtime_ns()) != self._status_file_mtime_ns
        ):
            assert self.editor.path
            with suppress(GazewaveError, OSError):
                self._result = read_json(get_status_path(self.workspace.study, self.editor.path))
                self._status_file_mtime_ns = mtime_ns
                self._refresh()

    def _open_run(self, row_index: int) -> None:
        if self._result and not self._shows_means:
            run_directory = (
                self.workspace.study.training_directory / self._result["rows"][row_index]["run"]
            )
            if run_directory.exists():
                self.run_requested.emit(run_directory)

    @property
    def _shows_means(self) -> bool:
        return bool(
            self.means_checkbox.isChecked() and self._result and "means" in self._result["words"]
        )

    def _refresh(self) -> None:
        result = self._result
        states = self._result["states"] if self._result else {}
        self._sidebar.setEnabled(not self.is_busy)
        self.detach_button.setVisible(self._uses_slurm and self._is_running and self.is_busy)
        has_jobs = bool(states.keys() & {"queued", "training"})
        self.cancel_button.setVisible(self._uses_slurm and has_jobs and not self.is_busy)
        self.means_checkbox.setVisible(bool(result and "means" in result["words"]))
        self.table.setVisible(result is not None)
        if result is None:
            self.description_label.setText(self._hint)
            return
        # `words` contains the two tables as text, each with a header row.
        header, *cells = result["words"]["means" if self._shows_means else "runs"]
        self.table.set_headers(header)
        self.table.set_rows(cells)
        lines = [] if self.is_busy else [f"{format_state_counts(states)}."]
        if states.keys() != {"new"}:
            lines.append("Double-click a run to see its curves.")
        if result["table"] and not self.is_busy:
            lines.append(f"The table is in {result['table']}")
        self.description_label.setText(" ".join(lines))
        notes = result["notes"][:_MAX_NOTE_COUNT]
        if omitted_count := len(result["notes"]) - len(notes):
            notes.append(f"{omitted_count} more notes")
        self.notice.show_message("\n".join(notes), is_error="failed" in states)
