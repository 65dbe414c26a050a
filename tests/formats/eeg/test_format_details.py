"""Behaviour that is specific to one amplifier format, or to how its channels are named."""

import gzip
import struct
from datetime import UTC, datetime

import h5py
import mne
import numpy as np
import pytest

import synthetic_eeg as made
from gazewave.core.electrodes import classify_channel, standardize_labels
from gazewave.core.errors import GazewaveError
from gazewave.formats.eeg.channels import detect_trigger_events
from gazewave.formats.registry import FORMATS, describe_file, read_signals

VALUES = made.make_microvolts()


def has_values(path, values=VALUES):
    return np.allclose(read_signals(path).eeg[0].values_uv, values, atol=1e-3)


def get_approximate_onsets_s(signals):
    return pytest.approx([event.onset_s for event in signals.events])


def test_standard_labels_with_any_spelling_restores_electrode_names():
    names = tuple(mne.channels.make_standard_montage("colin27_1005").ch_names)
    for respell in (str.upper, "EEG {}-Ref".format, lambda name: name.capitalize().ljust(4, ".")):
        assert standardize_labels([respell(name) for name in names]) == names
        assert {classify_channel(respell(name)) for name in names} == {"eeg"}


def test_standard_labels_with_other_names_keeps_them_unique():
    labels = standardize_labels(["Fp1-F7", "C3-A1", "C3-A2", "E17", "", "Cz", "Cz"])
    assert labels == ("Fp1-F7", "C3-A1", "C3-A2", "E17", "5", "Cz", "Cz-7")


def test_channel_kind_with_generic_type_uses_label():
    kinds = {"EEG LOC-Ref": "eog", "hEOG": "eog", "EKG1": "ecg", "Status": "trigger"}
    kinds |= {"STI 014": "trigger", "Battery": "other", "sampleNumber": "counter", "x_dir": "other"}
    assert {label: classify_channel(label, "EEG") for label in kinds} == kinds
    assert [classify_channel("1", kind) for kind in ("ECG", "stim", "mag")] == [
        "ecg",
        "trigger",
        "other",
    ]


@pytest.mark.parametrize("idle_level", [0, 255])
def test_detect_trigger_events_with_any_idle_level_gives_each_code_once(idle_level):
    codes = np.repeat(
        [idle_level, 3, idle_level, 3, idle_level, 9, idle_level], [20, 2, 20, 2, 20, 2, 20]
    )
    events = detect_trigger_events(np.arange(len(codes)), codes)
    assert [event[:2] for event in events] == [(20, "3"), (42, "3"), (64, "9")]


def test_edf_keeps_its_gaps_units_and_date_and_names_slower_channels(tmp_path):
    labels, units = ("C3", "C4", "Pz", "Oz", "SpO2"), ("mV", "nV", "µV", "uv", "%")
    values = made.make_microvolts(5)
    path = made.write_edf(
        tmp_path / "a.edf", values, labels, units, [0.5, 1.5, 60, 61], slow_labels=["SpO2"]
    )
    signals = read_signals(path)
    (eeg,) = signals.eeg
    np.testing.assert_allclose(eeg.values_uv, values[:4] * np.c_[[1e3, 1e-3, 1, 1]], atol=1e-4)
    assert (eeg.gaps.tolist(), eeg.time_s[[0, 500]].tolist()) == ([500], [0.5, 60])
    assert get_approximate_onsets_s(signals) == [0.9, 60.4]
    assert signals.zero_at == datetime(2026, 1, 5, 14, 30) and "SpO2" in signals.warnings[0]
    assert [(stream.channels, stream.rate_hz) for stream in describe_file(path).streams] == [
        (4, 250),
        (1, 25),
        (1, 0),
    ]


def test_biosemi_status_gives_codes_without_flags(tmp_path):
    status = np.repeat([0, 7, 0, 0], 250) + np.repeat([-(1 << 23), 1 << 20], [800, 200])
    values = np.vstack((VALUES[:2], status))
    path = made.write_edf(
        tmp_path / "a.bdf", values, ("A1", "A2", "Status"), ("uV", "uV", "Boolean")
    )
    assert [event[:2] for event in read_signals(path).events] == [
        (0.4, "go"),
        (1, "7"),
        (2.4, "stop"),
    ]


