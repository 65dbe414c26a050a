"""Describe `Signals` for `inspect`. This is the default for a format that has no describer."""

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.signals import Eeg, GazeSignal, Signals
from gazewave.formats.description import SIMULATED_WARNING, FileDescription, StreamDescription

_GAZE_UNITS = {"px": "px", "fraction": "fractions of the screen"}


def describe_signals(signals: Signals) -> FileDescription:
    """Summarize `signals`: a stream for each signal with samples, then one for any events."""
    streams = [_describe_eeg(eeg) for eeg in signals.eeg]
    streams += [_describe_gaze(gaze) for gaze in signals.gaze if len(gaze.time_s)]
    if signals.events:
        span_s = _compute_span_s(np.array([event.onset_s for event in signals.events]))
        streams.append(
            StreamDescription(
                "events",
                "markers",
                channels=1,
                samples=len(signals.events),
                rate_hz=0.0,
                duration_s=span_s,
            )
        )
    fixation_counts = [
        count for gaze in signals.gaze if (count := _count_fixations(gaze)) is not None
    ]
    warnings = list(signals.warnings)
    if signals.simulated:
        warnings.insert(0, SIMULATED_WARNING)
    return FileDescription(
        signals.format,
        streams,
        trials=signals.trial_count or None,
        fixations=sum(fixation_counts) if fixation_counts else None,
        warnings=warnings,
    )


def _describe_eeg(eeg: Eeg) -> StreamDescription:
    return StreamDescription(
        eeg.name,
        "eeg",
        channels=len(eeg.labels),
        samples=len(eeg.time_s),
        rate_hz=float(eeg.rate_hz),
        duration_s=_compute_span_s(eeg.time_s),
        unit="uV",
    )


def _describe_gaze(gaze: GazeSignal) -> StreamDescription:
    return StreamDescription(
        gaze.name,
        "gaze",
        # x and y, and any pupil size.
        channels=2 if gaze.pupil is None else 3,
        samples=len(gaze.time_s),
        rate_hz=float(gaze.rate_hz),
        duration_s=_compute_span_s(gaze.time_s),
        unit=_GAZE_UNITS[gaze.unit],
        samples_without_gaze=int(np.isnan(gaze.x).sum()),
    )


def _count_fixations(gaze: GazeSignal) -> int | None:
    if gaze.source_fixation_count is not None or not gaze.events:
        return gaze.source_fixation_count
    return sum(event.kind == "fixation" for event in gaze.events)


def _compute_span_s(time_s: Array) -> float:
    return float(np.ptp(time_s)) if len(time_s) else 0.0
