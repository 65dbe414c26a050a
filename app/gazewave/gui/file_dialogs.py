"""File and directory dialogs. None of them starts in the program's installation directory."""

import itertools
from pathlib import Path

from platformdirs import user_data_path, user_documents_path
from PySide6.QtWidgets import QFileDialog, QWidget

from gazewave.study.layout import Study


def get_documents_directory() -> Path:
    """Return the user's Documents directory, or the home directory if there is none."""
    return directory if (directory := user_documents_path()).is_dir() else Path.home()


def find_next_numbered_path(directory: Path, stem: str) -> Path:
    """Return the first of `stem`_01, `stem`_02, ... that does not exist in `directory`."""
    paths = (directory / f"{stem}_{number:02d}" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def find_unused_path(path: Path) -> Path:
    """Return `path`, with _02 or a higher number after its stem if it already exists."""
    numbered_paths = (path.with_stem(f"{path.stem}_{number:02d}") for number in itertools.count(2))
    return next(
        candidate for candidate in itertools.chain([path], numbered_paths) if not candidate.exists()
    )


def ask_open_files(parent: QWidget, title: str, start_directory: Path | None = None) -> list[str]:
    """Ask for existing files in `start_directory`. Return an empty list on Cancel."""
    paths, _ = QFileDialog.getOpenFileNames(
        parent, title, str(start_directory or get_documents_directory())
    )
    return paths


def ask_open_file(parent: QWidget, title: str, name_filter: str) -> str:
    """Ask for an existing file that matches `name_filter`. Return "" on Cancel."""
    directory = str(get_documents_directory())
    path, _ = QFileDialog.getOpenFileName(parent, title, directory, name_filter)
    return path


def ask_open_directory(parent: QWidget, title: str, start_directory: Path | None = None) -> str:
    """Ask for an existing directory, starting in `start_directory`. Return "" on Cancel."""
    return QFileDialog.getExistingDirectory(
        parent, title, str(start_directory or get_documents_directory())
    )


def ask_new_directory(parent: QWidget, title: str, suggested_path: Path) -> str:
    """Ask for the path of a new directory, proposing `suggested_path`. Return "" on Cancel."""
    # The callers reject a non-empty directory, so nothing is overwritten.
    option = QFileDialog.Option.DontConfirmOverwrite
    path, _ = QFileDialog.getSaveFileName(
        parent, title, str(find_unused_path(suggested_path)), options=option
    )
    return path


def ask_save_path(parent: QWidget, title: str, study: Study, name: str) -> str:
    """Ask for an output path, proposing `name` next to `study`. Return "" on Cancel.

    The path keeps the extension of `name`. If `name` has none, a directory is requested.
    """
    root = study.root.resolve()
    extension = Path(name).suffix[1:]
    # The demo study is in the application data directory, where an export is hard to find.
    is_hidden = root.is_relative_to(user_data_path("gazewave", appauthor=False).resolve())
    directory = get_documents_directory() if is_hidden else root.parent
    suggested_path = directory / f"{root.name}_{name}"
    if not extension:
        return ask_new_directory(parent, title, suggested_path)
    dialog = QFileDialog(
        parent, title, str(find_unused_path(suggested_path)), f"{extension.upper()} (*.{extension})"
    )
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(extension)
    return dialog.selectedFiles()[0] if dialog.exec() else ""


def format_output_options(path: str) -> list[str]:
    """Return the command-line options for `path`, whose replacement `ask_save_path` confirmed."""
    return ["--out", path, "--overwrite"] if Path(path).is_file() else ["--out", path]
