"""Other vendors' gaze tables: rows that are not samples, and values that cannot be right."""

import numpy as np
import pytest

from gazewave import api
from gazewave.core.errors import GazewaveError
from gazewave.core.signals import Event
from gazewave.formats.registry import read_signals
from synthetic_gaze import ASC, make_gazepoint_export, make_gazepoint_rows


def write_lines(directory, lines, name="gaze.tsv"):
    (directory / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return directory / name


def test_pro_lab_export_keeps_tracker_rows_and_events(tmp_path):
    lines = [
        "Recording timestamp [ms]\tComputer timestamp [ms]\tSensor\tEvent\t"
        "Gaze point X [DACS px]\tGaze point Y [DACS px]\tGaze point X [MCS px]",
        "0\t5000\t\tRecordingStart\t\t\t",
        *(f"{4 * n}\t{5000 + 4 * n}\tEye Tracker\t\t{300 + n}\t200\t7" for n in range(5)),
        "17\t5017\tMouse\t\t\t\t",
        "20\t5020\tEye Tracker\t\t\t\t",
    ]
    signals = read_signals(write_lines(tmp_path, lines))
    (gaze,) = signals.gaze
    np.testing.assert_equal(gaze.x, [300, 301, 302, 303, 304, np.nan])
    assert (gaze.rate_hz, gaze.unit, signals.warnings) == (250, "px", ())
    assert signals.events == (Event(0, "RecordingStart"),)


@pytest.mark.parametrize("first_column", ["", "L Raw X [px]\t"])
def test_smi_message_rows_become_events(tmp_path, first_column):
    raw_cell = "9\t" if first_column else ""
    lines = [
        "## [iView]",
        f"Time\tType\tTrial\t{first_column}L POR X [px]\tL POR Y [px]",
        "999000\tMSG\t1\t# Message: a.png",
        *(f"{1_000_000 + 4000 * n}\tSMP\t1\t{raw_cell}300.5\t200.5" for n in range(5)),
        "1020000\tMSG\t1\t12",
    ]
    signals = read_signals(write_lines(tmp_path, lines, "gaze.txt"))
    assert signals.gaze[0].x.tolist() == [300.5] * 5
    assert signals.events == (Event(0.999, "a.png"), Event(1.02, "12"))


@pytest.mark.parametrize("event_ms", [1, 8, 10, 12, 30])
def test_event_row_is_not_a_sample_but_labelled_lost_sample_is(tmp_path, event_ms):
    lines = [f"{4 * n}\t\t300\t200" for n in range(12)]
    lines[7] = "28\tblink\t\t"
    lines[9] = "36\tfixation\t300\t200"
    lines.insert(3, f"{event_ms}\tpicture_on\t\t")
    signals = read_signals(write_lines(tmp_path, ["time_ms\tEvent\tx_px\ty_px", *lines]))
    (gaze,) = signals.gaze
    np.testing.assert_allclose(gaze.time_s, np.arange(12) / 250)
    assert np.flatnonzero(np.isnan(gaze.x)).tolist() == [7]
    assert signals.events == (Event(event_ms / 1000, "picture_on"),)


def test_valid_column_from_german_spreadsheet_marks_lost_gaze(tmp_path):
    lines = ["time_ms;x_px;y_px;valid", "0;5;5;WAHR", "4;5;5;FALSCH"]
    assert np.isnan(read_signals(write_lines(tmp_path, lines)).gaze[0].x).tolist() == [False, True]


@pytest.mark.parametrize("interval_s", [10_000, 4, 0.3, 1e-6])
def test_detect_fixations_with_impossible_rate_names_the_rate(tmp_path, interval_s):
    lines = [f"{n * interval_s:.6f}\t{100 + n % 7}\t200" for n in range(50)]
    with pytest.raises(GazewaveError, match=r"gaze\.tsv.* Hz.* unit"):
        api.detect_fixations(write_lines(tmp_path, ["time_s\tx_px\ty_px", *lines]))


def test_eye_is_the_only_one_with_data(tmp_path):
    table = ["time_s,left_x_px,left_y_px,right_x_px,right_y_px", "0,,,30,5", "0.01,,,30,5"]
    assert read_signals(write_lines(tmp_path, table)).gaze[0].eye == "right"
    eyes = {"LPOGX": 0.4, "LPOGY": 0.5, "LPOGV": 1, "RPOGX": 0, "RPOGY": 0, "RPOGV": 0}
    export = make_gazepoint_export(rows=[row | eyes for row in make_gazepoint_rows()]).splitlines()
    assert read_signals(write_lines(tmp_path, export)).gaze[0].eye == "left"
    asc = ASC.replace("  100.0\t  200.0\t  900.0", "   .\t   .\t    0.0")
    asc = asc.replace("  -70.0\t  900.5\t  900.0", "   .\t   .\t    0.0")
    assert read_signals(write_lines(tmp_path, asc.splitlines(), "a.asc")).gaze[0].eye == "right"
