"""The metadata and per-frame data of a recorded or imported Atari trial."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazewave.core.settings import Settings

ATARI_FRAME_WIDTH_PX = 160
ATARI_FRAME_HEIGHT_PX = 210
# The side length of the square to which frames and gaze maps are downscaled for the networks.
OBSERVATION_SIZE_PX = 84
# ALE's action names, in the order of their codes.
ACTIONS = (
    "NOOP",
    "FIRE",
    "UP",
    "RIGHT",
    "LEFT",
    "DOWN",
    "UPRIGHT",
    "UPLEFT",
    "DOWNRIGHT",
    "DOWNLEFT",
    "UPFIRE",
    "RIGHTFIRE",
    "LEFTFIRE",
    "DOWNFIRE",
    "UPRIGHTFIRE",
    "UPLEFTFIRE",
    "DOWNRIGHTFIRE",
    "DOWNLEFTFIRE",
)
UNKNOWN_VALUE = -1
# On Atari-HEAD's screen, one degree is 28.7 of 1280 pixels horizontally and 29.5 of 840 vertically.
ATARI_HEAD_DEGREE_PX = (28.7 / 8, 29.5 / 4)

FrameArray = NDArray[np.uint8]


class AtariTrial(Settings):
    """The metadata of one Atari trial."""

    # The trial's directory, relative to `sourcedata`.
    name: str
    # A digest that changes with the frames or rows, but not if the study is moved.
    identity: str
    origin: Literal["recorded", "imported"]
    # As ale-py spells it, such as `ms_pacman`.
    game: str
    participant: str
    simulated: bool
    frames: int
    # Whether each frame is the emulator's average of two frames.
    averaged: bool = False
    # Frame pixels per degree, horizontally and vertically.
    degree_px: tuple[float, float] = ATARI_HEAD_DEGREE_PX


class TrialMetadata(NamedTuple):
    """What an imported trial's frame ids and its row of `meta_data.csv` state about its games."""

    first_frame: int = 1
    # Whether the trial resumes a game that an earlier trial saved.
    is_continued: bool = False
    # None if not stated, or if stated for more frames than were imported.
    game_count: int | None = None
    highest_score: float | None = None

    @property
    def starts_new_game(self) -> bool:
        """Whether the first imported frame is the first frame of a game."""
        return self.first_frame <= 1 and not self.is_continued


@dataclass(frozen=True)
class AtariSteps:
    """One row per frame: the gaze while it was shown, the action that ended it, and the result."""

    # `UNKNOWN_VALUE` where the source has no value.
    episode: NDArray[np.int32]
    action: NDArray[np.int8]
    # NaN where the source has no value. Score and reward are those after the action.
    score: NDArray[np.float64]
    reward: NDArray[np.float64]
    duration_ms: NDArray[np.float64]
    # (samples, 2): x and y in frame pixels from the top left, not clipped, without blinks.
    gaze_px: NDArray[np.float32]
    # (frames + 1,): the index in `gaze_px` of each frame's first sample.
    gaze_starts: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.action)

    def get_frame_gaze(self, frame: int) -> NDArray[np.float32]:
        """Return the gaze samples of the frame with the index `frame`, as (samples, 2)."""
        return self.gaze_px[self.gaze_starts[frame] : self.gaze_starts[frame + 1]]
