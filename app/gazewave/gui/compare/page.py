"""The Compare page: models against baselines and human consistency, and the effect of EEG."""

from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QSizePolicy

from gazewave import api
from gazewave.gui.family_tabs import FamilyTabs
from gazewave.gui.file_dialogs import ask_save_path, format_output_options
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
    CheckableList,
    ReadOnlyTable,
    make_button,
    make_combo_box,
    make_label,
    make_menu_button,
    make_title,
    set_combo_items,
    set_properties,
)
from gazewave.jobs.job import Job, JobState
from gazewave.models.registry import BASELINES, MODELS
from gazewave.models.run_directory import RunState, find_scanpath_runs
from gazewave.reports.scanpath import comparison_table

if TYPE_CHECKING:
    from gazewave.workflows.scanpath.comparison.cache import ComparisonResult

_FEATURE_SETS = {
    "Thesis (3 features)": "thesis",
    "Band powers": "bands",
    "Pre-fixation": "fixation",
}
_EXPORT_LABELS = {
    "tsv": "Table (TSV)…",
    "png": "Figure (PNG)…",
    "svg": "Figure (SVG)…",
    "pdf": "Figure (PDF)…",
}
_INTRODUCTION = "Each model is evaluated on held-out trials and compared with two baselines."
_EMPTY_HINT = (
    "There is nothing to compare yet. Run a session and preprocess it, or import scanpaths or "
    "Atari gameplay on the Study page."
)


