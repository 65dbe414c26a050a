"""Align a gaze file with the clock of an EEG file that was recorded separately."""

from contextlib import suppress
from typing import Literal

from gazewave.analysis.sync.lag import measure_lag
from gazewave.analysis.sync.triggers import GAZE_MOVE_DESCRIPTION, align_by_triggers
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.signals import Correction, Eeg, GazeSignal, Signals

AlignmentMethod = Literal["auto", "triggers", "start-times", "signals"]


def align_files(
    eeg_file: Signals, gaze_file: Signals, method: AlignmentMethod = "auto"
) -> tuple[Correction, ...]:
    """Return the corrections that move `gaze_file` onto the clock of `eeg_file`, in order.

    `method="auto"` tries triggers, start times and signals. Raises `GazewaveError` if none
    succeeds.
    """
    aligners = {
        "triggers": _align_files_by_triggers,
        "start-times": _align_files_by_start_times,
        "signals": _align_files_by_signals,
    }
    if not eeg_file.eeg or not gaze_file.gaze:
        kind = "gaze" if eeg_file.eeg else "EEG"
        raise GazewaveError(f"The {kind} file contains no {kind}.")
    reasons = []
    names = list(aligners) if method == "auto" else [method]
    for name in names:
        try:
            return aligners[name](eeg_file, gaze_file)
        except GazewaveError as error:
            reasons.append(f"By {name.replace('-', ' ')}: {str(error).rstrip('.')}.")
    raise GazewaveError(
        f"EEG and gaze cannot be aligned. {' '.join(reasons)} Check that both files are from the "
        "same session."
    )


def _align_files_by_triggers(eeg_file: Signals, gaze_file: Signals) -> tuple[Correction, ...]:
    return (align_by_triggers(eeg_file.events, gaze_file.events or gaze_file.trials),)


def _align_files_by_signals(eeg_file: Signals, gaze_file: Signals) -> tuple[Correction, ...]:
    return (align_by_signals(eeg_file.eeg[0], gaze_file.gaze[0]),)


def align_by_signals(
    eeg: Eeg, gaze: GazeSignal, description: str = GAZE_MOVE_DESCRIPTION
) -> Correction:
    """Return the correction that moves `gaze` onto `eeg`. Its text starts with `description`.

    Raises `GazewaveError` if the saccades match at no offset.
    """
    lag = measure_lag(eeg, gaze, search_all_offsets=True)
    if lag.correction is None:
        raise GazewaveError(lag.reason)
    text = (
        f"{description} by {format_count(lag.saccades, 'saccade')} that both show, which adds "
        f"{lag.correction.offset_s:+.4f} s, to within {lag.lag_uncertainty_ms:.1f} ms."
    )
    return lag.correction.model_copy(update={"text": text})


def _align_files_by_start_times(eeg_file: Signals, gaze_file: Signals) -> tuple[Correction, ...]:
    eeg_start_s = _get_start_time_s(eeg_file, "EEG")
    gaze_start_s = _get_start_time_s(gaze_file, "gaze")
    eeg = eeg_file.eeg[0]
    gaze = gaze_file.gaze[0]
    start_correction = Correction(
        method="start-times",
        text="Gaze was put on the EEG's clock by the times at which the two files began.",
        offset_s=gaze_start_s - eeg_start_s,
    )
    gaze = gaze.apply_correction(start_correction)
    # Two computers' clocks may differ by any amount, and by a time zone.
    for anywhere in (False, True):
        lag = measure_lag(eeg, gaze, anywhere)
        if lag.correction:
            return start_correction, lag.correction
    timestamps_s = gaze.time_s if len(gaze.time_s) else [event.onset_s for event in gaze.events]
    if not (len(timestamps_s) and len(eeg.time_s)) or (
        timestamps_s[0] >= eeg.time_s[-1] or timestamps_s[-1] <= eeg.time_s[0]
    ):
        raise GazewaveError("one file ended before the other began")
    text = (
        f"{start_correction.text[:-1]}, which may be wrong by a second, and by as much as two "
        f"computers' clocks differ. The signals cannot correct that: {lag.reason}"
    )
    return (start_correction.model_copy(update={"text": text}),)


def _get_start_time_s(file: Signals, name: str) -> float:
    # An anonymized date can precede the earliest supported timestamp, which is 1970 on Windows.
    with suppress(OSError, OverflowError, ValueError):
        if file.zero_at:
            return file.zero_at.timestamp()
    raise GazewaveError(f"the {name} file does not say when it began")
