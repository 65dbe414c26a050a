"""List a recording's channels, components and trials, with what was decided about each."""

import argparse
from typing import TYPE_CHECKING

from gazewave.cli import options, output

if TYPE_CHECKING:
    from gazewave.workflows.preprocessing.review import ReviewItem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave review` to `parser`."""
    options.add_study(parser)
    options.add_recording(parser)
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Print one line for each channel, component and trial."""
    from gazewave.workflows.preprocessing.review import review

    items = review(arguments.study, arguments.recording)
    listing = [
        item._asdict() | {"decision": item.decision and item.decision.model_dump(mode="json")}
        for item in items
    ]
    output.print_result(arguments, listing, "\n".join(map(_format_item, items)))


def _format_item(item: ReviewItem) -> str:
    state = "rejected" if item.will_be_rejected else "kept"
    if item.will_be_rejected != item.rejected:
        state += " from the next preprocess"
    details = f" ({item.about})" if item.about else ""
    reason = f"By review: {item.decision.reason}" if item.decision else item.finding
    return f"{item.kind} {item.name}{details}: {state}. {reason}".strip()
