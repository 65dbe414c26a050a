"""Convert an outside stream's gaze channels to fractions of the screen from its top left."""

from collections.abc import Sequence

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.gaze_channels import (
    SCREEN_XY,
    EyeChannels,
    average_valid_eyes,
    extract_position,
    find_eye_channels,
    get_declared_unit,
)
from gazewave.core.geometry import Array
from gazewave.core.stream import StreamHeader
from gazewave.study.settings.rig import RigSettings


class GazeConverter:
    """Prepends normalized `x` and `y` channels to an outside gaze stream."""

    def __init__(self, source: StreamHeader, rig: RigSettings, size_px: Sequence[int]) -> None:
        self._origin = rig.gaze_origin
        # Each eye's channels, with the screen size in their unit.
        self._eyes = [
            (eye, np.array(size_px if _resolve_unit(source, eye, rig) == "pixels" else (1, 1)))
            for eye in find_eye_channels(source, prefer_labels=bool(rig.gaze_channels))
        ]
        if not self._eyes:
            raise GazewaveError(
                f"The gaze stream {source.name} does not say which of its channels "
                f"({', '.join(source.labels)}) are the position on the screen. Name them all in "
                "gaze_channels in study.toml, with x and y, or left_x, left_y, right_x and right_y."
            )
        self.channels = (
            *SCREEN_XY,
            *(
                channel._replace(label=f"source_{channel.label}")
                if channel.label.lower() in ("x", "y")
                else channel
                for channel in source.channels
            ),
        )

    def convert_samples(self, values: Array) -> Array:
        """Return the mean position of the tracked eyes, or NaN, followed by `values`."""
        is_origin_in_corner = self._origin != "centre"
        eyes = [
            extract_position(eye, values, is_origin_in_corner) / size for eye, size in self._eyes
        ]
        x, y = average_valid_eyes(eyes).T
        if self._origin == "bottom-left":
            y = 1 - y
        elif self._origin == "centre":
            x, y = 0.5 + x, 0.5 - y
        return np.column_stack((x, y, values))


def _resolve_unit(source: StreamHeader, eye: EyeChannels, rig: RigSettings) -> str:
    unit = get_declared_unit(source, eye) if rig.gaze_unit == "stated" else rig.gaze_unit
    if unit not in ("fraction", "pixels"):
        unit_text = f"is in {unit}" if unit else "states no unit"
        raise GazewaveError(
            f"The gaze stream {source.name} {unit_text}, and fractions of the screen or pixels are "
            'needed. If it uses either, set gaze_unit in study.toml to "fraction" or "pixels".'
        )
    return unit
