"""The base class of the pages, and the state and signals that they share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QLayout, QWidget

from gazewave import api
from gazewave.core.errors import GazewaveError
from gazewave.gui.command_line import format_command
from gazewave.gui.job_bar import PageJobBar
from gazewave.gui.widgets import Notice
from gazewave.study.layout import Study
from gazewave.study.lock import read_session_address

# Left, top, right and bottom.
MARGINS_PX = 18, 14, 18, 12


@dataclass(frozen=True)
class ReplayTarget:
    """The navigation target that opens the Replay page on one training run."""

    family: str
    run_directory: Path
    # Show a game that the run's policy plays, instead of human data.
    shows_agent: bool = False


class Workspace(QObject):
    """The open study, and the signals from the pages to the main window."""

    command_issued = Signal(str)
    # Arguments: the page name and the navigation target.
    page_requested = Signal(str, object)
    # The session's alarm text, which must be visible on every page; empty when it clears.
    alarm_changed = Signal(str)
    session_ended = Signal()

    def __init__(self, study: Study) -> None:
        super().__init__()
        self.study = study

    def reload_study(self) -> Study:
        """Reload and return the study, because its settings may have been edited externally."""
        self.study = api.open_study(self.study.root)
        return self.study

    def save_settings(self, section: str, changes: Mapping[str, object]) -> None:
        """Write `changes` to `section` of the study's settings, and show the equivalent command."""
        api.change_settings(self.study.root, section, changes)
        self.reload_study()
        self.show_command("settings", section, settings=changes)

    def require_no_session(self) -> None:
        """Raise `GazewaveError` during a session, which a dialog or CPU load could disturb."""
        if read_session_address(self.study.root):
            raise GazewaveError("A session is running. Wait until it has ended.")

    def show_command(
        self, command: str, *arguments: object, settings: Mapping[str, object] = {}
    ) -> None:
        """Show the CLI equivalent of the user's last action in the status bar.

        It is `gazewave command STUDY *arguments`, with `--set` for each of `settings`.
        """
        self.command_issued.emit(
            format_command(command, self.study.root, *arguments, settings=settings)
        )


class Page(QWidget):
    """Base class of the pages, with a message banner and a progress bar for background jobs."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.notice = Notice()
        self.job_bar = PageJobBar(self.notice, workspace.study.get_log_path("jobs"))

    def set_page_layout(self, layout: QLayout) -> None:
        """Install `layout` with the standard page margins."""
        layout.setContentsMargins(*MARGINS_PX)
        self.setLayout(layout)

    def activate(self, navigation_target: object = None) -> None:
        """Refresh the page from the study. Called each time the page becomes the current one.

        `navigation_target` is what to show first; its type depends on the page.
        """

    @property
    def is_busy(self) -> bool:
        """Whether the page is running a job or a session."""
        return self.job_bar.job is not None

    def shut_down(self) -> None:
        """Release processes and threads before the page is deleted."""
        self.job_bar.shut_down()
