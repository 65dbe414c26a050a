"""The eye event detection settings in the `[analysis]` table."""

from typing import Literal

from pydantic import Field

from gazewave.core.settings import Settings


class GazeSettings(Settings):
    """The settings of saccade, fixation and blink detection, and of the pupil baseline."""

    events: Literal["detected", "tracker"] = "detected"
    saccade_deg_per_s: float = Field(30.0, ge=5, le=500, title="Saccade velocity threshold")
    shortest_fixation_s: float = Field(0.06, ge=0.01, le=1, title="Minimum fixation duration")
    longest_blink_s: float = Field(0.7, ge=0.1, le=5, title="Maximum blink duration")
    pupil_baseline_s: float = Field(0.2, ge=0.05, le=10)
