"""Read BIDS eye tracking: the physio table of each eye of a run, merged into one gaze signal."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.geometry import Array, Screen
from gazewave.core.signals import TOP_LEFT, X_AXES, Y_AXES, BidsClock, GazeSignal, Signals
from gazewave.formats.bids.events import RunEvents, read_run_events
from gazewave.formats.bids.sidecars import (
    find_sidecars,
    get_run_entities,
    merge_metadata,
    parse_bids_name,
)
from gazewave.formats.gaze import table
from gazewave.formats.gaze.binocular import average_eyes, detect_recorded_eye, get_eye_label

# How gazewave's export describes gaze on a screen whose geometry is unknown.
ON_SCREEN_DESCRIPTION = "On the screen, from its top left."
_RATE_TOLERANCE = 0.05
# A larger number is corrupt.
_MAX_NUMBER = 1e12
_MIN_RESOLUTION_PX = 16
# Centimetres and millimetres, a common error, exceed this limit.
_MAX_LENGTH_M = 20
_MIN_DISTANCE_M = 0.1


class _PhysioTable(NamedTuple):
    """A physio table with its sidecars and their merged metadata."""

    path: Path
    sidecars: list[Path]
    metadata: dict[str, Any]

    @property
    def eye(self) -> str:
        """`left`, `right`, `cyclopean`, or empty if the sidecar does not state it."""
        eye = str(self.metadata.get("RecordedEye")).lower()
        return eye if eye in ("left", "right", "cyclopean") else ""

    @property
    def start_time_s(self) -> float | None:
        """The sidecar's StartTime, or None if it has none."""
        return _get_number(self.metadata.get("StartTime"))


def read_signals(path: Path) -> Signals:
    """Read `path` and the run's other eye, with the run's events on the table's own clock."""
    physio = _load_physio(path)
    if not physio.sidecars:
        if path.name.lower().endswith("_physio.tsv.gz") and get_run_entities(path):
            return _read_without_sidecar(path)
        return table.read_signals(path)
    if not _is_eye_tracking(physio):
        raise GazewaveError(f"{path} is not eye tracking: its Columns name no gaze position.")
    run_tables, selected = _select_eyes(physio)
    event_sidecars = find_sidecars(path, "events", ".json")
    presentation = merge_metadata(event_sidecars).get("StimulusPresentation")
    if not isinstance(presentation, dict):
        presentation = {}
    origin = _get_origin(path, presentation)
    eye_signals = [_read_eye(eye_table, origin) for eye_table in selected]
    warnings = list(dict.fromkeys(text for signals in eye_signals for text in signals.warnings))
    gaze = eye_signals[0].gaze[0]
    if len(selected) == 2:
        gaze = _merge_eyes(selected, gaze, eye_signals[1].gaze[0])
        warnings.append(
            f"Gaze is the mean of {format_list([eye_table.path.name for eye_table in selected])}."
        )
    if unused_names := [
        eye_table.path.name for eye_table in run_tables if eye_table not in selected
    ]:
        warnings.append(f"Not read, since it repeats this run's gaze: {format_list(unused_names)}.")
    if origin[0] == "center":
        warnings.append("ScreenOrigin is center. y was read as increasing upwards, as in PsychoPy.")
    run_events = read_run_events(path)
    warnings += run_events.warnings
    start_time_s = selected[0].start_time_s
    offset_s = _find_clock_offset_s(gaze, start_time_s, run_events, warnings)
    sidecars = [
        *(sidecar for eye_table in run_tables for sidecar in eye_table.sidecars),
        *event_sidecars,
        *run_events.paths,
    ]
    signals = replace(
        eye_signals[0],
        gaze=(_add_geometry(replace(gaze, origin=origin), presentation),),
        simulated=any(eye_table.metadata.get("Simulated") is True for eye_table in selected),
        warnings=tuple(warnings),
        companions=tuple(
            dict.fromkeys(
                [*(eye_table.path for eye_table in run_tables if eye_table != physio), *sidecars]
            )
        ),
        sidecars=tuple(dict.fromkeys(sidecars)),
    )
    if offset_s is None:
        return signals
    run_events = run_events.convert_onsets(lambda onsets_s: onsets_s - offset_s)
    is_aligned = start_time_s is not None and bool(get_run_entities(path))
    return replace(
        signals,
        events=tuple(sorted((*signals.events, *run_events.markers))),
        trials=tuple(run_events.trials),
        trial_attributes=tuple(run_events.trial_attributes),
        bids_clock=BidsClock(run_events.run_key, offset_s) if is_aligned else None,
    )


