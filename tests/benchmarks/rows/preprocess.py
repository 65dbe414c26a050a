"""Preprocess ten simulated participants with 64 channels and 20 or 200 trials each.

The peer reads gazewave's BIDS export, and both use every core. Both filter, apply the average
reference, remove ocular components by FastICA, cut and reject epochs, and average them. For "the
same steps", gazewave reads only that export's EEG, but still detects bad channels and computes each
trial's features. With gaze, it also synchronizes it, computes eye measures and fits
fixation-related potentials, which the peer cannot.

The peer has no setting to skip its report, which takes most of its time, so MNE's report is patched
to do nothing. At its default threshold the peer detects no blinks.
"""

import csv
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from rows._timing import GAZEWAVE, measure_process

WORK = "preprocessing 10 participants"
PEER = "mne-bids-pipeline"
TARGET = "2×; a rerun under 2 s"
PACKAGES = ("mne-bids-pipeline",)

_PARTICIPANT_COUNT = 10
_RATE_HZ = 250
_CONDITIONS = ("congruent", "incongruent")
_CONFIG = """
bids_root, deriv_root = {bids!r}, {out!r}
task, ch_types, conditions = "stroop", ["eeg"], ["congruent", "incongruent"]
eeg_template_montage, eog_channels = "colin27_1005", ["Fp1", "Fp2", "F9", "F10"]
l_freq, h_freq = 0.2, 32.0
epochs_tmin, epochs_tmax, reject = -0.2, 0.8, dict(eeg=200e-6)
event_repeated = "drop"
spatial_filter, ica_algorithm = "ica", "fastica"
ica_n_components, ica_max_iterations, ica_decim = 25, 100, 3
ica_use_ecg_detection, ica_eog_threshold = False, 2.0
plot_psd_for_runs = []
decode = run_source_estimation = False
n_jobs, log_level = {cores}, "error"
"""
_NO_REPORT = """
import sys
if "resource_tracker" not in str(sys.orig_argv):
    import mne
    from mne import Report
    # It would also ask the internet for MNE's latest version.
    mne.sys_info = lambda *_, **__: None
    for name in dir(Report):
        if name.startswith("add_") or name == "save":
            setattr(Report, name, lambda *_, **__: None)
"""


def prepare_inputs(directory, scale):
    from rows._studies import copy_participants, create_simulated_study

    from gazewave import api

    # Long recordings are slow to simulate, so those are copies of one.
    study = create_simulated_study(
        directory / "study", max(1, _PARTICIPANT_COUNT // scale), 20 * scale
    )
    api.preprocess(study)
    copy_participants(study, _PARTICIPANT_COUNT)
    api.export(study, "bids", directory / "bids", internal=True)
    headers = shutil.copytree(directory / "bids", directory / "marked").rglob("*.vhdr")
    for number, header in enumerate(headers):
        _append_markers(header)
        # Identical copies would be imported only once, so change the first sample's lowest byte.
        with header.with_suffix(".eeg").open("r+b") as samples:
            samples.write(bytes([number]))
    settings = {"trial_markers": ",".join(_CONDITIONS), "trial_s": 5}
    api.import_files(directory / "eeg", sorted((directory / "marked").rglob("*.vhdr")), settings)
    shutil.rmtree(directory / "marked")


def _append_markers(header):
    """Copy the events of BIDS's table to the marker file of `header`, where gazewave reads them."""
    with header.with_name(header.name.replace("_eeg.vhdr", "_events.tsv")).open() as table:
        events = [
            e for e in csv.DictReader(table, delimiter="\t") if e["trial_type"] in _CONDITIONS
        ]
    with header.with_suffix(".vmrk").open("a") as markers:
        for number, event in enumerate(events, 1):
            sample = round(float(event["onset"]) * _RATE_HZ) + 1
            markers.write(f"Mk{number}=Stimulus,{event['trial_type']},{sample},1,0\n")


def _read_erps(paths):
    """Return each participant's average over all trials, in µV."""
    import mne

    averages = []
    for path in sorted(paths):
        average = mne.combine_evoked(mne.read_evokeds(path, verbose="error"), "nave")
        is_posterior = [name.startswith(("P", "O")) for name in average.ch_names]
        averages.append(
            {"trials": average.nave, "uv": (1e6 * average.data).tolist(), "behind": is_posterior}
        )
    return averages


def run_gazewave(directory):
    def preprocess_from_scratch(study):
        shutil.rmtree(study / "derivatives")
        return measure_process(GAZEWAVE, "preprocess", study)[0], _read_erps(
            study.rglob("erp-ave.fif")
        )

    study = directory / "study"
    return {
        "the same steps": preprocess_from_scratch(directory / "eeg"),
        "with gaze too": preprocess_from_scratch(study),
        "again, with nothing changed": (measure_process(GAZEWAVE, "preprocess", study)[0], None),
    }


def run_peer(directory):
    output_directory, config = directory / "theirs", directory / "config.py"
    shutil.rmtree(output_directory, ignore_errors=True)
    config.write_text(
        _CONFIG.format(
            bids=str(directory / "bids"), out=str(output_directory), cores=os.cpu_count()
        )
    )
    # Its workers are new processes, and each must skip the report.
    (directory / "sitecustomize.py").write_text(_NO_REPORT)
    os.environ.update(PYTHONPATH=str(directory), MPLBACKEND="agg", PYTHONWARNINGS="ignore")
    command = Path(sys.executable).with_name("mne_bids_pipeline"), config
    command += ("--steps=preprocessing,sensor/make_evoked",)
    first = (
        measure_process(*command)[0],
        _read_erps(output_directory.glob("sub-*/*/eeg/*stroop_ave.fif")),
    )
    return {
        "the same steps": first,
        "with gaze too": first,
        "again, with nothing changed": (measure_process(*command)[0], None),
    }


def compare_results(results, peer_results):
    if results is None:
        return ""
    assert len(results) == len(peer_results) == _PARTICIPANT_COUNT
    grand = np.array(
        [np.mean([erp["uv"] for erp in side], axis=0) for side in (results, peer_results)]
    )
    # At frontal channels, the two differ in how much saccade artefact they remove.
    parts = grand[:, results[0]["behind"]], grand
    posterior_r, all_r = (np.corrcoef(part.reshape(2, -1))[0, 1] for part in parts)
    assert posterior_r > 0.9, f"r is {posterior_r:.3f} behind, and {all_r:.2f} at all channels"
    trials = [round(sum(erp["trials"] for erp in side)) for side in (results, peer_results)]
    return (
        f"the grand averages have r = {posterior_r:.2f} at parietal and occipital channels and "
        f"{all_r:.2f} at all, from {trials[0]:,} and {trials[1]:,} epochs"
    )
