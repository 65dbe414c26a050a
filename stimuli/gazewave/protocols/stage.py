"""The interface through which a protocol uses a real or simulated display, keyboard and tracker."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from gazewave.core.geometry import Array, Gaze, Screen
from gazewave.core.marker import Marker
from gazewave.protocols.scene import Scene
from gazewave.protocols.trial import KeyPress

PHOTODIODE_EVENTS = ("slide_on", "flash")


class Stage(Protocol):
    """A display with gaze and key input. Waiting for a frame can raise `Cancelled`."""

    screen: Screen
    frame_s: float
    has_gaze: bool

    def prepare_scene(self, scene: Scene) -> None:
        """Render and save `scene` now, so that no rendering happens while timing matters."""

    def show_scene(self, scene: Scene, lit: bool = False) -> float:
        """Flip to `scene` and return the flip's timestamp. `lit` turns the photodiode patch on."""

    def show_target(self, background: str, x_fraction: float, y_fraction: float) -> float:
        """Flip to a dot at (`x_fraction`, `y_fraction`) on `background`, and return the time."""

    def wait_for_frame(self) -> float:
        """Keep the current content for one more frame, and return the flip's timestamp."""

    def send_marker(self, marker: Marker) -> None:
        """Send `marker` to the recording."""

    def read_gaze(self) -> Gaze:
        """Return the gaze samples that arrived since the last call."""

    def read_keys(self) -> list[KeyPress]:
        """Return the keys that were pressed since the last call."""


class GameStage(Stage, Protocol):
    """A stage that can also show emulator frames and report held keys."""

    def check_cancelled(self) -> None:
        """Raise `Cancelled` if the step is interrupted, without waiting for a frame."""

    def prepare_game(self, frame: Array) -> None:
        """Allocate the texture for RGB game frames of the shape of `frame`."""

    def show_game_frame(self, frame: Array, background: str, due_s: float) -> float:
        """Flip to `frame`, filling the slide on `background`, and return the flip's timestamp.

        Without vertical sync, the flip is timed for `due_s`.
        """

    def get_pressed_keys(self) -> set[str]:
        """Return the keys that were down at the last call of `read_keys`."""

    def publish_frame(self, **details: Any) -> None:
        """Send `details` of a frame to the live views and the simulator, without storing them."""


class TaskHandler(Protocol):
    """Runs the tasks that one protocol adds to those of the stimulus process.

    Its constructor takes the protocol and whether the session is simulated.
    """

    def run_task(self, stage: GameStage, command: Mapping[str, Any]) -> Any:
        """Run the task of the supervisor's `command` on `stage`, and return its JSON result."""


def present_scene(stage: Stage, scene: Scene, event: str, **details: Any) -> float:
    """Show `scene` on `stage`, send the marker `event` with `details`, and return its time."""
    flip_s = stage.show_scene(scene, lit=event in PHOTODIODE_EVENTS)
    stage.send_marker(Marker(flip_s, event, {**details, "picture": scene.file_name}))
    return flip_s


def iterate_frames_until(stage: Stage, end_s: float) -> Iterator[float]:
    """Yield the time of each frame of `stage`, until the next flip is the nearest to `end_s`."""
    while True:
        yield (now_s := stage.wait_for_frame())
        # The next flip is one frame away, and half a frame rounds to the nearest.
        if now_s + 1.5 * stage.frame_s >= end_s:
            return


def wait_until_time(stage: Stage, end_s: float) -> None:
    """Keep the content of `stage` until the next flip is the one nearest to `end_s`."""
    for _ in iterate_frames_until(stage, end_s):
        pass
