"""Reference signals for blinks, saccades and heartbeats, which identify artifact components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, stats

from gazewave.analysis.eeg.cleaning import montage
from gazewave.core.eeg_findings import ComponentKind
from gazewave.core.formatting import format_count, format_list
from gazewave.core.geometry import Array
from gazewave.core.signals import EyeEvent, GazeSignal

_MIN_EVENT_COUNT = 3
_MIN_BLINK_UV = 40.0
_BLINK_MARGIN_S = 0.25
_MAX_BLINK_S = 0.8
# Long enough to span a saccade, and a tracker that is misaligned by a few samples.
_STEP_S = 0.1
_MIN_STEP_UV = 15.0
_PEAK_THRESHOLD_SD = 4
_BEAT_INTERVAL_RANGE_S = (0.35, 1.6)
_MIN_BEAT_COUNT = 20
_BEAT_THRESHOLD_SD = 2.5
_REGULARITY_TOLERANCE = 0.15
_MIN_REGULAR_FRACTION = 0.5
_MIN_VALID_GAZE_S = 10
_BLINK_SMOOTHING_SD_S = 0.02
# Electrode coordinates on the unit sphere.
_ANTERIOR_TOLERANCE = 0.1
_MIN_LATERALITY = 0.25
_BEAT_MARGIN_S = 0.05
_BEAT_BASELINE_WINDOW_S = 0.1
_MAD_TO_SD = 1.4826


class ReferenceSignal(NamedTuple):
    """A time course, on the EEG's samples, that follows one kind of artifact."""

    kind: ComponentKind
    # Completes the sentence "It correlates with …".
    name: str
    # Shape (samples,). NaN where unknown.
    values: Array
    # If above 0, `values` is a difference over this many samples.
    lag: int = 0

    def _align(self, rows: Array) -> tuple[Array, Array]:
        """Return `rows`, differenced by `lag`, and `values`, where `values` is not NaN."""
        is_valid = np.isfinite(self.values)
        rows = _compute_lagged_difference(rows, self.lag) if self.lag else rows
        return rows.compress(is_valid, axis=1), self.values[is_valid]

    def correlate(self, rows: Array) -> Array:
        """Return the absolute correlation with each of `rows`, which has shape (rows, samples)."""
        return compute_abs_correlations(*self._align(rows))

    def compute_topography(self, rows: Array) -> Array:
        """Return the unnormalized covariance with each of `rows`, (rows, samples)."""
        rows, values = self._align(rows)
        return rows @ (values - values.mean())


def make_tracker_references(
    time_s: Array, rate_hz: float, gaze: GazeSignal | None, events: Sequence[EyeEvent]
) -> list[ReferenceSignal]:
    """Return reference signals from the blinks in `events` and from the position of `gaze`.

    They are sampled at the EEG's timestamps `time_s`, whose rate is `rate_hz`.
    """
    references = []
    lid_closure = np.zeros(len(time_s))
    blinks = [
        event for event in events if event.kind == "blink" and event.duration_s <= _MAX_BLINK_S
    ]
    edges = np.searchsorted(
        time_s, [(event.onset_s, event.onset_s + event.duration_s) for event in blinks]
    )
    spans = [(first, end) for first, end in edges if first < end]
    for first, end in spans:
        lid_closure[first:end] = np.hanning(end - first + 2)[1:-1]
    if len(spans) >= _MIN_EVENT_COUNT:
        references.append(
            ReferenceSignal(
                "blink", f"the tracker's {format_count(len(spans), 'blink')}", lid_closure
            )
        )
    if gaze is None or len(gaze.time_s) < 2:
        return references
    next_indices = np.searchsorted(gaze.time_s, time_s).clip(1, len(gaze.time_s) - 1)
    is_paused = gaze.time_s[next_indices] - gaze.time_s[next_indices - 1] > _STEP_S
    for name, position in (("horizontal", gaze.x), ("vertical", gaze.y)):
        resampled = np.interp(time_s, gaze.time_s, position, np.nan, np.nan)
        is_unknown = is_paused | (lid_closure > 0) | np.isnan(resampled)
        resampled[_dilate_mask(is_unknown, rate_hz)] = np.nan
        lag = _count_samples(_STEP_S, rate_hz)
        difference = _compute_lagged_difference(resampled, lag)
        if (
            np.isfinite(difference).sum() > _MIN_VALID_GAZE_S * rate_hz
            and np.nanstd(difference) > 0
        ):
            references.append(
                ReferenceSignal("saccade", f"the tracker's {name} gaze", difference, lag)
            )
    return references


