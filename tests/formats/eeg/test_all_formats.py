"""Properties that hold for XDF and for every amplifier format."""

import contextlib
import json
import shutil

import mne
import numpy as np
import pytest

from external_data import get_external_data
from gazewave.cli.main import main
from gazewave.core.errors import GazewaveError
from gazewave.formats.registry import describe_file, read_signals
from synthetic_eeg import WRITERS, corrupt_bytes, make_microvolts

VALUES = make_microvolts()
parametrize_formats = pytest.mark.parametrize("name", WRITERS)


def test_describe_file_with_directory_raises_error(tmp_path):
    with pytest.raises(GazewaveError, match="is a directory"):
        describe_file(tmp_path)


@parametrize_formats
def test_reader_round_trips_and_inspect_prints_only_json(tmp_path, capfd, name):
    path = WRITERS[name](tmp_path / name, VALUES)
    signals = read_signals(path)
    (eeg,) = signals.eeg
    assert (eeg.labels, eeg.kinds) == (("Fp1", "Cz", "VEOG"), ("eeg", "eeg", "eog"))
    assert (eeg.rate_hz, len(eeg.gaps), signals.warnings) == (250, 0, ())
    np.testing.assert_allclose(eeg.values_uv, VALUES, atol=1e-3)
    np.testing.assert_allclose(eeg.time_s, np.arange(1000) / 250, atol=1e-9)
    assert [event.onset_s for event in signals.events] == pytest.approx([0.4, 2.4])
    assert [event.label.rpartition("/")[2] for event in signals.events] == ["go", "stop"]
    assert {path, *signals.companions} == set(tmp_path.iterdir())

    assert main(["inspect", str(path), "--json"]) == 0
    output = capfd.readouterr()
    streams = [
        (stream["kind"], stream["channels"], stream["samples"])
        for stream in json.loads(output.out)["streams"]
    ]
    assert (streams, output.err) == ([("eeg", 3, 1000), ("markers", 1, 2)], "")


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "hdf5.set"])
def test_reader_with_truncated_file_gives_complete_samples_and_warning(tmp_path, name):
    values = make_microvolts(sample_count=20_000)
    path = WRITERS[name](tmp_path / name, values)
    largest = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: largest.stat().st_size * 2 // 3 + 1])
    signals, description = read_signals(path), describe_file(path)
    sample_count = description.streams[0].samples
    assert 12_000 < sample_count < 13_600
    np.testing.assert_allclose(signals.eeg[0].values_uv, values[:, :sample_count], atol=1e-3)
    assert "truncated" in signals.warnings[0] and "truncated" in description.warnings[0]


@parametrize_formats
@pytest.mark.parametrize("remaining", [0, 40, "words"])
def test_reader_with_empty_or_wrong_file_raises_error_naming_it(tmp_path, name, remaining):
    path = WRITERS[name](tmp_path / name, VALUES)
    path.write_bytes(
        b"Dear diary,\n" * 50 if remaining == "words" else path.read_bytes()[:remaining]
    )
    for reader in (describe_file, read_signals):
        with pytest.raises(GazewaveError, match=name):
            reader(path)


@parametrize_formats
@pytest.mark.filterwarnings("error")
def test_reader_with_corrupt_file_gives_valid_result_or_error(tmp_path, name):
    path = WRITERS[name](tmp_path / name, VALUES)
    contents = {file: file.read_bytes() for file in sorted(tmp_path.iterdir())}
    for seed in range(25):
        rng = np.random.default_rng(seed)
        for file, content in contents.items():
            file.write_bytes(corrupt_bytes(content, rng))
        with contextlib.suppress(GazewaveError):
            json.dumps(describe_file(path).to_json(), allow_nan=False)
            for eeg in read_signals(path).eeg:
                assert eeg.values_uv.shape == (len(set(eeg.labels)), len(eeg.time_s))
                assert (np.diff(eeg.time_s) > 0).all()


@pytest.mark.parametrize("name", ["a.xdf", "a.edf", "a.bdf", "a.fif", "a.hdf5"])
def test_detect_format_without_suffix_uses_content(tmp_path, name):
    path = WRITERS[name](tmp_path / name, VALUES).rename(tmp_path / "RECORDING")
    np.testing.assert_allclose(read_signals(path).eeg[0].values_uv, VALUES, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "channel_count", "electrode_count", "event_count"),
    [
        ("eeg/asalab/asalab_export_bv.vhdr", 34, 34, 12),
        ("eeg/bci2000_64ch_blinks.edf", 64, 64, 38),
        ("eeg/eeglab_tutorial_32ch_raw.fif", 32, 32, 154),
        ("gtec/nautilus32/sub-01_ses-04_task-leftright_eeg.vhdr", 33, 32, 24),
    ],
)
def test_reader_with_real_file_equals_mne(name, channel_count, electrode_count, event_count):
    raw = mne.io.read_raw(get_external_data(name), verbose="ERROR")
    signals, (stream, markers) = (
        read_signals(get_external_data(name)),
        describe_file(get_external_data(name)).streams,
    )
    assert (stream.channels, stream.samples, markers.samples) == (
        channel_count,
        raw.n_times,
        event_count,
    )
    expected_uv = 1e6 * raw.get_data()[:electrode_count]
    np.testing.assert_allclose(signals.eeg[0].values_uv, expected_uv, rtol=1e-6, atol=1e-6)
    onsets_s, labels, _ = zip(*signals.events, strict=True)
    np.testing.assert_allclose(onsets_s, raw.annotations.onset, atol=1e-4)
    assert sorted(labels) == sorted(raw.annotations.description)
    omission = ("Auxiliary channels, not read as EEG: Battery.",)
    assert signals.warnings == (omission if electrode_count < channel_count else ())


def test_grecorder_with_real_file_complete_and_truncated_gives_same_samples(tmp_path):
    path = shutil.copyfile(get_external_data("gtec/grecorder_hiamp_a.hdf5"), tmp_path / "a.hdf5")
    complete = read_signals(path)
    assert (complete.eeg[0].values_uv.shape, complete.eeg[0].rate_hz) == ((1, 80058), 256)
    assert (len(complete.events), complete.events[0][:2]) == (62, (1651 / 256, "start_session"))
    assert complete.zero_at.isoformat() == "2025-12-01T18:01:22.885947+00:00"
    path.write_bytes(path.read_bytes()[:-100_000])
    truncated = read_signals(path)
    sample_count = len(truncated.eeg[0].time_s)
    assert 55_000 < sample_count < 80058 and "truncated" in truncated.warnings[0]
    np.testing.assert_array_equal(
        truncated.eeg[0].values_uv, complete.eeg[0].values_uv[:, :sample_count]
    )
