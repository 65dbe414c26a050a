"""Gaze files and participants.tsv as spreadsheets save them, from import to the output tables."""

import pytest

from external_data import get_external_data
from gazewave import api
from gazewave.core.tables import read_table
from gazewave.formats.registry import read_signals

# Stimulus, FPOGS, FPOGD and FPOGID. The first fixation on b ends later than all of a.
FIXATIONS = [
    ("a", 0, 0.2, 1),
    ("a", 0.25, 0.35, 2),
    ("b", 0, 0.7, 1),
    ("b", 0.75, 0.5, 2),
    ("c", 0, 1.3, 1),
    ("c", 1.35, 0.25, 2),
]


def write_fixation_export(directory, fixations, omitted_column=""):
    rows = [
        {
            "MEDIA_NAME": stimulus,
            "TIME": start_s + duration_s,
            "TIMETICK(f=10000000)": "3.50E+12",
            "FPOGX": 0.1 * (index + 1),
            "FPOGY": 0.5,
            "FPOGS": start_s,
            "FPOGD": duration_s,
            "FPOGID": fixation_id,
            "FPOGV": 1,
        }
        for index, (stimulus, start_s, duration_s, fixation_id) in enumerate(fixations)
    ]
    names = [name for name in rows[0] if name != omitted_column]
    lines = [names, *([str(row[name]) for name in names] for row in rows)]
    path = directory / "fixations.csv"
    path.write_text("".join(",".join(line) + "\n" for line in lines))
    return path


@pytest.mark.parametrize("omitted_column", ["", "FPOGID", "FPOGS", "TIME"])
def test_fixation_export_with_rounded_ticks_restarts_at_each_stimulus(tmp_path, omitted_column):
    signals = read_signals(write_fixation_export(tmp_path, FIXATIONS, omitted_column))
    assert [trial.duration_s for trial in signals.trials] == pytest.approx([0.6, 1.25, 1.6])
    onsets_s = [event.onset_s for event in signals.gaze[0].events]
    assert onsets_s == pytest.approx([0, 0.25, 1.6, 2.35, 3.85, 5.2])


def test_fixation_export_with_continuous_clock_keeps_its_times(tmp_path):
    fixations = [("ab"[n // 2], n / 2, 0.4, n + 1) for n in range(4)]
    signals = read_signals(write_fixation_export(tmp_path, fixations))
    assert [event.onset_s for event in signals.gaze[0].events] == [0, 0.5, 1, 1.5]
    assert signals.warnings == ()


def test_preprocess_with_rounded_ticks_gives_two_fixations_per_trial(tmp_path):
    study = tmp_path / "study"
    path = write_fixation_export(tmp_path, FIXATIONS)
    api.import_files(study, [path], {"screen_px": "1920x1080"})
    api.preprocess(study)
    (fixations_path,) = study.glob("derivatives/**/fixations.tsv")
    assert [row["trial"] for row in read_table(fixations_path, "trial")] == list("112233")


@pytest.mark.parametrize(
    "content",
    [
        "participant_id\tsimulated\tgroup\tconsent\tnotes\r\nsub-01\tFALSE\tA\tTRUE\tcafé\r\n"
        "sub-02\tFALSE\tB\tTRUE\tthé\r\n".encode(encoding)
        for encoding in ("cp1252", "utf-16")
    ]
    + [
        "participant_id;simulated;group;consent;notes\r\nsub-01;FALSCH;A;WAHR;café\r\n"
        "sub-02;FALSCH;B;WAHR;thé\r\n".encode("cp1252")
    ],
    ids=["cp1252", "utf-16", "german excel"],
)
def test_participants_table_from_excel_is_edited_and_keeps_lab_columns(tmp_path, content):
    study = tmp_path / "study"
    api.new_study(study)
    (study / "participants.tsv").write_bytes(content)
    api.set_screening(study, "01", age_years=30)
    api.withdraw(study, "02")
    first, second = read_table(study / "participants.tsv", "participant_id")
    assert (first["notes"], first["age_years"]) == ("café", "30")
    assert (second["notes"], second["withdrawn"]) == ("n/a", "true")
    participant = api.open_study(study).participants.find("01")
    assert (participant.simulated, participant.screening.consent) == (False, True)


@pytest.mark.parametrize(
    ("name", "sample_count", "rate_hz", "trial_labels"),
    [
        ("accents_cp1252.asc", 1200, 250, ["schon", "schön", "schün", "schön"]),
        ("gaze_cp1252_us.csv", 300, 100, []),
        ("gaze_utf16.txt", 300, 100, []),
        ("packed.asc.gz", 4000, 500, ["1", "2", "3", "4"]),
        ("pro_lab.tsv", 500, 250, []),
        ("message_row.txt", 500, 250, []),
        ("event_row_ahead.tsv", 500, 250, []),
    ],
)
def test_shared_case_gives_expected_samples_and_trials(name, sample_count, rate_hz, trial_labels):
    signals = read_signals(get_external_data(f"cases/{name}"))
    assert (len(signals.gaze[0].time_s), signals.gaze[0].rate_hz) == (sample_count, rate_hz)
    assert [trial.label for trial in signals.trials] == trial_labels


def test_unsupported_vendor_tables_are_refused_by_name():
    for name in ("pupil_player_gaze_positions.csv", "titta_gaze.csv"):
        with pytest.raises(api.GazewaveError, match=f"{name} has no header row that names"):
            read_signals(get_external_data(f"vendors/{name}"))
