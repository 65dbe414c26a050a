"""Tune the eye-event detector's thresholds, and compare its agreement and speed with its peers'.

python tests/benchmarks/eye_events.py tune | trackers | peers PYTHON | speed PYTHON

PYTHON is the interpreter of an environment with pymovements and remodnav. Times are CPU time.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import eye_scores as scores
from external_data import EXTERNAL_DATA_DIRECTORY
from eye_scores import (
    LUND_PX_PER_DEG,
    compute_kappa,
    find_overlaps,
    get_spans_s,
    label_samples,
    make_gaze,
)
from gazewave.analysis.gaze.events import detect_eye_events
from gazewave.analysis.gaze.thresholds import DEFAULT_THRESHOLDS, DetectionThresholds
from gazewave.formats.registry import read_signals
from gazewave.study.settings.gaze import GazeSettings

SETTINGS = GazeSettings()
KINDS = ("fixation", "saccade", "pso", "blink")
# The search starts from the middle of each row.
SEARCH_GRID = {
    "start_deg_per_s": (10.0, 20.0, 30.0, 40.0, 50.0),
    "start_noise": (1.0, 2.0, 3.0),
    "end_deg_per_s": (5.0, 10.0, 20.0, 30.0, 40.0),
    "end_noise": (0.5, 1.0, 1.5, 2.0, 3.0),
    "landing_s": (0.0, 0.0027, 0.0045),
    "net_deg": (0.1, 0.2, 0.4),
    "refractory_s": (0.02, 0.03, 0.04, 0.05, 0.06),
    "pso_deg_per_s": (10.0, 15.0, 20.0, 25.0, 30.0),
    "pso_noise": (1.5, 2.0, 2.5, 3.0, 4.0),
    "pso_lull_s": (0.008, 0.012, 0.016),
    "pso_tail_s": (0.0, 0.004, 0.008),
    "lid_deg": (0.15, 0.2, 0.3, 0.4, 0.6),
}
MIN_GAIN = 0.001

# Each defines detect(time_s, x, y, px_per_deg, rate_hz), which gives (kind, onset_s, duration_s).
GAZEWAVE_CODE = """
from gazewave.analysis.gaze.events import GazeSettings, GazeSignal, detect_eye_events
def detect(time_s, x, y, px_per_deg, rate_hz):
    gaze = GazeSignal("", rate_hz, time_s, x, y, "px")
    return detect_eye_events(gaze, px_per_deg, GazeSettings())
"""
PYMOVEMENTS_CODE = """
from pymovements.events import ivt, microsaccades
from pymovements.transforms.numpy import pos2vel
def detect(time_s, x, y, px_per_deg, rate_hz):
    velocity = pos2vel(np.column_stack((x, y)) / px_per_deg, rate_hz, "smooth")
    fixations = ivt(velocity, minimum_duration=round({} * rate_hz), velocity_threshold={})
    saccades = microsaccades(velocity, minimum_duration=round({} * rate_hz), threshold_factor={})
    return [
        (kind, time_s[int(first)], time_s[int(last)] - time_s[int(first)] + 1 / rate_hz)
        for kind, found in (("fixation", fixations), ("saccade", saccades))
        for first, last in found.frame.select("onset", "offset").rows()
    ]
"""
REMODNAV_CODE = """
from remodnav import EyegazeClassifier
KINDS = dict(FIXA="fixation", SACC="saccade", ISAC="saccade", PURS="pursuit")
def detect(time_s, x, y, px_per_deg, rate_hz):
    classify = EyegazeClassifier(1 / px_per_deg, rate_hz, pursuit_velthresh={})
    smoothing_s = (int(0.019 * rate_hz) | 1) / rate_hz + 1e-9
    data = classify.preproc(np.rec.fromarrays((x, y), names="x,y"), savgol_length=smoothing_s)
    return [
        (KINDS.get(e["label"], "pso"), e["start_time"], e["end_time"] - e["start_time"])
        for e in classify(data)
    ]
"""
RUNNER_CODE = """
import json, sys, time
import numpy as np
{}
results = []
for table in np.load(sys.argv[1]).values():
    rate_hz, began_s = round(1 / np.median(np.diff(table[0, :1000]))), time.process_time()
    events = detect(*table, float(sys.argv[2]), rate_hz)
    results.append((time.process_time() - began_s, events))
