"""The supervisor process, which runs a session from connecting the devices to the backup.

It has no window and outlives its parent, so a crash of the GUI does not affect the session.
"""

import json
import logging
import shutil
from functools import partial

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.tables import MISSING_CELL
from gazewave.jobs.process import ParentConnection, serve
from gazewave.protocols.registry import get_protocol_type
from gazewave.recording.xdf_writer import is_disk_full_error
from gazewave.session.preflight import Preflight
from gazewave.session.procedures import Procedures
from gazewave.session.process_specs import join_session_network
from gazewave.session.registry import get_runner_type
from gazewave.session.rig import Rig
from gazewave.session.shutdown import finalize_session
from gazewave.session.status import SessionEnded, SessionRequest, SessionState, SessionStatus
from gazewave.session.status_publisher import StatusPublisher
from gazewave.study.layout import Study
from gazewave.study.lock import SESSION_SCRATCH_DIRECTORY, lock_for_session, write_session_address
from gazewave.study.participants.table import Participant
from gazewave.study.sourcedata.planning import SessionPlan, plan_rerun, plan_session
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.session_record import SessionRecord

# Not `__name__`, which is "__main__" in this process.
_logger = logging.getLogger("gazewave.session.supervisor")


class Supervisor:
    """Plans and runs one session."""

    def __init__(self, study: Study, request: SessionRequest) -> None:
        self._study = study
        self._request = request
        participants = study.participants
        # A new participant is added to the table only when the recording begins.
        self._participant = participants.find(request.participant) or Participant(
            request.participant, request.simulated, participants.choose_group(request.simulated)
        )
        if self._participant.group == MISSING_CELL:
            self._participant = participants.assign_group(self._participant.id)
        self._plan = self._create_plan()
        self.publisher = StatusPublisher(
            SessionStatus(
                participant=self._participant.id,
                simulated=request.simulated,
                protocol=request.protocol,
                version=self._plan.design.version,
                trials=sum(not trial.practice for trial in self._plan.trials),
            )
        )

    def run(self) -> tuple[SessionState, str]:
        """Run the session, shut it down, and return its final state and message."""
        scratch_directory = self._study.root / SESSION_SCRATCH_DIRECTORY
        shutil.rmtree(scratch_directory, ignore_errors=True)
        scratch_directory.mkdir()
        try:
            rig = Rig(self._study, self._plan.design, self.publisher, scratch_directory)
            outcome = self._run_until_end(rig)
            return finalize_session(rig, self._study, outcome.state, outcome.message)
        finally:
            shutil.rmtree(scratch_directory, ignore_errors=True)

    def _create_plan(self) -> SessionPlan:
        request = self._request
        if request.rerun:
            recording_directory, trial_numbers = request.rerun
            return plan_rerun(self._study, Recording(recording_directory), trial_numbers)
        protocol = get_protocol_type(request.protocol)(**request.settings)
        return plan_session(self._study, self._participant, protocol)

    def _run_until_end(self, rig: Rig) -> SessionEnded:
        try:
            rig.connect()
            procedures = Procedures(rig, self._study)
            preflight = Preflight(rig, procedures, self._study, self._participant, self._plan)
            preflight.run(partial(self._start_recording, rig, procedures))
            runner_type = get_runner_type(self._plan.design.settings)
            runner_type(rig, procedures, self._plan, self._study).run()
        except SessionEnded as ended:
            return ended
        except (GazewaveError, OSError) as error:
            _logger.info("The session failed", exc_info=True)
            if isinstance(error, OSError) and is_disk_full_error(error):
                return rig.disk.disk_full_error
            return SessionEnded(SessionState.FAILED, format_error(error))
        except Exception as error:
            # Even after a bug, the recording must be closed.
            _logger.exception("Unexpected error in the session")
            return SessionEnded(
                SessionState.FAILED, f"Unexpected {error!r}. The log is {rig.processes.log_path}."
            )
        return SessionEnded(SessionState.DONE, "The session is complete.")

    def _start_recording(self, rig: Rig, procedures: Procedures, reason: str) -> None:
        study = self._study
        status = self.publisher.status
        window = rig.processes.by_name["stimulus"].ready_message
        rig.disk.create_reserve()
        participants = study.participants
        participant = self._participant
        try:
            self._participant = participants.find(participant.id) or participants.add(
                participant.id, participant.simulated
            )
        except PermissionError as error:
            # Reject only this command: a table that is open in Excel must not discard the
            # calibration.
            raise GazewaveError(format_error(error)) from None
        if self._participant.group != self._plan.design.group:
            self._plan = self._create_plan()
        record = SessionRecord(
            **dict(self._plan.design),
            screen=status.screen,
            # A "paced" window has no vertical sync, so the refresh rate is unknown.
            refresh_hz=None if window["paced"] else window["refresh_hz"],
            light_delay_ms=procedures.light_delay_ms,
            devices=status.devices,
            limits=study.settings.limits,
            checks=status.checks,
            reason=reason,
            validation=procedures.validation,
            impedances_kohm=status.impedances_kohm,
        )
        recording = Recording.create(
            study.sourcedata, record, self._plan.trials, procedures.validation_images
        )
        address = self.publisher.server.address
        write_session_address(study.root, json.dumps(address | {"recording": recording.name}))
        self.publisher.update(state=SessionState.RUNNING, recording=recording.directory, message="")
        rig.start_recording(recording)


def _run_supervisor(parent: ParentConnection) -> None:
    request = SessionRequest.model_validate(parent.config)
    study = Study.open(request.study)
    join_session_network(study.settings.rig)
    with lock_for_session(study.root):
        supervisor = Supervisor(study, request)
        server = supervisor.publisher.server
        write_session_address(study.root, json.dumps(server.address))
        parent.send("listening", **server.address)
        if not parent.wait_for_message("attached"):
            return
        state, message = supervisor.run()
    # Published after the lock is released, so that the next session can start immediately.
    supervisor.publisher.update(state=state, message=message)
    server.close()


if __name__ == "__main__":
    serve(_run_supervisor)
