"""The EEG cleaning settings in the `[analysis]` table."""

from typing import Literal, Self

from pydantic import Field, model_validator

from gazewave.core.settings import Settings


class EegSettings(Settings):
    """The settings of filtering, bad channel detection, artefact removal and epoching."""

    highpass_hz: float = Field(0.2, ge=0.01, title="High-pass filter")
    lowpass_hz: float = Field(32.0, gt=0, title="Low-pass filter")
    task_margin_s: float = Field(5.0, ge=0)
    bad_channel_db: float = Field(12.0, ge=3, title="Bad channel threshold")
    artefacts: Literal["ica", "projectors", "none"] = "ica"
    epoch_start_s: float = Field(-0.2, ge=-5, lt=0)
    epoch_end_s: float = Field(0.8, gt=0, le=10)
    reject_uv: float = Field(200.0, gt=0, title="Epoch rejection threshold")

    @model_validator(mode="after")
    def _validate_passband(self) -> Self:
        if self.highpass_hz >= self.lowpass_hz:
            raise ValueError("highpass_hz must be below lowpass_hz")
        return self