class ComparePage(Page):
    """The page that cross-validates models or scores finished runs, and shows the comparison."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._result: ComparisonResult | None = None
        self._canvas: Any = None
        self.dataset_combo = make_combo_box()
        self.split_combo = make_combo_box()
        self.split_combo.addItem("participant", "participant")
        self.split_combo.addItem("stimulus", "slide")
        self.feature_combo = make_combo_box(*_FEATURE_SETS)
        self.blind_checkbox = QCheckBox("Blind to condition and target")
        self.model_checkboxes = {name: QCheckBox(name) for name in MODELS if name not in BASELINES}
        self.model_checkboxes["scanpath"].setChecked(True)
        self.run_list = CheckableList("Runs with held-out trials")
        self.cross_validate_button = make_button(
            "Cross-validate", lambda: self._start_cross_validation(tests_eeg=False), primary=True
        )
        self.eeg_test_button = make_button(
            "Does EEG help?", lambda: self._start_cross_validation(tests_eeg=True)
        )
        self.compare_runs_button = make_button("Compare these runs", self._compare_runs)
        self.description_label = make_label()
        self.eeg_result_label = make_label(role="heading")
        self.conditions_checkbox = QCheckBox("By condition")
        self.intervals_checkbox = QCheckBox("Confidence intervals")
        for checkbox in (self.conditions_checkbox, self.intervals_checkbox):
            checkbox.toggled.connect(self._populate_table)
        self.table = set_properties(ReadOnlyTable(), accessibleName="Scores")
        self.export_button, menu = make_menu_button("Export")
        self.export_actions = {
            extension: menu.addAction(text, partial(self._export_comparison, extension))
            for extension, text in _EXPORT_LABELS.items()
        }
        sidebar = make_column(
            make_label("Models", "heading"),
            make_form(("Data", self.dataset_combo), ("Hold out by", self.split_combo)),
            *self.model_checkboxes.values(),
            self.blind_checkbox,
            self.cross_validate_button,
            make_label("EEG", "heading"),
            make_form(("Features", self.feature_combo)),
            self.eeg_test_button,
            make_label("Finished runs", "heading"),
            self.run_list,
            self.compare_runs_button,
        )
        self._sidebar = make_panel(sidebar, width_px=250)
        self._content = make_column(
            make_row(
                make_title("Compare"),
                STRETCH,
                self.conditions_checkbox,
                self.intervals_checkbox,
                self.export_button,
            ),
            self.job_bar,
            self.notice,
            self.description_label,
            self.eeg_result_label,
        )
        self._content.addWidget(self.table, DOMINANT_STRETCH)
        self._content.addStretch(1)
        layout = make_row(self._sidebar, self._content)
        layout.setSpacing(SIDEBAR_SPACING_PX)
        self.family_tabs = FamilyTabs(self, "Compare", layout)

    def activate(self, navigation_target: object = None) -> None:
        """List the datasets and the finished runs, and show the last comparison."""
        if self.is_busy:
            return
        study = self.workspace.study
        self._result = None
        with self.family_tabs.show_first_tab_on_error():
            datasets = api.datasets(study.root)
            self.family_tabs.update_tabs(bool(datasets))
        set_combo_items(
            self.dataset_combo,
            [(f"{name}, {len(trials)} trials", name) for name, trials in datasets.items()],
        )
        self._sidebar.setEnabled(bool(datasets))
        self.run_list.clear()
        with self.notice.show_errors():
            runs = [
                run
                for run in find_scanpath_runs(study.training_directory)
                if run.state is RunState.FINISHED
            ]
            entries = [
                (run.directory.name, str(run.directory))
                for run in runs
                if run.record.left_out_trials
            ]
            self.run_list.set_entries(entries, [directory for _, directory in entries])
            self._result = api.last_comparison(study.root)
        self.compare_runs_button.setEnabled(self.run_list.count() > 0)
        self._show_result()

    def _start_cross_validation(self, tests_eeg: bool) -> None:
        models = ",".join(
            name for name, checkbox in self.model_checkboxes.items() if checkbox.isChecked()
        )
        settings = {"data": self.dataset_combo.currentData(), "by": self.split_combo.currentData()}
        if self.blind_checkbox.isChecked():
            settings["blind"] = "true"
        options = ["--models", models] if models else []
        if tests_eeg:
            settings["features"] = _FEATURE_SETS[self.feature_combo.currentText()]
            options.append("--eeg")
        self.workspace.show_command("compare", *options, settings=settings)
        self._start_comparison(models=models, eeg=tests_eeg, settings=settings)

    def _compare_runs(self) -> None:
        if not (runs := self.run_list.checked_values):
            self.notice.show_message("Select the runs to compare.", is_error=True)
            return
        self.workspace.show_command("compare", "--runs", *runs)
        self._start_comparison(runs=runs)

    def _start_comparison(self, **arguments: Any) -> None:
        root = str(self.workspace.study.root)
        self.job_bar.run_job(
            api.compare,
            self._on_comparison_finished,
            self._sidebar,
            self.export_button,
            study=root,
            **arguments,
        )

    def _on_comparison_finished(self, job: Job) -> None:
        self.activate()
        if job.state is JobState.DONE:
            self.notice.show_message("\n".join(job.result["notes"]), is_error=True)

    def _export_comparison(self, extension: str) -> None:
        study = self.workspace.study
        if output_path := ask_save_path(
            self, "Export the comparison", study, f"comparison.{extension}"
        ):
            self.workspace.show_command(
                "export", "--to", "comparison", *format_output_options(output_path)
            )
            arguments = {
                "study": str(study.root),
                "to": "comparison",
                "out": output_path,
                "overwrite": True,
            }
            self.job_bar.run_job(
                api.export, self._on_export_finished, self._sidebar, self.export_button, **arguments
            )

    def _on_export_finished(self, job: Job) -> None:
        if job.result:
            self.notice.show_message(job.result["text"])

    def _show_result(self) -> None:
        result = self._result
        for widget in (
            self.table,
            self.conditions_checkbox,
            self.intervals_checkbox,
            self.export_button,
        ):
            widget.setVisible(result is not None)
        hint = _INTRODUCTION if self.dataset_combo.count() else _EMPTY_HINT
        self.description_label.setText(
            comparison_table.describe_comparison(result) if result else hint
        )
        self.eeg_result_label.setText(result["eeg"]["sentence"] if result and result["eeg"] else "")
        self.eeg_result_label.setVisible(bool(self.eeg_result_label.text()))
        if self._canvas:
            self._canvas.deleteLater()
        self._canvas = None
        if result:
            from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg

            from gazewave.reports.scanpath.comparison_figures import plot_comparison

            self._populate_table()
            if figure := plot_comparison(result):
                self._canvas = FigureCanvasQTAgg(figure)
                self._canvas.setFocusPolicy(Qt.FocusPolicy.NoFocus)
                self._canvas.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
                self._canvas.setMinimumHeight(220)
                self._content.insertWidget(
                    self._content.count() - 1, self._canvas, DOMINANT_STRETCH
                )

    def _populate_table(self) -> None:
        if self._result:
            interval_separator = "\n" if self.intervals_checkbox.isChecked() else None
            header, *rows = comparison_table.build_comparison_rows(
                self._result, interval_separator, self.conditions_checkbox.isChecked()
            )
            self.table.set_headers([name.replace(" ", "\n", 1) for name in header])
            self.table.set_rows(rows)
            self.table.resizeColumnsToContents()
            self.table.resizeRowsToContents()
