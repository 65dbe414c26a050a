"""The Train page's view of an Atari run, with the actions for a finished one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gazewave import api
from gazewave.core.formatting import format_count
from gazewave.gui.atari.curves import AtariCurves
from gazewave.gui.command_line import format_command
from gazewave.gui.file_dialogs import ask_open_file, ask_save_path, format_output_options
from gazewave.gui.layouts import STRETCH, make_column, make_panel, make_row
from gazewave.gui.page import Page, ReplayTarget
from gazewave.gui.train.family import RunView
from gazewave.gui.widgets import make_button, make_label, make_spin_box, set_properties
from gazewave.jobs.job import Job, JobState
from gazewave.models.atari.run import AtariRun
from gazewave.models.atari.settings import MAX_EPISODE_COUNT
from gazewave.models.run_directory import RunState
from gazewave.reports.atari.scores import describe_atari_scores, describe_rollouts
from gazewave.workflows.atari.runs import write_predictions
from gazewave.workflows.training import MAX_SEED

_LEGEND_TEXT = "● Training   ■ Held out (dashed). Each point is computed on a sample of the frames."


class AtariRunView(RunView):
    """The learning curves of an Atari run, and buttons for rollouts and predictions."""

    replay_label = "Replay heatmaps"

    def __init__(self, page: Page, on_job_state_changed: Callable[[], None]) -> None:
        super().__init__(page, on_job_state_changed)
        self._run: AtariRun | None = None
        self.curves = AtariCurves()
        self.game_count_box = set_properties(
            make_spin_box(minimum=1, maximum=MAX_EPISODE_COUNT, value=30),
            suffix=" games",
            accessibleName="Games",
        )
        self.seed_box = set_properties(
            make_spin_box(minimum=0, maximum=MAX_SEED, value=1),
            prefix="seed ",
            accessibleName="Seed",
        )
        self.seed_box.setMaximumWidth(100)
        self.rollout_button = make_button("Run rollouts", self._run_rollouts)
        self.watch_button = make_button("Watch the agent", self._watch_agent)
        self.predict_button = make_button("Predict on a trial file…", self._predict_on_file)
        self._policy_panel = make_panel(
            make_row(self.watch_button, self.rollout_button, self.game_count_box, self.seed_box)
        )
        self._action_bar = make_panel(make_row(self._policy_panel, STRETCH, self.predict_button))
        layout = make_column(self._action_bar)
        layout.addWidget(self.curves, 1)
        layout.addWidget(make_label(_LEGEND_TEXT))
        self.setLayout(layout)

    def show_run(self, run_directory: Path, is_busy: bool) -> list[str]:
        """Plot the run in `run_directory`, and describe it. `is_busy` disables the actions."""
        run = AtariRun(run_directory)
        self._run = run
        record = run.record
        log = run.read_log()
        state = run.state
        self._action_bar.setVisible(state is RunState.FINISHED)
        self._action_bar.setEnabled(not is_busy)
        self._policy_panel.setVisible(record.is_policy)
        predictor_epoch_count = (
            getattr(record.settings, "predictor_epochs", 0) if record.has_predictor else 0
        )
        predictor_log = run.predictor.read_log() if record.has_predictor else []
        # A predictor that was trained separately may have any number of epochs.
        if predictor_log and run.predictor.state is RunState.FINISHED:
            predictor_epoch_count = len(predictor_log)
        self.curves.draw(record, log, predictor_epoch_count, predictor_log)
        held_out_count = sum(segment.frame_count for segment in record.left_out)
        frames_text = format_count(sum(segment.frame_count for segment in record.training), "frame")
        preset = ", using the paper's preset" if record.settings.preset == "paper" else ""
        lines = [
            f"{record.method} on {frames_text} of {record.data}, holding out {held_out_count:,}, "
            f"with seed {record.seed}{preset}."
        ]
        if state is RunState.FINISHED:
            lines += describe_atari_scores(run.read_scores())
        elif state is RunState.STOPPED and not is_busy:
            lines.append(f"Stopped after {len(log)} of {record.settings.total_epoch_count} epochs.")
        return lines

    def _watch_agent(self) -> None:
        assert self._run
        target = ReplayTarget("atari", self._run.directory, shows_agent=True)
        self._page.workspace.page_requested.emit("Replay", target)

    def _run_rollouts(self) -> None:
        assert self._run
        run_directory = str(self._run.directory)
        game_count = self.game_count_box.value()
        seed = self.seed_box.value()

        def format_result(result: dict[str, Any]) -> str:
            return describe_rollouts(result, result["game"], result["simulated"])

        command = format_command("rollout", run_directory, "--episodes", game_count, "--seed", seed)
        self._start_job(
            command, api.rollout, format_result, run=run_directory, episodes=game_count, seed=seed
        )

    def _predict_on_file(self) -> None:
        assert self._run
        run_directory = str(self._run.directory)
        study = self._page.workspace.study
        if not (
            trial_path := ask_open_file(self, "Predict on a trial", "Atari-HEAD trials (*.txt)")
        ):
            return
        name = f"{self._run.directory.name}.npy"
        if output_path := ask_save_path(self, "Save the predictions", study, name):
            command = format_command(
                "predict", run_directory, trial_path, *format_output_options(output_path)
            )
            self._start_job(
                command,
                write_predictions,
                format_result=str,
                run=run_directory,
                trial=trial_path,
                out=output_path,
                overwrite=True,
            )

    def _start_job(
        self,
        command: str,
        function: Callable[..., Any],
        format_result: Callable[[Any], str],
        **arguments: Any,
    ) -> None:
        page = self._page

        def on_finished(job: Job) -> None:
            self._on_job_state_changed()
            if job.state is JobState.DONE:
                page.notice.show_message(format_result(job.result))

        page.workspace.command_issued.emit(command)
        page.job_bar.run_job(function, on_finished, **arguments)
        self._on_job_state_changed()
