"""A participant's consent and screening answers."""

from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from gazewave.core.settings import Settings
from gazewave.core.tables import parse_boolean

_UNKNOWN_SPELLINGS = ("", "n/a", "na", "-", "?", "unknown")
# The abbreviations of BIDS, and common answers that are not one of the choices.
_SPELLINGS = {
    "sex": {"f": "female", "m": "male", "o": "other"},
    "handedness": {"r": "right", "l": "left", "a": "ambidextrous", "both": "ambidextrous"},
    "glasses": {"no": "none", "false": "none", "yes": "glasses", "true": "glasses"},
    "game_experience": {"no": "none"},
}


class Screening(Settings):
    """The answers of one participant. None means not asked or not answered."""

    consent: bool | None = Field(None, title="Consents to take part")
    consent_to_share: bool | None = Field(None, title="Consents to data being shared")
    age_years: int | None = Field(None, ge=0, le=120, title="Age")
    sex: Literal["female", "male", "other"] | None = Field(None, title="Sex")
    handedness: Literal["right", "left", "ambidextrous"] | None = Field(None, title="Handedness")
    glasses: Literal["none", "glasses", "contacts"] | None = Field(None, title="Glasses")
    colour_vision: Literal["normal", "deficient"] | None = Field(None, title="Colour vision")
    game_experience: Literal["none", "occasional", "regular"] | None = Field(
        None, title="Video game experience"
    )

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_answer(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        text = value.strip().lower()
        if text in _UNKNOWN_SPELLINGS:
            return None
        if info.field_name in ("consent", "consent_to_share") and parse_boolean(text) is not None:
            return parse_boolean(text)
        return _SPELLINGS.get(str(info.field_name), {}).get(text, text)

    @property
    def cells(self) -> dict[str, str]:
        """The answers as cells of `participants.tsv`."""
        return {name: "n/a" if value is None else str(value).lower() for name, value in self}
