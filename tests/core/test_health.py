import mne
import numpy as np
import pytest
import pyxdf
from hypothesis import given
from hypothesis import strategies as st

from external_data import get_external_data
from gazewave.core.electrodes import find_scalp_columns
from gazewave.core.health import Limits, classify_signal_quality, compute_spectrum
from gazewave.core.stream import Channel, StreamHeader


def classify_recording(name):
    """Return the channel names, and their quality classes with one row per 2 s window."""
    raw = mne.io.read_raw(get_external_data(name), verbose="error")
    values_uv = raw.get_data().T * 1e6
    rate_hz = raw.info["sfreq"]
    windows = np.split(values_uv, range(0, len(values_uv), int(2 * rate_hz)))[1:-1]
    signals = [classify_signal_quality(window, rate_hz, Limits()) for window in windows]
    return np.array(raw.ch_names), np.array(signals)


@given(
    st.integers(0, 10_000),
    st.sampled_from([128, 250, 500, 2000]),
    st.sampled_from([50, 60]),
    st.floats(-150_000, 150_000),
)
def test_signal_quality_detects_each_fault_at_any_rate_offset_and_drift(
    seed, rate_hz, mains_hz, offset_uv
):
    rng = np.random.default_rng(seed)
    time_s = np.arange(2 * rate_hz) / rate_hz
    eeg_uv = offset_uv + 500 * time_s + 30 * np.sin(20 * np.pi * time_s)
    eeg_uv += rng.normal(0, 5, len(time_s))
    cases = [
        ("good", eeg_uv),
        ("good", eeg_uv + 400 * np.exp(-(((time_s - 1) / 0.1) ** 2))),
        ("flat", 0 * eeg_uv),
        ("flat", np.nan * eeg_uv),
        ("railed", np.minimum(187_500, 187_000 + eeg_uv - offset_uv)),
        ("railed", np.full(len(time_s), -187_500)),
        ("mains", eeg_uv + 60 * np.sin(2 * np.pi * mains_hz * time_s)),
        ("noisy", eeg_uv + 60 * np.sin(2 * np.pi * 33 * time_s)),
    ]
    expected, columns = zip(*cases, strict=True)
    assert classify_signal_quality(np.column_stack(columns), rate_hz, Limits()) == list(expected)


def test_spectrum_of_sine_has_its_power():
    hz, density = compute_spectrum(10 * np.sin(2 * np.pi * 10 * np.arange(500) / 250)[:, None], 250)
    assert hz[density.argmax()] == 10 and density.sum() * hz[1] == pytest.approx(50, rel=0.01)


def test_signal_quality_of_clean_recordings_with_blinks_is_good():
    assert (classify_recording("eeg/eeglab_tutorial_32ch_raw.fif")[1] == "good").all()
    names, signals = classify_recording("eeg/bci2000_64ch_blinks.edf")
    bad = names[(signals != "good").mean(axis=0) > 0.25]
    # Only the jaw muscles' electrodes.
    assert set(bad) <= {"T7..", "T8..", "T9.."} and (signals == "good").mean() > 0.9


def test_signal_quality_detects_real_flat_and_railed_channels():
    names, signals = classify_recording("eeg/asalab/asalab_export_bv.vhdr")
    assert names[(signals == "flat").any(axis=0)].tolist() == ["M1", "M2", "HEOG", "VEOG"]
    _, signals = classify_recording("gtec/nautilus32/sub-01_ses-04_task-leftright_eeg.vhdr")
    assert np.flatnonzero((signals == "railed").all(axis=0)).tolist() == [2, 4, 8, 12, 15, 24, 31]
    streams, _ = pyxdf.load_xdf(get_external_data("gtec/unicorn17_markers.xdf"))
    open_inputs = max((stream["time_series"] for stream in streams), key=len)[5000:5500, 1:8]
    assert classify_signal_quality(open_inputs, 250, Limits()) == ["railed"] * 7


def test_scalp_columns_exclude_auxiliary_channels():
    channels = (
        Channel("Fz", "EEG", "V"),
        Channel("TP9", "", "-6"),
        *map(Channel, ("AccX", "sampleNumber", "STI 014", "VEOG")),
        Channel("x", "Misc"),
    )
    assert find_scalp_columns(StreamHeader("amp", "EEG", channels, 250, "float32")) == {
        0: 1e6,
        1: 1,
    }
