"""The API accepts arguments in the forms that users try without reading the signatures."""

import pytest

from gazewave import api
from synthetic_scanpaths import make_entries, write_json_file


@pytest.fixture
def trials_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_json_file(tmp_path / "trials.json", make_entries(participant_count=11))


@pytest.mark.parametrize(
    "make_argument", [lambda path: path, lambda path: path.name, lambda p: iter([p])]
)
def test_import_files_single_path_needs_no_list(trials_file, make_argument):
    (result,) = api.import_files("study", make_argument(trials_file))
    assert result["new_trials"] == 44


def test_api_study_object_is_accepted_as_directory(study, trials_file):
    with pytest.raises(api.GazewaveError, match="étude one has no trials yet"):
        api.load_replay(study)
    api.change_settings(study, "screen", {"distance_cm": 70})
    assert api.change_settings(study, "screen", {}).distance_cm == 70
    assert api.add_participant(study, 12).id == "12"
    api.import_files(study, trials_file)
    assert len(api.load_replay(study)) == 44
    assert api.attach_session(study) is None


def test_import_files_empty_glob_creates_no_study(trials_file):
    with pytest.raises(api.GazewaveError, match="No file was given"):
        api.import_files("study", trials_file.parent.glob("*.edf"))
    assert not (trials_file.parent / "study").exists()


def test_resolve_path_tilde_expands_only_as_complete_component(trials_file, monkeypatch):
    home = trials_file.parent / "home"
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    api.import_files("~/study", trials_file.rename("~$trials.json"), {"consent_to_share": True})
    api.export("~/study", "scanpaths", "~/out.json")
    assert {path.name for path in home.iterdir()} >= {"study", "out.json"}
    assert not (trials_file.parent / "~").exists()


def test_find_run_name_shared_with_other_directory_finds_study_run(trials_file):
    api.import_files("study", trials_file, {"consent_to_share": True})
    api.train("study", "density", "study/training/first", settings={"leave_out": [10, 11]})
    (trials_file.parent / "first").mkdir()
    assert api.load_replay("study", "first")[0].left_out
    api.export_replay("study", "one.svg", runs="first", participant=10, others="11")
    assert trials_file.parent / "one.svg" in [
        use.path for use in api.plan_withdrawal("study", 11).dependent_outputs
    ]
    with pytest.raises(api.GazewaveError, match="first has finished"):
        api.resume("study", "first")


def test_review_bare_id_lists_rejected_recording(demo):
    assert "recording" not in {item.kind for item in api.review(demo.root, "sim01")}
    api.decide(demo.root, "SIM01", "reject", "recording", reason="A pilot")
    last_item = api.review(demo.root, "sim01")[-1]
    assert (last_item.kind, last_item.will_be_rejected) == ("recording", True)
    assert last_item.decision.reason == "A pilot"


def test_verdict_without_protocol_uses_last_run(study):
    api.demonstrate(study.root, settings={"games": 1, "frames": 20})
    assert api.verdict(study.root, "script01") == api.verdict(study.root, "script01", "atari")
    with pytest.raises(api.GazewaveError, match="no recording of stroop"):
        api.verdict(study.root, "script01", "stroop")
