"""Extract one position and one pupil size from a gaze stream, whichever program sent it."""

import re
from typing import Any, Literal

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.gaze_channels import (
    SCREEN_XY,
    EyeChannels,
    average_valid_eyes,
    extract_position,
    find_column,
    find_eye_channels,
    find_fixation_point,
    find_single_eyes,
    get_declared_unit,
    get_eye_side,
)
from gazewave.core.geometry import Array
from gazewave.core.signals import EyeEvent, GazeSignal
from gazewave.core.stream import Channel, StreamHeader

_PUPIL = re.compile(r"(?!.*(valid|pos|[\W_][xyz]$|pupil[xyz])).*(pupil|diam)|[lr]p(mm|d)$")
_PUPIL_UNITS = {"mm": "mm", "millimeters": "mm", "millimetres": "mm", "pixels": "px", "px": "px"}
# Degrees never exceed 90, so larger values of x are pixels.
_MIN_HIGH_X_PX = 100
_MIN_MEDIAN_PX = 10
_MAX_HIGH_FRACTION = 1.2


def make_gaze_signal(
    header: StreamHeader, time_s: Array, values: Array, warnings: list[str]
) -> GazeSignal:
    """Convert the `values` at `time_s` of the gaze stream with `header` to a `GazeSignal`.

    Any assumption about its channels or unit is reported in `warnings`.
    """
    eyes = find_eye_channels(header) or _assume_xy_channels(header, warnings)
    positions = [extract_position(eye, values) for eye in eyes]
    xy = average_valid_eyes(positions)
    unit = _infer_position_unit(header, eyes, xy[~np.isnan(xy[:, 0])], warnings)
    # Pupil Labs' y increases upwards.
    if header.labels[eyes[0].columns[1]] == "norm_pos_y":
        xy[:, 1] = 1 - xy[:, 1]
        warnings.append(
            f"{header.name} gives positions in a scene camera's image, not on a screen."
        )
    if eyes == find_fixation_point(header):
        warnings.append(
            f"{header.name} has gaze only as FPOG, which is smoothed and omits saccades. Stream "
            "BPOG too for saccades and for `sync`."
        )
    # Some programs send both eyes' channels though one eye is tracked.
    sides = [
        eye.side
        for eye in find_single_eyes(header)
        if np.isfinite(extract_position(eye, values)).any()
    ]
    pupil, pupil_unit = _read_pupil(header, values)
    if pupil is not None:
        pupil[np.isnan(xy[:, 0])] = np.nan
    x, y = np.ascontiguousarray(xy.T)
    side: Any = sides[0] if len(sides) == 1 else "both"
    fixations = read_gazepoint_fixations(header, time_s, values)
    return GazeSignal(
        header.name,
        header.rate_hz,
        time_s,
        x,
        y,
        unit,
        pupil,
        pupil_unit,
        side,
        events=fixations or (),
        source_fixation_count=None if fixations is None else len(fixations),
    )


def has_gazepoint_fixations(header: StreamHeader) -> bool:
    """Return whether `header` has fixations, and is not a stream that gazewave relayed.

    FPOG is Gazepoint's fixation point of gaze, and FPOGD is the fixation's duration.
    """
    is_relayed = header.channels[:2] == SCREEN_XY
    has_duration = find_column(header, "fpogd") is not None
    return not is_relayed and has_duration and bool(find_fixation_point(header))


def read_gazepoint_fixations(
    header: StreamHeader, time_s: Array, values: Array
) -> tuple[EyeEvent, ...] | None:
    """Return the tracker's fixations in `values` at `time_s`, or None if `header` lists none.

    The last valid sample of a fixation has its final position and its duration, FPOGD.
    """
    if not has_gazepoint_fixations(header):
        return None
    position = extract_position(find_fixation_point(header)[0], values)
    durations_s = values[:, find_column(header, "fpogd")].astype(float)
    rows = np.flatnonzero(np.isfinite(position[:, 0] + durations_s) & (durations_s > 0))
    is_last = np.diff(durations_s[rows], append=-np.inf) < 0
    for label in ("fpogid", "fpogs"):
        if (column := find_column(header, label)) is not None:
            is_last = np.diff(values[rows, column].astype(float), append=np.inf) != 0
            break
    rows = rows[is_last]
    fixations = np.column_stack(
        (time_s[rows] - durations_s[rows], durations_s[rows], position[rows])
    )
    return tuple(EyeEvent("fixation", *fixation) for fixation in fixations.tolist())


