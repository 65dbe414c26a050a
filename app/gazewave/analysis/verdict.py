"""The quality report (verdict) of a recording, computed from its files on disk.

A role is a stream's function in a session: "eeg" or "gaze".
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gazewave.analysis.preprocessing.trials import parse_markers
from gazewave.analysis.protocol_analysis import ProtocolAnalysis, create_protocol_analysis
from gazewave.analysis.quality import checks, streams
from gazewave.analysis.quality.channels import (
    WindowQuality,
    classify_trial_windows,
    find_bad_channels,
)
from gazewave.analysis.quality.streams import StreamSamples
from gazewave.analysis.quality.trial_faults import find_trial_faults
from gazewave.core.files import write_json
from gazewave.core.geometry import NO_GAZE, Gaze
from gazewave.core.marker import Marker
from gazewave.formats.xdf.scan import scan_parts
from gazewave.protocols.trial import Outcome, Shown
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.session_record import (
    Verdict,
)


def save_verdict(recording: Recording) -> Verdict:
    """Compute the verdict of `recording`, write it to its verdict file, and return it."""
    verdict = compute_verdict(recording)
    write_json(recording.verdict_file, verdict.model_dump(mode="json"))
    return verdict


def compute_verdict(recording: Recording) -> Verdict:
    """Return the quality report of `recording`: its bad trials, bad channels, losses and lag."""
    record = recording.record
    scan = scan_parts(recording.parts)
    markers = parse_markers(scan.streams["markers"].markers if "markers" in scan.streams else [])
    analysis = create_protocol_analysis(recording, markers)
    presentations = [
        presentation
        for presentation in analysis.find_presentations()
        if presentation.is_counted and not presentation.trial.practice
    ]
    samples = {
        role: streams.read_samples(scan.streams[role], record)
        for role in streams.STREAM_TITLES
        if len(scan.streams.get(role, ())) > 0
    }

    windows: list[WindowQuality] = []
    windows_by_trial: list[list[WindowQuality]] = [[] for _ in presentations]
    if "eeg" in samples:
        windows, windows_by_trial = classify_trial_windows(samples["eeg"], presentations, record)
    bad_channels = find_bad_channels(windows)
    gaze = samples["gaze"].gaze if "gaze" in samples else NO_GAZE
    outcomes = [
        record.settings.judge(presentation, gaze, record.screen).outcome
        for presentation in presentations
    ]
    faults = _find_faults_by_trial(analysis, presentations, outcomes, samples, windows_by_trial)
    bad_trials = {number: tuple(names) for number, names in faults.items() if names}
    lost_counts = _count_lost_samples_by_role(samples, markers)
    gaze_lost_fraction = None
    if "gaze" in samples and presentations:
        gaze_lost_fraction = _compute_gaze_lost_fraction(gaze, presentations)
    lag = None
    if "eeg" in samples and "gaze" in samples:
        lag = streams.measure_stream_lag(samples["eeg"], samples["gaze"])

    trials_check = checks.check_trials(len(bad_trials), len(faults), record)
    # In the order of the report. None is a check that does not apply.
    findings = [
        trials_check,
        *checks.list_affected_trials(bad_trials),
        *analysis.make_checks(presentations),
        checks.check_answers(outcomes),
        *(
            checks.check_samples(role, samples.get(role), lost_counts)
            for role in streams.get_recorded_roles(record)
        ),
        checks.check_channels(bad_channels) if any(windows) else None,
        None if gaze_lost_fraction is None else checks.check_gaze_loss(gaze_lost_fraction, record),
        checks.check_lag(lag) if lag else None,
        checks.check_slide_frames(presentations, record),
        *map(checks.report_incomplete_file, scan.incomplete_parts),
        *checks.list_preflight_failures(record),
    ]
    return Verdict(
        usable=bool(trials_check.passed),
        simulated=record.simulated,
        trials=len(faults),
        bad_trials=bad_trials,
        bad_channels=bad_channels,
        lost_samples=lost_counts,
        gaze_lost_share=gaze_lost_fraction,
        dropped_frames=sum(presentation.dropped_frame_count for presentation in presentations),
        lag=lag,
        findings=tuple(finding for finding in findings if finding is not None),
    )


def _find_faults_by_trial(
    analysis: ProtocolAnalysis,
    presentations: Sequence[Shown],
    outcomes: Sequence[Outcome],
    samples: Mapping[str, StreamSamples],
    windows_by_trial: Sequence[Sequence[WindowQuality]],
) -> dict[int, list[str]]:
    """Return the faults of each planned trial that is not practice, by trial number."""
    recording = analysis.recording
    faults = {
        trial.number: [analysis.missing_trial_fault]
        for trial in recording.trials
        if not trial.practice
    }
    # A few missing answers are normal. A majority indicates a dead keyboard or a bad calibration.
    is_mostly_unanswered = outcomes.count(Outcome.UNANSWERED) > len(outcomes) / 2
    for presentation, outcome, windows in zip(
        presentations, outcomes, windows_by_trial, strict=True
    ):
        trial_faults = find_trial_faults(presentation, samples, windows, recording.record)
        trial_faults += analysis.find_faults(presentation)
        if is_mostly_unanswered and outcome is Outcome.UNANSWERED:
            trial_faults.append("no answer")
        faults[presentation.trial.number] = trial_faults
    return faults


def _count_lost_samples_by_role(
    samples: Mapping[str, StreamSamples], markers: Sequence[Marker]
) -> dict[str, int]:
    start_s = min(
        (stream.time_s[0] for stream in samples.values() if len(stream.time_s)), default=0.0
    )
    return {
        role: streams.count_lost_samples(stream, markers, start_s)
        for role, stream in samples.items()
    }


def _compute_gaze_lost_fraction(gaze: Gaze, presentations: Sequence[Shown]) -> float:
    """Return the fraction of the total duration of `presentations` in which `gaze` is lost."""
    fractions = [
        presentation.compute_time_average(gaze.compute_lost_fraction)
        for presentation in presentations
    ]
    durations_s = [presentation.duration_s for presentation in presentations]
    return float(np.average(fractions, weights=durations_s))
