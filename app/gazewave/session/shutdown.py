"""End a session: close its files, write the quality report (`verdict`) and make the backup."""

import logging
from collections.abc import Callable

from gazewave.analysis.verdict import save_verdict
from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.files import make_read_only
from gazewave.core.formatting import format_list
from gazewave.session.rig import Rig
from gazewave.session.status import SessionEnded, SessionState
from gazewave.streams import lsl
from gazewave.study.backup.copying import back_up_recording
from gazewave.study.layout import Study
from gazewave.study.sourcedata.recordings import Recording

_logger = logging.getLogger(__name__)

_STIMULUS_STOP_TIMEOUT_S = 3.0
# The recorder may still be writing to a slow disk.
_RECORDER_STOP_TIMEOUT_S = 60.0
_BRIDGE_STOP_TIMEOUT_S = 5.0
# If the gaze bridge has just crashed, the EDF download waits this long for its restart.
_GAZE_BRIDGE_RESTART_TIMEOUT_S = 10.0
_MAX_LISTED_EDF_COUNT = 100


def finalize_session(
    rig: Rig, study: Study, state: SessionState, message: str
) -> tuple[SessionState, str]:
    """Stop the processes of `rig` and save the recording. Return the final state and message.

    A step that writes files may fail. Its error is then appended to `message`, and the remaining
    steps still run.
    """
    processes = rig.processes
    recording = rig.event_log.recording
    sentences = [message]
    rig.publisher.update(
        state=SessionState.SAVING, waits_for_space=False, alarm="", at_fault=[], message=""
    )

    def try_step(step: Callable[[], object], error_prefix: str = "") -> None:
        try:
            step()
        except SessionEnded as ended:
            sentences.append(ended.message)
        except (GazewaveError, OSError) as error:
            _logger.info("A shutdown step failed", exc_info=True)
            sentences.append(f"{error_prefix} {format_error(error)}".strip())
        except Exception as error:
            _logger.exception("Unexpected error in a shutdown step")
            sentences.append(
                f"{error_prefix} Unexpected {error!r}; see {processes.log_path}.".strip()
            )

    # Deleting the reserve file frees space for the remaining steps if the disk is full.
    try_step(rig.disk.release_reserve)
    # Stop the recorder after the source of the markers, and before any device stream ends.
    for name, timeout_s in (
        ("stimulus", _STIMULUS_STOP_TIMEOUT_S),
        ("recorder", _RECORDER_STOP_TIMEOUT_S),
    ):
        processes.stop_processes(name, timeout_s=timeout_s)
        # Its last messages are still in the queue.
        try_step(lambda: rig.process_events(timeout_s=0), "The journal is incomplete:")
    if recording:
        if state is not SessionState.DONE:
            sentences.append("What was recorded until then is kept.")
        try_step(
            lambda: rig.publisher.update(verdict=save_verdict(recording)),
            "The quality report was not written:",
        )
        try_step(lambda: _download_edf_files(rig, recording))
    processes.stop_processes(*processes.by_name, timeout_s=_BRIDGE_STOP_TIMEOUT_S)
    if recording:
        try_step(
            lambda: _finalize_recording(rig, recording, state, " ".join(sentences)),
            "The journal is not closed:",
        )
        if study.settings.rig.backup_folder.strip():
            rig.publisher.update(message="Making the backup.")
            try_step(
                lambda: sentences.append(
                    f"A verified copy is in {back_up_recording(study, recording)}."
                )
            )
    return state, " ".join(sentences)


def _download_edf_files(rig: Rig, recording: Recording) -> None:
    if not rig.edf_names:
        return
    rig.publisher.update(message="Downloading the EDF file from the EyeLink Host PC.")
    deadline_s = lsl.now_s() + _GAZE_BRIDGE_RESTART_TIMEOUT_S
    while not rig.processes.is_ready("gaze") and lsl.now_s() < deadline_s:
        rig.process_events()
    reply = rig.run_task(
        "gaze", {"task": "fetch", "folder": str(recording.directory), "names": rig.edf_names}
    )
    if "error" in reply:
        name_list = format_list(rig.edf_names, max_count=_MAX_LISTED_EDF_COUNT)
        raise GazewaveError(f"{reply['error']} Copy {name_list} from the Host PC yourself.")
    if errors := reply["result"]["failed"]:
        raise GazewaveError(" ".join(errors))


def _finalize_recording(rig: Rig, recording: Recording, state: SessionState, message: str) -> None:
    recording.append_journal_entry(
        "ended", state=state, message=message, samples=rig.publisher.status.samples
    )
    for path in recording.directory.rglob("*"):
        if path.is_file():
            make_read_only(path)
