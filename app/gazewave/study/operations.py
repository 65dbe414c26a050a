"""Register the operations that write a study's data, so that a withdrawal can stop them.

A running operation holds a file lock and keeps a journal of the directories in which it creates
temporary paths. A journal whose lock is free belongs to a process that was killed.
"""

import hashlib
import json
import os
import secrets
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from gazewave.core.errors import GazewaveError
from gazewave.core.files import SYSTEM_TEMPORARY_PREFIX, TEMPORARY_NAME, write_observer
from gazewave.core.progress import Progress, Step
from gazewave.study.deletion import remove_tree
from gazewave.study.layout import SETTINGS_FILE, Study
from gazewave.study.lock import acquire_lock, is_locked
from gazewave.study.participants.provenance import EXPORT, INTERRUPTED_EXPORT, ProvenanceLog

_JOURNAL_PATTERN = f".operation-{'[0-9a-f]' * 12}.jsonl"
_WITHDRAWAL_LOCK = ".withdrawal.lock"
_WITHDRAWAL_LOCK_TIMEOUT_S = 2
_POLL_INTERVAL_S = 0.1


@dataclass
class Operation:
    """One running or killed operation on the study at `root`."""

    root: Path
    journal_file: Path
    kind: str = ""
    _recorded_directories: set[Path] = field(default_factory=set)

    @property
    def id(self) -> str:
        """The random part of the journal's name, which is also in the names of temporary paths."""
        return self.journal_file.stem.rpartition("-")[2]

    @property
    def lock_file(self) -> Path:
        """The lock that is held while the operation runs."""
        return self.journal_file.with_suffix(".lock")

    @property
    def cancel_file(self) -> Path:
        """The file whose existence cancels the operation."""
        return self.journal_file.with_suffix(".cancel")

    def append_entry(self, **values: Any) -> None:
        """Append `values` to the journal as one JSON line, and flush it to the disk."""
        with self.journal_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(values) + "\n")
            file.flush()
            os.fsync(file.fileno())

    def read_values(self, key: str) -> list[Any]:
        """Return the value of `key` in each journal entry that has it."""
        values = []
        with suppress(FileNotFoundError):
            for line in self.journal_file.read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):
                    values.append(json.loads(line)[key])
        return values

    def record_directory(self, directory: Path) -> None:
        """Record that the operation creates temporary paths in `directory`."""
        if directory not in self._recorded_directories:
            self.append_entry(directory=self._format_path(directory))
            self._recorded_directories.add(directory)

    def prepare_commit(self, path: Path) -> None:
        """Check for cancellation before `path` is replaced, and record it if it is an export."""
        stored_path = Path(self._format_path(path))
        # An import that has copied a recording must also store its consent and decisions.
        is_metadata = len(stored_path.parts) == 1 or stored_path.is_relative_to("decisions")
        if self.kind == EXPORT or not is_metadata:
            self.raise_if_cancelled()
        if self.kind == EXPORT and not stored_path.is_relative_to("derivatives"):
            self.append_entry(output=stored_path.as_posix())

    def raise_if_cancelled(self) -> None:
        """Raise `GazewaveError` if a withdrawal has cancelled the operation."""
        if self.cancel_file.exists():
            raise GazewaveError(
                f"The {self.kind} was stopped because a participant is being withdrawn from "
                f"{self.root}. Run it again."
            )

    def roll_back_if_cancelled(self) -> None:
        """Delete the output of an export that a withdrawal cancelled after its last write."""
        if self.cancel_file.exists():
            if output := self.get_last_output():
                remove_tree(output)
            self.raise_if_cancelled()

    def get_last_output(self) -> Path | None:
        """Return the last output that the journal lists, if it exists."""
        if not (names := self.read_values("output")):
            return None
        path = self.root / str(names[-1])
        return path if path.exists() else None

    def may_use_participant(self, participant_key: str) -> bool:
        """Return whether `participant_key` is within the latest `limit_operation_to`, if any."""
        limits = self.read_values("participants")
        return not limits or participant_key in limits[-1]

    def is_running(self) -> bool:
        """Return whether a process holds the operation's lock."""
        return self.lock_file.exists() and is_locked(self.lock_file)

    def was_killed(self) -> bool:
        """Return whether the operation's process ended without deleting its journal."""
        # A study that was copied during an operation has a copy of the journal, but no lock.
        original_files = [Path(str(name)) for name in self.read_values("lock_file")]
        return not any(
            path.exists() and is_locked(path) for path in (self.lock_file, *original_files)
        )

    def get_directories(self) -> list[Path]:
        """Return the directories in which the operation created temporary paths."""
        return [self.root / str(name) for name in self.read_values("directory")]

    def delete_journal(self) -> None:
        """Delete the journal, the cancellation file and the lock file."""
        for path in (self.journal_file, self.cancel_file, self.lock_file):
            # On Windows, another process may have it open for an instant.
            with suppress(OSError):
                path.unlink()

    def _format_path(self, path: Path) -> str:
        """Return `path` relative to the study if it is inside, so that the study can be moved."""
        path = path.resolve()
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()


def get_current_operation() -> Operation | None:
    """Return the operation of the current context, or None outside `track_operation`."""
    observer = write_observer.get()
    return observer if isinstance(observer, Operation) else None


