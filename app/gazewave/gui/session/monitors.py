"""Keep the GUI off the monitor that the participant's full-screen window covers."""

from PySide6.QtCore import QRect
from PySide6.QtGui import QGuiApplication, QScreen
from PySide6.QtWidgets import QWidget


def list_screens() -> list[QScreen]:
    """Return the monitors in the order in which `[screen] number` counts them."""
    return sorted(
        QGuiApplication.screens(), key=lambda screen: (screen.geometry().x(), screen.geometry().y())
    )


def move_off_screen(window: QWidget, screen_number: int) -> None:
    """Move `window` to another monitor, if there is one and it overlaps `screen_number`."""
    screens = list_screens()
    if screen_number > len(screens):
        return
    stimulus_geometry = screens[screen_number - 1].geometry()
    free_screens = [
        screen for screen in screens if not screen.geometry().intersects(stimulus_geometry)
    ]
    if not free_screens or not window.geometry().intersects(stimulus_geometry):
        return
    screen = window.screen() if window.screen() in free_screens else free_screens[0]
    frame_size = window.frameSize() - window.size()
    was_maximized = window.isMaximized()
    target = QRect(screen.availableGeometry())
    # Window managers do not move a maximized window.
    window.showNormal()
    window.resize(window.size().boundedTo(target.size() - frame_size))
    window.move(target.topLeft())
    if was_maximized:
        window.showMaximized()
