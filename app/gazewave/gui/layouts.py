"""Factories for Qt layouts and container widgets."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QBoxLayout,
    QFormLayout,
    QFrame,
    QGridLayout,
    QHBoxLayout,
    QLayout,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

# An item of `make_row` or `make_column` that becomes an expanding spacer.
STRETCH = None
# The stretch factor of a widget that takes all free space. When it is hidden, a spacer takes over.
DOMINANT_STRETCH = 1000
SIDEBAR_SPACING_PX = 18


def make_row(*items: QWidget | QLayout | None) -> QBoxLayout:
    """Return a horizontal layout of `items`, in which `STRETCH` is an expanding spacer."""
    return _populate_layout(QHBoxLayout(), items)


def make_column(*items: QWidget | QLayout | None) -> QBoxLayout:
    """Return a vertical layout of `items`, in which `STRETCH` is an expanding spacer."""
    return _populate_layout(QVBoxLayout(), items)


def make_grid() -> QGridLayout:
    """Return an empty grid layout without margins."""
    layout = QGridLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(6)
    return layout


def _populate_layout(layout: QBoxLayout, items: Sequence[QWidget | QLayout | None]) -> QBoxLayout:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(8)
    for item in items:
        if item is STRETCH:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
    return layout


def make_form(*fields: tuple[str, QWidget | QLayout]) -> QFormLayout:
    """Return a form layout with a row for each (label, field) pair in `fields`."""
    layout = QFormLayout()
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for name, field in fields:
        layout.addRow(name, field)
    return layout


def make_panel(layout: QLayout, width_px: int | None = None) -> QWidget:
    """Return a widget that contains `layout`, with a fixed width if `width_px` is given."""
    widget = QWidget()
    widget.setLayout(layout)
    if width_px:
        widget.setFixedWidth(width_px)
    return widget


def make_scroll_area(widget: QWidget, is_focusable: bool = False) -> QScrollArea:
    """Return a vertical scroll area around `widget`.

    Set `is_focusable` if `widget` has no focusable children, so that it scrolls by keyboard.
    """
    area = QScrollArea(widgetResizable=True)
    layout = make_column(widget, STRETCH)
    layout.setContentsMargins(0, 0, 6, 0)
    area.setFocusPolicy(Qt.FocusPolicy.TabFocus if is_focusable else Qt.FocusPolicy.NoFocus)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setWidget(make_panel(layout))
    return area
