"""The state between connecting and recording: run the checks and decide whether to start."""

from collections.abc import Callable

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.session import checks
from gazewave.session.procedures import Procedures
from gazewave.session.registry import get_runner_type
from gazewave.session.rig import Rig
from gazewave.session.status import SessionState
from gazewave.streams import lsl
from gazewave.study.backup.copying import describe_backup_problem
from gazewave.study.layout import Study
from gazewave.study.participants.table import Participant
from gazewave.study.sourcedata.planning import SessionPlan
from gazewave.study.sourcedata.session_record import SessionCheck

_REFRESH_INTERVAL_S = 0.25
# Less frequent, because these checks read the disk or a network drive.
_FILE_CHECK_INTERVAL_S = 3.0
_MEASUREMENT_TIMEOUT_S = 8.0


class Preflight:
    """Keeps the checks up to date and handles commands until the recording starts."""

    def __init__(
        self,
        rig: Rig,
        procedures: Procedures,
        study: Study,
        participant: Participant,
        plan: SessionPlan,
    ) -> None:
        self._rig = rig
        self._procedures = procedures
        self._study = study
        self._participant = participant
        self._plan = plan
        self._runner_type = get_runner_type(plan.design.settings)
        self._stimulus_checks = checks.check_stimulus_files(study, plan)
        self._file_checks: list[SessionCheck] = []
        self._next_file_check_s = self._next_refresh_s = 0.0

    def run(self, start_recording: Callable[[str], None]) -> None:
        """Run until `start_recording` succeeds. It gets the reason for overriding failed checks."""
        self._refresh_checks()
        self._rig.publisher.update(state=SessionState.CHECKING)
        handlers = {
            "prepare": self._prepare_participant,
            "start": lambda text: start_recording(self._authorize_start(text)),
        }
        while self._rig.event_log.recording is None:
            if lsl.now_s() > self._next_refresh_s:
                self._refresh_checks()
            self._rig.process_events({**self._procedures.handlers, **handlers})

    def _refresh_checks(self) -> None:
        study = self._study
        now_s = lsl.now_s()
        if now_s > self._next_file_check_s:
            self._participant = study.participants.find(self._participant.id) or self._participant
            self._file_checks = [*checks.check_participant(self._participant, self._plan)]
            self._file_checks += self._runner_type.check_protocol(study, self._plan)
            if study.settings.rig.backup_folder.strip():
                backup_error = describe_backup_problem(study)
                text = backup_error or "Its directory is ready."
                self._file_checks.append(
                    SessionCheck(name="Backup", passed=not backup_error, text=text)
                )
            self._next_file_check_s = now_s + _FILE_CHECK_INTERVAL_S
        rig_checks = [
            *checks.check_rig(self._rig, study, self._procedures.validation),
            checks.check_disk_space(self._rig, self._plan, self._runner_type.extra_bytes_per_s),
        ]
        self._rig.publisher.update(checks=[*self._file_checks, *self._stimulus_checks, *rig_checks])
        self._next_refresh_s = now_s + _REFRESH_INTERVAL_S

    def _prepare_participant(self, _: str) -> None:
        self._procedures.prepare()
        self._wait_for_measurements()

    def _wait_for_measurements(self) -> None:
        deadline_s = lsl.now_s() + _MEASUREMENT_TIMEOUT_S
        self._refresh_checks()
        while (
            any(check.passed is None for check in self._rig.publisher.status.checks)
            and lsl.now_s() < deadline_s
        ):
            self._rig.process_events()
            self._refresh_checks()

    def _authorize_start(self, reason: str) -> str:
        """Return the reason to store with the recording, or raise if it may not start."""
        self._next_file_check_s = 0.0  # Read the files again now.
        self._wait_for_measurements()
        if self._participant.screening.consent is False:
            raise GazewaveError(f"sub-{self._participant.id} has refused consent.")
        failed_checks = self._rig.publisher.status.failed_checks
        if failed_checks and not reason and not self._participant.simulated:
            failure_text = " ".join(f"{check.name}: {check.text}" for check in failed_checks)
            raise GazewaveError(f"{failure_text} Fix that, or give a reason for starting anyway.")
        names = format_list([check.name for check in failed_checks])
        return (reason or f"{names}, in a simulation.") if failed_checks else ""
