"""Detect XDF streams whose timestamps are not on the LSL clock that the recorder measured.

A program may timestamp its samples with Unix time or a device's clock. LSL's clock offsets do not
apply to such a stream.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazewave.core.geometry import Array

RECORDER_CLOCK_NAME = "the recorder's LSL clock"
# LabRecorder measures an offset every 5 s, and a measurement can time out several times in a row.
_SPAN_TOLERANCE_S = 30.0
# Two estimates of one clock's offset differ by less than the interval between measurements.
_OFFSET_TOLERANCE_S = 5.0
# The years 2001 to 2100. The LSL clock counts from the computer's start.
_UNIX_TIME_RANGE_S = (1e9, 4.1e9)
# A stream lasts as long as the recording if their durations differ by at most this.
_DURATION_TOLERANCE_S = 4 * _OFFSET_TOLERANCE_S
# The median of this many timestamps ignores one damaged value.
_EDGE_SAMPLE_COUNT = 3

# The first and last time, in seconds.
type Span = tuple[float, float]


class ClockOffset(NamedTuple):
    """One of the recorder's measurements of a sender's LSL clock."""

    sender_time_s: float
    offset_s: float
    # The number of the stream's samples that precede this measurement in the file.
    sample_count: int


class StreamTiming(NamedTuple):
    """The timestamps and clock offsets of one stream."""

    name: str
    hostname: str
    rate_hz: float
    raw_time_s: Array
    # With `offsets` applied.
    corrected_time_s: Array
    offsets: Sequence[ClockOffset]


class ForeignClock(NamedTuple):
    """A clock other than the recorder's. `number` distinguishes those with the same `name`."""

    number: int
    name: str
    # To add to reach the recorder's clock, within a few seconds. None if the file has no estimate.
    approximate_offset_s: float | None


def assign_clocks(timings: Sequence[StreamTiming]) -> list[ForeignClock | None]:
    """Return the clock of each of `timings`, or None for the recorder's."""
    spans = {
        index: span
        for index, timing in enumerate(timings)
        if (span := _compute_span(timing.corrected_time_s))
    }
    clocks: list[ForeignClock | None] = [None] * len(timings)
    if not spans:
        return clocks
    recording_span, recorder_indices = _find_recorder_streams(timings, spans)
    # The first stream that was assigned to each clock.
    first_timings: dict[ForeignClock, StreamTiming] = {}
    # The densest stream gives the best estimate of its clock's offset.
    for index in sorted(spans.keys() - recorder_indices, key=lambda i: -len(timings[i].raw_time_s)):
        timing = timings[index]
        matching_clocks = (
            clock for clock, first in first_timings.items() if _is_same_clock(first, timing)
        )
        if (clock := next(matching_clocks, None)) is None:
            offset_s = _estimate_offset_from_order_s(timing)
            if offset_s is None:
                offset_s = _estimate_offset_from_span_s(timing, recording_span)
            clock = ForeignClock(len(first_timings), _make_clock_name(timing), offset_s)
            first_timings[clock] = timing
        clocks[index] = clock
    return clocks


def is_unix_time(time_s: float) -> bool:
    """Return whether `time_s` is a plausible Unix timestamp."""
    return _UNIX_TIME_RANGE_S[0] < time_s < _UNIX_TIME_RANGE_S[1]


def _find_recorder_streams(
    timings: Sequence[StreamTiming], spans: dict[int, Span]
) -> tuple[Span, set[int]]:
    """Return the span of the recording, and the indices of the streams on the recorder's clock."""
    indices = {index for index in spans if _matches_offset_period(timings[index])}
    known_spans = [spans[index] for index in indices]
    for timing in timings:
        measured_at_s = np.array(
            [offset.sender_time_s + offset.offset_s for offset in timing.offsets]
        )
        if len(measured_at_s) > 1 and (span := _compute_span(measured_at_s)):
            known_spans.append(span)
    if not known_spans:
        # The file does not show the recorder's clock, and Unix time is the least likely to be it.
        index = max(
            spans, key=lambda i: (not is_unix_time(spans[i][0]), len(timings[i].raw_time_s))
        )
        indices = {index}
        known_spans = [spans[index]]
    while True:
        recording_span = float(np.min(known_spans)), float(np.max(known_spans))
        names = {timings[index].name for index in indices}
        additions = {
            index
            for index in spans.keys() - indices
            if (
                not _is_shifted(spans[index], recording_span)
                if len(timings[index].offsets) > 1
                # Without offsets, a late start and a sender's restart are as likely as a shift.
                else _do_spans_overlap(spans[index], recording_span) or timings[index].name in names
            )
        }
        if not additions:
            return recording_span, indices
        indices |= additions
        known_spans += (spans[index] for index in additions)


