"""Find blink, saccade and heartbeat components of the EEG, by ICA or signal-space projection."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazewave.analysis.eeg.cleaning.classification import (
    MIN_UNSUPPORTED_R,
    SECONDARY_BLINK_R,
    classify_components,
    detect_cardiac_pulse,
    get_ocular_threshold,
)
from gazewave.analysis.eeg.cleaning.reference_signals import ReferenceSignal
from gazewave.core.eeg_findings import (
    ComponentFinding,
    ComponentKind,
    ComponentOverride,
    match_topography,
)
from gazewave.core.geometry import Array

MIN_FIT_S = 20.0
_SEED = 0
_MAX_COMPONENT_COUNT = 25
_MAX_SAMPLE_COUNT = 30_000
_MAX_ITERATION_COUNT = 100
# ICA needs about this many samples for each unmixing weight.
_SAMPLES_PER_WEIGHT = 20
# A projector needs this fraction of its topography's power to be new.
_MIN_RESIDUAL_FRACTION = 0.25
# Relative to the largest eigenvalue.
_RANK_TOLERANCE = 1e-7


class Decomposition(NamedTuple):
    """Components of the EEG in order of decreasing variance, each with its classification."""

    # (channels, components). Each column's largest weight is 1, so its source is in µV at that
    # channel.
    topographies: Array
    # (components, channels)
    unmixing: Array
    kinds: list[ComponentKind]
    reasons: list[str]
    variance_fractions: Array


def fit_ica(
    fit_uv: Array,
    labels: Sequence[str],
    references: Sequence[ReferenceSignal],
    rate_hz: float,
    clean_mask: Array,
) -> Decomposition:
    """Decompose `fit_uv` by FastICA (Hyvärinen 1999), and classify the components by `references`.

    `fit_uv` has shape (channels, samples) at `rate_hz`, with channel names `labels`. The fit uses
    the largest principal components of the samples in `clean_mask`.
    """
    from sklearn.decomposition import fastica
    from sklearn.exceptions import ConvergenceWarning

    sample_indices = np.sort(
        np.random.default_rng(_SEED).permutation(np.flatnonzero(clean_mask))[:_MAX_SAMPLE_COUNT]
    )
    sample_uv = fit_uv.take(sample_indices, axis=1)
    sample_uv -= sample_uv.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(sample_uv @ sample_uv.T / len(sample_indices))
    rank = int(np.count_nonzero(variances > _RANK_TOLERANCE * variances[-1]))
    component_count = min(
        rank, _MAX_COMPONENT_COUNT, int(np.sqrt(len(sample_indices) / _SAMPLES_PER_WEIGHT))
    )
    sd_uv = np.sqrt(variances[::-1][:component_count])
    axes = axes[:, ::-1][:, :component_count]
    whitening = (axes / sd_uv).T
    with warnings.catch_warnings():
        # Nearly Gaussian sources never converge among themselves. Artifact sources converge early.
        warnings.simplefilter("ignore", ConvergenceWarning)
        _, rotation, _ = fastica(
            # In single precision the rotation can lose orthogonality, and with it the blink
            # component.
            (whitening @ sample_uv).astype(float).T,
            fun=_compute_log_cosh_derivatives,
            whiten=False,
            max_iter=_MAX_ITERATION_COUNT,
            # Artifacts are large, so the principal components are a good and reproducible start.
            w_init=np.eye(component_count),
            compute_sources=False,
        )
    unmixing = rotation @ whitening
    topographies = (axes * sd_uv) @ rotation.T
    saccade_rotation = _compute_saccade_rotation(
        unmixing @ fit_uv * clean_mask, topographies, labels, references
    )
    unmixing = saccade_rotation @ unmixing
    topographies = topographies @ saccade_rotation.T
    power = (topographies**2).sum(axis=0)
    order = np.argsort(-power)
    topographies, unmixing = _normalize_topographies(topographies[:, order], unmixing[order])
    sources = unmixing @ fit_uv * clean_mask
    classifications = classify_components(topographies, sources, labels, references, rate_hz)
    kinds = [kind for kind, _ in classifications]
    reasons = [reason for _, reason in classifications]
    return Decomposition(topographies, unmixing, kinds, reasons, power[order] / variances.sum())


def _compute_log_cosh_derivatives(sources: Array) -> tuple[Array, Array]:
    """Return the log-cosh contrast's first derivative (float32) and mean second derivative."""
    derivative = np.tanh(sources, dtype=np.float32)
    return derivative, 1 - np.vecdot(derivative, derivative) / sources.shape[1]


