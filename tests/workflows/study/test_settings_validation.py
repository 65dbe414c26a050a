import subprocess
import sys
from pathlib import Path

import pytest

from gazewave import api
from gazewave.cli.main import main
from gazewave.study.settings.study import StudySettings

DEFAULTS = StudySettings().model_dump(mode="json")
SECTIONS = {
    name: values for name, values in DEFAULTS.items() if isinstance(values, dict)
} | DEFAULTS["protocols"]
del SECTIONS["protocols"]
BAD_VALUES = ("x", "", "-1", "nan", "[" * 2000, "{a={b=1}}", "rgb(999,0,0)", "\udcff", "a\0b", None)


@pytest.mark.parametrize("section", SECTIONS)
def test_every_setting_is_stored_readably_or_refused_by_name(study, section):
    path = study.root / "study.toml"
    original = "format_version = 1\n"
    for name in (*SECTIONS[section], "conditions"):
        for value in BAD_VALUES:
            path.write_text(original)
            try:
                stored = api.change_settings(study.root, section, {name: value})
            except api.GazewaveError as error:
                message = str(error)
            else:
                assert api.change_settings(study.root, section, {}) == stored
                continue
            assert path.read_text() == original
            assert name in message or section in message


def test_unknown_setting_of_hyphenated_section_lists_the_valid_names(study, capsys):
    assert main(["settings", str(study.root), "stroop-keys", "--set", "conditions=x"]) == 2
    message = capsys.readouterr().err
    assert "no setting protocols.stroop-keys.conditions" in message
    assert "Did you mean" in message or "neutral_words" in message


def test_section_spelled_with_underscore_keeps_its_values(study):
    (study.root / "study.toml").write_text(
        "format_version = 1\n[protocols.stroop_keys]\ntrials = 30\n"
    )
    stored = api.change_settings(study.root, "stroop-keys", {"seed": "5"})
    assert (stored.trials, stored.seed) == (30, 5)


def test_path_is_stored_as_text(study):
    stored = api.change_settings(study.root, "pictures", {"folder": Path("images")})
    assert stored.folder == "images"


WRITER = """
import sys
from gazewave import api
from gazewave.study.decisions import Decision, DecisionLog

root, section = sys.argv[1:]
study, change_settings = api.open_study(root), api.change_settings
print(flush=True)
sys.stdin.readline()
for seed in range(1, 9):
    change_settings(root, section, {"seed": seed})
    assert change_settings(root, section, {}).seed == seed
    api.add_participant(root, f"{section}{seed}")
    decision = Decision(kind="channel", name=f"{section}{seed}", choice="reject", reason="")
    DecisionLog(study.root / "decisions" / "shared").append(decision)
"""


def test_simultaneous_processes_lose_no_change(study):
    sections = ("stroop", "pictures", "atari")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, study.root, section], **pipes)
        for section in sections
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
        writer.stdout.close()
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert [api.change_settings(study.root, name, {}).seed for name in sections] == [8, 8, 8]
    assert len(study.participants.read_all()) == 24
    assert (study.root / "decisions/shared/decisions.json").read_text().count('"reject"') == 24