def _read_without_sidecar(path: Path) -> Signals:
    try:
        return table.read_signals(path)
    except GazewaveError as error:
        raise GazewaveError(f"{error} No _physio.json sidecar applies to it.") from None


def _load_physio(path: Path) -> _PhysioTable:
    sidecars = find_sidecars(path, "physio", ".json")
    same_stem = path.with_name(path.name.removesuffix(".gz")).with_suffix(".json")
    if not sidecars and same_stem.is_file():
        sidecars = [same_stem]
    return _PhysioTable(path, sidecars, merge_metadata(sidecars))


def _is_eye_tracking(physio: _PhysioTable) -> bool:
    columns = str(physio.metadata.get("Columns", "x")).lower()
    return physio.metadata.get("PhysioType") == "eyetrack" or bool(
        re.search(r"(?<![a-z])x(?![a-z])|gaze", columns)
    )


def _select_eyes(physio: _PhysioTable) -> tuple[list[_PhysioTable], list[_PhysioTable]]:
    """Return every table of the tracker that recorded `physio`, and the one or two to read."""
    entities = get_run_entities(physio.path)
    candidates = [
        _load_physio(path)
        for path in sorted(physio.path.parent.iterdir())
        if entities
        and get_run_entities(path) == entities
        and (name := parse_bids_name(path))
        and name.suffix == "physio"
        and name.extension in (".tsv.gz", ".tsv")
    ]
    run_tables = [
        candidate for candidate in candidates if candidate.sidecars and _is_eye_tracking(candidate)
    ]
    by_eye = {candidate.eye: candidate for candidate in run_tables}
    if physio not in run_tables or len(run_tables) == 1:
        return [physio], [physio]
    if len(run_tables) == 2 and list(by_eye) == [""]:
        return run_tables, run_tables
    if len(by_eye) < len(run_tables) or "" in by_eye:
        # Each would otherwise be imported as a run, and every fixation counted twice.
        raise GazewaveError(
            f"{format_list([str(candidate.path) for candidate in run_tables])} belong to one run, "
            "and do not each state a different RecordedEye. Set it to left, right or cyclopean "
            "in each sidecar."
        )
    if {"left", "right"} <= by_eye.keys():
        return run_tables, [by_eye["left"], by_eye["right"]]
    return run_tables, [by_eye["cyclopean"]]


def _read_eye(physio: _PhysioTable, origin: tuple[str, str]) -> Signals:
    metadata = physio.metadata
    sidecar = physio.sidecars[-1]
    try:
        names = [
            f"{column} {metadata.get(column, {}).get('Units', '')}"
            for column in metadata["Columns"]
        ]
    except AttributeError, KeyError, TypeError:
        raise GazewaveError(f"{sidecar} does not list its table's Columns as BIDS asks.") from None
    system = metadata.get("SampleCoordinateSystem", "gaze-on-screen")
    description = str(metadata.get("SampleCoordinateSystemDescription"))
    if system != "gaze-on-screen" and not description.startswith(ON_SCREEN_DESCRIPTION):
        raise GazewaveError(
            f"{sidecar} has the SampleCoordinateSystem {system}, and gaze-on-screen is required."
        )
    names = [re.sub(r" (a\.?u\.?|arbitrary.*|n/a)?$", "", name) for name in names]
    signals = table.read_signals(physio.path, names, has_centered_origin="center" in origin)
    gaze = signals.gaze[0]
    eye = get_eye_label(
        has_left=physio.eye in ("left", "cyclopean"), has_right=physio.eye in ("right", "cyclopean")
    )
    pupil_unit = gaze.pupil_unit
    if gaze.pupil is not None and not pupil_unit:
        measures = set(re.findall("area|diameter", str(metadata.get("pupil_size")).lower()))
        pupil_unit = measures.pop() if len(measures) == 1 else ""
    return replace(signals, gaze=(replace(gaze, eye=eye or gaze.eye, pupil_unit=pupil_unit),))


