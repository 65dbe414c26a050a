"""A recording's FIF files: clean EEG with annotations, epochs with metadata, and averages."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import mne
import numpy as np
import pandas as pd

from gazewave.analysis.eeg.cleaning.result import CleanEeg
from gazewave.analysis.preprocessing.results import MeasuredTrial, PreprocessingResult
from gazewave.core.geometry import Array
from gazewave.core.sample_grid import MAX_FILLED_S, SampleGrid, make_sample_grid
from gazewave.core.signals import Eeg, Event
from gazewave.study.derivatives.summary import ERP_FILE, FRP_FILE

_ANNOTATED_EYE_EVENTS = ("fixation", "saccade", "blink")
# FIF separates the entries of `event_id` by semicolons. MNE writes a character outside Latin-1 as
# an XML reference, which ends in one, and then cannot read the file.
_UNSTORABLE_CHARACTER = re.compile(r";|[^\x00-\xff]")


class _ZeroFilledRaw(mne.io.BaseRaw):
    """Reads `source` at its positions on `grid`, block by block, so that saving needs no copy."""

    def __init__(self, source: mne.io.BaseRaw, grid: SampleGrid) -> None:
        extras = {"source": source, "indices": grid.indices}
        super().__init__(source.info, last_samps=[grid.sample_count - 1], raw_extras=[extras])

    def _read_segment_file(
        self, data: Array, idx: Any, fi: int, start: int, stop: int, cals: Any, mult: Any
    ) -> None:
        source = self._raw_extras[fi]["source"]
        indices = self._raw_extras[fi]["indices"]
        first, end = np.searchsorted(indices, (start, stop))
        data[:] = 0
        if first < end:
            data[:, indices[first:end] - start] = source.get_data(start=first, stop=end)[idx]


def make_output_grid(eeg: Eeg, clean: CleanEeg) -> SampleGrid:
    """Return the time base of `clean_eeg.fif` and the tables, which starts at `eeg`'s first sample.

    If more than `MAX_FILLED_S` precede the samples of `clean`, it starts at the first of those.
    """
    origin_s = float(eeg.time_s[0])
    if clean.time_s[0] - origin_s > MAX_FILLED_S:
        origin_s = float(clean.time_s[0])
    return make_sample_grid(clean.time_s, clean.gaps, clean.rate_hz, origin_s)


def write_eeg(
    output_directory: Path, result: PreprocessingResult, trial_rows: Sequence[Mapping[str, Any]]
) -> None:
    """Write the FIF files of `result` to `output_directory`, with `trial_rows` as epoch metadata.

    Call it last: it renames the channels of `result` to ASCII, which FIF requires.
    """
    clean = result.clean
    grid = result.grid
    if clean is None or grid is None:
        return
    with mne.use_log_level("ERROR"):
        for data in (clean.raw, result.epochs, *result.erps, *result.frps):
            if data is not None:
                data.rename_channels(lambda name: name.encode("ascii", "backslashreplace").decode())
        filled_s = (grid.sample_count - grid.indices[0] - len(grid.indices)) / grid.rate_hz
        if filled_s > MAX_FILLED_S:
            result.notes.append(
                f"clean_eeg.fif was not written: the EEG's gaps total {filled_s / 3600:.1f} h, and "
                f"the limit is {MAX_FILLED_S // 3600} h."
            )
        else:
            raw = _ZeroFilledRaw(clean.raw, grid)
            raw.set_annotations(_make_annotations(result, clean, grid))
            raw.save(output_directory / "clean_eeg.fif")
        if result.epochs is not None:
            epochs = _label_epochs(result.epochs, result.trials, trial_rows, grid)
            epochs.save(output_directory / "trials-epo.fif")
        for name, evoked in ((ERP_FILE, result.erps), (FRP_FILE, result.frps)):
            if evoked:
                mne.write_evokeds(output_directory / name, evoked)


def _label_epochs(
    epochs: mne.EpochsArray,
    trials: Sequence[MeasuredTrial],
    trial_rows: Sequence[Mapping[str, Any]],
    grid: SampleGrid,
) -> mne.EpochsArray:
    """Index the drop log and selection of `epochs` by trial, and their events by `grid`."""
    reasons = [trial.exclusion_reason or trial.no_epoch_reason for trial in trials]
    epochs.drop_log = tuple((reason,) if reason else () for reason in reasons)
    epochs.selection = np.flatnonzero([not reason for reason in reasons])
    # Time zero can be outside an epoch of an epoched file, so map the nearest sample inside it.
    anchor_lag = round(np.clip(0, epochs.tmin, epochs.tmax) * grid.rate_hz)
    epochs.events[:, 0] = grid.indices[epochs.events[:, 0] + anchor_lag] - anchor_lag
    epochs.metadata = pd.DataFrame([trial_rows[index] for index in epochs.selection])
    epochs.event_id = {
        _UNSTORABLE_CHARACTER.sub(lambda match: quote(match[0]), name): code
        for name, code in epochs.event_id.items()
    }
    return epochs


def _make_annotations(
    result: PreprocessingResult, clean: CleanEeg, grid: SampleGrid
) -> mne.Annotations:
    events = [
        Event(start_s, f"{_get_role(trial)}/{trial.presentation.trial.condition}", end_s - start_s)
        for trial in result.trials
        for start_s, end_s in trial.presentation.spans_s
    ]
    if result.lag_corrected_gaze:
        events += [
            Event(event.onset_s, event.kind, event.duration_s)
            for event in result.lag_corrected_gaze.events
            if event.kind in _ANNOTATED_EYE_EVENTS
        ]
    # MNE rejects only annotations whose description starts with "bad".
    events += [
        segment
        if segment.label.lower().startswith("bad")
        else segment._replace(label=f"BAD_{segment.label}")
        for segment in clean.bad_segments
    ]
    onsets_s = grid.convert_times(np.array([event.onset_s for event in events]))
    # An event that began before the file did would be cropped to a false onset.
    events = [
        event._replace(onset_s=onset_s)
        for event, onset_s in zip(events, onsets_s.tolist(), strict=True)
        if onset_s > -0.5 / grid.rate_hz or event.label.lower().startswith("bad")
    ]
    events += _make_gap_events(clean, grid)
    return mne.Annotations(
        [event.onset_s for event in events],
        [event.duration_s for event in events],
        [event.label for event in events],
    )


def _make_gap_events(clean: CleanEeg, grid: SampleGrid) -> list[Event]:
    """Return MNE's annotations for zero-filled ranges and for joins where no time is missing."""
    events = []
    if grid.indices[0]:
        events.append(Event(0.0, "BAD_ACQ_SKIP", grid.indices[0] / grid.rate_hz))
    for first, end in zip(grid.indices[clean.gaps - 1] + 1, grid.indices[clean.gaps], strict=True):
        onset_s = first / grid.rate_hz
        if first < end:
            events.append(Event(onset_s, "BAD_ACQ_SKIP", (end - first) / grid.rate_hz))
        else:
            events += [Event(onset_s, "BAD boundary"), Event(onset_s, "EDGE boundary")]
    return events


def _get_role(trial: MeasuredTrial) -> str:
    if trial.presentation.trial.practice:
        return "practice"
    return "excluded" if trial.exclusion_reason else "trial"
