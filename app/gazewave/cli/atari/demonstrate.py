"""Add scripted Atari games of known skill, marked as simulated, faster than real time."""

import argparse

from gazewave.cli import options, output
from gazewave.cli.progress import show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave demonstrate` to `parser`."""
    options.add_study(parser)
    parser.add_argument("--game", default="breakout", help="breakout, the default, or pong")
    options.add_settings(parser, "games=30, skills=0.2,1 or frames=3000")
    options.add_seed(parser)
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Generate the games and print a summary."""
    from gazewave.workflows.atari.demonstrations import demonstrate, format_demonstration_summary

    with show_progress() as progress:
        result = demonstrate(
            arguments.study, arguments.game, arguments.settings, arguments.seed, progress
        )
    output.print_result(arguments, result, format_demonstration_summary(result))
