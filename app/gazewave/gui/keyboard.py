"""Keyboard navigation: a tab order that follows the layout, and a visible focus ring."""

from collections.abc import Iterator

from PySide6.QtCore import QEvent, QObject, QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import (
    QApplication,
    QLayout,
    QScrollArea,
    QStackedWidget,
    QTabWidget,
    QWidget,
)


class TabNavigator(QObject):
    """Move the focus in layout order.

    Qt's default is creation order, which is wrong for pages and forms that are created lazily.
    """

    def __init__(self, window: QWidget, *containers: QWidget) -> None:
        super().__init__(window)
        self._window = window
        self._containers = containers
        self._is_keyboard_active = False
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._on_focus_changed)

    def move_focus(self, forwards: bool) -> None:
        """Focus the next tab stop, or the previous one unless `forwards`.

        Qt also calls this when the focused widget is hidden or disabled.
        """
        focused_widget = self._window.focusWidget()
        tab_stops = [stop for container in self._containers for stop in _iter_tab_stops(container)]
        if focused_widget is None or (focused_widget.isVisible() and focused_widget.isEnabled()):
            self._is_keyboard_active = True
        tab_stops = tab_stops if forwards else tab_stops[::-1]
        next_index = tab_stops.index(focused_widget) + 1 if focused_widget in tab_stops else 0
        enabled_stops = (
            stop
            for stop in tab_stops[next_index:] + tab_stops[:next_index]
            if stop.isVisible() and stop.isEnabled()
        )
        if widget := next(enabled_stops, None):
            widget.setFocus(Qt.FocusReason.TabFocusReason)
            for area in self._window.findChildren(QScrollArea):
                area.ensureWidgetVisible(widget)

    def _on_focus_changed(self, _: QWidget | None, focused_widget: QWidget | None) -> None:
        if QApplication.mouseButtons():
            self._is_keyboard_active = False
        if self._is_keyboard_active and focused_widget and focused_widget.window() is self._window:
            FocusRing(focused_widget)


def _iter_tab_stops(item: QWidget | QLayout | None) -> Iterator[QWidget]:
    if isinstance(item, QLayout):
        for child in filter(None, map(item.itemAt, range(item.count()))):
            yield from _iter_tab_stops(child.widget() or child.layout())
    elif isinstance(item, QTabWidget):
        yield item.tabBar()
        yield from _iter_tab_stops(item.currentWidget())
    elif isinstance(item, QStackedWidget):
        yield from _iter_tab_stops(item.currentWidget())
    elif item is not None:
        if item.focusPolicy() & Qt.FocusPolicy.TabFocus:
            yield item
        yield from _iter_tab_stops(
            item.widget() if isinstance(item, QScrollArea) else item.layout()
        )


class FocusRing(QWidget):
    """An outline around the focused widget.

    Qt's styles mark the focus faintly, and not at all on lists, tables and scroll bars.
    """

    def __init__(self, focused_widget: QWidget) -> None:
        super().__init__(focused_widget)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setGeometry(focused_widget.rect())
        focused_widget.installEventFilter(self)
        self.show()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Resize the ring with the widget, and delete it when the widget loses the focus."""
        if event.type() == QEvent.Type.Resize and isinstance(watched, QWidget):
            self.setGeometry(watched.rect())
        # A popup list or menu returns the focus without a signal, so the ring must remain.
        if event.type() == QEvent.Type.FocusOut and not QApplication.activePopupWidget():
            self.hide()
            self.deleteLater()
        return False

    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the outline in the theme's text colour."""
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(QApplication.palette().text(), 2))
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(1, 1, -1, -1), 2, 2)