def _compute_saccade_rotation(
    sources: Array,
    topographies: Array,
    labels: Sequence[str],
    references: Sequence[ReferenceSignal],
) -> Array:
    """Return an orthogonal matrix that concentrates each saccade reference in one component.

    Eye position is nearly Gaussian, so ICA can spread it over components that also contain brain
    activity. Blink components are not rotated.
    """
    rotation = np.eye(len(sources))
    is_available = np.ones(len(sources), bool)
    for reference in references:
        if reference.kind == "blink":
            is_available &= reference.correlate(sources) < SECONDARY_BLINK_R
    for reference in references:
        if reference.kind != "saccade":
            continue
        # Over all components, so that a second reference for the same movement is skipped below.
        direction = reference.compute_topography(rotation @ sources)
        nearest_index = np.abs(direction).argmax()
        if not is_available[nearest_index]:
            continue
        direction *= (
            is_available
            * np.sign(direction[nearest_index])
            / np.linalg.norm(direction[is_available])
        )
        correlation = reference.correlate((direction @ rotation @ sources)[None])[0]
        threshold = get_ocular_threshold(topographies @ rotation.T @ direction, labels)
        if correlation >= max(MIN_UNSUPPORTED_R, threshold):
            # The Householder reflection that swaps the nearest component with that direction.
            direction[nearest_index] += 1
            rotation -= np.outer(direction, direction @ rotation) / direction[nearest_index]
            is_available[nearest_index] = False
    return rotation


def fit_projectors(
    fit_uv: Array,
    labels: Sequence[str],
    references: Sequence[ReferenceSignal],
    rate_hz: float,
    clean_mask: Array,
) -> Decomposition:
    """Compute signal-space projectors for `references` (Uusitalo and Ilmoniemi 1997).

    Each projector is a reference signal's topography, orthogonalized against the previous ones.
    `fit_uv`, `labels`, `rate_hz` and `clean_mask` are as in `fit_ica`.
    """
    clean_uv = fit_uv * clean_mask
    if not any(reference.kind == "heartbeat" for reference in references):
        # Without an ECG, heartbeats are too small to detect in any single channel.
        decomposition = fit_ica(fit_uv, labels, (), rate_hz, clean_mask)
        for weights, source in zip(
            decomposition.topographies.T, decomposition.unmixing @ clean_uv, strict=True
        ):
            if pulse := detect_cardiac_pulse(weights, labels, source, rate_hz):
                references = [
                    *references,
                    pulse.to_reference("an independent component", source, rate_hz),
                ]
                break
    basis = np.empty((0, len(labels)))
    matches = []
    for reference in references:
        topography = reference.compute_topography(clean_uv)
        residual = topography - basis.T @ (basis @ topography)
        if residual @ residual <= _MIN_RESIDUAL_FRACTION * (topography @ topography):
            continue
        residual /= np.linalg.norm(residual)
        correlation = reference.correlate((residual @ clean_uv)[None])[0]
        if reference.kind == "heartbeat" or correlation >= get_ocular_threshold(topography, labels):
            basis = np.vstack((basis, residual))
            matches.append((reference, correlation))
    variance_fractions = ((basis @ clean_uv) ** 2).sum(axis=1) / (clean_uv**2).sum()
    order = np.argsort(-variance_fractions)
    return Decomposition(
        *_normalize_topographies(basis[order].T, basis[order]),
        [matches[index][0].kind for index in order],
        [
            f"It is the topography of {matches[index][0].name} (r = {matches[index][1]:.2f})."
            for index in order
        ],
        variance_fractions[order],
    )


def _normalize_topographies(topographies: Array, unmixing: Array) -> tuple[Array, Array]:
    """Scale each topography to a peak weight of 1, and `unmixing` inversely."""
    peak_weights = topographies[
        np.abs(topographies).argmax(axis=0), np.arange(topographies.shape[1])
    ]
    return topographies / peak_weights, unmixing * peak_weights[:, None]


def apply_choices(
    decomposition: Decomposition, labels: Sequence[str], choices: Sequence[ComponentOverride]
) -> tuple[tuple[ComponentFinding, ...], list[ComponentOverride]]:
    """Return the findings for `decomposition` with the reviewer's `choices` applied.

    A choice is matched by its topography over `labels`. The second result lists unmatched choices.
    """
    topographies = [
        dict(zip(labels, column, strict=True))
        for column in decomposition.topographies.T.round(4).tolist()
    ]
    removal_by_index = {}
    unmatched_choices = []
    for choice in choices:
        if (index := match_topography(choice.weights, topographies)) is None:
            unmatched_choices.append(choice)
        else:
            removal_by_index[index] = choice.remove
    findings = tuple(
        ComponentFinding(
            number=index + 1,
            kind=kind,
            removed=removal_by_index.get(index, kind != "other"),
            auto_removed=kind != "other",
            reason=decomposition.reasons[index],
            variance_share=round(decomposition.variance_fractions[index], 5),
            weights=topographies[index],
        )
        for index, kind in enumerate(decomposition.kinds)
    )
    return findings, unmatched_choices
