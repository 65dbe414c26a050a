"""Accept or override the rejection of channels, components or trials, or exclude a recording."""

import argparse

from gazewave.cli import options
from gazewave.core.formatting import format_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave decide` to `parser`."""
    options.add_study(parser)
    options.add_recording(parser)
    parser.add_argument("choice", metavar="CHOICE", help="keep, reject, accept or auto")
    parser.add_argument("kind", metavar="KIND", help="channel, component, trial or recording")
    parser.add_argument("names", nargs="*", metavar="NAME", help="labels or numbers")
    parser.add_argument(
        "--reason", default="", help="saved with the decision; required to keep or reject"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Save the review decisions."""
    from gazewave.workflows.preprocessing.review import decide

    decisions = decide(
        arguments.study,
        arguments.recording,
        arguments.choice,
        arguments.kind,
        arguments.names,
        arguments.reason,
    )
    print(
        f"Saved {format_count(len(decisions), 'decision')}. Preprocess to bring the results up to "
        "date."
    )
