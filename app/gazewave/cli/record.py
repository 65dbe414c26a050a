"""Record every LSL stream into an XDF file, until the time is up or Ctrl+C."""

import argparse
import signal
import threading
from pathlib import Path

from gazewave.cli.progress import show_progress
from gazewave.core.formatting import sanitize_for_terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave record` to `parser`."""
    parser.add_argument("out", type=Path, metavar="OUT.xdf", help="a file that does not exist yet")
    parser.add_argument("--seconds", type=float, metavar="N", help="default: until interrupted")
    parser.add_argument(
        "--other-computers", action="store_true", help="also look for streams on the network"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Record until the duration has elapsed or a termination signal arrives."""
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        # `set` takes a lock, which the interrupted thread may already hold inside its own `set`.
        if not stop.is_set():
            stop.set()

    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), on_signal)
    from gazewave.workflows.acquisition.lsl_recording import record

    with show_progress() as progress:
        result = record(arguments.out, arguments.seconds, arguments.other_computers, stop, progress)
    print(sanitize_for_terminal(result.text))
