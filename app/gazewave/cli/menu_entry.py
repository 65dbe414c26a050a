"""Start the GUI from a desktop menu. There is no terminal, so output goes to a log file."""

import faulthandler
import sys

from platformdirs import user_log_path

from gazewave.cli.main import main as run_cli


def main() -> int:
    """Redirect output to `window.log`, run the GUI and return its exit code."""
    log_directory = user_log_path("gazewave", appauthor=False, ensure_exists=True)
    sys.stdout = sys.stderr = (log_directory / "window.log").open(
        "a", buffering=1, encoding="utf-8"
    )
    faulthandler.enable()
    return run_cli(["window", *sys.argv[1:]])
