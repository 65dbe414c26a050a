"""The format-independent part of the EEG readers.

Each format parses its header into an `EegSource`. `EegReader` turns that into `Signals`. Parsers
report a problem as a `ValueError` with a clause, such as "it contains no samples", which
`wrap_read_errors` completes to a sentence that names the file.
"""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count, format_list
from gazewave.core.geometry import Array
from gazewave.core.signals import Eeg, Event, Signals
from gazewave.core.stream import Channel
from gazewave.formats.bids import eeg as bids_eeg
from gazewave.formats.description import SIMULATED_WARNING, FileDescription, StreamDescription
from gazewave.formats.eeg.channels import (
    MAX_CHANNEL_COUNT,
    ChannelLayout,
    classify_channels,
    concatenate_blocks,
    find_gap_indices,
    read_trigger_channel,
)
from gazewave.formats.eeg.markers import is_marked_bad, is_time_zero, split_markers
from gazewave.formats.eeg.segments import ContiguousSegment, convert_indices_to_seconds

_logger = logging.getLogger(__name__)

# 16 GB in memory: nine hours of 128 channels at 1 kHz.
MAX_VALUE_COUNT = 1 << 32
_MIN_RATE_HZ = 0.01
_MAX_RATE_HZ = 1e6
_BLOCK_VALUE_COUNT = 1 << 20
_MAX_REASON_LENGTH = 300


class TriggerChannel(NamedTuple):
    """The samples of one trigger channel."""

    label: str
    time_s: Array
    values: Array


@dataclass
class EegSource:
    """An open EEG file: its parsed header and events, and a function that reads its samples."""

    format: str
    channels: Sequence[Channel]
    rate_hz: float
    segments: Sequence[ContiguousSegment]
    # Maps (columns, start, end) to an array of (channels, samples), each channel in its own unit.
    read_values: Callable[[list[int], int, int], Array]
    events: Sequence[Event] = ()
    # The date and time at 0 s.
    zero_at: datetime | None = None
    warnings: list[str] = field(default_factory=list)
    # The files that make up the recording, such as a header, markers and samples.
    companions: Sequence[Path] = ()
    trials: Sequence[Event] = ()
    simulated: bool = False
    # Channels that are sampled at another rate.
    other_streams: Sequence[StreamDescription] = ()
    bad_columns: Sequence[int] = ()
    # Events that apply to one channel, each with its column.
    channel_events: Sequence[tuple[int, Event]] = ()
    # Set for an epoched file, in which each segment is an epoch and each trial is at a time zero.
    epoch_window_s: tuple[float, float] | None = None
    # Set if `read_values` does not give trigger codes. It takes the trigger channels' columns.
    read_triggers: Callable[[list[int]], Iterator[TriggerChannel]] | None = None

    @property
    def sample_count(self) -> int:
        """The number of samples in all segments."""
        return sum(segment.end - segment.start for segment in self.segments)


class _ClassifiedMarkers(NamedTuple):
    """A file's markers, divided into events, bad segments and bad channels."""

    events: tuple[Event, ...]
    bad_segments: tuple[Event, ...]
    bad_channel_indices: tuple[int, ...]


class EegReader(NamedTuple):
    """A reader of the format `title`, whose files `open_source` opens."""

    title: str
    open_source: Callable[[Path], AbstractContextManager[EegSource]]

    def read_signals(self, path: Path) -> Signals:
        """Read the EEG and events of the file at `path`, and apply its BIDS sidecars."""
        with self._open_validated(path) as (source, layout):
            if layout.warnings and not layout.columns:
                raise ValueError(f"no channel is in V, mV, µV or nV. {layout.warnings[0]}")
            streams = _read_eeg(path.stem, source, layout)
            markers = _split_events(source, layout)
            eeg = tuple(
                replace(
                    stream,
                    bad_channel_indices=markers.bad_channel_indices,
                    bad_segments=markers.bad_segments,
                    epoch_window_s=source.epoch_window_s,
                )
                for stream in streams
            )
            signals = Signals(
                source.format,
                eeg,
                events=markers.events,
                trials=tuple(source.trials),
                zero_at=source.zero_at,
                simulated=source.simulated,
                warnings=tuple(source.warnings),
                companions=tuple(file for file in source.companions if file != path),
            )
            return bids_eeg.apply_sidecars(path, signals, _get_file_layout(source, layout))

    def describe_file(self, path: Path) -> FileDescription:
        """Summarize the file at `path` from its header and triggers, without reading the EEG."""
        with self._open_validated(path) as (source, layout):
            markers = Signals(
                source.format,
                events=_split_events(source, layout).events,
                trials=tuple(source.trials),
            )
            markers = bids_eeg.apply_sidecars(path, markers, _get_file_layout(source, layout))
        events = markers.events
        first_segment = source.segments[0]
        last_segment = source.segments[-1]
        span_s = (
            last_segment.start_s
            + (last_segment.end - last_segment.start - 1) / source.rate_hz
            - first_segment.start_s
        )
        lost_count = max(0, round(span_s * source.rate_hz) + 1 - source.sample_count)
        streams = [
            StreamDescription(
                path.stem,
                "eeg" if layout.columns else "other",
                len(source.channels),
                source.sample_count,
                source.rate_hz,
                span_s,
                lost_samples=0 if source.epoch_window_s else lost_count,
                unit="uV" if layout.columns else None,
            ),
            *source.other_streams,
        ]
        if events:
            span_s = events[-1].onset_s - events[0].onset_s
            streams.append(
                StreamDescription(
                    "events",
                    "markers",
                    channels=1,
                    samples=len(events),
                    rate_hz=0.0,
                    duration_s=span_s,
                )
            )
        file_warnings = [*source.warnings, *markers.warnings]
        if source.simulated:
            file_warnings.insert(0, SIMULATED_WARNING)
        return FileDescription(
            source.format,
            streams,
            len(markers.trials) or None,
            warnings=file_warnings,
            markers=markers,
        )

    @contextmanager
    def _open_validated(self, path: Path) -> Iterator[tuple[EegSource, ChannelLayout]]:
        with wrap_read_errors(path, self.title), self.open_source(path) as source:
            validate_dimensions(len(source.channels), source.rate_hz, source.sample_count)
            if source.sample_count <= 0:
                raise ValueError("it contains no samples")
            source.channels = bids_eeg.apply_channel_types(path, source.channels)
            layout = classify_channels(source.channels)
            source.warnings += layout.warnings + layout.auxiliary_warnings
            yield source, layout


