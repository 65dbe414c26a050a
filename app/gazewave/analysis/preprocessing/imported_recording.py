"""Align the files of an imported recording on one clock, and segment it into trials."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gazewave.analysis.preprocessing.aligned_recording import (
    AlignedRecording,
    apply_display_latency,
    load_recorded_session,
)
from gazewave.analysis.preprocessing.gaze_blocks import get_gaze_span_s, join_blocks
from gazewave.analysis.preprocessing.imported_trials import (
    ENTIRE_RECORDING,
    find_trial_starts,
    make_presentations,
)
from gazewave.analysis.preprocessing.stored_import_settings import migrate_settings
from gazewave.core.electrodes import classify_channel
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.signals import BidsClock, Correction, Eeg, GazeSignal, Signals
from gazewave.core.stream_selection import select_stream
from gazewave.formats.registry import read_signals
from gazewave.protocols.trial import Answer, Outcome, Shown
from gazewave.study.decisions import ReviewDecisions
from gazewave.study.layout import RecordingSource
from gazewave.study.sourcedata.imported import ImportMetadata
from gazewave.study.sourcedata.recordings import Recording

# In these formats a gap is data loss. A tracker's native file marks losses, and has gaps between
# blocks.
_CONTINUOUS_FORMATS = ("xdf", "gaze-table")
BIDS_ALIGNMENT = "BIDS StartTime"
# Preprocessing measures and corrects a smaller error, as the lag.
_MAX_START_TIME_ERROR_S = 0.5
_MIN_MATCHED_FIXATION_COUNT = 5
# A trial's outcome is `lost` above this fraction of lost gaze.
_MAX_LOST_FRACTION = 0.5


class _GazeBlock(NamedTuple):
    """The selected gaze stream of one file, and that file's markers."""

    gaze: GazeSignal
    file: Signals


class AlignmentError(GazewaveError):
    """Raised if nothing shows that an EEG file and a gaze file were recorded together."""


def load_aligned_recording(
    recording: RecordingSource, decisions: ReviewDecisions
) -> AlignedRecording:
    """Read `recording`, recorded or imported, with the import settings in `decisions` if any."""
    if isinstance(recording, Recording):
        return load_recorded_session(recording)
    metadata = decisions.circumstances or recording.record.circumstances
    files = [read_signals(path) for path in recording.files]
    return align_imported_files(files, migrate_settings(metadata, files))


def align_imported_files(files: Sequence[Signals], metadata: ImportMetadata) -> AlignedRecording:
    """Return `files` on the EEG's clock, with the import settings in `metadata` applied.

    Each gaze file is one block, aligned separately. A file of eye events that follows a file of
    samples belongs to that block.
    """
    if any(file.clocks for file in files):
        from gazewave.analysis.sync.clocks import unify_clocks

        files = [unify_clocks(file, metadata) for file in files]
    notes = [
        _format_file_prefix(file, files) + warning for file in files for warning in file.warnings
    ]
    eeg_file = next((file for file in files if file.eeg), None)
    gaze_files = [file for file in files if file.gaze]
    eeg = select_eeg(eeg_file, metadata, notes) if eeg_file else None
    blocks = _select_blocks(gaze_files, metadata, notes)
    # `primary` defines the clock. `secondary` has the markers of gaze files that were moved to it.
    secondary = Signals("")
    if eeg_file is None:
        blocks = [_move_to_bids_clock(block) for block in blocks]
        primary = blocks[0].file
    elif not blocks or eeg_file is gaze_files[0]:
        primary = blocks[0].file if blocks else eeg_file
    else:
        assert eeg is not None
        primary = replace(eeg_file, eeg=(eeg,))
        blocks = [
            _move_block(block, _align_block(primary, block, metadata, notes)) for block in blocks
        ]
        secondary = _join_markers(
            [block.file for block in blocks if not _is_same_bids_run(primary, block.file)]
        )
    gaze = _join_gaze(blocks, metadata, notes) if blocks else None
    screen = (metadata.make_screen(gaze.screen_px) or gaze.screen) if gaze else None
    file_px_per_deg = gaze.px_per_deg if gaze else None
    # With a latency of 0, this only shortens the labels of Gazewave's markers.
    primary, secondary = (
        replace(file, events=tuple(apply_display_latency(event, 0) for event in file.events))
        for file in (primary, secondary)
    )
    span_s = _get_recording_span_s(eeg, gaze)
    starts = find_trial_starts(primary, secondary, metadata, span_s, notes)
    attributes = {}
    if primary.trial_attributes and not metadata.trial_markers:
        attributes = dict(zip(primary.trials, primary.trial_attributes, strict=True))
    is_roughly_aligned = bool(
        gaze and gaze.corrections and gaze.corrections[-1].method == "start-times"
    )
    has_rough_markers = any(
        correction.method == "start-times" for correction in primary.event_corrections
    )
    if starts[0].label == ENTIRE_RECORDING or has_rough_markers:
        has_exact_onsets = False
    elif set(starts) <= {*primary.events, *primary.trials}:
        has_exact_onsets = True
    else:
        # A tracker's markers count only if the user selected them and they are precisely aligned.
        has_exact_onsets = bool(metadata.trial_markers) and not is_roughly_aligned

    def compute_lost_fraction(start_s: float, end_s: float) -> float | None:
        if not (gaze and len(gaze.time_s)):
            return None
        if gaze_files[0].format in _CONTINUOUS_FORMATS:
            return gaze.samples.compute_lost_fraction(start_s, end_s)
        x = gaze.samples.crop(start_s, end_s)[1]
        return float(np.isnan(x).mean()) if len(x) else None

    def score_trial(presentation: Shown) -> Answer:
        lost_fraction = compute_lost_fraction(presentation.onset_s, presentation.offset_s)
        is_gaze_lost = (
            gaze
            and len(gaze.time_s)
            and (lost_fraction is None or lost_fraction > _MAX_LOST_FRACTION)
        )
        return Answer(Outcome.LOST if is_gaze_lost else Outcome.VIEWED)

    return AlignedRecording(
        eeg=eeg,
        gaze=gaze,
        frame=((1, 1) if gaze.unit == "fraction" else gaze.screen_px) if gaze else None,
        px_per_deg=screen.screen_px_per_deg if screen else file_px_per_deg,
        screen=screen,
        markers=sorted((*primary.events, *secondary.events)),
        trials=make_presentations(starts, metadata, span_s[1], attributes),
        score_trial=score_trial,
        compute_lost_fraction=compute_lost_fraction,
        notes=tuple(notes),
        marker_corrections=(*primary.event_corrections, *secondary.event_corrections),
        is_roughly_aligned=is_roughly_aligned,
        has_exact_onsets=has_exact_onsets,
        needs_gaze=eeg is None,
        has_fixed_trials=eeg is None and not primary.events,
        file_exclusions={
            trial.number: trial.exclusion_reason
            for trial in attributes.values()
            if trial.exclusion_reason
        },
    )