@contextmanager
def track_operation(root: Path, kind: str) -> Iterator[Operation | None]:
    """Register an operation of `kind` on the study at `root`, which need not exist yet.

    A nested call joins the outer operation. Yields None if the study is read-only.
    """
    root = root.resolve()
    if (outer_operation := get_current_operation()) and outer_operation.root == root:
        yield outer_operation
        return
    name = f".operation-{secrets.token_hex(6)}.jsonl"
    is_study = (root / SETTINGS_FILE).is_file()
    if is_study:
        # A study in a newer format must be refused before anything is written to it.
        Study.open(root)
    journal_file = root / name if is_study else Path(f"{_get_cache_prefix(root)}{name}")
    operation = Operation(root, journal_file, kind)
    with ExitStack() as stack:
        stack.callback(operation.delete_journal)
        try:
            stack.enter_context(FileLock(operation.lock_file))
        except OSError:
            if os.access(operation.lock_file.parent, os.W_OK):
                raise
            is_writable = False
        else:
            is_writable = True
        if not is_writable:
            yield None
            return
        thread = [os.getpid(), threading.get_ident()]
        operation.append_entry(kind=kind, thread=thread, lock_file=str(operation.lock_file))
        # After registering: a withdrawal that starts later than this check finds the journal.
        if (root / _WITHDRAWAL_LOCK).exists():
            with lock_for_withdrawal(root):
                pass
        clean_up_killed_operations(root)
        stack.enter_context(write_observer.set(operation))
        yield operation


def limit_operation_to(participant_keys: Collection[str]) -> None:
    """Let the current operation continue when anyone but `participant_keys` is withdrawn."""
    if operation := get_current_operation():
        operation.append_entry(participants=sorted(participant_keys))


@contextmanager
def lock_for_withdrawal(root: Path) -> Iterator[None]:
    """Prevent operations on the study at `root` from starting."""
    message = f"A participant is being withdrawn from {root}. Try again when that has finished."
    # If the caller is a progress callback, its writes must not be cancelled with that operation.
    with (
        acquire_lock(root / _WITHDRAWAL_LOCK, message, timeout_s=_WITHDRAWAL_LOCK_TIMEOUT_S),
        write_observer.set(None),
    ):
        yield


def find_operations(root: Path) -> list[Operation]:
    """Return the running and the killed operations on the study at `root`."""
    root = root.resolve()
    cache_prefix = _get_cache_prefix(root)
    journal_files = [
        *root.glob(_JOURNAL_PATTERN),
        *cache_prefix.parent.glob(cache_prefix.name + _JOURNAL_PATTERN),
    ]
    operations = [Operation(root, path) for path in journal_files]
    for operation in operations:
        operation.kind = str(next(iter(operation.read_values("kind")), "operation"))
    return operations


def find_conflicting_operations(root: Path, participant_key: str) -> list[Operation]:
    """Return the running operations that may write data of `participant_key`."""
    return [
        operation
        for operation in find_operations(root)
        if operation.is_running() and operation.may_use_participant(participant_key)
    ]


def stop_operations(
    operations: Collection[Operation], timeout_s: float, progress: Progress
) -> list[Operation]:
    """Cancel `operations`, and return those that are still running after `timeout_s`."""
    for operation in operations:
        operation.cancel_file.touch()
    # The caller may be a progress callback, whose operation stops as soon as it returns.
    thread = [os.getpid(), threading.get_ident()]
    running = [operation for operation in operations if operation.read_values("thread") != [thread]]
    deadline_s = time.monotonic() + timeout_s
    while (
        running := [operation for operation in running if operation.is_running()]
    ) and time.monotonic() < deadline_s:
        progress(Step(0, 1, f"Waiting for the {running[0].kind} to stop"))
        time.sleep(_POLL_INTERVAL_S)
    for operation in operations:
        if not operation.journal_file.exists():
            operation.delete_journal()
    return running


def find_temporary_paths(operation: Operation) -> list[Path]:
    """Return the temporary paths that the killed `operation` did not delete."""
    paths = []
    for directory in operation.get_directories():
        paths += find_abandoned_system_directories(directory)
        paths += [
            path
            for path in directory.glob(f".*-{operation.id}*")
            if TEMPORARY_NAME.fullmatch(path.name)
        ]
    return paths


def find_abandoned_system_directories(parent: Path) -> list[Path]:
    """Return the results of `create_temporary_directory` in `parent` whose process was killed."""
    directories = []
    for directory in parent.glob(f"{SYSTEM_TEMPORARY_PREFIX}*"):
        # Another account's directory is not readable. `files` is created once the lock is held.
        with suppress(OSError):
            if (directory / "files").is_dir() and not is_locked(directory / ".lock"):
                directories.append(directory)
    return directories


def clean_up_killed_operations(root: Path) -> None:
    """Delete the temporary paths of killed operations, and each journal that is then obsolete."""
    for operation in find_operations(root):
        if not operation.was_killed():
            continue
        errors = [error for path in find_temporary_paths(operation) for error in remove_tree(path)]
        output = operation.get_last_output()
        if output and all(record.path != output for record in ProvenanceLog(root).read_all()):
            ProvenanceLog(root).append(INTERRUPTED_EXPORT, output)
        if not errors and not find_unreachable_directories(operation):
            operation.delete_journal()


def find_unreachable_directories(operation: Operation) -> list[Path]:
    """Return the directories of `operation` that may be on a drive that is not connected."""
    return [
        directory
        for directory in operation.get_directories()
        if not directory.is_relative_to(operation.root) and not directory.is_dir()
    ]


def _get_cache_prefix(root: Path) -> Path:
    """Return the path prefix of the journals for a study that an import has yet to create."""
    from platformdirs import user_cache_path

    digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
    return user_cache_path("gazewave", appauthor=False) / "operations" / digest
