"""The pre-recording checks of the participant, the protocol and the rig (devices and screen).

A check whose `passed` is None is still being measured.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from gazewave.core.formatting import format_count, format_list
from gazewave.core.health import Limits, SignalQuality, StreamHealth
from gazewave.core.stream import StreamHeader
from gazewave.protocols.validation import Validation
from gazewave.session.disk_space import compute_bytes_per_s
from gazewave.session.rig import Rig
from gazewave.session.status import STREAM_NAMES
from gazewave.streams import lsl
from gazewave.study.layout import Study
from gazewave.study.participants.table import Participant
from gazewave.study.sourcedata.planning import SessionPlan
from gazewave.study.sourcedata.session_record import IMAGES_CHECK, SessionCheck

# A GP3's "60 Hz" is about 61.
_RATE_TOLERANCE = {"eeg": 0.01, "gaze": 0.03}
_RECENT_LOSS_WINDOW_S = 5.0
_MIN_READING_PERCENT = {"battery": 25, "link": 50}
_MIN_REFRESH_HZ = 49.0
# The worst target's error may be this multiple of the limit on the mean error.
_WORST_TARGET_FACTOR = 2.0
_MAX_LISTED_CHANNEL_COUNT = 5
_DISK_MARGIN_S = 1800
_DISK_MARGIN_BYTES = 200e6
_SCREENING_FIELDS = ("age_years", "sex", "handedness", "glasses", "colour_vision")


def check_participant(participant: Participant, plan: SessionPlan) -> Iterator[SessionCheck]:
    """Yield the consent, screening and protocol version checks of `participant`."""
    screening = participant.screening
    if not participant.simulated:
        text = "Given." if screening.consent else "None is on record."
        yield SessionCheck(name="Consent", passed=bool(screening.consent), text=text)
        requires_colour_vision = "ink" in plan.trials[0].facts
        if requires_colour_vision and screening.colour_vision != "normal":
            colour_vision = screening.colour_vision or "not on record"
            text = f"Colour vision is {colour_vision}, and this task depends on it."
            yield SessionCheck(name="Screening", passed=False, text=text)
        else:
            missing_fields = [
                name.removesuffix("_years")
                for name in _SCREENING_FIELDS
                if getattr(screening, name) is None
            ]
            text = (
                f"Not known: {format_list(missing_fields)}.".replace("_", " ")
                if missing_fields
                else "Complete."
            )
            yield SessionCheck(name="Screening", passed=True, text=text)
    design = plan.design
    text = f"{design.protocol} {design.version}, group {design.group}."
    if design.rerun_of:
        text += f" {format_count(len(plan.trials), 'trial')} of run {design.rerun_of} again."
    elif design.run > 1:
        text += f" They have had it before: this is run {design.run}."
    if plan.version_note:
        text += f" This is a new version. {plan.version_note}"
    # A change without a version name may be accidental.
    is_intended = (
        not plan.version_note or design.version == design.settings.version or participant.simulated
    )
    yield SessionCheck(name="Protocol", passed=is_intended, text=text)


def check_stimulus_files(study: Study, plan: SessionPlan) -> list[SessionCheck]:
    """Return a failed check if the protocol would skip any of the lab's images."""
    unused = plan.design.settings.resolve_paths(study.root).find_unused_files()
    if not unused or plan.design.rerun_of:
        return []
    sentences = [
        f"Skipped: {format_count(len(names), 'image')} {reason} ({format_list(names)})."
        for reason, names in unused.items()
    ]
    return [SessionCheck(name=IMAGES_CHECK, passed=False, text=" ".join(sentences))]


def check_rig(rig: Rig, study: Study, validation: Validation | None) -> Iterator[SessionCheck]:
    """Yield the checks of the streams, impedances, gaze accuracy and screen."""
    status = rig.publisher.status
    limits = study.settings.limits
    for role in rig.roles:
        health = status.health.get(role, StreamHealth())
        name = "EEG stream" if role == "eeg" else "Gaze stream"
        if role in rig.faults:
            yield SessionCheck(name=name, passed=False, text=rig.faults[role].text)
        else:
            is_losing_samples = lsl.now_s() - rig.last_loss_s[role] < _RECENT_LOSS_WINDOW_S
            yield _check_stream(name, role, rig.headers[role], health, is_losing_samples)
        if role == "eeg":
            yield _check_signals(health.signals)
    if "impedances" in status.procedures:
        yield _check_impedances(status.impedances_kohm, limits)
    if "gaze" in rig.roles:
        yield check_validation(validation, limits)
    if not status.simulated:
        yield _check_screen(rig, study)


