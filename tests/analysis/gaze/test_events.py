from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eye_scores as scores
from external_data import get_external_data
from eye_scores import compute_kappa, find_overlaps, get_spans_s, label_samples, make_gaze
from gazewave.analysis.gaze.events import detect_eye_events
from gazewave.core.errors import GazewaveError
from gazewave.core.signals import EyeEvent
from gazewave.formats.registry import read_signals
from gazewave.study.settings.gaze import GazeSettings

SETTINGS, LOST, RATES_HZ = GazeSettings(), np.nan, (60, 150, 200, 250, 500, 1000, 2000)


def make_segmented_gaze(*segments, rate_hz=60, noise_px=0.0):
    """Return gaze from `segments` of (y or (start y, end y), duration in s). 10 px is 1°."""
    parts = [
        np.linspace(*np.broadcast_to(y_px, 2), round(duration_s * rate_hz))
        for y_px, duration_s in segments
    ]
    y_px = np.concatenate(parts)
    x_noise_px, y_noise_px = np.random.default_rng(0).normal(0, noise_px, (2, len(y_px)))
    return make_gaze(np.arange(len(y_px)) / rate_hz, 0 * y_px + 256 + x_noise_px, y_px + y_noise_px)


def detect_kinds(gaze, px_per_deg=10, **changes):
    return " ".join(
        event.kind for event in detect_eye_events(gaze, px_per_deg, GazeSettings(**changes))
    )


def select_samples(gaze, selection):
    return replace(gaze, time_s=gaze.time_s[selection], x=gaze.x[selection], y=gaze.y[selection])


@pytest.mark.parametrize("px_per_deg", [10, None])
@pytest.mark.parametrize(("rate_hz", "noise_px"), [(60, 0), (60, 3), (150, 2), (2000, 0.3)])
def test_detection_splits_fixations_at_saccades_and_blinks_and_keeps_off_screen_gaze(
    rate_hz, noise_px, px_per_deg
):
    segments = [(160, 0.4), (100, 0.3), (LOST, 0.2), (100, 0.3), (-80, 0.5)]
    events = detect_eye_events(
        make_segmented_gaze(*segments, rate_hz=rate_hz, noise_px=noise_px), px_per_deg, SETTINGS
    )
    assert (
        " ".join(e.kind for e in events)
        == "fixation saccade fixation blink fixation saccade fixation"
    )
    np.testing.assert_allclose([e.onset_s for e in events[::2]], [0, 0.4, 0.9, 1.2], atol=0.035)
    np.testing.assert_allclose([e.y for e in events[::2]], [160, 100, 100, -80], atol=2)
    assert events[5].y == pytest.approx(-80, abs=5)
    assert events[5].amplitude_deg == pytest.approx(18 if px_per_deg else LOST, abs=1, nan_ok=True)


@pytest.mark.parametrize("segments", [[(LOST, 1)], [(160, 0.02)], [(160, 0.04)]])
def test_detection_without_gaze_gives_no_event(segments):
    assert detect_kinds(make_segmented_gaze(*segments)) == ""


@pytest.mark.parametrize("rate_hz", [60, 1000])
def test_detection_only_loss_of_blink_duration_is_blink(rate_hz):
    def detect_around_loss(lost_s, **changes):
        return detect_kinds(
            make_segmented_gaze((160, 1), (LOST, lost_s), (160, 1), rate_hz=rate_hz), **changes
        )

    assert (
        detect_around_loss(0.15)
        == detect_around_loss(2, longest_blink_s=2.5)
        == "fixation blink fixation"
    )
    assert detect_around_loss(0.017) == detect_around_loss(2) == "fixation fixation"
    assert (
        detect_kinds(make_segmented_gaze((LOST, 0.15), (160, 1), (LOST, 0.15), rate_hz=rate_hz))
        == "fixation"
    )


def test_detection_pause_is_neither_blink_nor_saccade():
    gaze = make_segmented_gaze((160, 1), (LOST, 0.2), (60, 1), rate_hz=500)
    events = detect_eye_events(select_samples(gaze, np.isfinite(gaze.x)), 10, SETTINGS)
    assert [e.kind for e in events] == ["fixation", "fixation"]
    np.testing.assert_allclose(get_spans_s(events, "fixation"), [(0, 1), (1.2, 2.2)], atol=0.011)


def test_detection_eyelid_artifacts_are_not_saccades():
    closing, opening = [(160, 1), ((160, 300), 0.04)], [((300, 160), 0.12), (160, 1)]
    gaze = make_segmented_gaze(*closing, (LOST, 0.1), *opening, rate_hz=500)
    assert detect_kinds(gaze) == "fixation blink fixation"
    np.testing.assert_allclose(
        get_spans_s(detect_eye_events(gaze, 10, SETTINGS), "blink"), [(1, 1.26)], atol=0.01
    )
    assert detect_kinds(make_segmented_gaze(*closing, *opening, rate_hz=500)) == "fixation fixation"


