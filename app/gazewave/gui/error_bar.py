"""Show uncaught exceptions, since a GUI started from the desktop has no console."""

import logging
import sys
import traceback
from types import TracebackType

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QWidget

from gazewave.core.errors import GazewaveError, format_error
from gazewave.gui.diagnostics_dialog import format_version
from gazewave.gui.layouts import make_row
from gazewave.gui.widgets import Notice, make_button

_MAX_SUMMARY_LENGTH = 200
_logger = logging.getLogger(__name__)


class ErrorBar(QWidget):
    """A banner for uncaught exceptions, since no modal dialog may block during a recording."""

    def __init__(self) -> None:
        super().__init__(visible=False)
        self.notice = Notice()
        self._traceback_text = ""
        self.copy_button = make_button("Copy details", self._copy_details)
        layout = make_row(self.notice, self.copy_button, make_button("Dismiss", self.hide))
        layout.setStretch(0, 1)
        layout.setContentsMargins(8, 6, 8, 0)
        self.setLayout(layout)
        self._previous_hook = sys.excepthook
        sys.excepthook = self._handle_exception
        self._is_shut_down = False

    def shut_down(self) -> None:
        """Restore the previous `sys.excepthook`."""
        self._is_shut_down = True
        if sys.excepthook == self._handle_exception:
            sys.excepthook = self._previous_hook

    def _handle_exception(
        self,
        error_type: type[BaseException],
        error: BaseException,
        error_traceback: TracebackType | None,
    ) -> None:
        if not self._is_shut_down:
            # INFO goes only to the log file. The previous hook prints to standard error.
            _logger.info("Uncaught exception in the GUI", exc_info=error)
            self._traceback_text = "".join(
                traceback.format_exception(error_type, error, error_traceback)
            )
            summary = f"{error_type.__name__}: {error}".splitlines()[0][:_MAX_SUMMARY_LENGTH]
            text = (
                f"Internal error ({summary}). Your last action may not have completed."
                " A running recording continues. For a bug report, use Help > Show log file."
            )
            if isinstance(error, GazewaveError | OSError):
                text = format_error(error)
            self.notice.show_message(text, is_error=True)
            self.show()
        self._previous_hook(error_type, error, error_traceback)

    def _copy_details(self) -> None:
        QGuiApplication.clipboard().setText(f"{format_version()}\n{self._traceback_text}")
