"""Which channels of an EEG file are read, in which unit and under which name."""

import h5py
import mne
import numpy as np
import pytest

import synthetic_eeg as synthetic
from gazewave.core.electrodes import classify_channel, find_scalp_columns
from gazewave.core.errors import GazewaveError
from gazewave.core.stream import Channel, StreamHeader
from gazewave.formats.registry import describe_file, read_signals

VALUES = synthetic.make_microvolts()
AUXILIARY_LABELS = {
    "Emotiv": "RAW_CQ,RawCq,CQ_AF3,CQ.AF3,EQ_OVERALL,EQ.F7,SYNC,GYROX,OR_TIME_STAMP_s,MOT.Q0,"
    "OrTimestampMs,MarkerIndex,MarkerType,FwBufferSize,HighBitFlex,SaturationFlag,POW.AF3.Theta",
    "Muse": "Right AUX,Left AUX,AUX_RIGHT,HSI_TP9,PPG1",
    "OpenBCI": "Accel Channel 0,Analog Channel 1,Not Used,Timestamp",
    "BioSemi": "GSR1,Erg2,Resp,Plet,Temp,Ana1",
    "g.tec": "Accelerometer X,Gyroscope Z,Battery Level,Validation Indicator,Link Quality",
    "impedance": "Imp Fp1,Fp1_imp,Impedance 3,Cz quality,EOG1_CQ",
    "physiology": "EMG1,Chin,Zygomaticus,EDA,SCL,Airflow,Thorax,Abdomen,Breathing,HR,BVP,SpO2",
    "inputs": "BIP1,Photodiode,Audio,Mic,MagX,X_acc",
}


@pytest.mark.parametrize("device", AUXILIARY_LABELS)
def test_channel_kind_of_auxiliary_label_is_other(device):
    labels = AUXILIARY_LABELS[device].split(",")
    assert {label: classify_channel(label, "EEG") for label in labels} == dict.fromkeys(
        labels, "other"
    )


@pytest.mark.parametrize("montage", ["biosemi256", "GSN-HydroCel-257", "easycap-M10", "mgh70"])
def test_channel_kind_of_cap_label_is_eeg(montage):
    labels = [*mne.channels.make_standard_montage(montage).ch_names, "Temporal L", "EXG Channel 0"]
    assert {classify_channel(label) for label in labels} == {"eeg"}


@pytest.mark.parametrize("name", ["a.edf", "a.vhdr", "a.fif", "a.set", "a.hdf5"])
def test_read_signals_with_auxiliary_channels_omits_and_lists_each(tmp_path, name):
    auxiliary_labels = [f"CQ_{number}" for number in range(12)] + ["Right AUX"]
    values = synthetic.make_microvolts(15)
    path = synthetic.WRITERS[name](tmp_path / name, values, ["AF3", *auxiliary_labels, "O1"])
    signals = read_signals(path)
    assert signals.eeg[0].labels == ("AF3", "O1")
    np.testing.assert_allclose(signals.eeg[0].values_uv, values[[0, -1]], atol=1e-3)
    (warning,) = signals.warnings
    assert all(label in warning for label in auxiliary_labels)


def test_scalp_columns_of_muse_stream_excludes_right_aux():
    channels = tuple(Channel(label, "EEG") for label in ("TP9", "AF7", "AF8", "TP10", "Right AUX"))
    assert list(find_scalp_columns(StreamHeader("Muse", "EEG", channels, 256, "float32"))) == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize(
    ("labels", "expected_kinds"),
    [
        (("A1", "A2", "A3", "EXG1", "EXG2"), ("eeg", "eeg", "eeg", "misc", "misc")),
        (("EXG1", "EXG2", "EXG3"), ("eeg", "eeg", "eeg")),
    ],
)
def test_external_electrodes_are_eeg_only_without_a_cap(tmp_path, labels, expected_kinds):
    path = synthetic.write_edf(tmp_path / "a.bdf", synthetic.make_microvolts(len(labels)), labels)
    assert read_signals(path).eeg[0].kinds == expected_kinds


def test_eeglab_channel_with_free_text_type_is_eeg(tmp_path):
    rows = [("Cz", "scalp"), ("M1", "REF"), ("L-AREA", "EYE")]
    chanlocs = synthetic.make_struct_array(("labels", "type"), rows)
    path = synthetic.write_eeglab(tmp_path / "a.set", VALUES, chanlocs=chanlocs)
    assert read_signals(path).eeg[0].labels == ("Cz", "M1")


