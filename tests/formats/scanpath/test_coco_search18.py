import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from external_data import get_external_data
from gazewave.core.errors import GazewaveError
from gazewave.formats.scanpath.coco_search18 import (
    parse_scanpaths,
    read_scanpaths,
    to_entry,
    write_entries,
)
from synthetic_scanpaths import make_entries, write_json_file

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner, max_size=2)
    ),
    max_leaves=8,
)
KEYS = ["name", "subject", "task", "bbox", "X", "Y", "T", "eeg_data", "regions", "simulated"]


def test_read_scanpaths_of_public_stroop_study_gives_published_counts():
    trials = read_scanpaths(get_external_data("stroop/fixation_data.json"))
    assert (len(trials), sum(map(len, trials))) == (198, 1864)
    assert sum(trial.first_hit_index is not None for trial in trials) == 172
    assert all(trial.slide.stand_in and len(trial.eeg) == 3 for trial in trials)
    labels = {region.label for trial in trials for region in trial.slide.regions}
    assert labels == {"button-correct", "button-wrong", "word"}


def test_read_scanpaths_with_images_uses_their_size():
    trials = read_scanpaths(get_external_data("osie/scanpaths.json"))
    assert len(trials) == 4500
    assert {(trial.slide.size_px, trial.target) for trial in trials} == {((800, 600), None)}


@given(st.lists(st.tuples(st.floats(-50, 512), st.floats(-50, 320), st.floats(0, 1e4)), min_size=1))
def test_write_entries_round_trips(tmp_path, fixations):
    entry = make_entries()[0] | dict(
        zip("XYT", map(list, zip(*fixations, strict=True)), strict=True)
    )
    (trial,) = parse_scanpaths([entry], tmp_path / "in.json")
    write_entries(tmp_path / "out.json", [to_entry(trial)])
    (reloaded,) = read_scanpaths(tmp_path / "out.json")
    assert (reloaded.key, reloaded.target, reloaded.eeg, reloaded.subject) == (
        trial.key,
        trial.target,
        trial.eeg,
        1,
    )


@given(st.sampled_from(KEYS), json_values)
def test_read_scanpaths_with_any_value_gives_valid_trial_or_error_naming_file(tmp_path, key, value):
    try:
        (trial,) = read_scanpaths(
            write_json_file(tmp_path / "odd.json", [make_entries()[0] | {key: value}])
        )
        outcome = np.isfinite([trial.x_px, trial.y_px, trial.duration_ms]).all()
    except GazewaveError as error:
        outcome = "odd.json" in str(error)
    assert outcome


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_scanpaths_with_other_spellings_equals_original(tmp_path, encoding):
    expected = read_scanpaths(write_json_file(tmp_path / "clean.json", make_entries()))
    variant_entries = [
        {key.swapcase(): value for key, value in entry.items()}
        | {"SUBJECT": float(entry["subject"]), "TASK": f" {entry['task'].title()}"}
        | {"x": [str(x_px) for x_px in entry["X"]]}
        for entry in make_entries()
    ]
    (tmp_path / "other.json").write_text(
        json.dumps(variant_entries, indent=1), encoding, newline="\r\n"
    )
    assert [t.key for t in read_scanpaths(tmp_path / "other.json")] == [t.key for t in expected]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Y": [1, 2]}, "trial 2: X, Y and T have 4, 2 and 4"),
        ({"X": [1, 2, None, 4]}, "trial 2: X.2 is None"),
        ({"T": [1, 2, -3, 4]}, "negative"),
        ({"bbox": [1, 2, 0, 4]}, "width, height"),
        ({"X": [900] * 4}, "Put the images"),
    ],
)
def test_read_scanpaths_with_invalid_entry_names_cause(tmp_path, change, message):
    with pytest.raises(GazewaveError, match=message):
        read_scanpaths(
            write_json_file(tmp_path / "bad.json", [make_entries()[0], make_entries()[1] | change])
        )


def test_read_scanpaths_with_scaled_image_recognizes_thesis_layout(tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (1024, 640)).save(tmp_path / "images" / "slide0.jpg")
    entry = make_entries()[0] | {"bbox": [363, 552, 298, 68]}
    (trial,) = read_scanpaths(write_json_file(tmp_path / "trials.json", [entry]))
    assert dict(trial.slide.regions)["button-correct"] == (362, 552, 298, 68)
    assert not trial.slide.stand_in


def test_read_scanpaths_with_name_outside_images_finds_no_image(tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (800, 600)).save(tmp_path / "private.png")
    names = ["../private.png", "..\\private.png", str(tmp_path / "private.png")]
    path = write_json_file(
        tmp_path / "trials.json", [make_entries()[0] | {"name": name} for name in names]
    )
    assert [trial.slide.image_path for trial in read_scanpaths(path)] == [None] * 3
