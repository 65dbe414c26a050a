"""Measure the lag estimate's error, its false alarm rate, and its speed.

    python tests/benchmarks/sync.py [errors|alarms|triggers|speed|verdict]... [--seed N] [--share S]

Seeds under 10,000 were used in tuning. Times are CPU time.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import synthetic_ocular_eeg
from external_data import EXTERNAL_DATA_DIRECTORY
from gazewave import api
from gazewave.analysis.sync.lag import measure_lag
from gazewave.analysis.sync.triggers import align_by_triggers
from gazewave.analysis.verdict import compute_verdict
from gazewave.core.stream import Channel, StreamHeader
from gazewave.recording.xdf_writer import XdfWriter
from xdf_files import read_xdf

NO_EYES = {"eye_uv_per_deg": 0, "blink_uv": 0, "spike_uv": 0}


def iter_real_backgrounds():
    for name in ("eeglab_tutorial_32ch_raw.fif", "bci2000_64ch_blinks.edf"):
        if (EXTERNAL_DATA_DIRECTORY / "eeg" / name).exists():
            eeg = synthetic_ocular_eeg.read_real_eeg(EXTERNAL_DATA_DIRECTORY / "eeg" / name)
            yield name, eeg, {"duration_s": int(eeg.time_s[-1])}


def measure_errors(next_seeds):
    groups = [(task, 60, None, {"task": task}) for task in ("free", "reading", "cued", "stroop")]
    groups += [
        (f"EEG at {hz} Hz", 15, None, {"eeg_hz": hz, "channel_count": 19}) for hz in (128, 2000)
    ]
    groups += [("gaze at 1 kHz", 15, None, {"gaze_hz": 1000, "noise_deg": 0.03, "jitter_ms": 0})]
    groups += [(name, 40, eeg, fixed) for name, eeg, fixed in iter_real_backgrounds()]
    for name, count, real, fixed in groups:
        rows = []
        seeds = next_seeds(count)
        for scenario in (
            synthetic_ocular_eeg.make_random_scenario(seed, **fixed) for seed in seeds
        ):
            lag = measure_lag(*synthetic_ocular_eeg.simulate_eeg_and_gaze(scenario, real))
            if lag.lag_ms is not None:
                drift = np.nan if lag.drift_ppm is None else lag.drift_ppm - scenario.drift_ppm
                uncertainties = lag.lag_uncertainty_ms, lag.drift_uncertainty_ppm or np.nan
                rows.append((lag.lag_ms - scenario.lag_ms, drift, *uncertainties))
        error_ms, error_ppm, uncertainty_ms, uncertainty_ppm = np.abs(rows).T
        print(
            f"{name}: {len(rows)} of {len(seeds)} estimated, {(error_ms <= 2).sum()} within 2 ms; "
            f"mean {np.mean(rows, axis=0)[0]:+.2f}, median/95%/worst",
            np.quantile(error_ms, (0.5, 0.95, 1)).round(2),
            f"ms, {(error_ms <= uncertainty_ms).sum()} covered; drift",
            np.nanquantile(error_ppm, (0.5, 0.95, 1)).round(1),
            f"ppm, {(error_ppm <= uncertainty_ppm).sum()} of {np.isfinite(error_ppm).sum()} "
            "covered",
        )


def measure_false_alarms(next_seeds):
    """Pair each EEG with the gaze of five participants in the same trials.

    The first is the EEG's own participant, unless the EEG contains their ocular signal.
    """
    groups = [("no eye signal", 40, None, NO_EYES)]
    groups += [("spike potentials alone", 30, None, {"eye_uv_per_deg": 0, "blink_uv": 0})]
    groups += [
        (f"another participant, {task}", 30, None, {"task": task}) for task in ("stroop", "cued")
    ]
    groups += [("another participant, 20 minutes", 6, None, {"task": "cued", "duration_s": 1200})]
    groups += [(name, 20, eeg, fixed | NO_EYES) for name, eeg, fixed in iter_real_backgrounds()]
    for name, count, real, fixed in groups:
        near = []
        anywhere = []
        for scenario in (
            synthetic_ocular_eeg.make_random_scenario(seed, **fixed) for seed in next_seeds(count)
        ):
            eeg = synthetic_ocular_eeg.simulate_eeg(
                scenario, synthetic_ocular_eeg.simulate_eyes(scenario), real
            )
            for participant in np.arange(5) + (scenario.eye_uv_per_deg > 0):
                other = replace(scenario, participant=participant)
                gaze = synthetic_ocular_eeg.simulate_tracker(
                    other, synthetic_ocular_eeg.simulate_eyes(other)
                )
                near.append(measure_lag(eeg, gaze))
            anywhere.append(measure_lag(eeg, gaze, search_all_offsets=True))
        detection_counts = [
            sum(lag.lag_ms is not None for lag in lags) for lags in (near, anywhere)
        ]
        print(
            f"{name}: a lag in {detection_counts[0]} of {len(near)}, and {detection_counts[1]} of "
            f"{len(anywhere)} at any offset; a rough one by blinks in "
            f"{sum(lag.blink_lag_ms is not None for lag in near)}"
        )


def measure_trigger_alignment(next_seeds):
    for trials, related in ((n, related) for n in (8, 20, 200) for related in (True, False)):
        errors_ms = []
        seeds = next_seeds(200 if trials < 200 else 50)
        for seed in seeds:
            eeg, gaze, truth = synthetic_ocular_eeg.make_trigger_pair(seed, trials, related)
            ends_s = np.array([gaze[0].onset_s, gaze[-1].onset_s])
            try:
                aligned_s = align_by_triggers(eeg, gaze).apply(ends_s)
            except api.GazewaveError:
                continue
            errors_ms.append(1000 * np.abs(aligned_s - truth(ends_s)).max())
        worst = f", at worst {max(errors_ms):.1f} ms off" if errors_ms else ""
        print(f"{trials} trials, {related = }: {len(errors_ms)} of {len(seeds)} aligned{worst}")


def measure_speed(next_seeds):
    for seconds in (240, 3600):
        scenario = synthetic_ocular_eeg.OcularScenario(
            next_seeds(1)[0], seconds, lag_ms=120, drift_ppm=80, channel_count=64
        )
        eeg, gaze = synthetic_ocular_eeg.simulate_eeg_and_gaze(scenario)
        for anywhere in (False, True):
            start_s = time.process_time()
            lag = measure_lag(eeg, gaze, anywhere)
            print(f"{seconds} s, {anywhere = }: {time.process_time() - start_s:.2f} s.", lag.text)
        with tempfile.TemporaryDirectory() as directory:
            path = synthetic_ocular_eeg.write_xdf(Path(directory, "both.xdf"), eeg, gaze)
            start_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run([Path(sys.executable).with_name("gazewave"), "sync", path], check=True)
            print(
                f"command: {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_s:.2f} s"
            )


def measure_quality_report(next_seeds):
    """Time the quality report of a simulated session with 30 minutes of 256 channels at 2 kHz."""
    eeg, gaze = synthetic_ocular_eeg.simulate_eeg_and_gaze(
        synthetic_ocular_eeg.OcularScenario(next_seeds(1)[0], 1800, 120, 80, channel_count=32)
    )
    channels = (*(Channel(f"E{n}", "EEG") for n in range(256)), Channel("counter", "Counter"))
    with tempfile.TemporaryDirectory() as directory:
        (recording,) = api.open_study(
            api.make_demo(Path(directory, "d"), participants=1)
        ).list_recordings()
        (path,) = recording.parts
        old = {stream.header.type: stream for stream in read_xdf(path)}
        shift_s = old["EEG"].time_s[0] - synthetic_ocular_eeg.START_S
        markers = old["Markers"]
        path.unlink()
        with XdfWriter(path) as writer:
            writer.write(writer.add_stream(markers.header.xml), markers.values, markers.time_s)
            header = StreamHeader("gaze", "Gaze", (Channel("x"), Channel("y")), 60, "float32")
            values = np.column_stack([gaze.x / 1920, gaze.y / 1080]).astype(np.float32)
            writer.write(writer.add_stream(header.xml), values, gaze.time_s + shift_s)
            stream_id = writer.add_stream(StreamHeader("eeg", "EEG", channels, 2000, "float32").xml)
            for first in range(0, len(eeg.time_s), 25):
                number = 8 * first + np.arange(200)
                block = eeg.values_uv[:, first : first + 25].T.repeat(8, 0).repeat(8, 1)
                time_s = synthetic_ocular_eeg.START_S + shift_s + (number - 3.5) / 2000
                writer.write(stream_id, np.column_stack([block, number]).astype("f4"), time_s)
                writer.flush()
        start_s = time.process_time()
        lag = compute_verdict(recording).lag
        print(
            f"{path.stat().st_size / 1e9:.1f} GB: {time.process_time() - start_s:.1f} s.", lag.text
        )
        tracemalloc.start()
        compute_verdict(recording)
        print(f"at most {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")


def main():
    parts = {
        "errors": measure_errors,
        "alarms": measure_false_alarms,
        "triggers": measure_trigger_alignment,
        "speed": measure_speed,
        "verdict": measure_quality_report,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seed", type=int, default=10_000)
    parser.add_argument("--share", type=float, default=1, help="fraction of the default run count")
    arguments = parser.parse_args()
    for name in arguments.parts:
        unused = iter(range(arguments.seed, sys.maxsize))
        parts[name](
            lambda count, remaining=unused: [
                next(remaining) for _ in range(max(1, int(count * arguments.share)))
            ]
        )


if __name__ == "__main__":
    main()
