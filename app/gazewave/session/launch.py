"""Start a session's supervisor process, or connect to one that is running."""

import queue
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.jobs.process import ChildProcess, Message
from gazewave.session.ipc import Session
from gazewave.session.status import SessionRequest
from gazewave.study.lock import read_session_address


def launch_supervisor(request: SessionRequest, log_path: Path) -> Session:
    """Start a supervisor for `request`, with its output in `log_path`, and connect to it."""
    replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
    child = ChildProcess(
        "gazewave.session.supervisor", request.model_dump(mode="json"), replies.put, log_path
    )
    reply = replies.get()
    if reply["kind"] != "listening":
        raise GazewaveError(
            reply.get("message", f"The session did not start. Its log is {log_path}.")
        )
    session = Session(reply["port"], reply["key"])
    # The supervisor waits for this, so that even an immediate failure reaches a client.
    child.send({"kind": "attached"})
    return session


def attach_to_supervisor(study_directory: Path) -> Session | None:
    """Connect to the session running in `study_directory`, or return None if there is none."""
    session_info = read_session_address(study_directory)
    return None if session_info is None else Session(session_info["port"], session_info["key"])
