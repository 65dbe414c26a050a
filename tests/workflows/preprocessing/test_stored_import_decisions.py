"""Decisions and settings that release 0.2.0 stored, on files that are now read differently."""

import json

import mne
import numpy as np

from derived import read_derived_table
from gazewave import api
from imported_recordings import list_trials, load_aligned_recordings
from synthetic_eeg import make_microvolts, make_raw, write_edf, write_eeglab

LABELS = ("Fz", "Cz", "Pz", "Oz")


def store_decisions(study, decisions=(), **metadata):
    """Write decisions.json as the release did."""
    path = study.get_decision_log(study.list_sources()[0]).path
    common = {"choice": "reject", "reason": "Moved", "weights": {}, "at": "2026-01-05T14:30:00Z"}
    stored = {"decisions": [common | decision for decision in decisions]}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(stored | {"circumstances": metadata or None}))


def list_excluded_trials(study):
    api.preprocess(study.root)
    rows = read_derived_table(study, study.list_sources()[0], "trials.tsv")
    in_tables = [row["trial"] for row in rows if row["excluded"] == "by review: Moved"]
    items = api.review(study.root, "sub-i01")
    assert [item.name for item in items if item.kind == "trial" and item.rejected] == in_tables
    return in_tables


def test_stored_decision_follows_its_trial_when_bad_marks_are_no_longer_trials(study, tmp_path):
    raw = make_raw(make_microvolts(4, 7500) / 10, LABELS)
    onsets_s = 1.0 + 2 * np.arange(12)
    raw.set_annotations(mne.Annotations(onsets_s, 0.2, ["BAD_muscle", "go"] * 6))
    raw.save(tmp_path / "a_eeg.fif", verbose="ERROR")
    api.import_files(study.root, [tmp_path / "a_eeg.fif"])
    # The release's fourth trial is now the second, and its fifth was a bad mark.
    trials = [{"kind": "trial", "name": str(n), "onset_s": onsets_s[n - 1]} for n in (4, 5)]
    store_decisions(study, [*trials, {"kind": "channel", "name": "CQ_Fz"}])
    assert list_excluded_trials(study) == ["2"]


def test_stored_decision_on_an_epochs_first_sample_still_applies(study, tmp_path):
    marks = [("go", 251.0 + 750 * index, 0.0) for index in range(4)]
    values_uv = make_microvolts(4, 3000) / 10
    path = write_eeglab(
        tmp_path / "a.set", values_uv, LABELS, extra_markers=marks, epoch_count=4, xmin=-1.0
    )
    api.import_files(study.root, [path])
    store_decisions(study, [{"kind": "trial", "name": "3", "onset_s": 6.0}])
    assert list_excluded_trials(study) == ["3"]


def test_stored_settings_with_idle_bits_and_quality_channels_still_open(study, tmp_path):
    values = make_microvolts(4, 2000).astype(int)
    values[3] = 0xFF00
    for index, start in enumerate(range(250, 1750, 250)):
        values[3, start : start + 5] += 1 + index % 2
    path = write_edf(tmp_path / "a.bdf", values, ("1", "2", "CQ_1", "Status"))
    api.import_files(study.root, [path])
    store_decisions(study, trial_markers=["65282"], eeg_channels=["Fz", "Cz", "CQ_1"])
    (recording,) = load_aligned_recordings(study.root)
    assert recording.eeg.labels[:2] == ("Fz", "Cz")
    assert [onset_s for _, onset_s in list_trials(recording)] == [2, 4, 6]
    assert not api.import_files(study.root, [path])[0]["is_new"]


def test_stored_decision_survives_the_corrected_onsets_of_rounded_ticks(study, tmp_path):
    header = "MEDIA_NAME,TIME,TIMETICK(f=10000000),FPOGX,FPOGY,FPOGS,FPOGD,FPOGID,FPOGV"
    rows = [
        f"{stimulus},{start_s + duration_s},1.72E+12,0.2,0.5,{start_s},{duration_s},{number},1"
        for stimulus, duration_s in (("a", 0.25), ("b", 0.75), ("c", 0.25))
        for number, start_s in ((1, 0), (2, duration_s))
    ]
    (tmp_path / "fixations.csv").write_text("\n".join([header, *rows, ""]))
    api.import_files(study.root, [tmp_path / "fixations.csv"], {"screen_px": "1920x1080"})
    # The release missed the restart at b, and so placed it directly after a.
    store_decisions(study, [{"kind": "trial", "name": "2", "onset_s": 0.5}])
    assert list_excluded_trials(study) == ["2"]
