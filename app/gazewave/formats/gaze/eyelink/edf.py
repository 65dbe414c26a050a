"""Read EyeLink's binary EDF, which shares only its suffix with the European Data Format.

The format is proprietary, so SR Research's library decodes it, in a child process (`edfapi`).
"""

import logging
import shutil
import subprocess
from pathlib import Path

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_temporary_directory
from gazewave.core.signals import Signals
from gazewave.formats.gaze.eyelink import edfapi
from gazewave.formats.gaze.eyelink.messages import EyeLinkLog
from gazewave.formats.gaze.eyelink.signals import make_eyelink_signals
from gazewave.formats.gaze.limits import MAX_EDF_BYTES, check_file_size
from gazewave.jobs.process import NO_CONSOLE, build_python_command

_logger = logging.getLogger(__name__)

_CONVERSION_ADVICE = (
    "Convert it with SR Research's edf2asc, with -failsafe if need be, and use the ASC file."
)
# The converter's timeout is the startup time, plus the time to read the file at this rate.
_STARTUP_TIMEOUT_S = 30
_MIN_BYTES_PER_S = 1e6
# Keeps rounding errors from moving a blink's edges by one sample.
_BLINK_MARGIN_MS = 0.1


def read_signals(path: Path) -> Signals:
    """Read the gaze, eye events and messages of the EyeLink EDF file at `path`."""
    check_file_size(path, path.stat().st_size, MAX_EDF_BYTES)
    with create_temporary_directory() as directory:
        _run_converter(path, directory)
        log = EyeLinkLog()
        for line in (directory / edfapi.LOG_FILE).read_text(encoding="utf-8").split("\n"):
            log.add_line(line)
        samples = np.fromfile(directory / edfapi.SAMPLES_FILE, edfapi.SAMPLE_DTYPE)
        is_truncated = (directory / edfapi.PADDED_FLAG_FILE).exists()
    recorded_eyes = "".join(block.eyes for block in log.blocks)
    # The file stores tenths of a pixel, which float32 cannot represent exactly.
    eyes = {
        eye: samples["values"][:, :, side].T.astype(float, order="C").round(1)
        for side, eye in enumerate("LR")
        if eye in recorded_eyes or not recorded_eyes
    }
    time_ms = samples["time_ms"].copy()
    del samples
    for eye, values in eyes.items():
        # edf2asc also blanks samples with a partly visible pupil during a blink.
        for blink in (
            event for block in log.blocks for event in block.events[eye] if event.kind == "blink"
        ):
            span_ms = (
                1000 * np.array([blink.onset_s, blink.onset_s + blink.duration_s])
                - _BLINK_MARGIN_MS
            )
            values[:, slice(*np.searchsorted(time_ms, span_ms))] = np.nan
    return make_eyelink_signals(path, "eyelink-edf", log, time_ms, eyes, is_truncated)


def _run_converter(path: Path, directory: Path) -> None:
    # The copy can be padded, and has a name that the C library accepts on any system.
    shutil.copyfile(path, directory / edfapi.RECORDING_FILE)
    try:
        exit_code = subprocess.run(
            build_python_command(edfapi.__name__),
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_STARTUP_TIMEOUT_S + path.stat().st_size / _MIN_BYTES_PER_S,
            creationflags=NO_CONSOLE,
        ).returncode
    except subprocess.TimeoutExpired:
        _logger.info("The EDF converter timed out")
        exit_code = 1
    else:
        _logger.info("The EDF converter exited with code %d", exit_code)
    if exit_code == edfapi.NO_LIBRARY_EXIT_CODE:
        raise GazewaveError(
            f"{path} needs SR Research's library in the package eyelinkio, which is missing or "
            f"does not run on this computer. {_CONVERSION_ADVICE}"
        )
    if exit_code:
        raise GazewaveError(
            f"{path} is damaged: SR Research's library cannot read it. {_CONVERSION_ADVICE}"
        )
