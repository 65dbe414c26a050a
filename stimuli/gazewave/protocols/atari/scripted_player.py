"""A scripted player that follows the ball in Breakout and Pong, using the console's RAM.

At full skill the action depends only on the current frame, so a model can imitate it from one.
"""

import numpy as np

from gazewave.core.atari import ACTIONS, ATARI_FRAME_HEIGHT_PX, ATARI_FRAME_WIDTH_PX
from gazewave.core.geometry import FRAME_PX
from gazewave.protocols.atari.emulator import Emulator

SCRIPTED_GAMES = ("breakout", "pong")
_NOOP, _FIRE, _RIGHT, _LEFT = map(ACTIONS.index, ("NOOP", "FIRE", "RIGHT", "LEFT"))
# The paddle does not move while it is within this distance of the ball.
_DEAD_ZONE_PX = 4
# At skill 0, the probability per frame that an attention lapse starts.
_LAPSE_RATE = 0.1
_LAPSE_FRAME_RANGE = (10, 40)


def convert_frame_to_slide_px(position_px: tuple[float, float]) -> tuple[float, float]:
    """Convert `position_px` from Atari frame pixels to slide pixels. The frame fills the slide."""
    x_px, y_px = position_px
    return x_px * FRAME_PX[0] / ATARI_FRAME_WIDTH_PX, y_px * FRAME_PX[1] / ATARI_FRAME_HEIGHT_PX


class ScriptedPlayer:
    """The actions and gaze of a simulated player."""

    def __init__(self, game: str, skill: float, rng: np.random.Generator) -> None:
        """Create a player of `game` with `skill` from 0 to 1. Unscripted games use `rng`."""
        self._game = game
        self._skill = skill
        self._rng = rng
        self._remaining_lapse_frames = 0
        self._current_action = _NOOP
        self._random_gaze_px = (ATARI_FRAME_WIDTH_PX / 2, ATARI_FRAME_HEIGHT_PX / 2)

    def select_action(self, emulator: Emulator) -> int:
        """Return the next action for the current state of `emulator`."""
        if self._game not in SCRIPTED_GAMES:
            if self._rng.random() < _LAPSE_RATE:
                self._current_action = int(self._rng.choice(emulator.minimal_actions))
                x, y = self._rng.uniform(0.1, 0.9, 2)
                self._random_gaze_px = (
                    float(x) * ATARI_FRAME_WIDTH_PX,
                    float(y) * ATARI_FRAME_HEIGHT_PX,
                )
            return self._current_action
        ball_px, paddle_px = self._read_positions_px(emulator)
        if ball_px is None:
            return _FIRE
        if (
            not self._remaining_lapse_frames
            and self._rng.random() < _LAPSE_RATE * (1 - self._skill) ** 2
        ):
            self._remaining_lapse_frames = int(self._rng.integers(*_LAPSE_FRAME_RANGE))
        if self._remaining_lapse_frames:
            self._remaining_lapse_frames -= 1
            return _NOOP
        # In Pong, RIGHT moves the paddle up.
        error_px = (
            ball_px[0] - paddle_px[0] if self._game == "breakout" else paddle_px[1] - ball_px[1]
        )
        return _NOOP if abs(error_px) <= _DEAD_ZONE_PX else _RIGHT if error_px > 0 else _LEFT

    def get_gaze_position_px(self, emulator: Emulator) -> tuple[float, float]:
        """Return the player's gaze position in frame pixels for the current state of `emulator`."""
        if self._game not in SCRIPTED_GAMES:
            return self._random_gaze_px
        ball_px, paddle_px = self._read_positions_px(emulator)
        return ball_px or paddle_px

    def _read_positions_px(
        self, emulator: Emulator
    ) -> tuple[tuple[float, float] | None, tuple[float, float]]:
        """Return the centres of the ball (None if it is not in play) and of the paddle."""
        # Each position is a RAM byte plus a constant offset to frame pixels. Breakout has the
        # ball's x and y at 99 and 101, and the paddle's x at 72. Pong has the ball at 49 and 54,
        # and the paddle's y at 51. A paddle's other coordinate is fixed.
        ram = emulator.get_ram()
        if self._game == "breakout":
            ball_px = (ram[99] - 48.0, ram[101] + 11.0)
            return ball_px if 0 < ram[101] < 199 else None, (ram[72] - 39.0, 191.0)
        ball_px = (ram[49] - 48.0, ram[54] - 12.0)
        return ball_px if ram[54] and ball_px[0] > 0 else None, (142.0, ram[51] - 5.0)
