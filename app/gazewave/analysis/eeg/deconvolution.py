"""Separate temporally overlapping responses by linear deconvolution (Smith and Kutas 2015).

A fixation follows the previous one, or a stimulus, before the response to that has ended. The EEG
is therefore modelled as a sum of one waveform per event type, with one weight per lag.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mne
import numpy as np
from scipy import linalg, ndimage, sparse

from gazewave.analysis.eeg.cleaning.result import CleanEeg
from gazewave.analysis.eeg.epochs import (
    compute_epoch_lags,
    find_nearest_samples,
    select_baseline,
    validate_epochs,
)
from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.sample_grid import make_sample_grid
from gazewave.study.settings.eeg import EegSettings

FIXATION = "fixation"
_MAX_WEIGHT_COUNT = 12_000
# A design is well-conditioned if overlap multiplies the noise variance by at most this factor.
_MAX_INFLATION = 5
# Otherwise the event count divided by the inflation, and the measured noise, must meet both limits.
_MIN_EFFECTIVE_COUNT = 3
_MAX_STANDARD_ERROR_UV = 1.0
_SURROGATE_CHANNEL_COUNT = 8
_SURROGATE_SHIFT_COUNT = 4


class DeconvolvedResponse(NamedTuple):
    """A response with and without overlap correction. `nave` counts events with a usable epoch."""

    corrected: mne.Evoked
    uncorrected: mne.Evoked


def deconvolve_responses(
    clean: CleanEeg,
    fixations_s: Sequence[float] | Array,
    stimuli_s: Mapping[str, Sequence[float] | Array],
    settings: EegSettings,
) -> dict[str, DeconvolvedResponse]:
    """Return the response in `clean` to fixation onsets, under `FIXATION`, and to each stimulus.

    `fixations_s` and `stimuli_s` should have the onsets of all fixations and visual events, since
    the response to an omitted event remains in the others. `settings` has the epoch window and
    rejection limit.

    An event type has no entry if none of its epochs is usable, or if its design is ill-conditioned,
    as with events at a fixed interval from each other or from another type. For `FIXATION`, an
    ill-conditioned design raises `GazewaveError`.
    """
    if FIXATION in stimuli_s:
        raise GazewaveError(f"A stimulus type is called {FIXATION}. Give it another name.")
    lags = compute_epoch_lags(clean, settings)
    # For each event type with a usable epoch: all its onsets, and the usable onsets' samples.
    onsets_by_type = {}
    usable_by_type = {}
    for name, event_times_s in {FIXATION: fixations_s, **stimuli_s}.items():
        onsets_s = np.asarray(event_times_s, float)
        sample_indices, drop_reasons = validate_epochs(clean, onsets_s, settings)
        usable_indices = sample_indices[[reason is None for reason in drop_reasons]]
        if len(usable_indices):
            onsets_by_type[name] = onsets_s[np.isfinite(onsets_s)]
            usable_by_type[name] = usable_indices
    event_types = list(onsets_by_type)
    if not event_types:
        return {}
    if len(event_types) * len(lags) > _MAX_WEIGHT_COUNT:
        raise GazewaveError(
            f"{len(event_types)} event types with {len(lags):,} samples each exceed the limit of "
            f"{_MAX_WEIGHT_COUNT:,} regression weights. Lower epoch_end_s, or merge event types."
        )

    epoch_starts = [usable_indices + lags[0] for usable_indices in usable_by_type.values()]
    fit_mask = _find_samples_to_fit(clean, len(lags), settings.reject_uv, epoch_starts)
    design = sparse.vstack(
        [_make_design_matrix(clean, onsets, lags, fit_mask) for onsets in onsets_by_type.values()],
        "csr",
    )
    rows = mne.pick_types(clean.raw.info, eeg=True, exclude=())
    cross_products = np.empty((design.shape[0], len(rows)))
    averages = np.empty((len(event_types), len(lags), len(rows)))
    epochs = [usable_indices[:, None] + lags for usable_indices in usable_by_type.values()]
    for column, row in enumerate(rows):
        values_v = clean.raw.get_data([row])[0]
        cross_products[:, column] = design @ values_v
        averages[:, :, column] = [values_v[samples].mean(axis=0) for samples in epochs]
    inverse, inflation = _invert_gram_matrix((design @ design.T).toarray(), len(lags))
    corrected = (inverse @ cross_products).reshape(averages.shape)
    event_counts = np.array([len(samples) for samples in epochs])
    is_reliable = inflation <= _MAX_INFLATION
    is_borderline = ~is_reliable & (event_counts / inflation >= _MIN_EFFECTIVE_COUNT)
    if is_borderline.any():
        errors_uv = _estimate_standard_errors_uv(clean, design, inverse, len(lags))
        is_reliable |= is_borderline & (errors_uv <= _MAX_STANDARD_ERROR_UV)
    if FIXATION in event_types and not is_reliable[0]:
        raise GazewaveError(
            f"Overlap correction is ill-conditioned: the {event_counts[0]:,} fixations are too few "
            f"or too evenly timed (variance inflation {inflation[0]:,.0f})."
        )

    def make_evoked(values_v: Array, name: str, count: int) -> mne.Evoked:
        info = mne.pick_info(clean.raw.info, rows)
        start_s = lags[0] / clean.rate_hz
        baseline = select_baseline(clean, lags)
        return mne.EvokedArray(
            values_v.T, info, start_s, name, count, baseline=baseline, verbose="ERROR"
        )

    return {
        name: DeconvolvedResponse(
            make_evoked(corrected[index], name, len(epochs[index])),
            make_evoked(averages[index], name, len(epochs[index])),
        )
        for index, name in enumerate(event_types)
        if is_reliable[index]
    }


def _find_samples_to_fit(
    clean: CleanEeg, epoch_length: int, reject_uv: float, epoch_starts: list[Array]
) -> Array:
    """Return a mask of the samples in a usable epoch, or in any window that passes rejection."""
    starts = np.arange(0, len(clean.time_s), epoch_length)
    fit_mask = np.ones(len(clean.time_s), bool)
    for row in clean.good_rows:
        values_v = clean.raw.get_data([row])[0]
        values_v[clean.bad_sample_indices] = 0
        peak_to_peak_uv = 1e6 * (
            np.maximum.reduceat(values_v, starts) - np.minimum.reduceat(values_v, starts)
        )
        if (peak_to_peak_uv > reject_uv).any():
            fit_mask &= np.repeat(peak_to_peak_uv <= reject_uv, epoch_length)[: len(fit_mask)]
    fit_mask = ndimage.minimum_filter1d(fit_mask, epoch_length)
    fit_mask[clean.bad_sample_indices] = False
    for first in np.concatenate(epoch_starts):
        fit_mask[first : first + epoch_length] = True
    return fit_mask


def _make_design_matrix(
    clean: CleanEeg, onsets_s: Array, lags: Array, fit_mask: Array
) -> sparse.csr_array:
    """Return the (lags, samples) design matrix of the events at `onsets_s`.

    Lags count lost samples too, so an event in a gap explains the samples after the gap.
    """
    grid_indices = make_sample_grid(clean.time_s, clean.gaps, clean.rate_hz).indices
    nearest_indices = find_nearest_samples(clean, onsets_s)
    onset_indices = grid_indices[nearest_indices] + np.round(
        (onsets_s - clean.time_s[nearest_indices]) * clean.rate_hz
    )
    target_indices = onset_indices[:, None] + lags
    sample_indices = np.searchsorted(grid_indices, target_indices).clip(max=len(grid_indices) - 1)
    is_used = (grid_indices[sample_indices] == target_indices) & fit_mask[sample_indices]
    entries = np.ones(is_used.sum()), (np.nonzero(is_used)[1], sample_indices[is_used])
    return sparse.csr_array(entries, shape=(len(lags), len(grid_indices)))


def _invert_gram_matrix(gram: Array, lag_count: int) -> tuple[Array, Array]:
    """Return the inverse of `gram`, and the variance inflation of each block of `lag_count`.

    Inflation is that of the block's least determined waveform, its largest eigenvalue. Regular
    timing leaves a few periodic waveforms undetermined, which the factor of each lag averages away.
    """
    counts = np.diag(gram).copy()
    # A small ridge keeps two collinear event types from affecting the others.
    np.fill_diagonal(gram, counts * (1 + 1e-8))
    inverse = linalg.inv(gram, overwrite_a=True)
    inflation = []
    for first in range(0, len(counts), lag_count):
        block = slice(first, first + lag_count)
        scale = np.sqrt(counts[block])
        covariance = inverse[block, block] * np.outer(scale, scale)
        inflation.append(linalg.eigvalsh(covariance, subset_by_index=[lag_count - 1] * 2)[0])
    return inverse, np.array(inflation)


def _estimate_standard_errors_uv(
    clean: CleanEeg, design: sparse.csr_array, inverse: Array, lag_count: int
) -> Array:
    """Return the RMS noise in each event type's waveform, over lags and a sample of channels.

    It refits `design` to circularly shifted residuals, which keep the EEG's autocorrelation.
    """
    fitted_indices = np.flatnonzero(design.sum(axis=0))
    rows = clean.good_rows
    shifts = np.random.default_rng(0).integers(len(fitted_indices), size=_SURROGATE_SHIFT_COUNT)
    variances = []
    for row in rows[:: math.ceil(len(rows) / _SURROGATE_CHANNEL_COUNT)]:
        values_uv = 1e6 * clean.raw.get_data([row])[0]
        residuals_uv = (values_uv - (inverse @ (design @ values_uv)) @ design)[fitted_indices]
        for shift in shifts:
            values_uv[fitted_indices] = np.roll(residuals_uv, shift)
            variances.append((inverse @ (design @ values_uv)).reshape(-1, lag_count).var(axis=1))
    return np.sqrt(np.mean(variances, axis=0))
