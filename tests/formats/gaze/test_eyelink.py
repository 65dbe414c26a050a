import json
import subprocess
import sys

import numpy as np
import pytest

from gazewave.core.errors import GazewaveError
from gazewave.formats.gaze import text_blocks
from gazewave.formats.gaze.limits import TRUNCATION_WARNING
from gazewave.formats.registry import read_signals
from synthetic_gaze import ASC, make_eyelink_edf


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content):
        path = tmp_path / ("eye.asc" if isinstance(content, str) else "eye.edf")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_signals(path)

    return write_and_read


def make_asc_block(start_ms, eye, timestamps_ms, kind="GAZE", rate_hz=2000, trailing_fields="..."):
    rows = "".join(f"{ms}\t  100.0\t  200.0\t  900.0\t{trailing_fields}\n" for ms in timestamps_ms)
    head = f"START\t{start_ms} \t{eye}\tSAMPLES\nSAMPLES\t{kind}\t{eye}\tRATE\t{rate_hz}.00\n"
    return f"{head}{rows}END\t{timestamps_ms[-1] + 1} \tSAMPLES\tEVENTS\n"


@pytest.mark.parametrize("block_bytes", [1_000_000, 200])
def test_asc_with_two_eyes_gives_samples_events_and_messages(
    read_content, monkeypatch, block_bytes
):
    monkeypatch.setattr(text_blocks, "_BLOCK_BYTES", block_bytes)
    signals = read_content(ASC)
    (gaze,) = signals.gaze
    assert np.array_equal(gaze.x, [120, 120, 120, np.nan, -50], equal_nan=True)
    assert np.array_equal(gaze.pupil, [1000, 1000, 1000, np.nan, 1000], equal_nan=True)
    assert (gaze.rate_hz, gaze.eye, gaze.pupil_unit) == (500, "both", "diameter")
    assert (gaze.screen_px, gaze.px_per_deg, signals.warnings) == ((1024, 768), 36, ())
    # The left eye's, without the saccade that wraps its blink.
    assert [e[:3] for e in gaze.events] == [("fixation", 1, 0.006), ("blink", 1.006, 0.002)]
    assert gaze.source_fixation_count == 2
    assert signals.trials == ((0.99, "cat.png", pytest.approx(0.03)),)
    later_events = [(round(e.onset_s, 4), e.label) for e in signals.events if e.onset_s > 1]
    assert later_events == [(1.003, "INPUT 12"), (1.008, "picture on"), (1.02, "TRIAL_RESULT 0")]


def test_asc_with_duplicate_timestamps_and_eye_change_spreads_samples(read_content):
    remote = "... \t 5069.0\t 3637.0\t  577.5 ............."
    text = make_asc_block(10, "LEFT", [10, 10, 11, 11]) + make_asc_block(
        90, "RIGHT", [90, 90], trailing_fields=remote
    )
    (gaze,) = read_content(text).gaze
    assert np.allclose(1000 * gaze.time_s, [10, 10.5, 11, 11.5, 90, 90.5])
    assert (gaze.x.tolist(), gaze.rate_hz) == ([100] * 6, 2000)


def test_asc_with_href_samples_gives_no_position(read_content):
    signals = read_content(make_asc_block(10, "LEFT", [10, 11], kind="HREF"))
    assert np.isnan(signals.gaze[0].x).all() and signals.gaze[0].pupil.tolist() == [900, 900]
    assert "not gaze on the screen" in signals.warnings[0]


def test_asc_with_centered_origin_converts_to_top_left(read_content):
    (gaze,) = read_content(
        "MSG\t5 GAZE_COORDS -400 300 400 -300\n" + make_asc_block(10, "LEFT", [10])
    ).gaze
    assert (gaze.x[0], gaze.y[0], gaze.screen_px) == (500, 100, (800, 600))


def test_asc_with_only_samples_or_only_events_is_read(read_content):
    lines = ASC.splitlines(keepends=True)
    (samples,) = read_content("".join(line for line in lines if line.startswith("100"))).gaze
    assert (samples.x[0], samples.rate_hz, samples.source_fixation_count) == (120, 500, None)
    (events,) = read_content("".join(line for line in lines if not line.startswith("100"))).gaze
    assert (len(events.time_s), events.source_fixation_count) == (0, 2)


def test_asc_with_damaged_line_skips_and_reports_it(read_content):
    signals = read_content(ASC.replace("1004\t  100.0", "1004\t  1#0.0"))
    assert len(signals.gaze[0].time_s) == 4
    assert signals.warnings == ("Skipped 1 damaged line.",)


@pytest.mark.parametrize("rate_hz", [500, 2000])
def test_edf_gives_samples_and_screen(read_content, rate_hz):
    signals = read_content(make_eyelink_edf(rate_hz=rate_hz))
    (gaze,) = signals.gaze
    assert np.allclose(gaze.time_s, 5 + np.arange(20) / rate_hz)
    assert gaze.x.tolist() == list(range(100, 120))
    assert (gaze.eye, gaze.screen_px, gaze.px_per_deg) == ("left", (800, 600), 35)
    assert signals.warnings == ()


def test_truncated_edf_gives_complete_samples(read_content):
    signals = read_content(make_eyelink_edf()[:-21])
    assert signals.gaze[0].x.tolist() == list(range(100, 119))
    assert signals.warnings == (TRUNCATION_WARNING,)


def test_unreadable_edf_raises_error_naming_it(read_content):
    with pytest.raises(GazewaveError, match=r"eye\.edf"):
        read_content(b"SR_RESEARCH_1000FILE\n" + bytes(range(256)))


def test_inspect_edf_prints_only_json(tmp_path):
    (path := tmp_path / "Zoë.EDF").write_bytes(make_eyelink_edf()[:-21])
    code = "import sys; from gazewave.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "inspect", str(path), "--json"]
    process = subprocess.run(command, capture_output=True, check=True)
    assert json.loads(process.stdout)["streams"][0]["samples"] == 19 and not process.stderr
