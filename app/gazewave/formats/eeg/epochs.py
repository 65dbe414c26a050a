"""Derive the trials and conditions of an epoched EEG file.

An epoch's time zero is the time of its time-locking event. `zeros_s` has one for each epoch.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from gazewave.core.signals import Event
from gazewave.formats.eeg.markers import is_experiment_event, is_marked_bad

# A single segment that is longer is a continuous recording, wherever its time zero is.
MAX_SINGLE_EPOCH_S = 30.0
_DEFAULT_CONDITION = "epoch"
# One sample, with a margin for rounding.
_TOLERANCE_SAMPLES = 1.01


def find_conditions(zeros_s: Sequence[float], events: Sequence[Event], rate_hz: float) -> list[str]:
    """Return the label of the time-locking event, among `events`, at each of `zeros_s`.

    Resampling can leave that event up to one sample (at `rate_hz`) from time zero.
    """
    events = sorted(event for event in events if abs(event.onset_s) < float("inf"))
    onsets_s = [event.onset_s for event in events]
    tolerance_s = _TOLERANCE_SAMPLES / rate_hz
    conditions = []
    for zero_s in zeros_s:
        start = bisect_left(onsets_s, zero_s - tolerance_s)
        nearby = events[start : bisect_right(onsets_s, zero_s + tolerance_s)]
        exact = [event for event in nearby if abs(event.onset_s - zero_s) <= 0.5 / rate_hz]
        conditions.append(_join_labels(exact) or _join_labels(nearby) or _DEFAULT_CONDITION)
    return conditions


def _join_labels(events: Sequence[Event]) -> str:
    labels = {event.label for event in events if is_experiment_event(event.label)}
    stimuli = {label for label in labels if label.startswith("Stimulus/")}
    # An epoch that is time-locked to an event named "bad_word" has that condition.
    named_bad = {
        event.label
        for event in events
        if is_marked_bad(event.label) and not event.duration_s and "/" not in event.label
    }
    return "+".join(sorted(stimuli or labels or named_bad))


def make_epoch_trials(
    zeros_s: Sequence[float],
    conditions: Sequence[str],
    window_s: tuple[float, float],
    rate_hz: float,
) -> list[Event]:
    """Return a trial for each of `zeros_s` and `conditions`, from time zero to the epoch's end.

    `window_s` gives the times of an epoch's first and last samples, at `rate_hz`.
    """
    duration_s = max(0.0, window_s[1] + 1 / rate_hz)
    return [
        Event(zero_s, condition, duration_s)
        for zero_s, condition in zip(zeros_s, conditions, strict=True)
    ]
