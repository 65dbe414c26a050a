"""Segment a recording into trial presentations by its markers.

A slide is a trial's stimulus image. A presentation is one display of it; a trial can have several.
"""

import contextlib
from collections.abc import Iterable, Sequence

from gazewave.core.marker import Marker
from gazewave.protocols.trial import KeyPress, Shown, Trial


def parse_markers(timestamped_texts: Iterable[tuple[float, str]]) -> list[Marker]:
    """Return the valid markers in `timestamped_texts`, in order of time and without duplicates.

    Two parts of a recording can contain the same marker.
    """
    markers = []
    for time_s, text in sorted(dict.fromkeys(timestamped_texts), key=lambda pair: pair[0]):
        # A power failure can truncate the last marker.
        with contextlib.suppress(ValueError):
            markers.append(Marker.from_text(time_s, text))
    return markers


def find_slide_presentations(
    markers: Sequence[Marker], trials: Sequence[Trial], display_latency_s: float
) -> list[Shown]:
    """Return the uninterrupted presentations of `trials` in `markers`.

    `display_latency_s` is added to onsets and offsets. It is not added to key presses, which are
    timestamped when they occur.
    """
    trials_by_key = {(trial.practice, trial.number): trial for trial in trials}
    presentations: list[Shown] = []
    latest_indices: dict[tuple[bool, int], int] = {}
    open_slide = None
    key_press = None
    for marker in markers:
        details = marker.details
        trial_key = (details.get("practice", False), details.get("trial", 0))
        if marker.event == "response":
            key_press = KeyPress(details["key"], marker.time_s)
        elif marker.event == "discard":
            latest_indices.pop(trial_key, None)
        elif marker.event == "slide_off" and open_slide and open_slide[0] == trial_key:
            onset = open_slide[1]
            latest_indices[trial_key] = len(presentations)
            presentations.append(
                Shown(
                    trials_by_key[trial_key],
                    onset.time_s + display_latency_s,
                    marker.time_s + display_latency_s,
                    key_press,
                    onset.details["cross_confirmed"],
                    details["frames"],
                    details["dropped_frames"],
                    has_typing=details.get("typing", False),
                )
            )
        # Any other visual event interrupts the slide.
        if marker.is_visible:
            open_slide = (trial_key, marker) if marker.event == "slide_on" else None
            key_press = None
    final_indices = set(latest_indices.values())
    return [
        presentation._replace(is_counted=index in final_indices)
        for index, presentation in enumerate(presentations)
    ]
