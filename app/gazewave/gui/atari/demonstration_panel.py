"""Generate scripted Atari demonstrations, to try the models without a participant."""

from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.page import Workspace
from gazewave.gui.session.protocol_tool import ProtocolTool
from gazewave.gui.settings_form import SettingsForm
from gazewave.gui.widgets import Notice, make_button, make_label
from gazewave.jobs.job import Job
from gazewave.workflows.atari.demonstrations import (
    DemonstrationSettings,
    demonstrate,
    format_demonstration_summary,
)

_INTRODUCTION = (
    "A script plays complete games of Breakout or Pong, faster than real time. The data is "
    "marked as simulated."
)


class DemonstrationPanel(ProtocolTool):
    """The settings and the button for `gazewave demonstrate`."""

    def __init__(self, workspace: Workspace, notice: Notice, protocol_form: SettingsForm) -> None:
        super().__init__(workspace, notice, protocol_form)
        self.form = SettingsForm(DemonstrationSettings)
        self.job_bar.progress_bar.setFixedWidth(90)
        self.generate_button = make_button("Generate demonstrations", self._start_job)
        heading = make_label("Scripted demonstrations", "heading")
        self.setLayout(
            make_column(
                heading,
                make_label(_INTRODUCTION),
                self.form,
                make_row(self.generate_button, STRETCH),
                self.job_bar,
            )
        )

    def _start_job(self) -> None:
        study = self._workspace.study
        game = self._protocol_form.fields["game"].get_value()
        changes = self.form.get_changes()
        self._workspace.show_command("demonstrate", "--game", game, settings=changes)
        arguments = {"study": str(study.root), "game": game, "settings": changes}
        self.job_bar.run_job(demonstrate, self._on_job_finished, self.generate_button, **arguments)

    def _on_job_finished(self, job: Job) -> None:
        if job.result:
            self._notice.show_message(f"Generated {format_demonstration_summary(job.result)}")
            self.data_created.emit()
