"""The stage that presents a protocol on the participant's real screen."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image
from psychopy import visual

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import FRAME_PX, NO_GAZE, Array, Gaze, Screen
from gazewave.core.marker import Marker
from gazewave.protocols.scene import Scene, render_scene, save_png
from gazewave.protocols.trial import KeyPress
from gazewave.stimuli.window import StimulusWindow
from gazewave.streams import lsl

# Enough for all slides of a Stroop task on a typical screen, and within a GPU's memory.
_MAX_CACHED_PIXEL_COUNT = 100_000_000
_MIN_CACHED_TEXTURE_COUNT = 8
_GAZE_BUFFER_S = 10


class PsychoPyStage:
    """A `GameStage` on a PsychoPy window."""

    def __init__(
        self,
        window: StimulusWindow,
        screen: Screen,
        check_cancelled: Callable[[], None],
        read_keys: Callable[[], list[KeyPress]],
        get_pressed_keys: Callable[[], set[str]],
        send: Callable[..., None],
    ) -> None:
        """Create a stage on `window`. `check_cancelled` is called at each frame, and may raise."""
        self.window = window
        self.screen = screen
        self.frame_s = window.frame_s
        self._check_cancelled = check_cancelled
        self._read_keys = read_keys
        self._get_pressed_keys = get_pressed_keys
        self._send = send
        self.has_gaze = False
        self._slides_directory: Path | None = None
        self._gaze: tuple[str, lsl.Inlet] | None = None
        self._textures: OrderedDict[Scene, visual.ImageStim] = OrderedDict()
        self._game_texture: visual.ImageStim | None = None

    def begin_step(self, gaze_address: str | None, slides_directory: Path | None) -> None:
        """Connect to `gaze_address`, and save rendered scenes in `slides_directory`.

        It is called before each step, since a restarted bridge has a new address.
        """
        if slides_directory != self._slides_directory:
            self._slides_directory = slides_directory
            self._textures.clear()
        if gaze_address and (self._gaze is None or self._gaze[0] != gaze_address):
            self._gaze = gaze_address, lsl.Inlet(gaze_address, _GAZE_BUFFER_S, direct=True)
        self.has_gaze = bool(gaze_address)

    def prepare_scene(self, scene: Scene) -> None:
        """Render `scene` into the texture cache, evicting the least recently used one."""
        if scene not in self._textures:
            self._textures[scene] = self.window.create_texture(self._render_and_save(scene))
        self._textures.move_to_end(scene)
        capacity = _MAX_CACHED_PIXEL_COUNT // (self.screen.width_px * self.screen.height_px)
        if len(self._textures) > max(_MIN_CACHED_TEXTURE_COUNT, capacity):
            self._textures.popitem(last=False)

    def show_scene(self, scene: Scene, lit: bool = False) -> float:
        """Flip to `scene`, with the photodiode patch `lit` or dark, and return the timestamp."""
        self.prepare_scene(scene)
        return self.window.show([self._textures[scene]], scene.background, lit)

    def show_target(self, background: str, x_fraction: float, y_fraction: float) -> float:
        """Flip to a dot at (`x_fraction`, `y_fraction`) on `background`, and return the time."""
        dot = self.window.create_target_dot(x_fraction, y_fraction, background)
        return self.window.show(dot, background, lit=False)

    def prepare_game(self, frame: Array) -> None:
        """Allocate the texture for game frames from `frame`, on the first call."""
        if self._game_texture is None:
            width_px, height_px = (round(side_px * self.screen.zoom) for side_px in FRAME_PX)
            self._game_texture = self.window.create_texture(
                Image.fromarray(frame), (width_px, height_px)
            )

    def show_game_frame(self, frame: Array, background: str, due_s: float) -> float:
        """Flip to `frame` on `background`, timed for `due_s` if there is no vertical sync."""
        assert self._game_texture is not None
        self._game_texture.image = Image.fromarray(frame)
        return self.window.show([self._game_texture], background, lit=True, due_s=due_s)

    def check_cancelled(self) -> None:
        """Raise `Cancelled` if the step is interrupted."""
        self._check_cancelled()

    def wait_for_frame(self) -> float:
        """Check for cancellation, then flip and return the timestamp."""
        self._check_cancelled()
        return self.window.flip()

    def send_marker(self, marker: Marker) -> None:
        """Send `marker` to the supervisor."""
        self._send("marker", marker=marker)

    def publish_frame(self, **details: Any) -> None:
        """Send the `details` of a game frame to the supervisor."""
        self._send("frame", **details)

    def read_gaze(self) -> Gaze:
        """Return the samples that the gaze inlet received since the last call, in slide pixels."""
        # The supervisor handles a lost stream.
        with contextlib.suppress(GazewaveError):
            if self._gaze:
                samples, time_s = self._gaze[1].pull_numbers()
                return Gaze(time_s, *self.screen.to_slide_px(samples[:, 0], samples[:, 1]))
        return NO_GAZE

    def read_keys(self) -> list[KeyPress]:
        """Return the key presses since the last call."""
        return self._read_keys()

    def get_pressed_keys(self) -> set[str]:
        """Return the keys that are currently down."""
        return self._get_pressed_keys()

    def _render_and_save(self, scene: Scene) -> Image.Image:
        image = render_scene(scene, self.screen.zoom)
        if self._slides_directory and not (self._slides_directory / scene.file_name).exists():
            save_png(image, self._slides_directory / scene.file_name)
        return image