@pytest.mark.parametrize(
    "unit", [".V", "?V", "??V", "\xc2\xb5V", "\x83\xcaV", "\xe6V", "microV", "uV" + 6 * "\0"]
)
def test_edf_with_any_spelling_of_microvolts_gives_microvolts(tmp_path, unit):
    path = synthetic.write_edf(tmp_path / "a.edf", VALUES, units=[unit] * 3)
    np.testing.assert_allclose(read_signals(path).eeg[0].values_uv, VALUES, atol=1e-3)


def test_edf_with_unknown_unit_raises_error_naming_it(tmp_path):
    path = synthetic.write_edf(tmp_path / "a.edf", VALUES, units=["counts"] * 3)
    assert "FP1 (counts)" in describe_file(path).warnings[0]
    with pytest.raises(GazewaveError, match=r"a\.edf.*FP1 \(counts\)"):
        read_signals(path)


def write_vamp(directory, header_suffix, has_unlisted_channel=True):
    path = synthetic.write_brainvision(directory / f"a{header_suffix}", VALUES[:, :999])
    header = path.read_text("utf-8").replace("Data Exchange", "V-Amp Data")
    path.write_text(header.replace("a.vmrk", "a.amrk"), "utf-8")
    (directory / "a.vmrk").rename(directory / "a.amrk")
    if has_unlisted_channel:
        stored = np.vstack((2 * VALUES[:, :999], np.full(999, 12345)))
        stored.T.astype("<i2", order="C").tofile(directory / "a.eeg")
    return path


@pytest.mark.parametrize("name", ["a.ahdr", "a.amrk", "a.eeg"])
def test_vamp_opened_by_any_file_equals_mne(tmp_path, name):
    raw = mne.io.read_raw(write_vamp(tmp_path, ".ahdr"), verbose="ERROR")
    signals = read_signals(tmp_path / name)
    np.testing.assert_allclose(signals.eeg[0].values_uv, 1e6 * raw.get_data(), atol=1e-3)
    np.testing.assert_allclose(signals.eeg[0].values_uv, VALUES[:, :999], atol=1e-3)
    assert [event.onset_s for event in signals.events] == pytest.approx([0.4, 2.4])
    assert signals.warnings == ()


@pytest.mark.parametrize("has_unlisted_channel", [True, False])
def test_vamp_header_renamed_to_vhdr_gives_listed_channels(tmp_path, has_unlisted_channel):
    eeg = read_signals(write_vamp(tmp_path, ".vhdr", has_unlisted_channel)).eeg[0]
    np.testing.assert_allclose(eeg.values_uv, VALUES[:, :999], atol=1e-3)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_edf_text_in_either_encoding_keeps_its_accents(tmp_path, encoding):
    label = "Schläfe".encode(encoding).decode("latin-1")
    annotations = "+1\x14schön\x14\0+2\x14schün – 5€\x14\0".encode(encoding)
    path = synthetic.write_edf(
        tmp_path / "a.edf", VALUES, (label, "Cz", "Pz"), annotations=annotations
    )
    signals = read_signals(path)
    assert signals.eeg[0].labels[0] == "Schläfe"
    assert [event.label for event in signals.events][1:3] == ["schön", "schün – 5€"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_grecorder_text_in_either_encoding_keeps_its_accents(tmp_path, encoding):
    path = synthetic.write_grecorder(tmp_path / "a.hdf5", VALUES)
    with h5py.File(path, "r+") as file:
        name = "AsynchronData/AsynchronSignalTypes"
        content = file.pop(name)[0].replace(b"stop", "schön".encode(encoding))
        file[name] = np.bytes_([content])
    assert read_signals(path).events[1].label == "schön"


def test_eeglab_text_in_cp1252_keeps_its_accents(tmp_path):
    path = synthetic.write_eeglab(tmp_path / "a.set", VALUES)
    path.write_bytes(path.read_bytes().replace(b"stop", "müde".encode("cp1252")))
    assert read_signals(path).events[1].label == "müde"


def test_split_fif_with_accents_in_its_name_is_read_completely(tmp_path):
    values = synthetic.make_microvolts(sample_count=20_000)
    path = tmp_path / "Müller_raw.fif"
    synthetic.make_raw(values).save(path, split_size=(1 << 20) + 100_000, verbose="ERROR")
    np.testing.assert_allclose(read_signals(path).eeg[0].values_uv, values, atol=1e-3)


def test_brainvision_markers_in_another_code_page_keep_their_bytes(tmp_path):
    path = synthetic.write_brainvision(tmp_path / "a.vhdr", VALUES)
    with (tmp_path / "a.vmrk").open("ab") as file:
        file.write("Mk9=Comment,、,901,1,0\n".encode("shift-jis"))
    labels = [event.label for event in read_signals(path).events]
    assert "Comment/、" in [label.encode("latin-1").decode("shift-jis") for label in labels]
