"""Classify amplifier channels, and normalize their labels and units."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from gazewave.core.errors import GazewaveError
from gazewave.core.stream import StreamHeader

ChannelKind = Literal["eeg", "eog", "ecg", "trigger", "counter", "other"]

# Amplifiers send these beside the EEG, and often type them as EEG. A pattern matches the start of
# a name, and the first match decides.
_KIND_PATTERNS: tuple[tuple[ChannelKind, str], ...] = (
    # Contact quality and impedance, which may be named after any electrode.
    ("other", r"(.*[\W_])?(cq|eq|imp|hsi)([\W_]|\d|$)|rawcq|.*(quality|imped|contact)"),
    # Emotiv's bookkeeping, motion, band power and performance metrics.
    ("other", r"marker.?(index|type)|or.?time|fw[a-z]|highbit|satur|(mot|pow|pm)[._]"),
    ("eog", r".*eog|[hv]eo[lru]?$|[lr]oc\b|[is]o[12]$|lo[12]$"),
    ("ecg", r".*e[ck]g"),
    ("counter", r"count|cnt$|sample.?(n|i|count|$)|packet|package"),
    ("trigger", r"trig|trg|status$|sti|mark|mkr|event|digital|ttl|din\d"),
    # Other physiological signals.
    ("other", r".*(emg|gsr|ppg|gaze|pupil)|eda|sc[lr]\b|skin|temp(?!oral)|zygo|corrug|chin|leg"),
    ("other", r"resp|breath|(air.?)?flow|nasal|thor|chest|abd|snor|s[ap]o2|osat|plet|puls|bvp"),
    ("other", r"hr\b|heart.?rate|ibi\b"),
    # Motion sensors.
    ("other", r"acc|[xyz].?(acc|dir|gyr)|gyr|mag(n|.?[xyz]$)|quat|position"),
    # Auxiliary inputs.
    ("other", r".*aux|misc|analog|(ana|erg|dc|bip).?\d|phot|diode|light|audio|sound|mic(roph|\b)"),
    # The device's own state.
    ("other", r"link|rssi|batt|valid|status|sample|time|sync|interpolated|not.?used|(cms|drl)$"),
)
_KIND_BY_TYPE: dict[str, ChannelKind] = {"": "eeg", "eeg": "eeg", "exg": "eeg"}
_EXTERNAL_ELECTRODE = re.compile(r"\s*exg?[ _]?\d\b", re.IGNORECASE)
# The rows of the 10-05 system (Oostenveld and Praamstra 2001), with the ears and mastoids.
_ELECTRODE_ROWS = (
    "N NFp Fp AFp AF AFF F FFC FFT FC FT FCC FTT C T CCP TTP CP TP CPP TPP P PPO PO POO O OI I A M"
)
_ROW_SPELLINGS = {row.lower(): row for row in _ELECTRODE_ROWS.split()}
_LABEL_AFFIXES = re.compile(r"^eeg[\s_:-]+|\s*-\s*(ref|le|avg?|[am][12])$|[.\s]+$", re.IGNORECASE)
# The LSL convention is microvolts, so that is the default for a stream without a unit. mne-lsl
# writes the unit as a power of ten of a volt.
_MICROVOLTS_PER_UNIT = {
    **dict.fromkeys(("", "microvolts", "microvolt", "uv", "µv", "μv", "-6"), 1.0),
    **dict.fromkeys(("microv", "uvolt", "uvolts", "µvolt", "µvolts", "muv"), 1.0),
    **dict.fromkeys(("millivolts", "millivolt", "mv", "-3"), 1e3),
    **dict.fromkeys(("volts", "volt", "v", "0"), 1e6),
    **dict.fromkeys(("nanovolts", "nanovolt", "nv", "-9"), 1e-3),
}


def classify_channel(label: str, declared_type: str = "") -> ChannelKind:
    """Return the kind of a channel from its `label` and its `declared_type`.

    A recognized non-EEG type takes precedence. If the type is EEG or unknown, the label decides.
    """
    by_type = _KIND_BY_TYPE.get(declared_type.lower()) or match_kind(declared_type) or "other"
    by_name = match_kind(_LABEL_AFFIXES.sub("", label.strip()))
    return by_name if by_name and by_type in ("eeg", "other") else by_type


def match_kind(name: str) -> ChannelKind | None:
    """Return the non-EEG kind that `name`, a channel's label or type, indicates, if any."""
    matches = (kind for kind, pattern in _KIND_PATTERNS if re.match(pattern, name, re.IGNORECASE))
    return next(matches, None)


def find_external_electrodes(labels: Sequence[str]) -> set[int]:
    """Return the indices of BioSemi's EXG1 to EXG8 in `labels`, which are those of EEG channels.

    Beside a cap, they lie on the face, the mastoids or the body, or are unconnected. Devices
    without other electrodes use the same names for EEG.
    """
    indices = {index for index, label in enumerate(labels) if _EXTERNAL_ELECTRODE.match(label)}
    return indices if 2 * len(indices) < len(labels) else set()


def get_microvolts_per_unit(unit: str) -> float | None:
    """Return the factor that converts `unit` to microvolts, or None if `unit` is not a voltage."""
    return _MICROVOLTS_PER_UNIT.get(unit.strip().lower())


def standardize_labels(labels: Sequence[str]) -> tuple[str, ...]:
    """Return `labels` made unique, and in the 10-05 system's spelling where that applies."""
    spellings = [
        _standardize_spelling(label.strip()) or str(number)
        for number, label in enumerate(labels, 1)
    ]
    spelling_counts = Counter(spellings)
    unique_labels: dict[str, None] = {}
    for label, name in zip(labels, spellings, strict=True):
        # Fp1-A1 and Fp1-A2 are different channels, so neither is shortened to Fp1.
        unique_label = name = name if spelling_counts[name] == 1 else label.strip() or name
        while unique_label in unique_labels:
            unique_label = (
                f"{name}-{len(unique_labels) + 1}" if unique_label == name else f"{unique_label}'"
            )
        unique_labels[unique_label] = None
    return tuple(unique_labels)


def _standardize_spelling(label: str) -> str:
    parts = re.fullmatch(r"([a-z]+?)(z|(?:[1-9]|10)h?)", _LABEL_AFFIXES.sub("", label).lower())
    return _ROW_SPELLINGS[parts[1]] + parts[2] if parts and parts[1] in _ROW_SPELLINGS else label


def find_scalp_columns(header: StreamHeader) -> dict[int, float]:
    """Map the index of each EEG channel in `header` to its conversion factor to microvolts.

    Raises `GazewaveError` for an unknown unit, an irregular rate or fewer than two EEG channels.
    """
    columns = {}
    for column, channel in enumerate(header.channels):
        if classify_channel(channel.label, channel.type) != "eeg":
            continue
        if (factor := get_microvolts_per_unit(channel.unit)) is None:
            raise GazewaveError(
                f"Channel {channel.label} of the EEG stream {header.name} is in "
                f"{channel.unit!r}. Set its program to send microvolts, millivolts or volts."
            )
        columns[column] = factor
    if len(columns) < 2 or header.rate_hz <= 0 or header.format == "string":
        raise GazewaveError(
            f"The stream {header.name} does not contain two or more EEG channels at a regular "
            "sampling rate."
        )
    return columns
