import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gazewave import api
from recording_assertions import assert_recording_complete
from synthetic_scanpaths import make_entries, write_json_file

GAZEWAVE = str(Path(sys.executable).with_name("gazewave"))


@pytest.fixture(autouse=True)
def _use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_gazewave(line, has_display=False):
    environment = {
        name: value for name, value in os.environ.items() if has_display or name != "DISPLAY"
    }
    return subprocess.run(
        [GAZEWAVE, *line.split()], capture_output=True, text=True, env=environment
    )


def run_successfully(line, has_display=False):
    result = run_gazewave(line, has_display)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.real_time("private")
def test_commands_new_study_to_predictions_succeed(tmp_path):
    run_successfully("new study")
    short_session_options = "--set trials=2 --set practice_trials=0 --set slide_s=2 --set gap_s=0.2"
    stdout = run_successfully(
        f"run study --participant 01 --protocol stroop --simulate {short_session_options}",
        has_display=True,
    )
    assert "2 of 2 simulated trials" in stdout
    assert_recording_complete(tmp_path / "study/sourcedata/sub-01/ses-01/task-stroop_run-01")
    assert json.loads(run_successfully("preprocess study --json"))[0]["scanpaths"] == 2
    scores = json.loads(
        run_successfully("train study --model irl-eeg --out run --set epochs=2 --json")
    )
    assert (scores["simulated"], scores["training"]["trials"]) == (True, 2)
    trials = "study/derivatives/sub-01/ses-01/task-stroop_run-01/scanpaths.json"
    run_successfully(f"predict run {trials} --samples 3 --out out.json --seed 4")
    samples = json.loads((tmp_path / "out.json").read_text())
    assert len(samples) == 6
    assert {"name", "subject", "task", "bbox", "X", "Y", "T"} <= set(samples[0])


@pytest.mark.real_time("private")
def test_run_ctrl_c_ends_session_cleanly(study):
    arguments = ["run", study.root, "--participant", "01", "--protocol", "stroop", "--simulate"]
    with subprocess.Popen([GAZEWAVE, *arguments], stdout=subprocess.PIPE, text=True) as process:
        deadline_s = time.monotonic() + 120
        while not list(study.root.glob("sourcedata/**/regions.json")):
            assert time.monotonic() < deadline_s
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert "What was recorded until then is kept" in process.communicate()[0]
    assert (process.returncode, study.list_recordings()[0].read_final_state()) == (1, "aborted")


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("new study", "already a study"),
        ("prepocess", "neither a command nor a study"),
        ("study", "needs a screen"),
        ("demo", "needs a screen"),
        ("demo study --no-window", "neither empty nor a demo"),
        ("preprocess .", "is not a study"),
        ("import other missing.json", "missing.json: No such file"),
        ("import other study/study.toml", "study.toml is in no format"),
        ("import other study", "study is a study"),
        ("run study --participant 01 --protocol chess --simulate", "no protocol 'chess'"),
        ("run study --participant ../x --protocol stroop --simulate", "letters and digits"),
        ("run study --participant 01 --protocol stroop --simulate --set trials", "KEY=VALUE"),
        ("run study --participant 01 --protocol stroop --simulate --set trials=0", "trials is '0'"),
        ("run study --participant 01 --protocol stroop --simulate", "needs a screen"),
        (
            "train study --model irl-eeg --out run --set leave_out=1 --set leave_out=2",
            "given twice",
        ),
        ("train study --model gpt --out run", "no model 'gpt'"),
        ("train study --model irl-eeg --out run --set epoch=2", "Did you mean epochs"),
        ("train study --model irl-eeg --out run --set leave_out=9", "has 1, 2, 3"),
        ("train study --model irl-eeg --out run --set leave_out=1,2,3", "nobody to train on"),
        ("train study --model irl-eeg --out run --set data=recorded", "It has imported"),
        ("train study --model irl-eeg --out run --seed -1", "seed is -1"),
        ("train study --model irl-eeg --out study", "not an empty directory"),
        ("predict study trials.json --samples 1 --out out.json", "not a training run"),
    ],
)
def test_command_bad_input_prints_one_line_and_changes_nothing(tmp_path, line, expected_message):
    api.import_files("study", [write_json_file(tmp_path / "trials.json", make_entries())])
    before = set(tmp_path.rglob("[!.]*"))
    result = run_gazewave(line)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert expected_message in result.stderr
    assert set(tmp_path.rglob("[!.]*")) == before


def list_loaded_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_loads_no_heavy_library():
    assert not list_loaded_modules("import gazewave.cli.main") & {"numpy", "pydantic", "PySide6"}


def test_gui_process_loads_neither_torch_nor_psychopy(shared_demo):
    code = f"""
from gazewave import api
from gazewave.gui.main_window import PAGES, MainWindow
from PySide6.QtWidgets import QApplication
application = QApplication([])
window = MainWindow(api.open_study({str(shared_demo.root)!r}))
for name in PAGES:
    window.show_page(name)
"""
    loaded = list_loaded_modules(code)
    assert "gazewave.gui.replay.page" in loaded
    assert not loaded & {"torch", "psychopy", "mne", "PyQt6"}


def test_demo_opens_a_window_on_a_simulated_study(shared_demo):
    with subprocess.Popen([GAZEWAVE, "demo", shared_demo.root]) as process:
        try:
            search = ["xdotool", "search", "--sync", "--onlyvisible", "--pid", str(process.pid)]
            assert subprocess.check_output(search, timeout=60).strip()
        finally:
            process.kill()
