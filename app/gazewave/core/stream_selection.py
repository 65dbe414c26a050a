"""Select one EEG stream and one gaze stream from a file that has several."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.signals import Eeg, GazeSignal


def select_stream[Stream: (Eeg, GazeSignal)](
    streams: Sequence[Stream], name: str, modality: Literal["eeg", "gaze"], notes: list[str]
) -> Stream:
    """Return the one of `streams` called `name`, or for "" the one with the most samples.

    A gaze stream with no valid sample comes last. If there is a choice, a sentence that names the
    setting for `modality` is appended to `notes`.
    """
    names = format_list([stream.name for stream in streams], max_count=None)
    candidates = [s for s in streams if not name or s.name.casefold() == name.casefold()]
    if not candidates:
        raise GazewaveError(f"{modality}_stream is {name!r}, and the file has {names}.")
    selected = max(candidates, key=lambda stream: (_has_valid_sample(stream), len(stream.time_s)))
    if len(streams) > 1:
        notes.append(f"Of {names}, {selected.name} is used. Set {modality}_stream for another.")
    return selected


def _has_valid_sample(stream: Eeg | GazeSignal) -> bool:
    """Return whether a gaze `stream` has a position. EEG always counts as valid."""
    return isinstance(stream, Eeg) or bool(np.isfinite(stream.x).any())
