"""Read the fixation onsets and the EEG of a trial from the recording that it came from."""

import csv
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.geometry import Array
from gazewave.core.grouping import group_by
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import parse_scanpaths, read_entries
from gazewave.reports.scanpath.replay_scene import EegTrace
from gazewave.study.derivatives.summary import SCANPATHS_FILE, read_review
from gazewave.study.derivatives.timeline import Timeline
from gazewave.study.layout import RecordingSource, Study

_MIDLINE_CHANNELS = ("Fz", "Cz", "Pz", "Oz")
NO_RECORDING_MESSAGE = "This trial came from a scanpath file, which has no EEG trace."


class TrialRecording(NamedTuple):
    """The recording that contains a trial, and the onset of each of the trial's fixations."""

    source: RecordingSource
    # On the clock of the gaze stream.
    onsets_s: Array

    @property
    def onset_ms(self) -> Array:
        """The fixation onsets relative to the first one."""
        return 1000 * (self.onsets_s - self.onsets_s[0])


class RecordingIndex:
    """A lookup from a trial to the recording that it came from."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._sources = group_by(study.list_sources(), lambda source: source.record.participant)
        self._read_review = lru_cache(maxsize=4)(lambda source: read_review(study, source))

    def find_recording(self, trial: Scanpath) -> TrialRecording | None:
        """Return the recording of `trial`, or None if it came from a scanpath file."""
        for source in self._sources.get(trial.participant, ()):
            if (path := self._study.get_derivatives_directory(source) / SCANPATHS_FILE).exists():
                onsets_s = _read_fixation_onsets_s(path, path.stat().st_mtime_ns).get(trial.key)
                if onsets_s is not None and len(onsets_s) == len(trial):
                    return TrialRecording(source, onsets_s)
        return None

    def get_channel_labels(self, trial: Scanpath) -> tuple[str, ...]:
        """Return the EEG channel labels of the recording of `trial`. Empty if there is none."""
        recording = self.find_recording(trial)
        return self._read_review(recording.source)[1].labels if recording else ()

    def read_trace(self, trial: Scanpath, end_ms: float, channel: str | None) -> EegTrace | str:
        """Return the cleaned EEG from the first fixation to `end_ms`, or why there is none."""
        if (recording := self.find_recording(trial)) is None:
            return NO_RECORDING_MESSAGE
        summary, review = self._read_review(recording.source)
        timeline = Timeline(self._study.get_derivatives_directory(recording.source))
        if not timeline.has_signal("eeg"):
            return "This recording has no usable EEG, so there is no trace."
        correction = summary.lag.correction if summary.lag else None
        correction_methods = [
            stream_correction.method
            for stream_corrections in summary.corrections.values()
            for stream_correction in stream_corrections
        ]
        if "start-times" in correction_methods and not correction:
            return "Only start times align this EEG and gaze, which is too imprecise for a trace."
        start_s = float((correction.apply if correction else np.array)(recording.onsets_s)[0])
        time_s, values_uv = timeline.read_chunk("eeg", start_s, start_s + end_ms / 1000)
        in_trial = (time_s >= start_s) & (time_s <= start_s + end_ms / 1000)
        if in_trial.sum() < 2:
            return "The EEG was lost during this trial, so there is no trace."
        bad_labels = {finding.label for finding in review.channels if finding.bad}
        labels = _select_channels(review.labels, bad_labels, channel)
        title = f"{'Simulated' if trial.simulated else 'Participant ' + trial.participant + '’s'}"
        title += " EEG, cleaned, positive up. Bands are fixations"
        title += ", corrected for the measured lag." if correction else "."
        if labels[0] in bad_labels:
            title += " This channel is marked as bad."
        channel_indices = [review.labels.index(label) for label in labels]
        return EegTrace(
            title,
            labels,
            1000 * (time_s[in_trial] - start_s),
            values_uv[channel_indices][:, in_trial],
        )


def _select_channels(
    labels: tuple[str, ...], bad_labels: set[str], channel: str | None
) -> tuple[str, ...]:
    if channel:
        if matches := [label for label in labels if label.lower() == channel.strip().lower()]:
            return (matches[0],)
        raise GazewaveError(
            f"The EEG has no channel {channel!r}. It has {format_list(labels, max_count=70)}."
        )
    good_labels = [label for label in labels if label not in bad_labels] or list(labels)
    return tuple(
        [label for label in _MIDLINE_CHANNELS if label in good_labels]
        or good_labels[: len(_MIDLINE_CHANNELS)]
    )


@lru_cache(maxsize=256)
def _read_fixation_onsets_s(scanpaths_path: Path, modified_ns: int) -> dict[str, Array]:
    """Return the fixation onsets by trial key. `modified_ns` only invalidates the cache."""
    with scanpaths_path.with_name("fixations.tsv").open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        # In derivatives stored before METHOD_VERSION 7, `onset_s` is on the recording's clock.
        column = (
            "recording_onset_s" if "recording_onset_s" in (rows.fieldnames or ()) else "onset_s"
        )
        included_rows = (
            row for row in rows if row["excluded"] == "n/a" and row.get("x_fraction") != "n/a"
        )
        rows_by_trial = group_by(included_rows, lambda row: row["trial"])
    entries = read_entries(scanpaths_path)
    return {
        trial.key: np.array(
            [float(row[column]) for row in rows_by_trial.get(str(entry["trial"]), ())]
        )
        for trial, entry in zip(parse_scanpaths(entries, scanpaths_path), entries, strict=True)
    }
