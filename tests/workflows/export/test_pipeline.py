import gzip
import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import mne
import mne_bids
import numpy as np
import pytest
from PIL import ExifTags, Image

from derived import read_derived_table, read_rows
from gazewave import api
from gazewave.formats.registry import read_signals
from gazewave.formats.scanpath.coco_search18 import read_scanpaths
from paired_files import SECRET, write_gaze_table, write_paired_files
from synthetic_scanpaths import make_entries, write_json_file


@pytest.fixture(scope="module")
def template_study(tmp_path_factory):
    """Real participants: one with EEG and gaze, one with gaze only, one who refuses to share."""
    directory = tmp_path_factory.mktemp("lab")
    root, screen = directory / "study", {"screen_px": "1920x1080", "screen_cm": "53x30"}
    files = write_paired_files(directory / "files", SECRET)
    api.import_files(root, files, screen | {"distance_cm": 65, "participant": "01"})
    api.import_files(
        root,
        [write_gaze_table(directory / "a.csv")],
        {"participant": "02", "consent_to_share": True},
    )
    refusal_settings = {"participant": "03", "consent_to_share": "no", "screen_px": "800x800"}
    api.import_files(root, [write_gaze_table(directory / "b.csv", 1)], refusal_settings)
    api.set_screening(root, "01", consent_to_share=True, age_years=94)
    api.preprocess(root)
    api.decide(root, "sub-01", "reject", "trial", [2], f"{SECRET} looked away")
    api.decide(root, "sub-01", "reject", "channel", ["Cz"], f"{SECRET} touched it")
    api.preprocess(root)
    return root


@pytest.fixture
def imported_study(template_study, tmp_path):
    return api.open_study(shutil.copytree(template_study, tmp_path / "lab"))


def assert_valid_bids(root):
    validator = Path(sys.executable).with_name("bids-validator-deno")
    # Otherwise Deno checks online for a newer version.
    command = ["env", "DENO_NO_UPDATE_CHECK=1", validator, "--format", "json", root]
    result = subprocess.run(command, capture_output=True, text=True)
    issues = json.loads(result.stdout)["issues"]["issues"]
    assert [issue for issue in issues if issue["severity"] == "error"] == []
    assert result.returncode == 0


