"""Find the faults for which a trial of any protocol should be repeated."""

from collections.abc import Mapping, Sequence

from gazewave.analysis.quality.channels import WindowQuality, find_bad_channels
from gazewave.analysis.quality.streams import STREAM_TITLES, StreamSamples, get_recorded_roles
from gazewave.protocols.trial import Outcome, Shown
from gazewave.study.sourcedata.session_record import (
    SessionRecord,
)

# Isolated dropped gaze samples do not invalidate a trial.
_MAX_GAZE_GAP_S = 0.1
_MAX_OVERRUN_S = 0.2
# A 15-minute trial is not invalidated by the moment before an alarm paused it.
_MAX_CONTINUOUS_LOSS_FRACTION = 0.01


def find_trial_faults(
    presentation: Shown,
    samples: Mapping[str, StreamSamples],
    windows: Sequence[WindowQuality],
    record: SessionRecord,
) -> list[str]:
    """Return the faults of `presentation` under the limits in `record`.

    `samples` has the recorded streams by role, and `windows` the trial's classified EEG.
    """
    limits = record.limits
    faults = []
    channel_count = max(map(len, windows), default=0)
    if len(find_bad_channels(windows)) > limits.bad_channels_share * channel_count:
        faults.append("too many bad channels")
    # A simulated participant follows the markers, so dropped frames do not affect it.
    max_dropped_count = limits.dropped_frames_share * presentation.frame_count
    if not record.simulated and presentation.dropped_frame_count > max_dropped_count:
        faults.append("dropped frames")
    if presentation.has_typing:
        faults.append("someone was typing")
    is_continuous = record.settings.is_continuous
    if not is_continuous and presentation.duration_s > record.settings.slide_s + _MAX_OVERRUN_S:
        faults.append("shown for too long")
    lossy_roles = [
        role
        for role in get_recorded_roles(record)
        if role not in samples
        or _has_lost_samples(presentation, samples[role], role, is_continuous)
    ]
    faults += [f"lost {STREAM_TITLES[role]} samples" for role in lossy_roles]
    if "gaze" in samples and "gaze" not in lossy_roles:
        gaze = samples["gaze"].gaze
        if (
            presentation.compute_time_average(gaze.compute_lost_fraction) > limits.gaze_lost_share
            or record.settings.judge(presentation, gaze, record.screen).outcome is Outcome.LOST
        ):
            faults.append("eyes not seen")
    return faults


def _has_lost_samples(
    presentation: Shown, samples: StreamSamples, role: str, is_continuous: bool
) -> bool:
    if is_continuous:
        missing_s = sum(samples.compute_missing_s(*span_s) for span_s in presentation.spans_s)
        allowed_s = max(_MAX_GAZE_GAP_S, _MAX_CONTINUOUS_LOSS_FRACTION * presentation.duration_s)
        return missing_s > allowed_s
    allowed_s = _MAX_GAZE_GAP_S if role == "gaze" else 0
    return samples.find_longest_gap_s(presentation.onset_s, presentation.offset_s) > allowed_s
