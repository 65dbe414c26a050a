"""Execute a sweep's jobs, in local processes or on Slurm."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing

from gazewave.core.errors import GazewaveError
from gazewave.jobs.pool import map_in_processes
from gazewave.jobs.slurm import INTERRUPTED_STATES, SlurmJob, SlurmQueue, SlurmSettings
from gazewave.study.layout import Study
from gazewave.workflows._workers import acquire_lock, get_max_worker_count
from gazewave.workflows.sweep.job import SweepJob, SweepJobState, get_job_progress, run_sweep_job

_WORKER_MEMORY_BYTES = 2 * 1024**3
_CALLBACK_INTERVAL_S = 0.25
_MIN_POLL_INTERVAL_S = 1.0
_MAX_POLL_INTERVAL_S = 30.0
# The interval between queries of Slurm grows by this fraction of the elapsed time.
_POLL_BACKOFF_FRACTION = 0.05
_UNINFORMATIVE_PENDING_REASONS = {"", "None", "Dependency"}
_MAX_SUBMISSION_COUNT = 4
_RUNNABLE_STATES = (SweepJobState.NEW, SweepJobState.STOPPED)
# Called frequently with a status message, which may be empty. It may raise `Cancelled`.
StatusCallback = Callable[[str], None]


def run_jobs_locally(
    study: Study, jobs: Sequence[SweepJob], worker_count: int | None, on_status: StatusCallback
) -> None:
    """Train `jobs` in up to `worker_count` processes, until each has finished or failed.

    A job that another sweep is training is waited for, and taken over if that sweep stops.
    """
    log_file = study.get_log_path("jobs")
    while incomplete := _list_incomplete_jobs(jobs):
        jobs = [job for job, _ in incomplete]
        runnable_jobs = [job for job, state in incomplete if state in _RUNNABLE_STATES]
        calls = [{"job_values": job.to_json()} for job in runnable_jobs]
        process_count = worker_count or get_max_worker_count(study, _WORKER_MEMORY_BYTES)
        with closing(map_in_processes(run_sweep_job, calls, process_count, log_file)) as results:
            for result in results:
                if result and result.value is None:
                    crash_message = (
                        f"Its process ended, perhaps for lack of memory. See {log_file}."
                    )
                    runnable_jobs[result.call_index].record_failure(crash_message)
                on_status("")
        if not runnable_jobs:
            _sleep_with_callback(_MIN_POLL_INTERVAL_S, on_status, "")


class SlurmSweepExecutor:
    """Submits a sweep's jobs to Slurm, monitors them and resubmits interrupted ones."""

    def __init__(self, queue: SlurmQueue, settings: SlurmSettings) -> None:
        self._queue = queue
        self._settings = settings
        # The Slurm jobs that were active at the last poll, by run identity.
        self.slurm_jobs = {
            identity: slurm_job
            for identity, slurm_job in queue.list_jobs().items()
            if slurm_job.is_active
        }
        self._submission_counts = Counter[str]()
        self._cancelled_identities = set[str]()
        self.submission_error = ""

    def run(self, jobs: Sequence[SweepJob], wait: bool, on_status: StatusCallback) -> None:
        """Submit `jobs` and, if `wait` is set, poll until they end.

        Jobs that are already queued are monitored, whichever process submitted them.
        """
        start_s = time.monotonic()
        # The lock prevents two sweeps from both submitting the same job.
        lock_file = self._queue.owner_directory / "derivatives" / "sweeps" / "slurm.lock"
        while True:
            with acquire_lock(lock_file, lambda: on_status("Another sweep is submitting")):
                try:
                    jobs = self._poll_and_submit(jobs, on_status)
                    status_message = self.submission_error or self._format_pending_reasons()
                except GazewaveError as error:
                    # Jobs keep running while Slurm's controller restarts.
                    if not (wait and self.slurm_jobs):
                        raise
                    status_message = str(error)
            if not (jobs and wait):
                return
            backoff_s = (time.monotonic() - start_s) * _POLL_BACKOFF_FRACTION
            interval_s = min(_MIN_POLL_INTERVAL_S + backoff_s, _MAX_POLL_INTERVAL_S)
            _sleep_with_callback(interval_s, on_status, status_message)

    def _poll_and_submit(
        self, jobs: Sequence[SweepJob], on_status: StatusCallback
    ) -> list[SweepJob]:
        """Submit each of `jobs` that has no Slurm job, and return those still to be waited for."""
        # Read the queue before the files, so that a job that ends in between is not missed.
        latest_jobs = self._queue.list_jobs()
        previously_active = self.slurm_jobs
        self.slurm_jobs = {
            identity: slurm_job
            for identity, slurm_job in latest_jobs.items()
            if slurm_job.is_active
        }
        for job in jobs:
            if job.identity in self.slurm_jobs:
                continue
            if (state := job.state) is SweepJobState.FINISHED:
                self._queue.delete_job_files(job.identity)
            elif state in _RUNNABLE_STATES and job.identity in previously_active:
                self._handle_early_exit(job, latest_jobs.get(job.identity))
        incomplete = {job.identity: (job, state) for job, state in _list_incomplete_jobs(jobs)}
        self.submission_error = ""
        for identity, (job, state) in incomplete.items():
            if (
                state in _RUNNABLE_STATES
                and identity not in self.slurm_jobs
                and identity not in self._cancelled_identities
            ):
                try:
                    self._submit(job)
                except GazewaveError as error:
                    # Most clusters limit the jobs per user, so a later submission may succeed.
                    if not self.slurm_jobs:
                        raise
                    self.submission_error = str(error)
                    break
                on_status("Submitting")
        awaited_identities = (
            incomplete.keys() - self._cancelled_identities
        ) | self.slurm_jobs.keys()
        return [job for job in jobs if job.identity in awaited_identities]

    def _handle_early_exit(self, job: SweepJob, slurm_job: SlurmJob | None) -> None:
        """Mark `job` as cancelled or failed, unless resubmitting it may succeed."""
        identity = job.identity
        if slurm_job and slurm_job.state == "CANCELLED":
            self._cancelled_identities.add(identity)
        elif slurm_job and slurm_job.state not in (*INTERRUPTED_STATES, "COMPLETED"):
            hint = "Raise memory_gb under [slurm]. " if slurm_job.state == "OUT_OF_MEMORY" else ""
            log_file = self._queue.get_log_path(identity, slurm_job)
            job.record_failure(
                f"Slurm job {slurm_job.id} ended as {slurm_job.state}. {hint}See {log_file}."
            )
        elif self._submission_counts[identity] >= _MAX_SUBMISSION_COUNT:
            job.record_failure(
                f"{self._submission_counts[identity]} Slurm jobs ended before the run did."
            )

    def _submit(self, job: SweepJob) -> None:
        dependency = self.slurm_jobs.get(job.predictor.identity) if job.predictor else None
        self.slurm_jobs[job.identity] = self._queue.submit(
            job.identity,
            run_sweep_job,
            get_job_progress,
            {"job_values": job.to_json()},
            self._settings,
            dependency,
        )
        self._submission_counts[job.identity] += 1

    def _format_pending_reasons(self) -> str:
        """Return Slurm's reasons if all jobs are pending, which may show that none can start."""
        reasons = {slurm_job.reason for slurm_job in self.slurm_jobs.values()}
        reasons -= _UNINFORMATIVE_PENDING_REASONS
        are_all_pending = all(
            slurm_job.state == "PENDING" for slurm_job in self.slurm_jobs.values()
        )
        return (
            f"Slurm waits for: {', '.join(sorted(reasons))}" if are_all_pending and reasons else ""
        )


def _list_incomplete_jobs(jobs: Sequence[SweepJob]) -> list[tuple[SweepJob, SweepJobState]]:
    """Return the jobs that have neither finished nor failed, each with its state.

    Predictors come first and the policies that need them last, to minimize waiting.
    """
    predictor_identities = {job.predictor.identity for job in jobs if job.predictor}
    sorted_jobs = sorted(
        jobs, key=lambda job: (job.identity not in predictor_identities, bool(job.predictor))
    )
    states = ((job, job.state) for job in sorted_jobs)
    return [
        (job, state)
        for job, state in states
        if state not in (SweepJobState.FINISHED, SweepJobState.FAILED)
    ]


def _sleep_with_callback(duration_s: float, on_status: StatusCallback, status_message: str) -> None:
    end_s = time.monotonic() + duration_s
    while time.monotonic() < end_s:
        time.sleep(_CALLBACK_INTERVAL_S)
        on_status(status_message)
