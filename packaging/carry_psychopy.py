"""The build hook that bundles PsychoPy in the wheel.

PsychoPy cannot be a dependency: it declares Python 3.12 at most, and pins libraries that gazewave
does not use to releases without wheels for newer versions. pip would refuse it, and uv would need a
compiler.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# A separate directory, so that a PsychoPy that the user installed is not overwritten.
_BUNDLE_DIRECTORY = "gazewave-psychopy"
_UNUSED_PATHS = ("bin", "psychopy/demos", "psychopy/tests")


class BundlePsychoPyHook(BuildHookInterface):
    """Adds PsychoPy, and a `.pth` file that makes it importable, to the wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Install PsychoPy into a temporary directory, and add that to `build_data`."""
        self._temporary_directory = tempfile.TemporaryDirectory()
        bundle_directory = Path(self._temporary_directory.name, _BUNDLE_DIRECTORY)
        path_file = Path(self._temporary_directory.name, "path")
        install_command = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-compile",
        ]
        install_command += [
            "--ignore-requires-python",
            "--no-user",
            "--target",
            str(bundle_directory),
        ]
        subprocess.run(
            [*install_command, "-r", Path(self.root, "packaging", "psychopy.txt")], check=True
        )
        for name in _UNUSED_PATHS:
            shutil.rmtree(bundle_directory / name, ignore_errors=True)
        path_file.write_text(f"{_BUNDLE_DIRECTORY}\n", encoding="utf-8")
        build_data["force_include"] |= {
            str(bundle_directory): _BUNDLE_DIRECTORY,
            str(path_file): f"{_BUNDLE_DIRECTORY}.pth",
        }

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        """Delete the temporary directory."""
        self._temporary_directory.cleanup()
