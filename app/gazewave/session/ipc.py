"""The authenticated loopback socket between a session's supervisor process and its clients.

It carries only JSON: the pickling `send` and `recv` of these connections are never used.
"""

import contextlib
import math
import secrets
import threading
import time
from collections.abc import Callable
from multiprocessing import AuthenticationError, connection
from typing import Any

from pydantic import ValidationError

from gazewave.core.errors import GazewaveError
from gazewave.session.status import MAX_TEXT_LENGTH, SessionCommand, SessionState, SessionStatus

_CONNECTION_ERRORS = (OSError, EOFError, AuthenticationError)
_POLL_INTERVAL_S = 0.02
_MAX_WAIT_S = 0.25
_FINAL_STATUS_TIMEOUT_S = 2.0
# JSON needs up to 6 bytes for an escaped character, and the other fields fit in the remainder.
_MAX_COMMAND_BYTES = 8 * MAX_TEXT_LENGTH


class SessionServer:
    """Sends the latest `status` to each client, and passes their commands to `on_command`."""

    def __init__(self, status: SessionStatus, on_command: Callable[[SessionCommand], None]) -> None:
        self.status = status
        self._on_command = on_command
        self._key = secrets.token_hex(32)
        self._listener = connection.Listener(("127.0.0.1", 0), backlog=8)
        # One thread per client sends only the latest status, so that a frozen GUI blocks nothing.
        self._client_threads: set[threading.Thread] = set()
        threading.Thread(target=self._accept_clients, daemon=True).start()

    @property
    def address(self) -> dict[str, Any]:
        """The port and the authentication key that a client needs."""
        return {"port": self._listener.address[1], "key": self._key}

    @property
    def has_clients(self) -> bool:
        """Whether any client is connected."""
        return bool(self._client_threads)

    def close(self) -> None:
        """Wait briefly for each client to receive the final status."""
        for thread in list(self._client_threads):
            thread.join(timeout=_FINAL_STATUS_TIMEOUT_S)

    def _accept_clients(self) -> None:
        while True:
            threading.Thread(
                target=self._serve_client, args=(self._listener.accept(),), daemon=True
            ).start()

    def _serve_client(self, client: connection.Connection) -> None:
        with client, contextlib.suppress(*_CONNECTION_ERRORS, ValidationError):
            connection.deliver_challenge(client, self._key.encode())
            connection.answer_challenge(client, self._key.encode())
            self._client_threads.add(threading.current_thread())
            self._exchange_messages(client)
        self._client_threads.discard(threading.current_thread())

    def _exchange_messages(self, client: connection.Connection) -> None:
        sent_status = None
        while sent_status is None or not sent_status.state.is_final:
            if self.status is not sent_status:
                sent_status = self.status
                client.send_bytes(sent_status.model_dump_json().encode())
            if client.poll(_POLL_INTERVAL_S):
                self._on_command(
                    SessionCommand.model_validate_json(client.recv_bytes(_MAX_COMMAND_BYTES))
                )


class Session:
    """A client's connection to a running session. Detaching does not stop the session.

    The attribute `status` is updated in the background.
    """

    def __init__(self, port: int, key: str) -> None:
        try:
            self._connection = connection.Client(("127.0.0.1", port), authkey=key.encode())
            self.status = SessionStatus.model_validate_json(self._connection.recv_bytes())
        except _CONNECTION_ERRORS:
            raise GazewaveError("The session has ended.") from None
        self._changed = threading.Condition()
        self._is_attached = True
        self._reader = threading.Thread(target=self._receive_statuses, daemon=True)
        self._reader.start()

    def send(self, command: str, text: str = "") -> str:
        """Send `command` without waiting, and return the ID of its entry in `status.replies`."""
        if len(text) > MAX_TEXT_LENGTH:
            raise GazewaveError(
                f"A note or a reason can have up to {MAX_TEXT_LENGTH:,} characters."
            )
        message = SessionCommand(
            id=secrets.token_hex(4), kind=command.strip().lower(), text=text.strip()
        )
        with contextlib.suppress(*_CONNECTION_ERRORS):
            self._connection.send_bytes(message.model_dump_json().encode())
        return message.id

    def do(self, command: str, text: str = "") -> SessionStatus:
        """Send `command` and return the status once it is done, or raise `GazewaveError`."""
        command_id = self.send(command, text)
        status = self.wait(lambda status: command_id in status.replies)
        if error := status.replies.get(command_id, status.message):
            raise GazewaveError(error)
        return status

    def wait(
        self,
        until: Callable[[SessionStatus], object] = lambda _: False,
        timeout_s: float | None = None,
    ) -> SessionStatus:
        """Return the status once it satisfies `until`, the session ends, or `timeout_s` elapses."""
        deadline_s = math.inf if timeout_s is None else time.monotonic() + timeout_s
        with self._changed:
            while not (self.status.state.is_final or until(self.status)):
                if (remaining_s := deadline_s - time.monotonic()) <= 0:
                    break
                # On Windows, Ctrl+C is handled only between waits.
                self._changed.wait(min(remaining_s, _MAX_WAIT_S))
            return self.status

    def detach(self) -> None:
        """Close the connection and leave the session running."""
        self._is_attached = False
        self._reader.join()

    def _receive_statuses(self) -> None:
        with self._connection:
            while self._is_attached and not self.status.state.is_final:
                try:
                    if not self._connection.poll(0.05):
                        continue
                    status = SessionStatus.model_validate_json(self._connection.recv_bytes())
                except _CONNECTION_ERRORS:
                    message = (
                        "The session's supervisor ended unexpectedly. What was recorded is kept."
                    )
                    status = self.status.model_copy(
                        update={"state": SessionState.FAILED, "message": message, "alarm": ""}
                    )
                with self._changed:
                    self.status = status
                    self._changed.notify_all()
