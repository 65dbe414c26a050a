"""Joining the gaze files of one EEG recording, once each is on the EEG's clock."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.signals import GazeSignal

_RATE_TOLERANCE = 0.05


def get_gaze_span_s(gaze: GazeSignal) -> tuple[float, float]:
    """Return the start and end of the samples of `gaze` or, if it has none, of its events."""
    if len(gaze.time_s):
        return float(gaze.time_s[0]), float(gaze.time_s[-1])
    if not gaze.events:
        raise GazewaveError(f"{gaze.name} has no samples.")
    return gaze.events[0].onset_s, max(event.onset_s + event.duration_s for event in gaze.events)


def find_block_conflict(blocks: Sequence[GazeSignal]) -> str:
    """Return why `blocks` cannot be parts of one gaze recording, or an empty string."""
    for earlier, later in pairwise(sorted(blocks, key=get_gaze_span_s)):
        if (overlap_s := get_gaze_span_s(earlier)[1] - get_gaze_span_s(later)[0]) >= 0:
            return f"they overlap by {overlap_s:.1f} s on the EEG's clock"
        if bool(len(earlier.time_s)) != bool(len(later.time_s)):
            return "one has samples and another only fixations"
        if earlier.unit != later.unit:
            return "one is in pixels and another in fractions of the screen; set screen_px"
        rates_hz = earlier.rate_hz, later.rate_hz
        if len(later.time_s) and max(rates_hz) > (1 + _RATE_TOLERANCE) * min(rates_hz):
            return "their sampling rates are {:g} and {:g} Hz".format(*rates_hz)
    if len({block.screen_px for block in blocks} - {None}) > 1:
        return "they state different screen resolutions"
    return ""


def join_blocks(blocks: Sequence[GazeSignal], notes: list[str]) -> GazeSignal:
    """Return `blocks` as one signal that has no samples between them.

    Each block's corrections are kept, numbered by its index in `blocks`. Warnings go to `notes`.
    """
    if len(blocks) == 1:
        return blocks[0]
    if conflict := find_block_conflict(blocks):
        raise GazewaveError(f"The gaze files are not blocks of one recording: {conflict}.")
    corrections = [
        correction.model_copy(update={"text": f"Gaze file {number}: {correction.text}"})
        for number, block in enumerate(blocks, 1)
        for correction in block.corrections
    ]
    # Preprocessing judges the alignment by the last correction, so the weakest method goes last.
    final_methods = {block.corrections[-1].method for block in blocks if block.corrections}
    last_method = next(
        (method for method in ("start-times", "signals") if method in final_methods), "triggers"
    )
    corrections.sort(key=lambda correction: correction.method == last_method)
    blocks = sorted(blocks, key=get_gaze_span_s)
    pupil_units = {block.pupil_unit for block in blocks if block.pupil is not None}
    pupil = None
    if len(pupil_units) == 1:
        pupil = np.concatenate(
            [
                np.full(len(block.time_s), np.nan) if block.pupil is None else block.pupil
                for block in blocks
            ]
        )
    elif pupil_units:
        notes.append("The gaze files give pupil size in different units, so it is not used.")
    eyes = {block.eye for block in blocks}
    resolutions = [block.px_per_deg for block in blocks if block.px_per_deg]
    return replace(
        blocks[0],
        time_s=np.concatenate([block.time_s for block in blocks]),
        x=np.concatenate([block.x for block in blocks]),
        y=np.concatenate([block.y for block in blocks]),
        pupil=pupil,
        pupil_unit=pupil_units.pop() if pupil is not None else "",
        eye=eyes.pop() if len(eyes) == 1 else "",
        screen_px=next((block.screen_px for block in blocks if block.screen_px), None),
        px_per_deg=float(np.mean(resolutions)) if resolutions else None,
        events=tuple(event for block in blocks for event in block.events),
        corrections=tuple(corrections),
        source_fixation_count=None,
    )
