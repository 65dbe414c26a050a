"""The base class of the Study page's tables for additional types of source data.

Source data is what was recorded or imported, as opposed to results derived from it.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from gazewave.gui.widgets import ReadOnlyTable
from gazewave.study.layout import Study
from gazewave.workflows.study.overview import RecordingOverview


class SourceContents(NamedTuple):
    """The rows of a `SourceTable`, and what they imply for the page's buttons."""

    rows: list[list[object]]
    has_trials: bool
    needs_backup: bool


class SourceTable(ReadOnlyTable):
    """A table of one type of source data, registered in `gui.registry.SOURCE_TABLES`."""

    title: ClassVar[str]
    # The export targets for this type: the menu label and the suggested output name of each.
    export_targets: ClassVar[dict[str, tuple[str, str]]]

    def read_contents(
        self, study: Study, recordings: Sequence[RecordingOverview]
    ) -> SourceContents:
        """Return the data of this type in `study`, whose `recordings` may also contain trials."""
        raise NotImplementedError
