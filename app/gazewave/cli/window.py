"""Open the GUI; the same as `gazewave [STUDY]`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave window` to `parser`."""
    parser.add_argument("study", type=Path, nargs="?", metavar="STUDY")


def run_command(arguments: argparse.Namespace) -> int:
    """Show the GUI and return Qt's exit code."""
    from gazewave.workflows.acquisition.sessions import require_display
    from gazewave.workflows.study.lifecycle import open_study

    study = open_study(arguments.study) if arguments.study else None
    require_display()
    from gazewave.gui.application import run_gui

    return run_gui(study)
