"""Create an empty study directory."""

import argparse

from gazewave.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave new` to `parser`."""
    options.add_study(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Create the study and print its path."""
    from gazewave.workflows.study.lifecycle import new_study

    print(f"Created the study {new_study(arguments.study).root}")
