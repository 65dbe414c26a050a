"""Train a grid of models, settings, seeds and folds, on this computer or on Slurm."""

import argparse
from pathlib import Path

from gazewave.cli import options, output
from gazewave.cli.progress import show_progress
from gazewave.core.formatting import format_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave sweep` to `parser`."""
    options.add_study(parser)
    parser.add_argument(
        "grid", type=Path, metavar="SWEEP.toml", help='such as: models = ["bc"], seeds = [0, 1]'
    )
    parser.add_argument(
        "--on", choices=("local", "slurm"), type=str.lower, default="local", help="default: local"
    )
    parser.add_argument(
        "--workers", type=int, metavar="N", help="local runs at once; default: one for each core"
    )
    mode_group = parser.add_mutually_exclusive_group()
    mode_group.add_argument(
        "--dry-run", action="store_true", help="list the runs and their states; train nothing"
    )
    mode_group.add_argument("--no-wait", action="store_true", help="submit to Slurm and return")
    mode_group.add_argument("--cancel", action="store_true", help="cancel the sweep's Slurm jobs")
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Run, list or cancel the sweep. Return 1 if a run did not finish."""
    from gazewave.workflows.sweep.driver import cancel_sweep, sweep

    study = arguments.study
    grid = arguments.grid
    should_wait = not arguments.no_wait
    if arguments.cancel:
        count = cancel_sweep(study, grid)
        output.print_result(
            arguments, {"cancelled": count}, f"Cancelled {format_count(count, 'Slurm job')}."
        )
        return 0
    try:
        with show_progress() as progress:
            result = sweep(
                study,
                grid,
                arguments.on,
                arguments.workers,
                arguments.dry_run,
                should_wait,
                progress,
            )
    except KeyboardInterrupt:
        if arguments.on == "slurm":
            output.print_to_stderr(
                "The Slurm jobs continue. Sweep again to watch, or with --cancel."
            )
        raise
    output.print_result(arguments, result, result["text"])
    successful_states = {"finished"} if should_wait else {"finished", "training", "queued"}
    if arguments.dry_run or successful_states.issuperset(result["states"]):
        return 0
    unfinished_count = sum(
        count for state, count in result["states"].items() if state not in successful_states
    )
    output.print_to_stderr(
        f"gazewave: {format_count(unfinished_count, 'run')} did not finish. Sweep again to "
        "continue."
    )
    return 1
