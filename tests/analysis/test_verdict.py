"""The quality report of a good recording that is rewritten with injected faults."""

import numpy as np
import pytest

from gazewave.analysis.protocol_analysis import ProtocolAnalysis
from gazewave.analysis.quality import streams as quality_streams
from gazewave.analysis.sync import excerpts
from gazewave.analysis.verdict import compute_verdict
from gazewave.recording.xdf_writer import XdfWriter
from recording_assertions import load_markers
from xdf_files import read_xdf


def get_onset_s(recording, number):
    slides = load_markers(recording.directory, "slide_on")
    return next(
        marker["time_s"]
        for marker in slides
        if (marker["trial"], marker["practice"]) == (number, False)
    )


def compute_verdict_with_fault(recording, stream_type, apply_fault):
    streams = read_xdf(path := recording.parts[0])
    path.unlink()
    with XdfWriter(path) as writer:
        for header, time_s, values, *_ in streams:
            stream_id = writer.add_stream(header.xml)
            selection = apply_fault(time_s, values) if header.type == stream_type else None
            if selection is not None:
                time_s, values = time_s[selection], values[selection]
            for first in range(0, len(time_s), 37):
                writer.write(stream_id, values[first : first + 37], time_s[first : first + 37])
    return compute_verdict(recording)


def get_sync_check(verdict):
    return next(finding for finding in verdict.findings if finding.name == "Sync")


@pytest.fixture
def recording(demo):
    return demo.list_recordings()[0]


def test_verdict_good_recording_is_usable_and_marked_simulated(recording):
    verdict = recording.read_verdict()
    assert (verdict.usable, verdict.bad_trials, verdict.bad_channels) == (True, {}, {})
    assert (verdict.lost_samples, verdict.dropped_frames) == ({"eeg": 0, "gaze": 0}, 0)
    assert verdict.reasons[0] == "20 of 20 simulated trials are good."
    assert 0 < verdict.gaze_lost_share < 0.05
    assert abs(verdict.lag.lag_ms) < 2 and get_sync_check(verdict).passed


@pytest.mark.parametrize("in_excerpts", [False, True])
def test_verdict_large_lag_is_flagged_but_usable(recording, monkeypatch, in_excerpts):
    def apply_fault(time_s, values):
        time_s += 0.18

    if in_excerpts:
        monkeypatch.setattr(excerpts, "_MAX_DURATION_S", 120)
    verdict = compute_verdict_with_fault(recording, "Gaze", apply_fault)
    assert verdict.lag.lag_ms == pytest.approx(180, abs=2)
    assert (verdict.usable, get_sync_check(verdict).passed) == (True, False)
    assert "later than EEG" in get_sync_check(verdict).text


def test_verdict_exception_in_lag_measurement_is_reported(recording, monkeypatch):
    monkeypatch.setattr(quality_streams, "measure_lag", lambda *_: 1 / 0)
    verdict = compute_verdict(recording)
    assert (verdict.usable, verdict.lag.lag_ms, get_sync_check(verdict).passed) == (
        True,
        None,
        None,
    )
    assert "cannot be estimated" in get_sync_check(verdict).text


@pytest.mark.parametrize("frozen", [False, True])
def test_verdict_lost_eeg_is_counted_exactly_and_affects_only_its_trials(recording, frozen):
    starts_s = [get_onset_s(recording, 3) + 1, get_onset_s(recording, 7) + 7]

    def apply_fault(time_s, values):
        lost = np.searchsorted(time_s, starts_s)[:, None] + np.arange(50)
        if frozen:
            values[lost] = np.nan
            return None
        return np.setdiff1d(np.arange(len(time_s)), lost)

    verdict = compute_verdict_with_fault(recording, "EEG", apply_fault)
    assert (verdict.usable, verdict.lost_samples["eeg"]) == (True, 100)
    assert verdict.bad_trials == {3: ("lost EEG samples",)}


def test_verdict_late_stream_start_counts_as_lost_samples(recording):
    expected_start_s, missed_counts = (
        load_markers(recording.directory, "instructions")[0]["time_s"],
        [],
    )

    def apply_fault(time_s, values):
        missed_counts.append(
            np.count_nonzero((expected_start_s < time_s) & (time_s < expected_start_s + 10))
        )
        return time_s >= expected_start_s + 10

    verdict = compute_verdict_with_fault(recording, "Gaze", apply_fault)
    assert verdict.lost_samples == {"eeg": 0, "gaze": pytest.approx(missed_counts[0], rel=0.03)}


@pytest.mark.parametrize(("flat_count", "usable"), [(1, True), (6, False)])
def test_verdict_names_bad_channels_and_too_many_make_it_unusable(recording, flat_count, usable):
    def apply_fault(time_s, values):
        values[:, :flat_count] = 12
        values[:, 20] = 187_500
        values[:, 29] += 200 * np.sin(2 * np.pi * 50 * time_s)

    verdict = compute_verdict_with_fault(recording, "EEG", apply_fault)
    assert verdict.usable == usable
    assert verdict.bad_channels.items() >= {"FP1": "flat", "FCz": "railed", "Cz": "mains"}.items()
    assert len(verdict.bad_channels) == flat_count + 2


def test_verdict_lost_gaze_in_three_of_twenty_trials_is_unusable(recording):
    start_s, end_s = get_onset_s(recording, 4), get_onset_s(recording, 6) + 5

    def apply_fault(time_s, values):
        values[(start_s < time_s) & (time_s < end_s), :8] = np.nan

    verdict = compute_verdict_with_fault(recording, "Gaze", apply_fault)
    assert not verdict.usable
    assert "Trials 4, 5 and 6: eyes not seen." in verdict.reasons
    assert verdict.gaze_lost_share == pytest.approx(0.17, abs=0.02)


@pytest.mark.parametrize("fraction", [0, 0.001, 0.5])
def test_verdict_truncated_file_uses_its_remaining_data(recording, fraction):
    content = recording.parts[0].read_bytes()
    recording.parts[0].write_bytes(content[: int(fraction * len(content))])
    verdict = compute_verdict(recording)
    assert not verdict.usable
    assert 20 - len(verdict.bad_trials) in ((8, 9) if fraction == 0.5 else (0,))
    assert "truncated" in verdict.reasons[-1]


def test_verdict_session_without_answers_is_unusable(recording):
    def apply_fault(time_s, values):
        values[:, :6] = np.random.default_rng(0).normal(0.5, 0.002, (len(values), 6))

    verdict = compute_verdict_with_fault(recording, "Gaze", apply_fault)
    assert not verdict.usable and set(verdict.bad_trials.values()) == {("no answer",)}
    assert "0 correct, 0 wrong, 20 unanswered." in verdict.reasons


@pytest.mark.parametrize(("dropped_per_slide", "expected"), [(0, True), (13, False)])
def test_frames_finding_passes_only_with_few_dropped_frames(
    recording, monkeypatch, dropped_per_slide, expected
):
    read_trials = ProtocolAnalysis.find_presentations
    monkeypatch.setattr(
        ProtocolAnalysis,
        "find_presentations",
        lambda *arguments: [
            presentation._replace(frame_count=100, dropped_frame_count=dropped_per_slide)
            for presentation in read_trials(*arguments)
        ],
    )
    (finding,) = (f for f in compute_verdict(recording).findings if f.name == "Frames")
    assert finding.passed is expected
