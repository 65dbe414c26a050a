"""Start, control and assess recording sessions."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gazewave.core.errors import Cancelled, GazewaveError
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.protocols.images.protocol import ImageViewing
from gazewave.protocols.registry import PROTOCOLS
from gazewave.session import launch
from gazewave.session.ipc import Session
from gazewave.session.status import SessionRequest, SessionState, SessionStatus
from gazewave.study.layout import SETTINGS_FILE, Study
from gazewave.study.lock import read_session_address
from gazewave.study.participants.table import parse_participant_id
from gazewave.study.sourcedata.recordings import Recording, find_participant_runs
from gazewave.study.sourcedata.session_record import Verdict
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows.study.lifecycle import open_study


def require_display() -> None:
    """Raise `GazewaveError` if there is no display, where Qt and PsychoPy would crash."""
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise GazewaveError(
            "This needs a screen, and DISPLAY is not set. Use a desktop, or start it by xvfb-run."
        )


def connect_session(
    study: PathOrStudy,
    participant: str,
    protocol: str = "stroop",
    simulate: bool = False,
    settings: Mapping[str, Any] | None = None,
    rerun: bool = False,
) -> Session:
    """Start the processes of a session and connect its devices, without recording yet.

    Parameters
    ----------
    study : path-like or Study
        The study directory.
    participant : str
        The participant ID. An unknown participant is added when the recording begins.
    protocol : str
        The name of the protocol to run.
    simulate : bool
        Whether to use the simulated participant and devices.
    settings : mapping, optional
        Protocol settings that override the study's for this session only.
    rerun : bool
        Whether to present only the bad trials of the participant's last run of `protocol`.

    Returns
    -------
    Session
        A connection to the session. `Session.do` sends it commands.

    Raises
    ------
    GazewaveError
        If the participant may not be recorded, the settings are invalid, there is no display,
        or another session is running in the study.
    """
    opened_study = open_study(study)
    protocol_settings = opened_study.settings.protocols.get_protocol(protocol)
    protocol_settings = protocol_settings.copy_with(
        settings or {}, f"Protocol {protocol_settings.name}"
    )
    protocol_settings = protocol_settings.adapt_to_session(simulate, settings or {})
    participant_id = _validate_participant(opened_study, str(participant), simulate)
    if not simulate and protocol_settings.needs_gaze and opened_study.settings.rig.gaze == "none":
        raise GazewaveError(
            f"{protocol_settings.name} needs an eye tracker, and gaze is none in study.toml."
        )
    if rerun and settings:
        raise GazewaveError("A rerun keeps the settings of its run, so it takes no others.")
    require_display()
    is_image_directory_missing = (
        isinstance(protocol_settings, ImageViewing)
        and not (opened_study.root / protocol_settings.folder).exists()
    )
    if (
        simulate
        and is_image_directory_missing
        and protocol_settings.model_dump()["folder"] == ImageViewing().folder
    ):
        from gazewave.simulation.images import SAMPLE_DIRECTORY, write_sample_images

        write_sample_images(opened_study.root)
        protocol_settings = protocol_settings.model_copy(update={"folder": SAMPLE_DIRECTORY})
    request = SessionRequest(
        study=opened_study.root,
        participant=participant_id,
        simulated=simulate,
        protocol=protocol_settings.name,
        settings=protocol_settings.model_dump(mode="json"),
        rerun=_find_bad_trials(opened_study, participant_id, protocol_settings.name)
        if rerun
        else None,
    )
    return launch.launch_supervisor(request, opened_study.get_log_path("session"))


def attach_session(study: PathOrStudy) -> Session | None:
    """Connect to the session that is running in `study`, whichever process started it.

    Parameters
    ----------
    study : path-like or Study
        The study directory.

    Returns
    -------
    Session or None
        A connection to the session, or None if no session is running.

    Raises
    ------
    GazewaveError
        If `study` is not a study directory, or the session ends while connecting.
    """
    # The settings are not parsed, so that an error in study.toml cannot block `stop`.
    has_settings = (resolve_path(study) / SETTINGS_FILE).is_file()
    return launch.attach_to_supervisor(
        resolve_path(study).absolute() if has_settings else open_study(study).root
    )


def control_session(study: PathOrStudy, command: str, text: str = "") -> SessionStatus:
    """Send a command to the running session of `study` and wait until it has been executed.

    Parameters
    ----------
    study : path-like or Study
        The study directory.
    command : str
        A session command such as "pause", "resume", "note" or "stop". "status" only reads.
    text : str
        The command's argument, such as the text of a note or the reason for "start".

    Returns
    -------
    SessionStatus
        The status after the command. For "stop", the final status.

    Raises
    ------
    GazewaveError
        If no session is running, or it rejects the command.
    """
    if (session := attach_session(study)) is None:
        raise GazewaveError(f"No session is running in {resolve_path(study)}.")
    try:
        if command.strip().lower() != "stop":
            return session.status if command == "status" else session.do(command, text)
        session.send("stop")
        return session.wait()
    finally:
        session.detach()


def run_session(
    study: PathOrStudy,
    participant: str,
    protocol: str = "stroop",
    simulate: bool = False,
    settings: Mapping[str, Any] | None = None,
    rerun: bool = False,
    reason: str | Callable[[SessionStatus], str] = "",
    progress: Progress = ignore_progress,
) -> SessionStatus:
    """Run a complete session: calibrate, check, record and save.

    Ctrl+C, or `Cancelled` from `progress`, stops the session and keeps the data recorded so far.

    Parameters
    ----------
    study : path-like or Study
        The study directory.
    participant : str
        The participant ID. An unknown participant is added when the recording begins.
    protocol : str
        The name of the protocol to run.
    simulate : bool
        Whether to use the simulated participant and devices.
    settings : mapping, optional
        Protocol settings that override the study's for this session only.
    rerun : bool
        Whether to present only the bad trials of the participant's last run of `protocol`.
    reason : str or callable
        The reason for starting despite a failed check, or a function that returns one given
        the session's status.
    progress : callable
        Called with a `Step` that counts completed trials.

    Returns
    -------
    SessionStatus
        The final status, with the `recording` directory and its `verdict` (quality report).

    Raises
    ------
    GazewaveError
        If the session cannot start, a check fails without a `reason`, or the session fails.
    """
    session = connect_session(study, participant, protocol, simulate, settings, rerun)

    def wait_with_progress(predicate: Callable[[SessionStatus], bool]) -> SessionStatus:
        while not (
            (status := session.wait(predicate, timeout_s=0.2)).state.is_final or predicate(status)
        ):
            pause_text = (
                f"Paused. {status.message}".strip() if status.state is SessionState.PAUSED else ""
            )
            text = status.alarm or pause_text or status.activity_text
            progress(Step(status.trials_done, status.trials, text))
        return status

    try:
        command_id = session.send("prepare")
        status = wait_with_progress(lambda status: command_id in status.replies)
        if not status.state.is_final:
            if callable(reason):
                reason = reason(status) if status.failed_checks and not simulate else ""
            session.do("start", reason)
        status = wait_with_progress(lambda _: False)
    except Cancelled, KeyboardInterrupt:
        session.send("stop")
        status = session.wait()
    except GazewaveError:
        session.send("stop")
        session.wait()
        raise
    if status.state is SessionState.FAILED:
        raise GazewaveError(status.message)
    return status


def verdict(study: PathOrStudy, participant: str, protocol: str | None = None) -> Verdict:
    """Return the quality report of a participant's last run, even if that run was interrupted.

    Parameters
    ----------
    study : path-like or Study
        The study directory.
    participant : str
        The participant ID.
    protocol : str, optional
        The protocol whose last run is assessed. By default, the latest run of any protocol.

    Returns
    -------
    Verdict
        Whether the run is usable, and which of its trials are bad.

    Raises
    ------
    GazewaveError
        If the participant has no such recording, or it is still being recorded.
    """
    opened_study = open_study(study)
    return load_or_compute_verdict(
        opened_study, find_last_run(opened_study, str(participant), protocol)
    )


def find_last_run(study: Study, participant: str, protocol: str | None) -> Recording:
    """Return the latest recording of `participant` with `protocol`, or with any if it is None."""
    registered = study.participants.find(participant)
    participant_id = registered.id if registered else parse_participant_id(participant)
    protocol_names = (
        [study.settings.protocols.get_protocol(protocol).name] if protocol else list(PROTOCOLS)
    )
    last_runs = [
        runs[-1]
        for protocol_name in protocol_names
        if (runs := find_participant_runs(study.sourcedata, participant_id, protocol_name))
    ]
    if not last_runs:
        protocol_text = f" of {protocol_names[0]}" if protocol else ""
        raise GazewaveError(
            f"sub-{participant_id} has no recording{protocol_text} in {study.root}."
        )
    return max(last_runs, key=lambda run: run.record.started)


def load_or_compute_verdict(study: Study, recording: Recording) -> Verdict:
    """Return the stored quality report of `recording`, computing and saving it if there is none."""
    from gazewave.analysis.verdict import save_verdict

    if (read_session_address(study.root) or {}).get("recording") == recording.name:
        raise GazewaveError(f"{recording.name} is still being recorded.")
    return recording.read_verdict() or save_verdict(recording)


def _validate_participant(study: Study, participant: str, simulate: bool) -> str:
    """Return the canonical ID of `participant`, or raise if they may not have this session."""
    registered = study.participants.find(participant)
    table_path = study.participants.path
    if registered is None:
        study.participants.refuse_unlisted(participant)
        return parse_participant_id(participant)
    if registered.withdrawn or registered.screening.consent is False:
        reason = "has withdrawn" if registered.withdrawn else "has refused consent"
        raise GazewaveError(f"{table_path} says that sub-{registered.id} {reason}.")
    if registered.simulated != simulate:
        participant_kind, session_kind = (
            ("simulated", "real") if registered.simulated else ("real", "simulated")
        )
        raise GazewaveError(
            f"sub-{registered.id} is a {participant_kind} participant in {table_path}, and cannot "
            f"have a {session_kind} session. Choose another id."
        )
    return registered.id


def _find_bad_trials(study: Study, participant: str, protocol: str) -> tuple[Path, list[int]]:
    """Return the directory of the participant's last run, and the numbers of its bad trials."""
    recording = find_last_run(study, participant, protocol)
    if not (bad_trials := load_or_compute_verdict(study, recording).bad_trials):
        raise GazewaveError(f"{recording.name} has no bad trial to repeat.")
    return recording.directory, list(bad_trials)
