"""Print the results and notes of commands."""

import argparse
import io
import json
import os
import sys
from typing import Any

from gazewave.core.formatting import sanitize_for_terminal


def prepare_standard_streams() -> None:
    """Make the standard streams safe to use.

    pythonw has none, and the encoding of a pipe on Windows cannot represent most characters.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115, PTH123
        elif mode == "w" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def print_result(arguments: argparse.Namespace, result: Any, text: str) -> None:
    """Print `result` as JSON if `arguments.json` is set, and otherwise `text`.

    The JSON is ASCII, so that it decodes identically in every encoding.
    """
    print(json.dumps(result) if arguments.json else sanitize_for_terminal(text))


def print_to_stderr(*lines: str) -> None:
    """Print `lines` to standard error."""
    for line in lines:
        print(sanitize_for_terminal(line), file=sys.stderr)
