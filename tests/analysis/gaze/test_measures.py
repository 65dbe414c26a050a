from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eye_scores import make_gaze
from gazewave.analysis.gaze.measures import (
    clip_fixations,
    get_patch_index,
    measure_pupil,
    measure_region,
)
from gazewave.core.geometry import Box, compute_patch_centres_px
from gazewave.core.scanpath import Region
from gazewave.core.signals import EyeEvent

TOP, MIDDLE, BOTTOM = (Region("button", Box(0, y_px, 100, 50)) for y_px in (0, 100, 200))
EVENTS = [
    EyeEvent("fixation", 0.0, 0.5, 50, 20),
    EyeEvent("fixation", 0.5, 0.75, 50, 120),
    EyeEvent("saccade", 1.25, 0.25, 50, 20),
    EyeEvent("fixation", 1.5, 0.25, 50, 20),
    EyeEvent("blink", 1.75, 0.25),
    EyeEvent("fixation", 2.0, 0.5, 60, 30),
    EyeEvent("fixation", 2.5, 0.25, 50, -40),
    EyeEvent("fixation", 2.75, 2.0, 50, 20),
    EyeEvent("fixation", 4.75, 1.0, 50, 220),
]


def test_clip_fixations_limits_them_to_the_trial():
    times_s = [event[1:3] for event in clip_fixations(EVENTS, 1, 3)]
    assert times_s == [(1, 0.25), (1.5, 0.25), (2, 0.5), (2.5, 0.25), (2.75, 0.25)]
    assert [event[1:3] for event in clip_fixations(EVENTS, 3, 4)] == [(3, 1)]
    assert clip_fixations(EVENTS, 1.25, 1.5) == clip_fixations([], 0, 1) == []


def test_measure_region_visit_ends_at_fixation_elsewhere_but_not_at_blink():
    fixations = clip_fixations(EVENTS, 1, 3)
    assert measure_region(TOP, fixations, 1) == (1.0, 3, 2, 0.5, 0.75)
    assert measure_region(MIDDLE, fixations, 1) == (0.25, 1, 1, 0, 0.25)
    assert (
        measure_region(BOTTOM, fixations, 1) == measure_region(TOP, [], 1) == (0, 0, 0, None, None)
    )


def make_pupil_gaze(rate_hz, *changes):
    """Return gaze with a pupil of 3 mm until 1 s and then 4 mm, except in each (from_s, to_s,
    size).
    """
    time_s = np.arange(4 * rate_hz) / rate_hz
    pupil = np.where(time_s < 1, 3.0, 4.0)
    for from_s, to_s, size in changes:
        pupil[(from_s <= time_s) & (time_s < to_s)] = size
    return make_gaze(time_s, 0 * time_s, 0 * time_s, pupil=pupil)


@pytest.mark.parametrize("rate_hz", [60, 1000])
@pytest.mark.parametrize("lost", [0, np.nan])
def test_measure_pupil_excludes_blinks_and_their_edges(rate_hz, lost):
    gaze = make_pupil_gaze(rate_hz, (1.96, 2.3, 1.0), (2, 2.2, lost))
    assert measure_pupil(gaze, [], 1, 3, 0.2) == (4, 1)
    unmarked = make_pupil_gaze(rate_hz, (1.96, 2.3, 1.0))
    assert measure_pupil(unmarked, [EyeEvent("blink", 2, 0.2)], 1, 3, 0.2) == (4, 1)


def test_measure_pupil_too_few_valid_samples_gives_none():
    assert measure_pupil(make_pupil_gaze(60, (0.6, 0.8, np.nan)), [], 1, 3, 0.2) == (4, None)
    assert measure_pupil(make_pupil_gaze(60, (1.5, 2.6, np.nan)), [], 1, 3, 0.2) == (None, None)
    assert measure_pupil(make_pupil_gaze(60), [], 3.5, 9, 0.2) == (None, None)
    assert measure_pupil(replace(make_pupil_gaze(60), pupil=None), [], 1, 3, 0.2) == (None, None)


@settings(derandomize=True, deadline=None)
@given(st.floats(-100, 900), st.floats(-100, 700), st.sampled_from([(512, 320), (800, 600)]))
def test_get_patch_index_contains_position_or_is_none_off_frame(x_px, y_px, frame_px):
    patch = get_patch_index(x_px, y_px, frame_px)
    assert (patch is not None) == (0 <= x_px < frame_px[0] and 0 <= y_px < frame_px[1])
    if patch is not None:
        centre_x_px, centre_y_px = (
            centres[patch] for centres in compute_patch_centres_px(*frame_px)
        )
        assert (
            abs(centre_x_px - x_px) <= frame_px[0] / 64
            and abs(centre_y_px - y_px) <= frame_px[1] / 40
        )


def test_get_patch_index_nan_gives_none():
    assert (get_patch_index(np.nan, 5), get_patch_index(511.9, 319.9)) == (None, 639)
