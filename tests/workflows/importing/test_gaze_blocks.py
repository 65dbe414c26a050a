import mne
import numpy as np
import pytest

from derived import read_derived_table
from gazewave import api
from imported_recordings import import_aligned_recording, load_aligned_recordings
from synthetic_eeg import make_microvolts, make_raw

TRIGGERS_S = np.cumsum(np.random.default_rng(1).uniform(0.7, 1.9, 24)).round(2) + 1


def write_eeg(path):
    raw = make_raw(make_microvolts(4, 10_000) / 10, ("Fz", "Cz", "Pz", "Oz"))
    raw.set_annotations(mne.Annotations(TRIGGERS_S, 0, ["1", "2"] * 12))
    raw.save(path, verbose="ERROR")
    return path


def write_block(path, trigger_indices, offset_s, rate_hz=250):
    """Write an ASC file whose gaze is at x = 100 + 50 * index after trigger `index`."""
    start_s, end_s = TRIGGERS_S[trigger_indices][[0, -1]] + (-0.2, 0.4)
    time_s = np.arange(round(start_s * rate_hz), round(end_s * rate_hz)) / rate_hz
    x_px = 50 + 50 * np.searchsorted(TRIGGERS_S, time_s, "right")
    lines = [
        (t, f"{1000 * (t + offset_s):.0f}\t{x:7.1f}\t  400.0\t 900.0\t...")
        for t, x in zip(time_s, x_px, strict=True)
    ]
    lines += [
        (TRIGGERS_S[i], f"MSG\t{1000 * (TRIGGERS_S[i] + offset_s):.0f} trigger {1 + i % 2}")
        for i in trigger_indices
    ]
    header = [
        "** CONVERTED FROM synthetic.edf",
        f"START\t{1000 * (time_s[0] + offset_s):.0f} \tLEFT\tSAMPLES\tEVENTS",
        f"SAMPLES\tGAZE\tLEFT\tRATE\t {rate_hz}.00\tTRACKING\tCR\tFILTER\t2",
    ]
    footer = f"END\t{1000 * (time_s[-1] + offset_s):.0f} \tSAMPLES\tEVENTS\tRES\t 40.00\t 40.00"
    path.write_text("\n".join([*header, *(line for _, line in sorted(lines)), footer, ""]))
    return path


@pytest.mark.parametrize("names", [("p1_a.asc", "p1_gaze.asc"), ("first.asc", "second.asc")])
def test_import_two_gaze_files_are_aligned_separately_in_one_recording(study, tmp_path, names):
    files = [
        write_block(tmp_path / names[0], range(12, 24), offset_s=30),
        write_eeg(tmp_path / "p1_eeg.fif"),
        write_block(tmp_path / names[1], range(10), offset_s=5000),
    ]
    recording = import_aligned_recording(study.root, files)
    x_px = [recording.gaze.samples.crop(s + 0.1, s + 0.3)[1] for s in TRIGGERS_S]
    assert [set(x) for x in x_px] == [set() if i in (10, 11) else {100 + 50 * i} for i in range(24)]
    offsets_s = [correction.offset_s for correction in recording.gaze.corrections]
    assert offsets_s == pytest.approx([-5000, -30], abs=0.002)


def test_import_later_block_replaces_the_recording_and_is_preprocessed(study, tmp_path):
    files = [write_eeg(tmp_path / "p1_eeg.fif"), write_block(tmp_path / "p1_1.asc", range(10), 9)]
    api.import_files(study.root, files)
    files.append(write_block(tmp_path / "p1_2.asc", range(12, 24), 700))
    (result,) = api.import_files(study.root, files)
    assert (result["run"], result["file"]) == (2, "p1_eeg.fif, p1_1.asc and p1_2.asc")
    assert "imported again" in api.preprocess(study.root)[0]["left_out"]
    trials = read_derived_table(study, study.list_sources()[1], "trials.tsv")
    assert [row["outcome"] == "lost" for row in trials[:23]] == [i == 10 for i in range(23)]


@pytest.mark.parametrize(
    ("trigger_indices", "rate_hz", "reason"),
    [(range(5, 20), 250, "they overlap by"), (range(12, 24), 500, "rates are 250 and 500 Hz")],
)
def test_import_conflicting_blocks_are_refused(study, tmp_path, trigger_indices, rate_hz, reason):
    write_eeg(tmp_path / "p1_eeg.fif")
    write_block(tmp_path / "p1_1.asc", range(10), 9)
    write_block(tmp_path / "p1_2.asc", trigger_indices, 700, rate_hz)
    with pytest.raises(api.GazewaveError, match=reason):
        api.import_files(study.root, list(tmp_path.glob("p1_*")))
    assert load_aligned_recordings(study.root) == []


def test_import_other_participants_gaze_with_the_same_triggers_stays_apart(study, tmp_path):
    write_eeg(tmp_path / "p1_eeg.fif")
    write_block(tmp_path / "p2.asc", range(10), 9)
    write_block(tmp_path / "p3.asc", range(12, 24), 700)
    assert len(api.preview_import(study.root, list(tmp_path.glob("p[123]*")))) == 3
