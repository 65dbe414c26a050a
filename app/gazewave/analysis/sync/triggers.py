"""Match the triggers of two files by their pattern in time, to align the files' clocks."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.geometry import Array
from gazewave.core.signals import Correction, Event

# A 60 Hz tracker gives a trigger the timestamp of its next sample.
_TOLERANCE_S = 0.025
_MAX_DRIFT = 300e-6
# Any other word before a number may count something else, as an EyeLink's TRIALID does.
_CODE_PATTERN = re.compile(
    r"(?:(?:stimulus|stim|response|trigger|trig|ttl|input|event|marker|code|sync|s|r)[\W_]*)*"
    r"0*(\d+)(?:\.0*)?"
)
GAZE_MOVE_DESCRIPTION = "Gaze was put on the EEG's clock"
_ANCHOR_COUNT = 12
_NEIGHBOUR_COUNT = 8
_CANDIDATE_COUNT = 8
_MAX_TRIGGER_COUNT = 100_000
# Two files use the same labels if this fraction of each one's triggers has a shared label.
_SAME_LABELS_FRACTION = 0.8
_MIN_UNLABELLED_PAIR_COUNT = 5
_MIN_LABELLED_PAIR_COUNT = 3
# The triggers that must be paired: of the shorter sequence, and of its overlap with the longer.
_MIN_PAIRED_FRACTION = 0.5
_MIN_OVERLAP_PAIRED_FRACTION = 0.7
# The best pairing must lead the next by this multiple of the square root of its pair count.
_MIN_LEAD_FACTOR = 1.5
_MAX_DRIFT_STANDARD_ERROR = 50e-6
_INITIAL_RADIUS_S = 30.0


class _TriggerSequence(NamedTuple):
    """The triggers of one file in order of time, with a numeric code for each label."""

    time_s: Array
    codes: Array

    def find_nearest_offsets_s(self, time_s: Array, codes: Array) -> Array:
        """Return the signed time from each of `time_s` to the nearest trigger with its code."""
        offsets_s = np.full(time_s.shape, np.inf)
        for code in np.unique(codes):
            code_times_s = self.time_s[self.codes == code]
            has_code = codes == code
            nearest_indices = np.searchsorted(
                (code_times_s[1:] + code_times_s[:-1]) / 2, time_s[..., has_code]
            )
            offsets_s[..., has_code] = code_times_s[nearest_indices] - time_s[..., has_code]
        return offsets_s


class _TriggerMatch(NamedTuple):
    """One way to pair the triggers of two files."""

    pair_count: int
    # The paired timestamps of the shorter sequence, and the offset that each needs added.
    time_s: Array
    offset_s: Array


def align_by_triggers(
    eeg: Sequence[Event], gaze: Sequence[Event], description: str = GAZE_MOVE_DESCRIPTION
) -> Correction:
    """Return the correction that moves `gaze` onto `eeg`. Its text starts with `description`.

    Raises `GazewaveError` if no pairing is far better than every other.
    """
    for name, events in (("EEG", eeg), ("gaze", gaze)):
        if not 3 <= len(events) <= _MAX_TRIGGER_COUNT:
            raise GazewaveError(
                f"the {name} file has {format_count(len(events), 'trigger')}, and from 3 to "
                f"{_MAX_TRIGGER_COUNT:,} are required"
            )
    labelled_triggers = [
        [(event.onset_s, _normalize_trigger_label(event.label)) for event in events]
        for events in (eeg, gaze)
    ]
    eeg_labels, gaze_labels = ({label for _, label in triggers} for triggers in labelled_triggers)
    shared_labels = eeg_labels & gaze_labels
    codes = {label: code for code, label in enumerate(sorted(shared_labels))}
    coded_triggers = [
        [(time_s, codes[label]) for time_s, label in labelled if label in shared_labels]
        for labelled in labelled_triggers
    ]
    if min(map(len, coded_triggers)) >= 3:
        try:
            return _fit_correction(
                description, "labels and times", *map(_make_sequence, coded_triggers)
            )
        except GazewaveError:
            # Files with the same labels at different times are from different sessions.
            if all(
                len(coded) >= _SAME_LABELS_FRACTION * len(labelled)
                for coded, labelled in zip(coded_triggers, labelled_triggers, strict=True)
            ):
                raise
    return _fit_correction(
        description,
        "times",
        *(_make_sequence([(time_s, 0) for time_s, _ in side]) for side in labelled_triggers),
    )


def _normalize_trigger_label(label: str) -> str:
    label = label.strip().casefold()
    return code[1] if (code := _CODE_PATTERN.fullmatch(label)) else re.sub(r"[\W_]+", " ", label)


def _make_sequence(triggers: list[tuple[float, int]]) -> _TriggerSequence:
    """Return `triggers` in order of time. A burst of one code counts once."""
    time_s, codes = np.array(sorted(triggers, key=lambda trigger: trigger[::-1])).T
    starts_burst = np.append(True, (np.diff(time_s) > 2 * _TOLERANCE_S) | (np.diff(codes) != 0))
    order = np.argsort(time_s[starts_burst])
    return _TriggerSequence(time_s[starts_burst][order], codes[starts_burst][order])


def _fit_correction(
    description: str, basis: str, eeg: _TriggerSequence, gaze: _TriggerSequence
) -> Correction:
    """Fit an offset and drift to the best pairing of `gaze` with `eeg`, if it is unambiguous."""
    is_swapped = len(eeg.time_s) < len(gaze.time_s)
    shorter, longer = (eeg, gaze) if is_swapped else (gaze, eeg)
    matches = sorted(_find_matches(shorter, longer), key=lambda match: -match.pair_count)
    best = matches[0]
    runner_up_count = next(
        (match.pair_count for match in matches if _is_distinct_match(best, match)), 0
    )
    shifted_s = shorter.time_s + np.median(best.offset_s)
    # The triggers in the time that both files cover.
    expected_count = np.sum(
        (shifted_s > longer.time_s[0] - 1) & (shifted_s < longer.time_s[-1] + 1)
    )
    min_pair_count = _MIN_UNLABELLED_PAIR_COUNT if basis == "times" else _MIN_LABELLED_PAIR_COUNT
    if best.pair_count < max(
        min_pair_count,
        _MIN_PAIRED_FRACTION * len(shorter.time_s),
        _MIN_OVERLAP_PAIRED_FRACTION * expected_count,
    ):
        raise GazewaveError("the triggers of the two files do not follow one pattern")
    if best.pair_count - runner_up_count < _MIN_LEAD_FACTOR * math.sqrt(best.pair_count):
        raise GazewaveError(
            "the triggers can be paired in more than one way, as evenly spaced ones can"
        )
    time_s = best.time_s
    offset_s = best.offset_s
    if is_swapped:
        time_s = time_s + offset_s
        offset_s = -offset_s
    at_s = time_s.mean()
    mean_s = offset_s.mean()
    relative_time_s = time_s - at_s
    drift = relative_time_s @ (offset_s - mean_s) / (relative_time_s @ relative_time_s)
    scatter_s = math.sqrt(
        np.sum((offset_s - mean_s - drift * relative_time_s) ** 2) / (best.pair_count - 2)
    )
    # Closely spaced triggers cannot determine the drift, and its error would grow with time.
    if (
        scatter_s / np.linalg.norm(relative_time_s) > _MAX_DRIFT_STANDARD_ERROR
        or abs(drift) > 2 * _MAX_DRIFT
    ):
        drift = 0.0
        scatter_s = offset_s.std(ddof=1)
    return Correction(
        method="triggers",
        text=f"{description} by the {basis} of {format_count(best.pair_count, 'trigger')}, "
        f"which then differ by {1000 * scatter_s:.1f} ms (standard deviation).",
        offset_s=mean_s,
        drift_ppm=1e6 * drift,
        at_s=at_s,
    )


def _find_matches(shorter: _TriggerSequence, longer: _TriggerSequence) -> list[_TriggerMatch]:
    """Pair some anchor triggers with each trigger of the same code, and extend the best pairs."""
    count = len(shorter.time_s)
    matches = []
    for anchor in np.unique(np.linspace(0, count - 1, _ANCHOR_COUNT).astype(int)):
        anchor_s = float(shorter.time_s[anchor])
        offsets_s = longer.time_s[longer.codes == shorter.codes[anchor]] - anchor_s
        neighbours = slice(max(0, anchor - _NEIGHBOUR_COUNT), anchor + _NEIGHBOUR_COUNT + 1)
        residuals_s = longer.find_nearest_offsets_s(
            shorter.time_s[neighbours] + offsets_s[:, None], shorter.codes[neighbours]
        )
        tolerances_s = _TOLERANCE_S + _MAX_DRIFT * np.abs(shorter.time_s[neighbours] - anchor_s)
        votes = (np.abs(residuals_s) < tolerances_s).sum(axis=1)
        # Ties are broken in favour of the largest overlap between the files.
        centre_distances_s = np.abs(
            offsets_s + np.median(shorter.time_s) - np.median(longer.time_s)
        )
        for candidate in np.lexsort((centre_distances_s, -votes))[:_CANDIDATE_COUNT]:
            matches.append(_extend_match(shorter, longer, anchor_s, offsets_s[candidate]))
    return matches


def _extend_match(
    shorter: _TriggerSequence, longer: _TriggerSequence, anchor_s: float, offset_s: float
) -> _TriggerMatch:
    """Extend the pairing at `anchor_s` outwards, refitting the drift as the radius doubles."""
    relative_time_s = shorter.time_s - anchor_s
    drift = 0.0
    radius_s = _INITIAL_RADIUS_S
    is_paired = relative_time_s == 0
    drift_uncertainty = _MAX_DRIFT
    while True:
        expected_s = offset_s + drift * relative_time_s
        residuals_s = longer.find_nearest_offsets_s(shorter.time_s + expected_s, shorter.codes)
        # Stop after two more refits once the radius covers all triggers.
        if radius_s > 4 * np.abs(relative_time_s).max() + _INITIAL_RADIUS_S:
            is_paired = np.abs(residuals_s) < _TOLERANCE_S
            return _TriggerMatch(
                int(is_paired.sum()),
                shorter.time_s[is_paired],
                (expected_s + residuals_s)[is_paired],
            )
        tolerances_s = _TOLERANCE_S + drift_uncertainty * np.abs(relative_time_s)
        is_paired |= (np.abs(relative_time_s) < radius_s) & (np.abs(residuals_s) < tolerances_s)
        paired_times_s = relative_time_s[is_paired]
        paired_offsets_s = (expected_s + residuals_s)[is_paired]
        # The ridge term is a prior on the drift of real clocks.
        sum_of_squares = (
            np.sum((paired_times_s - paired_times_s.mean()) ** 2)
            + (0.1 * _TOLERANCE_S / _MAX_DRIFT) ** 2
        )
        drift = np.clip(
            (paired_times_s - paired_times_s.mean()) @ paired_offsets_s / sum_of_squares,
            -_MAX_DRIFT,
            _MAX_DRIFT,
        )
        offset_s = np.median(paired_offsets_s - drift * paired_times_s)
        drift_uncertainty = min(_MAX_DRIFT, _TOLERANCE_S / sum_of_squares**0.5)
        radius_s *= 2


def _is_distinct_match(best: _TriggerMatch, candidate: _TriggerMatch) -> bool:
    """Return whether `candidate` implies a different offset from `best`."""
    if not candidate.pair_count:
        return False
    differences_s = candidate.offset_s - np.interp(candidate.time_s, best.time_s, best.offset_s)
    return bool(np.median(np.abs(differences_s)) > 2 * _TOLERANCE_S)
