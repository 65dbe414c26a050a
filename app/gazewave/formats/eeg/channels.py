"""Classify an amplifier's channels, convert electrodes to microvolts, and decode triggers."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gazewave.core.electrodes import (
    classify_channel,
    find_external_electrodes,
    get_microvolts_per_unit,
    standardize_labels,
)
from gazewave.core.formatting import format_list
from gazewave.core.geometry import Array
from gazewave.core.signals import Event
from gazewave.core.stream import Channel

MAX_CHANNEL_COUNT = 4096
# Above this fraction of samples that differ from the one before, a trigger channel is analog.
_MAX_CHANGE_FRACTION = 0.5
# Trigger pulses are shorter than this, and the intervals between them are longer.
_BRIEF_LEVEL_S = 0.05
_LOW_BYTE = 0xFF
_MAX_CHANNELS_IN_WARNING = 100
# The median step between EEG samples is above this in microvolts, and below it in volts.
_MAX_STEP_IN_VOLTS = 1e-3
_UNIT_CHECK_SAMPLE_COUNT = 5000
# A channel with no more changes than this is never analog.
_MIN_ANALOG_CHANGE_COUNT = 10
# Trigger ports have at most 32 bits.
_PORT_VALUE_LIMIT = 1 << 32
_HIGH_BYTE = 0xFF00
# The high bits are idle if more than this fraction of the levels have the same ones.
_MIN_IDLE_FRACTION = 0.6


class ChannelLayout(NamedTuple):
    """A file's electrodes and trigger channels. `scales_uv` is microvolts per stored unit."""

    columns: list[int]
    labels: tuple[str, ...]
    kinds: tuple[Any, ...]
    scales_uv: Array
    trigger_columns: list[int]
    has_declared_unit: bool
    warnings: list[str]
    # The warning, if any, that lists the auxiliary channels.
    auxiliary_warnings: list[str]


def normalize_unit(unit: str) -> str:
    """Return "uV" if `unit` has a garbled micro sign, and any other unit unchanged.

    Micro is the only prefix outside ASCII. Programs write it in their own code page, or replace
    it with punctuation.
    """
    is_garbled = re.fullmatch(r"[.?_]{1,3}V", unit) or (unit.endswith("V") and not unit.isascii())
    return "uV" if is_garbled else unit


def classify_channels(channels: Sequence[Channel]) -> ChannelLayout:
    """Sort `channels` into electrodes, trigger channels and auxiliary channels."""
    kinds: list[str] = [classify_channel(channel.label, channel.type) for channel in channels]
    electrode_columns = [index for index, kind in enumerate(kinds) if kind in ("eeg", "eog", "ecg")]
    columns = [
        index for index in electrode_columns if get_microvolts_per_unit(channels[index].unit)
    ]
    warnings = _make_channel_warnings(
        "Not in a unit of volts, so not read as EEG",
        [
            f"{channels[index].label} ({channels[index].unit})"
            for index in electrode_columns
            if index not in columns
        ],
    )
    eeg_columns = [column for column in columns if kinds[column] == "eeg"]
    external_indices = find_external_electrodes([channels[index].label for index in eeg_columns])
    external_columns = [eeg_columns[index] for index in sorted(external_indices)]
    for column in external_columns:
        kinds[column] = "misc"
    warnings += _make_channel_warnings(
        "External electrodes are not used as EEG or EOG until eeg_channels names them",
        [channels[column].label for column in external_columns],
    )
    return ChannelLayout(
        columns,
        standardize_labels([channels[index].label for index in columns]),
        tuple(kinds[index] for index in columns),
        np.array([get_microvolts_per_unit(channels[index].unit) for index in columns], float),
        [index for index, kind in enumerate(kinds) if kind == "trigger"],
        any(channels[index].unit for index in columns),
        warnings,
        _make_channel_warnings(
            "Auxiliary channels, not read as EEG",
            [
                channels[index].label
                for index, kind in enumerate(kinds)
                if kind in ("counter", "other")
            ],
        ),
    )


def _make_channel_warnings(reason: str, labels: Sequence[str]) -> list[str]:
    return (
        [f"{reason}: {format_list(labels, max_count=_MAX_CHANNELS_IN_WARNING)}."] if labels else []
    )


def concatenate_blocks(
    blocks: Iterable[Array], layout: ChannelLayout, sample_count: int, warnings: list[str]
) -> tuple[Array, Array]:
    """Concatenate `blocks` of shape (electrodes, samples) into one array of microvolts.

    Also return a mask over the `sample_count` input samples, False for a lost sample: one in which
    no electrode of `layout` has a value. An inferred unit is reported in `warnings`.
    """
    values_uv = np.empty((len(layout.columns), sample_count), np.float32)
    is_present = np.ones(sample_count, bool)
    read_count = 0
    stored_count = 0
    for block in blocks:
        is_block_present = is_present[read_count : read_count + block.shape[1]]
        read_count = read_count + block.shape[1]
        if not np.isfinite(block[0]).all():
            is_block_present[:] = np.isfinite(block).any(axis=0)
            block = block[:, is_block_present]
        destination = values_uv[:, stored_count : stored_count + block.shape[1]]
        destination[:] = (
            block if (layout.scales_uv == 1).all() else block * layout.scales_uv[:, None]
        )
        stored_count += block.shape[1]
    values_uv = values_uv[:, :stored_count]
    if not layout.has_declared_unit and _is_in_volts(values_uv):
        values_uv *= 1e6
        warnings.append("The EEG declares no unit. It was read as volts, inferred from its values.")
    return values_uv, is_present


