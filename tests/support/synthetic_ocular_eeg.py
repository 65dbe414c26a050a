"""Simulated EEG and gaze with a known lag. This shares no code with Gazewave's simulator."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import mne
import numpy as np
from scipy import fft, signal, special

from gazewave.core.signals import Eeg, Event, GazeSignal
from gazewave.core.stream import Channel, StreamHeader, make_marker_header
from gazewave.recording.xdf_writer import XdfWriter

START_S = 5000.0
# Each electrode's angle from the top of the head and from the nose, in degrees.
CAP = {
    "Fp1": (90, -18), "Fp2": (90, 18), "C3": (45, -90), "C4": (45, 90), "F7": (90, -54),
    "F8": (90, 54), "O1": (90, -162), "O2": (90, 162), "Fz": (45, 0), "Cz": (0, 0),
    "Pz": (45, 180), "F3": (60, -39), "F4": (60, 39), "T7": (90, -90), "T8": (90, 90),
    "P3": (60, -141), "P4": (60, 141), "P7": (90, -126), "P8": (90, 126),
}  # fmt: skip


@dataclass(frozen=True)
class OcularScenario:
    """The parameters of one simulated recording."""

    seed: int = 0
    duration_s: float = 240.0
    lag_ms: float = 0.0
    drift_ppm: float = 0.0
    # `free`, `reading`, `stroop`, `cued` (a target jumps every 1.5 s) or `stare`.
    task: str = "free"
    # With the same seed, a different participant has the same trials at the same times.
    participant: int = 0
    blinks_per_s: float = 0.25
    skew: float = 0.0
    gaze_hz: float = 60.0
    noise_deg: float = 0.2
    jitter_ms: float = 0.0
    lost_fraction: float = 0.0
    gap_count: int = 0
    unit: str = "px"
    # The number of samples in the tracker's moving average.
    averaging_length: int = 1
    eeg_hz: float = 250.0
    channel_count: int = 19
    has_labels: bool = True
    eye_uv_per_deg: float = 5.0
    blink_uv: float = 150.0
    spike_uv: float = 10.0
    background_uv: float = 12.0
    mains_uv: float = 0.0
    offset_uv: float = 0.0
    # The corner in Hz and the order of the amplifier's causal filter.
    high_pass: tuple[float, int] | None = None
    bad_channel_count: int = 0
    reference: str = "far"


class EyeTimeSeries(NamedTuple):
    """The state of the eyes at 1 kHz, starting 2 s before the recording."""

    time_s: np.ndarray
    position_deg: np.ndarray
    lid_closure: np.ndarray
    is_pupil_hidden: np.ndarray
    # The position error that the tracker reports while the eyelid covers the pupil.
    droop_deg: np.ndarray
    spikes: np.ndarray
    responses: np.ndarray


def make_random_scenario(seed, **overrides):
    """Return a scenario with random hardware and task, and with `overrides` applied."""
    rng = np.random.default_rng([seed, 99])

    def choose_one(*choices):
        return choices[rng.integers(len(choices))]

    scenario = OcularScenario(
        seed=seed,
        lag_ms=rng.uniform(-250, 250),
        drift_ppm=rng.uniform(-100, 100),
        task=choose_one("free", "free", "reading", "stroop", "stroop", "cued"),
        blinks_per_s=rng.uniform(0.05, 0.5),
        skew=rng.uniform(0, 1),
        gaze_hz=choose_one(60.0, 60.0, 61.03),
        noise_deg=rng.uniform(0.05, 0.5),
        jitter_ms=choose_one(0, 1, 3),
        lost_fraction=choose_one(0, 0.01, 0.05),
        gap_count=choose_one(0, 0, 3),
        unit=choose_one("px", "fraction"),
        channel_count=choose_one(8, 19, 32, 64),
        has_labels=rng.random() < 0.7,
        eye_uv_per_deg=rng.uniform(3, 10),
        spike_uv=rng.uniform(0, 25),
        background_uv=rng.uniform(8, 20),
        mains_uv=choose_one(0, 20, 300),
        offset_uv=choose_one(0, 500, 150_000),
        high_pass=choose_one(None, None, (0.1, 1), (0.5, 2), (1.0, 1)),
        bad_channel_count=choose_one(0, 0, 1, 2),
        reference=choose_one("far", "average", "Cz", "Fp2"),
    )
    return replace(scenario, **overrides)


def simulate_eeg_and_gaze(scenario, background_eeg=None):
    """Return the EEG and gaze of `scenario`, with `background_eeg` in place of simulated noise."""
    eyes = simulate_eyes(scenario)
    return simulate_eeg(scenario, eyes, background_eeg), simulate_tracker(scenario, eyes)


def simulate_eyes(scenario):
    rng = np.random.default_rng([scenario.seed, scenario.participant, 1])
    time_s = np.arange(-2, scenario.duration_s + 2, 0.001)
    displacements, spikes = np.zeros((2, len(time_s), 2))
    lid, droop, responses = np.zeros((3, len(time_s)))
    is_pupil_hidden, position, next_allowed_s = np.zeros(len(time_s), bool), np.zeros(2), -1.0
    for onset_s, target in _generate_saccade_targets(scenario, rng):
        onset_s, step = max(onset_s, next_allowed_s), target - position
        if onset_s > scenario.duration_s:
            break
        amplitude = np.hypot(*step)
        length_s = (0.021 + 0.0022 * amplitude) * rng.lognormal(0, 0.1)
        window = slice(*np.searchsorted(time_s, (onset_s - 0.03, onset_s + 0.3)))
        elapsed_s = time_s[window] - onset_s
        progress = special.betainc(3, 3 + 2 * scenario.skew, (elapsed_s / length_s).clip(0, 1))
        displacements[window] += np.diff(progress, prepend=0)[:, None] * step
        # Biphasic at the start, and stronger on the side to which the eyes turn.
        spike = (0.002 - elapsed_s) / 0.005 * np.exp(0.5 - 0.5 * ((elapsed_s - 0.002) / 0.005) ** 2)
        spikes[window] += np.outer(
            spike * (amplitude / 5) ** 0.3, (1, 0.2 * step[0] / (amplitude + 1e-9))
        )
        responses[window] += np.exp(-0.5 * ((elapsed_s - length_s - 0.085) / 0.02) ** 2)
        position, next_allowed_s = target, onset_s + length_s + 0.08
    # Many blinks follow the end of a trial, and so have similar times in two participants.
    blinks_s = rng.uniform(
        0, scenario.duration_s, rng.poisson(scenario.blinks_per_s * scenario.duration_s)
    )
    if scenario.task == "stroop":
        ends_s = _make_trials(scenario)[0] + 2.5
        blinks_s[: len(ends_s)] = (ends_s + rng.gamma(4, 0.1, len(ends_s)))[: len(blinks_s)]
    for onset_s in blinks_s:
        window = slice(*np.searchsorted(time_s, (onset_s, onset_s + 0.9)))
        phase = (time_s[window] - onset_s) / rng.uniform(0.06, 0.1)
        closure = phase**2 * np.exp(2 - 2 * phase)
        lid[window] += closure * rng.uniform(0.7, 1.3)
        # The tracker is slow to find the pupil again.
        hidden_indices = np.flatnonzero(closure > 0.4)
        if len(hidden_indices):
            is_pupil_hidden[
                window.start + hidden_indices[0] : window.start
                + hidden_indices[-1]
                + rng.integers(60)
            ] = True
        droop[window] += 4 * closure
    return EyeTimeSeries(
        time_s, displacements.cumsum(axis=0), lid, is_pupil_hidden, droop, spikes, responses
    )


def simulate_tracker(scenario, eyes):
    rng = np.random.default_rng([scenario.seed, scenario.participant, 2])
    time_s = np.arange(rng.uniform(0, 0.02), scenario.duration_s, 1 / scenario.gaze_hz)
    x, y = (np.interp(time_s, eyes.time_s, axis_deg) for axis_deg in eyes.position_deg.T)
    deg = np.array([x, y + np.interp(time_s, eyes.time_s, eyes.droop_deg)])
    deg += rng.normal(0, scenario.noise_deg, deg.shape)
    deg = signal.lfilter(np.ones(scenario.averaging_length), scenario.averaging_length, deg)
    deg[:, np.interp(time_s, eyes.time_s, eyes.is_pupil_hidden) > 0.5] = np.nan
    deg[:, rng.random(len(time_s)) < scenario.lost_fraction] = np.nan
    is_retained = _make_gap_mask(scenario, time_s, rng)
    timestamps_s = START_S + time_s + scenario.lag_ms / 1000
    timestamps_s += 1e-6 * scenario.drift_ppm * (time_s - scenario.duration_s / 2)
    timestamps_s = np.sort(timestamps_s + rng.normal(0, scenario.jitter_ms / 1000, len(time_s)))
    x, y = deg[:, is_retained] * 40 + [[960], [540]]
    if scenario.unit == "fraction":
        x, y = x / 1920, y / 1080
    return GazeSignal(
        "simulated gaze",
        round(scenario.gaze_hz, -1),
        timestamps_s[is_retained],
        x,
        y,
        scenario.unit,
    )


def simulate_eeg(scenario, eyes, background_eeg=None):
    rng = np.random.default_rng([scenario.seed, scenario.participant, 3])
    rate_hz = background_eeg.rate_hz if background_eeg else scenario.eeg_hz
    time_s = np.arange(round(scenario.duration_s * rate_hz)) / rate_hz
    labels, positions = _make_electrodes(
        background_eeg.labels if background_eeg else range(scenario.channel_count), rng
    )
    if background_eeg:
        values = np.roll(background_eeg.values_uv, rng.integers(10**5), axis=1)[
            :, : len(time_s)
        ].copy()
    else:
        values = _simulate_background(scenario, positions, len(time_s), rng)
    horizontal_field, vertical_field = (
        _compute_ocular_field(positions, np.array(direction))
        for direction in ((1, 0, 0), (0, 0, -1))
    )
    lid_field = _compute_ocular_field(positions, np.array([0, 0.5, 0.85]))
    sources = (
        (scenario.eye_uv_per_deg * horizontal_field, eyes.position_deg[:, 0]),
        (scenario.eye_uv_per_deg * vertical_field, eyes.position_deg[:, 1]),
        (scenario.blink_uv * lid_field, eyes.lid_closure),
        (
            -scenario.spike_uv * _compute_ocular_field(positions, np.array([0, 1, 0])),
            eyes.spikes[:, 0],
        ),
        (scenario.spike_uv * horizontal_field, eyes.spikes[:, 1]),
        (8 * np.exp(3 * (-positions[:, 1] - 1)), eyes.responses),
    )
    for topography, source in sources:
        values += np.outer(topography, np.interp(time_s, eyes.time_s, source)).astype(values.dtype)
    mains = scenario.mains_uv * np.exp(2j * np.pi * rng.choice([49.97, 60.02]) * time_s)
    for row in values:
        row += (mains * rng.uniform(0.2, 1.5) * np.exp(1j * rng.normal(0, 0.4))).real
    if scenario.reference == "average":
        values -= values.mean(axis=0)
    elif scenario.reference in labels:
        values -= values[labels.index(scenario.reference)].copy()
    if scenario.high_pass:
        corner_hz, order = scenario.high_pass
        values = signal.sosfilt(
            signal.butter(order, corner_hz, "high", fs=rate_hz, output="sos"), values
        )
    values += rng.normal(0, scenario.offset_uv / 3, (len(values), 1))
    if scenario.bad_channel_count:
        values[0] = 187_500
    if (
        scenario.bad_channel_count > 1
    ):  # A loose electrode, which drifts into the rail and out again.
        values[4] = (values[4] + 30 * rng.standard_t(2, len(time_s)).cumsum()).clip(-3000, 3000)
    is_retained = _make_gap_mask(scenario, time_s, rng)
    if not scenario.has_labels:
        labels = [str(number + 1) for number in range(len(labels))]
    return Eeg(
        "simulated EEG",
        tuple(labels),
        ("eeg",) * len(labels),
        rate_hz,
        START_S + time_s[is_retained],
        values[:, is_retained].astype(np.float32),
        np.flatnonzero(np.diff(np.flatnonzero(is_retained)) > 1) + 1,
    )


def _make_trials(scenario):
    """Return each trial's onset, and the side of its correct response."""
    rng = np.random.default_rng([scenario.seed, 0])
    period_s = 1.5 if scenario.task == "cued" else rng.choice([5.0, 10.0])
    onsets_s = np.arange(1, scenario.duration_s, period_s)
    return onsets_s, rng.choice([-1, 1], len(onsets_s))


