"""Compute the Replay page's heatmaps in a child process, which keeps torch out of the GUI."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PySide6.QtCore import Signal

from gazewave.core.files import create_temporary_directory
from gazewave.core.scanpath import Scanpath
from gazewave.gui.job_bar import JobBar
from gazewave.jobs.job import Job, JobState
from gazewave.study.layout import Study
from gazewave.workflows.scanpath.replay.heatmaps import (
    MAX_FIXATION_COUNT,
    HeatmapArrays,
    write_heatmaps,
)

# Starting a job takes longer than one trial's maps, so neighbouring trials are included.
_MAX_TRIALS_PER_JOB = 20


class HeatmapLoader(JobBar):
    """Load heatmaps in a background job, and cache the latest batch."""

    # The argument is the error message, or "" if there was none.
    job_finished = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.clear_cache()

    def clear_cache(self) -> None:
        """Discard the cached heatmaps."""
        self._cached_request: object = None
        self._cached_trial_keys: list[str] = []
        self._cached_maps: HeatmapArrays = {}

    def request_maps(
        self,
        study: Study,
        runs: list[str],
        heatmap_name: str,
        trials: Sequence[Scanpath],
        trial_index: int,
    ) -> HeatmapArrays:
        """Return the cached `heatmap_name` maps of `runs` if they include `trials[trial_index]`.

        Otherwise start a job and return no maps; `job_finished` follows.
        """
        if (
            self._cached_request == (runs, heatmap_name)
            and trials[trial_index].key in self._cached_trial_keys
        ):
            return self._cached_maps
        if self.job is None:
            nearest_trials = [
                trials[index]
                for index in sorted(range(len(trials)), key=lambda index: abs(index - trial_index))
            ]
            cumulative_fixations = np.cumsum(
                [len(trial) for trial in nearest_trials[:_MAX_TRIALS_PER_JOB]]
            )
            trial_count = max(1, int((cumulative_fixations <= MAX_FIXATION_COUNT).sum()))
            trial_keys = [trial.key for trial in nearest_trials[:trial_count]]
            cleanup = ExitStack()
            output_path = cleanup.enter_context(create_temporary_directory()) / "maps.npz"

            def on_finished(job: Job) -> None:
                with cleanup:
                    self._load_result(job, output_path, (runs, heatmap_name), trial_keys)

            arguments = {
                "runs": runs,
                "keys": trial_keys,
                "heat": heatmap_name,
                "out": str(output_path),
            }
            self.start_job(
                write_heatmaps,
                study.get_log_path("jobs"),
                on_finished,
                study=str(study.root),
                **arguments,
            )
            self.status_label.setText("Loading the model for its heatmaps")
        return {}

    def _load_result(
        self, job: Job, output_path: Path, request: object, trial_keys: list[str]
    ) -> None:
        if job.state is JobState.DONE:
            with np.load(output_path, allow_pickle=False) as file:
                self._cached_request = request
                self._cached_trial_keys = trial_keys
                self._cached_maps = dict(file)
            self.job_finished.emit("")
        else:
            self.job_finished.emit(
                job.error if job.state is JobState.FAILED else "The heatmap job was cancelled."
            )
