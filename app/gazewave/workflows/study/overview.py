"""Summarize the contents of a study without reading any signal data."""

from typing import Any, NamedTuple

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.files import read_json
from gazewave.core.formatting import format_count
from gazewave.study.backup.copying import is_backed_up
from gazewave.study.derivatives.summary import PreprocessingSummary, read_current_summary
from gazewave.study.layout import RecordingSource, Study
from gazewave.study.sourcedata.imported import ImportRecord
from gazewave.study.sourcedata.recordings import Recording, find_participant_runs
from gazewave.study.sourcedata.session_record import SessionRecord, Verdict
from gazewave.workflows.preprocessing.batch import list_finished_recordings
from gazewave.workflows.scanpath.datasets import list_import_directories

_STATUS_BY_ENDING = {
    "done": "complete",
    "aborted": "stopped early",
    "failed": "failed",
    None: "interrupted",
}


class RecordingOverview(NamedTuple):
    """The state of one recording. If it is unreadable, `status` is the error."""

    name: str
    record: SessionRecord | ImportRecord | None
    status: str
    summary: PreprocessingSummary | None
    needs_preprocessing: bool
    verdict: Verdict | None = None
    # None if the study has no backup directory.
    is_backed_up: bool | None = None
    is_excluded: bool = False


def summarize_recordings(study: Study) -> list[RecordingOverview]:
    """Return the state of each recording in `study`."""
    finished = set(list_finished_recordings(study))
    return [
        _summarize_recording(study, recording, recording in finished)
        for recording in study.list_sources()
    ]


def _summarize_recording(
    study: Study, recording: RecordingSource, is_finished: bool
) -> RecordingOverview:
    status = "imported"
    verdict = None
    has_backup = None
    try:
        record, is_excluded = recording.record, study.get_decision_log(recording).read().is_excluded
        if isinstance(recording, Recording):
            verdict = recording.read_verdict()
            status = (
                _STATUS_BY_ENDING.get(recording.read_final_state(), "interrupted")
                if is_finished
                else "being recorded"
            )
        if study.settings.rig.backup_folder.strip():
            has_backup = is_backed_up(study, recording)
    except (GazewaveError, OSError) as error:
        return RecordingOverview(
            recording.name, None, format_error(error), summary=None, needs_preprocessing=False
        )
    summary = read_current_summary(study, recording)
    needs_preprocessing = is_finished and summary is None and not is_excluded
    return RecordingOverview(
        recording.name,
        record,
        status,
        summary,
        needs_preprocessing,
        verdict,
        has_backup,
        is_excluded,
    )


def format_rerun_label(study: Study, participant: str, protocol: str) -> str:
    """Return the button label for completing the last run of `participant` in `protocol`.

    It is empty if `study` has no such run, or if no trial is missing or bad.
    """
    if not (runs := find_participant_runs(study.sourcedata, participant, protocol)):
        return ""
    if (verdict := runs[-1].read_verdict()) is None:
        return f"Finish run {runs[-1].record.run}"
    bad_trial_count = len(verdict.bad_trials)
    return (
        f"Rerun {format_count(bad_trial_count, 'bad trial')} of run {runs[-1].record.run}"
        if bad_trial_count
        else ""
    )


def read_scanpath_import_metadata(study: Study) -> list[dict[str, Any]]:
    """Return the content of `import.json` of each scanpath import in `study`."""
    return [read_json(directory / "import.json") for directory in list_import_directories(study)]
