"""Segments and channels that an EEG file marks as bad."""

import mne
import numpy as np
import pytest

import synthetic_eeg as synthetic
from gazewave.formats.registry import read_signals

VALUES = synthetic.make_microvolts()


def write_annotated(directory, suffix, label, duration_s):
    """Write a file with the two default events and an annotation `label` at 1 s."""
    path = directory / f"a{suffix}"
    if suffix == ".fif":
        raw = synthetic.make_raw(VALUES)
        raw.annotations.append(1, duration_s, label)
        raw.save(path, verbose="ERROR")
        return path
    if suffix == ".set":
        return synthetic.write_eeglab(
            path, VALUES, extra_markers=[(label, 251.0, 250.0 * duration_s)]
        )
    return synthetic.write_edf(
        path, VALUES, annotations=f"+1\x15{duration_s}\x14{label}\x14\0".encode()
    )


def get_labels(signals):
    return [event.label.rpartition("/")[2] for event in signals.events]


def get_bad_segments(signals):
    return [
        (round(onset_s, 6), label, round(duration_s, 6))
        for onset_s, label, duration_s in signals.eeg[0].bad_segments
    ]


@pytest.mark.parametrize("suffix", [".fif", ".edf", ".bdf", ".set"])
@pytest.mark.parametrize(
    ("label", "duration_s"),
    [("BAD_muscle", 0.5), ("bad blink", 0.5), ("Bad", 0.5), ("bad_pop", 0), ("impedance", 0.5)],
)
def test_bad_annotation_is_a_bad_segment_and_no_event(tmp_path, suffix, label, duration_s):
    signals = read_signals(write_annotated(tmp_path, suffix, label, duration_s))
    assert get_labels(signals) == ["go", "stop"]
    assert get_bad_segments(signals) == [(1, label, duration_s)]
    assert signals.warnings == (f"The file marks 1 segment as bad: {label} (1).",)


@pytest.mark.parametrize("label", ["bad", "badger", "high_impedance"])
def test_instantaneous_stimulus_with_similar_name_is_an_event(tmp_path, label):
    signals = read_signals(write_annotated(tmp_path, ".fif", label, 0))
    assert get_labels(signals) == ["go", label, "stop"]
    assert signals.warnings == ()


def test_edf_boundary_is_an_instantaneous_bad_segment(tmp_path):
    signals = read_signals(write_annotated(tmp_path, ".edf", "boundary", 2))
    assert get_labels(signals) == ["go", "stop"]
    assert get_bad_segments(signals) == [(1, "boundary", 0)]


@pytest.mark.parametrize(
    "marker",
    ["Bad Interval,", "Bad Interval,Bad Min-Max", "Comment,BAD_muscle", "Comment,Impedance"],
)
def test_brainvision_bad_marker_is_a_bad_segment_and_no_event(tmp_path, marker):
    path = synthetic.write_brainvision(
        tmp_path / "a.vhdr", VALUES, extra_markers=[f"{marker},251,125,0"]
    )
    signals = read_signals(path)
    assert get_labels(signals) == ["go", "stop"]
    assert get_bad_segments(signals) == [(1, marker.replace(",", "/"), 0.5)]


def test_brainvision_bad_interval_across_a_pause_ends_at_its_last_sample(tmp_path):
    markers = ["New Segment,,501,1,0,20260105143100000000", "Bad Interval,,251,500,0"]
    signals = read_signals(
        synthetic.write_brainvision(tmp_path / "a.vhdr", VALUES, extra_markers=markers)
    )
    assert get_bad_segments(signals) == [(1, "Bad Interval/", 60)]


@pytest.mark.parametrize(
    "marker",
    [
        "SyncStatus,Sync On",
        "Comment,Impedance",
        "Stimulus,0\\1 Impedance",
        "Comment,actiCAP Data On",
    ],
)
def test_brainvision_status_marker_is_listed_and_no_event(tmp_path, marker):
    markers = [f"{marker},{position},1,0" for position in range(1, 1000, 100)]
    signals = read_signals(
        synthetic.write_brainvision(tmp_path / "a.vhdr", VALUES, extra_markers=markers)
    )
    assert get_labels(signals) == ["go", "stop"]
    assert get_bad_segments(signals) == []
    assert "(10)" in signals.warnings[0]


def test_brainvision_channel_marked_bad_throughout_is_a_bad_channel(tmp_path):
    markers = ["Bad Interval,,1,1000,2", "Bad Interval,,251,50,1", "Bad Interval,,251,50,3"]
    signals = read_signals(
        synthetic.write_brainvision(tmp_path / "a.vhdr", VALUES, extra_markers=markers)
    )
    assert signals.eeg[0].bad_channel_indices == (1,)
    assert get_bad_segments(signals) == [(1, "Bad Interval/", 0.2)]


def test_edf_channel_annotations_are_one_bad_segment(tmp_path):
    annotations = b"+1\x150.5\x14BAD_pop@@Cz\x14BAD_pop@@VEOG\x14\0"
    signals = read_signals(synthetic.write_edf(tmp_path / "a.edf", VALUES, annotations=annotations))
    assert get_bad_segments(signals) == [(1, "BAD_pop", 0.5)]


def test_cropped_fif_keeps_bad_channels_and_segments_at_their_samples(tmp_path):
    raw = synthetic.make_raw(VALUES, ("Battery", "Cz", "Pz"))
    raw.info["bads"] = ["Battery", "Pz"]
    raw.set_annotations(mne.Annotations([1], [0.5], ["BAD_pop"], ch_names=[["Cz"]]))
    raw.crop(0.2).save(tmp_path / "a.fif", verbose="ERROR")
    signals = read_signals(tmp_path / "a.fif")
    assert signals.eeg[0].bad_channel_indices == (1,)
    assert get_bad_segments(signals) == [(0.8, "BAD_pop", 0.5)]


def test_eeglab_keeps_bad_channel_status_and_imported_bad_intervals(tmp_path):
    path = synthetic.write_eeglab(
        tmp_path / "a.set",
        VALUES,
        chanlocs=synthetic.make_struct_array(
            ("labels", "status"), [("Fz", "good"), ("Cz", "bad"), ("Pz", np.empty(0))]
        ),
        event=synthetic.make_struct_array(
            ("type", "latency", "duration", "code"),
            [("S  1", 101.0, 1.0, "Stimulus"), ("Userdefined", 251.0, 125.0, "Bad Interval")],
        ),
    )
    signals = read_signals(path)
    assert get_labels(signals) == ["S  1"]
    assert get_bad_segments(signals) == [(1, "Bad Interval/Userdefined", 0.5)]
    assert signals.eeg[0].bad_channel_indices == (1,)
