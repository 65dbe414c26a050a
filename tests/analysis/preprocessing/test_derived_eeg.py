"""The FIF files and tables of a recording, read as an MNE user reads them."""

import shutil
from dataclasses import replace
from urllib.parse import unquote

import mne
import numpy as np
import pandas as pd
import pytest

from gazewave import api
from gazewave.analysis.preprocessing import pipeline
from gazewave.core.signals import Event
from synthetic_erp import PEAK_S, PEAK_UV, RATE_HZ, import_fif, make_raw


def read_epochs(directory):
    return mne.read_epochs(directory / "trials-epo.fif", verbose="ERROR")


def read_raw(directory):
    return mne.io.read_raw_fif(directory / "clean_eeg.fif", verbose="ERROR")


def read_tsv(path):
    return pd.read_csv(path, sep="\t")


def select_onsets_s(raw, *prefixes):
    return [item["onset"] for item in raw.annotations if item["description"].startswith(prefixes)]


def test_preprocess_with_marked_data_rejects_it_and_writes_it_as_bad(study, tmp_path):
    raw = make_raw(["go", "stop"] * 6, bad_trial_indices=range(6))
    raw.info["bads"] = ["C4"]
    directory = import_fif(study, tmp_path, raw)
    (result,) = api.preprocess(study.root)
    assert result["eeg"]["dropped_epochs"] == {"marked bad": 6}
    assert result["eeg"]["bad_channels"] == {"C4": "marked bad"}
    erps = mne.read_evokeds(directory / "erp-ave.fif", verbose="ERROR")
    assert [erp.nave for erp in erps] == [3, 3]
    for erp in erps:
        # The average reference is over the five good channels.
        assert 1e6 * erp.get_data("Pz").max() == pytest.approx(PEAK_UV * 4 / 5, abs=0.6)
    assert read_tsv(directory / "trials.tsv").eeg_sd_uv.isna().tolist() == [True] * 6 + [False] * 6
    clean_raw = read_raw(directory)
    assert clean_raw.info["bads"] == ["C4"]
    assert select_onsets_s(clean_raw, "BAD") == pytest.approx(select_onsets_s(raw, "BAD"))
    assert 1e6 * clean_raw.get_data("Pz", tmin=2.1, tmax=2.6).max() > 30


def test_event_codes_in_any_trial_order_agree_across_the_study(study, tmp_path):
    orders = {"01": ["go", "stop", "7"], "02": ["7", "stop", "go"], "03": ["stop", "a;b"]}
    directories = []
    for participant, order in orders.items():
        directories.append(import_fif(study, tmp_path, make_raw(order * 5), participant))
        api.preprocess(study.root)
    codes = [read_epochs(directory).event_id for directory in directories]
    assert codes[0] == codes[1]
    assert codes[0]["7"] == 7
    assert codes[2]["stop"] == codes[0]["stop"]
    assert codes[2]["a%3Bb"] not in codes[0].values()
    shutil.rmtree(study.root / "derivatives")
    api.preprocess(study.root, workers=1)
    assert [read_epochs(directory).event_id for directory in directories] == codes


def test_epochs_with_conditions_outside_latin_1_open_in_mne(study, tmp_path):
    conditions = ["żółty", "赤"] * 5
    make_raw(conditions).export(path := tmp_path / "a.vhdr", verbose="ERROR")
    api.import_files(study.root, [path])
    api.preprocess(study.root, workers=1)
    epochs = read_epochs(study.get_derivatives_directory(study.list_sources()[0]))
    expected_conditions = [f"Comment/{condition}" for condition in conditions]
    names_by_code = {code: unquote(name) for name, code in epochs.event_id.items()}
    assert [names_by_code[code] for code in epochs.events[:, 2]] == expected_conditions
    assert epochs.metadata.condition.tolist() == expected_conditions


