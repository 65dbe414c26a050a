"""Scanpath files as COCO-Search18 publishes them, and as other programs save them."""

import json

import pytest

from gazewave import api
from gazewave.formats.scanpath.coco_search18 import read_scanpaths
from synthetic_scanpaths import make_entries, write_json_file


def test_import_extra_durations_are_truncated_with_a_warning(study, tmp_path):
    trials = make_entries(participant_count=1)
    expected = [trial["T"] for trial in trials]
    trials[1] = trials[1] | {"T": [*expected[1], 400]}
    path = write_json_file(tmp_path / "trials.json", trials)
    (result,) = api.import_files(study, path)
    assert [t.duration_ms.tolist() for t in api.datasets(study)["imported"]] == expected
    (warning,) = api.inspect_file(path).warnings
    assert "in 1 trial. It is truncated" in warning
    assert warning in result["text"]


def test_read_scanpaths_missing_duration_is_refused(tmp_path):
    path = write_json_file(tmp_path / "trials.json", [make_entries()[0] | {"T": [200, 200, 200]}])
    with pytest.raises(api.GazewaveError, match="4, 4 and 3 values"):
        read_scanpaths(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-8-sig"])
def test_import_other_encoding_equals_utf_8(study, tmp_path, encoding):
    trials = [
        trial | {"subject": "Zoë", "name": "café.jpg"}
        for trial in make_entries(participant_count=1)
    ]
    text = json.dumps(trials, ensure_ascii=False)
    (tmp_path / "in").mkdir()
    byte_order_mark = "\ufeff" if encoding == "utf-16-be" else ""
    (tmp_path / "in/trials.json").write_text(byte_order_mark + text, encoding)
    api.import_files(study, tmp_path / "in")
    expected = read_scanpaths(write_json_file(tmp_path / "expected.json", trials))
    assert [t.key for t in api.datasets(study)["imported"]] == [t.key for t in expected]
