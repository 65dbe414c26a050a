"""List a file's streams, trials and fixations, and any problems with it."""

import argparse
from pathlib import Path

from gazewave.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave inspect` to `parser`."""
    parser.add_argument("file", type=Path, metavar="FILE", help="of EEG, gaze or scanpaths")
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Print a summary of the file's contents."""
    from gazewave.workflows.importing.inspection import inspect_file

    result = inspect_file(arguments.file)
    output.print_result(arguments, result.to_json(), result.text)
