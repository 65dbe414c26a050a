import re

import numpy as np
import pytest

from external_data import get_external_data
from gazewave.formats.gaze.limits import TRUNCATION_WARNING
from gazewave.formats.registry import describe_file, read_signals

_ATARI = "atari-head/ms_pacman/"


# Counted with grep and awk or, for EDF, with eyelinkio's own reader.
@pytest.mark.parametrize(
    ("name", "sample_count", "rate_hz", "fixation_count", "trial_count"),
    [
        ("eyelink/atari_pong.asc", 82630, 1000, 179, 1),
        ("eyelink/bino1000_short.asc", 368, 1000, 4, 1),
        ("eyelink/bino500_blinks.asc", 30236, 500, 252, None),
        ("eyelink/binoRemote250.asc", 5125, 250, 8, 4),
        ("eyelink/mono1000.edf", 66827, 1000, 21, 20),
        ("eyelink/mono2000.asc", 8976, 2000, 13, 4),
        ("eyelink/monoRemote500.asc", 41582, 500, 300, 4),
        ("eyelink/split_events.asc", 0, 0, 258, None),
        ("eyelink/split_samples.asc", 20465, 500, None, None),
        ("gazepoint/api_calibration_failed.txt", 0, 0, None, None),
        ("gazepoint/api_wire_2017.txt", 312, 61, 11, None),
        ("gazepoint/pyopengaze_2017.tsv", 312, 61, 11, None),
        ("gazepoint/y2022_all_gaze.csv", 1165, 61, 48, 1),
        ("gazepoint/y2022_fixations.csv", 0, 0, 48, 1),
        ("lund2013/UH47_img_Europe.csv", 1997, 200, None, None),
        ("lund2013/UL31_img_konijntjes.csv", 4986, 500, None, None),
        (f"{_ATARI}118_RZ_4303947_Sep-01-17-15-39.txt", 17678, 0, None, 1),
        (f"{_ATARI}593_RZ_5037271_Aug-05-15-35-12.txt", 609392, 1000, None, 1),
    ],
)
def test_describe_file_with_real_file_gives_expected_counts(
    name, sample_count, rate_hz, fixation_count, trial_count
):
    description = describe_file(get_external_data(name))
    gaze = [(s.samples, round(s.rate_hz)) for s in description.streams if s.kind == "gaze"]
    assert gaze == [(sample_count, rate_hz)] * bool(sample_count)
    assert (description.fixations, description.trials) == (fixation_count, trial_count)
    assert (TRUNCATION_WARNING in description.warnings) == ("split_events" in name)


@pytest.mark.parametrize(
    "names",
    [
        ("eyelink/atari_pong.asc", "eyelink/atari_pong.edf"),
        ("gazepoint/api_wire_2017.txt", "gazepoint/pyopengaze_2017.tsv"),
    ],
)
def test_read_signals_with_two_formats_of_one_recording_agree(names):
    first, second = (read_signals(get_external_data(name)) for name in names)
    assert (first.events, first.trials) == (second.events, second.trials)
    np.testing.assert_equal(vars(first.gaze[0]), vars(second.gaze[0]))


def test_all_gaze_fixations_equal_fixation_export():
    all_gaze, fixation_export = (
        read_signals(get_external_data(f"gazepoint/y2022_{name}.csv")).gaze[0]
        for name in ("all_gaze", "fixations")
    )
    np.testing.assert_equal(
        [e for e in all_gaze.events if e.kind == "fixation"], list(fixation_export.events)
    )
    assert (np.abs(np.c_[all_gaze.x, all_gaze.y] - 0.5) > 0.5).any(axis=1).sum() == 191


def test_average_eyes_with_lost_eye_adds_smaller_step_than_nanmean():
    path = get_external_data("eyelink/bino500_blinks.asc")
    lines = re.findall(r"(?m)^\d+\t.*", path.read_text().replace(" .\t", "nan\t"))
    eyes_px = np.loadtxt(lines, usecols=(2, 5))
    eye_count = (~np.isnan(eyes_px)).sum(axis=1)
    changes = np.flatnonzero(eye_count[1:] + eye_count[:-1] == 3)
    other_px = np.nansum(np.diff(eyes_px, axis=0)[changes], axis=1)
    added_px = np.diff(read_signals(path).gaze[0].y)[changes] - other_px
    nanmean_px = (np.nanmean(eyes_px[changes + 1], 1) - np.nanmean(eyes_px[changes], 1)) - other_px
    assert np.median(np.abs(added_px)) < np.median(np.abs(nanmean_px)) / 10


@pytest.mark.parametrize("size", [700_007, 1_556_900])
def test_truncated_real_edf_gives_start_of_complete_file(tmp_path, size):
    (tmp_path / "cut.edf").write_bytes(
        get_external_data("eyelink/atari_pong.edf").read_bytes()[:size]
    )
    truncated, complete = map(
        read_signals, (tmp_path / "cut.edf", get_external_data("eyelink/atari_pong.asc"))
    )
    sample_count = len(truncated.gaze[0].x)
    assert (
        TRUNCATION_WARNING in truncated.warnings and sample_count > 0.99 * 82630 * size / 1_556_982
    )
    np.testing.assert_equal(truncated.gaze[0].x, complete.gaze[0].x[:sample_count])