def check_validation(validation: Validation | None, limits: Limits) -> SessionCheck:
    """Compare the accuracy, precision and data loss of `validation` with `limits`."""
    if validation is None:
        return SessionCheck(name="Gaze accuracy", passed=False, text="Not validated yet.")
    errors_deg = validation.list_values("accuracy_deg")
    if not errors_deg:
        return SessionCheck(
            name="Gaze accuracy", passed=False, text="The eyes were not tracked at any target."
        )
    precision_deg = float(np.mean(validation.list_values("precision_deg")))
    # Each is (value format, value, limit, limit format).
    metrics = (
        ("accuracy {:.2f}°", float(np.mean(errors_deg)), limits.accuracy_deg, "{:g}°"),
        ("worst {:.2f}°", max(errors_deg), _WORST_TARGET_FACTOR * limits.accuracy_deg, "{:g}°"),
        ("precision {:.2f}°", precision_deg, limits.precision_deg, "{:g}°"),
        ("{:.0%} lost", validation.lost_fraction, limits.gaze_lost_share, "{:.0%}"),
    )
    text = ", ".join(
        value_format.format(value)
        + (f" (limit {limit_format.format(limit)})" if value > limit else "")
        for value_format, value, limit, limit_format in metrics
    )
    untracked_text = (
        f" Not seen at {format_count(validation.untracked_count, 'target')}."
        if validation.untracked_count
        else ""
    )
    passed = not untracked_text and all(value <= limit for _, value, limit, _ in metrics)
    return SessionCheck(
        name="Gaze accuracy", passed=passed, text=f"{text.capitalize()}.{untracked_text}"
    )


def _check_stream(
    name: str, role: str, header: StreamHeader, health: StreamHealth, is_losing_samples: bool
) -> SessionCheck:
    if health.rate_hz is None:
        return SessionCheck(name=name, passed=None, text="Measuring its rate.")
    faults = ["It is losing samples."] if is_losing_samples else []
    if abs(health.rate_hz / header.rate_hz - 1) > _RATE_TOLERANCE[role]:
        faults.append(f"The {STREAM_NAMES[role]} should come at {header.rate_hz:g} Hz.")
    measurements = [f"{health.rate_hz:.1f} Hz"]
    for reading, min_percent in _MIN_READING_PERCENT.items():
        if (percent := health.readings.get(f"{reading}_percent")) is not None:
            measurements.append(f"{reading} {percent:.0f}%")
            if percent < min_percent:
                faults.append(f"The {reading} is under {min_percent}%.")
    return SessionCheck(
        name=name, passed=not faults, text=" ".join((", ".join(measurements) + ".", *faults))
    )


def _check_signals(signals: Mapping[str, SignalQuality]) -> SessionCheck:
    if not signals:
        return SessionCheck(name="EEG signal", passed=None, text="Waiting for samples.")
    bad_channels = [
        f"{label} ({signal})"
        for label, signal in signals.items()
        if signal is not SignalQuality.GOOD
    ]
    text = (
        f"{format_list(bad_channels, max_count=_MAX_LISTED_CHANNEL_COUNT)}."
        if bad_channels
        else f"All {len(signals)} channels are good."
    )
    return SessionCheck(name="EEG signal", passed=not bad_channels, text=text)


def _check_impedances(impedances_kohm: Mapping[str, float | None], limits: Limits) -> SessionCheck:
    if not impedances_kohm:
        return SessionCheck(name="Impedances", passed=False, text="Not measured yet.")
    bad_channels = [
        label
        for label, value in impedances_kohm.items()
        if value is None or value > limits.impedance_kohm
    ]
    if bad_channels:
        channel_list = format_list(bad_channels, max_count=_MAX_LISTED_CHANNEL_COUNT)
        text = f"Over {limits.impedance_kohm:g} kΩ or unknown: {channel_list}."
    else:
        text = f"The highest is {max(value or 0 for value in impedances_kohm.values()):.0f} kΩ."
    return SessionCheck(name="Impedances", passed=not bad_channels, text=text)


def _check_screen(rig: Rig, study: Study) -> SessionCheck:
    window = rig.processes.by_name["stimulus"].ready_message
    faults = []
    size = "{} × {}".format(*window["size_px"])
    if window["paced"]:  # Flips are timed by the clock, because there is no vertical sync.
        faults.append("Flips do not wait for the screen. Turn on vertical sync in its driver.")
    else:
        size += f" at {window['refresh_hz']:.1f} Hz"
        if window["refresh_hz"] < _MIN_REFRESH_HZ:
            faults.append("That is too slow for a screen.")
    if "gaze" in rig.roles and not study.settings.screen.measured:
        faults.append("Its size and distance have not been measured, so degrees are guesses.")
    return SessionCheck(name="Screen", passed=not faults, text=" ".join((f"{size}.", *faults)))


def check_disk_space(rig: Rig, plan: SessionPlan, extra_bytes_per_s: float) -> SessionCheck:
    """Check the space for the streams, and for `extra_bytes_per_s` of other files in each trial."""
    protocol = plan.design.settings
    free_bytes = rig.disk.free_bytes
    max_duration_s = sum(map(protocol.compute_max_duration_s, plan.trials))
    stream_bytes = (max_duration_s + _DISK_MARGIN_S) * compute_bytes_per_s(rig.headers.values())
    required_bytes = stream_bytes + _DISK_MARGIN_BYTES + max_duration_s * extra_bytes_per_s
    text = f"{free_bytes / 1e9:.1f} GB free; allow {required_bytes / 1e9:.1f} GB."
    return SessionCheck(name="Disk", passed=free_bytes >= required_bytes, text=text)