def _generate_saccade_targets(scenario, rng):
    now_s, position = 0.0, np.zeros(2)
    if scenario.task == "cued":
        for number, (onset_s, side) in enumerate(zip(*_make_trials(scenario), strict=True)):
            target = rng.normal((8 * side * (number % 2), 0), 0.4)
            yield onset_s + rng.normal(0.19, 0.025), target
        return
    if scenario.task == "stroop":
        onsets_s, sides = _make_trials(scenario)
        for onset_s, side in zip(onsets_s, sides, strict=True):
            yield onset_s + rng.normal(0.25, 0.04), rng.normal(0, (1.2, 0.2))
            answer_s = onset_s + 0.65 * rng.lognormal(0, 0.15)
            yield answer_s, rng.normal((0, 8 * side), 0.8)
            yield answer_s + rng.uniform(0.15, 0.3), rng.normal((0, 9 * side), 0.5)
            yield onset_s + 2.5 + rng.normal(0.25, 0.05), rng.normal(0, 0.5, 2)
            for after_s in np.arange(3.3, onsets_s[1] - onsets_s[0] - 0.6, 1.1):
                yield onset_s + after_s + rng.uniform(0, 0.6), rng.normal(0, 1.5, 2)
        return
    while True:
        now_s += 0.1 + rng.gamma(3, 0.4 if scenario.task == "stare" else 0.07)
        if scenario.task == "stare":
            position = rng.normal(0, 0.05, 2)
        elif scenario.task == "reading":
            line_ends = position[0] > 6
            step = (-13, 1.2 - 12 * (position[1] > 5)) if line_ends else (rng.normal(2, 0.8), 0)
            position = position + step
        else:
            amplitude, angle = np.exp(rng.uniform(0, np.log(15))), rng.uniform(0, 2 * np.pi)
            step = amplitude * np.array([np.cos(angle), np.sin(angle)])
            position = position + np.where(np.abs(position + step) > (15, 10), -step, step)
        yield now_s, position


