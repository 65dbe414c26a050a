"""The Atari protocol, which records gameplay as Atari-HEAD did (Zhang et al. 2020)."""

# mypy: disable-error-code="misc"
import random
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from gazewave.core.atari import ACTIONS
from gazewave.core.geometry import Gaze, Screen
from gazewave.protocols.atari.emulator import resolve_game_name
from gazewave.protocols.protocol import Protocol, Text
from gazewave.protocols.scene import Scene
from gazewave.protocols.trial import Answer, Outcome, Shown, Trial

FRAME_S = 1 / 20
PAPER_GAMES = (
    "asterix",
    "beam_rider",
    "breakout",
    "centipede",
    "enduro",
    "ms_pacman",
    "phoenix",
    "pong",
    "qbert",
    "seaquest",
    "space_invaders",
)
_KEY_INPUTS = {
    **dict.fromkeys(("up", "w"), "UP"),
    **dict.fromkeys(("down", "s"), "DOWN"),
    **dict.fromkeys(("right", "d"), "RIGHT"),
    **dict.fromkeys(("left", "a"), "LEFT"),
    "space": "FIRE",
    "tab": "NOOP",
}
# The console's paddle has only right and left, but Pong's paddle moves up and down.
_PONG_INPUTS = {"UP": "RIGHT", "DOWN": "LEFT", "RIGHT": "NOOP", "LEFT": "NOOP"}
_MAX_SIMULATED_DURATIONS_S = {"play_s": 8.0, "rest_s": 2.0}


def map_keys_to_action(keys: Collection[str], game: str) -> int | None:
    """Return the ALE action for the pressed `keys` in `game`, or None if no game key is pressed.

    Opposite directions cancel.
    """
    inputs = {_KEY_INPUTS[key] for key in keys if key in _KEY_INPUTS}
    if not inputs:
        return None
    if game == "pong":
        inputs = {_PONG_INPUTS.get(name, name) for name in inputs}
    axes = (inputs & axis for axis in ({"UP", "DOWN"}, {"RIGHT", "LEFT"}, {"FIRE"}))
    return ACTIONS.index("".join(axis.pop() for axis in axes if len(axis) == 1) or "NOOP")


class Atari(Protocol):
    """An Atari game that waits at each frame, and runs at 20 Hz while a key is held.

    In a simulation, trials and rests last seconds unless you change them for that session.
    """

    name: ClassVar[str] = "atari"
    yields_scanpaths: ClassVar[bool] = False
    has_exact_onsets: ClassVar[bool] = False
    is_continuous: ClassVar[bool] = True
    task_handler_import_path: ClassVar[str | None] = (
        "gazewave.protocols.atari.tasks:AtariTaskHandler"
    )
    unversioned_settings: ClassVar[set[str]] = {"version", "game", "start", "skill"}
    # Gameplay has no slides and no responses, so these are constants and not settings.
    slide_s: ClassVar[float] = 0.0
    gap_s: ClassVar[float] = 0.0
    gap_jitter_s: ClassVar[float] = 0.0
    break_every: ClassVar[int] = 0
    cross: ClassVar[Literal["gaze"]] = "gaze"
    right_text: ClassVar[str] = ""
    mistaken_text: ClassVar[str] = ""
    unanswered_text: ClassVar[str] = ""
    break_text: ClassVar[str] = ""

    game: str = Field("breakout", min_length=1, max_length=60, examples=list(PAPER_GAMES))
    trials: int = Field(2, ge=1, le=999)
    practice_trials: int = Field(1, ge=0, le=10, title="Practice trials, if new to the game")
    play_s: float = Field(900.0, ge=0.05, le=7200, title="Trial duration")
    rest_s: float = Field(300.0, ge=0, le=3600, title="Minimum rest")
    start: Literal["ask", "resume", "anew", "saved"] = Field("ask", title="With an unfinished game")
    averaged: bool = Field(False, title="Frame averaging")
    skill: float = Field(0.8, ge=0, le=1, title="Skill, if simulated")
    instructions: Text = (
        "The game runs only while you hold a key.\n\n"
        "Arrows or W, A, S, D move. Space fires.\nTab goes on without a move.\n"
        "F1 saves the game. Esc ends the trial.\n\n"
        "Look at the cross when it appears.\n\nPress Space to begin."
    )
    rest_text: Text = "Please rest.\n\nThe next trial can begin within {minutes} min."
    practice_text: Text = "This trial is for practice.\n\nPress Space to begin."
    ready_text: Text = "Press Space to begin a new game."
    saved_text: Text = "Press Space to go on with your game, at {score} points."
    anew_text: Text = Field("Press N for a new game instead.", title="New game text")
    restoring_text: Text = "Your game is being restored."

    def adapt_to_session(self, simulated: bool, overridden_names: Collection[str]) -> Self:
        """Return a copy with the canonical game name and, if `simulated`, short trials and rests.

        Durations that are named in `overridden_names` are not shortened.
        """
        shortened = {
            name: min(max_s, getattr(self, name))
            for name, max_s in _MAX_SIMULATED_DURATIONS_S.items()
            if simulated and name not in overridden_names
        }
        return self.model_copy(update={"game": resolve_game_name(self.game), **shortened})

    @classmethod
    def normalize_changes(cls, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return `changes` with any `game` as ale-py's ROM id."""
        if "game" not in changes:
            return changes
        return {**changes, "game": resolve_game_name(str(changes["game"]))}

    def compute_max_duration_s(self, trial: Trial) -> float:
        """Return the duration of `trial` and of the rest before it."""
        return self.play_s + self.rest_s

    def draw_trials(self, rng: random.Random, group: str, practice: bool) -> list[dict[str, Any]]:
        """Return identical trials, so `rng` and `group` have no effect, even for `practice`."""
        trial = {"condition": self.game, "facts": {}, "slide": "game"}
        return [trial] * (self.practice_trials if practice else self.trials)

    def slide(self, trial: Trial) -> Scene:
        """Return a blank scene, since the emulator draws each frame of `trial`."""
        return self.scene("blank")

    def judge(self, shown: Shown, gaze: Gaze, screen: Screen) -> Answer:
        """Score `shown` as lost if more than half of its `gaze` is. `screen` is not used."""
        lost_fraction = shown.compute_time_average(gaze.compute_lost_fraction)
        return Answer(Outcome.LOST if lost_fraction > 0.5 else Outcome.VIEWED)

    def _list_page_names(self) -> list[str]:
        text_fields = (name for name in Atari.model_fields if name.endswith("_text"))
        return ["instructions", *(name.removesuffix("_text") for name in text_fields)]
