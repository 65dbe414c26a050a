"""The Train page's view of a scanpath run."""

from collections.abc import Callable
from pathlib import Path

from gazewave.core.formatting import format_list
from gazewave.gui.layouts import make_column
from gazewave.gui.page import Page
from gazewave.gui.train.curves import TrainCurves
from gazewave.gui.train.family import RunView
from gazewave.models.run_directory import RunState, ScanpathRun
from gazewave.workflows.scanpath.training import ScanpathFamily


class ScanpathRunView(RunView):
    """The learning curves of a scanpath run."""

    replay_label = "Replay scanpaths"

    def __init__(self, page: Page, on_job_state_changed: Callable[[], None]) -> None:
        super().__init__(page, on_job_state_changed)
        self.curves = TrainCurves()
        self.setLayout(make_column(self.curves))

    def show_run(self, run_directory: Path, is_busy: bool) -> list[str]:
        """Plot the run in `run_directory`, and describe it, with its scores unless `is_busy`."""
        run = ScanpathRun(run_directory)
        record = run.record
        log = run.read_log()
        state = None if is_busy else run.state
        scores = run.read_scores() if state is RunState.FINISHED else {}
        self.curves.draw(log, record.settings.epochs, scores, record.is_irl)
        held_out_text = f", holding out {format_list(record.left_out)}" if record.left_out else ""
        lines = [
            f"{record.model} on {len(record.training_trials)} {record.data} trials{held_out_text}."
        ]
        if state is RunState.STOPPED:
            lines.append(f"Stopped after {len(log)} of {record.settings.epochs} epochs.")
        return [*lines, *ScanpathFamily.format_scores(scores)]
