"""Convert an EyeLink recording, parsed from either ASC or EDF, to `Signals`.

HREF positions are head-referenced, and so are not positions on the screen.
"""

from pathlib import Path

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.geometry import Array
from gazewave.core.signals import GazeSignal, Signals
from gazewave.formats.gaze.binocular import average_eyes, detect_recorded_eye, get_eye_label
from gazewave.formats.gaze.eyelink.messages import MIN_LOST_COORDINATE, EyeLinkLog
from gazewave.formats.gaze.limits import TRUNCATION_WARNING
from gazewave.formats.gaze.timestamps import estimate_rate_hz, spread_duplicate_timestamps

# The value of a missing pupil size in EDF.
_LOST_PUPIL_SIZE = 1e8


def make_eyelink_signals(
    path: Path,
    format: str,
    log: EyeLinkLog,
    time_ms: Array,
    eyes: dict[str, Array],
    is_truncated: bool,
) -> Signals:
    """Return the signals of the recording at `path`, which was read as `format`.

    `log` contains its events and messages. `eyes` maps `L`, `R` or, if unknown, "" to three rows
    (x, y and pupil size) sampled at `time_ms`. `is_truncated` adds a warning.
    """
    events = log.select_eye_events()
    if not (len(time_ms) or events or log.events):
        raise GazewaveError(f"{path} contains no samples, eye events or messages of an EyeLink.")
    time_s = time_ms / 1000
    declared_rates_hz = sorted({block.rate_hz for block in log.blocks if block.rate_hz})
    rate_hz = declared_rates_hz[-1] if declared_rates_hz else estimate_rate_hz(time_s)
    time_s = spread_duplicate_timestamps(path, time_s, rate_hz)
    for values in eyes.values():
        _clean_samples(log, time_s, values)
    recorded_eyes = "".join([*eyes, *(block.eyes for block in log.blocks)])
    eye = get_eye_label("L" in recorded_eyes, "R" in recorded_eyes)
    if "L" in eyes and "R" in eyes:
        eye = detect_recorded_eye(eyes["L"][0], eyes["R"][0])
        x, y, pupil = (
            average_eyes(time_s, *pair) for pair in zip(eyes["L"], eyes["R"], strict=True)
        )
    else:
        x, y, pupil = next(iter(eyes.values()), np.empty((3, 0)))

    screen_px = None
    if log.screen_bounds:
        left, top, right, bottom = log.screen_bounds[-1]
        y_sign = 1 if bottom > top else -1
        x, y = x - left, y_sign * (y - top)
        events = [event._replace(x=event.x - left, y=y_sign * (event.y - top)) for event in events]
        # It should be the last pixel, but many programs write the size, which is always even.
        screen_px = (round(right - left + 1) // 2 * 2, round(abs(bottom - top) + 1) // 2 * 2)
    gaze = GazeSignal(
        "EyeLink",
        rate_hz,
        time_s,
        x,
        y,
        "px",
        pupil if len(time_s) else None,
        log.pupil_unit,
        eye,
        screen_px,
        log.px_per_deg,
        tuple(events),
        source_fixation_count=log.fixation_count,
    )
    # The last sample, eye event and message, of those that exist.
    ends_s = [*time_s[-1:], *(event.onset_s + event.duration_s for event in events[-1:])]
    ends_s += [event.onset_s for event in log.events[-1:]]
    return Signals(
        format,
        gaze=(gaze,),
        events=tuple(sorted(log.events, key=lambda event: event.onset_s)),
        trials=tuple(log.find_trials(float(max(ends_s)))),
        warnings=tuple(_list_warnings(log, len(time_s), declared_rates_hz, is_truncated)),
    )


def _clean_samples(log: EyeLinkLog, time_s: Array, values: Array) -> None:
    """Set lost, HREF and raw positions in `values` to NaN, and undo the prescaler, in place."""
    position = values[:2]
    pupil = values[2]
    position[:, ~(np.abs(position) < MIN_LOST_COORDINATE).all(axis=0)] = np.nan
    pupil[~((pupil > 0) & (pupil < _LOST_PUPIL_SIZE))] = np.nan
    starts = np.searchsorted(time_s, [block.start_s for block in log.blocks])
    for block, start, end in zip(log.blocks, starts, [*starts[1:], None], strict=True):
        if not block.samples_on_screen:
            position[:, start:end] = np.nan
        elif block.prescaler != 1:
            position[:, start:end] /= block.prescaler


def _list_warnings(
    log: EyeLinkLog, sample_count: int, declared_rates_hz: list[float], is_truncated: bool
) -> list[str]:
    warnings = []
    if is_truncated or not log.blocks[-1].has_ended:
        warnings.append(TRUNCATION_WARNING)
    if unended_count := sum(not block.has_ended for block in log.blocks[:-1]):
        warnings.append(f"The file has {format_count(unended_count, 'START')} with no END.")
    if log.damaged_line_count:
        warnings.append(f"Skipped {format_count(log.damaged_line_count, 'damaged line')}.")
    if not sample_count:
        warnings.append("The file contains no samples.")
    elif len(log.blocks) == 1:
        warnings.append(
            "The file has no header, so its samples were read as gaze in pixels, and the rate is "
            "estimated from their timestamps."
        )
    if not all(block.samples_on_screen for block in log.blocks):
        warnings.append(
            "Samples are HREF or raw pupil positions, not gaze on the screen, so they count as "
            "lost. Import the EDF, or convert it again for gaze."
        )
    if len(declared_rates_hz) > 1:
        warnings.append("The rate changes between blocks, and the highest is reported.")
    if len(set(log.screen_bounds)) > 1:
        warnings.append("The screen's size changes in the file, and the last is used.")
    return warnings
