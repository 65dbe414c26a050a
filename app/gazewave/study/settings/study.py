"""The schema of `study.toml`."""

from typing import Literal

from pydantic import Field

from gazewave.core.health import Limits
from gazewave.core.settings import Settings
from gazewave.protocols.registry import ProtocolSettings
from gazewave.study.settings.eeg import EegSettings
from gazewave.study.settings.gaze import GazeSettings
from gazewave.study.settings.rig import RigSettings, ScreenSettings

FORMAT_VERSION = 1


class AnalysisSettings(GazeSettings, EegSettings):
    """The `[analysis]` table."""

    pass


class StudySettings(Settings):
    """The content of `study.toml`."""

    format_version: Literal[1] = 1
    # Distinguishes this study's backup from that of another study with the same name.
    id: str = Field("", pattern=r"^[a-z0-9]{0,32}$")
    screen: ScreenSettings = ScreenSettings()
    rig: RigSettings = RigSettings()
    limits: Limits = Limits()
    protocols: ProtocolSettings = ProtocolSettings()
    analysis: AnalysisSettings = AnalysisSettings()
