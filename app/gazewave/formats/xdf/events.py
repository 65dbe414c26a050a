"""Convert XDF marker streams to events, and derive trials from gazewave's own markers."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gazewave.core.formatting import format_count, format_list
from gazewave.core.signals import Event, Signals
from gazewave.core.stream import Channel
from gazewave.formats.eeg.channels import detect_trigger_events, format_code
from gazewave.formats.eeg.markers import is_marked_bad, split_markers
from gazewave.formats.numbers import parse_finite_decimal
from gazewave.formats.xdf.reader import MAX_TIMESTAMP_S, XdfStream

# Each file of a recording has its own clock offsets, so a repeated marker's timestamps differ.
_DUPLICATE_MARKER_TOLERANCE_S = 0.005
# A code sent both to the amplifier and over LSL arrives twice within this.
_DUPLICATE_TRIGGER_TOLERANCE_S = 0.05
_SEGMENT_EDGE = re.compile(
    r"(?P<name>.+?)[\W_]+(?:(?P<start>start|begin|onset|on)|end|stop|offset|off)", re.IGNORECASE
)
# With fewer markers, values that all differ may still be codes.
_MIN_MEASUREMENT_COUNT = 3
_MAX_PAIRED_LABEL_LENGTH = 200
# A sampled trigger line has a high rate, follows that rate, and mostly repeats its last value.
_MIN_SAMPLED_RATE_HZ = 20
_MAX_MEDIAN_STEP_SAMPLES = 1.5
_MIN_REPEAT_FRACTION = 0.75


def read_marker_events(stream: XdfStream, warnings: list[str]) -> list[Event]:
    """Return the markers of `stream`, and list in `warnings` what they omit."""
    header = stream.header
    time_s = stream.time_s
    rows = stream.values
    if header.format == "string":
        events = _join_channels(stream, rows, warnings)
    elif header.type.lower() == "annotations":
        # mne-lsl sends a channel for each label, whose value is the duration, or -1 for none.
        labels = header.labels
        events = [
            Event(float(time_s[row]), labels[column], max(0.0, float(rows[row, column])))
            for row, column in np.argwhere(np.isfinite(rows) & (rows != 0))
        ]
    elif _is_sampled(stream):
        events = [event for codes in rows.T for event in detect_trigger_events(time_s, codes)]
    else:
        events = _join_channels(stream, [list(map(format_code, row)) for row in rows], warnings)
    timed_events = [event for event in events if abs(event.onset_s) < MAX_TIMESTAMP_S]
    if untimed_count := len(events) - len(timed_events):
        warnings.append(
            f"{header.name} has {format_count(untimed_count, 'marker')} with an invalid timestamp, "
            "which were skipped."
        )
    return timed_events


def attach_bad_segments(signals: Signals) -> Signals:
    """Move the markers that mark data as bad from `signals.events` to each EEG's bad segments."""
    warnings = list(signals.warnings)
    # A JSON marker, such as gazewave's own, may quote any word.
    json_events = [event for event in signals.events if event.label.startswith("{")]
    text_events = [event for event in signals.events if not event.label.startswith("{")]
    events, bad_segments = split_markers(_pair_bad_markers(text_events), warnings)
    return replace(
        signals,
        eeg=tuple(replace(eeg, bad_segments=bad_segments) for eeg in signals.eeg),
        events=tuple(sorted((*events, *json_events), key=lambda event: event.onset_s)),
        warnings=tuple(warnings),
    )


def _pair_bad_markers(events: Sequence[Event]) -> list[Event]:
    """Replace each pair such as `BAD_muscle_start` and `BAD_muscle_end` by one event."""
    paired_events: list[Event] = []
    start_indices: dict[str, int] = {}
    for event in events:
        edge = (
            _SEGMENT_EDGE.fullmatch(event.label[:_MAX_PAIRED_LABEL_LENGTH])
            if is_marked_bad(event.label)
            else None
        )
        if edge and edge["start"]:
            start_indices.setdefault(edge["name"].casefold(), len(paired_events))
        elif edge and (index := start_indices.pop(edge["name"].casefold(), None)) is not None:
            onset_s = paired_events[index].onset_s
            paired_events[index] = Event(onset_s, edge["name"], event.onset_s - onset_s)
            continue
        paired_events.append(event)
    return paired_events


