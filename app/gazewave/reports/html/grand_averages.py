"""Average evoked responses within each participant, for the report's grand averages."""

import html
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import mne
import numpy as np

from gazewave.core.geometry import Array
from gazewave.reports.html.figures import MAX_LINE_COUNT, ConditionWaveform
from gazewave.reports.results import RecordingResult

_PREFERRED_CHANNELS = (("FCz", "Fz", "Cz"), ("Pz", "CPz"), ("Oz", "POz", "O1", "O2"))


class ParticipantAverages(NamedTuple):
    """The waveforms to plot, by channel, and the number of epochs that they average."""

    panels: dict[str, list[ConditionWaveform]]
    # By condition, then by participant.
    epoch_counts: dict[str, dict[str, int]]


def compute_participant_averages(
    results: Sequence[RecordingResult], file_name: str
) -> ParticipantAverages | None:
    """Average the evoked file `file_name` of `results` by condition and participant.

    A recording is excluded from the average of each of its bad channels. Returns None if there is
    nothing to plot.
    """
    evokeds: dict[str, dict[str, list[mne.Evoked]]] = {}
    for result in results:
        if (path := result.directory / file_name).exists():
            for evoked in mne.read_evokeds(path, verbose="ERROR"):
                evokeds.setdefault(_decode_label(evoked), {}).setdefault(
                    result.participant.id, []
                ).append(evoked)
    if not evokeds:
        return None
    epoch_counts = {
        label: {
            participant_id: sum(evoked.nave for evoked in participant_evokeds)
            for participant_id, participant_evokeds in by_participant.items()
        }
        for label, by_participant in sorted(evokeds.items())
    }
    all_evokeds = [
        evoked
        for by_participant in evokeds.values()
        for participant_evokeds in by_participant.values()
        for evoked in participant_evokeds
    ]
    plotted_labels = sorted(
        sorted(epoch_counts, key=lambda label: -sum(epoch_counts[label].values()))[:MAX_LINE_COUNT]
    )
    # Epoched files can have shorter windows than the rest, and nothing may be extrapolated.
    start_s = max(evoked.tmin for evoked in all_evokeds)
    end_s = min(evoked.tmax for evoked in all_evokeds)
    time_s = all_evokeds[0].times
    panels = {}
    if len(time_s := time_s[(start_s <= time_s) & (time_s <= end_s)]) < 2:
        return None
    for channel in _select_channels(all_evokeds):
        means = {
            label: [
                _compute_mean_uv(participant_evokeds, channel, time_s)
                for participant_evokeds in evokeds[label].values()
            ]
            for label in plotted_labels
        }
        rows = {
            label: [mean for mean in waveforms if mean is not None]
            for label, waveforms in means.items()
        }
        panels[channel] = [
            ConditionWaveform(label, time_s, np.array(participant_evokeds))
            for label, participant_evokeds in rows.items()
            if participant_evokeds
        ]
    return ParticipantAverages(panels, epoch_counts)


def _decode_label(evoked: mne.Evoked) -> str:
    """Return the condition label. MNE stores a character outside Latin-1 as an HTML entity."""
    return re.sub(r"&#\d+;", lambda match: html.unescape(match[0]), evoked.comment)


def _get_good_channels(evoked: mne.Evoked) -> list[str]:
    return [evoked.ch_names[index] for index in mne.pick_types(evoked.info, eeg=True)]


def _select_channels(evokeds: Sequence[mne.Evoked]) -> list[str]:
    """Select channels by name. Selecting them by effect size would bias the plot."""
    channel_counts = Counter(name for evoked in evokeds for name in _get_good_channels(evoked))
    names_by_lowercase = {name.lower(): name for name in channel_counts}
    candidates = [
        [names_by_lowercase[name.lower()] for name in names if name.lower() in names_by_lowercase]
        for names in _PREFERRED_CHANNELS
    ]
    return [names[0] for names in candidates if names] or [
        name for name, _ in channel_counts.most_common(3)
    ]


def _compute_mean_uv(evokeds: Sequence[mne.Evoked], channel: str, time_s: Array) -> Array | None:
    if not (
        usable_evokeds := [evoked for evoked in evokeds if channel in _get_good_channels(evoked)]
    ):
        return None
    waveforms = [
        np.interp(time_s, evoked.times, evoked.data[evoked.ch_names.index(channel)])
        for evoked in usable_evokeds
    ]
    return 1e6 * np.average(waveforms, axis=0, weights=[evoked.nave for evoked in usable_evokeds])
