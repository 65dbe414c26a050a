"""Reproduce the figures of docs/reference/eeg.md. Times are CPU time, so set OMP_NUM_THREADS=1.

python tests/benchmarks/cleaning.py real FILE...
python tests/benchmarks/cleaning.py openbci FILE
python tests/benchmarks/cleaning.py simulated SESSIONS SEED
python tests/benchmarks/cleaning.py speed [FILE...]
python tests/benchmarks/cleaning.py large CHANNELS RATE_HZ MINUTES
"""

import json
import resource
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import get_args

import mne
import numpy as np
import pandas as pd
from scipy import signal

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from gazewave import api
from gazewave.analysis.eeg import deconvolution, epochs, features
from gazewave.analysis.gaze.events import detect_eye_events
from gazewave.core.eeg_findings import Overrides
from gazewave.core.signals import Eeg
from gazewave.devices.nautilus import MONTAGE
from gazewave.formats.registry import read_signals
from gazewave.simulation.eeg import ERP_COMPONENTS, LAMBDA_RESPONSE, ChannelFault
from gazewave.simulation.offline import simulate_recording
from gazewave.study.settings.study import AnalysisSettings
from gazewave.study.sourcedata.planning import plan_session
from ground_truth_eeg import (
    SCREEN,
    compute_true_erp_uv,
    make_eeg,
    measure_alpha_ratio,
    measure_blink_reduction,
    run_cleaning,
    simulate_resting_recording,
)

SETTINGS = AnalysisSettings()


def measure_cpu_time(function):
    start_s = time.process_time()
    return function(), time.process_time() - start_s


def measure_min_cpu_time_s(function, *arguments):
    durations_s = [measure_cpu_time(lambda: function(*arguments))[1]]
    if durations_s[0] < 5:
        durations_s += [measure_cpu_time(lambda: function(*arguments))[1] for _ in range(2)]
    return min(durations_s)


def measure_real_files(*files):
    for file in files:
        for method in ("ica", "projectors"):
            clean = run_cleaning(read_signals(Path(file)).eeg[0], artefacts=method)
            print(
                f"{Path(file).name} {method}: blinks shrink {measure_blink_reduction(clean):.0%}, "
                f"alpha keeps {measure_alpha_ratio(clean):.0%}, without blinks "
                f"{measure_alpha_ratio(clean, blink_free=True):.0%};",
                [f.kind for f in clean.components if f.removed],
                clean.raw.info["bads"],
            )


def measure_openbci(file):
    """Measure blink removal on the OpenBCI GUI's sample `file`, in the Cyton's default montage."""
    labels = ("Fp1", "Fp2", "C3", "C4", "P7", "P8", "O1", "O2")
    values_uv = pd.read_csv(file, comment="%").iloc[:, 1:9].to_numpy().T
    overrides = Overrides(channels={"Fp1": False, "Fp2": False})
    clean = run_cleaning(make_eeg(dict(zip(labels, values_uv, strict=True))), overrides=overrides)
    print(
        measure_blink_reduction(clean),
        measure_alpha_ratio(clean),
        measure_alpha_ratio(clean, blink_free=True),
    )


def simulate_session(study, index, faults):
    participant = study.participants.add(f"sim{index}", simulated=True)
    plan = plan_session(study, participant, study.settings.protocols.stroop)
    recording = simulate_recording(study, plan, SCREEN, faults)
    signals = read_signals(recording.parts[0])
    return signals, json.loads(recording.ground_truth_file.read_text())


