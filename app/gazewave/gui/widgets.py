"""Basic widgets and widget factories that all pages use."""

import html
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import (
    QAbstractItemView,
    QApplication,
    QComboBox,
    QHeaderView,
    QLabel,
    QListWidget,
    QListWidgetItem,
    QMenu,
    QPushButton,
    QSpinBox,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from gazewave.core.errors import GazewaveError, format_error
from gazewave.gui.layouts import make_grid
from gazewave.gui.theme import BAD_COLOUR

_logger = logging.getLogger(__name__)

_STATUS_ICONS = {
    True: '<b style="color:#009e73">✓</b>',
    False: f'<b style="color:{BAD_COLOUR}">✗</b>',
    None: "…",
}


def set_properties[Widget: QWidget](widget: Widget, **properties: object) -> Widget:
    """Set Qt `properties` on `widget` by name, and return it.

    PySide's type stubs lack the constructor keywords for inherited properties.
    """
    for name, value in properties.items():
        # Qt returns False for a name that is not a declared property, or a value of another type.
        if not widget.setProperty(name, value):
            raise AttributeError(name)
    return widget


def make_label(text: str = "", role: str = "", word_wrap: bool = True) -> QLabel:
    """Return a label that shows `text` literally, because it may contain names from user files.

    `role` selects a style in `theme.STYLE_SHEET`.
    """
    widget = QLabel(text, wordWrap=word_wrap, indent=0, textFormat=Qt.TextFormat.PlainText)
    widget.setProperty("role", role)
    return widget


def make_title(text: str = "") -> QLabel:
    """Return a page title. A long `text` is clipped and does not widen the window."""
    return set_properties(make_label(text, "title", word_wrap=False), minimumWidth=100)


def make_button(text: str, on_click: Callable[[], object], primary: bool = False) -> QPushButton:
    """Return a push button labelled `text` that calls `on_click`; `primary` highlights it."""
    # With autoDefault, Enter activates the focused button, as Space does.
    widget = QPushButton(text, autoDefault=True)
    widget.setProperty("primary", primary)
    widget.clicked.connect(lambda: on_click())
    return widget


def make_menu_button(text: str) -> tuple[QPushButton, QMenu]:
    """Return a button labelled `text` and its empty drop-down menu."""
    button = make_button(text, lambda: None)
    button.setMenu(menu := QMenu(button))
    return button, menu


def add_checkable_action(menu_button: QPushButton, menu: QMenu, text: str) -> QAction:
    """Add a checkable option labelled `text` to `menu`.

    The option modifies the other actions, so `menu_button` reopens the menu after each toggle.
    """
    action = menu.addAction(text)
    action.setCheckable(True)
    action.triggered.connect(menu_button.showMenu, Qt.ConnectionType.QueuedConnection)
    return action


def make_combo_box(*items: str) -> QComboBox:
    """Return a combo box of `items` whose width does not depend on the longest item."""
    combo_box = QComboBox(minimumContentsLength=10)
    combo_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo_box.addItems(items)
    return combo_box


def set_combo_items(
    combo_box: QComboBox, items: Sequence[tuple[str, object]], preferred_value: object = None
) -> None:
    """Replace the (text, value) `items` of `combo_box` without emitting a signal.

    Select `preferred_value`, or else the previous selection; if it is absent, the first item.
    """
    selected_value = combo_box.currentData() if preferred_value is None else preferred_value
    combo_box.blockSignals(True)
    combo_box.clear()
    for text, value in items:
        combo_box.addItem(text, value)
    combo_box.setCurrentIndex(max(0, combo_box.findData(selected_value)))
    combo_box.blockSignals(False)


def make_spin_box(minimum: int, maximum: int, value: int) -> QSpinBox:
    """Return an integer spin box with a range from `minimum` to `maximum`, set to `value`."""
    return QSpinBox(minimum=minimum, maximum=maximum, value=value)


@contextmanager
def show_wait_cursor() -> Iterator[None]:
    """Show the wait cursor during a block that may take a second or two."""
    QApplication.setOverrideCursor(Qt.CursorShape.WaitCursor)
    try:
        yield
    finally:
        QApplication.restoreOverrideCursor()


class StatusList(QWidget):
    """A list of passed, failed and pending checks. An icon shows each status, not colour alone."""

    def __init__(self, name_suffix: str = ".") -> None:
        super().__init__()
        self._name_suffix = name_suffix
        self.entries: list[tuple[bool | None, str, str]] = []
        self._labels: list[tuple[QLabel, QLabel]] = []
        self._grid = make_grid()
        self.setLayout(self._grid)
        self._grid.setColumnStretch(1, 1)

    def set_entries(self, entries: Sequence[tuple[bool | None, str, str]]) -> None:
        """Show `entries`, each a tuple of (passed or None if pending, name, text)."""
        for row_index in range(len(self._labels), len(entries)):
            self._labels.append((QLabel(), QLabel(wordWrap=True)))
            for column_index, widget in enumerate(self._labels[-1]):
                widget.setTextFormat(Qt.TextFormat.RichText)
                widget.setAlignment(Qt.AlignmentFlag.AlignTop)
                self._grid.addWidget(widget, row_index, column_index)
        self.entries = list(entries)
        for row_index, (icon_label, text_label) in enumerate(self._labels):
            for widget in (icon_label, text_label):
                widget.setVisible(row_index < len(entries))
            if row_index < len(entries):
                passed, name, text = entries[row_index]
                icon_label.setText(_STATUS_ICONS[passed])
                text_label.setText(
                    f"<b>{html.escape(name)}{self._name_suffix}</b> {html.escape(text)}"
                )


class CheckableList(QListWidget):
    """A list with a check box for each item."""

    def __init__(self, accessible_name: str) -> None:
        super().__init__()
        self.setAccessibleName(accessible_name)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def set_entries(
        self, entries: Sequence[tuple[str, str]], checked_values: Collection[str] = ()
    ) -> None:
        """Replace the items with (text, value) `entries`, and check those in `checked_values`."""
        self.clear()
        for text, value in entries:
            item = QListWidgetItem(text)
            check_states = Qt.CheckState
            item.setData(Qt.ItemDataRole.UserRole, value)
            item.setCheckState(
                check_states.Checked if value in checked_values else check_states.Unchecked
            )
            self.addItem(item)

    @property
    def checked_values(self) -> list[str]:
        """The values of the checked items."""
        items = map(self.item, range(self.count()))
        role = Qt.ItemDataRole.UserRole
        checked = Qt.CheckState.Checked
        return [item.data(role) for item in items if item.checkState() == checked]


class Notice(QLabel):
    """An inline message banner, used because no modal dialog may block during a recording."""

    def __init__(self) -> None:
        super().__init__(wordWrap=True, indent=0, textFormat=Qt.TextFormat.PlainText)
        self.setProperty("role", "notice")
        self.hide()
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)

    def show_message(self, text: str, is_error: bool = False) -> None:
        """Show `text`, styled as a warning if `is_error`. An empty `text` hides the banner."""
        text = f"⚠  {text}" if is_error and text else text
        if text != self.text():
            self.setProperty("role", "problem" if is_error else "notice")
            self.style().unpolish(self)
            self.style().polish(self)
            self.setText(text)
            self.setVisible(bool(text))

    @contextmanager
    def show_errors(self) -> Iterator[None]:
        """Catch a `GazewaveError` or `OSError` raised in the block, and show its message."""
        try:
            yield
        except (GazewaveError, OSError) as error:
            message = format_error(error)
            # A view that fails on every redraw is logged once.
            if not self.text().endswith(message):
                _logger.info("Error shown in the GUI", exc_info=True)
            self.show_message(message, is_error=True)


