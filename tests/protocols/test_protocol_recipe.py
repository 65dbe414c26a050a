"""The manual's protocol recipe is registered in a copy of the package, and then run."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from gazewave.core.tables import read_table
from gazewave.protocols.registry import PROTOCOLS, ProtocolSettings

ROOT = Path(__file__).parents[2]
PACKAGE_PATH = "stimuli/gazewave/protocols"


def register_recipe(directory):
    """Copy the protocols package to `directory`, and add the recipe's module and one field."""
    shutil.copytree(ROOT / PACKAGE_PATH, directory / PACKAGE_PATH)
    page = (ROOT / "docs/reference/recipes.md").read_text("utf-8")
    code, module_path = re.search(
        rf"```python\n(# ({PACKAGE_PATH}/\S+)\n.*?)```", page, re.S
    ).groups()
    (directory / module_path).write_text(code, "utf-8")
    registry_path = directory / PACKAGE_PATH / "registry.py"
    last_field = "    atari: Atari = Atari()\n"
    source = registry_path.read_text("utf-8")
    source = source.replace(last_field, f"{last_field}    flanker: Flanker = Flanker()\n")
    registry_path.write_text(f"from gazewave.protocols.flanker import Flanker\n{source}", "utf-8")
    return directory / "stimuli"


def test_registry_field_names_match_protocol_names():
    assert [name.replace("-", "_") for name in PROTOCOLS] == list(ProtocolSettings.model_fields)


@pytest.mark.real_time("private")
def test_protocol_recipe_once_registered_is_configured_run_and_preprocessed(study, tmp_path):
    # `gazewave` is a namespace package, so the copy takes precedence, in child processes too.
    environment = os.environ | {"PYTHONPATH": str(register_recipe(tmp_path / "checkout"))}

    def run_command(command, *options):
        program = Path(sys.executable).with_name("gazewave")
        arguments = [program, command, study.root, *options]
        process = subprocess.run(arguments, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr

    settings = {"trials": 4, "practice_trials": 0, "slide_s": 0.5, "gap_s": 0.3}
    run_command("settings", "flanker", *(f"--set={key}={value}" for key, value in settings.items()))
    run_command("run", "--participant=sim01", "--protocol=flanker", "--simulate")
    run_command("preprocess")

    (record_path,) = study.sourcedata.glob("sub-sim01/*/task-flanker_run-01/session.json")
    record = json.loads(record_path.read_text("utf-8"))
    assert (record["protocol"], record["settings"]["cross"]) == ("flanker", "timed")
    assert len(list(record_path.parent.rglob("*congruent-*.png"))) == 4
    (trials_path,) = study.root.glob("derivatives/**/trials.tsv")
    trials = read_table(trials_path, "trial")
    assert Counter(row["condition"] for row in trials) == {"congruent": 2, "incongruent": 2}
    # The simulated participant does not respond to a slide that it does not know.
    assert {row["outcome"] for row in trials} == {"unanswered"}
