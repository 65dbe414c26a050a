"""Separate the experiment's markers from those that describe the state of the recording."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from gazewave.core.formatting import format_count, format_list
from gazewave.core.signals import Event

# This matches BrainVision's `Bad Interval` too. MNE exports annotations to BrainVision as comments.
_BAD = re.compile(r"(Comment/)?(BAD|(?i:bad)[_ ])")
# The duration of such a marker is that of the removed data, if it has one.
_DISCONTINUITY = re.compile(
    r"(comment/)?((edge )?boundary$|new segment/|dc correction/)", re.IGNORECASE
)
_IMPEDANCE = re.compile(r"([^/]*/)?(\d+, ?)?((start|stop|end)[ _])?impedance", re.IGNORECASE)
_AMPLIFIER_STATUS = re.compile(
    r"(comment/)?(syncstatus/|time 0/|sync o(n|ff)$|acticap |no usb connection|controlbox )",
    re.IGNORECASE,
)


def is_marked_bad(label: str, duration_s: float = 0.0) -> bool:
    """Return whether a marker with `label` and `duration_s` marks data as bad.

    MNE counts every label that starts with "bad". An instantaneous "bad" or "badger" is a stimulus.
    """
    return bool(_BAD.match(label)) or (duration_s > 0 and label.lower().startswith("bad"))


def is_time_zero(label: str) -> bool:
    """Return whether `label` is BrainVision's marker for an epoch's time zero."""
    return label.lower().startswith("time 0/")


def is_experiment_event(label: str, duration_s: float = 0.0) -> bool:
    """Return whether `label` with `duration_s` marks neither a status nor a bad segment."""
    patterns = (_DISCONTINUITY, _IMPEDANCE, _AMPLIFIER_STATUS)
    is_status = any(pattern.match(label) for pattern in patterns)
    return not is_status and not is_marked_bad(label, duration_s)


def split_markers(
    events: Iterable[Event], warnings: list[str], retained_labels: Collection[str] = ()
) -> tuple[tuple[Event, ...], tuple[Event, ...]]:
    """Split `events` into those of the experiment and the bad segments, each sorted by onset.

    Status markers are in neither. Every removed label is listed in `warnings`. A label in
    `retained_labels` always belongs to the experiment.
    """
    experiment_events = []
    bad_segments = []
    status_events = []
    for event in sorted(events, key=lambda event: event.onset_s):
        if event.label in retained_labels or is_experiment_event(event.label, event.duration_s):
            experiment_events.append(event)
        elif _DISCONTINUITY.match(event.label):
            bad_segments.append(event._replace(duration_s=0.0))
        # An impedance check injects current for as long as it lasts.
        elif is_marked_bad(event.label, event.duration_s) or (
            _IMPEDANCE.match(event.label) and event.duration_s > 0
        ):
            bad_segments.append(event)
        else:
            status_events.append(event)
    if bad_segments:
        warnings.append(
            f"The file marks {format_count(len(bad_segments), 'segment')} as bad: "
            f"{_format_label_counts(bad_segments)}."
        )
    if status_events:
        warnings.append(f"Status markers are not events: {_format_label_counts(status_events)}.")
    return tuple(experiment_events), tuple(bad_segments)


def _format_label_counts(events: list[Event]) -> str:
    counts = Counter(event.label for event in events)
    return format_list([f"{label} ({count:,})" for label, count in counts.items()])
