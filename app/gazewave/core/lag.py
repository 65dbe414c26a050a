"""The lag of gaze timestamps relative to EEG timestamps, as measured from the signals."""

from gazewave.core.formatting import format_count
from gazewave.core.geometry import Array
from gazewave.core.settings import Settings
from gazewave.core.signals import Correction

# The pupil is lost at no fixed phase of the blink artifact in the EEG.
BLINK_UNCERTAINTY_MS = 100


class LagWindow(Settings):
    """The lag in one time window of the recording, estimated from that window alone."""

    time_s: float
    lag_ms: float
    uncertainty_ms: float


class Lag(Settings):
    """A lag and drift estimate. Uncertainties are half of a 95% interval, times are in EEG time."""

    # Positive if gaze timestamps are later than EEG timestamps. It applies at `at_s`, the
    # recording's midpoint.
    lag_ms: float | None = None
    # Positive if the lag increases.
    drift_ppm: float | None = None
    # Why `lag_ms` or `drift_ppm` is None.
    reason: str = ""
    at_s: float | None = None
    # The start of the interval that has both EEG and gaze.
    start_s: float = 0.0
    lag_uncertainty_ms: float | None = None
    drift_uncertainty_ppm: float | None = None
    saccades: int = 0
    # The estimate of each time window, in chronological order.
    stretches: tuple[LagWindow, ...] = ()
    # Set only if saccades give no estimate. It is too imprecise for a correction.
    blink_lag_ms: float | None = None

    def compute_drift_ms[Time: (float, Array)](self, elapsed_s: Time) -> Time:
        """Return the change of the lag over `elapsed_s`. It is 0 without a drift estimate."""
        # A drift in ppm times seconds is in microseconds.
        return (self.drift_ppm or 0) * elapsed_s / 1000

    @property
    def text(self) -> str:
        """The estimate as a sentence."""
        if self.lag_ms is None:
            return f"The lag between EEG and gaze cannot be estimated: {self.reason}"
        drift = "a drift that cannot be estimated"
        if self.drift_ppm is not None:
            drift = f"a drift of {self.drift_ppm:+z.0f} ± {self.drift_uncertainty_ppm:.0f} ppm"
        return (
            f"Gaze timestamps are {abs(self.lag_ms):.1f} ± {self.lag_uncertainty_ms:.1f} ms "
            f"{'earlier' if self.lag_ms < 0 else 'later'} than EEG, with {drift}, "
            f"from {format_count(self.saccades, 'saccade')}."
        )

    @property
    def correction(self) -> Correction | None:
        """The correction that maps gaze timestamps to the EEG clock."""
        if self.lag_ms is None or self.at_s is None:
            return None
        drift_ppm = self.drift_ppm or 0.0
        return Correction(
            method="signals",
            text=self.text,
            offset_s=-self.lag_ms / 1000,
            drift_ppm=-drift_ppm / (1 + 1e-6 * drift_ppm),
            at_s=self.at_s + self.lag_ms / 1000,
        )
