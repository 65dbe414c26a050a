"""What is read from other programs' gaze, marker, status and auxiliary streams in XDF."""

import numpy as np
import pandas as pd
import pytest

from external_data import get_external_data
from gazewave import api
from gazewave.analysis.preprocessing.imported_recording import align_imported_files
from gazewave.core.gaze_channels import SCREEN_XY
from gazewave.core.marker import Marker
from gazewave.core.stream import make_marker_header
from gazewave.formats.registry import describe_file, read_signals
from gazewave.study.sourcedata.imported import ImportMetadata
from xdf_files import SentStream, make_stream, write_streams

TIME_S = 100 + np.arange(3000) / 100
ONSETS_S = 102 + 2 * np.arange(12)
SAMPLES = np.random.default_rng(0).normal(0, 10, (3000, 2))
EEG = make_stream("amp", "EEG", ["C3", "C4"], SAMPLES, TIME_S, 100)
STIMULI = make_stream("stim", "Markers", ["1"], [["go"], ["stop"]] * 6, ONSETS_S)


@pytest.fixture
def write_xdf(tmp_path):
    return lambda *streams: write_streams(tmp_path / "a.xdf", *streams)


def import_conditions(path, **settings):
    recording = align_imported_files([read_signals(path)], ImportMetadata(**settings))
    return [presentation.trial.condition for presentation in recording.trials]


def make_gazepoint_stream(*labels):
    """Return 3 fixations of 1 s, each valid from 0.05 s after its start, as FPOG is."""
    number, elapsed_s = np.repeat([1, 2, 3], 100), np.tile(np.arange(100) / 100, 3)
    channels = {
        "FPOGX": number / 4,
        "FPOGY": number / 8,
        "FPOGS": 49.0 + number,
        "FPOGD": elapsed_s,
        "FPOGID": number,
        "FPOGV": elapsed_s >= 0.05,
        "BPOGX": number / 4 + 0.01,
        "BPOGY": number / 8,
        "BPOGV": np.arange(300) != 150,
        "LPD": np.full(300, 20),
        "LPV": np.arange(300) != 10,
    }
    values = np.column_stack([channels[label] for label in labels])
    header = [(label, "gaze", "pixels" if label == "LPD" else "percent") for label in labels]
    return make_stream("GazepointEyeTracker", "gaze", header, values, TIME_S[:300], 100)


@pytest.mark.parametrize("extra_labels", [("FPOGS", "FPOGD", "FPOGID"), ("FPOGD",), ()])
def test_gazepoint_fpog_is_gaze_with_validity_and_fixations(write_xdf, extra_labels):
    path = write_xdf(make_gazepoint_stream("FPOGX", "FPOGY", *extra_labels, "FPOGV"))
    (gaze,) = read_signals(path).gaze
    assert (gaze.unit, np.isnan(gaze.x).sum(), gaze.x[50], gaze.y[250]) == (
        "fraction",
        15,
        0.25,
        0.375,
    )
    expected = [(99 + n, 0.99, n / 4, n / 8) for n in (1, 2, 3)] if extra_labels else []
    np.testing.assert_allclose([event[1:5] for event in gaze.events], expected, atol=1e-3)
    assert describe_file(path).fixations == (len(expected) or None)


def test_gazepoint_bpog_is_preferred_and_each_flag_masks_its_channels(write_xdf):
    labels = ["FPOGX", "FPOGY", "FPOGD", "FPOGV", "BPOGX", "BPOGY", "BPOGV", "LPD", "LPV"]
    (gaze,) = read_signals(write_xdf(make_gazepoint_stream(*labels))).gaze
    assert gaze.x[0] == 0.26 and np.flatnonzero(np.isnan(gaze.x)).tolist() == [150]
    assert gaze.pupil_unit == "px" and np.flatnonzero(np.isnan(gaze.pupil)).tolist() == [10, 150]
    assert len(gaze.events) == 3


def test_gazepoint_fpog_case_has_500_samples_and_5_fixations():
    path = get_external_data("cases/gazepoint_fpog.xdf")
    assert np.isfinite(read_signals(path).gaze[0].x).sum() == 500
    events = api.detect_fixations(path, screen_px=(1920, 1080)).events
    assert sum(event.kind == "fixation" for event in events) == 5


