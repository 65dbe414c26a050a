"""Check what is installed and usable on this computer, and say how to fix what is not."""

import ctypes.util
import json
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import NamedTuple

from packaging.requirements import Requirement

from gazewave.core.errors import GazewaveError
from gazewave.core.text import decode_recorded_text
from gazewave.jobs.process import NO_CONSOLE, build_python_command
from gazewave.jobs.slurm import list_partitions
from gazewave.models.panoptic import environment
from gazewave.study.settings.devices import DEVICES, DeviceSpec
from gazewave.workflows.acquisition.sessions import require_display

_PROBE_TIMEOUT_S = 30
_MAX_CONCURRENT_CHECK_COUNT = 5
_REINSTALL_ADVICE = "Install gazewave again."
# PsychoPy cannot draw without the first two, and misreports keys without the third.
_LINUX_LIBRARIES = {"GL": "libgl1", "GLU": "libglu1-mesa", "jack": "libjack-jackd2-0"}


class DiagnosticResult(NamedTuple):
    """The result of one check. `detail` says what was found, or how to fix the problem."""

    name: str
    ok: bool
    detail: str
    # False if gazewave can be used without this component.
    required: bool = False

    @property
    def text(self) -> str:
        """The result as one line for a terminal."""
        failure_status = "BROKEN" if self.required else "missing"
        status = "ok" if self.ok else failure_status
        return f"{status:8} {self.name}: {self.detail}"


def doctor() -> list[DiagnosticResult]:
    """Check this computer's installation, display, LSL, device SDKs, detectron2 and Slurm.

    No device is contacted. Slurm's controller is, if Slurm is installed.

    Returns
    -------
    list of DiagnosticResult
        One for each check, with its `name`, whether it is `ok`, a `detail` that says how to fix a
        failure, and whether gazewave cannot work without it (`required`).
    """
    with ThreadPoolExecutor(max_workers=_MAX_CONCURRENT_CHECK_COUNT) as executor:
        screen = executor.submit(_check_display)
        lsl = executor.submit(_check_lsl)
        slurm = executor.submit(_check_slurm)
        device_checks = [
            executor.submit(_check_device, spec) for spec in DEVICES if not spec.uses_lab_network
        ]
        isolation = executor.submit(_check_isolation)
        device_checks.append(executor.submit(_check_lab_streams))
        installed = [_check_version(), _check_packages()]
        if sys.platform == "linux":
            installed.append(_check_system_libraries())
    devices = [check.result() for check in device_checks]
    if not lsl.result().ok:
        devices = [
            device._replace(ok=False, detail="needs LSL.") if device.ok else device
            for device in devices
        ]
    system_results = [*installed, screen.result(), lsl.result(), isolation.result()]
    return [*system_results, *devices, _check_detectron2(), slurm.result()]


def _check_version() -> DiagnosticResult:
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    return DiagnosticResult(
        "gazewave", ok=True, detail=f"{metadata.version('gazewave')} on {system}", required=True
    )


def _check_packages() -> DiagnosticResult:
    installed, missing = [], []
    requirements = map(Requirement, metadata.requires("gazewave") or ())
    names = [
        requirement.name
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate({"extra": ""})
    ]
    # PsychoPy is bundled in the wheel, so it is not a declared requirement.
    for name in sorted({*names, "psychopy-lib"}, key=str.lower):
        try:
            installed.append(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            missing.append(name)
    detail = f"no {', '.join(missing)}. {_REINSTALL_ADVICE}" if missing else ", ".join(installed)
    return DiagnosticResult("Python packages", not missing, detail, required=True)


def _check_system_libraries() -> DiagnosticResult:
    missing = [
        package for name, package in _LINUX_LIBRARIES.items() if not ctypes.util.find_library(name)
    ]
    detail = f"sessions need the system's packages {', '.join(missing)}."
    return DiagnosticResult("System libraries", not missing, detail if missing else "OpenGL, JACK")


def _check_display() -> DiagnosticResult:
    try:
        require_display()
    except GazewaveError:
        detail = "none. Only the GUI and sessions need one: use a desktop, or xvfb-run."
        return DiagnosticResult("Screen", ok=False, detail=detail)
    try:
        return DiagnosticResult("Screen", ok=True, detail=_run_probe("gazewave.gui.probe"))
    except GazewaveError:
        advice = "Check DISPLAY, and the system libraries in the manual's page on installing."
        return DiagnosticResult("Screen", ok=False, detail=f"the GUI cannot open on it. {advice}")


def _check_lsl() -> DiagnosticResult:
    try:
        problem = _run_probe("gazewave.devices.probe", "lsl")
    except GazewaveError as error:
        problem = str(error)
    advice = "Let Python use ports 16571 to 16604 on this computer, in the firewall."
    detail = f"{problem} {advice}" if problem else "a sample was sent and received on this computer"
    return DiagnosticResult("LSL", not problem, detail, required=True)


def _check_isolation() -> DiagnosticResult:
    try:
        _run_probe("gazewave.devices.probe", "isolation")
    except GazewaveError as error:
        return DiagnosticResult("LSL isolation", ok=False, detail=str(error))
    return DiagnosticResult(
        "LSL isolation", ok=True, detail="a session's ports are restricted to this computer"
    )


def _check_lab_streams() -> DiagnosticResult:
    try:
        detail = _run_probe("gazewave.devices.probe", "streams")
    except GazewaveError as error:
        return DiagnosticResult("EEG or gaze on LSL", ok=False, detail=str(error))
    return DiagnosticResult("EEG or gaze on LSL", ok=True, detail=f"needs no SDK. {detail}")


def _check_device(spec: DeviceSpec) -> DiagnosticResult:
    if not spec.sdk:
        return DiagnosticResult(
            spec.title, ok=True, detail=f"needs no SDK. {spec.preparation}".strip()
        )
    try:
        problem = _run_probe("gazewave.devices.probe", spec.module)
    except GazewaveError as error:
        problem = f"{spec.sdk} could not be checked. {error}"
    return DiagnosticResult(spec.title, not problem, problem or f"{spec.sdk} is installed.")


def _check_detectron2() -> DiagnosticResult:
    problem = environment.get_setup_error()
    detail = problem or f"detectron2 is set up in {environment.get_prefix()}"
    return DiagnosticResult("Beliefs from pictures", not problem, detail)


def _check_slurm() -> DiagnosticResult:
    try:
        partition_names = list_partitions(_PROBE_TIMEOUT_S)
    except GazewaveError as error:
        return DiagnosticResult("Slurm", ok=False, detail=str(error))
    return DiagnosticResult(
        "Slurm", ok=True, detail=f"sweeps can run on it. Partitions: {', '.join(partition_names)}"
    )


def _run_probe(module: str, *arguments: str) -> str:
    """Run `module` in a child process, and return the last JSON string that it prints.

    Native code that crashes or hangs affects only that process.
    """
    try:
        process = subprocess.run(
            [*build_python_command(module), *arguments],
            creationflags=NO_CONSOLE,
            capture_output=True,
            timeout=_PROBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise GazewaveError(f"The check did not end within {_PROBE_TIMEOUT_S} s.") from None
    json_lines = [
        line for line in process.stdout.splitlines() if line.startswith((b'"', b'{"error"'))
    ]
    if not json_lines:
        lines = process.stderr.strip().splitlines() or [b"exit code %d" % process.returncode]
        reason = decode_recorded_text(lines[-1])
        raise GazewaveError(f"The check failed: {reason.rstrip('.')}.")
    response = json.loads(json_lines[-1])
    if isinstance(response, dict):
        raise GazewaveError(response["error"])
    return str(response)
