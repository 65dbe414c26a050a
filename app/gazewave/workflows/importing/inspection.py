"""Describe the contents of a file."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.formats.description import FileDescription
from gazewave.formats.registry import describe_file, read_signals
from gazewave.workflows._arguments import PathOrStudy, resolve_path


def inspect_file(file: PathOrStudy) -> FileDescription:
    """Describe the streams, trials and fixations in a file.

    Parameters
    ----------
    file : path-like
        A file in any supported format.

    Returns
    -------
    Description
        The contents, with `warnings` about faults. `trials` is the number that an import with
        default settings gives, or None if it finds none.

    Raises
    ------
    GazewaveError
        If the format is unknown or the file is unreadable.
    """
    path = resolve_path(file)
    description = describe_file(path)
    has_eeg = any(stream.kind == "eeg" for stream in description.streams)
    if not has_eeg or (description.trials is not None and not description.markers):
        return description
    return replace(description, trials=_count_eeg_trials(path, description))


def _count_eeg_trials(path: Path, description: FileDescription) -> int | None:
    from gazewave.analysis.preprocessing.imported_trials import select_recurring_markers

    # An XDF file's trigger channels are among its samples, which `describe` does not load.
    with suppress(GazewaveError):
        signals = description.markers or read_signals(path)
        return signals.trial_count or len(set(select_recurring_markers(signals, []))) or None
    return None
