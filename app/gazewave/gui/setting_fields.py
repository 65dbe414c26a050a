"""One input widget per setting type.

Each has `set_value(value)`, `get_value()` and a signal `value_edited`.
"""

from collections.abc import Mapping
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from PySide6.QtCore import QLocale, Qt
from PySide6.QtGui import QValidator, QWheelEvent
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QCompleter,
    QDoubleSpinBox,
    QLineEdit,
    QPlainTextEdit,
)

# A longer suffix must precede any suffix that it ends with.
_UNIT_SUFFIXES = {
    "deg_per_s": "°/s",
    "deg": "°",
    "hz": " Hz",
    "uv": " µV",
    "kohm": " kΩ",
    "percent": " %",
    "db": " dB",
    "gb": " GB",
    "mb": " MB",
    **{
        unit: f" {unit}"
        for unit in ("s", "ms", "min", "minutes", "hours", "days", "years", "mm", "cm", "m", "px")
    },
}
_UNKNOWN_TEXT = "unknown"
_DECIMALS = 6
# The bound of a number that declares none. A double represents every integer up to it.
_UNBOUNDED = 10**15
_MAX_LINE_COUNT = 7


def split_unit(name: str) -> tuple[str, str]:
    """Return `name` without its unit suffix, and the unit as it is displayed after a number."""
    for suffix, unit in _UNIT_SUFFIXES.items():
        if name.endswith(f"_{suffix}"):
            return name.removesuffix(f"_{suffix}"), unit
    return name, ""


class BoolField(QCheckBox):
    """A check box for a `bool` setting."""

    def __init__(self) -> None:
        super().__init__()
        self.value_edited = self.toggled

    def set_value(self, value: Any) -> None:
        """Check the box if `value` is true."""
        self.setChecked(bool(value))

    def get_value(self) -> bool:
        """Return whether the box is checked."""
        return self.isChecked()


class ChoiceField(QComboBox):
    """A combo box for a setting with a fixed set of values."""

    def __init__(self, texts: Mapping[Any, str]) -> None:
        super().__init__(minimumContentsLength=6)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._values = list(texts)
        self.value_edited = self.currentIndexChanged
        for value, text in texts.items():
            self.addItem(text, value)

    def set_value(self, value: Any) -> None:
        """Select `value`, or nothing if it is not one of the choices."""
        self.setCurrentIndex(self._values.index(value) if value in self._values else -1)

    def get_value(self) -> Any:
        """Return the selected value, or None."""
        return self._values[self.currentIndex()] if self.currentIndex() >= 0 else None

    def wheelEvent(self, event: QWheelEvent) -> None:
        """Ignore the wheel without focus, so that scrolling the form changes no value."""
        if self.hasFocus():
            super().wheelEvent(event)
        else:
            event.ignore()


class NumberField(QDoubleSpinBox):
    """A spin box for a float or an integer. A seed may not fit the 32 bits of a `QSpinBox`."""

    def __init__(self, field: FieldInfo, is_integer: bool, is_optional: bool, unit: str) -> None:
        super().__init__()
        self._is_integer = is_integer
        self._is_optional = is_optional
        self.value_edited = self.valueChanged
        locale = QLocale.c()
        locale.setNumberOptions(QLocale.NumberOption.OmitGroupSeparator)
        self.setLocale(locale)
        self.setDecimals(0 if is_integer else _DECIMALS)
        self._lower_bound, upper_bound = _get_bounds(field, 1 if is_integer else 10**-_DECIMALS)
        # One step below the lower bound represents None, and is displayed as a blank.
        self.setRange(self._lower_bound - 1 if is_optional else self._lower_bound, upper_bound)
        self.setSpecialValueText(" " if is_optional else "")
        self.setSuffix(unit)
        if not is_integer:
            has_small_default = (
                isinstance(field.default, float) and abs(field.default) < 2 and unit != " ms"
            )
            if upper_bound <= 1:
                self.setSingleStep(0.05)
            else:
                self.setSingleStep(0.1 if has_small_default else 1)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

    def set_value(self, value: Any) -> None:
        """Show `value`, or a blank for None."""
        if value is None:
            value = self.minimum() if self._is_optional else 0
        self.setValue(value)

    def get_value(self) -> float | None:
        """Return the number, or None if an optional field is blank."""
        if self._is_optional and self.value() < self._lower_bound:
            return None
        return round(self.value()) if self._is_integer else self.value()

    def textFromValue(self, value: float) -> str:
        """Format `value` without trailing zeros."""
        return f"{value:.{_DECIMALS}f}".rstrip("0").rstrip(".")

    def valueFromText(self, text: str) -> float:
        """Parse `text`, mapping a blank to the value that represents None."""
        return self.minimum() if self._is_blank(text) else super().valueFromText(text)

    def validate(self, text: str, position: int) -> tuple[QValidator.State, str, int]:
        """Accept a blank `text` in an optional field, and a decimal comma."""
        if self._is_blank(text):
            return QValidator.State.Acceptable, text, position
        # Qt would drop a decimal comma, so that 0,5 became 5.
        return super().validate(text.replace(",", "."), position)

    def stepBy(self, steps: int) -> None:
        """Step by `steps`, into or out of the blank state at the lower bound."""
        if self.get_value() is None:
            self.setValue(max(self._lower_bound, 0))
        else:
            super().stepBy(steps)
            if self.get_value() is None:
                self.set_value(None)

    def wheelEvent(self, event: QWheelEvent) -> None:
        """Ignore the wheel without focus, so that scrolling the form changes no value."""
        if self.hasFocus():
            super().wheelEvent(event)
        else:
            event.ignore()

    def _is_blank(self, text: str) -> bool:
        return self._is_optional and not text.removesuffix(self.suffix()).strip()