class ReadOnlyTable(QTableWidget):
    """A read-only table of text with single-row selection."""

    def __init__(self, *headers: str) -> None:
        super().__init__()
        self.set_headers(headers)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setTabKeyNavigation(False)
        self.setShowGrid(False)
        self.setAlternatingRowColors(True)
        self.verticalHeader().hide()
        header = self.horizontalHeader()
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        header.setHighlightSections(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.Interactive)
        header.setStretchLastSection(True)

    def set_rows(self, rows: Sequence[Sequence[object]]) -> None:
        """Replace the contents with `rows`, and fit the column widths to them."""
        self.setRowCount(len(rows))
        for row_index, cells in enumerate(rows):
            for column_index, cell in enumerate(cells):
                self.setItem(row_index, column_index, QTableWidgetItem(str(cell)))
        for column_index in range(self.columnCount() - 1):
            # Qt cannot measure a hidden column.
            self.showColumn(column_index)
            self.resizeColumnToContents(column_index)
            self.setColumnWidth(column_index, self.columnWidth(column_index) + 14)

    def set_headers(self, headers: Sequence[str]) -> None:
        """Set the column count and the column titles from `headers`."""
        self.setColumnCount(len(headers))
        self.setHorizontalHeaderLabels(headers)

    def get_row_texts(self, row_index: int) -> list[str]:
        """Return the text of each cell in row `row_index`."""
        items = (self.item(row_index, column_index) for column_index in range(self.columnCount()))
        return [item.text() if item else "" for item in items]
