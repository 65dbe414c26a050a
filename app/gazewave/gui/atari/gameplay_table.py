"""The Study page's table of imported Atari trials."""

from collections.abc import Sequence
from typing import ClassVar

from gazewave.gui.study.source_table import SourceContents, SourceTable
from gazewave.protocols.atari.protocol import Atari
from gazewave.study.layout import Study
from gazewave.study.sourcedata.session_record import SessionRecord
from gazewave.workflows.atari.overview import AtariTrialOverview, summarize_atari_imports
from gazewave.workflows.study.overview import RecordingOverview


class GameplayTable(SourceTable):
    """One row per imported trial. Atari sessions are listed with the other recordings."""

    title = "Imported Atari gameplay"
    export_targets: ClassVar = {"atari-head": ("Atari gameplay (Atari-HEAD)…", "atari-head")}

    def __init__(self) -> None:
        super().__init__("Participant", "Type", "Game", "Trial", "Frames", "With gaze", "Notes")

    def read_contents(
        self, study: Study, recordings: Sequence[RecordingOverview]
    ) -> SourceContents:
        """Return the imported trials of `study`. Atari sessions in `recordings` count as trials."""
        trials = summarize_atari_imports(study)
        has_session = any(
            isinstance(recording.record, SessionRecord) and recording.record.protocol == Atari.name
            for recording in recordings
        )
        return SourceContents(
            rows=[_format_row(trial) for trial in trials],
            has_trials=has_session or any(not trial.exclusion_reason for trial in trials),
            needs_backup=any(trial.is_backed_up is False for trial in trials),
        )


def _format_row(overview: AtariTrialOverview) -> list[object]:
    if (record := overview.record) is None:
        return [overview.name, "unreadable", "", "", "", "", overview.exclusion_reason]
    notes = [overview.exclusion_reason]
    if record.averaged:
        notes.append("Colour averaging is on.")
    if record.first_frame > 1:
        notes.append(f"From frame {record.first_frame:,}.")
    notes.append({None: "", True: "Backed up.", False: "No backup."}[overview.is_backed_up])
    return [
        f"sub-{record.participant}",
        "simulated" if record.simulated else "real",
        record.game,
        record.rows_file if record.trial is None else record.trial,
        f"{record.frames:,}",
        f"{record.frames_with_gaze:,}",
        " ".join(filter(None, notes)),
    ]
