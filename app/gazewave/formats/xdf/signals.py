"""Convert the streams of an XDF recording to EEG, gaze and events."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count, format_list
from gazewave.core.geometry import Array
from gazewave.core.signals import ClockDomain, Correction, Eeg, Event, GazeSignal, Signals
from gazewave.core.stream import StreamHeader
from gazewave.core.timestamps import (
    RATE_TOLERANCE,
    DejitteredTimestamps,
    dejitter_timestamps,
    enforce_increasing,
    is_loss_ruled_out,
    refit_with_hidden_loss,
)
from gazewave.formats.eeg.channels import (
    classify_channels,
    concatenate_blocks,
    find_gap_indices,
    read_trigger_channel,
)
from gazewave.formats.xdf.clocks import RECORDER_CLOCK_NAME, ForeignClock
from gazewave.formats.xdf.concatenation import concatenate_streams, group_by_sender
from gazewave.formats.xdf.events import (
    attach_bad_segments,
    deduplicate_events,
    find_trials,
    merge_triggers,
    read_marker_events,
)
from gazewave.formats.xdf.gaze import make_gaze_signal
from gazewave.formats.xdf.reader import XdfContents, XdfStream, list_file_warnings, read_contents
from gazewave.formats.xdf.stream_types import (
    add_default_labels,
    classify_stream,
    explain_omission,
    find_counter_column,
    is_status_stream,
    is_unicorn,
)

# Timestamps that deviate further from the fitted line cause a warning.
_MAX_EEG_WANDER_S = 0.01
_MIN_STEP_S = 1e-5
# Transposing an entire recording at once is slow, and doubles its memory.
_BLOCK_SAMPLE_COUNT = 1024


def read_session_signals(paths: Sequence[Path]) -> Signals:
    """Read `paths`, the XDF files ("parts") of one gazewave session in recording order."""
    # A recorder that was killed at startup leaves an empty file.
    parts = [read_contents(path, _select_columns) for path in paths if path.stat().st_size]
    warnings = list(
        dict.fromkeys(warning for part in parts for warning in list_file_warnings(part))
    )
    return _convert_streams(parts, warnings)


def read_file_signals(path: Path) -> Signals:
    """Read the XDF file at `path` from any recorder, with a warning for all that it omits.

    If the streams are on different clocks, `Signals.clocks` has those of each clock, and
    `Signals.events` has only the events on the clock of the EEG, or else of the gaze.
    """
    contents = read_contents(path, _select_columns)
    warnings = [*list_file_warnings(contents), *_list_omissions(contents.streams)]
    groups = group_by_clock(contents.streams)
    if len(groups) < 2:
        return attach_bad_segments(_convert_streams([contents], warnings))
    warnings.append(describe_clocks(groups))
    clocks = tuple(
        ClockDomain(
            clock.name if clock else RECORDER_CLOCK_NAME,
            tuple(dict.fromkeys(stream.header.name for stream in streams)),
            _convert_streams([contents._replace(streams=streams)], warnings),
            clock.approximate_offset_s if clock else 0.0,
        )
        for clock, streams in groups.items()
    )
    parts = [clock.signals for clock in clocks]
    primary = max(parts, key=lambda part: (bool(part.eeg), bool(part.gaze)))
    return replace(
        attach_bad_segments(primary),
        eeg=tuple(eeg for part in parts for eeg in part.eeg),
        gaze=tuple(gaze for part in parts for gaze in part.gaze),
        simulated=any(part.simulated for part in parts),
        status_labels=frozenset().union(*(part.status_labels for part in parts)),
        warnings=tuple(warnings),
        clocks=clocks,
    )


def group_by_clock(streams: Sequence[XdfStream]) -> dict[ForeignClock | None, list[XdfStream]]:
    """Return the non-empty EEG, gaze and marker `streams` by clock. None is the recorder's."""
    groups: dict[ForeignClock | None, list[XdfStream]] = {}
    for stream in streams:
        if len(stream.time_s) and classify_stream(stream.header) != "other":
            groups.setdefault(stream.clock, []).append(stream)
    return groups


