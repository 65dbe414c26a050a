"""An Atari game that continues across trials, and is saved as its sequence of actions."""

import zlib
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from pydantic import Field

from gazewave.core.errors import GazewaveError
from gazewave.core.settings import Settings
from gazewave.protocols.atari.emulator import Emulator, resolve_game_name

# More than five days of play without a game over.
_MAX_ACTION_COUNT = 10_000_000
_POLL_INTERVAL_FRAMES = 500


class SavedGame(Settings):
    """A game state as a seed and actions. Loading an emulator snapshot would be unsafe."""

    game: str = Field(pattern=r"^[a-z0-9_]+$")
    seed: int = Field(ge=0, le=2**31 - 1)
    # One letter per frame since power-on: `a` is action 0, `r` is action 17.
    actions: str = Field("", pattern=r"^[a-r]*$", max_length=_MAX_ACTION_COUNT)
    # The state after `actions`, to verify a replay.
    score: int = 0
    memory_crc: int = 0


class ActionResult(NamedTuple):
    """An action and the state after it. The field names are columns of a segment's TSV file."""

    action: int
    reward: int
    score: int
    game_over: bool
    memory_crc: int


def encode_actions(actions: bytes) -> str:
    """Return `actions` as the letters of `SavedGame.actions`."""
    return bytes(ord("a") + action for action in actions).decode()


class Game:
    """A running game. After a game over, a new emulator starts, so that games are independent."""

    def __init__(
        self, saved: SavedGame, averaged: bool, poll: Callable[[], object] = lambda: None
    ) -> None:
        """Restore `saved` by replaying its actions, and call `poll` periodically meanwhile."""
        self._initial_state, self._averaged = saved, averaged
        self._reset_state()
        self.emulator = self._create_emulator()
        for frame_count, letter in enumerate(saved.actions, 1):
            self.apply_action(ord(letter) - ord("a"))
            if not frame_count % _POLL_INTERVAL_FRAMES:
                poll()
        if self.saved_game != saved:
            raise GazewaveError(
                f"The saved game of {saved.game} cannot be reproduced from its actions. Its files "
                "or the version of ale-py have changed."
            )

    @property
    def saved_game(self) -> SavedGame:
        """The current state, in the form in which it is saved."""
        current_state = {"actions": encode_actions(bytes(self._actions)), "score": self.score}
        return self._initial_state.model_copy(
            update=current_state | {"memory_crc": self._memory_crc}
        )

    def apply_action(self, action: int) -> ActionResult:
        """Emulate one frame with `action`, and return the result."""
        reward = self.emulator.step(action)
        self._actions.append(action)
        self.score += reward
        self._memory_crc = zlib.crc32(bytes(self.emulator.get_ram()))
        result = ActionResult(
            action, reward, self.score, self.emulator.is_game_over, self._memory_crc
        )
        if result.game_over:
            self._reset_state()
            del self.emulator
        return result

    @cached_property
    def emulator(self) -> Emulator:
        """The emulator. It is created lazily, since startup takes as long as a thousand frames."""
        return self._create_emulator()

    def _create_emulator(self) -> Emulator:
        return Emulator(
            resolve_game_name(self._initial_state.game), self._initial_state.seed, self._averaged
        )

    def _reset_state(self) -> None:
        self._actions = bytearray()
        self.score = 0
        self._memory_crc = 0