def test_epochs_with_dropped_trials_have_metadata_and_drop_log_by_trial(study, tmp_path):
    raw = make_raw(["go", "stop"] * 5, first_onset_s=0.1).load_data()
    raw[0, round(5.4 * RATE_HZ) : round(5.5 * RATE_HZ)] = 500e-6
    directory = import_fif(study, tmp_path, raw)
    api.preprocess(study.root)
    api.decide(study.root, "sub-01", "reject", "trial", [5], "Sneezed")
    api.preprocess(study.root)
    epochs, trials = read_epochs(directory), read_tsv(directory / "trials.tsv")
    expected_reasons = {0: ("lost data",), 2: ("amplitude",), 4: ("by review: Sneezed",)}
    assert epochs.drop_log == tuple(expected_reasons.get(index, ()) for index in range(10))
    assert list(epochs.metadata) == list(trials)
    for column in ("trial", "onset_s", "eeg_sd_uv"):
        np.testing.assert_allclose(epochs.metadata[column], trials[column][epochs.selection], 1e-5)
    assert epochs["condition == 'go'"].metadata.trial.tolist() == [7, 9]


def test_time_base_with_crop_gap_and_clock_drift_is_shared(study, tmp_path, monkeypatch):
    raw = make_raw(["go", "stop"] * 6, first_onset_s=20).load_data()
    raw[:, 26 * RATE_HZ : round(28.5 * RATE_HZ)] = 0
    directory = import_fif(study, tmp_path, raw)
    load_original = pipeline.load_aligned_recording

    def convert_to_unix_s(time_s):
        return 1.7e9 + 1.003 * time_s

    def load_drifting_recording(*arguments):
        aligned = load_original(*arguments)
        trials = [
            trial._replace(
                onset_s=convert_to_unix_s(trial.onset_s), offset_s=convert_to_unix_s(trial.offset_s)
            )
            for trial in aligned.trials
        ]
        eeg = replace(aligned.eeg, time_s=convert_to_unix_s(aligned.eeg.time_s))
        return replace(
            aligned, eeg=eeg, trials=trials, remarks=(Event(trials[5].onset_s, "Cough"),)
        )

    monkeypatch.setattr(pipeline, "load_aligned_recording", load_drifting_recording)
    api.preprocess(study.root)
    clean_raw, epochs = read_raw(directory), read_epochs(directory)
    trials = read_tsv(directory / "trials.tsv")
    np.testing.assert_allclose(trials.onset_s, raw.annotations.onset, atol=1e-3)
    np.testing.assert_allclose(select_onsets_s(clean_raw, "trial"), trials.onset_s, atol=1e-4)
    assert trials.recording_onset_s[0] == pytest.approx(convert_to_unix_s(20), abs=1e-4)
    assert read_tsv(directory / "notes.tsv").onset_s[0] == trials.onset_s[5]
    assert select_onsets_s(clean_raw, "BAD_ACQ_SKIP") == pytest.approx([0, 26])

    events, event_id = mne.events_from_annotations(clean_raw, verbose="ERROR")
    recut = mne.Epochs(clean_raw, events, event_id, -0.2, 0.8, preload=True, verbose="ERROR")
    assert len(recut) == 11
    assert recut.events[:, 0].tolist() == epochs.events[:, 0].tolist()
    np.testing.assert_allclose(recut.get_data(), epochs.get_data(), atol=1e-11)
    assert recut.times[recut.average().get_data("Pz").argmax()] == pytest.approx(PEAK_S, abs=0.01)


def test_eye_event_annotations_equal_the_rows_of_eye_events_tsv(shared_demo):
    directory = shared_demo.get_derivatives_directory(shared_demo.list_recordings()[0])
    raw, events = read_raw(directory), read_tsv(directory / "eye_events.tsv")
    events = events[events.onset_s.between(0, raw.times[-1])]
    for kind in ("fixation", "saccade", "blink"):
        expected_s = events.onset_s[events.kind == kind]
        assert len(expected_s) > 20
        np.testing.assert_allclose(select_onsets_s(raw, kind)[-20:], expected_s[-20:], atol=1e-4)
    fixations = read_tsv(directory / "fixations.tsv")
    assert fixations.onset_s[fixations.fixation > 1].isin(events.onset_s).all()
