"""The start page, which is shown until a study is open."""

from pathlib import Path

from platformdirs import user_cache_path
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QListWidget, QWidget

from gazewave import api
from gazewave.gui.command_line import format_command
from gazewave.gui.file_dialogs import ask_new_directory, ask_open_directory, get_documents_directory
from gazewave.gui.job_bar import PageJobBar
from gazewave.gui.layouts import STRETCH, make_column, make_panel, make_row
from gazewave.gui.recent_studies import read_recent_studies, remove_recent_study
from gazewave.gui.widgets import Notice, make_button, make_label, make_title, set_properties
from gazewave.jobs.job import Job, JobState

_INTRODUCTION = (
    "A study is a directory that contains settings, recordings and trained models. The demo is a "
    "study with simulated participants and needs no devices. The Help menu has a tutorial and "
    "the system diagnostics."
)


class WelcomePage(QWidget):
    """Buttons to create or open a study, and the list of recent studies."""

    study_opened = Signal(object)
    command_issued = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.notice = Notice()
        log_path = user_cache_path("gazewave", appauthor=False) / "demo.log"
        self.job_bar = PageJobBar(self.notice, log_path)
        self.new_button = make_button(
            "New study…", lambda: self.create_study(self.notice), primary=True
        )
        self.open_button = make_button("Open study…", lambda: self.browse_for_study(self.notice))
        self.demo_button = make_button("Try the demo", self._make_demo)
        self.recent_list = set_properties(QListWidget(), accessibleName="Recent studies")
        self.recent_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.recent_list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.recent_list.setSpacing(3)
        self.recent_list.activated.connect(
            lambda index: self.open_study(self._recent_directories[index.row()], self.notice)
        )
        self._recent_panel = make_panel(
            make_column(make_label("Recent studies", "heading"), self.recent_list)
        )
        self._actions_panel = make_panel(
            make_column(
                make_row(self.new_button, self.open_button, self.demo_button, STRETCH),
                self._recent_panel,
            )
        )
        centre_column = make_column(
            make_title("gazewave"),
            make_label(_INTRODUCTION),
            self._actions_panel,
            self.job_bar,
            self.notice,
        )
        centre_column.setSpacing(14)
        self.setLayout(
            make_column(
                STRETCH,
                make_row(STRETCH, make_panel(centre_column, width_px=520), STRETCH),
                STRETCH,
                STRETCH,
            )
        )
        self._populate_recent_list()

    def create_study(self, notice: Notice) -> None:
        """Ask for a directory and create a study in it. Errors are shown in `notice`."""
        if directory := ask_new_directory(
            self, "Name the new study directory", get_documents_directory() / "my-study"
        ):
            with notice.show_errors():
                self.study_opened.emit(api.new_study(directory))
                self.command_issued.emit(format_command("new", directory))

    def browse_for_study(self, notice: Notice) -> None:
        """Ask for a study directory and open it. Errors are shown in `notice`."""
        if directory := ask_open_directory(self, "Select the study directory"):
            self.open_study(Path(directory), notice)

    def open_study(self, directory: Path, notice: Notice) -> None:
        """Open the study in `directory`. Errors are shown in `notice`."""
        with notice.show_errors():
            if not directory.exists():
                remove_recent_study(directory)
                self._populate_recent_list()
                raise api.GazewaveError(
                    f"{directory} no longer exists. If it was moved, locate it with “Open study…”."
                )
            self.study_opened.emit(api.open_study(directory))
            self.command_issued.emit(format_command(directory))

    def _populate_recent_list(self) -> None:
        self._recent_directories = read_recent_studies()
        self.recent_list.clear()
        self.recent_list.addItems(
            [f"{directory.name}  ({directory.parent})" for directory in self._recent_directories]
        )
        self.recent_list.setFixedHeight(
            (self.recent_list.sizeHintForRow(0) + 6) * len(self._recent_directories) + 4
        )
        self._recent_panel.setVisible(bool(self._recent_directories))

    def _make_demo(self) -> None:
        self.job_bar.run_job(api.make_demo, self._on_demo_created, self._actions_panel)

    def _on_demo_created(self, job: Job) -> None:
        if job.state is JobState.DONE:
            self.study_opened.emit(api.open_study(job.result))
            self.command_issued.emit(format_command("demo"))
