"""The `gazewave` command: parse the arguments, run a subcommand and map errors to exit codes.

All command modules are imported at startup, so each imports its heavy dependencies inside
`run_command`.
"""

import argparse
import logging
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import NoReturn

from gazewave.cli import output
from gazewave.core.errors import Cancelled, GazewaveError, format_error
from gazewave.core.logs import configure_logging

_logger = logging.getLogger(__name__)

# Each names a module of this package that defines `add_arguments` and `run_command`. The module's
# docstring is the command's help, and `--help` lists the commands in this order.
_COMMAND_MODULE_NAMES = (
    "demo",
    "new",
    "doctor",
    "settings",
    "participant",
    "consent",
    "run",
    "atari.demonstrate",
    "control",
    "verdict",
    "backup",
    "withdraw",
    "record",
    "inspect",
    "import_",
    "sync",
    "fixations",
    "fetch",
    "preprocess",
    "review",
    "decide",
    "export",
    "train",
    "resume",
    "sweep",
    "predict",
    "atari.rollout",
    "score",
    "compare",
    "atari.atari_tables",
    "beliefs",
    "window",
)
_EXIT_BAD_INPUT = 2
# The shell's convention for SIGINT.
_EXIT_INTERRUPTED = 130


def _get_command_name(module_name: str) -> str:
    """Return `import` for `import_`, `atari-tables` for `atari.atari_tables`, and so on."""
    return module_name.rpartition(".")[2].removesuffix("_").replace("_", "-")


_COMMANDS = {
    _get_command_name(name): import_module(f"gazewave.cli.{name}") for name in _COMMAND_MODULE_NAMES
}


class _ArgumentParser(argparse.ArgumentParser):
    """A parser that reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(_EXIT_BAD_INPUT, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


class _VersionAction(argparse.Action):
    """The `--version` option, which reads the package metadata only when it is used."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(f"gazewave {_read_version()}")
        parser.exit()


def _read_version() -> str:
    # Imported here so that `--help` does not load it. pydantic loads it for every other command.
    from importlib.metadata import version

    return version("gazewave")


def _build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="gazewave",
        usage="gazewave [STUDY]\n       gazewave COMMAND ...",
        description="EEG and eye-tracking studies of attention. With no command, opens the GUI.",
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and exit"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", prog="gazewave")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run_command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's arguments, and return its exit code."""
    output.prepare_standard_streams()
    configure_logging()
    tokens = list(sys.argv[1:] if argv is None else argv)
    # `gazewave` and `gazewave STUDY` are short for `gazewave window [STUDY]`.
    if not tokens or (tokens[0] not in _COMMANDS and not tokens[0].startswith("-")):
        from gazewave.workflows._arguments import resolve_path

        if tokens and not resolve_path(tokens[0]).exists():
            close_matches = get_close_matches(tokens[0].lower(), _COMMANDS, n=1)
            hint = f", though {close_matches[0]} is a command" if close_matches else ""
            _build_parser().error(f"{tokens[0]} is neither a command nor a study directory{hint}")
        tokens.insert(0, "window")
    arguments = _build_parser().parse_args(tokens)
    _logger.info(
        "Command %s, gazewave %s, Python %s, %s",
        tokens[0],
        _read_version(),
        sys.version,
        sys.platform,
    )
    try:
        return int(arguments.run(arguments) or 0)
    except (GazewaveError, OSError) as error:
        _logger.info("Command failed", exc_info=True)
        output.print_to_stderr(f"gazewave: {format_error(error)}")
        return _EXIT_BAD_INPUT
    except KeyboardInterrupt, Cancelled:
        output.print_to_stderr("gazewave: stopped.")
        return _EXIT_INTERRUPTED
    except Exception:
        _logger.info("Command failed unexpectedly", exc_info=True)
        raise
