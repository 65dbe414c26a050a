"""Back up and verify everything in a study that cannot be recomputed."""

import argparse

from gazewave.cli import options
from gazewave.cli.progress import show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave backup` to `parser`."""
    options.add_study(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Back up the study and print a summary."""
    from gazewave.workflows.study.backup import back_up_and_summarize

    with show_progress() as progress:
        summary = back_up_and_summarize(arguments.study, progress)
    print(summary)
