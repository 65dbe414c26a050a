"""Epoched files: time zero, conditions and rejected epochs."""

import mne
import numpy as np
import pytest

import synthetic_eeg as synthetic
from gazewave.core.errors import GazewaveError
from gazewave.formats.registry import describe_file, read_signals

RATE_HZ = synthetic.RATE_HZ
CONDITIONS = ["go", "stop", "stop", "go"]


def make_epochs(values, zero_index):
    """Return `values`, which are (channels, samples), as four epochs in MNE."""
    data = np.stack(np.split(1e-6 * values, 4, axis=1))
    event_id = {"go": 7, "stop": 3}
    events = np.array([[1000 + 20 * n, 0, event_id[c]] for n, c in enumerate(CONDITIONS)])
    info = mne.create_info(list(synthetic.LABELS), RATE_HZ, "eeg")
    return mne.EpochsArray(data, info, events, -zero_index / RATE_HZ, event_id, verbose="ERROR")


def write_fif(directory, values, zero_index):
    make_epochs(values, zero_index).save(directory / "a-epo.fif", verbose="ERROR")
    return directory / "a-epo.fif"


def make_set_fields(values, zero_index, conditions=CONDITIONS):
    length = values.shape[1] // 4
    # Each epoch has a response too, which must not name its condition.
    rows = [
        (label, float(number * length + index + 1), 0.0)
        for number, condition in enumerate(conditions)
        for label, index in ((condition, zero_index), ("response", length - 2))
    ]
    return {
        "trials": 4.0,
        "pnts": float(length),
        "xmin": -zero_index / RATE_HZ,
        "xmax": (length - 1 - zero_index) / RATE_HZ,
        "data": np.stack(np.split(values, 4, axis=1), axis=2).astype("f4"),
        "event": synthetic.make_struct_array(("type", "latency", "duration"), rows),
    }


def write_set(directory, values, zero_index):
    return synthetic.write_eeglab(
        directory / "a.set", values, **make_set_fields(values, zero_index)
    )


def write_hdf5_set(directory, values, zero_index):
    fields = make_set_fields(values, zero_index)
    return synthetic.write_eeglab_hdf5(directory / "a.set", values, **fields)


def write_brainvision(directory, values, zero_index, interval_s=None, segmentation="MARKERBASED"):
    path = synthetic.write_brainvision(directory / "a.vhdr", values)
    entry = f"SegmentationType={segmentation}\n[Binary"
    path.write_text(path.read_text("utf-8").replace("[Binary", entry), "utf-8")
    markers = []
    for number, condition in enumerate(CONDITIONS):
        first = number * values.shape[1] // 4 + 1
        date = f"202601051430{number * interval_s:02}000000" if interval_s else ""
        markers.append(f"New Segment,,{first},1,0,{date}")
        markers.append(f"Time 0,,{first + zero_index},1,0")
        markers.append(f"Stimulus,{condition},{first + zero_index},1,0")
    lines = [f"Mk{number}={marker}\n" for number, marker in enumerate(markers, 1)]
    path.with_suffix(".vmrk").write_text("[Marker Infos]\n" + "".join(lines), "utf-8")
    return path


def write_dated_brainvision(directory, values, zero_index):
    return write_brainvision(directory, values, zero_index, interval_s=7)


@pytest.mark.parametrize(
    "write", [write_fif, write_set, write_hdf5_set, write_brainvision, write_dated_brainvision]
)
@pytest.mark.parametrize(("length", "zero_index"), [(750, 250), (25, 5), (100, 0)])
def test_epoched_file_keeps_time_zero_and_conditions(tmp_path, write, length, zero_index):
    values = synthetic.make_microvolts(sample_count=4 * length)
    path = write(tmp_path, values, zero_index)
    signals = read_signals(path)
    (eeg,) = signals.eeg
    np.testing.assert_allclose(eeg.values_uv, values, atol=1e-3)
    assert [trial.label.rpartition("/")[2] for trial in signals.trials] == CONDITIONS
    zeros_s = eeg.time_s[zero_index::length]
    assert [trial.onset_s for trial in signals.trials] == pytest.approx(zeros_s)
    assert eeg.gaps.tolist() == [length, 2 * length, 3 * length]
    expected_window_s = np.array([-zero_index, length - 1 - zero_index]) / RATE_HZ
    assert eeg.epoch_window_s == pytest.approx(expected_window_s)
    events = {event[:2] for event in signals.events}
    assert events >= {trial[:2] for trial in signals.trials}
    description = describe_file(path)
    assert (description.trials, description.streams[0].lost_samples) == (4, 0)


def test_eeglab_epochs_equal_mne(tmp_path):
    path = write_set(tmp_path, synthetic.make_microvolts(), 50)
    epochs = mne.read_epochs_eeglab(path, verbose="ERROR")
    (eeg,) = read_signals(path).eeg
    np.testing.assert_allclose(eeg.values_uv, 1e6 * np.hstack(epochs.get_data()), atol=1e-3)
    assert eeg.epoch_window_s == pytest.approx((epochs.tmin, epochs.times[-1]))


def test_eeglab_epochs_locked_to_a_label_like_a_bad_mark_keep_it_as_condition(tmp_path):
    values = synthetic.make_microvolts()
    conditions = ["good_word", "bad_word"] * 2
    fields = make_set_fields(values, 50, conditions)
    signals = read_signals(synthetic.write_eeglab(tmp_path / "a.set", values, **fields))
    assert [trial.label for trial in signals.trials] == conditions
    assert signals.eeg[0].bad_segments == ()


