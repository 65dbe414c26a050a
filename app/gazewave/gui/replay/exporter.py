"""The Export menu of a replay, and its background job."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import QObject

from gazewave.gui.file_dialogs import ask_save_path, format_output_options
from gazewave.gui.page import Page
from gazewave.gui.replay.player import PlaybackBar
from gazewave.gui.widgets import add_checkable_action, make_menu_button
from gazewave.jobs.job import Job, JobState
from gazewave.workflows.export.replay import export_replay

_FORMAT_LABELS = {
    "mp4": "Video (MP4)…",
    "gif": "Animation (GIF)…",
    "png": "Current frame (PNG)…",
    "svg": "Current frame (SVG)…",
}


class ReplayExporter(QObject):
    """An Export button that renders the current replay as a video or an image."""

    def __init__(
        self,
        page: Page,
        player: PlaybackBar,
        get_arguments: Callable[[str], dict[str, Any]],
        get_displayed_text: Callable[[], str] = lambda: "",
    ) -> None:
        """Create the button for `page`.

        `get_arguments(extension)` returns the arguments for `export_replay`. `get_displayed_text()`
        returns the notes that the page already shows, which the result message omits.
        """
        super().__init__(page)
        self._page = page
        self._player = player
        self._get_arguments = get_arguments
        self._get_displayed_text = get_displayed_text
        self.button, menu = make_menu_button("Export")
        self.format_actions = {
            extension: menu.addAction(text, partial(self._export_replay, extension))
            for extension, text in _FORMAT_LABELS.items()
        }
        menu.addSeparator()
        self.internal_action = add_checkable_action(
            self.button, menu, "Include participants without consent to share"
        )

    def _export_replay(self, extension: str) -> None:
        page = self._page
        study = self._page.workspace.study
        self._player.pause()
        if not (
            output_path := ask_save_path(page, "Export the replay", study, f"replay.{extension}")
        ):
            return
        speed = 1 if extension in ("png", "svg") else self._player.speed_combo.currentData()
        arguments = self._get_arguments(extension) | {
            "speed": speed,
            "internal": self.internal_action.isChecked(),
        }
        page.workspace.show_command(
            "export",
            "--to",
            "video",
            *format_output_options(output_path),
            *_format_cli_options(arguments),
        )
        root = str(study.root)
        page.job_bar.run_job(
            export_replay,
            self._on_export_finished,
            self.button,
            study=root,
            out=output_path,
            overwrite=True,
            **arguments,
        )

    def _on_export_finished(self, job: Job) -> None:
        if job.state is JobState.DONE:
            lines = job.result["text"].split("\n  ")
            self._page.notice.show_message(
                " ".join(line for line in lines if line not in self._get_displayed_text())
            )


def _format_cli_options(arguments: dict[str, Any]) -> list[str]:
    options = [f"--run={directory}" for directory in arguments["runs"]] or ["--no-run"]
    value_options = (
        "data",
        "participant",
        "trial",
        "heat",
        "belief",
        "channel",
        "agent",
        "seconds",
    )
    options += [f"--{name}={arguments[name]}" for name in value_options if arguments.get(name)]
    options += [f"--with={name}" for name in arguments.get("others", ())]
    options += [
        f"--{name}={arguments[name]:g}"
        for name in ("sample", "speed")
        if arguments.get(name, 1) != 1
    ]
    options += [f"--{name}" for name in ("overlaid", "internal") if arguments.get(name)]
    if arguments["at_s"] is not None:
        options.append(f"--at={arguments['at_s']}")
    if not arguments.get("eeg", True):
        options.append("--no-eeg")
    return options