def make_electrode_references(
    scalp_uv: Array, labels: Sequence[str], eog_uv: dict[str, Array], rate_hz: float
) -> list[ReferenceSignal]:
    """Return reference signals from EOG channels, and from the scalp channels nearest the eyes.

    `scalp_uv` has shape (channels, samples) at `rate_hz`, with channel names `labels`. `eog_uv`
    maps each EOG label to its samples.
    """
    vertical_eog, horizontal_eog = _derive_eog(scalp_uv, labels, eog_uv)
    references = []
    blink_mask = np.zeros(scalp_uv.shape[1], bool)
    for name, signal_uv in vertical_eog.items():
        signal_uv = ndimage.gaussian_filter1d(signal_uv, _BLINK_SMOOTHING_SD_S * rate_hz)
        peaks = _find_prominent_peaks(
            signal_uv, _MIN_BLINK_UV, _estimate_robust_sd(signal_uv), rate_hz
        )
        if len(peaks) >= _MIN_EVENT_COUNT:
            event_mask = _dilate_mask(np.isin(np.arange(len(signal_uv)), peaks), rate_hz)
            references.append(
                ReferenceSignal(
                    "blink",
                    f"{format_count(len(peaks), 'blink')} at {name}",
                    signal_uv * event_mask,
                )
            )
            blink_mask |= event_mask
    for name, signal_uv in horizontal_eog.items():
        lag = _count_samples(_STEP_S, rate_hz)
        difference_uv = _compute_lagged_difference(ndimage.uniform_filter1d(signal_uv, lag), lag)
        magnitude_uv = np.abs(difference_uv) * ~blink_mask
        peaks = _find_prominent_peaks(
            magnitude_uv, _MIN_STEP_UV, _estimate_robust_sd(difference_uv), rate_hz
        )
        if len(peaks) >= _MIN_EVENT_COUNT:
            event_mask = _dilate_mask(np.isin(np.arange(len(signal_uv)), peaks), rate_hz, _STEP_S)
            values = np.where(blink_mask, np.nan, difference_uv * event_mask)
            references.append(
                ReferenceSignal(
                    "saccade", f"{format_count(len(peaks), 'step')} in {name}", values, lag
                )
            )
    return references


