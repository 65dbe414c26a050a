"""Classify EEG components as blink, saccade, heartbeat or other, by topography and time course."""

from collections.abc import Sequence

import numpy as np

from gazewave.analysis.eeg.cleaning import montage
from gazewave.analysis.eeg.cleaning.reference_signals import Pulse, ReferenceSignal, detect_pulse
from gazewave.core.eeg_findings import ComponentKind
from gazewave.core.geometry import Array
from gazewave.core.montage import project_electrode

# Fewer channels can be neither decomposed nor fitted with a spatial gradient.
MIN_CHANNEL_COUNT = 8
# Correlation thresholds: with support from the topography or an ECG, and without either.
_MIN_SUPPORTED_R = 0.3
MIN_UNSUPPORTED_R = 0.5
# ICA splits large blinks among components. Once one clearly matches, the others need a lower r.
_PRIMARY_BLINK_R = 0.4
SECONDARY_BLINK_R = 0.2
# A topography is ocular if a weight near the eyes reaches this fraction of its peak.
_PERIOCULAR_WEIGHT_FRACTION = 0.75
# A topography is cardiac if a linear gradient explains this fraction of its variance.
_GRADIENT_VARIANCE_FRACTION = 0.7


def classify_components(
    topographies: Array,
    sources: Array,
    labels: Sequence[str],
    references: Sequence[ReferenceSignal],
    rate_hz: float,
) -> list[tuple[ComponentKind, str]]:
    """Return the kind of each component, and the reason, from its correlation with `references`.

    `topographies` has shape (channels, components), with channel names `labels`. `sources` has
    shape (components, samples) at `rate_hz`.
    """
    # Both have shape (references, components).
    correlations = np.array([reference.correlate(sources) for reference in references])
    correlations = correlations.reshape(-1, len(sources))
    thresholds = _compute_thresholds(topographies, correlations, labels, references)
    classifications = []
    for index, (weights, source) in enumerate(zip(topographies.T, sources, strict=True)):
        pulse = detect_cardiac_pulse(weights, labels, source, rate_hz)
        classifications.append(
            _classify_component(
                weights, labels, references, correlations[:, index], thresholds[:, index], pulse
            )
        )
    return classifications


def _compute_thresholds(
    topographies: Array,
    correlations: Array,
    labels: Sequence[str],
    references: Sequence[ReferenceSignal],
) -> Array:
    """Return the correlation that each reference requires of each component."""
    ocular_thresholds = np.array(
        [get_ocular_threshold(weights, labels) for weights in topographies.T]
    )
    is_periocular = ocular_thresholds == _MIN_SUPPORTED_R
    thresholds = np.tile(ocular_thresholds, (len(references), 1))
    for row, reference in enumerate(references):
        has_clear_match = (correlations[row, is_periocular] >= _PRIMARY_BLINK_R).any()
        if reference.kind == "heartbeat":
            thresholds[row] = _MIN_SUPPORTED_R
        elif reference.kind == "blink" and has_clear_match:
            thresholds[row, is_periocular] = SECONDARY_BLINK_R
    return thresholds


def get_ocular_threshold(weights: Array, labels: Sequence[str]) -> float:
    """Return the correlation with an ocular reference that the topography `weights` requires.

    It is infinite if the peak is far from the eyes, since brain responses also correlate with gaze.
    """
    magnitudes = np.abs(weights - np.median(weights))
    if (
        magnitudes[montage.find_periocular_channels(labels)].max(initial=0)
        >= _PERIOCULAR_WEIGHT_FRACTION * magnitudes.max()
    ):
        return _MIN_SUPPORTED_R
    return np.inf if project_electrode(labels[magnitudes.argmax()]) else MIN_UNSUPPORTED_R


def detect_cardiac_pulse(
    weights: Array, labels: Sequence[str], source: Array, rate_hz: float
) -> Pulse | None:
    """Return the pulse in `source` if its topography `weights` is a linear gradient.

    The heart is a distant source, so its field is linear. A response to periodic stimuli is not.
    """
    positions = montage.get_directions(labels)
    is_located = np.isfinite(positions[:, 0])
    if is_located.sum() < MIN_CHANNEL_COUNT:
        return None
    positions = positions[is_located] - positions[is_located].mean(axis=0)
    weights = weights[is_located]
    gradient = positions @ np.linalg.lstsq(positions, weights)[0]
    return (
        detect_pulse(source, rate_hz)
        if gradient.var() >= _GRADIENT_VARIANCE_FRACTION * weights.var()
        else None
    )


def _classify_component(
    weights: Array,
    labels: Sequence[str],
    references: Sequence[ReferenceSignal],
    correlations: Array,
    thresholds: Array,
    pulse: Pulse | None,
) -> tuple[ComponentKind, str]:
    """Return the kind of the component with topography `weights`, and the reason for it."""
    peak_text = f"It is largest at {labels[np.abs(weights - np.median(weights)).argmax()]}"
    for reference, correlation, threshold in zip(references, correlations, thresholds, strict=True):
        if correlation >= threshold:
            return (
                reference.kind,
                f"{peak_text} and correlates with {reference.name} (r = {correlation:.2f}).",
            )
    if pulse:
        return "heartbeat", (
            "Its topography is a linear gradient, and it has sharp peaks "
            f"{pulse.beats_per_minute:.0f} times a minute, regular for "
            f"{pulse.regular_fraction:.0%} of the time."
        )
    if get_ocular_threshold(weights, labels) == np.inf:
        return "other", f"{peak_text}, away from the eyes, and shows no heartbeat."
    if ocular_correlations := [
        correlation
        for reference, correlation in zip(references, correlations, strict=True)
        if reference.kind != "heartbeat"
    ]:
        return (
            "other",
            f"{peak_text} and correlates too weakly with eye activity (r = "
            f"{max(ocular_correlations):.2f}).",
        )
    return "other", f"{peak_text}, and there were no eye events to compare it with."
