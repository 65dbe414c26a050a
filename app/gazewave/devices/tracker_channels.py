"""The channel layout that the GP3 and EyeLink bridges share."""

from gazewave.core.gaze_channels import SCREEN_XY
from gazewave.core.stream import Channel

DEVICE_TIME_COLUMN = -1


def create_tracker_channels(pupil_unit: str) -> tuple[Channel, ...]:
    """Return the channels of a tracker whose pupil diameter is in `pupil_unit`."""
    return (
        *SCREEN_XY,
        Channel("left_x", "ScreenX", "normalized", "left"),
        Channel("left_y", "ScreenY", "normalized", "left"),
        Channel("right_x", "ScreenX", "normalized", "right"),
        Channel("right_y", "ScreenY", "normalized", "right"),
        Channel("left_pupil", "Diameter", pupil_unit, "left"),
        Channel("right_pupil", "Diameter", pupil_unit, "right"),
        Channel("counter", "Counter"),
        Channel("device_time", "Time", "seconds"),
    )