def select_eeg(file: Signals, metadata: ImportMetadata, notes: list[str]) -> Eeg:
    """Return the EEG stream of `file` that `metadata` selects. Warnings go to `notes`."""
    return _rename_channels(select_stream(file.eeg, metadata.eeg_stream, "eeg", notes), metadata)


def has_matching_fixations(event_gaze: GazeSignal, sample_gaze: GazeSignal) -> bool:
    """Return whether the fixations of `event_gaze` match the positions in `sample_gaze`."""
    fixations = [event for event in event_gaze.events if event.kind == "fixation"]
    if len(event_gaze.time_s) or not len(sample_gaze.time_s) or event_gaze.unit != sample_gaze.unit:
        return False
    middle_s, x, y = np.reshape(
        [(event.onset_s + event.duration_s / 2, event.x, event.y) for event in fixations], (-1, 3)
    ).T
    sampled_positions = [
        np.interp(middle_s, sample_gaze.time_s, coordinate, np.nan, np.nan)
        for coordinate in (sample_gaze.x, sample_gaze.y)
    ]
    distances = np.hypot(sampled_positions[0] - x, sampled_positions[1] - y)
    is_valid = np.isfinite(distances)
    # They match if the typical distance is under a third of the fixations' spread.
    return (
        is_valid.sum() >= _MIN_MATCHED_FIXATION_COUNT
        and np.median(distances[is_valid]) < np.hypot(x[is_valid].std(), y[is_valid].std()) / 3
    )


def _format_file_prefix(file: Signals, files: Sequence[Signals]) -> str:
    """Return the prefix that identifies `file` among `files` in a warning."""
    if len(files) == 1:
        return ""
    if file.eeg:
        return "EEG file: "
    sample_files = [
        candidate for candidate in files if any(len(gaze.time_s) for gaze in candidate.gaze)
    ]
    if file not in sample_files:
        return "File of eye events: "
    return f"Gaze file {sample_files.index(file) + 1}: " if len(sample_files) > 1 else "Gaze file: "


def _select_blocks(
    files: Sequence[Signals], metadata: ImportMetadata, notes: list[str]
) -> list[_GazeBlock]:
    blocks: list[_GazeBlock] = []
    for file in files:
        has_samples = any(len(gaze.time_s) for gaze in file.gaze)
        if blocks and len(blocks[-1].gaze.time_s) and not has_samples:
            blocks[-1] = _GazeBlock(*_merge_event_file(*blocks[-1], file))
        else:
            blocks.append(
                _GazeBlock(select_stream(file.gaze, metadata.gaze_stream, "gaze", notes), file)
            )
    return blocks


def _join_gaze(
    blocks: Sequence[_GazeBlock], metadata: ImportMetadata, notes: list[str]
) -> GazeSignal:
    gaze = join_blocks(
        [block.gaze.to_screen(metadata.screen_px or block.gaze.screen_px) for block in blocks],
        notes,
    )
    if metadata.screen_cm and not gaze.screen_px:
        raise GazewaveError("The file does not give the screen resolution, so set screen_px too.")
    if gaze.screen and gaze.screen_px:
        width_px, height_px = gaze.screen_px
        gaze = replace(gaze, screen=replace(gaze.screen, width_px=width_px, height_px=height_px))
    return replace(gaze, eye=metadata.eye or gaze.eye)


