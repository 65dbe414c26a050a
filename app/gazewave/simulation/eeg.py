"""Generate the simulated participant's EEG incrementally, in µV on the g.Nautilus montage."""

import bisect
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

import mne
import numpy as np
from scipy import signal

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.stream import Channel, StreamHeader
from gazewave.devices.nautilus import MONTAGE, RATE_HZ
from gazewave.protocols.scene import CENTRE_PX
from gazewave.simulation.participant import SimulatedParticipant

HEADER = StreamHeader(
    name="g.Nautilus (simulated)",
    type="EEG",
    channels=tuple(Channel(label, "EEG", "microvolts") for label in MONTAGE),
    rate_hz=RATE_HZ,
    format="float32",
    simulated=True,
    manufacturer="gazewave",
    model="g.Nautilus stand-in",
)


class ErpComponent(NamedTuple):
    """A Gaussian deflection, largest at `electrode`, that follows the event kinds in `after`.

    `width_s` is its standard deviation. The kinds are those of `DisplayChange`.
    """

    name: str
    electrode: str
    latency_s: float
    width_s: float
    amplitude_uv: float
    after: tuple[str, ...]


_STIMULUS_KINDS = ("slide", "incongruent")
ERP_COMPONENTS = (
    ErpComponent("P1", "Oz", 0.10, 0.018, 6.0, ("", *_STIMULUS_KINDS)),
    ErpComponent("N1", "Oz", 0.17, 0.025, -8.0, ("", *_STIMULUS_KINDS)),
    ErpComponent("P3", "Pz", 0.36, 0.070, 9.0, _STIMULUS_KINDS),
    ErpComponent("N450", "FCz", 0.45, 0.050, -5.0, ("incongruent",)),
)
# Time-locked to the end of each saccade.
LAMBDA_RESPONSE = ErpComponent("lambda", "Oz", 0.09, 0.02, 5.0, ("fixation",))
MAINS_HZ = 50.0
ChannelFault = Literal["flat", "railed", "missing", "noisy", "mains", "drifting"]
_RAIL_UV = 187_500
_NOISY_UV = 40
_BAD_MAINS_UV = 150
_DRIFT_UV = 120
_SOURCE_COUNT = 24
# First-order low-pass filters with log-spaced corner frequencies sum to 1/f between the outer two.
_CORNERS_HZ = (0.1, 0.4, 1.6, 6.4, 25.6)
_BACKGROUND_UV = 9
_SENSOR_UV = 1.5
_ALPHA_UV = 12
_HEART_UV = 12
_MAINS_UV = 4
_BLINK_UV = 160
_ELECTRODE_OFFSET_SD_UV = 300
_ALPHA_HALF_BANDWIDTH_HZ = 0.4
_HEAD_RADIUS_M = 0.08
# How long after its event each response is computed.
_ERP_DURATION_S = 1
_LAMBDA_DURATION_S = 0.25
# The electro-oculogram of upward and rightward gaze.
_UP_UV_PER_DEG = 5.0
_RIGHT_UV_PER_DEG = 4.0


@cache
def _load_positions_m() -> Array:
    positions = mne.channels.make_standard_montage("colin27_1005").get_positions()["ch_pos"]
    by_name = {name.lower(): position for name, position in positions.items()}
    return np.array([by_name[label.lower()] for label in MONTAGE])


def _compute_topography(electrode: str, spread_m: float = 0.05) -> Array:
    """Return each electrode's weight: a Gaussian with SD `spread_m`, centred on `electrode`."""
    distance_m = np.linalg.norm(
        _load_positions_m() - _load_positions_m()[MONTAGE.index(electrode)], axis=1
    )
    return np.exp(-0.5 * (distance_m / spread_m) ** 2)


class _ColouredNoise:
    """Filtered white noise of unit variance that is continuous from block to block.

    The filter has one `pole`: a real one gives low-pass noise, and a complex one an oscillation.
    """

    def __init__(self, pole: complex, column_count: int, rng: np.random.Generator) -> None:
        self._pole = pole
        self._rng = rng
        self._state = rng.standard_normal((1, column_count)) * pole

    def generate_samples(self, count: int) -> Array:
        """Return the next `count` rows."""
        white = self._rng.standard_normal((count, self._state.shape[1]))
        gain = np.sqrt(1 - abs(self._pole) ** 2)
        noise, self._state = signal.lfilter([gain], [1, -self._pole], white, axis=0, zi=self._state)
        return noise.real * (np.sqrt(2) if self._pole.imag else 1)


