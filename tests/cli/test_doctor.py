import json

import pytest

from gazewave import api
from gazewave.cli.main import main

pytestmark = pytest.mark.real_time("public")


def test_doctor_finds_display_and_sends_lsl_sample(capsys):
    assert main(["doctor", "--json"]) == 0
    checks = {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert checks["LSL"]["ok"] and checks["Screen"]["ok"] and checks["Gazepoint GP3"]["ok"]
    assert "pylsl" in checks["Python packages"]["detail"]
    assert not checks["Slurm"]["ok"] and "Slurm" in checks["Slurm"]["detail"]
    assert "detectron2" in checks["Beliefs from pictures"]["detail"]


def test_doctor_missing_display_and_broken_sdks_are_explained(tmp_path, monkeypatch):
    (tmp_path / "pylink.py").write_text("print('another pylink')")
    (tmp_path / "pygds.py").write_text("import os; os._exit(3)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.delenv("DISPLAY", raising=False)
    faults = {result.name: result for result in api.doctor() if not result.ok}
    assert "not SR Research's" in faults["EyeLink 1000"].detail
    assert "exit code 3" in faults["g.Nautilus"].detail
    assert "xvfb-run" in faults["Screen"].detail
    assert not any(result.required for result in faults.values())
