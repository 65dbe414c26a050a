import numpy as np
import pytest

from gazewave.analysis.preprocessing.trials import find_slide_presentations
from gazewave.core.geometry import Gaze, Screen
from gazewave.core.marker import Marker
from gazewave.protocols.stroop.gaze import Stroop
from gazewave.protocols.trial import Shown

SCREEN = Screen(1024, 640, 51.2, 32, 57.294)  # 10 slide pixels to a degree.
TRIAL = next(
    t for t in Stroop(practice_trials=0).plan_trials("01", "A", 1) if t.condition == "congruent"
)
WORD, CORRECT, WRONG, LOST = 160, 26, 293, np.nan


def make_gaze(*segments, rate_hz=60, noise_px=0.0):
    y_px = np.concatenate(
        [np.full(round(duration_s * rate_hz), float(position)) for position, duration_s in segments]
    )
    noise = np.random.default_rng(0).normal(0, noise_px, (2, len(y_px)))
    return Gaze(np.arange(len(y_px)) / rate_hz, 0 * y_px + 256 + noise[0], y_px + noise[1])


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ([(WORD, 0.7), (CORRECT, 4.3)], ("correct", "correct", 0.7)),
        ([(WORD, 0.7), (52, 4.3)], ("correct", "correct", 0.7)),
        ([(WORD, 0.7), (54, 4.3)], ("unanswered", None, None)),
        ([(WORD, 0.5), (WRONG, 0.5), (CORRECT, 4)], ("error", "wrong", 0.5)),
        ([(WORD, 0.5), (WRONG, 0.2), (CORRECT, 4.3)], ("correct", "correct", 0.7)),
        ([(WORD, 0.5), (LOST, 1), (CORRECT, 3.5)], ("lost", None, None)),
        ([(WORD, 0.5), (CORRECT, 0.5), (LOST, 4)], ("correct", "correct", 0.5)),
        ([(WORD, 2)], ("lost", None, None)),
    ],
)
def test_stroop_gaze_sequence_gives_expected_outcome(segments, expected):
    answer = Stroop().judge(Shown(TRIAL, 0, 5), make_gaze(*segments), SCREEN)
    assert answer == pytest.approx(expected)


def test_lost_fraction_includes_missing_samples():
    gaze = make_gaze((WORD, 1), (LOST, 0.5), (CORRECT, 0.5))
    assert gaze.compute_lost_fraction(0, 5) == pytest.approx(0.7, abs=0.005)
    assert gaze.compute_lost_fraction(0.005, 0.9) == 0


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("slide_on slide_off cross_on slide_on", [(0.5, 1.5, True)]),
        ("slide_on note alarm slide_off", [(0.5, 3.5, True)]),
        ("slide_on pause slide_off", []),
        ("slide_on slide_off slide_on slide_off", [(0.5, 1.5, False), (2.5, 3.5, True)]),
        ("slide_on slide_off discard", [(0.5, 1.5, False)]),
    ],
)
def test_presentations_count_only_last_complete_one_and_add_display_latency(events, expected):
    details = TRIAL.marker_details | {"cross_confirmed": True, "frames": 60, "dropped_frames": 0}
    markers = [
        Marker(time_s, event, details | ({} if event in "note alarm discard" else {"picture": "a"}))
        for time_s, event in enumerate(events.split())
    ]
    presentations = find_slide_presentations(markers, [TRIAL], display_latency_s=0.5)
    assert [
        (slide.onset_s, slide.offset_s, slide.is_counted) for slide in presentations
    ] == expected
