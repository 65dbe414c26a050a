"""The lines of the quality report: each function turns measurements into a result and text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from gazewave.analysis.quality.streams import STREAM_TITLES, StreamSamples
from gazewave.core.formatting import format_count, format_list
from gazewave.core.health import SignalQuality
from gazewave.core.lag import Lag
from gazewave.protocols.trial import Outcome, Shown
from gazewave.study.sourcedata.session_record import (
    IMAGES_CHECK,
    SessionCheck,
    SessionRecord,
)

# Three samples of a GP3, which is more than a tracker's processing delay explains.
_LARGE_LAG_MS = 50
_OUTCOME_WORDS = {
    Outcome.CORRECT: "correct",
    Outcome.ERROR: "wrong",
    Outcome.UNANSWERED: "unanswered",
}


def check_trials(bad_count: int, trial_count: int, record: SessionRecord) -> SessionCheck:
    """Check that `bad_count` of `trial_count` trials is within the limit in `record`."""
    # The epsilon keeps a product that is a whole number from being rounded down.
    allowed_bad_count = int(record.limits.bad_trials_share * record.of_trials + 1e-9)
    noun = "simulated trial" if record.simulated else "trial"
    verb = "is" if trial_count == 1 else "are"
    text = f"{trial_count - bad_count} of {format_count(trial_count, noun)} {verb} good"
    if record.rerun_of:
        text += f", which makes {record.of_trials - bad_count} of {record.of_trials} in all"
    if bad_count:
        text += f"; a usable session needs {record.of_trials - allowed_bad_count}"
    return SessionCheck(name="Trials", passed=bad_count <= allowed_bad_count, text=f"{text}.")


def list_affected_trials(bad_trials: Mapping[int, Sequence[str]]) -> list[SessionCheck]:
    """Return a failed check for each fault in `bad_trials`, which lists the trial numbers."""
    checks = []
    for fault in dict.fromkeys(fault for faults in bad_trials.values() for fault in faults):
        numbers = [str(number) for number, faults in bad_trials.items() if fault in faults]
        title = "Trial" if len(numbers) == 1 else "Trials"
        text = f"{title} {format_list(numbers)}: {fault}."
        checks.append(SessionCheck(name="Affected", passed=False, text=text))
    return checks


def check_answers(outcomes: Sequence[Outcome]) -> SessionCheck | None:
    """Check that most of `outcomes` are correct. None if no trial asked for an answer."""
    counts = Counter(outcomes)
    if not counts.keys() & _OUTCOME_WORDS:
        return None
    text = ", ".join(f"{counts[outcome]} {word}" for outcome, word in _OUTCOME_WORDS.items())
    passed = counts[Outcome.CORRECT] > len(outcomes) / 2
    return SessionCheck(name="Answers", passed=passed, text=f"{text}.")


def check_samples(
    role: str, samples: StreamSamples | None, lost_counts: Mapping[str, int]
) -> SessionCheck:
    """Check that the stream `role` has `samples`, and no loss in `lost_counts`."""
    title = STREAM_TITLES[role]
    if samples is None:
        return SessionCheck(name="Samples", passed=False, text=f"No {title} sample was recorded.")
    recorded_text = format_count(len(samples.time_s), f"{title} sample")
    text = f"{recorded_text} recorded, {lost_counts[role]:,} lost."
    return SessionCheck(name="Samples", passed=lost_counts[role] == 0, text=text)


def check_channels(bad_channels: Mapping[str, SignalQuality]) -> SessionCheck:
    """Check that `bad_channels` is empty."""
    if not bad_channels:
        return SessionCheck(name="Channels", passed=True, text="No channel is bad.")
    names = format_list([f"{label} ({fault})" for label, fault in bad_channels.items()])
    text = f"{format_count(len(bad_channels), 'bad channel')}: {names}."
    return SessionCheck(name="Channels", passed=False, text=text)


def check_gaze_loss(lost_fraction: float, record: SessionRecord) -> SessionCheck:
    """Check that `lost_fraction` of the trials' gaze is within the limit in `record`."""
    period = "playing" if record.settings.is_continuous else "stimulus"
    text = f"Gaze was lost for {lost_fraction:.1%} of the {period} time."
    passed = lost_fraction <= record.limits.gaze_lost_share
    return SessionCheck(name="Gaze", passed=passed, text=text)


def check_lag(lag: Lag) -> SessionCheck:
    """Check that `lag` is small throughout the recording. The result is None if it is unknown."""
    if lag.lag_ms is None or lag.at_s is None:
        # If there are per-window lags, the lag was measurable but is not constant.
        return SessionCheck(name="Sync", passed=False if lag.stretches else None, text=lag.text)
    drift_ms = abs(lag.compute_drift_ms(lag.at_s - lag.start_s))
    if abs(lag.lag_ms) + drift_ms > _LARGE_LAG_MS:
        text = f"{lag.text} Analysis corrects it, but check the devices' clocks."
        return SessionCheck(name="Sync", passed=False, text=text)
    return SessionCheck(name="Sync", passed=True, text=lag.text)


def check_slide_frames(
    presentations: Sequence[Shown], record: SessionRecord
) -> SessionCheck | None:
    """Check the dropped frames of `presentations` against the limit in `record`.

    None if no frame was counted, or if the protocol is continuous and so has no slides.
    """
    frame_count = sum(presentation.frame_count for presentation in presentations)
    if record.settings.is_continuous or not frame_count:
        return None
    dropped_count = sum(presentation.dropped_frame_count for presentation in presentations)
    text = f"Dropped during stimuli: {dropped_count:,} of {format_count(frame_count, 'frame')}."
    passed = record.limits.allows_dropped_frames(dropped_count, frame_count)
    return SessionCheck(name="Frames", passed=passed, text=text)


def report_incomplete_file(path: Path) -> SessionCheck:
    """Return a failed check for the XDF part at `path`, which could not be read completely."""
    text = f"{path.name} was truncated or damaged; the rest was read."
    return SessionCheck(name="File", passed=False, text=text)


def list_preflight_failures(record: SessionRecord) -> list[SessionCheck]:
    """Return the skipped images in `record`, and the reason for overriding a failed check.

    The other preflight checks stay in `session.json` only. They describe the rig before the
    session, whereas skipped images change which stimuli the recording contains.
    """
    checks = [check for check in record.checks if check.name == IMAGES_CHECK]
    if record.reason:
        text = f"It was started despite a failed check: {record.reason}"
        checks.append(SessionCheck(name="Checks", passed=False, text=text))
    return checks