def _make_electrodes(names, rng):
    """Return labels and unit positions (right, anterior, up). Those not in `CAP` are random."""
    labels, angles = [], []
    for number, name in enumerate(names):
        if not isinstance(name, str):
            name = list(CAP)[number] if number < len(CAP) else f"E{number}"
        labels.append(name)
        angles.append(CAP.get(name) or _get_angles_deg(name, rng))
    polar, azimuth = np.radians(angles).T
    return labels, np.column_stack(
        [np.sin(polar) * np.sin(azimuth), np.sin(polar) * np.cos(azimuth), np.cos(polar)]
    )


def _get_angles_deg(name, rng):
    if not name.startswith("E"):
        for label, position_m in _load_montage().items():
            if label.lower() == name.strip(".").lower():
                x, y, z = position_m - (0, -0.017, 0)
                return np.degrees(np.arctan2(np.hypot(x, y), z)), np.degrees(np.arctan2(x, y))
    return rng.uniform(15, 100), rng.uniform(-180, 180)


@cache
def _load_montage():
    return mne.channels.make_standard_montage("colin27_1005").get_positions()["ch_pos"]


def _compute_ocular_field(positions, direction):
    """Return the field of a dipole in each eye, relative to its maximum over `CAP`."""
    cap = _make_electrodes(CAP, None)[1]
    rays = np.vstack([cap, positions])[:, None] - [(-0.35, 0.75, -0.5), (0.35, 0.75, -0.5)]
    field = (rays @ direction / np.linalg.norm(rays, axis=2) ** 3).sum(axis=1)
    return field[len(cap) :] / np.abs(field[: len(cap)]).max()


