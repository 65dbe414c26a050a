"""Prevent the participant's key presses from operating the GUI."""

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QWindow
from PySide6.QtWidgets import QWidget


class KeyGuard(QObject):
    """An event filter that discards all key events of a widget's window while it is enabled."""

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        self._widget = widget
        self._guarded_window: QWindow | None = None

    def set_enabled(self, is_enabled: bool) -> None:
        """Install the filter if `is_enabled`, or else remove it."""
        window = self._widget.window().windowHandle() if is_enabled else None
        if window is self._guarded_window:
            return
        if self._guarded_window:
            self._guarded_window.removeEventFilter(self)
            self._guarded_window.setFlag(Qt.WindowType.WindowDoesNotAcceptFocus, False)
        if window:
            # The flag keeps the focus on the stimulus window, but some desktops ignore it.
            window.setFlag(Qt.WindowType.WindowDoesNotAcceptFocus)
            window.installEventFilter(self)
        self._guarded_window = window

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Discard key presses, key releases and shortcuts."""
        if event.type() == QEvent.Type.ShortcutOverride:
            # An accepted override is delivered as an ordinary key press and triggers no shortcut.
            event.accept()
            return True
        return event.type() in (QEvent.Type.KeyPress, QEvent.Type.KeyRelease)
