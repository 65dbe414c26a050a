"""Apply a BIDS run's channels.tsv, events.tsv and JSON sidecar to EEG of any format."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gazewave.core.electrodes import find_external_electrodes
from gazewave.core.formatting import format_count, format_list
from gazewave.core.geometry import Array
from gazewave.core.signals import BidsClock, Eeg, Event, Signals
from gazewave.core.stream import Channel
from gazewave.core.tables import MISSING_CELL, read_table
from gazewave.formats.bids.events import RunEvents, read_run_events
from gazewave.formats.bids.sidecars import find_sidecars, get_run_entities, merge_metadata
from gazewave.formats.eeg.channels import find_gap_indices

# Converters place a marker or a boundary up to a sample away from where the data file has it.
_TOLERANCE_SAMPLES = 1.5
_MAX_EPOCH_TIME_S = 1e6


class FileLayout(NamedTuple):
    """The mapping from a data file's channels and samples to the `Eeg` that was read from it."""

    # The file's own name for each row of the `Eeg`.
    channel_names: Sequence[str]
    rate_hz: float
    # Maps sample indices to the file's clock, which includes any pauses between its segments.
    convert_indices: Callable[[Any], Any]


def apply_channel_types(path: Path, channels: Sequence[Channel]) -> list[Channel]:
    """Return `channels` with the types given by the channels.tsv that applies to `path`."""
    rows = _read_channel_rows(find_sidecars(path, "channels", ".tsv"))
    types = [rows.get(_normalize_name(channel.label), {}).get("type", "") for channel in channels]
    # BIDS has no type for an electrode at an unknown site, which stays a misc channel here too.
    for index in find_external_electrodes([channel.label for channel in channels]):
        if types[index].lower() == "misc":
            types[index] = ""
    return [
        channel if type_.lower() in ("", MISSING_CELL) else channel._replace(type=type_)
        for channel, type_ in zip(channels, types, strict=True)
    ]


def apply_sidecars(path: Path, signals: Signals, layout: FileLayout) -> Signals:
    """Return `signals` with the events, bad channels and bad segments of the sidecars of `path`."""
    if not get_run_entities(path):
        return signals

    def convert_onsets(onsets_s: Array) -> Array:
        return np.array(layout.convert_indices(onsets_s * layout.rate_hz), float)

    run_events = read_run_events(path).convert_onsets(convert_onsets)
    warnings = [*signals.warnings, *run_events.warnings]
    # Tables are not merged: only the most specific one applies.
    channel_paths = find_sidecars(path, "channels", ".tsv")[-1:]
    bad_indices = _find_bad_channels(channel_paths, layout.channel_names, warnings)
    json_paths = find_sidecars(path, "eeg", ".json")
    epoch_window_s = _get_epoch_window_s(merge_metadata(json_paths))
    eeg_streams = tuple(
        replace(
            _add_discontinuities(eeg, run_events, warnings),
            bad_channel_indices=tuple(sorted({*eeg.bad_channel_indices, *bad_indices})),
            bad_segments=tuple(sorted({*eeg.bad_segments, *run_events.bad_segments})),
            epoch_window_s=eeg.epoch_window_s or epoch_window_s,
        )
        for eeg in signals.eeg
    )
    sidecars = (*run_events.paths, *channel_paths, *json_paths)
    tolerance_s = _TOLERANCE_SAMPLES / layout.rate_hz
    return replace(
        signals,
        eeg=eeg_streams,
        events=_merge_markers(signals.events, run_events.markers, tolerance_s),
        # An epoched file's own trials mark each epoch's time zero.
        trials=signals.trials or tuple(run_events.trials),
        trial_attributes=() if signals.trials else tuple(run_events.trial_attributes),
        warnings=tuple(warnings),
        companions=(*signals.companions, *sidecars),
        sidecars=sidecars,
        bids_clock=BidsClock(run_events.run_key, offset_s=0.0),
    )


def _normalize_name(name: str) -> str:
    return name.strip().casefold()


def _read_channel_rows(paths: list[Path]) -> dict[str, dict[str, str]]:
    rows = read_table(paths[-1], "name", allow_literal_quotes=True) if paths else []
    return {_normalize_name(row["name"]): row for row in rows}


def _find_bad_channels(paths: list[Path], names: Sequence[str], warnings: list[str]) -> list[int]:
    rows = _read_channel_rows(paths)
    keys = [_normalize_name(name) for name in names]
    unlisted_names = [name for name, key in zip(names, keys, strict=True) if key not in rows]
    if paths and unlisted_names:
        warnings.append(
            f"{paths[-1].name} has no row for {format_list(unlisted_names)}, so it sets no type or "
            "status for them."
        )
    return [
        index
        for index, key in enumerate(keys)
        if rows.get(key, {}).get("status", "").lower() == "bad"
    ]


def _get_epoch_window_s(metadata: dict[str, Any]) -> tuple[float, float] | None:
    match metadata.get("EpochWindow"):
        case [int() | float() as start_s, int() | float() as end_s] if (
            -_MAX_EPOCH_TIME_S < start_s < end_s < _MAX_EPOCH_TIME_S
        ):
            return float(start_s), float(end_s)
    return None


def _add_discontinuities(eeg: Eeg, run_events: RunEvents, warnings: list[str]) -> Eeg:
    """Remove the zeros that replace lost samples, and add a gap at each boundary."""
    if not (run_events.skips or run_events.boundaries):
        return eeg
    period_s = 1 / eeg.rate_hz
    is_present = np.ones(len(eeg.time_s), bool)
    for onset_s, _, duration_s in run_events.skips:
        edges_s = np.array([onset_s, onset_s + duration_s]) - period_s / 2
        is_present[slice(*np.searchsorted(eeg.time_s, edges_s))] = False
    if not is_present.any():
        return eeg
    starts = list(eeg.gaps)
    for boundary in run_events.boundaries:
        index = int(np.searchsorted(eeg.time_s, boundary.onset_s - period_s / 4))
        is_existing_gap = (np.abs(eeg.gaps - index) <= _TOLERANCE_SAMPLES).any()
        if _TOLERANCE_SAMPLES < index < len(eeg.time_s) and not is_existing_gap:
            starts.append(index)
    eeg = replace(eeg, gaps=find_gap_indices(is_present, np.array(starts, int)))
    if is_present.all():
        return eeg
    warnings.append(f"The EEG lost {format_count(int(np.sum(~is_present)), 'sample')}.")
    return replace(eeg, time_s=eeg.time_s[is_present], values_uv=eeg.values_uv[:, is_present])


def _merge_markers(
    file_markers: Sequence[Event], table_markers: Sequence[Event], tolerance_s: float
) -> tuple[Event, ...]:
    """Return both lists in order of time. Of a marker that both have, the table's is kept."""

    def get_key(marker: Event, shift: int = 0) -> tuple[str, int]:
        name = "".join(marker.label.rpartition("/")[2].casefold().split())
        return name, round(marker.onset_s / tolerance_s) + shift

    table_keys = {get_key(marker, shift) for marker in table_markers for shift in (-1, 0, 1)}
    unique_markers = [marker for marker in file_markers if get_key(marker) not in table_keys]
    return tuple(sorted((*unique_markers, *table_markers), key=lambda marker: marker.onset_s))
