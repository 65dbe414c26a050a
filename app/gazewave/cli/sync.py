"""Measure the lag between EEG and gaze, from the eye movements that both record."""

import argparse
from pathlib import Path

from gazewave.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave sync` to `parser`."""
    parser.add_argument("file", type=Path, metavar="FILE", help="a recording of EEG and gaze")
    parser.add_argument(
        "second",
        type=Path,
        nargs="?",
        metavar="FILE",
        help="the second file, if recorded separately",
    )
    parser.add_argument(
        "--by",
        choices=("auto", "triggers", "start-times", "signals"),
        default="auto",
        help="how to align two files or clocks; default: the first of these that works",
    )
    parser.add_argument("--plot", type=Path, metavar="OUT.png", help="draw the lag over time")
    for role, noun in (("eeg", "EEG"), ("gaze", "gaze")):
        parser.add_argument(
            f"--{role}-stream",
            default="",
            metavar="NAME",
            help=f"the {noun} stream, if there are several; default: the one that import uses",
        )
    options.add_overwrite(parser)
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Print the measured lag."""
    from gazewave.workflows.preprocessing.sync import measure_sync

    result = measure_sync(
        arguments.file,
        arguments.second,
        arguments.by,
        arguments.plot,
        overwrite=arguments.overwrite,
        eeg_stream=arguments.eeg_stream,
        gaze_stream=arguments.gaze_stream,
    )
    output.print_result(arguments, result.as_json(), result.text)
