import gzip
import json

import numpy as np
import pytest

from gazewave.core.errors import GazewaveError
from gazewave.formats.gaze import rows
from gazewave.formats.gaze.binocular import average_eyes
from gazewave.formats.gaze.limits import TRUNCATION_WARNING
from gazewave.formats.registry import describe_file, read_signals
from synthetic_gaze import ATARI, TABLE


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, name="gaze.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return read_signals(tmp_path / name)

    return write_and_read


def test_table_with_empty_cell_gives_nan_and_keeps_offscreen_gaze(read_text):
    signals = read_text(TABLE)
    (gaze,) = signals.gaze
    assert (gaze.unit, gaze.rate_hz, len(gaze.time_s), signals.warnings) == ("px", 500, 10, ())
    assert (gaze.x[0], gaze.y[0]) == (1010.25, -20.75)
    assert np.flatnonzero(np.isnan(gaze.y)).tolist() == [3]


@pytest.mark.parametrize(
    "header",
    [
        "Time (ms),Gaze X (px),Gaze Y (px)",
        "TIMESTAMP_MS,GAZEX_PIX,GAZEY_PIX",
        "# t[ms],x [pixels],y [pixels]",
    ],
)
def test_table_with_units_in_header_uses_them(read_text, header):
    signals = read_text(f"{header}\n100,0.5,0.5\n200,0.5,0.5\n")
    assert signals.gaze[0].time_s.tolist() == [0.1, 0.2]
    assert (signals.gaze[0].unit, signals.warnings) == ("px", ())


@pytest.mark.parametrize(("step", "x", "unit"), [(4, 400, "px"), (0.004, 0.4, "fraction")])
def test_table_without_units_infers_them_with_warning(read_text, step, x, unit):
    signals = read_text(
        "time x y\n" + "".join(f"{n * step}  {x} {x}\n" for n in range(5)), "gaze.txt"
    )
    assert (signals.gaze[0].rate_hz, signals.gaze[0].unit, len(signals.warnings)) == (250, unit, 2)


def test_table_with_loss_codes_and_flags_gives_nan(read_text):
    cells = ["5,5,1", "0,0,1", "-32768,-32768,1", "5,5,false", "n/a,NaN,1", ".,.,1", "0,5,1"]
    text = "time_ms,x_px,y_px,valid\n" + "".join(f"{n},{c}\n" for n, c in enumerate(cells))
    assert np.isnan(read_text(text).gaze[0].x).tolist() == [False, *[True] * 5, False]


def test_table_with_thousands_separator_gives_correct_value(read_text):
    for text in ("0,5;1.024,5;7\n1;2;3\n", "0.5;1,024.5;7\n1;2;3\n", "0,5;1\xa0024,5;7\n1;2;3\n"):
        assert read_text("time_s;x_px;y_px\n" + text).gaze[0].x[0] == 1024.5


def test_detect_format_with_gazepoint_column_or_start_title_gives_table(read_text):
    assert read_text("Start,2024\ntime_s,x_px,y_px,LPD\n0,1,2,3\n").format == "gaze-table"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("name,age\nAB,30\n", "no header row that names the time"),
        ("time_s,x_px,y_px\n", "no samples"),
        ("time_s,x_deg,y_deg\n0,1,2\n", "gaze in degrees"),
        ("time_s,x,y\n0,-4,2\n1,-3,-2\n", "an unknown unit"),
        ("time_s,x_px,y_px\n0,1,2\n1,left,2\n", "'left' under x_px in row 2"),
        ("time_s,x_px,y_px\n0,1,2\n1,1,2\n0.5,1,2\n", "back in time at sample 3"),
        ("time_s,x_px,y_px\n" + "1.7E+09,1,2\n" * 50, "50 samples with the same timestamp"),
        ("time_s,x_px,y_px\n0,1,2\n0,002,1,5,2,5\n", "line 3: it has more cells"),
        ("time_s;x_px;y_px\n1;1,234;2\n", "decimals or thousands"),
        ("time_s,x_px,gaze_x_px,y_px\n0,1,2,3\n", "both x_px and gaze_x_px"),
    ],
)
def test_invalid_table_raises_error_naming_file_and_cause(read_text, text, cause):
    with pytest.raises(GazewaveError, match=rf"gaze\.csv.*{cause}"):
        read_text(text)


def test_compressed_table_past_size_limit_raises_error(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_TEXT_BYTES", 1000)
    (tmp_path / "gaze.csv.gz").write_bytes(gzip.compress(TABLE.encode() + b"\n" * 5000))
    with pytest.raises(GazewaveError, match="the size limit for this format"):
        read_signals(tmp_path / "gaze.csv.gz")


def test_bids_table_uses_sidecar_columns(tmp_path):
    path, sidecar = (tmp_path / f"sub-1_physio.{suffix}" for suffix in ("tsv.gz", "json"))
    path.write_bytes(gzip.compress(b"10\t1.5\t2.5\t3\n12\tn/a\tn/a\t0\n"))
    units = {"timestamp": "ms", "x_coordinate": "pixel", "y_coordinate": "pixel"}
    columns = {name: {"Units": unit} for name, unit in (units | {"pupil_size": "a.u."}).items()}
    sidecar.write_text(json.dumps({"Columns": list(columns), "RecordedEye": "left", **columns}))
    signals = read_signals(path)
    (gaze,) = signals.gaze
    assert (gaze.rate_hz, gaze.x[0], gaze.pupil[0], gaze.eye) == (500, 1.5, 3, "left")
    assert np.isnan(gaze.x[1]) and signals.companions == (sidecar,)


def test_table_with_two_eyes_gives_their_mean(read_text):
    text = "time_s,left_x_px,left_y_px,right_x_px,right_y_px\n0,10,5,30,5\n0.01,,,30,5\n"
    (gaze,) = read_text(text).gaze
    assert (gaze.x.tolist(), gaze.eye) == ([20, 20], "both")


@pytest.mark.parametrize("lost", [slice(0, 3000), slice(2000, 2050), slice(2000, 8000)])
def test_average_eyes_with_lost_eye_has_no_step(lost):
    time_s = np.arange(10_000) / 1000
    left, right = np.full(10_000, 100.0), np.full(10_000, 180.0)
    # The lid drags the eye down before it is lost.
    left[1900:2000] += np.linspace(0, 60, 100)
    left[lost] = np.nan
    merged = average_eyes(time_s, left, right)
    assert np.abs(np.diff(merged)).max() < 1
    assert merged[5000] == merged[0] == 140


def test_describe_file_with_atari_trial_counts_frames_and_gaze(tmp_path):
    path = tmp_path / "trial.txt"
    for text in (ATARI, ATARI.replace(",", ";").replace(".", ","), ATARI.rstrip()):
        path.write_text(text)
        description = describe_file(path)
        assert (
            description.frames,
            description.streams[0].samples,
            description.streams[0].rate_hz,
        ) == (3, 5, 1000)
        assert TRUNCATION_WARNING not in description.warnings
    for removed_count in (4, 8, 20, 25):
        path.write_text(ATARI[:-removed_count])
        assert (
            describe_file(path).frames == 2 and TRUNCATION_WARNING in describe_file(path).warnings
        )
