"""Check the installation and the device SDKs, and show how to fix what is missing."""

import argparse

from gazewave.cli import options, output
from gazewave.core.logs import get_log_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave doctor` to `parser`."""
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Print the diagnostics. Return 1 if a required check failed."""
    from gazewave.workflows.diagnostics import doctor

    results = doctor()
    ok = all(result.ok for result in results if result.required)
    summary = {"ok": ok, "checks": [result._asdict() for result in results]}
    lines = [*(result.text for result in results), f"Log file for bug reports: {get_log_path()}"]
    output.print_result(arguments, summary, "\n".join(lines))
    return 0 if ok else 1
