"""Compare detected eye events with those of human coders, eye trackers and the simulator."""

import numpy as np

from gazewave.core.geometry import Screen
from gazewave.core.signals import GazeSignal
from gazewave.simulation.camera import SimulatedCamera
from gazewave.simulation.participant import ParticipantTraits, SimulatedParticipant

LUND_SCREEN = Screen(1024, 768, 38, 30, 67)
LUND_PX_PER_DEG = LUND_SCREEN.screen_px_per_deg
SCREEN = Screen(1920, 1080, 53.1, 29.9, 65)
EVENT_CODES = {"fixation": 1, "saccade": 2, "pso": 3, "pursuit": 4, "blink": 5}


def make_gaze(time_s, x_px, y_px, **fields):
    rate_hz = 1 / np.median(np.diff(time_s)) if len(time_s) > 1 else 60
    return GazeSignal("gaze", rate_hz, time_s, x_px, y_px, "px", **fields)


def label_samples(events, time_s):
    """Return the Lund2013 code of the event at each of `time_s`, or 0 where there is none."""
    codes = np.zeros(len(time_s), int)
    for kind, onset_s, duration_s, *_ in events:
        first, end = np.searchsorted(time_s + 1e-6, (onset_s, onset_s + duration_s))
        codes[first:end] = EVENT_CODES[kind]
    return codes


def compute_kappa(codes, coder_codes, kind):
    """Return Cohen's kappa for `kind` against the rest, averaged over the coders' columns."""
    is_detected, is_coded = (
        codes[:, None] == EVENT_CODES[kind],
        coder_codes.reshape(len(codes), -1) == EVENT_CODES[kind],
    )
    expected_agreement = is_detected.mean() * is_coded.mean(0) + (1 - is_detected.mean()) * (
        1 - is_coded.mean(0)
    )
    return float(
        (((is_detected == is_coded).mean(0) - expected_agreement) / (1 - expected_agreement)).mean()
    )


def simulate_gaze(rate_hz, duration_s, extra_noise_deg=0.0, seed=0):
    """Return a simulated participant in free viewing, and their gaze in slide pixels."""
    participant = SimulatedParticipant(seed, SCREEN, 0, ParticipantTraits())
    eyes = SimulatedCamera(participant, seed, 0, rate_hz).read_until(duration_s)
    position_px = np.array(SCREEN.to_slide_px(eyes.x.mean(axis=1), eyes.y.mean(axis=1)))
    noise_deg = np.random.default_rng(seed).normal(0, extra_noise_deg, position_px.shape)
    return participant, make_gaze(eyes.time_s, *(position_px + noise_deg * SCREEN.slide_px_per_deg))


def get_spans_s(events, kind):
    spans = [
        (event.onset_s, event.onset_s + event.duration_s) for event in events if event.kind == kind
    ]
    return np.reshape(spans, (-1, 2))


def get_true_saccades_s(participant, min_deg):
    """Return the spans of the saccades of at least `min_deg` that are not near a blink."""
    saccades = np.array(participant.saccades)
    is_large = np.hypot(*np.diff(saccades[:, 2:], axis=0).T) >= min_deg * SCREEN.slide_px_per_deg
    spans = saccades[1:, :2][is_large]
    return spans[~find_overlaps(spans, np.array(participant.blinks), 0.05).any(axis=1)]


def find_fixation_jumps_s(gaze):
    """Return the spans between a GP3's fixations that are at least a tenth of the screen apart."""
    onset_s, duration_s, x, y, _ = np.array(
        [event[1:] for event in gaze.events if event.kind == "fixation"]
    ).T
    between_s = np.column_stack(((onset_s + duration_s)[:-1], onset_s[1:]))
    return between_s[np.hypot(np.diff(x), np.diff(y)) >= 0.1]


def find_overlaps(spans, reference_spans, tolerance_s=0.0):
    return (spans[:, :1] < reference_spans[:, 1] + tolerance_s) & (
        spans[:, 1:] > reference_spans[:, 0] - tolerance_s
    )
