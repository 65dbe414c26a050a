"""The participant's PsychoPy window, and the timestamps of its buffer flips.

Flips normally wait for the screen's vertical sync. Without one, as under Xvfb, the window is
clock-paced: it sleeps to keep 60 Hz.
"""

import ctypes
import sys
import time

import numpy as np
import pyglet
from PIL import Image
from psychopy import event, logging, visual

from gazewave.core.errors import GazewaveError
from gazewave.protocols.scene import DEFAULT_BACKGROUND, get_contrasting_colour
from gazewave.stimuli.refresh import measure_refresh_interval_s
from gazewave.streams import lsl

_REFRESH_MEASUREMENT_FRAME_COUNT = 30
_PROCESS_PER_MONITOR_DPI_AWARE = 2
_PACED_FRAME_S = 1 / 60
_REPAINT_INTERVAL_S = 0.5
# Fractions of the screen's height.
_PATCH_FRACTION = 0.07
_TARGET_OUTER_RADIUS_FRACTION = 0.014
_TARGET_INNER_RADIUS_FRACTION = 0.003
# The gap below a window that is not full screen.
_BOTTOM_MARGIN_PX = 30
# PsychoPy requires a size, and replaces it by the screen's in full screen.
_PLACEHOLDER_SIZE_PX = (800, 600)


def _get_screen_index(number: int) -> int:
    """Return PsychoPy's index of the screen `number`, counted from the left as in the GUI.

    For a missing screen, PsychoPy itself would use the first one and only log a warning.
    """
    screens = pyglet.canvas.get_display().get_screens()
    if number > (screen_count := len(screens)):
        raise GazewaveError(
            f"The study asks for screen {number}, and this computer has {screen_count}. Connect "
            "the participant's screen, or choose another."
        )
    return sorted(range(screen_count), key=lambda i: (screens[i].x, screens[i].y))[number - 1]


