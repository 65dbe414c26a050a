"""Progress reporting for long-running operations."""

from collections.abc import Callable
from typing import NamedTuple


class Step(NamedTuple):
    """A progress report: `done` of `total` units, a `label`, and the estimated time `left_s`."""

    done: float
    total: float
    label: str
    left_s: float | None = None

    @property
    def text(self) -> str:
        """The label, with the remaining time if it is known."""
        if self.left_s is None:
            return self.label
        remaining = f"{self.left_s:.0f} s" if self.left_s < 90 else f"{self.left_s / 60:.0f} min"
        return f"{self.label}, about {remaining} left"


# A callback may raise `Cancelled` to stop the operation.
Progress = Callable[[Step], None]


def ignore_progress(step: Step) -> None:
    """Ignore `step`. This is the default progress callback."""