def _simulate_background(scenario, positions, sample_count, rng):
    """Return 1/f and alpha sources, some frontal, plus independent noise in each channel."""
    size = fft.next_fast_len(sample_count, real=True)
    hz = fft.rfftfreq(size, 1 / scenario.eeg_hz)

    def make_noise(shape):
        white = rng.standard_normal(2 * len(hz), np.float32).view(np.complex64)
        series = fft.irfft(white * shape.astype(np.float32), size)[:sample_count]
        return series / series.std()

    pink = np.maximum(hz, 0.3) ** -rng.uniform(0.5, 0.85)
    alpha = np.exp(-0.5 * (hz - rng.uniform(9, 11)) ** 2)
    sources = rng.normal((0, 0, 0.3), 1, (24, 3))
    mixing = np.exp(4 * positions @ (sources.T / np.linalg.norm(sources, axis=1)))
    mixing *= scenario.background_uv / np.linalg.norm(mixing, axis=1, keepdims=True)
    source_signals = np.array([make_noise(alpha if number < 6 else pink) for number in range(24)])
    values = mixing.astype(np.float32) @ source_signals
    sensor_noise_uv = rng.uniform(0.15, 0.6) * scenario.background_uv
    for row in values:
        row += sensor_noise_uv * make_noise(pink + pink[np.searchsorted(hz, 30)])
    return values


