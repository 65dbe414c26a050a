"""Build the wheel and each system's installer into `dist`, all on one Linux machine.

    .venv/bin/python packaging/build_installers.py [linux] [macos] [windows] [--resolve-only]

It needs micromamba and, for Windows, makensis. An installer contains Python, uv, gazewave's wheel
and the hash of every library. Each computer downloads the libraries themselves.
"""

import argparse
import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from PySide6.QtGui import QImageReader

from bootstrap import ROOT, UV_REQUIREMENT, get_executable_path, run_command

PACKAGING_DIRECTORY = ROOT / "packaging"
DIST = ROOT / "dist"
UV = get_executable_path(".tools", "uv")
PYTHON = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
WHEEL = DIST / f"gazewave-{VERSION}-py3-none-any.whl"


class TargetSystem(NamedTuple):
    """An operating system that an installer is built for."""

    uv_platform: str
    conda_platform: str
    # The output of `uname -sm`.
    uname: str
    icon: str
    # The disk space that the installer asks for.
    size_gb: int


SYSTEMS = {
    "linux": TargetSystem("x86_64-manylinux_2_35", "linux-64", "Linux x86_64", "gazewave.png", 8),
    "macos": TargetSystem("aarch64-apple-darwin", "osx-arm64", "Darwin arm64", "gazewave.icns", 2),
    "windows": TargetSystem("x86_64-pc-windows-msvc", "win-64", "", "gazewave.ico", 2),
}
# OpenCV's wheels determine the minimum macOS, and pylsl's the minimum glibc. Without these
# variables micromamba would assume the versions of the build machine.
MINIMUM_OS_VERSIONS = {
    "MACOSX_DEPLOYMENT_TARGET": "15.0",
    "CONDA_OVERRIDE_OSX": "15.0",
    "CONDA_OVERRIDE_GLIBC": "2.35",
}


def get_wheel_options(system: TargetSystem) -> list[str]:
    """Return the uv options that select binary wheels for `system`."""
    return ["--python-version", PYTHON, "--python-platform", system.uv_platform, "--no-build"]


def pin_requirements(system: TargetSystem, setup_directory: Path) -> None:
    """Write the hashed requirements for `system` into `setup_directory`.

    This fails if a library has no wheel for `system`, since lab computers have no compiler.
    """
    # pip is included for the SDKs that device vendors distribute themselves.
    (setup_directory / "pip.in").write_text("pip\n", encoding="utf-8")
    compile_command = [
        UV,
        "pip",
        "compile",
        "-q",
        "--generate-hashes",
        "--no-header",
        "--no-annotate",
    ]
    compile_command += ["pyproject.toml", setup_directory / "pip.in", *get_wheel_options(system)]
    run_command(*compile_command, "-o", setup_directory / "requirements.txt")
    run_command(*compile_command, "-o", setup_directory / "with-eyelink.txt", "--extra", "eyelink")
    (setup_directory / "pip.in").unlink()


def create_conda_environment(system: TargetSystem, requirement: str, prefix: Path) -> Path:
    """Install `requirement` for `system` from conda-forge into `prefix`, and return `prefix`."""
    command = ["micromamba", "create", "-q", "--yes", "--no-pyc", "--always-copy"]
    command += ["--override-channels", "-c", "conda-forge", "--platform", system.conda_platform]
    run_command(*command, "--root-prefix", prefix.parent / "root", "--prefix", prefix, requirement)
    return prefix


def collect_setup_files(system: TargetSystem, setup_directory: Path, scratch: Path) -> None:
    """Put the requirements, scripts, wheel, uv and icon for `system` into `setup_directory`."""
    pin_requirements(system, setup_directory)
    for name in ("finish_install.py", "system_libraries.py"):
        shutil.copy(PACKAGING_DIRECTORY / name, setup_directory)
    shutil.copy(WHEEL, setup_directory)
    run_command(
        UV,
        "pip",
        "install",
        "-q",
        *get_wheel_options(system),
        "--target",
        scratch / "uv",
        UV_REQUIREMENT,
    )
    shutil.copy(
        next(path for path in (scratch / "uv").glob("*/uv*") if path.stem == "uv"), setup_directory
    )
    icon_reader = QImageReader(str(ROOT / "app/gazewave/gui/icon.svg"))
    icon_reader.setScaledSize(icon_reader.size() * 4)
    icon_reader.read().save(str(scratch / "icon.png"))
    Image.open(scratch / "icon.png").save(setup_directory / system.icon)


