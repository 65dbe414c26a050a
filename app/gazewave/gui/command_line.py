"""Format the shell command that is equivalent to an action in the GUI."""

import os
import re
import shlex
from collections.abc import Mapping

# PowerShell treats typographic quotes as straight quotes.
_SINGLE_QUOTES = "'\u2018\u2019\u201a\u201b"
_EXPANDED_ON_WINDOWS = re.compile(r'["\u201c-\u201e$`%\r\n]|\\$')


def format_command(*arguments: object, settings: Mapping[str, object] = {}) -> str:
    """Return a quoted `gazewave` command with `arguments`, and `--set` for each of `settings`."""
    options = [
        token
        for key, value in settings.items()
        for token in ("--set", f"{key}={_format_setting_value(value)}")
    ]
    quote = quote_for_windows if os.name == "nt" else shlex.quote
    return " ".join(map(quote, ["gazewave", *map(str, arguments), *options]))


def quote_for_windows(argument: str) -> str:
    """Quote `argument` for PowerShell, in a form that Command Prompt also accepts if one exists."""
    if re.fullmatch(r"[\w/\\:.=+-]+", argument) and not re.match(r"-[^-]", argument):
        return argument
    if not _EXPANDED_ON_WINDOWS.search(argument):
        return f'"{argument}"'
    return "'" + re.sub(f"([{_SINGLE_QUOTES}])", r"\1\1", argument) + "'"


def _format_setting_value(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {item}" for key, item in value.items())
    if isinstance(value, tuple | list):
        return ", ".join(map(str, value))
    return "n/a" if value is None else str(value).replace("\n", "\\n")
