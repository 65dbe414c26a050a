"""Differential test: every EEG file in the external data, other than XDF, against MNE.

A file must equal MNE's reading, except for what `DIFFERENCES` lists for it.
"""

from dataclasses import dataclass, field

import h5py
import mne
import numpy as np
import pytest

from external_data import EXTERNAL_DATA_DIRECTORY, get_external_data
from gazewave.formats.registry import read_signals

SUFFIXES = (".edf", ".bdf", ".vhdr", ".ahdr", ".set", ".fif", ".fif.gz")
EMOTIV_ELECTRODES = ["AF3", "F7", "F3", "FC5", "T7", "P7", "O1"]
EMOTIV_ELECTRODES += ["O2", "P8", "T8", "FC6", "F4", "F8", "AF4"]


@dataclass(frozen=True)
class Difference:
    reason: str = ""
    # Our type for each channel that MNE types otherwise.
    channel_types: dict[str, str] = field(default_factory=dict)
    microvolts_per_mne_unit: float = 1e6
    idle_bits: int = 0
    has_analog_trigger: bool = False
    # Where MNE calls every epoch "unknown".
    conditions: tuple[str, ...] = ()


IDLE_HIGH_BYTE = Difference("Inputs that are always high are not part of a code.", idle_bits=0xFF00)
DIFFERENCES = {
    "eeg/asalab/asalab_export_bv.vhdr": Difference(
        "A name decides the type.", dict.fromkeys(["HEOG", "VEOG"], "eog")
    ),
    "eeg/eeglab_tutorial_32ch_raw.fif": Difference(
        "A name decides the type.", dict.fromkeys(["EOG1", "EOG2"], "eog")
    ),
    "cases/headset_quality.edf": Difference(
        "Contact quality, motion and counters are not EEG, and MARKER has trigger codes.",
        dict.fromkeys(["COUNTER", "INTERPOLATED", "RAW_CQ", "GYROX", "GYROY", "SYNC"], "misc")
        | {f"CQ_{label}": "misc" for label in EMOTIV_ELECTRODES}
        | {"MARKER": "stim"},
    ),
    "cases/epochs_3s.set": Difference(
        "Conditions come from EEG.event. MNE needs EEG.epoch, which this file lacks.",
        conditions=("go", "stop") * 6,
    ),
    "cases/status_high_byte.bdf": IDLE_HIGH_BYTE,
    "cases/pair_high_byte/p1_eeg.bdf": IDLE_HIGH_BYTE,
    "cases/trigger_analog.bdf": Difference(
        "An analog signal has no codes, whatever its name.", has_analog_trigger=True
    ),
    "cases/unit_dotV.edf": Difference(
        "The unit .V is a garbled µV, which MNE reads as volts.", microvolts_per_mne_unit=1
    ),
}


def find_files(*suffixes):
    names = [
        path.relative_to(EXTERNAL_DATA_DIRECTORY).as_posix()
        for path in sorted(EXTERNAL_DATA_DIRECTORY.rglob("*"))
        if path.name.lower().endswith(suffixes) and not is_eyelink_file(path)
    ]
    # Without the external data, this gives one test that skips with a reason.
    return names or [f"*{suffixes[0]}"]


def is_eyelink_file(path):
    with path.open("rb") as file:
        return file.read(11) == b"SR_RESEARCH"


def read_with_mne(path):
    """Return the recording, its samples with any epochs end to end, and its annotations."""
    try:
        raw = mne.io.read_raw(path, verbose="ERROR")
    except TypeError, ValueError:
        read_epochs = mne.read_epochs_eeglab if path.suffix == ".set" else mne.read_epochs
        epochs = read_epochs(path, verbose="ERROR")
        names = {code: name for name, code in epochs.event_id.items()}
        epoch_s = len(epochs.times) / epochs.info["sfreq"]
        annotations = [
            (index * epoch_s - epochs.tmin, names[code], 0)
            for index, code in enumerate(epochs.events[:, 2])
        ]
        return epochs, np.hstack(epochs.get_data()), annotations
    annotations = [
        (entry["onset"] - raw.first_time, entry["description"], entry["duration"])
        for entry in raw.annotations
    ]
    return raw, raw.get_data(), annotations


def find_trigger_events(codes, rate_hz, idle_bits):
    info = mne.create_info(["STI"], rate_hz, "stim")
    raw = mne.io.RawArray(codes[None].round(), info, verbose="ERROR")
    options = {"mask": idle_bits, "mask_type": "not_and"} if idle_bits else {}
    events = mne.find_events(raw, consecutive=True, shortest_event=1, verbose="ERROR", **options)
    return [(index / rate_hz, str(code), 0) for index, _, code in events]