def build_windows(system: TargetSystem, python: Path, payload: Path) -> None:
    """Build the NSIS installer. On Windows, conda-forge's `python` runs from any directory."""
    unused = shutil.ignore_patterns("conda-meta", "*.pdb", "site-packages", "Scripts", "test")
    shutil.copytree(python, payload / "python", ignore=unused)
    output_path = DIST / f"gazewave-{VERSION}-windows.exe"
    definitions = {
        "VERSION": VERSION,
        "SIZE_GB": system.size_gb,
        "PAYLOAD": payload,
        "OUT": output_path,
    }
    run_command(
        "makensis",
        "-V2",
        "-WX",
        *(f"-D{name}={value}" for name, value in definitions.items()),
        PACKAGING_DIRECTORY / "windows.nsi",
    )


def build_self_extracting_script(
    system: TargetSystem, python: Path, setup_directory: Path, scratch: Path
) -> bytes:
    """Return the Linux or macOS installer: `install.sh`, then an archive of `setup_directory`.

    Python is included as conda packages, because its paths are rewritten when they are installed.
    """
    (setup_directory / "python").mkdir()
    for record in python.glob("conda-meta/*.json"):
        archive = json.loads(record.read_bytes())["fn"]
        shutil.copy(next((scratch / "root/pkgs").rglob(archive)), setup_directory / "python")
    shutil.copy(
        create_conda_environment(system, "micromamba", scratch / "mamba") / "bin/micromamba",
        setup_directory,
    )
    script = (PACKAGING_DIRECTORY / "install.sh").read_text(encoding="utf-8")
    values = {"VERSION": VERSION, "SYSTEM": system.uname, "SIZE_GB": system.size_gb}
    for name, value in (values | {"LINES": script.count("\n")}).items():
        script = script.replace(f"@{name}@", str(value))
    payload = io.BytesIO()
    with tarfile.open(fileobj=payload, mode="w:gz", compresslevel=6) as archive:
        archive.add(setup_directory, ".")
    return script.encode() + payload.getvalue()


def build_installer(name: str, setup_directory: Path, scratch: Path) -> None:
    """Build the installer of the system `name` into `dist`."""
    system = SYSTEMS[name]
    collect_setup_files(system, setup_directory, scratch)
    python = create_conda_environment(
        system, f"python={PYTHON}.*=*_cp{PYTHON.replace('.', '')}", scratch / "python"
    )
    if name == "windows":
        build_windows(system, python, setup_directory.parent)
        return
    installer = scratch / "installer"
    installer.write_bytes(build_self_extracting_script(system, python, setup_directory, scratch))
    installer.chmod(0o755)
    if name == "linux":
        shutil.copy(installer, DIST / f"gazewave-{VERSION}-linux.run")
    else:
        # A browser download would lose the executable bit of a file that is not in an archive.
        with zipfile.ZipFile(DIST / f"gazewave-{VERSION}-macos.zip", "w") as archive:
            archive.write(installer, "Install gazewave.command")


def main() -> None:
    """Build the wheel and the installers that the arguments select."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", choices=SYSTEMS)
    parser.add_argument("--resolve-only", action="store_true", help="only check for wheels")
    arguments = parser.parse_args()
    names = arguments.systems or list(SYSTEMS)
    os.environ.update(MINIMUM_OS_VERSIONS, MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY="false")
    if not arguments.resolve_only:
        tools = ["micromamba", "makensis"] if "windows" in names else ["micromamba"]
        if missing := [tool for tool in tools if not shutil.which(tool)]:
            sys.exit(f"Install {' and '.join(missing)} first.")
        run_command(UV, "build", "-q", "--wheel", "--out-dir", DIST)
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            (setup_directory := Path(scratch, "payload", "setup")).mkdir(parents=True)
            if arguments.resolve_only:
                pin_requirements(SYSTEMS[name], setup_directory)
            else:
                build_installer(name, setup_directory, Path(scratch))


if __name__ == "__main__":
    main()