def _make_gap_mask(scenario, time_s, rng):
    """Return a mask of `time_s` that is False in randomly placed gaps."""
    is_retained = np.ones(len(time_s), bool)
    for start_s in rng.uniform(5, scenario.duration_s - 10, scenario.gap_count):
        is_retained &= (time_s < start_s) | (time_s > start_s + rng.uniform(0.05, 5))
    return is_retained


def read_real_eeg(path):
    raw = mne.io.read_raw(path, preload=True, verbose="error")
    kinds = ("eeg",) * len(raw.ch_names)
    values_uv = raw.get_data().astype(np.float32) * 1e6
    return Eeg(path.name, tuple(raw.ch_names), kinds, raw.info["sfreq"], raw.times, values_uv)


def write_xdf(path, eeg=None, gaze=None, events=()):
    """Write `eeg`, `gaze` and `events` to `path`, as third-party LSL outlets would send them."""
    streams = []
    if eeg:
        channels = tuple(Channel(label, "EEG", "microvolts") for label in eeg.labels)
        streams.append(("EEG", channels, eeg, eeg.values_uv.T))
    if gaze:
        unit = "pixels" if gaze.unit == "px" else "normalized"
        channels = tuple(Channel(axis.lower(), f"Screen{axis}", unit, "both") for axis in "XY")
        streams.append(("Gaze", channels, gaze, np.column_stack([gaze.x, gaze.y])))
    with XdfWriter(path) as writer:
        for kind, channels, source, values in streams:
            header = StreamHeader(source.name, kind, channels, source.rate_hz, "float32", True)
            stream_id = writer.add_stream(header.xml)
            writer.write_clock_offset(stream_id, source.time_s[0], 0.0)
            for part in (slice(first, first + 500) for first in range(0, len(values), 500)):
                writer.write(stream_id, values[part].astype(np.float32), source.time_s[part])
        if events:
            stream_id = writer.add_stream(make_marker_header(simulated=True).xml)
            writer.write_clock_offset(stream_id, events[0].onset_s, 0.0)
            onsets_s = np.array([event.onset_s for event in events])
            writer.write(stream_id, [[event.label] for event in events], onsets_s)
    return path


def make_trigger_pair(seed, trial_count=40, is_same_session=True):
    """Return the EEG's and the tracker's triggers, and a function from gaze time to EEG time."""
    rng = np.random.default_rng([seed, 4])
    within_s = [(0.0,), (0.0, 0.5, 2.5)][rng.integers(2)]
    spread_s, jitter_s = rng.choice([0.5, 1, 4]), rng.choice([0.001, 0.017])
    offset_s, drift = rng.uniform(-1e4, 1e4), rng.uniform(-100e-6, 100e-6)
    label_format = rng.choice(["{}", "TTL {}", "pulse"])

    def make_session():
        onsets_s = np.cumsum(4 + rng.uniform(0, spread_s, trial_count))
        codes = rng.integers(1, 3, (trial_count, 1)) + 10 * np.arange(len(within_s))
        return np.add.outer(onsets_s, within_s).ravel(), codes.ravel()

    def make_events(time_s, codes, label):
        is_retained = rng.random(len(codes)) > 0.05
        events = [
            Event(onset_s, label.format(code))
            for onset_s, code in zip(time_s[is_retained], codes[is_retained], strict=True)
        ]
        extra_s = rng.uniform(time_s[0], time_s[-1], len(codes) // 10)
        return tuple(
            sorted(
                events + [Event(onset_s, label.format(rng.integers(90, 99))) for onset_s in extra_s]
            )
        )

    time_s, codes = make_session()
    eeg = make_events(time_s, codes, "Stimulus/S {:2}")
    if not is_same_session:
        time_s, codes = make_session()
    time_s = time_s * (1 + drift) + offset_s + rng.uniform(-0.5, 0.5, len(codes)) * jitter_s
    return (
        eeg,
        make_events(time_s, codes, label_format),
        lambda gaze_s: (gaze_s - offset_s) / (1 + drift),
    )
