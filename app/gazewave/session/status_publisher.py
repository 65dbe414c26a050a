"""Publish the session's status to clients and dispatch their commands."""

import logging
import queue
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.session.ipc import SessionServer
from gazewave.session.status import SessionCommand, SessionStatus

_logger = logging.getLogger(__name__)

# Each handler takes the command's text, and raises `GazewaveError` to reject the command.
CommandHandlers = Mapping[str, Callable[[str], object]]
COMMANDS = (
    "prepare",
    "calibrate",
    "validate",
    "drift",
    "impedances",
    "timing",
    "cancel",
    "start",
    "space",
    "pause",
    "resume",
    "waive",
    "repeat",
    "skip",
    "note",
    "stop",
    "fault",
)
_MAX_REPLY_COUNT = 20


class StatusPublisher:
    """The supervisor's side of the client connection."""

    def __init__(self, status: SessionStatus) -> None:
        self._incoming: queue.SimpleQueue[SessionCommand] = queue.SimpleQueue()
        self._deferred: deque[SessionCommand] = deque()
        self.server = SessionServer(status, self._incoming.put)

    @property
    def status(self) -> SessionStatus:
        """The latest published status."""
        return self.server.status

    def update(self, **changes: Any) -> None:
        """Publish a copy of the status with `changes` applied, if it differs."""
        if any(getattr(self.status, name) != value for name, value in changes.items()):
            if changes.get("state", self.status.state) != self.status.state:
                _logger.info("Session state: %s", changes["state"])
            self.server.status = self.status.model_copy(update=changes)

    def dispatch_command(
        self, global_handlers: CommandHandlers, handlers: CommandHandlers | None
    ) -> None:
        """Execute or reject at most one queued command.

        `handlers` is None during a transition between two states. A command that is not in
        `global_handlers` is then deferred, in order of arrival, until the next state can answer it.
        """
        if self._deferred and handlers is not None:
            command = self._deferred.popleft()
        elif self._incoming.empty():
            return
        else:
            command = self._incoming.get()
        if handler := {**global_handlers, **(handlers or {})}.get(command.kind):
            try:
                handler(command.text)
                self._send_reply(command, "")
            except GazewaveError as error:
                self._send_reply(command, str(error))
        elif command.kind not in COMMANDS:
            self._send_reply(
                command, f"There is no {command.kind!r}. Choose {', '.join(COMMANDS)}."
            )
        elif handlers is None:
            self._deferred.append(command)
        else:
            self._send_reply(
                command, f"There is no {command.kind} while it is {self.status.state}."
            )

    def _send_reply(self, command: SessionCommand, error: str) -> None:
        replies = [*self.status.replies.items(), (command.id, error)]
        self.update(replies=dict(replies[-_MAX_REPLY_COUNT:]))
