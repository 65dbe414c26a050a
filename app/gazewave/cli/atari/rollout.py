"""Run rollouts of an Atari policy, and report its scores."""

import argparse
from pathlib import Path

from gazewave.cli import options, output
from gazewave.cli.progress import show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave rollout` to `parser`."""
    parser.add_argument(
        "run_directory", type=Path, metavar="RUN", help="a finished run's directory"
    )
    parser.add_argument("--episodes", type=int, default=30, metavar="N", help="default: 30")
    options.add_seed(parser)
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Run the episodes and print their scores."""
    from gazewave.reports.atari.scores import describe_rollouts
    from gazewave.workflows.atari.prediction import rollout

    with show_progress() as progress:
        result = rollout(arguments.run_directory, arguments.episodes, arguments.seed, progress)
    summary = describe_rollouts(result, result["game"], result["simulated"])
    scores = " ".join(f"{score:.0f}" for score in result["scores"])
    output.print_result(arguments, result, f"{summary}\nScores: {scores}")
