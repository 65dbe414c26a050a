"""Describe the label file of an Atari-HEAD trial (Zhang et al. 2020) for `inspect`."""

from pathlib import Path

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.signals import Signals
from gazewave.formats.atari.labels import parse_labels
from gazewave.formats.atari.layout import SIMULATED
from gazewave.formats.description import FileDescription, StreamDescription
from gazewave.formats.gaze.limits import TRUNCATION_WARNING

_RATE_HZ = 1000.0
_RATE_TOLERANCE = 0.2


def read_signals(path: Path) -> Signals:
    """Raise `GazewaveError`, because the gaze in the label file at `path` has no timestamps."""
    raise GazewaveError(f"{path} is an Atari-HEAD trial, whose gaze samples have no timestamps.")


def describe_file(path: Path) -> FileDescription:
    """Count the frames and gaze samples in the label file at `path`."""
    labels = parse_labels(path)
    sample_counts = np.diff(labels.steps.gaze_starts)
    durations_ms = np.nan_to_num(labels.steps.duration_ms)
    is_timed = (sample_counts > 0) & (durations_ms >= 1)
    # At 1,000 Hz, a frame has one gaze sample for each millisecond of its duration.
    is_regular = bool(
        is_timed.any()
        and abs(np.median(sample_counts[is_timed] / durations_ms[is_timed]) - 1) < _RATE_TOLERANCE
    )
    rate_hz = _RATE_HZ if is_regular else 0.0
    duration_s = float(durations_ms.sum()) / 1000
    stream = StreamDescription(
        "gaze",
        "gaze",
        channels=2,
        samples=int(sample_counts.sum()),
        rate_hz=rate_hz,
        duration_s=duration_s,
        unit="px",
    )
    warnings = []
    if labels.is_truncated:
        warnings.append(TRUNCATION_WARNING)
    if labels.sequence_error:
        warnings.append(labels.sequence_error)
    if SIMULATED in labels.prefix.lower():
        warnings.append("This trial is simulated.")
    if labels.skipped_row_count:
        warnings.append(
            f"Skipped {format_count(labels.skipped_row_count, 'row')} with no action, not even "
            "null."
        )
    if no_gaze_count := int((sample_counts == 0).sum()):
        warnings.append(f"There is no gaze in {format_count(no_gaze_count, 'frame')}.")
    if untimed_count := int((durations_ms == 0).sum()):
        warnings.append(
            f"The total duration excludes {format_count(untimed_count, 'frame')} with no duration."
        )
    return FileDescription(
        "atari-head", [stream], trials=1, frames=len(sample_counts), warnings=warnings
    )
