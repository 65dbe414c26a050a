"""Start, monitor and stop the child processes of a session. A crashed or hung one is restarted."""

import logging
import math
import queue
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gazewave.jobs.process import ChildProcess, Message
from gazewave.session.status import SessionEnded, SessionState
from gazewave.streams import lsl

_logger = logging.getLogger(__name__)

_STARTUP_TIMEOUT_S = 90.0
_BLOCKING_CALL_TIMEOUT_S = 900.0
_CRASH_WINDOW_S = 120.0
_RESTART_BACKOFF_S = 2.0
# After more crashes than this within the window, each restart waits for the backoff.
_MAX_IMMEDIATE_RESTART_COUNT = 2


class ComponentFault(NamedTuple):
    """The alarm text of a faulty stream or process, and the LSL time at which the fault began."""

    text: str
    since_s: float


@dataclass
class ManagedProcess:
    """The specification and the current state of one child process."""

    title: str
    module: str
    # Called for each start.
    create_config: Callable[[], Message]
    # Every process sends several messages a second. Without any, it is reported and later killed.
    alarm_timeout_s: float
    kill_timeout_s: float
    # This many crashes within two minutes end the session.
    fatal_crash_count: float = math.inf

    # Its latest `ready` message, which is kept after a crash.
    ready_message: Message = field(default_factory=dict)
    is_ready: bool = False
    # An SDK call that calibrates or copies a file can block its messages for minutes.
    is_busy: bool = False
    may_restart: bool = True
    start_count: int = 0
    child: ChildProcess | None = None
    last_message_s: float = 0.0
    down_since_s: float = 0.0
    restart_at_s: float = 0.0
    error: str = ""
    crash_times_s: list[float] = field(default_factory=list)

    def has_timed_out(self, heartbeat_timeout_s: float) -> bool:
        """Return whether the process has sent no message within its current timeout.

        `heartbeat_timeout_s` applies once it is ready. Startup and blocking SDK calls get longer.
        """
        if self.is_busy:
            timeout_s = _BLOCKING_CALL_TIMEOUT_S
        elif self.is_ready:
            timeout_s = heartbeat_timeout_s
        else:
            timeout_s = _STARTUP_TIMEOUT_S
        return lsl.now_s() - self.last_message_s > timeout_s


class ProcessManager:
    """Runs named child processes and merges their messages into one queue."""

    def __init__(self, log_path: Path) -> None:
        self.log_path = log_path
        self.by_name: dict[str, ManagedProcess] = {}
        self._events: queue.SimpleQueue[tuple[str, Message]] = queue.SimpleQueue()

    def start_process(self, name: str, process: ManagedProcess) -> None:
        """Start `process` under `name`, and restart it whenever it exits."""
        self.by_name[name] = process
        self._spawn_process(name)

    def is_ready(self, name: str) -> bool:
        """Return whether the process `name` is running and has sent its `ready` message."""
        return name in self.by_name and self.by_name[name].is_ready

    def send_message(self, name: str, kind: str, /, **details: object) -> None:
        """Send a message of `kind` with `details` to the process `name`, if it is running."""
        if name in self.by_name and (child := self.by_name[name].child):
            child.send({"kind": kind, **details})

    def receive_message(self, timeout_s: float) -> tuple[str, Message] | None:
        """Return the next (process name, message), or None after `timeout_s`.

        This also restarts crashed processes and kills hung ones.
        """
        self._supervise_processes()
        try:
            name, message = self._events.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if process := self.by_name.get(name):
            if message["kind"] == "ready":
                process.ready_message = message
                process.is_ready = True
                process.error = ""
            elif message["kind"] == "error":
                process.error = message["message"]
            elif message["kind"] == "exited":
                self._handle_exit(process)
        return name, message

    def find_faults(self) -> dict[str, ComponentFault]:
        """Return a fault for each process that is restarting or unresponsive, by name."""
        faults = {}
        for name, process in self.by_name.items():
            if process.ready_message and not process.is_ready:
                text = f"The {process.title} ended unexpectedly and is being restarted."
                faults[name] = ComponentFault(
                    f"{text} {process.error}".strip(), process.down_since_s
                )
            elif process.is_ready and process.has_timed_out(process.alarm_timeout_s):
                faults[name] = ComponentFault(
                    f"The {process.title} is not responding.", process.last_message_s
                )
        return faults

    def stop_processes(self, *names: str, timeout_s: float) -> None:
        """Stop the processes `names` permanently. Their last messages can still be received."""
        processes = [self.by_name.pop(name) for name in names if name in self.by_name]
        children = [process.child for process in processes if process.child]
        for child in children:
            child.request_stop()
        for child in children:
            child.stop(timeout_s)

    def _spawn_process(self, name: str) -> None:
        process = self.by_name[name]

        def on_message(message: Message) -> None:
            # Timed on receipt, so that a busy supervisor does not cause a timeout.
            if message["kind"] != "exited":
                process.last_message_s = lsl.now_s()
            self._events.put((name, message))

        process.last_message_s = lsl.now_s()
        process.start_count += 1
        process.child = ChildProcess(
            process.module, process.create_config(), on_message, self.log_path
        )

    def _handle_exit(self, process: ManagedProcess) -> None:
        now_s = lsl.now_s()
        if process.is_ready:
            process.down_since_s = process.last_message_s
        process.crash_times_s = [
            time_s for time_s in process.crash_times_s if now_s - time_s < _CRASH_WINDOW_S
        ] + [now_s]
        _logger.info(
            "The %s crashed (%d in two minutes)", process.title, len(process.crash_times_s)
        )
        process.child = None
        process.is_ready = False
        process.restart_at_s = now_s
        if len(process.crash_times_s) > _MAX_IMMEDIATE_RESTART_COUNT:
            process.restart_at_s += _RESTART_BACKOFF_S
        # Without a `ready_message`, it failed during its first startup.
        if not process.ready_message or len(process.crash_times_s) >= process.fatal_crash_count:
            default_message = f"The {process.title} ended unexpectedly; see {self.log_path}."
            raise SessionEnded(SessionState.FAILED, process.error or default_message)

    def _supervise_processes(self) -> None:
        now_s = lsl.now_s()
        for name, process in self.by_name.items():
            if process.child is None:
                if process.may_restart and now_s >= process.restart_at_s:
                    self._spawn_process(name)
            elif process.has_timed_out(process.kill_timeout_s):
                if not process.error:
                    _logger.info("Killing the unresponsive %s", process.title)
                    process.error = f"The {process.title} stopped responding."
                process.child.kill()
