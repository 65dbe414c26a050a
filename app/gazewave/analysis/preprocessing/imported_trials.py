"""Segment an imported recording into trials by its markers."""

import fnmatch
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count, format_list
from gazewave.core.signals import Event, Signals, TrialAttributes
from gazewave.protocols.trial import Shown, Trial
from gazewave.study.sourcedata.imported import ImportMetadata

MAX_TRIAL_COUNT = 20_000
ENTIRE_RECORDING = "whole"
# Without `trial_markers`, a marker starts trials if it occurs at least this often.
_MIN_REPEAT_COUNT = 5
_MAX_CONDITION_COUNT = 12
_MAX_LISTED_LABEL_LENGTH = 40
_MIN_MARKER_DURATION_S = 0.05


def find_trial_starts(
    primary: Signals,
    secondary: Signals,
    metadata: ImportMetadata,
    span_s: tuple[float, float],
    notes: list[str],
) -> Sequence[Event]:
    """Return the events that start trials, or one event for all of `span_s` if there are none.

    `primary` is the file that defines the clock, and `secondary` has the tracker's markers aligned
    to it. `metadata.trial_markers` takes precedence. Warnings go to `notes`.
    """
    if metadata.trial_markers:
        return _match_markers(metadata.trial_markers, primary.events, secondary.events)
    if primary.trials:
        return primary.trials
    # A tracker's recurring messages are mostly frames and keys, and an amplifier's are stimuli.
    if primary.eeg and (starts := select_recurring_markers(primary, notes)):
        return starts
    if secondary.trials:
        notes.append(
            "The tracker's trials need not begin at a stimulus. Set trial_markers for ERPs."
        )
        return secondary.trials
    return [Event(span_s[0], ENTIRE_RECORDING, span_s[1] - span_s[0])]


def select_recurring_markers(file: Signals, notes: list[str]) -> list[Event]:
    """Return the markers of the EEG `file` that start trials if `trial_markers` is not set.

    A warning about ignored markers goes to `notes`.
    """
    markers = [event for event in file.events if event.label not in file.status_labels]
    counts = Counter(marker.label for marker in markers)
    recurring = {label for label, count in counts.items() if count >= _MIN_REPEAT_COUNT}
    if not 0 < len(recurring) <= _MAX_CONDITION_COUNT or counts.total() > MAX_TRIAL_COUNT:
        return []
    starts = [marker for marker in markers if marker.label in recurring]
    if rare_count := counts.total() - len(starts):
        notes.append(
            f"Markers that occur fewer than {_MIN_REPEAT_COUNT} times start no trial, which "
            f"excludes {format_count(rare_count, 'marker')}. Set trial_markers to choose others."
        )
    return starts


def _normalize_label(label: str) -> str:
    return "".join(label.casefold().split())


def _match_markers(patterns: Sequence[str], *marker_lists: Sequence[Event]) -> list[Event]:
    """Return the markers that match each of `patterns`, from the first list that has any.

    A pattern matches a whole label, its part after the last slash, or one channel's part of a
    multichannel marker. `*` matches any text.
    """
    names_by_label = {
        label: {
            _normalize_label(name) for name in (label, label.rpartition("/")[2], *label.split(", "))
        }
        for label in {marker.label for markers in marker_lists for marker in markers}
    }
    starts: list[Event] = []
    for pattern in dict.fromkeys(map(_normalize_label, patterns)):
        regex = re.compile(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern)))
        labels = {label for label, names in names_by_label.items() if any(map(regex.match, names))}
        matches = (
            [marker for marker in markers if marker.label in labels] for markers in marker_lists
        )
        if not (matching := next(filter(None, matches), None)):
            counts = Counter(
                marker.label[:_MAX_LISTED_LABEL_LENGTH]
                for markers in marker_lists
                for marker in markers
            )
            available_labels = (
                format_list([repr(label) for label, _ in counts.most_common()]) or "none"
            )
            raise GazewaveError(
                f"trial_markers has {pattern!r}, and the markers are {available_labels}."
            )
        starts += matching
    return starts


def make_presentations(
    starts: Sequence[Event],
    metadata: ImportMetadata,
    end_s: float,
    attributes: Mapping[Event, TrialAttributes],
) -> list[Shown]:
    """Return a trial presentation for each of `starts`, with its `attributes` if it has any.

    A trial lasts `metadata.trial_s`, or else as long as its marker, or else until the next trial or
    `end_s`.
    """
    if len(starts) > MAX_TRIAL_COUNT:
        raise GazewaveError(
            f"That makes {len(starts):,} trials; the limit is {MAX_TRIAL_COUNT:,}. Select fewer "
            "with trial_markers."
        )
    starts = sorted(set(starts))
    onsets_s = np.array([*(start.onset_s for start in starts), max(end_s, starts[-1].onset_s)])
    next_indices = np.searchsorted(onsets_s, onsets_s[:-1], "right").clip(max=len(starts))
    trials = []
    for number, (start, next_s) in enumerate(zip(starts, onsets_s[next_indices], strict=True), 1):
        # Some formats give every marker the length of one sample.
        marker_duration_s = (
            start.duration_s
            if start.duration_s >= _MIN_MARKER_DURATION_S
            else float(next_s) - start.onset_s
        )
        duration_s = (
            marker_duration_s
            if start.label == ENTIRE_RECORDING
            else metadata.trial_s or marker_duration_s
        )
        defaults = TrialAttributes(
            number, is_practice=False, is_superseded=False, exclusion_reason=""
        )
        trial_attributes = attributes.get(start, defaults)
        trial = Trial(
            number=trial_attributes.number,
            practice=trial_attributes.is_practice,
            condition=start.label,
            facts={},
            slide="none",
        )
        pauses_s = tuple(
            (start.onset_s + paused_s, start.onset_s + resumed_s)
            for paused_s, resumed_s in trial_attributes.pauses_s
            if resumed_s < duration_s
        )
        presentation = Shown(trial, start.onset_s, start.onset_s + duration_s, pauses_s=pauses_s)
        trials.append(presentation._replace(is_counted=not trial_attributes.is_superseded))
    return trials
