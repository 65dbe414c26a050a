"""Resume a training run that was stopped."""

import argparse
from pathlib import Path

from gazewave.cli import options, train
from gazewave.cli.progress import show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave resume` to `parser`."""
    options.add_study(parser)
    parser.add_argument("run_directory", type=Path, metavar="RUN", help="the run's directory")
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Train the run to its end and print its scores."""
    from gazewave.workflows.runs import find_run
    from gazewave.workflows.study.lifecycle import open_study
    from gazewave.workflows.training import resume

    with show_progress() as progress:
        result = resume(arguments.study, arguments.run_directory, progress)
    run = find_run(open_study(arguments.study), arguments.run_directory)
    train.print_scores(arguments, result, run.directory)
