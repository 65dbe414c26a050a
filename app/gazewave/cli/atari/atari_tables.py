"""Tabulate the Atari runs' results beside the published ones."""

import argparse
from pathlib import Path

from gazewave.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave atari-tables` to `parser`."""
    options.add_study(parser)
    parser.add_argument("--out", type=Path, metavar="FILE.tsv", help="also write the numbers there")
    options.add_overwrite(parser)
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Print the tables, and write them to `--out` if it is given."""
    from gazewave.workflows.atari.comparison import atari_tables

    result = atari_tables(arguments.study, arguments.out, arguments.overwrite)
    output.print_result(arguments, result, result["text"])