def compute_responses(truth, markers, gaze, clean):
    """Return, for each wave, the response that should show it and that response's ground truth."""
    slides_s, labels = zip(*((t["onset_s"], t["condition"]) for t in truth["trials"]), strict=True)
    erps = epochs.average_by_condition(epochs.extract_epochs(clean, slides_s, labels, SETTINGS))
    combined = mne.combine_evoked(list(erps.values()), "nave")
    conflict = mne.combine_evoked([erps["incongruent"], erps["congruent"]], [1, -1])
    fixations_s = [
        e.onset_s for e in detect_eye_events(gaze, None, SETTINGS) if e.kind == "fixation"
    ]
    # The simulated display latency is 20 ms.
    others_s = [
        m.onset_s + 0.02 for m in markers if any(n in m.label for n in ("slide_off", "cross_on"))
    ]
    stimuli_s = {"slide": slides_s, "other": others_s}
    fixation = deconvolution.deconvolve_responses(clean, fixations_s, stimuli_s, SETTINGS)[
        "fixation"
    ]
    return {
        **dict.fromkeys(("P1", "N1", "P3"), (combined, ERP_COMPONENTS[:3])),
        "N450": (conflict, ERP_COMPONENTS[3:]),
        "lambda, corrected": (fixation.corrected, [LAMBDA_RESPONSE]),
        "lambda, uncorrected": (fixation.uncorrected, [LAMBDA_RESPONSE]),
    }


def measure_simulated_sessions(session_count, seed):
    rng = np.random.default_rng(int(seed))
    counts = Counter()
    curves = defaultdict(list)
    spare_labels = [
        label for label in MONTAGE if label not in {wave.electrode for wave in ERP_COMPONENTS}
    ]
    with tempfile.TemporaryDirectory() as directory:
        study = api.new_study(Path(directory) / "study")
        for index in range(int(seed), int(seed) + int(session_count)):
            kinds = get_args(ChannelFault)
            faults = dict(
                zip(rng.choice(spare_labels, len(kinds), False).tolist(), kinds, strict=True)
            )
            signals, truth = simulate_session(study, index, faults)
            gaze = signals.gaze[0].to_pixels((1280, 720))
            clean = run_cleaning(signals.eeg[0], gaze)
            bad, faulty = ({n.lower() for n in names} for names in (clean.raw.info["bads"], faults))
            counts.update(faulty=len(faulty), hits=len(bad & faulty), false=len(bad - faulty))
            counts.update(f.kind for f in clean.components if f.removed)
            for name, (response, waves) in compute_responses(
                truth, signals.events, gaze, clean
            ).items():
                label = next(
                    w.electrode
                    for w in (*ERP_COMPONENTS, LAMBDA_RESPONSE)
                    if name.startswith(w.name)
                )
                pair = (
                    1e6 * response.get_data([label])[0],
                    compute_true_erp_uv(waves, label, clean.good_labels, response.times),
                )
                curves[name].append(pair)
                if name != "N450":
                    counts[f"{name} epochs"] += int(response.nave)
    print(dict(+counts), f"false alarms {counts['false']}")
    for name, pairs in curves.items():
        wave = next(
            wave for wave in (*ERP_COMPONENTS, LAMBDA_RESPONSE) if name.startswith(wave.name)
        )
        window_indices = np.flatnonzero(np.abs(response.times - wave.latency_s) <= 2 * wave.width_s)
        peaks = [
            f"{1000 * response.times[peak_index]:.0f} ms, {curve_uv[peak_index]:.1f} µV"
            for curve_uv in np.mean(pairs, axis=0)
            for peak_index in [
                window_indices[(curve_uv[window_indices] * wave.amplitude_uv).argmax()]
            ]
        ]
        error_uv = np.sqrt(np.mean(np.diff(np.mean(pairs, axis=0), axis=0) ** 2))
        print(f"{name}: found {peaks[0]}; ground truth {peaks[1]}; error {error_uv:.2f} µV rms")


def clean_with_mne(eeg, component_count):
    raw = mne.io.RawArray(
        1e-6 * eeg.values_uv.astype(float),
        mne.create_info(list(eeg.labels), eeg.rate_hz, list(eeg.kinds)),
    )
    raw.filter(0.2, 32).set_eeg_reference()
    copy = raw.copy().filter(1, None)
    ica = mne.preprocessing.ICA(component_count, rng=0).fit(copy)
    ica.exclude = ica.find_bads_eog(
        copy, next(n for n in eeg.labels if n.lower() in ("fp1", "fpz"))
    )[0]
    return ica.apply(raw)


