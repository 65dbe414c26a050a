"""Child processes that exchange JSON messages with their parent over pipes.

Each message is one line of JSON, with a `kind`. Children are stopped by message, because Windows
has no catchable termination signal.
"""

import contextlib
import json
import logging
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.logs import configure_logging

_logger = logging.getLogger(__name__)

Message = dict[str, Any]
_STDIN_DESCRIPTOR = 0
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2
# For `creationflags`. Without it, Windows opens a console for each child of the GUI.
NO_CONSOLE: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)


def build_python_command(module: str) -> list[str]:
    """Return the command that runs `module` with this interpreter."""
    python = Path(sys.executable)
    if sys.platform == "win32":
        # In pythonw, redirecting the pipes would leave libraries writing to closed handles.
        python = python.with_name(python.name.replace("pythonw", "python"))
    # -P keeps the working directory, which may be an untrusted study, off the import path.
    return [str(python), "-P", "-m", module]


class ChildProcess:
    """Runs `module`, and calls `on_message` from a reader thread with each message that it sends.

    The last message is always `exited`. Anything that the child prints is appended to `log_path`.
    """

    def __init__(
        self, module: str, config: Message, on_message: Callable[[Message], None], log_path: Path
    ) -> None:
        log_path.parent.mkdir(parents=True, exist_ok=True)
        with log_path.open("ab") as log_file:
            self._process = subprocess.Popen(
                build_python_command(module),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                # Ctrl+C in a terminal must reach only the parent, which then stops its children in
                # order.
                start_new_session=True,
                creationflags=NO_CONSOLE,
            )
        _logger.info("Started %s as process %d", module, self._process.pid)
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read_messages, args=(on_message,), daemon=True)
        self._reader.start()
        # Write on a thread, so that a hung child with a full pipe cannot block the parent.
        threading.Thread(target=self._write_messages, daemon=True).start()
        self.send(config)

    def send(self, message: Message) -> None:
        """Queue `message` for the child, without blocking."""
        self._outbox.put(json.dumps(message).encode() + b"\n")

    def request_stop(self) -> None:
        """Send the `stop` message, without waiting for the child to exit."""
        self.send({"kind": "stop"})

    def kill(self) -> None:
        """Kill the child immediately."""
        self._process.kill()

    def stop(self, timeout_s: float = 10) -> None:
        """Request a stop and wait for the exit. Kill the child if that takes over `timeout_s`."""
        self.request_stop()
        self._reader.join(timeout_s)
        if self._reader.is_alive():
            self._process.kill()
            self._reader.join()

    def _write_messages(self) -> None:
        assert self._process.stdin is not None
        # If the child has exited, the `exited` message reports it.
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            while line := self._outbox.get():
                pipe.write(line)
                pipe.flush()

    def _read_messages(self, on_message: Callable[[Message], None]) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                # A killed child may leave an incomplete line.
                if line.endswith(b"\n"):
                    on_message(json.loads(line))
        exit_code = self._process.wait()
        _logger.info("Process %d exited with code %d", self._process.pid, exit_code)
        self._outbox.put(b"")  # An empty line ends the writer thread.
        on_message({"kind": "exited", "code": exit_code})


class ParentConnection:
    """A child process's connection to its parent. `config` is the parent's first message."""

    def __init__(self) -> None:
        # Move the pipes to private descriptors, so that a library that prints cannot corrupt them.
        self._input_pipe = os.fdopen(os.dup(_STDIN_DESCRIPTOR), "rb")
        self._output_pipe = os.fdopen(os.dup(_STDOUT_DESCRIPTOR), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN_DESCRIPTOR)
        os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
        # Unlike standard output, standard error tolerates characters that the Windows code page
        # lacks.
        sys.stdout = sys.stderr
        self.config: Message = json.loads(self._input_pipe.readline())
        # Set when the parent requests a stop, and when it exits.
        self.stopping = threading.Event()
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._send_lock = threading.Lock()
        threading.Thread(target=self._read_messages, daemon=True).start()

    def send(self, kind: str, **details: Any) -> None:
        """Send the parent a message of this `kind` with `details`. Do nothing if it has exited."""
        with self._send_lock, contextlib.suppress(OSError):
            self._output_pipe.write(json.dumps({"kind": kind, **details}).encode() + b"\n")
            self._output_pipe.flush()

    def drain_messages(self) -> list[Message]:
        """Return the messages received since the last call."""
        return [self._inbox.get() for _ in range(self._inbox.qsize())]

    def wait_for_message(self, kind: str) -> Message | None:
        """Return the next message of this `kind`, discarding others, or None once stopping."""
        while not self.stopping.is_set():
            if (message := self._inbox.get())["kind"] == kind:
                return message
        return None

    def _read_messages(self) -> None:
        for line in self._input_pipe:
            # A killed parent may leave an incomplete line.
            if not line.endswith(b"\n") or (message := json.loads(line))["kind"] == "stop":
                break
            self._inbox.put(message)
        self.stopping.set()
        self._inbox.put({"kind": "stop"})  # Unblocks `wait_for_message`.


def serve(work: Callable[[ParentConnection], None]) -> NoReturn:
    """Run `work` as the main function of a child process, then exit.

    `work` receives the connection to the parent. An exception is sent to the parent as an `error`
    message, and makes the exit code 1.
    """
    parent = ParentConnection()
    configure_logging()
    exit_code = 1
    try:
        work(parent)
        exit_code = 0
    except (GazewaveError, OSError) as error:
        _logger.info("Child process failed", exc_info=True)
        parent.send("error", message=format_error(error))
    except Exception as error:
        _logger.exception("Unexpected error in a child process")
        parent.send("error", message=f"Unexpected {type(error).__name__}: {error}")
    sys.stderr.flush()
    # `work` has closed its files. An orderly shutdown of torch or PsychoPy would only add seconds.
    os._exit(exit_code)
