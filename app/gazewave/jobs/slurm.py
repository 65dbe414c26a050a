"""Run function calls as Slurm jobs, through submitit.

submitit only submits and requeues. Jobs are identified by their names in the queue, and return
results through files. So no pickle is read back here, and no stored job list can become stale.
"""

import hashlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from platformdirs import user_data_path
from pydantic import ConfigDict, Field, field_validator

from gazewave.core.errors import GazewaveError
from gazewave.core.settings import Settings
from gazewave.core.text import decode_recorded_text
from gazewave.jobs.pool import SINGLE_THREAD_ENVIRONMENT

_PROGRAMS = ("sbatch", "srun", "squeue", "scancel", "scontrol", "sinfo")
_COMMAND_TIMEOUT_S = 60
# How long before its time limit a job is signalled to requeue itself.
_MAX_SIGNAL_DELAY_S = 90
_SIGNAL_DELAY_S_PER_LIMIT_MINUTE = 10
# A job fails after this many consecutive requeues without progress.
_MAX_STALL_COUNT = 3
_MINUTES_BY_UNIT = {"d": 1440, "h": 60, "m": 1}
# In these states Slurm ended the job, through no fault of the job.
INTERRUPTED_STATES = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
_TERMINAL_STATES = (
    *INTERRUPTED_STATES,
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "OUT_OF_MEMORY",
    "DEADLINE",
)
_NUMBER_PATTERN = r"(\d+(?:\.\d+)?)\s*"

# Line breaks are excluded, so that a value cannot escape from its #SBATCH line.
_SbatchValue = Annotated[str, Field(pattern=r"^[\w.,:@&|*+=/()\[\]-]{1,200}$")]


class SlurmSettings(Settings):
    """The resources that each job requests.

    No setting takes a command or a path, because a shared grid file must not be able to run code.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    partition: _SbatchValue | None = None
    account: _SbatchValue | None = None
    qos: _SbatchValue | None = None
    constraint: _SbatchValue | None = None
    exclude: _SbatchValue | None = None
    gres: _SbatchValue | None = None
    gpus: int = Field(0, ge=0, le=16)
    cpus: int = Field(1, ge=1, le=256)
    memory_gb: float | None = Field(None, gt=0, le=100_000)
    time_min: int = Field(120, ge=1, le=100_000)

    @field_validator("time_min", mode="before")
    @classmethod
    def _parse_minutes(cls, value: Any) -> Any:
        """Accept sbatch's time formats, except `2:30`, which could mean hours or minutes."""
        text = str(value).strip().lower()
        if clock_match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
            days, hours, minutes, seconds = (int(part or 0) for part in clock_match.groups())
            whole_minutes = _MINUTES_BY_UNIT["d"] * days + _MINUTES_BY_UNIT["h"] * hours + minutes
            return whole_minutes + 1 if seconds else whole_minutes
        if unit_match := re.fullmatch(_NUMBER_PATTERN + r"(d|h|m)(?:ays?|ours?|in|inutes?)?", text):
            return round(float(unit_match[1]) * _MINUTES_BY_UNIT[unit_match[2]])
        if isinstance(value, str) and not text.isdecimal():
            raise ValueError('give minutes, or a time such as "4h" or "04:00:00"')
        return value

    @field_validator("memory_gb", mode="before")
    @classmethod
    def _parse_gigabytes(cls, value: Any) -> Any:
        unit_match = re.fullmatch(_NUMBER_PATTERN + "([gm])b?", str(value).strip().lower())
        return float(unit_match[1]) / {"g": 1, "m": 1024}[unit_match[2]] if unit_match else value


class SlurmJob(NamedTuple):
    """A job as `squeue` lists it."""

    id: str
    state: str
    # Slurm's reason code for a pending job.
    reason: str = ""

    @property
    def is_active(self) -> bool:
        """Whether the job is pending or running."""
        return self.state not in _TERMINAL_STATES


class _QueueEntry(NamedTuple):
    group_hash: str
    key: str
    job: SlurmJob


