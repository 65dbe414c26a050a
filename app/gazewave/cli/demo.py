"""Create a simulated study and open it, ready to run, train and replay."""

import argparse
from pathlib import Path

from gazewave.cli import window
from gazewave.cli.progress import show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave demo` to `parser`."""
    parser.add_argument(
        "folder",
        type=Path,
        nargs="?",
        metavar="FOLDER",
        help="default: in your user data directory",
    )
    parser.add_argument("--no-window", action="store_true", help="only create it; needs no display")


def run_command(arguments: argparse.Namespace) -> int:
    """Create the demo study, and open it unless `--no-window` is given."""
    from gazewave.workflows.acquisition.sessions import require_display
    from gazewave.workflows.study.demo import make_demo

    if not arguments.no_window:
        require_display()
    with show_progress() as progress:
        directory = make_demo(arguments.folder, progress=progress)
    print(f"The demo, with its simulated participants, is in {directory}", flush=True)
    return 0 if arguments.no_window else window.run_command(argparse.Namespace(study=directory))
