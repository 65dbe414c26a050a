"""Alignment of the streams of one file that are on different clocks."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from gazewave.analysis.sync.align import align_by_signals
from gazewave.analysis.sync.triggers import align_by_triggers
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.signals import ClockDomain, Correction, Signals
from gazewave.core.stream_selection import select_stream
from gazewave.formats.xdf.events import attach_bad_segments, merge_triggers
from gazewave.study.sourcedata.imported import ImportMetadata


def unify_clocks(file: Signals, settings: ImportMetadata) -> Signals:
    """Return `file` with its streams on the clock of the selected EEG, or else of the gaze.

    Streams that cannot be aligned are left out, with a warning that says how to align them.
    Raises `GazewaveError` instead if `settings` needs such a stream, or has a wrong offset.
    """
    if not file.clocks:
        return file
    reference = _select_reference(file, settings)
    offsets_s = _parse_offsets(settings.clock_offsets, file.clocks)
    unified = reference.signals
    warnings = list(file.warnings)
    # Gaze comes first, since its triggers may be what aligns a third clock.
    for clock in sorted(file.clocks, key=lambda clock: not clock.signals.gaze):
        if clock is reference or not (clock.signals.gaze or clock.signals.events):
            continue
        correction = _find_configured_correction(clock, reference, offsets_s, len(file.clocks))
        correction = correction or _measure_correction(clock, reference, unified, settings)
        if correction:
            unified = _merge_signals(unified, clock.signals, correction, warnings)
            warnings.append(correction.text)
        elif _is_required(clock, unified, settings):
            raise GazewaveError(_explain_failure(clock, reference))
        else:
            warnings.append(
                f"{_explain_failure(clock, reference)} Until then, {_list_streams(clock)} "
                "cannot be used."
            )
    # Unselected EEG streams stay as they are, so that the selection lists them.
    return attach_bad_segments(
        replace(
            file,
            gaze=unified.gaze,
            events=unified.events,
            trials=unified.trials,
            zero_at=unified.zero_at,
            event_corrections=unified.event_corrections,
            warnings=tuple(warnings),
            clocks=(),
        )
    )


def _select_reference(file: Signals, settings: ImportMetadata) -> ClockDomain:
    if file.eeg:
        eeg = select_stream(file.eeg, settings.eeg_stream, "eeg", [])
        return next(clock for clock in file.clocks if eeg in clock.signals.eeg)
    if file.gaze:
        gaze = select_stream(file.gaze, settings.gaze_stream, "gaze", [])
        return next(clock for clock in file.clocks if gaze in clock.signals.gaze)
    return file.clocks[0]


def _parse_offsets(
    entries: Sequence[str], clocks: Sequence[ClockDomain]
) -> dict[ClockDomain, float]:
    """Return the offset in seconds that `entries`, each STREAM:SECONDS, state for each clock."""
    offsets_s: dict[ClockDomain, float] = {}
    clocks_by_name = {name.casefold(): clock for clock in clocks for name in clock.stream_names}
    for entry in entries:
        name, _, number = entry.rpartition(":")
        offset_s = math.nan
        with suppress(ValueError):
            offset_s = float(number)
        clock = clocks_by_name.get(name.strip().casefold())
        if clock is None or not math.isfinite(offset_s):
            names = format_list([name for clock in clocks for name in clock.stream_names])
            raise GazewaveError(
                f"clock_offsets has {entry!r}. Write STREAM:SECONDS, with a decimal point. The "
                f"streams are {names}."
            )
        if offsets_s.setdefault(clock, offset_s) != offset_s:
            raise GazewaveError(
                f"clock_offsets has two values for {_list_streams(clock)}, which share one clock."
            )
    return offsets_s


def _find_configured_correction(
    clock: ClockDomain,
    reference: ClockDomain,
    offsets_s: Mapping[ClockDomain, float],
    clock_count: int,
) -> Correction | None:
    if clock not in offsets_s and reference not in offsets_s:
        return None
    offset_s = offsets_s.get(clock, 0.0) - offsets_s.get(reference, 0.0)
    (start_s, end_s), (reference_start_s, reference_end_s) = map(_get_span_s, (clock, reference))
    if start_s + offset_s <= reference_end_s and end_s + offset_s >= reference_start_s:
        text = f"{_describe_move(clock, reference)} by clock_offsets, which adds {offset_s:+.4f} s."
        return Correction(method="clock_offsets", text=text, offset_s=offset_s)
    # Of three clocks, one that has no entry may still be aligned by triggers or saccades.
    if clock not in offsets_s and clock_count > 2:
        return None
    raise GazewaveError(
        f"With clock_offsets, {_list_streams(clock)} and {_list_streams(reference)} do not "
        f"overlap in time. {_suggest_settings(clock, reference)}"
    )


def _measure_correction(
    clock: ClockDomain, reference: ClockDomain, unified: Signals, settings: ImportMetadata
) -> Correction | None:
    """Return the first correction that `settings.align` allows and the data supports."""
    signals = clock.signals
    description = _describe_move(clock, reference)
    if settings.align in ("auto", "triggers"):
        with suppress(GazewaveError):
            return align_by_triggers(unified.events, signals.events, description)
    if settings.align != "triggers" and unified.eeg and signals.gaze:
        with suppress(GazewaveError):
            eeg = select_stream(unified.eeg, settings.eeg_stream, "eeg", [])
            gaze = select_stream(signals.gaze, settings.gaze_stream, "gaze", [])
            return align_by_signals(eeg, gaze, description)
    offset_s = _estimate_offset_s(clock, reference)
    if settings.align != "start-times" or offset_s is None:
        return None
    text = (
        f"{description} by the times at which the recorder received the samples, which may be "
        "wrong by a few seconds. That is too rough for ERPs."
    )
    return Correction(method="start-times", text=text, offset_s=offset_s)


def _merge_signals(
    unified: Signals, additional: Signals, correction: Correction, warnings: list[str]
) -> Signals:
    """Add the gaze and markers of `additional`, moved by `correction`, to `unified`."""
    markers = additional.move_markers(correction)
    return replace(
        unified,
        gaze=(*unified.gaze, *(gaze.apply_correction(correction) for gaze in additional.gaze)),
        events=tuple(merge_triggers(unified.events, markers.events, warnings)),
        trials=tuple(sorted((*unified.trials, *markers.trials))),
        event_corrections=(*unified.event_corrections, *markers.event_corrections),
    )


def _is_required(clock: ClockDomain, unified: Signals, settings: ImportMetadata) -> bool:
    """Return whether `settings` asks for markers or a gaze stream that only `clock` has."""
    has_only_markers = bool(clock.signals.events) and not unified.events
    gaze_names = {gaze.name.casefold() for gaze in clock.signals.gaze}
    needs_markers = bool(settings.trial_markers) and has_only_markers
    return needs_markers or settings.gaze_stream.casefold() in gaze_names - {""}


def _explain_failure(clock: ClockDomain, reference: ClockDomain) -> str:
    return (
        f"No shared triggers or saccades align {_list_streams(clock)}, on {clock.name}, with "
        f"{_list_streams(reference)}, on {reference.name}. {_suggest_settings(clock, reference)}"
    )


def _suggest_settings(clock: ClockDomain, reference: ClockDomain) -> str:
    advice = (
        f"If you know the offset, set clock_offsets={clock.stream_names[0]}:SECONDS, which is "
        "added to its timestamps."
    )
    if (offset_s := _estimate_offset_s(clock, reference)) is None:
        return advice
    return (
        f"{advice} The file shows that it is {offset_s:.0f} s to within a few seconds; "
        "align=start-times uses that estimate, for trials but not for ERPs."
    )


def _estimate_offset_s(clock: ClockDomain, reference: ClockDomain) -> float | None:
    if clock.approximate_offset_s is None or reference.approximate_offset_s is None:
        return None
    return clock.approximate_offset_s - reference.approximate_offset_s


def _get_span_s(clock: ClockDomain) -> tuple[float, float]:
    signals = clock.signals
    times_s = [event.onset_s for event in signals.events]
    for time_s in (*(eeg.time_s for eeg in signals.eeg), *(gaze.time_s for gaze in signals.gaze)):
        times_s += (float(time_s[0]), float(time_s[-1]))
    return min(times_s, default=math.inf), max(times_s, default=-math.inf)


def _describe_move(clock: ClockDomain, reference: ClockDomain) -> str:
    return f"The timestamps of {_list_streams(clock)} were aligned with {_list_streams(reference)}"


def _list_streams(clock: ClockDomain) -> str:
    return format_list(clock.stream_names)
