"""A recording prepared for analysis: EEG, gaze, markers and trials on one clock."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from gazewave.analysis.preprocessing.trials import parse_markers
from gazewave.analysis.protocol_analysis import create_protocol_analysis
from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import FRAME_PX, NO_GAZE, Screen
from gazewave.core.signals import Correction, Eeg, Event, GazeSignal
from gazewave.formats.xdf.signals import read_session_signals
from gazewave.protocols.trial import Answer, Shown
from gazewave.study.sourcedata.recordings import Recording


@dataclass(frozen=True)
class AlignedRecording:
    """The signals and trials of a recorded or imported session, on the EEG's clock."""

    eeg: Eeg | None
    gaze: GazeSignal | None
    # The width and height of the gaze's coordinate frame, in its unit: the slide, or an import's
    # screen.
    frame: tuple[int, int] | None
    # In the pixels of `gaze`: slide pixels for a recorded session, screen pixels for an import.
    px_per_deg: float | None
    screen: Screen | None
    markers: list[Event]
    trials: list[Shown]
    score_trial: Callable[[Shown], Answer]
    # The fraction of gaze lost between two times. None if the tracker was not meant to be
    # recording.
    compute_lost_fraction: Callable[[float, float], float | None]
    notes: tuple[str, ...]
    marker_corrections: tuple[Correction, ...]
    # The notes that the researcher typed during the session.
    remarks: tuple[Event, ...] = ()
    # True if aligned by start times alone, which can be wrong by a second or more.
    is_roughly_aligned: bool = False
    # Whether trials begin at events that the EEG can be averaged on.
    has_exact_onsets: bool = True
    # Whether a trial is excluded if its gaze is lost.
    needs_gaze: bool = True
    # Whether the stimulus is static, so that a trial's fixations form a scanpath.
    yields_scanpaths: bool = True
    # Whether no setting can change the segmentation, so that a number always identifies a trial.
    has_fixed_trials: bool = False
    # By trial number, why an imported file marks the trial as excluded.
    file_exclusions: Mapping[int, str] = field(default_factory=dict)


def load_recorded_session(recording: Recording) -> AlignedRecording:
    """Read `recording`, with gaze in slide pixels and display latency added to visual events."""
    record = recording.record
    # A session can fail between creating its directory and starting its recorder.
    if not recording.parts and recording.read_final_state() == "done":
        raise GazewaveError(f"{recording.next_part_path} is missing. Restore it from your backup.")
    signals = read_session_signals(recording.parts)
    if signals.simulated and not record.simulated:
        raise GazewaveError(
            f"{recording.directory} contains a simulated stream, but its session is marked as real."
        )
    gaze = next(iter(signals.gaze), None)
    if gaze:
        x_px, y_px = record.screen.to_slide_px(gaze.x, gaze.y)
        gaze = replace(gaze, x=x_px, y=y_px, unit="px")
    delay_s = record.light_delay_ms / 1000
    samples = gaze.samples if gaze else NO_GAZE
    markers = parse_markers((event.onset_s, event.label) for event in signals.events)
    latency_corrections = []
    if delay_s:
        text = f"Visual events were shifted by the display latency of {record.light_delay_ms:g} ms."
        latency_corrections.append(
            Correction(method="the screen's delay", text=text, offset_s=delay_s)
        )
    return AlignedRecording(
        eeg=next(iter(signals.eeg), None),
        gaze=gaze,
        frame=FRAME_PX,
        px_per_deg=record.screen.slide_px_per_deg,
        screen=record.screen,
        markers=sorted(apply_display_latency(event, delay_s) for event in signals.events),
        trials=create_protocol_analysis(recording, markers).find_presentations(),
        score_trial=lambda presentation: record.settings.judge(
            presentation, samples, record.screen
        ),
        compute_lost_fraction=samples.compute_lost_fraction,
        notes=signals.warnings,
        marker_corrections=(*signals.event_corrections, *latency_corrections),
        remarks=tuple(
            Event(marker.time_s, marker.details["text"])
            for marker in markers
            if marker.event == "note"
        ),
        has_exact_onsets=record.settings.has_exact_onsets,
        yields_scanpaths=record.settings.yields_scanpaths,
    )


def apply_display_latency(event: Event, display_latency_s: float) -> Event:
    """Return a Gazewave marker `event` under its short name, and any other event unchanged.

    `display_latency_s` is added if the marker is a visual event.
    """
    markers = parse_markers([(event.onset_s, event.label)])
    if not markers:
        return event
    (marker,) = markers
    onset_s = marker.time_s + display_latency_s if marker.is_visible else marker.time_s
    return Event(onset_s, marker.event)