def _join_markers(files: Sequence[Signals]) -> Signals:
    return Signals(
        "",
        events=tuple(event for file in files for event in file.events),
        trials=tuple(trial for file in files for trial in file.trials),
        event_corrections=tuple(
            correction for file in files for correction in file.event_corrections
        ),
    )


def _rename_channels(eeg: Eeg, metadata: ImportMetadata) -> Eeg:
    if not (names := metadata.eeg_channels):
        return eeg
    if len(names) != len(eeg.labels) or len({name.lower() for name in names}) < len(names):
        raise GazewaveError(
            f"eeg_channels needs {len(eeg.labels)} different names, one each for "
            f"{format_list(eeg.labels)}."
        )
    kinds = list(eeg.kinds)
    for index, (name, label) in enumerate(zip(names, eeg.labels, strict=True)):
        # An external electrode's new name states where it was, as M1 or VEOG does.
        kind = classify_channel(name)
        if kinds[index] == "misc" and name != label and kind in ("eeg", "eog", "ecg"):
            kinds[index] = kind
    return replace(eeg, labels=names, kinds=tuple(kinds))


def _merge_event_file(
    gaze: GazeSignal, file: Signals, event_file: Signals
) -> tuple[GazeSignal, Signals]:
    """Fill in what `gaze` and its `file` lack from `event_file`."""
    (event_gaze,) = event_file.gaze
    gaze = replace(
        gaze,
        events=gaze.events or event_gaze.events,
        screen_px=gaze.screen_px or event_gaze.screen_px,
        px_per_deg=gaze.px_per_deg or event_gaze.px_per_deg,
    )
    return gaze, replace(
        file,
        events=file.events or event_file.events,
        trials=file.trials or event_file.trials,
        zero_at=file.zero_at or event_file.zero_at,
    )


def _align_block(
    eeg_file: Signals, block: _GazeBlock, metadata: ImportMetadata, notes: list[str]
) -> Sequence[Correction]:
    from gazewave.analysis.sync.align import align_files

    gaze_file = replace(block.file, gaze=(block.gaze,))
    if metadata.align == "auto" and (
        corrections := _align_by_start_time(eeg_file, gaze_file, notes)
    ):
        return corrections
    try:
        return align_files(eeg_file, gaze_file, metadata.align)
    except GazewaveError as error:
        raise AlignmentError(str(error)) from None


def _align_by_start_time(
    eeg_file: Signals, gaze_file: Signals, notes: list[str]
) -> Sequence[Correction]:
    """Return the correction that a BIDS run states, unless the signals contradict it."""
    from gazewave.analysis.sync.lag import measure_lag

    if not (gaze_file.bids_clock and _is_same_bids_run(eeg_file, gaze_file)):
        return ()
    start_correction = _make_bids_correction(gaze_file.bids_clock, "the EEG's clock")
    eeg = eeg_file.eeg[0]
    gaze = gaze_file.gaze[0].apply_correction(start_correction)
    # Some converters write a StartTime of 0 whatever the true offset is.
    if not measure_lag(eeg, gaze).correction:
        lag = measure_lag(eeg, gaze, search_all_offsets=True).correction
        if lag and abs(lag.offset_s) > _MAX_START_TIME_ERROR_S:
            notes.append(
                f"The saccades in the EEG show that StartTime is wrong by {lag.offset_s:.2f} s, so "
                "gaze is aligned by the signals."
            )
            return start_correction, lag
    overlaps_eeg = gaze.time_s[0] < eeg.time_s[-1] and gaze.time_s[-1] > eeg.time_s[0]
    return (start_correction,) if overlaps_eeg else ()


def _is_same_bids_run(first: Signals, second: Signals) -> bool:
    """Return whether both files share a BIDS time base, and therefore the same events.tsv."""
    first_clock = first.bids_clock
    second_clock = second.bids_clock
    return bool(first_clock and second_clock and first_clock.run_key == second_clock.run_key)


def _make_bids_correction(clock: BidsClock, target: str) -> Correction:
    text = f"Gaze was put on {target} by the StartTime in its BIDS sidecar."
    return Correction(method=BIDS_ALIGNMENT, text=text, offset_s=clock.offset_s)


def _move_to_bids_clock(block: _GazeBlock) -> _GazeBlock:
    """Shift a run without EEG so that its trials have the onsets in its events.tsv."""
    clock = block.file.bids_clock
    if not (clock and clock.offset_s and block.file.trials):
        return block
    return _move_block(block, [_make_bids_correction(clock, "the clock of events.tsv")])


def _move_block(block: _GazeBlock, corrections: Sequence[Correction]) -> _GazeBlock:
    for correction in corrections:
        block = _GazeBlock(
            block.gaze.apply_correction(correction), block.file.move_markers(correction)
        )
    return block


def _get_recording_span_s(eeg: Eeg | None, gaze: GazeSignal | None) -> tuple[float, float]:
    if eeg:
        return float(eeg.time_s[0]), float(eeg.time_s[-1])
    assert gaze is not None
    return get_gaze_span_s(gaze)
