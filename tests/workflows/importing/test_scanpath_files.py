import functools
import http.server
import threading

import pytest
from PIL import Image

from external_data import get_external_data
from gazewave import api
from gazewave.formats.scanpath.public_datasets import STROOP_STUDY, PublicFile, download_file
from synthetic_scanpaths import make_entries, write_json_file


@pytest.fixture
def http_site(tmp_path):
    """A directory, and the URL at which a loopback server serves it."""
    directory = tmp_path / "site"
    directory.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield directory, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


def test_fetch_stroop_study_imports_and_credits_dataset(http_site, tmp_path):
    content = get_external_data("stroop/fixation_data.json").read_bytes()
    (http_site[0] / "copy.json").write_bytes(content)
    (result,) = api.fetch_stroop_study(tmp_path / "study", f"{http_site[1]}/copy.json")
    assert (result["trials"], result["participants"], result["slides"]) == (198, 10, 20)
    directory = tmp_path / "study" / result["folder"]
    assert (directory / "scanpaths.json").read_bytes() == content
    assert "Abbasi" in (directory / "import.json").read_text()
    assert "/70eb3e2b4700ee915d2fac75f4d7dd02d0dc316f/" in STROOP_STUDY.url


def test_download_matching_digest_returns_content(http_site):
    (http_site[0] / "abc").write_bytes(b"abc")
    sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert download_file(PublicFile("abc", f"{http_site[1]}/abc", sha256, 3, "")) == b"abc"


@pytest.mark.parametrize(
    ("name", "message"), [("other.json", "SHA-256 differs"), ("gone", "Could not")]
)
def test_fetch_wrong_or_failed_download_creates_no_study(http_site, tmp_path, name, message):
    write_json_file(http_site[0] / "other.json", make_entries())
    with pytest.raises(api.GazewaveError, match=message):
        api.fetch_stroop_study(tmp_path / "study", f"{http_site[1]}/{name}")
    assert not (tmp_path / "study").exists()


def test_import_invalid_scanpath_file_creates_no_study(tmp_path):
    files = [
        write_json_file(tmp_path / "good.json", make_entries()),
        write_json_file(tmp_path / "bad.json", {"a": 1}),
    ]
    with pytest.raises(api.GazewaveError, match=r"bad\.json is not a scanpath file"):
        api.import_files(tmp_path / "study", files)
    assert not (tmp_path / "study").exists()


def test_import_duplicate_trial_counts_once(study, tmp_path):
    subset = write_json_file(tmp_path / "a.json", make_entries()[:8])
    complete = write_json_file(tmp_path / "b.json", make_entries())
    results = api.import_files(study.root, [subset, complete]) + api.import_files(
        study.root, [subset]
    )
    assert [result["new_trials"] for result in results] == [8, 4, 0]
    assert [len(trials) for trials in api.datasets(study.root).values()] == [12, 8, 12]
    changed = write_json_file(tmp_path / "c.json", [make_entries()[0] | {"eeg_data": [1, 2, 3]}])
    with pytest.raises(api.GazewaveError, match="already there with another"):
        api.import_files(study.root, [changed])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"predicted_by": "irl-eeg"}, "model's predictions"),
        ({"T": [0.2] * 4}, "looks like seconds"),
        ({"X": [0.5] * 4, "Y": [0.5] * 4}, "fractions"),
    ],
)
def test_import_predictions_or_wrong_units_is_refused(study, tmp_path, change, message):
    path = write_json_file(tmp_path / "odd.json", [entry | change for entry in make_entries()])
    with pytest.raises(api.GazewaveError, match=message):
        api.import_files(study.root, [path])


def test_import_ids_differing_only_in_case_is_refused(study, tmp_path):
    trials = [make_entries()[0] | {"subject": "P1"}, make_entries()[1] | {"subject": "p1"}]
    with pytest.raises(api.GazewaveError, match="P1 and p1 differ only in case"):
        api.import_files(study.root, [write_json_file(tmp_path / "trials.json", trials)])


def test_import_scanpaths_copies_images(study, tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (800, 600)).save(tmp_path / "images" / "slide0.jpg")
    api.import_files(
        study.root, [write_json_file(tmp_path / "trials.json", make_entries(slide_count=1))]
    )
    (tmp_path / "images" / "slide0.jpg").unlink()
    slide = api.datasets(study.root)["imported"][0].slide
    assert (slide.size_px, slide.stand_in) == ((800, 600), False)
    assert slide.image_path.is_relative_to(study.root)


def test_import_simulated_scanpaths_stay_simulated(shared_demo, study, tmp_path):
    exported = next(shared_demo.root.glob("derivatives/**/scanpaths.json"))
    api.import_files(
        study.root, [exported, write_json_file(tmp_path / "real.json", make_entries())]
    )
    sets = api.datasets(study.root)
    assert (len(sets["imported"]), len(sets["simulated"])) == (12, 20)
    assert not any(trial.simulated for trial in sets["imported"])
