"""Files and review decisions must never be associated with the wrong data."""

import shutil

import mne
import numpy as np
import pytest

from derived import read_clean_eeg, read_derived_table
from gazewave import api
from paired_files import SECRET, write_gaze_table, write_paired_files
from synthetic_scanpaths import make_entries, write_json_file

SCREEN = {"screen_px": "1920x1080"}


@pytest.fixture(scope="module")
def paired_files(tmp_path_factory):
    return write_paired_files(tmp_path_factory.mktemp("apart"))


def list_rejected_names(study, kind, recording="sub-i01"):
    return [i.name for i in api.review(study.root, recording) if i.kind == kind and i.rejected]


def test_import_different_session_entities_gives_separate_recordings(study, paired_files, tmp_path):
    files = [
        shutil.copy(paired_files[0], tmp_path / "sub-1_ses-pre_task-Go_run-3_eeg.fif"),
        shutil.copy(paired_files[1], tmp_path / "sub-1_ses-post_task-go_run-3_gaze.csv"),
    ]
    assert [result["folder"] for result in api.import_files(study.root, files)] == [
        "sourcedata/sub-1/ses-importedpre/task-Go_run-03",
        "sourcedata/sub-1/ses-importedpost/task-Go_run-03",
    ]
    api.export(study.root, "report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "session pre" in page and "session post" in page


def test_preview_complementary_signal_suggests_joint_import(study, paired_files):
    api.import_files(study.root, paired_files[:1], {"participant": "07"})
    (result,) = api.preview_import(study.root, paired_files[1:], {"participant": "07"})
    assert "import both files at once" in result["text"]


def test_reimport_with_other_settings_transfers_trial_and_channel_decisions(
    study, paired_files, tmp_path
):
    api.import_files(study.root, paired_files[:1])
    api.preprocess(study.root)
    labels = list(read_clean_eeg(study, study.list_sources()[0]).ch_names)
    api.decide(study.root, "sub-i01", "reject", "trial", [2, 5], "Moved")
    api.decide(study.root, "sub-i01", "reject", "channel", ["Cz"], "Loose")

    renamed = [{"Cz": "Scheitel-ä"}.get(label, label) for label in labels]
    api.import_files(
        study.root, paired_files[:1], {"trial_markers": "left", "eeg_channels": renamed}
    )
    (summary,) = api.preprocess(study.root)
    assert list_rejected_names(study, "trial") == ["3"] and list_rejected_names(
        study, "channel"
    ) == ["Scheitel-ä"]
    assert any("trial 2 at 8.000 s" in note for note in summary["notes"])

    api.import_files(study.root, paired_files)
    api.preprocess(study.root)
    assert list_rejected_names(study, "trial", "run-02") == ["3"]
    assert list_rejected_names(study, "channel", "run-02") == ["Scheitel-ä"]
    api.export(study.root, "report", tmp_path / "report.html")
    assert "rejected 1 channel and rejected 1 trial" in (tmp_path / "report.html").read_text()


def test_import_corrected_marker_file_replaces_earlier_import(study, paired_files, tmp_path):
    header = tmp_path / "a.vhdr"
    mne.export.export_raw(
        header, mne.io.read_raw(paired_files[0], verbose="ERROR"), verbose="ERROR"
    )
    api.import_files(study.root, [header])
    markers = header.with_suffix(".vmrk")
    markers.write_text(markers.read_text().replace("left", "up"))
    (result,) = api.import_files(study.root, [header])
    assert (result["run"], "up (7)" in result["text"]) == (2, True)
    assert "imported again" in api.preprocess(study.root)[0]["left_out"]


def test_preprocess_lost_gaze_keeps_eeg_and_rejected_trial_excludes_fixations(
    study, paired_files, tmp_path
):
    rows = np.loadtxt(paired_files[1], delimiter=",", skiprows=1)
    rows[(rows[:, 0] - rows[0, 0] > 7.5) & (rows[:, 0] - rows[0, 0] < 12.5), 1:] = np.nan
    np.savetxt(tmp_path / "g.csv", rows, "%.4f", ",", header="time_s,x_px,y_px", comments="")
    api.import_files(study.root, [paired_files[0], tmp_path / "g.csv"], SCREEN)
    (summary,) = api.preprocess(study.root)
    (recording,) = study.list_sources()
    assert read_derived_table(study, recording, "trials.tsv")[1]["outcome"] == "lost"
    assert (summary["excluded"], summary["scanpaths"]) == ({}, 12)

    def count_fixations():
        path = study.get_derivatives_directory(recording) / "frp-ave.fif"
        return mne.read_evokeds(path, verbose="ERROR")[0].nave

    initial_count = count_fixations()
    api.decide(study.root, "sub-i01", "reject", "trial", [5, 6, 7], "Moved")
    api.preprocess(study.root)
    assert count_fixations() < 0.85 * initial_count


def test_datasets_refused_consent_excludes_participant(study, tmp_path):
    api.import_files(study.root, [write_gaze_table(tmp_path / "a.csv")], SCREEN)
    api.preprocess(study.root)
    assert api.datasets(study.root)
    api.set_screening(study.root, "i01", consent=False)
    assert api.datasets(study.root) == {}


def test_import_mixed_file_types_records_refusal_for_all(study, tmp_path):
    files = [
        write_json_file(tmp_path / "s.json", make_entries()),
        write_gaze_table(tmp_path / "a.csv"),
    ]
    api.import_files(study.root, files, {"consent_to_share": "no"})
    assert {entry.consent_to_share for entry in api.list_consent(study.root)} == {False}


def test_bids_export_omits_identifying_markers_and_can_be_reimported(study, paired_files, tmp_path):
    raw = mne.io.read_raw(paired_files[0], verbose="ERROR")
    raw.annotations.append([10, 20, 30], 0, SECRET)
    raw.save(tmp_path / "a_eeg.fif", verbose="ERROR")
    api.import_files(
        study.root, [tmp_path / "a_eeg.fif", paired_files[1]], {"consent_to_share": True}
    )
    api.export(study.root, "bids", tmp_path / "bids")
    assert SECRET not in next((tmp_path / "bids").rglob("*_events.tsv")).read_text()
    reimported = api.preview_import(tmp_path / "new", [tmp_path / "bids"])[0]
    assert "_eeg." in reimported["file"] and "physio" in reimported["file"]
