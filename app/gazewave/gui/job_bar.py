"""Progress bars that run a background job and can cancel it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QProgressBar, QWidget

from gazewave.gui.layouts import make_row
from gazewave.gui.widgets import Notice, make_button, make_label, set_properties
from gazewave.jobs.job import Job, JobState

MAX_NOTICE_LINE_COUNT = 5
_CANCEL_TIMEOUT_S = 3
_POLL_INTERVAL_MS = 100
_PROGRESS_STEP_COUNT = 1000


class JobBar(QWidget):
    """A progress bar with a Cancel button for one background job at a time."""

    polled = Signal()

    def __init__(self) -> None:
        super().__init__(visible=False)
        self.job: Job | None = None
        self.progress_bar = set_properties(
            QProgressBar(textVisible=False), minimumWidth=220, maximumWidth=220, maximumHeight=12
        )
        self.status_label = make_label()
        self.cancel_button = make_button("Cancel", self._cancel_job)
        layout = make_row(self.progress_bar, self.status_label, self.cancel_button)
        layout.setStretch(1, 1)
        self.setLayout(layout)
        self._timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        self._timer.timeout.connect(self._poll_job)

    def start_job(
        self,
        function: Callable[..., Any],
        log_path: Path,
        on_finished: Callable[[Job], None],
        **arguments: Any,
    ) -> None:
        """Run `function(**arguments)` in a child process that writes its output to `log_path`.

        `on_finished` receives the job once it has succeeded, failed or been cancelled.
        """
        self.job = Job(function, arguments, log_path)
        self._on_finished = on_finished
        self.progress_bar.setRange(0, 0)
        self.status_label.setText("Starting")
        self.cancel_button.setEnabled(True)
        self.show()
        self._timer.start()

    def shut_down(self) -> None:
        """Cancel the running job, and wait briefly for it to exit."""
        self._timer.stop()
        if self.job:
            self.job.cancel()
            self.job.wait(timeout_s=_CANCEL_TIMEOUT_S)

    def _cancel_job(self) -> None:
        if self.job:
            self.job.cancel()
            self.cancel_button.setEnabled(False)
            self.status_label.setText("Stopping")

    def _poll_job(self) -> None:
        job = self.job
        assert job is not None
        if job.state is not JobState.RUNNING:
            self._timer.stop()
            self.job = None
            self.hide()
            self._on_finished(job)
            return
        if job.step and self.cancel_button.isEnabled():
            self.progress_bar.setRange(0, _PROGRESS_STEP_COUNT)
            self.progress_bar.setValue(round(_PROGRESS_STEP_COUNT * job.step.done / job.step.total))
            self.status_label.setText(job.step.text)
        self.polled.emit()


class PageJobBar(JobBar):
    """A job bar for user-started jobs, which shows their errors in the page's banner."""

    def __init__(self, notice: Notice, log_path: Path) -> None:
        super().__init__()
        self._notice = notice
        self._log_path = log_path

    def run_job(
        self,
        function: Callable[..., Any],
        on_finished: Callable[[Job], None],
        *locked_widgets: QWidget,
        **arguments: Any,
    ) -> None:
        """Run `function(**arguments)` with `locked_widgets` disabled, then call `on_finished`."""

        # A disabled widget loses the keyboard focus, so the focus is restored afterwards.
        original_focus = self.window().focusWidget()

        def finish_job(job: Job) -> None:
            for widget in locked_widgets:
                widget.setEnabled(True)
            if (
                original_focus
                and original_focus.isVisible()
                and self.window().focusWidget() is fallback_focus
            ):
                original_focus.setFocus()
            with self._notice.show_errors():
                on_finished(job)
            if job.state is JobState.FAILED:
                self._notice.show_message(job.error, is_error=True)

        self._notice.show_message("")
        with self._notice.show_errors():
            self.start_job(function, self._log_path, finish_job, **arguments)
            for widget in locked_widgets:
                widget.setEnabled(False)
        # The widget to which Qt moved the focus. If it still has it, the user has not moved it.
        fallback_focus = self.window().focusWidget()


def format_job_errors(job: Job) -> str:
    """Return the first few errors of a `job` whose result has one entry per recording."""
    errors = [result["error"] for result in job.result or () if "error" in result]
    return "\n".join(errors[:MAX_NOTICE_LINE_COUNT])
