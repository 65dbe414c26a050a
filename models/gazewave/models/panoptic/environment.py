"""The conda-forge environment of detectron2, which has its own Python and torch."""

import hashlib
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from platformdirs import user_data_path

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.models.panoptic.subprocesses import run_subprocess
from gazewave.study.lock import acquire_lock

HOME_VARIABLE = "GAZEWAVE_DETECTRON2"
_SETUP_HINT = "on the Beliefs page (`gazewave beliefs setup`)"
NOT_INSTALLED_MESSAGE = f"detectron2 is not set up on this computer. Set it up {_SETUP_HINT}."
_PACKAGES_FILE = Path(__file__).with_name("packages.txt")
_READY_FILE = "gazewave-ready.txt"
_WINDOWS_MESSAGE = (
    "detectron2 has no build for Windows. Use beliefs from each slide's regions instead."
)
_NO_MICROMAMBA_MESSAGE = (
    "detectron2 is installed by micromamba, which is not on the PATH. Install it "
    f"(mamba.readthedocs.io), then set detectron2 up {_SETUP_HINT}."
)


def get_home_directory() -> Path:
    """Return the parent directory of the environment, which `GAZEWAVE_DETECTRON2` overrides."""
    default = user_data_path("gazewave", appauthor=False) / "detectron2"
    return Path(os.environ.get(HOME_VARIABLE) or default).expanduser().absolute()


def get_prefix() -> Path:
    """Return the environment's directory.

    Its name is a digest of the package list, so it is never stale and never a user's directory.
    """
    return (
        get_home_directory() / f"env-{hashlib.sha256(_PACKAGES_FILE.read_bytes()).hexdigest()[:8]}"
    )


def _find_micromamba() -> str:
    """Return micromamba's path, or "". The installers put it next to Python, off the PATH."""
    directories = (str(Path(sys.executable).parent), *os.get_exec_path())
    return shutil.which("micromamba", path=os.pathsep.join(directories)) or ""


def get_setup_error() -> str | None:
    """Return why detectron2 cannot be used and how to fix that, or None if it is ready."""
    if sys.platform == "win32":
        return _WINDOWS_MESSAGE
    if (get_prefix() / _READY_FILE).exists():
        return None
    if not _find_micromamba():
        return _NO_MICROMAMBA_MESSAGE
    return NOT_INSTALLED_MESSAGE


def get_python_executable() -> Path:
    """Return the environment's interpreter, or raise `GazewaveError` if it is not installed."""
    if reason := get_setup_error():
        raise GazewaveError(reason)
    return get_prefix() / "bin" / "python"


def install_environment(progress: Progress = ignore_progress) -> Path:
    """Install the environment unless it is ready, and return its directory."""
    reason = get_setup_error()
    directory = get_prefix()
    if reason in (_WINDOWS_MESSAGE, _NO_MICROMAMBA_MESSAGE):
        raise GazewaveError(reason)
    if reason is None:
        return directory
    get_home_directory().mkdir(parents=True, exist_ok=True)
    create_command = [_find_micromamba(), "create", "--yes", "--no-pyc", "--override-channels"]
    commands: dict[str, list[str | Path]] = {
        "Installing detectron2": [
            *create_command,
            "-c",
            "conda-forge",
            "-p",
            directory,
            "-f",
            _PACKAGES_FILE,
        ],
        "Checking detectron2": [directory / "bin/python", "-I", "-c", "import detectron2.modeling"],
    }
    with acquire_lock(
        get_home_directory() / ".lock", "detectron2 is being set up by another process."
    ):
        # An environment cannot be moved, so it is created in place and marked as ready once it
        # works.
        shutil.rmtree(directory, ignore_errors=True)
        for index, (label, command) in enumerate(commands.items()):
            step = Step(index, len(commands), label)
            run_subprocess(command, label, "setup", partial(progress, step))
        write_atomically(directory / _READY_FILE, _PACKAGES_FILE.read_bytes())
    return directory
