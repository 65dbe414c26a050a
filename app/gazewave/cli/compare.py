"""Cross-validate models against baselines and human consistency, and test whether EEG helps."""

import argparse

from gazewave.cli import options, output
from gazewave.cli.progress import show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave compare` to `parser`."""
    options.add_study(parser)
    parser.add_argument("--models", default="", metavar="A,B,...", help="default: scanpath")
    parser.add_argument(
        "--runs",
        nargs="+",
        action=options.GlobAction,
        default=(),
        metavar="RUN",
        help="finished runs to score",
    )
    parser.add_argument("--eeg", action="store_true", help="also run the EEG controls")
    options.add_seed(parser)
    options.add_settings(
        parser, "such as by=slide, folds=5, blind=true, features=bands or epochs=9"
    )
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Run the comparison and print its table."""
    from gazewave.workflows.scanpath.comparison.pipeline import compare

    with show_progress() as progress:
        result = compare(
            arguments.study,
            arguments.models,
            arguments.runs,
            arguments.eeg,
            arguments.seed,
            arguments.settings,
            progress,
        )
    output.print_result(arguments, result, result["text"])
