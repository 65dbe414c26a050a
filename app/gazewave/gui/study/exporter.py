"""The Export menu of the Study page."""

from collections.abc import Callable, Iterable
from functools import partial

from PySide6.QtCore import QObject, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QInputDialog

from gazewave import api
from gazewave.gui.file_dialogs import ask_save_path, format_output_options
from gazewave.gui.page import Page
from gazewave.gui.study.consent_dialog import ConsentDialog
from gazewave.gui.study.source_table import SourceTable
from gazewave.gui.widgets import add_checkable_action, make_menu_button
from gazewave.jobs.job import Job

# For each export target: the menu label and the suggested output name.
_EXPORT_TARGETS = {
    "report": ("Report…", "report.html"),
    "tables": ("Tables…", "tables"),
    "scanpaths": ("Scanpaths…", "scanpaths.json"),
    "bids": ("BIDS…", "bids"),
}


class StudyExporter(QObject):
    """An Export button with one action per export target."""

    def __init__(
        self, page: Page, start_job: Callable[..., None], sources: Iterable[SourceTable]
    ) -> None:
        super().__init__(page)
        self._page = page
        self._start_job = start_job
        self._targets = dict(_EXPORT_TARGETS)
        for source in sources:
            self._targets |= source.export_targets
        self.consent_dialog = ConsentDialog(page)
        self.button, menu = make_menu_button("Export")
        self.target_actions = {
            target: menu.addAction(text, partial(self._export_study, target))
            for target, (text, _) in self._targets.items()
        }
        menu.addSeparator()
        self.consent_action = menu.addAction("Consent to share…", self._edit_consent)
        self.simulated_action = add_checkable_action(
            self.button, menu, "Simulated data instead of real"
        )
        self.internal_action = add_checkable_action(
            self.button, menu, "Include participants without consent to share"
        )

    def update_actions(self, has_recordings: bool, sources: Iterable[SourceTable]) -> None:
        """Show the general targets if `has_recordings` (or scanpaths), and those of `sources`."""
        available = set(_EXPORT_TARGETS if has_recordings else ())
        available.update(target for source in sources for target in source.export_targets)
        self.button.setVisible(bool(available))
        for target, action in self.target_actions.items():
            action.setVisible(target in available)

    def _edit_consent(self) -> None:
        with self._page.notice.show_errors():
            self.consent_dialog.open_table()

    def _export_study(self, target: str) -> None:
        workspace = self._page.workspace
        text, name = self._targets[target]
        with self._page.notice.show_errors():
            if (dataset_name := self._ask_dataset(target)) is None:
                return
            if output_path := ask_save_path(
                self._page, f"Export: {text.removesuffix('…')}", workspace.study, name
            ):
                flags = {
                    "simulated": self.simulated_action.isChecked(),
                    "internal": self.internal_action.isChecked(),
                }
                options = [f"--data={dataset_name}"] if dataset_name else []
                options += [f"--{flag}" for flag, is_set in flags.items() if is_set]
                workspace.show_command(
                    "export", "--to", target, *format_output_options(output_path), *options
                )
                self._start_job(
                    api.export,
                    self._on_export_finished,
                    to=target,
                    out=output_path,
                    data=dataset_name or None,
                    overwrite=True,
                    **flags,
                )

    def _ask_dataset(self, target: str) -> str | None:
        """Return the dataset to export: "" if there is no choice to make, and None on Cancel."""
        datasets = api.datasets(self._page.workspace.study.root) if target == "scanpaths" else {}
        names = [
            candidate
            for candidate in datasets
            if datasets[candidate][0].simulated or not self.simulated_action.isChecked()
        ]
        if len(names) < 2:
            return ""
        name, is_accepted = QInputDialog.getItem(
            self._page, "Export", "Dataset:", names, editable=False
        )
        return name if is_accepted else None

    def _on_export_finished(self, job: Job) -> None:
        if job.result:
            self._page.notice.show_message(job.result["text"])
            if job.result["out"].endswith(".html"):
                QDesktopServices.openUrl(QUrl.fromLocalFile(job.result["out"]))
