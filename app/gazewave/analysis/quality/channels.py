"""Classify the signal of each EEG channel in short windows, to find the bad channels."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain, pairwise

import numpy as np

from gazewave.analysis.quality.streams import StreamSamples
from gazewave.core.electrodes import find_scalp_columns
from gazewave.core.health import SIGNAL_WINDOW_S, Limits, SignalQuality, classify_signal_quality
from gazewave.protocols.trial import Shown
from gazewave.study.sourcedata.session_record import (
    SessionRecord,
)

# The signal quality of each channel in one window. Empty if the window has lost samples.
type WindowQuality = dict[str, SignalQuality]

_MAX_WINDOW_COUNT = 150
# A channel is bad if it is faulty in more than this fraction of the windows.
_BAD_WINDOW_FRACTION = 0.25


def classify_trial_windows(
    eeg: StreamSamples, presentations: Sequence[Shown], record: SessionRecord
) -> tuple[list[WindowQuality], list[list[WindowQuality]]]:
    """Return the classified windows of `eeg`, and those that represent each of `presentations`.

    There is one window at each trial's onset, or several throughout a trial if the protocol of
    `record` is continuous. Above `_MAX_WINDOW_COUNT`, neighbouring onsets share a window.
    """
    onsets_by_trial = [
        _select_window_onsets_s(presentation, len(presentations))
        if record.settings.is_continuous
        else [presentation.onset_s]
        for presentation in presentations
    ]
    onsets_s = list(chain.from_iterable(onsets_by_trial))
    windows = _classify_windows(eeg, onsets_s, record.limits)
    window_by_onset = [
        windows[index * len(windows) // len(onsets_s)] for index in range(len(onsets_s))
    ]
    boundaries = accumulate(map(len, onsets_by_trial), initial=0)
    return windows, [window_by_onset[first:end] for first, end in pairwise(boundaries)]


def find_bad_channels(windows: Sequence[WindowQuality]) -> dict[str, SignalQuality]:
    """Return the most frequent fault of each channel that is faulty in many of `windows`."""
    valid_windows = [window for window in windows if window]
    if not valid_windows:
        return {}
    bad_channels = {}
    for label in valid_windows[0]:
        faults = Counter(
            window[label] for window in valid_windows if window[label] is not SignalQuality.GOOD
        )
        if faults.total() > _BAD_WINDOW_FRACTION * len(valid_windows):
            bad_channels[label] = faults.most_common(1)[0][0]
    return bad_channels


def _select_window_onsets_s(presentation: Shown, trial_count: int) -> list[float]:
    step_s = max(SIGNAL_WINDOW_S, presentation.duration_s * trial_count / _MAX_WINDOW_COUNT)
    return [
        onset_s
        for span_s in presentation.spans_s
        for onset_s in np.arange(*span_s, step_s).tolist()
    ]


def _classify_windows(
    eeg: StreamSamples, onsets_s: Sequence[float], limits: Limits
) -> list[WindowQuality]:
    """Return each electrode's signal state in a window from each of `onsets_s`.

    If there are more than `_MAX_WINDOW_COUNT`, evenly spaced ones are used.
    """
    header = eeg.stream.header
    columns = find_scalp_columns(eeg.stream.header)
    window_length = round(SIGNAL_WINDOW_S * header.rate_hz)
    window_count = min(len(onsets_s), _MAX_WINDOW_COUNT)
    labels = [header.labels[column] for column in columns]

    def classify_window(index: int) -> WindowQuality:
        onset_s = onsets_s[index * len(onsets_s) // window_count]
        first = min(int(np.searchsorted(eeg.time_s, onset_s)), len(eeg.rows) - window_length)
        if first < 0 or eeg.lost_before[first + 1 : first + window_length].any():
            return {}
        values = eeg.stream.read_rows(eeg.rows[first], eeg.rows[first] + window_length)
        window_uv = values[:, list(columns)] * list(columns.values())
        return dict(
            zip(labels, classify_signal_quality(window_uv, header.rate_hz, limits), strict=True)
        )

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(classify_window, range(window_count)))
