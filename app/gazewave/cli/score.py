"""Score predicted scanpaths against human scanpaths."""

import argparse
from pathlib import Path

from gazewave.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave score` to `parser`."""
    parser.add_argument("predicted", type=Path, metavar="PREDICTED.json")
    parser.add_argument("human", type=Path, metavar="HUMAN.json")
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Print the scanpath metrics."""
    from gazewave.workflows.scanpath.scoring import score

    result = score(arguments.predicted, arguments.human)
    output.print_result(arguments, result, result["text"])
