"""Locks on a study and its files, and the address of the running session."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json, write_atomically

_SESSION_LOCK_FILE = ".session.lock"
_SESSION_ADDRESS_FILE = ".session.json"
_UPDATE_TIMEOUT_S = 60.0
# The temporary files of the session that holds `lock_for_session`.
SESSION_SCRATCH_DIRECTORY = ".session"


def is_locked(lock_file: Path) -> bool:
    """Return whether a process holds `lock_file`. The OS releases the lock of a dead process."""
    # Acquiring the lock would recreate the directory of a run that the user deleted.
    if not lock_file.parent.is_dir():
        return False
    try:
        with FileLock(lock_file, timeout=0):
            return False
    except Timeout:
        return True


@contextmanager
def acquire_lock(lock_file: Path, timeout_message: str, timeout_s: float = 1.0) -> Iterator[None]:
    """Hold `lock_file` in a `with` block. Raise `timeout_message` if `timeout_s` passes first."""
    lock = FileLock(lock_file)
    try:
        # `is_locked` acquires the lock briefly, so a single attempt could fail spuriously.
        lock.acquire(timeout=timeout_s)
    except Timeout:
        raise GazewaveError(timeout_message) from None
    try:
        yield
    finally:
        lock.release()


def lock_for_update(path: Path) -> AbstractContextManager[None]:
    """Serialize a read-modify-write of `path` across threads and processes. Not reentrant."""
    message = (
        f"Another process has had {path} locked for {_UPDATE_TIMEOUT_S:g} s. "
        "The file is unchanged. Try again when that process has ended."
    )
    return acquire_lock(path.with_name(f".{path.stem}.lock"), message, _UPDATE_TIMEOUT_S)


@contextmanager
def lock_for_session(root: Path) -> Iterator[None]:
    """Hold the lock that allows one session in the study at `root`, and then delete its address."""
    with acquire_lock(
        root / _SESSION_LOCK_FILE, f"A session is already running in {root}. Let it end first."
    ):
        try:
            yield
        finally:
            # On Windows a reader can block the deletion. Without the lock, the file is ignored.
            with suppress(OSError):
                (root / _SESSION_ADDRESS_FILE).unlink()


def make_control_lock(root: Path) -> BaseFileLock:
    """Return the lock of the one GUI that may send commands to the session."""
    return FileLock(root / ".window.lock")


def write_session_address(root: Path, address_json: str) -> None:
    """Publish the session's address. It contains the access key, so only its owner may read it."""
    write_atomically(root / _SESSION_ADDRESS_FILE, address_json, mode=0o600)


def read_session_address(root: Path) -> dict[str, Any] | None:
    """Return the address of the session that is running in `root`, or None if there is none."""
    try:
        if (root / _SESSION_ADDRESS_FILE).exists() and is_locked(root / _SESSION_LOCK_FILE):
            return dict(read_json(root / _SESSION_ADDRESS_FILE))
    except FileNotFoundError:
        pass  # The session ended between the check and the read.
    return None
