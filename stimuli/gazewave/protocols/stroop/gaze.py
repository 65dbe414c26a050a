"""The match-or-mismatch Stroop task of Abbasi's thesis, with responses by gaze."""

import random
from itertools import permutations
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from gazewave.core.geometry import FRAME_PX, Box, Gaze, Screen
from gazewave.core.scanpath import Region
from gazewave.protocols.dwell import find_first_dwell, has_tracking_gap
from gazewave.protocols.protocol import Text, balanced
from gazewave.protocols.scene import Button, Scene
from gazewave.protocols.stroop.colour_words import DEFAULT_INKS, ColourWords, require_distinct
from gazewave.protocols.trial import Answer, Outcome, Shown, Trial

TOP_BUTTON = Box(181, 10, 149, 33)
BOTTOM_BUTTON = Box(181, 276, 149, 34)
# The incongruent (word, ink) pairs of the thesis's §5.2.1.
THESIS_PAIRS = (
    ("blue", "green"),
    ("blue", "yellow"),
    ("green", "blue"),
    ("green", "red"),
    ("red", "green"),
    ("red", "yellow"),
    ("yellow", "red"),
)
EXPECTED_ANSWERS = {"congruent": "correct", "incongruent": "wrong"}


class Stroop(ColourWords):
    """Does the word match its ink? The answer is given by looking at a button."""

    name: ClassVar[str] = "stroop"

    preset: Literal["gazewave", "thesis"] = "gazewave"
    gap_s: float = Field(5.0, ge=0.1, le=60, title="Inter-trial interval")
    answer_dwell_s: float = Field(0.3, ge=0.05, le=5)
    answer_margin_deg: float = Field(1.0, ge=0, le=3)
    correct_label: str = "CORRECT"
    wrong_label: str = "WRONG"
    instructions: Text = (
        "A colour word will appear in the middle of the screen.\n\n"
        "If the word and its ink are the same colour, look at CORRECT.\n"
        "If they differ, look at WRONG.\n\n"
        "Answer as fast as you can, and rest your eyes on the button.\n\n"
        "Press Space to begin."
    )
    mistaken_text: Text = "That was the other button."
    unanswered_text: Text = "Please rest your eyes on one of the buttons."

    @model_validator(mode="after")
    def _validate_response_settings(self) -> Self:
        if self.answer_dwell_s >= self.slide_s:
            raise ValueError("answer_dwell_s must be shorter than slide_s")
        require_distinct([self.correct_label, self.wrong_label], "the labels")
        return self

    @property
    def cross_kind(self) -> str:
        """The fixation cross mode. The `thesis` preset has no cross."""
        return "none" if self.preset == "thesis" else self.cross

    def draw_trials(self, rng: random.Random, group: str, practice: bool) -> list[dict[str, Any]]:
        """Draw `practice` or task trials with `rng`, balanced over word and ink pairs.

        `group` B has the buttons swapped, to counterbalance gaze direction.
        """
        correct_on_top = self.preset == "thesis" or group == "A"
        congruent_pairs = [(name, name) for name in self.colours]
        has_thesis_colours = set(self.colours) == set(DEFAULT_INKS)
        incongruent_pairs = (
            THESIS_PAIRS if has_thesis_colours else list(permutations(self.colours, 2))
        )
        trial_count = self.practice_trials if practice else self.trials
        return [
            self._make_trial_fields(word, ink, correct_on_top)
            for word, ink in balanced([congruent_pairs, incongruent_pairs], trial_count, rng)
        ]

    def slide(self, trial: Trial) -> Scene:
        """Return the coloured word of `trial` between the two buttons."""
        word = self.get_word(str(trial.facts["word"]))
        ink = self.colours[str(trial.facts["ink"])]
        return self.scene(trial.slide, buttons=self.make_legend(trial), word=word, ink=ink)

    def make_legend(self, trial: Trial) -> tuple[Button, ...]:
        """Return the two response buttons, in their positions for `trial`."""
        correct, wrong = make_button_regions(bool(trial.facts["correct_on_top"]))
        return Button(correct.box, self.correct_label), Button(wrong.box, self.wrong_label)

    def judge(self, shown: Shown, gaze: Gaze, screen: Screen) -> Answer:
        """Score `shown` by the first dwell of `gaze` on a button, with a margin set by `screen`.

        The trial is lost if a tracking gap could have hidden an earlier dwell.
        """
        gaze = gaze.crop(shown.onset_s, shown.offset_s)
        regions = {
            region.label.removeprefix("button-"): region.box.expand(
                self.answer_margin_deg * screen.slide_px_per_deg
            )
            for region in shown.trial.regions
            if region.kind == "button"
        }
        dwell = find_first_dwell(gaze, regions, self.answer_dwell_s)
        if has_tracking_gap(gaze, shown.onset_s, dwell.entered_s if dwell else shown.offset_s):
            return Answer(Outcome.LOST)
        if dwell is None:
            is_mostly_lost = gaze.compute_lost_fraction(shown.onset_s, shown.offset_s) > 0.5
            return Answer(Outcome.LOST if is_mostly_lost else Outcome.UNANSWERED)
        return Answer.given(shown, *dwell)

    def _make_trial_fields(self, word: str, ink: str, correct_on_top: bool) -> dict[str, Any]:
        condition = "congruent" if word == ink else "incongruent"
        pair = f"{word}-in-{ink}"
        regions = (
            *make_button_regions(correct_on_top),
            self.make_word_region(pair, self.get_word(word)),
        )
        return {
            "condition": condition,
            "facts": {"word": word, "ink": ink, "correct_on_top": correct_on_top},
            "slide": f"{pair}_correct-{'top' if correct_on_top else 'bottom'}",
            "regions": regions,
            "target": get_target_box(regions, condition),
            "right_answer": EXPECTED_ANSWERS[condition],
        }


def make_button_regions(correct_on_top: bool) -> tuple[Region, Region]:
    """Return the regions of the CORRECT and the WRONG button, positioned by `correct_on_top`."""
    correct, wrong = (TOP_BUTTON, BOTTOM_BUTTON) if correct_on_top else (BOTTOM_BUTTON, TOP_BUTTON)
    return Region("button-correct", correct), Region("button-wrong", wrong)


def get_target_box(regions: tuple[Region, ...], condition: str) -> Box:
    """Return the box of the button among `regions` that is the expected answer in `condition`."""
    return dict(regions)[f"button-{EXPECTED_ANSWERS[condition]}"]


def infer_thesis_regions(
    task: str, target: Box | None, size_px: tuple[int, int]
) -> tuple[Region, ...]:
    """Return the regions of a slide of `size_px` whose `task` and `target` fit the thesis.

    Otherwise the result is empty. The word's text is unknown, so its box has an average size.
    """
    scale = np.tile(np.divide(size_px, FRAME_PX), 2)
    if task not in EXPECTED_ANSWERS:
        return ()
    for correct_on_top in (True, False):
        regions = (*make_button_regions(correct_on_top), Region("word", Box(192, 144, 128, 32)))
        if target is None or np.allclose(target / scale, get_target_box(regions, task), atol=3):
            return tuple(Region(label, Box(*(scale * box).tolist())) for label, box in regions)
    return ()