def _merge_eyes(tables: list[_PhysioTable], left: GazeSignal, right: GazeSignal) -> GazeSignal:
    """Return the mean of both eyes on the clock of `left`, at every time that either has."""
    if (
        left.unit != right.unit
        or abs(left.rate_hz - right.rate_hz) > _RATE_TOLERANCE * left.rate_hz
    ):
        raise GazewaveError(
            f"{tables[0].path} and {tables[1].path.name} are two eyes of one run, and differ in "
            "unit or sampling rate."
        )
    right_time_s = right.time_s
    left_start_s, right_start_s = (eye_table.start_time_s for eye_table in tables)
    if left_start_s is not None and right_start_s is not None and left_start_s != right_start_s:
        right_time_s = (
            right_time_s - right_time_s[0] + left.time_s[0] + right_start_s - left_start_s
        )
    midpoints_s = (left.time_s[1:] + left.time_s[:-1]) / 2
    nearest_s = left.time_s[np.searchsorted(midpoints_s, right_time_s)]
    # Within half a sampling interval, with a margin for rounding.
    is_simultaneous = np.abs(nearest_s - right_time_s) * left.rate_hz <= 0.5 + 1e-6
    right_time_s = np.where(is_simultaneous, nearest_s, right_time_s)
    time_s = np.union1d(left.time_s, right_time_s)

    def merge_values(left_values: Array | None, right_values: Array | None) -> Array:
        values = np.full((2, len(time_s)), np.nan)
        if left_values is not None:
            values[0, np.searchsorted(time_s, left.time_s)] = left_values
        if right_values is not None:
            values[1, np.searchsorted(time_s, right_time_s)] = right_values
        return average_eyes(time_s, values[0], values[1])

    has_pupil = left.pupil is not None or right.pupil is not None
    return replace(
        left,
        time_s=time_s,
        x=merge_values(left.x, right.x),
        y=merge_values(left.y, right.y),
        pupil=merge_values(left.pupil, right.pupil) if has_pupil else None,
        pupil_unit=left.pupil_unit or right.pupil_unit,
        eye=detect_recorded_eye(left.x, right.x) if tables[0].eye else "both",
    )


def _find_clock_offset_s(
    gaze: GazeSignal, start_time_s: float | None, run_events: RunEvents, warnings: list[str]
) -> float | None:
    """Return what to add to the timestamps to reach the clock of `run_events`, if it is known."""
    first_s = float(gaze.time_s[0])
    last_s = float(gaze.time_s[-1])
    offset_s = (start_time_s or 0.0) - first_s

    def has_event_within_gaze(offset_s: float) -> bool:
        return any(
            first_s - marker.duration_s <= marker.onset_s - offset_s <= last_s
            for marker in run_events.markers
        )

    if not run_events.markers or has_event_within_gaze(offset_s):
        return offset_s
    warnings.append(
        f"With a StartTime of {start_time_s or 0:g} s, no onset in {run_events.paths[0].name} is "
        "within the gaze recording, so it is not used. Correct StartTime in the sidecar."
    )
    return None


def _get_number(value: Any) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(value) if is_number and abs(value) < _MAX_NUMBER else None


def _get_positive_pair(value: Any) -> tuple[float, float] | None:
    numbers = [_get_number(item) for item in value] if isinstance(value, list) else []
    match numbers:
        case [float(first), float(second)] if first > 0 and second > 0:
            return first, second
    return None


def _get_origin(path: Path, presentation: dict[str, Any]) -> tuple[str, str]:
    """Return ScreenOrigin as (vertical, horizontal), in whichever order it is written."""
    value = presentation.get("ScreenOrigin", "n/a")
    if value in ("n/a", None):
        return TOP_LEFT
    words = re.findall("[a-z]+", str(value).lower().replace("centre", "center"))
    if words == ["center"]:
        words = ["center", "center"]
    if len(words) == 2:
        for vertical, horizontal in (words, words[::-1]):
            if vertical in Y_AXES and horizontal in X_AXES:
                return vertical, horizontal
    raise GazewaveError(
        f"The events.json of {path} has the ScreenOrigin {value!r:.60}. Expected top, center or "
        "bottom, with left, center or right."
    )


def _add_geometry(gaze: GazeSignal, presentation: dict[str, Any]) -> GazeSignal:
    """Return `gaze` with the screen that `presentation` states, and relative to its top left."""
    resolution = _get_positive_pair(presentation.get("ScreenResolution"))
    if not resolution or min(resolution) < _MIN_RESOLUTION_PX:
        return gaze.to_screen(None) if gaze.unit == "fraction" else gaze
    screen_px = round(resolution[0]), round(resolution[1])
    gaze = gaze.to_screen(screen_px)
    size_m = _get_positive_pair(presentation.get("ScreenSize"))
    distance = presentation.get("ScreenDistance")
    # Three numbers are the eye's position relative to the screen's centre.
    coordinates = distance if isinstance(distance, list) else [distance]
    distance_m = float(np.linalg.norm([_get_number(value) or 0.0 for value in coordinates]))
    if not (
        size_m and max(size_m) <= _MAX_LENGTH_M and _MIN_DISTANCE_M <= distance_m <= _MAX_LENGTH_M
    ):
        return gaze
    screen = Screen(*screen_px, 100 * size_m[0], 100 * size_m[1], 100 * distance_m)
    return replace(gaze, screen=screen, px_per_deg=screen.screen_px_per_deg)
