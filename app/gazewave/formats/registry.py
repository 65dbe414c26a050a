"""The registry of file formats.

To add a format, write a module with a function that reads a path into `Signals`, and add an entry
to `FORMATS`. Readers are imported on first use, so that commands start quickly.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.signals import Signals
from gazewave.formats import signatures
from gazewave.formats.description import FileDescription
from gazewave.formats.signals_description import describe_signals

_HEAD_BYTES = 65_536


@dataclass(frozen=True)
class FormatSpec:
    """How to recognize, read and describe one file format.

    Attributes
    ----------
    title
        The format's name in messages.
    matches
        Returns whether a file is in this format, given its name in lower case and its first 64 KiB.
    reader_import_path
        The "module:name" of a function that reads a `Path` into `Signals`. It raises
        `GazewaveError`, naming the file, if it cannot.
    describer_import_path
        The "module:name" of a function that summarizes a `Path` as a `FileDescription`. Without
        one, `inspect` reads the file and summarizes its signals.
    content
        Which import handles the file: "signals" for a recording of EEG or gaze.
    """

    title: str
    matches: Callable[[str, bytes], bool]
    reader_import_path: str
    describer_import_path: str | None = None
    content: Literal["signals", "scanpaths", "atari"] = "signals"


# The first match wins, so a specific format must precede a general one such as "gaze-table".
FORMATS = {
    "atari-head-frames": FormatSpec(
        "Atari-HEAD frames",
        signatures.is_atari_frames,
        "gazewave.formats.atari.archive_description:read_signals",
        "gazewave.formats.atari.archive_description:describe_file",
        content="atari",
    ),
    "xdf": FormatSpec(
        "XDF",
        signatures.is_xdf,
        "gazewave.formats.xdf.description:read_signals",
        "gazewave.formats.xdf.description:describe_file",
    ),
    "grecorder": FormatSpec(
        "g.Recorder HDF5",
        signatures.is_hdf5,
        "gazewave.formats.eeg.grecorder:READER.read_signals",
        "gazewave.formats.eeg.grecorder:READER.describe_file",
    ),
    "edf": FormatSpec(
        "EDF and BDF",
        signatures.is_edf,
        "gazewave.formats.eeg.edf:READER.read_signals",
        "gazewave.formats.eeg.edf:READER.describe_file",
    ),
    "fif": FormatSpec(
        "FIF",
        signatures.is_fif,
        "gazewave.formats.eeg.fif:READER.read_signals",
        "gazewave.formats.eeg.fif:READER.describe_file",
    ),
    "eeglab": FormatSpec(
        "EEGLAB",
        signatures.is_eeglab,
        "gazewave.formats.eeg.eeglab:READER.read_signals",
        "gazewave.formats.eeg.eeglab:READER.describe_file",
    ),
    "brainvision": FormatSpec(
        "BrainVision",
        signatures.is_brainvision,
        "gazewave.formats.eeg.brainvision:READER.read_signals",
        "gazewave.formats.eeg.brainvision:READER.describe_file",
    ),
    "scanpaths": FormatSpec(
        "scanpath JSON",
        signatures.is_scanpath_json,
        "gazewave.formats.scanpath.description:read_signals",
        "gazewave.formats.scanpath.description:describe_file",
        content="scanpaths",
    ),
    "eyelink-edf": FormatSpec(
        "EyeLink EDF", signatures.is_eyelink_edf, "gazewave.formats.gaze.eyelink.edf:read_signals"
    ),
    "gazepoint-api": FormatSpec(
        "Open Gaze API log",
        signatures.is_open_gaze_log,
        "gazewave.formats.gaze.gazepoint.api_log:read_signals",
    ),
    "eyelink-asc": FormatSpec(
        "EyeLink ASC", signatures.is_eyelink_asc, "gazewave.formats.gaze.eyelink.asc:read_signals"
    ),
    "gazepoint": FormatSpec(
        "Gazepoint export",
        signatures.is_gazepoint_export,
        "gazewave.formats.gaze.gazepoint.export:read_signals",
    ),
    "atari-head": FormatSpec(
        "Atari-HEAD trial",
        signatures.is_atari_labels,
        "gazewave.formats.atari.description:read_signals",
        "gazewave.formats.atari.description:describe_file",
        content="atari",
    ),
    "bids-physio": FormatSpec(
        "BIDS eye tracking", signatures.is_bids_physio, "gazewave.formats.bids.gaze:read_signals"
    ),
    "gaze-table": FormatSpec(
        "gaze table", signatures.is_gaze_table, "gazewave.formats.gaze.table:read_signals"
    ),
}


def detect_format(path: Path) -> FormatSpec:
    """Return the format of the file at `path`, judged by its name and first bytes."""
    # On Windows, opening a directory only reports "permission denied".
    if path.is_dir():
        raise GazewaveError(f"{path} is a directory. Select one of the files in it.")
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise GazewaveError(format_error(error)) from None
    if not head:
        raise GazewaveError(f"{path} is empty.")
    for spec in FORMATS.values():
        if spec.matches(path.name.lower(), head):
            return spec
    titles = ", ".join(spec.title for spec in FORMATS.values())
    raise GazewaveError(f"{path} is in no format that gazewave reads: {titles}.")


def read_signals(path: Path) -> Signals:
    """Read the EEG, gaze and events of the file at `path`."""
    read: Callable[[Path], Signals] = pkgutil.resolve_name(detect_format(path).reader_import_path)
    return read(path)


def describe_file(path: Path) -> FileDescription:
    """Summarize the streams, trials and problems of the file at `path`."""
    describer_import_path = detect_format(path).describer_import_path
    if describer_import_path is None:
        return describe_signals(read_signals(path))
    describe: Callable[[Path], FileDescription] = pkgutil.resolve_name(describer_import_path)
    return describe(path)