def resample_to_simulated_size(eeg):
    """Return real `eeg` as 4 minutes at 250 Hz. FastICA converges on it, which favours the peer."""
    values_uv = signal.resample_poly(eeg.values_uv, 250, round(eeg.rate_hz), axis=1)
    values_uv = np.pad(values_uv, ((0, 0), (0, 60_000)), "reflect")[:, :60_000]
    return replace(eeg, rate_hz=250.0, time_s=np.arange(60_000) / 250, values_uv=values_uv)


def measure_speed(*files):
    _, eeg, _ = simulate_resting_recording("speed", 240)
    run_cleaning(eeg)  # Warms up the imports, which both sides share.
    recorded = [read_signals(Path(file)).eeg[0] for file in files]
    for signal_eeg in (eeg, *recorded, *map(resample_to_simulated_size, recorded[:1])):
        gazewave_s = measure_min_cpu_time_s(run_cleaning, signal_eeg)
        print(
            f"{signal_eeg.name} {signal_eeg.values_uv.shape}: gazewave {gazewave_s:.2f} s", end=""
        )
        for component_count in (15, 25):
            print(
                f"; MNE with {component_count}: "
                f"{measure_min_cpu_time_s(clean_with_mne, signal_eeg, component_count):.2f} s",
                end="",
            )
        print(flush=True)


def measure_large_recording(channel_count, rate_hz, minutes):
    """Clean four simulated minutes, repeated. Channels after the first 64 are noisy copies."""
    _, short, _ = simulate_resting_recording("large", 240)
    rng = np.random.default_rng(0)
    up = int(rate_hz) // 250
    sample_count = 60 * int(rate_hz) * int(minutes)
    values_uv = np.empty((int(channel_count), sample_count), np.float32)
    for row, channel_uv in enumerate(values_uv):
        channel_uv[:] = np.resize(
            signal.resample_poly(short.values_uv[row % 64], up, 1, padtype="mean"), sample_count
        )
        channel_uv += rng.standard_normal(sample_count, np.float32)
    labels = (*MONTAGE, *(f"E{n}" for n in range(64)))[: len(values_uv)]
    eeg = Eeg(
        "large",
        labels,
        ("eeg",) * len(labels),
        250.0 * up,
        np.arange(sample_count) / (250 * up),
        values_uv,
    )
    run_cleaning(short)
    clean, duration_s = measure_cpu_time(lambda: run_cleaning(eeg))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"cleaning {duration_s:.1f} s; peak {peak_gb:.2f} GB, input {values_uv.nbytes / 1e9:.2f} GB"
    )
    fixations_s = np.cumsum(rng.uniform(0.15, 0.5, 180 * int(minutes)))
    slides_s = np.arange(15, 60 * int(minutes) - 10, 10.0)
    for name, function in {
        f"{len(fixations_s)} fixations' features": lambda: features.compute_fixation_features(
            clean, fixations_s, 0.2
        ),
        f"{len(slides_s)} causal windows": lambda: [
            features.compute_causal_features(eeg, SETTINGS, s, s + 0.4, Overrides())
            for s in slides_s
        ],
        "epochs": lambda: epochs.extract_epochs(clean, slides_s, ["a"] * len(slides_s), SETTINGS),
        "overlap correction": lambda: deconvolution.deconvolve_responses(
            clean, fixations_s, {"a": slides_s}, SETTINGS
        ),
    }.items():
        print(f"{name}: {measure_cpu_time(function)[1]:.1f} s", flush=True)
    print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    mne.set_log_level("ERROR")
    benchmarks = {
        "real": measure_real_files,
        "openbci": measure_openbci,
        "simulated": measure_simulated_sessions,
        "speed": measure_speed,
        "large": measure_large_recording,
    }
    benchmarks[sys.argv[1]](*sys.argv[2:])
