import json

import numpy as np
import pytest
from scipy import signal

from gazewave.core.geometry import Screen
from gazewave.devices.nautilus import MONTAGE
from gazewave.simulation.instrumented_participant import InstrumentedParticipant
from recording_assertions import load_markers, load_streams


@pytest.fixture(scope="module")
def session(shared_demo):
    recording = shared_demo.list_recordings()[0]
    streams = load_streams(recording.directory)
    eeg = dict(zip(MONTAGE, streams["EEG"]["time_series"].T.astype(float), strict=True))
    return eeg, streams, json.loads(recording.ground_truth_file.read_text())


def test_the_spectrum_has_one_over_f_alpha_and_mains(session):
    eeg, _, truth = session
    hz, central = signal.welch(eeg["Cz"], 250, nperseg=1000)
    band = (hz >= 1) & (hz <= 25) & (np.abs(hz - 10) > 2.5)
    assert np.polyfit(np.log(hz[band]), np.log(central[band]), 1)[0] == pytest.approx(-1, abs=0.25)
    assert hz[hz > 30][central[hz > 30].argmax()] == 50
    occipital = signal.welch(eeg["Oz"], 250, nperseg=1000)[1]
    assert hz[hz > 4][occipital[hz > 4].argmax()] == pytest.approx(
        truth["eeg"]["alpha_hz"], abs=0.5
    )


def test_cardiac_artifact_has_a_left_right_gradient(session):
    eeg, streams, truth = session
    phase_s = (streams["EEG"]["time_stamps"] - truth["eeg"]["start_s"]) % truth["eeg"][
        "heartbeat_s"
    ]
    difference_uv = eeg["P10"] - eeg["P9"]
    assert difference_uv[np.abs(phase_s - 0.1) < 0.005].mean() - difference_uv.mean() > 15


def test_ocular_artifacts_match_the_simulated_gaze(session):
    eeg, streams, truth = session
    eeg_s, gaze_s = streams["EEG"]["time_stamps"], streams["Gaze"]["time_stamps"]
    y = streams["Gaze"]["time_series"][:, 1]
    frontal_uv, is_tracked = (
        np.interp(gaze_s, eeg_s, eeg["FPz"] - eeg["FPz"].mean()),
        np.isfinite(y),
    )
    assert np.corrcoef(frontal_uv[is_tracked], y[is_tracked])[0, 1] < -0.9
    blink_indices = np.searchsorted(
        gaze_s, [(b["start_s"] + b["end_s"]) / 2 for b in truth["blinks"][:-1]]
    )
    assert len(blink_indices) > 20
    assert not is_tracked[blink_indices].any()
    assert frontal_uv[blink_indices].mean() > 120


def test_participant_makes_some_errors_and_fixates_each_cross(shared_demo):
    error_count = sum(
        (trial["answer"] == "correct") != (trial["condition"] == "congruent")
        for recording in shared_demo.list_recordings()
        for trial in json.loads(recording.ground_truth_file.read_text())["trials"]
    )
    assert 1 <= error_count <= 12
    slides = [
        m
        for m in load_markers(shared_demo.list_recordings()[0].directory)
        if m["event"] == "slide_on"
    ]
    assert [slide["cross_confirmed"] for slide in slides] == [True] * 22


def test_simulated_eeg_is_independent_of_block_size():
    def generate_eeg(ends_s):
        simulator = InstrumentedParticipant("x", Screen(1280, 720, 53, 30, 65), 0.0)
        return np.concatenate([simulator.eeg.read_until(end_s)[0] for end_s in ends_s])

    np.testing.assert_allclose(generate_eeg(np.linspace(0, 12, 377)), generate_eeg([12]), atol=1e-3)