print(json.dumps(results))
"""
PEERS = {
    "pymovements, defaults": PYMOVEMENTS_CODE.format(0.1, 20, 0.012, 6),
    "pymovements, tuned": PYMOVEMENTS_CODE.format(0.04, 30, 0.012, 10),
    "REMoDNaV, defaults": REMODNAV_CODE.format(2),
    "REMoDNaV, no pursuit": REMODNAV_CODE.format(1000),
}


@functools.cache
def load_lund_recordings():
    """Return each recording's time, x, y and two labels: as recorded, with noise, and at 200 Hz."""
    rng = np.random.default_rng(0)
    recordings = {}
    for path in sorted((EXTERNAL_DATA_DIRECTORY / "lund2013").glob("*.csv")):
        table = np.genfromtxt(path, delimiter=",", skip_header=1)
        noisy = table.copy()
        size = (len(table), 2)
        spikes_deg = rng.normal(0, 0.4, size) * (rng.random((len(table), 1)) < 0.02)
        noisy[:, 1:3] += (rng.normal(0, 0.05, size) + spikes_deg) * LUND_PX_PER_DEG
        time_s = np.arange(0, table[-1, 0], 0.005)
        downsampled = table[np.searchsorted(table[:, 0], time_s - 0.001)]
        downsampled[:, :3] = np.transpose([np.interp(time_s, table[:, 0], v) for v in table.T[:3]])
        recordings[path.stem] = table, noisy, downsampled
    return recordings


@functools.cache
def detect_codes(name, variant, tuning, px_per_deg=LUND_PX_PER_DEG):
    gaze = make_gaze(*load_lund_recordings()[name][variant].T[:3])
    return label_samples(detect_eye_events(gaze, px_per_deg, SETTINGS, tuning), gaze.time_s).astype(
        np.int8
    )


def compute_pooled_kappas(codes, variant=0, kinds=KINDS):
    """Return Cohen's kappa for each of `kinds`. `codes` is keyed by recording."""
    coders = np.concatenate([load_lund_recordings()[name][variant][:, 3:] for name in codes])
    return [compute_kappa(np.concatenate(list(codes.values())), coders, kind) for kind in kinds]


def print_figures(title, figures):
    print(f"{title:40}", *(f"{figure:.3f}" for figure in figures))


