"""Run a long task in a child process, so that the GUI stays responsive and survives a crash."""

import importlib
import threading
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any

from gazewave.core.errors import Cancelled
from gazewave.core.progress import Step
from gazewave.jobs.process import ChildProcess, Message, ParentConnection, serve


class JobState(StrEnum):
    """The state of a `Job`."""

    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"
    FAILED = "failed"


class Job:
    """Calls `function(**arguments, progress=...)` in a child process. Poll its attributes.

    The arguments and the result are sent as JSON. The job is cancelled if this process exits.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: dict[str, Any], log_file: Path
    ) -> None:
        self.state = JobState.RUNNING
        self.step: Step | None = None
        self.result: Any = None
        # The error and outcome of a crash. A message from the child replaces them.
        self.error = f"The job ended unexpectedly. Its log is {log_file}."
        self._outcome = JobState.FAILED
        self._exit_event = threading.Event()
        config = {"module": function.__module__, "name": function.__name__, "arguments": arguments}
        self._child = ChildProcess("gazewave.jobs.job", config, self._on_message, log_file)

    def cancel(self) -> None:
        """Request cancellation, which takes effect at the function's next progress report."""
        self._child.request_stop()

    def wait(self, timeout_s: float | None = None) -> JobState:
        """Wait up to `timeout_s` for the process to exit, and return the job's state."""
        self._exit_event.wait(timeout_s)
        return self.state

    def _on_message(self, message: Message) -> None:
        match message["kind"]:
            case "step":
                self.step = Step(*message["step"])
            case "done":
                self.result = message["result"]
                self._outcome = JobState.DONE
            case "cancelled":
                self._outcome = JobState.CANCELLED
            case "error":
                self.error = message["message"]
            case "exited":
                self.state = self._outcome
                self._exit_event.set()


def _run_job(parent: ParentConnection) -> None:
    def report_progress(step: Step) -> None:
        parent.send("step", step=step)
        if parent.stopping.is_set():
            raise Cancelled

    config = parent.config
    function = getattr(importlib.import_module(config["module"]), config["name"])
    try:
        parent.send("done", result=function(**config["arguments"], progress=report_progress))
    except Cancelled:
        parent.send("cancelled")


if __name__ == "__main__":
    serve(_run_job)
