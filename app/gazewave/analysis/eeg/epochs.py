"""Extract EEG epochs around events, and average them by condition."""

import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import mne
import numpy as np

from gazewave.analysis.eeg.cleaning.result import CleanEeg
from gazewave.core.geometry import Array
from gazewave.study.settings.eeg import EegSettings

DropReason = Literal["lost data", "marked bad", "amplitude", "repeated onset"]
# Hashed event codes have nine digits. Smaller codes are reserved for numeric conditions.
_MIN_HASHED_CODE = 100_000_000
_HASHED_CODE_COUNT = 900_000_000
# An onset that is more than half a sample from the nearest one is in a gap.
_MAX_ONSET_ERROR_SAMPLES = 0.51


class EpochingResult(NamedTuple):
    """The retained epochs, and why each other onset was dropped."""

    # None if every onset was dropped. Its `selection` has the index of each epoch's onset.
    epochs: mne.EpochsArray | None
    # For each onset, why it was dropped, or None.
    drop_reasons: tuple[DropReason | None, ...]


def compute_epoch_lags(clean: CleanEeg, settings: EegSettings) -> Array:
    """Return the sample offsets in `clean` of the epoch window in `settings`.

    For an epoched file, they are limited to the file's window.
    """
    first, last = (
        round(time_s * clean.rate_hz) for time_s in (settings.epoch_start_s, settings.epoch_end_s)
    )
    if clean.epoch_window_s:
        file_first, file_last = (round(time_s * clean.rate_hz) for time_s in clean.epoch_window_s)
        first = max(first, file_first)
        last = min(last, file_last)
        if first >= last:
            first = file_first
            last = file_last
    return np.arange(first, last + 1)


def select_baseline(clean: CleanEeg, lags: Array) -> tuple[float | None, float] | None:
    """Return MNE's `baseline` for epochs at `lags`, or None if `clean` is epoched without one."""
    if lags[0] < 0:
        return None, min(0, lags[-1]) / clean.rate_hz
    return None if clean.epoch_window_s else (0, 0)


def assign_event_codes(conditions: Iterable[str]) -> dict[str, int]:
    """Return an event code for each of `conditions` that depends only on its name.

    The codes therefore agree between recordings without any stored state. A positive integer of up
    to eight digits is its own code, and any other name is hashed. If two hashes collide, the name
    that sorts later takes the next free code.
    """
    conditions_by_code: dict[int, str] = {}
    for condition in sorted(set(conditions)):
        if re.fullmatch(r"[1-9][0-9]{0,7}", condition):
            code = int(condition)
        else:
            code = _MIN_HASHED_CODE + zlib.crc32(condition.encode()) % _HASHED_CODE_COUNT
        while code in conditions_by_code:
            code += 1
        conditions_by_code[code] = condition
    return {condition: code for code, condition in conditions_by_code.items()}


def find_nearest_samples(clean: CleanEeg, onsets_s: Array) -> Array:
    """Return the index of the sample of `clean` that is nearest to each of `onsets_s`."""
    return np.searchsorted((clean.time_s[1:] + clean.time_s[:-1]) / 2, onsets_s)


def validate_epochs(
    clean: CleanEeg, onsets_s: Array, settings: EegSettings
) -> tuple[Array, list[DropReason | None]]:
    """Return the sample index in `clean` of each of `onsets_s`, and each epoch's drop reason.

    The reason is None for a usable epoch. `settings` has the window and the peak-to-peak limit.
    """
    lags = compute_epoch_lags(clean, settings)
    # An epoched file's window need not contain time zero, so anchor on the lag nearest to it.
    anchor_lag = np.clip(0, lags[0], lags[-1])
    anchors_s = onsets_s + anchor_lag / clean.rate_hz
    anchors = find_nearest_samples(clean, anchors_s)
    onset_indices = anchors - anchor_lag
    first = onset_indices + lags[0]
    last = onset_indices + lags[-1]
    is_complete = (
        (np.abs(clean.time_s[anchors] - anchors_s) < _MAX_ONSET_ERROR_SAMPLES / clean.rate_hz)
        & (first >= 0)
        & (last < len(clean.time_s))
        & (
            np.searchsorted(clean.gaps, first, "right")
            == np.searchsorted(clean.gaps, last, "right")
        )
    )
    drop_reasons: list[DropReason | None] = [
        None if has_all_samples else "lost data" for has_all_samples in is_complete
    ]
    rows = clean.good_rows
    is_marked = clean.overlaps_bad_segment(first, last + 1)
    for index in np.flatnonzero(is_complete):
        if is_marked[index]:
            drop_reasons[index] = "marked bad"
            continue
        epoch_v = clean.raw.get_data(rows, start=first[index], stop=last[index] + 1)
        if 1e6 * np.ptp(epoch_v, axis=1).max() > settings.reject_uv:
            drop_reasons[index] = "amplitude"
    return onset_indices, drop_reasons


def extract_epochs(
    clean: CleanEeg, onsets_s: Sequence[float] | Array, labels: Sequence[str], settings: EegSettings
) -> EpochingResult:
    """Return baseline-corrected epochs of `clean` at `onsets_s`, whose conditions are `labels`.

    The baseline is the mean up to the onset. `settings` has the window and rejection limit.
    """
    onset_indices, drop_reasons = validate_epochs(clean, np.asarray(onsets_s, float), settings)
    onset_by_sample: dict[int, int] = {}
    for index, (sample, _) in enumerate(zip(onset_indices.tolist(), labels, strict=True)):
        # MNE allows one epoch at a sample.
        if not drop_reasons[index] and onset_by_sample.setdefault(sample, index) != index:
            drop_reasons[index] = "repeated onset"
    retained_indices = list(onset_by_sample.values())
    lags = compute_epoch_lags(clean, settings)
    if not retained_indices:
        return EpochingResult(None, tuple(drop_reasons))
    codes = assign_event_codes(labels[index] for index in retained_indices)
    epochs_v = np.empty((len(retained_indices), len(clean.raw.ch_names), len(lags)))
    for epoch, sample in zip(epochs_v, onset_by_sample, strict=True):
        epoch[:] = clean.raw.get_data(start=sample + lags[0], stop=sample + lags[-1] + 1)
    epochs = mne.EpochsArray(
        epochs_v,
        clean.raw.info,
        np.array([(onset_indices[index], 0, codes[labels[index]]) for index in retained_indices]),
        lags[0] / clean.rate_hz,
        codes,
        baseline=select_baseline(clean, lags),
        selection=retained_indices,
        drop_log=tuple((reason,) if reason else () for reason in drop_reasons),
        verbose="ERROR",
    )
    return EpochingResult(epochs, tuple(drop_reasons))


def average_by_condition(epoching: EpochingResult) -> dict[str, mne.Evoked]:
    """Return the ERP of each condition in `epoching`. Its `nave` is the trial count."""
    epochs = epoching.epochs
    if epochs is None:
        return {}
    averages = {}
    for label, code in epochs.event_id.items():
        # By code, since MNE reads a slash in a name as joining several tags.
        averages[label] = epochs[epochs.events[:, 2] == code].average()
        averages[label].comment = label
    return averages
