"""The base class of both Stroop tasks: ink colours and their words in any language."""

import re
from collections.abc import Sequence
from typing import Self

from pydantic import Field, field_validator, model_validator

from gazewave.core.scanpath import Region
from gazewave.protocols.fonts import compute_word_box
from gazewave.protocols.protocol import Colour, Protocol

DEFAULT_INKS = {"red": "#ff3b30", "green": "#2ecc40", "blue": "#3d8bff", "yellow": "#ffe600"}


class ColourWords(Protocol):
    """A protocol whose stimuli are colour words."""

    trials: int = Field(20, ge=1, le=2000)
    colours: dict[str, Colour] = Field(DEFAULT_INKS, min_length=2, max_length=8)
    # The word for each colour. The default is the colour's name in upper case.
    words: dict[str, str] = Field(default_factory=dict)

    @field_validator("colours", "words")
    @classmethod
    def _validate_colour_names(cls, table: dict[str, str]) -> dict[str, str]:
        """Return `table` with lower-case keys, which must be usable in file names."""
        normalized = {name.lower(): value for name, value in table.items()}
        if len(normalized) < len(table) or not all(
            re.fullmatch(r"\w{1,24}", n) for n in normalized
        ):
            raise ValueError("give each colour its own name, of up to 24 letters and digits")
        return normalized

    @model_validator(mode="after")
    def _validate_distinct_colours(self) -> Self:
        if unknown := [name for name in self.words if name not in self.colours]:
            raise ValueError(f"words has {unknown[0]}, which is not among the colours")
        if self.words and (missing := [name for name in self.colours if name not in self.words]):
            raise ValueError(f"words has none for {missing[0]}")
        if len({*self.colours.values(), self.background}) <= len(self.colours):
            raise ValueError("the colours must differ from each other and from the background")
        require_distinct([self.get_word(name) for name in self.colours], "the words")
        return self

    def get_word(self, colour: str) -> str:
        """Return the displayed word for `colour`."""
        return self.words.get(colour, colour.upper())

    def make_word_region(self, label: str, text: str) -> Region:
        """Return the region `word-<label>` that the centred `text` occupies."""
        return Region(f"word-{label}", compute_word_box(text, self.font))


def require_distinct(texts: Sequence[str], description: str) -> None:
    """Raise a `ValueError` that names `description` unless `texts` are non-empty and distinct."""
    if len({text.strip().casefold() for text in texts} - {""}) < len(texts):
        raise ValueError(f"{description} must all differ, and none can be empty")
