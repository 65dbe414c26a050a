"""Read and check a recording with pyxdf alone, independently of gazewave's reader."""

import json

import numpy as np
import pyxdf

SHORT_SESSION_SETTINGS = {"trials": 4, "practice_trials": 1, "slide_s": 2.0, "gap_s": 0.3}


def load_parts(directory):
    """Return the streams by type for each part of the recording in `directory`."""
    options = {"synchronize_clocks": False, "dejitter_timestamps": False}
    return [
        {stream["info"]["type"][0]: stream for stream in pyxdf.load_xdf(path, **options)[0]}
        for path in sorted(directory.glob("recording_part-*.xdf"))
    ]


def load_streams(directory):
    """Return the streams by type of a recording that has one part."""
    (streams,) = load_parts(directory)
    return streams


def load_markers(directory, event=None):
    """Return the markers in time order, optionally only those of `event`."""
    timed_texts = {
        (time_s, text)
        for part in load_parts(directory)
        for time_s, (text,) in zip(
            *map(part["Markers"].get, _TIMESTAMP_AND_VALUE_KEYS), strict=True
        )
    }
    markers = [{"time_s": time_s, **json.loads(text)} for time_s, text in sorted(timed_texts)]
    return [marker for marker in markers if event in (None, marker["event"])]


def load_journal(directory):
    """Return the entries of the recording's journal."""
    return [json.loads(line) for line in (directory / "journal.jsonl").read_text().splitlines()]


def get_channel(stream, label):
    """Return the values of the channel `label` of `stream`."""
    channels = stream["info"]["desc"][0]["channels"][0]["channel"]
    return stream["time_series"][:, [entry["label"][0] for entry in channels].index(label)]


def assert_stream_complete(stream, markers):
    """Assert that `stream` has every sample from before the first to after the last marker."""
    assert set(np.diff(get_channel(stream, "counter"))) == {1}
    assert stream["time_stamps"][0] < markers[0]["time_s"]
    assert stream["time_stamps"][-1] > markers[-1]["time_s"]
    assert int(stream["footer"]["info"]["sample_count"][0]) == len(stream["time_stamps"])
    assert stream["clock_times"]


def assert_every_marker_was_recorded(directory):
    """Assert that the XDF file has the same markers as the journal."""
    journal_markers = [
        (entry["time_s"], entry["event"])
        for entry in load_journal(directory)
        if entry["entry"] == "marker"
    ]
    assert [(marker["time_s"], marker["event"]) for marker in load_markers(directory)] == sorted(
        journal_markers
    )


def assert_recording_complete(directory):
    """Assert that no EEG sample, gaze sample or marker is missing."""
    streams = load_streams(directory)
    assert np.isfinite(streams["EEG"]["time_series"][:, :64]).all()
    for kind in ("EEG", "Gaze"):
        assert_stream_complete(streams[kind], load_markers(directory))
    assert_every_marker_was_recorded(directory)


_TIMESTAMP_AND_VALUE_KEYS = ("time_stamps", "time_series")
