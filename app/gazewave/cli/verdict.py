"""Show the quality report of a participant's last recording."""

import argparse

from gazewave.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave verdict` to `parser`."""
    options.add_study(parser)
    parser.add_argument("id", metavar="ID", help="the participant")
    parser.add_argument("--protocol", metavar="NAME", help="default: the one that they did last")
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Print the quality report and its reasons."""
    from gazewave.workflows.acquisition.sessions import find_last_run, load_or_compute_verdict
    from gazewave.workflows.study.lifecycle import open_study

    study = open_study(arguments.study)
    recording = find_last_run(study, arguments.id, arguments.protocol)
    verdict = load_or_compute_verdict(study, recording)
    lines = (f"{verdict.label}.", *verdict.reasons, f"The recording is {recording.name}.")
    output.print_result(arguments, verdict.model_dump(mode="json"), "\n  ".join(lines))
