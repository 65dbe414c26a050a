"""The live status of a stream, and the thresholds of the quality checks."""

from enum import StrEnum

import numpy as np
from pydantic import BaseModel, Field

from gazewave.core.geometry import Array
from gazewave.core.settings import Settings

SIGNAL_WINDOW_S = 2.0
_FLAT_UV = 0.5
_MIN_RAIL_UV = 1000.0
_MIN_RAILED_FRACTION = 0.1
# No electrode on skin has such an offset. An open input does, with a little noise on top.
_OPEN_INPUT_UV = 600_000.0
# The limit for an entire recording. `dropped_frames_share` is the limit for one trial.
_MAX_DROPPED_FRAME_FRACTION = 0.01


class Limits(Settings):
    """Thresholds beyond which a check fails or a trial should be repeated."""

    impedance_kohm: float = Field(65.0, gt=0, title="Impedance")
    mains_uv: float = Field(25.0, gt=0, title="Line noise")
    noise_uv: float = Field(100.0, gt=0)
    accuracy_deg: float = Field(1.0, gt=0)
    precision_deg: float = Field(0.5, gt=0)
    gaze_lost_share: float = Field(0.25, ge=0, le=1, title="Fraction of gaze lost")
    dropped_frames_share: float = Field(0.25, ge=0, le=1, title="Fraction of frames dropped")
    bad_channels_share: float = Field(0.1, ge=0, le=1, title="Fraction of bad channels")
    bad_trials_share: float = Field(0.1, ge=0, le=1, title="Fraction of bad trials")

    def allows_dropped_frames(self, dropped_count: int, frame_count: int) -> bool:
        """Return whether a recording passes with `dropped_count` of `frame_count` frames."""
        max_fraction = min(self.dropped_frames_share, _MAX_DROPPED_FRAME_FRACTION)
        return dropped_count <= max_fraction * frame_count


class SignalQuality(StrEnum):
    """The quality class of one EEG channel."""

    GOOD = "good"
    FLAT = "flat"
    RAILED = "railed"
    MAINS = "mains"
    NOISY = "noisy"


class StreamHealth(BaseModel):
    """The periodic report of a bridge (the process that reads one device) on its stream."""

    samples: int = 0
    lost: int = 0
    # Measured against the LSL clock, once there are enough samples.
    rate_hz: float | None = None
    # The current fault, if any, and its start time.
    trouble: str = ""
    trouble_since_s: float = 0.0
    # Gaze: the fraction of the last seconds in which the eyes were tracked.
    seen_share: float | None = None
    # EEG: the quality of each channel in the last seconds.
    signals: dict[str, SignalQuality] = {}
    # Other values that the device reports, such as `battery_percent` and `link_percent`.
    readings: dict[str, float] = {}


def compute_spectrum(window_uv: Array, rate_hz: float) -> tuple[Array, Array]:
    """Return the frequencies and the power density (µV²/Hz) of `window_uv`, sampled at `rate_hz`.

    `window_uv` is (samples, channels). Each channel is detrended and tapered with a Hann window.
    """
    sample_count = len(window_uv)
    ramp = np.linspace(-1, 1, sample_count)
    centred = window_uv - window_uv.mean(axis=0)
    # A matrix product is avoided, since BLAS threads would busy-wait between calls.
    centred -= np.outer(ramp, np.einsum("t,tc->c", ramp, centred) / (ramp**2).sum())
    taper = np.hanning(sample_count)
    power = np.abs(np.fft.rfft(centred * taper[:, None], axis=0)) ** 2
    return np.fft.rfftfreq(sample_count, 1 / rate_hz), 2 * power / (rate_hz * (taper**2).sum())


def classify_signal_quality(
    window_uv: Array, rate_hz: float, limits: Limits
) -> list[SignalQuality]:
    """Classify each channel of `window_uv`, unfiltered EEG at `rate_hz`, by `limits`.

    `window_uv` is (samples, channels). A channel that contains NaN is flat.
    """
    is_non_finite = ~np.isfinite(window_uv).all(axis=0)
    window_uv = np.where(is_non_finite, 0, window_uv).astype(float)
    frequencies_hz, density = compute_spectrum(window_uv, rate_hz)

    def compute_band_rms_uv(low_hz: float, high_hz: float) -> Array:
        return np.sqrt(
            density[(low_hz <= frequencies_hz) & (frequencies_hz <= high_hz)].sum(axis=0)
            * frequencies_hz[1]
        )

    magnitude_uv = np.abs(window_uv)
    max_uv = magnitude_uv.max(axis=0)
    is_clipped = (magnitude_uv == max_uv).mean(axis=0) >= _MIN_RAILED_FRACTION
    is_flat = np.ptp(window_uv, axis=0) < _FLAT_UV
    is_railed = (is_clipped | is_flat) & (max_uv >= _MIN_RAIL_UV)
    # Line noise is at 50 Hz or at 60 Hz.
    mains_uv = np.maximum(compute_band_rms_uv(48, 52), compute_band_rms_uv(58, 62))
    faults = {
        SignalQuality.RAILED: is_railed | (magnitude_uv.min(axis=0) >= _OPEN_INPUT_UV),
        SignalQuality.FLAT: is_flat,
        SignalQuality.MAINS: mains_uv > limits.mains_uv,
        # Blinks are below both bands. Muscle activity dominates the upper one, where EEG is weak.
        SignalQuality.NOISY: (compute_band_rms_uv(5, 45) > limits.noise_uv)
        | (compute_band_rms_uv(20, 45) > limits.noise_uv / 5),
    }
    return [
        next((fault for fault, mask in faults.items() if mask[column]), SignalQuality.GOOD)
        for column in range(window_uv.shape[1])
    ]
