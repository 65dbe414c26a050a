"""Drive the GUI with simulated mouse and keyboard input."""

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit

from gazewave.gui.main_window import MainWindow
from gazewave.gui.registry import PAGES


def open_window(qtbot, study=None):
    """Show and return a main window, with `study` open if it is given."""
    window = MainWindow(study)
    qtbot.addWidget(window)
    with qtbot.waitExposed(window):
        window.show()
    return window


def click_widget(qtbot, widget):
    """Click `widget`, which must be visible and enabled."""
    assert widget.isVisible()
    assert widget.isEnabled()
    qtbot.mouseClick(widget, Qt.MouseButton.LeftButton)


def go_to_page(qtbot, window, name):
    """Click the navigation entry `name`, and return that page."""
    navigation = window.navigation
    position = navigation.visualItemRect(navigation.item(list(PAGES).index(name))).center()
    qtbot.mouseClick(navigation.viewport(), Qt.MouseButton.LeftButton, pos=position)
    return window.pages[name]


def choose_file(qtbot, button, path):
    """Activate `button`, a button or menu action that opens a file dialog, and enter `path`."""

    def answer_dialog():
        dialog = QApplication.activeModalWidget()
        if not isinstance(dialog, QFileDialog):
            return
        timer.stop()
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
        dialog.accept()

    timer = QTimer(interval=50, timeout=answer_dialog)
    timer.start()
    try:
        button.trigger() if isinstance(button, QAction) else click_widget(qtbot, button)
    finally:
        # If it kept running, it would answer the next test's dialog.
        timer.stop()


def wait_for_gui(qtbot, condition, timeout_s=120):
    """Process Qt events until `condition()` is true, or fail after `timeout_s`."""
    qtbot.waitUntil(lambda: bool(condition()), timeout=timeout_s * 1000)
