from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from gazewave.analysis.sync.align import align_files
from gazewave.analysis.sync.triggers import align_by_triggers
from gazewave.core.errors import GazewaveError
from gazewave.core.signals import Event, Signals
from synthetic_ocular_eeg import (
    OcularScenario,
    make_trigger_pair,
    simulate_eeg_and_gaze,
    simulate_eyes,
    simulate_tracker,
)

SCENARIO = OcularScenario(channel_count=8, eye_uv_per_deg=8)
NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def files():
    """An EEG file, a gaze file whose clock is 4,000 s behind and fast, and the true gaze times."""
    eeg, gaze = simulate_eeg_and_gaze(SCENARIO)
    shifted_gaze = replace(gaze, time_s=(gaze.time_s - 4000) * (1 + 60e-6))
    return Signals("", eeg=(eeg,)), Signals("", gaze=(shifted_gaze,)), gaze.time_s


def measure_max_error_ms(corrections, gaze_file, true_s):
    time_s = gaze_file.gaze[0].time_s
    for correction in corrections:
        time_s = correction.apply(time_s)
    return 1000 * np.abs(time_s - true_s).max()


def make_periodic_events(labels, first_s=0.0):
    return tuple(Event(first_s + 10 * n, str(label)) for n, label in enumerate(labels))


@pytest.mark.parametrize(("seed", "trial_count"), [*((seed, 20) for seed in range(8)), (8, 300)])
def test_triggers_with_other_labels_missing_and_extra_are_paired(seed, trial_count):
    eeg, gaze, truth = make_trigger_pair(seed, trial_count)
    ends_s = np.array([gaze[0].onset_s, gaze[-1].onset_s])
    assert align_by_triggers(eeg, gaze).apply(ends_s) == pytest.approx(truth(ends_s), abs=0.008)
    assert align_by_triggers(gaze, eeg).apply(truth(ends_s)) == pytest.approx(ends_s, abs=0.008)


@pytest.mark.parametrize("seed", range(8))
def test_the_triggers_of_two_sessions_are_not_paired(seed):
    with pytest.raises(GazewaveError, match="triggers"):
        align_by_triggers(*make_trigger_pair(seed, 20, is_same_session=False)[:2])


def test_periodic_triggers_are_paired_only_by_distinct_labels():
    numbered_events = make_periodic_events(f"Stimulus/S {n:2}" for n in range(20))
    assert align_by_triggers(
        numbered_events, make_periodic_events(range(2, 19), 500)
    ).offset_s == pytest.approx(-480)
    for labels in ([1] * 19, [f"TRIALID {n}" for n in range(20)]):
        with pytest.raises(GazewaveError, match="more than one way"):
            align_by_triggers(make_periodic_events([1] * 20), make_periodic_events(labels, 500))


def test_align_ambiguous_triggers_uses_signals(files):
    eeg_file, gaze_file, true_s = files
    corrections = align_files(
        replace(eeg_file, events=make_periodic_events([1] * 20)),
        replace(gaze_file, events=make_periodic_events([1] * 20)),
    )
    assert [correction.method for correction in corrections] == ["signals"]
    assert measure_max_error_ms(corrections, gaze_file, true_s) < 2


@pytest.mark.parametrize("selection", [slice(15_000), slice(40_000, None)])
def test_align_partial_overlap_uses_signals(files, selection):
    (eeg,), gaze_file, true_s = files[0].eeg, *files[1:]
    part = replace(eeg, time_s=eeg.time_s[selection], values_uv=eeg.values_uv[:, selection])
    (correction,) = align_files(Signals("", eeg=(part,)), gaze_file, "signals")
    is_overlapping = (true_s > part.time_s[0]) & (true_s < part.time_s[-1])
    moved_s = correction.apply(gaze_file.gaze[0].time_s)
    assert moved_s[is_overlapping] == pytest.approx(true_s[is_overlapping], abs=0.004)


@pytest.mark.parametrize("error_s", [0.7, -40, 3600])
def test_align_wrong_start_times_are_corrected_by_signals(files, error_s):
    eeg_file, gaze_file, true_s = files
    gaze_file = replace(gaze_file, zero_at=NOON + timedelta(seconds=4000 + error_s))
    corrections = align_files(replace(eeg_file, zero_at=NOON), gaze_file)
    assert [correction.method for correction in corrections] == ["start-times", "signals"]
    assert measure_max_error_ms(corrections, gaze_file, true_s) < 2


def test_align_start_times_alone_reports_imprecision(files):
    (eeg,), gaze_file = files[0].eeg, files[1]
    flat = Signals("", eeg=(replace(eeg, values_uv=0 * eeg.values_uv),), zero_at=NOON)
    (correction,) = align_files(flat, replace(gaze_file, zero_at=NOON + timedelta(seconds=4000)))
    assert correction.offset_s == 4000 and "may be wrong by a second" in correction.text
    with pytest.raises(GazewaveError, match="ended before the other began"):
        align_files(flat, replace(gaze_file, zero_at=NOON))


def test_align_anonymized_start_time_uses_signals(files):
    eeg_file, gaze_file, true_s = files
    anonymized = replace(eeg_file, zero_at=datetime(1, 1, 1))
    corrections = align_files(anonymized, replace(gaze_file, zero_at=NOON))
    assert [correction.method for correction in corrections] == ["signals"]
    assert measure_max_error_ms(corrections, gaze_file, true_s) < 2


def test_align_files_of_two_participants_raises_with_each_reason(files):
    other_scenario = replace(SCENARIO, participant=1)
    with pytest.raises(GazewaveError, match=r"0 triggers.*when it began.*at any offset"):
        align_files(
            files[0],
            Signals("", gaze=(simulate_tracker(other_scenario, simulate_eyes(other_scenario)),)),
        )
