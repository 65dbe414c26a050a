"""Measure gaze accuracy and precision on known targets (Holmqvist, Nyström and Mulvey 2012)."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from gazewave.core.geometry import Gaze, Screen
from gazewave.core.marker import Marker
from gazewave.core.settings import Settings
from gazewave.protocols.fonts import load_font
from gazewave.protocols.scene import DEFAULT_BACKGROUND
from gazewave.protocols.stage import Stage, wait_until_time

# Fractions of the screen. Apart from the centre, none is a usual calibration point.
FIVE_TARGETS = ((0.5, 0.5), (0.2, 0.1), (0.8, 0.9), (0.8, 0.1), (0.2, 0.9))
NINE_TARGETS = (*FIVE_TARGETS, (0.5, 0.08), (0.12, 0.5), (0.5, 0.92), (0.88, 0.5))
# The first part of each target's duration is excluded, since it contains the saccade.
_MEASURED_FRACTION = 0.5
_LATE_SAMPLES_S = 0.25
_MAX_STORED_SAMPLE_COUNT = 40
_IMAGE_WIDTH_PX = 960


class ValidationPoint(Settings):
    """The gaze quality on one validation target."""

    target_px: tuple[float, float]
    # The median gaze position and a subset of the samples, in slide pixels.
    gaze_px: tuple[float, float] | None = None
    samples_px: tuple[tuple[float, float], ...] = ()
    accuracy_deg: float | None = None
    # The RMS of the sample-to-sample distances.
    precision_deg: float | None = None
    # The fraction of the measurement time without valid gaze.
    lost_share: float


class Validation(Settings):
    """The result of a gaze validation."""

    points: tuple[ValidationPoint, ...]

    @property
    def untracked_count(self) -> int:
        """The number of targets without enough gaze samples."""
        return sum(point.accuracy_deg is None for point in self.points)

    @property
    def lost_fraction(self) -> float:
        """The mean fraction of lost gaze over the targets."""
        return float(np.mean([point.lost_share for point in self.points]))

    def list_values(self, name: str) -> list[float]:
        """Return the field `name` of each point that has a value for it."""
        return [value for point in self.points if (value := getattr(point, name)) is not None]


def run_validation(
    stage: Stage, background: str, targets: Sequence[tuple[float, float]], target_s: float
) -> Validation:
    """Show each of `targets` for `target_s` on `background` on `stage`, and measure the gaze."""
    onsets_s = []
    gaze = stage.read_gaze()
    for x, y in targets:
        onsets_s.append(stage.show_target(background, x, y))
        stage.send_marker(Marker(onsets_s[-1], "target", {"x": x, "y": y}))
        wait_until_time(stage, onsets_s[-1] + target_s)
        gaze = gaze.concatenate(stage.read_gaze())
    wait_until_time(stage, onsets_s[-1] + target_s + _LATE_SAMPLES_S)
    gaze = gaze.concatenate(stage.read_gaze())
    spans_s = np.add.outer(onsets_s, ((1 - _MEASURED_FRACTION) * target_s, target_s))
    return Validation(
        points=tuple(
            measure_point(gaze, stage.screen, target, *span_s)
            for target, span_s in zip(targets, spans_s, strict=True)
        )
    )


def measure_point(
    gaze: Gaze, screen: Screen, target: tuple[float, float], start_s: float, end_s: float
) -> ValidationPoint:
    """Measure `gaze` from `start_s` to `end_s` against `target`, given in fractions of `screen`."""
    target_px = screen.to_slide_px(*np.array(target))
    point = ValidationPoint(
        target_px=tuple(map(float, target_px)),
        lost_share=gaze.compute_lost_fraction(start_s, end_s),
    )
    _, x_px, y_px = gaze.crop(start_s, end_s)
    distances_deg = screen.compute_angle_deg((x_px[1:], y_px[1:]), (x_px[:-1], y_px[:-1]))
    if np.isfinite(distances_deg).sum() < 3:
        return point
    valid_px = np.column_stack((x_px, y_px))[np.isfinite(x_px + y_px)]
    gaze_px = np.median(valid_px, axis=0)
    measures = {
        "gaze_px": gaze_px.tolist(),
        "samples_px": valid_px[:: 1 + len(valid_px) // _MAX_STORED_SAMPLE_COUNT].round(1).tolist(),
        "accuracy_deg": float(screen.compute_angle_deg(tuple(gaze_px), target_px)),
        "precision_deg": float(np.sqrt(np.nanmean(distances_deg**2))),
    }
    return point.copy_with(measures, "Validation")


def render_validation(
    validation: Validation, screen: Screen, limit_deg: float, simulated: bool
) -> Image.Image:
    """Draw the targets and gaze of `validation` on `screen`, with rings of radius `limit_deg`.

    The image is labelled if the data is `simulated`.
    """
    bounds = screen.bounds
    supersampling = 2
    zoom = supersampling * _IMAGE_WIDTH_PX / bounds.width_px
    image = Image.new(
        "RGB", (supersampling * _IMAGE_WIDTH_PX, round(bounds.height_px * zoom)), DEFAULT_BACKGROUND
    )
    draw = ImageDraw.Draw(image)
    font = load_font("", 24 * supersampling, bold=False)

    def to_image_px(x_px: float, y_px: float) -> tuple[float, float]:
        return (x_px - bounds.x_px) * zoom, (y_px - bounds.y_px) * zoom

    ring_radius = limit_deg * screen.slide_px_per_deg * zoom
    for point in validation.points:
        x, y = to_image_px(*point.target_px)
        is_accurate = point.accuracy_deg is not None and point.accuracy_deg <= limit_deg
        colour = "#56b4e9" if is_accurate else "#ffa94d"
        draw.circle((x, y), ring_radius, outline="#b3b3b3", width=2 * supersampling)
        for sample_px in point.samples_px:
            draw.circle(to_image_px(*sample_px), 2 * supersampling, fill=colour)
        if point.gaze_px:
            draw.line(((x, y), to_image_px(*point.gaze_px)), colour, 2 * supersampling)
        draw.circle((x, y), 3 * supersampling, fill="white")
        text = "not seen" if point.accuracy_deg is None else f"{point.accuracy_deg:.2f}°"
        # The label is right of the ring, or left of it near the right edge.
        side = 1 if x < 0.7 * image.width else -1
        text_position = (x + side * (ring_radius + 8 * supersampling), y)
        anchor = "lm" if side > 0 else "rm"
        draw.text(text_position, f"{'✓' if is_accurate else '✗'} {text}", colour, font, anchor)
    note = f"Rings are {limit_deg:g}° from each target."
    if simulated:
        note = f"Simulated. {note}"
    draw.text((image.width / 2, 0.7 * image.height), note, "#b3b3b3", font, "mm")
    return image.reduce(supersampling)