@pytest.mark.parametrize(
    ("lost_columns", "eye"), [([], "both"), ([2, 3], "right"), ([4, 5], "left")]
)
def test_gaze_with_a_combined_position_states_the_tracked_eye(write_xdf, lost_columns, eye):
    eyes = [
        (f"{e}_{a.lower()}", f"Screen{a}", "normalized", e) for e in ("left", "right") for a in "XY"
    ]
    values = np.full((10, 6), 0.5)
    values[:, lost_columns] = np.nan
    stream = make_stream("eye", "Gaze", [*SCREEN_XY, *eyes], values, TIME_S[:10], 100)
    assert read_signals(write_xdf(stream)).gaze[0].eye == eye


@pytest.mark.parametrize(
    ("make_row", "expected"),
    [
        (lambda label, index: [label, f"{2.25 * index:.3f}"], ["go", "stop"]),
        (lambda label, index: [str(index), label], ["go", "stop"]),
        (lambda label, index: ["stimulus", label, ""], ["stimulus, go", "stimulus, stop"]),
        (lambda label, index: [label, "0.5"], ["go, 0.5", "stop, 0.5"]),
    ],
)
def test_multichannel_markers_give_trials(write_xdf, make_row, expected):
    rows = [make_row(label, index) for index, (label,) in enumerate(STIMULI.values)]
    path = write_xdf(
        EEG, make_stream("stim", "Marker", "abc"[: len(rows[0])], rows, ONSETS_S, 1000)
    )
    assert import_conditions(path) == expected * 6
    assert import_conditions(path, trial_markers=("go", "stop")) == expected * 6


def test_numeric_multichannel_markers_omit_the_timestamp(write_xdf):
    rows = np.c_[[1, 2] * 6, ONSETS_S + 0.123]
    assert (
        import_conditions(write_xdf(EEG, make_stream("stim", "Markers", "ab", rows, ONSETS_S)))
        == ["1", "2"] * 6
    )


def test_two_channel_markers_case_has_12_trials():
    path = get_external_data("cases/two_channel_markers.xdf")
    assert import_conditions(path, trial_markers=("go", "stop")) == ["go", "stop"] * 6


@pytest.mark.parametrize(
    ("name", "stream_type", "label"),
    [("AmpStatus", "Markers", "ok"), ("cap", "Impedance", "Fp1 5k"), ("Response", "BCI", "ping")],
)
def test_status_stream_begins_trials_only_by_name(write_xdf, name, stream_type, label):
    path = write_xdf(
        EEG, STIMULI, make_stream(name, stream_type, ["1"], [[label]] * 12, ONSETS_S + 1)
    )
    assert import_conditions(path) == ["go", "stop"] * 6
    assert api.inspect_file(path).trials == 12
    assert import_conditions(path, trial_markers=(label,)) == [label] * 12


@pytest.mark.parametrize(
    ("name", "stream_type", "labels", "reason"),
    [
        ("amp-Impedances", "EEG", ["C3", "C4"], "impedances"),
        ("ContactQuality", "EEG", ["C3", "C4"], "contact quality"),
        ("impedance", "Markers", ["C3", "C4"], "impedances"),
        ("obci_eeg_aux", "EEG", ["1", "2"], "auxiliary"),
        ("extra", "EEG", ["AccX", "Battery"], "no electrode"),
        ("microphone", "Audio", ["1", "2"], "'Audio'"),
    ],
)
def test_auxiliary_stream_is_reported_and_not_read(write_xdf, name, stream_type, labels, reason):
    path = write_xdf(EEG, make_stream(name, stream_type, labels, SAMPLES, TIME_S, 100))
    signals = read_signals(path)
    assert [eeg.name for eeg in signals.eeg] == ["amp"] and not signals.events
    (warning,) = signals.warnings
    assert warning.startswith(f"{name} was not read") and reason in warning
    assert [stream.kind for stream in describe_file(path).streams] == ["eeg", "other"]