def search_thresholds(names):
    def score_tuning(tuning):
        variants = (
            {name: detect_codes(name, variant, tuning) for name in names} for variant in range(3)
        )
        return np.mean(
            [
                compute_pooled_kappas(codes, variant, KINDS[:2])
                for variant, codes in enumerate(variants)
            ]
        )

    best = DetectionThresholds(**{key: row[len(row) // 2] for key, row in SEARCH_GRID.items()})
    for key in 2 * list(SEARCH_GRID):
        candidate = max(
            (best._replace(**{key: value}) for value in SEARCH_GRID[key]), key=score_tuning
        )
        best = candidate if score_tuning(candidate) > score_tuning(best) + MIN_GAIN else best
    return best


def run_cross_validation():
    participants = {name: name.partition("_")[0] for name in load_lund_recordings()}
    tuning_by_fold = {
        p: search_thresholds([n for n in participants if participants[n] != p])
        for p in set(participants.values())
    }
    tuning_by_recording = {
        name: tuning_by_fold[participant] for name, participant in participants.items()
    }
    print("Leaving out one participant at a time:", *KINDS)
    for variant, title in enumerate(("as recorded", "with noise", "at 200 Hz")):
        print_figures(
            title,
            compute_pooled_kappas(
                {n: detect_codes(n, variant, tuning_by_recording[n]) for n in participants}, variant
            ),
        )
    print_figures(
        "no geometry",
        compute_pooled_kappas(
            {n: detect_codes(n, 0, tuning_by_recording[n], None) for n in participants}
        ),
    )
    kappas_by_recording = {
        n: compute_pooled_kappas({n: detect_codes(n, 0, tuning_by_recording[n])}, 0, KINDS[:2])
        for n in participants
    }
    for name, figures in kappas_by_recording.items():
        print_figures(name, figures)
    print_figures("mean of recordings", np.mean(list(kappas_by_recording.values()), axis=0))
    coders = np.concatenate([variants[0][:, 3:] for variants in load_lund_recordings().values()])
    print_figures("one coder against the other", [compute_kappa(*coders.T, kind) for kind in KINDS])
    print_figures(
        "the thresholds in use, on all",
        compute_pooled_kappas({n: detect_codes(n, 0, DEFAULT_THRESHOLDS) for n in participants}),
    )
    print("Chosen on all:", search_thresholds(list(participants)))


def compare_with_trackers():
    print(
        "Kappa with the tracker (fixation, saccade); fraction of its saccades of 1° or more found"
    )
    for path in sorted((EXTERNAL_DATA_DIRECTORY / "eyelink").iterdir()):
        for gaze in read_signals(path).gaze:
            if not (gaze.events and len(gaze.time_s) > 1000):
                continue
            detected_events = detect_eye_events(gaze, gaze.px_per_deg, SETTINGS)
            codes = [
                label_samples(events, gaze.time_s) for events in (detected_events, gaze.events)
            ]
            # The tracker counts an oscillation with its saccade, and pursuit as a fixation.
            codes[0] = np.array([0, 1, 2, 2, 1, 5])[codes[0]]
            large = get_spans_s([e for e in gaze.events if e.amplitude_deg >= 1], "saccade")
            large = large[
                ~find_overlaps(large, get_spans_s(gaze.events, "blink"), 0.01).any(axis=1)
            ]
            is_detected = find_overlaps(large, get_spans_s(detected_events, "saccade")).any(axis=1)
            print_figures(
                f"{path.name}, {gaze.rate_hz:.0f} Hz", [compute_kappa(*codes, k) for k in KINDS[:2]]
            )
            counts = {
                k: [len(get_spans_s(e, k)) for e in (detected_events, gaze.events)] for k in KINDS
            }
            print(
                f"    found {is_detected.sum()} of {len(is_detected)}; gazewave's and the "
                f"tracker's counts: {counts}"
            )
    for name in ("pyopengaze_2017.tsv", "y2022_all_gaze.csv"):
        (gaze,) = read_signals(EXTERNAL_DATA_DIRECTORY / "gazepoint" / name).gaze
        detected_events = detect_eye_events(gaze, None, SETTINGS)
        is_detected = find_overlaps(
            scores.find_fixation_jumps_s(gaze), get_spans_s(detected_events, "saccade"), 0.1
        ).any(axis=1)
        counts = [len(get_spans_s(events, "fixation")) for events in (detected_events, gaze.events)]
        print(f"{name}: found {is_detected.sum()} of {len(is_detected)} jumps; fixations {counts}")
    print("Simulated, 10 minutes each")
    for rate_hz, noise_deg in ((60, 0), (60, 0.3), (60, 0.5), (150, 0), (1000, 0)):
        simulated_gaze, gaze = scores.simulate_gaze(rate_hz, 600, noise_deg, seed=7)
        detected_events = detect_eye_events(gaze, scores.SCREEN.slide_px_per_deg, SETTINGS)
        saccades = get_spans_s(detected_events, "saccade")
        true = scores.get_true_saccades_s(simulated_gaze, 1)
        pairs = find_overlaps(true, saccades)
        true_indices, detected_indices = np.nonzero(pairs)
        onset_error_ms = 1000 * (saccades[detected_indices, 0] - true[true_indices, 0])
        false = ~find_overlaps(saccades, np.array(simulated_gaze.saccades)[:, :2], 1 / rate_hz).any(
            axis=1
        )
        print(
            f"{rate_hz} Hz, {noise_deg}° more noise: found {pairs.any(axis=1).mean():.1%} of "
            f"{len(true)}, {false.sum()} false, onset {onset_error_ms.mean():+.1f} ± "
            f"{onset_error_ms.std():.1f} ms, {len(get_spans_s(detected_events, 'blink'))} of "
            f"{len(simulated_gaze.blinks)} blinks"
        )


def measure_process(*command):
    """Run `command`, and return its output, CPU time in seconds and peak memory in MB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def run_detector(python, code, tables, px_per_deg):
    with tempfile.TemporaryDirectory() as directory:
        np.savez(f"{directory}/gaze.npz", *tables)
        arguments = ("-c", RUNNER_CODE.format(code), f"{directory}/gaze.npz", str(px_per_deg))
        output, _, peak_mb = measure_process(python, *arguments)
    return json.loads(output), peak_mb


def compare_with_peers(python):
    tables = {name: copies[0].T[:3] for name, copies in load_lund_recordings().items()}
    for title, code in PEERS.items():
        results, _ = run_detector(python, code, tables.values(), LUND_PX_PER_DEG)
        pairs = zip(tables.items(), results, strict=True)
        print_figures(
            title,
            compute_pooled_kappas(
                {name: label_samples(events, t[0]) for (name, t), (_, events) in pairs}
            ),
        )


def measure_speed(python):
    (gaze,) = read_signals(EXTERNAL_DATA_DIRECTORY / "eyelink" / "atari_pong.asc").gaze
    sample_count = 3_600_000
    table = np.array(
        [
            np.arange(sample_count) / 1000,
            np.resize(gaze.x, sample_count),
            np.resize(gaze.y, sample_count),
        ]
    )
    with tempfile.TemporaryDirectory() as directory:
        file = f"{directory}/hour.csv"
        header = "time_s,x_px,y_px"
        np.savetxt(file, table.T, "%.3f,%.1f,%.1f", header=header, comments="")
        command = Path(sys.executable).with_name("gazewave")
        _, time_s, peak_mb = measure_process(
            command, "fixations", file, "--out", f"{directory}/events.tsv"
        )
    print(f"The whole command on an hour of 1 kHz: {time_s:.2f} s, {peak_mb:.0f} MB")
    peer_detectors = [(title, python, code) for title, code in PEERS.items() if "defaults" in title]
    for title, interpreter, code in (("gazewave", sys.executable, GAZEWAVE_CODE), *peer_detectors):
        repeats = range(1 if "REMoDNaV" in title else 3)
        runs = (run_detector(interpreter, code, [table], gaze.px_per_deg) for _ in repeats)
        ((time_s, events),), peak_mb = min(runs)
        print(f"{title}: {time_s:.2f} s, {peak_mb:.0f} MB, {len(events)} events")


if __name__ == "__main__":
    {
        "tune": run_cross_validation,
        "trackers": compare_with_trackers,
        "peers": compare_with_peers,
        "speed": measure_speed,
    }[sys.argv[1]](*sys.argv[2:])