@pytest.mark.parametrize("layout", ["fields", "structure", "hdf5"])
def test_eeglab_rejection_marks_cover_exactly_their_epochs(tmp_path, layout):
    values = synthetic.make_microvolts()
    fields = make_set_fields(values, 50)
    flags = {"rejmanual": np.array([0.0, 1, 0, 0]), "rejthresh": np.array([0.0, 1, 0, 1])}
    flags["gcompreject"] = np.ones(4)
    if layout == "hdf5":
        fields |= {f"reject/{name}": row for name, row in flags.items()}
        path = synthetic.write_eeglab_hdf5(tmp_path / "a.set", values, **fields)
    else:
        fields["reject"] = flags | {"rejkurt": np.empty(0)}
        path = synthetic.write_eeglab(
            tmp_path / "a.set", values, is_old_layout=layout == "structure", **fields
        )
    (eeg,) = read_signals(path).eeg
    assert [segment.label for segment in eeg.bad_segments] == ["BAD_rejmanual", "BAD_rejthresh"]
    is_bad = np.zeros(1000, bool)
    for onset_s, _, duration_s in eeg.bad_segments:
        is_bad |= (onset_s <= eeg.time_s) & (eeg.time_s <= onset_s + duration_s)
    np.testing.assert_array_equal(is_bad, np.repeat([False, True, False, True], 250))


def test_fif_epochs_keep_bad_channels_annotations_and_triggers(tmp_path):
    codes = np.zeros(1000)
    codes[[100, 600]] = 5e6
    values = np.vstack((synthetic.make_microvolts(2), codes))
    raw = synthetic.make_raw(values, ("Cz", "Pz", "STI 014"), ["eeg", "eeg", "stim"])
    raw.info["bads"] = ["Pz"]
    raw.annotations.append([0.6, 2.6], [0, 1], ["response", "BAD_muscle"])
    events, event_id = mne.events_from_annotations(raw, {"go": 1, "stop": 2}, verbose="ERROR")
    epochs = mne.Epochs(
        raw, events, event_id, -0.2, 0.596, None, reject_by_annotation=False, verbose="ERROR"
    )
    epochs.save(tmp_path / "a-epo.fif.gz", verbose="ERROR")
    signals = read_signals(tmp_path / "a-epo.fif.gz")
    events = sorted((round(event.onset_s, 4), event.label) for event in signals.events)
    assert events == [(0.2, "5"), (0.2, "go"), (0.4, "response"), (1, "5"), (1, "stop")]
    (eeg,) = signals.eeg
    assert eeg.bad_channel_indices == (1,)
    ((onset_s, _, duration_s),) = eeg.bad_segments
    assert (onset_s, onset_s + duration_s) == pytest.approx((1.2, 1.598), abs=1e-4)


def test_decimated_fif_epochs_of_cropped_recording_keep_annotation_times(tmp_path):
    raw = synthetic.make_raw(synthetic.make_microvolts())
    raw.annotations.append(2.6, 0, "response")
    raw.crop(0.1)
    events, event_id = mne.events_from_annotations(raw, {"go": 1, "stop": 2}, verbose="ERROR")
    epochs = mne.Epochs(raw, events, event_id, -0.2, 0.592, None, decim=2, verbose="ERROR")
    epochs.save(tmp_path / "a-epo.fif", verbose="ERROR")
    events = read_signals(tmp_path / "a-epo.fif").events
    assert [(round(onset_s, 4), label) for onset_s, label, _ in events] == [
        (0.2, "go"),
        (1, "stop"),
        (1.2, "response"),
    ]


def test_split_fif_epochs_are_joined_under_any_name(tmp_path):
    values = synthetic.make_microvolts(sample_count=40_000)
    path = tmp_path / "a-epo.fif"
    make_epochs(values, 50).save(path, split_size=(1 << 20) + 300_000, verbose="ERROR")
    signals = read_signals(path.rename(tmp_path / "RECORDING"))
    assert signals.companions
    np.testing.assert_allclose(signals.eeg[0].values_uv, values, atol=1e-3)
    assert [trial.label for trial in signals.trials] == CONDITIONS


def test_truncated_fif_epochs_raise_error(tmp_path):
    path = write_fif(tmp_path, synthetic.make_microvolts(), 50)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(GazewaveError, match="truncated file of epochs"):
        read_signals(path)


def test_brainvision_epochs_keep_time_zero_markers_for_trial_markers(tmp_path):
    signals = read_signals(write_brainvision(tmp_path, synthetic.make_microvolts(), 50))
    onsets_s = [event.onset_s for event in signals.events if event.label == "Time 0/"]
    assert onsets_s == pytest.approx([0.2, 1.2, 2.2, 3.2])


def test_truncated_brainvision_epochs_keep_their_window(tmp_path):
    path = write_brainvision(tmp_path, synthetic.make_microvolts(), 50)
    data_path = path.with_suffix(".eeg")
    data_path.write_bytes(data_path.read_bytes()[: 6 * 600])
    signals = read_signals(path)
    assert len(signals.trials) == 3
    assert signals.eeg[0].epoch_window_s == pytest.approx((-0.2, 0.796))


def test_brainvision_time_zero_without_time_locking_gives_no_epochs(tmp_path):
    values = synthetic.make_microvolts()
    fixed_time = write_brainvision(tmp_path, values, 0, segmentation="FIXTIME")
    continuous = synthetic.write_brainvision(
        tmp_path / "b.vhdr", values, extra_markers=["Time 0,,1,1,0"]
    )
    for path in (fixed_time, continuous):
        signals = read_signals(path)
        assert signals.trials == ()
        assert {event.label.rpartition("/")[2] for event in signals.events} == {"go", "stop"}