def test_eyelink_edf_matches_no_eeg_format(tmp_path):
    (path := tmp_path / "a.edf").write_bytes(b"SR_RESEARCH_1000FILE\n" + bytes(500))
    keys = [key for key, spec in FORMATS.items() if spec.matches(path.name, path.read_bytes())]
    assert keys == ["eyelink-edf"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["B.VHDR", "B.VMRK", "B.EEG"])
def test_brainvision_resaved_on_windows_and_renamed_opens_by_any_file(tmp_path, encoding, name):
    made.write_brainvision(
        tmp_path / "a.vhdr", VALUES, extra_markers=[r"Comment,müde\1 ja,901,1,0"]
    )
    for file in list(tmp_path.iterdir()):
        if file.suffix != ".eeg":
            file.write_text(file.read_text("utf-8"), encoding, newline="\r\n")
        file.rename(tmp_path / f"B{file.suffix.upper()}")
    signals = read_signals(tmp_path / name)
    assert has_values(tmp_path / name)
    assert (signals.events[-1].label, len(signals.companions)) == ("Comment/müde, ja", 2)


def test_brainvision_new_segment_gives_gap_from_its_date(tmp_path):
    markers = ["New Segment,,501,1,0,20260105143100000000", "New Segment,,901,1,0"]
    signals = read_signals(
        made.write_brainvision(tmp_path / "a.vhdr", VALUES, extra_markers=markers)
    )
    assert (signals.eeg[0].gaps.tolist(), signals.eeg[0].time_s[500]) == ([500, 900], 60)
    assert get_approximate_onsets_s(signals) == [0.4, 60.4]
    assert signals.zero_at == datetime(2026, 1, 5, 14, 30)
    assert "1 break of unknown length" in signals.warnings[0]


def test_brainvision_vectorized_and_truncated_keeps_complete_channels(tmp_path):
    path = made.write_brainvision(tmp_path / "a.vhdr", VALUES, is_vectorized=True)
    assert has_values(path)
    (tmp_path / "a.eeg").write_bytes((tmp_path / "a.eeg").read_bytes()[:4998])
    assert has_values(path, VALUES[:2]) and "2 of its 3" in describe_file(path).warnings[0]


def test_brainvision_with_ascii_data_gives_values(tmp_path):
    path = made.write_brainvision(tmp_path / "a.vhdr", VALUES)
    path.write_text(path.read_text("utf-8").replace("BINARY", "ASCII"), "utf-8")
    np.savetxt(tmp_path / "a.eeg", 2 * VALUES.T)
    assert has_values(path)


def test_brainvision_missing_or_truncated_marker_file_gives_warning(tmp_path):
    path, markers = made.write_brainvision(tmp_path / "a.vhdr", VALUES), tmp_path / "a.vmrk"
    markers.write_bytes(markers.read_bytes()[:-6])
    assert (
        get_approximate_onsets_s(read_signals(path)) == [0.4]
        and "a.vmrk is truncated" in describe_file(path).warnings[0]
    )
    markers.write_bytes(b"")
    assert "a.vmrk is empty" in describe_file(path).warnings[0]
    markers.unlink()
    assert "a.vmrk is missing" in describe_file(path).warnings[0]


def test_header_naming_another_directory_raises_error(tmp_path):
    (subdirectory := tmp_path / "inner").mkdir()
    header = made.write_brainvision(tmp_path / "a.vhdr", VALUES).read_text("utf-8")
    made.write_eeglab(tmp_path / "a.set", VALUES)
    for directory in ("..", tmp_path):
        (subdirectory / "b.vhdr").write_text(header.replace("File=", f"File={directory}/"), "utf-8")
        made.write_eeglab(subdirectory / "b.set", VALUES, data=f"{directory}/a.fdt")
        for name in ("b.vhdr", "b.set"):
            with pytest.raises(GazewaveError, match="in the same directory"):
                read_signals(subdirectory / name)


@pytest.mark.parametrize("reference_type", ["link", "storage"])
def test_hdf5_referring_to_another_file_raises_error(tmp_path, reference_type):
    other_path, path = (
        made.write_grecorder(tmp_path / name, VALUES) for name in ("other.hdf5", "a.hdf5")
    )
    with h5py.File(path, "r+") as file:
        del file["RawData/Samples"]
        if reference_type == "link":
            file["RawData/Samples"] = h5py.ExternalLink(other_path, "RawData/Samples")
        else:
            file.create_dataset("RawData/Samples", (9, 3), "f4", external=[(other_path, 0, 108)])
    with pytest.raises(GazewaveError, match=r"is missing its samples|another file"):
        read_signals(path)


