"""Install gazewave by each supported method into an empty home directory, and run a study.

    xvfb-run .venv/bin/python packaging/try_installs.py [METHOD]...

Run `build_installers.py linux` first. The git URL is this clone's, so commit first too. Each method
downloads every library, and needs 8 GB while it runs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bootstrap import ROOT
from build_installers import DIST, UV, VERSION, WHEEL

Command = list[str | Path]
_PYTHON = Path(sys.base_prefix, "bin", "python3")
_SOURCES: dict[str, str | Path] = {"wheel": WHEEL, "git": f"git+{ROOT.as_uri()}"}
# Each method installs the command in ~/.local/bin.
INSTALL_METHODS: dict[str, list[Command]] = {
    "installer": [[DIST / f"gazewave-{VERSION}-linux.run", "--yes"]]
}
for _name, _source in _SOURCES.items():
    INSTALL_METHODS[f"pip-{_name}"] = [
        [_PYTHON, "-m", "venv", ".local"],
        [".local/bin/pip", "install", _source],
    ]
    INSTALL_METHODS[f"uv-{_name}"] = [[UV, "tool", "install", "--python", _PYTHON, _source]]
_STUDY_COMMANDS = (
    "doctor",
    "run demo --participant new --protocol stroop --simulate --set trials=4",
    "run demo --participant new --protocol atari --simulate --set trials=1 --set play_s=5 "
    "--set practice_trials=0",
    "preprocess demo",
    "train demo --model scanpath --out demo/training/first --set epochs=2",
    "export demo --to video --out replay.mp4 --run demo/training/first",
    "export demo --to report --out report.html --simulated",
    "export demo --to bids --out bids --simulated",
)
_WINDOW_TIMEOUT_S = 300


def try_install_method(method: str, home: Path) -> None:
    """Install by `method` into `home`, open the demo and run a study. Exit on any failure."""
    excluded_prefixes = ("XDG_", "VIRTUAL_ENV", "PYTHON", "GAZEWAVE_")
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    }
    variables |= {"HOME": str(home), "PATH": f"{home}/.local/bin:{os.defpath}"}

    def run_command(command: Command) -> None:
        process = subprocess.run(command, cwd=home, env=variables, capture_output=True, text=True)
        if process.returncode:
            sys.exit(f"{method}: {command} failed.\n{process.stdout}{process.stderr}")

    start_s = time.monotonic()
    for command in INSTALL_METHODS[method]:
        run_command(command)
    installed_s = time.monotonic()
    with subprocess.Popen(["gazewave", "demo", "demo"], cwd=home, env=variables) as demo:
        try:
            wait_command = [
                "xdotool",
                "search",
                "--sync",
                "--onlyvisible",
                "--name",
                "^demo .* gazewave",
            ]
            run_command(["timeout", str(_WINDOW_TIMEOUT_S), *wait_command])
        finally:
            demo.terminate()
    shown_s = time.monotonic()
    for line in _STUDY_COMMANDS:
        run_command(["gazewave", *line.split()])
    print(
        f"{method}: installed in {installed_s - start_s:.0f} s, showed the demo in "
        f"{shown_s - installed_s:.0f} s, and did the study.",
        flush=True,
    )


def main() -> None:
    """Try the installation methods that the arguments name, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", choices=INSTALL_METHODS)
    for method in parser.parse_args().methods or INSTALL_METHODS:
        with tempfile.TemporaryDirectory(prefix="home of Zoë ") as home:
            try_install_method(method, Path(home))


if __name__ == "__main__":
    main()
