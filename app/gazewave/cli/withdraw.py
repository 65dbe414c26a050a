"""Permanently remove a participant's data, and list the runs and exports that used it."""

import argparse
import sys

from gazewave.cli import options
from gazewave.cli.progress import show_progress
from gazewave.core.errors import GazewaveError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave withdraw` to `parser`."""
    options.add_study(parser)
    parser.add_argument("id", metavar="ID", help="a participant, or a subject of an imported file")
    parser.add_argument("--yes", action="store_true", help="do not ask for confirmation")
    sources = parser.add_mutually_exclusive_group()
    for source in ("recorded", "imported"):
        sources.add_argument(
            f"--{source}",
            dest="source",
            action="store_const",
            const=source,
            help=f"the {source} one, if two participants have this id",
        )


def run_command(arguments: argparse.Namespace) -> int:
    """Confirm and withdraw the participant. Return 1 if any of their data remains."""
    from gazewave.workflows.study.withdrawal import plan_withdrawal, withdraw

    if not arguments.yes:
        plan = plan_withdrawal(arguments.study, arguments.id, arguments.source)
        print(f"{plan.text}\nWithdraw {plan.label}? Type yes to continue: ", end="", flush=True)
        answer = sys.stdin.readline()
        print()
        if answer.strip().lower() not in ("y", "yes"):
            raise GazewaveError(
                f"Nothing was removed from {arguments.study}. Answer yes, or give --yes."
            )
    with show_progress() as progress:
        result = withdraw(arguments.study, arguments.id, arguments.source, progress)
    print(result.text)
    return 1 if result.left else 0
