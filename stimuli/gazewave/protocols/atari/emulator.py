"""The Atari emulator with Atari-HEAD's configuration: no frame skipping and no sticky actions."""

import difflib
import re
from pathlib import Path

import numpy as np

from gazewave.core.atari import FrameArray
from gazewave.core.errors import GazewaveError


def resolve_game_name(text: str) -> str:
    """Return ale-py's ROM id for `text`, such as `Ms. Pac-Man` or `breakout_highscore`."""
    from ale_py import ALEInterface, roms

    def normalize_name(name: str) -> str:
        return re.sub(r"[^a-z0-9]", "", name.lower()).removesuffix("highscore")

    games = {normalize_name(game): game for game in roms.get_all_rom_ids()}
    if game := games.get(normalize_name(text)):
        # Loading an unsupported ROM would terminate the process.
        if not ALEInterface.isSupportedROM(_get_rom_path(game)):
            raise GazewaveError(f"ale-py includes {game}, but cannot run it: it needs two players.")
        return game
    close_matches = difflib.get_close_matches(normalize_name(text), games, n=1)
    hint = (
        f"Did you mean {games[close_matches[0]]}?"
        if close_matches
        else "Give one of ale-py's, such as breakout."
    )
    raise GazewaveError(f"There is no game {text!r}. {hint}")


def _get_rom_path(game: str) -> Path:
    """Return a `Path`: on Windows, ale-py misreads non-ASCII characters in a `str` path."""
    from ale_py import roms

    return Path(roms.get_rom_path(game))


class Emulator:
    """One deterministic Arcade Learning Environment instance (Bellemare et al. 2013)."""

    def __init__(self, game: str, seed: int, averaged: bool = False) -> None:
        from ale_py import ALEInterface, LoggerMode

        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.game = game
        self._ale = ALEInterface()
        self._ale.setInt("random_seed", seed)
        self._ale.setFloat("repeat_action_probability", 0.0)
        self._ale.setBool("color_averaging", averaged)
        self._ale.loadROM(_get_rom_path(game))

    def step(self, action: int) -> int:
        """Emulate one frame with `action`, and return its reward."""
        return int(self._ale.act(action))

    def get_frame(self) -> FrameArray:
        """Return the RGB screen, (210, 160, 3). Some games have up to 250 rows."""
        return self._ale.getScreenRGB()

    def get_ram(self) -> list[int]:
        """Return the console's 128 bytes of RAM."""
        return list(np.asarray(self._ale.getRAM()).tolist())

    @property
    def is_game_over(self) -> bool:
        """Whether the game has ended."""
        return self._ale.game_over()

    @property
    def lives(self) -> int:
        """The number of remaining lives."""
        return self._ale.lives()

    @property
    def minimal_actions(self) -> list[int]:
        """The subset of the 18 actions that have distinct effects in this game."""
        return [action.value for action in self._ale.getMinimalActionSet()]

    def reset_game(self) -> None:
        """Start a new game."""
        self._ale.reset_game()
