"""Normalize the arguments that users pass to the API."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gazewave.core.settings import Settings
from gazewave.study.layout import Study

# A `Study` is accepted wherever its directory is.
PathOrStudy = str | os.PathLike[str] | Study


def resolve_path(location: PathOrStudy) -> Path:
    """Return `location` as a path, with a leading `~` expanded.

    No shell has expanded a `~` that comes from Python or from Windows.
    """
    path = location.root if isinstance(location, Study) else Path(location)
    return path.expanduser() if path.parts[:1] == ("~",) else path


def ensure_list(value: PathOrStudy | int | Iterable[Any]) -> list[Any]:
    """Return `value` as a list. A single name or path becomes a list of one item."""
    return [value] if isinstance(value, str | int | os.PathLike | Study) else list(value)


def pop_settings[S: Settings](values: dict[str, Any], settings_type: type[S], source: str) -> S:
    """Remove the fields of `settings_type` from `values` and validate them.

    `source` is the prefix of any error message.
    """
    popped_values = {
        name: values.pop(name) for name in settings_type.model_fields if name in values
    }
    return settings_type.validate_values(popped_values, source)


def format_setting_value(value: Any) -> Any:
    """Return `value` as `--set` accepts it, which for a list is comma-separated text."""
    return ", ".join(map(str, value)) if isinstance(value, list) else value
