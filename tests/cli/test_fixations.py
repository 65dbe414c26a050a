import csv

import numpy as np
import pytest

import eye_scores as scores
from external_data import get_external_data
from gazewave import api
from gazewave.cli.main import main
from gazewave.protocols.stroop.gaze import Stroop
from gazewave.simulation.offline import simulate_recording
from gazewave.study.sourcedata.planning import plan_session

SCREEN = ["--screen-px", "1024x640", "--screen-cm", "51.2X32", "--distance-cm", "57.294"]


@pytest.fixture
def gaze_file(tmp_path):
    """Gaze from 100 s: a fixation, a 10° saccade, a fixation, a blink and a fixation."""
    x_px = ["300"] * 250 + ["500"] * 250 + [""] * 100 + ["500"] * 250
    rows = [f"{100 + n / 500:.3f},{x},{x and 320}\n" for n, x in enumerate(x_px)]
    (tmp_path / "gaze.csv").write_text("time_s,x_px,y_px\n" + "".join(rows))
    return tmp_path / "gaze.csv"


def detect_events(file, out, *options):
    assert main(["fixations", str(file), "--out", str(out), *options]) == 0
    return list(csv.DictReader(out.read_text().splitlines(), delimiter="\t"))


def test_fixations_table_uses_input_clock_and_reports_geometry(gaze_file, tmp_path, capsys):
    rows = detect_events(gaze_file, tmp_path / "events.tsv", *SCREEN)
    assert list(rows[0]) == ["onset", "duration", "trial_type", "x_px", "y_px", "amplitude_deg"]
    assert [row["trial_type"] for row in rows[:2]] == ["fixation", "saccade"]
    assert (rows[0]["onset"], rows[1]["amplitude_deg"]) == ("100.0", "10.0")
    assert list(rows[3].values()) == ["101.0", "0.2", "blink", "n/a", "n/a", "n/a"]
    assert list(rows[4].values()) == ["101.2", "0.5", "fixation", "500.0", "320.0", "n/a"]
    captured = capsys.readouterr()
    assert (
        "20.0 px per degree" in captured.err
        and "3 fixations, 1 saccade and 1 blink" in captured.out
    )


def test_fixations_without_geometry_has_no_amplitudes(gaze_file, tmp_path, capsys):
    rows = detect_events(gaze_file, tmp_path / "events.tsv", "--set", "longest_blink_s=0.1")
    assert [row["trial_type"] for row in rows] == ["fixation", "saccade", "fixation", "fixation"]
    assert {row["amplitude_deg"] for row in rows} == {"n/a"}
    assert "Geometry: unknown" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (SCREEN[:4], "together"),
        (SCREEN[2:], "Add --screen-px"),
        ([*SCREEN[:5], "0.6"], "distance_cm is 0.6"),
        ([*SCREEN[:5], "nan"], "distance_cm is nan"),
        (["--screen-px", "0x0"], "width_px"),
        (["--set", "event=tracker"], "Did you mean events?"),
        (["--set", "events=tracker"], "gaze.csv: "),
        (["--stream", "other"], "Choose one with --stream"),
    ],
)
def test_fixations_bad_input_names_cause_and_writes_nothing(
    gaze_file, tmp_path, capsys, options, cause
):
    assert main(["fixations", str(gaze_file), "--out", str(tmp_path / "events.tsv"), *options]) == 2
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [gaze_file]


def test_fixations_never_overwrites_input_or_study_data(gaze_file, tmp_path):
    study, before = api.new_study(tmp_path / "study"), gaze_file.read_bytes()
    (tmp_path / "link.tsv").hardlink_to(gaze_file)
    for out in (
        gaze_file,
        tmp_path / "link.tsv",
        study.sourcedata / "a.tsv",
        study.participants.path,
    ):
        with pytest.raises(api.GazewaveError, match=r"elsewhere|Choose another name"):
            api.detect_fixations(gaze_file, out, overwrite=True)
    assert gaze_file.read_bytes() == before and not list(study.sourcedata.iterdir())


def test_fixations_simulated_session_marks_events(tmp_path, capsys):
    study = api.new_study(tmp_path / "study")
    plan = plan_session(
        study, study.participants.add("01", True), Stroop(trials=2, practice_trials=0)
    )
    simulate_recording(study, plan, scores.SCREEN)
    rows = detect_events(next(study.sourcedata.rglob("*.xdf")), tmp_path / "events.tsv")
    assert {row["trial_type"] for row in rows} == {"fixation", "saccade", "blink"}
    assert {row["simulated"] for row in rows} == {"true"}
    assert "marked as simulated" in capsys.readouterr().out


def test_fixations_agrees_with_lund2013_coders(tmp_path):
    file = get_external_data("lund2013/UL23_img_Europe.csv")
    screen = ["--screen-px", "1024x768", "--screen-cm", "38x30", "--distance-cm", "67"]
    rows = detect_events(file, tmp_path / "events.tsv", *screen)
    events = [(row["trial_type"], float(row["onset"]), float(row["duration"])) for row in rows]
    labelled = np.genfromtxt(file, delimiter=",", skip_header=1)
    assert (
        scores.compute_kappa(
            scores.label_samples(events, labelled[:, 0]), labelled[:, 3:], "saccade"
        )
        > 0.9
    )


def test_fixations_gazepoint_export_keeps_tracker_fixations(tmp_path, capsys):
    file, out = get_external_data("gazepoint/y2022_fixations.csv"), tmp_path / "events.tsv"
    fractions = [row for row in detect_events(file, out) if row["trial_type"] == "fixation"]
    assert len(fractions) == 48 and "reported by the tracker" in capsys.readouterr().err
    x_px = float(detect_events(file, out, "--screen-px", "1920x1080", "--overwrite")[0]["x_px"])
    assert x_px == pytest.approx(1920 * float(fractions[0]["x_fraction"]), abs=0.02)


def test_fixations_file_without_gaze_raises():
    with pytest.raises(api.GazewaveError, match="contains no gaze"):
        api.detect_fixations(get_external_data("xdf/minimal.xdf"))