@dataclass(frozen=True)
class SlurmQueue:
    """The Slurm jobs of one `owner_directory`. The jobs of a `group` can be cancelled together.

    A job's `key` is the caller's name for the work, and stays the same when it is resubmitted.
    """

    owner_directory: Path
    group: str

    def list_jobs(self) -> dict[str, SlurmJob]:
        """Return each key's active job, or else its newest, in any group.

        Slurm lists an ended job for only a few minutes.
        """
        entries = sorted(
            self._query_queue(), key=lambda entry: (entry.job.is_active, int(entry.job.id))
        )
        return {entry.key: entry.job for entry in entries}

    def submit(
        self,
        key: str,
        function: Callable[..., Any],
        get_progress: Callable[..., Any],
        arguments: dict[str, Any],
        settings: SlurmSettings,
        dependency: SlurmJob | None = None,
    ) -> SlurmJob:
        """Submit `function(**arguments)` as the job `key`, to start after `dependency` has ended.

        At a time limit the job is requeued, as long as `get_progress(**arguments)` keeps changing.
        """
        import submitit

        self.delete_job_files(key)
        _get_spool_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        job_directory = self._get_job_directory(key)
        executor = submitit.SlurmExecutor(
            job_directory,
            max_num_timeout=sys.maxsize,
            # -P keeps the working directory, which may be an untrusted study, off the import path.
            python=f"{shlex.quote(sys.executable)} -P",
        )
        executor.update_parameters(
            **settings.model_dump(exclude={"gpus", "cpus", "memory_gb", "time_min"}),
            job_name=(
                f"gazewave-{_hash_name(self.owner_directory.resolve())}-{_hash_name(self.group)}-{key}"
            ),
            time=settings.time_min,
            signal_delay_s=min(
                _MAX_SIGNAL_DELAY_S, settings.time_min * _SIGNAL_DELAY_S_PER_LIMIT_MINUTE
            ),
            cpus_per_task=settings.cpus,
            gpus_per_node=settings.gpus or None,
            mem=settings.memory_gb and f"{round(settings.memory_gb * 1024)}M",
            dependency=dependency and f"afterany:{dependency.id}",
            wckey=None,
            stderr_to_stdout=True,
            additional_parameters={"requeue": True, "chdir": job_directory},
            setup=[f"export {name}={value}" for name, value in SINGLE_THREAD_ENVIRONMENT.items()],
        )
        try:
            # submitit prints a submission error as well as raising it.
            with _hide_slurm_variables(), redirect_stderr(io.StringIO()):
                job = executor.submit(_RequeueableCall(function, get_progress, arguments))
        except (submitit.core.utils.FailedJobError, RuntimeError) as error:
            self.delete_job_files(key)
            raise GazewaveError(
                f"Slurm refused the job: {_format_slurm_error(str(error))}"
            ) from None
        return SlurmJob(job.job_id, "PENDING")

    def cancel(self) -> int:
        """Cancel the group's jobs and return their count, once they end or the timeout expires."""
        if job_ids := self._list_active_group_job_ids():
            # Cancel the newest first. Otherwise a job would start when its dependency is cancelled.
            _run_slurm_command("scancel", "--quiet", *sorted(job_ids, key=int, reverse=True))
        deadline_s = time.monotonic() + _COMMAND_TIMEOUT_S
        while job_ids & self._list_active_group_job_ids() and time.monotonic() < deadline_s:
            time.sleep(1)
        return len(job_ids)

    def get_log_path(self, key: str, job: SlurmJob) -> Path:
        """Return the path of the output of `job`, which was submitted as `key`."""
        return self._get_job_directory(key) / f"{job.id}_0_log.out"

    def delete_job_files(self, key: str) -> None:
        """Delete the script, pickle and log of the job `key`."""
        shutil.rmtree(self._get_job_directory(key), ignore_errors=True)

    def _list_active_group_job_ids(self) -> set[str]:
        group_hash = _hash_name(self.group)
        return {
            entry.job.id
            for entry in self._query_queue()
            if entry.group_hash == group_hash and entry.job.is_active
        }

    def _get_job_directory(self, key: str) -> Path:
        return _get_spool_directory() / f"{_hash_name(self.owner_directory.resolve())}-{key}"

    def _query_queue(self) -> list[_QueueEntry]:
        text = _run_slurm_command(
            "squeue", "--me", "--noheader", "--all", "--states=all", "--format=%i|%T|%j|%r"
        )
        owner_hash = _hash_name(self.owner_directory.resolve())
        line_pattern = rf"^(\d+)\|(\w+)\|gazewave-{owner_hash}-(\w+)-(\w+)\|(.*)$"
        return [
            _QueueEntry(group, key, SlurmJob(job_id, state, reason))
            for job_id, state, group, key, reason in re.findall(line_pattern, text, re.MULTILINE)
        ]


