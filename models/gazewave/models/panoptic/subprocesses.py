"""Run a subprocess that can be cancelled."""

import contextlib
import logging
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from platformdirs import user_cache_path

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import sanitize_for_terminal
from gazewave.core.text import decode_recorded_text

_logger = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.25


def run_subprocess(
    command: Sequence[str | Path], label: str, job_name: str, on_poll: Callable[[], None]
) -> None:
    """Run `command`, and call `on_poll` until it exits. If `on_poll` raises, kill the process.

    Output goes to a log file named after `job_name`. A failure raises `GazewaveError` with `label`.
    """
    log_file = user_cache_path("gazewave", appauthor=False) / "logs" / f"detectron2-{job_name}.log"
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with (
        log_file.open("wb") as output,
        subprocess.Popen(
            command,
            # The directory in which `-m worker` is found.
            cwd=Path(__file__).parent,
            # The worker exits when its stdin closes, which also happens if this process dies.
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        _logger.info("Started detectron2 job %s, pid %d", job_name, process.pid)
        try:
            while process.poll() is None:
                on_poll()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_INTERVAL_S)
        finally:
            process.kill()
    _logger.info("detectron2 job %s exited with code %d", job_name, process.returncode)
    if process.returncode:
        log_lines = decode_recorded_text(log_file.read_bytes()).strip().splitlines()
        last_line = (
            sanitize_for_terminal(log_lines[-1]).strip().rstrip(".")[:300]
            if log_lines
            else "no output"
        )
        raise GazewaveError(f"{label} failed: {last_line}. The log is {log_file}.")
