"""Synchronize, clean and epoch every recording that has changed."""

import argparse
from typing import TYPE_CHECKING

from gazewave.cli import options, output
from gazewave.cli.progress import show_progress
from gazewave.core.errors import GazewaveError

if TYPE_CHECKING:
    from gazewave.workflows.preprocessing.batch import PreprocessingOutcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave preprocess` to `parser`."""
    options.add_study(parser)
    parser.add_argument("--workers", type=int, metavar="N", help="default: one for each core")
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Print a summary of each recording. Raise `GazewaveError` if any failed."""
    from gazewave.workflows.preprocessing.batch import preprocess

    with show_progress() as progress:
        results = preprocess(arguments.study, progress, arguments.workers)
    lines = [_format_result(result) for result in results if "error" not in result]
    if not results:
        lines = ["The study has no recordings. Imported scanpaths need no preprocessing."]
    if lines or arguments.json:
        output.print_result(arguments, results, "\n".join(lines))
    if errors := [result["error"] for result in results if "error" in result]:
        raise GazewaveError(" ".join(errors))


def _format_result(result: PreprocessingOutcome) -> str:
    if "left_out" in result:
        return f"{result['recording']} is excluded: {result['left_out']}"
    line = result["recording"]
    if result["simulated"]:
        line += " (simulated)"
    if not result["redone"]:
        line += " (unchanged)"
    counts = ", ".join(f"{count} {name}" for name, count in result["outcomes"].items() if count)
    line += f": {counts or 'no trials'}"
    if result["excluded"]:
        line += f"; {len(result['excluded'])} excluded"
    line += "."
    if (eeg := result["eeg"]) and (dropped := eeg["dropped_epochs"]):
        reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.items())
        line += f" Epochs kept: {eeg['epochs']} of {sum(result['outcomes'].values())} ({reasons})."
    return "\n  ".join((line, *result["notes"]))
