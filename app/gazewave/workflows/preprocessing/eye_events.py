"""Detect the eye movement events in one gaze file."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from gazewave.analysis.gaze.events import detect_eye_events, uses_tracker_events
from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_table
from gazewave.core.formatting import format_list
from gazewave.core.geometry import Screen
from gazewave.core.settings import Settings
from gazewave.core.signals import EyeEvent, GazeSignal, Signals
from gazewave.formats.registry import read_signals
from gazewave.study.settings.gaze import GazeSettings
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows._output_paths import validate_output_file

# The warning is for rates under 60 Hz. The margin exempts 60 Hz trackers that run slightly slow.
_MIN_RELIABLE_RATE_HZ = 50


@dataclass(frozen=True)
class EyeEventResult:
    """The eye movement events of one file."""

    events: list[EyeEvent]
    # The unit of the positions: `px`, or `fraction` of the screen.
    unit: str
    px_per_deg: float | None
    simulated: bool
    # Sentences: the geometry or source of the events, then warnings about the file.
    notes: tuple[str, ...]


class _ScreenOptions(Settings):
    """Screen geometry. The limits allow phones and projection walls, and catch most wrong units."""

    width_px: int | None = Field(ge=16, le=100_000)
    height_px: int | None = Field(ge=16, le=100_000)
    width_cm: float | None = Field(ge=3, le=2000)
    height_cm: float | None = Field(ge=3, le=2000)
    distance_cm: float | None = Field(ge=10, le=2000)


def detect_fixations(
    file: PathOrStudy,
    out: PathOrStudy | None = None,
    screen_px: tuple[int, int] | None = None,
    screen_cm: tuple[float, float] | None = None,
    distance_cm: float | None = None,
    settings: Mapping[str, Any] | None = None,
    stream: str | None = None,
    overwrite: bool = False,
) -> EyeEventResult:
    """Detect the fixations, saccades, post-saccadic oscillations and blinks in a gaze file.

    Degrees are computed from the screen geometry, or else taken from the file. With neither,
    amplitudes are NaN.

    Parameters
    ----------
    file : path-like
        A gaze file in any supported format.
    out : path-like, optional
        A BIDS-style TSV file to write the events to.
    screen_px : tuple of int, optional
        The screen's width and height in pixels. The default is the file's.
    screen_cm : tuple of float, optional
        The screen's width and height in centimetres. Requires `distance_cm`.
    distance_cm : float, optional
        The viewing distance in centimetres. Requires `screen_cm`.
    settings : mapping, optional
        Event detection settings, as in `[analysis]` of `study.toml`, such as `saccade_deg_per_s`.
    stream : str, optional
        The name of the gaze stream, if the file has several.
    overwrite : bool
        Whether to replace an existing `out`.

    Returns
    -------
    EyeEventResult
        `events` with onsets in seconds on the file's clock and positions in `unit`, and `notes`.

    Raises
    ------
    GazewaveError
        If an argument is invalid, the file has no usable gaze, or `out` exists.
    """
    path = resolve_path(file)
    gaze_settings = GazeSettings.validate_values(dict(settings or {}), "The settings")
    # In the order of the fields of `_ScreenOptions`.
    geometry = (*(screen_px or (None, None)), *(screen_cm or (None, None)), distance_cm)
    screen_options = _ScreenOptions.validate_values(
        dict(zip(_ScreenOptions.model_fields, geometry, strict=True)), "The screen"
    )
    screen_px = (
        (screen_options.width_px, screen_options.height_px)
        if screen_options.width_px and screen_options.height_px
        else None
    )
    if (screen_cm is None) != (distance_cm is None):
        raise GazewaveError("Give --screen-cm and --distance-cm together, or neither.")
    signals = read_signals(path)
    if out is not None:
        validate_output_file(resolve_path(out), overwrite, (path, *signals.companions))
    gaze = _select_gaze(path, signals, stream)
    notes = list(signals.warnings)
    if screen_px and gaze.unit == "px" and gaze.screen_px and gaze.screen_px != screen_px:
        notes.insert(0, "The file itself gives the screen as {}×{} px.".format(*gaze.screen_px))
    screen_px = screen_px or gaze.screen_px
    gaze = gaze.to_screen(screen_px)
    px_per_deg, geometry_note = _resolve_geometry(path, gaze, screen_cm, distance_cm)
    if uses_tracker_events(gaze, gaze_settings):
        geometry_note = "The events and any amplitudes were reported by the tracker."
    elif gaze.rate_hz < _MIN_RELIABLE_RATE_HZ:
        notes.insert(0, f"At {gaze.rate_hz:.0f} Hz, well under 60 Hz, short fixations are missed.")
    try:
        events = detect_eye_events(gaze, px_per_deg, gaze_settings)
    except GazewaveError as error:
        raise GazewaveError(f"{path}: {error}") from None
    result = EyeEventResult(
        events, gaze.unit, px_per_deg, signals.simulated, (geometry_note, *notes)
    )
    if out is not None:
        columns = ["onset", "duration", "trial_type", f"x_{gaze.unit}", f"y_{gaze.unit}"]
        columns += ["amplitude_deg", "simulated"] if result.simulated else ["amplitude_deg"]
        write_table(resolve_path(out), columns, _iterate_event_rows(result))
    return result


def _select_gaze(path: Path, signals: Signals, stream: str | None) -> GazeSignal:
    """Return the gaze named `stream`. Unlike an import, this never picks one of several."""
    streams = [gaze for gaze in signals.gaze if len(gaze.time_s) or gaze.events]
    if not streams:
        raise GazewaveError(f"{path} contains no gaze.")
    matches = [gaze for gaze in streams if stream is None or gaze.name.lower() == stream.lower()]
    if len(matches) != 1:
        names = format_list([repr(gaze.name) for gaze in streams])
        raise GazewaveError(
            f"{path} contains gaze streams named {names}. Choose one with --stream."
        )
    return matches[0]


def _resolve_geometry(
    path: Path, gaze: GazeSignal, screen_cm: tuple[float, float] | None, distance_cm: float | None
) -> tuple[float | None, str]:
    """Return the screen pixels per degree, if known, and a sentence that gives their source."""
    if screen_cm and distance_cm:
        if not gaze.screen_px:
            raise GazewaveError(f"{path} does not give the screen's pixels. Add --screen-px.")
        screen = Screen(*gaze.screen_px, *screen_cm, distance_cm)
        px_per_deg = screen.screen_px_per_deg
        return px_per_deg, (
            f"Geometry: {screen.width_px}×{screen.height_px} px on {screen.width_cm:g}×"
            f"{screen.height_cm:g} cm at {distance_cm:g} cm, so {px_per_deg:.1f} px per degree."
        )
    if gaze.px_per_deg and gaze.unit == "px":
        return gaze.px_per_deg, f"Geometry: {gaze.px_per_deg:.1f} px per degree, from the file."
    return None, (
        "Geometry: unknown, so thresholds are estimated from the data and amplitudes are n/a. "
        "For degrees, give --screen-px, --screen-cm and --distance-cm."
    )


def _iterate_event_rows(result: EyeEventResult) -> Iterator[dict[str, Any]]:
    x_name, y_name = f"x_{result.unit}", f"y_{result.unit}"
    decimal_count = 2 if result.unit == "px" else 5
    for kind, onset_s, duration_s, x, y, amplitude_deg in result.events:
        yield {
            "onset": onset_s,
            # Computed from the rounded endpoints, so that adjacent events stay adjacent in the
            # table.
            "duration": round(onset_s + duration_s, 6) - round(onset_s, 6),
            "trial_type": kind,
            x_name: None if math.isnan(x) else round(x, decimal_count),
            y_name: None if math.isnan(y) else round(y, decimal_count),
            "amplitude_deg": None if math.isnan(amplitude_deg) else round(amplitude_deg, 3),
            "simulated": result.simulated,
        }
