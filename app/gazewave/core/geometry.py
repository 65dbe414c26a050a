"""Coordinates of regions on a slide, and of the slide on the screen.

A slide is one stimulus, in a frame of 512×320 slide pixels with the origin at the top left.
Trackers report fractions of the screen, also from the top left.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FRAME_PX = (512, 320)
GRID_ROWS, GRID_COLUMNS = 20, 32


class Box(NamedTuple):
    """An axis-aligned rectangle, given by its top left corner and its size."""

    x_px: float
    y_px: float
    width_px: float
    height_px: float

    @property
    def centre_px(self) -> tuple[float, float]:
        """The x and y of the centre."""
        return self.x_px + self.width_px / 2, self.y_px + self.height_px / 2

    def contains(self, x_px: Array, y_px: Array) -> Array:
        """Return whether each point (`x_px`, `y_px`) is strictly inside. NaN is never inside."""
        return (
            (self.x_px < x_px)
            & (x_px < self.x_px + self.width_px)
            & (self.y_px < y_px)
            & (y_px < self.y_px + self.height_px)
        )

    def expand(self, margin_px: float) -> Box:
        """Return a box that is larger by `margin_px` on each side."""
        x_px, y_px, width_px, height_px = self
        return Box(
            x_px - margin_px, y_px - margin_px, width_px + 2 * margin_px, height_px + 2 * margin_px
        )


@dataclass(frozen=True)
class Screen:
    """The participant's screen, on which a slide is centred and scaled to fit."""

    width_px: int
    height_px: int
    width_cm: float
    height_cm: float
    distance_cm: float

    @property
    def zoom(self) -> float:
        """The number of screen pixels per slide pixel."""
        return min(self.width_px / FRAME_PX[0], self.height_px / FRAME_PX[1])

    @property
    def bounds(self) -> Box:
        """The screen's rectangle in slide pixels."""
        width_px, height_px = self.width_px / self.zoom, self.height_px / self.zoom
        return Box((FRAME_PX[0] - width_px) / 2, (FRAME_PX[1] - height_px) / 2, width_px, height_px)

    @property
    def slide_px_per_deg(self) -> float:
        """Slide pixels per degree at the screen's centre, averaged over both axes."""
        degree_cm = 2 * self.distance_cm * math.tan(math.radians(0.5))
        bounds = self.bounds
        return degree_cm * (bounds.width_px / self.width_cm + bounds.height_px / self.height_cm) / 2

    @property
    def screen_px_per_deg(self) -> float:
        """Screen pixels per degree at the screen's centre."""
        return self.slide_px_per_deg * self.zoom

    def to_slide_px(self, x_fraction: Array, y_fraction: Array) -> tuple[Array, Array]:
        """Convert the screen fractions `x_fraction` and `y_fraction` to slide pixels."""
        left_px, top_px, width_px, height_px = self.bounds
        return left_px + x_fraction * width_px, top_px + y_fraction * height_px

    def to_fraction(self, x_px: Array, y_px: Array) -> tuple[Array, Array]:
        """Convert the slide pixels `x_px` and `y_px` to fractions of the screen."""
        left_px, top_px, width_px, height_px = self.bounds
        return (x_px - left_px) / width_px, (y_px - top_px) / height_px

    def compute_angle_deg(
        self, start_px: tuple[Array, Array], end_px: tuple[Array, Array]
    ) -> Array:
        """Return the visual angle between the slide positions `start_px` and `end_px`.

        The eye is assumed to face the screen's centre.
        """
        start_cm, end_cm = self._compute_ray_cm(*start_px), self._compute_ray_cm(*end_px)
        cross_norm = np.linalg.norm(np.cross(start_cm, end_cm), axis=-1)
        return np.degrees(np.arctan2(cross_norm, (start_cm * end_cm).sum(axis=-1)))

    def _compute_ray_cm(self, x_px: Array, y_px: Array) -> Array:
        x, y = self.to_fraction(x_px, y_px)
        components = ((x - 0.5) * self.width_cm, (y - 0.5) * self.height_cm, self.distance_cm)
        return np.stack(np.broadcast_arrays(*components), axis=-1)


class Gaze(NamedTuple):
    """Gaze samples in slide pixels. Lost samples are NaN."""

    time_s: Array
    x_px: Array
    y_px: Array

    def crop(self, start_s: float, end_s: float) -> Gaze:
        """Return the samples from `start_s` up to, but not including, `end_s`."""
        start_index, end_index = np.searchsorted(self.time_s, (start_s, end_s))
        return Gaze(*(values[start_index:end_index] for values in self))

    def concatenate(self, later_gaze: Gaze) -> Gaze:
        """Return these samples followed by those of `later_gaze`."""
        return Gaze(*(np.concatenate(pair) for pair in zip(self, later_gaze, strict=True)))

    def compute_lost_fraction(self, start_s: float, end_s: float) -> float:
        """Return the fraction of the time from `start_s` to `end_s` without valid samples."""
        time_s, x_px, _ = self.crop(start_s, end_s)
        if len(time_s) < 3:
            return 1.0
        intervals_s = np.diff(time_s, prepend=start_s, append=end_s)
        # An interval over 1.5 times the median means that samples are missing.
        is_lost = np.append(False, np.isnan(x_px)) | (intervals_s > 1.5 * np.median(intervals_s))
        return float(intervals_s[is_lost].sum() / intervals_s.sum())


NO_GAZE = Gaze(np.empty(0), np.empty(0), np.empty(0))


def compute_patch_centres_px(width_px: float, height_px: float) -> tuple[Array, Array]:
    """Return x and y of the 32×20 patch centres of a `width_px` × `height_px` frame, row by row."""
    rows, columns = np.divmod(np.arange(GRID_ROWS * GRID_COLUMNS), GRID_COLUMNS)
    return (columns + 0.5) * width_px / GRID_COLUMNS, (rows + 0.5) * height_px / GRID_ROWS
