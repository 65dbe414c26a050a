"""The classic Stroop task, in which the ink colour is reported by a key press."""

import random
from itertools import permutations, product
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from gazewave.core.geometry import Box, Gaze, Screen
from gazewave.protocols.protocol import Text, balanced
from gazewave.protocols.scene import CENTRE_PX, Button, Scene
from gazewave.protocols.stroop.colour_words import ColourWords, require_distinct
from gazewave.protocols.trial import Answer, Outcome, Shown, Trial

_ARROWS = {"left": "←", "up": "↑", "right": "→", "down": "↓"}
_KEY_PITCH_PX = 56


class StroopKeys(ColourWords):
    """Report the ink colour by a key press. Trials are congruent, incongruent or neutral."""

    name: ClassVar[str] = "stroop-keys"
    needs_gaze: ClassVar[bool] = False

    trials: int = Field(144, ge=1, le=2000)
    practice_trials: int = Field(12, ge=0, le=100, title="Practice trials")
    slide_s: float = Field(2.5, ge=0.1, le=600, title="Stimulus duration")
    gap_s: float = Field(0.8, ge=0.1, le=60, title="Inter-trial interval")
    gap_jitter_s: float = Field(0.4, ge=0, le=10, title="Inter-trial jitter")
    break_every: int = Field(48, ge=0, le=2000)
    cross: Literal["gaze", "timed", "none"] = Field("timed", title="Fixation cross")
    # One key per colour, in the order of `colours`.
    keys: tuple[str, ...] = ("d", "f", "j", "k")
    # Matched in length to the colour words, with different initial letters.
    neutral_words: tuple[str, ...] = Field(("CUP", "SHIP", "TABLE", "WINDOW"), max_length=50)
    instructions: Text = (
        "A word will appear in the middle of the screen.\n\n"
        "Press the key for the colour of its ink, whatever the word says.\n"
        "Rest your fingers on the keys that are shown below.\n\n"
        "Be as fast and as accurate as you can.\n\n"
        "Press Space to begin."
    )

    @field_validator("keys")
    @classmethod
    def _validate_keys(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        keys = tuple(key.strip().lower() for key in keys)
        if not all(k in _ARROWS or (len(k) == 1 and k.isascii() and k.isalnum()) for k in keys):
            raise ValueError("a key is a letter from a to z, a digit, or left, right, up or down")
        require_distinct(keys, "the keys")
        return keys

    @model_validator(mode="after")
    def _validate_response_settings(self) -> Self:
        if len(self.keys) != len(self.colours):
            raise ValueError(f"keys needs one key for each of the {len(self.colours)} colours")
        words = [*self.neutral_words, *map(self.get_word, self.colours)]
        require_distinct(words, "the words and the neutral words")
        return self

    def draw_trials(self, rng: random.Random, group: str, practice: bool) -> list[dict[str, Any]]:
        """Draw `practice` or task trials with `rng`, balanced over word and ink pairs.

        `group` B has the keys reversed, to counterbalance the response hand.
        """
        keys = self.keys if group == "A" else self.keys[::-1]
        neutral_names = [f"neutral.{number}" for number in range(1, len(self.neutral_words) + 1)]
        conditions = [
            [(name, name) for name in self.colours],
            list(permutations(self.colours, 2)),
            list(product(neutral_names, self.colours)),
        ]
        trial_count = self.practice_trials if practice else self.trials
        pairs = balanced([pairs for pairs in conditions if pairs], trial_count, rng)
        texts = dict(zip(neutral_names, self.neutral_words, strict=True))
        return [self._make_trial_fields(word, texts.get(word), ink, keys) for word, ink in pairs]

    def slide(self, trial: Trial) -> Scene:
        """Return the coloured word of `trial`."""
        word = str(trial.facts["word"])
        text = word if trial.condition == "neutral" else self.get_word(word)
        return self.scene(trial.slide, word=text, ink=self.colours[str(trial.facts["ink"])])

    def make_legend(self, trial: Trial) -> tuple[Button, ...]:
        """Return one button per key, filled with the colour that it reports in `trial`."""
        inks = dict(zip(trial.keys, self.colours.values(), strict=True))
        # Buttons are 44 px wide, so each has a margin of 6 px within its pitch.
        left_px = CENTRE_PX[0] - _KEY_PITCH_PX * len(inks) / 2 + 6
        return tuple(
            Button(Box(left_px + _KEY_PITCH_PX * n, 276, 44, 34), _format_key_label(key), inks[key])
            for n, key in enumerate(self.keys)
        )

    def judge(self, shown: Shown, gaze: Gaze, screen: Screen) -> Answer:
        """Score the key press of `shown`. `gaze` and `screen` are not used."""
        if shown.key is None:
            return Answer(Outcome.UNANSWERED)
        colours = dict(zip(shown.trial.keys, self.colours, strict=True))
        return Answer.given(shown, colours[shown.key.name], shown.key.time_s)

    def _make_trial_fields(
        self, word: str, neutral_word: str | None, ink: str, keys: tuple[str, ...]
    ) -> dict[str, Any]:
        pair = f"{word}-in-{ink}"
        return {
            "condition": "neutral"
            if neutral_word
            else "congruent"
            if word == ink
            else "incongruent",
            "facts": {
                "word": neutral_word or word,
                "ink": ink,
                "right_key": dict(zip(self.colours, keys, strict=True))[ink],
            },
            "slide": pair,
            "regions": (self.make_word_region(pair, neutral_word or self.get_word(word)),),
            "keys": keys,
            "right_answer": ink,
        }


def _format_key_label(key: str) -> str:
    return _ARROWS.get(key, key.upper())