def list_partitions(timeout_s: float = _COMMAND_TIMEOUT_S) -> list[str]:
    """Return the partition names. Raise `GazewaveError` if Slurm does not answer in `timeout_s`."""
    return _run_slurm_command("sinfo", "--noheader", "--format=%R", timeout_s=timeout_s).split()


@dataclass
class _RequeueableCall:
    """A call that submitit requeues until it stops making progress."""

    function: Callable[..., Any]
    get_progress: Callable[..., Any]
    arguments: dict[str, Any]
    initial_progress: Any = None
    stall_count: int = 0

    def __call__(self) -> None:
        self.initial_progress = self.get_progress(**self.arguments)
        self.function(**self.arguments)

    def checkpoint(self) -> Any:
        """Requeue the call. submitit calls this mid-call, before a timeout or preemption."""
        from submitit.helpers import DelayedSubmission

        if self.get_progress(**self.arguments) == self.initial_progress:
            self.stall_count += 1
        else:
            self.stall_count = 0
        if self.stall_count >= _MAX_STALL_COUNT:
            raise GazewaveError(
                f"Slurm stopped it {self.stall_count} times before it reached its next checkpoint. "
                "Raise time_min under [slurm]."
            )
        return DelayedSubmission(self)


def _get_spool_directory() -> Path:
    """Return a per-user directory. It is never in a study, because a job unpickles its files."""
    return user_data_path("gazewave") / "slurm"


def _hash_name(name: object) -> str:
    return hashlib.sha256(os.fsencode(str(name))).hexdigest()[:8]


def _run_slurm_command(*command: str, timeout_s: float = _COMMAND_TIMEOUT_S) -> str:
    if missing := next((name for name in _PROGRAMS if not shutil.which(name)), None):
        raise GazewaveError(
            f"This computer has no Slurm: there is no {missing}. Sweep on a cluster's login node, "
            "or on this computer's cores (--on local)."
        )
    try:
        with _hide_slurm_variables():
            process = subprocess.run(command, capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        raise GazewaveError(f"Slurm did not answer within {timeout_s:.0f} s.") from None
    if process.returncode:
        reason = _format_slurm_error(decode_recorded_text(process.stderr))
        raise GazewaveError(f"Slurm cannot be reached: {reason}")
    return decode_recorded_text(process.stdout)


def _format_slurm_error(stderr_text: str) -> str:
    lines = (
        re.sub(r"^\w+: (error|fatal): ", "", line).rstrip(".") for line in stderr_text.splitlines()
    )
    return f"{'; '.join(filter(None, lines))}."


@contextmanager
def _hide_slurm_variables() -> Iterator[None]:
    """Unset the variables that would rename or hide jobs, or bind them to an enclosing job."""
    enclosing_job_prefixes = ("SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ()
    prefixes = ("SQUEUE_", "SCANCEL_", "SBATCH_JOB_NAME", *enclosing_job_prefixes)
    names = [
        name
        for name in os.environ
        if name.startswith(prefixes) and not name.startswith("SLURM_CONF")
    ]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
