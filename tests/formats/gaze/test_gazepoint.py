from datetime import datetime

import numpy as np
import pytest

from gazewave.core.errors import GazewaveError
from gazewave.formats.registry import describe_file, read_signals
from synthetic_gaze import API_LOG, make_gazepoint_export, make_gazepoint_rows

FIXATIONS = [(0, 0.08, 0.25), (0.14, 0.08, 1.25), (5, 0.08, 0.25), (5.14, 0.08, 1.25)]


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text):
        (tmp_path / "export.csv").write_bytes(text.encode())
        return read_signals(tmp_path / "export.csv")

    return write_and_read


def get_fixations(signals):
    events = [e for e in signals.gaze[0].events if e.kind == "fixation"]
    return [(round(e.onset_s, 5), round(e.duration_s, 5), e.x) for e in events]


def test_all_gaze_export_gives_samples_events_and_trials(read_text):
    signals = read_text(make_gazepoint_export())
    (gaze,) = signals.gaze
    assert (gaze.unit, gaze.rate_hz, gaze.pupil_unit, signals.warnings) == (
        "fraction",
        50,
        "mm",
        (),
    )
    assert np.flatnonzero(np.isnan(gaze.x)).tolist() == [5, 6, 17, 18]
    assert gaze.x[7] == 1.257 and np.isnan(gaze.pupil[5])
    assert get_fixations(signals) == FIXATIONS and gaze.source_fixation_count == 4
    blinks = [e[1:3] for e in gaze.events if e.kind == "blink"]
    assert np.allclose(blinks, [(0.1, 0.04), (5.1, 0.04)])
    assert [(t.onset_s, t.label) for t in signals.trials] == [(0, "cat.png"), (5, "dog.png")]
    assert [(e.onset_s, e.label) for e in signals.events] == [(5.04, "go")]
    assert signals.zero_at == datetime(2024, 3, 2, 10, 20, 30, 500_000)


@pytest.mark.parametrize("omitted_column", ["-", "FPOGID", "FPOGS", "FPOGD", "FPOGV", "MEDIA"])
def test_fixation_export_gives_fixations_without_samples(read_text, omitted_column):
    rows = [row for row in make_gazepoint_rows() if row["CNT"] in (4, 11)]
    signals = read_text(
        make_gazepoint_export(lambda name: not name.startswith(omitted_column), rows)
    )
    assert signals.format == "gazepoint-fixations" and not len(signals.gaze[0].time_s)
    assert get_fixations(signals) == FIXATIONS


@pytest.mark.parametrize("omitted_column", list(next(make_gazepoint_rows())))
def test_export_without_any_one_column_is_read(read_text, omitted_column):
    (gaze,) = read_text(make_gazepoint_export(lambda name: name != omitted_column)).gaze
    assert (len(gaze.time_s), gaze.rate_hz, gaze.source_fixation_count) == (24, 50, 4)
    assert np.isnan(gaze.x[[5, 6]]).all() and not np.isnan(gaze.x[[4, 7]]).any()


def test_export_without_time_infers_it_from_fixations(read_text):
    rows = list(make_gazepoint_rows())[:12]
    (gaze,) = read_text(make_gazepoint_export(lambda name: "POG" in name, rows)).gaze
    assert np.allclose(gaze.time_s, np.arange(12) / 50)
    with pytest.raises(GazewaveError, match=r"export\.csv.*again with TIME"):
        read_text(make_gazepoint_export(lambda name: "BPOG" in name))


def test_export_with_rounded_ticks_ignores_them(read_text):
    tick = "TIMETICK(f=10000000)"
    signals = read_text(
        make_gazepoint_export(
            rows=[row | {tick: f"{row[tick]:.5E}"} for row in make_gazepoint_rows()]
        )
    )
    assert signals.trials[1].onset_s == pytest.approx(1.22)
    assert "times are valid only within each" in signals.warnings[0]


def test_export_with_unordered_stimuli_sorts_by_presentation(read_text):
    rows = list(make_gazepoint_rows())
    signals = read_text(make_gazepoint_export(rows=rows[12:] + rows[:12]))
    assert [trial.label for trial in signals.trials] == ["cat.png", "dog.png"]
    assert get_fixations(signals) == FIXATIONS


def test_export_with_skipped_counter_gives_warning(read_text):
    rows = [row for row in make_gazepoint_rows() if row["CNT"] != 2]
    assert read_text(make_gazepoint_export(rows=rows)).warnings == ("CNT skips 2 samples.",)


@pytest.mark.parametrize(
    ("date", "day"), [("2024-03-02", 2), ("23.03.2024", 23), ("3/23/2024", 23), ("02/03/2024", 0)]
)
def test_export_start_date_is_used_unless_ambiguous(read_text, date, day):
    signals = read_text(make_gazepoint_export().replace("2024/03/02", date))
    assert signals.zero_at == (datetime(2024, 3, day, 10, 20, 30, 500_000) if day else None)
    assert len(signals.warnings) == (not day)


def test_api_log_keeps_position_with_lost_eye_and_ignores_stale_user_value(read_text):
    signals = read_text(API_LOG)
    assert np.allclose(signals.gaze[0].x, [0.45] * 6)
    assert [(e.onset_s, e.label) for e in signals.events] == [(7.06, "a, b")]


def test_api_log_with_only_calibration_reports_missed_points(tmp_path):
    (tmp_path / "log").write_text('<CAL ID="CALIB_RESULT" LV1="1" RV1="0" LV2="1" RV2="1" />\n')
    description = describe_file(tmp_path / "log")
    assert description.streams == []
    assert description.warnings[1] == "Calibration 1 missed the right eye at 1 of 2 points."


def test_fixation_export_without_time_gives_only_count(read_text):
    rows = [row for row in make_gazepoint_rows() if row["CNT"] in (4, 11)]
    signals = read_text(
        make_gazepoint_export(lambda name: name in ("FPOGX", "FPOGY", "FPOGD", "FPOGID"), rows)
    )
    assert (signals.gaze[0].source_fixation_count, signals.gaze[0].events) == (4, ())
    assert "have no onset times" in signals.warnings[0]


def test_fixation_export_with_negative_time_gives_no_negative_duration(read_text):
    signals = read_text("MEDIA_NAME,TIME,FPOGD,FPOGID\ncat.png,-1,0.2,1\ndog.png,0.5,0.2,2\n")
    assert [trial.duration_s for trial in signals.trials] == [0, 0.5]
