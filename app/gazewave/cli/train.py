"""Train a model of scanpaths or of Atari play on a study."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gazewave.cli import options, output
from gazewave.cli.progress import show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave train` to `parser`."""
    options.add_study(parser)
    parser.add_argument(
        "--model",
        required=True,
        metavar="NAME",
        help="scanpath, irl-eeg, irl-image, markov or density; for Atari play gaze-map, gaze-net, "
        "bc, bc-2ch, agil, bco or trex",
    )
    parser.add_argument(
        "--out",
        required=True,
        type=Path,
        metavar="RUN",
        help="a new directory; the GUI lists those in STUDY/training",
    )
    options.add_seed(parser)
    options.add_settings(
        parser, "such as epochs=50, preset=thesis, leave_out=1,2, gaze=cgl or data=imported"
    )
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Train the model and print its scores."""
    from gazewave.workflows.training import train

    with show_progress() as progress:
        result = train(
            arguments.study,
            arguments.model,
            arguments.out,
            arguments.seed,
            arguments.settings,
            progress,
        )
    print_scores(arguments, result, arguments.out)


def print_scores(
    arguments: argparse.Namespace, result: Mapping[str, Any], run_directory: Path
) -> None:
    """Print the notes and scores in `result`, and the path of `run_directory`."""
    from gazewave.workflows._arguments import resolve_path
    from gazewave.workflows.families import get_family, read_run_family_name

    output.print_to_stderr(*result["notes"])
    family = get_family(read_run_family_name(resolve_path(run_directory)))
    lines = [*family.format_scores(result), f"The run is in {run_directory}"]
    output.print_result(arguments, result, "\n".join(lines))