def test_detection_partly_lost_saccade_is_omitted():
    halves = ((160, 110), 0.02), (LOST, 0.004), ((100, 50), 0.02)
    events = detect_eye_events(
        make_segmented_gaze((160, 1), *halves, (50, 1), rate_hz=500), 10, SETTINGS
    )
    assert [(e.kind, round(e.y)) for e in events] == [("fixation", 160), ("fixation", 50)]


def test_detection_overshoot_is_pso():
    segments = (160, 0.5), ((160, 52), 0.04), ((52, 60), 0.016), (60, 0.5)
    assert (
        detect_kinds(make_segmented_gaze(*segments, rate_hz=1000, noise_px=0.1))
        == "fixation saccade pso fixation"
    )


@pytest.mark.parametrize(("rate_hz", "noise_px"), [(60, 1), (1000, 0.2)])
def test_detection_pursuit_needs_geometry_and_excludes_drift(rate_hz, noise_px):
    assert (
        detect_kinds(make_segmented_gaze(((60, 160), 2), rate_hz=rate_hz, noise_px=noise_px))
        == "pursuit"
    )
    assert (
        detect_kinds(make_segmented_gaze(((60, 70), 2), rate_hz=rate_hz, noise_px=noise_px))
        == "fixation"
    )
    assert "pursuit" not in detect_kinds(make_segmented_gaze(((60, 160), 2), rate_hz=rate_hz), None)


def test_detection_spike_at_low_rate_does_not_split_or_move_fixation():
    (event,) = detect_eye_events(
        make_segmented_gaze((160, 0.3), (900, 2 / 60), (160, 0.3)), 10, SETTINGS
    )
    assert (event.kind, event.y) == ("fixation", 160)


def test_detection_fast_reading_at_60_hz_finds_all_saccades():
    words = [(25 * (word % 10), 0.15) for word in range(40)]
    assert detect_kinds(make_segmented_gaze(*words, noise_px=1.5)).count("saccade") == 39


def test_detection_settings_limit_saccade_velocity_and_fixation_duration():
    gaze = make_segmented_gaze((160, 0.3), (155, 0.15), rate_hz=500)
    assert detect_kinds(gaze) == "fixation saccade fixation"
    assert detect_kinds(gaze, saccade_deg_per_s=100) == "fixation"
    assert detect_kinds(gaze, shortest_fixation_s=0.2) == "fixation saccade"


def test_tracker_events_are_used_if_selected_or_without_samples():
    tracker_events, gaze = (EyeEvent("fixation", 0.25, 0.5, 1, 2),), make_segmented_gaze((160, 1))
    tracker = GazeSettings(events="tracker")
    assert detect_eye_events(replace(gaze, events=tracker_events), 10, tracker) == list(
        tracker_events
    )
    assert detect_eye_events(
        replace(select_samples(gaze, slice(0)), events=tracker_events), 10, SETTINGS
    ) == list(tracker_events)
    with pytest.raises(GazewaveError, match="no events from the eye tracker"):
        detect_eye_events(gaze, 10, tracker)


@pytest.mark.parametrize("px_per_deg", [scores.SCREEN.slide_px_per_deg, None])
@pytest.mark.parametrize(("rate_hz", "noise_deg"), [(60, 0), (60, 0.3), (150, 0), (1000, 0)])
def test_detection_finds_simulated_saccades_and_blinks(rate_hz, noise_deg, px_per_deg):
    participant, gaze = scores.simulate_gaze(rate_hz, 60, noise_deg)
    events = detect_eye_events(gaze, px_per_deg, SETTINGS)
    saccades_s, true_s = get_spans_s(events, "saccade"), scores.get_true_saccades_s(participant, 2)
    errors_s = np.abs(saccades_s[:, 0] - true_s[:, :1]).min(axis=1)
    assert (errors_s < 0.004 + 1 / rate_hz).mean() > 0.95
    assert (
        find_overlaps(saccades_s, np.array(participant.saccades)[:, :2], 0.02).any(axis=1).mean()
        > 0.95
    )
    blinks = find_overlaps(get_spans_s(events, "blink"), np.array(participant.blinks))
    assert blinks.any(axis=0).all() and blinks.any(axis=1).all()


def test_detection_lund2013_agreement_does_not_regress():
    """The thresholds were tuned on these recordings, so this is only a regression test."""
    paths = sorted(get_external_data("lund2013").glob("*.csv"))
    tables = [np.genfromtxt(path, delimiter=",", skip_header=1) for path in paths]
    events = [
        detect_eye_events(make_gaze(*t.T[:3]), scores.LUND_PX_PER_DEG, SETTINGS) for t in tables
    ]
    codes = np.concatenate([label_samples(e, t[:, 0]) for e, t in zip(events, tables, strict=True)])
    coders = np.concatenate(tables)[:, 3:]
    assert (
        compute_kappa(codes, coders, "fixation") > 0.85
        and compute_kappa(codes, coders, "saccade") > 0.9
    )