class SimulatedEeg:
    """EEG with 1/f background, alpha, ERPs, and ocular, cardiac and line-noise artifacts."""

    def __init__(
        self,
        participant: SimulatedParticipant,
        seed: int,
        start_s: float,
        bad_channels: Mapping[str, ChannelFault] | None = None,
    ) -> None:
        self._bad_channels = dict(bad_channels or {})
        for label, fault in self._bad_channels.items():
            if label not in MONTAGE or fault not in get_args(ChannelFault):
                raise GazewaveError(
                    f"{label} cannot be made {fault}. Choose an electrode of the g.Nautilus and "
                    f"one of {', '.join(get_args(ChannelFault))}."
                )
        # A separate generator, so that the other channels are the same with and without faults.
        self._fault_rng = np.random.default_rng([seed, 1, 1])
        self._drift = _ColouredNoise(
            np.exp(-2 * np.pi / RATE_HZ), len(self._bad_channels), self._fault_rng
        )
        self._participant = participant
        self._start_s = start_s
        self.sample_count = 0
        rng, self._sensor_rng, alpha_rng, *rngs = np.random.default_rng([seed, 1]).spawn(8)
        self._alpha_hz = rng.uniform(9.3, 10.7)
        self._heartbeat_period_s = rng.uniform(0.75, 1.0)
        self._background = [
            _ColouredNoise(np.exp(-2 * np.pi * corner_hz / RATE_HZ), _SOURCE_COUNT, noise_rng)
            for corner_hz, noise_rng in zip(_CORNERS_HZ, rngs, strict=True)
        ]
        self._alpha = _ColouredNoise(
            np.exp(2 * np.pi * (1j * self._alpha_hz - _ALPHA_HALF_BANDWIDTH_HZ) / RATE_HZ),
            column_count=1,
            rng=alpha_rng,
        )
        mixing = np.array(
            [
                _compute_topography(str(electrode))
                for electrode in rng.choice(MONTAGE, _SOURCE_COUNT, replace=False)
            ]
        )
        self._mixing = mixing / np.linalg.norm(mixing, axis=0) / np.sqrt(len(_CORNERS_HZ))
        self._offset_uv = rng.normal(0, _ELECTRODE_OFFSET_SD_UV, len(MONTAGE))
        # One row for each source of `_generate_sources`.
        self._topographies_uv = np.array(
            [
                _ALPHA_UV * _compute_topography("Oz", spread_m=0.06),
                _HEART_UV * _load_positions_m()[:, 0] / _HEAD_RADIUS_M,
                _MAINS_UV * rng.uniform(0.3, 1.7, len(MONTAGE)),
                _BLINK_UV * _compute_topography("FPz"),
                _UP_UV_PER_DEG * _compute_topography("FPz"),
                _RIGHT_UV_PER_DEG * (_compute_topography("F10") - _compute_topography("F9")),
                *(
                    component.amplitude_uv * _compute_topography(component.electrode)
                    for component in (*ERP_COMPONENTS, LAMBDA_RESPONSE)
                ),
            ]
        )

    def read_until(self, time_s: float) -> tuple[Array, Array]:
        """Return the unread samples up to `time_s` in µV (sample_count, 64), and their times."""
        due_count = max(self.sample_count, int((time_s - self._start_s) * RATE_HZ) + 1)
        timestamps_s = self._start_s + np.arange(self.sample_count, due_count) / RATE_HZ
        self.sample_count = due_count
        if not len(timestamps_s):
            return np.empty((0, len(MONTAGE)), np.float32), timestamps_s
        background = np.sum(
            [noise.generate_samples(len(timestamps_s)) for noise in self._background], axis=0
        )
        samples_uv = (
            _BACKGROUND_UV * background @ self._mixing
            + self._generate_sources(timestamps_s) @ self._topographies_uv
            + self._sensor_rng.normal(
                self._offset_uv, _SENSOR_UV, (len(timestamps_s), len(MONTAGE))
            )
        )
        if self._bad_channels:
            self._apply_channel_faults(samples_uv, timestamps_s)
        return samples_uv.astype(np.float32), timestamps_s

    def get_ground_truth(self) -> dict[str, Any]:
        """Return the parameters of the simulation, for `truth.json`."""
        return {
            "start_s": self._start_s,
            "samples": self.sample_count,
            "alpha_hz": self._alpha_hz,
            "heartbeat_s": self._heartbeat_period_s,
            "mains_hz": MAINS_HZ,
            "evoked": [component._asdict() for component in ERP_COMPONENTS],
            "fixation_related": LAMBDA_RESPONSE._asdict(),
            "bad_channels": self._bad_channels,
        }

    def _apply_channel_faults(self, samples_uv: Array, time_s: Array) -> None:
        drifts = self._drift.generate_samples(len(time_s)).T
        for (label, fault), drift in zip(self._bad_channels.items(), drifts, strict=True):
            channel_uv = samples_uv[:, MONTAGE.index(label)]
            match fault:
                case "flat" | "railed" | "missing":
                    channel_uv[:] = {"flat": 0, "railed": _RAIL_UV, "missing": np.nan}[fault]
                case "noisy":
                    channel_uv += self._fault_rng.normal(0, _NOISY_UV, len(time_s))
                case "mains":
                    channel_uv += _BAD_MAINS_UV * np.sin(
                        2 * np.pi * MAINS_HZ * (time_s - self._start_s)
                    )
                case "drifting":
                    channel_uv += _DRIFT_UV * drift

    def _generate_sources(self, time_s: Array) -> Array:
        participant = self._participant
        x_px, y_px = participant.compute_gaze_px(time_s)
        since_beat_s = (time_s - self._start_s) % self._heartbeat_period_s
        return np.column_stack(
            [
                self._alpha.generate_samples(len(time_s)),
                # The R and T waves of the ECG.
                _compute_gaussian(since_beat_s, peak_s=0.1, width_s=0.012)
                + 0.25 * _compute_gaussian(since_beat_s, peak_s=0.35, width_s=0.04),
                np.sin(2 * np.pi * MAINS_HZ * (time_s - self._start_s)),
                participant.compute_lid_closure(time_s),
                (CENTRE_PX[1] - y_px) / participant.screen.slide_px_per_deg,
                (x_px - CENTRE_PX[0]) / participant.screen.slide_px_per_deg,
                *(self._compute_evoked_response(component, time_s) for component in ERP_COMPONENTS),
                self._compute_lambda_response(time_s),
            ]
        )

    def _compute_lambda_response(self, time_s: Array) -> Array:
        saccades = self._participant.saccades
        waveform = np.zeros(len(time_s))
        # Saccade 0 only sets the initial gaze position.
        first_index = max(
            1,
            bisect.bisect(
                saccades, time_s[0] - _LAMBDA_DURATION_S, key=lambda saccade: saccade.end_s
            ),
        )
        for saccade in saccades[first_index:]:
            window = slice(
                *np.searchsorted(time_s, (saccade.end_s, saccade.end_s + _LAMBDA_DURATION_S))
            )
            waveform[window] += _compute_gaussian(
                time_s[window] - saccade.end_s, LAMBDA_RESPONSE.latency_s, LAMBDA_RESPONSE.width_s
            )
        return waveform

    def _compute_evoked_response(self, component: ErpComponent, time_s: Array) -> Array:
        events = self._participant.display_changes
        waveform = np.zeros(len(time_s))
        first_index = bisect.bisect(
            events, time_s[0] - _ERP_DURATION_S, key=lambda event: event.time_s
        )
        for event in events[first_index:]:
            if event.kind in component.after:
                window = slice(
                    *np.searchsorted(time_s, (event.time_s, event.time_s + _ERP_DURATION_S))
                )
                waveform[window] += _compute_gaussian(
                    time_s[window] - event.time_s, component.latency_s, component.width_s
                )
        return waveform


def _compute_gaussian(time_s: Array, peak_s: float, width_s: float) -> Array:
    return np.exp(-0.5 * ((time_s - peak_s) / width_s) ** 2)
