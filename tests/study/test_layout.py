import pytest

from gazewave import api
from gazewave.core.errors import GazewaveError
from gazewave.protocols.stroop.gaze import Stroop
from gazewave.study.sourcedata.planning import plan_session
from synthetic_scanpaths import create_empty_recording


def edit_settings_file(study, old, new):
    path = study.root / "study.toml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return path


def test_new_study_reopens_with_equal_settings(study):
    assert api.open_study(study.root).settings == study.settings
    assert {path.name for path in study.root.iterdir()} == {
        *("study.toml", "participants.tsv", "sourcedata", "decisions", "derivatives", "training")
    }


def test_new_study_non_empty_directory_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(GazewaveError, match="not an empty directory"):
        api.new_study(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version = 1", "format_version = 2\nnovelty = 1", "format 2.*Update gazewave"),
        ("format_version = 1", "", "format_version"),
        ("distance_cm = 65.0", "distance_cm = 0.65", "screen.distance_cm is 0.65"),
        ("distance_cm", "distance", "Did you mean distance_cm"),
        ("distance_cm = 65.0", "distance_cm = 65,0", "not valid TOML.*line"),
        ("lowpass_hz = 32.0", "lowpass_hz = 0.1", "below lowpass_hz"),
    ],
)
def test_open_study_invalid_settings_name_file_and_cause(study, old, new, message):
    edit_settings_file(study, old, new)
    with pytest.raises(GazewaveError, match=rf"study\.toml.*{message}"):
        api.open_study(study.root)


def test_open_study_accepts_bom_and_crlf(study):
    path = study.root / "study.toml"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert api.open_study(study.root).settings == study.settings


def test_change_settings_keeps_comments_and_refuses_invalid_values(study):
    path = edit_settings_file(study, "[rig]", "# Room 2, checked in May\n[rig]")
    assert api.change_settings(study.root, "screen", {"distance_cm": "70"}).distance_cm == 70
    saved = path.read_text()
    assert "# Room 2, checked in May" in saved
    with pytest.raises(GazewaveError, match="distance_cm"):
        api.change_settings(study.root, "screen", {"distance_cm": -1})
    assert path.read_text() == saved


def test_change_settings_stores_text_input_as_parsed_values(study):
    user_input = {"colours": "Rot: red; grün: #0f0", "keys": "F, J", "trials": "96"}
    api.change_settings(study.root, "Stroop_Keys", user_input)
    saved = api.open_study(study.root).settings.protocols.stroop_keys
    assert (saved.colours, saved.keys) == ({"rot": "#ff0000", "grün": "#00ff00"}, ("f", "j"))
    assert "trials = 96\n" in (study.root / "study.toml").read_text()


def test_recording_gets_new_run_number_and_never_reuses_directory(study):
    participant = api.add_participant(study.root, "01")
    stale_plan = plan_session(study, participant, Stroop())
    for _ in range(2):
        create_empty_recording(study, plan_session(study, participant, Stroop()))
    with pytest.raises(OSError, match="run-01"):
        create_empty_recording(study, stale_plan)
    assert [
        (recording.name, recording.read_final_state()) for recording in study.list_recordings()
    ] == [
        ("sub-01/ses-01/task-stroop_run-01", None),
        ("sub-01/ses-01/task-stroop_run-02", None),
    ]


def test_plan_session_changed_protocol_gets_new_version(study):
    def plan_version(simulated=False, **settings):
        table = study.participants
        plan = plan_session(
            study, table.add(table.suggest_id(simulated), simulated), Stroop(**settings)
        )
        create_empty_recording(study, plan)
        return plan.design.version, plan.version_note

    assert plan_version(simulated=True, trials=2) == plan_version() == plan_version() == ("v1", "")
    assert plan_version(slide_s=3) == ("v2", "It differs from v1 in slide_s (5.0 to 3.0).")
    assert plan_version(version="only a name") == ("v1", "")
    assert plan_version(version="short", slide_s=2)[0] == "short"
    assert plan_version(version="short", slide_s=1)[0] == "short.2"
