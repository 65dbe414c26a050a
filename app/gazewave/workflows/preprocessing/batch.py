"""Preprocess the recordings of a study, in parallel if possible."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from typing import Any, NotRequired, TypedDict, cast

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.jobs.pool import map_in_processes
from gazewave.study.derivatives.summary import read_current_summary
from gazewave.study.layout import RecordingSource, Study
from gazewave.study.lock import read_session_address
from gazewave.study.operations import track_operation
from gazewave.workflows._arguments import PathOrStudy
from gazewave.workflows._operations import register_operation
from gazewave.workflows._workers import acquire_lock, get_max_worker_count, validate_worker_count
from gazewave.workflows.study.lifecycle import open_study

# A worker's base memory use, and its additional bytes per byte of a recording.
_WORKER_BASE_BYTES = 400e6
_MEMORY_PER_RECORDING_BYTE = 16

_logger = logging.getLogger(__name__)


class PreprocessingOutcome(TypedDict):
    """The result for one recording: its summary's fields, or `error`, or `left_out`."""

    recording: str
    # Whether this call preprocessed it.
    redone: bool
    error: NotRequired[str]
    # The reason why review excluded the recording.
    left_out: NotRequired[str]

    # The fields of `PreprocessingSummary`, as in `summary.json`.
    simulated: NotRequired[bool]
    start_s: NotRequired[float]
    outcomes: NotRequired[dict[str, int]]
    excluded: NotRequired[dict[str, str]]
    scanpaths: NotRequired[int]
    eeg: NotRequired[dict[str, Any] | None]
    gaze: NotRequired[dict[str, Any] | None]
    lag: NotRequired[dict[str, Any] | None]
    corrections: NotRequired[dict[str, list[dict[str, Any]]]]
    notes: NotRequired[list[str]]


@register_operation("preprocessing")
def preprocess(
    study: PathOrStudy, progress: Progress = ignore_progress, workers: int | None = None
) -> list[PreprocessingOutcome]:
    """Synchronize, clean and epoch each recording whose inputs have changed.

    An unreadable recording does not stop the others. One that is still being recorded is skipped.

    Parameters
    ----------
    study : path-like or Study
        The study.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.
    workers : int, optional
        The number of processes. The default is as many as the CPU cores and free memory allow.

    Returns
    -------
    list of PreprocessingOutcome
        One item per recording, with its name in `recording`, and `redone` true if it was processed
        now. It also has the fields of its summary, or an `error`, or the reason for its exclusion
        in `left_out`.

    Raises
    ------
    GazewaveError
        If the study cannot be opened or `workers` is invalid.
    """
    opened_study = open_study(study)
    validate_worker_count(workers)
    recordings = list_finished_recordings(opened_study)
    results = {recording: _read_current_result(opened_study, recording) for recording in recordings}
    if any(result is None for result in results.values()):
        waiting_step = Step(0, 1, "Waiting for other preprocessing of this study")
        with acquire_lock(
            opened_study.root / "derivatives" / ".lock", lambda: progress(waiting_step)
        ):
            # Another process may have preprocessed them while this one waited for the lock.
            results = {
                r: result or _read_current_result(opened_study, r) for r, result in results.items()
            }
            stale = [recording for recording, result in results.items() if result is None]
            results |= _run_preprocessing(
                opened_study, stale, workers or _compute_worker_count(opened_study, stale), progress
            )
    return [
        cast(PreprocessingOutcome, {"recording": recording.name, "redone": False, **(result or {})})
        for recording, result in results.items()
    ]


def preprocess_and_list_errors(study: PathOrStudy, progress: Progress) -> list[str]:
    """Preprocess `study`, reporting to `progress`, and return a note per unusable recording."""
    return [f"Not used: {r['error']}" for r in preprocess(study, progress) if "error" in r]


def list_finished_recordings(study: Study) -> list[RecordingSource]:
    """Return the recordings of `study`, except one that is being recorded."""
    active_name = (read_session_address(study.root) or {}).get("recording")
    return [recording for recording in study.list_sources() if recording.name != active_name]


def _read_current_result(study: Study, recording: RecordingSource) -> dict[str, Any] | None:
    """Return the result for `recording`, or None if it must be preprocessed."""
    try:
        if (reason := study.get_decision_log(recording).read().exclusion_reason) is not None:
            return {"left_out": reason}
    except (GazewaveError, OSError) as error:
        return {"error": format_error(error)}
    summary = read_current_summary(study, recording)
    return summary.model_dump(mode="json", exclude={"inputs"}) if summary else None


def _compute_worker_count(study: Study, recordings: Sequence[RecordingSource]) -> int:
    sizes = (
        sum(p.stat().st_size for p in r.directory.rglob("*") if p.is_file()) for r in recordings
    )
    return get_max_worker_count(
        study, _WORKER_BASE_BYTES + _MEMORY_PER_RECORDING_BYTE * max(sizes, default=0)
    )


def _run_preprocessing(
    study: Study, recordings: Sequence[RecordingSource], workers: int, progress: Progress
) -> dict[RecordingSource, dict[str, Any]]:
    for temporary_directory in (study.root / "derivatives").glob("sub-*/ses-*/.draft-*"):
        shutil.rmtree(temporary_directory, ignore_errors=True)
    calls = [{"root": str(study.root), "name": recording.name} for recording in recordings]
    log_path = study.get_log_path("jobs")
    results: dict[RecordingSource, dict[str, Any]] = {}

    def report_progress() -> None:
        pending = [recording for recording in recordings if recording not in results]
        if pending:
            progress(Step(len(results), len(recordings), f"Preprocessing {pending[0].name}"))

    report_progress()
    completions: Iterator[tuple[int, Any] | None] = enumerate(
        run_preprocessing_job(**call) for call in calls
    )
    if min(workers, len(calls)) > 1:
        completions = map_in_processes(run_preprocessing_job, calls, workers, log_path)
    for completion in completions:
        if completion:
            recording = recordings[completion[0]]
            crash_message = (
                f"{recording.name} crashed its worker process, perhaps for lack of memory. See "
                f"{log_path}."
            )
            results[recording] = {"redone": True, **(completion[1] or {"error": crash_message})}
        report_progress()
    return results


def run_preprocessing_job(root: str, name: str) -> dict[str, Any]:
    """Preprocess the recording `name` of the study at `root`, and return its summary or `error`."""
    # MNE and SciPy are imported only if there is work to do.
    from gazewave.analysis.preprocessing.pipeline import preprocess_recording

    study = open_study(root)
    try:
        # A worker process registers its own temporary files.
        with track_operation(study.root, "preprocessing"):
            summary = preprocess_recording(study, study.find_source(name))
    except (GazewaveError, OSError) as error:
        return {"error": f"{name}: {format_error(error)}"}
    # Damaged files can raise any exception, and the other recordings must continue.
    except Exception as error:
        _logger.info("Preprocessing a recording failed", exc_info=True)
        return {"error": f"{name} could not be used: {error!r}."}
    return summary.model_dump(mode="json", exclude={"inputs"})
