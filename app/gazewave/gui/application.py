"""Start the Qt application."""

import ctypes
import signal
import sys
from pathlib import Path

from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication

from gazewave.gui.main_window import MainWindow
from gazewave.study.layout import Study


def run_gui(study: Study | None) -> int:
    """Show the main window with `study` open, and return the event loop's exit code."""
    if sys.platform == "win32":
        # Without an explicit ID, the taskbar shows Python's icon.
        ctypes.windll.shell32.SetCurrentProcessExplicitAppUserModelID("gazewave")
    application = QApplication(["gazewave"])
    application.setDesktopFileName("gazewave")
    application.setWindowIcon(QIcon(str(Path(__file__).with_name("icon.svg"))))
    application.setStyle("Fusion")
    # Qt's event loop would ignore Ctrl+C. A running session does not depend on this process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    window = MainWindow(study)
    window.show()
    return application.exec()
