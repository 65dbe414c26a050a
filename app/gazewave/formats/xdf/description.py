"""The registered XDF reader, which also describes a file's streams and problems for `inspect`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.signals import Signals
from gazewave.core.stream import StreamHeader, make_marker_header
from gazewave.core.timestamps import RATE_TOLERANCE, dejitter_timestamps, refit_with_hidden_loss
from gazewave.formats.description import FileDescription, StreamDescription
from gazewave.formats.xdf.events import deduplicate_events, find_trials, read_marker_events
from gazewave.formats.xdf.gaze import has_gazepoint_fixations, read_gazepoint_fixations
from gazewave.formats.xdf.reader import (
    MAX_TIMESTAMP_S,
    XdfStream,
    has_valid_timestamps,
    list_file_warnings,
    read_contents,
)
from gazewave.formats.xdf.signals import describe_clocks, group_by_clock, read_file_signals
from gazewave.formats.xdf.stream_types import classify_stream, find_counter_column

# In a shorter stream, jitter dominates the estimate of the rate.
_MIN_RATE_DURATION_S = 2.0
_MIN_REPORTED_LOST_FRACTION = 0.001


def read_signals(path: Path) -> Signals:
    """Read the XDF file at `path`, which must contain EEG, gaze or markers."""
    signals = read_file_signals(path)
    if not (signals.eeg or signals.gaze or signals.events or signals.clocks):
        raise GazewaveError(
            " ".join((f"{path} contains no EEG, gaze or markers.", *signals.warnings))
        )
    return signals


def describe_file(path: Path) -> FileDescription:
    """Summarize each stream of the XDF file at `path`, loading only the necessary channels."""
    contents = read_contents(path, _select_columns)
    if not contents.streams:
        raise GazewaveError(f"{path} contains no stream: it is truncated or damaged at its start.")
    streams = [_describe_stream(stream) for stream in contents.streams]
    warnings = list(list_file_warnings(contents))
    for stream, description in zip(contents.streams, streams, strict=True):
        warnings.extend(
            f"{description.name} {problem}."
            for problem in _list_stream_problems(stream, description)
        )
    if len(groups := group_by_clock(contents.streams)) > 1:
        warnings.append(
            f"{describe_clocks(groups)} Import aligns them by triggers or saccades if it can, "
            "and otherwise needs the setting clock_offsets or align=start-times."
        )
    trial_count = _count_trials(contents.streams)
    fixation_count = _count_fixations(contents.streams)
    return FileDescription("xdf", streams, trial_count, fixation_count, warnings=warnings)


def _select_columns(header: StreamHeader) -> slice:
    """Return the columns that a description needs: for most streams, only the sample counter."""
    if _is_text_markers(header) or _has_fixations(header):
        return slice(None)
    column = find_counter_column(header)
    return slice(0) if column is None else slice(column, column + 1)


def _describe_stream(stream: XdfStream) -> StreamDescription:
    header = stream.header
    time_s = stream.time_s
    finite_s = time_s[np.abs(time_s) < MAX_TIMESTAMP_S]
    duration_s = float(np.ptp(finite_s)) if len(finite_s) else 0.0
    rate_hz = header.rate_hz
    kind = classify_stream(header)
    lost_count = None
    true_rate_hz = None
    # Marker streams often declare a nominal rate that they do not follow.
    is_regular = rate_hz and kind != "markers" and header.format != "string"
    if is_regular and duration_s and has_valid_timestamps(time_s):
        column = find_counter_column(header)
        # Except for a stream with fixations, the counter is the only column that was loaded.
        counter = (
            None if column is None else stream.values[:, column if _has_fixations(header) else 0]
        )
        dejittered = refit_with_hidden_loss(time_s, dejitter_timestamps(time_s, rate_hz, counter))
        lost_count = int(dejittered.sample_loss.missing_counts.sum())
        if duration_s >= _MIN_RATE_DURATION_S:
            true_rate_hz = (len(time_s) - 1 + lost_count) / duration_s
    return StreamDescription(
        header.name,
        kind,
        len(header.channels),
        len(time_s),
        rate_hz,
        duration_s,
        true_rate_hz,
        lost_count,
    )


def _list_stream_problems(stream: XdfStream, description: StreamDescription) -> Iterator[str]:
    if stream.header.simulated:
        yield "is simulated"
    if not description.samples:
        yield "is empty"
    if not has_valid_timestamps(stream.time_s):
        yield "has timestamps that jump back or are not numbers, so lost samples cannot be counted"
    if lost_count := description.lost_samples:
        lost_fraction = lost_count / (lost_count + description.samples)
        problem = f"lost {format_count(lost_count, 'sample')}"
        if lost_fraction >= _MIN_REPORTED_LOST_FRACTION:
            problem += f" ({lost_fraction:.1%})"
        yield problem
    if (
        description.true_rate_hz
        and abs(description.true_rate_hz / description.rate_hz - 1) > RATE_TOLERANCE
    ):
        yield (
            f"states {description.rate_hz:g} Hz, but its true rate is "
            f"{description.true_rate_hz:.1f} Hz"
        )


def _is_text_markers(header: StreamHeader) -> bool:
    return header.format == "string" and classify_stream(header) == "markers"


def _has_fixations(header: StreamHeader) -> bool:
    return classify_stream(header) == "gaze" and has_gazepoint_fixations(header)


def _count_fixations(streams: list[XdfStream]) -> int | None:
    counts = [
        len(read_gazepoint_fixations(header, time_s, values) or ())
        for header, time_s, values, *_ in streams
        if _has_fixations(header)
    ]
    return sum(counts) if counts else None


def _count_trials(streams: list[XdfStream]) -> int | None:
    """Return the number of trials that gazewave's markers show, or None for other markers."""
    marker_streams = [stream for stream in streams if _is_text_markers(stream.header)]
    trials = find_trials(
        sorted(
            deduplicate_events(read_marker_events(stream, []) for stream in marker_streams),
            key=lambda event: event.onset_s,
        )
    )
    has_gazewave_stream = any(
        stream.header.name.startswith(make_marker_header(simulated=False).name)
        for stream in marker_streams
    )
    return len(trials) if has_gazewave_stream or trials else None
