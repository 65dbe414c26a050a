"""Predict scanpaths, next fixations, or gaze and actions for each frame of Atari play."""

import argparse
from pathlib import Path

from gazewave.cli import options
from gazewave.cli.progress import show_progress
from gazewave.core.formatting import format_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave predict` to `parser`."""
    parser.add_argument(
        "run_directory", type=Path, metavar="RUN", help="a finished run's directory"
    )
    parser.add_argument(
        "trials", type=Path, metavar="TRIALS", help="a scanpath file, or an Atari-HEAD trial's .txt"
    )
    output_group = parser.add_mutually_exclusive_group()
    output_group.add_argument(
        "--samples", type=int, metavar="N", help="each from the first fixation"
    )
    output_group.add_argument(
        "--next", action="store_true", help="a 20×32 map for each trial, as .npy"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="OUT")
    options.add_overwrite(parser)
    options.add_seed(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Write the kind of prediction that the run and the options select."""
    from gazewave.models.run_directory import ScanpathRun
    from gazewave.workflows._arguments import resolve_path
    from gazewave.workflows.families import get_family, read_run_family_name
    from gazewave.workflows.scanpath.prediction import predict, predict_next

    if not arguments.next and arguments.samples is None:
        family = get_family(read_run_family_name(resolve_path(arguments.run_directory)))
        with show_progress() as progress:
            summary = family.write_default_predictions(
                arguments.run_directory,
                arguments.trials,
                arguments.out,
                progress,
                arguments.overwrite,
            )
        print(summary)
        return
    if arguments.next:
        with show_progress() as progress:
            maps = predict_next(
                arguments.run_directory,
                arguments.trials,
                arguments.out,
                progress,
                arguments.overwrite,
            )
        is_simulated = ScanpathRun(resolve_path(arguments.run_directory)).record.simulated
        qualifier = ", from a model of simulated data," if is_simulated else ""
        print(f"Wrote {format_count(len(maps), 'map')}{qualifier} to {arguments.out}")
        return
    with show_progress() as progress:
        samples = predict(
            arguments.run_directory,
            arguments.trials,
            arguments.samples,
            arguments.out,
            arguments.seed,
            progress,
            arguments.overwrite,
        )
    qualifier = ", marked as simulated," if any(sample.simulated for sample in samples) else ""
    print(f"Wrote {format_count(len(samples), 'scanpath')}{qualifier} to {arguments.out}")
