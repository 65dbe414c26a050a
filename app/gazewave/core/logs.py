"""The log file that a user can attach to a bug report.

Modules log to `logging.getLogger(__name__)`. Records at INFO go only to the file. WARNING and above
also go to standard error, as they do in a program that has not configured logging.

The file is outside the study, where a withdrawal does not reach. It therefore omits the text of
errors, which can name participants, and keeps their types and stack frames.
"""

import contextlib
import logging
import re
import traceback
from datetime import date, timedelta
from pathlib import Path

from platformdirs import user_log_path

_RETENTION = timedelta(days=14)
_FORMAT = "%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s"
_PARTICIPANT_LABEL = re.compile(r"sub-[^\W_]+")


def get_log_directory() -> Path:
    """Return the user's directory of gazewave's log files."""
    return user_log_path("gazewave", appauthor=False)


def get_log_path() -> Path:
    """Return today's log file. All processes append to it, so it cannot be rotated by renaming."""
    return get_log_directory() / _format_file_name(date.today())


def configure_logging() -> None:
    """Append this process's log records to today's file, and delete expired files.

    Only entry points call this. A program that imports `gazewave.api` configures its own logging.
    """
    logger = logging.getLogger("gazewave")
    if logger.handlers:
        return
    # A read-only home directory, as on some cluster nodes, must not stop the command.
    with contextlib.suppress(OSError):
        get_log_directory().mkdir(parents=True, exist_ok=True)
        handler = _SilentFileHandler(get_log_path(), encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(_RedactingFormatter(_FORMAT))
        logger.handlers = [handler, logging.lastResort or logging.NullHandler()]
        logger.setLevel(logging.INFO)
        _delete_expired_files()


def _format_file_name(day: date) -> str:
    return f"gazewave-{day.isoformat()}.log"


def _delete_expired_files() -> None:
    oldest_name = _format_file_name(date.today() - _RETENTION)
    for path in get_log_directory().glob("gazewave-*.log"):
        if path.name < oldest_name:
            path.unlink()


def _format_stack_traces(error: BaseException) -> str:
    """Return the type and stack frames of `error` and of the errors that led to it."""
    parts = []
    summary: traceback.TracebackException | None = traceback.TracebackException.from_exception(
        error
    )
    while summary:
        parts.append(f"{summary.exc_type_str}\n{''.join(summary.stack.format())}".rstrip())
        summary = summary.__cause__ or summary.__context__
    return "\nCaused by ".join(parts)


class _SilentFileHandler(logging.FileHandler):
    """A file handler that drops a record that it cannot write, such as on a full disk."""

    def handleError(self, record: logging.LogRecord) -> None:
        """Do nothing, since the default prints a traceback for the user."""


class _RedactingFormatter(logging.Formatter):
    """A formatter that omits error texts, participant labels and the home directory."""

    def format(self, record: logging.LogRecord) -> str:
        # Other handlers receive the same record, so it is copied.
        record = logging.makeLogRecord(vars(record) | {"exc_text": None})
        if record.levelno >= logging.WARNING:
            # The arguments are for the user, and can contain paths and participant ids.
            record.args = ()
        if record.exc_info and (error := record.exc_info[1]):
            record.exc_info, record.exc_text = None, _format_stack_traces(error)
        text = super().format(record)
        return _PARTICIPANT_LABEL.sub("sub-*", text).replace(str(Path.home()), "~")
