"""Install the missing dependencies, then open the demo or run the tests.

    python3 packaging/bootstrap.py demo | test | install | detectron2

It needs only the standard library of Python 3.8 or newer. Arguments after `demo` or `test` go to
`gazewave demo` or to pytest. `detectron2`, run after `install`, creates detectron2's environment.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from system_libraries import install_system_libraries

ROOT = Path(__file__).resolve().parent.parent
UV_REQUIREMENT = "uv>=0.14,<1"
# For uv's environment, and for the tests' virtual monitors, window manager and keys.
DEVELOPMENT_PACKAGES = "python3-venv openbox x11-xserver-utils xdotool xvfb"
SLURM_PACKAGES = "slurmctld slurmd slurm-client munge iproute2"


def get_executable_path(environment: str, name: str) -> Path:
    """Return the path of the executable `name` in the virtual `environment`."""
    return ROOT / environment / (f"Scripts/{name}.exe" if os.name == "nt" else f"bin/{name}")


def run_command(*arguments: object, cwd: Path = ROOT) -> None:
    """Print and run a command in `cwd`. Exit if it fails."""
    command = [str(argument) for argument in arguments]
    print("+", *command, file=sys.stderr, flush=True)
    if subprocess.call(command, cwd=cwd):
        sys.exit(f"Setting up failed at: {' '.join(command)}")


def install_uv() -> Path:
    """Install a private copy of uv, so that its version is known and the system is unchanged."""
    uv = get_executable_path(".tools", "uv")
    if not uv.exists():
        run_command(sys.executable, "-m", "venv", "--clear", ROOT / ".tools")
        run_command(
            get_executable_path(".tools", "python"),
            "-m",
            "pip",
            "install",
            "--quiet",
            UV_REQUIREMENT,
        )
    return uv


def install_project() -> None:
    """Install the system libraries, the virtual environment and the project."""
    install_system_libraries(*DEVELOPMENT_PACKAGES.split())
    uv = install_uv()
    python = get_executable_path(".venv", "python")
    python_version = (ROOT / ".python-version").read_text().strip()
    if not python.exists() or f" {python_version}." not in subprocess.check_output(
        [python, "-V"], text=True
    ):
        run_command(uv, "venv", "--python", python_version, "--clear", ROOT / ".venv")
    # Compile now, so that the first session does not spend seconds compiling PsychoPy.
    options = ["--python", python, "--compile-bytecode", "--group", "dev"]
    run_command(uv, "pip", "install", *options, "--editable", ROOT)
    # uv skips an editable project. Where PYTHONDONTWRITEBYTECODE is set, every process of every
    # session would otherwise compile it again.
    run_command(python, "-m", "compileall", "-q", "app", "stimuli", "models")


def install_detectron2() -> None:
    """Create detectron2's environment in `.tools`, if this system supports it."""
    if os.name == "nt" or not shutil.which("micromamba"):
        print("detectron2 needs micromamba, on Linux or macOS. Its tests skip.", file=sys.stderr)
        return
    # The tests use this directory too, since they must not touch the user's data directory.
    os.environ.setdefault("GAZEWAVE_DETECTRON2", str(ROOT / ".tools" / "detectron2"))
    run_command(get_executable_path(".venv", "gazewave"), "beliefs", "setup")


def unpack_slurm() -> None:
    """Unpack Slurm into `.tools` for the sweep test, which needs root.

    Installing the packages would start system services.
    """
    slurm_directory = ROOT / ".tools" / "slurm"
    if slurm_directory.exists() or not shutil.which("apt-get") or os.geteuid() != 0:
        return
    simulate_command = [
        "apt-get",
        "install",
        "--no-install-recommends",
        "--no-upgrade",
        "--simulate",
    ]
    if subprocess.run([*simulate_command, *SLURM_PACKAGES.split()], capture_output=True).returncode:
        run_command("apt-get", "update", "--quiet")
    simulation_output = subprocess.check_output(
        [*simulate_command, *SLURM_PACKAGES.split()], text=True
    )
    missing = [
        line.split()[1] for line in simulation_output.splitlines() if line.startswith("Inst ")
    ]
    if missing:
        with tempfile.TemporaryDirectory(dir=slurm_directory.parent) as temporary_directory:
            run_command("apt-get", "download", "--quiet", *missing, cwd=Path(temporary_directory))
            for package in list(Path(temporary_directory).glob("*.deb")):
                run_command("dpkg-deb", "--extract", package, Path(temporary_directory, "files"))
            Path(temporary_directory, "files").rename(slurm_directory)


def main() -> int:
    """Run the action that the first argument names, and return the exit code."""
    action, *extra_arguments = sys.argv[1:] or [""]
    if action not in ("demo", "test", "install", "detectron2"):
        print(__doc__, file=sys.stderr)
        return 2
    if action == "detectron2":
        install_detectron2()
        return 0
    install_project()
    if action == "demo":
        return subprocess.call(
            [str(get_executable_path(".venv", "gazewave")), "demo", *extra_arguments]
        )
    if action == "test":
        unpack_slurm()
        options = ["--numprocesses", "4", "--dist", "loadgroup", "--no-loadscope-reorder"]
        return subprocess.call(
            [str(get_executable_path(".venv", "pytest")), *options, *extra_arguments], cwd=ROOT
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