class TextField(QLineEdit):
    """A line edit for a string, tuple or dict. `Settings` parses and validates the text."""

    def __init__(self, is_optional: bool, placeholder: str) -> None:
        super().__init__(placeholderText=placeholder)
        self._is_optional = is_optional
        self.value_edited = self.textChanged

    def set_value(self, value: Any) -> None:
        """Show `value`, joining the items of a tuple or dict with commas."""
        if isinstance(value, dict):
            value = tuple(f"{key}: {item}" for key, item in value.items())
        self.setText(", ".join(map(str, value)) if isinstance(value, tuple) else value or "")
        self.setCursorPosition(0)

    def get_value(self) -> str | None:
        """Return the text, or None if an optional field is empty."""
        return None if self._is_optional and not self.text() else self.text()


class DirectoryField(TextField):
    """A line edit for a directory path, to which the form adds a Browse button."""


class MultilineField(QPlainTextEdit):
    """A text area for a multi-line string."""

    def __init__(self, line_count: int) -> None:
        super().__init__(tabChangesFocus=True)
        self.setFixedHeight(line_count * self.fontMetrics().lineSpacing() + 12)
        self.value_edited = self.textChanged

    def set_value(self, value: Any) -> None:
        """Show `value` as plain text."""
        self.setPlainText(value or "")

    def get_value(self) -> str:
        """Return the text with its no-break spaces intact."""
        # `toPlainText` would replace the no-break spaces of French text with ordinary spaces.
        return self.document().toRawText().replace("\u2029", "\n").replace("\u2028", "\n")


SettingField = BoolField | ChoiceField | NumberField | TextField | MultilineField


def create_field(name: str, field: FieldInfo) -> SettingField | None:
    """Return a widget for the setting `name`, or None if none fits `field` (nested settings)."""
    value_type: Any = field.annotation
    union_members = (
        get_args(value_type) if get_origin(value_type) in (Union, UnionType) else (value_type,)
    )
    is_optional = NoneType in union_members
    _, unit = split_unit(name)
    value_type, *other_types = (
        member_type for member_type in union_members if member_type is not NoneType
    )
    none_choice: dict[Any, str] = {None: _UNKNOWN_TEXT} if is_optional else {}
    origin = get_origin(value_type) or value_type
    if other_types:
        return None
    if value_type is bool:
        return ChoiceField(none_choice | {True: "yes", False: "no"}) if is_optional else BoolField()
    if origin is Literal:
        return ChoiceField(
            none_choice | {value: f"{value}{unit}" for value in get_args(value_type)}
        )
    if isinstance(value_type, type) and issubclass(value_type, Enum):
        return ChoiceField(none_choice | {option: str(option.value) for option in value_type})
    if value_type in (int, float):
        return NumberField(field, value_type is int, is_optional, unit)
    schema = field.json_schema_extra
    if isinstance(schema, dict) and schema.get("format") == "directory-path":
        return DirectoryField(is_optional, placeholder="")
    if value_type is str and name == "instructions":
        return MultilineField(_MAX_LINE_COUNT)
    if value_type is str and isinstance(field.default, str) and "\n" in field.default:
        return MultilineField(min(_MAX_LINE_COUNT, field.default.count("\n") + 2))
    placeholders = {str: "", tuple: "a, b", dict: "name: value, …"}
    if origin not in placeholders:
        return None
    text_field = TextField(is_optional, placeholders[origin])
    if field.examples:
        text_field.setCompleter(completer := QCompleter(field.examples, text_field))
        completer.setCompletionMode(QCompleter.CompletionMode.UnfilteredPopupCompletion)
    return text_field


def _get_bounds(field: FieldInfo, smallest_step: float) -> tuple[float, float]:
    lower_bound = -_UNBOUNDED
    upper_bound = _UNBOUNDED
    for constraint in field.metadata:
        lower_bound = (
            constraint.gt + smallest_step
            if hasattr(constraint, "gt")
            else getattr(constraint, "ge", lower_bound)
        )
        upper_bound = (
            constraint.lt - smallest_step
            if hasattr(constraint, "lt")
            else getattr(constraint, "le", upper_bound)
        )
    return lower_bound, upper_bound
