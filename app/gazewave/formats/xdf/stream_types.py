"""Classify XDF streams as EEG, gaze, markers or other, whatever a program calls them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from gazewave.core.electrodes import classify_channel
from gazewave.core.gaze_channels import find_eye_channels
from gazewave.core.stream import Channel, StreamHeader
from gazewave.formats.description import StreamKind

_UNICORN_CHANNELS = (
    *(Channel(label, "EEG") for label in ("Fz", "C3", "Cz", "C4", "Pz", "PO7", "Oz", "PO8")),
    *(Channel(f"{sensor} {axis}", "Misc") for sensor in ("acc", "gyro") for axis in "xyz"),
    *(Channel(label, "Misc") for label in ("battery", "counter", "valid")),
)
_MARKER_TYPE = re.compile(r".*marker.*|events?|triggers?|stim|annotations?")
_CONTACT_QUALITY = re.compile(r"imped|(?<!high )quality")
_AUXILIARY = re.compile(
    r"aux(iliary)?|acc(el\w*)?|gyro\w*|imu|motion|ppg|gsr|eda|emg|battery|telemetry|status"
    r"|fft|psd|bandpower|metrics"
)
_STATUS = re.compile(r"\b(status|heartbeats?|keep ?alive|battery|diagnostics?|debug|telemetry)\b")
_ELECTRODE = re.compile(r"(fp|af|[fctpo][ctpo]?)(z|\d{1,2})", re.IGNORECASE)
_HEARTBEAT = re.compile(r"ping|pong|heart.?beat|(keep.?)?alive", re.IGNORECASE)
_UNICORN_RATE_HZ = 250
_MAX_NAME_LENGTH = 200


@lru_cache(maxsize=64)
def classify_stream(header: StreamHeader) -> StreamKind:
    """Return whether the stream with `header` is EEG, gaze, markers or other."""
    kind = _get_declared_kind(header)
    return "other" if _find_auxiliary_reason(header, kind) else kind


def explain_omission(header: StreamHeader) -> str:
    """Return why the stream with `header`, whose kind is `other`, is not read."""
    reason = _find_auxiliary_reason(header, _get_declared_kind(header))
    return reason or f"it is not EEG, gaze or markers (its type is {header.type!r})"


def is_status_stream(header: StreamHeader, labels: Sequence[str]) -> bool:
    """Return whether the marker stream with `header` and `labels` reports a program's own state."""
    if header.format != "string":
        return False
    words = " ".join(_split_words(f"{header.name} {header.type}"))
    if _STATUS.search(words) or _CONTACT_QUALITY.search(words):
        return True
    # In a stream of type Markers, "ping" may be a tone.
    heartbeat_count = sum(bool(_HEARTBEAT.fullmatch(label)) for label in labels)
    return not _MARKER_TYPE.fullmatch(_normalize_type(header)) and 2 * heartbeat_count > len(labels)


def _find_auxiliary_reason(header: StreamHeader, declared_kind: StreamKind) -> str:
    """Return why a numeric stream is not the EEG or markers that its type declares, or ""."""
    if header.format == "string" or declared_kind == "gaze":
        return ""
    words = _split_words(header.name)
    if _CONTACT_QUALITY.search(" ".join(words + _split_words(header.type))):
        return "it contains impedances or contact quality"
    if declared_kind != "eeg":
        return ""
    # `Muse_ACC` and `eeg_aux` are auxiliary streams, but a montage may follow any name.
    has_montage = any(_ELECTRODE.fullmatch(label) for label in header.labels)
    if words and _AUXILIARY.fullmatch(words[-1]) and not has_montage:
        return "its name shows that it contains auxiliary signals"
    kinds = {
        classify_channel(channel.label, channel.type)
        for channel in add_default_labels(header).channels
    }
    return "" if kinds & {"eeg", "eog", "ecg"} else "it has no electrode"


def _split_words(name: str) -> list[str]:
    return [
        word.lower()
        for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name[:_MAX_NAME_LENGTH])
    ]


def _normalize_type(header: StreamHeader) -> str:
    return re.sub(r"[^a-z]", "", header.type.lower())


def _get_declared_kind(header: StreamHeader) -> StreamKind:
    declared_type = _normalize_type(header)
    types = [channel.type.lower() for channel in header.channels]
    if _MARKER_TYPE.fullmatch(declared_type):
        return "markers"
    if header.format == "string":
        return "other" if header.rate_hz else "markers"
    if re.fullmatch(r"(eye)?gaze(data)?|eye(track.*)?|et", declared_type):
        return "gaze"
    is_mostly_eeg = header.rate_hz and types.count("eeg") > len(types) / 2
    if declared_type in ("eeg", "exg") or is_unicorn(header):
        return "eeg"
    if is_mostly_eeg and declared_type in ("", "data", "signal", "signals"):
        return "eeg"
    # A mouse or a motion sensor has an x and a y too.
    mentions_eyes = re.search(
        "gaze|eye|tobii|pog[xy]", " ".join((header.name, *header.labels)).lower()
    )
    return (
        "gaze"
        if {"screenx", "screeny"} <= set(types) or (mentions_eyes and find_eye_channels(header))
        else "other"
    )


def is_unicorn(header: StreamHeader) -> bool:
    """Return whether `header` is from g.tec's Unicorn software, which sends no type or labels."""
    return (
        header.name.startswith(("UN-", "Unicorn"))
        and len(header.channels) == len(_UNICORN_CHANNELS)
        and header.rate_hz == _UNICORN_RATE_HZ
        # Channels without labels are numbered.
        and header.labels[0] == "1"
    )


def add_default_labels(header: StreamHeader) -> StreamHeader:
    """Return `header`, with the standard cap's channels if it is an unlabelled Unicorn stream."""
    return replace(header, channels=_UNICORN_CHANNELS) if is_unicorn(header) else header


def find_counter_column(header: StreamHeader) -> int | None:
    """Return the column of the sample counter in the stream with `header`, or None."""
    kinds = [
        classify_channel(channel.label, channel.type)
        for channel in add_default_labels(header).channels
    ]
    if header.counter_column is None and "counter" in kinds:
        return kinds.index("counter")
    return header.counter_column