def find_gap_indices(is_present: Array, segment_starts: Array) -> Array:
    """Return the index of each sample that follows a gap, counting only samples that are present.

    A gap precedes each of `segment_starts`, and follows each sample that `is_present` masks out.
    """
    follows_gap = np.r_[False, ~is_present[:-1]]
    follows_gap[segment_starts] = True
    return np.flatnonzero(follows_gap[is_present][1:]) + 1


def _is_in_volts(values: Array) -> bool:
    steps = np.abs(np.diff(values[:, :_UNIT_CHECK_SAMPLE_COUNT]))
    return bool((steps > 0).any() and np.median(steps[steps > 0]) < _MAX_STEP_IN_VOLTS)


def read_trigger_channel(
    label: str, time_s: Array, values: Array, warnings: list[str]
) -> list[Event]:
    """Return the events in the trigger channel `label`, whose `values` are sampled at `time_s`.

    An analog channel gives no events, and an entry in `warnings`.
    """
    if _is_analog(time_s, values):
        warnings.append(f"The channel {label} is an analog signal, so it gives no events.")
        return []
    # Scaling by a resolution leaves a code slightly off its integer.
    return detect_trigger_events(time_s, values.round())


def detect_trigger_events(time_s: Array, codes: Array) -> list[Event]:
    """Return an event, labelled with its code, at each `time_s` where `codes` changes to a code."""
    is_finite = np.isfinite(codes)
    time_s = time_s[is_finite]
    codes = codes[is_finite]
    starts = np.flatnonzero(codes[1:] != codes[:-1]) + 1
    if not len(starts) or _is_analog(time_s, codes):
        return []
    levels = codes[starts]
    median = np.quantile(codes, 0.5, method="lower")
    # Some ports rest at 255 or the like, and return to it after each code. Zeros at either end
    # of a recording are padding if the port rests above the low byte.
    is_never_zero = (np.trim_zeros(codes) if median > _LOW_BYTE else codes).all()
    return_count = np.sum(levels == median)
    is_recurring = return_count + (codes[0] == median) >= 2
    is_resting = is_never_zero and is_recurring and return_count >= np.sum(levels != 0) // 2
    is_event = (levels > 0) & (levels != (median if is_resting else 0))
    event_codes = levels[is_event]
    if is_never_zero and 0 < median < _PORT_VALUE_LIMIT and _are_bit_patterns(levels):
        idle_bits = _find_idle_bits(levels[levels > 0].astype(np.int64), int(median), is_resting)
        event_codes = event_codes.astype(np.int64) ^ idle_bits
    onsets_s = time_s[starts[is_event]].tolist()
    return [
        Event(onset_s, format_code(code))
        for onset_s, code in zip(onsets_s, event_codes, strict=True)
        if code
    ]


def _is_analog(time_s: Array, values: Array) -> bool:
    """Return whether `values` change constantly, or mostly flicker with no resting level."""
    is_finite = np.isfinite(values)
    time_s = time_s[is_finite]
    values = values[is_finite]
    starts = np.flatnonzero(values[1:] != values[:-1]) + 1
    if len(starts) <= _MIN_ANALOG_CHANGE_COUNT:
        return False
    if len(starts) > _MIN_ANALOG_CHANGE_COUNT + _MAX_CHANGE_FRACTION * len(values):
        return True
    is_brief = np.diff(time_s[starts]) < _BRIEF_LEVEL_S
    brief_fraction = np.diff(starts)[is_brief].sum() / len(values)
    # Over half of the samples are in brief levels, and no value has a third of them.
    return bool(brief_fraction > 0.5 and np.unique_counts(values).counts.max() < len(values) / 3)


def _are_bit_patterns(levels: Array) -> bool:
    return bool(((levels == levels.round()) & (levels >= 0) & (levels < _PORT_VALUE_LIMIT)).all())


def _find_idle_bits(levels: Array, median: int, is_resting: bool) -> int:
    """Return the mask of the inputs that are high because nothing drives them.

    `levels` are the channel's successive values. `is_resting` is whether it returns to `median`
    after each code.
    """
    always_high = int(np.bitwise_and.reduce(levels))
    if is_resting and always_high == median:
        return median
    # An 8-bit cable leaves the high byte idle, though a response button may pull one input low.
    high_bits = median & ~_LOW_BYTE
    is_high_byte_constant = np.mean(levels & ~_LOW_BYTE == high_bits) > _MIN_IDLE_FRACTION
    is_low_byte_idle = is_resting and median & _LOW_BYTE in (0, _LOW_BYTE)
    return (
        high_bits if is_high_byte_constant and (is_low_byte_idle or high_bits == _HIGH_BYTE) else 0
    )


def format_code(number: Any) -> str:
    """Return `number` as an event label, without decimals if it is an integer."""
    return str(int(number)) if float(number).is_integer() else str(number)