def _join_channels(stream: XdfStream, rows: list[list[str]], warnings: list[str]) -> list[Event]:
    """Return an event for each of `rows`, labelled by its channels that are not measurements."""
    channels = stream.header.channels
    duration_units_s = [_get_duration_unit_s(channel) for channel in channels]
    label_columns = list(range(len(channels)))
    if len(channels) > 1:
        label_columns = [
            column
            for column in label_columns
            if not duration_units_s[column] and not _is_measurement([row[column] for row in rows])
        ] or [0]
    if omitted := [
        channel.label for column, channel in enumerate(channels) if column not in label_columns
    ]:
        warnings.append(
            f"The marker labels of {stream.header.name} omit channel {format_list(omitted)}: a "
            "timestamp, counter or other measurement."
        )
    duration_column = next(
        (column for column, unit_s in enumerate(duration_units_s) if unit_s), None
    )
    events = []
    for onset_s, row in zip(stream.time_s.tolist(), rows, strict=True):
        label = ", ".join(filter(None, (row[column] for column in label_columns)))
        duration_s = 0.0
        if duration_column is not None and is_marked_bad(label):
            duration = parse_finite_decimal(row[duration_column]) or 0.0
            duration_s = max(0.0, duration) * duration_units_s[duration_column]
        if label:
            events.append(Event(onset_s, label, duration_s))
    return events


def _get_duration_unit_s(channel: Channel) -> float:
    """Return the unit of a duration channel in seconds, or 0 for any other channel."""
    label = channel.label.lower()
    if not label.startswith("duration"):
        return 0.0
    return 0.001 if "ms" in label or channel.unit.lower().startswith(("ms", "milli")) else 1.0


def _is_measurement(texts: Sequence[str]) -> bool:
    """Return whether `texts` are numbers that mostly differ, as those of a condition do not."""
    distinct_texts = set(filter(None, texts))
    return (
        len(distinct_texts) >= _MIN_MEASUREMENT_COUNT
        and 2 * len(distinct_texts) > len(texts)
        and all(parse_finite_decimal(text) is not None for text in distinct_texts)
    )


def _is_sampled(stream: XdfStream) -> bool:
    """Return whether `stream` is a sampled trigger line. Marker streams may declare a rate too."""
    time_s = stream.time_s
    rate_hz = stream.header.rate_hz
    follows_rate = (
        len(time_s) > 1
        and rate_hz > 0
        and np.median(np.diff(time_s)) * rate_hz < _MAX_MEDIAN_STEP_SAMPLES
    )
    return bool(
        follows_rate
        and np.mean(stream.values[1:] == stream.values[:-1]) > _MIN_REPEAT_FRACTION
        and rate_hz > _MIN_SAMPLED_RATE_HZ
    )


def merge_triggers(
    triggers: Sequence[Event], markers: Sequence[Event], warnings: list[str]
) -> list[Event]:
    """Return `triggers` and `markers` by onset, without the markers that repeat a trigger.

    The number of such duplicates is reported in `warnings`.
    """
    events = (
        deduplicate_events([triggers, markers], _DUPLICATE_TRIGGER_TOLERANCE_S)
        if triggers
        else list(markers)
    )
    if duplicate_count := len(triggers) + len(markers) - len(events):
        warnings.append(
            f"{format_count(duplicate_count, 'marker')} with the code and time of a trigger count "
            "once, at the trigger's time."
        )
    return sorted(events, key=lambda event: event.onset_s)


def deduplicate_events(
    event_lists: Iterable[Sequence[Event]], tolerance_s: float = _DUPLICATE_MARKER_TOLERANCE_S
) -> list[Event]:
    """Concatenate `event_lists`, dropping events that an earlier list has within `tolerance_s`."""
    # By label and time bin. A duplicate is in the same bin or an adjacent one.
    onsets_by_key: dict[tuple[str, int], float] = {}
    events: list[Event] = []
    for stream_events in event_lists:
        time_bins = [round(event.onset_s / tolerance_s) for event in stream_events]
        events += (
            event
            for event, time_bin in zip(stream_events, time_bins, strict=True)
            if not any(
                abs(onsets_by_key.get((event.label, nearby_bin), np.inf) - event.onset_s)
                < tolerance_s
                for nearby_bin in (time_bin - 1, time_bin, time_bin + 1)
            )
        )
        onsets_by_key |= {
            (event.label, time_bin): event.onset_s
            for event, time_bin in zip(stream_events, time_bins, strict=True)
        }
    return events


def find_trials(events: Sequence[Event]) -> tuple[Event, ...]:
    """Return the last completed presentation of each trial in `events`, excluding practice.

    A trial lasts from the marker `slide_on` to `slide_off`. A slide is one stimulus screen.
    """
    # A key press, a note or an alarm can occur between a slide's onset and offset.
    parsed = (
        (event.onset_s, _parse_details(event.label)) for event in events if "slide_o" in event.label
    )
    slide_events = [
        (onset_s, details)
        for onset_s, details in parsed
        if details.get("event") in ("slide_on", "slide_off")
    ]
    trials = {
        on["trial"]: Event(on_s, str(on.get("condition", on["trial"])), off_s - on_s)
        for (on_s, on), (off_s, off) in pairwise(slide_events)
        if (on["event"], off["event"]) == ("slide_on", "slide_off")
        if isinstance(on.get("trial"), int) and off.get("trial") == on["trial"]
        if not on.get("practice")
    }
    return tuple(sorted(trials.values()))


def _parse_details(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text)) if text.startswith("{") else {}
    except ValueError, RecursionError:
        return {}
