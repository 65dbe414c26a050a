"""The base classes of the Train page's widgets that each model family implements."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from PySide6.QtWidgets import QWidget

from gazewave.gui.page import Page
from gazewave.study.layout import Study


class TrainSelection(NamedTuple):
    """The arguments for `api.train`. `settings` has only the values that are not defaults."""

    model: str
    seed: int
    settings: dict[str, Any]


class FamilyForm(QWidget):
    """The settings of a new run, shown while a dataset of this family is selected."""

    def set_dataset(self, study: Study, dataset_name: str, trials: Sequence[Any]) -> None:
        """Update the choices for the `trials` of `dataset_name`, and for the runs in `study`."""
        raise NotImplementedError

    def get_selection(self) -> TrainSelection:
        """Return the selected model, seed and settings."""
        raise NotImplementedError

    def format_run_name(self) -> str:
        """Return the name for the new run's directory, to which a number is appended."""
        return self.get_selection().model


class RunView(QWidget):
    """The learning curves of one run, and any actions for it."""

    replay_label: ClassVar[str]

    def __init__(self, page: Page, on_job_state_changed: Callable[[], None]) -> None:
        """Create the view on `page`. Call `on_job_state_changed` when a job starts or ends."""
        super().__init__()
        self._page = page
        self._on_job_state_changed = on_job_state_changed

    def show_run(self, run_directory: Path, is_busy: bool) -> list[str]:
        """Plot the run in `run_directory`, and return the lines that describe it.

        `is_busy` tells whether the page is running a job, which may be this run's training.
        """
        raise NotImplementedError
