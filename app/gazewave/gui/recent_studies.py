"""The list of recently opened studies, stored per user."""

from pathlib import Path
from typing import cast

from platformdirs import user_data_path
from PySide6.QtCore import QSettings

_MAX_STUDY_COUNT = 6


def read_recent_studies() -> list[Path]:
    """Return the study directories, newest first.

    Their existence is not checked, because a disconnected network drive would block the GUI.
    """
    return [
        Path(directory)
        for directory in cast("list[str]", _open_settings().value("studies", [], list))
    ]


def add_recent_study(root: Path) -> None:
    """Move the study directory `root` to the top of the list."""
    _write_recent_studies(
        [root, *(directory for directory in read_recent_studies() if directory != root)]
    )


def remove_recent_study(root: Path) -> None:
    """Remove the study directory `root` from the list."""
    _write_recent_studies([directory for directory in read_recent_studies() if directory != root])


def _write_recent_studies(directories: list[Path]) -> None:
    _open_settings().setValue(
        "studies", [str(directory) for directory in directories[:_MAX_STUDY_COUNT]]
    )


def _open_settings() -> QSettings:
    path = user_data_path("gazewave", appauthor=False) / "recent.ini"
    return QSettings(str(path), QSettings.Format.IniFormat)
