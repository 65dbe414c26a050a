"""A selector operated by mouse alone, since the participant has the keyboard during a recording."""

from collections.abc import Mapping

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QLabel, QToolButton, QWidget

from gazewave.gui.layouts import make_row
from gazewave.gui.widgets import set_properties


class Stepper(QWidget):
    """A value with − and + buttons that step through the keys of `texts`."""

    changed = Signal()

    def __init__(self, name: str, texts: Mapping[float | None, str], value: float | None) -> None:
        super().__init__()
        self._texts = texts
        self._options = list(texts)
        self.value = value
        self._value_label = QLabel(alignment=Qt.AlignmentFlag.AlignCenter)
        self._value_label.setMinimumWidth(
            max(map(self.fontMetrics().horizontalAdvance, texts.values()))
        )
        self.decrease_button = self._make_step_button("−", name, step=-1)
        self.increase_button = self._make_step_button("+", name, step=1)
        layout = make_row(self.decrease_button, self._value_label, self.increase_button)
        layout.setSpacing(3)
        self.setLayout(layout)
        self._refresh()

    def limit_options(self, limit: float) -> None:
        """Keep only the options below `limit`, without a signal. An excluded value becomes None."""
        self._options = [value for value in self._texts if value is None or value < limit]
        if self.value not in self._options:
            self.value = None
        self._refresh()

    def _make_step_button(self, sign: str, name: str, step: int) -> QToolButton:
        button = set_properties(QToolButton(), text=sign, accessibleName=f"{name} {sign}")
        button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        button.setFixedSize(20, 22)
        button.clicked.connect(
            self._select_next_option if step > 0 else self._select_previous_option
        )
        return button

    def _select_next_option(self) -> None:
        self._step(1)

    def _select_previous_option(self) -> None:
        self._step(-1)

    def _step(self, step: int) -> None:
        self.value = self._options[self._options.index(self.value) + step]
        self._refresh()
        self.changed.emit()

    def _refresh(self) -> None:
        self._value_label.setText(self._texts[self.value])
        self.decrease_button.setEnabled(self.value != self._options[0])
        self.increase_button.setEnabled(self.value != self._options[-1])