def assert_events_equal(actual, expected, rate_hz):
    """Compare to a tenth of a sample. BrainVision's one-sample markers have no duration here."""
    actual, expected = sorted(actual), sorted(expected)
    assert [label for _, label, _ in actual] == [label for _, label, _ in expected]
    for column, tolerance_s in ((0, 0.1 / rate_hz), (2, 1.01 / rate_hz)):
        np.testing.assert_allclose(
            [event[column] for event in actual],
            [event[column] for event in expected],
            rtol=0,
            atol=tolerance_s,
        )


@pytest.mark.parametrize("name", find_files(*SUFFIXES))
def test_read_signals_of_external_file_equals_mne(tmp_path, name):
    path = get_external_data(name)
    difference = DIFFERENCES.get(name, Difference())
    recording, data, annotations = read_with_mne(path)
    rate_hz = recording.info["sfreq"]
    if difference.conditions:
        assert list(recording.event_id) == ["unknown"]
        pairs = zip(annotations, difference.conditions, strict=True)
        annotations = [(onset_s, condition, 0) for (onset_s, _, _), condition in pairs]
    if any(path.parent.glob("*_events.tsv")):
        # MNE reads no BIDS sidecars, so the data file is compared without them.
        path = path.copy_into(tmp_path)
    signals = read_signals(path)
    (eeg,) = signals.eeg

    types = dict(zip(recording.ch_names, recording.get_channel_types(), strict=True))
    assert all(
        types[label] != channel_type for label, channel_type in difference.channel_types.items()
    )
    types |= difference.channel_types
    electrodes = [label for label, kind in types.items() if kind in ("eeg", "eog", "ecg")]
    assert [label.lower() for label in eeg.labels] == [
        label.lower().rstrip(".") for label in electrodes
    ]
    assert list(eeg.kinds) == [types[label] for label in electrodes]
    omitted_labels = [
        label for label in types if label not in electrodes and types[label] != "stim"
    ]
    assert all(label in " ".join(signals.warnings) for label in omitted_labels)
    assert [electrodes[index] for index in eeg.bad_channel_indices] == recording.info["bads"]

    rows = dict(zip(recording.ch_names, data, strict=True))
    expected_uv = difference.microvolts_per_mne_unit * np.array(
        [rows[label] for label in electrodes]
    )
    np.testing.assert_allclose(eeg.values_uv, expected_uv, rtol=1e-6, atol=1e-6)
    assert eeg.rate_hz == pytest.approx(rate_hz)
    np.testing.assert_allclose(eeg.time_s, np.arange(data.shape[1]) / rate_hz, atol=1e-9)

    trigger_events = []
    for label in (label for label, kind in types.items() if kind == "stim"):
        # MNE converts a channel that it takes for EEG to volts.
        codes = rows[label] * (1e6 if label in difference.channel_types else 1)
        if difference.idle_bits:
            assert (codes.astype(int) & difference.idle_bits == difference.idle_bits).all()
        trigger_events += find_trigger_events(codes, rate_hz, difference.idle_bits)
    if difference.has_analog_trigger:
        assert len(trigger_events) > data.shape[1] / 2
        assert any("analog" in warning for warning in signals.warnings)
        trigger_events = []
    bad_segments = [event for event in annotations if event[1].lower().startswith("bad")]
    events = [event for event in annotations if event not in bad_segments]
    assert_events_equal(signals.events, events + trigger_events, rate_hz)
    assert_events_equal(eeg.bad_segments, bad_segments, rate_hz)
    if isinstance(recording, mne.BaseEpochs):
        assert [trial[:2] for trial in signals.trials] == [event[:2] for event in annotations]
        assert eeg.epoch_window_s == pytest.approx((recording.tmin, recording.tmax))


@pytest.mark.parametrize("name", find_files(".hdf5"))
def test_read_signals_of_grecorder_file_equals_h5py(name):
    """MNE has no reader for g.Recorder."""
    signals = read_signals(get_external_data(name))
    (eeg,) = signals.eeg
    with h5py.File(get_external_data(name)) as file:
        np.testing.assert_array_equal(eeg.values_uv, file["RawData/Samples"][()].T)
        expected_onsets_s = np.sort(file["AsynchronData/Time"], axis=None) / eeg.rate_hz
    assert [event.onset_s for event in signals.events] == pytest.approx(expected_onsets_s)
