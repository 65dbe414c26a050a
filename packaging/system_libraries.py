"""Install the Linux libraries for Qt, PsychoPy's window and keyboard, and right-to-left text."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys

_DEBIAN_PACKAGES = """
    ca-certificates fonts-dejavu-core libdbus-1-3 libegl1 libfontconfig1 libfribidi0 libgl1
    libgl1-mesa-dri libglib2.0-0 libglu1-mesa libjack-jackd2-0 libxcb-cursor0 libxcb-icccm4
    libxcb-image0 libxcb-keysyms1 libxcb-render-util0 libxcb-shape0 libxcb-xinerama0 libxinerama1
    libxkbcommon-x11-0
"""


def install_system_libraries(*extra_packages: str) -> None:
    """Install the missing libraries and `extra_packages`. Use sudo only if something is missing."""
    if not sys.platform.startswith("linux"):
        return
    packages = [*_DEBIAN_PACKAGES.split(), *extra_packages]
    if not shutil.which("apt-get"):
        print("No apt-get here. Install your system's own", *packages, file=sys.stderr)
        return
    install_command = [
        "apt-get",
        "install",
        "--yes",
        "--no-install-recommends",
        "--no-upgrade",
        *packages,
    ]
    simulation = subprocess.run([*install_command, "--simulate"], capture_output=True, check=False)
    if simulation.returncode or b"\nInst " in simulation.stdout:
        print("Some system libraries are missing. Installing them.", file=sys.stderr, flush=True)
        as_root = ["env", "DEBIAN_FRONTEND=noninteractive"]
        if os.geteuid() != 0:
            as_root.insert(0, "sudo")
        if not shutil.which(as_root[0]) or any(
            subprocess.call([*as_root, *command, "--quiet"])
            for command in (["apt-get", "update"], install_command)
        ):
            sys.exit(f"Ask an administrator to run: apt-get install {' '.join(packages)}")