def describe_clocks(groups: dict[ForeignClock | None, list[XdfStream]]) -> str:
    """Return the warning that names each clock in `groups`, with its streams."""
    descriptions = []
    for clock, streams in groups.items():
        names = format_list(list(dict.fromkeys(stream.header.name for stream in streams)))
        start_s = np.nanmin([stream.time_s[0] for stream in streams], initial=np.inf)
        clock_name = clock.name if clock else RECORDER_CLOCK_NAME
        descriptions.append(f"{names} on {clock_name}, from {start_s:.1f} s")
    return f"The streams are on different clocks: {'; '.join(descriptions)}."


def _list_omissions(streams: Sequence[XdfStream]) -> Iterator[str]:
    for header, time_s, *_ in streams:
        if not len(time_s):
            yield f"{header.name} was not read: it has no samples."
        elif classify_stream(header) == "other":
            yield f"{header.name} was not read: {explain_omission(header)}."
        elif classify_stream(header) == "eeg":
            yield from classify_channels(add_default_labels(header).channels).auxiliary_warnings


# Corrupt bytes can decode to any number.
@np.errstate(all="ignore")
def _convert_streams(parts: Sequence[XdfContents], warnings: list[str]) -> Signals:
    triggers: list[Event] = []
    status_events: list[Event] = []
    eeg: list[Eeg] = []
    gaze: list[GazeSignal] = []
    events: list[Event] = []
    event_corrections: list[Correction] = []
    for streams in group_by_sender([part.streams for part in parts]):
        header = streams[0].header
        try:
            if classify_stream(header) == "markers":
                markers = deduplicate_events(
                    read_marker_events(stream, warnings) for stream in streams
                )
                if is_status_stream(header, [marker.label for marker in markers]):
                    status_events += markers
                    warnings.append(
                        f"{header.name} is a status stream, so its markers begin trials only if "
                        "trial_markers names them."
                    )
                else:
                    events += markers
                event_corrections += (
                    correction for stream in streams for correction in stream.corrections
                )
            elif classify_stream(header) == "gaze":
                gaze.append(_make_gaze(concatenate_streams(streams, warnings), warnings))
            elif classify_stream(header) == "eeg":
                eeg.append(_make_eeg(concatenate_streams(streams, warnings), triggers, warnings))
        except GazewaveError as reason:
            warnings.append(f"{header.name} was not read: {reason}.")
    status_labels = {event.label for event in status_events} - {
        event.label for event in events + triggers
    }
    events = merge_triggers(triggers, events + status_events, warnings)
    return Signals(
        "xdf",
        tuple(eeg),
        tuple(gaze),
        tuple(events),
        find_trials(events),
        _estimate_clock_origin(parts[0]) if parts else None,
        any(stream.header.simulated for part in parts for stream in part.streams),
        tuple(warnings),
        event_corrections=tuple(event_corrections),
        status_labels=frozenset(status_labels),
    )


def _select_columns(header: StreamHeader) -> slice:
    """Return no columns for a stream that is not read, and all columns for any other."""
    return slice(0) if classify_stream(header) == "other" else slice(None)