class StimulusWindow:
    """A PsychoPy window with an optional photodiode patch."""

    def __init__(
        self, screen_number: int, size_px: tuple[int, int] | None, patch_corner: str
    ) -> None:
        """Open on `screen_number`, full screen without `size_px`. `patch_corner` may be `off`."""
        logging.console.setLevel(logging.ERROR)
        if sys.platform == "win32":
            # Otherwise Windows reports a scaled screen as smaller, and stretches each frame to fit.
            ctypes.windll.shcore.SetProcessDpiAwareness(_PROCESS_PER_MONITOR_DPI_AWARE)
        index = _get_screen_index(screen_number)
        screens = pyglet.canvas.get_display().get_screens()
        corner_px = (screens[index].width, screens[index].height - _BOTTOM_MARGIN_PX)
        self._window = visual.Window(
            size=size_px or _PLACEHOLDER_SIZE_PX,
            fullscr=size_px is None,
            screen=index,
            # At the bottom right it hides none of the researcher's controls.
            pos=np.maximum(0, np.subtract(corner_px, size_px)).tolist() if size_px else None,
            color=DEFAULT_BACKGROUND,
            colorSpace="hex",
            units="norm",
            winType="pyglet",
            checkTiming=False,
            autoLog=False,
            title="gazewave: participant's screen",
        )
        self._window.mouseVisible = size_px is not None
        self.size_px = [int(side) for side in self._window.frameBufferSize]
        self.origin_px = [screens[index].x, screens[index].y]
        # Mirrored monitors are listed separately, at one position.
        monitor_count = len({(screen.x, screen.y) for screen in screens})
        self.covers_only_monitor = size_px is None and monitor_count == 1
        self._background = DEFAULT_BACKGROUND
        self._last_flip_time_s = 0.0
        self._stimuli: list[visual.BaseVisualStim] = []
        # The photodiode patch, by whether it is lit.
        self._patches: dict[bool, visual.Rect] = {}
        if patch_corner != "off":
            self._patches = {lit: self._create_patch(patch_corner, lit) for lit in (False, True)}
        # The refresh interval is measured with unpaced flips.
        self.is_clock_paced = False
        self._last_paint_time_s = 0.0
        refresh_s = measure_refresh_interval_s(self._measure_flip_interval_s)
        # Without vertical sync, flips are paced by a clock.
        self.is_clock_paced = refresh_s is None
        # The interval between flips.
        self.frame_s = refresh_s or _PACED_FRAME_S

    def create_texture(
        self, image: Image.Image, size_px: tuple[int, int] | None = None
    ) -> visual.ImageStim:
        """Upload `image`, scaled to `size_px` without interpolation if that is given."""
        size = 2 * np.divide(size_px or image.size, self.size_px)
        stimulus = visual.ImageStim(self._window, image, size=size, autoLog=False)
        # The first draw of a texture is slow, so it is done in the back buffer now.
        stimulus.draw()
        self._window.clearBuffer()
        return stimulus

    def create_target_dot(
        self, x_fraction: float, y_fraction: float, background: str
    ) -> list[visual.Circle]:
        """Return the circles of a gaze target at (`x_fraction`, `y_fraction`) on `background`."""
        circles = (
            (_TARGET_OUTER_RADIUS_FRACTION, get_contrasting_colour(background)),
            (_TARGET_INNER_RADIUS_FRACTION, background),
        )
        return [
            visual.Circle(
                self._window,
                size=self._compute_square_size(2 * fraction),
                pos=(2 * x_fraction - 1, 1 - 2 * y_fraction),
                fillColor=colour,
                lineColor=None,
                autoLog=False,
            )
            for fraction, colour in circles
        ]

    def show(
        self, stimuli: list[visual.BaseVisualStim], background: str, lit: bool, due_s: float = 0.0
    ) -> float:
        """Flip to `stimuli` on `background`, with the patch `lit` or dark, and return the time.

        If flips are paced by a clock, a nonzero `due_s` is the time of the flip.
        """
        if self.is_clock_paced and due_s:
            # Backdate the last flip, so that `flip` sleeps until `due_s`.
            self._last_flip_time_s = due_s - self.frame_s
        if background != self._background:
            self._background = self._window.color = background
            self._window.clearBuffer()
        self._stimuli = list(stimuli)
        if self._patches:
            self._stimuli.append(self._patches[lit])
        # This forces a redraw.
        self._last_paint_time_s = 0.0
        return self.flip()

    def flip(self) -> float:
        """Redraw the current stimuli, wait for the next frame and return its timestamp."""
        if self.is_clock_paced:
            time.sleep(max(0.0, self._last_flip_time_s + self.frame_s - lsl.now_s()))
            # Redrawing an unchanged image in software would occupy a CPU core.
            if lsl.now_s() - self._last_paint_time_s < _REPAINT_INTERVAL_S:
                self._record_flip_time()
                return self._last_flip_time_s
        for stimulus in self._stimuli:
            stimulus.draw()
        self._window.callOnFlip(self._record_flip_time)
        self._window.flip()
        self._last_paint_time_s = self._last_flip_time_s
        return self._last_flip_time_s

    def count_escape_presses(self) -> int:
        """Return how often Esc was pressed since the last call while this window had the focus."""
        return int(event.getKeys().count("escape"))

    def close(self) -> None:
        """Close the window."""
        self._window.close()

    def _measure_flip_interval_s(self, sleep_s: float) -> float:
        flips_s = []
        for _ in range(_REFRESH_MEASUREMENT_FRAME_COUNT):
            time.sleep(sleep_s)
            flips_s.append(self.flip())
        return float(np.median(np.diff(flips_s)))

    def _record_flip_time(self) -> None:
        self._last_flip_time_s = lsl.now_s()

    def _compute_square_size(self, fraction: float) -> tuple[float, float]:
        return 2 * fraction * self.size_px[1] / self.size_px[0], 2 * fraction

    def _create_patch(self, corner: str, lit: bool) -> visual.Rect:
        width, height = self._compute_square_size(_PATCH_FRACTION)
        x, y = (-1 if "left" in corner else 1), (1 if "top" in corner else -1)
        return visual.Rect(
            self._window,
            size=(width, height),
            pos=(x * (1 - width / 2), y * (1 - height / 2)),
            fillColor="white" if lit else "black",
            lineColor=None,
            autoLog=False,
        )