def test_hdf5_with_unwritten_rows_omits_them(tmp_path):
    with h5py.File(
        path := made.write_grecorder(tmp_path / "a.hdf5", VALUES, is_combined=True), "r+"
    ) as file:
        del file["RawData/Samples"]
        file.create_dataset("RawData/Samples", (10**12, 3), "f4", chunks=(250, 3))[:1000] = VALUES.T
    signals = read_signals(path)
    assert has_values(path) and "truncated" in signals.warnings[0]
    assert [event.label for event in signals.events] == ["1", "6"]


def test_eeglab_boundary_restores_removed_time(tmp_path):
    markers = [("boundary", 500.5, 250.0), (7.0, 501.0, np.empty(0))]
    made.write_eeglab(tmp_path / "a.set", VALUES, extra_markers=markers, is_old_layout=True)
    signals = read_signals(tmp_path / "a.fdt")
    assert (signals.eeg[0].gaps.tolist(), signals.eeg[0].time_s[500]) == ([500], 3)
    assert get_approximate_onsets_s(signals) == [0.4, 3, 3.4] and signals.events[1].label == "7"


def test_eeglab_epochs_give_trials_and_gaps(tmp_path):
    signals = read_signals(made.write_eeglab(tmp_path / "a.set", VALUES, epoch_count=4))
    assert (signals.eeg[0].gaps.tolist(), len(signals.trials)) == ([250, 500, 750], 4)


def test_eeglab_truncated_hdf5_set_gives_complete_samples(tmp_path):
    values = made.make_microvolts(sample_count=20_000)
    path = made.write_eeglab_hdf5(tmp_path / "a.set", values)
    path.write_bytes(path.read_bytes()[:-120_000])
    sample_count = describe_file(path).streams[0].samples
    assert sample_count > 9000 and has_values(path, values[:, :sample_count])


def test_cropped_fif_keeps_start_time_triggers_boundaries_and_pauses(tmp_path):
    values = np.vstack((VALUES[:2], 1e6 * np.repeat([0, 5, 0, 0], 250)))
    raw = made.make_raw(values, ("Cz", "heart", "STI 014"), ["eeg", "ecg", "stim"])
    raw.set_meas_date(datetime(2026, 1, 5, tzinfo=UTC))
    raw.annotations.append(
        [2, 2, 3], [0, 0, 0.4], ["BAD boundary", "EDGE boundary", "BAD_ACQ_SKIP"]
    )
    raw.crop(0.2).save(tmp_path / "a.fif", buffer_size_sec=0.2, verbose="ERROR")
    signals = read_signals(tmp_path / "a.fif")
    (eeg,) = signals.eeg
    assert (eeg.kinds, eeg.gaps.tolist(), len(eeg.time_s)) == (("eeg", "ecg"), [450, 700], 850)
    assert get_approximate_onsets_s(signals) == [0.2, 0.8, 2.2] and eeg.time_s[
        700
    ] == pytest.approx(3.2)
    assert signals.zero_at == datetime(2026, 1, 5, 0, 0, 0, 200_000, UTC)


def test_split_fif_is_concatenated_without_cycles_or_other_directories(tmp_path):
    values, path = made.make_microvolts(sample_count=20_000), tmp_path / "aaaa.fif"
    made.make_raw(values).save(path, split_size=(1 << 20) + 100_000, verbose="ERROR")
    assert has_values(path, values) and len(read_signals(path).companions) == 2
    content = path.read_bytes()
    (subdirectory := tmp_path / "inner").mkdir()
    for next_name in (b"aaaa-1.fif", b"./aaaa.fif", b"../a-1.fif"):
        (subdirectory / path.name).write_bytes(content.replace(b"aaaa-1.fif", next_name))
        (tmp_path / "a-1.fif").write_bytes((tmp_path / "aaaa-1.fif").read_bytes())
        description = describe_file(subdirectory / path.name)
        assert description.streams[0].samples < 10_000 and "truncated" in description.warnings[0]


def test_fif_with_backward_tag_pointer_is_read_once(tmp_path):
    path = made.write_fif(tmp_path / "a.fif", VALUES)
    path.write_bytes(path.read_bytes()[:-4] + struct.pack(">i", 36))
    assert has_values(path)


def test_fif_gz_past_compression_limit_raises_error(tmp_path):
    (tmp_path / "a.fif.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 200)
    with pytest.raises(GazewaveError, match="200 times its size"):
        describe_file(tmp_path / "a.fif.gz")
