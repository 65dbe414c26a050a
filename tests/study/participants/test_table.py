import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazewave import api
from gazewave.cli.main import main
from gazewave.core.errors import GazewaveError
from gazewave.core.tables import read_table
from gazewave.study.participants.screening import Screening

VALID_TABLE = "participant_id\tsimulated\tgroup\tage\nsub-01\tfalse\tA\t31\nsub-p2\ttrue\tB\t28\n"


def test_add_alternates_groups_separately_for_real_and_simulated(study):
    simulated_by_id = {"01": False, "s1": True, "02": False, "03": False, "s2": True}
    groups = [
        study.participants.add(name, simulated).group for name, simulated in simulated_by_id.items()
    ]
    assert groups == ["A", "A", "B", "A", "B"]
    assert study.participants.suggest_id(simulated=False) == "04"


@pytest.mark.parametrize("name", ["", "../x", "=1+1", "Ann Lee", "a_b", "x" * 33, "é"])
def test_add_non_alphanumeric_id_is_refused(study, name):
    with pytest.raises(GazewaveError, match="letters and digits"):
        study.participants.add(name, False)


def test_add_id_differing_only_in_case_is_refused(study):
    study.participants.add("P1", False)
    with pytest.raises(GazewaveError, match="already lists sub-P1"):
        study.participants.add(" sub-p1", False)


@pytest.mark.parametrize(
    "text",
    [
        VALID_TABLE,
        VALID_TABLE.replace("\t", ";").replace("\n", "\r\n"),
        "\ufeff" + VALID_TABLE.replace("\t", ",").replace("false", "FALSE").replace("true", "TRUE"),
        "Our participants\n\n"
        + VALID_TABLE.replace("participant_id", "Participant ID")
        + "\t\t\n\n",
        VALID_TABLE.rstrip(),
    ],
)
def test_table_saved_by_spreadsheet_is_read_and_keeps_extra_columns(study, text):
    study.participants.path.write_bytes(text.encode())
    study.participants.add("03", False)
    participants = [participant[:3] for participant in study.participants.read_all()]
    assert participants == [("01", False, "A"), ("p2", True, "B"), ("03", False, "B")]
    assert "31" in study.participants.path.read_text()


@given(st.text('sub-01AB\t;,"\n\r\0truefalse', max_size=60))
def test_table_arbitrary_rows_parse_or_raise_gazewave_error(study, rows):
    study.participants.path.write_bytes((VALID_TABLE + rows).encode())
    with contextlib.suppress(GazewaveError):
        assert study.participants.read_all()[0][:3] == ("01", False, "A")


def test_set_screening_keeps_extra_columns(study):
    study.participants.path.write_text("Spring cohort\n" + VALID_TABLE.replace("\t", ";"))
    api.set_screening(study.root, "P2", consent="Yes", sex="F", age_years="28", glasses="no")
    api.set_screening(study.root, "p2", sex=None, handedness="LEFT")
    first, second = study.participants.read_all()
    assert first.screening == Screening()
    assert second.screening == Screening(
        consent=True, age_years=28, glasses="none", handedness="left"
    )
    assert study.participants.path.read_text().startswith("Spring cohort\nparticipant_id;")
    assert [r["age"] for r in read_table(study.participants.path, "age")] == ["31", "28"]


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"consent": "perhaps"}, "consent is 'perhaps'"),
        ({"age_years": 300}, "age_years is 300"),
        ({"color_vision": "normal"}, "Did you mean colour_vision"),
    ],
)
def test_screening_invalid_answer_changes_nothing(study, answers, message):
    api.add_participant(study.root, "01")
    before = study.participants.path.read_bytes()
    with pytest.raises(GazewaveError, match=message):
        api.set_screening(study.root, "01", **answers)
    with pytest.raises(GazewaveError, match=message):
        api.add_participant(study.root, "02", False, answers)
    assert study.participants.path.read_bytes() == before


def test_mark_withdrawn_reserves_id_and_rebalances_groups(study):
    study.participants.path.write_text(VALID_TABLE)
    study.participants.update("01", {"consent": True})
    study.participants.mark_withdrawn("01")
    assert study.participants.find("01") == ("01", False, "A", Screening(), True)
    assert "31" not in study.participants.path.read_text()
    assert study.participants.suggest_id(simulated=False) == "02"
    assert study.participants.add("02", False).group == "A"
    with pytest.raises(GazewaveError, match="has withdrawn"):
        study.participants.add("01", False)
    with pytest.raises(GazewaveError, match="has withdrawn"):
        study.participants.update("01", {"consent": True})


def test_participant_command_adds_and_updates(study, capsys):
    arguments = ["participant", str(study.root), "07"]
    assert main([*arguments, "--set", "consent=yes"]) == 0
    assert main([*arguments, "--set", "Colour-Vision=Normal"]) == 0
    assert main([*arguments, "--simulate", "--set", "consent=no"]) == 2
    assert "Saved for sub-07: colour_vision=normal." in capsys.readouterr().out
    assert study.participants.find("07").screening == Screening(
        consent=True, colour_vision="normal"
    )


def test_id_with_recordings_stays_reserved_without_its_row(study):
    (study.sourcedata / "sub-01").mkdir()
    assert study.participants.suggest_id(simulated=False) == "02"
    with pytest.raises(api.GazewaveError, match="sub-01 has recordings"):
        api.add_participant(study.root, "01")


def test_assign_group_alternates_for_imported_participants(study):
    for name in "ab":
        study.participants.add(name, simulated=False, needs_group=False)
    assert [study.participants.assign_group(name).group for name in "ab"] == ["A", "B"]
    assert study.participants.find("b").group == "B"
