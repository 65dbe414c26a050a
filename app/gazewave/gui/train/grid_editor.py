"""The editor for sweep grids, which are stored in the study's `sweeps/` directory."""

import json
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from gazewave.core.files import write_atomically
from gazewave.gui.file_dialogs import ask_open_file, find_unused_path
from gazewave.gui.layouts import make_column, make_row
from gazewave.gui.registry import FamilyWidgets
from gazewave.gui.widgets import (
    Notice,
    make_button,
    make_combo_box,
    set_combo_items,
    set_properties,
)
from gazewave.workflows.sweep.grid import read_grid_text

_EXAMPLE_TEMPLATE = """\
models = {models}
seeds = [0, 1]
folds = 2

[settings]  # Each list is a grid axis.
data = {data}
{axis}

[slurm]  # Also partition, gpus...
time = "2h"
"""


class GridEditor(QWidget):
    """A selector and a TOML editor for the grids in one directory."""

    # Emitted after a grid has been loaded into the editor.
    grid_selected = Signal()

    def __init__(self, directory: Path, notice: Notice) -> None:
        super().__init__()
        self._directory = directory
        self._notice = notice
        self._example = ""
        self.path: Path | None = None
        self.grid_combo = set_properties(make_combo_box(), accessibleName="Grid")
        self.grid_combo.activated.connect(
            lambda: self._load_grid(Path(self.grid_combo.currentData()))
        )
        self.new_button = make_button(
            "New", lambda: self._load_grid(self._find_unused_path("grid"))
        )
        self.open_button = make_button("Open…", self._import_grid)
        self.text_edit = set_properties(
            QPlainTextEdit(tabChangesFocus=True), accessibleName="Grid TOML"
        )
        self.text_edit.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        header = make_row(self.grid_combo, self.new_button, self.open_button)
        header.setStretch(0, 1)
        self.setLayout(make_column(header, self.text_edit))

    def refresh(self, dataset_name: str, family: FamilyWidgets) -> None:
        """Load the current or newest grid. A new one is `family`'s example for `dataset_name`."""
        self._example = _EXAMPLE_TEMPLATE.format(
            models=json.dumps(family.example_models),
            data=json.dumps(dataset_name),
            axis=family.example_axis,
        )
        newest = max(self._list_grid_files(), key=lambda path: path.stat().st_mtime, default=None)
        self._load_grid(self.path or newest or self._find_unused_path("grid"))

    def save_grid(self) -> Path:
        """Write the grid if it is new or modified, and return its path."""
        assert self.path
        if self.text_edit.document().isModified() or not self.path.exists():
            write_atomically(self.path, self.text_edit.toPlainText())
            self.text_edit.document().setModified(False)
        return self.path

    def save_if_modified(self) -> None:
        """Write the grid if the user has edited it."""
        if self.text_edit.document().isModified():
            self.save_grid()

    def _list_grid_files(self) -> list[Path]:
        return sorted(self._directory.glob("*.toml"))

    def _find_unused_path(self, stem: str) -> Path:
        return find_unused_path(self._directory / f"{stem}.toml")

    def _load_grid(self, path: Path) -> None:
        with self._notice.show_errors():
            self.save_if_modified()
            self.text_edit.setPlainText(read_grid_text(path) if path.exists() else self._example)
            self.path = path
            self.grid_selected.emit()
        paths = set(self._list_grid_files())
        # A new grid has no file until it is saved.
        if self.path:
            paths.add(self.path)
        set_combo_items(
            self.grid_combo,
            [(grid_path.stem, str(grid_path)) for grid_path in sorted(paths)],
            str(self.path),
        )

    def _import_grid(self) -> None:
        if selected_path := ask_open_file(self, "Copy a grid into the study", "Grids (*.toml)"):
            with self._notice.show_errors():
                self.save_if_modified()
                source = Path(selected_path)
                text = read_grid_text(source)
                path = self._directory / f"{source.stem}.toml"
                if not (path.exists() and read_grid_text(path) == text):
                    write_atomically(path := self._find_unused_path(source.stem), text)
                self._load_grid(path)