def _matches_offset_period(timing: StreamTiming) -> bool:
    """Return whether the raw timestamps lie in the period in which the offsets were measured."""
    offset_span = _compute_span(np.array([offset.sender_time_s for offset in timing.offsets]))
    raw_span = _compute_span(timing.raw_time_s)
    return bool(offset_span and raw_span and not _is_shifted(raw_span, offset_span))


def _is_same_clock(first: StreamTiming, second: StreamTiming) -> bool:
    """Return whether two streams that are not on the recorder's clock are on the same one."""
    spans = [_compute_span(timing.raw_time_s) for timing in (first, second)]
    if first.hostname != second.hostname or spans[0] is None or spans[1] is None:
        return False
    if is_unix_time(spans[0][0]) and is_unix_time(spans[1][0]):
        return True
    # Two devices on one computer may each count from their own start.
    first_s, second_s = map(_estimate_offset_from_order_s, (first, second))
    if first_s is not None and second_s is not None:
        return abs(first_s - second_s) < _OFFSET_TOLERANCE_S
    return _do_spans_overlap(spans[0], spans[1])


def _estimate_offset_from_order_s(timing: StreamTiming) -> float | None:
    """Estimate the offset to the recorder's clock from the order of the chunks in the file.

    A sample that precedes an offset measurement was taken before it, and LabRecorder writes samples
    every 0.5 s. Return None if samples and measurements are not interleaved.
    """
    upper_bounds_s = {}
    for offset in reversed(timing.offsets):
        if 0 < offset.sample_count < len(timing.raw_time_s):
            sample_time_s = timing.raw_time_s[offset.sample_count - 1]
            upper_bounds_s[offset.sample_count] = (
                offset.sender_time_s + offset.offset_s - sample_time_s
            )
    bounds_s = sorted(filter(np.isfinite, upper_bounds_s.values()))
    # The lowest may come from a damaged timestamp.
    return float(bounds_s[1]) if len(bounds_s) > 2 else None


def _estimate_offset_from_span_s(timing: StreamTiming, recording_span: Span) -> float | None:
    """Estimate the offset of a sampled stream that lasts as long as the recording."""
    span = _compute_span(timing.raw_time_s)
    if span is None or not timing.rate_hz:
        return None
    start_offset_s, end_offset_s = np.subtract(recording_span, span).tolist()
    if abs(start_offset_s - end_offset_s) > _DURATION_TOLERANCE_S:
        return None
    return float(start_offset_s + end_offset_s) / 2


def _make_clock_name(timing: StreamTiming) -> str:
    span = _compute_span(timing.raw_time_s)
    name = "Unix time" if span and is_unix_time(span[0]) else "the sender's own clock"
    return f"{name} (computer {timing.hostname})" if timing.hostname else name


def _compute_span(time_s: Array) -> Span | None:
    """Return the first and last of `time_s`, ignoring one damaged value at each end."""
    time_s = time_s[np.isfinite(time_s)]
    if not len(time_s):
        return None
    count = _EDGE_SAMPLE_COUNT if len(time_s) >= 2 * _EDGE_SAMPLE_COUNT else 1
    return float(np.median(time_s[:count])), float(np.median(time_s[-count:]))


def _is_shifted(span: Span, reference: Span) -> bool:
    """Return whether `span` both starts and ends earlier, or both later, than `reference`."""
    shifts_s = np.subtract(span, reference)
    return bool((shifts_s > _SPAN_TOLERANCE_S).all() or (shifts_s < -_SPAN_TOLERANCE_S).all())


def _do_spans_overlap(first: Span, second: Span) -> bool:
    return max(min(first), min(second)) - min(max(first), max(second)) < _SPAN_TOLERANCE_S
