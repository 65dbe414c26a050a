"""Sample the simulated participant's eyes as an eye tracker's camera would."""

from typing import Any, NamedTuple

import numpy as np

from gazewave.core.geometry import Array
from gazewave.simulation.participant import SimulatedParticipant

# A research tracker with a high sampling rate also has much less noise than a GP3.
_NOISE_DEG = 0.15
_FAST_NOISE_DEG = 0.02
_MIN_FAST_RATE_HZ = 250
# The eyelid closure, from 0 to 1, at which the tracker loses the pupil.
_PUPIL_OCCLUSION_THRESHOLD = 0.15
_MEAN_PUPIL_MM = 3.8
_PUPIL_AMPLITUDE_MM = 0.2


class EyeSamples(NamedTuple):
    """Gaze in fractions of the screen, with one column per eye. Blinks are NaN."""

    time_s: Array
    x: Array
    y: Array
    pupil_mm: Array


class SimulatedCamera:
    """Samples a participant's gaze and pupil size at `rate_hz`, with measurement noise."""

    def __init__(
        self, participant: SimulatedParticipant, seed: int, start_s: float, rate_hz: float
    ) -> None:
        self._participant = participant
        self._start_s = start_s
        self.rate_hz = rate_hz
        self._rng = np.random.default_rng([seed, 2])
        self._sample_count = 0

    @property
    def next_sample_s(self) -> float:
        """The time of the next sample."""
        return self._start_s + self._sample_count / self.rate_hz

    def read_until(self, time_s: float) -> EyeSamples:
        """Return the samples up to `time_s` that have not been read yet."""
        # The 1e-6 keeps a sample that is due exactly at `time_s` despite rounding.
        due_count = int((time_s - self._start_s) * self.rate_hz + 1e-6) + 1
        elapsed_s = np.arange(self._sample_count, due_count) / self.rate_hz
        true_s = self._start_s + elapsed_s
        participant = self._participant
        if not len(true_s):
            return EyeSamples(true_s, np.empty((0, 2)), np.empty((0, 2)), true_s)
        self._sample_count = due_count
        noise_deg = _NOISE_DEG if self.rate_hz < _MIN_FAST_RATE_HZ else _FAST_NOISE_DEG
        # Shape (axis, sample, eye).
        noise_px = self._rng.normal(
            0, noise_deg * participant.screen.slide_px_per_deg, (2, len(true_s), 2)
        )
        noise_px[:, participant.compute_lid_closure(true_s) >= _PUPIL_OCCLUSION_THRESHOLD] = np.nan
        x, y = participant.screen.to_fraction(
            *(np.array(participant.compute_gaze_px(true_s))[..., None] + noise_px)
        )
        pupil_mm = _MEAN_PUPIL_MM + _PUPIL_AMPLITUDE_MM * np.sin(elapsed_s / 2)
        pupil_mm[np.isnan(x[:, 0])] = np.nan
        return EyeSamples(true_s, x, y, pupil_mm)

    def get_ground_truth(self) -> dict[str, Any]:
        """Return the sampling parameters: sample n was taken at `start_s + n / rate_hz`."""
        return {"start_s": self._start_s, "rate_hz": self.rate_hz, "samples": self._sample_count}
