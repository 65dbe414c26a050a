"""Atomic writes of files and directories, and reading and writing JSON, text and TSV files."""

import csv
import hashlib
import io
import json
import math
import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from gazewave.core.errors import GazewaveError
from gazewave.core.text import decode_text

# Windows cannot rename an open file. The GUI or a virus scanner may have it open briefly.
_RENAME_RETRY_TIMEOUT_S = 3.0 if sys.platform == "win32" else 0.0
# A directory that contains only these files looks empty to the user.
_FILE_MANAGER_METADATA = frozenset({".ds_store", "desktop.ini", "thumbs.db"})
_TEMPORARY_PREFIX = ".draft-"
TEMPORARY_NAME = re.compile(r"\.(?:draft|copying|importing)-(?P<suffix>[0-9a-f]{12,})")
UNTRACKED_OPERATION_ID = "0" * 12
SYSTEM_TEMPORARY_PREFIX = "gazewave-tmp-"


class WriteObserver(Protocol):
    """Records the temporary paths of an operation, so that they can be deleted after a crash."""

    @property
    def id(self) -> str:
        """The operation's id, which is part of each temporary name."""

    def record_directory(self, directory: Path) -> None:
        """Handle `directory` before a temporary path is created in it."""

    def prepare_commit(self, path: Path) -> None:
        """Handle `path` before a temporary path is renamed to it. Raising cancels the write."""


write_observer: ContextVar[WriteObserver | None] = ContextVar("write_observer", default=None)
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def move_atomically(source: Path, target: Path) -> None:
    """Rename the file or directory `source` to `target` atomically, replacing an existing file."""
    deadline_s = time.monotonic() + _RENAME_RETRY_TIMEOUT_S
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if time.monotonic() >= deadline_s:
                raise
            time.sleep(0.02)


def remove_directory(directory: Path) -> None:
    """Delete as much of `directory` as possible, including read-only files on Windows."""

    def remove_read_only_file(_: object, name: str, error: BaseException) -> None:
        if isinstance(error, PermissionError) and not (path := Path(name)).is_symlink():
            with suppress(OSError):
                path.chmod(path.stat().st_mode | stat.S_IWUSR)
                path.unlink()

    shutil.rmtree(directory, onexc=remove_read_only_file)


def _make_temporary_path(parent: Path, prefix: str = _TEMPORARY_PREFIX) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    operation_id = UNTRACKED_OPERATION_ID
    # A nested temporary path is deleted with its ancestor.
    if (observer := write_observer.get()) and not _is_temporary(parent):
        observer.record_directory(parent)
        operation_id = observer.id
    return parent / f"{prefix}{operation_id}{secrets.token_hex(6)}"


def _is_temporary(path: Path) -> bool:
    return any(
        TEMPORARY_NAME.fullmatch(part) or part.startswith(SYSTEM_TEMPORARY_PREFIX)
        for part in path.parts
    )


def _prepare_commit(path: Path) -> None:
    if (observer := write_observer.get()) and not _is_temporary(path):
        observer.prepare_commit(path)


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a private directory under the system's temporary directory, and delete it on exit.

    Use it for all participant data. Its lock lets a withdrawal detect that its process was killed.
    """
    from filelock import FileLock

    if observer := write_observer.get():
        observer.record_directory(Path(tempfile.gettempdir()))
    # Windows cannot delete a file that is still memory-mapped.
    with (
        tempfile.TemporaryDirectory(
            prefix=SYSTEM_TEMPORARY_PREFIX, ignore_cleanup_errors=True
        ) as name,
        FileLock(Path(name, ".lock")),
    ):
        (directory := Path(name, "files")).mkdir()
        yield directory


@contextmanager
def create_staging_directory(parent: Path, prefix: str = _TEMPORARY_PREFIX) -> Iterator[Path]:
    """Yield a new directory in `parent` whose name starts with `prefix`, and delete it on exit.

    `tempfile` is not used: on Windows, files moved out of its directories stay inaccessible to
    other accounts.
    """
    directory = _make_temporary_path(parent, prefix)
    directory.mkdir()
    try:
        yield directory
    finally:
        remove_directory(directory)


@contextmanager
def open_atomic_file(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a binary file that atomically replaces `path`, with the permissions `mode`.

    A crash leaves either the old content or the new content.
    """
    temporary_path = _make_temporary_path(path.parent)
    try:
        with open(
            temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _prepare_commit(path)
        move_atomically(temporary_path, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str, mode: int = 0o666) -> None:
    """Replace `path` atomically with `content` (text as UTF-8), with the permissions `mode`."""
    with open_atomic_file(path, mode) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def create_atomic_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that becomes `path` if the block succeeds.

    `path` must be missing or empty.
    """
    with create_staging_directory(path.parent) as temporary_directory:
        yield temporary_directory
        _prepare_commit(path)
        if path.is_dir() and is_missing_or_empty(path):
            # An empty directory may be a process's working directory, so it is filled, not
            # replaced.
            for item in list(temporary_directory.iterdir()):
                move_atomically(item, path / item.name)
        else:
            move_atomically(temporary_directory, path)


def is_missing_or_empty(path: Path) -> bool:
    """Return whether a directory can be created at `path` without touching any user files."""
    if not path.is_dir():
        return not path.exists()
    return all(is_file_manager_metadata(item.name) for item in path.iterdir())


def is_file_manager_metadata(name: str) -> bool:
    """Return whether `name` is a hidden file of a file manager, such as `.DS_Store`."""
    return name.lower() in _FILE_MANAGER_METADATA


def make_read_only(path: Path) -> None:
    """Remove the write permissions of `path`, so that other programs do not overwrite it."""
    # Some network drives and USB drives do not support permissions.
    with suppress(OSError):
        # 0o222 is the write permission of the owner, the group and others.
        path.chmod(path.stat().st_mode & ~0o222)


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    """Write `value` atomically to `path` as JSON with `indent`. NaN and infinity are rejected."""
    write_atomically(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Return the value of the JSON file at `path`."""
    return parse_json(path.read_bytes(), path)


def parse_json(content: bytes, path: Path) -> Any:
    """Return the value of the JSON `content`, or raise a `GazewaveError` that names `path`."""
    try:
        return json.loads(decode_text(content, path))
    except RecursionError:
        raise GazewaveError(f"{path} is nested too deeply to be read.") from None
    except ValueError as error:
        raise GazewaveError(f"{path} is not valid JSON: {error}.") from None


def read_text(path: Path) -> str:
    """Return the decoded content of `path`, with every line ending as a newline."""
    return io.StringIO(decode_text(path.read_bytes(), path), newline=None).read()


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the `columns` of `rows` atomically to `path` as BIDS TSV, with `n/a` for None."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_format_cell(row.get(column)) for column in columns] for row in rows)
    write_atomically(path, text.getvalue())


def _format_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return round(value, 6) if math.isfinite(value) else "n/a"
    # A spreadsheet would evaluate text with such a prefix as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return value if _SIGNED_NUMBER.fullmatch(value) else f"'{value}"
    return "n/a" if value is None else value
