"""Compute the EEG features that a comparison can use in addition to those in scanpath files."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import parse_scanpaths, read_entries
from gazewave.study.derivatives.summary import get_scanpaths_path, read_current_summary
from gazewave.study.layout import RecordingSource, Study

EegFeatureKind = Literal["thesis", "bands", "fixation"]
_PRE_FIXATION_WINDOW_S = 0.5
# A feature is used if it is finite in more than this fraction of the rows.
_MIN_FINITE_FRACTION = 0.5
# Keeps the logarithm finite.
_MIN_BAND_POWER = 1e-6


def load_eeg_features(study: Study, trials: Sequence[Scanpath], kind: str) -> list[Array] | None:
    """Return one array per trial, of shape (1, features) or (fixations, features). NaN is missing.

    `kind` is an `EegFeatureKind`, or a control: `ocular` for the blink and saccade components, or
    `early` for the EEG before the first saccade. All kinds but `thesis` need raw EEG. Return None
    if a trial has no preprocessed recording, or if every feature is missing from most rows.
    """
    if kind == "thesis":
        if len({len(trial.eeg or ()) for trial in trials}) > 1:
            raise GazewaveError("The trials' eeg_data are not all of one length.")
        return [np.array([trial.eeg]) for trial in trials]
    keys = {trial.key for trial in trials}
    features_by_key: dict[str, Array] = {}
    for recording in study.list_sources():
        if read_current_summary(study, recording):
            entries = read_entries(path := get_scanpaths_path(study, recording))
            pairs = zip(entries, parse_scanpaths(entries, path), strict=True)
            if keys_by_number := {
                entry["trial"]: trial.key for entry, trial in pairs if trial.key in keys
            }:
                features_by_key |= {
                    keys_by_number[trial_number]: features
                    for trial_number, features in _read_recording_features(study, recording, kind)
                    if trial_number in keys_by_number
                }
    if features_by_key.keys() != keys:
        return None
    finite_fractions = np.isfinite(np.concatenate(list(features_by_key.values()))).mean(axis=0)
    is_usable = finite_fractions > _MIN_FINITE_FRACTION
    return (
        [features_by_key[trial.key][:, is_usable] for trial in trials] if is_usable.any() else None
    )


def _read_recording_features(
    study: Study, recording: RecordingSource, kind: str
) -> Iterator[tuple[int, Array]]:
    """Yield the number and the features of each trial of `recording` that is not excluded."""
    import pandas as pd

    from gazewave.analysis.eeg import features

    table_name = "fixations" if kind == "fixation" else "trials"
    table = pd.read_csv(
        study.get_derivatives_directory(recording) / f"{table_name}.tsv", sep="\t", na_values="n/a"
    )
    table = table[table.excluded.isna()]
    if kind == "fixation":
        table = table[table.x_fraction.notna()]
        values = _compute_pre_fixation_features(
            study, recording, table.recording_onset_s.to_numpy()
        )
    elif kind == "bands":
        values = np.log(
            table[list(features.BAND_COLUMNS)].to_numpy(float).clip(min=_MIN_BAND_POWER)
        )
    else:
        values = table[
            [f"{kind}_{feature_name}" for feature_name in features.EegFeatures._fields]
        ].to_numpy(float)
    for trial_number in table.trial.unique():
        yield int(trial_number), values[table.trial.to_numpy() == trial_number]


def _compute_pre_fixation_features(
    study: Study, recording: RecordingSource, onsets_s: Array
) -> Array:
    """Return the features before each of `onsets_s`. Causal filters keep later EEG out of them."""
    from gazewave.analysis.eeg.features import EegFeatures, compute_causal_features
    from gazewave.analysis.preprocessing.imported_recording import load_aligned_recording
    from gazewave.analysis.preprocessing.pipeline import make_overrides

    decisions = study.get_decision_log(recording).read()
    summary = read_current_summary(study, recording)
    aligned_recording = load_aligned_recording(recording, decisions)
    rows = np.full((len(onsets_s), len(EegFeatures._fields)), np.nan)
    correction = summary.lag.correction if summary and summary.lag else None
    if aligned_recording.eeg and (correction or not aligned_recording.is_roughly_aligned):
        settings = study.settings.analysis
        overrides = make_overrides(decisions)
        for row, end_s in zip(
            rows, correction.apply(onsets_s) if correction else onsets_s, strict=True
        ):
            row[:] = (
                compute_causal_features(
                    aligned_recording.eeg,
                    settings,
                    end_s - _PRE_FIXATION_WINDOW_S,
                    end_s,
                    overrides,
                )
                or np.nan
            )
    return rows