def test_empty_stream_and_auxiliary_channels_are_reported(write_xdf):
    eeg = make_stream("amp", "EEG", ["AF3", "CQ_AF3"], SAMPLES, TIME_S, 100)
    signals = read_signals(write_xdf(eeg, make_stream("eye", "Gaze", "xy", [], [])))
    assert signals.eeg[0].labels == ("AF3",)
    assert "CQ_AF3" in signals.warnings[0]
    assert signals.warnings[1] == "eye was not read: it has no samples."


@pytest.mark.parametrize(
    ("stream_type", "channels", "rows", "times_s"),
    [
        ("Markers", ["1"], [["BAD_muscle_start"], ["BAD_muscle_end"]], [105, 107.5]),
        ("Markers", ["label", "duration"], [["BAD_muscle", "2.5"]], [105]),
        ("Markers", ["label", ("duration", "", "ms")], [["BAD_muscle", "2500"]], [105]),
        ("annotations", ["BAD_muscle", "note"], [[2.5, 0]], [105]),
    ],
)
def test_bad_markers_become_bad_segments(write_xdf, stream_type, channels, rows, times_s):
    signals = read_signals(
        write_xdf(EEG, STIMULI, make_stream("marks", stream_type, channels, rows, times_s))
    )
    ((onset_s, label, duration_s),) = signals.eeg[0].bad_segments
    assert label == "BAD_muscle" and (onset_s, duration_s) == pytest.approx((105, 2.5), abs=1e-3)
    assert len(signals.events) == 12


def test_text_in_any_encoding_is_read_and_stays_distinct(write_xdf):
    labels = [["sch#n"], ["sch%n"], ["schän"], ["odd$"], ["odd!"]]
    eeg = make_stream(
        "amp$", "EEG", [("C3", "EEG", "~V"), ("Cä", "EEG", "uV")], SAMPLES, TIME_S, 100
    )
    path = write_xdf(eeg, make_stream("stim", "Markers", ["1"], labels, ONSETS_S[:5]))
    content = path.read_bytes()
    for old, new in (
        (b"sch#n", "schön".encode("cp1252")),
        (b"sch%n", "schün".encode("cp1252")),
        (b">~V<", ">µV<".encode("cp1252")),
        (b"odd$", b"odd\x81"),
        (b"odd!", b"odd\x8d"),
        (b"amp$", b"amp\x81"),
    ):
        content = content.replace(old, new)
    path.write_bytes(content)
    signals = read_signals(path)
    assert [e.label for e in signals.events] == ["schön", "schün", "schän", r"odd\x81", r"odd\x8d"]
    assert (signals.eeg[0].name, signals.eeg[0].labels) == (r"amp\x81", ("C3", "Cä"))
    assert "2 markers in an unknown text encoding" in signals.warnings[0]


def test_inspect_counts_trials_and_not_conditions(write_xdf):
    markers = [
        [Marker(0, event, {"trial": trial, "condition": "ab"[trial % 2]}).text]
        for trial in range(4)
        for event in ("slide_on", "slide_off")
    ]
    path = write_xdf(
        EEG, SentStream(make_marker_header(simulated=False), markers, ONSETS_S[:8] + 0.0)
    )
    assert describe_file(path).trials == len(read_signals(path).trials) == 4


def test_gazepoint_real_samples_give_the_fixations_of_its_own_export(write_xdf):
    samples = pd.read_csv(get_external_data("gazepoint/y2022_all_gaze.csv"))
    expected = pd.read_csv(get_external_data("gazepoint/y2022_fixations.csv"))
    labels = ["FPOGX", "FPOGY", "FPOGS", "FPOGD", "FPOGID", "FPOGV"]
    time_s = samples.filter(like="TIME(").iloc[:, 0].to_numpy()
    header = [(label, "gaze", "percent") for label in labels]
    stream = make_stream(
        "GazepointEyeTracker", "gaze", header, samples[labels].to_numpy(), time_s, 60
    )
    fixations = np.array([event[1:5] for event in read_signals(write_xdf(stream)).gaze[0].events])
    # Onsets follow the dejittered timestamps, so they agree to within half a sample.
    np.testing.assert_allclose(fixations[:, 0], expected["FPOGS"], atol=0.008)
    np.testing.assert_allclose(fixations[:, 1:], expected[["FPOGD", "FPOGX", "FPOGY"]])
