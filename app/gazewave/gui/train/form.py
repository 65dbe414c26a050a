"""The form for a new training run."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple

from PySide6.QtWidgets import QWidget

from gazewave.core.formatting import format_count
from gazewave.gui.layouts import make_column, make_form
from gazewave.gui.page import Workspace
from gazewave.gui.registry import DEFAULT_FAMILY, FAMILY_WIDGETS
from gazewave.gui.train.family import FamilyForm, TrainSelection
from gazewave.gui.widgets import make_combo_box, make_label, set_combo_items
from gazewave.workflows.families import get_family


class _Dataset(NamedTuple):
    """The trials of a dataset, and the model family that can be trained on them."""

    family_name: str
    trials: Sequence[Any]


class TrainForm(QWidget):
    """The dataset selector, followed by the form of that dataset's model family."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._datasets: dict[str, _Dataset] = {}
        self.family_forms: dict[str, FamilyForm] = {
            name: resolve_name(widgets.form_import_path)()
            for name, widgets in FAMILY_WIDGETS.items()
        }
        self.dataset_combo = make_combo_box()
        self.dataset_combo.currentIndexChanged.connect(self.refresh_family_form)
        self.setLayout(
            make_column(
                make_label("New run", "heading"),
                make_form(("Data", self.dataset_combo)),
                *self.family_forms.values(),
            )
        )
        self.refresh_family_form()

    @property
    def has_datasets(self) -> bool:
        """Whether the study had any data to train on at the last `reload_datasets`."""
        return bool(self._datasets)

    @property
    def current_form(self) -> FamilyForm:
        """The form for the selected dataset, or the default family's if there is none."""
        dataset = self._datasets.get(self.dataset_combo.currentData())
        return self.family_forms[dataset.family_name if dataset else DEFAULT_FAMILY]

    def reload_datasets(self) -> None:
        """List the study's datasets of all families."""
        self._datasets = {
            dataset_name: _Dataset(family_name, trials)
            for family_name in FAMILY_WIDGETS
            for dataset_name, trials in get_family(family_name)
            .load_datasets(self._workspace.study)
            .items()
        }
        items = [
            (f"{name}, {format_count(len(trials), 'trial')}", name)
            for name, (_, trials) in self._datasets.items()
        ]
        set_combo_items(self.dataset_combo, items)
        self.refresh_family_form()

    def refresh_family_form(self) -> None:
        """Show the form for the selected dataset, and update the runs that it can refer to."""
        for form in self.family_forms.values():
            form.setVisible(form is self.current_form)
        if (name := self.dataset_combo.currentData()) in self._datasets:
            self.current_form.set_dataset(self._workspace.study, name, self._datasets[name].trials)

    def get_selection(self) -> TrainSelection:
        """Return the current form's selection, with the dataset added to its settings."""
        model, seed, settings = self.current_form.get_selection()
        return TrainSelection(model, seed, {"data": self.dataset_combo.currentData()} | settings)