@contextmanager
def wrap_read_errors(path: Path, title: str) -> Iterator[None]:
    """Convert any exception into a `GazewaveError` that names `path` and the format `title`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except GazewaveError:
        raise
    except MemoryError:
        raise GazewaveError(f"{path} is too large for this computer's memory.") from None
    except Exception as error:  # Corrupt data can raise any exception type.
        _logger.info("Reading a file as %s failed", title, exc_info=True)
        message = ""
        if isinstance(error, ValueError | OSError):
            message = getattr(error, "strerror", None) or str(error)
        reason = (message or "it is damaged").splitlines()[0][:_MAX_REASON_LENGTH].rstrip(".")
        raise GazewaveError(f"{path} cannot be read as {title}: {reason}.") from None


def validate_dimensions(channel_count: int, rate_hz: float, sample_count: int = 0) -> None:
    """Raise `ValueError` if `channel_count`, `rate_hz` or `sample_count` is outside the limits."""
    if not 0 < channel_count <= MAX_CHANNEL_COUNT:
        raise ValueError(
            f"it declares {channel_count:,} channels, and 1 to {MAX_CHANNEL_COUNT:,} are read"
        )
    if not _MIN_RATE_HZ <= rate_hz <= _MAX_RATE_HZ:
        raise ValueError(f"it declares a rate of {rate_hz:g} Hz")
    if channel_count * sample_count > MAX_VALUE_COUNT:
        raise ValueError(f"it contains more than {MAX_VALUE_COUNT:,} values. Split it")


def format_truncation_warning(sample_count: int, declared_count: int | None = None) -> str:
    """Return the warning for a file that has `sample_count` of its `declared_count` samples."""
    total = f" of {declared_count:,}" if declared_count and declared_count > sample_count else ""
    return (
        "The recording is truncated. All complete data was read: "
        f"{format_count(sample_count, 'sample')}{total}."
    )


def find_companion_file(header_path: Path, declared_name: str) -> Path | None:
    """Return the file `declared_name` in the directory of `header_path`, or None.

    Any directory in `declared_name` is ignored. Files that were renamed together still refer to
    their old names, so a file with the header's stem is preferred.
    """
    name = PureWindowsPath(declared_name).name
    for candidate_name in (header_path.stem + Path(name).suffix, name):
        if path := find_file_ignoring_case(header_path.parent, candidate_name):
            return path
    return None


def find_file_ignoring_case(directory: Path, name: str) -> Path | None:
    """Return the file `name` in `directory`, in any letter case as on Windows, or None."""
    matches = [file for file in directory.iterdir() if file.name.lower() == name.lower()]
    return min(filter(Path.is_file, matches), key=lambda file: file.name != name, default=None)


def read_mne_block(raw: Any, columns: list[int], start: int, end: int) -> Array:
    """Return the samples from `start` to before `end` of the channels `columns` of MNE's `raw`."""
    return raw.get_data(columns, start, end, verbose="CRITICAL")


def _get_file_layout(source: EegSource, layout: ChannelLayout) -> bids_eeg.FileLayout:
    return bids_eeg.FileLayout(
        [source.channels[column].label for column in layout.columns],
        source.rate_hz,
        lambda indices: convert_indices_to_seconds(indices, source.segments, source.rate_hz),
    )


