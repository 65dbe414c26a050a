"""Train a grid of models, settings, seeds and folds, and collect the scores."""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, TypedDict, cast

from gazewave.core.errors import Cancelled, GazewaveError, format_error
from gazewave.core.files import write_json, write_table
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.jobs.slurm import SlurmJob, SlurmQueue
from gazewave.reports.sweep_table import Row, extract_metrics, format_state_counts, summarize_sweep
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import EXPORT, ProvenanceLog
from gazewave.workflows._arguments import PathOrStudy, format_setting_value, resolve_path
from gazewave.workflows._workers import validate_worker_count
from gazewave.workflows.study.lifecycle import open_study
from gazewave.workflows.sweep.executors import SlurmSweepExecutor, run_jobs_locally
from gazewave.workflows.sweep.grid import is_setting_relevant, read_grid
from gazewave.workflows.sweep.job import SweepJobState
from gazewave.workflows.sweep.plan import SweepEntry, SweepPlanner

_MIN_POLL_INTERVAL_S = 1.0
# The maximum fraction of time that is spent reading the files of a large sweep.
_MAX_POLLING_FRACTION = 0.05
# The table shows these as the grid wrote them, not as the run's record resolved them.
_UNRESOLVED_SETTINGS = ("leave_out", "leave_out_slides", "predictor", "beliefs")


class SweepResult(TypedDict):
    """The result of `sweep`."""

    rows: list[Row]
    columns: list[str]
    means: list[Row]
    states: dict[str, int]
    notes: list[str]
    # None for a dry run.
    table: str | None
    # The formatted cells of `runs` and of any `means`, each with a header row.
    words: dict[str, Any]
    text: str


def sweep(
    study: PathOrStudy,
    grid: PathOrStudy,
    on: str = "local",
    workers: int | None = None,
    dry_run: bool = False,
    wait: bool = True,
    progress: Progress = ignore_progress,
) -> SweepResult:
    """Train every unfinished run of a grid.

    A run that fails raises no exception: its row has the `error`. Slurm jobs continue if this call
    is interrupted, or if it does not `wait`.

    Parameters
    ----------
    study : path or Study
        The study. For a scanpath model, it is preprocessed first if necessary.
    grid : path
        A TOML file of models, settings, seeds and folds.
    on : {"local", "slurm"}
        Where to train.
    workers : int, optional
        The number of local processes. The default is what the cores and memory allow. Only for
        "local".
    dry_run : bool
        If True, only report the state of each run.
    wait : bool
        If False, return once the Slurm jobs are submitted. Only for "slurm".
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    SweepResult
        `rows`: one for each run. `means`: the scores averaged over seeds and folds. `states`: the
        number of runs in each state. `table`: the TSV file's path, or None for a dry run.
        `columns`: its column names. `words`: the formatted cells. `notes`, and `text` for printing.

    Raises
    ------
    GazewaveError
        If the grid is invalid or does not fit the study's data, `workers` or `wait` does not apply
        to `on`, or Slurm is unavailable.
    """
    opened_study = open_study(study)
    grid_path = resolve_path(grid)
    on = on.strip().lower()
    _validate_options(on, workers, wait)
    sweep_grid = read_grid(grid_path)
    slurm_executor = (
        SlurmSweepExecutor(SlurmQueue(opened_study.root, grid_path.stem), sweep_grid.slurm)
        if on == "slurm"
        else None
    )
    planner = SweepPlanner(opened_study, progress)
    try:
        entries = planner.plan_entries(sweep_grid.points)
    except GazewaveError as error:
        raise GazewaveError(f"{grid_path}: {error}") from None
    monitor = _SweepMonitor(
        planner, grid_path, entries, [*sweep_grid.notes, *planner.notes], slurm_executor
    )
    if dry_run:
        return monitor.collect_result()

    planner.prepare_shared_inputs(
        [entry for entry in entries if entry.job.state is not SweepJobState.FINISHED]
    )
    jobs = [entry.job for entry in entries]
    for job in jobs:
        job.clear_failure()
    try:
        if slurm_executor:
            slurm_executor.run(jobs, wait, monitor.report_progress)
            if slurm_executor.submission_error:
                monitor.notes.append(f"{slurm_executor.submission_error} Sweep again for the rest.")
        else:
            run_jobs_locally(opened_study, jobs, workers, monitor.report_progress)
    except Cancelled, KeyboardInterrupt:
        monitor.save_result()
        raise
    return monitor.save_result()


def cancel_sweep(
    study: PathOrStudy, grid: PathOrStudy, progress: Progress = ignore_progress
) -> int:
    """Cancel the Slurm jobs of a sweep.

    Parameters
    ----------
    study : path or Study
        The study.
    grid : path
        The sweep's TOML file. Jobs are matched by its file name.
    progress : callable
        Not called. It lets the function run as a background job.

    Returns
    -------
    int
        The number of jobs cancelled.

    Raises
    ------
    GazewaveError
        If Slurm is unavailable.
    """
    return SlurmQueue(open_study(study).root, resolve_path(grid).stem).cancel()


def get_status_path(study: Study, grid: Path) -> Path:
    """Return the file in which `sweep` stores its interim result for `grid`, for the GUI."""
    return study.root / "derivatives" / "sweeps" / f"{grid.stem}.json"


