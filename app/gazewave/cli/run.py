"""Run one participant through a protocol, and record it."""

import argparse
import sys
from typing import TYPE_CHECKING

from gazewave.cli import options
from gazewave.cli.progress import show_progress

if TYPE_CHECKING:
    from gazewave.session.status import SessionStatus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave run` to `parser`."""
    options.add_study(parser)
    parser.add_argument("--participant", required=True, metavar="ID", help="added if new")
    parser.add_argument(
        "--protocol", required=True, metavar="NAME", help="stroop, stroop-keys, pictures or atari"
    )
    parser.add_argument(
        "--simulate", action="store_true", help="simulate the participant and the devices"
    )
    options.add_settings(parser, "for this session alone, such as trials=4 or game=breakout")
    parser.add_argument(
        "--reason", default="", help="the reason to start despite a failed check; it is saved"
    )
    parser.add_argument("--rerun", action="store_true", help="only the last run's bad trials")


def run_command(arguments: argparse.Namespace) -> int:
    """Run the session and print its quality report. Return 1 unless it completed."""
    from gazewave.session.status import SessionState
    from gazewave.workflows.acquisition.sessions import run_session

    with show_progress() as progress:
        status = run_session(
            arguments.study,
            arguments.participant,
            arguments.protocol,
            arguments.simulate,
            arguments.settings,
            arguments.rerun,
            arguments.reason or (_prompt_for_reason if sys.stdin.isatty() else ""),
            progress,
        )
    print(status.message)
    if status.recording:
        print(f"{', '.join(status.count_texts)} in {status.recording}")
    if status.verdict:
        print(f"{status.verdict.label}.", *status.verdict.reasons, sep="\n  ")
        if status.verdict.bad_trials:
            print("To show the bad trials again, run this with --rerun and without --set.")
    return 0 if status.state is SessionState.DONE else 1


def _prompt_for_reason(status: SessionStatus) -> str:
    failed = (f"{check.name}: {check.text}" for check in status.failed_checks)
    print("\nThese checks failed:", *failed, sep="\n  ", file=sys.stderr)
    print("A reason for starting anyway, or nothing to cancel: ", end="", file=sys.stderr)
    return sys.stdin.readline().strip()
