"""Finish an installation after Python is unpacked: libraries, an import test and the menu entry.

This script is in `program/setup`, beside the wheel, the pinned requirements, uv and the icon.
"""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from system_libraries import install_system_libraries

SETUP_DIRECTORY = Path(__file__).absolute().parent
PROGRAM_DIRECTORY = SETUP_DIRECTORY.parent
SCRIPTS_DIRECTORY = PROGRAM_DIRECTORY / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
# Kept after a failure, so that a retry does not download everything again.
DOWNLOAD_CACHE = PROGRAM_DIRECTORY.parent / "downloads"


def run_command(failure_message: str, *arguments: str | Path) -> None:
    """Run a command. Exit with `failure_message` if it fails."""
    if subprocess.call(arguments, cwd=PROGRAM_DIRECTORY):
        sys.exit(failure_message)


def install_libraries(eyelink: bool) -> None:
    """Create the virtual environment and install gazewave, with pylink if `eyelink` is set."""
    # Campus networks often re-sign TLS traffic with a certificate that only the system trusts.
    uv: list[str | Path] = [SETUP_DIRECTORY / "uv", "--cache-dir", DOWNLOAD_CACHE, "--system-certs"]
    run_command("Python does not run here.", *uv, "venv", "-q", "--python", sys.executable, "venv")
    install_command = [*uv, "pip", "install", "--python", "venv", "--compile-bytecode", "--no-deps"]
    requirements_file = SETUP_DIRECTORY / ("with-eyelink.txt" if eyelink else "requirements.txt")
    failure_message = (
        "The libraries could not be installed.\nCheck the network and the free disk space."
    )
    run_command(
        failure_message,
        *install_command,
        "--only-binary",
        ":all:",
        "--require-hashes",
        "-r",
        requirements_file,
    )
    run_command(failure_message, *install_command, *SETUP_DIRECTORY.glob("gazewave-*.whl"))


def was_installed(module: str) -> bool:
    """Return whether `module` is installed in the version that this one replaces."""
    previous_environment = PROGRAM_DIRECTORY.parent / "previous" / "venv"
    libraries = "Lib" if sys.platform == "win32" else "lib/python*"
    return any(previous_environment.glob(f"{libraries}/site-packages/{module}*"))


def add_to_linux_menu() -> list[Path]:
    """Write the desktop entry, and return the paths that uninstalling must remove."""
    data_directory = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    entry = data_directory / "applications" / "gazewave.desktop"
    # Escaped once as a command and once as a string. GNOME looks up the first word unescaped.
    quoting = {"\\": "\\" * 4, "%": "%%"} | {character: f"\\\\{character}" for character in '"`$'}
    command = str(SCRIPTS_DIRECTORY / "gazewave-window").translate(str.maketrans(quoting))
    icon = shutil.copy(SETUP_DIRECTORY / "gazewave.png", PROGRAM_DIRECTORY)
    entry.parent.mkdir(parents=True, exist_ok=True)
    entry.write_text(
        "[Desktop Entry]\nType=Application\nName=gazewave\n"
        "Comment=EEG and eye-tracking studies of attention\n"
        f'Exec=env "{command}"\nIcon={icon}\n'
        "Categories=Science;\nStartupWMClass=gazewave\n",
        encoding="utf-8",
    )
    return [entry]


def add_to_macos_applications() -> list[Path]:
    """Write the application bundle, and return the paths that uninstalling must remove."""
    contents = Path.home() / "Applications" / "gazewave.app" / "Contents"
    for name in ("MacOS", "Resources"):
        (contents / name).mkdir(parents=True, exist_ok=True)
    shutil.copy(SETUP_DIRECTORY / "gazewave.icns", contents / "Resources")
    launcher, command = contents / "MacOS" / "gazewave", str(SCRIPTS_DIRECTORY / "gazewave-window")
    launcher.write_text(f"#!/bin/sh\ncd\nexec {shlex.quote(command)}\n", encoding="utf-8")
    launcher.chmod(0o755)
    names = dict.fromkeys(("CFBundleName", "CFBundleExecutable", "CFBundleIconFile"), "gazewave")
    description = {
        "CFBundleIdentifier": "app.gazewave",
        "CFBundlePackageType": "APPL",
        "LSArchitecturePriority": ["arm64"],
        "NSHighResolutionCapable": True,
    }
    (contents / "Info.plist").write_bytes(plistlib.dumps(names | description))
    return [contents.parent]


def link_command() -> list[Path]:
    """Link `~/.local/bin/gazewave` unless it exists, and return it if it is this installation's."""
    link, command = Path.home() / ".local/bin/gazewave", SCRIPTS_DIRECTORY / "gazewave"
    if not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(command)
    return [link] if link.resolve() == command.resolve() else []


def main() -> None:
    """Install the libraries, test the imports and add the menu entries."""
    install_system_libraries()
    print("Downloading the libraries. This can take some minutes.", flush=True)
    install_libraries(eyelink="--eyelink" in sys.argv or was_installed("pylink"))
    import_test = "import gazewave.gui.application, pylsl"
    run_command(
        "gazewave does not start on this computer.",
        SCRIPTS_DIRECTORY / "python",
        "-I",
        "-c",
        import_test,
    )
    entries = []
    if sys.platform == "win32":
        # The NSIS installer creates and removes the Start menu entries.
        shutil.copy(SETUP_DIRECTORY / "gazewave.ico", PROGRAM_DIRECTORY)
    else:
        add_to_menu = add_to_macos_applications if sys.platform == "darwin" else add_to_linux_menu
        entries = add_to_menu() + link_command()
        # For `beliefs setup`.
        shutil.copy(SETUP_DIRECTORY / "micromamba", SCRIPTS_DIRECTORY)
    # This file marks the installation as complete, and lists the other paths to uninstall.
    (PROGRAM_DIRECTORY / "ready").write_text(
        "".join(f"{entry}\n" for entry in entries), encoding="utf-8"
    )
    for directory in (DOWNLOAD_CACHE, SETUP_DIRECTORY):
        shutil.rmtree(directory, ignore_errors=True)
    if was_installed("pygds"):
        print("For the g.Nautilus, install g.tec's pygds again.")
    print("gazewave is installed. Open it from your computer's list of applications.")


if __name__ == "__main__":
    main()