def _validate_options(on: str, workers: int | None, wait: bool) -> None:
    if on not in ("local", "slurm"):
        raise GazewaveError(f"A sweep runs on local or on slurm, not on {on!r}.")
    validate_worker_count(workers)
    if on == "slurm" and workers is not None:
        raise GazewaveError("--workers is for --on local. Slurm decides how many jobs run at once.")
    if on == "local" and not wait:
        raise GazewaveError("--no-wait is for --on slurm. Local runs end with the sweep.")


class _SweepMonitor:
    """The state of a sweep's runs, read from their files and from Slurm's queue."""

    def __init__(
        self,
        planner: SweepPlanner,
        grid: Path,
        entries: list[SweepEntry],
        notes: list[str],
        slurm_executor: SlurmSweepExecutor | None,
    ) -> None:
        study = planner.study
        self._planner = planner
        self.table_path = study.sweeps_directory / f"{grid.stem}.tsv"
        self.notes = notes
        self._status_path = get_status_path(study, grid)
        self._entries = entries
        self._slurm_executor = slurm_executor
        self._progress = planner.progress
        setting_names = dict.fromkeys(name for entry in entries for name in entry.grid_settings)
        self._setting_names = [name for name in setting_names if name not in ("data", "game")]
        self._finished_rows: dict[str, Row] = {}
        self._saved_rows: list[Row] = []
        self._next_poll_s = 0.0
        self._step = Step(0, 1, "")

    def report_progress(self, status_message: str) -> None:
        """Poll and save the result if a poll is due, then report progress with `status_message`."""
        if (start_s := time.monotonic()) >= self._next_poll_s:
            rows = self.save_result(only_if_changed=True)["rows"]
            completed_runs = sum(
                1 if row["state"] == SweepJobState.FAILED else row["epochs_done"] / row["of_epochs"]
                for row in rows
            )
            self._step = Step(
                completed_runs,
                len(rows),
                format_state_counts(Counter(row["state"] for row in rows)),
            )
            self._next_poll_s = start_s + max(
                _MIN_POLL_INTERVAL_S, (time.monotonic() - start_s) / _MAX_POLLING_FRACTION
            )
        label = f"{self._step.label}. {status_message}" if status_message else self._step.label
        self._progress(self._step._replace(label=label))

    def collect_result(self, table_path: Path | None = None) -> SweepResult:
        """Return the current result, which names `table_path` as its table."""
        slurm_jobs = self._slurm_executor.slurm_jobs if self._slurm_executor else {}
        rows = [
            self._finished_rows.get(entry.job.name) or self._make_row(entry, slurm_jobs)
            for entry in self._entries
        ]
        conditions = [entry.condition for entry in self._entries]
        summary = summarize_sweep(rows, conditions, self._setting_names, self.notes, table_path)
        return cast(SweepResult, summary)

    def save_result(self, only_if_changed: bool = False) -> SweepResult:
        """Write the current result to the status file and the TSV table, and return it."""
        result = self.collect_result(self.table_path)
        if not self._saved_rows:  # The first save.
            participant_keys = self._planner.get_participant_keys(self._entries)
            ProvenanceLog(self._planner.study.root).append(
                EXPORT, self.table_path, participant_keys
            )
        if not (only_if_changed and result["rows"] == self._saved_rows):
            self._saved_rows = rows = result["rows"]
            # On Windows, a spreadsheet or the GUI may have the files open. The next poll retries.
            with suppress(PermissionError) if only_if_changed else nullcontext():
                write_json(self._status_path, result, indent=None)
                write_table(self.table_path, result["columns"], rows)
        return result

    def _make_row(self, entry: SweepEntry, slurm_jobs: Mapping[str, SlurmJob]) -> Row:
        job = entry.job
        record = entry.record
        state = job.state
        error = job.error if state is SweepJobState.FAILED else None
        metrics = {}
        if state is SweepJobState.FINISHED:
            try:
                job.validate_run_directory()
                metrics = extract_metrics(job.run.read_scores(), job.run.directory)
            except (GazewaveError, OSError) as read_error:
                state = SweepJobState.FAILED
                error = format_error(read_error)
        elif state in (SweepJobState.NEW, SweepJobState.STOPPED) and job.identity in slurm_jobs:
            is_running = slurm_jobs[job.identity].state == "RUNNING"
            state = SweepJobState.TRAINING if is_running else SweepJobState.QUEUED
        settings = record.settings.model_dump(mode="json")
        settings |= {
            name: value
            for name, value in entry.grid_settings.items()
            if name in _UNRESOLVED_SETTINGS
        }
        settings = {
            name: value
            for name, value in settings.items()
            if is_setting_relevant(name, job.model, settings.get("gaze"))
        }
        row = {
            "model": record.model,
            "serves_policies": entry.is_auxiliary,
            "data": record.data,
            "simulated": record.simulated,
            **{name: format_setting_value(settings.get(name)) for name in self._setting_names},
            "seed": job.seed,
            "fold": entry.fold,
            "folds": entry.fold_count,
            "state": str(state),
            "epochs_done": job.count_completed_epochs(),
            "of_epochs": entry.epoch_count,
            **metrics,
            "run": job.name,
            "error": error,
        }
        if state is SweepJobState.FINISHED:
            self._finished_rows[job.name] = row
        return row
