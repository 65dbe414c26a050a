"""Every XDF file of the outside data, compared with pyxdf. Each deliberate difference is numbered.

1. Timestamps that are not LSL's stay as sent. pyxdf extrapolates the clock offsets to them.
2. EEG timestamps are dejittered with the sample counter and between gaps. pyxdf fits one line
   across gaps of up to a second.
3. Auxiliary channels are omitted and listed. An unlabelled Unicorn has 8 electrodes. A channel
   named EOG is EOG, whatever type the header states.
4. Gaze is NaN where it is invalid, and its timestamps are dejittered only if that hides no loss.
5. A marker's label omits channels that hold a measurement, such as a timestamp.
6. Empty streams, and those that are not EEG, gaze or markers, are omitted and listed.
"""

import numpy as np
import pytest
import pyxdf

from external_data import EXTERNAL_DATA_DIRECTORY, get_external_data
from gazewave.formats.registry import describe_file, read_signals
from xdf_files import read_xdf

PATTERNS = ("*.xdf", "*.xdfz", "*.xdf.gz")
NAMES = sorted(
    path.relative_to(EXTERNAL_DATA_DIRECTORY).as_posix()
    for p in PATTERNS
    for path in EXTERNAL_DATA_DIRECTORY.rglob(p)
)
UNIX_TIME_S = 1e9


def load_streams(path, **options):
    return pyxdf.load_xdf(path, **options)[0]


def get_channels(stream, field):
    """Return the header's `field` for each channel of a pyxdf `stream`, or "" if it has none."""
    description = (stream["info"].get("desc") or [None])[0] or {}
    channels = ((description.get("channels") or [None])[0] or {}).get("channel") or []
    count = int(stream["info"]["channel_count"][0])
    return [(channel.get(field) or [""])[0] or "" for channel in channels] or [""] * count


@pytest.fixture(scope="module", params=NAMES or ["xdf"])
def loaded_file(request):
    """The path, gazewave's signals, and pyxdf's streams with their name, kind and dejittering."""
    path = get_external_data(request.param)
    streams = load_streams(path, dejitter_timestamps=False)
    unsynchronized = load_streams(path, dejitter_timestamps=False, synchronize_clocks=False)
    for stream, raw, dejittered, description in zip(
        streams, unsynchronized, load_streams(path), describe_file(path).streams, strict=True
    ):
        stream |= {"name": stream["info"]["name"][0], "kind": description.kind}
        stream["dejittered_s"] = dejittered["time_stamps"]
        assert (description.name, description.samples) == (stream["name"], len(raw["time_stamps"]))
        if len(raw["time_stamps"]) and raw["time_stamps"][0] > UNIX_TIME_S > raw["clock_times"][0]:
            # Difference 1.
            assert abs(stream["time_stamps"][0] - raw["time_stamps"][0]) > 1
            stream["time_stamps"] = stream["dejittered_s"] = raw["time_stamps"]
    return path, read_signals(path), streams


def select_streams(streams, kind):
    return [stream for stream in streams if stream["kind"] == kind and len(stream["time_stamps"])]


def test_read_xdf_samples_and_timestamps_equal_pyxdf(loaded_file):
    path, _, streams = loaded_file
    for stream, expected in zip(read_xdf(path), streams, strict=True):
        np.testing.assert_array_equal(stream.time_s, expected["time_stamps"])
        np.testing.assert_array_equal(stream.values, expected["time_series"])


def test_eeg_samples_types_and_timestamps_match_pyxdf(loaded_file):
    _, signals, streams = loaded_file
    expected_streams = {stream["name"]: stream for stream in select_streams(streams, "eeg")}
    assert {eeg.name for eeg in signals.eeg} == set(expected_streams)
    assert {s["name"] for s in streams if s["info"]["type"] == ["EEG"]} <= set(expected_streams)
    for eeg in signals.eeg:
        expected = expected_streams[eeg.name]
        labels, types = get_channels(expected, "label"), get_channels(expected, "type")
        if any(labels):
            columns = [[*map(str.lower, labels)].index(label.lower()) for label in eeg.labels]
        else:
            columns = list(range(8 if eeg.name.startswith("UN-") else len(labels)))
        assert {get_channels(expected, "unit")[c] for c in columns} <= {"", "microvolts"}
        np.testing.assert_array_equal(eeg.values_uv, expected["time_series"][:, columns].T)
        # Difference 3.
        assert eeg.kinds == tuple(
            "eog" if "EOG" in labels[column] else types[column].lower() or "eeg"
            for column in columns
        )
        for column in set(range(len(labels))) - set(columns):
            assert types[column] != "EEG"
            is_trigger = "trigger" in f"{labels[column]} {types[column]}".lower()
            assert is_trigger or any(
                w.startswith("Auxiliary") and labels[column] in w for w in signals.warnings
            )
        # Difference 2: our line is as near to the raw timestamps as pyxdf's.
        raw_s, dejittered_s = expected["time_stamps"], expected["dejittered_s"]
        assert (
            np.median(np.abs(eeg.time_s - raw_s)) < np.median(np.abs(dejittered_s - raw_s)) + 1e-3
        )
        if not any("irregular sampling rate" in warning for warning in signals.warnings):
            np.testing.assert_allclose(eeg.time_s, dejittered_s, atol=0.002, rtol=0)


def test_gaze_positions_and_timestamps_match_pyxdf(loaded_file):
    _, signals, streams = loaded_file
    expected_streams = {stream["name"]: stream for stream in select_streams(streams, "gaze")}
    assert {gaze.name for gaze in signals.gaze} == set(expected_streams)
    gaze_typed = {s["name"] for s in streams if s["info"]["type"][0] in ("Gaze", "gaze")}
    assert gaze_typed <= set(expected_streams)
    for gaze in signals.gaze:
        expected = expected_streams[gaze.name]
        channels = dict(
            zip(get_channels(expected, "label"), expected["time_series"].T, strict=True)
        )
        prefix = next((p for p in ("BPOG", "FPOG") if f"{p}X" in channels), "")
        # Difference 4.
        is_valid = channels.get(f"{prefix}V", 1) > 0
        for position, axis in ((gaze.x, "x"), (gaze.y, "y")):
            values = channels[prefix + axis.upper() if prefix else axis]
            np.testing.assert_array_equal(position, np.where(is_valid, values, np.nan))
        tolerance_s = 0.5 / gaze.rate_hz
        np.testing.assert_allclose(gaze.time_s, expected["time_stamps"], atol=tolerance_s, rtol=0)


def test_events_match_pyxdf(loaded_file):
    _, signals, streams = loaded_file
    expected = []
    for stream in select_streams(streams, "markers"):
        labels = [str(row[0]) for row in stream["time_series"]]
        expected += zip(stream["time_stamps"].tolist(), labels, strict=True)
        # Difference 5.
        is_multichannel = len(stream["time_series"][0]) > 1
        assert is_multichannel == any(f"labels of {stream['name']}" in w for w in signals.warnings)
    parts = [clock.signals for clock in signals.clocks] or [signals]
    events = [(event.onset_s, event.label) for part in parts for event in part.events]
    assert sorted(events) == sorted(expected)


def test_omitted_streams_are_reported(loaded_file):
    _, signals, streams = loaded_file
    # Difference 6.
    omitted = [s["name"] for s in streams if s["kind"] == "other" or not len(s["time_stamps"])]
    reported = [w.partition(" was not read: ")[0] for w in signals.warnings if "was not read" in w]
    assert reported == omitted