def _derive_eog(
    scalp_uv: Array, labels: Sequence[str], eog_uv: dict[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the signals, by name, in which to detect blinks and in which to detect saccades."""
    vertical_eog = {}
    horizontal_eog = dict(eog_uv)
    if eog_uv:
        # Blinks all have one polarity, so the channel that records them best is the most skewed.
        name = max(eog_uv, key=lambda name: abs(stats.skew(eog_uv[name])))
        vertical_eog[name] = eog_uv[name] * np.sign(stats.skew(eog_uv[name]))
    is_periocular = montage.find_periocular_channels(labels)
    right, front, _ = montage.get_directions(labels).T
    if is_periocular.any():
        anterior_rows = np.flatnonzero(
            is_periocular & (front >= front[is_periocular].max() - _ANTERIOR_TOLERANCE)
        )
        name = format_list([labels[row] for row in anterior_rows.tolist()])
        vertical_eog[name] = scalp_uv[anterior_rows].mean(axis=0)
        laterality = np.where(is_periocular, right, 0)
        if laterality.min() < -_MIN_LATERALITY and laterality.max() > _MIN_LATERALITY:
            right_row = int(laterality.argmax())
            left_row = int(laterality.argmin())
            horizontal_eog[f"{labels[right_row]} − {labels[left_row]}"] = (
                scalp_uv[right_row] - scalp_uv[left_row]
            )
    return vertical_eog, horizontal_eog


class Pulse(NamedTuple):
    """The heartbeats detected in a signal."""

    beat_indices: Array
    beats_per_minute: float
    # The fraction of the time in which the beat interval is close to the local median.
    regular_fraction: float

    def to_reference(self, name: str, values: Array, rate_hz: float) -> ReferenceSignal:
        """Return the signal `values`, called `name`, zeroed between the beats at `rate_hz`."""
        beat_mask = _dilate_mask(
            np.isin(np.arange(len(values)), self.beat_indices), rate_hz, _BEAT_MARGIN_S
        )
        return ReferenceSignal(
            "heartbeat",
            f"{format_count(len(self.beat_indices), 'beat')} in {name}",
            values * beat_mask,
        )


def detect_pulse(values: Array, rate_hz: float) -> Pulse | None:
    """Return the heartbeats in `values`, (samples,) at `rate_hz`, or None if there are none.

    Heartbeats are sharp, prominent peaks of one polarity at regular, physiological intervals.
    """
    highpassed = values - ndimage.uniform_filter1d(
        values, _count_samples(_BEAT_BASELINE_WINDOW_S, rate_hz) | 1
    )
    # The sign of the skewness makes the peaks positive.
    highpassed *= np.sign(np.mean(highpassed * highpassed * highpassed))
    height = _BEAT_THRESHOLD_SD * _estimate_robust_sd(highpassed)
    min_distance = _count_samples(_BEAT_INTERVAL_RANGE_S[0], rate_hz)
    beat_indices, _ = signal.find_peaks(highpassed, height, distance=min_distance)
    if len(beat_indices) < _MIN_BEAT_COUNT:
        return None
    intervals_s = np.diff(beat_indices) / rate_hz
    median_intervals_s = ndimage.median_filter(intervals_s, _MIN_BEAT_COUNT)
    deviations_s = np.abs(intervals_s - median_intervals_s)
    is_regular = deviations_s < _REGULARITY_TOLERANCE * median_intervals_s
    is_regular &= intervals_s < _BEAT_INTERVAL_RANGE_S[1]
    regular_fraction = intervals_s[is_regular].sum() * rate_hz / len(values)
    if regular_fraction < _MIN_REGULAR_FRACTION:
        return None
    return Pulse(beat_indices, 60 / np.median(intervals_s[is_regular]), regular_fraction)


def _count_samples(duration_s: float, rate_hz: float) -> int:
    return max(1, round(duration_s * rate_hz))


def compute_abs_correlations(rows: Array, target: Array) -> Array:
    """Return the absolute Pearson correlation of each of `rows`, (rows, samples), with `target`."""
    rows = rows - rows.mean(axis=1, keepdims=True)
    target = target - target.mean()
    return np.abs(rows @ target) / (
        np.sqrt(np.einsum("rt,rt->r", rows, rows) * (target @ target)) + 1e-12
    )


def _compute_lagged_difference(values: Array, lag: int) -> Array:
    """Return the centred difference of `values` over `lag` samples, with zeros at both ends."""
    difference = np.zeros_like(values)
    difference[..., lag // 2 : lag // 2 - lag] = values[..., lag:] - values[..., :-lag]
    return difference


def _dilate_mask(mask: Array, rate_hz: float, margin_s: float = _BLINK_MARGIN_S) -> Array:
    return ndimage.maximum_filter1d(mask, 2 * _count_samples(margin_s, rate_hz) + 1)


def _estimate_robust_sd(values: Array) -> float:
    """Return the standard deviation of `values`, estimated from the median absolute deviation."""
    return float(_MAD_TO_SD * np.median(np.abs(values - np.median(values))))


def _find_prominent_peaks(
    signal_uv: Array, min_height_uv: float, sd_uv: float, rate_hz: float
) -> Array:
    height_uv = max(min_height_uv, _PEAK_THRESHOLD_SD * sd_uv)
    return signal.find_peaks(
        signal_uv, height_uv, distance=_count_samples(_BLINK_MARGIN_S, rate_hz)
    )[0]
