"""The Study page: the recordings and imports, and the suggested next step."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QInputDialog

from gazewave import api
from gazewave.gui.file_dialogs import ask_open_directory, ask_open_files
from gazewave.gui.job_bar import MAX_NOTICE_LINE_COUNT, format_job_errors
from gazewave.gui.layouts import STRETCH, make_column, make_panel, make_row
from gazewave.gui.page import Page, Workspace
from gazewave.gui.study.exporter import StudyExporter
from gazewave.gui.study.import_panel import ImportPanel
from gazewave.gui.study.tables import StudyTables
from gazewave.gui.widgets import make_button, make_label, make_title
from gazewave.gui.withdrawal_dialog import withdraw_if_confirmed
from gazewave.jobs.job import Job, JobState
from gazewave.workflows.study.backup import back_up_and_summarize
from gazewave.workflows.study.overview import (
    read_scanpath_import_metadata,
    summarize_recordings,
)


class StudyPage(Page):
    """The page that lists a study's data, and imports, preprocesses, exports and backs it up."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._title_label = make_title()
        self._hint_label = make_label()
        self.next_step_button = make_button("", lambda: self._next_action(), primary=True)
        self._next_action: Callable[[], None] = self.preprocess
        self.session_button = make_button("Run a session", lambda: self._go_to_page("Session"))
        self.import_files_button = make_button("Import files…", self._choose_files)
        self.import_files_button.setToolTip("Or drop files and directories anywhere on this window")
        self.import_directory_button = make_button("Import a directory…", self._choose_directory)
        self.import_panel = ImportPanel(
            self._preview_import, self._import_files, self._cancel_import
        )
        self.fetch_button = make_button(
            "Download the public Stroop study", self._fetch_stroop_study
        )
        self.backup_button = make_button("Back up", self._back_up)
        self.tables = StudyTables(partial(self._go_to_page, "Review"), self._withdraw_subject)
        self.exporter = StudyExporter(self, self._start_job, self.tables.source_tables.values())
        self.recording_table = self.tables.recording_table
        self.review_button = self.tables.review_button
        self.scanpath_table = self.tables.scanpath_table
        self.export_actions = self.exporter.target_actions
        import_buttons = self.import_files_button, self.import_directory_button, self.fetch_button
        self._action_bar = make_panel(
            make_row(
                self.next_step_button,
                self.session_button,
                *import_buttons,
                self.exporter.button,
                self.backup_button,
                STRETCH,
            )
        )
        layout = make_column(
            self._title_label, self._hint_label, self._action_bar, self.job_bar, self.notice
        )
        layout.addWidget(self.import_panel, 1)
        layout.addWidget(self.tables, 1)
        self._set_import_visible(False)
        self.set_page_layout(layout)
        workspace.session_ended.connect(self._refresh)

    def activate(self, navigation_target: object = None) -> None:
        """Reload the tables and suggest the next step.

        `navigation_target` is "preprocess", or a list of files to import.
        """
        study = self.workspace.reload_study()
        recordings = summarize_recordings(study)
        scanpath_imports = read_scanpath_import_metadata(study)
        contents_by_table = {
            table: table.read_contents(study, recordings)
            for table in self.tables.source_tables.values()
        }
        self._title_label.setText(study.root.resolve().name)
        self.tables.show_contents(recordings, contents_by_table, scanpath_imports)
        tables_with_trials = [
            table for table, contents in contents_by_table.items() if contents.has_trials
        ]
        self.exporter.update_actions(
            has_recordings=bool(recordings or scanpath_imports), sources=tables_with_trials
        )
        self.backup_button.setVisible(
            any(recording.is_backed_up is False for recording in recordings)
            or any(contents.needs_backup for contents in contents_by_table.values())
        )

        pending_count = sum(recording.needs_preprocessing for recording in recordings)
        has_trials = (
            scanpath_imports
            or tables_with_trials
            or any(recording.summary and recording.summary.scanpaths for recording in recordings)
        )
        if pending_count:
            hint = f"Recordings that need preprocessing: {pending_count}."
            self._set_next_step("Preprocess", self.preprocess, hint)
        elif has_trials:
            self._set_next_step(
                "Train a model", lambda: self._go_to_page("Train"), "The trials are ready to use."
            )
        elif any(recording.summary for recording in recordings):
            hint = (
                "The recordings are preprocessed. Review the bad channels, components and trials."
            )
            self._set_next_step("Review", lambda: self._go_to_page("Review"), hint)
        else:
            hint = (
                "This study has no trials yet. Run a session with a real or a simulated "
                "participant, or drop EEG, gaze, scanpath or Atari-HEAD files on this window."
            )
            self._set_next_step("Run a session", lambda: self._go_to_page("Session"), hint)
        self.session_button.setVisible(self.next_step_button.text() != self.session_button.text())
        if navigation_target == "preprocess" and pending_count and not self.is_busy:
            self.preprocess()
        elif isinstance(navigation_target, list):
            self.start_import(navigation_target)

    def shut_down(self) -> None:
        """Cancel the job, and discard the temporary files of an import preview."""
        super().shut_down()
        self._cancel_import()

    def preprocess(self) -> None:
        """Start preprocessing the recordings whose results are missing or outdated."""
        self.workspace.show_command("preprocess")
        self._start_job(api.preprocess, self._show_job_errors)

    def start_import(self, files: list[str]) -> None:
        """Preview the import of `files`."""
        if self.is_busy:
            self.notice.show_message(
                "Wait for the running job to finish before importing.", is_error=True
            )
            return
        self.import_panel.set_files(files)
        self._preview_import()

    def _preview_import(self) -> None:
        files = self.import_panel.files
        settings = self.import_panel.settings
        self.workspace.show_command("import", *files, "--preview", settings=settings)
        # `keep` caches the decoded Atari frames for the import that follows.
        self._start_job(
            api.preview_import, self._on_preview_finished, files=files, settings=settings, keep=True
        )

    def _on_preview_finished(self, job: Job) -> None:
        if job.state is not JobState.CANCELLED:
            self.import_panel.show_results(job.result)
            self._set_import_visible(True)
            self.import_panel.submit_button.setFocus()
        elif self.import_panel.isHidden():
            self._cancel_import()

    def _cancel_import(self) -> None:
        self._set_import_visible(False)
        # Imported lazily, because loading the readers would delay opening and closing a study.
        if self.import_panel.files:
            from gazewave.workflows.importing.pipeline import discard_preview

            discard_preview(self.workspace.study.root)

    def _set_import_visible(self, is_visible: bool) -> None:
        self.import_panel.setVisible(is_visible)
        for widget in (self._hint_label, self._action_bar, self.tables):
            widget.setVisible(not is_visible)

    def _import_files(self) -> None:
        files = self.import_panel.files
        settings = self.import_panel.settings
        self.workspace.show_command("import", *files, settings=settings)
        self._set_import_visible(False)
        self._start_job(api.import_files, self._on_import_finished, files=files, settings=settings)

    def _on_import_finished(self, job: Job) -> None:
        results = job.result or []
        lines = [result["text"].partition("\n")[0] for result in results[:MAX_NOTICE_LINE_COUNT]]
        if len(results) > len(lines):
            lines.append(f"And {len(results) - len(lines)} more.")
        if any(result.get("needs_consent") for result in results):
            lines.append(
                "Consent to share is unknown, so exports exclude these participants. "
                "Record it under Export > Consent to share…"
            )
        # An import never overrides an earlier refusal of consent.
        if any(result.get("keeps_refusal") for result in results):
            lines.append("Participants who refused consent to share remain excluded from exports.")
        if lines:
            self.notice.show_message("\n".join(lines))

    def _choose_files(self) -> None:
        dialog_title = "Import EEG, gaze, scanpaths or Atari gameplay"
        if files := ask_open_files(self, dialog_title, self._last_directory):
            self.start_import(files)

    def _choose_directory(self) -> None:
        if directory := ask_open_directory(self, "Import a directory", self._last_directory):
            self.start_import([directory])

    @property
    def _last_directory(self) -> Path | None:
        return Path(self.import_panel.files[0]).parent if self.import_panel.files else None

    def _withdraw_subject(self) -> None:
        question = "Subject ID, as it appears in the scanpath file:"
        with self.notice.show_errors():
            self.workspace.require_no_session()
            subject_id, is_accepted = QInputDialog.getText(self, "Withdraw a subject", question)
            if is_accepted and withdraw_if_confirmed(
                self.workspace, self.notice, subject_id, source="imported"
            ):
                self._refresh()

    def _fetch_stroop_study(self) -> None:
        self.workspace.show_command("fetch")
        self._start_job(api.fetch_stroop_study, self._on_import_finished)

    def _back_up(self) -> None:
        self.workspace.show_command("backup")
        self._start_job(back_up_and_summarize, self._show_backup_summary)

    def _show_backup_summary(self, job: Job) -> None:
        if job.result:
            self.notice.show_message(job.result)

    def _go_to_page(self, page: str, navigation_target: object = None) -> None:
        self.workspace.page_requested.emit(page, navigation_target)

    def _set_next_step(self, text: str, action: Callable[[], None], hint: str) -> None:
        self.next_step_button.setText(text)
        self._next_action = action
        self._hint_label.setText(hint)

    def _start_job(
        self, function: Callable[..., Any], on_finished: Callable[[Job], None], **arguments: Any
    ) -> None:
        def finish_job(job: Job) -> None:
            on_finished(job)
            self._refresh()

        locked_widgets = self._action_bar, self.import_panel, self.tables.withdraw_button
        self.job_bar.run_job(
            function, finish_job, *locked_widgets, study=str(self.workspace.study.root), **arguments
        )

    def _show_job_errors(self, job: Job) -> None:
        self.notice.show_message(format_job_errors(job), is_error=True)

    def _refresh(self) -> None:
        with self.notice.show_errors():
            self.activate()
