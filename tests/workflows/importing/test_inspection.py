import contextlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from external_data import get_external_data
from gazewave import api
from gazewave.cli.main import main
from gazewave.core.marker import Marker
from gazewave.core.stream import Channel, StreamHeader, make_marker_header
from gazewave.recording.xdf_writer import XdfWriter
from imported_recordings import import_aligned_recording
from synthetic_scanpaths import make_entries, write_json_file

ALL_INDICES = np.arange(2500)


def write_xdf(path, indices=ALL_INDICES, true_hz=250, counter=False, events=(), simulated=False):
    channels = (Channel("Cz", "EEG"), Channel("n", "Counter" if counter else "EEG"))
    path.unlink(missing_ok=True)
    with XdfWriter(path) as writer:
        eeg = writer.add_stream(StreamHeader("amp", "EEG", channels, 250, "int32", simulated).xml)
        for block in np.array_split(indices, 10):
            writer.write(eeg, np.column_stack((block, block)), 100 + block / true_hz)
            writer.write_boundary()
        if events:
            texts = [[Marker(0, event, details).text] for event, details in events]
            markers = writer.add_stream(make_marker_header(simulated).xml)
            writer.write(markers, texts, np.arange(len(texts), dtype=float))
    return path


def test_inspect_json_has_documented_keys(tmp_path, capsys):
    assert main(["inspect", str(write_xdf(tmp_path / "no suffix")), "--json"]) == 0
    output = json.loads(capsys.readouterr().out)
    stream = {"name": "amp", "kind": "eeg", "channels": 2, "samples": 2500, "rate_hz": 250}
    stream |= {"duration_s": 9.996, "true_rate_hz": 250, "lost_samples": 0}
    assert [{key: s[key] for key in stream} for s in output.pop("streams")] == [
        pytest.approx(stream)
    ]
    assert output == dict.fromkeys(("trials", "fixations", "frames")) | {
        "format": "xdf",
        "warnings": [],
    }


@pytest.mark.parametrize(
    ("faults", "warning"),
    [
        ({"indices": np.delete(ALL_INDICES, np.s_[500:750])}, "amp lost 250 samples (10.0%)."),
        ({"indices": np.delete(ALL_INDICES, 900), "counter": True}, "amp lost 1 sample."),
        ({"true_hz": 100}, "amp states 250 Hz, but its true rate is 100.0 Hz."),
        ({"indices": ALL_INDICES[:0]}, "amp is empty."),
        ({"simulated": True}, "amp is simulated."),
    ],
)
def test_inspect_each_fault_gives_exactly_one_warning(tmp_path, faults, warning):
    assert api.inspect_file(write_xdf(tmp_path / "a.xdf", **faults)).warnings == [warning]


def test_inspect_counts_each_completed_trial_once(tmp_path):
    def make_trial_events(trial, practice=False, end_event="slide_off"):
        return [("slide_on", {"trial": trial, "practice": practice}), (end_event, {"trial": trial})]

    events = [
        *make_trial_events(9, True),
        *make_trial_events(1),
        *make_trial_events(2, end_event="paused"),
        ("slide_off", {}),
    ]
    events += [*make_trial_events(1), *make_trial_events(3), make_trial_events(4)[0]]
    assert api.inspect_file(write_xdf(tmp_path / "a.xdf", events=events)).trials == 2


def test_inspect_truncated_or_zeroed_file_reports_remaining_samples(tmp_path):
    path = write_xdf(tmp_path / "a.xdf")
    content = path.read_bytes()
    path.write_bytes(content[:-3000])
    truncated = api.inspect_file(path)
    assert truncated.streams[0].samples == 2335
    assert "truncated" in truncated.warnings[0] and "no footer" in truncated.warnings[1]
    path.write_bytes(content[:10_000] + bytes(100) + content[10_100:])
    assert "should have 2,500 samples, but only 2,250" in api.inspect_file(path).warnings[1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.lists(st.tuples(st.floats(0, 1), st.binary(min_size=1, max_size=8)), max_size=4))
def test_inspect_corrupted_file_gives_json_or_user_error(tmp_path, changes):
    path = write_xdf(tmp_path / "a.xdf", ALL_INDICES[:200], 50, True, [("slide_on", {"trial": 1})])
    content = bytearray(path.read_bytes())
    for fraction, noise in changes:
        offset = round(fraction * len(content))
        content[offset : offset + len(noise)] = noise
    path.write_bytes(content)
    with contextlib.suppress(api.GazewaveError):
        description = api.inspect_file(path)
        assert json.loads(json.dumps(description.to_json(), allow_nan=False))["format"] == "xdf"


@pytest.mark.parametrize(
    ("name", "streams", "expected_warnings"),
    [
        ("gtec/unicorn17_markers", [("markers", 1, 101), ("eeg", 17, 28771)], []),
        ("xdf/clock_resets", [("markers", 1, 175), ("eeg", 8, 27815)], ["lost", "true rate is 9"]),
        (
            "xdf/eego129_two_hosts",
            [("markers", 1, 0), ("markers", 1, 5), ("eeg", 129, 4009)],
            ["empty"],
        ),
        (
            "xdf/empty_streams",
            [("other", 1, 0), ("other", 1, 10), ("markers", 1, 1), ("markers", 1, 0)],
            ["empty", "empty"],
        ),
        (
            "xdf/gusbamp16_markers",
            [("markers", 1, 581), ("eeg", 16, 34320), ("markers", 1, 71)],
            ["no footer"],
        ),
        ("xdf/minimal", [("eeg", 3, 9), ("markers", 1, 9)], []),
    ],
)
def test_inspect_external_xdf_gives_expected_streams(name, streams, expected_warnings, tmp_path):
    description = api.inspect_file(get_external_data(f"{name}.xdf"))
    assert [(s.kind, s.channels, s.samples) for s in description.streams] == streams
    assert all(
        part in text for part, text in zip(expected_warnings, description.warnings, strict=True)
    )
    if any(stream.kind == "eeg" for stream in description.streams):
        trials = import_aligned_recording(
            tmp_path / "study", [get_external_data(f"{name}.xdf")]
        ).trials
        assert description.trials == (None if trials[0].trial.condition == "whole" else len(trials))
    else:
        assert description.trials is None


def test_inspect_scanpath_file_counts_each_trial_once(tmp_path):
    description = api.inspect_file(
        write_json_file(tmp_path / "a.json", make_entries() + make_entries()[:1])
    )
    assert (description.format, description.streams, description.trials, description.fixations) == (
        "scanpaths",
        [],
        12,
        48,
    )
    assert description.warnings == ["Listed again, and counted once: 1 trial."]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("a.xdf", "", "is empty"), ("a.xdf", "words", "as XDF"), ("a.doc", "words", "no format")],
)
def test_inspect_unsupported_file_gives_user_error(tmp_path, capsys, name, content, message):
    (tmp_path / name).write_text(content)
    assert main(["inspect", str(tmp_path / name), "--json"]) == 2
    output = capsys.readouterr()
    assert output.out == "" and message in output.err and name in output.err