def _assume_xy_channels(header: StreamHeader, warnings: list[str]) -> list[EyeChannels]:
    if header.labels not in (["1", "2"], ["1", "2", "3"]):
        raise GazewaveError(
            f"it does not declare which of its channels ({format_list(header.labels)}) are the "
            "position"
        )
    warnings.append(f"{header.name} has no labels. Its first two channels were read as x and y.")
    return [EyeChannels("both", [0, 1], [])]


def _infer_position_unit(
    header: StreamHeader, eyes: list[EyeChannels], valid_xy: Array, warnings: list[str]
) -> Literal["px", "fraction"]:
    declared_unit = " and ".join(sorted({get_declared_unit(header, eye) for eye in eyes}))
    if declared_unit in ("fraction", "pixels"):
        return "px" if declared_unit == "pixels" else "fraction"
    if declared_unit:
        raise GazewaveError(
            f"it is in {declared_unit}, and pixels or fractions of the screen are needed"
        )
    # Without samples, the negative placeholder raises the error below.
    low, median, high = (
        np.percentile(valid_xy, (15, 50, 85), axis=0) if len(valid_xy) else -np.ones((3, 2))
    )
    is_px = high[0] > _MIN_HIGH_X_PX and median.min() > _MIN_MEDIAN_PX
    is_fraction = high.max() < _MAX_HIGH_FRACTION
    # Coordinates relative to the centre are often negative.
    if low.min() < 0 or not (is_px or is_fraction):
        raise GazewaveError("it declares no unit, and none can be inferred from its values")
    unit_name = "pixels" if is_px else "fractions of the screen"
    warnings.append(
        f"{header.name} declares no unit. It was read as {unit_name}, inferred from its values."
    )
    return "px" if is_px else "fraction"


def _read_pupil(header: StreamHeader, values: Array) -> tuple[Array | None, str]:
    """Return the mean pupil size of the eyes in `values` and its unit, or `(None, "")`."""
    sizes_by_unit: dict[str, dict[str, Array]] = {}
    for column, channel in enumerate(header.channels):
        if channel.type.lower() in ("diameter", "area") or _PUPIL.match(channel.label.lower()):
            size = values[:, column].astype(float)
            size[~(size > 0) | np.isinf(size)] = np.nan
            # A Gazepoint repeats the last size while its flag, LPV or RPV, is 0.
            if (flag_column := find_column(header, f"{channel.label[:1].lower()}pv")) is not None:
                size[values[:, flag_column] == 0] = np.nan
            if not np.isnan(size).all():
                sizes_by_unit.setdefault(_get_pupil_unit(channel), {}).setdefault(
                    get_eye_side(channel), size
                )
    if not sizes_by_unit:
        return None, ""
    unit = "mm" if "mm" in sizes_by_unit else next(iter(sizes_by_unit))
    sizes = np.array(list(sizes_by_unit[unit].values()))
    # Two pupils differ in size, so losing one must not look like a change in the other.
    binocular_sizes = sizes[:, np.isfinite(sizes).all(axis=0)]
    offsets = (
        binocular_sizes.mean(axis=1, keepdims=True) - binocular_sizes.mean()
        if binocular_sizes.size
        else 0
    )
    return average_valid_eyes(list(sizes - offsets)), unit


def _get_pupil_unit(channel: Channel) -> str:
    description = f"{channel.label} {channel.type}".lower()
    if declared_unit := _PUPIL_UNITS.get(channel.unit.lower()):
        return declared_unit
    if "pmm" in description:
        return "mm"
    return "area" if "area" in description else "diameter"
