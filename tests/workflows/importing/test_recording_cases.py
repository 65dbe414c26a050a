"""The recordings in the external data's cases/CASES.tsv, through import and preprocessing."""

from collections import Counter

import mne
import numpy as np
import pytest

from derived import read_derived_table
from external_data import get_external_data
from gazewave import api
from imported_recordings import load_aligned_recordings

SCREEN = {"screen_px": "1920x1080"}
CODES = {"1": 6, "2": 6}
GO_STOP = {"go": 6, "stop": 6}
SINGLE_TRIAL = {"whole": 1}


class ImportedCase:
    """The files `names`, imported with `settings` as one recording, and preprocessed."""

    def __init__(self, study, *names, **settings):
        paths = [get_external_data(f"cases/{name}") for name in names]
        (result,) = api.import_files(study.root, paths, settings)
        (self.summary,) = api.preprocess(study.root)
        assert "error" not in self.summary, self.summary
        (source,) = study.list_sources()
        (self.recording,) = load_aligned_recordings(study.root)
        self.text = result["text"]
        self.directory = study.get_derivatives_directory(source)
        self.trials = read_derived_table(study, source, "trials.tsv")
        self.fixations = read_derived_table(study, source, "fixations.tsv")
        self.conditions = Counter(row["condition"] for row in self.trials)

    def assert_erp_peaks(self, conditions):
        """Check that the ERP of each of `conditions` peaks at Pz with 8.3 µV at 300 ms."""
        evokeds = mne.read_evokeds(self.directory / "erp-ave.fif", verbose="ERROR")
        assert {evoked.comment for evoked in evokeds} == set(conditions)
        for evoked in evokeds:
            pz_uv = evoked.get_data("Pz", units="uV")[0]
            assert pz_uv.max() == pytest.approx(8.3, abs=0.8)
            assert evoked.times[pz_uv.argmax()] == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("name", "settings", "conditions"),
    [
        ("status_calibrated.bdf", {}, CODES),
        ("status_high_byte.bdf", {"trial_markers": "1,2"}, CODES),
        ("two_channel_markers.xdf", {"trial_markers": "go,stop"}, GO_STOP),
        ("bids_events_only", {}, GO_STOP),
        ("accents_cp1252.asc", {}, {"schon": 1, "schön": 2, "schün": 1}),
        (
            "start_trial.asc",
            {"trial_markers": "start_trial*"},
            {f"start_trial {number}": 1 for number in range(3)},
        ),
    ],
)
def test_case_gives_expected_conditions(study, name, settings, conditions):
    assert ImportedCase(study, name, **settings).conditions == conditions


@pytest.mark.parametrize(
    ("name", "settings", "sample_count", "fixation_count"),
    [
        ("gazepoint_fpog.xdf", {}, 500, 5),
        ("pro_lab.tsv", {}, 500, 5),
        ("bids_two_eyes", SCREEN, 1000, 5),
        ("bids_inherited", SCREEN, 1000, 5),
    ],
)
def test_case_gives_expected_fixations(study, name, settings, sample_count, fixation_count):
    case = ImportedCase(study, name, **settings)
    assert (len(case.recording.gaze.time_s), len(case.fixations)) == (sample_count, fixation_count)
    if name.startswith("bids"):
        assert case.recording.gaze.eye == "both"


@pytest.mark.parametrize(
    ("name", "sample_count", "rate_hz", "trial_count"),
    [
        ("gaze_cp1252_us.csv", 300, 100, 1),
        ("packed.asc.gz", 4000, 500, 4),
        ("event_row_ahead.tsv", 500, 250, 1),
    ],
)
def test_case_gives_expected_gaze_samples(study, name, sample_count, rate_hz, trial_count):
    case = ImportedCase(study, name)
    assert (len(case.recording.gaze.time_s), case.summary["gaze"]["rate_hz"]) == (
        sample_count,
        rate_hz,
    )
    assert len(case.trials) == trial_count