def _make_eeg(segments: list[XdfStream], events: list[Event], warnings: list[str]) -> Eeg:
    """Return the EEG in one sender's `segments`, and append its triggers to `events`."""
    header = add_default_labels(segments[0].header)
    layout = classify_channels(header.channels)
    warnings += layout.warnings
    if not layout.columns:
        raise GazewaveError("it has no electrode")
    if is_unicorn(segments[0].header):
        warnings.append(
            f"{header.name} has no labels. Those of the standard Unicorn cap were used."
        )

    fits = [
        refit_with_hidden_loss(segment.time_s, _dejitter_stream(segment)) for segment in segments
    ]
    time_s = enforce_increasing(np.concatenate([fit.time_s for fit in fits]), _MIN_STEP_S)
    blocks = (
        segment.values[start : start + _BLOCK_SAMPLE_COUNT, layout.columns].T
        for segment in segments
        for start in range(0, len(segment.time_s), _BLOCK_SAMPLE_COUNT)
    )
    values_uv, is_present = concatenate_blocks(blocks, layout, len(time_s), warnings)
    if not is_present.any():
        raise GazewaveError("every sample of it is lost")
    for column in layout.trigger_columns:
        codes = np.concatenate([segment.values[:, column] for segment in segments])
        events += read_trigger_channel(header.labels[column], time_s, codes, warnings)

    rate_hz = _get_rate_hz(header, time_s, warnings)
    dropped_count = sum(fit.sample_loss.missing_counts.sum() for fit in fits)
    if lost_count := dropped_count + np.sum(~is_present):
        warnings.append(f"{header.name} lost {format_count(int(lost_count), 'sample')}.")
    if (wander_s := max(fit.wander_s for fit in fits)) > _MAX_EEG_WANDER_S:
        warnings.append(
            f"{header.name} has an irregular sampling rate, so its timestamps are only accurate "
            f"to about {1000 * wander_s:.0f} ms."
        )
    corrections = [
        (*segment.corrections, fit.correction) for segment, fit in zip(segments, fits, strict=True)
    ]
    return Eeg(
        header.name,
        layout.labels,
        layout.kinds,
        rate_hz,
        time_s[is_present],
        values_uv,
        find_gap_indices(is_present, np.array(_find_segment_starts(fits), int)),
        sum(corrections, ()),
    )


def _find_segment_starts(fits: list[DejitteredTimestamps]) -> list[int]:
    """Return the index of each sample that follows a gap. A new file may continue without one."""
    starts = []
    offset = 0
    last_s = -np.inf
    for time_s, losses, *_ in fits:
        step_samples = (time_s[0] - last_s) * losses.rate_hz
        if abs(step_samples - 1) > 0.5:
            starts.append(offset)
        starts += (
            offset + np.union1d(losses.segment_starts, np.flatnonzero(losses.missing_counts))
        ).tolist()
        offset += len(time_s)
        last_s = time_s[-1]
    return starts


def _get_rate_hz(header: StreamHeader, time_s: Array, warnings: list[str]) -> float:
    """Return the nominal rate, or else the measured one. Warn if the two differ."""
    measured_hz = 1 / float(np.median(np.diff(time_s))) if len(time_s) > 1 else header.rate_hz
    if header.rate_hz and abs(measured_hz / header.rate_hz - 1) > RATE_TOLERANCE:
        warnings.append(
            f"{header.name} states {header.rate_hz:g} Hz, but its true rate is {measured_hz:.1f} "
            "Hz."
        )
    return header.rate_hz or round(measured_hz, 1) or 1.0


def _make_gaze(segments: list[XdfStream], warnings: list[str]) -> GazeSignal:
    header = segments[0].header
    timestamps = []
    corrections: list[Correction] = []
    for segment in segments:
        fit = _dejitter_stream(segment)
        corrections += segment.corrections
        if is_loss_ruled_out(segment.time_s, fit, header.rate_hz):
            timestamps.append(fit.time_s)
            corrections.append(fit.correction)
        else:
            timestamps.append(segment.time_s)
    time_s = enforce_increasing(np.concatenate(timestamps), _MIN_STEP_S)
    values = np.concatenate([segment.values for segment in segments])
    gaze = make_gaze_signal(header, time_s, values, warnings)
    rate_hz = header.rate_hz or round(fit.sample_loss.rate_hz, 1)
    return replace(gaze, rate_hz=rate_hz, corrections=tuple(corrections))


def _dejitter_stream(stream: XdfStream) -> DejitteredTimestamps:
    column = find_counter_column(stream.header)
    counter = None if column is None else stream.values[:, column]
    return dejitter_timestamps(stream.time_s, stream.header.rate_hz, counter)


def _estimate_clock_origin(part: XdfContents) -> datetime | None:
    """Return the date and time at which the recorder's clock read 0.

    LabRecorder records its start time, which is about when its first sample arrived.
    """
    start_times_s = [
        stream.time_s[0] for stream in part.streams if len(stream.time_s) and stream.header.rate_hz
    ]
    if part.started_at is None or not start_times_s:
        return None
    with suppress(OverflowError, ValueError):
        return part.started_at - timedelta(seconds=min(start_times_s))
    return None
