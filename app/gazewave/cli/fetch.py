"""Download the thesis's public Stroop study, check its hash and import it."""

import argparse

from gazewave.cli import options, output
from gazewave.cli.progress import show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave fetch` to `parser`."""
    options.add_study(parser)
    parser.add_argument("--url", help="a mirror of the same file")
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Download and import the study, and print a summary."""
    from gazewave.workflows.importing.pipeline import fetch_stroop_study

    with show_progress() as progress:
        results = fetch_stroop_study(arguments.study, arguments.url, progress)
    output.print_result(arguments, results, "\n".join(result["text"] for result in results))
