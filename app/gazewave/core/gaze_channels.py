"""Find the position and validity channels of another program's gaze stream."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.stream import Channel, StreamHeader

# Every gaze stream that gazewave sends begins with these.
SCREEN_XY = (
    Channel("x", "ScreenX", "normalized", "both"),
    Channel("y", "ScreenY", "normalized", "both"),
)
_UNITS = {
    **dict.fromkeys(("normalized", "normalised", "norm", "fraction", "relative"), "fraction"),
    **dict.fromkeys(("pixels", "pixel", "px", "pix"), "pixels"),
}
# Words in a label that identify neither the axis nor the eye.
_FILLER_WORDS = (
    r"(?:eye|gaze|screen|position|pos|point|pog|por|ondisplayarea|2d|normalized|norm|best)*"
)
_EYE = r"(left|right|both|avg|mean|[lrb])?"
_POSITION = re.compile(
    rf"{_FILLER_WORDS}{_EYE}{_FILLER_WORDS}g?(?:([xy])|(?<=area)([01])){_FILLER_WORDS}{_EYE}(?:eye|px|pixels?)?"
)
_VALIDITY = re.compile(
    rf"{_FILLER_WORDS}{_EYE}{_FILLER_WORDS}(?:confidence|valid|(?<=point)validity|(?<=pog)v)"
)
_GAZEPOINT_POSITION = re.compile(r"[fblr]pog[xy]", re.IGNORECASE)
# The value that an EyeLink sends for missing data.
EYELINK_MISSING_VALUE = -32768


class EyeChannels(NamedTuple):
    """The channel indices of one eye, or of the combined position of both."""

    side: str
    # The indices of x and y.
    columns: list[int]
    confidence_columns: list[int]


def find_eye_channels(header: StreamHeader, prefer_labels: bool = False) -> list[EyeChannels]:
    """Return the combined position channels in `header` or, without them, those of each eye.

    Channel types take precedence over labels, unless `prefer_labels` is set. The result is empty if
    the channels cannot be identified.
    """
    pairs = _find_position_columns(header, prefer_labels)
    if header.channels[:2] == SCREEN_XY:
        pairs["both"] = [[0], [1]]
    if "both" in pairs:
        pairs = {"both": pairs["both"]}
    return _make_eyes(header, pairs) if pairs else find_fixation_point(header)


def find_single_eyes(header: StreamHeader) -> list[EyeChannels]:
    """Return the channels of the left and right eye, even if `header` has a combined position."""
    for prefer_labels in (False, True):
        pairs = _find_position_columns(header, prefer_labels)
        if eyes := _make_eyes(header, {side: pairs[side] for side in pairs if side != "both"}):
            return eyes
    return []


def find_fixation_point(header: StreamHeader) -> list[EyeChannels]:
    """Return Gazepoint's FPOG channels in `header`, which are smoothed and omit saccades."""
    x, y, validity = (find_column(header, label) for label in ("fpogx", "fpogy", "fpogv"))
    if x is None or y is None:
        return []
    return [EyeChannels("both", [x, y], [] if validity is None else [validity])]


def find_column(header: StreamHeader, label: str) -> int | None:
    """Return the index of the channel in `header` whose normalized label is `label`."""
    labels = [_normalize_label(channel.label) for channel in header.channels]
    return labels.index(label) if label in labels else None


def _find_position_columns(header: StreamHeader, prefer_labels: bool) -> dict[str, list[list[int]]]:
    """Return, for each side, the candidate columns for x and those for y."""
    by_type: dict[tuple[str, str], list[int]] = {}
    by_label: dict[tuple[str, str], list[int]] = {}
    for column, channel in enumerate(header.channels):
        if channel.type.lower() in ("screenx", "screeny"):
            by_type.setdefault((get_eye_side(channel), channel.type[-1].lower()), []).append(column)
        if match := _POSITION.fullmatch(_normalize_label(channel.label)):
            # Groups 1 and 4 are the eye, before or after the axis. The axis is a letter (2) or a
            # digit (3).
            side = _parse_side(match[1] or match[4] or channel.eye)
            by_label.setdefault((side, match[2] or "xy"[int(match[3])]), []).append(column)
    columns = (by_label or by_type) if prefer_labels else (by_type or by_label)
    return {side: [columns.get((side, axis), []) for axis in "xy"] for side, _ in columns}


def _make_eyes(header: StreamHeader, pairs: dict[str, list[list[int]]]) -> list[EyeChannels]:
    if any(len(columns) != 1 for pair in pairs.values() for columns in pair):
        return []
    return [
        EyeChannels(side, [x[0], y[0]], _find_confidence_columns(header, side))
        for side, (x, y) in pairs.items()
    ]


def get_declared_unit(header: StreamHeader, eye: EyeChannels) -> str:
    """Return the unit of `eye` in `header`: `fraction`, `pixels`, or the stream's text, if any."""
    channels = [header.channels[column] for column in eye.columns]
    units = {channel.unit.lower() for channel in channels}
    # Gazepoint's LSL script labels its fractions of the screen as percent.
    if units == {"percent"} and all(_GAZEPOINT_POSITION.fullmatch(c.label) for c in channels):
        return "fraction"
    if not all(units):
        return ""
    return " and ".join(sorted({_UNITS.get(unit, unit) for unit in units}))


def extract_position(eye: EyeChannels, values: Array, corner_is_lost: bool = True) -> Array:
    """Return x and y of `eye` from `values` as (samples, 2), with NaN where the eye is not tracked.

    With `corner_is_lost`, the positions (0, 0) and (-1, -1) also count as not tracked.
    """
    xy = values[:, eye.columns].astype(float)
    is_valid = (np.isfinite(xy) & (xy != EYELINK_MISSING_VALUE)).all(axis=1)
    is_valid &= (values[:, eye.confidence_columns] > 0).all(axis=1)
    if corner_is_lost:
        # Trackers that cannot send NaN send one of these positions during a blink.
        is_valid &= ~((xy == 0).all(axis=1) | (xy == -1).all(axis=1))
    xy[~is_valid] = np.nan
    return xy


def average_valid_eyes(eyes: Sequence[Array]) -> Array:
    """Return the element-wise mean of `eyes`, ignoring NaN. It is NaN where all of them are."""
    valid_count = np.sum(~np.isnan(eyes), axis=0)
    return np.nansum(eyes, axis=0) / np.where(valid_count, valid_count, np.nan)


def get_eye_side(channel: Channel) -> str:
    """Return the eye that `channel` belongs to: `left`, `right` or `both`."""
    name = (channel.eye or channel.label).lower()
    gazepoint_match = re.fullmatch(r"([lr])(?:pog[xyv]|pmm|pd)", name)
    return (gazepoint_match and _parse_side(gazepoint_match[1])) or next(
        (side for side in ("left", "right") if side in name), "both"
    )


def _parse_side(word: str) -> str:
    return {"l": "left", "r": "right"}.get(word[:1].lower(), "both")


def _normalize_label(label: str) -> str:
    # The length limit bounds the time that the patterns take to match.
    return re.sub(r"[\W_]", "", label[:80].lower())


def _find_confidence_columns(header: StreamHeader, side: str) -> list[int]:
    return [
        column
        for column, channel in enumerate(header.channels)
        if channel.type.lower() == "confidence"
        or _VALIDITY.fullmatch(_normalize_label(channel.label))
        if get_eye_side(channel) in (side, "both")
    ]
