"""Write a recording's scanpaths, and the data that the Review page displays."""

from pathlib import Path

import numpy as np
from PIL import Image

from gazewave.analysis.preprocessing.imported_trials import ENTIRE_RECORDING
from gazewave.analysis.preprocessing.results import MeasuredTrial, PreprocessingResult
from gazewave.core.files import write_json
from gazewave.core.geometry import FRAME_PX
from gazewave.core.scanpath import Scanpath, Slide
from gazewave.formats.scanpath.coco_search18 import MAX_FIXATION_COUNT, to_entry, write_entries
from gazewave.protocols.image_file import open_image
from gazewave.protocols.trial import Trial
from gazewave.study.derivatives.summary import REVIEW_FILE, SCANPATHS_FILE, ReviewData, TrialFinding
from gazewave.study.derivatives.timeline import EYE_EVENT_KINDS, Timeline
from gazewave.study.layout import RecordingSource
from gazewave.study.sourcedata.recordings import Recording

_MAX_DISPLAY_UV = 60_000
# The scanpath reader rejects a file with a larger fraction of fixations outside the frame.
_MAX_OFF_FRAME_FRACTION = 0.25
_NO_EPOCH_TEXTS = {
    "amplitude": "its epoch is over reject_uv",
    "marked bad": "the file marks its EEG as bad",
    "lost data": "EEG is missing in its epoch",
}
_MAX_TASK_NAME_LENGTH = 255


def write_scanpaths(
    output_directory: Path, recording: RecordingSource, result: PreprocessingResult, eeg_scale: str
) -> int:
    """Write the scanpaths of `result` to `output_directory`, and return their count.

    `eeg_scale` names the EEG feature definition. An imported `recording` has no stimulus images, so
    its entire screen is mapped to the 512×320 frame.
    """
    if not result.aligned.yields_scanpaths:
        write_entries(output_directory / SCANPATHS_FILE, [])
        return 0
    frame_px = result.aligned.frame
    entries = []
    slides = dict[str, Slide]()
    for trial in result.trials:
        definition = trial.presentation.trial
        if (
            not trial.has_usable_gaze
            or not frame_px
            or not 0 < len(trial.fixations) <= MAX_FIXATION_COUNT
        ):
            continue
        if isinstance(recording, Recording) and definition.slide not in slides:
            slides[definition.slide] = _save_slide(
                recording, definition, output_directory / "images"
            )
        duration_s, x, y = np.array(
            [(fixation.duration_s, fixation.x, fixation.y) for fixation in trial.fixations]
        ).T
        is_valid = np.isfinite(x + y)
        name = definition.condition.strip()[:_MAX_TASK_NAME_LENGTH] or ENTIRE_RECORDING
        scanpath = Scanpath(
            slide=slides.get(definition.slide) or Slide(name),
            subject=recording.record.participant,
            task=name,
            target=definition.target,
            x_px=(x[is_valid] * FRAME_PX[0] / frame_px[0]).round(2),
            y_px=(y[is_valid] * FRAME_PX[1] / frame_px[1]).round(2),
            duration_ms=(duration_s[is_valid] * 1000).round(1),
            eeg=trial.eeg,
            eeg_scale=eeg_scale,
            simulated=recording.record.simulated,
        )
        extra = {"trial": definition.number, "outcome": trial.answer.outcome}
        extra["regions"] = [region.json_entry for region in definition.regions]
        if isinstance(recording, Recording):
            extra["version"] = recording.record.version
        if len(scanpath):
            entries.append(to_entry(scanpath, extra))
    positions_px = np.array(
        [
            position_px
            for entry in entries
            for position_px in zip(entry["X"], entry["Y"], strict=True)
        ]
    )
    if (
        entries
        and not slides
        and (positions_px > FRAME_PX).any(axis=1).mean() > _MAX_OFF_FRAME_FRACTION
    ):
        result.notes.append("Much of the gaze is off the screen, so there are no scanpaths.")
        entries = []
    write_entries(output_directory / SCANPATHS_FILE, entries)
    return len(entries)


def _save_slide(recording: Recording, trial: Trial, image_directory: Path) -> Slide:
    """Save the presented image of `trial`, resized to the coordinate frame of its regions."""
    image_directory.mkdir(exist_ok=True)
    with open_image(recording.slides_directory / trial.file_name) as image:
        resized = image.resize(FRAME_PX, Image.Resampling.LANCZOS)
    resized.save(image_directory / trial.file_name)
    return Slide(trial.file_name, trial.regions)


def write_review(output_directory: Path, result: PreprocessingResult) -> None:
    """Write the findings and decimated signals of `result` to `output_directory`, for review."""
    clean = result.clean
    gaze = result.lag_corrected_gaze or result.gaze
    timeline = Timeline(output_directory)
    if clean:
        display_indices = np.searchsorted(clean.time_s, clean.display_time_s)
        rows = (
            1e6 * clean.raw.get_data([row])[0, display_indices]
            for row in range(clean.raw.info["nchan"])
        )
        eeg_uv = [row.clip(-_MAX_DISPLAY_UV, _MAX_DISPLAY_UV).astype("f2") for row in rows]
        timeline.save_signal("eeg", clean.display_time_s, np.array(eeg_uv))
        timeline.save_signal("components", clean.display_time_s, clean.display_sources_uv)
    if gaze and len(gaze.time_s):
        timeline.save_signal("gaze", gaze.time_s, np.array((gaze.x, gaze.y), np.float32))
    if gaze and gaze.events:
        kinds, onsets_s, durations_s, x, y, _ = zip(*gaze.events, strict=True)
        codes = list(map(EYE_EVENT_KINDS.index, kinds))
        timeline.save_signal("eye_events", np.array(onsets_s), np.array((codes, durations_s, x, y)))
    review = ReviewData(
        labels=tuple(clean.raw.ch_names) if clean else (),
        channels=clean.channels if clean else (),
        components=clean.components if clean else (),
        trials=tuple(_to_trial_finding(trial) for trial in result.trials if trial.is_task_trial),
        markers=tuple(sorted((*result.aligned.markers, *(clean.bad_segments if clean else ())))),
        gaze_unit=gaze.unit if gaze else "",
        frame=result.aligned.frame,
        epoch_start_s=result.epoch_start_s,
        has_fixed_trials=result.aligned.has_fixed_trials,
    )
    write_json(output_directory / REVIEW_FILE, review.model_dump(mode="json"), None)


def _to_trial_finding(trial: MeasuredTrial) -> TrialFinding:
    presentation = trial.presentation
    reasons = (
        trial.auto_exclusion_reason,
        _NO_EPOCH_TEXTS.get(trial.auto_no_epoch_reason, ""),
        *trial.faults,
    )
    return TrialFinding(
        number=presentation.trial.number,
        condition=presentation.trial.condition,
        onset_s=presentation.onset_s,
        duration_s=presentation.offset_s - presentation.onset_s,
        outcome=trial.answer.outcome,
        excluded=bool(trial.exclusion_reason),
        auto_excluded=bool(trial.auto_exclusion_reason),
        large_epoch=trial.auto_no_epoch_reason == "amplitude",
        epoch_dropped=bool(trial.no_epoch_reason),
        reason=", ".join(filter(None, reasons)),
    )
