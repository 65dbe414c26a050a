import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from gazewave.analysis.preprocessing.imported_recording import align_imported_files
from gazewave.cli.main import main
from gazewave.core.signals import Event
from gazewave.formats.registry import read_signals
from gazewave.study.sourcedata.imported import ImportMetadata
from synthetic_ocular_eeg import (
    START_S,
    OcularScenario,
    simulate_eeg_and_gaze,
    simulate_eyes,
    simulate_tracker,
    write_xdf,
)
from xdf_files import make_stream, write_streams


@pytest.fixture(scope="module")
def signals():
    return simulate_eeg_and_gaze(
        OcularScenario(lag_ms=212.5, drift_ppm=-70, channel_count=8, eye_uv_per_deg=8)
    )


@pytest.fixture
def run_sync(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(["sync", *line.split()]), *capsys.readouterr())


def test_sync_prints_and_plots_lag(run_sync, signals, tmp_path):
    write_xdf(tmp_path / "both.xdf", *signals)
    code, stdout, _ = run_sync("both.xdf --json --plot lag.png")
    result = json.loads(stdout)
    assert (code, result["simulated"]) == (0, True)
    assert result["lag_ms"] == pytest.approx(212.5, abs=2)
    assert result["drift_ppm"] == pytest.approx(-70, abs=10)
    with Image.open("lag.png") as image:
        assert image.width > 1000
    assert "simulated.\nGaze timestamps are 21" in run_sync("both.xdf")[1]


def test_sync_file_without_gaze_gives_nulls_and_reason(run_sync, signals, tmp_path):
    write_xdf(tmp_path / "eeg.xdf", signals[0])
    code, stdout, _ = run_sync("eeg.xdf --json --plot lag.svg")
    expected = {"lag_ms": None, "drift_ppm": None, "reason": "there is no gaze in eeg.xdf."}
    assert code == 0 and json.loads(stdout).items() >= expected.items()


def test_sync_two_files_measures_lag_after_trigger_alignment(run_sync, signals, tmp_path):
    eeg, gaze = signals
    onsets_s = [START_S + 5 + n**1.8 for n in range(20)]
    write_xdf(tmp_path / "eeg.xdf", eeg, events=[Event(s, "S 12") for s in onsets_s])
    shifted_gaze = replace(gaze, time_s=gaze.time_s + 300)
    write_xdf(
        tmp_path / "gaze.xdf", gaze=shifted_gaze, events=[Event(s + 300, "12") for s in onsets_s]
    )
    result = json.loads(run_sync("gaze.xdf eeg.xdf --json")[1])
    assert result["alignment"][0]["offset_s"] == pytest.approx(-300)
    assert result["lag_ms"] == pytest.approx(212.5, abs=2)
    result = json.loads(run_sync("eeg.xdf gaze.xdf --by signals --json")[1])
    assert result["alignment"][0]["offset_s"] == pytest.approx(-300.2125, abs=0.002)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent.xdf", "absent.xdf: No such file"),
        ("eeg.xdf --plot eeg.xdf", "eeg.xdf is no name for a plot"),
        ("eeg.xdf --by triggers", "takes a second file"),
        ("eeg.xdf gaze.xdf --by triggers", "eeg.xdf and gaze.xdf: EEG and gaze cannot be aligned"),
    ],
)
def test_sync_bad_input_names_cause(run_sync, signals, tmp_path, line, cause):
    write_xdf(tmp_path / "eeg.xdf", signals[0])
    write_xdf(tmp_path / "gaze.xdf", gaze=signals[1])
    code, stdout, error = run_sync(line)
    assert (code, stdout) == (2, "") and cause in error


def test_sync_by_signals_reports_the_offset_and_not_the_residual(run_sync, tmp_path):
    eeg, gaze = simulate_eeg_and_gaze(
        OcularScenario(duration_s=60, lag_ms=7300, channel_count=8, eye_uv_per_deg=8)
    )
    write_xdf(tmp_path / "eeg.xdf", eeg)
    write_xdf(tmp_path / "gaze.xdf", gaze=gaze)
    text = run_sync("eeg.xdf gaze.xdf --by signals")[1]
    offset = re.search(r"gaze timestamps are ([\d.]+) s later than EEG", text)
    assert offset and float(offset[1]) == pytest.approx(7.3, abs=0.002)
    assert "ms later" not in text and "ms earlier" not in text
    result = json.loads(run_sync("eeg.xdf gaze.xdf --by signals --json")[1])
    assert result["offset_s"] == pytest.approx(7.3, abs=0.002) and result["lag_is_residual"]


def test_sync_selects_the_gaze_stream_that_import_selects(run_sync, tmp_path):
    scene = OcularScenario(duration_s=60, channel_count=8, eye_uv_per_deg=8)
    eeg, channels = (
        simulate_eeg_and_gaze(scene)[0],
        [("x", "ScreenX", "pixels"), ("y", "ScreenY", "pixels")],
    )
    streams = [make_stream("amp", "EEG", eeg.labels, eeg.values_uv.T, eeg.time_s, 250)]
    for name, rate_hz, lag_ms in (("slow", 60, -200), ("fast", 120, 100)):
        gaze = simulate_tracker(
            replace(scene, gaze_hz=rate_hz, lag_ms=lag_ms), simulate_eyes(scene)
        )
        streams.append(
            make_stream(name, "Gaze", channels, np.c_[gaze.x, gaze.y], gaze.time_s, rate_hz)
        )
    path = write_streams(tmp_path / "a.xdf", *streams)
    assert align_imported_files([read_signals(path)], ImportMetadata()).gaze.name == "fast"
    assert json.loads(run_sync("a.xdf --json")[1])["lag_ms"] == pytest.approx(100, abs=3)
    assert json.loads(run_sync("a.xdf --json --gaze-stream slow")[1])["lag_ms"] == pytest.approx(
        -200, abs=3
    )