def assert_deidentified(root):
    for path in filter(Path.is_file, root.rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".gz":
            assert content[4:8] == bytes(4)
            content = gzip.decompress(content)
        content = path.as_posix().encode() + (b"" if path.suffix == ".eeg" else content)
        assert not re.search(
            rb"(?i)%s|2019-?06|17000000\d\d\b|sub-03" % SECRET.encode(), content
        ), path


def test_bids_export_is_valid_and_round_trips(shared_demo, tmp_path):
    output_directory, recording = tmp_path / "bids", shared_demo.list_recordings()[1]
    study = shutil.copytree(shared_demo.root, tmp_path / "study")
    assert "All of it is simulated." in api.export(study, "BIDS", output_directory)["notes"]
    assert_valid_bids(output_directory)
    assert (
        "simulated"
        in json.loads((output_directory / "dataset_description.json").read_text())["Name"]
    )
    path = mne_bids.BIDSPath(
        "sim02", "01", "stroop", run="01", datatype="eeg", root=output_directory
    )
    raw, signals = mne_bids.read_raw_bids(path, verbose="ERROR"), read_signals(recording.parts[0])
    np.testing.assert_allclose(raw.get_data(units="uV"), signals.eeg[0].values_uv, atol=1e-3)
    stimulus_annotations = raw.annotations[
        np.char.endswith(raw.annotations.description, "congruent")
    ]
    onsets_s = [
        float(row["recording_onset_s"]) - 1000
        for row in read_derived_table(shared_demo, recording, "trials.tsv")
    ]
    np.testing.assert_allclose(stimulus_annotations.onset, onsets_s, atol=1e-4)

    (physio,) = path.directory.glob("*_physio.tsv.gz")
    time_s, x_px, y_px, _ = np.genfromtxt(physio, missing_values="n/a").T
    np.testing.assert_allclose(time_s, signals.gaze[0].time_s - 1000, atol=0.003)
    np.testing.assert_allclose(x_px, 1280 * signals.gaze[0].x, atol=1e-3)
    assert np.isnan(y_px).sum() == np.isnan(signals.gaze[0].y).sum() > 50


def test_shared_exports_are_deidentified_and_exclude_refusals(imported_study, tmp_path):
    for to in ("bids", "tables", "scanpaths"):
        result = api.export(imported_study.root, to, tmp_path / "out" / to)
        assert "Excluded for lack of consent to share: sub-03" in result["text"]
        # sub-02 has no scanpath.
        assert result["participants"] == (1 if to == "scanpaths" else 2)
    assert_deidentified(tmp_path / "out")
    assert_valid_bids(tmp_path / "out/bids")
    assert {t.participant for t in read_scanpaths(tmp_path / "out/scanpaths/scanpaths.json")} == {
        "01"
    }
    participant_rows = read_rows(tmp_path / "out/tables/participants.tsv")
    assert [(row["participant"], row["age_years"]) for row in participant_rows] == [
        ("01", "89"),
        ("02", "n/a"),
    ]
    path = mne_bids.BIDSPath("01", "imported", "imported", run="01", root=tmp_path / "out/bids")
    raw = mne_bids.read_raw_bids(path.update(datatype="eeg"), verbose="ERROR")
    assert (raw.info["bads"], raw.info["meas_date"]) == (["Cz"], None)

    api.export(imported_study.root, "tables", tmp_path / "own", internal=True)
    trials = read_rows(tmp_path / "own/trials.tsv")
    assert {row["participant"] for row in trials} == {"01", "02", "03"}
    assert trials[1]["excluded"] == f"by review: {SECRET} looked away"
    assert [
        output.path.name
        for output in api.plan_withdrawal(imported_study.root, "03").dependent_outputs
    ] == ["own"]


def test_export_real_participant_needs_consent_and_is_not_pooled_with_simulated(demo, tmp_path):
    """The first simulated participant is relabelled as real, in the files and in the table."""
    for path in (
        *demo.list_recordings()[0].parts,
        demo.list_recordings()[0].directory / "session.json",
    ):
        content = path.read_bytes().replace(b"<simulated>true<", b"<simulated>none<")
        path.write_bytes(content.replace(b'"simulated": true', b'"simulated": false'))
    table_path = demo.participants.path
    table_path.write_text(table_path.read_text().replace("sim01\ttrue", "sim01\tfalse"))
    with pytest.raises(api.GazewaveError, match="lack of consent to share: sub-sim01"):
        api.export(demo.root, "tables", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    api.set_screening(demo.root, "sim01", consent_to_share=True)
    for name, simulated, expected_ids in (
        ("real", False, {"sim01"}),
        ("made", True, {"sim02", "sim03"}),
    ):
        api.export(demo.root, "tables", tmp_path / name, simulated=simulated)
        assert {
            row["participant"] for row in read_rows(tmp_path / name / "fixations.tsv")
        } == expected_ids


def test_bids_export_lost_eeg_keeps_sample_times(study, tmp_path):
    raw = mne.io.read_raw_fif(
        write_paired_files(tmp_path, duration_s=30)[0], preload=True, verbose="ERROR"
    )
    raw[:, 2500:3000] = np.nan
    raw.save(tmp_path / "holed_eeg.fif", verbose="ERROR")
    api.import_files(
        study.root,
        [tmp_path / "holed_eeg.fif"],
        {"trial_markers": "left", "consent_to_share": True},
    )
    api.export(study.root, "bids", tmp_path / "bids")
    path = mne_bids.BIDSPath("i01", "imported", "imported", run="01", root=tmp_path / "bids")
    exported_raw = mne_bids.read_raw_bids(path.update(datatype="eeg"), verbose="ERROR")
    np.testing.assert_allclose(exported_raw.get_data(), np.nan_to_num(raw.get_data()), atol=1e-9)
    (skip,) = (a for a in exported_raw.annotations if a["description"] == "BAD_ACQ_SKIP")
    assert (skip["onset"], skip["duration"]) == pytest.approx((10, 2))


def test_scanpath_export_round_trips_with_deidentified_images(study, tmp_path):
    (tmp_path / "in/images").mkdir(parents=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = SECRET
    Image.new("RGB", (512, 320), "red").save(tmp_path / "in/images/slide0.jpg", exif=exif)
    api.import_files(
        study.root,
        [write_json_file(tmp_path / "in/a.json", make_entries())],
        {"consent_to_share": True},
    )
    api.export(study.root, "scanpaths", tmp_path / "out/b.json")
    original, exported = (read_scanpaths(tmp_path / name) for name in ("in/a.json", "out/b.json"))
    assert [(t.key, t.context) for t in original] == [(t.key, t.context) for t in exported]
    assert exported[0].slide.image_path and exported[1].slide.stand_in
    assert_deidentified(tmp_path / "out")


def test_report_is_self_contained_and_recovers_ground_truth_effect(demo, tmp_path):
    reason = "<script>alert(1)</script> $x^$"
    api.decide(demo.root, "sub-sim01", "reject", "trial", [1], reason)
    demo.list_recordings()[2].parts[0].write_bytes(b"no recording")
    api.export(demo.root, "report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page and html.escape(reason) in page and str(tmp_path) not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"#]+)', page)} == {"data:"}
    assert "sub-sim03/ses-01/task-stroop_run-01" in page and "Stroop effect (simulated)" in page

    effects_ms = []
    for recording in demo.list_recordings()[:2]:
        rows = read_derived_table(demo, recording, "trials.tsv")
        truth = zip(
            rows, json.loads(recording.ground_truth_file.read_text())["trials"], strict=True
        )
        included = [(r, t) for r, t in truth if (r["excluded"], r["outcome"]) == ("n/a", "correct")]
        incongruent_s, congruent_s = (
            np.mean([t["latency_s"] for r, t in included if r["condition"] == condition])
            for condition in ("incongruent", "congruent")
        )
        effects_ms.append(1000 * (incongruent_s - congruent_s))
    assert int(re.search(r"congruent: <b>(\d+) \[", page)[1]) == pytest.approx(
        np.mean(effects_ms), abs=8
    )
    assert "from 0.2 to 32 Hz" in page and "Excluded trials: 1 of 40." in page


def test_report_methods_describe_the_applied_settings(imported_study, tmp_path):
    api.change_settings(
        imported_study.root, "analysis", {"artefacts": "projectors", "highpass_hz": 0.5}
    )
    api.export(imported_study.root, "report", tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "in 1 of 3 recordings was filtered from 0.5 to 32 Hz" in page
    assert "signal-space projectors" in page and "ICA" not in re.sub('"data:.*?"', "", page)
    assert "geometry was unknown in 2 of 3 recordings" in page
    assert "results of sub-03, without consent to share" in page and "Stroop" not in page


@pytest.mark.parametrize(
    ("to", "out", "message"),
    [
        ("tables", "lab", "not an empty directory"),
        ("bids", "lab/sourcedata/x", "a study's own data"),
        ("scanpaths", "lab/uses.txt", "is no .json file"),
        ("report", "lab/study.toml", "a study's own data"),
        ("excel", "x", "Choose from report, tables"),
    ],
)
def test_export_invalid_target_is_refused(imported_study, tmp_path, to, out, message):
    (imported_study.root / "uses.txt").touch()
    with pytest.raises(api.GazewaveError, match=message):
        api.export(imported_study.root, to, tmp_path / out)
