"""Exceptions whose messages are shown to users."""

import sys


class GazewaveError(Exception):
    """An error whose message names the cause and the next step. It is shown without a traceback."""


class Cancelled(Exception):
    """An exception that a progress callback raises to stop an operation at a resumable point."""


def format_error(error: GazewaveError | OSError) -> str:
    """Return a one-line message for `error`, with the file name of an `OSError`."""
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}."
        # Windows reports a file that is open in Excel only as a permission error.
        if sys.platform == "win32" and isinstance(error, PermissionError):
            message += " Close any program that has the file open."
        return message
    return str(error)
