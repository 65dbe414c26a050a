"""Send a command to the running session."""

import argparse

from gazewave.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave control` to `parser`."""
    options.add_study(parser)
    parser.add_argument(
        "command",
        metavar="COMMAND",
        help="status, pause, resume, waive, repeat, skip, space, calibrate, validate, drift, "
        "impedances, note, stop, or for a simulation such as `fault eeg freeze`",
    )
    parser.add_argument("text", nargs="*", metavar="TEXT", help="the note")


def run_command(arguments: argparse.Namespace) -> None:
    """Send the command and print the session's status."""
    from gazewave.workflows.acquisition.sessions import control_session

    status = control_session(arguments.study, arguments.command, " ".join(arguments.text))
    lines = (f"sub-{status.participant}: {status.activity_text}.", status.alarm, status.message)
    print(*filter(None, lines))
