"""Which trials an import gives, and that `inspect` counts the same ones."""

import mne
import pytest

from gazewave import api
from imported_recordings import import_aligned_recording, list_trials
from synthetic_eeg import make_microvolts, make_raw, write_brainvision


def write_fif(path, labels):
    raw = make_raw(make_microvolts(3, 5000))
    raw.set_annotations(mne.Annotations([0.5 * n for n in range(len(labels))], 0, labels))
    raw.save(path, verbose="ERROR")
    return path


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("start_trial*", ["start_trial 1", "start_trial 12"]),
        ("*trial 1", ["start_trial 1", "stop_trial 1"]),
        ("start*,*12", ["start_trial 1", "start_trial 12"]),
        ("s *", ["start_trial 1", "stop_trial 1", "start_trial 12", "Stimulus/S  1"]),
        ("cue[a]?", ["cue[a]?"]),
        ("left", ["go, left"]),
    ],
)
def test_trial_markers_pattern_selects_matching_markers(study, tmp_path, patterns, expected):
    labels = ["start_trial 1", "stop_trial 1", "start_trial 12", "Stimulus/S  1"]
    path = write_fif(tmp_path / "a_eeg.fif", [*labels, "cue[a]?", "cueab", "go, left"])
    recording = import_aligned_recording(study.root, [path], trial_markers=patterns)
    assert [condition for condition, _ in list_trials(recording)] == expected


def test_inspect_counts_the_recurring_markers_that_import_uses(study, tmp_path):
    path = write_fif(tmp_path / "a_eeg.fif", ["go", "stop", "Impedance"] * 6 + ["note"])
    description = api.inspect_file(path)
    assert description.trials == len(import_aligned_recording(study.root, [path]).trials) == 12
    keys = {"format", "streams", "trials", "fixations", "frames", "warnings"}
    assert description.to_json().keys() == keys


def test_inspect_file_without_recurring_markers_has_no_trial_count(tmp_path):
    assert (
        api.inspect_file(write_brainvision(tmp_path / "a.vhdr", make_microvolts())).trials is None
    )


def test_inspect_session_counts_trials_and_not_conditions(shared_demo):
    assert api.inspect_file(shared_demo.list_recordings()[0].parts[0]).trials == 20
