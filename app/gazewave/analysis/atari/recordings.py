"""Read the Atari trials of a recorded session, including one that was interrupted."""

import hashlib
import io
import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from gazewave.core.atari import ATARI_FRAME_HEIGHT_PX, ATARI_FRAME_WIDTH_PX, AtariSteps, AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import FRAME_PX, NO_GAZE, Gaze, Screen
from gazewave.core.ranges import expand_ranges
from gazewave.formats.xdf.scan import scan_parts
from gazewave.protocols.atari.protocol import Atari
from gazewave.protocols.atari.segment import RecordedSegment, encode_png, find_segments
from gazewave.protocols.trial import Trial
from gazewave.study.decisions import ReviewDecisions
from gazewave.study.sourcedata.recordings import Recording

_ATARI_FRAME_PX = (ATARI_FRAME_WIDTH_PX, ATARI_FRAME_HEIGHT_PX)
# The game fills the slide.
_SLIDE_TO_ATARI_SCALE = np.divide(_ATARI_FRAME_PX, FRAME_PX)


def list_recorded_trials(
    recording: Recording, review_decisions: ReviewDecisions | None = None
) -> list[AtariTrial]:
    """Return the trials of `recording` in which at least one frame was played.

    Practice trials, and those rejected in `review_decisions`, are excluded.
    """
    record = recording.record
    atari_trials = []
    if not isinstance(record.settings, Atari):
        return []
    # The gaze is in the XDF parts, which grow until the recording ends.
    identity_parts = [record.model_dump_json(include={"screen", "light_delay_ms", "started"})]
    identity_parts += [str(part.stat().st_size) for part in recording.parts]
    trial_segments = [
        (trial, find_segments(recording.directory, trial))
        for trial in recording.trials
        if not trial.practice
    ]
    delay_s = record.light_delay_ms / 1000
    onsets_s = {
        trial.number: segments[0].span_s[0] + delay_s
        for trial, segments in trial_segments
        if segments
    }
    decisions = review_decisions.match_trials(onsets_s) if review_decisions else {}
    rejected = {number for number, decision in decisions.items() if decision.choice == "reject"}
    for trial, segments in trial_segments:
        if segments and trial.number not in rejected:
            content = " ".join(identity_parts).encode() + b"".join(
                segment.rows.tobytes() for segment in segments
            )
            atari_trials.append(
                AtariTrial(
                    name=format_trial_name(recording, trial),
                    identity=hashlib.sha256(content).hexdigest(),
                    origin="recorded",
                    game=record.settings.game,
                    participant=record.participant,
                    simulated=record.simulated,
                    frames=sum(len(segment.rows) for segment in segments),
                    averaged=record.settings.averaged,
                    degree_px=_compute_degree_px(record.screen),
                )
            )
    return atari_trials


def format_trial_name(recording: Recording, trial: Trial) -> str:
    """Return the name that identifies `trial` of `recording` in a dataset."""
    return f"{recording.name}_trial-{trial.number:03d}"


def read_steps(recording: Recording, atari_trial: AtariTrial) -> AtariSteps:
    """Return the actions, scores and gaze of each frame of `atari_trial` in `recording`.

    A frame's gaze runs from its onset to the next frame's, both corrected for display latency.
    """
    record = recording.record
    rows = np.concatenate([segment.rows for segment in _read_segments(recording, atari_trial)])[
        : atari_trial.frames
    ]
    parts = tuple((part, part.stat().st_size, part.stat().st_mtime_ns) for part in recording.parts)
    time_s, x_px, y_px = _read_valid_gaze(parts, record.screen)
    first_indices, end_indices = (
        np.searchsorted(time_s, rows[edge] + record.light_delay_ms / 1000)
        for edge in ("flip_s", "end_s")
    )
    gaze_starts = np.append(0, np.cumsum(end_indices - first_indices))
    # The samples of a pause belong to no frame.
    sample_indices = expand_ranges(first_indices, end_indices)
    return AtariSteps(
        episode=(np.cumsum(rows["game_over"]) - rows["game_over"]).astype(np.int32),
        action=rows["action"].astype(np.int8),
        score=rows["score"].astype(float),
        reward=rows["reward"].astype(float),
        duration_ms=(1000 * (rows["end_s"] - rows["flip_s"])).round(3),
        gaze_px=(
            np.column_stack((x_px[sample_indices], y_px[sample_indices])) * _SLIDE_TO_ATARI_SCALE
        ).astype(np.float32),
        gaze_starts=gaze_starts.astype(np.int64),
    )


def iter_pngs(recording: Recording, atari_trial: AtariTrial) -> Iterator[bytes]:
    """Yield the stored PNG of each frame of `atari_trial` in `recording`.

    The few games with more than 210 rows are resized to 210.
    """
    for segment in _read_segments(recording, atari_trial):
        for png in segment.iterate_pngs():
            # The image height in the PNG header.
            has_standard_height = int.from_bytes(png[20:24]) == ATARI_FRAME_HEIGHT_PX
            yield png if has_standard_height else _resize_png(png, segment)


def _resize_png(png: bytes, segment: RecordedSegment) -> bytes:
    try:
        with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
            return encode_png(np.asarray(image.resize(_ATARI_FRAME_PX, Image.Resampling.BOX)))
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        raise GazewaveError(
            f"{segment.pngs_file} is damaged. Restore it from your backup."
        ) from None


def _read_segments(recording: Recording, atari_trial: AtariTrial) -> list[RecordedSegment]:
    for trial in recording.trials:
        is_match = not trial.practice and format_trial_name(recording, trial) == atari_trial.name
        if is_match and (segments := find_segments(recording.directory, trial)):
            return segments
    raise GazewaveError(f"{recording.directory} does not contain {atari_trial.name}.")


def _compute_degree_px(screen: Screen) -> tuple[float, float]:
    """Return the width and height of one visual degree on `screen`, in Atari frame pixels."""
    degree_cm = 2 * screen.distance_cm * math.tan(math.radians(0.5))
    outline = screen.bounds
    px_per_cm = np.array((outline.width_px / screen.width_cm, outline.height_px / screen.height_cm))
    horizontal_px, vertical_px = degree_cm * px_per_cm * _SLIDE_TO_ATARI_SCALE
    return float(horizontal_px), float(vertical_px)


@lru_cache(maxsize=1)
def _read_valid_gaze(parts: tuple[tuple[Path, int, int], ...], screen: Screen) -> Gaze:
    """Return the valid gaze samples. Cached, since a recording's trials are read consecutively."""
    stream = scan_parts([path for path, *_ in parts]).streams.get("gaze")
    if not stream:
        return NO_GAZE
    time_s, values, _ = stream.get_summary()
    valid_indices = np.flatnonzero(np.isfinite(values[:, 1:]).all(axis=1))
    valid_indices = valid_indices[np.argsort(time_s[valid_indices], kind="stable")]
    return Gaze(
        time_s[valid_indices],
        *screen.to_slide_px(values[valid_indices, 1], values[valid_indices, 2]),
    )
