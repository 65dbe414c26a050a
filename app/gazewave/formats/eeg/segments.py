"""The contiguous segments of an EEG file, and the times of their samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazewave.core.formatting import format_count

EPOCH_TIMES_WARNING = "The epochs are placed end to end, so only times within an epoch are valid."


class ContiguousSegment(NamedTuple):
    """The samples from index `start` to before `end`, recorded without a gap from `start_s`."""

    start: int
    end: int
    start_s: float


def split_into_segments(
    pauses_s: dict[int, float | None], sample_count: int, rate_hz: float, warnings: list[str]
) -> list[ContiguousSegment]:
    """Split `sample_count` samples at `rate_hz` into segments at the indices in `pauses_s`.

    Each value of `pauses_s` is the pause before that sample. None is a pause of unknown length,
    which counts as 0 s and is reported in `warnings`.
    """
    starts = sorted({0, *(start for start in pauses_s if 0 < start < sample_count)})
    segments = []
    paused_s = 0.0
    for start, end in zip(starts, [*starts[1:], sample_count], strict=True):
        paused_s += pauses_s.get(start) or 0.0
        segments.append(ContiguousSegment(start, end, start / rate_hz + paused_s))
    if unknown_count := sum(pauses_s[start] is None for start in starts[1:]):
        warnings.append(
            f"The recording has {format_count(unknown_count, 'break')} of unknown length, so "
            "later times are not those of a clock."
        )
    return segments


def make_epoch_segments(
    starts: Sequence[int], sample_count: int, rate_hz: float, warnings: list[str]
) -> list[ContiguousSegment]:
    """Return `sample_count` samples at `rate_hz` as epochs that begin at the indices `starts`.

    The epochs are placed end to end in time, which is reported in `warnings`.
    """
    segments = split_into_segments(dict.fromkeys(starts, 0.0), sample_count, rate_hz, warnings)
    if len(segments) > 1:
        warnings.append(EPOCH_TIMES_WARNING)
    return segments


def convert_indices_to_seconds(
    indices: Sequence[float], segments: Sequence[ContiguousSegment], rate_hz: float
) -> list[float]:
    """Return the times of the zero-based sample `indices` in `segments`, at `rate_hz`."""
    start_indices, _, starts_s = np.array(segments).T
    segment_indices = np.maximum(
        np.searchsorted(start_indices, np.add(indices, 0.5), side="right") - 1, 0
    )
    return list(
        (starts_s[segment_indices] + (indices - start_indices[segment_indices]) / rate_hz).tolist()
    )
