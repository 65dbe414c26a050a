"""Synthetic EEG with known content, and measures of how well it was cleaned."""

import mne
import numpy as np
from scipy import signal

from gazewave.analysis.eeg.cleaning.pipeline import clean_eeg
from gazewave.analysis.gaze.events import detect_eye_events
from gazewave.core.eeg_findings import Overrides
from gazewave.core.geometry import Screen
from gazewave.core.signals import Eeg, GazeSignal
from gazewave.devices.nautilus import MONTAGE
from gazewave.simulation import eeg as simulated_eeg
from gazewave.simulation.instrumented_participant import InstrumentedParticipant
from gazewave.study.settings.study import AnalysisSettings

SCREEN = Screen(1280, 720, 53, 30, 65)


def make_eeg(channels, rate_hz=250.0, lost_indices=()):
    """Return an `Eeg` of `channels`, which maps labels to µV, without `lost_indices`."""
    values_uv = np.array(list(channels.values()), float)
    retained_indices = np.delete(np.arange(values_uv.shape[1]), list(lost_indices))
    kinds = tuple(
        label[-3:].lower() if label.endswith(("EOG", "ECG")) else "eeg" for label in channels
    )
    gaps = np.flatnonzero(np.diff(retained_indices) > 1) + 1
    return Eeg(
        "amp",
        tuple(channels),
        kinds,
        rate_hz,
        retained_indices / rate_hz,
        values_uv[:, retained_indices],
        gaps,
    )


def run_cleaning(eeg, gaze=None, task_s=None, overrides=None, **changes):
    settings = AnalysisSettings(**changes)
    events = detect_eye_events(gaze, None, settings) if gaze else ()
    return clean_eeg(eeg, settings, task_s, gaze, events, overrides or Overrides())


def simulate_resting_recording(name, duration_s, bad_channels=None):
    """Return a simulated participant who looks around and blinks, with their EEG and gaze."""
    wired = InstrumentedParticipant(name, SCREEN, 0.0, bad_channels=bad_channels)
    (values_uv, time_s), eyes = (
        wired.eeg.read_until(duration_s),
        wired.camera.read_until(duration_s),
    )
    header = simulated_eeg.HEADER
    eeg = Eeg(header.name, header.labels, ("eeg",) * 64, 250.0, time_s, values_uv.T.copy())
    gaze = GazeSignal("GP3", 60, eyes.time_s, eyes.x.mean(axis=1), eyes.y.mean(axis=1), "fraction")
    return wired, eeg, gaze.to_pixels((1280, 720))


def compute_true_erp_uv(waves, label, good_labels, time_s):
    """Return `waves` at the channel `label`, under the average reference of `good_labels`."""
    names, total_uv = [name.lower() for name in MONTAGE], 0
    for wave in waves:
        field = simulated_eeg._compute_topography(wave.electrode, 0.05)
        weight = (
            field[names.index(label.lower())]
            - field[[names.index(good_label.lower()) for good_label in good_labels]].mean()
        )
        total_uv += (
            wave.amplitude_uv
            * weight
            * np.exp(-0.5 * ((time_s - wave.latency_s) / wave.width_s) ** 2)
        )
    return total_uv


def restore_components(clean):
    """Return a copy of `clean.raw` with the removed components added back."""
    is_removed, raw = [finding.removed for finding in clean.sources.findings], clean.raw.copy()
    sources_v = 1e-6 * clean.sources.sources_uv[is_removed].astype(float)
    for row, weights in zip(
        clean.good_rows, clean.sources.topographies[:, is_removed], strict=True
    ):
        raw[row, :] = raw.get_data([row]) + weights @ sources_v
    return raw


def _get_before_and_after_uv(clean, names):
    labels = [label for label in clean.good_labels if label.lower() in names]
    return 1e6 * restore_components(clean).get_data(labels), 1e6 * clean.raw.get_data(labels)


def _get_frontal_uv(clean):
    """Return Fp1 (or FPz) before removal, after removal, and before removal at 1–10 Hz."""
    has_fp1 = "fp1" in map(str.lower, clean.good_labels)
    (before_uv,), (after_uv,) = _get_before_and_after_uv(clean, ["fp1" if has_fp1 else "fpz"])
    slow_uv = mne.filter.filter_data(before_uv, clean.rate_hz, 1, 10, verbose="ERROR")
    return before_uv, after_uv, slow_uv


def measure_blink_reduction(clean):
    """Return the fractional drop in the mean blink's peak-to-peak amplitude within ±0.3 s.

    A blink is a peak above 80 µV.
    """
    (before_uv, after_uv, slow_uv), half_length = _get_frontal_uv(clean), round(0.3 * clean.rate_hz)
    peaks = signal.find_peaks(slow_uv[half_length:-half_length], 80, distance=clean.rate_hz / 2)[0]
    epoch_indices = peaks[:, None] + np.arange(2 * half_length)
    return 1 - np.ptp(after_uv[epoch_indices].mean(axis=0)) / np.ptp(
        before_uv[epoch_indices].mean(axis=0)
    )


def measure_alpha_ratio(clean, blink_free=False):
    """Return the power at 8–13 Hz over O1, Oz and O2 after removal, relative to before.

    If `blink_free`, only the 30% of seconds with the least frontal activity are used.
    """
    pair_uv, length = (
        np.array(_get_before_and_after_uv(clean, ("o1", "oz", "o2"))),
        round(clean.rate_hz),
    )
    if blink_free:
        sample_count = pair_uv.shape[-1] // length * length
        peak_to_peak_uv = np.ptp(
            _get_frontal_uv(clean)[2][:sample_count].reshape(-1, length), axis=1
        )
        pair_uv = pair_uv[..., :sample_count].reshape(2, -1, sample_count // length, length)
        pair_uv = pair_uv[:, :, peak_to_peak_uv <= np.quantile(peak_to_peak_uv, 0.3)]
    hz, density = signal.welch(pair_uv, clean.rate_hz, nperseg=length if blink_free else 2 * length)
    before, after = density[..., (hz >= 8) & (hz <= 13)].reshape(2, -1).sum(axis=1)
    return after / before