def test_case_utf16_equals_its_text(study):
    gaze = ImportedCase(study, "gaze_utf16.txt").recording.gaze
    expected = np.loadtxt(get_external_data("cases/gaze_utf16.txt"), skiprows=1, encoding="utf-16")
    np.testing.assert_allclose(np.column_stack(gaze.samples), expected)


def test_case_message_row_is_a_marker(study):
    recording = ImportedCase(study, "message_row.txt").recording
    assert (len(recording.gaze.time_s), len(recording.markers)) == (500, 1)


def test_case_rounded_ticks_has_two_fixations_per_trial(study):
    case = ImportedCase(study, "gp_rounded_ticks_fixations.csv", **SCREEN)
    assert [row["condition"] for row in case.fixations] == list("aabbcc")
    assert float(case.trials[1]["duration_s"]) == pytest.approx(1.45)


def test_case_bids_origin_is_flipped(study):
    fixations = ImportedCase(study, "bids_origin", **SCREEN).fixations
    assert {round(float(row["y_px"])) for row in fixations} == {980}


def test_case_vamp_has_its_samples_and_erp(study):
    case = ImportedCase(study, "vamp/vamp.ahdr")
    assert len(case.recording.eeg.time_s) == 7680
    case.assert_erp_peaks(case.conditions)


@pytest.mark.parametrize("eeg_name", ["p1_eeg.bdf", "p1_eeg_plain.bdf"])
def test_case_pair_is_aligned_by_triggers(study, eeg_name):
    case = ImportedCase(study, f"pair_high_byte/{eeg_name}", "pair_high_byte/p1_gaze.asc")
    assert "labels and times of 12 triggers" in case.text
    assert case.conditions == CODES


def test_case_analog_trigger_gives_no_events(study):
    case = ImportedCase(study, "trigger_analog.bdf")
    assert (case.recording.markers, case.conditions) == ([], SINGLE_TRIAL)


def test_case_bad_marks_reject_their_trials_and_channel(study):
    case = ImportedCase(study, "marked_bad_raw.fif")
    assert (len(case.trials), case.summary["eeg"]["epochs"]) == (12, 6)
    for row in case.trials:
        onset_s = float(row["onset_s"])
        is_marked = any(0 <= bad.onset_s - onset_s < 0.5 for bad in case.recording.eeg.bad_segments)
        assert (row["no_epoch"] != "n/a") == is_marked
    assert "C4" in case.summary["eeg"]["bad_channels"]
    # With three epochs each and C4 outside the reference, MNE's peaks are 8.0 and 7.3 µV.
    with mne.use_log_level("ERROR"):
        raw = mne.io.read_raw(get_external_data("cases/marked_bad_raw.fif"), preload=True)
        raw.filter(0.2, 32).set_eeg_reference("average")
        epochs = mne.Epochs(raw, *mne.events_from_annotations(raw), -0.2, 0.8)
        for condition in GO_STOP:
            evoked = mne.read_evokeds(case.directory / "erp-ave.fif", condition)
            expected_uv = epochs[condition].average().get_data("Pz", units="uV").max()
            assert evoked.get_data("Pz", units="uV").max() == pytest.approx(expected_uv, abs=0.15)


def test_case_epochs_keep_conditions_at_time_zero(study):
    case = ImportedCase(study, "epochs_3s.set")
    assert case.conditions == GO_STOP
    case.assert_erp_peaks(GO_STOP)


def test_case_quality_channels_are_not_eeg(study):
    assert ImportedCase(study, "headset_quality.edf").summary["eeg"]["channels"] == 14


def test_case_garbled_unit_is_microvolts(study):
    ImportedCase(study, "unit_dotV.edf").assert_erp_peaks(CODES)


def test_case_unix_timestamps_are_named_and_can_be_aligned(study):
    case = ImportedCase(study, "unix_stamps.xdf")
    for expected in ("Unix time", "LSL clock", "clock_offsets"):
        assert expected in case.text
    assert [float(row["onset_s"]) for row in case.trials] == [0]
    ImportedCase(study, "unix_stamps.xdf", clock_offsets="stim:1699999000").assert_erp_peaks(
        GO_STOP
    )
