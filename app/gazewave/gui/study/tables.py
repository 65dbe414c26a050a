"""The tables of a study's recordings, scanpath files and other source data."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from PySide6.QtWidgets import QWidget

from gazewave.core.formatting import format_count
from gazewave.gui.layouts import STRETCH, make_column, make_panel, make_row
from gazewave.gui.registry import SOURCE_TABLES
from gazewave.gui.study.source_table import SourceContents, SourceTable
from gazewave.gui.widgets import ReadOnlyTable, make_button, make_label
from gazewave.study.derivatives.summary import PreprocessingSummary
from gazewave.study.sourcedata.session_record import SessionRecord
from gazewave.workflows.study.overview import RecordingOverview

_OUTCOMES = ("correct", "error", "unanswered", "lost")
_IMPORT_COUNTS = ("trials", "participants", "slides", "fixations")


class StudyTables(QWidget):
    """The tables, each of which is hidden while it is empty."""

    def __init__(
        self, on_review: Callable[[str | None], None], on_withdraw: Callable[[], None]
    ) -> None:
        super().__init__()
        self._on_review = on_review
        self._recording_names = list[str]()
        self.recording_table = ReadOnlyTable(
            "Participant",
            "Type",
            "Run",
            "Started",
            "Status",
            "Quality",
            "Correct",
            "Errors",
            "Unanswered",
            "Lost",
            "Trials used",
            "Epochs kept",
            "Preprocessing",
        )
        self.recording_table.cellActivated.connect(lambda: self._review_selected())
        self.source_tables: dict[str, SourceTable] = {
            name: resolve_name(import_path)() for name, import_path in SOURCE_TABLES.items()
        }
        self.scanpath_table = ReadOnlyTable(
            "File", "Trials", "Participants", "Stimuli", "Fixations", "Notes"
        )
        self.review_button = make_button("Review", self._review_selected)
        self.withdraw_button = make_button("Withdraw a subject…", on_withdraw)
        self._sections: dict[ReadOnlyTable, QWidget] = {}
        for table, name, actions in (
            (self.recording_table, "Recordings", [self.review_button]),
            *((table, table.title, []) for table in self.source_tables.values()),
            (self.scanpath_table, "Scanpath files", [self.withdraw_button]),
        ):
            table.setAccessibleName(name)
            heading = make_row(make_label(name, "heading", word_wrap=False), STRETCH, *actions)
            self._sections[table] = make_panel(make_column(heading, table))
        self._layout = make_column(*self._sections.values(), STRETCH)
        self.setLayout(self._layout)

    def show_contents(
        self,
        recordings: list[RecordingOverview],
        sources: dict[SourceTable, SourceContents],
        scanpath_imports: list[dict[str, Any]],
    ) -> None:
        """Show `recordings`, `sources` and `scanpath_imports`, and hide empty columns."""
        self._recording_names = [recording.name for recording in recordings]
        for table, rows in (
            (self.recording_table, list(map(_format_recording_row, recordings))),
            *((table, contents.rows) for table, contents in sources.items()),
            (self.scanpath_table, list(map(_format_import_row, scanpath_imports))),
        ):
            table.set_rows(rows)
            for column_index, cells in enumerate(zip(*rows, strict=True)):
                table.setColumnHidden(column_index, set(cells) == {""})
            self._sections[table].setVisible(bool(rows))
            # A longer table gets a larger part of the height.
            self._layout.setStretchFactor(self._sections[table], 100 * (min(len(rows), 12) + 3))

    def _review_selected(self) -> None:
        row_index = self.recording_table.currentRow()
        self._on_review(self._recording_names[row_index] if row_index >= 0 else None)


def _format_recording_row(overview: RecordingOverview) -> list[object]:
    record = overview.record
    summary = overview.summary
    if record is None:
        # The columns from Quality to Epochs kept.
        blanks = [""] * (len(_OUTCOMES) + 3)
        return [overview.name, "", "", "", "unreadable", *blanks, overview.status]
    run = f"{record.task}, run {record.run}"
    if isinstance(record, SessionRecord):
        run = f"{record.protocol} {record.version}, run {record.run}"
        if record.rerun_of:
            run += f" (rerun of {record.rerun_of})"
    has_responses = summary and not summary.outcomes["viewed"]
    preprocessing_status = "Not yet"
    if summary:
        preprocessing_status = "Done."
        if summary.notes:
            preprocessing_status += f" {format_count(len(summary.notes), 'note')} in Review."
    return [
        f"sub-{record.participant}",
        "simulated" if record.simulated else "real",
        run,
        f"{record.started.astimezone():%Y-%m-%d %H:%M}"
        if isinstance(record, SessionRecord)
        else "",
        overview.status
        + {None: "", True: ", backed up", False: ", no backup"}[overview.is_backed_up],
        _format_verdict(overview),
        *(summary.outcomes[name] if summary and has_responses else "" for name in _OUTCOMES),
        f"{summary.trial_count - len(summary.excluded)} of {summary.trial_count}"
        if summary
        else "",
        _format_epoch_count(summary),
        "Excluded." if overview.is_excluded else preprocessing_status,
    ]


def _format_epoch_count(summary: PreprocessingSummary | None) -> str:
    """Return "22 of 38", or an empty string if the recording's EEG was not epoched."""
    if not (summary and summary.eeg and (summary.eeg.epochs or summary.eeg.dropped_epochs)):
        return ""
    return f"{summary.eeg.epochs} of {summary.trial_count}"


def _format_verdict(overview: RecordingOverview) -> str:
    if (verdict := overview.verdict) is None:
        return ""
    text = verdict.label.lower()
    return f"{text}, {len(verdict.bad_trials)} bad" if verdict.bad_trials else text


def _format_import_row(counts: dict[str, Any]) -> list[object]:
    notes = ["Simulated."] if counts.get("simulated") else []
    if counts.get("stand_ins"):
        notes.append("Stimulus images are placeholders.")
    cells = (counts.get(name, "") for name in ("file", *_IMPORT_COUNTS))
    return [*cells, " ".join([*notes, str(counts.get("credit", ""))])]
