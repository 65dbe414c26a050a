"""A session with EEG and gaze in two files on two clocks, as in the thesis."""

from datetime import UTC, datetime

import mne
import numpy as np

from synthetic_ocular_eeg import START_S, OcularScenario, simulate_eeg_and_gaze

GAZE_CLOCK_S = 1_700_000_000.0
SECRET = "Quillfeather"


def write_paired_files(directory, name="p07", seed=0, duration_s=70):
    """Write EEG with markers, a name and a date, and gaze in Unix time. Return both paths."""
    eeg, gaze = simulate_eeg_and_gaze(
        OcularScenario(seed=seed, duration_s=duration_s, channel_count=19, noise_deg=0.1)
    )
    info = mne.create_info(list(eeg.labels), eeg.rate_hz, "eeg")
    info["subject_info"], info["experimenter"] = {"last_name": SECRET}, SECRET
    raw = mne.io.RawArray(1e-6 * eeg.values_uv, info, verbose="ERROR")
    raw.set_meas_date(datetime(2019, 6, 17, tzinfo=UTC))
    onsets_s = np.arange(3.0, duration_s - 5, 5)
    labels = [("left", "right")[number % 2] for number in range(len(onsets_s))]
    raw.set_annotations(mne.Annotations([*onsets_s, 9.0], 0.0, [*labels, f"{SECRET} coughed"]))
    directory.mkdir(exist_ok=True)
    eeg_file, gaze_file = directory / f"{name}_eeg.fif", directory / f"{name}_gaze.csv"
    raw.save(eeg_file, verbose="ERROR")
    gaze = gaze.to_pixels((1920, 1080))
    rows = np.column_stack((gaze.time_s - START_S + GAZE_CLOCK_S, gaze.x, gaze.y))
    np.savetxt(gaze_file, rows, "%.4f", ",", header="time_s,x_px,y_px", comments="")
    return eeg_file, gaze_file


def write_gaze_table(path, seed=0):
    """Write a CSV file with ten fixations of half a second, and return `path`."""
    positions = np.random.default_rng(seed).uniform(100, 250, (10, 2))
    positions[::2] += 400
    rows = np.column_stack((np.arange(1250) / 250, np.repeat(positions, 125, axis=0)))
    rows[:, 1:] += np.random.default_rng(seed).normal(0, 0.3, (1250, 2))
    np.savetxt(path, rows, "%.4f", ",", header="time_s,x_px,y_px", comments="")
    return path