def _iterate_blocks(source: EegSource, columns: list[int]) -> Iterator[Array]:
    """Yield the samples of `columns` in blocks.

    Adjacent segments are read together, because there may be thousands.
    """
    block_length = max(1, _BLOCK_VALUE_COUNT // len(source.channels))
    # The start and end index of each run of adjacent segments.
    spans: list[list[int]] = []
    for segment in source.segments:
        if spans and spans[-1][1] == segment.start:
            spans[-1][1] = segment.end
        else:
            spans.append([segment.start, segment.end])
    for span_start, end in spans:
        for start in range(span_start, end, block_length):
            yield source.read_values(columns, start, min(start + block_length, end))


def _compute_timestamps_s(source: EegSource) -> Array:
    offsets_s = (
        np.arange(max(segment.end - segment.start for segment in source.segments)) / source.rate_hz
    )
    return np.concatenate(
        [segment.start_s + offsets_s[: segment.end - segment.start] for segment in source.segments]
    )


def _read_eeg(name: str, source: EegSource, layout: ChannelLayout) -> tuple[Eeg, ...]:
    if not layout.columns:
        source.warnings.append("The file contains no EEG channel.")
        return ()
    blocks = _iterate_blocks(source, layout.columns)
    values_uv, is_present = concatenate_blocks(blocks, layout, source.sample_count, source.warnings)
    if not is_present.any():
        raise ValueError("none of its samples is a number")
    if not is_present.all():
        source.warnings.append(f"The EEG lost {format_count(int(np.sum(~is_present)), 'sample')}.")
    starts = np.cumsum([segment.end - segment.start for segment in source.segments])[:-1]
    time_s = _compute_timestamps_s(source)[is_present]
    gaps = find_gap_indices(is_present, starts)
    return (Eeg(name, layout.labels, layout.kinds, source.rate_hz, time_s, values_uv, gaps),)


def _split_events(source: EegSource, layout: ChannelLayout) -> _ClassifiedMarkers:
    """Sort the events of `source` into the experiment's, bad segments and bad channels."""
    bad_columns = {*source.bad_columns, *_find_mostly_bad_columns(source)}
    # A file lists an event once for each channel that it applies to.
    channel_events = dict.fromkeys(
        event
        for column, event in source.channel_events
        if not (column in bad_columns and is_marked_bad(event.label, event.duration_s))
    )
    events = [
        event
        for event in (*source.events, *channel_events)
        if np.isfinite(event.onset_s + event.duration_s)
    ]
    events += _read_trigger_events(source, layout, events)
    retained_labels = {trial.label for trial in source.trials}
    if source.epoch_window_s:
        retained_labels |= {event.label for event in events if is_time_zero(event.label)}
    experiment_events, bad_segments = split_markers(events, source.warnings, retained_labels)
    if source.epoch_window_s:
        # A bad segment that lasts to an epoch's end must not touch the next one's first sample.
        bad_segments = tuple(
            segment._replace(duration_s=max(0.0, segment.duration_s - 0.5 / source.rate_hz))
            for segment in bad_segments
        )
    indices = tuple(index for index, column in enumerate(layout.columns) if column in bad_columns)
    if indices:
        labels = format_list([layout.labels[index] for index in indices])
        source.warnings.append(
            f"The file marks {format_count(len(indices), 'channel')} as bad: {labels}."
        )
    return _ClassifiedMarkers(experiment_events, bad_segments, indices)


def _find_mostly_bad_columns(source: EegSource) -> list[int]:
    """Return the columns whose own bad segments cover over half of the recording.

    BrainVision has no other way to mark a bad channel.
    """
    marked_s = defaultdict[int, float](float)
    end_s = defaultdict[int, float](lambda: -np.inf)
    for column, (onset_s, label, duration_s) in sorted(source.channel_events):
        if is_marked_bad(label, duration_s) and onset_s + duration_s > end_s[column]:
            marked_s[column] += onset_s + duration_s - max(onset_s, end_s[column])
            end_s[column] = onset_s + duration_s
    half_s = source.sample_count / source.rate_hz / 2
    return [column for column, duration_s in marked_s.items() if duration_s > half_s]


def _read_trigger_events(
    source: EegSource, layout: ChannelLayout, annotations: list[Event]
) -> list[Event]:
    channels: Iterable[TriggerChannel] = ()
    if source.read_triggers:
        channels = source.read_triggers(layout.trigger_columns)
    elif layout.trigger_columns:
        time_s = _compute_timestamps_s(source)
        rows = np.hstack(list(_iterate_blocks(source, layout.trigger_columns)))
        channels = (
            TriggerChannel(source.channels[column].label, time_s, values)
            for column, values in zip(layout.trigger_columns, rows, strict=True)
        )
    events = [
        event for channel in channels for event in read_trigger_channel(*channel, source.warnings)
    ]
    if not source.epoch_window_s:
        return events
    # A step between two epochs is no trigger, and the time-locking one may be listed already.
    starts_s = {segment.start_s for segment in source.segments}
    annotated = {(round(event.onset_s * source.rate_hz), event.label) for event in annotations}
    return [
        event
        for event in events
        if event.onset_s not in starts_s
        and (round(event.onset_s * source.rate_hz), event.label) not in annotated
    ]
