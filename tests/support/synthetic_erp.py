"""Synthetic EEG with a known ERP at Pz, and importing it into a study."""

import mne
import numpy as np

from gazewave import api

LABELS = ["Fz", "Cz", "Pz", "Oz", "C3", "C4"]
RATE_HZ, PEAK_S, PEAK_UV, TRIAL_INTERVAL_S = 200, 0.3, 10, 2.5


def make_erp_uv(time_s):
    return PEAK_UV * np.exp(-0.5 * ((time_s - PEAK_S) / 0.04) ** 2)


def make_noise_uv(sample_count):
    """Return noise whose common mode, which referencing removes, keeps Pz from being an outlier."""
    rng = np.random.default_rng(0)
    return rng.normal(0, 0.5, (len(LABELS), sample_count)) + rng.normal(0, 10, sample_count)


def make_raw(conditions, first_onset_s=2.0, bad_trial_indices=(), artifact_uv=50):
    """Return one trial per condition. Bad trials have an artifact at Pz under BAD_muscle."""
    onsets_s = first_onset_s + TRIAL_INTERVAL_S * np.arange(len(conditions))
    time_s = np.arange(round((onsets_s[-1] + 3) * RATE_HZ)) / RATE_HZ
    values_uv = make_noise_uv(len(time_s))
    values_uv[2] += make_erp_uv(time_s - onsets_s[:, None]).sum(axis=0)
    annotations = mne.Annotations(onsets_s, 0, conditions)
    for onset_s in onsets_s[list(bad_trial_indices)]:
        values_uv[2, np.abs(time_s - onset_s - 0.35) < 0.2] += artifact_uv
        annotations.append(onset_s + 0.1, 0.5, "BAD_muscle")
    info = mne.create_info(LABELS, RATE_HZ, "eeg")
    return mne.io.RawArray(1e-6 * values_uv, info, verbose="ERROR").set_annotations(annotations)


def import_fif(study, directory, raw, participant="01", **settings):
    """Import `raw` as `participant`, and return its derivatives directory."""
    path = directory / f"{participant}_raw.fif"
    raw.save(path, verbose="ERROR")
    api.import_files(study.root, [path], {"participant": participant, **settings})
    return study.get_derivatives_directory(study.find_source(f"sub-{participant}"))
