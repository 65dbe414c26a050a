"""A dialog that shows today's log file, which a user can attach to a bug report."""

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices, QFontDatabase, QGuiApplication, QTextCursor
from PySide6.QtWidgets import QDialog, QPlainTextEdit, QWidget

from gazewave.core.logs import get_log_path
from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.page import MARGINS_PX
from gazewave.gui.widgets import make_button, make_label, set_properties


class LogDialog(QDialog):
    """The path and the contents of the log file. Not modal, since a session may be running."""

    def __init__(self, parent: QWidget) -> None:
        path = get_log_path()
        text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
        super().__init__(parent)
        self.setWindowTitle("Log file")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(880, 560)
        self.path_label = make_label(
            f"Attach this file to a bug report:\n{path}\n"
            "The logs of earlier days are in the same directory."
        )
        self.path_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.text_edit = set_properties(
            QPlainTextEdit(text, readOnly=True, tabChangesFocus=True),
            accessibleName="Log",
            placeholderText="Nothing has been logged today.",
        )
        self.text_edit.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.text_edit.moveCursor(QTextCursor.MoveOperation.End)
        self.copy_button = make_button("Copy", lambda: QGuiApplication.clipboard().setText(text))
        directory_button = make_button(
            "Show directory", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(path.parent))
        )
        buttons = make_row(
            STRETCH, self.copy_button, directory_button, make_button("Close", self.close)
        )
        layout = make_column(self.path_label, self.text_edit, buttons)
        layout.setContentsMargins(*MARGINS_PX)
        self.setLayout(layout)