@pytest.mark.parametrize("name", ["atari_pong.asc", "bino500_blinks.asc", "mono2000.asc"])
def test_detection_finds_eyelink_saccades(name):
    (gaze,) = read_signals(get_external_data(f"eyelink/{name}")).gaze
    detected_s = get_spans_s(detect_eye_events(gaze, gaze.px_per_deg, SETTINGS), "saccade")
    reference_s = get_spans_s([e for e in gaze.events if e.amplitude_deg >= 1], "saccade")
    reference_s = reference_s[
        ~find_overlaps(reference_s, get_spans_s(gaze.events, "blink"), 0.01).any(axis=1)
    ]
    assert find_overlaps(reference_s, detected_s).any(axis=1).mean() > 0.95
    assert len(detected_s) == pytest.approx(len(get_spans_s(gaze.events, "saccade")), rel=0.1)


def test_detection_finds_gp3_fixation_jumps():
    (gaze,) = read_signals(get_external_data("gazepoint/pyopengaze_2017.tsv")).gaze
    detected_s = get_spans_s(detect_eye_events(gaze, None, SETTINGS), "saccade")
    assert (
        find_overlaps(scores.find_fixation_jumps_s(gaze), detected_s, 0.1).any(axis=1).tolist()
        == [True] * 8
    )


@st.composite
def draw_gaze(draw):
    rate_hz = draw(st.sampled_from((5, 30, *RATES_HZ)))
    height = st.floats(-300, 600) | st.sampled_from([LOST, LOST, 1e30])
    segment = st.tuples(height | st.tuples(height, height), st.floats(0.001, 0.4))
    segments = draw(st.lists(segment, min_size=1, max_size=14))
    gaze = make_segmented_gaze(
        *segments, rate_hz=rate_hz, noise_px=draw(st.sampled_from([0, 0.2, 3, 40]))
    )
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    gaze.x[rng.random(len(gaze.x)) < draw(st.sampled_from([0, 0, 0.01, 0.3]))] = LOST
    pause_s, length_s = draw(st.floats(0, 2)), draw(st.sampled_from([0, 0.1, 0.5]))
    return select_samples(gaze, (gaze.time_s < pause_s) | (gaze.time_s >= pause_s + length_s))


QUICK = settings(max_examples=150, derandomize=True, deadline=None)


@QUICK
@given(draw_gaze(), st.sampled_from([10, None]))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_detection_events_are_disjoint_and_only_blinks_cover_losses(gaze, px_per_deg):
    events = detect_eye_events(gaze, px_per_deg, SETTINGS)
    for earlier, later in pairwise(events):
        assert earlier.onset_s + earlier.duration_s <= later.onset_s + 1e-9
        assert later.kind != "pso" or earlier.kind == "saccade"
    for event in events:
        is_in_event = label_samples([event], gaze.time_s) > 0
        assert event.duration_s > 0 and event.onset_s == gaze.time_s[is_in_event][0]
        assert np.isnan(gaze.x[is_in_event] + gaze.y[is_in_event]).any() == (
            event.kind == "blink"
        ) or (event.kind == "blink" and (gaze.y[is_in_event] > 1e7).any())
        assert np.isfinite(event.x + event.y) == (event.kind != "blink")
        assert np.isfinite(event.amplitude_deg) == (event.kind == "saccade" and bool(px_per_deg))
        if gaze.rate_hz > 59:
            assert np.diff(gaze.time_s[is_in_event]).max(initial=0) < 0.05


@QUICK
@given(draw_gaze(), st.sampled_from([-50.5, 1234.5678, 1e6]))
def test_detection_is_equivariant_to_time_shift_and_pixel_scale(gaze, shift_s):
    events = detect_eye_events(gaze, 10, SETTINGS)
    changed = replace(gaze, time_s=gaze.time_s + shift_s, x=2 * gaze.x, y=2 * gaze.y)
    moved = detect_eye_events(changed, 20, SETTINGS)
    assert [e.kind for e in moved] == [e.kind for e in events]
    expected = [(s + shift_s, span_s, 2 * x, 2 * y, deg) for _, s, span_s, x, y, deg in events]
    np.testing.assert_allclose([e[1:] for e in moved], expected, rtol=0, atol=1e-6)


def test_detection_finds_position_step_in_high_noise():
    gaze = make_segmented_gaze(*[(160, 1), (176, 1)] * 20, noise_px=5)
    fixations = [
        event for event in detect_eye_events(gaze, 10, SETTINGS) if event.kind == "fixation"
    ]
    between_s = sum(event.duration_s for event in fixations if 164 < event.y < 172)
    assert between_s < 2 and len(fixations) < 48
